//! Tells whether a file is still as Sandtable wrote it.
//!
//! A file that people copy about or commit on its own (a fit, a calibration, a baseline) carries
//! its checksum on a line of its own. The checksums of all other files are in a hidden file in
//! their folder.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::error::Error;

pub const CHECKSUMS: &str = ".sandtable-checksums";

/// Whether an existing file has been edited.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Unchanged,
    Changed,
    /// The file has no checksum, so nothing shows whether someone has edited it.
    Unknown,
}

/// The contents of a folder's [`CHECKSUMS`], by file name.
#[derive(Default, Serialize, Deserialize)]
pub struct Checksums {
    format: u32,
    /// The files of the folder's run or study. One that is still being written has no checksum.
    pub results: BTreeMap<String, Option<String>>,
    /// The files that were written one by one, such as an imported trace.
    pub single: BTreeMap<String, String>,
}

impl Checksums {
    /// Reads a folder's list. A folder whose list is missing or damaged has no checksums.
    pub fn read(folder: &Path) -> Self {
        Self::parse(&fs::read(folder.join(CHECKSUMS)).unwrap_or_default())
    }

    /// Changes a folder's list under a lock, because other commands may write beside this one.
    pub fn update(folder: &Path, change: impl FnOnce(&mut Self)) -> Result<(), Error> {
        let path = folder.join(CHECKSUMS);
        let update = || {
            let mut file =
                File::options().read(true).write(true).create(true).truncate(false).open(&path)?;
            // Some network file systems have no locks.
            let _ = file.lock();
            let mut text = Vec::new();
            file.read_to_end(&mut text)?;
            let mut list = Self { format: 1, ..Self::parse(&text) };
            change(&mut list);
            if list.results.is_empty() && list.single.is_empty() {
                return fs::remove_file(&path);
            }
            file.rewind()?;
            file.set_len(0)?;
            file.write_all(format!("{:#}\n", serde_json::json!(list)).as_bytes())
        };
        update().map_err(|cause| Error::unwritable(&path, &cause))
    }

    /// Returns the condition of a file in the folder that this list is from.
    pub fn condition(&self, path: &Path) -> Condition {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let listed = self.results.get(&*name).and_then(Option::as_ref).or(self.single.get(&*name));
        match listed {
            None => Condition::Unknown,
            Some(listed) if of_file(path).is_ok_and(|sum| sum == *listed) => Condition::Unchanged,
            Some(_) => Condition::Changed,
        }
    }

    fn parse(text: &[u8]) -> Self {
        let mut list: Self = serde_json::from_slice(text).unwrap_or_default();
        list.results.retain(|name, _| Path::new(name).file_name() == Some(name.as_ref()));
        list
    }
}

/// Returns the checksum of a plain file. A link, a folder or a pipe has none.
pub fn of_file(path: &Path) -> io::Result<String> {
    match path.symlink_metadata()?.is_file() {
        true => checksum(File::open(path)?),
        false => Err(io::ErrorKind::InvalidInput.into()),
    }
}

/// Returns the CRC-32 and the length, which reveal an edit but are no defence against forgery.
fn checksum(bytes: impl Read) -> io::Result<String> {
    let mut reader = flate2::CrcReader::new(bytes);
    let length = io::copy(&mut reader, &mut io::sink())?;
    Ok(format!("{:08x}-{length}", reader.crc().sum()))
}

/// A kind of file that carries its own checksum.
struct Seal {
    /// How such a file begins.
    heading: &'static str,
    /// The text before and after the checksum on its line.
    line: [&'static str; 2],
    /// Whether that line is the last. Otherwise it is the second.
    is_last: bool,
}

const SEALS: [Seal; 2] = [
    // The comments that open a scenario describe it in its report, so this one goes at the end.
    Seal {
        heading: "# Written by `sim ",
        line: ["# Checksum, by which Sandtable notices edits and keeps them: ", "\n"],
        is_last: true,
    },
    Seal {
        heading: "{\n  \"sandtable_baseline\"",
        line: ["  \"checksum\": \"", "\",\n"],
        is_last: false,
    },
];

/// Returns the text with its checksum inserted, if it is a kind of file that carries one.
pub fn seal(text: &str) -> Option<String> {
    let seal = SEALS.iter().find(|seal| text.starts_with(seal.heading) && text.ends_with('\n'))?;
    let (head, tail) = text.split_at(if seal.is_last { text.len() } else { text.find('\n')? + 1 });
    let ([before, after], sum) = (seal.line, checksum(text.as_bytes()).ok()?);
    Some(format!("{head}{before}{sum}{after}{tail}"))
}

/// Checks a file against the checksum in it. Git may convert line ends, which is not an edit.
pub fn sealed_condition(path: &Path) -> Condition {
    let text = fs::read(path).unwrap_or_default();
    let text = String::from_utf8_lossy(&text).replace("\r\n", "\n");
    let is_seal = |line: &&str| SEALS.iter().any(|seal| line.starts_with(seal.line[0]));
    let rest: String = text.split_inclusive('\n').filter(|line| !is_seal(line)).collect();
    match seal(&rest) {
        _ if rest.len() == text.len() => Condition::Unknown,
        Some(sealed) if sealed == text => Condition::Unchanged,
        _ => Condition::Changed,
    }
}
