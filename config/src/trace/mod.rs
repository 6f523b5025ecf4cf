//! Reads a trace into a [`Recording`] of what its sandboxes asked for.
//!
//! `source` gives a file's bytes. `table` turns the rows of CSV, JSON, Parquet or Arrow, however they
//! were saved, into exact values, and each file under `formats` says what one format's rows mean;
//! `agents` reads the documents and the spans that agent frameworks write. `collector` takes what they
//! find, `ordering` sorts the sandboxes, and `store` keeps them. Whatever grows with the rows is in
//! `spill`, on disk.

mod agents;
mod budget;
mod collector;
mod folder;
mod formats;
mod import;
mod json;
mod natural;
mod operations;
mod options;
mod ordering;
pub mod overview;
mod reading;
mod requests;
pub mod reshape;
mod selection;
pub mod served;
mod source;
mod spill;
pub mod stand_ins;
mod stats;
mod steps;
mod store;
mod table;
#[cfg(test)]
mod tests;
pub mod turns;
mod writing;

use std::collections::BTreeMap;
use std::sync::Arc;

use sandtable_model::recording::Recording;
use sandtable_model::units::Span;

pub use self::agents::Assumed;
pub use self::import::is_imported;
pub use self::options::{DateOrder, Format, Join, Options};
pub use self::overview::Overview;
pub use self::reading::{convert, describe, import, is_a_file, read};
pub use self::selection::{Condition, Window};
pub use self::source::{STANDARD_INPUT, Source, unpacked};
pub use self::spill::temporary_file;
pub use self::stats::Stats;
pub use self::writing::{
    COMMAND_COLUMNS, Cells, LIST_HEADER, OPERATIONS_HEADER, OperationRow, STEP_COLUMNS,
    names_identify, write_parquet,
};
use crate::error::Error;
use sandtable_metrics::words;

/// The workload of a row that names none.
const DEFAULT_WORKLOAD: &str = "trace";

/// The refusal of a trace with `count` workloads, where `work` takes at most `most`.
pub fn too_many_workloads(count: usize, most: usize, work: &str) -> Error {
    let [count, most] = [count, most].map(|it| words::count(it as u64));
    Error::input(format!("the trace has {count} workloads, over the limit of {most} for {work}"))
        .help(
            "take all sandboxes as one workload with `--columns workload=`, or name a column with \
         fewer values, as in `--columns workload=team`",
        )
}

/// A trace that has been read. It has at least one sandbox.
#[derive(Clone, Debug)]
pub struct Trace {
    pub description: Description,
    pub sandboxes: Sandboxes,
}

/// What a trace is like, as it was observed.
#[derive(Clone, Debug)]
pub struct Description {
    /// The first arrival as the file gave it, in nanoseconds; for a date, since 1970.
    pub origin: i128,
    pub skipped_rows: u64,
    /// The workloads' names in order, or none if no row names one. Where only some rows do, the
    /// rest belong to `trace`, which is then listed too.
    pub workloads: Vec<String>,
    /// What the file does not record, and how it was read, in one sentence each.
    pub notes: Vec<String>,
    /// The figures that it lacks and that were assumed, in one sentence each.
    pub assumptions: Vec<String>,
    pub stats: Stats,
    pub overview: Overview,
}

/// What a trace's sandboxes asked for.
#[derive(Clone, Debug)]
pub struct Sandboxes {
    /// They are ordered by arrival, then by workload, then by name, then as in the file.
    pub whole: Arc<Recording>,
    /// For each workload, how long after the trace's first arrival its own comes, and its
    /// sandboxes, whose arrivals count from then. A trace that names no workload is all `trace`.
    pub parts: BTreeMap<String, (Span, Arc<Recording>)>,
    /// Whether a spreadsheet could take one of the names or commands for a formula.
    pub has_formulas: bool,
}

impl Description {
    /// Returns the trace's notes, and one that says how many rows were left out.
    pub fn remarks(&self, path: &std::path::Path) -> Vec<String> {
        let skipped = self.skipped_rows;
        let skipped =
            (skipped > 0).then(|| format!("left out {skipped} of the rows of {}", path.display()));
        self.notes.iter().cloned().chain(skipped).collect()
    }
}
