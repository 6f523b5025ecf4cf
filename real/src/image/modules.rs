//! Picks the kernel modules that a guest needs to reach its disks and its host.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::{kernel, unreadable};
use crate::ImageError;

/// The modules that a guest needs. One that has no file is assumed to be built in. The checksum is
/// here because ext4 loads it only on mounting, and does not declare it as a dependency.
const WANTED: [&str; 7] = [
    "virtio_mmio",
    "virtio_blk",
    "vmw_vsock_virtio_transport",
    "squashfs",
    "crc32c_generic",
    "ext4",
    "overlay",
];

type Module = (String, Vec<u8>);

/// Returns the needed modules, each after its dependencies. Those are read from the modules
/// themselves, because a package that was only unpacked has no `modules.dep`.
pub fn needed(folder: &Path) -> Result<Vec<Module>, ImageError> {
    let (mut files, mut modules) = (HashMap::new(), Vec::new());
    find(folder, &mut files)?;
    if files.is_empty() {
        return Err(ImageError::Input(format!("{} holds no kernel module", folder.display())));
    }
    WANTED.into_iter().try_for_each(|name| take(name, &mut files, &mut modules))?;
    Ok(modules)
}

fn find(folder: &Path, files: &mut HashMap<String, PathBuf>) -> Result<(), ImageError> {
    for entry in fs::read_dir(folder).map_err(|error| unreadable(folder, &error))?.flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            find(&entry.path(), files)?;
        } else if let Some((name, _)) = entry.file_name().to_string_lossy().split_once(".ko") {
            let name = name.replace('-', "_");
            let is_wanted = WANTED.contains(&name.as_str());
            if files.insert(name, entry.path()).is_some() && is_wanted {
                let why =
                    "is there twice: give the folder of one kernel, as in /lib/modules/VERSION";
                return Err(ImageError::Input(format!("{} {why}", entry.file_name().display())));
            }
        }
    }
    Ok(())
}

fn take(
    name: &str,
    files: &mut HashMap<String, PathBuf>,
    modules: &mut Vec<Module>,
) -> Result<(), ImageError> {
    let name = name.replace('-', "_");
    let Some(path) = files.remove(&name) else { return Ok(()) };
    let file = fs::read(&path).map_err(|error| unreadable(&path, &error))?;
    let module = kernel::unpack(&file)?
        .ok_or_else(|| ImageError::Input(format!("{} is no kernel module", path.display())))?;
    let depends = module.split(|&byte| byte == 0).find_map(|text| text.strip_prefix(b"depends="));
    let depends = String::from_utf8_lossy(depends.unwrap_or_default());
    depends.split(',').try_for_each(|other| take(other, files, modules))?;
    modules.push((name, module));
    Ok(())
}
