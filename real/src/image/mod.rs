//! Makes the image of a Linux guest: a folder with a kernel, a RAM disk that holds our agent, and a
//! read-only root file system. Nothing here needs root, and no archive is unpacked on the host.

mod config;
mod kernel;
mod modules;

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::ImageError;
use crate::frames::VERSION;

pub const KERNEL: &str = "vmlinux";
pub const INITRD: &str = "initrd.cpio";
pub const ROOT: &str = "root.squashfs";
pub const FILES: [&str; 3] = [KERNEL, INITRD, ROOT];
const MANIFEST: &str = "image.json";

const AGENT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/linux"));

/// Fills the empty folder `out`, and returns the names of the kernel modules in the image.
pub fn make(
    root: &Path,
    config: Option<&Path>,
    kernel: &Path,
    modules: Option<&Path>,
    out: &Path,
) -> Result<Vec<String>, ImageError> {
    let write = |name, bytes: &[u8]| fs::write(out.join(name), bytes).map_err(ImageError::Write);
    let environment = config::environment(config)?;
    write(KERNEL, &kernel::elf(kernel)?)?;
    let modules = modules.map(modules::needed).transpose()?.unwrap_or_default();
    let mut initrd = Vec::new();
    append(&mut initrd, "init", AGENT);
    append(&mut initrd, "environment", &environment);
    for (number, (_, module)) in modules.iter().enumerate() {
        append(&mut initrd, &format!("module-{number:02}"), module);
    }
    append(&mut initrd, "TRAILER!!!", &[]);
    write(INITRD, &initrd)?;
    squash(root, &out.join(ROOT))?;
    // Under the jailer, other users read these files. The folder's mode can keep them private.
    let publish = |name| fs::set_permissions(out.join(name), fs::Permissions::from_mode(0o644));
    FILES.into_iter().try_for_each(publish).map_err(ImageError::Write)?;
    let names: Vec<_> = modules.into_iter().map(|(name, _)| name).collect();
    let manifest = serde_json::json!({ "sandtable_image": VERSION, "modules": names });
    write(MANIFEST, format!("{manifest}\n").as_bytes())?;
    Ok(names)
}

/// Checks that `folder` is an image that this version can boot.
pub fn check(folder: &Path) -> Result<(), String> {
    let open = |name| File::open(folder.join(name)).map_err(|error| format!("{name}: {error}"));
    let manifest = std::io::Read::take(open(MANIFEST)?, 1 << 16);
    let manifest: serde_json::Value = serde_json::from_reader(manifest).unwrap_or_default();
    match manifest["sandtable_image"].as_u64() {
        Some(VERSION) => FILES.into_iter().try_for_each(|name| open(name).map(drop)),
        Some(other) => Err(format!("it has format {other}, and this Sandtable boots {VERSION}")),
        None => Err(format!("{MANIFEST} is not ours")),
    }
}

/// Packs the root as a squashfs, uncompressed so that commands do not pay for decompression.
fn squash(root: &Path, out: &Path) -> Result<(), ImageError> {
    let absolute = |path| std::path::absolute(path).map_err(|e| unreadable(path, &e));
    let mut command = Command::new("mksquashfs");
    if root.is_dir() {
        command.args([absolute(root)?, absolute(out)?]).arg("-all-root").stdin(Stdio::null());
    } else {
        let archive = File::open(root).map_err(|e| unreadable(root, &e))?;
        let mut magic = [0; 5];
        let _ = std::os::unix::fs::FileExt::read_at(&archive, &mut magic, 257);
        if &magic != b"ustar" {
            let why = "is neither a folder nor a tar archive; if it is compressed, unpack it once";
            return Err(ImageError::Input(format!("{} {why}", root.display())));
        }
        command.arg("-").arg(absolute(out)?).arg("-tar").stdin(archive);
    }
    command.args(["-noappend", "-noI", "-noD", "-noF", "-noX", "-root-mode", "755"]);
    let output = command.args(["-exit-on-error", "-quiet", "-no-progress"]).output();
    let output =
        output.map_err(|_| ImageError::Lacks("`mksquashfs`, of squashfs-tools 4.5 or later"))?;
    if !output.status.success() {
        let said = crate::protocol::printable(&String::from_utf8_lossy(&output.stderr));
        return Err(ImageError::Input(format!("{} cannot be packed: {said}", root.display())));
    }
    Ok(())
}

/// Adds a file to an archive in cpio's "newc" format, which is what the kernel unpacks.
fn append(archive: &mut Vec<u8>, name: &str, content: &[u8]) {
    let (inode, mode, links) = (archive.len(), 0o100_755, 1);
    let fields = [inode, mode, 0, 0, links, 0, content.len(), 0, 0, 0, 0, name.len() + 1, 0];
    let header = format!("070701{}{name}\0", fields.map(|field| format!("{field:08x}")).concat());
    for part in [header.as_bytes(), content] {
        archive.extend(part);
        archive.resize(archive.len().next_multiple_of(4), 0);
    }
}

fn unreadable(path: &Path, error: &std::io::Error) -> ImageError {
    ImageError::Input(format!("cannot read {}: {error}", path.display()))
}
