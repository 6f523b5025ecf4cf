//! Commands that stand still while their sandbox is paused.

use sandtable_model::facts::Observer;
use sandtable_model::units::{Span, Time};

use super::Hardware;
use crate::costs::Stage;
use crate::ops::CpuMode;

#[derive(Clone, Copy)]
pub(super) enum Suspension {
    /// The command holds the lock or the launcher, and finishes that stage before it stops.
    Finishing,
    /// The command has been stopped `since` then, with `left` of its stage to go.
    Stopped { left: Span, since: Time },
}

impl<O: Observer> Hardware<O> {
    pub(super) fn suspend(&mut self, number: u32) {
        self.shares_if_slowed(number);
        self.leaves_crowd(number);
        let (now, op) = (self.queue.now(), &mut self.ops[number]);
        let (id, threads, mode, length) = (op.node, op.threads_now(), op.mode, op.length());
        let (node, stage) = (&mut self.nodes[id.index()], op.stage());
        let left = match stage {
            Stage::Launcher | Stage::Lock
                if node.fifos[stage as usize].front() == Some(&(number, op.stamp)) =>
            {
                self.suspended.insert(number, Suspension::Finishing);
                return;
            }
            Stage::Launcher | Stage::Lock | Stage::Dispatch => length,
            Stage::Wait => op.stage_began + length - now,
            Stage::Cpu => {
                if mode != CpuMode::Alone {
                    node.cpu_of(mode).unwatch(op.cpu_task);
                }
                let cpu = node.cpu_of(mode);
                let left = cpu.work_left(now, op.cpu_task, threads).min(length);
                // It may go on alone, where it could not give up a lead that is too large.
                let ran = Span((now - op.stage_began).0.saturating_mul(threads.into()));
                let lead = length - cpu.work_in(ran) - left;
                left + self.slices.as_mut().map_or(Span::ZERO, |it| it.give_back(id, lead))
            }
        };
        op.stamp = op.stamp.wrapping_add(1);
        self.suspended.insert(number, Suspension::Stopped { left, since: now });
        if stage == Stage::Cpu {
            self.leave_cpu(id, threads, mode);
            self.watch_cpu(id);
            self.dispatch(id);
        }
    }

    /// Stops a suspended action that has just released the lock or launcher, and says if it did.
    #[inline(never)]
    pub(super) fn halts_after_release(&mut self, number: u32) -> bool {
        let op = &self.ops[number];
        let next = self.suspended.remove(&number).filter(|_| op.is_under_way());
        let stopped = next
            .map(|_| (number, Suspension::Stopped { left: op.length(), since: self.queue.now() }));
        self.suspended.extend(stopped);
        stopped.is_some()
    }

    pub(super) fn resume(&mut self, number: u32) {
        let Some(Suspension::Stopped { left, since }) = self.suspended.remove(&number) else {
            return;
        };
        let (now, op) = (self.queue.now(), &mut self.ops[number]);
        op.stage_began += now - since;
        match op.stage() {
            Stage::Cpu => self.run(number, left),
            Stage::Wait if op.has_stage() => self.end_stage_at(number, now + left),
            Stage::Wait | Stage::Launcher | Stage::Lock | Stage::Dispatch => {
                self.enter_stage(number)
            }
        }
    }
}
