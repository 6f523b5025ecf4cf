//! Where a trace's bytes come from: a file or a pipe, perhaps gzipped.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use flate2::read::MultiGzDecoder;

use crate::error::{Error, ErrorKind, Place};

/// The path that stands for standard input.
pub const STANDARD_INPUT: &str = "-";

/// Files that must be unpacked or exported first: the offset of a signature, the signature and the
/// remedy.
const CONTAINERS: [(usize, &[u8], &str); 7] = [
    (0, b"PK\x03\x04", "a zip archive or a workbook: unpack it, or save it as CSV"),
    (0, b"\xd0\xcf\x11\xe0", "a workbook: save it as CSV"),
    (0, b"PAR1\x15", "a Parquet file: export it as CSV"),
    (0, b"\x28\xb5\x2f\xfd", "compressed with zstd: pipe it in with `zstd -dc FILE | sim ... -`"),
    (0, b"\xfd7zXZ\0", "compressed with xz: pipe it in with `xz -dc FILE | sim ... -`"),
    (4, b"1AY&SY", "compressed with bzip2: pipe it in with `bzip2 -dc FILE | sim ... -`"),
    (257, b"ustar", "a tar archive: unpack it, and give the folder"),
];

/// Bytes that can be read from their start any number of times. Recognising a format takes several
/// passes, and so does finding what `1,234` means.
#[derive(Clone)]
pub struct Source {
    /// The name that messages give the source.
    pub path: PathBuf,
    spool: Option<Arc<Mutex<Spool>>>,
}

/// A nameless file that holds what a pipe has given so far. It is filled only as readers ask, so
/// an endless pipe meets their limits first.
struct Spool {
    file: File,
    pipe: Box<dyn Read + Send>,
}

struct SpoolReader {
    spool: Arc<Mutex<Spool>>,
    offset: u64,
}

pub(super) type Text = BufReader<Box<dyn Read>>;

impl Source {
    pub fn file(path: &Path) -> Self {
        Self { path: path.into(), spool: None }
    }

    /// A file, a pipe or standard input.
    pub(super) fn open(path: &Path) -> Result<Self, Error> {
        if path == Path::new(STANDARD_INPUT) {
            return Ok(Self::spooled("standard input".as_ref(), scratch()?, Box::new(io::stdin())));
        } else if path.is_file() {
            return Ok(Self::file(path));
        }
        let pipe = File::open(path).map_err(|cause| Error::unreadable(path, &cause))?;
        Ok(Self::spooled(path, scratch()?, Box::new(pipe)))
    }

    /// Returns a source named `path` that yields the content of `file` and then that of `pipe`.
    pub(super) fn spooled(path: &Path, file: File, pipe: Box<dyn Read + Send>) -> Self {
        Self { path: path.into(), spool: Some(Arc::new(Mutex::new(Spool { file, pipe }))) }
    }

    /// Returns the bytes as they are stored, neither unpacked nor decoded.
    pub fn bytes(&self) -> io::Result<Box<dyn Read>> {
        Ok(match &self.spool {
            Some(spool) => Box::new(SpoolReader { spool: spool.clone(), offset: 0 }),
            None => Box::new(File::open(&self.path)?),
        })
    }

    /// Returns the content, unpacked and decoded to valid UTF-8.
    pub(super) fn text(&self) -> Result<Text, Error> {
        self.decoded().map_err(|cause| self.unreadable(&cause))
    }

    pub(super) fn unreadable(&self, cause: &io::Error) -> Error {
        match cause.kind() {
            io::ErrorKind::StorageFull => Error::unwritable(&std::env::temp_dir(), cause),
            _ => Error::unreadable(&self.path, cause),
        }
    }

    /// Returns the place of a line for an error. Its `text` may be empty.
    pub(super) fn place(&self, line: u64, text: &str) -> Place {
        let text = text.chars().take_while(|c| !matches!(c, '\r' | '\n')).take(200).collect();
        Place { text, ..Place::line(&self.path, line) }
    }

    fn decoded(&self) -> io::Result<Text> {
        let mut text = peekable(self.bytes()?)?;
        if text.fill_buf()?.starts_with(b"\x1f\x8b") {
            text = peekable(Box::new(MultiGzDecoder::new(text)))?;
        }
        let start = text.fill_buf()?;
        let lies_at =
            |at: usize, signature| start.get(at..).is_some_and(|s| s.starts_with(signature));
        if let Some((.., what)) = CONTAINERS.iter().find(|(at, mark, _)| lies_at(*at, mark)) {
            return Err(io::Error::other(format!("it is {what}")));
        }
        peekable(Box::new(crate::text::decode(text)))
    }
}

impl PartialEq for Source {
    fn eq(&self, other: &Self) -> bool {
        let spool = |source: &Self| source.spool.as_ref().map(Arc::as_ptr);
        self.path == other.path && spool(self) == spool(other)
    }
}

impl std::fmt::Debug for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.path.fmt(f)
    }
}

impl Read for SpoolReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let spool = &mut *self.spool.lock().unwrap_or_else(PoisonError::into_inner);
        spool.file.seek(SeekFrom::Start(self.offset))?;
        let mut length = spool.file.read(buffer)?;
        if length == 0 && !buffer.is_empty() {
            length = spool.pipe.read(buffer)?;
            spool.file.write_all(&buffer[..length])?;
            if length == 0 {
                // A terminal would wait for more after its end.
                spool.pipe = Box::new(io::empty());
            }
        }
        self.offset += length as u64;
        Ok(length)
    }
}

/// A file with no name, which goes when it is closed.
pub(super) fn scratch() -> Result<File, Error> {
    tempfile::tempfile().map_err(|cause| {
        let folder = std::env::temp_dir();
        Error::new(ErrorKind::Environment, format!("cannot write in {}: {cause}", folder.display()))
    })
}

/// Buffers `input` so that the first `fill_buf` yields 8 KiB, however little a pipe gives at once.
fn peekable(mut input: Box<dyn Read>) -> io::Result<Text> {
    let mut start = Vec::new();
    input.by_ref().take(1 << 13).read_to_end(&mut start)?;
    Ok(BufReader::with_capacity(1 << 16, Box::new(io::Cursor::new(start).chain(input))))
}
