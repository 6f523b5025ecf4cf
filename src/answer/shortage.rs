//! What a sandbox lacked when it waited in the queue, or was turned away.

use sandtable_model::lifecycle::Reason;
use sandtable_model::scenario::supply::Pool;
use sandtable_model::scenario::{Scenario, Workload};
use sandtable_model::usage::Usage;

use crate::results::{GroupPeak, Results};
use crate::words;

/// A node group counts as full from this share on: the last bit of each node seldom fits anything.
pub const FULL: f64 = 0.95;

#[derive(Debug)]
pub enum Shortage<'a> {
    /// Room on the nodes, for the sandbox or for its pool's members.
    Room,
    NodeSize,
    /// At times every member that the pool may have was lent or resetting.
    PoolSize(&'a Pool),
    /// It was never all in use, but members took time to boot.
    PoolBoots(&'a Pool),
    /// Of one of these projects: those in the workload's line that have such a limit.
    Quota(Vec<&'a str>),
    RateLimit(Vec<&'a str>),
}

impl<'a> Shortage<'a> {
    /// That of the workload which waited longest, of those that are `in_scope`. `None` if none waited.
    pub fn of_waiting(
        model: &'a Scenario,
        results: &Results,
        in_scope: impl Fn(&str) -> bool,
    ) -> Option<Self> {
        let wait = |workload: &Workload| {
            let figures = &results.summary.workloads[&workload.name];
            let stranded = [Reason::NoCapacity, Reason::QueueTimeout]
                .iter()
                .any(|reason| figures.reasons.contains_key(reason));
            let is_stuck = figures.time_to_ready_s.count == 0 && figures.sandboxes.unfinished > 0;
            (stranded || is_stuck, figures.time_to_ready_s.max.unwrap_or(0.0))
        };
        let lacking = model.workloads.iter().zip(&results.lacked_a_node);
        let lacking = lacking.filter(|(workload, lacked)| **lacked && in_scope(&workload.name));
        let (workload, _) = lacking
            .map(|(workload, _)| (workload, wait(workload)))
            .max_by(|(_, a), (_, b)| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)))?;
        Some(Self::of_supply(model, results, workload))
    }

    pub fn of_rejection(
        model: &'a Scenario,
        results: &Results,
        workload: &Workload,
        reason: Reason,
    ) -> Self {
        let line = workload.options.project.iter().flat_map(|at| &model.projects[*at].line);
        let line = line.map(|at| &model.projects[*at]);
        match reason {
            Reason::TooLarge => Self::NodeSize,
            Reason::Quota => Self::Quota(
                line.filter(|it| it.quota != Usage::UNLIMITED).map(|it| &*it.name).collect(),
            ),
            Reason::RateLimit => {
                Self::RateLimit(line.filter(|it| it.rate.is_some()).map(|it| &*it.name).collect())
            }
            _ => Self::of_supply(model, results, workload),
        }
    }

    /// Says that pausing frees no reservation, if sandboxes were paused. The reservations that ran
    /// short are of memory, or else of CPU.
    pub fn of_pausing(model: &Scenario, results: &Results, of_memory: bool) -> Option<String> {
        results.summary.activity.pauses.as_ref().filter(|pauses| pauses.count > 0)?;
        let key = if of_memory { "memory_overcommit" } else { "cpu_overcommit" };
        let physical = model.nodes.iter().filter(|group| !group.is_rented);
        let physical: Option<f64> =
            physical.map(|group| Some(group.memory?.0 as f64 * f64::from(group.count))).sum();
        let resident = results.summary.memory.peak_bytes as f64;
        let room = physical.filter(|_| of_memory && resident > 0.0).map(|physical| {
            let [resident, physical] = [resident, physical].map(words::bytes);
            format!(
                " What is resident must still fit, and that peaked at {resident} of {physical}."
            )
        });
        Some(format!(
            "A paused sandbox keeps its reservation, so pausing admits no more unless the nodes \
             have a higher `{key}`.{}",
            room.unwrap_or_default()
        ))
    }

    /// Likewise, for the reservation that was tightest on a node group with this `peak`.
    pub fn of_pausing_at(peak: &GroupPeak, model: &Scenario, results: &Results) -> Option<String> {
        let tightest = peak.cpu.max(peak.memory);
        (tightest > 0.0 && tightest >= peak.sandboxes)
            .then(|| Self::of_pausing(model, results, peak.memory >= peak.cpu))?
    }

    /// Where the workload's sandboxes come from.
    fn of_supply(model: &'a Scenario, results: &Results, workload: &Workload) -> Self {
        let Some(pool) = workload.options.pool.map(|at| &model.pools[at]) else {
            return Self::Room;
        };
        match &results.summary.activity.pools[&pool.name] {
            figures if figures.peak_busy >= pool.size => Self::PoolSize(pool),
            figures if figures.lacked_a_node => Self::Room,
            _ => Self::PoolBoots(pool),
        }
    }
}
