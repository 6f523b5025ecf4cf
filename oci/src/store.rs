//! The folder that holds layers and images.
//!
//! ```text
//! format        the version of this layout
//! lock          an empty file to lock
//! blobs/HEX     a layer's blob, under its digest
//! layers/HEX    what is known of a layer, under its diff id
//! pulled/HEX    the image that a reference led to, under the digest of the reference
//! names/HEX     an image that was saved, under the digest of its name
//! tmp/          files that are being written
//! ```
//!
//! A file is synced and then renamed into place, after everything that it refers to. Writers share
//! the lock, and only pruning takes it alone.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::digest::{Digest, Hashing};
use crate::error::{Error, Result};
use crate::image::{Image, Layer, Limits};
use crate::layer::{self, Kind};

const FORMAT: &str = "sandtable images 1\n";
const LOCK: &str = "lock";
const BLOBS: &str = "blobs";
const LAYERS: &str = "layers";
pub(crate) const PULLED: &str = "pulled";
const NAMES: &str = "names";
const TMP: &str = "tmp";

/// A store of images, which several threads and processes may use at once.
#[derive(Clone, Debug)]
pub struct Store {
    root: PathBuf,
}

/// An image under a name, with the caller's own data, such as a template's start command.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Named<T> {
    pub name: String,
    pub image: Image,
    pub data: T,
}

impl Store {
    /// Returns `sandtable/images` in the user's cache folder.
    pub fn default_folder() -> Result<PathBuf> {
        let variable = if cfg!(windows) { "LOCALAPPDATA" } else { "XDG_CACHE_HOME" };
        let in_home = if cfg!(target_os = "macos") { "Library/Caches" } else { ".cache" };
        let given = std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
        let cache = given.or_else(|| Some(std::env::home_dir()?.join(in_home)));
        let why = || Error::Invalid(format!("there is no folder for images: set {variable}"));
        Ok(cache.ok_or_else(why)?.join("sandtable").join("images"))
    }

    /// Opens the store in `folder`, and makes it if the folder is missing or empty.
    pub fn open(folder: &Path) -> Result<Self> {
        let store = Self { root: std::path::absolute(folder).map_err(Error::at(folder))? };
        let (format, parts) = (store.root.join("format"), [BLOBS, LAYERS, PULLED, NAMES, TMP]);
        let refuse = |why| Err(Error::Invalid(format!("{} {why}", folder.display())));
        // Pruning deletes files, so a folder that holds someone's own is never taken over.
        // What a rival has made before the format file counts as empty.
        let files = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
        let is_ours = |part: fs::DirEntry| {
            let is_temporary =
                |file: fs::DirEntry| file.file_name().to_string_lossy().starts_with(".tmp");
            parts.iter().chain([&LOCK]).any(|name| part.file_name() == *name)
                && files(&part.path()).all(is_temporary)
        };
        let is_foreign = !files(folder).all(is_ours);
        if !format.exists() {
            if is_foreign {
                return refuse("is not a store of images, and it is not empty");
            }
            let mut builder = DirBuilder::new();
            #[cfg(unix)]
            std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
            for part in parts {
                builder.recursive(true).create(store.root.join(part)).map_err(Error::at(folder))?;
            }
            let _lock = store.lock(File::lock_shared)?;
            let mut file = store.temporary()?;
            file.write_all(FORMAT.as_bytes())?;
            commit(file, &format)?;
        }
        if fs::read(&format).map_err(Error::at(&format))? != FORMAT.as_bytes() {
            return refuse("holds images in another format: upgrade, or use another folder");
        }
        Ok(store)
    }

    /// Stores a blob, such as one that a node has packed. It must have `diff_id`, if that is given.
    pub fn add_layer(
        &self,
        blob: impl Read,
        diff_id: Option<&Digest>,
        limits: &Limits,
    ) -> Result<Layer> {
        self.ingest(blob, None, diff_id, limits, |_| {})
    }

    pub fn layer(&self, diff_id: &Digest) -> Result<Option<Layer>> {
        let layer = read::<Layer>(&self.path(LAYERS, diff_id))?;
        let layer = layer.map(|layer| Layer { blob: self.path(BLOBS, &layer.digest), ..layer });
        Ok(layer.filter(|layer| layer.blob.exists()))
    }

    /// Saves an image under a name, which may be any text. It replaces an image of that name.
    pub fn save(&self, name: &str, image: &Image, data: &impl Serialize) -> Result<()> {
        self.save_in(NAMES, name, image, data)
    }

    pub fn load<T: DeserializeOwned>(&self, name: &str) -> Result<Option<Named<T>>> {
        self.load_from(NAMES, name)
    }

    /// Returns the saved images, in the order of their names.
    pub fn list<T: DeserializeOwned>(&self) -> Result<Vec<Named<T>>> {
        let mut all = self.list_in(NAMES)?;
        all.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(all)
    }

    /// Removes a name, and says whether it was there. Its layers stay until [`Store::prune`].
    pub fn remove(&self, name: &str) -> Result<bool> {
        let path = self.record(NAMES, name);
        Ok(if_found(&path, fs::remove_file(&path))?.is_some())
    }

    /// Deletes the layers that no saved or pulled image has, and what killed processes left. That
    /// includes a layer that was added but is not saved yet. Returns the bytes freed.
    pub fn prune(&self) -> Result<u64> {
        let _lock = self.lock(File::lock)?;
        let images = [self.list_in::<IgnoredAny>(NAMES)?, self.list_in(PULLED)?];
        let layers = images.iter().flatten().flat_map(|named| &named.image.layers);
        let used: HashSet<_> = layers
            .flat_map(|layer| [layer.blob.clone(), self.path(LAYERS, &layer.diff_id)])
            .collect();
        let mut freed = 0;
        for path in [self.files(LAYERS)?, self.files(BLOBS)?, self.files(TMP)?].concat() {
            if !used.contains(&path) {
                freed += path.metadata().map_or(0, |metadata| metadata.len());
                if_found(&path, fs::remove_file(&path))?;
            }
        }
        Ok(freed)
    }

    /// Checks a blob while it is copied in, and reports the bytes so far to `progress`.
    pub(crate) fn ingest(
        &self,
        blob: impl Read,
        digest: Option<&Digest>,
        diff_id: Option<&Digest>,
        limits: &Limits,
        progress: impl FnMut(u64),
    ) -> Result<Layer> {
        let _lock = self.lock(File::lock_shared)?;
        let copy = Hashing::new(self.temporary()?);
        let mut tee = Tee { blob, copy, size: 0, limit: limits.bytes, progress, failure: None };
        let mut is_opaque = false;
        let contents = layer::read(&mut tee, limits, |entry, _| {
            is_opaque |= entry.kind == Kind::Opaque && entry.path.is_empty();
            Ok(())
        });
        // A failed download or a wrong digest explains a broken tar, so those are reported first.
        if tee.failure.is_none() && (contents.is_ok() || digest.is_some()) {
            io::copy(&mut tee, &mut io::sink())?;
        }
        if let Some(failure) = tee.failure {
            return Err(io::Error::other(failure).into());
        }
        let actual = tee.copy.digest();
        digest.map_or(Ok(()), |digest| actual.verify("the blob", digest))?;
        let (found, unpacked_size) = contents?;
        diff_id.map_or(Ok(()), |diff_id| found.verify("the layer", diff_id))?;
        if let Some(known) = self.layer(&found)? {
            return Ok(known);
        }
        let (blob, size) = (self.path(BLOBS, &actual), tee.size);
        commit(tee.copy.inner, &blob)?;
        let layer = Layer { diff_id: found, digest: actual, blob, size, unpacked_size, is_opaque };
        self.write(&self.path(LAYERS, &layer.diff_id), &layer)?;
        Ok(layer)
    }

    pub(crate) fn save_in(
        &self,
        part: &str,
        name: &str,
        image: &Image,
        data: &impl Serialize,
    ) -> Result<()> {
        let _lock = self.lock(File::lock_shared)?;
        if let Some(lost) = image.layers.iter().find(|it| !self.path(BLOBS, &it.digest).exists()) {
            return Err(Error::Invalid(format!("the layer {} is not in the store", lost.diff_id)));
        }
        self.write(
            &self.record(part, name),
            &Named { name: name.into(), image: image.clone(), data },
        )
    }

    pub(crate) fn load_from<T: DeserializeOwned>(
        &self,
        part: &str,
        name: &str,
    ) -> Result<Option<Named<T>>> {
        self.read_named(&self.record(part, name))
    }

    /// Takes the store's lock with `File::lock` or `File::lock_shared`, until the file is dropped.
    pub(crate) fn lock(&self, take: fn(&File) -> io::Result<()>) -> Result<File> {
        let path = self.root.join(LOCK);
        let file = File::options().read(true).write(true).create(true).truncate(false).open(&path);
        file.and_then(|file| take(&file).map(|()| file)).map_err(Error::at(&path))
    }

    /// Returns a file with no name, on the store's disk.
    pub(crate) fn scratch(&self) -> Result<File> {
        tempfile::tempfile_in(self.root.join(TMP)).map_err(Error::at(&self.root))
    }

    fn temporary(&self) -> Result<NamedTempFile> {
        NamedTempFile::new_in(self.root.join(TMP)).map_err(Error::at(&self.root))
    }

    fn path(&self, part: &str, digest: &Digest) -> PathBuf {
        self.root.join(part).join(digest.hex())
    }

    fn record(&self, part: &str, name: &str) -> PathBuf {
        self.path(part, &Digest::of(name.as_bytes()))
    }

    fn files(&self, part: &str) -> Result<Vec<PathBuf>> {
        let folder = self.root.join(part);
        let paths = |files: fs::ReadDir| files.map(|file| Ok(file?.path())).collect();
        fs::read_dir(&folder).and_then(paths).map_err(Error::at(&folder))
    }

    fn list_in<T: DeserializeOwned>(&self, part: &str) -> Result<Vec<Named<T>>> {
        self.files(part)?.iter().filter_map(|path| self.read_named(path).transpose()).collect()
    }

    fn read_named<T: DeserializeOwned>(&self, path: &Path) -> Result<Option<Named<T>>> {
        let mut named = read::<Named<T>>(path)?;
        // The store may have been moved since the record was written.
        for layer in named.iter_mut().flat_map(|named| &mut named.image.layers) {
            layer.blob = self.path(BLOBS, &layer.digest);
        }
        Ok(named)
    }

    fn write(&self, path: &Path, record: &impl Serialize) -> Result<()> {
        let mut file = self.temporary()?;
        let json = serde_json::to_vec(record).map_err(io::Error::from);
        json.and_then(|json| file.write_all(&json)).map_err(Error::at(path))?;
        commit(file, path)
    }
}

fn commit(file: NamedTempFile, path: &Path) -> Result<()> {
    file.as_file().sync_all().map_err(Error::at(path))?;
    file.persist(path).map_err(|failure| Error::at(path)(failure.error))?;
    #[cfg(unix)]
    File::open(path.with_file_name("")).and_then(|it| it.sync_all()).map_err(Error::at(path))?;
    Ok(())
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    if_found(path, fs::read(path).and_then(|json| Ok(serde_json::from_slice(&json)?)))
}

fn if_found<T>(path: &Path, result: io::Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some).map_err(Error::at(path)),
    }
}

/// A reader that copies a blob to a file as it is read.
struct Tee<R, F> {
    blob: R,
    copy: Hashing<NamedTempFile>,
    size: u64,
    limit: u64,
    progress: F,
    /// Why the blob could not be read or copied, which is no fault of the entry being read.
    failure: Option<String>,
}

impl<R: Read, F: FnMut(u64)> Read for Tee<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let copied = self.blob.read(buffer).and_then(|count| {
            self.size += count as u64;
            if self.size > self.limit {
                let why = format!("the blob is past the limit of {} bytes", self.limit);
                return Err(io::Error::other(why));
            }
            (self.progress)(self.size);
            self.copy.write_all(&buffer[..count]).map(|()| count)
        });
        copied.inspect_err(|error| {
            self.failure = (error.kind() != ErrorKind::Interrupted).then(|| error.to_string());
        })
    }
}
