//! Makes the image of a Linux guest: a folder with a kernel, a RAM disk with its modules, and a
//! read-only root file system. Nothing here needs root, and no archive is unpacked on the host.

mod config;
mod cpio;
mod kernel;
mod modules;
mod root_disk;

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::{Image, ImageError};
pub use root_disk::squash_layers;

pub const KERNEL: &str = "vmlinux";
pub const INITRD: &str = "initrd.cpio";
pub const ROOT: &str = "root.squashfs";
const FILES: [&str; 3] = [KERNEL, INITRD, ROOT];
const MANIFEST: &str = "image.json";
/// The version of an image's format.
const VERSION: u64 = 1;
/// The file in the RAM disk that has what commands are run with.
const ENVIRONMENT: &str = "environment";

/// What Firecracker boots, before the guest agent is added to it.
pub struct BootFiles {
    pub kernel: Vec<u8>,
    pub initrd: Vec<u8>,
    modules: Vec<String>,
}

impl BootFiles {
    pub fn new(kernel: &Path, modules: Option<&Path>) -> Result<Self, ImageError> {
        let mut files =
            Self { kernel: kernel::elf(kernel)?, initrd: Vec::new(), modules: Vec::new() };
        for (name, module) in modules.map(modules::needed).transpose()?.into_iter().flatten() {
            let number = files.modules.len();
            files = files.with_file(&format!("module-{number:02}"), &module);
            files.modules.push(name);
        }
        Ok(files)
    }

    /// Adds a file to the RAM disk, in place of any that has its name.
    #[must_use]
    pub fn with_file(mut self, name: &str, content: &[u8]) -> Self {
        cpio::append(&mut self.initrd, name, content);
        self
    }
}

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
    let files = BootFiles::new(kernel, modules)?.with_file(ENVIRONMENT, &environment);
    write(KERNEL, &files.kernel)?;
    write(INITRD, &files.initrd)?;
    root_disk::squash(root, &out.join(ROOT))?;
    // Under the jailer, other users read these files. The folder's mode can keep them private.
    let publish = |name| fs::set_permissions(out.join(name), fs::Permissions::from_mode(0o644));
    FILES.into_iter().try_for_each(publish).map_err(ImageError::Write)?;
    let manifest = serde_json::json!({ "sandtable_image": VERSION, "modules": files.modules });
    write(MANIFEST, format!("{manifest}\n").as_bytes())?;
    Ok(files.modules)
}

/// Reads what the image in `folder` boots, and what it runs commands with.
pub fn open(folder: &Path) -> Result<(BootFiles, Image), String> {
    let open = |name| File::open(folder.join(name)).map_err(|error| format!("{name}: {error}"));
    let read = |name| fs::read(folder.join(name)).map_err(|error| format!("{name}: {error}"));
    let manifest = std::io::Read::take(open(MANIFEST)?, 1 << 16);
    let manifest: serde_json::Value = serde_json::from_reader(manifest).unwrap_or_default();
    match manifest["sandtable_image"].as_u64() {
        Some(VERSION) => drop(open(ROOT)?),
        Some(other) => {
            return Err(format!("it has format {other}, and this Sandtable boots {VERSION}"));
        }
        None => return Err(format!("{MANIFEST} is not ours")),
    }
    let (kernel, initrd) = (read(KERNEL)?, read(INITRD)?);
    let defaults = config::defaults(cpio::find(&initrd, ENVIRONMENT).unwrap_or_default());
    Ok((BootFiles { kernel, initrd, modules: Vec::new() }, defaults))
}

fn unreadable(path: &Path, error: &std::io::Error) -> ImageError {
    ImageError::Input(format!("cannot read {}: {error}", path.display()))
}
