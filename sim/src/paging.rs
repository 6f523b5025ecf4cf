//! What it costs to touch memory for the first time, and to mount and read layers.

use sandtable_model::clients::Script;
use sandtable_model::edge::{Action, SandboxId, Task};
use sandtable_model::resources::Bandwidth;
use sandtable_model::scenario::{Scenario, Workload};
use sandtable_model::units::{Bytes, Span};

use crate::costs::{COST_CPU, COST_WAIT, Lengths};

pub(crate) struct Paging {
    workloads: Vec<Option<Prices>>,
    /// By slot.
    sandboxes: Vec<Sandbox>,
}

struct Prices {
    script: Script,
    touch: Option<Bandwidth>,
    read: Option<Bandwidth>,
    /// What a sandbox reads of all its layers.
    reads: Bytes,
    /// The CPU work and the wait of mounting them all.
    mounts: [Span; 2],
    keeps_scratch: bool,
}

#[derive(Clone, Copy, Default)]
struct Sandbox {
    commands: u64,
    growth: Bytes,
    /// The scratch that it has touched and kept.
    high_water: Bytes,
}

impl Paging {
    /// `None` if nothing would ever be paid.
    pub fn new(scenario: &Scenario) -> Option<Box<Self>> {
        let is_priced = |workload: &Workload| {
            let backend = &scenario.backends[workload.backend.index()];
            (backend.touch.or(backend.read).is_some() || backend.mount != [Span::ZERO; 2])
                && workload.has_appetite(scenario)
        };
        let prices = |(workload, script): (&Workload, Script)| {
            let backend = &scenario.backends[workload.backend.index()];
            let shapes = workload.appetite.image.iter();
            let layers = shapes.len() as u64;
            let reads = shapes.map(|shape| scenario.store.layers[*shape as usize].read());
            is_priced(workload).then(|| Prices {
                script,
                touch: backend.touch,
                read: backend.read,
                reads: reads.fold(Bytes::ZERO, |sum, read| sum + read),
                mounts: backend.mount.map(|each| Span(each.0.saturating_mul(layers))),
                keeps_scratch: backend.memory.high_water,
            })
        };
        scenario.all_workloads().any(is_priced).then(|| {
            let workloads = scenario.all_workloads().zip(Script::all(scenario)).map(prices);
            Box::new(Self { workloads: workloads.collect(), sandboxes: Vec::new() })
        })
    }

    /// Adds to the `lengths` of the action's stages.
    #[inline(never)]
    pub fn charge(&mut self, id: SandboxId, action: Action, lengths: &mut Lengths) {
        let Some(prices) = &self.workloads[action.workload.index()] else { return };
        let slot = id.slot as usize;
        self.sandboxes.resize(self.sandboxes.len().max(slot + 1), Sandbox::default());
        let (sandbox, script) = (&mut self.sandboxes[slot], &prices.script);
        let (touched, read) = match action.task {
            Task::Create { .. } | Task::Restore { .. } | Task::Lease { .. } => {
                let (needs, commands) = (script.needs(action.index), script.portions(action.index));
                *sandbox = Sandbox { commands, growth: needs.growth, high_water: Bytes::ZERO };
                match action.task {
                    Task::Create { .. } => {}
                    // Its layers are mounted. What it has resident is new to a member, and not to a child.
                    Task::Restore { fork: Some(_), .. } => return,
                    _ => return lengths[COST_CPU] += at(prices.touch, needs.resident),
                }
                lengths[COST_CPU] += prices.mounts[0];
                lengths[COST_WAIT] += prices.mounts[1];
                (needs.resident, Bytes::ZERO)
            }
            Task::Reset => (script.needs(action.index).resident, Bytes::ZERO),
            Task::Exec { step, .. } => {
                let portion = script.portion(action.index, step, sandbox.commands);
                let fresh = Bytes(portion.scratch.0.saturating_sub(sandbox.high_water.0));
                if prices.keeps_scratch {
                    sandbox.high_water += fresh;
                }
                (portion.length(sandbox.growth) + fresh, portion.length(prices.reads))
            }
            _ => return,
        };
        lengths[COST_CPU] += at(prices.touch, touched) + at(prices.read, read);
    }
}

fn at(speed: Option<Bandwidth>, bytes: Bytes) -> Span {
    Span(speed.map_or(0.0, |speed| bytes.0 as f64 / speed * 1e9).round() as u64)
}
