//! What a command loses beyond its even share while a node has more runnable threads than cores.
//!
//! It waits for the others' turns before its first, it refills the caches at each later one, and the
//! host's own work takes turns too. The last two grow with the service that it has on crowded cores.
//! They are therefore added as its own work ends, which costs one more event.

use sandtable_model::ids::{NodeId, WorkloadId};
use sandtable_model::scenario::{Backend, Refill, Scenario};
use sandtable_model::units::{Bytes, Span};

use crate::costs::{COMMAND_CPU, COST_DISPATCH, Lengths, depend_on_crowd};
use crate::cpu::{Cpu, CrowdedService};

pub(crate) struct Oversubscription {
    /// By the number of each action.
    actions: Vec<Action>,
    /// The share of its scratch memory that each workload's command holds on average.
    held: Vec<f64>,
    /// The threads on each node that are doing the work of a backend's cost.
    paying: Vec<u64>,
}

#[derive(Clone, Copy, Default)]
struct Action {
    /// The part of its wait for dispatch that it pays once for each thread on a core.
    turn: Span,
    /// The shares of its work that `background` adds, and that each doubling of the threads does.
    background: f64,
    refill: f64,
    /// Its node's count when it last began to run.
    began: CrowdedService,
    /// The service that each of its threads is due to add, in nanoseconds.
    owed: f64,
    /// Whether it is doing work that was added, to which nothing is added again.
    is_charged: bool,
}

impl Oversubscription {
    /// Returns `None` if no backend has such costs.
    pub fn new(scenario: &Scenario) -> Option<Box<Self>> {
        depend_on_crowd(scenario).then(|| {
            let held = scenario.all_workloads().map(|it| 1.0 - it.resources.ramp / 2.0).collect();
            Box::new(Self { actions: Vec::new(), held, paying: vec![0; scenario.node_count()] })
        })
    }

    /// Makes an action's wait for dispatch that of one thread on a core, and returns the part of it
    /// that grows with them. No command falls behind by more than all its work.
    pub fn turn(backend: &Backend, lengths: &mut Lengths) -> Span {
        let (dispatch, lag) = (lengths[COST_DISPATCH], backend.lag.min(lengths[COMMAND_CPU]));
        let each = backend.dispatch_at.map(|threads| Span((dispatch.0 as f64 / threads) as u64));
        lengths[COST_DISPATCH] = each.unwrap_or(dispatch) + lag;
        each.unwrap_or_default() + lag
    }

    #[inline(never)]
    pub fn begin(
        &mut self,
        number: u32,
        (workload, backend): (WorkloadId, &Backend),
        turn: Span,
        scratch: Bytes,
    ) {
        let held = scratch.0 as f64 * self.held[workload.index()];
        let refill = backend.refill.map_or(0.0, |Refill { by, memory: Bytes(memory) }| {
            if held < memory as f64 { by * held / memory as f64 } else { by }
        });
        let background = backend.background / (1.0 - backend.background);
        self.actions.resize(self.actions.len().max(number as usize + 1), Action::default());
        self.actions[number as usize] = Action { turn, background, refill, ..Action::default() };
    }

    /// Returns what the threads on a node with no idle core add to an action's wait for dispatch.
    /// They run meanwhile, so the node loses nothing. Other costs sleep and wake as often as this
    /// one, and so gain nothing on it.
    pub fn further_turns(&self, number: u32, node: NodeId, cpu: &Cpu) -> Span {
        let waiting = (cpu.runnable() - self.paying[node.index()] + 1).saturating_sub(cpu.busy());
        Span(self.actions[number as usize].turn.0.saturating_mul(waiting) / cpu.busy().max(1))
    }

    pub fn paying(&mut self, node: NodeId) -> &mut u64 {
        &mut self.paying[node.index()]
    }

    /// Notes that a command begins to run, and returns whether it owes work from before a pause.
    pub fn runs(&mut self, number: u32, count: CrowdedService) -> bool {
        let action = &mut self.actions[number as usize];
        action.began = count;
        action.owed > 0.0 || action.is_charged
    }

    /// Notes that a command has run until now.
    pub fn ran(&mut self, number: u32, count: CrowdedService) {
        let action = &mut self.actions[number as usize];
        let [plain, by_doublings] = count.since(std::mem::replace(&mut action.began, count));
        if !action.is_charged {
            action.owed += action.background * plain + action.refill * by_doublings;
        }
    }

    /// Returns the service that each thread of a command adds, now that it has done its work.
    pub fn charge(&mut self, number: u32) -> Span {
        let action = &mut self.actions[number as usize];
        let more = Span((std::mem::take(&mut action.owed) + 0.5) as u64);
        action.is_charged = more > Span::ZERO;
        more
    }
}
