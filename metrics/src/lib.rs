//! From a run's facts to its figures. Everything is streamed, so memory does not grow with the run.

mod account;
mod activity;
mod balance;
mod figures;
mod goals;
mod histogram;
mod prices;
mod readiness;
mod recorder;
mod stocks;
mod stuck;
mod summary;
mod tally;
mod timeline;
mod utilisation;
mod warnings;
pub mod words;

use sandtable_model::node_group::NodeGroup;
use sandtable_model::scenario::Scenario;

pub use activity::{Activity, Job, StepParts};
pub use balance::{GroupPeak, Peak};
pub use figures::{Better, Figure, Unit, figure_in_words};
pub use goals::{Goal, Relation, Verdict};
pub use prices::{Prices, Terms};
pub use readiness::{Cause, Parts, Readiness};
pub use recorder::Recorder;
pub use stocks::Traffic;
pub use summary::Summary;
pub use summary::{Cost, Figures, HostFigures, Percentiles, Real};
pub use tally::{Spread, Tally};
pub use timeline::{Census, Row, Timeline};
pub use warnings::Warning;

/// All that a run leaves: its summary, and the detail behind it that a report draws.
pub struct Results {
    pub summary: Summary,
    pub timeline: Timeline,
    pub readiness: Readiness,
    pub peak: Peak,
    /// For each workload, whether a sandbox of it waited for a node or was turned away for lack of one.
    pub lacked_a_node: Vec<bool>,
    /// How many were queued, awaiting a start slot and being created when the clock stopped.
    pub cut_off: [u64; 3],
    /// Commands that were issued and never finished.
    pub abandoned: u64,
    pub time_to_ready: Tally,
    pub time_to_first_result: Tally,
    pub exec: Tally,
    pub exec_slowdown: Tally,
    /// For each event, when it was in force, in seconds.
    pub episodes: Vec<Vec<[f64; 2]>>,
}

impl Results {
    /// The node groups with their peaks.
    pub fn fullest_first<'a>(&self, model: &'a Scenario) -> Vec<(&'a NodeGroup, GroupPeak)> {
        let mut groups: Vec<_> = model.nodes.iter().zip(self.peak.groups.iter().copied()).collect();
        groups.sort_by(|a, b| b.1.tightest().1.total_cmp(&a.1.tightest().1));
        groups
    }

    /// Likewise, but only those that the sandboxes which lacked a node could have used.
    pub fn lacking_groups<'a>(&self, model: &'a Scenario) -> Vec<(&'a NodeGroup, GroupPeak)> {
        let lacking =
            model.workloads.iter().zip(&self.lacked_a_node).filter(|(_, lacked)| **lacked);
        let backends: std::collections::BTreeSet<_> =
            lacking.map(|(workload, _)| workload.backend).collect();
        let mut groups = self.fullest_first(model);
        groups.retain(|(group, _)| {
            backends.is_empty() || backends.iter().any(|backend| group.runs(*backend))
        });
        groups
    }
}
