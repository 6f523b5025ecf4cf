//! Joins a connection from the host to a TCP port of the sandbox.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, TcpStream};
use std::os::fd::OwnedFd;
use std::thread;

use crate::connection::Connection;
use crate::messages::{Error, Reply, Result};
use crate::{sys, wire};

pub fn forward(port: u16, host: &Connection) -> Result<()> {
    let server = TcpStream::connect((Ipv4Addr::LOCALHOST, port))
        .or_else(|error| TcpStream::connect((Ipv6Addr::LOCALHOST, port)).map_err(|_| error))
        .map_err(|error| Error { message: format!("port {port}: {error}"), ..error.into() })?;
    server.set_nodelay(true)?;
    let server = File::from(OwnedFd::from(server));
    host.send(Reply::Done)?;
    // From here on a failure can only close the connection, since it carries no more frames.
    thread::scope(|scope| {
        if thread::Builder::new().spawn_scoped(scope, || copy(host.socket(), &server)).is_ok() {
            copy(&server, host.socket());
        }
    });
    Ok(())
}

/// Copies one direction, and passes its end on.
fn copy(mut from: &File, mut to: &File) {
    let mut buffer = vec![0; wire::CHUNK];
    loop {
        match from.read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Ok(count @ 1..) if to.write_all(&buffer[..count]).is_ok() => {}
            _ => return sys::shut_down_writes(to),
        }
    }
}
