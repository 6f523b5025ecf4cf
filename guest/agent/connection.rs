//! One connection from the host, which is a Unix socket or a vsock.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use crate::messages::{ErrorKind, Reply, Result};
use crate::wire::{self, Wire};

/// The connection closes with its last clone.
#[derive(Clone)]
pub struct Connection(Arc<File>);

impl Connection {
    pub fn new(socket: OwnedFd) -> Self {
        Self(Arc::new(socket.into()))
    }

    pub fn socket(&self) -> &File {
        &self.0
    }

    pub fn send(&self, reply: Reply) -> Result<()> {
        Ok(self.socket().write_all(&wire::frame(&reply))?)
    }

    pub fn receive<T: Wire>(&self) -> Result<T> {
        let malformed = || ErrorKind::Invalid.because("the request is malformed");
        let mut header = [0; 4];
        self.socket().read_exact(&mut header)?;
        let mut body = vec![0; wire::length(header).ok_or_else(malformed)?];
        self.socket().read_exact(&mut body)?;
        wire::decode(&body).ok_or_else(malformed)
    }

    /// Writes the host's chunks to a file. It reads them all even after a failure, because the host
    /// looks for the reply only when it has sent the last.
    pub fn receive_chunks(&self, mut file: Result<&File>) -> Result<()> {
        loop {
            let chunk: Vec<u8> = self.receive()?;
            if chunk.is_empty() {
                return file.map(drop);
            }
            file = file.and_then(|mut file| Ok(file.write_all(&chunk).map(|()| file)?));
        }
    }
}
