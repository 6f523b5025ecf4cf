//! Firecracker boots an ELF kernel, and distributions ship theirs packed in a `bzImage`.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use super::unreadable;
use crate::ImageError;

const ELF: &[u8] = b"\x7fELF";
/// The magic number, the program and the printed name of each compression format.
const PACKERS: [(&[u8], &str, &str); 4] = [
    (b"\x1f\x8b", "gzip", "`gzip`"),
    (b"\xfd7zXZ", "xz", "`xz`"),
    (b"\x02\x21\x4c\x18", "lz4", "`lz4`"),
    (b"\x28\xb5\x2f\xfd", "zstd", "`zstd`"),
];

pub fn elf(path: &Path) -> Result<Vec<u8>, ImageError> {
    let file = fs::read(path).map_err(|error| unreadable(path, &error))?;
    unpack(payload(&file).unwrap_or(&file))?.ok_or_else(|| {
        ImageError::Input(format!("{} is neither an ELF kernel nor a bzImage", path.display()))
    })
}

/// Returns `data` as an ELF file, decompressed if need be, or `None` if it is not one.
pub fn unpack(data: &[u8]) -> Result<Option<Vec<u8>>, ImageError> {
    let Some(&(_, program, name)) = PACKERS.iter().find(|(magic, ..)| data.starts_with(magic))
    else {
        return Ok(data.starts_with(ELF).then(|| data.to_vec()));
    };
    let mut command = Command::new(program);
    command.arg("-dc").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn().map_err(|_| ImageError::Lacks(name))?;
    let input = child.stdin.take();
    let output = std::thread::scope(|scope| {
        scope.spawn(|| input.map(|mut input| input.write_all(data)));
        child.wait_with_output()
    });
    let output = output.ok().filter(|it| it.status.success() && it.stdout.starts_with(ELF));
    Ok(output.map(|output| output.stdout))
}

/// Finds the compressed kernel in a `bzImage`, by the header of the x86 boot protocol.
fn payload(file: &[u8]) -> Option<&[u8]> {
    let word = |at: usize| Some(u32::from_le_bytes(*file.get(at..)?.first_chunk()?) as usize);
    file.get(0x202..0x206).filter(|magic| magic == b"HdrS")?;
    let start = (usize::from(file[0x1f1]) + 1) * 512 + word(0x248)?;
    let payload = file.get(start..start + word(0x24c)?)?;
    // The unpacked size follows, which only gzip has as a part of its own format.
    let trailer = if payload.starts_with(PACKERS[0].0) { 0 } else { 4 };
    payload.get(..payload.len().checked_sub(trailer)?)
}
