//! Reports the changes in a folder, through inotify.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::connection::Connection;
use crate::files::{Place, at, children};
use crate::messages::{Change, ChangeKind, ErrorKind, Reply, Result};
use crate::sys;

/// The bits of `IN_CREATE | IN_MOVED_TO`, `IN_MODIFY`, `IN_DELETE`, `IN_MOVED_FROM` and `IN_ATTRIB`.
const KINDS: [(u32, ChangeKind); 5] = [
    (0x180, ChangeKind::Create),
    (0x2, ChangeKind::Write),
    (0x200, ChangeKind::Remove),
    (0x40, ChangeKind::Rename),
    (0x4, ChangeKind::Chmod),
];
const IN_Q_OVERFLOW: u32 = 0x4000;
const IN_IGNORED: u32 = 0x8000;
const IN_ONLYDIR: u32 = 0x100_0000;
const IN_ISDIR: u32 = 0x4000_0000;

struct Watcher<'a> {
    root: &'a Place<'a>,
    is_recursive: bool,
    host: &'a Connection,
    inotify: File,
    folders: BTreeMap<u32, PathBuf>,
}

/// Returns when the host hangs up.
pub fn watch(root: &Place, is_recursive: bool, host: &Connection) -> Result<()> {
    let inotify = sys::inotify()?;
    let mut watcher = Watcher { root, is_recursive, host, inotify, folders: BTreeMap::new() };
    watcher.add(&root.path)?;
    host.send(Reply::Done)?;
    let mut buffer = vec![0; 16 << 10];
    loop {
        match sys::wait_readable([watcher.inotify.as_fd(), host.socket().as_fd()])[..] {
            [true, false] => {}
            [false, false] => continue,
            _ => return Ok(()),
        }
        let count = watcher.inotify.read(&mut buffer)?;
        let mut events = &buffer[..count];
        // An event is four words (watch, mask, cookie and length) and a name padded with zeros.
        while let Some(header) = events.split_off(..16) {
            let word = |index: usize| u32::from_ne_bytes(header.as_chunks().0[index]);
            let padded = events.split_off(..word(3) as usize).unwrap_or_default();
            let name = padded.split(|byte| *byte == 0).next().unwrap_or_default();
            watcher.handle(word(0), word(1), OsStr::from_bytes(name))?;
        }
    }
}

impl Watcher<'_> {
    /// Watches a folder, and returns what it already holds, of which no event will tell.
    fn add(&mut self, top: &Path) -> Result<Vec<PathBuf>> {
        let mask = KINDS.iter().fold(IN_ONLYDIR, |mask, kind| mask | kind.0);
        let (mut pending, mut found) = (vec![top.to_owned()], Vec::new());
        while let Some(folder) = pending.pop() {
            use io::ErrorKind::{NotADirectory, NotFound};
            let has_gone = |error: &io::Error| matches!(error.kind(), NotFound | NotADirectory);
            match sys::add_watch(&self.inotify, &folder, mask) {
                Err(error) if has_gone(&error) && folder != self.root.path => continue,
                watch => self.folders.insert(watch.map_err(at(&folder))?, folder.clone()),
            };
            if !self.is_recursive {
                break;
            }
            for child in children(&folder).unwrap_or_default() {
                if child.symlink_metadata().is_ok_and(|it| it.is_dir()) {
                    pending.push(child.clone());
                }
                found.push(child);
            }
        }
        Ok(found)
    }

    fn handle(&mut self, watch: u32, mask: u32, name: &OsStr) -> Result<()> {
        if mask & IN_Q_OVERFLOW != 0 {
            return Err(ErrorKind::Other.because("changes came faster than they were read"));
        }
        if mask & IN_IGNORED != 0 && self.folders.remove(&watch).as_ref() == Some(&self.root.path) {
            return Err(ErrorKind::NotFound.because("the watched folder was removed"));
        }
        let kind = KINDS.iter().find(|kind| mask & kind.0 != 0 && !name.is_empty());
        let Some((folder, &(_, kind))) = self.folders.get(&watch).zip(kind) else { return Ok(()) };
        let path = folder.join(name);
        // A new folder is watched before the host hears of it, so what the host then does there is
        // reported once, and in full.
        let mut found = Vec::new();
        match kind {
            _ if !self.is_recursive || mask & IN_ISDIR == 0 => {}
            ChangeKind::Create => found = self.add(&path)?,
            ChangeKind::Rename => self.folders.retain(|_, folder| !folder.starts_with(&path)),
            _ => {}
        }
        self.report(&path, kind)?;
        found.iter().try_for_each(|child| self.report(child, ChangeKind::Create))
    }

    fn report(&self, path: &Path, kind: ChangeKind) -> Result<()> {
        let name = path.strip_prefix(&self.root.path).unwrap_or(path).to_string_lossy().into();
        let has_gone = matches!(kind, ChangeKind::Remove | ChangeKind::Rename);
        let entry = self.root.entry(path).ok().filter(|_| !has_gone);
        self.host.send(Reply::Change(Change { name, kind, entry }))
    }
}
