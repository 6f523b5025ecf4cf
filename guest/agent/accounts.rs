//! Reads and extends `/etc/passwd` and `/etc/group`. A static program cannot use the C library for
//! that, since it would load the image's NSS modules.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use crate::messages::{ErrorKind, Result};
use crate::sys;

/// The most bytes that are read of either file, since the sandbox may make them endless.
const MAX_FILE: u64 = 1 << 20;

pub struct User {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    pub home: PathBuf,
}

pub struct Accounts {
    users: Table,
    groups: Table,
}

struct Table {
    path: &'static Path,
    text: String,
}

/// A line of either file. The fields of `rest` follow the id.
struct Row<'a> {
    name: &'a str,
    id: u32,
    rest: Vec<&'a str>,
}

impl Accounts {
    pub fn read() -> Self {
        Self { users: Table::read("/etc/passwd"), groups: Table::read("/etc/group") }
    }

    /// Finds `user` or `user:group`, by name or number. Root and numbers need not be listed.
    pub fn find(&self, text: &str) -> Result<User> {
        let (user, group) = text.split_once(':').map_or((text, None), |it| (it.0, Some(it.1)));
        let unknown = || ErrorKind::UnknownUser.because(format!("there is no user `{text}`"));
        let row = self.users.find(user).ok_or_else(unknown)?;
        let gid = match group {
            Some(group) => self.groups.find(group).ok_or_else(unknown)?.id,
            None => row.rest.first().and_then(|gid| gid.parse().ok()).unwrap_or(0),
        };
        let has_user =
            |it: &Row| it.rest.iter().flat_map(|it| it.split(',')).any(|it| it == row.name);
        let groups = self.groups.rows().filter(has_user).map(|it| it.id).chain([gid]).collect();
        let home = Path::new("/").join(row.rest.get(2).unwrap_or(&""));
        Ok(User { name: row.name.into(), uid: row.id, gid, groups, home })
    }

    /// Returns the names of a user and a group, or their numbers if they have none.
    pub fn names(&self, (uid, gid): (u32, u32)) -> (String, String) {
        (self.users.name(uid), self.groups.name(gid))
    }

    /// Adds a user, and a group of that name, under the first free id from 1000.
    pub fn add(self, name: &str) -> Result<User> {
        if name.is_empty() || !name.chars().all(|it| it.is_alphanumeric() || "._-".contains(it)) {
            return Err(ErrorKind::Invalid.because(format!("`{name}` is no name for a user")));
        }
        let taken: Vec<u32> = self.users.rows().chain(self.groups.rows()).map(|it| it.id).collect();
        let id = (1000..).find(|id| !taken.contains(id)).unwrap();
        let gid = match self.groups.find(name) {
            Some(group) => group.id,
            None => self.groups.append(format!("{name}:x:{id}:")).map(|()| id)?,
        };
        let shell = if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" };
        self.users.append(format!("{name}:x:{id}:{gid}::/home/{name}:{shell}"))?;
        Self::read().find(name)
    }
}

impl Table {
    fn read(path: &'static str) -> Self {
        let (path, mut bytes) = (Path::new(path), Vec::new());
        // An image may lack the file, and then has only root and numbers.
        let _ = sys::open(path, sys::READ).map(|it| it.take(MAX_FILE).read_to_end(&mut bytes));
        Self { path, text: String::from_utf8_lossy(&bytes).into() }
    }

    fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        self.text.lines().chain(["root:x:0:0::/root"]).filter_map(|line| {
            let mut fields = line.split(':');
            let (name, id) = (fields.next()?, fields.nth(1)?.parse().ok()?);
            Some(Row { name, id, rest: fields.collect() })
        })
    }

    fn find<'a>(&'a self, name: &'a str) -> Option<Row<'a>> {
        let id = name.parse().ok();
        let listed = self.rows().find(|row| row.name == name || Some(row.id) == id);
        listed.or(id.map(|id| Row { name, id, rest: Vec::new() }))
    }

    fn name(&self, id: u32) -> String {
        self.rows().find(|row| row.id == id).map_or_else(|| id.to_string(), |row| row.name.into())
    }

    fn append(&self, line: String) -> Result<()> {
        std::fs::create_dir_all("/etc")?;
        let gap = if self.text.is_empty() || self.text.ends_with('\n') { "" } else { "\n" };
        Ok(sys::open(self.path, sys::APPEND)?.write_all(format!("{gap}{line}\n").as_bytes())?)
    }
}
