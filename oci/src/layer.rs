//! The tar format of a layer. Every layer is read here, so names and sizes are checked once.

use std::cell::Cell;
use std::io::{self, Read, Write};

use tar::{EntryType, Header};

use crate::compression::decompress;
use crate::digest::{Digest, Hashing};
use crate::error::{Error, Result};
use crate::image::Limits;

pub const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..wh..opq";
/// AUFS keeps its own records under names with this prefix, and old layers include them.
const AUFS: &[u8] = b".wh..wh.";
/// Linux's `PATH_MAX`, less the final zero.
const MAX_PATH: usize = 4095;
/// A walk over a tree, such as its removal, holds a descriptor for each level.
const MAX_DEPTH: usize = 256;
/// The most bytes of headers for one entry. The `tar` crate holds them all in memory.
const MAX_HEADERS: u64 = 1 << 20;

#[derive(Clone, Debug)]
pub struct Entry {
    /// A relative path with no `.`, `..` or empty part. The root's path is empty.
    pub path: Vec<u8>,
    pub kind: Kind,
    pub attributes: Attributes,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Folder,
    File {
        size: u64,
    },
    Symlink {
        target: Vec<u8>,
    },
    HardLink {
        target: Vec<u8>,
    },
    Fifo,
    /// The path is deleted from the lower layers.
    Whiteout,
    /// The path is a folder whose contents in the lower layers are deleted.
    Opaque,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Attributes {
    pub mode: u32,
    pub uid: u64,
    pub gid: u64,
    pub mtime: u64,
}

/// Counts the entries and the bytes of a layer against the limits.
pub struct Tally {
    limits: Limits,
    entries: u64,
    bytes: u64,
}

impl Tally {
    pub fn new(limits: &Limits) -> Self {
        Self { limits: *limits, entries: 0, bytes: 0 }
    }

    pub fn add(&mut self, size: u64) -> io::Result<()> {
        self.entries += 1;
        self.bytes = self.bytes.saturating_add(size);
        let excess = if self.entries > self.limits.entries {
            format!("{} entries", self.limits.entries)
        } else if self.bytes > self.limits.bytes {
            format!("{} bytes", self.limits.bytes)
        } else {
            return Ok(());
        };
        Err(io::Error::other(format!("the layer is past the limit of {excess}")))
    }
}

/// Calls `visit` with each entry of a blob and its data. Returns the diff id and the bytes of all
/// the files. An error, even one from `visit`, gets the entry's name.
pub fn read(
    blob: impl Read,
    limits: &Limits,
    mut visit: impl FnMut(Entry, &mut dyn Read) -> io::Result<()>,
) -> Result<(Digest, u64)> {
    let headers = Cell::new(None);
    let inner = Hashing::new(decompress(blob)?.0);
    let mut archive = tar::Archive::new(Bounded { inner, count: 0, limits, headers: &headers });
    let mut tally = Tally::new(limits);
    let mut name = b"/".to_vec();
    headers.set(Some(0));
    for raw in archive.entries()? {
        let mut raw =
            raw.map_err(|why| Error::entry(&name, format!("what follows is unreadable: {why}")))?;
        headers.set(None);
        name = raw.path_bytes().into_owned();
        let mut take = || {
            tally.add(raw.size())?;
            if let Some(entry) = parse(&mut raw)? {
                visit(entry, &mut raw)?;
            }
            io::copy(&mut raw, &mut io::sink())
        };
        take().map_err(|why| Error::entry(&name, why))?;
        headers.set(Some(0));
    }
    // The diff id covers the padding after the last entry.
    headers.set(None);
    let mut rest = archive.into_inner();
    io::copy(&mut rest, &mut io::sink())?;
    Ok((rest.inner.digest(), tally.bytes))
}

/// Appends an entry to a tar. Only a file's `data` is read.
pub fn write(tar: &mut tar::Builder<impl Write>, entry: &Entry, data: impl Read) -> io::Result<()> {
    let (folder, name) = split(&entry.path);
    let (kind, path, link, size): (_, _, &[u8], _) = match &entry.kind {
        Kind::Folder => (EntryType::Directory, [&entry.path, &b"/"[..]].concat(), b"", 0),
        Kind::File { size } => (EntryType::Regular, entry.path.clone(), b"", *size),
        Kind::Symlink { target } => (EntryType::Symlink, entry.path.clone(), target, 0),
        Kind::HardLink { target } => (EntryType::Link, entry.path.clone(), target, 0),
        Kind::Fifo => (EntryType::Fifo, entry.path.clone(), b"", 0),
        Kind::Whiteout => (EntryType::Regular, join(folder, &[WHITEOUT, name].concat()), b"", 0),
        Kind::Opaque => (EntryType::Regular, join(&entry.path, OPAQUE), b"", 0),
    };
    // The `tar` crate's own setters take the host's paths and normalise them. These keep the bytes.
    let mut header = new_header(kind, size, entry.attributes);
    let fields = header.as_old_mut();
    for (field, text, extension) in [
        (&mut fields.name, &path[..], EntryType::GNULongName),
        (&mut fields.linkname, link, EntryType::GNULongLink),
    ] {
        let fits = text.len().min(field.len());
        field[..fits].copy_from_slice(&text[..fits]);
        if fits < text.len() {
            let mut long = new_header(extension, text.len() as u64 + 1, Attributes::default());
            long.as_old_mut().name[..13].copy_from_slice(b"././@LongLink");
            long.set_cksum();
            tar.append(&long, text.chain(&[0][..]))?;
        }
    }
    header.set_cksum();
    let mut data = data.take(size);
    tar.append(&header, &mut data)?;
    if data.limit() > 0 { Err(io::Error::other("the file is cut short")) } else { Ok(()) }
}

/// Brings a name into the form of [`Entry::path`], and refuses one that could leave the root.
pub fn normalise(name: &[u8]) -> io::Result<Vec<u8>> {
    let parts: Vec<_> =
        name.split(|&byte| byte == b'/').filter(|part| !matches!(*part, [] | b".")).collect();
    let path = parts.join(&b'/');
    let fault = if name.starts_with(b"/") && !parts.is_empty() {
        "the path is absolute".into()
    } else if parts.contains(&&b".."[..]) {
        "the path contains `..`".into()
    } else if path.contains(&0) {
        "the path contains a zero byte".into()
    } else if path.len() > MAX_PATH || parts.len() > MAX_DEPTH {
        format!("the path is past the limit of {MAX_PATH} bytes or {MAX_DEPTH} levels")
    } else {
        return Ok(path);
    };
    Err(io::Error::other(fault))
}

/// Splits a path into its folder and its last part.
pub fn split(path: &[u8]) -> (&[u8], &[u8]) {
    match path.iter().rposition(|&byte| byte == b'/') {
        Some(slash) => (&path[..slash], &path[slash + 1..]),
        None => (b"", path),
    }
}

pub fn join(folder: &[u8], name: &[u8]) -> Vec<u8> {
    if folder.is_empty() { name.to_vec() } else { [folder, name].join(&b'/') }
}

/// Returns `None` for a device, and for an entry that stands for nothing in the file system.
fn parse(raw: &mut tar::Entry<impl Read>) -> io::Result<Option<Entry>> {
    let entry_type = raw.header().entry_type();
    if entry_type.is_pax_global_extensions() {
        return Ok(None);
    }
    let mut extensions = raw.pax_extensions()?.into_iter().flatten().flatten();
    if extensions.any(|extension| extension.key_bytes().starts_with(b"GNU.sparse.")) {
        return Err(io::Error::other("sparse files in the PAX format are not supported"));
    }
    let path = normalise(&raw.path_bytes())?;
    let (folder, name) = split(&path);
    let target = raw.link_name_bytes().unwrap_or_default();
    let (path, kind) = if name == OPAQUE {
        (folder.to_vec(), Kind::Opaque)
    } else if path.split(|&byte| byte == b'/').any(|part| part.starts_with(AUFS)) {
        return Ok(None);
    } else if let Some(deleted) = name.strip_prefix(WHITEOUT) {
        if matches!(deleted, [] | b"." | b"..") {
            return Err(io::Error::other("the whiteout names no file"));
        }
        (join(folder, deleted), Kind::Whiteout)
    } else {
        let kind = match entry_type {
            EntryType::Directory => Kind::Folder,
            // The oldest tars mark a folder only by a final slash.
            EntryType::Regular if raw.path_bytes().ends_with(b"/") => Kind::Folder,
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                Kind::File { size: raw.size() }
            }
            EntryType::Symlink if target.len() > MAX_PATH => {
                return Err(io::Error::other("the symlink's target is too long"));
            }
            EntryType::Symlink => Kind::Symlink { target: target.into_owned() },
            EntryType::Link => Kind::HardLink { target: normalise(&target)? },
            EntryType::Fifo => Kind::Fifo,
            EntryType::Char | EntryType::Block => return Ok(None),
            other => return Err(io::Error::other(format!("its type is unknown: {other:?}"))),
        };
        (path, kind)
    };
    if path.is_empty() && !matches!(kind, Kind::Folder | Kind::Opaque) {
        return Err(io::Error::other("the root must be a folder"));
    }
    // Some writers leave a number blank, which Docker reads as zero.
    let header = raw.header();
    let attributes = Attributes {
        mode: header.mode().unwrap_or(0) & 0o7777,
        uid: header.uid().unwrap_or(0),
        gid: header.gid().unwrap_or(0),
        mtime: header.mtime().unwrap_or(0),
    };
    Ok(Some(Entry { path, kind, attributes }))
}

fn new_header(kind: EntryType, size: u64, attributes: Attributes) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(attributes.mode);
    header.set_uid(attributes.uid);
    header.set_gid(attributes.gid);
    header.set_mtime(attributes.mtime);
    header
}

/// A tar stream that fails when it, or the headers of one entry, grow past their limit.
struct Bounded<'a, R> {
    inner: R,
    count: u64,
    limits: &'a Limits,
    /// The bytes read since the last entry ended, or `None` inside an entry's data.
    headers: &'a Cell<Option<u64>>,
}

impl<R: Read> Read for Bounded<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.count += count as u64;
        self.headers.set(self.headers.get().map(|bytes| bytes + count as u64));
        let fault = if self.headers.get() > Some(MAX_HEADERS) {
            format!("a header is past the limit of {MAX_HEADERS} bytes")
        } else if self.count > self.limits.bytes {
            format!("the layer is past the limit of {} bytes", self.limits.bytes)
        } else {
            return Ok(count);
        };
        Err(io::Error::other(fault))
    }
}
