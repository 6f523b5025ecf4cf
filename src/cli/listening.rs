//! Where a server listens, and how it protects its connections.

use std::io::ErrorKind::AddrInUse;
use std::net::SocketAddr;
use std::path::PathBuf;

use clap::Args;
use sandtable_serve::http::listener::{Limits, Listener, Tls};

use super::tell;
use crate::error::{Error, ErrorKind};
use crate::words;

#[derive(Args)]
pub struct Listening {
    /// The address to listen on; port 0 picks one. Any but loopback needs TLS
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:3000", value_parser = address)]
    listen: SocketAddr,
    /// Serve HTTPS with this chain of certificates, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The private key of that certificate, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Accept only clients with a certificate from one of these authorities, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    client_ca: Option<PathBuf>,
    /// The most connections at once [default: 65536, or as many as the system allows]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    max_connections: Option<u32>,
}

impl Listening {
    /// Returns the listener, and the URL at which clients reach it.
    pub fn bind(&self) -> Result<(Listener, String), Error> {
        let mut limits = Limits::default();
        limits.connections = self.max_connections.unwrap_or(limits.connections);
        let listener = Listener::bind(self.listen, self.tls()?, limits).map_err(|cause| {
            let problem = format!("cannot listen on {}: {cause}", self.listen);
            let (error, free) =
                (Error::new(ErrorKind::Environment, problem), SocketAddr::new(self.listen.ip(), 0));
            match cause.kind() {
                AddrInUse => error.help(format!(
                    "another program has that port; `--listen {free}` picks a free one"
                )),
                _ => error,
            }
        })?;
        let most = listener.most_connections();
        if self.max_connections.is_some_and(|asked| asked > most) {
            let most = words::several(most.into(), "connection");
            tell(
                "warning",
                &[format!("the limit on open files (`ulimit -Hn`) allows only {most}")],
            );
        }
        let url = listener.url();
        Ok((listener, url))
    }

    /// Whether only this machine can reach the address.
    pub fn is_loopback(&self) -> bool {
        self.listen.ip().to_canonical().is_loopback()
    }

    fn tls(&self) -> Result<Option<Tls>, Error> {
        match self.tls_cert.as_ref().zip(self.tls_key.as_ref()) {
            Some((chain, key)) => Tls::read(chain, key, self.client_ca.as_deref()).map(Some),
            None if self.is_loopback() => Ok(None),
            None => {
                let problem =
                    format!("{} is not a loopback address, so it needs TLS", self.listen.ip());
                Err(Error::input(problem)
                    .help("give --tls-cert and --tls-key, or listen on 127.0.0.1"))
            }
        }
    }
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let numeric = text.strip_prefix("localhost:").map(|port| format!("127.0.0.1:{port}"));
    let parsed = numeric.as_deref().unwrap_or(text).parse();
    parsed.map_err(|_| "give an IP address and a port, such as 127.0.0.1:3000 or [::1]:3000")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_may_go_without_tls() {
        let is_allowed = |text| {
            let (listen, max_connections) = (address(text).expect("it is an address"), None);
            let (tls_cert, tls_key, client_ca) = (None, None, None);
            Listening { listen, tls_cert, tls_key, client_ca, max_connections }.tls().is_ok()
        };
        assert_eq!(["localhost:0", "127.8.0.1:0", "[::1]:0"].map(is_allowed), [true; 3]);
        assert_eq!(["0.0.0.0:0", "[::]:0", "192.0.2.1:0"].map(is_allowed), [false; 3]);
    }
}
