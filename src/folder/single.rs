//! Writes one file outside any result folder, whole or not at all, and never at the cost of an edit.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use super::checksums::{self, Checksums, Condition};
use super::ownership::{CHANGED, back_up, has_same_bytes, would_replace};
use super::{STAGING, begins_with};
use crate::error::Error;

/// No file that carries its own checksum is larger, so a large trace is not read to look for one.
const LARGEST_SEALED: u64 = 64 << 20;

/// Refuses to write over a file that lacks our `signature`, or that has changed since we wrote it.
/// `why` says what a file without the signature is, or is not. Call this before the work begins.
pub fn refuse_to_replace_other(path: &Path, signature: &str, why: &str) -> Result<(), Error> {
    refuse_to_lose_an_edit(path)?;
    match holds_something(path) && !begins_with(path, signature) {
        true => Err(would_replace(path, why)),
        false => Ok(()),
    }
}

/// Writes the result of work that is already done, so it refuses nothing: a file in the way is
/// backed up, unless it is known to be ours and unchanged.
pub fn write_whole(path: &Path, text: &str) -> Result<(), Error> {
    let sealed = checksums::seal(text);
    let text = sealed.as_deref().unwrap_or(text);
    replace(path, sealed.is_some(), |mut file| {
        file.write_all(text.as_bytes()).map_err(|cause| Error::unwritable(path, &cause))
    })
}

/// Writes a file that is too large to build in memory. It refuses to replace one that has changed.
pub fn stream_whole<T>(
    path: &Path,
    write: impl FnOnce(File) -> Result<T, Error>,
) -> Result<T, Error> {
    refuse_to_lose_an_edit(path)?;
    replace(path, false, write)
}

fn refuse_to_lose_an_edit(path: &Path) -> Result<(), Error> {
    match holds_something(path) && condition(path) == Condition::Changed {
        true => Err(would_replace(path, CHANGED)),
        false => Ok(()),
    }
}

fn replace<T>(
    path: &Path,
    is_sealed: bool,
    write: impl FnOnce(File) -> Result<T, Error>,
) -> Result<T, Error> {
    let (folder, name) = (folder_of(path), path.file_name().unwrap_or_default().to_string_lossy());
    let staged = folder.join(format!(".{name}{STAGING}-{}", std::process::id()));
    let unwritable = |cause| Error::unwritable(path, &cause);
    let attempt = || {
        fs::create_dir_all(folder).map_err(unwritable)?;
        let made = write(File::create(&staged).map_err(unwritable)?)?;
        let is_in_the_way = holds_something(path) && condition(path) != Condition::Unchanged;
        if is_in_the_way && !path.is_dir() && !has_same_bytes(path, &staged) {
            back_up(folder, &[name.to_string()])?;
        }
        let sum = checksums::of_file(&staged).map_err(unwritable)?;
        fs::rename(&staged, path).map_err(unwritable)?;
        if !is_sealed {
            // In a shared folder the list may be another user's. The file then has no checksum.
            let _ = Checksums::update(folder, |list| {
                list.results.remove(&*name);
                list.single.insert(name.to_string(), sum);
            });
        }
        Ok(made)
    };
    attempt().inspect_err(|_| _ = fs::remove_file(&staged))
}

fn condition(path: &Path) -> Condition {
    let may_be_sealed = path.metadata().is_ok_and(|it| it.is_file() && it.len() <= LARGEST_SEALED);
    match may_be_sealed.then(|| checksums::sealed_condition(path)) {
        Some(Condition::Unknown) | None => Checksums::read(folder_of(path)).condition(path),
        Some(known) => known,
    }
}

/// Returns whether a file could be lost. An empty one, as `mktemp` makes, has nothing to lose.
fn holds_something(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| !found.is_file() || found.len() > 0)
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new(""))
}
