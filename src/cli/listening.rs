//! Where a server listens.

use std::net::SocketAddr;

use clap::Args;
use sandtable_serve::http::listener::Listener;

use crate::error::{Error, ErrorKind};

#[derive(Args)]
pub struct Listening {
    /// The address to listen on; port 0 picks one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:3000")]
    listen: SocketAddr,
}

impl Listening {
    /// Returns the listener, and the URL at which clients reach it.
    pub fn bind(&self) -> Result<(Listener, String), Error> {
        let unusable = |cause| {
            Error::new(ErrorKind::Environment, format!("cannot listen on {}: {cause}", self.listen))
        };
        let listener = Listener::bind(self.listen).map_err(unusable)?;
        listener.url().map(|url| (listener, url)).map_err(unusable)
    }
}
