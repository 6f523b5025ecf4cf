//! Tells `Oversubscription` when each action runs, and adds the work that it charges.

use sandtable_model::facts::Observer;
use sandtable_model::units::Span;

use super::Hardware;
use crate::costs::{COMMAND_CPU, COST_CPU};
use crate::ops::{CpuMode, Op};

impl<O: Observer> Hardware<O> {
    /// Notes that the action has begun a CPU stage, or what a pause has left of it.
    #[inline(never)]
    pub(super) fn joins_crowd(&mut self, number: u32) {
        let (Some(crowd), op) = (&mut self.oversubscription, &self.ops[number]) else { return };
        if op.position() == COMMAND_CPU {
            let cpu = self.nodes[op.node.index()].cpu_of(op.mode);
            let owes = crowd.runs(number, cpu.crowded_service(self.queue.now()));
            // Only a shared task is charged as it ends.
            if owes && op.mode == CpuMode::Alone {
                self.share(number);
            }
        } else if pays_a_cost(op) {
            *crowd.paying(op.node) += 1;
        }
    }

    /// Notes that the action has run until now, if it is in a CPU stage.
    #[inline(never)]
    pub(super) fn leaves_crowd(&mut self, number: u32) {
        let (Some(crowd), op) = (&mut self.oversubscription, &self.ops[number]) else { return };
        if op.position() == COMMAND_CPU {
            let cpu = self.nodes[op.node.index()].cpu_of(op.mode);
            crowd.ran(number, cpu.crowded_service(self.queue.now()));
        } else if pays_a_cost(op) {
            *crowd.paying(op.node) -= 1;
        }
    }

    /// Lets a command run on for the work that crowded cores have added to it.
    #[inline(never)]
    pub(super) fn owes_more_work(&mut self, number: u32) -> bool {
        if self.ops[number].position() != COMMAND_CPU {
            return false;
        }
        self.leaves_crowd(number);
        let charge = self.oversubscription.as_mut().map(|it| it.charge(number));
        let Some(each) = charge.filter(|it| *it > Span::ZERO) else { return false };
        let op = &mut self.ops[number];
        let (cpu, threads) = (self.nodes[op.node.index()].cpu_of(op.mode), op.threads_now());
        let more = cpu.work_in(Span(each.0.saturating_mul(threads.into())));
        op.lengths[COMMAND_CPU] += more;
        op.cpu_task = cpu.extended(number, more, threads);
        cpu.watch(op.cpu_task);
        true
    }
}

/// Whether a normal sandbox's action is doing the CPU work of its backend's cost.
fn pays_a_cost(op: &Op) -> bool {
    op.position() == COST_CPU && op.mode != CpuMode::BestEffort && op.id.sandbox().is_some()
}
