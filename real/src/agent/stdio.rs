//! Standard input and output on the event loop itself.
//!
//! Tokio's own go through a pool of threads, which adds two wake-ups to every operation. Setting
//! `O_NONBLOCK` would change the files for whoever shares them, so `poll` is asked before each call.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::mpsc::UnboundedReceiver;

use super::readiness::watch;
use crate::protocol::{self, Channels, LONGEST_LINE, Report};

pub struct Input {
    stream: Stream,
    buffer: Vec<u8>,
    /// How much of the buffer has been handed out.
    taken: usize,
    received: Instant,
}

impl Input {
    pub fn new() -> Self {
        let stream = Stream::new(rustix::stdio::stdin(), Interest::READABLE);
        Self { stream, buffer: Vec::new(), taken: 0, received: Instant::now() }
    }

    /// Returns the next line and when it was read, or `None` once the input has closed or failed. A
    /// line over the limit is returned as soon as it is known to be too long.
    pub async fn line(&mut self) -> Option<(Vec<u8>, Instant)> {
        // Input that never runs dry must not starve the sandboxes' tasks.
        tokio::task::consume_budget().await;
        loop {
            let rest = &self.buffer[self.taken..];
            let end = rest.iter().position(|&byte| byte == b'\n').map(|at| at + 1);
            if let Some(end) = end.or((rest.len() > LONGEST_LINE).then_some(rest.len())) {
                self.taken += end;
                return Some((rest[..end].to_vec(), self.received));
            }
            self.buffer.drain(..std::mem::take(&mut self.taken));
            let mut chunk = [0; 8192];
            let count = self.stream.when_ready(|file| rustix::io::read(file, &mut chunk)).await?;
            self.received = Instant::now();
            self.buffer.extend_from_slice(&chunk[..count]);
        }
    }
}

/// Writes reports until there are no more, or the output fails, which closes `reports`. The frames of
/// `channels` go out only while no report waits.
pub async fn write_reports(
    mut reports: UnboundedReceiver<Report>,
    channels: Channels,
) -> Option<()> {
    let stream = Stream::new(rustix::stdio::stdout(), Interest::WRITABLE);
    let mut batch = Vec::new();
    loop {
        tokio::select! {
            biased;
            count = reports.recv_many(&mut batch, 256) => if count == 0 { return Some(()) },
            (channel, frame) = channels.next_frame() => batch.push(Report::Channel { channel, frame }),
        }
        let lines: Vec<u8> = batch.drain(..).flat_map(|report| protocol::encode(&report)).collect();
        let mut rest = &lines[..];
        while !rest.is_empty() {
            // A pipe that polls as writable takes this much without blocking.
            let chunk = &rest[..rest.len().min(libc::PIPE_BUF)];
            rest = &rest[stream.when_ready(|file| rustix::io::write(file, chunk)).await?..];
        }
    }
}

struct Stream {
    file: BorrowedFd<'static>,
    interest: Interest,
    /// The registration with epoll. It is `None` for a regular file, which is always ready.
    events: Option<AsyncFd<OwnedFd>>,
}

impl Stream {
    fn new(file: BorrowedFd<'static>, interest: Interest) -> Self {
        let events = file.try_clone_to_owned().and_then(|file| watch(file, interest)).ok();
        Self { file, interest, events }
    }

    /// Makes `call` once it will not block. Returns `None` if it fails or moves no byte.
    async fn when_ready(
        &self,
        mut call: impl FnMut(BorrowedFd<'static>) -> Result<usize, Errno>,
    ) -> Option<usize> {
        let flags = if self.interest.is_readable() { PollFlags::IN } else { PollFlags::OUT };
        let mut attempt = || loop {
            let now = Timespec::default();
            let result = match poll(&mut [PollFd::new(&self.file, flags)], Some(&now)) {
                Ok(0) => Err(Errno::AGAIN),
                Ok(_) => call(self.file),
                Err(error) => Err(error),
            };
            if result != Err(Errno::INTR) {
                return Ok(result?);
            }
        };
        let count = match &self.events {
            Some(events) => events.async_io(self.interest, |_| attempt()).await,
            None => attempt(),
        };
        count.ok().filter(|&count| count > 0)
    }
}
