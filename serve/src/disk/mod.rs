//! The files of one sandbox, in memory.
//!
//! A disk has two limits. `serve.disk` bounds what it shows: the contents and metadata of its files,
//! and 1 KiB for each file or directory. The budget bounds the memory of all disks together. A call
//! that is refused changes nothing. No permission is enforced, as in `envd`, which runs as root.

mod path;
#[cfg(test)]
mod tests;
mod tree;
mod watch;

use std::ops::{Add, Sub};
use std::sync::Arc;

use hyper::StatusCode;
use jiff::Timestamp;
use sandtable_e2b::filesystem::EventType::{Chmod, Create, Rename, Write};

pub use self::path::{Path, User};
pub use self::tree::{Entry, File};
use self::tree::{IMAGE, Node};
pub use self::watch::{Events, Feed, Watch, Watchers};
use crate::budget::Budget;
use crate::refusal::Refusal;

/// This bounds how long it takes to copy, move or remove a directory.
const MOST_ENTRIES: u32 = 50_000;

/// Neither a new disk nor a clone allocates: each shares its files until it changes them.
#[derive(Clone, Debug)]
pub struct Disk {
    root: Arc<Node>,
    usage: Usage,
    pub watchers: Watchers,
}

/// Who changes a disk, when, and within which limits.
pub struct Writer {
    pub user: User,
    pub now: Timestamp,
    pub budget: Budget,
    /// How many bytes the disk may hold.
    pub capacity: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Usage {
    bytes: u64,
    entries: u32,
}

impl Default for Disk {
    fn default() -> Self {
        Self { root: IMAGE.clone(), usage: IMAGE.usage(), watchers: Watchers::default() }
    }
}

impl Disk {
    /// Returns how many bytes the files take.
    pub fn used(&self) -> u64 {
        self.usage.bytes
    }

    pub fn get(&self, path: &Path) -> Result<Entry, Refusal> {
        let node = path.names().try_fold(&self.root, |node, name| node.children.get(name));
        let node = node.ok_or_else(|| Refusal::not_found(format!("the path `{path}`")))?;
        Ok(Entry { path: path.clone(), node: node.clone() })
    }

    /// Makes or replaces a file, and makes the directories that it needs.
    pub fn write(&mut self, path: &Path, file: File, writer: &Writer) -> Result<Entry, Refusal> {
        let node = Arc::new(Node::new(Some(file), writer)?);
        // The daemon makes a file as root and hands it to its user, which a watcher sees as `Chmod`.
        let events = if self.get(path).is_ok() { &[Write][..] } else { &[Create, Chmod, Write] };
        let entry = self.link(path, node.usage(), node, writer)?;
        self.watchers.tell(events, &entry, &writer.budget);
        Ok(entry)
    }

    /// Makes a directory, and those above it.
    pub fn make_dir(&mut self, path: &Path, writer: &Writer) -> Result<Entry, Refusal> {
        if let Ok(entry) = self.get(path) {
            entry.directory()?;
            return Err(Refusal::new(StatusCode::CONFLICT, format!("`{path}` exists already")));
        }
        let node = Arc::new(Node::new(None, writer)?);
        let entry = self.link(path, node.usage(), node, writer)?;
        self.watchers.tell(&[Create], &entry, &writer.budget);
        Ok(entry)
    }

    /// Moves a file or a directory, and makes the directories that it needs. A file may replace a file.
    pub fn rename(&mut self, from: &Path, to: &Path, writer: &Writer) -> Result<Entry, Refusal> {
        let source = self.get(from)?;
        if from == to {
            return Ok(source);
        } else if to.within(from).is_some() {
            return Err(Refusal::invalid(format!("`{from}` cannot be moved into itself")));
        }
        let (bytes, depth) = source.node.reach();
        Path::check(to.bytes() + bytes, to.names().count() + depth)?;
        // Once the old parent is this disk's own, nothing can fail after the link.
        self.parent(from, writer)?;
        let entry = self.link(to, Usage::default(), source.node.clone(), writer)?;
        self.parent(from, writer)?.set(from.name(), None, writer)?;
        self.watchers.tell(&[Rename], &source, &writer.budget);
        self.watchers.tell(&[Create], &entry, &writer.budget);
        Ok(entry)
    }

    /// Removes whatever is at a path, with all that is in it.
    pub fn remove(&mut self, path: &Path, writer: &Writer) -> Result<(), Refusal> {
        let Ok(entry) = self.get(path) else { return Ok(()) };
        self.parent(path, writer)?.set(path.name(), None, writer)?;
        self.usage = self.usage - entry.node.usage();
        self.watchers.tell_removal(&entry, &writer.budget);
        Ok(())
    }

    /// Returns the directory that holds an existing path, ready to be changed.
    fn parent(&mut self, path: &Path, writer: &Writer) -> Result<&mut Node, Refusal> {
        match &path.names().collect::<Vec<_>>()[..] {
            [above @ .., _] => Node::open(&mut self.root, above, writer),
            [] => Err(Refusal::invalid("the root directory cannot be removed")),
        }
    }

    /// Puts a node that adds `added` to the disk at a path, below new directories if it needs any.
    fn link(
        &mut self,
        path: &Path,
        added: Usage,
        node: Arc<Node>,
        writer: &Writer,
    ) -> Result<Entry, Refusal> {
        let names: Vec<_> = path.names().collect();
        let (mut found, mut known) = (self.get(&Path::default())?, 0);
        while let Some(child) = names.get(known).and_then(|name| found.child(name)) {
            (found, known) = (child, known + 1);
        }
        let mut usage = self.usage + added;
        if known < names.len() || node.file.is_none() {
            found.clone().directory()?;
        }
        if known == names.len() {
            found.contents()?;
            (usage, known) = (usage - found.node.usage(), known - 1);
        }
        // While this is held, its directory would count as shared.
        drop(found);

        // The new directories are built apart, and join the tree in one step.
        let mut top = node.clone();
        for name in names[known + 1..].iter().rev() {
            let mut directory = Node::new(None, writer)?;
            usage = usage + directory.usage();
            directory.set(name, Some(top), writer)?;
            top = Arc::new(directory);
        }
        if usage.bytes > writer.capacity.max(self.usage.bytes) {
            return Err(full());
        } else if usage.entries > MOST_ENTRIES {
            let message = "the sandbox has its limit of 50,000 files and directories";
            return Err(Refusal::new(StatusCode::INSUFFICIENT_STORAGE, message));
        }
        Node::open(&mut self.root, &names[..known], writer)?.set(
            names[known],
            Some(top),
            writer,
        )?;
        self.usage = usage;

        for depth in known + 1..names.len() {
            let made = names[..depth].iter().fold(Path::default(), |path, name| path.join(name));
            self.watchers.tell(&[Create], &self.get(&made)?, &writer.budget);
        }
        Ok(Entry { path: path.clone(), node })
    }
}

/// Says that a sandbox's files would take more than `serve.disk`.
pub fn full() -> Refusal {
    let message = "the sandbox's files would take more than `serve.disk` allows";
    Refusal::new(StatusCode::INSUFFICIENT_STORAGE, message)
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { bytes: self.bytes + other.bytes, entries: self.entries + other.entries }
    }
}

impl Sub for Usage {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { bytes: self.bytes - other.bytes, entries: self.entries - other.entries }
    }
}
