//! Resident memory: what each sandbox really holds, and whom a node that has run out must kill.

mod commands;
mod sharing;
mod swap;

use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;

use crate::facts::{Fact, NodeGauge};
use crate::ids::{CommandId, NodeId, SandboxId, SnapshotId, WorkloadId};
use crate::resources::{MemoryRules, PageCache, Reclaim, ResourceDemand};
use crate::scenario::{Scenario, Workload};
use crate::slots::Slots;
use crate::units::{Bytes, Span};
use crate::world::{Context, SandboxTimer, Timer, World};
use commands::Scratch;
pub(super) use sharing::Backing;
use sharing::SharedPages;
use swap::Swap;

pub(super) struct Memory {
    /// The profile of each workload that uses resident memory.
    workloads: Vec<Option<Profile>>,
    footprints: Slots<Footprint>,
    /// For each sandbox whose memory is reclaimed, its generations of pages, the youngest first.
    generations: Slots<[Generation; RECLAIMS + 1]>,
    nodes: Vec<Node>,
    /// Each node's sandboxes by size and age, with stale entries. The first OOM kill builds it.
    ranking: Option<Vec<BinaryHeap<Rank>>>,
    creates: u64,
    /// What each running command frees as it ends, if it frees anything.
    scratch: FxHashMap<CommandId, Scratch>,
    shared: SharedPages,
    swap: Option<Box<Swap>>,
}

#[derive(Clone, Copy)]
struct Profile {
    rules: MemoryRules,
    changes: bool,
    has_ramp: bool,
    /// What a sandbox reads into pages that it shares with no other.
    reads: Bytes,
    /// The share of a snapshot's pages that it writes to.
    rewrites: f64,
    cold_share: f64,
}

#[derive(Clone, Copy, Default)]
struct Footprint {
    id: SandboxId,
    workload: WorkloadId,
    node: NodeId,
    /// Its place in the order of creates, or 0 while it holds nothing.
    age: u64,
    /// What it holds between commands, and what that grows by over all of them.
    own: u64,
    growth: Bytes,
    /// The shared pages that it maps, which count once for its node.
    shared: u64,
    /// What its running commands touch, and the peak of that which the host has not reclaimed.
    scratch: u64,
    high_water: u64,
    /// The most that any command has touched.
    highest: u64,
    page_cache: u64,
    is_watched: bool,
    is_swapped: bool,
}

/// A sandbox's size, age and id, which order the victims of an OOM kill.
type Rank = (u64, u64, SandboxId);

/// What a sandbox touched in one period between two reclaims: the most for a command, and the page
/// cache that will go back.
#[derive(Clone, Copy, Default, PartialEq)]
struct Generation {
    scratch: u64,
    page_cache: u64,
}

/// How many reclaims run in one `after`. A page goes back 1 to 1¼ times `after` past its last use.
const RECLAIMS: usize = 4;

#[derive(Clone, Copy, Default)]
struct Node {
    /// Its memory, and as much again as is in its swap.
    limit: u64,
    sandboxes: u64,
    /// What its sandboxes hold.
    private: u64,
    /// The host's page cache that they want, and the part of it that there is room for.
    paged: u64,
    shared: u64,
}

impl Profile {
    /// How much of a snapshot's bytes a sandbox leaves as they are.
    fn shareable(&self, bytes: u64) -> u64 {
        bytes.saturating_sub((bytes as f64 * self.rewrites) as u64)
    }
}

impl Footprint {
    /// Returns the bytes in use, those freed but not reclaimed, and those of the page cache.
    fn parts(&self) -> [u64; 3] {
        let parts = [
            self.own.saturating_add(self.scratch),
            self.high_water.saturating_sub(self.scratch),
            self.page_cache,
        ];
        if self.age == 0 || self.is_swapped { [0; 3] } else { parts.map(|part| part.min(LARGEST)) }
    }

    /// Returns the resident set size, which includes shared pages as that of a process does.
    fn size(&self) -> u64 {
        self.parts().iter().sum::<u64>() + self.shared
    }

    fn rank(&self) -> Rank {
        (self.size(), self.age, self.id)
    }
}

/// A cap on sizes that is above any node's memory, and low enough that sums cannot overflow.
const LARGEST: u64 = 1 << 60;

impl Memory {
    pub fn new(scenario: &Scenario) -> Self {
        let profile = |workload: &Workload| {
            let (resources, mut rules) =
                (&workload.resources, scenario.backends[workload.backend.index()].memory);
            if workload.options.pool.is_some() {
                // The pool's member pays the overhead.
                rules.overhead = Bytes::ZERO;
            }
            let own =
                |shape: &u32| match (rules.page_cache, &scenario.store.layers[*shape as usize]) {
                    (PageCache::None, _) => Bytes::ZERO,
                    (PageCache::Guest, shape) => shape.read(),
                    (PageCache::Host, shape) => shape.private,
                };
            let reads = resources.image.iter().map(own).fold(Bytes::ZERO, |sum, read| sum + read);
            let changes = resources.memory_changes(&rules) || reads > Bytes::ZERO;
            let (rewrites, cold_share) = (resources.rewrites, resources.cold_share);
            let has_ramp = resources.ramp > 0.0;
            let profile = Profile { rules, changes, has_ramp, reads, rewrites, cold_share };
            (changes || resources.uses_memory(&rules)).then_some(profile)
        };
        let limits = scenario.each_node().map(|group| group.memory.map_or(u64::MAX, |it| it.0));
        let nodes = limits.map(|limit| Node { limit, ..Node::default() });
        Self {
            workloads: scenario.all_workloads().map(profile).collect(),
            footprints: Slots::default(),
            generations: Slots::default(),
            nodes: nodes.collect(),
            ranking: None,
            creates: 0,
            scratch: FxHashMap::default(),
            shared: SharedPages::default(),
            swap: Swap::new(scenario),
        }
    }

    pub fn insert(&mut self, id: SandboxId, workload: WorkloadId, needs: ResourceDemand) {
        let (own, growth) = (needs.resident.0, needs.growth);
        *self.footprints.fresh(id) =
            Footprint { id, workload, own, growth, ..Footprint::default() };
    }

    /// What a sandbox that has not begun its create will have resident, and what that grows by.
    pub fn needs(&self, id: SandboxId) -> (Bytes, Bytes) {
        (Bytes(self.footprints[id].own), self.footprints[id].growth)
    }

    #[inline]
    pub fn prefetch(&self, id: SandboxId) {
        self.footprints.prefetch(id);
    }

    /// Whether a command changes what a sandbox of this workload has resident.
    pub fn has_pending_demand(&self, workload: WorkloadId) -> bool {
        self.workloads[workload.index()].is_some_and(|profile| profile.changes)
    }

    /// Gives a sandbox its memory as its create begins. With a `backing` it shares that snapshot's
    /// pages on its node. For a fork, the backing also says how many bytes the parent shares.
    pub fn allocate(
        &mut self,
        id: SandboxId,
        node: NodeId,
        backing: Option<(Backing, Option<Bytes>)>,
        world: &mut impl World,
    ) {
        let Some(profile) = self.profile(id) else { return };
        if profile.rules.reclaim.is_some() {
            *self.generations.fresh(id) = Default::default();
        }
        self.creates += 1;
        self.nodes[node.index()].sandboxes += 1;
        let (age, own) = (self.creates, self.footprints[id].own.min(LARGEST));
        let shared = backing.map_or(0, |(backing, of_parent)| {
            let shared = of_parent.map_or(profile.shareable(own), |bytes| bytes.0);
            let added = self.shared.map(id, node, backing, shared);
            self.count_shared(node, added as i64, world);
            shared
        });
        self.change(id, world, |footprint| {
            (footprint.node, footprint.age, footprint.shared) = (node, age, shared);
            footprint.own = own.saturating_sub(shared).saturating_add(profile.rules.overhead.0);
        });
    }

    /// Makes a parent's pages shared with the children of its snapshot. Returns how many bytes
    /// those are.
    pub fn share(&mut self, id: SandboxId, snapshot: SnapshotId, world: &mut impl World) -> Bytes {
        let Some(profile) = self.profile(id) else { return Bytes::ZERO };
        let Footprint { node, own, shared, .. } = self.footprints[id];
        let guest = own.saturating_sub(profile.rules.overhead.0).min(LARGEST) + shared;
        let more = profile.shareable(guest).saturating_sub(shared);
        self.change(id, world, |footprint| {
            (footprint.own, footprint.shared) = (own - more, shared + more)
        });
        self.shared.extend(id, node, Backing::Snapshot(snapshot), more);
        self.count_shared(node, more as i64, world);
        Bytes(shared + more)
    }

    /// Gives back what has lain untouched for long enough.
    pub fn reclaim(&mut self, id: SandboxId, cx: &mut Context<'_, impl World>) {
        let Some(MemoryRules { reclaim: Some(reclaim), high_water, .. }) =
            self.profile(id).map(|profile| profile.rules)
        else {
            return;
        };
        let (footprint, generations) = (self.footprints[id], &mut self.generations[id]);
        generations.rotate_right(1);
        let running =
            Generation { scratch: if high_water { footprint.scratch } else { 0 }, page_cache: 0 };
        let cold = std::mem::replace(&mut generations[0], running).page_cache;
        let warm = generations.iter().map(|generation| generation.scratch).max().unwrap_or(0);
        let returned = ((footprint.highest - warm) as f64 * reclaim.share) as u64;
        let high_water = footprint.high_water.min(footprint.highest.saturating_sub(returned));
        self.change(id, cx.world, |footprint| {
            (footprint.high_water, footprint.is_watched) = (high_water, false);
            footprint.page_cache = footprint.page_cache.saturating_sub(cold);
        });
        cx.record(Fact::Reclaimed(Bytes(footprint.size() - self.footprints[id].size())));
        self.watch(id, reclaim, cx);
    }

    /// What a sandbox has resident.
    pub fn size(&self, id: SandboxId) -> Bytes {
        Bytes(self.footprints.get(id).map_or(0, Footprint::size))
    }

    /// Swaps a sandbox out or in. It is written to a file of its own, so it comes back sharing nothing.
    pub fn set_swapped(&mut self, id: SandboxId, is_swapped: bool, world: &mut impl World) {
        if self.profile(id).is_some() {
            self.change(id, world, |footprint| footprint.is_swapped = is_swapped);
            self.unshare(id, world);
        }
    }

    /// Frees all that a sandbox holds, if it holds anything.
    pub fn release(&mut self, id: SandboxId, world: &mut impl World) {
        if self.footprints[id].age > 0 {
            self.nodes[self.footprints[id].node.index()].sandboxes -= 1;
            self.change(id, world, |footprint| footprint.age = 0);
            self.unshare(id, world);
        }
    }

    /// Changes the host's page cache, which yields to the sandboxes' own memory and so kills none.
    pub fn page(&mut self, id: NodeId, by: i64, world: &mut impl World) {
        let node = &mut self.nodes[id.index()];
        node.paged = node.paged.wrapping_add_signed(by);
        let shared = node.paged.min(node.limit.saturating_sub(node.private));
        let by = shared as i64 - std::mem::replace(&mut node.shared, shared) as i64;
        if by != 0 {
            world.record(Fact::Gauge { node: id, gauge: NodeGauge::SharedPages, by });
        }
    }

    /// What a node's sandboxes hold, in its memory and in its swap.
    pub fn resident(&self, node: NodeId) -> Bytes {
        Bytes(self.nodes[node.index()].private)
    }

    /// The share of the host's page cache that the node has had to drop.
    pub fn dropped_share(&self, node: NodeId) -> f64 {
        let Node { paged, shared, .. } = self.nodes[node.index()];
        (paged - shared) as f64 / paged.max(1) as f64
    }

    /// Brings a sandbox's working set back from the swap, and returns how much of it was there.
    pub fn fault_in(&mut self, id: SandboxId, world: &mut impl World) -> Bytes {
        let Footprint { node, age: 1.., .. } = self.footprints[id] else { return Bytes::ZERO };
        Bytes(self.change_swap(node, world, |swap| swap.fault_in(id, node)))
    }

    /// Swaps out what does not fit in a node that has no [`Self::oom_victim`], and returns how much.
    #[inline]
    pub fn page_out(&mut self, node: NodeId, world: &mut impl World) -> Bytes {
        let Node { private, limit, .. } = self.nodes[node.index()];
        let excess = private.saturating_sub(limit);
        if excess > 0 {
            self.change_swap(node, world, |swap| swap.page_out(node, excess));
        }
        Bytes(excess)
    }

    /// Returns the largest sandbox, and the newest among equals, of a node that is out of memory
    /// and of swap.
    #[inline]
    pub fn oom_victim(&mut self, node: NodeId) -> Option<SandboxId> {
        let Node { private, limit, .. } = self.nodes[node.index()];
        if private > limit { self.largest(node) } else { None }
    }

    #[cold]
    fn largest(&mut self, node: NodeId) -> Option<SandboxId> {
        let Node { private, limit, .. } = self.nodes[node.index()];
        if self.swap.as_ref().is_some_and(|swap| private - limit <= swap.room(node)) {
            return None;
        }
        let ranking = self.ranking.get_or_insert_with(|| {
            let mut ranking = vec![BinaryHeap::new(); self.nodes.len()];
            for footprint in self.footprints.iter().filter(|footprint| footprint.age > 0) {
                ranking[footprint.node.index()].push(footprint.rank());
            }
            ranking
        });
        let mut ranked = std::iter::from_fn(|| ranking[node.index()].pop());
        ranked.find(|rank| self.footprints[rank.2].rank() == *rank).map(|(.., id)| id)
    }

    /// Changes a node's swap, if there is any, and moves the node's limit with it.
    #[inline(never)]
    fn change_swap<T: Default>(
        &mut self,
        node: NodeId,
        world: &mut impl World,
        edit: impl FnOnce(&mut Swap) -> T,
    ) -> T {
        let Some(swap) = &mut self.swap else { return T::default() };
        let (before, result, used) = (swap.used(node), edit(swap), swap.used(node));
        if used != before {
            let limit = &mut self.nodes[node.index()].limit;
            *limit = (*limit - before).saturating_add(used);
            world.record(Fact::Swap { node, used: Bytes(used) });
            self.page(node, 0, world);
        }
        result
    }

    fn profile(&self, id: SandboxId) -> Option<Profile> {
        self.workloads[self.footprints.get(id)?.workload.index()]
    }

    /// Makes all the pages of a sandbox that is no longer resident its own.
    #[inline]
    fn unshare(&mut self, id: SandboxId, world: &mut impl World) {
        let footprint = &mut self.footprints[id];
        footprint.own = footprint.own.saturating_add(std::mem::take(&mut footprint.shared));
        let node = footprint.node;
        let freed = self.shared.unmap(id, node);
        self.count_shared(node, -(freed as i64), world);
    }

    #[inline]
    fn count_shared(&mut self, node: NodeId, by: i64, world: &mut impl World) {
        if by != 0 {
            let held = &mut self.nodes[node.index()].private;
            *held = held.saturating_add_signed(by);
            world.record(Fact::Gauge { node, gauge: NodeGauge::InUse, by });
            self.page(node, 0, world);
        }
    }

    /// Keeps a timer set for as long as there is something to reclaim.
    fn watch(&mut self, id: SandboxId, reclaim: Reclaim, cx: &mut Context<'_, impl World>) {
        let has_some =
            self.generations[id].iter().any(|generation| *generation != Generation::default());
        if has_some && !std::mem::replace(&mut self.footprints[id].is_watched, true) {
            let at = cx.now + Span(reclaim.after.0.div_ceil(RECLAIMS as u64));
            cx.set_timer(at, Timer::Sandbox(SandboxTimer::Reclaim, id));
        }
    }

    /// Changes a footprint, and updates its node's totals and ranking.
    fn change(&mut self, id: SandboxId, world: &mut impl World, edit: impl FnOnce(&mut Footprint)) {
        let before = self.footprints[id].parts();
        edit(&mut self.footprints[id]);
        let footprint = self.footprints[id];
        let node = &mut self.nodes[footprint.node.index()];
        let stocks = [NodeGauge::InUse, NodeGauge::Freed, NodeGauge::GuestPages]
            .into_iter()
            .zip(before)
            .zip(footprint.parts());
        for ((gauge, before), after) in stocks.filter(|((_, before), after)| before != after) {
            node.private = node.private.saturating_sub(before).saturating_add(after);
            let by = after as i64 - before as i64;
            world.record(Fact::Gauge { node: footprint.node, gauge, by });
        }
        if let Some(ranking) = &mut self.ranking
            && footprint.age > 0
        {
            let ranking = &mut ranking[footprint.node.index()];
            ranking.push(footprint.rank());
            if ranking.len() as u64 > 4 * node.sandboxes + 16 {
                let mut current = std::mem::take(ranking).into_vec();
                current.retain(|rank| self.footprints[rank.2].rank() == *rank);
                current.sort_unstable();
                current.dedup();
                *ranking = current.into();
            }
        }
        if self.swap.is_some() {
            let (node, size) = (footprint.node, footprint.parts().iter().sum());
            let cold_share = self.profile(id).map_or(0.0, |profile| profile.cold_share);
            self.change_swap(node, world, |swap| swap.resize(id, node, size, cold_share));
        }
        self.page(footprint.node, 0, world);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::platform::cluster::{LOADED, cluster};

    #[test]
    fn a_node_past_its_memory_gives_up_its_largest_sandbox() {
        let (mut memory, mut effects, node) = (Memory::new(&cluster()), vec![], NodeId(0));
        let ids = [0, 1, 2].map(|slot| SandboxId { slot, generation: 0 });
        // The node has 1,000 bytes, so the third sandbox is one too many.
        for (id, resident) in ids.into_iter().zip([300, 500, 400].map(Bytes)) {
            assert_eq!(memory.oom_victim(node), None);
            memory.insert(id, LOADED, ResourceDemand { resident, ..ResourceDemand::default() });
            memory.allocate(id, node, None, &mut effects);
        }
        assert_eq!(memory.oom_victim(node), Some(ids[1]));
        memory.release(ids[1], &mut effects);
        assert_eq!(memory.oom_victim(node), None);
    }
}
