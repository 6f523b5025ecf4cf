//! Makes a guest's read-only root file system, with `mksquashfs`.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Command, Stdio};

use super::unreadable;
use crate::ImageError;

/// Makes the root disk of an OCI image. The same layers and the same `mksquashfs` give the same bytes.
pub fn squash_layers(layers: &[sandtable_oci::Layer], out: &Path) -> Result<(), ImageError> {
    let (tar, feed) = std::io::pipe().map_err(ImageError::Write)?;
    let mut command = Command::new("mksquashfs");
    command.arg("-").arg(out).args(["-tar", "-mkfs-time", "0"]).stdin(tar);
    command.args(["-root-uid", "0", "-root-gid", "0"]).env_remove("SOURCE_DATE_EPOCH");
    std::thread::scope(|scope| {
        let flat = scope.spawn(|| sandtable_oci::flatten(layers, feed, &Default::default()));
        let (packed, flat) = (mksquashfs(command, "the image"), flat.join().expect("it ran"));
        packed.and(
            flat.map_err(|why| ImageError::Input(format!("the image cannot be packed: {why}"))),
        )
    })?;
    clear_root_time(out).map_err(ImageError::Write)
}

/// `mksquashfs` 4.5 gives the root folder of an archive the present time, even with `-root-time`.
fn clear_root_time(disk: &Path) -> std::io::Result<()> {
    // Inodes lie in blocks of this size, each after a header of two bytes, and are not compressed.
    const BLOCK: u64 = 8192;
    const TIME: std::ops::Range<u64> = 8..12;
    let disk = File::options().read(true).write(true).open(disk)?;
    let field = |at| {
        let mut bytes = [0; 8];
        disk.read_exact_at(&mut bytes, at).map(|()| u64::from_le_bytes(bytes))
    };
    // The superblock says where the inodes begin, and in which block and where in it the root's is.
    let (root, inodes) = (field(32)?, field(64)?);
    let (block, offset) = (inodes + (root >> 16), root & 0xffff);
    TIME.map(|at| offset + at)
        .try_for_each(|at| disk.write_all_at(&[0], block + 2 * (1 + at / BLOCK) + at))
}

/// Packs a folder or a tar archive.
pub fn squash(root: &Path, out: &Path) -> Result<(), ImageError> {
    let absolute = |path| std::path::absolute(path).map_err(|e| unreadable(path, &e));
    let mut command = Command::new("mksquashfs");
    if root.is_dir() {
        command.args([absolute(root)?, absolute(out)?]).arg("-all-root").stdin(Stdio::null());
    } else {
        let archive = File::open(root).map_err(|e| unreadable(root, &e))?;
        let mut magic = [0; 5];
        let _ = archive.read_at(&mut magic, 257);
        if &magic != b"ustar" {
            let why = "is neither a folder nor a tar archive; if it is compressed, unpack it once";
            return Err(ImageError::Input(format!("{} {why}", root.display())));
        }
        command.arg("-").arg(absolute(out)?).arg("-tar").stdin(archive);
    }
    mksquashfs(command, root.display())
}

/// Makes a squashfs, uncompressed so that commands do not pay for decompression.
fn mksquashfs(mut command: Command, what: impl std::fmt::Display) -> Result<(), ImageError> {
    command.args(["-noappend", "-noI", "-noD", "-noF", "-noX", "-root-mode", "755"]);
    let output = command.args(["-exit-on-error", "-quiet", "-no-progress"]).output();
    let output =
        output.map_err(|_| ImageError::Lacks("`mksquashfs`, of squashfs-tools 4.5 or later"))?;
    if !output.status.success() {
        let said = crate::protocol::printable(&String::from_utf8_lossy(&output.stderr));
        return Err(ImageError::Input(format!("{what} cannot be packed: {said}")));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    /// A snapshot holds pages of its root disk, so it can move only to a node with the same bytes.
    #[test]
    fn a_root_disk_has_the_same_bytes_whenever_it_is_made() {
        if Command::new("mksquashfs").arg("-version").output().is_err() {
            let _ = writeln!(std::io::stderr(), "skipped: a root disk needs squashfs-tools");
            return;
        }
        let folder = tempfile::tempdir().unwrap();
        let image = sandtable_oci::Store::open(folder.path()).unwrap().minimal().unwrap();
        let [first, second] = [0, 1100].map(|millis| {
            std::thread::sleep(std::time::Duration::from_millis(millis));
            let disk = folder.path().join(millis.to_string());
            squash_layers(&image.layers, &disk).unwrap();
            std::fs::read(disk).unwrap()
        });
        assert!(first == second);
    }
}
