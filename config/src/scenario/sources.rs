//! Finds the text of a scenario: a file, or a built-in preset.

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
    let file = std::fs::File::open(path).map_err(|cause| Error::unreadable(path, &cause))?;
    let (name, text) = (path.display().to_string(), read_text(path, file)?);
    Ok(Arc::new(Source { name, text, folder: path.parent().unwrap_or(path).into() }))
}

/// Reads the text of a scenario, which errors call `name`.
pub fn read_text(name: &Path, source: impl Read) -> Result<String, Error> {
    let (mut bytes, unreadable) = (Vec::new(), |cause| Error::unreadable(name, &cause));
    source.take(LARGEST_FILE + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    if bytes.len() as u64 > LARGEST_FILE {
        return Err(Error::input(format!(
            "{} is over the limit of 16 MiB for a scenario file",
            name.display()
        )));
    }
    let text = std::io::read_to_string(crate::text::decode(&bytes[..])).map_err(unreadable)?;
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Returns the preset called `name`, or else the file at `path` together with that path.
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
