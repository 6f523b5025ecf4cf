//! Time slices, as a lead or a lag on even sharing.
//!
//! A kernel runs threads in turn, so each is up to a slice ahead of its even share or behind it, and
//! on a node those lags add up to nothing. A task that meets crowded cores therefore needs a little
//! more or less service than its work. That costs no event, however long the task is. Only a
//! command's own work lags: a backend's costs have their waits for a turn in `dispatch`.

use sandtable_model::ids::{NodeId, WorkloadId};
use sandtable_model::random::Stream;
use sandtable_model::scenario::{Backend, Scenario};
use sandtable_model::units::Span;

use crate::costs::Costs;

pub(crate) struct Slices {
    stream: Stream,
    nodes: Vec<Node>,
}

struct Node {
    slice: Span,
    /// The sum of all lags so far, in nanoseconds. Each new one brings it back within a slice.
    balance: i64,
    tasks: u64,
}

impl Slices {
    /// Returns `None` if no backend has a slice. A node has the longest of those that run on it.
    pub fn new(scenario: &Scenario, costs: &Costs) -> Option<Box<Self>> {
        scenario
            .backends
            .iter()
            .flat_map(Backend::on_each_host)
            .find(|it| it.slice > Span::ZERO)?;
        let mut kinds: Vec<_> = (0..).map(WorkloadId).zip(scenario.all_workloads()).collect();
        kinds.sort_by_key(|(_, workload)| workload.backend);
        kinds.dedup_by_key(|(_, workload)| workload.backend);
        let nodes = (0..).map(NodeId).zip(scenario.each_node()).map(|(node, group)| {
            let here = kinds.iter().filter(|(_, workload)| group.runs(workload.backend));
            let slice =
                here.map(|(id, _)| costs.backend(*id, node).slice).max().unwrap_or_default();
            Node { slice, balance: slice.0 as i64 / 2, tasks: 0 }
        });
        let stream = Stream::named(scenario.seed, &["slices"]);
        Some(Box::new(Self { stream, nodes: nodes.collect() }))
    }

    /// Returns the nanoseconds of service that a task needs on a crowded node beyond its work. That is
    /// the difference of two even draws from a slice, whose deviation is a slice over √6.
    #[inline(never)]
    pub fn lag(&mut self, id: NodeId, work: Span) -> i64 {
        let node = &mut self.nodes[id.index()];
        node.tasks += 1;
        let share = self.stream.child(id.0.into()).child(node.tasks).share();
        let most_lead = node.slice.min(work - Span(1)).0 as i64;
        let lag = ((share * node.slice.0 as f64) as i64 - node.balance).max(-most_lead);
        node.balance += lag;
        lag
    }

    /// Notes that a task has had to give up this much of its lead, and returns that.
    pub fn give_back(&mut self, id: NodeId, work: Span) -> Span {
        self.nodes[id.index()].balance += work.0 as i64;
        work
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lags_add_up_to_less_than_a_slice_and_have_a_triangles_spread() {
        let (slice, work, count) = (6_000.0, Span(50_000), 20_000);
        let nodes = vec![Node { slice: Span(slice as u64), balance: 0, tasks: 0 }];
        let mut slices = Slices { stream: Stream::named(1, &[]), nodes };
        let lag = |_| slices.lag(NodeId(0), work) as f64;
        let lags: Vec<_> = (0..count).map(lag).collect();
        assert!((0.0..slice).contains(&lags.iter().sum::<f64>()));
        let variance = lags.iter().map(|lag| lag * lag).sum::<f64>() / f64::from(count);
        assert!((variance / (slice * slice / 6.0) - 1.0).abs() < 0.03, "{variance}");
    }
}
