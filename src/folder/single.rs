//! Writes one file outside any result folder, whole or not at all.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use super::STAGING;
use crate::error::Error;

pub fn write_whole(path: &Path, text: &str) -> Result<(), Error> {
    stream_whole(path, |mut file| {
        file.write_all(text.as_bytes()).map_err(|cause| Error::unwritable(path, &cause))
    })
}

/// For a file that is too large to build in memory.
pub fn stream_whole<T>(
    path: &Path,
    write: impl FnOnce(File) -> Result<T, Error>,
) -> Result<T, Error> {
    let mut name = std::ffi::OsString::from(".");
    name.push(path.file_name().unwrap_or_default());
    name.push(format!("{STAGING}-{}", std::process::id()));
    let (staged, unwritable) = (path.with_file_name(name), |cause| Error::unwritable(path, &cause));
    let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
    (folder.and_then(|()| File::create(&staged)).map_err(unwritable).and_then(write))
        .and_then(|made| fs::rename(&staged, path).map(|()| made).map_err(unwritable))
        .inspect_err(|_| _ = fs::remove_file(&staged))
}
