//! Bytes that are appended and read back. They go to a temporary file once there are many.

use std::fs::File;
use std::io::{self, Write};

use crate::error::{Error, ErrorKind};

/// The latest bytes stay in memory up to this many, so a small trace needs no file.
const TAIL: usize = 1 << 20;

#[derive(Debug, Default)]
pub struct Scratch {
    file: Option<File>,
    flushed: u64,
    /// The bytes that follow those in the file. A writer appends to them, and then calls `flush`.
    pub tail: Vec<u8>,
}

impl Scratch {
    pub fn length(&self) -> u64 {
        self.flushed + self.tail.len() as u64
    }

    /// Moves the tail to the file, if it is long.
    #[inline]
    pub fn flush(&mut self) -> Result<(), Error> {
        if self.tail.len() < TAIL {
            return Ok(());
        }
        let file = self.file.take().map_or_else(temporary_file, Ok)?;
        self.file.insert(file).write_all(&self.tail).map_err(unusable)?;
        self.flushed += self.tail.len() as u64;
        self.tail.clear();
        Ok(())
    }

    /// Fills `buffer` from `offset` on. Several threads may do so at once.
    pub fn read(&self, mut offset: u64, mut buffer: &mut [u8]) -> Result<(), Error> {
        while let Some(file) = &self.file
            && offset < self.flushed
            && !buffer.is_empty()
        {
            let length = read_at(file, buffer, offset).map_err(unusable)?;
            if length == 0 {
                return Err(unusable(io::ErrorKind::UnexpectedEof.into()));
            }
            (offset, buffer) = (offset + length as u64, &mut buffer[length..]);
        }
        let at = offset.saturating_sub(self.flushed) as usize;
        buffer.copy_from_slice(&self.tail[at..at + buffer.len()]);
        Ok(())
    }
}

/// A file with no name, which goes when it is closed.
pub fn temporary_file() -> Result<File, Error> {
    tempfile::tempfile().map_err(unusable)
}

fn unusable(cause: io::Error) -> Error {
    let message = format!("cannot keep the trace in {}: {cause}", std::env::temp_dir().display());
    Error::new(ErrorKind::Environment, message)
        .help("set TMPDIR to a folder with room for about twice the trace as plain CSV")
}

#[cfg(unix)]
fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
    std::os::unix::fs::FileExt::read_at(file, buffer, offset)
}

#[cfg(windows)]
fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
    std::os::windows::fs::FileExt::seek_read(file, buffer, offset)
}
