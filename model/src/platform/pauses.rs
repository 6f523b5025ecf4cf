//! Why each sandbox is paused, and how far its pause or its resume has come.
//!
//! ```text
//! Awake ─► Pausing ─► Paused ──────────────────────────────► Resuming ─► Awake
//!             └─────► SwappingOut ─► Swapped ─► SwappingIn ─────┘
//! ```
//!
//! A sandbox may be paused for several causes, and runs when none is left. A phase that has begun
//! is finished before the sandbox turns round. Only a preemption stops a sandbox's clock.

use rustc_hash::FxHashMap;

use crate::ids::{SandboxId, TransferId, WorkloadId};
use crate::units::{Bytes, Span, Time};

/// The tables are only ever looked up, so their order reaches no result.
pub(super) struct Pauses {
    /// For each workload, how many events preempt it, and how many of those swap.
    preemptions: Vec<[u32; 2]>,
    /// Only the sandboxes that have a cause or are not awake.
    sandboxes: FxHashMap<SandboxId, Pause>,
    swaps: FxHashMap<TransferId, SandboxId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    Idle,
    Preemption,
    Request,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    Awake,
    Pausing {
        swap: bool,
    },
    Paused,
    SwappingOut,
    Swapped,
    SwappingIn,
    Resuming,
}

#[derive(Default)]
struct Pause {
    phase: Phase,
    /// For each cause that holds, whether it wants the memory swapped out.
    causes: [Option<bool>; 3],
    clock_stopped: Option<Time>,
    resume_began: Time,
    swapped: Bytes,
}

impl Pauses {
    pub fn new(workloads: usize) -> Self {
        let (sandboxes, swaps) = Default::default();
        Self { preemptions: vec![[0; 2]; workloads], sandboxes, swaps }
    }

    /// Begins or ends one preemption of a workload.
    pub fn preempt(&mut self, workload: WorkloadId, swap: bool, is_on: bool) {
        for count in &mut self.preemptions[workload.index()][..1 + usize::from(swap)] {
            *count = if is_on { *count + 1 } else { *count - 1 };
        }
    }

    /// Returns `None` unless a workload is preempted, and then whether its memory is swapped out.
    #[inline]
    pub fn preemption(&self, workload: WorkloadId) -> Option<bool> {
        let [all, swapping] = self.preemptions[workload.index()];
        (all > 0).then_some(swapping > 0)
    }

    /// Adds a cause and says whether it swaps, or removes the cause if `swap` is `None`.
    pub fn set_cause(&mut self, id: SandboxId, cause: Cause, swap: Option<bool>) {
        if swap.is_some() || self.is_tracked(id) {
            self.sandboxes.entry(id).or_default().causes[cause as usize] = swap;
        }
    }

    pub fn has_cause(&self, id: SandboxId, cause: Cause) -> bool {
        self.sandboxes.get(&id).is_some_and(|pause| pause.causes[cause as usize].is_some())
    }

    /// Whether the sandbox has had any cause since it was last awake.
    #[inline]
    pub fn is_tracked(&self, id: SandboxId) -> bool {
        !self.sandboxes.is_empty() && self.sandboxes.contains_key(&id)
    }

    pub fn phase(&self, id: SandboxId) -> Phase {
        self.sandboxes.get(&id).map_or(Phase::Awake, |pause| pause.phase)
    }

    /// Enters and returns the sandbox's next phase, if it has one. `has_finished` says that the
    /// work of its present phase is done.
    pub fn advance(&mut self, id: SandboxId, has_finished: bool, now: Time) -> Option<Phase> {
        let pause = self.sandboxes.get_mut(&id)?;
        let wanted = pause.causes.into_iter().flatten().max();
        let next = match (pause.phase, has_finished, wanted) {
            (Phase::Awake, _, Some(swap)) | (Phase::Paused, _, Some(swap @ true)) => {
                Phase::Pausing { swap }
            }
            (Phase::Pausing { swap: false }, true, _) => Phase::Paused,
            (Phase::Pausing { swap: true }, true, _) => Phase::SwappingOut,
            (Phase::SwappingOut, true, _) => Phase::Swapped,
            (Phase::Swapped, _, None) => Phase::SwappingIn,
            (Phase::Paused, _, None) | (Phase::SwappingIn, true, _) => Phase::Resuming,
            (Phase::Resuming, true, _) => Phase::Awake,
            _ => return None,
        };
        if matches!(pause.phase, Phase::Paused | Phase::Swapped) {
            pause.resume_began = now;
        }
        pause.phase = next;
        Some(next)
    }

    /// Returns when the sandbox's clock was stopped, or `None` if it runs.
    #[inline]
    pub fn clock_stopped(&self, id: SandboxId) -> Option<Time> {
        self.is_tracked(id).then(|| self.sandboxes[&id].clock_stopped).flatten()
    }

    /// Stops the clock of a sandbox that is preempted, and returns whether it was running.
    pub fn stop_clock(&mut self, id: SandboxId, now: Time) -> bool {
        let stopped = &mut self.sandboxes.entry(id).or_default().clock_stopped;
        stopped.is_none().then(|| *stopped = Some(now)).is_some()
    }

    /// Starts the clock if that is due, and returns for how long it stood still. After a preemption
    /// it is due once the sandbox has resumed, or at once if something else keeps it paused.
    pub fn start_clock(&mut self, id: SandboxId, now: Time) -> Option<Span> {
        let pause = self.sandboxes.get_mut(&id)?;
        let is_due = pause.causes[Cause::Preemption as usize].is_none()
            && (pause.phase == Phase::Awake || pause.causes != [None; 3]);
        pause.clock_stopped.take_if(|_| is_due).map(|since| now - since)
    }

    /// Forgets a sandbox that is awake again or is stopping, and returns when its resume began.
    #[inline]
    pub fn remove(&mut self, id: SandboxId) -> Option<Time> {
        Some(self.is_tracked(id).then(|| self.sandboxes.remove(&id))??.resume_began)
    }

    /// Stores how many bytes a swap writes, which are also the bytes that it reads back.
    pub fn set_swapped_bytes(&mut self, id: SandboxId, bytes: Bytes) {
        self.sandboxes.entry(id).and_modify(|pause| pause.swapped = bytes);
    }

    pub fn swapped_bytes(&self, id: SandboxId) -> Bytes {
        self.sandboxes.get(&id).map_or(Bytes::ZERO, |pause| pause.swapped)
    }

    pub fn begin_swap(&mut self, id: SandboxId, transfer: TransferId) {
        self.swaps.insert(transfer, id);
    }

    /// Ends a swap and returns its sandbox, or `None` if the transfer was no swap.
    pub fn end_swap(&mut self, transfer: TransferId) -> Option<SandboxId> {
        self.swaps.remove(&transfer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn phases(pauses: &mut Pauses) -> Vec<Phase> {
        std::iter::from_fn(|| pauses.advance(SandboxId::default(), true, Time::ZERO)).collect()
    }

    #[test]
    fn a_sandbox_resumes_only_when_its_last_cause_is_gone() {
        use Phase::*;
        let (id, mut pauses) = (SandboxId::default(), Pauses::new(1));
        pauses.set_cause(id, Cause::Idle, Some(false));
        assert_eq!(phases(&mut pauses), [Pausing { swap: false }, Paused]);
        pauses.set_cause(id, Cause::Preemption, Some(true));
        assert!(pauses.stop_clock(id, Time(20)));
        assert_eq!(phases(&mut pauses), [Pausing { swap: true }, SwappingOut, Swapped]);
        pauses.set_cause(id, Cause::Preemption, None);
        assert_eq!(phases(&mut pauses), []);
        assert_eq!(pauses.start_clock(id, Time(30)), Some(Span(10)));
        pauses.set_cause(id, Cause::Idle, None);
        assert_eq!(phases(&mut pauses), [SwappingIn, Resuming, Awake]);
    }
}
