//! The events of the queue, and the two words that each is stored as.

use sandtable_model::edge::{Rank, SandboxId, Timer, TimerKind};
use sandtable_model::scenario::NodeId;
use strum::VariantArray;

use crate::queue::Ranked;

/// An event whose stamp is out of date was overtaken, and means nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Due {
    Timer(Timer),
    /// A shared job, most likely that of `op`, may have ended.
    Cpu {
        node: NodeId,
        stamp: u32,
        op: u32,
    },
    /// The stage of an action is over. `slot` is that of its sandbox.
    Stage {
        op: u32,
        stamp: u32,
        slot: u32,
    },
    /// A transfer's latency is over.
    Request {
        transfer: u32,
    },
    /// A transfer of this flow may have ended.
    Flow {
        flow: u32,
        stamp: u32,
    },
}

/// Whole words move through the queue much faster than an enum's bytes. A sandbox's slot and an
/// action's number always have the same place, so both can be prefetched without a branch.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Packed {
    slot_and_stamp: u64,
    op_and_kind: u64,
}

/// These follow the kinds of timer.
const REQUEST: u8 = 0xfc;
const FLOW: u8 = 0xfd;
const CPU: u8 = 0xfe;
const STAGE: u8 = 0xff;

impl Due {
    #[inline(always)]
    pub fn pack(self) -> Packed {
        let (slot, stamp, op, kind, rank) = match self {
            Self::Timer(timer) => {
                (timer.sandbox.slot, timer.sandbox.generation, 0, timer.kind as u8, timer.rank())
            }
            Self::Cpu { node, stamp, op } => (node.0, stamp, op, CPU, Rank::Work),
            Self::Stage { op, stamp, slot } => (slot, stamp, op, STAGE, Rank::Work),
            Self::Request { transfer } => (0, transfer, 0, REQUEST, Rank::Work),
            Self::Flow { flow, stamp } => (flow, stamp, 0, FLOW, Rank::Work),
        };
        Packed {
            slot_and_stamp: u64::from(slot) | u64::from(stamp) << 32,
            op_and_kind: u64::from(op) | u64::from(kind) << 32 | (rank as u64) << 56,
        }
    }
}

impl Packed {
    #[inline(always)]
    pub fn unpack(self) -> Due {
        let (sandbox, op) = (self.sandbox(), self.op());
        let SandboxId { slot, generation: stamp } = sandbox;
        match self.kind() {
            STAGE => Due::Stage { op, stamp, slot },
            CPU => Due::Cpu { node: NodeId(slot), stamp, op },
            REQUEST => Due::Request { transfer: stamp },
            FLOW => Due::Flow { flow: slot, stamp },
            kind => Due::Timer(Timer { kind: TimerKind::VARIANTS[usize::from(kind)], sandbox }),
        }
    }

    /// The two commonest events are told without unpacking. This is the action and the stamp of a `Stage`.
    #[inline(always)]
    pub fn stage(self) -> Option<(u32, u32)> {
        (self.kind() == STAGE).then_some((self.op(), self.sandbox().generation))
    }

    #[inline(always)]
    pub fn think(self) -> Option<Timer> {
        let kind = TimerKind::Think;
        (self.kind() == kind as u8).then_some(Timer { kind, sandbox: self.sandbox() })
    }

    /// The sandbox that it is likely to touch.
    #[inline(always)]
    pub fn sandbox(self) -> SandboxId {
        SandboxId {
            slot: self.slot_and_stamp as u32,
            generation: (self.slot_and_stamp >> 32) as u32,
        }
    }

    /// The action that it is likely to touch.
    #[inline(always)]
    pub fn op(self) -> u32 {
        self.op_and_kind as u32
    }

    #[inline(always)]
    fn kind(self) -> u8 {
        (self.op_and_kind >> 32) as u8
    }
}

impl Ranked for Packed {
    #[inline(always)]
    fn rank(&self) -> u8 {
        (self.op_and_kind >> 56) as u8
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_event_comes_back_as_it_was_packed() {
        let sandbox = SandboxId { slot: u32::MAX - 1, generation: u32::MAX };
        let timers = TimerKind::VARIANTS.iter().map(|&kind| Due::Timer(Timer { kind, sandbox }));
        let others = [
            Due::Cpu { node: NodeId(7), stamp: u32::MAX, op: 9 },
            Due::Stage { op: u32::MAX, stamp: 1, slot: 2 },
            Due::Request { transfer: 3 },
            Due::Flow { flow: 4, stamp: 5 },
        ];
        for due in timers.chain(others) {
            assert_eq!(due.pack().unpack(), due);
        }
    }
}
