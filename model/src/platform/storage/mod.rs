//! Storage: which bytes a node fetches, from where, which it keeps, and who waits for them.
//!
//! Sandboxes of one layer read it from its start, so what a node has of a layer is one number. This
//! module never changes a sandbox's state: it says whether one must wait, and later that it need not.

mod caches;
mod fetching;
mod stages;
mod transfers;

use std::collections::HashSet;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::action::{MemoryMove, OpId, Transfer};
use crate::api::ExecSpec;
use crate::facts::{Fact, Stock};
use crate::ids::{Label, NodeId, SandboxId, TransferId};
use crate::resources::{Layer, Loading, Needs, PageCache, ResourceProfile, Store};
use crate::scenario::Scenario;
use crate::slots::Slots;
use crate::units::Bytes;
use crate::world::World;
use caches::Caches;
use transfers::{IoRequest, Transfers};

pub(super) struct Storage {
    store: Store,
    /// For each workload, if it uses storage.
    workloads: Vec<Option<Profile>>,
    holdings: Slots<Holding>,
    /// The actions that wait for transfers. The table is only ever looked up.
    waits: FxHashMap<OpId, Wait>,
    /// How many transfers the action that is being prepared has come to wait for.
    awaited: u32,
    caches: Caches,
    transfers: Transfers,
    /// For each shape, whether only a sandbox can put its layers in the store; and those that were.
    is_packed: Vec<bool>,
    packed: HashSet<Layer>,
    /// A bit for each slot whose sandbox may still fetch, and so is worth prefetching for.
    /// It changes nothing but speed.
    fetching: Vec<u64>,
}

struct Profile {
    resources: ResourceProfile,
    shares_pages: bool,
    /// Then its member has unpacked all.
    is_pooled: bool,
}

/// What storage knows of one sandbox.
#[derive(Default)]
struct Holding {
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
                is_pooled: workload.options.pool.is_some(),
            }));
            resources.pack.inspect(|shape| is_packed[*shape as usize] = true);
        }
        Self {
            store: scenario.store.clone(),
            workloads,
            holdings: Slots::default(),
            waits: FxHashMap::default(),
            awaited: 0,
            caches: Caches::new(scenario),
            transfers: Transfers::new(scenario.store.max_requests),
            is_packed,
            packed: HashSet::new(),
            fetching: Vec::new(),
        }
    }

    pub fn insert(&mut self, id: SandboxId, needs: Needs) {
        *self.holdings.fresh(id) =
            Holding { writes: needs.writes, image: needs.image, ..Holding::default() };
    }

    /// The layers that a sandbox will need on its node, each with the bytes that it would fetch.
    pub fn wants(&self, id: SandboxId, label: Label) -> impl Iterator<Item = (Layer, Bytes)> {
        let resources =
            self.workloads[label.workload.index()].iter().map(|profile| &profile.resources);
        resources.filter(|resources| resources.loading != Loading::Cached).flat_map(
            move |resources| {
                self.store.layers_of(resources, self.holdings[id].image).map(|layer| {
                    let shape = self.store.shape(layer);
                    (
                        layer,
                        if self.is_loaded_whole(resources, layer) {
                            shape.size
                        } else {
                            shape.common
                        },
                    )
                })
            },
        )
    }

    pub fn is_waiting(&self, op: OpId) -> bool {
        self.waits.contains_key(&op)
    }

    /// One of the transfers that an action waits for has ended. Returns what follows if that was the last.
    pub fn served(&mut self, op: OpId, node: NodeId, world: &mut impl World) -> Option<Next> {
        let wait = self.waits.get_mut(&op)?;
        wait.transfers -= 1;
        if wait.transfers == 0 { self.stop_waiting(op, node, world) } else { None }
    }

    /// Forgets that an action waits, if it does. Its transfers go on.
    #[inline]
    pub fn stop_waiting(&mut self, op: OpId, node: NodeId, world: &mut impl World) -> Option<Next> {
        let wait = (!self.waits.is_empty()).then(|| self.waits.remove(&op))??;
        world.record(Fact::Stock { node, stock: Stock::Waiting, by: -1 });
        Some(wait.next)
    }

    /// The layers that came into a node's cache or left it since this was last asked.
    pub fn changes(&mut self) -> impl Iterator<Item = (NodeId, Layer, bool)> {
        self.caches.changes.drain(..)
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

    /// Of a transfer that is under way.
    pub fn node_of(&self, transfer: TransferId) -> Option<NodeId> {
        self.transfers.node_of(transfer)
    }

    /// Which variant of its image a sandbox has, and what it writes.
    pub fn needs(&self, id: SandboxId) -> (u32, Bytes) {
        (self.holdings[id].image, self.holdings[id].writes)
    }

    pub fn share_image(&mut self, member: SandboxId, request: SandboxId) {
        if let (Some(theirs), Some(_)) = (self.holdings.get(member), self.holdings.get(request)) {
            self.holdings[request].image = theirs.image;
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

    /// An event for this sandbox comes soon. Its holding is asked for first, and once that has had time
    /// to come, the entry that it leads to.
    #[inline(always)]
    pub fn prefetch(&self, id: SandboxId, is_near: bool) {
        if self
            .fetching
            .get(id.slot as usize / 64)
            .is_some_and(|bits| bits >> (id.slot % 64) & 1 == 1)
        {
            if is_near { self.prefetch_top(id) } else { self.holdings.prefetch(id) }
        }
    }

    /// The layers below the top one are shared by more sandboxes, and so are likelier to be at hand.
    #[inline]
    pub fn prefetch_top(&self, id: SandboxId) {
        self.holdings
            .get(id)
            .and_then(|holding| holding.entries.first())
            .inspect(|entry| self.caches.prefetch(**entry));
    }

    /// Whether a sandbox's commands may still have something to read or to write.
    pub fn has_pending_demand(&self, id: SandboxId) -> bool {
        self.holdings[id].open != 0 || self.holdings[id].writes > Bytes::ZERO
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
