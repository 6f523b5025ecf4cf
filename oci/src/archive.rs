//! Reads the files of an image on this host, from a folder or from a tar. Nothing is extracted.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Take};
use std::path::{Path, PathBuf};

use crate::compression::decompress;
use crate::image::Limits;
use crate::layer::{Tally, join, normalise, split};

pub enum Archive {
    Folder(PathBuf),
    Tar { file: File, members: HashMap<Vec<u8>, Member> },
}

#[derive(Clone, Copy)]
pub struct Member {
    offset: u64,
    size: u64,
}

impl Archive {
    /// Opens a folder or a tar. A compressed tar is copied to `scratch`, so that it can be sought.
    pub fn open(path: &Path, mut scratch: File, limits: &Limits) -> io::Result<Self> {
        if path.is_dir() {
            return Ok(Self::Folder(path.into()));
        }
        let (plain, is_compressed) = decompress(File::open(path)?)?;
        let file = if is_compressed {
            if io::copy(&mut plain.take(limits.bytes), &mut scratch)? == limits.bytes {
                let why = format!("it is past the limit of {} bytes", limits.bytes);
                return Err(io::Error::other(why));
            }
            scratch.rewind()?;
            scratch
        } else {
            File::open(path)?
        };
        let members = list(&file, limits)
            .map_err(|why| io::Error::other(format!("cannot read it as a tar: {why}")))?;
        Ok(Self::Tar { file, members })
    }

    pub fn has(&self, name: &str) -> bool {
        match self {
            Self::Folder(folder) => folder.join(name).exists(),
            Self::Tar { members, .. } => members.contains_key(name.as_bytes()),
        }
    }

    /// Opens a member, whose size is the reader's limit. The members of a tar share one position,
    /// so read one at a time.
    pub fn member(&self, name: &str) -> io::Result<Take<File>> {
        let open = || {
            let path = normalise(name.as_bytes())?;
            match self {
                Self::Folder(folder) => {
                    let file = File::open(folder.join(name))?;
                    let size = file.metadata()?.len();
                    Ok(file.take(size))
                }
                Self::Tar { file, members } => {
                    let member = members.get(&path).ok_or(ErrorKind::NotFound)?;
                    let mut file = file.try_clone()?;
                    file.seek(SeekFrom::Start(member.offset))?;
                    Ok(file.take(member.size))
                }
            }
        };
        open().map_err(|why: io::Error| io::Error::other(format!("cannot read {name:?}: {why}")))
    }
}

fn list(file: &File, limits: &Limits) -> io::Result<HashMap<Vec<u8>, Member>> {
    let (mut members, mut links) = (HashMap::new(), Vec::new());
    let mut tally = Tally::new(limits);
    for entry in tar::Archive::new(file).entries_with_seek()? {
        let entry = entry?;
        tally.add(0)?;
        // No image refers to such a name, and in a root file system it is refused later.
        let path = normalise(&entry.path_bytes()).unwrap_or_default();
        // `docker save` writes a repeated layer as a symlink, `b/layer.tar` to `../a/layer.tar`.
        if let Some(target) = entry.link_name_bytes() {
            let mut folder =
                if entry.header().entry_type().is_symlink() { split(&path).0 } else { b"" };
            let mut target = &target[..];
            while let Some(rest) = target.strip_prefix(b"../") {
                (folder, target) = (split(folder).0, rest);
            }
            links.push((path.clone(), join(folder, target)));
        }
        members.insert(path, Member { offset: entry.raw_file_position(), size: entry.size() });
    }
    for (path, target) in links {
        if let Some(&member) = normalise(&target).ok().and_then(|target| members.get(&target)) {
            members.insert(path, member);
        }
    }
    if members.is_empty() { Err(io::Error::other("it is empty")) } else { Ok(members) }
}
