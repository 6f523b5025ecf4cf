//! Which files of a folder an earlier run left, and so may be replaced.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use super::{
    JOURNAL, PERFETTO, PLAN, REPORT, SANDBOXES, SCENARIO, SUMMARY, SWEEP, SWEEP_RUNS, SWEEP_TIDY,
    TIMELINE, TRACE,
};
use crate::error::Error;
use crate::results::Timeline;
use crate::scenario::{HEADING, TRACE_COPY};
use crate::study::sweep::{RUNS_HEADER, TIDY_HEADER};
use crate::trace::{LIST_HEADER, OPERATIONS_HEADER};

/// Each file that we write into a folder, with text that ours has near its start.
const SIGNATURES: [(&str, &str); 13] = [
    (SUMMARY, "\n  \"digest\": \""),
    (TIMELINE, Timeline::HEADER),
    (REPORT, "<meta name=\"generator\" content=\"Sandtable"),
    (SCENARIO, HEADING),
    (SANDBOXES, LIST_HEADER),
    (TRACE, OPERATIONS_HEADER),
    (PERFETTO, super::perfetto::SIGNATURE),
    (PLAN, "\n  \"study\": \"plan\""),
    (SWEEP, "\n  \"study\": \"sweep\""),
    (super::VALIDATION, "\n  \"study\": \"validate\""),
    (SWEEP_TIDY, TIDY_HEADER),
    (SWEEP_RUNS, RUNS_HEADER),
    (JOURNAL, sandtable_real::journal::SIGNATURE),
];

/// Any of these marks the folder of a run or a study.
pub const MAIN_FILES: [&str; 4] = [SUMMARY, JOURNAL, PLAN, SWEEP];

/// The summary comes first.
pub fn earlier_files(folder: &Path) -> Vec<String> {
    let ours = SIGNATURES
        .into_iter()
        .filter(|(name, signature)| begins_with(&folder.join(name), signature));
    let mut names: Vec<String> = ours.map(|(name, _)| name.into()).collect();
    if !names.iter().any(|name| MAIN_FILES.contains(&name.as_str())) {
        // No run was written here, so a scenario or a trace is a copy that the user brought.
        names.retain(|name| ![SCENARIO, TRACE, SANDBOXES].contains(&name.as_str()));
        return names;
    }
    let scenario = fs::read_to_string(folder.join(SCENARIO)).unwrap_or_default();
    let present = fs::read_dir(folder).into_iter().flatten().flatten();
    let present = present.filter_map(|entry| entry.file_name().into_string().ok());
    names.extend(
        present.filter(|name| {
            name.starts_with(TRACE_COPY) && scenario.contains(&format!("\"{name}\""))
        }),
    );
    names
}

/// Whether a folder holds a run or a study, or what is left of one.
pub fn is_a_run(folder: &Path) -> bool {
    let mut signs = SIGNATURES.into_iter().filter(|(name, _)| MAIN_FILES.contains(name));
    signs.any(|(name, signature)| begins_with(&folder.join(name), signature))
        || [SUMMARY, SCENARIO].iter().all(|name| folder.join(name).is_file())
        || begins_with(&folder.join(SCENARIO), HEADING)
}

/// Whether `path` is a file with `signature` near its start.
pub fn begins_with(path: &Path, signature: &str) -> bool {
    let mut start = Vec::new();
    let read = path.is_file()
        && File::open(path).and_then(|f| f.take(1024).read_to_end(&mut start)).is_ok();
    read && String::from_utf8_lossy(&start).contains(signature)
}

/// A real run cannot be repeated from its seed.
pub fn refuse_to_lose_a_real_run(path: &Path, force: bool) -> Result<(), Error> {
    if force || !begins_with(&path.join(JOURNAL), sandtable_real::journal::SIGNATURE) {
        return Ok(());
    }
    let error = Error::input(format!("{} holds the results of a real run", path.display()));
    Err(error.help("choose another folder with --out, or replace them with --force"))
}

/// Refuses to write over a file that lacks our `signature`. `why` says what that is, or is not.
pub fn refuse_to_replace_other(path: &Path, signature: &str, why: &str) -> Result<(), Error> {
    let is_other = path.symlink_metadata().is_ok_and(|found| !found.is_file() || found.len() > 0)
        && !begins_with(path, signature);
    if is_other { Err(would_replace(path, why)) } else { Ok(()) }
}

pub fn would_replace(path: &Path, why: &str) -> Error {
    Error::input(format!("the results would replace {}, {why}", path.display()))
        .help("move it away, or choose another place for the results")
}
