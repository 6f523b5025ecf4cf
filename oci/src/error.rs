//! What can go wrong with an image. Each message includes its cause.

use std::io;
use std::path::{Path, PathBuf};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use the image {text:?}: {why}")]
    Reference { text: String, why: String },
    #[error("cannot pull {image}: {why}")]
    Registry { image: String, why: String },
    /// An image or a store is malformed, unsupported or past a limit.
    #[error("{0}")]
    Invalid(String),
    #[error("{what} is corrupt: its digest is {actual}, but should be {expected}")]
    Mismatch { what: &'static str, expected: String, actual: String },
    #[error("refused the entry {name:?}: {why}")]
    Entry { name: String, why: String },
    /// The folder to unpack into is already there, perhaps because another process made it first.
    #[error("{} already exists", .0.display())]
    Exists(PathBuf),
    #[error("{}: {cause}", .path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    pub(crate) fn entry(name: &[u8], why: impl ToString) -> Self {
        let name = String::from_utf8_lossy(&name[..name.len().min(512)]).into_owned();
        Self::Entry { name, why: why.to_string() }
    }

    /// Returns a function for `map_err` that adds the path to an error.
    pub(crate) fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        |cause| Self::File { path: path.to_owned(), cause }
    }
}
