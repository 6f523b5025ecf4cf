//! Pauses and snapshots. During both, a sandbox's commands stand still, and what comes for it is
//! held in the backlog.

use super::Model;
use crate::action::{MemoryMove, OpId, Task};
use crate::api::{ApiError, Output, Reply, RequestId};
use crate::facts::Fact;
use crate::ids::{SandboxId, SnapshotId, WorkloadId};
use crate::lifecycle::State;
use crate::platform::backlog::Held;
use crate::platform::pauses::{Cause, Phase};
use crate::platform::sandboxes::Flags;
use crate::platform::snapshots::{Deletion, Snapshot};
use crate::units::{Bytes, Time};
use crate::world::{Context, Effect, World};

impl<S: Default> Model<S> {
    /// Pauses a sandbox on request, with or without a swap, or with `None` resumes it.
    pub(super) fn set_paused(
        &mut self,
        id: SandboxId,
        swap: Option<bool>,
        cx: &mut Context<'_, impl World>,
    ) -> Result<RequestId, ApiError> {
        if self.state(id) == State::Stopping {
            return Err(ApiError::InvalidState(State::Stopping));
        }
        let request = self.outbox.next_request();
        self.backlog
            .push(id, if swap.is_some() { Held::Pause(request) } else { Held::Resume(request) });
        self.follow_request(id, swap, cx);
        Ok(request)
    }

    /// Pauses or resumes a sandbox as its client wants, now or at the end of its `ttl`.
    pub(super) fn follow_request(
        &mut self,
        id: SandboxId,
        swap: Option<bool>,
        cx: &mut Context<'_, impl World>,
    ) {
        let superseded = self.backlog.take(id, |held| match (held, swap) {
            (Held::Pause(request), None) | (Held::Resume(request), Some(_)) => Some(request),
            _ => None,
        });
        superseded.into_iter().for_each(|it| self.outbox.reply(it, Err(ApiError::Superseded)));
        if swap.is_some() {
            self.timeouts.clear_ttl(id);
        }
        self.pauses.set_cause(id, Cause::Request, swap);
        self.pauses.set_cause(id, Cause::Idle, None);
        if swap.is_none() && self.state(id) == State::Paused {
            // It would otherwise be paused for idleness again at once.
            self.sandboxes.set_idle_since(id, self.pauses.clock_stopped(id).unwrap_or(cx.now));
        }
        self.advance_pause(id, false, cx);
    }

    pub(super) fn snapshot(
        &mut self,
        id: SandboxId,
        cx: &mut Context<'_, impl World>,
    ) -> Result<RequestId, ApiError> {
        self.check_usable(id)?;
        if self.template(id).pool.is_some() {
            return Err(ApiError::Incompatible);
        }
        let request = self.outbox.next_request();
        self.begin_snapshot(id, request, cx);
        Ok(request)
    }

    pub(super) fn delete_snapshot(
        &mut self,
        id: SnapshotId,
        cx: &mut Context<'_, impl World>,
    ) -> Result<RequestId, ApiError> {
        self.snapshots.find(id)?;
        let request = self.outbox.next_request();
        let deletion = self.snapshots.delete(id, request);
        self.finish_deletion(deletion, cx);
        Ok(request)
    }

    /// Lets go of the snapshot of a sandbox that has become ready or has ended.
    #[inline]
    pub(super) fn release_snapshot(&mut self, id: SandboxId, cx: &mut Context<'_, impl World>) {
        let deletion = self.snapshots.remove_user(id);
        self.finish_deletion(deletion, cx);
    }

    /// Fails if a sandbox will never serve a command or a snapshot unless its client acts first.
    #[cold]
    pub(super) fn check_usable(&self, id: SandboxId) -> Result<(), ApiError> {
        match self.state(id) {
            State::Stopping => Err(ApiError::InvalidState(State::Stopping)),
            _ if self.pauses.has_cause(id, Cause::Request) => {
                Err(ApiError::InvalidState(State::Paused))
            }
            _ => Ok(()),
        }
    }

    /// Holds a request for a sandbox that cannot serve it now, and ends any pause for idleness.
    #[cold]
    pub(super) fn hold_and_wake(
        &mut self,
        id: SandboxId,
        held: Held,
        cx: &mut Context<'_, impl World>,
    ) {
        self.backlog.push(id, held);
        if self.pauses.has_cause(id, Cause::Idle) {
            self.pauses.set_cause(id, Cause::Idle, None);
            self.advance_pause(id, false, cx);
        }
    }

    /// Replies to a finished create or snapshot. Under a preemption, the reply waits for the resume.
    #[inline]
    pub(super) fn become_available(
        &mut self,
        id: SandboxId,
        request: RequestId,
        reply: Reply,
        cx: &mut Context<'_, impl World>,
    ) {
        if self.pauses.preemption(self.sandboxes.label(id).workload).is_some() {
            self.backlog.push(id, Held::Reply(request, reply));
            return self.follow_preemption(id, cx);
        }
        self.deliver(request, reply);
        self.go_on(id, cx);
    }

    /// Takes up what has waited for a create or a snapshot to end.
    #[inline]
    fn go_on(&mut self, id: SandboxId, cx: &mut Context<'_, impl World>) {
        self.watch_idleness(id, cx);
        if self.pauses.is_tracked(id) {
            self.advance_pause(id, false, cx)
        } else {
            self.release_backlog(id, cx)
        }
    }

    /// Begins or ends one preemption of these workloads.
    pub(super) fn preempt(
        &mut self,
        workloads: &[WorkloadId],
        swap: bool,
        is_on: bool,
        cx: &mut Context<'_, impl World>,
    ) {
        workloads.iter().for_each(|workload| self.pauses.preempt(*workload, swap, is_on));
        for id in self.sandboxes.of_workloads(workloads) {
            if matches!(self.state(id), State::Ready | State::Running | State::Paused) {
                self.follow_preemption(id, cx);
            }
        }
        for &workload in workloads {
            self.outbox
                .push(Output::Preempted(workload, self.pauses.preemption(workload).is_some()));
        }
    }

    pub(super) fn check_pause_idle(&mut self, id: SandboxId, cx: &mut Context<'_, impl World>) {
        *self.sandboxes.flags(id) |= Flags::ARMS_PAUSE_IDLE;
        let since = self.idle_since(id).filter(|_| self.state(id) == State::Ready);
        match self.template(id).pause_idle.zip(since) {
            Some((rule, since)) if since + rule.after <= cx.now => {
                self.pauses.set_cause(id, Cause::Idle, Some(rule.swap));
                self.advance_pause(id, false, cx);
            }
            _ => self.watch_idleness(id, cx),
        }
    }

    /// Takes a sandbox towards being paused or awake, as its causes say. `has_finished` says that
    /// the work of its present phase is done.
    #[inline(never)]
    pub(super) fn advance_pause(
        &mut self,
        id: SandboxId,
        mut has_finished: bool,
        cx: &mut Context<'_, impl World>,
    ) {
        // A sandbox that is booting or taking a snapshot comes here again when that is over.
        let can_pause =
            |model: &Self| matches!(model.state(id), State::Ready | State::Running | State::Paused);
        while can_pause(self)
            && let Some(phase) = self.pauses.advance(id, has_finished, cx.now)
        {
            has_finished = self.begin_phase(id, phase, cx);
        }
        if !can_pause(self) {
            return;
        }
        let is_awake = self.pauses.phase(id) == Phase::Awake;
        let stood_still = self.pauses.start_clock(id, cx.now);
        let resume_began = is_awake.then(|| self.pauses.remove(id)).flatten();
        if let Some(began) = resume_began.filter(|_| self.state(id) == State::Paused) {
            self.resume_commands(id, cx);
            cx.record(Fact::Resumed { began });
        }
        if let Some(length) = stood_still {
            self.sandboxes
                .idle_since(id)
                .inspect(|since| self.sandboxes.set_idle_since(id, *since + length));
            self.timeouts.postpone(id, length, cx);
            self.outbox.push(Output::ClockStarted(id, length));
        }
        self.watch_idleness(id, cx);
        if is_awake {
            self.release_backlog(id, cx);
        } else if matches!(self.pauses.phase(id), Phase::Paused | Phase::Swapped) {
            let paused = self
                .backlog
                .take(id, |held| held.request().filter(|_| matches!(held, Held::Pause(_))));
            paused.into_iter().for_each(|request| self.outbox.reply(request, Ok(Reply::Done)));
        }
    }

    /// Lets a sandbox go on without the snapshot that its node could not take.
    pub(super) fn snapshot_failed(&mut self, id: SandboxId, cx: &mut Context<'_, impl World>) {
        let Some((request, snapshot, _)) = self.end_snapshotting(id) else { return };
        // The node may have kept a part of it.
        cx.apply(Effect::DeleteSnapshot(self.sandboxes.node(id), snapshot));
        self.outbox.reply(request, Err(ApiError::SnapshotFailed));
        self.resume_commands(id, cx);
        self.sandboxes.set_idle_since(id, cx.now);
        match self.pauses.preemption(self.sandboxes.label(id).workload) {
            Some(_) => self.follow_preemption(id, cx),
            None => self.go_on(id, cx),
        }
    }

    fn end_snapshotting(&mut self, id: SandboxId) -> Option<(RequestId, SnapshotId, Time)> {
        let under_way = self.backlog.take(id, |held| match held {
            Held::Snapshotting { request, snapshot, began } => Some((request, snapshot, began)),
            _ => None,
        });
        under_way.first().copied()
    }

    pub(super) fn snapshot_taken(&mut self, id: SandboxId, cx: &mut Context<'_, impl World>) {
        let Some((request, snapshot, began)) = self.end_snapshotting(id) else { return };
        let (workload, node) = (self.sandboxes.label(id).workload, self.sandboxes.node(id));
        cx.record(Fact::Snapshotted { workload, began });
        let shares = self.uses_resources && !self.copies_snapshots(id);
        let shared = if shares { self.memory.share(id, snapshot, cx.world) } else { Bytes::ZERO };
        let bytes = self.memory.size(id);
        self.snapshots.insert(Snapshot { id: snapshot, workload, node, bytes, shared, loss: None });
        self.resume_commands(id, cx);
        self.sandboxes.set_idle_since(id, cx.now);
        self.become_available(id, request, Reply::Snapshot(snapshot), cx);
        if self.uses_disks && self.state(id).is_alive() {
            // Shared pages are never in the swap, so others may have to take their place there.
            self.make_room(id, cx);
        }
    }

    /// The state that a sandbox has while nothing suspends it.
    pub(super) fn awake_state(&self, id: SandboxId) -> State {
        if self.sandboxes.idle_since(id).is_some() { State::Ready } else { State::Running }
    }

    fn follow_preemption(&mut self, id: SandboxId, cx: &mut Context<'_, impl World>) {
        let swap = self.pauses.preemption(self.sandboxes.label(id).workload);
        self.pauses.set_cause(id, Cause::Preemption, swap);
        if self.is_revision_1 && swap.is_some() {
            self.pauses.set_cause(id, Cause::Idle, None);
        }
        if swap.is_some() && self.pauses.stop_clock(id, cx.now) {
            self.outbox.push(Output::ClockStopped(id));
        }
        self.advance_pause(id, false, cx);
    }

    /// Starts the work of a phase of a pause. Returns whether that is done already.
    fn begin_phase(
        &mut self,
        id: SandboxId,
        phase: Phase,
        cx: &mut Context<'_, impl World>,
    ) -> bool {
        let purpose = match phase {
            Phase::Pausing { swap } => {
                if self.state(id) != State::Paused {
                    self.suspend_commands(id, State::Paused, cx);
                }
                self.start(id, OpId::Control(id), Task::Pause { swap }, cx);
                return false;
            }
            Phase::Resuming => {
                self.start(id, OpId::Control(id), Task::Resume, cx);
                return false;
            }
            Phase::Swapped => {
                self.memory.set_swapped(id, true, cx.world);
                return false;
            }
            Phase::Awake | Phase::Paused => return false,
            Phase::SwappingOut => {
                self.pauses.set_swapped_bytes(id, self.memory.size(id));
                MemoryMove::SwapOut
            }
            Phase::SwappingIn => {
                self.memory.set_swapped(id, false, cx.world);
                self.make_room(id, cx);
                MemoryMove::SwapIn
            }
        };
        // A sandbox that the swap-in has just run out of memory has no bytes to move.
        let (who, bytes) = (self.waiter(id, OpId::Control(id)), self.pauses.swapped_bytes(id));
        if bytes > Bytes::ZERO {
            self.pauses.begin_swap(id, self.storage.move_memory(who, bytes, purpose, cx.world));
        }
        bytes == Bytes::ZERO
    }

    fn begin_snapshot(
        &mut self,
        id: SandboxId,
        request: RequestId,
        cx: &mut Context<'_, impl World>,
    ) {
        if !self.state(id).is_awake() {
            return self.hold_and_wake(id, Held::Snapshot(request), cx);
        }
        let snapshot = self.snapshots.next_id();
        self.suspend_commands(id, State::Forking, cx);
        self.backlog.push(id, Held::Snapshotting { request, snapshot, began: cx.now });
        self.start(id, OpId::Control(id), Task::Snapshot(snapshot), cx);
    }

    fn suspend_commands(&mut self, id: SandboxId, state: State, cx: &mut Context<'_, impl World>) {
        self.sandboxes.transition(id, state, cx);
        for command in self.sandboxes.commands(id) {
            self.telemetry.iter_mut().for_each(|it| it.set_running(command, false, cx.now));
            cx.apply(Effect::Suspend(command));
        }
    }

    fn resume_commands(&mut self, id: SandboxId, cx: &mut Context<'_, impl World>) {
        self.sandboxes.transition(id, self.awake_state(id), cx);
        for command in self.sandboxes.commands(id) {
            self.telemetry.iter_mut().for_each(|it| it.set_running(command, true, cx.now));
            cx.apply(Effect::Resume(command));
        }
    }

    /// Serves the backlog of a sandbox that is awake. A snapshot in it has the rest held again, and
    /// a command may run the sandbox out of memory.
    #[inline]
    fn release_backlog(&mut self, id: SandboxId, cx: &mut Context<'_, impl World>) {
        for held in self.backlog.take_all(id) {
            match held {
                _ if !self.state(id).is_serving() => self.refuse_held(id, held, cx),
                Held::Command(command, spec) => self.run_held_command(command, spec, cx),
                Held::PreparedCommand(command, spec) => self.start_prepared(command, spec, cx),
                Held::Completion(completion) => self.defer_completion(completion),
                Held::Reply(request, reply) => self.deliver(request, reply),
                Held::Resume(request) => self.outbox.reply(request, Ok(Reply::Done)),
                Held::Snapshot(request) => self.begin_snapshot(id, request, cx),
                Held::Pause(_) | Held::Snapshotting { .. } => self.backlog.push(id, held),
            }
        }
    }

    #[inline]
    fn deliver(&mut self, request: RequestId, reply: Reply) {
        if let Reply::Snapshot(snapshot) = reply {
            self.snapshots.announce(snapshot);
        }
        self.outbox.reply(request, Ok(reply));
    }

    #[inline]
    fn finish_deletion(&mut self, deletion: Option<Deletion>, cx: &mut Context<'_, impl World>) {
        if let Some((snapshot, request)) = deletion {
            cx.apply(Effect::DeleteSnapshot(snapshot.node, snapshot.id));
            self.wake_scaling(cx);
            self.outbox.reply(request, Ok(Reply::Done));
        }
    }
}
