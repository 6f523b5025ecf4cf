//! What all of a node's Linux guests share: the image, a blank scratch disk, and their confinement.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::fs::{SeekFrom, seek};
use sandtable_model::units::Bytes;

use super::cgroup::ParentCgroup;
use crate::agent::requirements::{Check, Checks, locate};
use crate::image::{self, FILES};
use crate::{Jailer, Linux};

pub struct GuestAssets {
    /// The folder with the image's files.
    pub image: PathBuf,
    pub disk: Disk,
    /// The jailer's path, and any user and group from the hosts file. `None` means no jailer.
    pub jailer: Option<(PathBuf, Option<(u32, u32)>)>,
    pub parent_cgroup: Option<ParentCgroup>,
}

/// An empty file system, stored as the few of its blocks that are not all zeros.
pub struct Disk {
    pub size: Bytes,
    blocks: Vec<(u64, Vec<u8>)>,
}

impl GuestAssets {
    /// Checks and prepares the assets, with `folder` for their files. This may block for long.
    pub fn gather(linux: &Linux, folder: &Path, checks: &mut Checks) -> Option<Self> {
        let image = checks.note("image", find_image(&linux.image));
        let disk = checks.note("scratch disk", Disk::format(linux.scratch, folder));
        let (image, disk) = image.zip(disk)?;
        let mut jailer = None;
        if let Some(wanted) = linux.jailer.clone().or_else(|| is_root().then(Jailer::default)) {
            let program = checks.note("jailer", find_jailer(&wanted, &image))?;
            jailer = Some((program, wanted.uid.zip(wanted.gid)));
        }
        let parent_cgroup = ParentCgroup::find();
        let detail = match &parent_cgroup {
            Ok(it) => format!("each microVM gets one in {}", it.parent().display()),
            Err(why) => format!("microVMs stay in the agent's own, since {why}"),
        };
        checks.note("cgroup", Ok(((), detail)));
        Some(Self { image, disk, jailer, parent_cgroup: parent_cgroup.ok() })
    }

    /// Returns the memory limit of a microVM: its guest's memory with the page tables, the page
    /// cache of its files, and Firecracker itself. A lower limit would slow the guest down.
    pub fn max_memory(&self, guest: Bytes) -> Bytes {
        let files = FILES.iter().filter_map(|name| self.image.join(name).metadata().ok());
        let files: u64 = files.map(|file| file.len()).sum();
        guest + Bytes(guest.0 / 16) + self.disk.size + Bytes(files) + Bytes(128 << 20)
    }
}

impl Disk {
    /// Writes the disk as a sparse file, which takes space only as the guest writes.
    pub fn write(&self, path: &Path) -> io::Result<()> {
        let file = File::create_new(path)?;
        file.set_len(self.size.0)?;
        self.blocks.iter().try_for_each(|(at, block)| file.write_all_at(block, *at))
    }

    fn format(size: Bytes, folder: &Path) -> Check<Self> {
        let fix = "install e2fsprogs, and leave some room in the scratch folder";
        let in_sbin = |name| locate("mke2fs", Some(Path::new(name)));
        let program = locate("mke2fs", None)
            .or_else(|why| in_sbin("/usr/sbin/mke2fs").or(in_sbin("/sbin/mke2fs")).or(Err(why)))
            .map_err(|why| (why, fix))?;
        let path = folder.join("blank");
        let format = || {
            fs::create_dir_all(folder)?;
            let file = File::create_new(&path)?;
            file.set_len(size.0)?;
            // The disk ends with its sandbox, so it needs no journal and no room to grow.
            let features = "none,extent,dir_index,ext_attr,filetype,flex_bg,sparse_super2,large_file,\
                            huge_file,dir_nlink,extra_isize,uninit_bg";
            let mut mke2fs = Command::new(program);
            mke2fs.args(["-qF", "-t", "ext4", "-b", "4096", "-m", "0", "-O", features]);
            mke2fs.args(["-E", "lazy_itable_init=1,num_backup_sb=0"]).arg(&path);
            let output = mke2fs.stdin(Stdio::null()).output()?;
            if !output.status.success() {
                return Err(io::Error::other(String::from_utf8_lossy(&output.stderr)));
            }
            let mut blocks = Vec::new();
            let mut at = 0;
            while let Ok(start) = seek(&file, SeekFrom::Data(at)) {
                let mut block = vec![0; 4096.min(size.0 - start) as usize];
                file.read_exact_at(&mut block, start)?;
                at = start + block.len() as u64;
                blocks.extend(block.iter().any(|&byte| byte != 0).then_some((start, block)));
            }
            fs::remove_file(&path)?;
            Ok(Self { size, blocks })
        };
        let disk = format().map_err(|e| (format!("no scratch disk can be made: {e}"), fix))?;
        Ok((disk, format!("{} MiB for each sandbox", size.0 / Bytes::MIB.0)))
    }
}

fn find_image(path: &Path) -> Check<PathBuf> {
    let fix = "make it with `sim image`, and copy its whole folder to the host";
    let found = path.canonicalize().map_err(|error| error.to_string());
    let found = found.and_then(|folder| image::check(&folder).map(|()| folder));
    let folder = found.map_err(|why| (format!("{} is no image: {why}", path.display()), fix))?;
    Ok((folder, path.display().to_string()))
}

/// Returns whether this is the host's root. Root in a user namespace cannot run the jailer.
fn is_root() -> bool {
    let is_whole = |map: String| map.split_whitespace().eq(["0", "0", "4294967295"]);
    rustix::process::geteuid().is_root()
        && fs::read_to_string("/proc/self/uid_map").map_or(true, is_whole)
}

fn find_jailer(jailer: &Jailer, image: &Path) -> Check<PathBuf> {
    if !is_root() {
        return Err(("the jailer needs root".into(), "reach this host as root, or drop `jailer`"));
    }
    let fix = "as root, microVMs run under Firecracker's `jailer`, which is in the same release: \
               put it on PATH, or give its path as `jailer.program`";
    let program = locate("jailer", jailer.program.as_deref()).map_err(|why| (why, fix))?;
    let is_private = |file: &PathBuf| file.metadata().is_ok_and(|it| it.mode() & 0o004 == 0);
    if let Some(file) = FILES.iter().map(|name| image.join(name)).find(is_private) {
        let fix = "run `chmod a+r` on the image's files; their folder may stay private";
        return Err((format!("a microVM's user cannot read {}", file.display()), fix));
    }
    let detail = match jailer.uid {
        Some(uid) => format!("{}, as user {uid}", program.display()),
        None => format!("{}, with another user for each microVM", program.display()),
    };
    Ok((program, detail))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_disk_written_from_its_blocks_is_a_sound_file_system_and_takes_little_room() {
        let folder = tempfile::tempdir().unwrap();
        let Ok(check) = locate("e2fsck", Some(Path::new("/sbin/e2fsck"))) else {
            let _ = writeln!(io::stderr(), "skipped: a scratch disk needs e2fsprogs");
            return;
        };
        let (disk, path) = (Disk::format(Bytes(4 << 30), folder.path()), folder.path().join("d"));
        disk.unwrap().0.write(&path).unwrap();
        assert!(Command::new(check).arg("-fn").arg(&path).output().unwrap().status.success());
        let file = path.metadata().unwrap();
        assert!(file.len() == 4 << 30 && file.blocks() * 512 < 1 << 20);
    }
}
