//! Finds the text of a scenario: a file however it was saved, or a built-in preset.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::document::Source;
use crate::error::Error;

/// The name and the text of each scenario that `extends` and `--with` know by name.
pub type Presets = &'static [(&'static str, &'static str)];

const LARGEST_FILE: u64 = 16 << 20;

pub fn text(text: &str) -> Arc<Source> {
    Arc::new(Source { name: "scenario".into(), text: text.into(), folder: PathBuf::new() })
}

pub fn file(path: &Path) -> Result<Arc<Source>, Error> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes))
        .map_err(|cause| Error::unreadable(path, &cause))?;
    let name = path.display().to_string();
    if bytes.len() as u64 > LARGEST_FILE {
        return Err(Error::input(format!(
            "{name} is over the limit of 16 MiB for a scenario file"
        )));
    }
    // `decode` prefers a byte-order mark to the encoding that it is given.
    let is_utf8 = std::str::from_utf8(&bytes).is_ok();
    let encoding = if is_utf8 { encoding_rs::UTF_8 } else { encoding_rs::WINDOWS_1252 };
    let text = encoding.decode(&bytes).0.replace("\r\n", "\n").replace('\r', "\n");
    Ok(Arc::new(Source { name, text, folder: path.parent().unwrap_or(path).into() }))
}

/// The preset called `name`, or else the file at `path`, and then that path.
pub fn preset_or_file(
    presets: Presets,
    name: &Path,
    path: PathBuf,
) -> Result<(Arc<Source>, Option<PathBuf>), Error> {
    if let Some((name, text)) = presets
        .iter()
        .find(|(preset, _)| Path::new(preset).as_os_str() == name)
        // A file with the name of a preset goes first, except that `dsec` is always the preset.
        .filter(|(preset, _)| *preset == "dsec" || !path.is_file())
    {
        let (name, text) = (format!("preset {name}"), (*text).to_owned());
        return Ok((Arc::new(Source { name, text, folder: PathBuf::new() }), None));
    }
    match file(&path) {
        Err(error) if name.extension().is_none() && !path.exists() => {
            let presets =
                presets.iter().map(|(preset, _)| *preset).collect::<Vec<_>>().join("`, `");
            Err(error.help(format!("nor is it a preset; those are `{presets}`")))
        }
        found => Ok((found?, Some(path))),
    }
}
