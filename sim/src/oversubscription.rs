//! What a command loses beyond its even share while a node has more runnable threads than cores.
//!
//! It waits for the others' turns before its first, it refills the caches at each later one, and the
//! host's own work takes turns too. The last two depend on how crowded the whole of its run was. They
//! are therefore added as its own work ends, which costs one more event.

use sandtable_model::logarithm::ln;
use sandtable_model::scenario::{Backend, Refill, Scenario};
use sandtable_model::units::{Bytes, Span, Time};

use crate::costs::{COMMAND_CPU, COST_DISPATCH, Lengths, depend_on_crowd};
use crate::cpu::Cpu;

pub(crate) struct Oversubscription {
    /// By the number of each action.
    actions: Vec<Action>,
}

#[derive(Clone, Copy, Default)]
struct Action {
    /// The part of its wait for dispatch that it pays once for each thread on a core.
    turn: Span,
    /// The shares of its work that `background` adds, and that each doubling of the threads does.
    background: f64,
    refill: f64,
    /// When the work that it is doing began, and [`Cpu::waited`] at that time.
    since: Time,
    waited: u128,
    /// Whether it is doing work that was added, to which nothing is added again.
    is_charged: bool,
}

/// Makes an action's wait for dispatch that of one thread on a core, and returns the part of it that
/// grows with them. No command falls behind by more than all its work.
pub(crate) fn turn(backend: &Backend, lengths: &mut Lengths) -> Span {
    let (dispatch, lag) = (lengths[COST_DISPATCH], backend.lag.min(lengths[COMMAND_CPU]));
    let each = backend.dispatch_at.map(|threads| Span((dispatch.0 as f64 / threads) as u64));
    lengths[COST_DISPATCH] = each.unwrap_or(dispatch) + lag;
    each.unwrap_or_default() + lag
}

impl Oversubscription {
    /// Returns `None` if no backend has such costs.
    pub fn new(scenario: &Scenario) -> Option<Box<Self>> {
        depend_on_crowd(scenario).then(|| Box::new(Self { actions: Vec::new() }))
    }

    #[inline(never)]
    pub fn begin(
        &mut self,
        number: u32,
        backend: &Backend,
        (turn, scratch): (Span, Bytes),
        cpu: &Cpu,
        now: Time,
    ) {
        let refill = backend.refill.map(|Refill { by, memory }| {
            if scratch < memory { by * scratch.0 as f64 / memory.0 as f64 } else { by }
        });
        self.actions.resize(self.actions.len().max(number as usize + 1), Action::default());
        self.actions[number as usize] = Action {
            turn,
            background: backend.background / (1.0 - backend.background),
            refill: refill.unwrap_or(0.0),
            since: now,
            waited: cpu.waited(now),
            is_charged: false,
        };
    }

    /// Returns what the threads on busy cores add to an action's wait for dispatch. They run
    /// meanwhile, so the node loses nothing.
    pub fn further_turns(&self, number: u32, cpu: &Cpu) -> Span {
        let waiting = (cpu.runnable() + 1).saturating_sub(cpu.cores());
        Span(self.actions[number as usize].turn.0.saturating_mul(waiting) / cpu.cores())
    }

    /// Returns what is added to the `work` that a command has just done.
    pub fn charge(&mut self, number: u32, work: Span, cpu: &Cpu, now: Time) -> Span {
        let action = &mut self.actions[number as usize];
        let (elapsed, waited) = (now - action.since, cpu.waited(now) - action.waited);
        let waiting = if action.is_charged { 0.0 } else { waited as f64 / elapsed.0.max(1) as f64 };
        let doublings = ln(1.0 + waiting / cpu.cores() as f64) / std::f64::consts::LN_2;
        // With under one thread waiting on average, a core was free for a part of the time.
        let share = action.background * waiting.min(1.0) + action.refill * doublings;
        let more =
            if waiting > 0.0 { Span((work.0 as f64 * share + 0.5) as u64) } else { Span::ZERO };
        let is_charged = more > Span::ZERO;
        *action = Action { since: now, waited: cpu.waited(now), is_charged, ..*action };
        more
    }
}
