//! Merges layers into one tar. A first pass finds the entries that survive, and a second copies
//! them, so no file's data is held in memory or written to the host.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};

use crate::compression::BUFFER;
use crate::error::{Error, Result};
use crate::image::{Layer, Limits};
use crate::layer::{self, Attributes, Entry, Kind, Tally, split};

/// Writes the file system that `layers`, lowest first, add up to, as a plain tar with no whiteouts.
///
/// A guest has its own kernel, so owners and setuid bits are kept. Devices and extended attributes
/// are dropped. Folders come first, and no entry lies beneath a symlink.
pub fn flatten(layers: &[Layer], tar: impl Write, limits: &Limits) -> Result<()> {
    let mut tree = Tree::default();
    for (number, layer) in layers.iter().enumerate() {
        let mut entries = Vec::new();
        read(layer, limits, |entry, _| {
            entries.push(entry);
            Ok(())
        })?;
        // Whiteouts delete only from lower layers, wherever they stand in their own.
        for Entry { path, kind, .. } in &entries {
            match kind {
                Kind::Whiteout => tree.remove(path),
                Kind::Opaque => tree.empty(path),
                _ => {}
            }
        }
        let mut implied = Tally::new(limits);
        for (index, entry) in entries.iter().enumerate() {
            let added = tree.add(entry, (number, index), &mut implied);
            added.map_err(|why| Error::entry(&entry.path, why))?;
        }
    }

    let mut tar = tar::Builder::new(BufWriter::with_capacity(BUFFER, tar));
    let mut names = HashMap::<Origin, Vec<Vec<u8>>>::new();
    for (path, node) in tree.0 {
        match node {
            Node::Leaf(origin) => names.entry(origin).or_default().push(path),
            Node::Folder(attributes) => {
                let path = if path.is_empty() { b".".to_vec() } else { path };
                let folder = Entry { path, kind: Kind::Folder, attributes };
                layer::write(&mut tar, &folder, io::empty())?;
            }
        }
    }
    for (number, layer) in layers.iter().enumerate() {
        let mut index = 0;
        read(layer, limits, |mut entry, data| {
            // The first name that survives gets the data, and the others link to it.
            for (nth, path) in names.remove(&(number, index)).into_iter().flatten().enumerate() {
                let previous = std::mem::replace(&mut entry.path, path);
                if nth == 1 {
                    entry.kind = Kind::HardLink { target: previous };
                }
                layer::write(&mut tar, &entry, &mut *data)?;
            }
            index += 1;
            Ok(())
        })?;
    }
    Ok(tar.into_inner()?.flush()?)
}

fn read(
    layer: &Layer,
    limits: &Limits,
    visit: impl FnMut(Entry, &mut dyn Read) -> io::Result<()>,
) -> Result<()> {
    let blob = File::open(&layer.blob).map_err(Error::at(&layer.blob))?;
    layer::read(blob, limits, visit)?.0.verify("the layer", &layer.diff_id)
}

/// The number of a layer, and the index of an entry in it.
type Origin = (usize, usize);

#[derive(Clone, Copy)]
enum Node {
    Folder(Attributes),
    /// Anything but a folder. Hard links share their origin.
    Leaf(Origin),
}

#[derive(Default)]
struct Tree(BTreeMap<Vec<u8>, Node>);

impl Tree {
    fn add(&mut self, entry: &Entry, origin: Origin, implied: &mut Tally) -> io::Result<()> {
        let path = &entry.path;
        let parent = if entry.kind == Kind::Opaque { path } else { split(path).0 };
        self.imply(parent, origin.0, implied)?;
        let node = match &entry.kind {
            Kind::Whiteout | Kind::Opaque => return Ok(()),
            Kind::Folder => Node::Folder(entry.attributes),
            Kind::HardLink { target } => match self.0.get(target) {
                Some(leaf @ Node::Leaf(_)) => *leaf,
                _ => return Err(io::Error::other("the hard link's target is not a file")),
            },
            Kind::File { .. } | Kind::Symlink { .. } | Kind::Fifo => Node::Leaf(origin),
        };
        if let Node::Leaf(_) = node {
            self.empty(path);
        }
        self.0.insert(path.clone(), node);
        Ok(())
    }

    /// Makes a missing folder. As in an overlay, it replaces a file or a symlink of a lower layer.
    fn imply(&mut self, path: &[u8], layer: usize, implied: &mut Tally) -> io::Result<()> {
        match self.0.get(path) {
            Some(Node::Folder(_)) => return Ok(()),
            Some(Node::Leaf((number, _))) if *number == layer => {
                return Err(io::Error::other("it lies beneath a link or a file"));
            }
            _ if path.is_empty() => {}
            _ => self.imply(split(path).0, layer, implied)?,
        }
        self.0
            .insert(path.to_vec(), Node::Folder(Attributes { mode: 0o755, ..Default::default() }));
        implied.add(0)
    }

    fn remove(&mut self, path: &[u8]) {
        self.empty(path);
        self.0.remove(path);
    }

    fn empty(&mut self, folder: &[u8]) {
        let prefix = layer::join(folder, b"");
        let beneath = self.0.range(prefix.clone()..).map(|(path, _)| path);
        for path in
            beneath.take_while(|path| path.starts_with(&prefix)).cloned().collect::<Vec<_>>()
        {
            self.0.remove(&path);
        }
    }
}
