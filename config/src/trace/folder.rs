//! A folder of files as one trace: trajectories, a Harbor job, or the parts of a table.

use std::path::{Path, PathBuf};

use super::agents::{self, Agents};
use super::budget::MemoryWatch;
use super::collector::Collector;
use super::formats::LAYOUTS;
use super::table::{Fault, Refusal, Table};
use super::{Format, Options, Source};
use crate::error::Error;
use crate::run_folder::{SANDBOXES, TRACE, holds_a_run};
use sandtable_metrics::words;

/// Files with these extensions may quote a trace, but are not read.
const PROSE: [&str; 7] = ["md", "rst", "html", "ipynb", "py", "sh", "patch"];
/// A file with one of these extensions is meant to be data, so a fault in it is reported.
const DATA: [&str; 6] = ["json", "jsonl", "ndjson", "traj", "csv", "swf"];

/// Reads every trace below `root`, and gives their format unless they have several.
pub(super) fn read(
    root: &Path,
    options: &Options,
    collector: &mut Collector,
) -> Result<Option<Format>, Error> {
    let mut paths = Vec::new();
    if holds_a_run(root) {
        paths.extend(
            [TRACE, SANDBOXES].map(|name| root.join(name)).into_iter().find(|path| path.is_file()),
        );
    } else {
        list(root, &mut paths)?;
    }
    paths.retain(|path| options.except.is_none() || path.canonicalize().ok() != options.except);
    let files: Vec<_> = paths.iter().map(|path| Source::file(path)).collect();
    let mut found = Vec::new();
    // A job also holds its agents' logs and whatever their tasks left, which may be anything.
    let results: Vec<_> = files.iter().filter(|file| agents::is_a_result(&file.path)).collect();
    let is_harbor =
        |file: &&Source| matches!(agents::recognise(file, options), Ok(Some(Format::Harbor)));
    let is_a_job = results.iter().any(is_harbor);
    let mut unrecognised = Vec::new();
    for file in if is_a_job { outermost(root, results) } else { files.iter().collect() } {
        match agents::recognise(file, options) {
            Ok(Some(format)) => found.push((file, format)),
            Err(error) if has_extension(&file.path, &DATA) => {
                collector.skip_or_fail(Fault::Row(error))?
            }
            _ => unrecognised.push(file),
        }
    }
    let mut first = found.first().map(|(_, format)| *format);
    let mut agents = Agents::new(options, Some(root));
    let mut watch = MemoryWatch::default();
    for (file, format) in &found {
        watch.check().map_err(|error| error.at(file.place(1, "")))?;
        agents.read(file, *format, collector)?;
    }
    agents.finish(collector)?;
    if let Some(format) = options.format.filter(|format| agents::FORMATS.contains(format)) {
        first.ok_or_else(|| agents::mismatch(root, format))?;
    } else if found.is_empty() {
        first = Some(read_tables(root, &mut unrecognised, options, collector)?);
    }
    if let Some(file) = unrecognised.iter().max_by_key(|file| has_extension(&file.path, &DATA)) {
        let count = words::several(unrecognised.len() as u64, "file");
        collector.note(format!(
            "Passed over {count} with no trace to read, such as {}.",
            file.path.display()
        ));
    }
    Ok(first.filter(|first| found.iter().all(|(_, format)| format == first)))
}

/// Reads those of `files` that are tables, and leaves the others in `files`.
fn read_tables(
    root: &Path,
    files: &mut Vec<&Source>,
    options: &Options,
    collector: &mut Collector,
) -> Result<Format, Error> {
    let (mut first, mut why_not, mut count) = (None, None, 0);
    for file in std::mem::take(files) {
        match Table::open(file, options, &LAYOUTS) {
            Ok(table) => {
                let format = table.layout().format;
                let (known, other) = *first.get_or_insert((format, &file.path));
                if known != format {
                    let [(a, x), (b, y)] = [(other, known), (&file.path, format)]
                        .map(|(path, it)| (path.display(), it.name()));
                    let error =
                        Error::input(format!("{a} is in the format `{x}`, but {b} in `{y}`"));
                    return Err(error.help("give a folder of one kind of table"));
                }
                table.read(collector)?;
                count += 1;
            }
            Err(Refusal::Invalid(error)) => return Err(error),
            Err(Refusal::Unrecognised(error)) => {
                why_not = why_not.or(has_extension(&file.path, &DATA).then_some(error));
                files.push(file);
            }
        }
    }
    if count > 1 {
        collector
            .note(format!("The rows of {} are taken together.", words::several(count, "file")));
    }
    first.map(|(format, _)| format).ok_or_else(|| why_not.unwrap_or_else(|| no_trace(root)))
}

fn no_trace(root: &Path) -> Error {
    let error = Error::input(format!("{} holds no trace", root.display()));
    if holds_a_run(root) { error.help("a run writes one with `--record trace`") } else { error }
}

/// The files below `folder`, in order. Links to folders are not followed, since they may loop.
fn list(folder: &Path, files: &mut Vec<PathBuf>) -> Result<(), Error> {
    let entries = std::fs::read_dir(folder).and_then(Iterator::collect);
    let mut entries: Vec<_> = entries.map_err(|cause| Error::unreadable(folder, &cause))?;
    entries.sort_by_key(std::fs::DirEntry::file_name);
    for entry in entries {
        let (path, name) = (entry.path(), entry.file_name());
        // OpenHands keeps a second copy of its events.
        if name.as_encoded_bytes().starts_with(b".") || name == "event_cache" {
            continue;
        }
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) && !holds_a_run(&path) {
            list(&path, files)?;
        } else if path.is_file() && !has_extension(&path, &PROSE) {
            files.push(path);
        }
    }
    Ok(())
}

/// Returns the results that do not lie deeper within a trial's folder.
fn outermost<'a>(root: &Path, results: Vec<&'a Source>) -> Vec<&'a Source> {
    let trials = results.iter().filter(|file| agents::is_a_trial(file));
    let trials: std::collections::HashSet<_> =
        trials.filter_map(|file| file.path.parent()).collect();
    let is_within = |file: &Source| {
        file.path
            .ancestors()
            .skip(2)
            .take_while(|it| it.starts_with(root))
            .any(|it| trials.contains(it))
    };
    results.iter().copied().filter(|file| !is_within(file)).collect()
}

/// Whether the file's extension, before any `.gz`, is one of `any`.
fn has_extension(path: &Path, any: &[&str]) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    name.trim_end_matches(".gz").rsplit_once('.').is_some_and(|(_, end)| any.contains(&end))
}
