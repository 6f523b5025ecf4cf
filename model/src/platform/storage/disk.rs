//! What a command asks of its node's disk: its own reads and writes, the parts of its layers that
//! are on the disk and not in memory, and its pages in the swap.

use rustc_hash::FxHashMap;

use super::transfers::IoRequest;
use super::{Storage, Waiter};
use crate::action::{DiskUse, OpId, Transfer};
use crate::facts::{Fact, Stall};
use crate::ids::{Label, NodeId, SandboxId, TransferId};
use crate::lineage;
use crate::random::Stream;
use crate::resources::{CommandDemand, Loading};
use crate::scenario::Scenario;
use crate::slots::Slots;
use crate::units::{Bytes, Time};
use crate::world::{Context, World};

pub(super) struct Disks {
    /// Whether each node has a limit on operations.
    has_iops: Vec<bool>,
    /// For each workload, the stream from which its sandboxes draw their `reads`.
    streams: Vec<Stream>,
    /// The commands that wait for the disk. The table is only ever looked up.
    stalls: FxHashMap<OpId, (Label, Stall, Time)>,
    page_outs: Slots<PageOut>,
}

/// What a node wrote to its swap to make room for a create.
#[derive(Clone, Copy, Default)]
struct PageOut {
    transfer: Option<TransferId>,
    ended: Option<Time>,
}

/// What a command needs of the disk because its node is short of memory.
#[derive(Clone, Copy)]
pub(in crate::platform) struct Pressure {
    /// The bytes of its working set that are in the swap.
    pub faulted: Bytes,
    /// The transfer that makes room for its memory.
    pub page_out: Option<TransferId>,
    /// The share of the host's page cache that was dropped.
    pub dropped_share: f64,
}

/// Swap moves eight pages at a time, which is Linux's default for `vm.page-cluster`.
const SWAP_OPERATION: Bytes = Bytes(8 * 4096);

impl Disks {
    pub fn new(scenario: &Scenario) -> Option<Box<Self>> {
        let stream = |name: &str| Stream::named(scenario.seed, &["reads", name]);
        scenario.uses_disks().then(|| {
            Box::new(Self {
                has_iops: scenario.each_node().map(|it| it.storage.iops.is_some()).collect(),
                streams: scenario.workloads.iter().map(|it| stream(&it.name)).collect(),
                stalls: FxHashMap::default(),
                page_outs: Slots::default(),
            })
        })
    }

    /// Records the wait of an action that waits no longer, if that was for the disk.
    #[inline(never)]
    pub fn end_stall(&mut self, op: OpId, world: &mut impl World) {
        if let Some((label, cause, since)) = self.stalls.remove(&op) {
            world.record(Fact::Stalled { label, cause, since });
        }
    }
}

impl Storage {
    /// Begins to write what a node has put in its swap to make room for this sandbox.
    #[cold]
    pub fn page_out(&mut self, who: Waiter, bytes: Bytes, world: &mut impl World) -> TransferId {
        let number = self.begin_io(who, bytes, SWAP_OPERATION, DiskUse::PageOut, world);
        self.transfers.id(number)
    }

    /// Makes a create wait for the transfer that makes room for it, if there is one.
    pub fn await_page_out(&mut self, who: Waiter, transfer: Option<TransferId>) {
        if let Some(disks) = &mut self.disks {
            *disks.page_outs.fresh(who.id) = PageOut { transfer, ended: None };
        }
        transfer.inspect(|transfer| self.wait_for(who, *transfer));
    }

    /// Notes the time if this transfer is the one that made room for the sandbox's create.
    pub fn note_page_out(&mut self, id: SandboxId, transfer: TransferId, now: Time) {
        let page_out = self.disks.as_mut().and_then(|disks| disks.page_outs.get_mut(id));
        page_out
            .filter(|it| it.transfer == Some(transfer))
            .into_iter()
            .for_each(|it| it.ended = Some(now));
    }

    /// Returns when there was room for a sandbox's create, if it had to wait for that.
    #[inline]
    pub fn paged_out_at(&self, id: SandboxId) -> Option<Time> {
        self.disks.as_ref()?.page_outs.get(id)?.ended
    }

    /// Starts a command's work on the disk. [`Self::read`] must follow, which then waits for it.
    #[inline(never)]
    pub fn use_disk(
        &mut self,
        who: Waiter,
        portion: CommandDemand,
        pressure: Pressure,
        cx: &mut Context<'_, impl World>,
    ) {
        let workload = who.label.workload.index();
        let Some((profile, disks)) = self.workloads[workload].as_ref().zip(self.disks.as_ref())
        else {
            return;
        };
        let stream = disks.streams[workload].child(lineage::original(who.label.index));
        let (reads, io_size) = (profile.resources.reads.draw(|| stream), profile.resources.io_size);
        let ([unpaged, paged], writes) = match self.has_iops(who.node) {
            true => (self.layers_on_disk(who, portion), self.sandboxes[who.id].writes),
            false => Default::default(),
        };
        let refaulted = Bytes((paged.0 as f64 * pressure.dropped_share).round() as u64);
        for (bytes, size, purpose) in [
            (portion.length(reads) + unpaged, io_size, DiskUse::Read),
            (portion.length(writes), io_size, DiskUse::Write),
            (refaulted, io_size, DiskUse::Refault),
            (pressure.faulted, SWAP_OPERATION, DiskUse::PageIn),
        ] {
            if bytes > Bytes::ZERO {
                let transfer = self.begin_io(who, bytes, size, purpose, cx.world);
                self.wait(who, transfer);
            }
        }
        pressure.page_out.inspect(|transfer| self.wait_for(who, *transfer));
        if let Some(disks) = self.disks.as_mut().filter(|_| self.awaited > 0) {
            let swaps = pressure.faulted > Bytes::ZERO || pressure.page_out.is_some();
            let cause = if swaps { Stall::Swap } else { Stall::Disk };
            disks.stalls.insert(who.op, (who.label, cause, cx.now));
        }
    }

    /// Whether a node counts operations, so that [`Self::use_disk`] does its commands' writes.
    #[inline]
    pub(super) fn has_iops(&self, node: NodeId) -> bool {
        self.disks.as_ref().is_some_and(|disks| disks.has_iops[node.index()])
    }

    /// Returns what a command reads of layers that are on its node: the bytes that the host has never
    /// had in its page cache, and those that it has. What must be fetched arrives through memory.
    fn layers_on_disk(&self, who: Waiter, portion: CommandDemand) -> [Bytes; 2] {
        let [mut on_disk, mut paged] = [Bytes::ZERO; 2];
        let Some(profile) = &self.workloads[who.label.workload.index()] else {
            return [on_disk; 2];
        };
        for entry in self.sandboxes[who.id].entries.iter().map(|number| &self.caches[*number]) {
            let (shape, resources) = (self.store.shape(entry.layer), &profile.resources);
            let is_whole = resources.loading == Loading::Cached
                || self.is_loaded_whole(resources, entry.layer)
                || entry.arrived() >= shape.size.0;
            let (stretch, here) =
                (portion.of(shape.common), if is_whole { u64::MAX } else { entry.arrived() });
            let below = |end: u64| Bytes(stretch.end.min(end)) - Bytes(stretch.start);
            on_disk += below(here);
            if is_whole {
                on_disk += portion.length(shape.private);
            }
            if profile.shares_pages {
                paged += below(here.min(entry.paged));
            }
        }
        [on_disk - paged, paged]
    }

    fn begin_io(
        &mut self,
        who: Waiter,
        bytes: Bytes,
        size: Bytes,
        purpose: DiskUse,
        world: &mut impl World,
    ) -> u32 {
        let transfer =
            Transfer::Disk { bytes, operations: bytes.0.div_ceil(size.0.max(1)), purpose };
        self.transfers.begin(IoRequest::new(who, transfer), world)
    }
}
