//! The simulated nodes: they lead each action through its stages of shared CPU, lock and wait.

mod cpu_tasks;
mod crowded;
mod fifos;
mod instalments;
mod suspension;
mod throttling;
mod transfers;

use std::collections::{BTreeMap, VecDeque};

use sandtable_model::action::{Action, Completion, OpId, Task};
use sandtable_model::api::ExecSpec;
use sandtable_model::driver::{Agenda, Client, Driver};
use sandtable_model::facts::{Fact, Observer};
use sandtable_model::ids::{CommandId, Label, NodeId, WorkloadId};
use sandtable_model::prefetch::prefetch_row;
use sandtable_model::scenario::Scenario;
use sandtable_model::scenario::incidents::{Disruption, share};
use sandtable_model::units::{Span, Time};
use sandtable_model::world::{Effect, Timer, World};

use crate::cleanup::Cleanup;
use crate::contention::Contention;
use crate::costs::{COMMAND_CPU, COST_CPU, Costs, Stage, deduct_overhead, stage_mask};
use crate::cpu::Cpu;
use crate::crowding::Crowding;
use crate::event::{Packed, SimEvent};
use crate::hardware::transfers::Transfers;
use crate::ops::{CONTINUES, CpuMode, Ops};
use crate::oversubscription::Oversubscription;
use crate::paging::Paging;
use crate::queue::Queue;
use crate::slices::Slices;
use instalments::Instalments;
use suspension::Suspension;

pub(crate) struct Hardware<O> {
    pub queue: Queue<Packed>,
    /// What has happened at this instant, and the model has not been told of yet.
    reports: VecDeque<Report>,
    pub observer: O,
    /// The time of the latest fact. A stale event moves the clock, but not this.
    pub last_fact: Time,
    pub transfers: Transfers,
    costs: Costs,
    paging: Option<Box<Paging>>,
    crowding: Option<Box<Crowding>>,
    cleanup: Option<Box<Cleanup>>,
    slices: Option<Box<Slices>>,
    oversubscription: Option<Box<Oversubscription>>,
    instalments: Option<Box<Instalments>>,
    /// The CPU mode that each workload's actions begin in.
    modes: Vec<CpuMode>,
    nodes: Vec<Node>,
    ops: Ops,
    tasks_started: u32,
    finished: Vec<u32>,
    suspended: BTreeMap<u32, Suspension>,
}

pub(crate) enum Report {
    /// The action with this number has ended.
    Done(u32),
    Progress(CommandId),
}

#[repr(C, align(64))]
struct Node {
    contention: Option<Box<Contention>>,
    /// The actions that wait for dispatch. An entry with an old stamp no longer waits.
    undispatched: VecDeque<(u32, u32)>,
    /// When the node's current `SimEvent::Cpu` is due. An early one is harmless, so a start that
    /// only slows the other tasks sets no new one.
    cpu_due: Time,
    stamp: u32,
    /// Counts the tasks that found too few cores. While every thread has a core, a task's end is
    /// known at its start and is an ordinary event. Such a task has this count as its number, and
    /// its end holds if the count is still the same then.
    crowded_starts: u32,
    /// Each hosted sandbox has a launcher and a lock to itself.
    is_hosted: bool,
    cpu: Cpu,
    /// The launcher's and the lock's queues, of actions with their stamps. The first is the holder.
    fifos: [VecDeque<(u32, u32)>; 2],
}

/// Prefetches the first two cache lines of a node, which are all that a task needs to run alone.
#[inline(always)]
fn prefetch_node(nodes: &[Node], node: NodeId) {
    prefetch_row(nodes.as_ptr().wrapping_add(node.index()).cast::<[u8; 128]>());
}

// The larger methods are force-inlined only in release builds, since that costs minutes to compile.
impl<O: Observer> Agenda for Hardware<O> {
    fn expects(&self, counts: impl Fn(Timer) -> bool) -> bool {
        self.queue.iter().any(|due| self.is_live(*due, &counts))
    }
}

impl<O: Observer> World for Hardware<O> {
    #[inline(always)]
    fn apply(&mut self, effect: Effect) {
        match effect {
            Effect::SetTimer(at, timer) => self.set_timer(at, timer),
            Effect::Start(node, id, action) => self.start(node, id, action),
            Effect::Detach(_) | Effect::DeleteSnapshot(..) => {}
            Effect::Attach { .. } if self.paging.is_none() => {}
            _ => self.apply_rare(effect),
        }
    }

    #[inline]
    fn prefetch(&self, node: NodeId) {
        prefetch_node(&self.nodes, node);
        self.observer.prefetch(node);
    }

    fn reads_command_demand(&self) -> bool {
        self.paging.is_some() || self.oversubscription.is_some() || self.instalments.is_some()
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn start_command(&mut self, node: NodeId, command: CommandId, label: Label, spec: &ExecSpec) {
        let (workload, work) = (label.workload, spec.work);
        // Most commands cost the same each time, and then nothing is drawn.
        let (Some((cost, cost_mask)), None, false) =
            (self.costs.fixed_exec(workload), &self.paging, spec.includes_overhead)
        else {
            return self.start(
                node,
                OpId::Exec(command),
                Action { label, task: Task::Exec(*spec) },
            );
        };
        let mode = self.modes[workload.index()];
        let number = self.ops.add(
            OpId::Exec(command),
            node,
            (work.threads, mode),
            self.queue.now(),
            |lengths| {
                lengths[..COMMAND_CPU].copy_from_slice(cost);
                (lengths[COMMAND_CPU], lengths[COMMAND_CPU + 1]) = (work.cpu, work.wait);
                cost_mask | stage_mask(&[work.cpu, work.wait]) << COMMAND_CPU
            },
        );
        if cost_mask == 0 && work.cpu != Span::ZERO {
            self.start_cpu_task(number, work.cpu, work.threads);
        } else {
            self.enter_stage(number);
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn record(&mut self, fact: Fact<'_>) {
        self.last_fact = self.queue.now();
        if let Fact::Moved { sandbox, from, to } | Fact::Member { member: sandbox, from, to } = fact
            && let Some(crowding) = &mut self.crowding
        {
            crowding.moved(sandbox.workload, sandbox.node, from, to);
        }
        self.observer.observe(self.last_fact, fact);
    }
}

impl<O: Observer> Hardware<O> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn set_timer(&mut self, at: Time, timer: Timer) {
        self.queue.push(at, SimEvent::Timer(timer).pack());
    }

    #[inline(never)]
    fn apply_rare(&mut self, effect: Effect) {
        match effect {
            Effect::Cancel(node, id) => self.cancel(node, id),
            Effect::Suspend(command) => {
                self.ops.under_way(OpId::Exec(command)).into_iter().for_each(|op| self.suspend(op));
            }
            Effect::Resume(command) => {
                self.ops.under_way(OpId::Exec(command)).into_iter().for_each(|op| self.resume(op));
            }
            Effect::Attach { sandbox, needs, .. } => {
                self.paging.iter_mut().for_each(|paging| paging.attach(sandbox, needs));
            }
            Effect::Wipe(node) => self.end_transfers(node),
            Effect::ThrottleNode(node, millionths) => {
                let contention = self.nodes[node.index()].contention.iter_mut();
                contention.for_each(|contention| contention.pace = Some(share(millionths)));
                self.rebalance(node, 0);
                self.watch_cpu(node);
            }
            Effect::ThrottleStore(millionths) => self.throttle_store(share(millionths)),
            Effect::SetTimer(..)
            | Effect::Start(..)
            | Effect::Detach(_)
            | Effect::DeleteSnapshot(..) => {}
        }
    }

    /// Cancels an action. A transfer goes on until its node or the run ends.
    fn cancel(&mut self, node: NodeId, id: OpId) {
        let Some(number) = self.ops.under_way(id) else { return };
        if let Some(Suspension::Stopped { left, .. }) = self.suspended.remove(&number) {
            self.ops[number].cut_short(left);
            self.ops[number].give_up();
            return self.reports.push_back(Report::Done(number));
        }
        self.shares_if_slowed(number);
        let (op, mut undone) = (&mut self.ops[number], Span::ZERO);
        if op.stage() == Stage::Cpu {
            let cpu = self.nodes[node.index()].cpu_of(op.mode);
            undone = cpu.work_left(self.queue.now(), op.cpu_task, op.threads_now());
            if op.mode != CpuMode::Alone {
                cpu.unwatch(op.cpu_task);
            }
        }
        op.cut_short(undone);
        self.end_stage(number);
        self.watch_cpu(node);
    }

    pub fn new(scenario: &Scenario, observer: O) -> Self {
        let classes = scenario.all_workloads().map(|workload| workload.resources.is_best_effort);
        let mode = |best_effort| if best_effort { CpuMode::BestEffort } else { CpuMode::Alone };
        let modes: Vec<_> = classes.map(mode).collect();
        let may_slow =
            scenario.incidents.iter().any(|it| matches!(it.effect, Disruption::Slow { .. }));
        let costs = Costs::new(scenario);
        let first_idle = modes.iter().position(|mode| *mode == CpuMode::BestEffort);
        let idle_weight =
            |node| first_idle.map(|at| costs.backend(WorkloadId(at as u32), node).idle_weight);
        let nodes = (0..).map(NodeId).zip(scenario.each_node()).map(|(id, group)| Node {
            contention: Contention::new(group, idle_weight(id), may_slow),
            cpu: Cpu::new(group.cores, group.speed),
            crowded_starts: 0,
            cpu_due: Time::NEVER,
            stamp: 0,
            fifos: Default::default(),
            is_hosted: group.is_hosted,
            undispatched: VecDeque::new(),
        });
        Self {
            queue: Queue::default(),
            reports: VecDeque::new(),
            observer,
            last_fact: Time::ZERO,
            transfers: Transfers::new(scenario),
            nodes: nodes.collect(),
            slices: Slices::new(scenario, &costs),
            costs,
            paging: Paging::new(scenario),
            crowding: Crowding::new(scenario),
            cleanup: Cleanup::new(scenario),
            oversubscription: Oversubscription::new(scenario),
            instalments: Instalments::new(scenario),
            modes,
            ops: Ops::default(),
            tasks_started: 0,
            finished: Vec::new(),
            suspended: BTreeMap::new(),
        }
    }

    #[inline(never)]
    fn start(&mut self, node: NodeId, id: OpId, action: Action) {
        let Action { label, task } = action;
        let spec = match (task, id) {
            (Task::Transfer(transfer), OpId::Transfer(id)) => {
                return self.start_transfer((node, label.workload), id, transfer);
            }
            (Task::Exec(spec), _) => spec,
            _ => Default::default(),
        };
        let (mode, now) = (self.modes[label.workload.index()], self.queue.now());
        let backend = self.costs.backend(label.workload, node);
        let (mut withheld, mut turn, scratch) = (None, Span::ZERO, spec.portion.scratch);
        let number = self.ops.add(id, node, (spec.work.threads, mode), now, |lengths| {
            *lengths = self.costs.draw(backend, id, action, now);
            if spec.includes_overhead {
                deduct_overhead(lengths);
            }
            if let Some((paging, sandbox)) = self.paging.as_mut().zip(id.sandbox()) {
                paging.charge(sandbox, (label.workload, backend), task, lengths);
            }
            self.crowding.iter().for_each(|it| it.charge(node, backend, task, lengths));
            self.cleanup.iter_mut().for_each(|it| it.charge(id, action, lengths));
            if self.oversubscription.is_some() {
                turn = Oversubscription::turn(backend, lengths);
            }
            backend.drift.inspect(|drift| self.costs.drift(*drift, node, now, lengths));
            withheld =
                self.instalments.as_ref().and_then(|it| it.withhold(label, scratch, lengths));
            stage_mask(lengths) | withheld.map_or(0, |_| CONTINUES)
        });
        if let Some((instalments, remainder)) = self.instalments.as_mut().zip(withheld) {
            instalments.keep(number, remainder);
        }
        if let Some(oversubscription) = &mut self.oversubscription {
            oversubscription.begin(number, (label.workload, backend), turn, scratch);
        }
        self.enter_stage(number);
    }

    /// Starts an action of the node itself, which takes only `cpu` of CPU work.
    pub fn work(&mut self, node: NodeId, id: OpId, cpu: Span) {
        let number = self.ops.add(id, node, (1, CpuMode::Alone), self.queue.now(), |lengths| {
            *lengths = std::array::from_fn(|at| if at == COST_CPU { cpu } else { Span::ZERO });
            stage_mask(lengths)
        });
        self.enter_stage(number);
    }

    #[inline(always)]
    pub fn has_report(&self) -> bool {
        !self.reports.is_empty()
    }

    #[inline(always)]
    pub fn next_report(&mut self) -> Option<Report> {
        self.reports.pop_front()
    }

    /// Forgets an action that is done, and returns its completion.
    pub fn completion(&mut self, number: u32) -> Completion {
        let op = self.ops.remove(number);
        let mut completion = Completion::succeeded(op.id, op.work());
        if let OpId::Create(_) = op.id {
            completion.phases = op.phases(&self.nodes[op.node.index()].cpu);
        }
        completion
    }

    /// Returns the completion of an action if it is a command, and then forgets the action.
    #[inline(always)]
    pub fn command_completion(&mut self, number: u32) -> Option<Completion> {
        let OpId::Exec(command) = self.ops[number].id else { return None };
        Some(Completion::succeeded(OpId::Exec(command), self.ops.remove(number).work()))
    }

    /// Takes the next event, and prefetches the rows that the following events will touch.
    #[inline(always)]
    pub fn pop(&mut self, driver: &Driver<impl Client>) -> Option<Packed> {
        self.queue.pop(|coming, is_near| {
            let coming = coming.iter().map(|entry| entry.item);
            driver.prefetch(coming.clone().map(Packed::sandbox), is_near, |node, is_at_an_end| {
                match is_at_an_end {
                    true => self.observer.prefetch(node),
                    false => prefetch_node(&self.nodes, node),
                }
            });
            if !is_near {
                self.ops.prefetch(coming.map(Packed::op));
            }
        })
    }

    /// Ends a stage, and returns whether the action is done. [`Self::next_report`] then omits it.
    #[inline(always)]
    pub fn stage_due(&mut self, number: u32, stamp: u32) -> bool {
        let mut is_done = false;
        if self.ops[number].stamp == stamp && !self.shares_if_slowed(number) {
            self.end_stage_or(number, |_| is_done = true);
        }
        is_done
    }

    pub fn end_stage_if_current(&mut self, number: u32, stamp: u32) {
        if self.ops[number].stamp == stamp && !self.shares_if_slowed(number) {
            self.end_stage(number);
        }
    }

    /// Drops the stale events, and the timers for which `awaited` is false.
    pub fn sweep(&mut self, awaited: impl Fn(Timer) -> bool) {
        let mut queue = std::mem::take(&mut self.queue);
        queue.retain(|due| self.is_live(*due, &awaited));
        self.queue = queue;
    }

    fn is_live(&self, due: Packed, counts: impl Fn(Timer) -> bool) -> bool {
        match due.unpack() {
            SimEvent::Timer(timer) => counts(timer),
            SimEvent::Cpu { node, stamp, .. } => self.nodes[node.index()].stamp == stamp,
            SimEvent::Stage { op, stamp, .. } => self.ops[op].stamp == stamp,
            SimEvent::Request { .. } => true,
            SimEvent::Flow { flow, stamp } => self.transfers.network.stamp(flow) == stamp,
        }
    }

    /// Begins the action's next stage, or completes the action if it has none left.
    #[inline(never)]
    fn enter_stage(&mut self, number: u32) {
        let op = &self.ops[number];
        if !op.has_stage() {
            return match op.is_under_way() {
                true => self.next_instalment(number),
                false => self.reports.push_back(Report::Done(number)),
            };
        }
        let length = op.length();
        match op.stage() {
            Stage::Cpu => self.run(number, length),
            Stage::Wait => self.end_stage_at(number, self.queue.now() + length),
            stage => self.enqueue(number, stage),
        }
    }

    #[inline(never)]
    fn end_stage(&mut self, number: u32) {
        self.end_stage_or(number, |hardware| hardware.reports.push_back(Report::Done(number)));
    }

    /// Ends the action's stage and begins its next, or calls `done`.
    #[inline(always)]
    fn end_stage_or(&mut self, number: u32, done: impl FnOnce(&mut Self)) {
        if self.ops[number].position() == COST_CPU && self.oversubscription.is_some() {
            self.leaves_crowd(number);
        }
        let (now, op) = (self.queue.now(), &mut self.ops[number]);
        let (node, threads, mode, stage) = (op.node, op.threads_now(), op.mode, op.stage());
        op.end_stage(now);
        let goes_on = op.is_under_way();
        if stage == Stage::Cpu {
            self.leave_cpu(node, threads, mode);
        } else if stage.is_exclusive() {
            self.dequeue(node, stage, number);
            if !self.suspended.is_empty() && self.halts_after_release(number) {
                return;
            }
        }
        if goes_on {
            self.enter_stage(number)
        } else {
            done(self)
        }
        if stage == Stage::Cpu && !self.nodes[node.index()].undispatched.is_empty() {
            self.dispatch(node);
        }
    }

    #[inline(always)]
    fn end_stage_at(&mut self, number: u32, at: Time) {
        let op = &self.ops[number];
        self.queue
            .push(at, SimEvent::Stage { op: number, stamp: op.stamp, slot: op.slot() }.pack());
    }
}
