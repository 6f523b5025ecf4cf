//! What a node's other sandboxes add to a create. The launcher copies a file table that grows with
//! them, and the kernel walks lists that do.

use sandtable_model::action::Task;
use sandtable_model::ids::{NodeId, WorkloadId};
use sandtable_model::lifecycle::State;
use sandtable_model::scenario::{Backend, Scenario};
use sandtable_model::units::Span;

use crate::costs::{COST_CPU, COST_LAUNCH, Lengths};

pub(crate) struct Crowding {
    /// For each node, the sandboxes whose create has begun.
    begun: Vec<u64>,
    /// Whether each workload only borrows a pool's members.
    is_pooled: Vec<bool>,
}

impl Crowding {
    /// Returns `None` if no backend has such a cost.
    pub fn new(scenario: &Scenario) -> Option<Box<Self>> {
        scenario
            .backends
            .iter()
            .flat_map(Backend::on_each_host)
            .find(|it| it.crowding != [Span::ZERO; 2])?;
        let is_pooled = scenario.all_workloads().map(|it| it.options.pool.is_some()).collect();
        Some(Box::new(Self { begun: vec![0; scenario.node_count()], is_pooled }))
    }

    #[inline(never)]
    pub fn moved(&mut self, workload: WorkloadId, node: Option<NodeId>, from: State, to: State) {
        let counts = |state: State| u64::from(state.is_alive() && state != State::Admitted);
        if let Some(node) = node.filter(|_| !self.is_pooled[workload.index()]) {
            let begun = &mut self.begun[node.index()];
            *begun = (*begun + counts(to)).saturating_sub(counts(from));
        }
    }

    #[inline(never)]
    pub fn charge(&self, node: NodeId, backend: &Backend, task: Task, lengths: &mut Lengths) {
        if matches!(task, Task::Create { .. } | Task::Restore(_) | Task::Reset) {
            let others = self.begun[node.index()].saturating_sub(1);
            for (at, of_a_thousand) in [COST_LAUNCH, COST_CPU].into_iter().zip(backend.crowding) {
                lengths[at] += Span(of_a_thousand.0.saturating_mul(others) / 1000);
            }
        }
    }
}
