//! A sandbox's commands, of which several may run at once, and the idle time between them.

use super::Model;
use crate::action::{Completion, OpId};
use crate::api::{ApiError, ExecSpec, ExitStatus, Output, Reply, RequestId};
use crate::commands::Timeout;
use crate::facts::Fact;
use crate::ids::{CommandId, SandboxId};
use crate::lifecycle::{Reason, State};
use crate::platform::backlog::Held;
use crate::platform::pauses::Cause;
use crate::platform::sandboxes::{Flags, OpenCommand};
use crate::platform::storage::Pressure;
use crate::units::{Bytes, Span, Time};
use crate::world::{Context, Exchange, SandboxTimer, Timer, World};

impl<S: Default> Model<S> {
    /// Whether a sandbox that has not ended still has something to fetch, write or touch.
    pub(crate) fn has_pending_demand(&mut self, id: SandboxId) -> bool {
        self.state(id) != State::Ended
            && self.sandboxes.flags(id).contains(Flags::HAS_PENDING_DEMAND)
    }

    #[inline(always)]
    pub(super) fn exec(
        &mut self,
        id: SandboxId,
        spec: ExecSpec,
        cx: &mut Context<'_, impl World>,
    ) -> Result<CommandId, ApiError> {
        if !self.sandboxes.current_state(id).is_awake() {
            self.check_usable(id)?;
        }
        let work = spec.work.limited_to(self.sandboxes.threads(id));
        let command = self.sandboxes.open_command(id, cx.now, work.alone());
        cx.world.record_exchange(Exchange::Issued(command, work.alone()));
        if let Some(timeout) = spec.timeout {
            self.set_command_timeout(command, timeout, &mut cx.reborrow());
        }
        self.run_command(command, &ExecSpec { work, ..spec }, cx);
        Ok(command)
    }

    pub(super) fn cancel_command(
        &mut self,
        command: CommandId,
        cx: &mut Context<'_, impl World>,
    ) -> Result<RequestId, ApiError> {
        if !self.is_open(command) {
            return Err(ApiError::NotFound);
        }
        self.interrupt(command, ApiError::Cancelled, cx);
        Ok(self.done())
    }

    pub(super) fn time_out_commands(&mut self, id: SandboxId, cx: &mut Context<'_, impl World>) {
        for command in self.command_timeouts.take_overdue(id, cx) {
            self.interrupt(command, ApiError::TimedOut, cx);
        }
    }

    /// Restarts a sandbox's idle time, and replies once only its client could keep it from running.
    pub(super) fn touch(
        &mut self,
        id: SandboxId,
        holds: bool,
        cx: &mut Context<'_, impl World>,
    ) -> Result<RequestId, ApiError> {
        let state = self.state(id);
        if state == State::Stopping {
            return Err(ApiError::InvalidState(state));
        }
        self.timeouts.set_in_use(id, holds);
        if state.is_serving() {
            self.sandboxes.set_idle_since(id, self.pauses.clock_stopped(id).unwrap_or(cx.now));
            self.watch_idleness(id, cx);
        }
        if state.is_awake() || self.pauses.has_cause(id, Cause::Request) {
            return Ok(self.done());
        }
        let request = self.outbox.next_request();
        self.hold_and_wake(id, Held::Resume(request), cx);
        Ok(request)
    }

    #[inline(never)]
    fn set_command_timeout(
        &mut self,
        command: CommandId,
        timeout: Timeout,
        cx: &mut Context<'_, impl World>,
    ) {
        *self.sandboxes.flags(command.sandbox) |= Flags::TRACKS_COMMANDS;
        self.command_timeouts.insert(command, cx.now + timeout.span(), cx);
    }

    /// Abandons an open command, whether it is running or is held, and lets its sandbox go on.
    fn interrupt(&mut self, command: CommandId, why: ApiError, cx: &mut Context<'_, impl World>) {
        let id = command.sandbox;
        self.backlog.take(id, |held| match held {
            Held::Command(own, _) | Held::PreparedCommand(own, _) => (own == command).then_some(()),
            _ => None,
        });
        self.abandon_command(command, why, cx);
        if self.sandboxes.idle_since(id).is_some() {
            self.sandboxes.set_idle_since(id, self.pauses.clock_stopped(id).unwrap_or(cx.now));
            if self.state(id) == State::Running {
                self.sandboxes.transition(id, State::Ready, cx);
            }
            if self.state(id).is_serving() {
                self.watch_idleness(id, cx);
            }
        }
    }

    fn is_open(&self, command: CommandId) -> bool {
        self.state(command.sandbox) != State::Ended
            && self.sandboxes.commands(command.sandbox).any(|open| open == command)
    }

    /// Starts an open command, or holds it until its sandbox can run it.
    #[inline(always)]
    fn run_command(
        &mut self,
        command: CommandId,
        spec: &ExecSpec,
        cx: &mut Context<'_, impl World>,
    ) {
        let id = command.sandbox;
        let flags = *self.sandboxes.flags(id);
        match self.sandboxes.current_state(id) {
            State::Ready => self.sandboxes.transition_from(id, State::Ready, State::Running, cx),
            State::Running => {}
            _ => return self.hold_and_wake(id, Held::Command(command, *spec), &mut cx.reborrow()),
        }
        if flags.contains(Flags::HAS_PENDING_DEMAND) {
            self.prepare_command(command, *spec, &mut cx.reborrow());
        } else {
            self.start_command(command, spec, cx);
        }
    }

    #[inline(always)]
    fn start_command(
        &mut self,
        command: CommandId,
        spec: &ExecSpec,
        cx: &mut Context<'_, impl World>,
    ) {
        let id = command.sandbox;
        let (label, node) = (self.sandboxes.label(id), self.sandboxes.node(id));
        if let Some(telemetry) = &mut self.telemetry {
            telemetry.start_command(command, node, spec.work, cx.now);
            *self.sandboxes.flags(id) |= Flags::TRACKS_COMMANDS;
        }
        cx.world.start_command(node, command, label, spec);
    }

    /// Runs a held command. A lease may have changed its sandbox's limit of threads meanwhile.
    #[inline(never)]
    pub(super) fn run_held_command(
        &mut self,
        command: CommandId,
        spec: ExecSpec,
        cx: &mut Context<'_, impl World>,
    ) {
        let work = spec.work.limited_to(self.sandboxes.threads(command.sandbox));
        self.run_command(command, &ExecSpec { work, ..spec }, cx);
    }

    /// Starts a command that has its memory and its bytes, or holds it until its sandbox runs again.
    #[inline(never)]
    pub(super) fn start_prepared(
        &mut self,
        command: CommandId,
        spec: ExecSpec,
        cx: &mut Context<'_, impl World>,
    ) {
        match self.state(command.sandbox) {
            State::Running => self.start_command(command, &spec, cx),
            _ => self.backlog.push(command.sandbox, Held::PreparedCommand(command, spec)),
        }
    }

    /// Takes in the end of a command. Returns the reply to its client, if the command has finished.
    #[inline(always)]
    pub(super) fn command_ended(
        &mut self,
        command: CommandId,
        result: Result<ExitStatus, Reason>,
        cx: &mut Context<'_, impl World>,
    ) -> Option<Output> {
        let id = command.sandbox;
        let is_usual = self.state(id) == State::Running && result == Ok(ExitStatus(0));
        if !is_usual && !self.accepts_result(id, command.number, result, &mut cx.reborrow())
            || !self.close_command(command, true, cx)
        {
            return None;
        }
        if self.sandboxes.idle_since(id).is_some() {
            self.sandboxes.set_idle_since(id, cx.now);
            self.sandboxes.transition_from(id, State::Running, State::Ready, cx);
            self.watch_idleness(id, cx);
        }
        Some(Output::Reply(RequestId::Exec(command), Ok(Reply::Exited(result.unwrap_or_default()))))
    }

    /// Closes a command and records it. Returns whether it was open.
    #[inline(always)]
    pub(super) fn close_command(
        &mut self,
        command: CommandId,
        finished: bool,
        cx: &mut Context<'_, impl World>,
    ) -> bool {
        let Some(OpenCommand { number, issued, alone }) = self.sandboxes.close_command(command)
        else {
            return false;
        };
        let flags = *self.sandboxes.flags(command.sandbox);
        if flags.intersects(Flags::USES_SCRATCH | Flags::TRACKS_COMMANDS) {
            if flags.contains(Flags::USES_SCRATCH) && !self.is_halted {
                self.memory.free_scratch(command, cx.world);
            }
            if flags.contains(Flags::TRACKS_COMMANDS) {
                self.command_timeouts.remove(command);
                self.telemetry.iter_mut().for_each(|it| it.end_command(command, cx.now));
            }
        }
        let sandbox = self.sandboxes.subject(command.sandbox);
        cx.record(Fact::Command { sandbox, number, issued, alone, finished });
        true
    }

    /// Sets the missing timers for `idle_timeout` and `pause_idle`, if the sandbox is idle and its
    /// clock runs. A sandbox has at most one of each, however many commands it runs.
    #[inline(always)]
    pub(super) fn watch_idleness(&mut self, id: SandboxId, cx: &mut Context<'_, impl World>) {
        if self.sandboxes.flags(id).intersects(Flags::ARMS_IDLE_TIMEOUT | Flags::ARMS_PAUSE_IDLE) {
            self.arm_idle_timers(id, &mut cx.reborrow());
        }
    }

    pub(super) fn check_idle_timeout(&mut self, id: SandboxId, cx: &mut Context<'_, impl World>) {
        *self.sandboxes.flags(id) |= Flags::ARMS_IDLE_TIMEOUT;
        if self.idle_since(id).is_some_and(|since| since + self.timeouts.idle_timeout(id) <= cx.now)
        {
            self.terminate(id, Reason::Idle.outcome(), cx);
        } else {
            self.arm_idle_timers(id, cx);
        }
    }

    /// Returns when a sandbox became idle, unless it is busy, in use, forking or preempted.
    pub(super) fn idle_since(&self, id: SandboxId) -> Option<Time> {
        let passes = self.state(id) != State::Forking && self.pauses.clock_stopped(id).is_none();
        self.sandboxes.idle_since(id).filter(|_| passes && !self.timeouts.is_in_use(id))
    }

    #[inline(never)]
    fn arm_idle_timers(&mut self, id: SandboxId, cx: &mut Context<'_, impl World>) {
        let Some(since) = self.idle_since(id) else { return };
        let mut arm = |flags: &mut Flags, flag, timer, after: Span| {
            *flags -= flag;
            cx.set_timer(cx.now.max(since + after), Timer::Sandbox(timer, id));
        };
        let rule = self.template(id).pause_idle.filter(|_| self.state(id) == State::Ready);
        let flags = self.sandboxes.flags(id);
        if flags.contains(Flags::ARMS_IDLE_TIMEOUT) {
            let timeout = self.timeouts.idle_timeout(id);
            arm(flags, Flags::ARMS_IDLE_TIMEOUT, SandboxTimer::IdleTimeout, timeout);
        }
        if let Some(rule) = rule.filter(|_| flags.contains(Flags::ARMS_PAUSE_IDLE)) {
            arm(flags, Flags::ARMS_PAUSE_IDLE, SandboxTimer::PauseIdle, rule.after);
        }
    }

    /// Lets a command touch its memory, and then starts it or has it wait for its reads and writes.
    #[inline(never)]
    fn prepare_command(
        &mut self,
        command: CommandId,
        spec: ExecSpec,
        cx: &mut Context<'_, impl World>,
    ) {
        let (id, who) = (command.sandbox, self.waiter(command.sandbox, OpId::Exec(command)));
        let faulted = if self.uses_disks { self.fault_in(id, cx) } else { Bytes::ZERO };
        let touches = self.memory.has_pending_demand(who.label.workload);
        if touches {
            if spec.portion.scratch > Bytes::ZERO {
                *self.sandboxes.flags(id) |= Flags::USES_SCRATCH;
            }
            self.memory.touch(command, spec.portion, || self.sandboxes.life(id).memory, cx);
        }
        let page_out = if touches || faulted > Bytes::ZERO { self.make_room(id, cx) } else { None };
        if self.state(id) == State::Running {
            if self.uses_disks {
                let dropped_share = self.memory.dropped_share(who.node);
                let pressure = Pressure { faulted, page_out, dropped_share };
                self.storage.use_disk(who, spec.portion, pressure, cx);
            }
            let (can_run, paged) = self.storage.read(who, spec, cx.world);
            if paged > 0 {
                self.memory.page(who.node, paged as i64, cx.world);
            }
            if can_run {
                self.start_prepared(command, spec, cx);
            }
            self.update_pending_demand(id);
            self.report_caches(cx);
        }
    }

    pub(super) fn command_progressed(
        &mut self,
        command: CommandId,
        cx: &mut Context<'_, impl World>,
    ) {
        if self.memory.climb_ramp(command, || self.sandboxes.life(command.sandbox).memory, cx) {
            self.make_room(command.sandbox, cx);
        }
    }

    /// Brings back what is in the swap of the working set of a sandbox, and of the member it has leased.
    #[inline(never)]
    fn fault_in(&mut self, id: SandboxId, cx: &mut Context<'_, impl World>) -> Bytes {
        let member = self.template(id).pool.map(|_| self.pools.partner(id));
        let faults = member.into_iter().chain([id]).map(|id| self.memory.fault_in(id, cx.world));
        faults.fold(Bytes::ZERO, |sum, bytes| sum + bytes)
    }

    /// Deals with a command that failed, or whose sandbox is not running. Returns whether the
    /// command is to count as finished all the same.
    #[cold]
    fn accepts_result(
        &mut self,
        id: SandboxId,
        number: u32,
        result: Result<ExitStatus, Reason>,
        cx: &mut Context<'_, impl World>,
    ) -> bool {
        let command = CommandId { sandbox: id, number };
        match (self.state(id), result) {
            _ if !self.is_open(command) => {}
            (State::Paused | State::Forking, _) => {
                let completion = Completion::succeeded(OpId::Exec(command), Span::ZERO);
                self.backlog.push(id, Held::Completion(Completion { result, ..completion }));
            }
            (State::Running, Ok(_))
                if !self.sandboxes.flags(id).contains(Flags::FAILS_ON_ERROR) =>
            {
                return true;
            }
            (State::Running, _) => {
                self.terminate(id, result.err().unwrap_or(Reason::CommandFailed).outcome(), cx);
            }
            _ => {}
        }
        false
    }
}
