//! Users, and the paths that they name.

use std::fmt;
use std::sync::Arc;

use crate::refusal::Refusal;

/// Linux has the same limits on the bytes of a path, of one name in it, and of a user's name.
pub(super) const LONGEST_PATH: usize = 4096;
const LONGEST_NAME: usize = 255;
const LONGEST_USER: usize = 32;
pub(super) const DEEPEST: usize = 64;

/// A simulated image has no list of accounts, so every well-formed name is a user.
#[derive(Clone, Debug)]
pub struct User(pub(super) Arc<str>);

/// An absolute path with no `.`, `..` or empty name. The default is the root.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Path(
    /// Each name has a slash before it, so the root's text is empty.
    String,
);

impl User {
    /// Reads a user's name. Without one, the user is E2B's default.
    pub fn parse(name: Option<&str>) -> Result<Self, Refusal> {
        let name = name.filter(|name| !name.is_empty()).unwrap_or("user");
        let is_plain = name.bytes().all(|it| it.is_ascii_alphanumeric() || b"._-".contains(&it));
        match is_plain && name.len() <= LONGEST_USER && !name.starts_with('.') {
            true => Ok(Self(name.into())),
            false => Err(Refusal::invalid(format!("`{name:.40}` cannot be the name of a user"))),
        }
    }

    /// Reads a path. One that is relative or begins with `~` starts at this user's home.
    pub fn resolve(&self, text: &str) -> Result<Path, Refusal> {
        Path::check(text.len(), 0)?;
        let (mut names, rest) = match (text.starts_with('/'), &*self.0) {
            (true, _) => (vec![], text),
            (false, "root") => (vec!["root"], without_tilde(text)),
            (false, name) => (vec!["home", name], without_tilde(text)),
        };
        for name in rest.split('/') {
            match name {
                "" | "." => {}
                ".." => _ = names.pop(),
                _ if name.len() <= LONGEST_NAME && !name.contains('\0') => names.push(name),
                _ => return Err(Refusal::invalid("a name has over 255 bytes, or a null byte")),
            }
        }
        let path = Path(names.iter().flat_map(|name| ["/", name]).collect());
        Path::check(path.0.len(), names.len()).map(|()| path)
    }
}

impl Path {
    /// Refuses a path with so many bytes and names, if that is past the limits.
    pub(super) fn check(bytes: usize, depth: usize) -> Result<(), Refusal> {
        match bytes <= LONGEST_PATH && depth <= DEEPEST {
            true => Ok(()),
            false => Err(Refusal::invalid("a path may have at most 4,096 bytes and 64 names")),
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.0.len()
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.split('/').skip(1)
    }

    pub(super) fn name(&self) -> &str {
        self.0.rsplit_once('/').map_or("/", |(_, name)| name)
    }

    pub(super) fn join(&self, name: &str) -> Self {
        Self([&self.0, "/", name].concat())
    }

    /// Returns the way to this path from a directory that it is in or equal to.
    pub(super) fn within(&self, directory: &Self) -> Option<&str> {
        let rest = self.0.strip_prefix(&directory.0)?;
        if rest.is_empty() { Some(".") } else { rest.strip_prefix('/') }
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.is_empty() { "/" } else { &self.0 })
    }
}

fn without_tilde(text: &str) -> &str {
    text.strip_prefix('~').filter(|it| it.is_empty() || it.starts_with('/')).unwrap_or(text)
}
