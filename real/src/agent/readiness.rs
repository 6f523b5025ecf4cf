//! Lets the event loop wait for a file that tokio has no type for.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::OwnedFd;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub fn watch(file: OwnedFd, interest: Interest) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` keeps one descriptor open until it is dropped.
    Ok(unsafe { AsyncFd::register_with_interest(file, interest) }?)
}
