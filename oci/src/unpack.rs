//! Unpacks a layer into a folder that overlayfs, mounted with `userxattr`, takes as a lower layer.
//!
//! The kernel resolves every folder beneath the root and refuses symlinks on the way. The last
//! part of a path is always created afresh, so no write can pass through a link of either kind.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{self as sys, AtFlags, FileType, Gid, Mode, OFlags, ResolveFlags, Uid};
use rustix::io::Errno;

use crate::compression::BUFFER;
use crate::digest::Digest;
use crate::error::{Error, Result};
use crate::image::Limits;
use crate::layer::{self, Attributes, Entry, Kind, Tally, split};

/// The attribute that is `y` on a folder that hides the same folder of the lower layers.
pub(crate) const OPAQUE_XATTR: &str = "user.overlay.opaque";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}

/// Makes `folder` from a blob, whole or not at all. Its parent must exist, and it must not.
/// The blob must have the `diff_id`, if one is given.
///
/// Every file belongs to `owner`, which only root may give, or else to the caller. Devices,
/// extended attributes, and setuid and setgid bits are dropped. The owner keeps full access to
/// every folder, so that `remove_dir_all` always works.
pub fn unpack<'a>(
    blob: impl Read,
    diff_id: impl Into<Option<&'a Digest>>,
    folder: &Path,
    owner: Option<Owner>,
    limits: &Limits,
) -> Result<()> {
    let staging = Staging::lock(folder).map_err(Error::at(folder))?;
    if folder.symlink_metadata().is_ok() {
        return Err(Error::Exists(folder.to_owned()));
    }
    let path = staging.path.join("root");
    let root = fs::create_dir(&path).and_then(|()| File::open(&path)).map_err(Error::at(&path))?;
    let folders = BTreeMap::from([(Vec::new(), IMPLIED)]);
    let mut tree = Tree { root, owner, folders, inodes: Tally::new(limits) };
    let (actual, _) = layer::read(blob, limits, |entry, data| tree.add(&entry, data))?;
    diff_id.into().map_or(Ok(()), |expected| actual.verify("the layer", expected))?;
    tree.finish().and_then(|()| fs::rename(&path, folder)).map_err(Error::at(folder))
}

/// The attributes of the root, and of a folder that has no entry of its own.
const IMPLIED: Attributes = Attributes { mode: 0o755, uid: 0, gid: 0, mtime: 0 };

/// A private folder beside the target, in which the layer is built. Its name is fixed, so rivals
/// take turns, and the next attempt clears what a killed process left.
struct Staging {
    path: PathBuf,
    _lock: File,
}

impl Staging {
    fn lock(folder: &Path) -> io::Result<Self> {
        let mut name = folder.file_name().ok_or(ErrorKind::InvalidInput)?.to_owned();
        name.push(".partial");
        let path = folder.with_file_name(name);
        loop {
            let made = DirBuilder::new().mode(0o700).create(&path);
            ignore(ErrorKind::AlreadyExists, made)?;
            let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let lock = match sys::open(&path, flags, Mode::empty()) {
                Err(Errno::NOENT) => continue,
                opened => File::from(opened?),
            };
            lock.lock()?;
            let metadata = lock.metadata()?;
            if metadata.uid() != rustix::process::geteuid().as_raw() {
                return Err(io::Error::other("another user is unpacking here"));
            }
            // The last holder of the lock removes the folder when it is done.
            if path.metadata().is_ok_and(|now| now.ino() == metadata.ino()) {
                ignore(ErrorKind::NotFound, fs::remove_dir_all(path.join("root")))?;
                return Ok(Self { path, _lock: lock });
            }
        }
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}

fn ignore(kind: ErrorKind, result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == kind { Ok(()) } else { Err(error) })
}

struct Tree {
    root: File,
    owner: Option<Owner>,
    /// Folders get their attributes last, because each new child changes a folder's time.
    folders: BTreeMap<Vec<u8>, Attributes>,
    /// This count includes implied folders, of which one entry can make hundreds.
    inodes: Tally,
}

impl Tree {
    fn add(&mut self, entry: &Entry, data: &mut dyn Read) -> io::Result<()> {
        let Entry { path, kind, attributes } = entry;
        match kind {
            Kind::Folder if path.is_empty() => Ok(()),
            Kind::Folder => {
                if !self.folders.contains_key(path) {
                    self.make_folder(path)?;
                }
                self.folders.insert(path.clone(), *attributes);
                Ok(())
            }
            Kind::Opaque => make_opaque(&self.folder(path)?),
            // A whiteout deletes only from lower layers, so what this layer has put there stays.
            Kind::Whiteout if self.folders.contains_key(path) => make_opaque(&self.open(path)?),
            Kind::Whiteout => {
                let (parent, name) = split(path);
                let parent = self.folder(parent)?;
                self.inodes.add(0)?;
                match sys::mknodat(&parent, name, FileType::CharacterDevice, Mode::empty(), 0) {
                    Err(Errno::EXIST) => Ok(()),
                    made => made.map_err(Into::into).and_then(|()| self.own(&parent, name)),
                }
            }
            Kind::File { .. } => {
                let (parent, name) = self.vacate(path)?;
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let file = File::from(sys::openat(&parent, name, flags, Mode::RUSR)?);
                let mut file = BufWriter::with_capacity(BUFFER, file);
                io::copy(data, &mut file)?;
                file.flush()?;
                sys::fchmod(file.get_ref(), mode(attributes.mode))?;
                self.stamp(&parent, name, attributes)
            }
            Kind::Symlink { target } => {
                let (parent, name) = self.vacate(path)?;
                sys::symlinkat(&target[..], &parent, name)?;
                self.stamp(&parent, name, attributes)
            }
            Kind::Fifo => {
                let (parent, name) = self.vacate(path)?;
                sys::mknodat(&parent, name, FileType::Fifo, Mode::empty(), 0)?;
                sys::chmodat(&parent, name, mode(attributes.mode), AtFlags::empty())?;
                self.stamp(&parent, name, attributes)
            }
            // GNU tar writes a file that it was given twice as a link to itself.
            Kind::HardLink { target } if target == path => Ok(()),
            // As in Docker's overlay2 driver, the target must be in the same layer.
            Kind::HardLink { target } => {
                let (parent, name) = self.vacate(path)?;
                let (folder, file) = split(target);
                let link = |folder| sys::linkat(folder, file, &parent, name, AtFlags::empty());
                self.open(folder).and_then(link).map_err(|cause| {
                    let target = String::from_utf8_lossy(target);
                    io::Error::other(format!("cannot link to {target:?} in this layer: {cause}"))
                })
            }
        }
    }

    fn finish(&self) -> io::Result<()> {
        for (path, attributes) in &self.folders {
            let folder = self.open(path)?;
            sys::fchmod(&folder, mode(attributes.mode | 0o700))?;
            self.stamp(&folder, b".", attributes)?;
        }
        // Without this, a power cut could leave the folder's name on half-written files.
        Ok(sys::syncfs(&self.root)?)
    }

    fn open(&self, folder: &[u8]) -> rustix::io::Result<OwnedFd> {
        let path = if folder.is_empty() { b"." } else { folder };
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
        sys::openat2(&self.root, path, flags, Mode::empty(), resolve)
    }

    /// Opens a folder that an entry lies in, and makes it if it is missing.
    fn folder(&mut self, path: &[u8]) -> io::Result<OwnedFd> {
        if !self.folders.contains_key(path) {
            let (parent, name) = split(path);
            let found = sys::statat(self.folder(parent)?, name, AtFlags::SYMLINK_NOFOLLOW);
            let is_whiteout = |mode| FileType::from_raw_mode(mode) == FileType::CharacterDevice;
            if found.is_ok_and(|stat| !is_whiteout(stat.st_mode)) {
                let path = String::from_utf8_lossy(path);
                return Err(io::Error::other(format!(
                    "{path:?} is a link or a file, not a folder"
                )));
            }
            self.make_folder(path)?;
        }
        Ok(self.open(path)?)
    }

    fn make_folder(&mut self, path: &[u8]) -> io::Result<()> {
        let (parent, name) = split(path);
        let parent = self.folder(parent)?;
        self.inodes.add(0)?;
        let replaces = sys::unlinkat(&parent, name, AtFlags::empty()).is_ok();
        sys::mkdirat(&parent, name, Mode::RWXU)?;
        self.folders.insert(path.to_vec(), IMPLIED);
        // The whiteout or file that was here hid the lower layers, and so must the folder.
        if replaces { make_opaque(&self.open(path)?) } else { Ok(()) }
    }

    /// Removes an earlier entry of the same path, and returns the parent and the free name.
    fn vacate<'a>(&mut self, path: &'a [u8]) -> io::Result<(OwnedFd, &'a [u8])> {
        let (parent, name) = split(path);
        let parent = self.folder(parent)?;
        self.inodes.add(0)?;
        match sys::unlinkat(&parent, name, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => Ok((parent, name)),
            Err(Errno::ISDIR) => Err(io::Error::other("the layer has a folder of the same name")),
            Err(cause) => Err(cause.into()),
        }
    }

    fn stamp(&self, parent: &OwnedFd, name: &[u8], attributes: &Attributes) -> io::Result<()> {
        let time = sys::Timespec { tv_sec: attributes.mtime.cast_signed(), tv_nsec: 0 };
        let times = sys::Timestamps { last_access: time, last_modification: time };
        sys::utimensat(parent, name, &times, AtFlags::SYMLINK_NOFOLLOW)?;
        self.own(parent, name)
    }

    fn own(&self, parent: &OwnedFd, name: &[u8]) -> io::Result<()> {
        let Some(Owner { uid, gid }) = self.owner else { return Ok(()) };
        let (uid, gid) = (Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid)));
        Ok(sys::chownat(parent, name, uid, gid, AtFlags::SYMLINK_NOFOLLOW)?)
    }
}

fn make_opaque(folder: &OwnedFd) -> io::Result<()> {
    Ok(sys::fsetxattr(folder, OPAQUE_XATTR, b"y", sys::XattrFlags::empty())?)
}

/// Keeps the permissions and the sticky bit.
fn mode(bits: u32) -> Mode {
    Mode::from_raw_mode(bits & 0o1777)
}
