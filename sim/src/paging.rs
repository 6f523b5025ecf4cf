//! What it costs to touch memory for the first time, and to mount and read layers.

use sandtable_model::action::Task;
use sandtable_model::ids::{SandboxId, WorkloadId};
use sandtable_model::resources::{Bandwidth, ResourceDemand};
use sandtable_model::scenario::{Scenario, Workload};
use sandtable_model::slots::Slots;
use sandtable_model::units::{Bytes, Span};

use crate::costs::{COST_CPU, COST_WAIT, Lengths};

pub(crate) struct Paging {
    workloads: Vec<Option<PagingCosts>>,
    sandboxes: Slots<Sandbox>,
}

struct PagingCosts {
    touch: Option<Bandwidth>,
    read: Option<Bandwidth>,
    /// The bytes that a sandbox reads of all its layers.
    reads: Bytes,
    /// The CPU work and the wait of mounting all its layers.
    mounts: [Span; 2],
    keeps_scratch: bool,
}

#[derive(Clone, Copy, Default)]
struct Sandbox {
    needs: ResourceDemand,
    /// The most scratch memory that the sandbox has touched and kept.
    high_water: Bytes,
}

impl Paging {
    /// Returns `None` if the scenario has no such costs.
    pub fn new(scenario: &Scenario) -> Option<Box<Self>> {
        let costs = |workload: &Workload| {
            let backend = &scenario.backends[workload.backend.index()];
            let shapes = workload.resources.image.iter();
            let layers = shapes.len() as u64;
            let reads = shapes.map(|shape| scenario.store.layers[*shape as usize].read());
            let has_cost =
                backend.touch.or(backend.read).is_some() || backend.mount != [Span::ZERO; 2];
            (has_cost && workload.uses_resources(scenario)).then(|| PagingCosts {
                touch: backend.touch,
                read: backend.read,
                reads: reads.fold(Bytes::ZERO, |sum, read| sum + read),
                mounts: backend.mount.map(|each| Span(each.0.saturating_mul(layers))),
                keeps_scratch: backend.memory.high_water,
            })
        };
        let workloads: Vec<_> = scenario.all_workloads().map(costs).collect();
        let has_cost = workloads.iter().any(Option::is_some);
        has_cost.then(|| Box::new(Self { workloads, sandboxes: Slots::default() }))
    }

    pub fn attach(&mut self, id: SandboxId, needs: ResourceDemand) {
        *self.sandboxes.fresh(id) = Sandbox { needs, high_water: Bytes::ZERO };
    }

    /// Adds the costs of paging to the `lengths` of the stages of a sandbox's action.
    #[inline(never)]
    pub fn charge(
        &mut self,
        id: SandboxId,
        workload: WorkloadId,
        task: Task,
        lengths: &mut Lengths,
    ) {
        let Some(costs) = &self.workloads[workload.index()] else { return };
        let Sandbox { needs, high_water } = self.sandboxes.fresh(id);
        let (touched, read) = match task {
            Task::Create { .. } => {
                lengths[COST_CPU] += costs.mounts[0];
                lengths[COST_WAIT] += costs.mounts[1];
                (needs.resident, Bytes::ZERO)
            }
            // The layers are mounted already. A fork's child gets its memory from its parent.
            Task::Restore(None) | Task::Lease(_) | Task::Reset => (needs.resident, Bytes::ZERO),
            Task::Exec(spec) => {
                let fresh = spec.portion.scratch - *high_water;
                if costs.keeps_scratch {
                    *high_water += fresh;
                }
                (spec.portion.length(needs.growth) + fresh, spec.portion.length(costs.reads))
            }
            _ => return,
        };
        lengths[COST_CPU] += at(costs.touch, touched) + at(costs.read, read);
    }
}

fn at(speed: Option<Bandwidth>, bytes: Bytes) -> Span {
    Span(speed.map_or(0.0, |speed| bytes.0 as f64 / speed * 1e9).round() as u64)
}
