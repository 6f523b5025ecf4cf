//! The actions under way. They are far fewer than the sandboxes, and reuse keeps them in cache.

use std::ops::{Index, IndexMut};

use rustc_hash::FxHashMap;
use sandtable_model::action::{OpId, Phases};
use sandtable_model::ids::{NodeId, SandboxId};
use sandtable_model::prefetch::prefetch_row;
use sandtable_model::units::{Span, Time};

use crate::costs::{COMMAND_CPU, COST_CPU, Lengths, STAGES, Stage, stage_mask};
use crate::cpu::{Cpu, CpuTask};

#[derive(Default)]
pub(crate) struct Ops {
    rows: Vec<Op>,
    /// The head of the free list, or `rows.len()`. A free row holds the next in `start_order`.
    free: u32,
    /// The row of each action. That costs time for every action, so it is kept only from the first
    /// cancel on.
    numbers: Option<FxHashMap<OpId, u32>>,
}

#[repr(align(64))]
pub(crate) struct Op {
    pub id: OpId,
    pub node: NodeId,
    /// The stamp changes whenever the event that would end the current stage becomes stale.
    pub stamp: u32,
    threads: u16,
    /// A bit for the current stage and for each later stage whose length is not zero, and [`CONTINUES`].
    pending: u8,
    pub mode: CpuMode,
    pub lengths: Lengths,
    pub stage_began: Time,
    /// The time spent on or waiting for the CPU, and that on or waiting for the launcher and lock.
    pub spent: [Span; 2],
    /// Tasks that end at the same instant go on in the order that they started.
    pub start_order: u32,
    pub cpu_task: CpuTask,
}

/// Follows the stages of a command that then asks for its next instalment.
pub(crate) const CONTINUES: u8 = 1 << STAGES.len();

/// How an action's CPU task is served, and so how its end is found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CpuMode {
    /// The task has cores to itself, and an event of its own for its end.
    Alone,
    /// The task shares the node's `Cpu`, which watches for its end.
    Shared,
    /// The task shares the best-effort `Cpu`, which has the cores that normal work leaves.
    BestEffort,
}

impl Ops {
    /// Adds an action. `fill_lengths` sets the lengths of its stages, and returns their mask.
    #[inline(always)]
    pub fn add(
        &mut self,
        id: OpId,
        node: NodeId,
        (threads, mode): (u16, CpuMode),
        now: Time,
        fill_lengths: impl FnOnce(&mut Lengths) -> u8,
    ) -> u32 {
        let number = self.free;
        let op = match self.rows.get_mut(number as usize) {
            Some(op) => op,
            None => Self::grow(&mut self.rows),
        };
        self.free = op.start_order;
        (op.id, op.node) = (id, node);
        (op.threads, op.mode) = (threads, mode);
        (op.stage_began, op.spent) = (now, [Span::ZERO; 2]);
        op.pending = fill_lengths(&mut op.lengths);
        if let Some(numbers) = &mut self.numbers {
            remember(numbers, op, number);
        }
        number
    }

    #[inline(always)]
    pub fn remove(&mut self, number: u32) -> &Op {
        let op = &mut self.rows[number as usize];
        op.start_order = std::mem::replace(&mut self.free, number);
        if let Some(numbers) = &mut self.numbers {
            forget(numbers, op.id);
        }
        op
    }

    /// Returns the action's number, unless it has ended.
    pub fn under_way(&mut self, id: OpId) -> Option<u32> {
        let numbers = self.numbers.get_or_insert_with(|| {
            let under_way = (0..).zip(&self.rows).filter(|(_, op)| op.is_under_way());
            under_way.map(|(number, op)| (op.id, number)).collect()
        });
        numbers.get(&id).copied().filter(|number| self[*number].is_under_way())
    }

    #[inline(always)]
    pub fn prefetch(&self, numbers: impl Iterator<Item = u32>) {
        let rows = self.rows.as_ptr();
        numbers.for_each(|number| prefetch_row(rows.wrapping_add(number as usize)));
    }

    #[cold]
    fn grow(rows: &mut Vec<Op>) -> &mut Op {
        let number = rows.len();
        rows.push(Op {
            id: OpId::Stop(SandboxId::default()),
            node: NodeId(0),
            stamp: 0,
            threads: 0,
            pending: 0,
            mode: CpuMode::Alone,
            lengths: Default::default(),
            stage_began: Time::ZERO,
            spent: Default::default(),
            cpu_task: CpuTask::default(),
            start_order: number as u32 + 1,
        });
        &mut rows[number]
    }
}

impl Op {
    /// Returns the slot of the sandbox that the action's end is likely to touch.
    #[inline(always)]
    pub fn slot(&self) -> u32 {
        match self.id {
            OpId::Transfer(transfer) => transfer.slot,
            id => id.sandbox().map_or(0, |sandbox| sandbox.slot),
        }
    }

    /// Returns the position of the current stage in [`STAGES`], while the action is under way.
    #[inline(always)]
    pub fn position(&self) -> usize {
        (self.pending | 1 << (STAGES.len() - 1)).trailing_zeros() as usize
    }

    #[inline(always)]
    pub fn stage(&self) -> Stage {
        STAGES[self.position()]
    }

    /// Returns the length of the current stage.
    #[inline(always)]
    pub fn length(&self) -> Span {
        self.lengths[self.position()]
    }

    #[inline(always)]
    pub fn is_under_way(&self) -> bool {
        self.pending != 0
    }

    /// Whether it has a stage left. One that is under way and has none waits for its next instalment.
    #[inline(always)]
    pub fn has_stage(&self) -> bool {
        self.pending & !CONTINUES != 0
    }

    /// Whether another instalment follows its stages.
    pub fn continues(&self) -> bool {
        self.pending & CONTINUES != 0
    }

    /// Gives a command whose stages are over this much more work or wait, and another instalment
    /// after that unless it `is_last`.
    pub fn extend(&mut self, cpu: Span, wait: Span, is_last: bool) {
        // Only the sum of the CPU stages counts once they are over.
        let done = std::mem::replace(&mut self.lengths[COMMAND_CPU], cpu);
        self.lengths[COST_CPU] += done;
        self.lengths[COMMAND_CPU + 1] = wait;
        self.pending =
            stage_mask(&[cpu, wait]) << COMMAND_CPU | if is_last { 0 } else { CONTINUES };
    }

    /// Ends the current stage, and skips the following stages of zero length.
    #[inline(always)]
    pub fn end_stage(&mut self, now: Time) {
        let spent = now - std::mem::replace(&mut self.stage_began, now);
        match self.stage() {
            Stage::Dispatch | Stage::Cpu => self.spent[0].0 += spent.0,
            Stage::Launcher | Stage::Lock => self.spent[1].0 += spent.0,
            Stage::Wait => {}
        }
        self.stamp = self.stamp.wrapping_add(1);
        self.pending &= self.pending.wrapping_sub(1);
    }

    /// Makes the current stage the last one, and shortens it by `undone`.
    pub fn cut_short(&mut self, undone: Span) {
        let position = self.position();
        self.lengths[position] -= undone;
        self.lengths[position + 1..].fill(Span::ZERO);
        self.pending = 1 << position;
    }

    /// Ends the action without accounting for the time spent in its current stage.
    pub fn give_up(&mut self) {
        self.pending = 0;
    }

    #[inline(always)]
    pub fn threads_now(&self) -> u16 {
        if self.position() == COMMAND_CPU { self.threads } else { 1 }
    }

    /// Returns the phases of an action that has ended, and that ran one thread on `cpu`.
    #[inline]
    pub fn phases(&self, cpu: &Cpu) -> Phases {
        let length_of = |kind: fn(Stage) -> bool| {
            let stages = (0..STAGES.len()).filter(|at| kind(STAGES[*at]));
            stages.fold(Span::ZERO, |sum, at| sum + self.lengths[at])
        };
        let (alone, [cpu, lock]) = (cpu.time_alone(self.lengths[COST_CPU]), self.spent);
        let contention = Some([cpu - alone, lock - length_of(Stage::is_exclusive)]);
        Phases { cpu, lock, wait: length_of(|stage| stage == Stage::Wait), contention }
    }

    /// Returns the CPU work of an action that has ended.
    #[inline]
    pub fn work(&self) -> Span {
        self.lengths[COST_CPU] + self.lengths[COMMAND_CPU]
    }
}

impl Index<u32> for Ops {
    type Output = Op;
    #[inline]
    fn index(&self, number: u32) -> &Op {
        &self.rows[number as usize]
    }
}

impl IndexMut<u32> for Ops {
    #[inline]
    fn index_mut(&mut self, number: u32) -> &mut Op {
        &mut self.rows[number as usize]
    }
}

#[inline(never)]
fn remember(numbers: &mut FxHashMap<OpId, u32>, op: &Op, number: u32) {
    numbers.insert(op.id, number);
}

#[inline(never)]
fn forget(numbers: &mut FxHashMap<OpId, u32>, id: OpId) {
    numbers.remove(&id);
}

const _: () = assert!(size_of::<Op>() == 128);
