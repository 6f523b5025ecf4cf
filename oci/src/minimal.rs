//! The image for a user who names none. It needs no network, since it is made of copies of this
//! machine's shell and core utilities, and of the libraries that they load. Nothing else of the
//! machine goes into it.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};
use std::process::Command;

use tar::{Builder, EntryType, Header};

use crate::error::{Error, Result};
use crate::image::{Image, Limits};
use crate::store::Store;

/// Each of these that the machine has is copied. Only `bash` is required.
const PROGRAMS: &str = "bash sh awk base64 basename cat chmod chown cmp cp cut date dd df diff \
    dirname du echo env expr false find grep gzip head hostname id kill ln ls md5sum mkdir mkfifo \
    mktemp mv nproc od printenv printf ps pwd readlink realpath rm rmdir sed seq sha256sum sleep \
    sort stat stty sync tail tar tee test timeout touch tr true truncate tty uname uniq wc whoami \
    xargs yes";
/// The folders of the distribution's own programs. A user's PATH may lead to private ones.
const SOURCES: [&str; 3] = ["/usr/bin", "/bin", "/run/current-system/sw/bin"];

const FOLDERS: [(&str, u32); 6] = [
    ("etc", 0o755),
    ("home/user", 0o755),
    ("root", 0o700),
    ("tmp", 0o1777),
    ("usr/bin", 0o755),
    ("var/tmp", 0o1777),
];
const FILES: [(&str, &str); 2] = [
    ("etc/passwd", "root:x:0:0::/root:/bin/bash\nuser:x:1000:1000::/home/user:/bin/bash\n"),
    ("etc/group", "root:x:0:\nuser:x:1000:\n"),
];

impl Store {
    /// Returns the minimal image. It is the same for as long as the machine's programs are.
    pub fn minimal(&self) -> Result<Image> {
        let find = |name| SOURCES.iter().map(|it| Path::new(it).join(name)).find(|it| it.is_file());
        find("bash")
            .ok_or_else(|| Error::Invalid("this machine has no `bash`, so name an image".into()))?;
        let programs: Vec<_> =
            PROGRAMS.split(' ').filter_map(|name| Some((name, find(name)?))).collect();
        let mut tar = Builder::new(tempfile::tempfile()?);
        for (folder, mode) in FOLDERS {
            tar.append_data(&mut header(EntryType::Directory, mode, 0), folder, io::empty())?;
        }
        tar.append_link(&mut header(EntryType::Symlink, 0o777, 0), "bin", "usr/bin")?;
        for (path, text) in FILES {
            tar.append_data(
                &mut header(EntryType::Regular, 0o644, text.len() as u64),
                path,
                text.as_bytes(),
            )?;
        }
        // Some systems have one program under all these names, which is stored once.
        let mut stored = std::collections::BTreeMap::new();
        let copies =
            programs.iter().map(|(name, source)| (Path::new("usr/bin").join(name), source.clone()));
        let libraries = libraries(programs.iter().map(|(_, source)| source))?.into_iter();
        for (path, source) in copies.chain(libraries.map(|it| (it.iter().skip(1).collect(), it))) {
            let source = source.canonicalize().map_err(Error::at(&source))?;
            if let Some(first) = stored.get(&source) {
                tar.append_link(&mut header(EntryType::Link, 0o755, 0), path, first)?;
            } else {
                let file = File::open(&source).map_err(Error::at(&source))?;
                tar.append_data(
                    &mut header(EntryType::Regular, 0o755, file.metadata()?.len()),
                    &path,
                    file,
                )?;
                stored.insert(source, path);
            }
        }
        let mut blob = tar.into_inner()?;
        blob.rewind()?;
        Ok(Image {
            layers: vec![self.add_layer(blob, None, &Limits::default())?],
            ..Image::default()
        })
    }
}

/// Returns the shared libraries that some programs load, with their loader.
fn libraries<'a>(programs: impl Iterator<Item = &'a PathBuf>) -> Result<BTreeSet<PathBuf>> {
    let mut ldd = Command::new("ldd");
    ldd.args(programs).env_remove("LD_LIBRARY_PATH").env_remove("LD_PRELOAD");
    // Its status says only that some program is static or a script.
    let listed = ldd.output().map_err(Error::at(Path::new("ldd")))?.stdout;
    let listed = String::from_utf8_lossy(&listed);
    let words =
        listed.lines().filter(|line| line.starts_with('\t')).flat_map(str::split_whitespace);
    Ok(words.filter(|word| word.starts_with('/')).map(PathBuf::from).collect())
}

fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}
