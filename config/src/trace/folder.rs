//! A folder of files as one trace: trajectories, a Harbor job, or the parts of a table.

use std::path::{Path, PathBuf};

use super::agents::{self, Agents};
use super::budget::MemoryWatch;
use super::collector::Collector;
use super::table::{Fault, Layout, Refusal, Table};
use super::{Format, Options, Source, unpacked};
use crate::error::Error;
use crate::run_folder::{SANDBOXES, TRACE, holds_a_run, table_in};
use sandtable_metrics::words;

/// Files with these extensions may quote a trace, but are not read.
const PROSE: [&str; 7] = ["md", "rst", "html", "ipynb", "py", "sh", "patch"];
/// A file with one of these extensions is meant to be data, so a fault in it is reported.
const DATA: [&str; 9] =
    ["json", "jsonl", "ndjson", "traj", "csv", "swf", "parquet", "arrow", "feather"];
/// These hold no rows of their own. OpenHands keeps a second copy of its events in the first, and
/// Spark and Dask leave the others beside the parts of a table.
const PASSED_OVER: [&str; 5] =
    ["event_cache", "_SUCCESS", "_metadata", "_common_metadata", "_temporary"];

/// Reads every trace below `root`, and gives their format unless they have several.
pub(super) fn read(
    root: &Path,
    options: &Options,
    layouts: &[&'static Layout],
    collector: &mut Collector,
) -> Result<Option<Format>, Error> {
    let mut paths = Vec::new();
    if holds_a_run(root) {
        paths.extend([TRACE, SANDBOXES].into_iter().find_map(|name| table_in(root, name)));
    } else {
        list(root, &mut paths)?;
    }
    paths.retain(|path| options.except.is_none() || path.canonicalize().ok() != options.except);
    let files: Vec<_> = paths.iter().map(|path| part(root, path)).collect();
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
        first = Some(read_tables(root, &mut unrecognised, options, layouts, collector)?);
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
    layouts: &[&'static Layout],
    collector: &mut Collector,
) -> Result<Format, Error> {
    let (mut first, mut why_not, mut count) = (None, None, 0);
    for file in std::mem::take(files) {
        match Table::open(file, options, layouts) {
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

/// Returns a file below `root`, with the columns that Hive's names for the folders between give it.
fn part(root: &Path, path: &Path) -> Source {
    let folders = path.strip_prefix(root).ok().and_then(Path::parent).into_iter().flatten();
    let decoded =
        |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    let pairs = folders.filter_map(|name| name.to_str()?.split_once('='));
    let mut source = Source::file(path);
    source.partition.extend(pairs.map(|(key, value)| {
        (decoded(key), decoded(if value == "__HIVE_DEFAULT_PARTITION__" { "" } else { value }))
    }));
    source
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
        if name.as_encoded_bytes().starts_with(b".") || PASSED_OVER.iter().any(|it| name == *it) {
            continue;
        } else if name == "_delta_log" {
            let problem = "is a Delta table, whose files may hold rows that were deleted";
            return Err(Error::input(format!("{} {problem}", folder.display()))
                .help("export it as Parquet"));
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

/// Whether the file's extension, before any such as `.gz`, is one of `any`.
fn has_extension(path: &Path, any: &[&str]) -> bool {
    unpacked(path).extension().is_some_and(|end| any.iter().any(|it| end.eq_ignore_ascii_case(it)))
}
