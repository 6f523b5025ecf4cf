//! Recognises the files that an earlier run left in a folder, and backs up any that may hold edits.

use std::fs;
use std::path::Path;

use sandtable_config::run_folder::{HEADING, begins_with, holds_a_run};

use super::checksums::{self, Checksums};
use super::{
    COMPARISON, JOURNAL, PERFETTO, PLAN, REPORT, RUNS_HEADER, SANDBOXES, SCENARIO, SUMMARY, SWEEP,
    SWEEP_RUNS, SWEEP_TIDY, TIDY_HEADER, TIMELINE, TRACE,
};
use crate::error::Error;
use crate::results::Timeline;
use crate::scenario::TRACE_COPY;
use crate::trace::served::SERVED_HEADER;
use crate::trace::{LIST_HEADER, OPERATIONS_HEADER};

pub const CHANGED: &str = "which has changed since Sandtable wrote it";
const BLIND_SIGNATURE: &str = "\n  \"study\": \"blind\"";
const BACKUPS: &str = ".sandtable-backups";

/// Lists each file that Sandtable writes into a folder, with text that stands near its start.
const SIGNATURES: [(&str, &str); 16] = [
    (super::BLIND, BLIND_SIGNATURE),
    (SUMMARY, "\n  \"digest\": \""),
    (TIMELINE, Timeline::SIGNATURE),
    (REPORT, "<meta name=\"generator\" content=\"Sandtable"),
    (SCENARIO, HEADING),
    (SANDBOXES, LIST_HEADER),
    (TRACE, OPERATIONS_HEADER),
    (TRACE, SERVED_HEADER),
    (PERFETTO, super::perfetto::SIGNATURE),
    (PLAN, "\n  \"study\": \"plan\""),
    (SWEEP, "\n  \"study\": \"sweep\""),
    (super::VALIDATION, "\n  \"study\": \"validate\""),
    (COMPARISON, "\n  \"subject\": {"),
    (SWEEP_TIDY, TIDY_HEADER),
    (SWEEP_RUNS, RUNS_HEADER),
    (JOURNAL, sandtable_real::journal::SIGNATURE),
];

/// Any of these marks the folder of a run or a study.
pub const MAIN_FILES: [&str; 4] = [SUMMARY, JOURNAL, PLAN, SWEEP];

/// Lists the files of the run or study in a folder, changed or not. The summary comes first.
pub fn earlier_files(folder: &Path) -> Vec<String> {
    let Checksums { results, single, .. } = Checksums::read(folder);
    let mut names: Vec<String> = results.into_keys().collect();
    names.retain(|name| folder.join(name).symlink_metadata().is_ok());
    if names.is_empty() {
        names = recognised_files(folder);
        names.retain(|name| !single.contains_key(name));
    }
    names.sort_by_key(|name| name != SUMMARY);
    names
}

/// Lists the files that look like Sandtable's, in a folder that has no checksums.
fn recognised_files(folder: &Path) -> Vec<String> {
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

/// Returns whether a folder holds a run or a study, or what is left of one.
pub fn is_a_run(folder: &Path) -> bool {
    let mut signs = SIGNATURES.into_iter().filter(|(name, _)| MAIN_FILES.contains(name));
    signs.any(|(name, signature)| begins_with(&folder.join(name), signature)) || holds_a_run(folder)
}

/// Refuses to replace a real or a served run without `force`, because its seed cannot repeat it.
pub fn refuse_to_lose_a_real_run(path: &Path, force: bool) -> Result<(), Error> {
    let is_real = begins_with(&path.join(JOURNAL), sandtable_real::journal::SIGNATURE)
        || begins_with(&path.join(super::BLIND), BLIND_SIGNATURE);
    if force || !is_real && !is_served(path) {
        return Ok(());
    }
    let kind = if is_real { "real" } else { "served" };
    let error = Error::input(format!("{} holds the results of a {kind} run", path.display()));
    Err(error.help("choose another folder with --out, or replace them with --force"))
}

/// Moves the files of a served run, if the folder holds one, into a new numbered folder.
pub fn back_up_a_served_run(folder: &Path) -> Result<(), Error> {
    match is_served(folder) {
        true => move_away(folder, &earlier_files(folder), |_, place| {
            format!("moved the earlier run to {place}")
        }),
        false => Ok(()),
    }
}

/// Whether a folder holds a served run that was real, or in which a program asked for anything.
fn is_served(folder: &Path) -> bool {
    let has_rows =
        folder.join(TRACE).metadata().is_ok_and(|it| it.len() > SERVED_HEADER.len() as u64 + 1);
    (has_rows || folder.join(JOURNAL).exists())
        && begins_with(&folder.join(TRACE), SERVED_HEADER)
        && earlier_files(folder).iter().any(|it| it == TRACE)
}

pub fn has_same_bytes(one: &Path, other: &Path) -> bool {
    checksums::of_file(one).is_ok_and(|one| checksums::of_file(other).is_ok_and(|it| it == one))
}

/// Moves files that may hold someone's edits into a new numbered folder, and says so.
pub fn back_up(folder: &Path, names: &[String]) -> Result<(), Error> {
    move_away(folder, names, |names, place| {
        format!("kept the earlier {names} in {place}, in case of edits")
    })
}

/// Moves files into a new numbered folder. `note` says so, given their names and that folder's.
fn move_away(folder: &Path, names: &[String], note: fn(&str, &str) -> String) -> Result<(), Error> {
    if names.is_empty() {
        return Ok(());
    }
    let mut numbered = (1u64..).map(|number| folder.join(BACKUPS).join(number.to_string()));
    let place = numbered.find(|path| path.symlink_metadata().is_err()).unwrap_or_default();
    let unwritable = |cause| Error::unwritable(&place, &cause);
    fs::create_dir_all(&place).map_err(unwritable)?;
    for name in names {
        fs::rename(folder.join(name), place.join(name)).map_err(unwritable)?;
    }
    crate::notice::tell("note", &[note(&names.join(", "), &place.display().to_string())]);
    Ok(())
}

pub fn would_replace(path: &Path, why: &str) -> Error {
    Error::input(format!("the results would replace {}, {why}", path.display()))
        .help("move it away, or choose another place for the results")
}
