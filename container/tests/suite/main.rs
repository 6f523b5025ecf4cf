//! Runs real containers on a BusyBox root. A test says so when the host cannot run it.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used)]

/// Returns a [`fixture::Host`], or ends the test with a visible note.
macro_rules! host {
    () => {
        match crate::fixture::Host::new().await {
            Some(host) => host,
            None => return,
        }
    };
}

mod commands;
mod files;
mod fixture;
mod isolation;
mod lifecycle;
mod limits;
