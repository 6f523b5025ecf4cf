//! Reads back what an earlier run stored.

use std::path::Path;

use serde_json::Value;

use super::{JOURNAL, SUMMARY};
use crate::error::{Error, Place, printable};
use crate::results::Summary;

/// Reads the summary of the run in a folder.
pub fn read_summary(folder: &Path) -> Result<Summary, Error> {
    let path = folder.join(SUMMARY);
    if !path.is_file() {
        let error = Error::input(format!(
            "{} is not the folder of a run: it has no {SUMMARY}",
            folder.display()
        ));
        return Err(match folder.join(JOURNAL).is_file() {
            true => error.help(format!(
                "`sim journal recover {}` writes the results of a run that was killed",
                folder.display()
            )),
            false => error,
        });
    }
    let text = std::fs::read(&path).map_err(|cause| Error::unreadable(&path, &cause))?;
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
    if let Some(format) = serde_json::from_slice::<Value>(text).unwrap_or_default().get("format") {
        check_format(&path, format, Summary::FORMAT)?;
    }
    serde_json::from_slice(text).map_err(|why| {
        Error::input(format!("this is not the summary of a run: {why}"))
            .at(Place::line(&path, why.line() as u64))
    })
}

/// Refuses a JSON file whose `format` is not a version number, or is later than `ours`.
pub fn check_format(path: &Path, format: &Value, ours: u32) -> Result<(), Error> {
    let (path, written) = (path.display(), printable(&format.to_string(), 40));
    match format.as_u64() {
        Some(version) if version <= ours.into() => Ok(()),
        Some(_) => Err(Error::input(format!("{path} is from a newer Sandtable than this one"))
            .help("upgrade Sandtable")),
        None => Err(Error::input(format!("the format version of {path} is {written}"))
            .help(format!("it must be a whole number with no quotes, such as {ours}"))),
    }
}
