//! What it costs to touch memory for the first time and to free it, and to mount, read and copy layers.

use sandtable_model::action::Task;
use sandtable_model::ids::{SandboxId, WorkloadId};
use sandtable_model::resources::{Bandwidth, ResourceDemand};
use sandtable_model::scenario::{Backend, Scenario, Workload};
use sandtable_model::slots::Slots;
use sandtable_model::units::{Bytes, Span};

use crate::costs::{COST_CPU, COST_WAIT, Lengths};

pub(crate) struct Paging {
    workloads: Vec<Option<PagingCosts>>,
    sandboxes: Slots<Sandbox>,
}

struct PagingCosts {
    /// The bytes that a sandbox reads of all its layers.
    reads: Bytes,
    layers: u64,
    keeps_scratch: bool,
}

#[derive(Clone, Copy, Default)]
struct Sandbox {
    needs: ResourceDemand,
    /// The most scratch memory that the sandbox has touched and kept.
    high_water: Bytes,
    /// All that it has touched and kept.
    held: Bytes,
}

impl Paging {
    /// Returns `None` if the scenario has no such costs.
    pub fn new(scenario: &Scenario) -> Option<Box<Self>> {
        let costs = |workload: &Workload| {
            let backend = &scenario.backends[workload.backend.index()];
            let shapes = workload.resources.image.iter();
            let layers = shapes.len() as u64;
            let reads = shapes.map(|shape| scenario.store.layers[*shape as usize].read());
            let has_cost = backend.on_each_host().any(|it| {
                it.touch.or(it.read).or(it.free).is_some() || it.mount != [Span::ZERO; 2]
            });
            (has_cost && workload.uses_resources(scenario)).then(|| PagingCosts {
                reads: reads.fold(Bytes::ZERO, |sum, read| sum + read),
                layers,
                keeps_scratch: backend.memory.high_water,
            })
        };
        let workloads: Vec<_> = scenario.all_workloads().map(costs).collect();
        let has_cost = workloads.iter().any(Option::is_some);
        has_cost.then(|| Box::new(Self { workloads, sandboxes: Slots::default() }))
    }

    pub fn attach(&mut self, id: SandboxId, needs: ResourceDemand) {
        *self.sandboxes.fresh(id) = Sandbox { needs, ..Sandbox::default() };
    }

    /// Adds the costs of paging to the `lengths` of the stages of a sandbox's action.
    #[inline(never)]
    pub fn charge(
        &mut self,
        id: SandboxId,
        (workload, backend): (WorkloadId, &Backend),
        task: Task,
        lengths: &mut Lengths,
    ) {
        let Some(costs) = &self.workloads[workload.index()] else { return };
        let (Sandbox { needs, high_water, held }, none) = (self.sandboxes.fresh(id), Bytes::ZERO);
        let (touched, read, freed) = match task {
            Task::Create { .. } => {
                let [cpu, wait] = backend.mount.map(|it| Span(it.0.saturating_mul(costs.layers)));
                lengths[COST_CPU] += cpu;
                lengths[COST_WAIT] += wait;
                (needs.resident, none, none)
            }
            // The layers are mounted already. A fork's child gets its memory from its parent.
            Task::Restore(None) | Task::Lease(_) => (needs.resident, none, none),
            Task::Reset => (needs.resident, none, *held),
            Task::Exec(spec) => {
                let fresh = spec.portion.scratch - *high_water;
                let kept = if costs.keeps_scratch { fresh } else { none };
                *high_water += kept;
                let touched = spec.portion.length(needs.growth) + fresh;
                (touched, spec.portion.length(costs.reads), fresh - kept)
            }
            Task::Stop => (none, none, *held),
            _ => return,
        };
        *held = *held + touched - freed;
        lengths[COST_CPU] +=
            at(backend.touch, touched) + at(backend.read, read) + at(backend.free, freed);
    }
}

/// Returns the CPU work of going through `bytes` at a speed. With no speed there is none.
pub(crate) fn at(speed: Option<Bandwidth>, bytes: Bytes) -> Span {
    Span(speed.map_or(0.0, |speed| bytes.0 as f64 / speed * 1e9).round() as u64)
}
