//! The model's entry points, and the lifecycle that leads each sandbox from its create to its end.
//!
//! The files here follow the stages of that life. They ask the owners of the state for decisions,
//! change the sandbox's state, and tell the world what to do.

mod adopting;
mod booting;
mod commands;
mod faults;
mod leasing;
mod placing;
mod prefetching;
mod scaling;
mod status;
mod stopping;
mod stuck;
mod suspending;

use std::collections::VecDeque;

pub use self::status::{NodeStatus, SandboxStatus};
use super::autoscaler::Autoscaler;
use super::backlog::Backlog;
use super::command_timeouts::CommandTimeouts;
use super::incidents::Incidents;
use super::memory::Memory;
use super::nodes::Nodes;
use super::outbox::Outbox;
use super::pauses::Pauses;
use super::pools::Pools;
use super::quotas::Quotas;
use super::sandboxes::{SandboxCounts, SandboxTable, SandboxView};
use super::scaling::Scaling;
use super::scheduler::Scheduler;
use super::snapshots::Snapshots;
use super::storage::{Storage, Waiter};
use super::telemetry::Telemetry;
use super::timeouts::Timeouts;
use crate::action::{Action, Completion, OpId, Task};
use crate::api::{ApiError, Output, Reply, Request, RequestId};
use crate::facts::{Fact, Health};
use crate::ids::{BackendId, Label, PoolId, SandboxId, WorkloadId};
use crate::lifecycle::{Outcome, Reason, State};
use crate::scenario::Scenario;
use crate::scenario::options::{Fork, PauseIdle};
use crate::units::{Span, Time};
use crate::world::{Context, Effect, Event, Rank, SandboxTimer, Timer, World};

/// A cluster of sandboxes. `S` is whatever its client wants to remember about each.
///
/// After each [`Model::submit`] or [`Model::handle`], [`Model::poll`] until nothing is left and then
/// call [`Model::run_deferred`], and repeat both until that returns `false`.
pub struct Model<S = ()> {
    sandboxes: SandboxTable<S>,
    outbox: Outbox,
    deferred: Deferred,
    /// The latest instant seen, and how far through its order of events the run has come.
    reached: (Time, Rank),
    is_halted: bool,
    /// Whether to decide as revision 1 did, so that a journal of format 1 plays as it ran.
    is_revision_1: bool,
    /// Whether the client will ask for more, whatever becomes of what it has.
    expects_requests: bool,
    /// The template of each workload, and then of each pool's members.
    templates: Vec<Template>,
    /// Whether any workload has an image or resident memory.
    uses_resources: bool,
    has_many_nodes: bool,
    /// Whether any command may wait for reads, operations or swap on its node's disk.
    uses_disks: bool,
    /// The creates that are about to begin. An out-of-memory kill frees a start slot, whose next
    /// holder may be killed in turn, and this queue keeps that from recursing.
    starting: VecDeque<SandboxId>,
    /// Completions that were held back, and are now due.
    late: VecDeque<Completion>,

    nodes: Nodes,
    scheduler: Scheduler,
    telemetry: Option<Box<Telemetry>>,
    autoscaler: Option<Autoscaler>,
    scaling: Option<Box<Scaling>>,
    quotas: Quotas,
    timeouts: Timeouts,
    command_timeouts: CommandTimeouts,
    pauses: Pauses,
    backlog: Backlog,
    snapshots: Snapshots,
    pools: Pools,
    storage: Storage,
    memory: Memory,
    incidents: Incidents,
}

/// The settings that all sandboxes of one workload share.
#[derive(Clone, Copy)]
struct Template {
    backend: BackendId,
    project: Option<usize>,
    pool: Option<PoolId>,
    restores: bool,
    fork: Option<Fork>,
    pause_idle: Option<PauseIdle>,
}

bitflags::bitflags! {
    /// Work that would otherwise recurse, and so waits until the client has polled every output.
    #[derive(Clone, Copy, PartialEq, Eq)]
    struct Deferred: u8 {
        const RECONCILE_POOLS = 1;
        const DRAIN_QUEUE = 2;
        const LATE_COMPLETIONS = 4;
        /// This bit and the next stay set while their condition holds, and depend on the client's
        /// outlook.
        const ONLY_MEMBERS = 8;
        const DORMANT_INCIDENTS = 16;
    }
}

impl<S: Default> Model<S> {
    pub fn new(scenario: &Scenario) -> Self {
        let templates = scenario.all_workloads().map(|workload| Template {
            backend: workload.backend,
            project: workload.options.project,
            pool: workload.options.pool.map(|pool| PoolId(pool as u32)),
            restores: workload.options.restore,
            fork: workload.options.fork,
            pause_idle: workload.options.pause_idle,
        });
        let templates: Vec<_> = templates.collect();
        Self {
            sandboxes: SandboxTable::new(scenario),
            outbox: Outbox::default(),
            deferred: Deferred::empty(),
            reached: (Time::ZERO, Rank::Work),
            is_halted: false,
            is_revision_1: scenario.revision == 1,
            expects_requests: true,
            has_many_nodes: scenario.node_count() >= prefetching::MANY_NODES,
            uses_resources: scenario.all_workloads().any(|it| it.uses_resources(scenario)),
            uses_disks: scenario.uses_disks(),
            starting: VecDeque::new(),
            late: VecDeque::new(),
            nodes: Nodes::new(&scenario.nodes, scenario.scheduler.rechecks),
            scheduler: Scheduler::new(scenario),
            telemetry: Telemetry::new(scenario),
            autoscaler: Autoscaler::new(scenario),
            scaling: Scaling::new(scenario),
            quotas: Quotas::new(&scenario.projects),
            timeouts: Timeouts::default(),
            command_timeouts: CommandTimeouts::default(),
            pauses: Pauses::new(templates.len()),
            backlog: Backlog::default(),
            snapshots: Snapshots::default(),
            pools: Pools::new(scenario),
            storage: Storage::new(scenario),
            memory: Memory::new(scenario),
            incidents: Incidents::new(scenario),
            templates,
        }
    }

    /// Takes a request. If it is accepted, exactly one [`Output::Reply`] follows with the id that
    /// is returned. `now` must never go back.
    pub fn submit(
        &mut self,
        now: Time,
        request: Request,
        world: &mut impl World,
    ) -> Result<RequestId, ApiError> {
        let mut cx = self.context(now, Rank::Arrival, world);
        self.serve(request, &mut cx)
    }

    /// Takes an event, of which [`Event::Begin`] must be the first. `now` must never go back.
    pub fn handle(&mut self, now: Time, event: Event, world: &mut impl World) {
        let mut cx = self.context(now, event.rank(), world);
        self.dispatch(&event, &mut cx);
    }

    /// Takes the oldest output that the client has not received yet.
    #[inline(always)]
    pub fn poll(&mut self) -> Option<Output> {
        self.outbox.pop()
    }

    /// Does some of the work that was put off, and returns whether there was any.
    pub fn run_deferred(&mut self, world: &mut impl World) -> bool {
        let (now, rank) = self.reached;
        self.run_next_deferred(&mut Context { now, rank, world })
    }

    /// Returns a sandbox's state, which is `Ended` for a stale or unknown id.
    #[inline(always)]
    pub fn state(&self, id: SandboxId) -> State {
        self.sandboxes.state(id)
    }

    /// Returns a client's sandbox, or `None` if it has ended.
    #[inline(always)]
    pub fn sandbox(&mut self, id: SandboxId) -> Option<SandboxView<'_, S>> {
        self.sandboxes.view(id)
    }

    /// How many commands of a sandbox have not been answered yet.
    pub fn open_commands(&self, id: SandboxId) -> usize {
        if self.state(id) == State::Ended { 0 } else { self.sandboxes.open_commands(id) }
    }

    /// Returns the label and the outcome of a sandbox that is stopping, and otherwise `None`.
    pub fn pending_outcome(&self, id: SandboxId) -> Option<(Label, Outcome)> {
        let is_stopping = self.state(id) == State::Stopping;
        is_stopping.then(|| (self.sandboxes.label(id), self.sandboxes.life(id).outcome))
    }

    pub fn sandbox_counts(&self) -> SandboxCounts {
        self.sandboxes.sandbox_counts()
    }

    /// Whether there is no sandbox, and no node's CPU works for one.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.sandboxes.is_empty() && !self.storage.is_unpacking()
    }

    #[inline]
    pub fn is_halted(&self) -> bool {
        self.is_halted
    }

    #[inline(always)]
    pub(crate) fn context<'a, W>(
        &mut self,
        now: Time,
        rank: Rank,
        world: &'a mut W,
    ) -> Context<'a, W> {
        let rank = if now > self.reached.0 { rank } else { rank.max(self.reached.1) };
        self.reached = (now, rank);
        Context { now, rank, world }
    }

    /// Checks the id in a request, which nothing else does, and then serves the request.
    #[inline(always)]
    pub(crate) fn serve(
        &mut self,
        request: Request,
        cx: &mut Context<'_, impl World>,
    ) -> Result<RequestId, ApiError> {
        if request.sandbox().is_some_and(|id| self.sandboxes.view(id).is_none()) {
            return Err(ApiError::NotFound);
        }
        match request {
            Request::Create(spec, snapshot) => {
                self.create(&spec, snapshot, cx).map(RequestId::Create)
            }
            Request::Forgo(spec) => self.forgo(&spec, cx).map(RequestId::Create),
            Request::Exec(id, spec) => self.exec(id, spec, cx).map(RequestId::Exec),
            Request::Cancel(command) => self.cancel_command(command, cx),
            Request::Kill(id, reason) => Ok(self.kill(id, reason, cx)),
            Request::Pause { sandbox, swap } => self.set_paused(sandbox, Some(swap), cx),
            Request::Resume(id) => self.set_paused(id, None, cx),
            Request::Touch { sandbox, holds } => self.touch(sandbox, holds, cx),
            Request::Snapshot(id) => self.snapshot(id, cx),
            Request::DeleteSnapshot(id) => self.delete_snapshot(id, cx),
            Request::SetTimeout(id, ttl) => self.set_timeout(id, ttl, cx),
            Request::ReleasePool(_) if self.is_revision_1 => Ok(self.done()),
            Request::ReleasePool(pool) => self.release_pool(pool),
            Request::Adopt(spec, node) => self.adopt(&spec, node, cx).map(RequestId::Create),
            Request::AdoptSnapshot(workload, node) => self.adopt_snapshot(workload, node, cx),
        }
    }

    pub(crate) fn dispatch(&mut self, event: &Event, cx: &mut Context<'_, impl World>) {
        match *event {
            Event::Done(completion) => {
                self.complete(completion, cx).into_iter().for_each(|reply| self.outbox.push(reply))
            }
            _ if self.is_halted => {}
            Event::Begin => {
                self.incidents.schedule_all(cx);
                self.scaling.iter().for_each(|scaling| scaling.schedule_joins(cx));
                if self.pools.len() > 0 {
                    cx.set_timer(cx.now, Timer::OpenPools);
                }
            }
            Event::Timer(timer) => self.handle_timer(timer, cx),
            Event::Progress(command) => self.command_progressed(command, cx),
            Event::Died(id) if self.state(id).is_serving() => {
                self.terminate(id, Reason::Crashed.outcome(), cx);
            }
            Event::Died(_) => {}
            Event::NodeLost(node) => self.lose_node(node, cx),
            Event::NodeBack(node) => self.regain_node(node, cx),
            Event::Halt(reason) => {
                self.halt(reason.map_or(Outcome::Unfinished, Reason::outcome), cx)
            }
            Event::Stuck => {
                self.record_blockers(true, cx);
                self.halt(Outcome::Unfinished, cx);
            }
        }
    }

    /// Handles the end of an action. Its sandbox may have moved on, or its node may be cut off. The
    /// reply to a command is returned, which spares the commonest output the outbox.
    #[inline(always)]
    pub(crate) fn complete(
        &mut self,
        completion: Completion,
        cx: &mut Context<'_, impl World>,
    ) -> Option<Output> {
        let Completion { op, phases, work, result } = completion;
        cx.record(Fact::Worked(work, op));
        if self.nodes.is_any_cut_off() && self.withhold(&mut { completion }, cx.now) {
            return None;
        }
        match op {
            OpId::Exec(command) => {
                self.telemetry.iter_mut().for_each(|it| it.report(command, work, cx.now));
                return self.command_ended(command, result, cx);
            }
            OpId::Create(id) => self.create_ended(id, phases, result.err(), cx),
            // The sandbox has done its work, so a failed stop does not change its outcome.
            OpId::Stop(id) if self.state(id) == State::Stopping => self.release(id, cx),
            OpId::Control(id) => match (self.state(id), result) {
                (State::Forking, Err(Reason::NoSnapshot)) => self.snapshot_failed(id, cx),
                (State::Paused | State::Forking | State::Resetting, Err(reason)) => {
                    self.terminate(id, reason.outcome(), cx);
                }
                (State::Paused, _) => self.advance_pause(id, true, cx),
                (State::Forking, _) => self.snapshot_taken(id, cx),
                (State::Resetting, _) => self.member_was_reset(id, cx),
                _ => {}
            },
            OpId::Transfer(id) => self.transfer_ended(id, result.err(), cx),
            OpId::Stop(_) => {}
        }
        None
    }

    #[inline(always)]
    pub(crate) fn has_pending_work(&self) -> bool {
        !self.outbox.is_empty() | !self.deferred.is_empty()
    }

    pub(crate) fn run_next_deferred(&mut self, cx: &mut Context<'_, impl World>) -> bool {
        if self.deferred.is_empty() || self.is_halted {
            return false;
        }
        if self.deferred.intersects(Deferred::RECONCILE_POOLS | Deferred::DRAIN_QUEUE) {
            if self.take_deferred(Deferred::RECONCILE_POOLS) {
                self.reconcile_pools(cx);
            }
            if self.take_deferred(Deferred::DRAIN_QUEUE) {
                self.drain_queue(cx);
            }
            return true;
        }
        if let Some(completion) = self.late.pop_front() {
            // Its work was counted when it first came.
            self.dispatch(&Event::Done(Completion { work: Span::ZERO, ..completion }), cx);
            return true;
        }
        self.deferred -= Deferred::LATE_COMPLETIONS;
        if !self.sandboxes.has_only_members() {
            self.deferred -= Deferred::ONLY_MEMBERS;
        }
        if !self.is_stalled() && self.take_deferred(Deferred::DORMANT_INCIDENTS) {
            self.incidents.wake_dormant(cx);
        }
        !self.outbox.is_empty()
    }

    /// Whether what the model does next depends on what its client will ask for.
    #[inline]
    pub(crate) fn needs_outlook(&self) -> bool {
        self.deferred.intersects(Deferred::ONLY_MEMBERS | Deferred::DORMANT_INCIDENTS)
    }

    pub(crate) fn expect_requests(&mut self, expects_requests: bool) {
        self.expects_requests = expects_requests;
    }

    /// Drops all later outputs, so that a halt need not answer a client that has stopped listening.
    pub(crate) fn disconnect(&mut self) {
        self.outbox.close();
    }

    fn handle_timer(&mut self, timer: Timer, cx: &mut Context<'_, impl World>) {
        match timer {
            _ if !self.awaits(timer) => {}
            Timer::Sandbox(SandboxTimer::Ttl, id) => self.check_ttl(id, cx),
            Timer::Sandbox(SandboxTimer::CommandTimeout, id) => self.time_out_commands(id, cx),
            Timer::Sandbox(SandboxTimer::IdleTimeout, id) => self.check_idle_timeout(id, cx),
            Timer::Sandbox(SandboxTimer::PauseIdle, id) => self.check_pause_idle(id, cx),
            Timer::Sandbox(SandboxTimer::MemberIdle, id) => self.check_idle_member(id, cx),
            Timer::Sandbox(SandboxTimer::Reclaim, id) => self.memory.reclaim(id, cx),
            Timer::Sandbox(SandboxTimer::DecisionTimeout, id) => {
                self.terminate(id, Reason::QueueTimeout.outcome(), cx);
            }
            Timer::Decision(replica) => self.decide(replica, cx),
            Timer::Scale => self.scale(cx),
            Timer::NodeStarted(node) => self.bring_up(node, cx),
            Timer::Join(group) => self.join(group, cx),
            Timer::Rental(kind, node, _) => self.handle_rental_timer(kind, node, cx),
            Timer::PlacementTimeout(node) => {
                let unanswered = self.scheduler.time_out_placements(node, cx);
                self.place_again(unanswered, cx);
            }
            Timer::OpenPools => {
                self.pools.open_all();
                self.deferred |= Deferred::RECONCILE_POOLS | Deferred::ONLY_MEMBERS;
            }
            Timer::Refill(pool) => {
                self.pools.handle_refill_timer(pool);
                self.deferred |= Deferred::RECONCILE_POOLS;
            }
            Timer::IncidentBegins(id) => self.begin_incident(id, cx),
            Timer::IncidentEnds(id, round) => self.end_incident(id, round, cx),
            Timer::Probe => {
                let nodes = &self.nodes;
                self.scheduler
                    .probe(|node| (!nodes.is_silent(node)).then(|| nodes.sample(node)), cx);
            }
            Timer::Pull => self.pull(cx),
            Timer::QueueTimeout => self.time_out_queue(cx),
            Timer::End => {
                self.record_blockers(false, cx);
                self.halt(Outcome::Unfinished, cx);
            }
            Timer::Client(_) => {}
        }
    }

    /// Keeps the completion if its node is cut off, and returns whether it is.
    #[cold]
    fn withhold(&mut self, &mut completion: &mut Completion, now: Time) -> bool {
        let node = match (completion.op, completion.op.sandbox()) {
            (OpId::Transfer(id), _) => self.storage.node_of(id),
            (_, id) => id.filter(|id| self.state(*id).is_alive()).map(|id| self.sandboxes.node(id)),
        };
        let node = node.filter(|node| self.nodes.health(*node) == Health::CutOff);
        node.inspect(|node| self.nodes.withhold(*node, completion, now)).is_some()
    }

    fn defer_completion(&mut self, completion: Completion) {
        self.late.push_back(completion);
        self.deferred |= Deferred::LATE_COMPLETIONS;
    }

    #[inline]
    fn take_deferred(&mut self, work: Deferred) -> bool {
        let is_due = self.deferred.contains(work);
        self.deferred -= work;
        is_due
    }

    /// Accepts a request that needs no further work, and replies to it at once.
    #[inline]
    fn done(&mut self) -> RequestId {
        let request = self.outbox.next_request();
        self.outbox.reply(request, Ok(Reply::Done));
        request
    }

    /// Whether a workload is one that a client may ask for, and not that of a pool's members.
    #[inline]
    fn has_clients(&self, workload: WorkloadId) -> bool {
        workload.index() < self.templates.len() - self.pools.len()
    }

    #[inline]
    fn template(&self, id: SandboxId) -> &Template {
        &self.templates[self.sandboxes.label(id).workload.index()]
    }

    #[inline(always)]
    fn start(&self, id: SandboxId, op: OpId, task: Task, cx: &mut Context<'_, impl World>) {
        let action = Action { label: self.sandboxes.label(id), task };
        cx.apply(Effect::Start(self.sandboxes.node(id), op, action));
    }

    fn waiter(&self, id: SandboxId, op: OpId) -> Waiter {
        Waiter { op, id, node: self.sandboxes.node(id), label: self.sandboxes.label(id) }
    }
}
