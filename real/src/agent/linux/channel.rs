//! The host's end of a Linux guest's connection.
//!
//! A command runs as root in its guest, so anything may arrive here. No length that the guest
//! states is ever allocated, and a stop or a cancel can interrupt every wait.

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::frames::{self, EXIT, FULL, HELLO, OUTPUT, VERSION};

/// A connection to a guest. It holds all of a request's state, so its waits are cancel safe.
pub struct Channel<S> {
    stream: S,
    unsent: Vec<u8>,
    /// The bytes of the next frame so far. `due` bytes of output come before them.
    frame: Vec<u8>,
    due: u64,
    most: u64,
    pub output: Output,
    /// Whether the latest request failed with the scratch disk full.
    pub is_full: bool,
}

/// What a command has printed so far.
#[derive(Default)]
pub struct Output {
    pub bytes: u64,
    /// The last [`KEPT`] bytes of the output.
    pub tail: Vec<u8>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Broken {
    Closed,
    /// The guest sent something that the protocol does not allow.
    Garbled,
    Flooded,
}

const KEPT: usize = 600;

impl<S: AsyncRead + AsyncWrite + Unpin> Channel<S> {
    pub fn new(stream: S) -> Self {
        let (unsent, frame, output) = Default::default();
        Self { stream, unsent, frame, due: 0, most: 0, output, is_full: false }
    }

    pub async fn greeting(&mut self) -> Result<(), Broken> {
        (self.frame().await? == (HELLO, VERSION)).then_some(()).ok_or(Broken::Garbled)
    }

    /// Queues a request, which [`Channel::status`] sends. The guest may print `most` bytes for it.
    pub fn request(&mut self, kind: u8, body: &[u8], most: u64) {
        self.unsent = [&frames::pack(kind, body.len() as u64), body].concat();
        (self.most, self.output) = (most, Output::default());
    }

    /// Sends the queued request, and waits for its exit status.
    pub async fn status(&mut self) -> Result<u8, Broken> {
        while !self.unsent.is_empty() {
            let count = moved(self.stream.write(&self.unsent).await)?;
            self.unsent.drain(..count);
        }
        loop {
            self.take_output().await?;
            match self.frame().await? {
                (kind @ (EXIT | FULL), status) => {
                    self.is_full = kind == FULL;
                    return u8::try_from(status).map_err(|_| Broken::Garbled);
                }
                // Empty frames are refused, since they would never add up to the limit.
                (OUTPUT, length @ 1..) => self.due = length,
                _ => return Err(Broken::Garbled),
            }
        }
    }

    async fn frame(&mut self) -> Result<(u8, u64), Broken> {
        let mut frame = [0; 8];
        while self.frame.len() < frame.len() {
            let count = moved(self.stream.read(&mut frame[self.frame.len()..]).await)?;
            self.frame.extend(&frame[self.frame.len()..][..count]);
        }
        frame.copy_from_slice(&std::mem::take(&mut self.frame));
        Ok(frames::unpack(frame))
    }

    async fn take_output(&mut self) -> Result<(), Broken> {
        let mut chunk = vec![0; self.due.min(32 << 10) as usize];
        while self.due > 0 {
            let count = moved((&mut self.stream).take(self.due).read(&mut chunk).await)?;
            let Output { bytes, tail } = &mut self.output;
            (self.due, *bytes) = (self.due - count as u64, *bytes + count as u64);
            tail.extend(&chunk[count.saturating_sub(KEPT)..count]);
            tail.drain(..tail.len().saturating_sub(KEPT));
            if *bytes > self.most {
                return Err(Broken::Flooded);
            }
        }
        Ok(())
    }
}

fn moved(count: std::io::Result<usize>) -> Result<usize, Broken> {
    count.ok().filter(|&count| count > 0).ok_or(Broken::Closed)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frames::{SHELL, pack};

    /// Returns a request's result from a guest that sends `first` and then `x` for ever.
    fn answered(first: &[&[u8]], most: u64) -> (Result<u8, Broken>, Output) {
        let first = first.concat();
        let guest = tokio::io::join(first.chain(tokio::io::repeat(b'x')), tokio::io::sink());
        let mut channel = Channel::new(guest);
        channel.request(SHELL, b"true", most);
        (crate::agent::run(channel.status()).unwrap(), channel.output)
    }

    #[test]
    fn a_wait_that_is_abandoned_after_every_byte_loses_none() {
        let (host, mut guest) = tokio::io::duplex(64);
        let mut channel = Channel::new(host);
        channel.request(SHELL, b"true", 3);
        let status = crate::agent::run(async {
            for byte in [&pack(OUTPUT, 3)[..], b"end", &pack(EXIT, 7)].concat() {
                guest.write_u8(byte).await.unwrap();
                tokio::select! {
                    biased;
                    status = channel.status() => return Some(status),
                    () = async {} => {}
                }
            }
            None
        });
        assert_eq!((status.unwrap(), &channel.output.tail[..]), (Some(Ok(7)), &b"end"[..]));
    }

    #[test]
    fn output_up_to_the_limit_is_counted_and_its_end_is_kept() {
        let said: [&[u8]; 5] =
            [&pack(OUTPUT, 5000), &[b'a'; 5000], &pack(OUTPUT, 3), b"end", &pack(EXIT, 7)];
        let (result, output) = answered(&said, 5003);
        assert_eq!((result, output.bytes), (Ok(7), 5003));
        assert_eq!(output.tail, [&[b'a'; KEPT - 3][..], b"end"].concat());
        assert_eq!(answered(&said, 5002).0, Err(Broken::Flooded));
    }

    #[test]
    fn an_endless_frame_ends_at_the_limit_and_takes_no_memory() {
        let (result, output) = answered(&[&pack(OUTPUT, u64::MAX)], 1 << 20);
        assert_eq!((result, output.tail.len()), (Err(Broken::Flooded), KEPT));
    }

    #[test]
    fn what_our_guest_would_never_send_breaks_the_channel() {
        for frame in [pack(OUTPUT, 0), pack(EXIT, 256), pack(HELLO, VERSION), [0xff; 8]] {
            assert_eq!(answered(&[&frame], u64::MAX).0, Err(Broken::Garbled));
        }
    }
}
