//! An image as the rest of the program sees it, and the limits on its size.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::digest::Digest;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    /// The layers, lowest first. Add one with [`Image::push`].
    pub layers: Vec<Layer>,
    pub env: BTreeMap<String, String>,
    pub workdir: Option<String>,
    /// The user as a Dockerfile gives it: `name`, `uid`, `name:group` or `uid:gid`.
    pub user: Option<String>,
}

impl Image {
    /// Puts a layer on top, and drops the layers that it hides entirely. Overlayfs needs both
    /// cases gone: it refuses the same folder twice, and it ignores an opaque root.
    pub fn push(&mut self, layer: Layer) {
        self.layers.retain(|lower| !layer.is_opaque && lower.diff_id != layer.diff_id);
        self.layers.push(layer);
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layer {
    /// The digest of the uncompressed tar, which identifies the layer.
    pub diff_id: Digest,
    /// The digest of the blob.
    pub digest: Digest,
    /// The blob's file in the store. It holds a tar: plain, gzip or zstd.
    pub blob: PathBuf,
    /// The size of the blob in bytes.
    pub size: u64,
    /// The bytes of all the files in the layer.
    pub unpacked_size: u64,
    /// Whether the layer hides everything beneath it.
    pub is_opaque: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// The most bytes in one layer, as a blob, as a tar and as files.
    pub bytes: u64,
    /// The most files, folders and links in one layer.
    pub entries: u64,
    /// The most layers in one image.
    pub layers: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { bytes: 32 << 30, entries: 2_000_000, layers: 128 }
    }
}
