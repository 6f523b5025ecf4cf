//! Carries a process's output to its listeners, one chunk at a time. The slowest listener sets the
//! pace, and output that has no listener is dropped.

use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, OnceLock};

use crate::connection::Connection;
use crate::messages::{ErrorKind, Exit, Output, Reply, Result};
use crate::{sys, wire};

/// The most that a pipe or a terminal holds, and so the most that a process leaves unread.
const MAX_UNREAD: usize = 1 << 20;

/// A pipe or terminal, and the kind of output that it gives.
pub type Source = (Arc<File>, fn(Vec<u8>) -> Output);

/// The list is gone once the exit has been sent.
pub struct Listeners(Mutex<Option<Vec<Connection>>>);

impl Listeners {
    pub fn new() -> Self {
        Self(Mutex::new(Some(Vec::new())))
    }

    pub fn add(&self, connection: &Connection, pid: u32) -> Result<()> {
        let mut listeners = self.0.lock().unwrap();
        let ended = || ErrorKind::NotFound.because(format!("the process {pid} has ended"));
        let listeners = listeners.as_mut().ok_or_else(ended)?;
        // A listener sends nothing, so one that can be read has hung up.
        listeners.retain(|it| !sys::is_readable(it.socket()));
        connection.send(Reply::Started(pid))?;
        listeners.push(connection.clone());
        Ok(())
    }

    /// Sends the output up to the exit, which is set when `exited` closes. It then drops what
    /// background children write, since they would die of a closed pipe.
    pub fn carry(&self, mut sources: Vec<Source>, exited: PipeReader, exit: &OnceLock<Exit>) {
        let mut buffer = vec![0; wire::CHUNK];
        while exit.get().is_none() {
            self.carry_next(&mut sources, Some(&exited), &mut buffer);
        }
        for source in &sources {
            let mut left = MAX_UNREAD;
            while left > 0 && sys::is_readable(&source.0) {
                let Some(count) = self.carry_chunk(source, &mut buffer) else { break };
                left = left.saturating_sub(count);
            }
        }
        let last = Reply::Output(Output::Exit(*exit.wait()));
        let listeners = self.0.lock().unwrap().take();
        for listener in listeners.into_iter().flatten() {
            let _ = listener.send(last.clone());
            sys::shut_down_writes(listener.socket());
        }
        while !sources.is_empty() {
            self.carry_next(&mut sources, None, &mut buffer);
        }
    }

    /// Waits for output or the exit, and forgets the sources that have ended.
    fn carry_next(
        &self,
        sources: &mut Vec<Source>,
        exited: Option<&PipeReader>,
        buffer: &mut [u8],
    ) {
        let files = sources.iter().map(|it| it.0.as_fd()).chain(exited.map(AsFd::as_fd));
        let mut ready = sys::wait_readable(files).into_iter();
        sources.retain(|it| ready.next() != Some(true) || self.carry_chunk(it, buffer).is_some());
    }

    /// Returns how many bytes it read, or `None` at the source's end.
    fn carry_chunk(&self, (file, output): &Source, buffer: &mut [u8]) -> Option<usize> {
        let count = match file.as_ref().read(buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Some(0),
            count => count.ok().filter(|count| *count > 0)?,
        };
        let frame = wire::frame(&Reply::Output(output(buffer[..count].to_vec())));
        // The list is copied so that a stalled listener does not hold up a new one's call.
        let listeners = self.0.lock().unwrap().clone();
        for listener in listeners.iter().flatten() {
            if listener.socket().write_all(&frame).is_err() {
                let mut listeners = self.0.lock().unwrap();
                let is_other = |it: &Connection| !std::ptr::eq(it.socket(), listener.socket());
                listeners.iter_mut().for_each(|all| all.retain(is_other));
            }
        }
        Some(count)
    }
}
