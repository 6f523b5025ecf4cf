//! The CPU stages of actions. Each task runs alone while there are enough cores, or else shares.

use sandtable_model::facts::{Fact, Observer};
use sandtable_model::ids::NodeId;
use sandtable_model::units::{Span, Time};
use sandtable_model::world::World;

use super::{Hardware, Node};
use crate::costs::{COMMAND_CPU, Stage};
use crate::cpu::Cpu;
use crate::event::SimEvent;
use crate::ops::CpuMode;

impl<O: Observer> Hardware<O> {
    /// Ends the shared tasks that have had all their service.
    pub fn cpu_due(&mut self, id: NodeId, stamp: u32) {
        let node = &mut self.nodes[id.index()];
        if stamp != node.stamp {
            return;
        }
        let best_effort = node.contention.as_mut().map(|it| &mut it.best_effort);
        for cpu in [&mut node.cpu].into_iter().chain(best_effort) {
            while let Some(cpu_task) = cpu.take_finished(self.queue.now()) {
                self.finished.push(cpu_task.number());
            }
        }
        // This keeps the stages that start in the loop below from each setting an event.
        node.cpu_due = Time::ZERO;
        let age = |number: u32| self.tasks_started.wrapping_sub(self.ops[number].start_order);
        self.finished.sort_unstable_by_key(|&number| std::cmp::Reverse(age(number)));
        for at in 0..self.finished.len() {
            let number = self.finished[at];
            let goes_on = self.slices.is_some() && self.is_too_early(number)
                || self.oversubscription.is_some() && self.owes_more_work(number);
            if !goes_on {
                self.end_stage(number);
            }
        }
        self.finished.clear();
        self.nodes[id.index()].cpu_due = Time::NEVER;
        self.watch_cpu(id);
    }

    #[inline(always)]
    pub(super) fn start_cpu_task(&mut self, number: u32, work: Span, threads: u16) {
        let (now, op) = (self.queue.now(), &mut self.ops[number]);
        let id = op.node;
        let node = &mut self.nodes[id.index()];
        self.tasks_started = self.tasks_started.wrapping_add(1);
        op.start_order = self.tasks_started;
        if node.contention.is_some() {
            return self.start_contended_task(number, work);
        } else if !node.cpu.has_cores_for(threads) {
            return self.start_shared_task(number, work);
        }
        let (cpu_task, end) = node.cpu.join_alone(now, node.crowded_starts, work, threads);
        (op.cpu_task, op.mode) = (cpu_task, CpuMode::Alone);
        let (stamp, slot) = (op.stamp, op.slot());
        self.queue.push(end, SimEvent::Stage { op: number, stamp, slot }.pack());
        self.record(Fact::Cpu { node: id, busy: threads.into(), runnable: threads.into() });
    }

    #[inline(always)]
    pub(super) fn leave_cpu(&mut self, id: NodeId, threads: u16, mode: CpuMode) {
        if mode != CpuMode::Alone {
            return self.leave_shared_cpu(id, threads, mode);
        }
        self.nodes[id.index()].cpu.leave_alone(threads);
        self.record(Fact::Cpu {
            node: id,
            busy: -i64::from(threads),
            runnable: -i64::from(threads),
        });
    }

    #[inline(never)]
    pub(super) fn rebalance(&mut self, id: NodeId, runnable: i64) {
        let Node { cpu, contention: Some(contention), .. } = &mut self.nodes[id.index()] else {
            return;
        };
        let facts = contention.rebalance(self.queue.now(), id, cpu, runnable);
        facts.into_iter().for_each(|fact| self.record(fact));
    }

    /// Makes sure that an event comes no later than the end of the node's next shared task.
    pub(super) fn watch_cpu(&mut self, id: NodeId) {
        let node = &mut self.nodes[id.index()];
        let next = |cpu: &Cpu| cpu.next_task().map(|cpu_task| (cpu.end_of(cpu_task), cpu_task));
        // Best-effort work that has no core makes no progress, so it needs no event.
        let best_effort = node.contention.as_ref().map(|it| &it.best_effort);
        let best_effort = best_effort.filter(|cpu| cpu.busy() > 0).and_then(next);
        let Some((end, cpu_task)) = next(&node.cpu).into_iter().chain(best_effort).min() else {
            return;
        };
        // An end beyond the clock's range still gets an event, which then fails on the time limit.
        let at = end.min(Time(u64::MAX - 1));
        if at < node.cpu_due {
            (node.cpu_due, node.stamp) = (at, node.stamp.wrapping_add(1));
            let event = SimEvent::Cpu { node: id, stamp: node.stamp, op: cpu_task.number() };
            self.queue.push(at, event.pack());
        }
    }

    #[inline(never)]
    fn start_shared_task(&mut self, number: u32, work: Span) {
        let work = self.with_lag(number, work);
        let op = &mut self.ops[number];
        let (id, threads) = (op.node, op.threads_now());
        let Node { cpu, crowded_starts, .. } = &mut self.nodes[id.index()];
        *crowded_starts = crowded_starts.wrapping_add(1);
        let (cpu_task, busy) = cpu.join(self.queue.now(), number, work, threads);
        (op.cpu_task, op.mode) = (cpu_task, CpuMode::Shared);
        cpu.watch(cpu_task);
        self.watch_cpu(id);
        self.record(Fact::Cpu { node: id, busy: busy.into(), runnable: threads.into() });
    }

    /// Starts a task on a node with [`Node::contention`], where no task has an event of its own.
    #[inline(never)]
    fn start_contended_task(&mut self, number: u32, work: Span) {
        let op = &mut self.ops[number];
        let (id, threads) = (op.node, op.threads_now());
        op.mode = if op.mode == CpuMode::Alone { CpuMode::Shared } else { op.mode };
        let is_crowded = self.nodes[id.index()].cpu_of(op.mode).is_short_of_cores_for(threads);
        let work = if is_crowded { self.with_lag(number, work) } else { work };
        let op = &mut self.ops[number];
        let cpu = self.nodes[id.index()].cpu_of(op.mode);
        (op.cpu_task, _) = cpu.join(self.queue.now(), number, work, threads);
        cpu.watch(op.cpu_task);
        self.rebalance(id, threads.into());
        self.watch_cpu(id);
    }

    /// Returns the service that the action's task needs, as it starts on crowded cores.
    #[inline]
    fn with_lag(&mut self, number: u32, work: Span) -> Span {
        let op = &self.ops[number];
        let Some(slices) = self.slices.as_mut().filter(|_| op.position() == COMMAND_CPU) else {
            return work;
        };
        let mut draw = |work| slices.lag(op.node, work);
        let lag = match self.instalments.as_mut().filter(|_| op.continues()) {
            Some(all) => all.of(number).share_of_lag(work, draw),
            None => draw(work),
        };
        Span(work.0.saturating_add_signed(lag).max(1))
    }

    /// Lets a task run on if its lead would end it sooner than on a node of its own.
    #[inline(never)]
    fn is_too_early(&mut self, number: u32) -> bool {
        let (now, op) = (self.queue.now(), &mut self.ops[number]);
        let (cpu, threads) = (self.nodes[op.node.index()].cpu_of(op.mode), op.threads_now());
        let alone = Span(cpu.time_alone(op.length()).0 / u64::from(threads));
        let early = op.stage_began + alone - now;
        let Some(slices) = self.slices.as_mut().filter(|_| early > Span::ZERO) else {
            return false;
        };
        let rest = cpu.work_in(Span(early.0 * u64::from(threads)));
        op.cpu_task = cpu.extended(number, slices.give_back(op.node, rest), threads);
        cpu.watch(op.cpu_task);
        true
    }

    /// Starts the action's CPU stage, or what a pause has left of it.
    #[inline(always)]
    pub(super) fn run(&mut self, number: u32, work: Span) {
        self.start_cpu_task(number, work, self.ops[number].threads_now());
        if self.oversubscription.is_some() {
            self.joins_crowd(number);
        }
    }

    #[inline(never)]
    fn leave_shared_cpu(&mut self, node: NodeId, threads: u16, mode: CpuMode) {
        let busy = self.nodes[node.index()].cpu_of(mode).leave(self.queue.now(), threads);
        if self.nodes[node.index()].contention.is_some() {
            self.rebalance(node, -i64::from(threads));
            self.watch_cpu(node);
        } else {
            self.record(Fact::Cpu { node, busy: -i64::from(busy), runnable: -i64::from(threads) });
        }
    }

    /// Moves a task that began alone to processor sharing, if its node has been short of cores
    /// since, and returns whether it did. Sharing only delays a task, so this can wait for its event.
    #[inline(always)]
    pub(super) fn shares_if_slowed(&mut self, number: u32) -> bool {
        let op = &self.ops[number];
        let is_slowed = op.stage() == Stage::Cpu
            && op.mode == CpuMode::Alone
            && op.cpu_task.number() != self.nodes[op.node.index()].crowded_starts;
        if is_slowed {
            self.share(number);
        }
        is_slowed
    }

    #[inline(never)]
    pub(super) fn share(&mut self, number: u32) {
        let op = &mut self.ops[number];
        (op.stamp, op.mode, op.cpu_task) =
            (op.stamp.wrapping_add(1), CpuMode::Shared, op.cpu_task.numbered(number));
        let id = op.node;
        self.nodes[id.index()].cpu.watch(op.cpu_task);
        self.watch_cpu(id);
    }
}

impl Node {
    pub(super) fn cpu_of(&mut self, mode: CpuMode) -> &mut Cpu {
        match &mut self.contention {
            Some(contention) if mode == CpuMode::BestEffort => &mut contention.best_effort,
            _ => &mut self.cpu,
        }
    }
}
