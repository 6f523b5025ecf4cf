//! The tree of files and directories. Disks share its nodes, and copy a directory before they change
//! it. Each node holds the charge for its own memory, so what is shared is charged once.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use jiff::Timestamp;
use sandtable_e2b::filesystem::{EntryInfo, FileType};
use sandtable_e2b::sandboxes::Metadata;

use super::path::{Path, User};
use super::{Usage, Writer};
use crate::budget::Charge;
use crate::refusal::Refusal;

/// What a node takes at most, and what its name and its place in a directory do.
pub(super) const NODE_BYTES: usize = 640;
pub(super) const LINK_BYTES: usize = 384;
/// What a key of a file's metadata takes beyond its text.
const KEY_BYTES: usize = 128;

/// The directories that every sandbox starts with.
pub(super) static IMAGE: LazyLock<Arc<Node>> = LazyLock::new(|| {
    let modified = Timestamp::now();
    let directory = |owner: &str, children: &[(&str, Arc<Node>)]| {
        let children = children.iter().map(|(name, node)| (Arc::from(*name), node.clone()));
        let (owner, children) = (User(owner.into()), children.collect());
        Arc::new(Node { owner, modified, file: None, children, charge: None })
    };
    let (empty, home) = (directory("root", &[]), [("user", directory("user", &[]))]);
    directory(
        "root",
        &[("home", directory("root", &home)), ("root", empty.clone()), ("tmp", empty)],
    )
});

/// A file or a directory, and where it is. Later changes to its disk do not reach it.
#[derive(Clone, Debug)]
pub struct Entry {
    pub(super) path: Path,
    pub(super) node: Arc<Node>,
}

#[derive(Debug)]
pub struct File {
    /// These bytes hold their own charge, for as long as a disk or a download has them.
    pub contents: Bytes,
    pub metadata: Arc<Metadata>,
}

#[derive(Debug)]
pub(super) struct Node {
    owner: User,
    modified: Timestamp,
    /// A directory has none.
    pub file: Option<File>,
    pub children: BTreeMap<Arc<str>, Arc<Node>>,
    /// The nodes of the image have none.
    charge: Option<Charge>,
}

impl Entry {
    pub fn contents(&self) -> Result<Bytes, Refusal> {
        let contents = self.node.file.as_ref().map(|file| file.contents.clone());
        contents.ok_or_else(|| Refusal::invalid(format!("`{}` is a directory", self.path)))
    }

    pub fn directory(self) -> Result<Self, Refusal> {
        match self.node.file {
            None => Ok(self),
            Some(_) => Err(Refusal::invalid(format!("`{}` is not a directory", self.path))),
        }
    }

    pub fn info(&self) -> EntryInfo {
        let Node { owner, modified, file, .. } = &*self.node;
        let (r#type, size, mode, permissions) = match file {
            Some(file) => (FileType::File, file.contents.len() as u64, 0o644, "-rw-r--r--"),
            None => (FileType::Directory, 4096, 0o755, "drwxr-xr-x"),
        };
        EntryInfo {
            name: self.path.name().into(),
            r#type,
            path: self.path.to_string(),
            size,
            mode,
            permissions: permissions.into(),
            symlink_target: None,
            owner: owner.0.to_string(),
            group: owner.0.to_string(),
            modified_time: *modified,
            metadata: file.as_ref().map(|it| Metadata::clone(&it.metadata)).unwrap_or_default(),
        }
    }

    /// Returns what lies at most `depth` levels below, by name, each directory before its entries.
    pub fn descendants(self, depth: usize) -> impl Iterator<Item = Self> {
        // These are the open directories, each with the last name that it gave.
        let mut open = vec![(self, Bound::<Arc<str>>::Unbounded)];
        std::iter::from_fn(move || {
            loop {
                let (directory, last) = open.last_mut()?;
                let mut rest = directory.node.children.range((last.clone(), Bound::Unbounded));
                let Some((name, node)) = rest.next() else {
                    open.pop();
                    continue;
                };
                let entry = Self { path: directory.path.join(name), node: node.clone() };
                *last = Bound::Excluded(name.clone());
                if open.len() < depth {
                    open.push((entry.clone(), Bound::Unbounded));
                }
                return Some(entry);
            }
        })
    }

    pub(super) fn child(&self, name: &str) -> Option<Self> {
        Some(Self { node: self.node.children.get(name)?.clone(), path: self.path.join(name) })
    }
}

impl File {
    pub(super) fn metadata_bytes(&self) -> usize {
        self.metadata.iter().map(|(key, value)| KEY_BYTES + key.len() + value.len()).sum()
    }
}

impl Node {
    /// Makes a file, or else an empty directory.
    pub fn new(file: Option<File>, writer: &Writer) -> Result<Self, Refusal> {
        let bytes = NODE_BYTES + file.as_ref().map_or(0, File::metadata_bytes);
        let (owner, charge) = (writer.user.clone(), Some(writer.budget.charge(bytes)?));
        Ok(Self { owner, modified: writer.now, file, children: BTreeMap::new(), charge })
    }

    /// Returns what this node and all below it take of a disk.
    pub fn usage(&self) -> Usage {
        let data = self.file.as_ref().map_or(0, |it| it.contents.len() + it.metadata_bytes());
        let own = Usage { bytes: (NODE_BYTES + LINK_BYTES + data) as u64, entries: 1 };
        self.children.values().fold(own, |sum, child| sum + child.usage())
    }

    /// Returns the most bytes, and the most names, that a path gains below this node.
    pub fn reach(&self) -> (usize, usize) {
        self.children.iter().fold((0, 0), |most, (name, child)| {
            let (bytes, depth) = child.reach();
            (most.0.max(bytes + 1 + name.len()), most.1.max(depth + 1))
        })
    }

    /// Returns the directory at the end of `names`, which must exist, ready to be changed. Each one
    /// on the way is copied if it is shared.
    pub fn open<'a>(
        this: &'a mut Arc<Self>,
        names: &[&str],
        writer: &Writer,
    ) -> Result<&'a mut Self, Refusal> {
        if Arc::get_mut(this).is_none() || this.charge.is_none() {
            let charge = Some(writer.budget.charge(directory_bytes(this.children.len()))?);
            let (owner, children) = (this.owner.clone(), this.children.clone());
            *this = Arc::new(Self { owner, modified: this.modified, file: None, children, charge });
        }
        let this = Arc::get_mut(this).expect("nothing else has the copy");
        let [name, rest @ ..] = names else { return Ok(this) };
        Self::open(this.children.get_mut(*name).expect("the directory exists"), rest, writer)
    }

    /// Puts a node in this directory under a name, or else takes that name away.
    pub fn set(
        &mut self,
        name: &str,
        node: Option<Arc<Self>>,
        writer: &Writer,
    ) -> Result<(), Refusal> {
        let others = self.children.len() - usize::from(self.children.contains_key(name));
        if let Some(charge) = &mut self.charge {
            charge.resize(directory_bytes(others + usize::from(node.is_some())))?;
        }
        self.modified = writer.now;
        match node {
            Some(node) => self.children.insert(name.into(), node),
            None => self.children.remove(name),
        };
        Ok(())
    }
}

fn directory_bytes(children: usize) -> usize {
    NODE_BYTES + children * LINK_BYTES
}
