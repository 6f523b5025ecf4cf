//! Storage: which bytes a node fetches, from where, which it keeps, and who waits for them.
//!
//! Sandboxes of one layer read it from its start, so what a node has of a layer is one number. This
//! module never changes a sandbox's state: it says whether one must wait, and later that it need not.

mod caches;
mod disk;
mod fetching;
mod stages;
mod transfers;

use std::collections::HashSet;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::action::{MemoryMove, OpId, Transfer};
use crate::api::ExecSpec;
use crate::facts::{Fact, NodeGauge};
use crate::ids::{Label, NodeId, SandboxId, TransferId};
use crate::resources::{
    Layer, LayerSpec, Loading, PageCache, ResourceDemand, ResourceProfile, Store,
};
use crate::scenario::Scenario;
use crate::slots::Slots;
use crate::units::Bytes;
use crate::world::World;
use caches::Caches;
use disk::Disks;
pub(super) use disk::Pressure;
use transfers::{IoRequest, Transfers};

pub(super) struct Storage {
    store: Store,
    /// The profile of each workload that uses storage.
    workloads: Vec<Option<Profile>>,
    sandboxes: Slots<SandboxStorage>,
    /// The actions that wait for transfers. The table is only ever looked up.
    waits: FxHashMap<OpId, Wait>,
    /// How many transfers the action that is being prepared has come to wait for.
    awaited: u32,
    caches: Caches,
    transfers: Transfers,
    disks: Option<Box<Disks>>,
    /// Which layer specs only a sandbox's `pack` can put in the store, and the layers packed so far.
    is_packed: Vec<bool>,
    packed: HashSet<Layer>,
    /// A bit for each slot whose sandbox may still fetch, and so is worth prefetching for.
    /// It changes nothing but speed.
    fetching: Vec<u64>,
}

struct Profile {
    resources: ResourceProfile,
    shares_pages: bool,
    keeps_pages: bool,
    /// Whether the sandbox leases a pool's member, which has unpacked its layers already.
    is_pooled: bool,
}

/// What storage knows of one sandbox.
#[derive(Default)]
struct SandboxStorage {
    /// A bit for each layer of which a command may still have something to fetch or to page in.
    open: u64,
    writes: Bytes,
    /// Its layers' entries in the node's cache, the top one first.
    entries: SmallVec<[u32; 4]>,
    image: u32,
}

/// An action of a sandbox, as storage needs to know it.
#[derive(Clone, Copy)]
pub(super) struct Waiter {
    pub op: OpId,
    pub id: SandboxId,
    pub node: NodeId,
    pub label: Label,
}

struct Wait {
    transfers: u32,
    next: Next,
}

/// What follows when the last transfer that an action waits for has ended.
#[derive(Clone, Copy, Debug)]
pub(super) enum Next {
    Unpack,
    Create,
    Exec(ExecSpec),
    Stop,
}

impl Storage {
    pub fn new(scenario: &Scenario) -> Self {
        let (mut workloads, mut is_packed) = (Vec::new(), vec![false; scenario.store.layers.len()]);
        for workload in scenario.all_workloads() {
            let (resources, rules) =
                (&workload.resources, scenario.backends[workload.backend.index()].memory);
            let shares_pages = rules.page_cache == PageCache::Host;
            workloads.push(resources.uses_storage().then(|| Profile {
                resources: resources.clone(),
                shares_pages,
                keeps_pages: rules.keeps_cache,
                is_pooled: workload.options.pool.is_some(),
            }));
            resources.pack.inspect(|shape| is_packed[*shape as usize] = true);
        }
        Self {
            store: scenario.store.clone(),
            workloads,
            sandboxes: Slots::default(),
            waits: FxHashMap::default(),
            awaited: 0,
            caches: Caches::new(scenario),
            transfers: Transfers::new(scenario.store.max_requests),
            disks: Disks::new(scenario),
            is_packed,
            packed: HashSet::new(),
            fetching: Vec::new(),
        }
    }

    pub fn insert(&mut self, id: SandboxId, needs: ResourceDemand) {
        *self.sandboxes.fresh(id) = SandboxStorage {
            writes: needs.writes,
            image: needs.image,
            ..SandboxStorage::default()
        };
    }

    /// The layers that a sandbox will need on its node, each with the bytes that it would fetch.
    pub fn wants(&self, id: SandboxId, label: Label) -> impl Iterator<Item = (Layer, Bytes)> {
        let resources =
            self.workloads[label.workload.index()].iter().map(|profile| &profile.resources);
        resources.filter(|resources| resources.loading != Loading::Cached).flat_map(
            move |resources| {
                self.store.layers_of(resources, self.sandboxes[id].image).map(|layer| {
                    let LayerSpec { size, common, .. } = *self.store.shape(layer);
                    (layer, if self.is_loaded_whole(resources, layer) { size } else { common })
                })
            },
        )
    }

    pub fn is_waiting(&self, op: OpId) -> bool {
        self.waits.contains_key(&op)
    }

    /// Counts the end of a transfer that an action waits for. Returns what follows the last one.
    pub fn served(&mut self, op: OpId, node: NodeId, world: &mut impl World) -> Option<Next> {
        let wait = self.waits.get_mut(&op)?;
        wait.transfers -= 1;
        if wait.transfers == 0 { self.stop_waiting(op, node, world) } else { None }
    }

    /// Forgets that an action waits, if it does. Its transfers go on.
    #[inline]
    pub fn stop_waiting(&mut self, op: OpId, node: NodeId, world: &mut impl World) -> Option<Next> {
        let wait = (!self.waits.is_empty()).then(|| self.waits.remove(&op))??;
        world.record(Fact::Gauge { node, gauge: NodeGauge::Waiting, by: -1 });
        self.disks.iter_mut().for_each(|disks| disks.end_stall(op, world));
        Some(wait.next)
    }

    /// The layers that came into a node's cache or left it since this was last asked.
    pub fn changes(&mut self) -> impl Iterator<Item = (NodeId, Layer, bool)> {
        self.caches.changes.drain(..)
    }

    /// The bytes that have left a node's page cache since this was last asked.
    pub fn unpaged(&mut self) -> impl Iterator<Item = (NodeId, u64)> {
        self.caches.unpaged.drain(..)
    }

    pub fn lose(&mut self, node: NodeId) {
        self.caches.lose(node);
    }

    /// Empties the cache of a node that has no sandbox any more, and gives up on its transfers.
    pub fn wipe(&mut self, node: NodeId, world: &mut impl World) {
        for request in self.transfers.give_up(node, world) {
            request.entry.inspect(|entry| self.caches.unpin(*entry));
        }
        self.caches.wipe(node, world);
    }

    /// Begins to move some of a sandbox's memory, and returns the transfer.
    pub fn move_memory(
        &mut self,
        who: Waiter,
        bytes: Bytes,
        purpose: MemoryMove,
        world: &mut impl World,
    ) -> TransferId {
        let request = IoRequest::new(who, Transfer::Memory { bytes, purpose });
        let number = self.transfers.begin(request, world);
        self.transfers.id(number)
    }

    /// Makes the sandbox's next [`Storage::load`] wait for a transfer too, unless that has ended.
    pub fn wait_for(&mut self, who: Waiter, transfer: TransferId) {
        if self.node_of(transfer).is_some() {
            self.wait(who, transfer.slot);
        }
    }

    /// Returns the node of a transfer, or `None` if it is not under way.
    pub fn node_of(&self, transfer: TransferId) -> Option<NodeId> {
        self.transfers.node_of(transfer)
    }

    /// Which variant of its image a sandbox has, and what it writes.
    pub fn needs(&self, id: SandboxId) -> (u32, Bytes) {
        (self.sandboxes[id].image, self.sandboxes[id].writes)
    }

    pub fn share_image(&mut self, member: SandboxId, request: SandboxId) {
        if let (Some(theirs), Some(_)) = (self.sandboxes.get(member), self.sandboxes.get(request)) {
            self.sandboxes[request].image = theirs.image;
        }
    }

    /// Whether some node's CPU still works for a transfer.
    #[inline]
    pub fn is_unpacking(&self) -> bool {
        self.transfers.unpacking > 0
    }

    pub fn halt(&mut self, world: &mut impl World) {
        self.transfers.halt(world);
    }

    /// Prefetches the holding of a sandbox that has an event soon, and its top cache entry once
    /// that event `is_near`.
    #[inline(always)]
    pub fn prefetch(&self, id: SandboxId, is_near: bool) {
        let word = self.fetching.get(id.slot as usize / 64);
        if word.is_some_and(|bits| bits >> (id.slot % 64) & 1 == 1) {
            if is_near { self.prefetch_top(id) } else { self.prefetch_holding(id) }
        }
    }

    #[inline]
    pub fn prefetch_holding(&self, id: SandboxId) {
        self.sandboxes.prefetch(id);
    }

    /// Prefetches the top layer's entry. Lower layers are shared more, and so are likelier in cache.
    #[inline]
    pub fn prefetch_top(&self, id: SandboxId) {
        self.sandboxes
            .get(id)
            .and_then(|holding| holding.entries.first())
            .inspect(|entry| self.caches.prefetch(**entry));
    }

    /// Whether a sandbox's commands may still have something to read or to write.
    pub fn has_pending_demand(&self, id: SandboxId) -> bool {
        self.sandboxes[id].open != 0 || self.sandboxes[id].writes > Bytes::ZERO
    }

    fn is_loaded_whole(&self, resources: &ResourceProfile, layer: Layer) -> bool {
        resources.loading == Loading::Eager
            || self.store.shape(layer).unpack.is_some_and(|unpack| unpack.per_sandbox)
    }

    fn wait(&mut self, who: Waiter, transfer: u32) {
        self.awaited += 1;
        self.transfers.waiters(transfer).push(who.op);
    }
}
