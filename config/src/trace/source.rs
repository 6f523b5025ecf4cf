//! Where a trace's bytes come from: a file or a pipe, perhaps compressed.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use flate2::read::MultiGzDecoder;
use lzma_rust2::XzReader;
use sandtable_columnar::{Container, SharedFile};

use super::spill::temporary_file;
use crate::error::{Error, Place};

/// The path that stands for standard input.
pub const STANDARD_INPUT: &str = "-";

/// Files that must be unpacked or exported first: the offset of a signature, the signature and the
/// remedy.
const ARCHIVES: [(usize, &[u8], &str); 4] = [
    (0, b"PK\x03\x04", "a zip archive or a workbook: unpack it, or save it as CSV"),
    (0, b"\xd0\xcf\x11\xe0", "a workbook: save it as CSV"),
    (4, b"1AY&SY", "compressed with bzip2: pipe it in with `bzip2 -dc FILE | sim ... -`"),
    (257, b"ustar", "a tar archive: unpack it, and give the folder"),
];

/// The most memory that an xz stream may ask for. `xz -9` asks for 65 MiB.
const XZ_KIB: u32 = 256 << 10;
const PACKED: [&str; 4] = ["gz", "zst", "zstd", "xz"];

/// Bytes that can be read from their start any number of times. Recognising a format takes several
/// passes, and so does finding what `1,234` means.
#[derive(Clone)]
pub struct Source {
    /// The name that messages give the source.
    pub path: PathBuf,
    /// The columns and values that the folders around a part of a table name, as `day=3` does.
    pub(super) partition: Vec<(String, String)>,
    spool: Option<Arc<Mutex<Spool>>>,
    /// The unpacked bytes, once a reader has had to seek in a pipe or a compressed file.
    copy: Arc<OnceLock<Result<SharedFile, Error>>>,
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

pub(super) type Text = BufReader<Box<dyn Read + Send>>;

impl Source {
    pub fn file(path: &Path) -> Self {
        Self { path: path.into(), partition: Vec::new(), spool: None, copy: Arc::default() }
    }

    /// A file, a pipe or standard input.
    pub(super) fn open(path: &Path) -> Result<Self, Error> {
        if path == Path::new(STANDARD_INPUT) {
            return Ok(Self::spooled(
                "standard input".as_ref(),
                temporary_file()?,
                Box::new(io::stdin()),
            ));
        } else if path.is_file() {
            return Ok(Self::file(path));
        }
        let pipe = File::open(path).map_err(|cause| Error::unreadable(path, &cause))?;
        Ok(Self::spooled(path, temporary_file()?, Box::new(pipe)))
    }

    /// Returns a source named `path` that yields the content of `file` and then that of `pipe`.
    pub fn spooled(path: &Path, file: File, pipe: Box<dyn Read + Send>) -> Self {
        Self { spool: Some(Arc::new(Mutex::new(Spool { file, pipe }))), ..Self::file(path) }
    }

    /// Returns the bytes as they are stored, neither unpacked nor decoded.
    pub fn bytes(&self) -> io::Result<Box<dyn Read + Send>> {
        Ok(match &self.spool {
            Some(spool) => Box::new(SpoolReader { spool: spool.clone(), offset: 0 }),
            None => Box::new(File::open(&self.path)?),
        })
    }

    /// Returns the content, unpacked and decoded to valid UTF-8.
    pub(super) fn text(&self) -> Result<Text, Error> {
        self.decoded().map_err(|cause| self.unreadable(&cause))
    }

    /// Tells whether the content is Parquet or Arrow.
    pub(super) fn container(&self) -> Result<Option<Container>, Error> {
        let start = |mut bytes: Text| Ok(Container::of(bytes.fill_buf()?));
        self.unpacked().and_then(start).map_err(|cause| self.unreadable(&cause))
    }

    /// Returns the unpacked content as a file in which a reader can seek.
    pub(super) fn seekable(&self) -> Result<SharedFile, Error> {
        let unreadable = |cause| self.unreadable(&cause);
        let mut stored = self.bytes().and_then(peekable).map_err(unreadable)?;
        if self.spool.is_none() && Container::of(stored.fill_buf().map_err(unreadable)?).is_some() {
            return File::open(&self.path).and_then(SharedFile::new).map_err(unreadable);
        }
        let copy = self.copy.get_or_init(|| {
            let mut file = temporary_file()?;
            self.unpacked().and_then(|mut it| io::copy(&mut it, &mut file)).map_err(unreadable)?;
            SharedFile::new(file).map_err(unreadable)
        });
        copy.clone()
    }

    pub(super) fn unreadable(&self, cause: &io::Error) -> Error {
        match cause.kind() {
            io::ErrorKind::StorageFull => Error::unwritable(&std::env::temp_dir(), cause),
            _ => Error::unreadable(&self.path, cause),
        }
    }

    /// Returns the place of a line for an error. Its `text` may be empty, and line 0 is the whole file.
    pub(super) fn place(&self, line: u64, text: &str) -> Place {
        let text = text.chars().take_while(|c| !matches!(c, '\r' | '\n')).take(200).collect();
        Place { text, line: (line > 0).then_some(line), ..Place::line(&self.path, line) }
    }

    fn unpacked(&self) -> io::Result<Text> {
        let mut bytes = peekable(self.bytes()?)?;
        match bytes.fill_buf()? {
            [0x1f, 0x8b, ..] => peekable(Box::new(MultiGzDecoder::new(bytes))),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                peekable(Box::new(zstd::Decoder::with_buffer(bytes)?))
            }
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => {
                peekable(Box::new(XzReader::new_mem_limit(bytes, true, XZ_KIB)))
            }
            _ => Ok(bytes),
        }
    }

    fn decoded(&self) -> io::Result<Text> {
        let mut text = self.unpacked()?;
        let start = text.fill_buf()?;
        let lies_at =
            |at: usize, signature| start.get(at..).is_some_and(|s| s.starts_with(signature));
        if let Some((.., what)) = ARCHIVES.iter().find(|(at, mark, _)| lies_at(*at, mark)) {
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

/// Returns the path without an extension such as `.gz`.
pub fn unpacked(path: &Path) -> PathBuf {
    let is_packed =
        path.extension().is_some_and(|it| PACKED.iter().any(|end| it.eq_ignore_ascii_case(end)));
    if is_packed { path.with_extension("") } else { path.into() }
}

/// Returns the file at `path`, or else a compressed one in its place.
pub(super) fn plain_or_packed(path: &Path) -> Option<Source> {
    let packed = PACKED.map(|end| PathBuf::from(format!("{}.{end}", path.display())));
    std::iter::once(path.into()).chain(packed).find(|it| it.is_file()).map(|it| Source::file(&it))
}

/// Buffers `input` so that the first `fill_buf` yields 8 KiB, however little a pipe gives at once.
fn peekable(mut input: Box<dyn Read + Send>) -> io::Result<Text> {
    let mut start = Vec::new();
    input.by_ref().take(1 << 13).read_to_end(&mut start)?;
    Ok(BufReader::with_capacity(1 << 16, Box::new(io::Cursor::new(start).chain(input))))
}
