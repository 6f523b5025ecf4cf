//! One entry of a list of destinations, and the host that a request names.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::address::canonical;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Pattern {
    /// E2B writes this `0.0.0.0/0`. It takes in IPv6 and names too.
    All,
    Range(IpNet),
    Name(String),
    /// `*.example.com` is every name below `example.com`, at any depth, but not that name itself.
    Below(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Host {
    Address(IpAddr),
    /// A name is in lower case, and has no final dot.
    Name(String),
}

impl Pattern {
    pub fn of(address: IpAddr) -> Self {
        Self::Range(canonical(address.into()))
    }

    /// Whether this matches whatever `other` does. No name covers an address, or the reverse.
    pub fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::All, _) => true,
            (Self::Range(range), Self::Range(other)) => range.contains(other),
            (Self::Below(domain), Self::Name(name) | Self::Below(name)) if name != domain => {
                name.strip_suffix(domain).is_some_and(|rest| rest.ends_with('.'))
            }
            _ => self == other,
        }
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let pattern = match (text.parse().map(canonical), text.strip_prefix("*.")) {
            _ if text == "all" => Some(Self::All),
            (Ok(IpNet::V4(range)), _) if range.prefix_len() == 0 => Some(Self::All),
            (Ok(range), _) => Some(Self::Range(range)),
            (_, Some(domain)) => name(domain).map(Self::Below),
            _ => Host::parse(text).map(|host| match host {
                Host::Address(address) => Self::of(address),
                Host::Name(name) => Self::Name(name),
            }),
        };
        pattern.ok_or_else(|| {
            format!(
                "`{text:.300}` is not an address, a range such as `10.1.0.0/16`, or a host name \
                 such as `example.com` or `*.example.com`"
            )
        })
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => f.write_str("0.0.0.0/0"),
            Self::Range(range) => range.fmt(f),
            Self::Name(name) => name.fmt(f),
            Self::Below(domain) => write!(f, "*.{domain}"),
        }
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.to_string()
    }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl Host {
    /// Reads the host of a URL, where an IPv6 address has brackets.
    pub fn parse(text: &str) -> Option<Self> {
        let bare = text.strip_prefix('[').and_then(|it| it.strip_suffix(']')).unwrap_or(text);
        bare.parse().ok().map(Self::Address).or_else(|| name(text).map(Self::Name))
    }
}

/// Reads a host name. Its last label cannot begin with a digit, because a resolver takes `127.1`
/// and `0x7f000001` for addresses.
fn name(text: &str) -> Option<String> {
    let name = text.strip_suffix('.').unwrap_or(text);
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it))
    };
    let is_number = name.rsplit('.').next()?.starts_with(|it: char| it.is_ascii_digit());
    (name.len() <= 253 && name.split('.').all(is_label) && !is_number)
        .then(|| name.to_ascii_lowercase())
}
