//! Merges one layer into another, so that a chain of snapshots stays one layer deep. An overlay
//! takes only so many lower layers, and each slows its lookups.
//!
//! Nothing here follows a link, and no layer may change meanwhile. Every call blocks.

use std::fs::{self, File, FileTimes, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};

use rustix::fs::{XattrFlags, lgetxattr, lsetxattr};

use super::at;

/// The attribute that is `y` on a folder that hides the same folder of the lower layers.
const OPAQUE: &str = "user.overlay.opaque";

/// Makes the new folder `to` a copy of a layer, whose files it shares through hard links.
fn link(layer: &Path, to: &Path) -> io::Result<()> {
    let metadata = layer.symlink_metadata().map_err(at(layer))?;
    if !metadata.is_dir() {
        return fs::hard_link(layer, to).map_err(at(to));
    }
    fs::create_dir(to).map_err(at(to))?;
    for entry in layer.read_dir().map_err(at(layer))? {
        let name = entry?.file_name();
        link(&layer.join(&name), &to.join(&name))?;
    }
    if is_opaque(layer) {
        make_opaque(to)?;
    }
    lchown(to, Some(metadata.uid()), Some(metadata.gid()))?;
    fs::set_permissions(to, metadata.permissions())?;
    restore_time(to, &metadata)
}

/// Removes a layer, even one whose folders are closed to their owner.
pub fn remove(layer: &Path) -> io::Result<()> {
    fs::remove_dir_all(layer)
        .or_else(|_| merge(None, layer).and_then(|()| fs::remove_dir_all(layer)))
}

/// Makes `upper` stand for itself and the top one of `lowers`, if there is one.
pub(super) fn replace_top(lowers: &[PathBuf], upper: &Path) -> io::Result<()> {
    let Some((top, rest)) = lowers.split_last() else { return merge(None, upper) };
    merge(Some(top), upper)?;
    drop_stray_whiteouts(upper, rest.iter().rev().cloned().collect())
}

/// An overlay lists the whiteouts of a folder that it merges with no other, so those must go.
/// `beneath` has the same path in each lower layer that shows there, from the top down.
fn drop_stray_whiteouts(folder: &Path, beneath: Vec<PathBuf>) -> io::Result<()> {
    let mut merged = vec![folder.to_owned()];
    for lower in beneath {
        match lower.symlink_metadata() {
            Err(_) => {}
            Ok(it) if !it.is_dir() || merged.last().is_some_and(|above| is_opaque(above)) => break,
            Ok(_) => merged.push(lower),
        }
    }
    let metadata = folder.symlink_metadata()?;
    for entry in folder.read_dir().map_err(at(folder))? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            let beneath = merged[1..].iter().map(|it| it.join(entry.file_name())).collect();
            drop_stray_whiteouts(&entry.path(), beneath)?;
        } else if merged.len() == 1 && entry.file_type()?.is_char_device() {
            fs::remove_file(entry.path())?;
        }
    }
    restore_time(folder, &metadata)
}

/// Adds to the folder `upper` all that shows through it of `lower`, and opens every folder to its
/// owner, as unpacking a layer does.
fn merge(lower: Option<&Path>, upper: &Path) -> io::Result<()> {
    let metadata = upper.symlink_metadata().map_err(at(upper))?;
    if metadata.mode() & 0o700 != 0o700 {
        fs::set_permissions(upper, PermissionsExt::from_mode(metadata.mode() | 0o700))?;
    }
    let beneath = match lower.filter(|_| !is_opaque(upper)).map(|it| (it, it.symlink_metadata())) {
        None => None,
        Some((_, Err(error))) if error.kind() == ErrorKind::NotFound => None,
        Some((lower, found)) => {
            let is_folder = found.map_err(at(lower))?.is_dir();
            // A file, a whiteout or an opaque folder hid the image's folder, and must go on doing so.
            if !is_folder || is_opaque(lower) {
                make_opaque(upper)?;
            }
            is_folder.then_some(lower)
        }
    };
    for entry in upper.read_dir().map_err(at(upper))? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            merge(beneath.map(|it| it.join(entry.file_name())).as_deref(), &entry.path())?;
        }
    }
    let Some(beneath) = beneath else { return Ok(()) };
    for entry in beneath.read_dir().map_err(at(beneath))? {
        let name = entry?.file_name();
        if upper.join(&name).symlink_metadata().is_err() {
            link(&beneath.join(&name), &upper.join(&name))?;
        }
    }
    restore_time(upper, &metadata)
}

fn is_opaque(folder: &Path) -> bool {
    let mut value = [0];
    lgetxattr(folder, OPAQUE, &mut value) == Ok(1) && value == *b"y"
}

fn make_opaque(folder: &Path) -> io::Result<()> {
    lsetxattr(folder, OPAQUE, b"y", XattrFlags::empty()).map_err(at(folder))
}

fn restore_time(folder: &Path, metadata: &Metadata) -> io::Result<()> {
    File::open(folder)?.set_times(FileTimes::new().set_modified(metadata.modified()?))
}
