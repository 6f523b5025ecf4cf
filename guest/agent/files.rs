//! The calls on files. They run with the agent's rights: the user only names a home and an owner.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, chown, fchown, lchown, symlink};
use std::path::{Path, PathBuf};

use crate::accounts::{Accounts, User};
use crate::connection::Connection;
use crate::identity::Identity;
use crate::messages::{Entry, Error, ErrorKind, FileKind, Pairs, Reply, Result};
use crate::{sys, wire};

const METADATA: &str = "user.e2b.";

/// An absolute path, and the user who asks about it.
pub struct Place<'a> {
    pub path: PathBuf,
    pub user: User,
    pub accounts: Accounts,
    pub identity: &'a Identity,
}

impl Place<'_> {
    pub fn read(&self, host: &Connection) -> Result<()> {
        let mut file = sys::open(&self.path, sys::READ).map_err(at(&self.path))?;
        host.send(Reply::Entry(Entry { size: file.metadata()?.len(), ..self.stat()? }))?;
        let mut buffer = vec![0; wire::CHUNK];
        while let count @ 1.. = file.read(&mut buffer).map_err(at(&self.path))? {
            host.send(Reply::Data(buffer[..count].to_vec()))?;
        }
        Ok(())
    }

    pub fn write(&self, metadata: &Pairs, host: &Connection) -> Result<Entry> {
        self.make_parents()?;
        let file = self.create(metadata).map_err(at(&self.path))?;
        host.send(Reply::Done)?;
        host.receive_chunks(Ok(&file)).map_err(at(&self.path))?;
        self.stat()
    }

    pub fn stat(&self) -> Result<Entry> {
        self.entry(&self.path).map_err(at(&self.path))
    }

    pub fn list(&self, depth: u32, host: &Connection) -> Result<()> {
        let mut levels = vec![children(&self.path).map_err(at(&self.path))?.into_iter()];
        while let Some(level) = levels.last_mut() {
            let Some(path) = level.next() else {
                levels.pop();
                continue;
            };
            // What vanishes meanwhile is left out.
            let Ok(entry) = self.entry(&path) else { continue };
            if entry.kind == FileKind::Folder
                && entry.target.is_none()
                && levels.len() < depth as usize
            {
                levels.push(children(&path).unwrap_or_default().into_iter());
            }
            host.send(Reply::Entry(entry))?;
        }
        Ok(())
    }

    pub fn make_folder(&self) -> Result<Entry> {
        if self.path.is_dir() {
            return Err(ErrorKind::Exists.because(format!("{} exists", self.path.display())));
        }
        self.make_folders(&self.path)?;
        self.stat()
    }

    pub fn rename(&self, to: &Self) -> Result<Entry> {
        self.stat()?;
        to.make_parents()?;
        rename(&self.path, &to.path).map_err(at(&self.path))?;
        to.stat()
    }

    pub fn remove(&self) -> Result<()> {
        let removed = self.path.symlink_metadata().and_then(|it| match it.is_dir() {
            true => fs::remove_dir_all(&self.path),
            false => fs::remove_file(&self.path),
        });
        match removed {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.map_err(at(&self.path)),
        }
    }

    pub fn entry(&self, path: &Path) -> io::Result<Entry> {
        let own = path.symlink_metadata()?;
        let target = own.is_symlink().then(|| path.canonicalize().or_else(|_| path.read_link()));
        let kind = match path.metadata() {
            Ok(it) if it.is_file() => FileKind::File,
            Ok(it) if it.is_dir() => FileKind::Folder,
            Ok(_) => FileKind::Other,
            Err(_) => FileKind::Symlink,
        };
        let (owner, group) = self.accounts.names(self.identity.owner(&own, &self.user));
        let value = |key: String| {
            let value = sys::attribute(path, &format!("{METADATA}{key}")).ok()?;
            Some((key, String::from_utf8_lossy(&value).into()))
        };
        Ok(Entry {
            path: path.to_string_lossy().into(),
            kind,
            size: own.len(),
            mode: own.mode(),
            owner,
            group,
            modified: own.mtime().saturating_mul(1_000_000_000).saturating_add(own.mtime_nsec()),
            target: target.transpose()?.map(|it| it.to_string_lossy().into()),
            metadata: metadata_keys(path).into_iter().filter_map(value).collect(),
        })
    }

    /// Makes what is missing of `folder`, for the user.
    pub fn make_folders(&self, folder: &Path) -> Result<()> {
        let (uid, gid) = self.identity.on_disk(&self.user);
        let missing: Vec<&Path> = folder.ancestors().take_while(|it| !it.is_dir()).collect();
        missing.into_iter().rev().try_for_each(|folder| match fs::create_dir(folder) {
            Ok(()) => chown(folder, Some(uid), Some(gid)).map_err(at(folder)),
            // Another call may have made it meanwhile.
            Err(_) if folder.is_dir() => Ok(()),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                Err(at(folder)(io::Error::from(io::ErrorKind::NotADirectory)))
            }
            Err(error) => Err(at(folder)(error)),
        })
    }

    fn make_parents(&self) -> Result<()> {
        self.path.parent().map_or(Ok(()), |parent| self.make_folders(parent))
    }

    fn create(&self, metadata: &Pairs) -> io::Result<File> {
        let file = sys::open(&self.path, sys::REPLACE)?;
        let (uid, gid) = self.identity.on_disk(&self.user);
        fchown(&file, Some(uid), Some(gid))?;
        for key in metadata_keys(&self.path) {
            sys::set_attribute(&self.path, &format!("{METADATA}{key}"), None)?;
        }
        for (key, value) in metadata {
            sys::set_attribute(&self.path, &format!("{METADATA}{key}"), Some(value.as_bytes()))?;
        }
        Ok(file)
    }
}

/// Returns what a folder holds, by name.
pub fn children(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let paths = folder.read_dir()?.map(|entry| Ok(entry?.path()));
    let mut paths = paths.collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

/// Returns a function that names `path` in an error.
pub fn at<E: Into<Error>>(path: &Path) -> impl Fn(E) -> Error {
    move |error| {
        let error = error.into();
        error.kind.because(format!("{}: {error}", path.display()))
    }
}

fn metadata_keys(path: &Path) -> Vec<String> {
    let names = sys::attribute_names(path).unwrap_or_default();
    names.iter().filter_map(|name| Some(name.strip_prefix(METADATA)?.into())).collect()
}

/// Renames, or else moves piece by piece: an overlay cannot rename a folder of the image.
fn rename(from: &Path, to: &Path) -> io::Result<()> {
    match fs::rename(from, to) {
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices && !to.starts_with(from) => {}
        renamed => return renamed,
    }
    let old = from.symlink_metadata()?;
    if old.is_dir() {
        // Like a rename, this replaces only an empty folder.
        let _ = fs::remove_dir(to);
        fs::create_dir(to)?;
        for child in children(from)? {
            rename(&child, &to.join(child.file_name().unwrap_or_default()))?;
        }
    } else if old.is_symlink() {
        symlink(from.read_link()?, to)?;
    } else {
        io::copy(&mut sys::open(from, sys::READ)?, &mut sys::open(to, sys::REPLACE)?)?;
    }
    lchown(to, Some(old.uid()), Some(old.gid()))?;
    if !old.is_symlink() {
        fs::set_permissions(to, old.permissions())?;
        for name in metadata_keys(from).iter().map(|key| format!("{METADATA}{key}")) {
            sys::set_attribute(to, &name, Some(&sys::attribute(from, &name)?))?;
        }
    }
    if old.is_dir() { fs::remove_dir(from) } else { fs::remove_file(from) }
}
