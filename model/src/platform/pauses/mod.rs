//! Pauses, of a workload that is preempted or of a sandbox that is idle.
//!
//! ```text
//! Awake ─► Pausing ─► Kept ────────────────────────────────► Resuming ─► Awake
//!             └─────► SwappingOut ─► Swapped ─► SwappingIn ─────┘
//! ```
//!
//! A step that has begun is finished before the sandbox turns round.

mod clocks;

use rustc_hash::FxHashMap;

use super::{Notice, Platform, Slots};
use crate::edge::{Completion, OpId, OpKind, SandboxId, Task, Timer, TimerKind, Way, World};
use crate::incidents::Effect;
use crate::lifecycle::{Reason, State};
use crate::model::Turn;
use crate::scenario::{Scenario, WorkloadId};
use crate::units::{Bytes, Span, Time};
use clocks::Stint;

pub(super) struct Pauses {
    is_used: bool,
    /// For each workload, how many incidents pause it, and how many of those swap.
    preemptions: Vec<[u32; 2]>,
    sandboxes: Slots<Pause>,
    /// Whose each swap is. Only ever looked up.
    swaps: FxHashMap<SandboxId, SandboxId>,
    /// A sandbox whose command was asked for this much earlier than it could be issued.
    woken: Option<(SandboxId, Time)>,
}

#[derive(Default)]
struct Pause {
    step: Step,
    was_running: bool,
    /// Why it is to be paused.
    is_preempted: bool,
    is_idle: bool,
    swaps: bool,
    /// Since when its clocks stand still.
    frozen: Option<Time>,
    /// When it turned round, and when its client asked for the command that woke it.
    turned: Time,
    asked: Option<Time>,
    /// By how much its client's timer, and its ttl, will come too early.
    debts: [Span; 2],
    /// How long its clocks stood still since it last went between ready and running.
    stood_still: (Stint, Span),
    is_watched: bool,
    kept: Vec<Kept>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Step {
    #[default]
    Awake,
    Pausing {
        swap: bool,
    },
    Kept,
    SwappingOut(Bytes),
    Swapped(Bytes),
    SwappingIn,
    Resuming,
}

/// What came for a sandbox while it was paused.
enum Kept {
    Timer(Timer, Time),
    Answer(Completion),
    Command(Task),
    Notice(Notice),
}

impl Pauses {
    pub fn new(scenario: &Scenario) -> Self {
        Self {
            is_used: scenario
                .workloads
                .iter()
                .any(|workload| workload.conduct.pause_idle.is_some())
                || scenario
                    .incidents
                    .iter()
                    .any(|incident| matches!(incident.effect, Effect::Pause { .. })),
            preemptions: vec![[0; 2]; scenario.workloads.len()],
            sandboxes: Slots::default(),
            swaps: FxHashMap::default(),
            woken: None,
        }
    }

    #[inline]
    pub fn arrived(&mut self, id: SandboxId) {
        if self.is_used {
            *self.sandboxes.fresh(id) = Pause::default();
        }
    }

    pub fn keep_answer(&mut self, completion: Completion) {
        let answer = Completion { work: Span::ZERO, ..completion };
        self.sandboxes[completion.op.sandbox].kept.push(Kept::Answer(answer));
    }

    /// Its bytes have come, and it may begin once its sandbox is back.
    pub fn keep_command(&mut self, id: SandboxId, task: Task) {
        self.sandboxes[id].kept.push(Kept::Command(task));
    }

    pub fn state_before(&self, id: SandboxId) -> State {
        if self.sandboxes[id].was_running { State::Running } else { State::Ready }
    }
}

impl<S: Default> Platform<S> {
    /// Begins or ends one preemption of a workload, and returns whether it is paused now.
    pub fn preempt(
        &mut self,
        workload: WorkloadId,
        swap: bool,
        is_on: bool,
        turn: &mut Turn<'_, impl World>,
    ) -> bool {
        let counts = &mut self.pauses.preemptions[workload.index()];
        for count in &mut counts[..1 + usize::from(swap)] {
            *count = if is_on { *count + 1 } else { *count - 1 };
        }
        let is_paused = counts[0] > 0;
        for id in self.ids(|own, _| own == workload) {
            if matches!(self.state(id), State::Ready | State::Running | State::Paused) {
                self.follow_workload(id, turn);
            }
        }
        is_paused
    }

    /// Keeps a timer set for a ready sandbox's `pause_idle`.
    pub fn watch_for_pause(&mut self, id: SandboxId, turn: &mut Turn<'_, impl World>) {
        if self.state(id) == State::Ready
            && let Some(rule) = self.conduct(id).pause_idle
            && !std::mem::replace(&mut self.pauses.sandboxes[id].is_watched, true)
        {
            let at = turn.now.max(self.active_since(id) + rule.after);
            turn.world.wake(at, Timer { kind: TimerKind::PauseIdle, sandbox: id });
        }
    }

    pub fn pause_if_idle(&mut self, id: SandboxId, turn: &mut Turn<'_, impl World>) {
        let Some(rule) = self.serves(id).then(|| self.conduct(id).pause_idle).flatten() else {
            return;
        };
        let is_due =
            self.state(id) == State::Ready && self.active_since(id) + rule.after <= turn.now;
        let pause = &mut self.pauses.sandboxes[id];
        pause.is_watched = false;
        if is_due && pause.asked.is_none() {
            (pause.is_idle, pause.swaps) = (true, rule.swap);
            self.steer(id, turn);
        } else if !is_due {
            self.watch_for_pause(id, turn);
        }
    }

    /// For a sandbox that has just become ready: a preemption catches it before its client does.
    pub(super) fn tell_unless_paused(
        &mut self,
        id: SandboxId,
        notice: Notice,
        turn: &mut Turn<'_, impl World>,
    ) {
        if self.state(id) == State::Ready
            && self.pauses.preemptions[self.sandboxes[id].workload.index()][0] > 0
        {
            self.pauses.sandboxes[id].kept.push(Kept::Notice(notice));
            self.follow_workload(id, turn);
        } else {
            self.notices.push_back(notice);
        }
    }

    /// Returns whether the transfer was a swap.
    pub(super) fn swap_ended(
        &mut self,
        completion: Completion,
        turn: &mut Turn<'_, impl World>,
    ) -> bool {
        let Some(id) = self.pauses.swaps.remove(&completion.op.sandbox) else { return false };
        match (self.state(id), completion.failure) {
            (State::Paused, None) => self.pause_goes_on(id, turn),
            (State::Paused, Some(_)) => self.abandon(id, Reason::Crashed, turn),
            _ => {}
        }
        true
    }

    /// The step that was under way is over.
    pub(super) fn pause_goes_on(&mut self, id: SandboxId, turn: &mut Turn<'_, impl World>) {
        let who = self.waiter(id);
        let step = match self.pauses.sandboxes[id].step {
            Step::Pausing { swap: false } => Step::Kept,
            Step::Pausing { swap: true } => {
                let bytes = self.provision.memory.size(who);
                return self.swap(id, Step::SwappingOut(bytes), bytes, Way::SwapOut, turn);
            }
            Step::SwappingOut(bytes) => {
                self.provision.memory.set_swapped(who, true, turn.world);
                Step::Swapped(bytes)
            }
            Step::SwappingIn => return self.take_step(id, Step::Resuming, turn),
            Step::Resuming => Step::Awake,
            step @ (Step::Awake | Step::Kept | Step::Swapped(_)) => step,
        };
        self.pauses.sandboxes[id].step = step;
        self.steer(id, turn);
    }

    /// Goes back to the state before the pause, in order to stop.
    pub(super) fn leave_pause(&mut self, id: SandboxId, turn: &mut Turn<'_, impl World>) {
        self.shift_in_place(id, self.pauses.state_before(id), turn);
        let kept = std::mem::take(&mut self.pauses.sandboxes[id].kept);
        if kept.iter().any(|kept| matches!(kept, Kept::Notice(Notice::Forked { .. }))) {
            self.drop_snapshot(id, turn);
        }
    }

    fn follow_workload(&mut self, id: SandboxId, turn: &mut Turn<'_, impl World>) {
        let [all, swapping] = self.pauses.preemptions[self.sandboxes[id].workload.index()];
        let pause = &mut self.pauses.sandboxes[id];
        pause.is_preempted = all > 0;
        if pause.is_preempted {
            pause.frozen.get_or_insert(turn.now);
            (pause.is_idle, pause.asked, pause.swaps) = (false, None, swapping > 0);
        }
        self.steer(id, turn);
    }

    /// Takes the next step towards where the sandbox should be, unless one is under way.
    fn steer(&mut self, id: SandboxId, turn: &mut Turn<'_, impl World>) {
        let (who, pause) = (self.waiter(id), &mut self.pauses.sandboxes[id]);
        let swap = pause.swaps;
        match (pause.step, pause.is_preempted || pause.is_idle) {
            (Step::Awake, true) => {
                if who.state != State::Paused {
                    pause.was_running = who.state == State::Running;
                    self.shift_in_place(id, State::Paused, turn);
                    if who.state == State::Running {
                        turn.world.suspend(who.node, OpId { sandbox: id, kind: OpKind::Exec });
                    }
                }
                self.take_step(id, Step::Pausing { swap }, turn);
            }
            (Step::Kept, true) if swap => self.take_step(id, Step::Pausing { swap }, turn),
            (Step::Kept, false) => {
                pause.turned = turn.now;
                self.take_step(id, Step::Resuming, turn);
            }
            (Step::Swapped(bytes), false) => {
                pause.turned = turn.now;
                self.provision.memory.set_swapped(who, false, turn.world);
                self.relieve(who.node, turn);
                if self.state(id) == State::Paused {
                    self.swap(id, Step::SwappingIn, bytes, Way::SwapIn, turn);
                }
            }
            (Step::Awake, false) if who.state == State::Paused => self.wake_up(id, turn),
            _ => {}
        }
    }

    fn take_step(&mut self, id: SandboxId, step: Step, turn: &mut Turn<'_, impl World>) {
        self.pauses.sandboxes[id].step = step;
        let task =
            if let Step::Pausing { swap } = step { Task::Pause { swap } } else { Task::Resume };
        self.start(id, task, turn);
    }

    fn swap(
        &mut self,
        id: SandboxId,
        step: Step,
        bytes: Bytes,
        way: Way,
        turn: &mut Turn<'_, impl World>,
    ) {
        self.pauses.sandboxes[id].step = step;
        if bytes == Bytes::ZERO {
            return self.pause_goes_on(id, turn);
        }
        let transfer = self.provision.storage.carry(self.waiter(id), bytes, way, turn.world);
        self.pauses.swaps.insert(transfer, id);
    }

    /// A pause does not begin a new stay in `Ready` or `Running`.
    fn shift_in_place(&mut self, id: SandboxId, to: State, turn: &mut Turn<'_, impl World>) {
        let since = self.sandboxes[id].since;
        self.sandboxes.shift(id, to, turn);
        self.sandboxes[id].since = since;
    }
}
