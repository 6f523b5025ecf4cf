//! Where a service and its sandboxes are.

use std::fmt;
use std::net::IpAddr;

use hyper::Uri;

/// The `domain` of a service that answers for its sandboxes at the address of its API.
const NO_DOMAIN: &str = "sandtable.invalid";
/// On these domains one host stands in front of all sandboxes, so that they share connections.
const SHARED_HOST: [&str; 3] = ["e2b.app", "e2b.dev", "e2b.pro"];

/// A URL to which a key may be sent: it has TLS, or else it is on loopback.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address(Uri);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Addresses {
    pub api: Address,
    /// Where every sandbox's `envd` is. Without it, each sandbox's `domain` says.
    pub sandboxes: Option<Address>,
}

impl Address {
    /// Reads a URL. The error never quotes it, since it may hold a password.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        const FORM: &str = "is not a URL such as https://api.example.com or http://127.0.0.1:3000";
        let uri: Uri = text.trim().trim_end_matches('/').parse().map_err(|_| FORM)?;
        let authority = uri.authority().filter(|it| !it.host().is_empty()).ok_or(FORM)?;
        if authority.as_str().contains('@') || text.contains(['?', '#']) {
            return Err("cannot hold a user, a password, a query or a fragment");
        } else if authority.as_str() != authority.host() && authority.port_u16().is_none() {
            return Err("has a port that is no number from 0 to 65535");
        }
        let address = Self(uri);
        match address.0.scheme_str() {
            Some("https") => Ok(address),
            Some("http") if address.is_loopback() => Ok(address),
            Some("http") => Err("needs https, since a key goes in clear only to loopback"),
            _ => Err(FORM),
        }
    }

    /// Whether both lead to one port of this machine.
    pub fn is_same_socket(&self, other: &Self) -> bool {
        let is_same_host = self.0.host() == other.0.host()
            || [self, other].iter().any(|it| it.0.host() == Some("localhost"))
                && self.is_loopback() == other.is_loopback();
        is_same_host && self.0.port_u16() == other.0.port_u16()
    }

    /// Returns the URL of a path, which must begin with a slash.
    pub fn join(&self, path_and_query: &str) -> Option<Uri> {
        format!("{self}{path_and_query}").parse().ok().filter(|_| path_and_query.starts_with('/'))
    }

    pub(super) fn has_tls(&self) -> bool {
        self.0.scheme_str() == Some("https")
    }

    fn is_loopback(&self) -> bool {
        let host = self.0.host().unwrap_or_default().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost")
            || host.parse().is_ok_and(|it: IpAddr| it.is_loopback())
    }
}

impl Addresses {
    /// Returns the address of every sandbox, if that does not depend on what the service says.
    pub fn of_all_sandboxes(&self) -> Option<&Address> {
        self.sandboxes.as_ref().or(self.api.is_loopback().then_some(&self.api))
    }

    /// Returns the address of a port of a sandbox, unless its id or domain cannot be a host's name.
    pub fn of_sandbox(&self, id: &str, domain: Option<&str>, port: u16) -> Option<Address> {
        if let Some(address) = self.of_all_sandboxes() {
            return Some(address.clone());
        }
        let own = self.api.0.authority().and_then(|it| it.as_str().strip_prefix("api."));
        let host = match domain.filter(|it| !it.is_empty()).or(own) {
            None | Some(NO_DOMAIN) => return Some(self.api.clone()),
            Some(domain) if SHARED_HOST.contains(&domain) => format!("sandbox.{domain}"),
            Some(domain) => format!("{port}-{id}.{domain}"),
        };
        let is_name = |text: &str, marks: &str| {
            text.chars().all(|it| it.is_ascii_alphanumeric() || marks.contains(it))
        };
        Address::parse(&format!("https://{host}"))
            .ok()
            .filter(|_| is_name(id, "-_") && is_name(&host, "-_.:"))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.0.to_string().trim_end_matches('/'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_may_do_without_tls() {
        for url in ["http://localhost:1/", "http://127.0.0.2", "http://[::1]:2", "https://a.test/v"]
        {
            assert_eq!(Address::parse(url).unwrap().to_string(), url.trim_end_matches('/'));
        }
        for url in [
            "http://a.test",
            "http://127.0.0.1.a.test",
            "http://localhost@a.test",
            "https://user:word@a.test",
            "https://a.test?key=1",
            "https://a.test:99999",
            "localhost:3000",
            "",
        ] {
            assert!(Address::parse(url).is_err(), "{url}");
        }
    }

    #[test]
    fn a_sandbox_is_where_its_domain_says_unless_the_service_has_one_address() {
        for (api, id, domain, expected) in [
            ("https://api.a.test", "i", Some("b.test"), Some("https://7-i.b.test")),
            ("https://api.a.test", "i", None, Some("https://7-i.a.test")),
            ("https://a.test:1", "i", Some(NO_DOMAIN), Some("https://a.test:1")),
            ("http://127.0.0.1:1", "i", Some("b.test"), Some("http://127.0.0.1:1")),
            ("https://api.a.test", "i.c.test/", Some("b.test"), None),
            ("https://api.a.test", "i", Some("b.test/x"), None),
        ] {
            let addresses = Addresses { api: Address::parse(api).unwrap(), sandboxes: None };
            let found = addresses.of_sandbox(id, domain, 7).map(|it| it.to_string());
            assert_eq!(found.as_deref(), expected);
        }
    }
}
