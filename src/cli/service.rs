//! The flags and variables that name an E2B-compatible service. None has a default.

use clap::Args;
use sandtable_e2b::client::{Address, Addresses, Failure};

use super::tell;
use crate::error::{Error, ErrorKind};

#[derive(Args)]
#[group(skip)]
#[command(next_help_heading = "An E2B-compatible service, whose key is in E2B_API_KEY")]
pub struct Location {
    /// The URL of its API [default: E2B_API_URL]
    #[arg(long, value_name = "URL", global = true)]
    pub url: Option<String>,
    /// The URL of its sandboxes [default: E2B_SANDBOX_URL if the API is E2B_API_URL, or else what
    /// each create says]
    #[arg(long, value_name = "URL", global = true)]
    pub sandbox_url: Option<String>,
}

impl Location {
    /// Returns where the service is, and its key.
    pub fn resolve(&self) -> Result<(Addresses, String), Error> {
        let api = match (&self.url, variable("E2B_API_URL")) {
            (Some(url), _) => address("--url", url)?,
            (None, Some(url)) => address("E2B_API_URL", &url)?,
            (None, None) => {
                let help = "give --url, or export the lines that `sim serve` prints";
                return Err(Error::input("no service is named").help(help));
            }
        };
        let addresses = addresses(api, self.sandbox_url.as_deref())?;
        match variable("E2B_API_KEY") {
            Some(key) if key.chars().all(|it| it.is_ascii_graphic()) => Ok((addresses, key)),
            Some(_) => Err(Error::input("E2B_API_KEY holds a character that no key has")),
            None => Err(Error::input("E2B_API_KEY is not set").help("set it to the service's key")),
        }
    }
}

/// Adds the address of the sandboxes. `E2B_SANDBOX_URL` belongs to `E2B_API_URL`, so that what is
/// left in the environment from one service never gets the tokens of another.
pub fn addresses(api: Address, sandbox_url: Option<&str>) -> Result<Addresses, Error> {
    let is_usual =
        variable("E2B_API_URL").is_some_and(|it| Address::parse(&it).as_ref() == Ok(&api));
    let sandboxes = match (sandbox_url, variable("E2B_SANDBOX_URL")) {
        (Some(url), _) => Some(address("--sandbox-url", url)?),
        (None, Some(url)) if is_usual => Some(address("E2B_SANDBOX_URL", &url)?),
        (None, Some(url)) if Address::parse(&url).as_ref() != Ok(&api) => {
            let note = format!(
                "E2B_SANDBOX_URL is ignored, since E2B_API_URL is not {api}; --sandbox-url sets it"
            );
            tell("note", &[note]);
            None
        }
        (None, url) => url.map(|_| api.clone()),
    };
    Ok(Addresses { api, sandboxes })
}

/// Reads the URL that the flag or the variable `source` gives.
pub fn address(source: &str, url: &str) -> Result<Address, Error> {
    Address::parse(url).map_err(|problem| Error::input(format!("`{source}` {problem}")))
}

/// A refusal of what was asked is bad input. A shortage or a silence is the service's fault.
pub fn explain(failure: Failure) -> Error {
    match failure.status() {
        Some(401) => {
            Error::input(failure.to_string()).help("set E2B_API_KEY to this service's key")
        }
        Some(300..429 | 501) => Error::input(failure.to_string()),
        _ => Error::new(ErrorKind::Environment, failure.to_string()),
    }
}

fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    Some(value).filter(|it| !it.is_empty())
}
