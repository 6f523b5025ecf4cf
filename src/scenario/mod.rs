//! From scenario files to the model's types: layering, units, and errors that point at the line.

mod assumptions;
pub mod backlog;
mod bounds;
mod calibration;
mod cluster;
pub(crate) mod commands;
mod conduct;
mod distributions;
mod document;
mod events;
mod field;
mod gate;
mod goals;
pub(crate) mod hosts;
mod images;
mod jobs;
pub(crate) mod keys;
mod layers;
mod merge;
mod prices;
pub(crate) mod quantity;
mod replay;
mod resolve;
pub(crate) mod resources;
pub mod schema;
mod sources;
mod supply;
mod traces;
mod workloads;

use std::path::PathBuf;

use sandtable_model::units::Span;

pub(crate) use assumptions::Setting;
pub(crate) use calibration::Range;
pub(crate) use document::{dotted, quote};
pub(crate) use field::{Field, Fields};
pub(crate) use gate::Gate;
pub use layers::Layers;
pub(crate) use prices::Prices;

use crate::results::Goal;
use crate::trace::Source;
use document::{Entry, Table, Value};

/// A scenario that has been checked, and is ready to run. [`Layers`] makes one.
#[derive(Clone)]
pub struct Scenario {
    pub(crate) model: sandtable_model::scenario::Scenario,
    /// The figures leave out this much of the run's start.
    pub(crate) warmup: Span,
    pub(crate) goals: Vec<Goal>,
    pub(crate) gate: Gate,
    pub(crate) prices: Prices,
    /// For each backend, what its costs were measured on, if they were.
    pub(crate) calibrations: Vec<Option<Range>>,
    document: Table,
    /// The opening comment of its file.
    pub(crate) about: String,
    /// What the user should know of how it was read.
    pub(crate) notes: Vec<String>,
    /// The scenario files that it was read from.
    pub(crate) files: Vec<PathBuf>,
    converted: traces::Converted,
}

/// A scenario as a result folder holds it.
pub(crate) struct Resolved {
    pub text: String,
    /// The traces to copy beside it, each with the name that `text` knows it by.
    pub traces: Vec<(Source, String)>,
}

/// The version of the scenario format.
pub(crate) const FORMAT: u64 = 1;
/// The first line of a resolved scenario.
pub(crate) const HEADING: &str =
    "# Written by Sandtable, with every layer applied. `sim run` on it repeats the run.";
/// How the copies of a resolved scenario's traces are named.
pub(crate) const TRACE_COPY: &str = "replayed-";

impl Scenario {
    /// The scenario as one file that needs no other but its traces.
    pub(crate) fn resolved(&self) -> Resolved {
        let (document, traces) = self.portable_document();
        let about = self.about.lines().map(|line| format!("# {line}").trim_end().to_owned() + "\n");
        let text = format!(
            "{HEADING}\n{}format = {FORMAT}\n{}",
            about.collect::<String>(),
            document::print(&document)
        );
        Resolved { text, traces }
    }

    /// The same, with another seed.
    pub(crate) fn reseeded(&self, seed: u64) -> Self {
        let mut scenario = self.clone();
        scenario.model.seed = seed;
        if let Some(entry) = scenario.document.get_mut("seed") {
            entry.value = Value::Number(seed.to_string());
        }
        scenario
    }

    pub(crate) fn has_backends(&self) -> bool {
        self.document
            .get("backends")
            .and_then(Entry::table)
            .is_some_and(|backends| !backends.is_empty())
    }

    /// The document with each trace renamed to its copy, and those copies.
    fn portable_document(&self) -> (Table, Vec<(Source, String)>) {
        let (mut document, mut copies) = (self.document.clone(), Vec::new());
        let workloads =
            document.get_mut("workloads").and_then(Entry::table_mut).into_iter().flatten();
        for (name, keys) in workloads.filter_map(|(name, entry)| Some((name, entry.table_mut()?))) {
            if self.model.workloads.binary_search_by(|workload| workload.name.cmp(name)).is_err() {
                keys.retain(|key, _| !traces::KEYS.contains(&key.as_str()));
            }
            traces::point_at_copy(name, keys, &self.converted, &mut copies);
        }
        (document, copies)
    }
}

impl std::fmt::Debug for Scenario {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&document::print(&self.document))
    }
}

fn is_our_heading(comment: &str) -> bool {
    HEADING.strip_prefix('#') == Some(comment)
}
