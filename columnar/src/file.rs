//! A file that several readers share, each from an offset of its own.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use parquet::file::reader::{ChunkReader, Length};

#[derive(Clone, Debug)]
pub struct SharedFile {
    file: Arc<Mutex<File>>,
    length: u64,
    offset: u64,
}

impl SharedFile {
    pub fn new(file: File) -> io::Result<Self> {
        Ok(Self { length: file.metadata()?.len(), file: Arc::new(Mutex::new(file)), offset: 0 })
    }
}

impl Read for SharedFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(self.offset))?;
        file.read(buffer).inspect(|length| self.offset += *length as u64)
    }
}

impl Seek for SharedFile {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let offset = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(by) => self.length.checked_add_signed(by),
            SeekFrom::Current(by) => self.offset.checked_add_signed(by),
        };
        self.offset = offset.ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok(self.offset)
    }
}

impl Length for SharedFile {
    fn len(&self) -> u64 {
        self.length
    }
}

impl ChunkReader for SharedFile {
    type T = BufReader<Self>;

    fn get_read(&self, offset: u64) -> parquet::errors::Result<Self::T> {
        Ok(BufReader::new(Self { offset, ..self.clone() }))
    }

    fn get_bytes(&self, offset: u64, length: usize) -> parquet::errors::Result<Bytes> {
        // A damaged file may state any length, which must not be allocated.
        if length as u64 > self.length.saturating_sub(offset) {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        let mut bytes = vec![0; length];
        Self { offset, ..self.clone() }.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}
