//! From scenario files to the model's types: layering, units, and errors that point at the line.

mod arrivals;
mod assumptions;
mod autoscale;
mod backends;
pub mod backlog;
mod bounds;
pub mod commands;
pub mod declare;
pub mod document;
mod events;
mod gate;
mod goals;
mod hosted;
mod images;
mod inference;
mod jobs;
pub mod keys;
mod layers;
mod merge;
mod nodes;
mod phases;
pub mod policy;
mod prices;
mod print;
mod replay;
mod resolve;
mod scheduler;
mod serving;
pub mod sources;
mod supply;
#[cfg(test)]
mod tests;
mod traces;
mod workloads;

use std::path::PathBuf;

use sandtable_model::units::Span;

pub use crate::quantity;
pub use assumptions::{Setting, blind_overcommit};
pub use backends::{ModelError, Range};
pub use gate::Gate;
pub use layers::Layers;
pub use print::{dotted, quote};
pub use serving::{ImageName, Rule, Serving};
pub use sources::{Presets, read_text};

use crate::run_folder::HEADING;
use crate::trace::Source;
use document::{Entry, Table, Value};
use sandtable_metrics::{Goal, Prices, Summary};

/// A scenario that has been checked, and is ready to run. [`Layers`] makes one.
#[derive(Clone)]
pub struct Scenario {
    pub model: sandtable_model::scenario::Scenario,
    /// The figures leave out this much of the run's start.
    pub warmup: Span,
    /// Whether a run ends once no sandbox is still to become ready. Only a study sets this.
    pub only_starts: bool,
    pub goals: Vec<Goal>,
    pub gate: Gate,
    pub prices: Prices,
    pub serving: Serving,
    /// For each backend, what its costs were measured on, if they were.
    pub calibrations: Vec<Option<Range>>,
    document: Table,
    /// The opening comment of its file.
    pub about: String,
    /// What the user should know of how it was read.
    pub notes: Vec<String>,
    /// The scenario files that it was read from.
    pub files: Vec<PathBuf>,
    converted: traces::Converted,
}

/// A scenario as a result folder holds it.
pub struct Resolved {
    pub text: String,
    /// The traces to copy beside it, each with the name that `text` knows it by.
    pub traces: Vec<(Source, String)>,
}

/// The version of the scenario format.
pub const FORMAT: u64 = 1;
/// How the copies of a resolved scenario's traces are named.
pub const TRACE_COPY: &str = "replayed-";

/// Returns the JSON Schema of scenario files, with which editors complete and explain keys.
pub fn schema() -> serde_json::Value {
    declare::reference::schema::<resolve::ScenarioKeys>()
}

impl Scenario {
    /// The scenario as one file that needs no other but its traces.
    pub fn resolved(&self) -> Resolved {
        let (document, traces) = self.portable_document();
        Resolved { text: self.text_of(&document), traces }
    }

    fn text_of(&self, document: &Table) -> String {
        let about = self.about.lines().map(|line| format!("# {line}").trim_end().to_owned() + "\n");
        format!(
            "{HEADING}\n{}format = {FORMAT}\n{}",
            about.collect::<String>(),
            print::document(document)
        )
    }

    /// Returns this scenario with another seed.
    pub fn reseeded(&self, seed: u64) -> Self {
        let mut scenario = self.clone();
        scenario.model.seed = seed;
        if let Some(entry) = scenario.document.get_mut("seed") {
            entry.value = Value::Number(seed.to_string());
        }
        scenario
    }

    /// Returns this scenario on one node that has no limits. No event may name a node.
    pub fn without_nodes(&self) -> Self {
        let mut scenario = self.clone();
        scenario.document.remove("nodes");
        scenario.model.nodes = vec![nodes::ideal()];
        scenario.prices.each = vec![None];
        scenario.prices.missing.retain(|key| !key.starts_with("nodes."));
        scenario.prices.hosted.iter_mut().for_each(|hosted| hosted.alternatives.clear());
        scenario
    }

    /// Returns the names of the figures that a run has.
    pub fn figure_names(&self) -> std::collections::BTreeSet<String> {
        Summary::figure_names(&self.model, &self.prices)
    }

    /// Returns the keys that the scenario sets in one of its tables.
    pub fn keys_in(&self, table: &str) -> impl Iterator<Item = &str> {
        let keys = self.document.get(table).and_then(Entry::table);
        keys.into_iter().flat_map(|keys| keys.keys().map(String::as_str))
    }

    pub fn has_backends(&self) -> bool {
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
        f.write_str(&print::document(&self.document))
    }
}

fn is_our_heading(comment: &str) -> bool {
    HEADING.strip_prefix('#') == Some(comment)
}
