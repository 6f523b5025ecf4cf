//! The figures of what holds commands up on a node: its disk, its swap, and CPU limits.

use sandtable_model::action::{DiskUse, Transfer};
use sandtable_model::facts::{Fact, Stall};
use sandtable_model::scenario::Scenario;
use sandtable_model::units::{Bytes, Time};
use serde::{Deserialize, Serialize};

use crate::gauge::Gauge;
use crate::tally::{Spread, Tally};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DiskSummary {
    /// The reads include the re-faults.
    pub read_bytes: u64,
    pub refaulted_bytes: u64,
    /// The operations include those of the swap.
    pub operations: u64,
    pub stall_s: Spread,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SwapSummary {
    pub peak_bytes: u64,
    pub out_bytes: u64,
    pub in_bytes: u64,
    pub stall_s: Spread,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Throttling {
    pub count: u64,
    pub stalled_s: f64,
}

pub(super) struct StallRecorder {
    from: Time,
    has_disks: bool,
    has_limits: bool,
    /// What each node has in its swap. It is empty if no node has one.
    swapped: Vec<Bytes>,
    in_swap: Gauge,
    /// The bytes of each [`DiskUse`].
    moved: [Bytes; DiskUse::PageIn as usize + 1],
    operations: u64,
    for_disk: Tally,
    for_swap: Tally,
    /// How often commands were throttled, and for how many nanoseconds.
    throttled: (u64, u128),
}

impl StallRecorder {
    /// Returns `None` if nothing but other work can hold a command up.
    pub fn new(scenario: &Scenario, from: Time) -> Option<Self> {
        let has_disks = scenario.uses_disks();
        let has_limits = scenario.workloads.iter().any(|it| it.resources.cpu_limit.is_some());
        let has_swap = scenario.has_swap();
        let mut in_swap = Gauge::default();
        in_swap.restart(from);
        (has_disks || has_limits).then(|| Self {
            from,
            has_disks,
            has_limits,
            swapped: vec![Bytes::ZERO; if has_swap { scenario.node_count() } else { 0 }],
            in_swap,
            moved: Default::default(),
            operations: 0,
            for_disk: Tally::default(),
            for_swap: Tally::default(),
            throttled: (0, 0),
        })
    }

    pub fn observe(&mut self, now: Time, fact: Fact<'_>) {
        match fact {
            Fact::Swap { node, used } => {
                let before = std::mem::replace(&mut self.swapped[node.index()], used);
                self.in_swap.change(now.max(self.from), used.0.wrapping_sub(before.0) as i64);
            }
            Fact::Transfer {
                transfer: Transfer::Disk { bytes, operations, purpose },
                has_ended: true,
                ..
            } if now >= self.from => {
                self.moved[purpose as usize] += bytes;
                self.operations = self.operations.saturating_add(operations);
            }
            Fact::Stalled { cause, since, .. } if since >= self.from => {
                let (length, (count, sum)) = ((now - since).0, self.throttled);
                match cause {
                    Stall::Disk => self.for_disk.add(length),
                    Stall::Swap => self.for_swap.add(length),
                    Stall::Throttled => self.throttled = (count + 1, sum + u128::from(length)),
                }
            }
            _ => {}
        }
    }

    pub fn disk(&self) -> Option<DiskSummary> {
        let [read, _, refaulted, ..] = self.moved;
        self.has_disks.then(|| DiskSummary {
            read_bytes: (read + refaulted).0,
            refaulted_bytes: refaulted.0,
            operations: self.operations,
            stall_s: self.for_disk.spread(),
        })
    }

    pub fn swap(&self) -> Option<SwapSummary> {
        let ([.., paged_out, paged_in], mut in_swap) = (self.moved, self.in_swap);
        in_swap.close_instant();
        (!self.swapped.is_empty()).then(|| SwapSummary {
            peak_bytes: in_swap.peak,
            out_bytes: paged_out.0,
            in_bytes: paged_in.0,
            stall_s: self.for_swap.spread(),
        })
    }

    pub fn throttling(&self) -> Option<Throttling> {
        let (count, nanoseconds) = self.throttled;
        self.has_limits.then_some(Throttling { count, stalled_s: nanoseconds as f64 / 1e9 })
    }
}
