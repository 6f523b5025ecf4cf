//! Everything that a finished run leaves in memory.

use sandtable_model::node_group::NodeGroup;
use sandtable_model::scenario::Scenario;

use crate::balance::{GroupPeak, Peak};
use crate::readiness::Readiness;
use crate::summary::Summary;
use crate::tally::Tally;
use crate::timeline::Timeline;

/// A run's summary, and the detail behind it that a report draws.
pub struct Results {
    pub summary: Summary,
    pub timeline: Timeline,
    pub readiness: Readiness,
    pub peak: Peak,
    /// For each workload, whether a sandbox of it waited for a node or was turned away for lack of one.
    pub lacked_a_node: Vec<bool>,
    /// How many sandboxes were queued, awaiting a start slot and being created as the run ended.
    pub cut_off: [u64; 3],
    /// Commands that were issued and never finished.
    pub abandoned: u64,
    pub time_to_ready: Tally,
    pub time_to_first_result: Tally,
    pub exec: Tally,
    pub exec_slowdown: Tally,
    /// For each event, when it was in force, in seconds.
    pub event_windows: Vec<Vec<[f64; 2]>>,
}

impl Results {
    /// Returns the node groups with their peaks, the fullest first.
    pub fn fullest_first<'a>(&self, model: &'a Scenario) -> Vec<(&'a NodeGroup, GroupPeak)> {
        let mut groups: Vec<_> = model.nodes.iter().zip(self.peak.groups.iter().copied()).collect();
        groups.sort_by(|a, b| b.1.tightest().1.total_cmp(&a.1.tightest().1));
        groups
    }

    /// Returns the node groups that the sandboxes which lacked a node could have used, fullest first.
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
