//! The simulated nodes: they lead each action through its stages of shared CPU, lock and wait.

use std::collections::VecDeque;

use sandtable_model::edge::{
    Action, Completion, OpId, Phases, Rank, SandboxId, Task, Timer, World,
};
use sandtable_model::facts::{Fact, Observer};
use sandtable_model::prefetch::prefetch;
use sandtable_model::scenario::{NodeId, Scenario};
use sandtable_model::units::{Span, Time};

use crate::costs::{COMMAND_CPU, Costs, STAGES, Stage};
use crate::cpu::{Cpu, Job};
use crate::queue::{Queue, Ranked};

pub(crate) struct Hardware<O> {
    pub queue: Queue<Due>,
    /// Actions that have ended at this instant, and that the model has yet to hear of.
    pub done: VecDeque<Completion>,
    pub observer: O,
    costs: Costs,
    nodes: Vec<Node>,
    /// The actions under way. There are far fewer than sandboxes, and reuse keeps them in cache.
    ops: Vec<Op>,
    free_ops: Vec<u32>,
    /// For each sandbox's slot, its latest action.
    op_of: Vec<u32>,
    jobs_started: u64,
    finished: Vec<u32>,
}

/// An event of the queue. One whose stamp is out of date was overtaken, and means nothing.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Due {
    Timer(Timer),
    /// A job may have ended.
    Cpu {
        node: NodeId,
        stamp: u32,
    },
    /// A wait is over, or a turn at the lock.
    Delay {
        op: u32,
        stamp: u32,
    },
}

struct Node {
    cpu: Cpu,
    /// When its one current `Due::Cpu` comes. Too early is harmless, so a start that only slows
    /// the others sets no new one.
    cpu_due: Time,
    stamp: u32,
    /// The first holds the lock, and the rest wait for it.
    lock: VecDeque<u32>,
}

#[repr(C, align(64))]
struct Op {
    id: OpId,
    node: NodeId,
    stamp: u32,
    threads: u16,
    /// `STAGES.len()` once it has ended.
    stage: u8,
    lengths: [Span; STAGES.len()],
    stage_began: Time,
    phases: Phases,
    job: Job,
    /// Jobs that end at one instant go on in the order that they started.
    job_order: u64,
}

impl Ranked for Due {
    #[inline]
    fn rank(&self) -> Rank {
        if let Self::Timer(timer) = self { timer.rank() } else { Rank::Work }
    }
}

impl<O: Observer> World for Hardware<O> {
    #[inline(always)]
    fn wake(&mut self, at: Time, timer: Timer) {
        self.queue.push(at, Due::Timer(timer));
    }

    #[inline(always)]
    fn start(&mut self, node: NodeId, id: OpId, action: Action) {
        let lengths = self.costs.draw(action);
        if lengths == [Span::ZERO; STAGES.len()] {
            let (phases, work) = (Phases::default(), Span::ZERO);
            return self.done.push_back(Completion { op: id, phases, work, failure: None });
        }
        let mut op = Op {
            id,
            node,
            stamp: 0,
            threads: if let Task::Exec { command, .. } = action.task { command.threads } else { 1 },
            stage: 0,
            lengths,
            stage_began: self.queue.now(),
            phases: Phases::default(),
            job: Job::default(),
            job_order: 0,
        };
        let number = match self.free_ops.pop() {
            Some(number) => {
                op.stamp = self.ops[number as usize].stamp;
                self.ops[number as usize] = op;
                number
            }
            None => {
                self.ops.push(op);
                self.ops.len() as u32 - 1
            }
        };
        let slot = id.sandbox.slot as usize;
        if slot >= self.op_of.len() {
            self.op_of.resize(slot + 1, 0);
        }
        self.op_of[slot] = number;
        self.enter_stage(number);
    }

    fn cancel(&mut self, node: NodeId, id: OpId) {
        let under_way = |op: &Op| op.id == id && usize::from(op.stage) < STAGES.len();
        let latest = self.op_of.get(id.sandbox.slot as usize).copied();
        let Some(number) = latest.filter(|&n| under_way(&self.ops[n as usize])) else { return };
        let op = &mut self.ops[number as usize];
        let stage = usize::from(op.stage);
        op.lengths[stage + 1..].fill(Span::ZERO);
        if STAGES[stage] == Stage::Cpu {
            let threads = op.threads_now();
            op.lengths[stage] -=
                self.nodes[node.index()].cpu.cancel(self.queue.now(), op.job, threads);
            self.leave_cpu(node, threads);
            self.watch_cpu(node);
        }
        self.end_stage(number);
    }

    #[inline(always)]
    fn note(&mut self, fact: Fact<'_>) {
        self.observer.observe(self.queue.now(), fact);
    }
}

impl<O: Observer> Hardware<O> {
    pub fn new(scenario: &Scenario, observer: O) -> Self {
        let nodes = scenario.each_node().map(|group| Node {
            cpu: Cpu::new(group.cores, group.speed),
            cpu_due: Time::NEVER,
            stamp: 0,
            lock: VecDeque::new(),
        });
        Self {
            queue: Queue::default(),
            done: VecDeque::new(),
            observer,
            costs: Costs::new(scenario),
            nodes: nodes.collect(),
            ops: Vec::new(),
            free_ops: Vec::new(),
            op_of: Vec::new(),
            jobs_started: 0,
            finished: Vec::new(),
        }
    }

    /// Ends the jobs that have had their service.
    #[inline(always)]
    pub fn cpu_due(&mut self, node: NodeId, stamp: u32) {
        let Node { cpu, cpu_due, stamp: current, .. } = &mut self.nodes[node.index()];
        if stamp != *current {
            return;
        }
        // Until the last job has gone on, no start needs to set a timer.
        *cpu_due = Time::ZERO;
        while let Some(job) = cpu.take_finished(self.queue.now()) {
            self.finished.push(job.number());
        }
        if self.finished.len() > 1 {
            self.finished.sort_unstable_by_key(|&number| self.ops[number as usize].job_order);
        }
        for at in 0..self.finished.len() {
            let number = self.finished[at];
            self.leave_cpu(node, self.ops[number as usize].threads_now());
            self.end_stage(number);
        }
        self.finished.clear();
        self.nodes[node.index()].cpu_due = Time::NEVER;
        self.watch_cpu(node);
    }

    #[inline(always)]
    pub fn delay_due(&mut self, op: u32, stamp: u32) {
        if self.ops[op as usize].stamp == stamp {
            self.end_stage(op);
        }
    }

    /// Takes the next event, having told the caches of those that follow.
    #[inline(always)]
    pub fn pop(&mut self, prefetch_sandbox: impl Fn(SandboxId)) -> Option<Due> {
        let Self { queue, ops, nodes, .. } = self;
        queue.pop(|due| match *due {
            Due::Timer(timer) => prefetch_sandbox(timer.sandbox),
            Due::Delay { op, .. } => ops[op as usize].prefetch(),
            Due::Cpu { node, .. } => {
                if let Some(job) = nodes[node.index()].cpu.next_job() {
                    prefetch_sandbox(ops[job.number() as usize].id.sandbox);
                }
            }
        })
    }

    /// Drops the events that were overtaken, and the timers that `awaited` refuses.
    pub fn sweep(&mut self, awaited: impl Fn(Timer) -> bool) {
        self.queue.retain(|due| match *due {
            Due::Timer(timer) => awaited(timer),
            Due::Cpu { node, stamp } => self.nodes[node.index()].stamp == stamp,
            Due::Delay { op, stamp } => self.ops[op as usize].stamp == stamp,
        });
    }

    /// Begins the next stage that has any length, or else completes the action.
    #[inline(always)]
    fn enter_stage(&mut self, number: u32) {
        let (now, op) = (self.queue.now(), &mut self.ops[number as usize]);
        while op.lengths.get(usize::from(op.stage)) == Some(&Span::ZERO) {
            op.stage += 1;
        }
        let Some(&length) = op.lengths.get(usize::from(op.stage)) else {
            let work = op.lengths[0] + op.lengths[COMMAND_CPU];
            self.done.push_back(Completion { op: op.id, phases: op.phases, work, failure: None });
            return self.free_ops.push(number);
        };
        let (node, threads) = (op.node, op.threads_now());
        let Node { cpu, lock, .. } = &mut self.nodes[node.index()];
        match STAGES[usize::from(op.stage)] {
            Stage::Cpu => {
                let busy = cpu.busy();
                self.jobs_started += 1;
                (op.job, op.job_order) =
                    (cpu.start(now, number, length, threads), self.jobs_started);
                let busy = (cpu.busy() - busy) as i64;
                self.note(Fact::Cpu { node, busy, runnable: threads.into() });
                self.watch_cpu(node);
            }
            Stage::Lock => {
                lock.push_back(number);
                if lock.len() == 1 {
                    self.delay(number);
                }
            }
            Stage::Wait => self.delay(number),
        }
    }

    fn end_stage(&mut self, number: u32) {
        let (now, op) = (self.queue.now(), &mut self.ops[number as usize]);
        let (stage, node) = (STAGES[usize::from(op.stage)], op.node);
        let spent = now - std::mem::replace(&mut op.stage_began, now);
        op.stamp = op.stamp.wrapping_add(1);
        op.stage += 1;
        match stage {
            Stage::Cpu => op.phases.cpu += spent,
            Stage::Wait => op.phases.wait += spent,
            Stage::Lock => {
                op.phases.lock += spent;
                self.leave_lock(node, number);
            }
        }
        self.enter_stage(number);
    }

    /// Lets the length of the action's stage pass.
    #[inline(always)]
    fn delay(&mut self, number: u32) {
        let op = &self.ops[number as usize];
        let at = self.queue.now() + op.lengths[usize::from(op.stage)];
        self.queue.push(at, Due::Delay { op: number, stamp: op.stamp });
    }

    fn leave_lock(&mut self, node: NodeId, number: u32) {
        let lock = &mut self.nodes[node.index()].lock;
        let Some(place) = lock.iter().position(|&other| other == number) else { return };
        lock.remove(place);
        if let (0, Some(&next)) = (place, lock.front()) {
            self.delay(next);
        }
    }

    #[inline(always)]
    fn leave_cpu(&mut self, node: NodeId, threads: u16) {
        let cpu = &mut self.nodes[node.index()].cpu;
        let busy = cpu.busy();
        cpu.leave(threads);
        let busy = -((busy - cpu.busy()) as i64);
        self.note(Fact::Cpu { node, busy, runnable: -i64::from(threads) });
    }

    /// Makes sure that an event comes no later than the end of the node's next job.
    #[inline(always)]
    fn watch_cpu(&mut self, id: NodeId) {
        let node = &mut self.nodes[id.index()];
        // An end too far off for the clock still gets its event, which then meets the limit.
        if let Some((job, at)) =
            node.cpu.next_end().map(|(job, at)| (job, at.min(Time(u64::MAX - 1))))
            && at < node.cpu_due
        {
            (node.cpu_due, node.stamp) = (at, node.stamp.wrapping_add(1));
            self.queue.push(at, Due::Cpu { node: id, stamp: node.stamp });
            self.ops[job.number() as usize].prefetch();
        }
    }
}

impl Op {
    #[inline]
    fn threads_now(&self) -> u16 {
        if usize::from(self.stage) == COMMAND_CPU { self.threads } else { 1 }
    }

    #[inline]
    fn prefetch(&self) {
        prefetch(&self.id);
        prefetch(&self.stage_began);
    }
}
