//! The stages that wait in a FIFO queue: for a node's launcher, for its lock, or for dispatch.

use sandtable_model::facts::Observer;
use sandtable_model::ids::NodeId;
use sandtable_model::units::Span;

use super::{Hardware, Node};
use crate::costs::Stage;

impl<O: Observer> Hardware<O> {
    #[inline(never)]
    pub(super) fn enqueue(&mut self, number: u32, stage: Stage) {
        let op = &self.ops[number];
        if stage == Stage::Dispatch {
            return self.await_dispatch(number, op.length());
        } else if self.nodes[op.node.index()].is_hosted {
            return self.end_stage_at(number, self.queue.now() + op.length());
        }
        let fifo = &mut self.nodes[op.node.index()].fifos[stage as usize];
        fifo.push_back((number, op.stamp));
        if fifo.len() == 1 {
            self.end_stage_at(number, self.queue.now() + op.length());
        }
    }

    #[inline(never)]
    pub(super) fn dequeue(&mut self, node: NodeId, stage: Stage, number: u32) {
        let fifo = &mut self.nodes[node.index()].fifos[stage as usize];
        if fifo.front().is_none_or(|(holder, _)| *holder != number) {
            return;
        }
        while fifo.front().is_some_and(|&(op, stamp)| self.ops[op].stamp != stamp) {
            fifo.pop_front();
        }
        if let Some(&(next, _)) = fifo.front() {
            let op = &self.ops[next];
            self.end_stage_at(next, self.queue.now() + op.length());
        }
    }

    /// Gives the node's idle cores to the actions that wait for dispatch.
    #[inline(never)]
    pub(super) fn dispatch(&mut self, node: NodeId) {
        while self.nodes[node.index()].cpu.has_idle_core()
            && let Some((op, stamp)) = self.nodes[node.index()].undispatched.pop_front()
        {
            self.end_stage_if_current(op, stamp);
        }
    }

    #[inline(never)]
    fn await_dispatch(&mut self, number: u32, length: Span) {
        let node = self.ops[number].node;
        let Node { cpu, undispatched, .. } = &mut self.nodes[node.index()];
        if cpu.has_idle_core() {
            return self.end_stage(number);
        }
        while undispatched.front().is_some_and(|&(op, stamp)| self.ops[op].stamp != stamp) {
            undispatched.pop_front();
        }
        undispatched.push_back((number, self.ops[number].stamp));
        let further = self.oversubscription.as_ref().map(|it| it.further_turns(number, node, cpu));
        self.end_stage_at(number, self.queue.now() + length + further.unwrap_or_default());
    }
}
