//! The end of a sandbox: by its client, by a deadline, by a failure, or with the whole run.

use super::{Deferred, Model};
use crate::action::{OpId, Task};
use crate::api::{ApiError, Output, Reply, RequestId};
use crate::facts::Fact;
use crate::ids::{CommandId, SandboxId};
use crate::lifecycle::{Outcome, Reason, State};
use crate::platform::backlog::Held;
use crate::units::Span;
use crate::world::{Context, Effect, World};

impl<S: Default> Model<S> {
    #[inline(never)]
    pub(super) fn kill(
        &mut self,
        id: SandboxId,
        reason: Option<Reason>,
        cx: &mut Context<'_, impl World>,
    ) -> RequestId {
        let reason = reason.or((self.state(id) < State::Ready).then_some(Reason::Killed));
        let request = self.done();
        self.terminate(id, reason.map_or(Outcome::Completed, Reason::outcome), cx);
        request
    }

    pub(super) fn set_timeout(
        &mut self,
        id: SandboxId,
        ttl: Span,
        cx: &mut Context<'_, impl World>,
    ) -> Result<RequestId, ApiError> {
        if self.state(id) == State::Stopping {
            return Err(ApiError::InvalidState(State::Stopping));
        }
        self.timeouts.set_ttl(id, ttl);
        if self.state(id).is_serving() {
            self.timeouts.start(id, self.pauses.clock_stopped(id).unwrap_or(cx.now), cx);
        }
        Ok(self.done())
    }

    pub(super) fn check_ttl(&mut self, id: SandboxId, cx: &mut Context<'_, impl World>) {
        match self.timeouts.has_expired(id, self.pauses.clock_stopped(id).is_none(), cx) {
            true if self.timeouts.pauses(id) => self.follow_request(id, Some(true), cx),
            true => self.terminate(id, Reason::Ttl.outcome(), cx),
            false => {}
        }
    }

    /// Ends a sandbox as soon as its state allows. One that is stopping already keeps its outcome.
    #[inline(never)]
    pub(super) fn terminate(
        &mut self,
        id: SandboxId,
        outcome: Outcome,
        cx: &mut Context<'_, impl World>,
    ) {
        let state = self.state(id);
        if state >= State::Stopping {
            return;
        }
        self.sandboxes.set_outcome(id, outcome);
        self.abandon_work(id, cx);
        match state {
            State::Queued => {
                let line = self.line(id);
                self.end(id, cx);
                if self.prune(line, None) {
                    self.deferred |= Deferred::DRAIN_QUEUE;
                }
            }
            State::Admitted => self.release(id, cx),
            _ => {
                self.sandboxes.transition(id, State::Stopping, cx);
                if !self.uses_resources || self.pack(id, outcome, cx) {
                    self.start_stop(id, cx);
                }
                if state == State::Creating {
                    self.free_start_slot(id, cx);
                } else if self.sandboxes.pool_of(id).is_some() {
                    self.fail_borrower(id, outcome, cx);
                }
            }
        }
    }

    #[inline]
    pub(super) fn start_stop(&self, id: SandboxId, cx: &mut Context<'_, impl World>) {
        let task = if self.template(id).pool.is_some() { Task::Return } else { Task::Stop };
        self.start(id, OpId::Stop(id), task, cx);
    }

    /// Ends a sandbox that is on a node, and returns its reservation.
    #[inline(never)]
    pub(super) fn release(&mut self, id: SandboxId, cx: &mut Context<'_, impl World>) {
        let (node, reserved) = (self.sandboxes.node(id), self.sandboxes.life(id).reserved());
        self.end(id, cx);
        // A pool's request uses its member's reservation.
        if self.template(id).pool.is_none() {
            self.nodes.release(node, reserved, cx.world);
            self.telemetry
                .iter_mut()
                .for_each(|it| it.remove_member(self.sandboxes.label(id), node));
            self.room_freed(node, cx);
        }
    }

    /// Ends a sandbox at once, with no stop, and tells no replica.
    pub(super) fn destroy(
        &mut self,
        id: SandboxId,
        outcome: Outcome,
        cx: &mut Context<'_, impl World>,
    ) {
        // One that was already stopping has done its work, and keeps its outcome.
        if self.state(id) != State::Stopping {
            self.sandboxes.set_outcome(id, outcome);
        }
        self.abandon_work(id, cx);
        if self.state(id).is_alive() && self.template(id).pool.is_none() {
            let (node, reserved) = (self.sandboxes.node(id), self.sandboxes.life(id).reserved());
            self.nodes.release(node, reserved, cx.world);
            self.telemetry
                .iter_mut()
                .for_each(|it| it.remove_member(self.sandboxes.label(id), node));
        }
        self.end(id, cx);
    }

    /// Ends every sandbox with this outcome. Nodes keep their reservations, as the clock has stopped.
    pub(super) fn halt(&mut self, outcome: Outcome, cx: &mut Context<'_, impl World>) {
        self.is_halted = true;
        cx.record(Fact::Halted);
        self.storage.halt(cx.world);
        for id in self.sandboxes.select(|_| true) {
            self.sandboxes.set_outcome(id, outcome);
            self.abandon_work(id, cx);
            self.announce_end(id, cx);
        }
    }

    /// Takes back all that a sandbox holds but its reservation, and ends it.
    #[inline]
    pub(super) fn end(&mut self, id: SandboxId, cx: &mut Context<'_, impl World>) {
        if self.uses_resources && self.state(id).is_alive() {
            self.memory.release(id, cx.world);
            self.storage.release(id);
            self.report_caches(cx);
            cx.apply(Effect::Detach(id));
        }
        if self.scheduler.takes_time() {
            self.scheduler.withdraw(id);
        }
        self.quotas.refund(id);
        if self.pools.len() > 0 {
            self.leave_pool(id, cx.now);
        }
        self.announce_end(id, cx);
    }

    /// Answers a request that was held for a sandbox which is ending.
    #[cold]
    pub(super) fn refuse_held(
        &mut self,
        id: SandboxId,
        held: Held,
        cx: &mut Context<'_, impl World>,
    ) {
        if let Held::Snapshotting { snapshot, .. } | Held::Reply(_, Reply::Snapshot(snapshot)) =
            held
        {
            self.snapshots.remove(snapshot);
            cx.apply(Effect::DeleteSnapshot(self.sandboxes.node(id), snapshot));
        }
        let error = ApiError::cut_short(self.sandboxes.life(id).outcome);
        held.request().inspect(|request| self.outbox.reply(*request, Err(error)));
    }

    #[inline]
    fn announce_end(&mut self, id: SandboxId, cx: &mut Context<'_, impl World>) {
        let life = self.sandboxes.life(id);
        let (outcome, was_ready) = (life.outcome, life.reached(State::Ready).is_some());
        self.release_snapshot(id, cx);
        self.sandboxes.transition(id, State::Ended, cx);
        if self.sandboxes.pool_of(id).is_none() {
            if !was_ready {
                self.outbox.reply(RequestId::Create(id), Err(ApiError::cut_short(outcome)));
            }
            self.outbox.push(Output::Ended(id, self.sandboxes.label(id), outcome));
        }
    }

    /// Cancels a sandbox's actions and answers its open requests with its outcome. A sandbox that
    /// is paused, forking, lent or resetting first returns to `Ready` or `Running`.
    #[inline]
    fn abandon_work(&mut self, id: SandboxId, cx: &mut Context<'_, impl World>) {
        match self.state(id) {
            State::Creating => self.cancel(id, OpId::Create(id), cx),
            State::Stopping => self.cancel(id, OpId::Stop(id), cx),
            State::Paused | State::Forking | State::Lent | State::Resetting => {
                self.cancel(id, OpId::Control(id), cx);
                self.sandboxes.transition(id, self.awake_state(id), cx);
            }
            _ => {}
        }
        if self.sandboxes.idle_since(id).is_none() {
            self.abandon_commands(id, cx);
        }
        self.pauses.remove(id);
        self.command_timeouts.forget(id);
        self.backlog.take_all(id).into_iter().for_each(|held| self.refuse_held(id, held, cx));
    }

    #[inline(never)]
    fn abandon_commands(&mut self, id: SandboxId, cx: &mut Context<'_, impl World>) {
        let error = ApiError::cut_short(self.sandboxes.life(id).outcome);
        for command in self.sandboxes.commands(id).collect::<Vec<_>>() {
            self.abandon_command(command, error, cx);
        }
    }

    pub(super) fn abandon_command(
        &mut self,
        command: CommandId,
        error: ApiError,
        cx: &mut Context<'_, impl World>,
    ) {
        if self.state(command.sandbox) >= State::Ready {
            self.cancel(command.sandbox, OpId::Exec(command), cx);
        }
        self.close_command(command, false, cx);
        self.outbox.reply(RequestId::Exec(command), Err(error));
    }

    #[inline(never)]
    fn cancel(&mut self, id: SandboxId, op: OpId, cx: &mut Context<'_, impl World>) {
        cx.apply(Effect::Cancel(self.sandboxes.node(id), op));
        if !self.is_halted {
            self.storage.stop_waiting(op, self.sandboxes.node(id), cx.world);
        }
    }

    /// Uploads the layer that a sandbox leaves behind, if any. Returns whether it can stop at once.
    #[inline(never)]
    fn pack(&mut self, id: SandboxId, outcome: Outcome, cx: &mut Context<'_, impl World>) -> bool {
        // The sandbox's layers are released as soon as its stop is over.
        self.storage.prefetch_top(id);
        self.storage.pack(self.waiter(id, OpId::Stop(id)), outcome == Outcome::Completed, cx.world)
    }
}
