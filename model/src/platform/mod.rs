//! The platform: it takes clients' requests and leads each sandbox through its life.

mod cloud;
mod completions;
mod expiry;
mod faults;
mod forks;
mod memory;
mod nodes;
mod pauses;
mod placing;
mod pools;
mod provision;
mod queue;
mod quotas;
mod replica;
mod sandboxes;
mod silence;
mod slots;
mod storage;
mod watcher;

use std::collections::VecDeque;

use crate::conduct::Conduct;
use crate::edge::{Action, Command, OpId, OpKind, Order, SandboxId, Task, World};
use crate::lifecycle::{Outcome, State};
use crate::limits::Limit;
use crate::model::Turn;
use crate::resources::Needs;
use crate::scenario::{NodeId, Scenario, Usage, WorkloadId};
use crate::units::{Bytes, Cores, Span, Time};
use cloud::Rentals;
use expiry::Deadlines;
use forks::Forks;
pub(crate) use nodes::Nodes;
use pauses::Pauses;
use placing::Scheduler;
use pools::Pools;
use provision::{Provision, Waiter};
use quotas::Quotas;
use sandboxes::{Sandbox, Sandboxes};
use silence::Silence;
use slots::Slots;

/// `S` is whatever a client wants to remember about each sandbox.
pub(crate) struct Platform<S> {
    sandboxes: Sandboxes<S>,
    deadlines: Slots<Deadlines>,
    nodes: Nodes,
    scheduler: Scheduler,
    provision: Provision,
    notices: VecDeque<Notice>,

    /// If it is, nothing below is ever looked at.
    is_plain: bool,
    /// For each workload and each pool.
    conducts: Vec<Conduct>,
    quotas: Quotas,
    pools: Pools,
    forks: Forks,
    pauses: Pauses,
    rentals: Option<Rentals>,
    silence: Silence,
}

/// A request for a sandbox.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    pub cpu: Cores,
    pub memory: Bytes,
    pub ttl: Option<Span>,
    pub idle_timeout: Option<Span>,
    pub steps_done: u64,
}

/// What the platform tells a client.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Notice {
    Ready(SandboxId),
    /// Its command finished.
    Answered(SandboxId),
    /// Its snapshot is there for its children.
    Forked {
        parent: SandboxId,
        workload: WorkloadId,
        index: u64,
    },
    /// Its clocks stood still for this long.
    Resumed(SandboxId, Span),
    Ended {
        id: SandboxId,
        workload: WorkloadId,
        index: u64,
        outcome: Outcome,
    },
}

/// A ready sandbox, as its client sees it.
pub(crate) struct Seat<'a, S> {
    pub workload: WorkloadId,
    pub index: u64,
    pub commands: u64,
    pub session: &'a mut S,
}

/// The requests.
impl<S: Default> Platform<S> {
    pub fn create(
        &mut self,
        workload: WorkloadId,
        index: u64,
        request: Request,
        needs: Option<Needs>,
        turn: &mut Turn<'_, impl World>,
    ) -> Result<SandboxId, Limit> {
        let id = self.sandboxes.add(workload, index, request, turn)?;
        self.set_deadlines(id, request);
        needs.inspect(|needs| self.provision.arrived(id, *needs));
        self.pauses.arrived(id);
        self.schedule(id, turn);
        Ok(id)
    }

    /// Runs a command in a sandbox that is ready.
    #[inline(always)]
    pub fn exec(&mut self, id: SandboxId, command: Command, turn: &mut Turn<'_, impl World>) {
        let Sandbox { workload, index, node, commands: step, .. } = self.sandboxes[id];
        let task = Task::Exec { step, command: self.begin_command(id, command, turn) };
        turn.world.start(
            node,
            OpId { sandbox: id, kind: OpKind::Exec },
            Action { workload, index, task },
        );
    }

    /// Stops a sandbox that its client is done with, unless the platform already has.
    pub fn stop(&mut self, id: SandboxId, turn: &mut Turn<'_, impl World>) {
        if self.serves(id) {
            self.begin_stop(id, Outcome::Completed, turn);
        }
    }
}

impl<S: Default> Platform<S> {
    pub fn new(scenario: &Scenario) -> Self {
        Self {
            sandboxes: Sandboxes::new(scenario),
            deadlines: Slots::default(),
            nodes: Nodes::new(scenario),
            scheduler: Scheduler::new(scenario),
            provision: Provision::new(scenario),
            notices: VecDeque::new(),

            is_plain: scenario.is_plain(),
            conducts: scenario.all_workloads().map(|workload| workload.conduct.clone()).collect(),
            quotas: Quotas::new(scenario),
            pools: Pools::new(scenario),
            forks: Forks::default(),
            pauses: Pauses::new(scenario),
            rentals: Rentals::new(scenario),
            silence: Silence::default(),
        }
    }

    #[inline]
    pub fn has_notices(&self) -> bool {
        !self.notices.is_empty()
    }

    #[inline]
    pub fn next_notice(&mut self) -> Option<Notice> {
        self.notices.pop_front()
    }

    #[inline]
    pub fn seat(&mut self, id: SandboxId) -> Option<Seat<'_, S>> {
        (self.sandboxes.state(id) == State::Ready).then(|| {
            let sandbox = &mut self.sandboxes[id];
            let (workload, index, commands) = (sandbox.workload, sandbox.index, sandbox.commands);
            Seat { workload, index, commands, session: &mut sandbox.session }
        })
    }

    /// A sandbox that is served, and when the command that it runs was issued, by its own clock.
    pub fn occupant(&mut self, id: SandboxId) -> Option<(Seat<'_, S>, Option<Time>)> {
        self.serves(id).then(|| {
            let issued =
                (self.sandboxes[id].state == State::Running).then(|| self.active_since(id));
            let sandbox = &mut self.sandboxes[id];
            let (workload, index, commands) = (sandbox.workload, sandbox.index, sandbox.commands);
            (Seat { workload, index, commands, session: &mut sandbox.session }, issued)
        })
    }

    /// Whether the sandbox has become ready, and has not begun to stop.
    #[inline]
    pub fn serves(&self, id: SandboxId) -> bool {
        (State::Ready..State::Stopping).contains(&self.sandboxes.state(id))
    }

    #[inline]
    pub fn state(&self, id: SandboxId) -> State {
        self.sandboxes.state(id)
    }

    /// The workload and index of the latest sandbox in this one's slot.
    pub fn who(&self, id: SandboxId) -> (WorkloadId, u64) {
        (self.sandboxes[id].workload, self.sandboxes[id].index)
    }

    /// How a sandbox that is stopping will be counted.
    pub fn outcome(&self, id: SandboxId) -> Outcome {
        self.sandboxes.life(id).outcome
    }

    /// Likewise, if it is being created, and not just leased.
    pub fn booting(&self, id: SandboxId) -> Option<(WorkloadId, u64)> {
        (self.state(id) == State::Creating && !self.is_pooled(id)).then(|| self.who(id))
    }

    /// Those that have not ended and that `pick` takes, in order of workload and then index.
    pub fn ids(&self, pick: impl Fn(WorkloadId, NodeId) -> bool) -> Vec<SandboxId> {
        self.sandboxes.ids(pick)
    }

    pub fn has_any_alive(&self) -> bool {
        self.sandboxes.alive > 0
    }

    /// Does what must not nest within an event. Returns whether there was anything.
    pub fn settle(
        &mut self,
        clients_are_done: bool,
        turn: &mut Turn<'_, impl World>,
    ) -> Result<bool, Limit> {
        self.date_back();
        if clients_are_done && self.sandboxes.has_only_members() {
            self.close_pools(turn);
            return Ok(false);
        }
        let was_busy = self.tend_pools(turn)?;
        let has_moved = std::mem::take(&mut self.scheduler.has_moved);
        if has_moved {
            self.drain_queue(turn);
        }
        Ok(was_busy || has_moved)
    }

    pub fn is_empty(&self) -> bool {
        self.sandboxes.is_empty() && !self.provision.storage.is_unpacking()
    }

    #[inline(always)]
    pub fn prefetch(
        &self,
        ids: impl Iterator<Item = SandboxId> + Clone,
        is_near: bool,
        may_end: impl Fn(&S, u64) -> bool,
    ) {
        if is_near {
            self.sandboxes.prefetch_details(ids.clone(), may_end)
        } else {
            self.sandboxes.prefetch(ids.clone())
        }
        if self.provision.is_used {
            ids.for_each(|id| self.provision.storage.prefetch(id, is_near));
        }
    }

    /// Returns the command with no more threads than the sandbox may use.
    #[inline(always)]
    fn begin_command(
        &mut self,
        id: SandboxId,
        command: Command,
        turn: &mut Turn<'_, impl World>,
    ) -> Command {
        let sandbox = &mut self.sandboxes[id];
        let command = Command { threads: command.threads.min(sandbox.threads), ..command };
        sandbox.commands += 1;
        sandbox.alone = command.alone();
        self.sandboxes.shift_from(id, State::Ready, State::Running, turn);
        command
    }

    #[inline(always)]
    fn start(&self, id: SandboxId, task: Task, turn: &mut Turn<'_, impl World>) {
        let sandbox = &self.sandboxes[id];
        let action = Action { workload: sandbox.workload, index: sandbox.index, task };
        turn.world.start(sandbox.node, OpId { sandbox: id, kind: task.kind() }, action);
    }

    /// Abandons whatever the sandbox is doing.
    fn cancel(&mut self, id: SandboxId, turn: &mut Turn<'_, impl World>) {
        self.go_back(id, turn);
        if let Some(kind) = self.awaited(id) {
            turn.world.cancel(self.sandboxes[id].node, OpId { sandbox: id, kind });
        }
    }

    /// Takes a sandbox that is about to stop back to the state that it left for a pause, a fork or a loan.
    #[inline]
    fn go_back(&mut self, id: SandboxId, turn: &mut Turn<'_, impl World>) {
        let (state, node) = (self.sandboxes[id].state, self.sandboxes[id].node);
        if !(State::Paused..State::Stopping).contains(&state) {
            return;
        }
        turn.world.cancel(node, OpId { sandbox: id, kind: OpKind::Upkeep });
        match state {
            State::Paused => self.leave_pause(id, turn),
            _ => self.sandboxes.shift(id, State::Ready, turn),
        }
        if state == State::Forking {
            turn.world.order(Order::Discard { node, snapshot: id });
        }
    }

    #[inline]
    fn conduct(&self, id: SandboxId) -> &Conduct {
        &self.conducts[self.sandboxes[id].workload.index()]
    }

    fn begin_create(&mut self, id: SandboxId, turn: &mut Turn<'_, impl World>) {
        self.sandboxes.shift(id, State::Creating, turn);
        if self.provision.is_used { self.provide(id, turn) } else { self.start_create(id, turn) }
    }

    fn start_create(&self, id: SandboxId, turn: &mut Turn<'_, impl World>) {
        let life = self.sandboxes.life(id);
        let (cpu, memory) = (life.cpu, life.memory);
        let task = match (!self.is_plain).then(|| (self.conduct(id), self.origin(id))) {
            Some((conduct, _)) if conduct.pool.is_some() => {
                Task::Lease { member: self.pools.partner(id) }
            }
            Some((conduct, fork)) if conduct.restore || fork.is_some() => {
                Task::Restore { cpu, memory, fork }
            }
            _ => Task::Create { cpu, memory },
        };
        self.start(id, task, turn);
    }

    fn free_start_slot(&mut self, id: SandboxId, turn: &mut Turn<'_, impl World>) {
        if self.is_pooled(id) {
            return;
        }
        while let Some(next) = self.nodes.pass_start_slot(self.sandboxes[id].node) {
            // Otherwise it has left the line.
            if self.sandboxes.state(next) == State::Admitted {
                return self.begin_create(next, turn);
            }
        }
    }

    #[inline]
    fn stop_task(&self, id: SandboxId) -> Task {
        if self.is_pooled(id) { Task::Return } else { Task::Stop }
    }

    /// Stops a sandbox that has no action under way any more.
    fn begin_stop(&mut self, id: SandboxId, outcome: Outcome, turn: &mut Turn<'_, impl World>) {
        self.go_back(id, turn);
        let state = self.sandboxes[id].state;
        if state == State::Running {
            self.sandboxes.note_command(id, false, turn);
        }
        self.sandboxes.settle(id, outcome);
        self.sandboxes.shift(id, State::Stopping, turn);
        if self.provision.is_used {
            self.wind_down(id, outcome, turn);
        } else {
            self.start(id, self.stop_task(id), turn);
        }
        if state == State::Creating {
            self.free_start_slot(id, turn);
        } else if self.is_member(id) {
            self.fail_borrower(id, outcome, turn);
        }
    }

    /// Ends a sandbox that is on a node, and returns its reservation.
    fn release(&mut self, id: SandboxId, turn: &mut Turn<'_, impl World>) {
        let node = self.sandboxes[id].node;
        let reserved = self.reserved(id);
        self.end(id, turn);
        if let Some(reserved) = reserved {
            self.nodes.release(node, reserved, turn.world);
            self.room_changed(node, turn);
        }
    }

    /// What it holds of its node, unless it uses a member's reservation.
    #[inline]
    fn reserved(&self, id: SandboxId) -> Option<Usage> {
        (!self.is_pooled(id)).then(|| self.sandboxes.life(id).reserved())
    }

    fn end(&mut self, id: SandboxId, turn: &mut Turn<'_, impl World>) {
        let ((workload, index), outcome) = (self.who(id), self.sandboxes.life(id).outcome);
        if self.provision.is_used {
            self.take_back(id, turn);
        }
        if !self.is_plain {
            self.close_books(id, turn);
        }
        self.sandboxes.shift(id, State::Ended, turn);
        if !self.is_member(id) {
            self.notices.push_back(Notice::Ended { id, workload, index, outcome });
        }
    }

    #[inline(never)]
    fn close_books(&mut self, id: SandboxId, turn: &mut Turn<'_, impl World>) {
        self.quotas.refund(id);
        self.leave_pool(id, turn.now);
        if self.sandboxes.life(id).reached(State::Ready).is_none() {
            self.let_go_of_snapshot(id, turn);
        }
    }
}
