//! Joins a connection from the host to a TCP connection within the sandbox.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::connection::Connection;
use crate::messages::{Error, PROXY_ADDRESS, Reply, Result};
use crate::{sys, wire};

/// The socket on [`PROXY_ADDRESS`]. A sandbox has none until its host first asks for a connection.
#[derive(Default)]
pub struct Proxy(Mutex<Option<Arc<TcpListener>>>);

impl Proxy {
    /// Gives the next connection to the host, unless that hangs up first.
    pub fn accept(&self, host: &Connection) -> Result<()> {
        let listener = self.listener().map_err(|error| Error {
            message: format!("the proxy's address {PROXY_ADDRESS}: {error}"),
            ..error.into()
        })?;
        host.send(Reply::Done)?;
        while !sys::wait_readable([host.socket().as_fd(), listener.as_fd()])[0] {
            match listener.accept() {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                accepted => return join(accepted?.0, host),
            }
        }
        Ok(())
    }

    fn listener(&self) -> io::Result<Arc<TcpListener>> {
        let mut slot = self.0.lock().unwrap();
        if let Some(listener) = &*slot {
            return Ok(listener.clone());
        }
        let listener = TcpListener::bind(PROXY_ADDRESS)?;
        listener.set_nonblocking(true)?;
        Ok(slot.insert(Arc::new(listener)).clone())
    }
}

pub fn forward(port: u16, host: &Connection) -> Result<()> {
    let server = TcpStream::connect((Ipv4Addr::LOCALHOST, port))
        .or_else(|error| TcpStream::connect((Ipv6Addr::LOCALHOST, port)).map_err(|_| error))
        .map_err(|error| Error { message: format!("port {port}: {error}"), ..error.into() })?;
    join(server, host)
}

fn join(program: TcpStream, host: &Connection) -> Result<()> {
    program.set_nodelay(true)?;
    let program = File::from(OwnedFd::from(program));
    host.send(Reply::Done)?;
    // From here on a failure can only close the connection, since it carries no more frames.
    thread::scope(|scope| {
        if thread::Builder::new().spawn_scoped(scope, || copy(host.socket(), &program)).is_ok() {
            copy(&program, host.socket());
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
