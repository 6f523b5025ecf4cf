//! A scenario before it is checked: files, presets and single keys, laid one over another.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::declare::Key;
use super::document::{self, Entry, Origin, Source, Table, Value};
use super::policy::Foreign;
use super::traces::Traces;
use super::{FORMAT, keys, merge, sources};
use crate::error::{Error, nearest};

/// A scenario that is not yet checked. Each layer changes what lies below it, and [`Layers::resolve`] checks
/// the result.
#[derive(Clone, Debug, Default)]
pub struct Layers {
    presets: sources::Presets,
    /// The policies that it may name, beside those of the program.
    pub(super) policies: Vec<Foreign>,
    pub(super) document: Table,
    /// The name of the first file, for errors about the scenario as a whole.
    pub(super) origin: Option<Origin>,
    /// The first file's opening comment.
    pub(super) about: String,
    /// Each later layer that changes nothing but backends, with their names.
    pub(super) backend_changes: Vec<(Origin, Vec<String>)>,
    pub(super) notes: Vec<String>,
    /// Help for any error, if a key was set in a table whose name is nearly that of another.
    pub(super) typo_help: Option<String>,
    pub(super) traces: Traces,
    /// Whether a server runs it. That goes on until it is stopped, so no workload needs an end.
    pub(super) is_serving: bool,
    /// Every file that was read.
    pub(super) files: Vec<PathBuf>,
    /// Whether it is for a service, or is what a run has left, which may have been on one.
    pub(super) may_lack_nodes: bool,
}

const LONGEST_CHAIN: usize = 32;

impl Layers {
    /// Has no layer yet.
    pub fn new(presets: sources::Presets, policies: Vec<Foreign>) -> Self {
        Self { presets, policies, ..Self::default() }
    }

    /// Starts from a scenario file and all that it `extends`.
    pub fn start_from_file(self, path: &Path) -> Result<Self, Error> {
        self.start(sources::file(path)?, Some(path.into()))
    }

    /// Starts from the text of a scenario. Its paths are relative to the working directory.
    pub fn start_from_text(self, text: &str) -> Result<Self, Error> {
        self.start(sources::text(text), None)
    }

    #[cfg(test)]
    pub fn from_text(text: &str) -> Result<Self, Error> {
        Self::default().start_from_text(text)
    }

    /// Lays the text of a scenario on top.
    pub fn with_text(mut self, text: &str) -> Result<Self, Error> {
        let layer = self.read_chain(&sources::text(text), None, &mut Vec::new())?;
        merge::overlay(&mut self.document, layer);
        Ok(self)
    }

    /// Lays a preset or another file on top, as `--with` does.
    pub fn with(mut self, preset_or_file: impl AsRef<Path>) -> Result<Self, Error> {
        let name = preset_or_file.as_ref();
        let (source, path) = sources::preset_or_file(self.presets, name, name.into())?;
        let layer = self.read_chain(&source, path, &mut Vec::new())?;
        if let (1, Some(backends)) = (layer.len(), layer.get("backends").and_then(Entry::table)) {
            let origin = Origin::flag(format!("--with {}", name.display()));
            self.backend_changes.push((origin, backends.keys().cloned().collect()));
        }
        merge::overlay(&mut self.document, layer);
        Ok(self)
    }

    /// Sets one dotted key, as `--set` does: `"nodes.metal.count=120"`. The value is read as TOML,
    /// or else as text.
    pub fn set(self, assignment: &str) -> Result<Self, Error> {
        self.set_by("--set", assignment)
    }

    /// As [`Layers::set`], where errors are to name another flag.
    pub fn set_by(mut self, flag: &str, assignment: &str) -> Result<Self, Error> {
        let origin = Origin::flag(format!("{flag} {assignment}"));
        let Some((mut path, text)) = keys::split(assignment) else {
            let error = Error::input(format!("`{flag}` takes KEY=VALUE")).at(origin.place());
            return Err(error.help(format!("for example: {flag} nodes.metal.count=120")));
        };
        let entry = document::parse_value(text, &origin);
        match &path[..] {
            [kind, name, ..] if kind == "backends" => {
                self.backend_changes.push((origin, vec![name.clone()]));
            }
            [kind, name, ..] if merge::is_named(&path) => {
                let known = self.document.get(kind).and_then(Entry::table);
                if let Some(known) = known.filter(|known| !known.contains_key(name)) {
                    let added =
                        format!("{flag} adds [{kind}.{name}], which the scenario did not have");
                    let meant = nearest(name, known.keys());
                    let meant = meant.or(known.keys().next().filter(|_| known.len() == 1));
                    self.typo_help = meant.map(|meant| format!("{added}: did you mean `{meant}`?"));
                    self.notes.push(added);
                }
            }
            [kind, ..] if kind == "goals" => {
                path = split_dots(&path);
                if matches!(entry.value, Value::Flag(false)) && self.values(&path).is_empty() {
                    self.notes
                        .push(format!("{flag} {assignment} drops no goal: there is none such"));
                }
            }
            _ => {}
        }
        merge::set(&mut self.document, &path, entry);
        Ok(self)
    }

    /// Sets the seed, as `--seed` does.
    #[must_use]
    pub fn seed(mut self, seed: u64) -> Self {
        let entry = Entry::new(Value::Number(seed.to_string()), &Origin::flag("--seed".into()));
        self.document.insert("seed".into(), entry);
        self
    }

    /// Lets the scenario leave out its nodes, since a service has its own.
    #[must_use]
    pub fn for_a_service(self) -> Self {
        Self { may_lack_nodes: true, ..self }
    }

    fn start(self, source: Arc<Source>, path: Option<PathBuf>) -> Result<Self, Error> {
        let opening = source.text.lines().map_while(|line| line.strip_prefix('#'));
        let prose = opening.filter(|line| !line.starts_with(':') && !super::is_our_heading(line));
        let about =
            prose.map(|line| line.strip_prefix(' ').unwrap_or(line)).collect::<Vec<_>>().join("\n");
        let mut layers = Self {
            origin: Some(Origin::flag(source.name.clone())),
            about,
            may_lack_nodes: source.text.starts_with(crate::run_folder::HEADING),
            ..Self::new(self.presets, self.policies)
        };
        layers.document = layers.read_chain(&source, path, &mut Vec::new())?;
        Ok(layers)
    }

    /// The document of `source`, laid over all that it extends. `chain` holds those that extend it.
    fn read_chain(
        &mut self,
        source: &Arc<Source>,
        path: Option<PathBuf>,
        chain: &mut Vec<PathBuf>,
    ) -> Result<Table, Error> {
        let identity = path.as_ref().and_then(|path| path.canonicalize().ok());
        let identity = identity.unwrap_or_else(|| source.name.clone().into());
        if chain.contains(&identity) {
            return Err(Error::input(format!(
                "`extends` leads in a circle back to {}",
                source.name
            )));
        }
        if chain.len() == LONGEST_CHAIN {
            return Err(Error::input("the chain of `extends` is over the limit of 32 files"));
        }
        chain.push(identity);
        self.files.extend(path);
        let mut layer = document::parse(source)?;
        if let Some(entry) = layer.remove("format") {
            Key::new("format", &entry).check_format(FORMAT)?;
        }
        split_goal_keys(&mut layer);
        let Some(entry) = layer.remove("extends") else { return Ok(layer) };
        let name = PathBuf::from(Key::new("extends", &entry).read::<String>()?);
        let mut lower = sources::preset_or_file(self.presets, &name, entry.origin.resolve(&name))
            .and_then(|(source, path)| self.read_chain(&source, path, chain))
            .map_err(|error| error.at(entry.origin.place()))?;
        merge::overlay(&mut lower, layer);
        Ok(lower)
    }
}

/// Makes `"exec_s.p99"` in quotes the same goal as `exec_s.p99`, so that one can replace the other.
fn split_goal_keys(layer: &mut Table) {
    let Some(goals) = layer.get("goals").and_then(Entry::table).cloned() else { return };
    layer.remove("goals");
    for (path, entry) in document::leaves(&goals) {
        merge::set(layer, &split_dots(&[&["goals"], &path[..]].concat()), entry.clone());
    }
}

/// Splits at most 64 times, which keeps tables shallow.
fn split_dots(path: &[impl AsRef<str>]) -> Vec<String> {
    let joined = path.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(".");
    joined.splitn(64, '.').map(str::to_owned).collect()
}
