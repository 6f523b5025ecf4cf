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
    let text = std::io::read_to_string(crate::text::decode(&bytes[..]))
        .map_err(|cause| Error::unreadable(path, &cause))?;
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    Ok(Arc::new(Source { name, text, folder: path.parent().unwrap_or(path).into() }))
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
