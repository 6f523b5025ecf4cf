//! The work of removing what a sandbox's commands have left, which its stop or its reset does.

use sandtable_model::action::{Action, OpId, Task};
use sandtable_model::scenario::Scenario;
use sandtable_model::slots::Slots;
use sandtable_model::units::Span;

use crate::costs::{COST_CPU, Lengths};

pub(crate) struct Cleanup {
    workloads: Vec<Span>,
    /// What each sandbox has to do. A pool's member does that of the request which leased it.
    owed: Slots<Span>,
}

impl Cleanup {
    /// Returns `None` if no workload leaves anything.
    pub fn new(scenario: &Scenario) -> Option<Box<Self>> {
        let workloads = Vec::from_iter(scenario.all_workloads().map(|it| it.resources.cleanup));
        workloads.iter().find(|work| **work > Span::ZERO)?;
        Some(Box::new(Self { workloads, owed: Slots::default() }))
    }

    #[inline(never)]
    pub fn charge(&mut self, id: OpId, Action { label, task }: Action, lengths: &mut Lengths) {
        let Some(sandbox) = id.sandbox() else { return };
        let work = self.workloads[label.workload.index()];
        match task {
            Task::Create { .. } | Task::Restore(_) => *self.owed.fresh(sandbox) = work,
            Task::Lease(member) => *self.owed.fresh(member) = work,
            Task::Stop | Task::Reset => {
                lengths[COST_CPU] += std::mem::take(self.owed.fresh(sandbox));
            }
            _ => {}
        }
    }
}
