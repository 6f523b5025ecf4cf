//! Resident memory: what each sandbox really holds, and whom a node that has run out must kill.

use std::collections::BinaryHeap;

use super::{Slots, Waiter};
use crate::edge::{SandboxId, Timer, TimerKind, World};
use crate::facts::{Fact, Stock};
use crate::model::Turn;
use crate::resources::{MemoryRules, Needs, PageCache, Portion, Reclaim};
use crate::scenario::{NodeId, Scenario, WorkloadId};
use crate::units::{Bytes, Span};

pub(super) struct Memory {
    /// For each workload, if it uses any.
    workloads: Vec<Option<Habits>>,
    footprints: Slots<Footprint>,
    /// The youngest first. Only for sandboxes whose memory is reclaimed.
    generations: Slots<[Generation; RECLAIMS + 1]>,
    nodes: Vec<Node>,
    /// For each node, its sandboxes by size and age, among sizes that they no longer have. Kept only
    /// from the first kill on.
    ranking: Option<Vec<BinaryHeap<Rank>>>,
    creates: u64,
    /// Whether the end of any command frees memory.
    pub has_scratch: bool,
}

#[derive(Clone, Copy)]
struct Habits {
    rules: MemoryRules,
    changes: bool,
    /// What a sandbox reads into pages that it shares with no other.
    reads: Bytes,
}

#[derive(Clone, Copy, Default)]
struct Footprint {
    id: SandboxId,
    node: NodeId,
    /// Its place in the order of creates, or 0 while it holds nothing.
    age: u64,
    /// What it holds between commands, and what that grows by over all of them.
    own: u64,
    growth: Bytes,
    /// What the running command touches, and the most that any has and that the host has not got back.
    scratch: u64,
    high_water: u64,
    /// The most that any command has touched.
    highest: u64,
    page_cache: u64,
    is_watched: bool,
    is_swapped: bool,
}

/// A sandbox's size, its age, and which it is.
type Rank = (u64, u64, SandboxId);

/// What a sandbox touched in one period between two reclaims: the most for a command, and the page
/// cache that will go back.
#[derive(Clone, Copy, Default, PartialEq)]
struct Generation {
    scratch: u64,
    page_cache: u64,
}

/// Reclaims in one `after`. So a page goes back between 1 and 1¼ times that after its last use.
const RECLAIMS: usize = 4;

#[derive(Clone, Copy)]
struct Node {
    limit: u64,
    sandboxes: u64,
    /// What its sandboxes hold.
    private: u64,
    /// The page cache that they share, and how much of it there is room for.
    paged: u64,
    shared: u64,
}

impl Footprint {
    /// In use, freed but not given back, and page cache.
    fn parts(&self) -> [u64; 3] {
        let parts = [
            self.own.saturating_add(self.scratch),
            self.high_water.saturating_sub(self.scratch),
            self.page_cache,
        ];
        if self.age == 0 || self.is_swapped { [0; 3] } else { parts.map(|part| part.min(LARGEST)) }
    }

    fn size(&self) -> u64 {
        self.parts().iter().sum()
    }

    fn rank(&self) -> Rank {
        (self.size(), self.age, self.id)
    }
}

/// More than any node has, and little enough that sums cannot overflow.
const LARGEST: u64 = 1 << 60;

impl Memory {
    pub fn new(scenario: &Scenario) -> Self {
        let habits = |workload: &crate::scenario::Workload| {
            let (appetite, mut rules) =
                (&workload.appetite, scenario.backends[workload.backend.index()].memory);
            if workload.conduct.pool.is_some() {
                // Its member has that.
                rules.overhead = Bytes::ZERO;
            }
            let own =
                |shape: &u32| match (rules.page_cache, &scenario.store.layers[*shape as usize]) {
                    (PageCache::None, _) => Bytes::ZERO,
                    (PageCache::Guest, shape) => shape.read(),
                    (PageCache::Host, shape) => shape.private,
                };
            let reads = appetite.image.iter().map(own).fold(Bytes::ZERO, |sum, read| sum + read);
            let changes = appetite.memory_changes(&rules) || reads > Bytes::ZERO;
            (changes || appetite.uses_memory(&rules)).then_some(Habits { rules, changes, reads })
        };
        let nodes = scenario.each_node().map(|group| Node {
            limit: group.memory.map_or(u64::MAX, |memory| memory.0),
            sandboxes: 0,
            private: 0,
            paged: 0,
            shared: 0,
        });
        Self {
            workloads: scenario.all_workloads().map(habits).collect(),
            footprints: Slots::default(),
            generations: Slots::default(),
            nodes: nodes.collect(),
            ranking: None,
            creates: 0,
            has_scratch: scenario
                .workloads
                .iter()
                .any(|workload| !workload.appetite.scratch.is_zero()),
        }
    }

    pub fn arrived(&mut self, id: SandboxId, needs: Needs) {
        *self.footprints.fresh(id) =
            Footprint { id, own: needs.resident.0, growth: needs.growth, ..Footprint::default() };
    }

    pub fn prefetch(&self, id: SandboxId) {
        self.footprints.prefetch(id);
    }

    pub fn is_hungry(&self, workload: WorkloadId) -> bool {
        self.workloads[workload.index()].is_some_and(|habits| habits.changes)
    }

    pub fn create(&mut self, who: Waiter, world: &mut impl World) {
        let Some(habits) = self.workloads[who.workload.index()] else { return };
        if habits.rules.reclaim.is_some() {
            *self.generations.fresh(who.id) = Default::default();
        }
        self.creates += 1;
        self.nodes[who.node.index()].sandboxes += 1;
        let age = self.creates;
        self.change(who.id, world, |footprint| {
            (footprint.node, footprint.age) = (who.node, age);
            footprint.own = footprint.own.saturating_add(habits.rules.overhead.0);
        });
    }

    /// A command begins. A guest's page cache stays within what is left of `reserved`, if that is set.
    #[inline]
    pub fn touch(
        &mut self,
        who: Waiter,
        portion: Portion,
        reserved: impl FnOnce() -> Bytes,
        turn: &mut Turn<'_, impl World>,
    ) {
        let Some(Habits { rules, reads, changes: true }) = self.workloads[who.workload.index()]
        else {
            return;
        };
        let mut fresh = 0;
        self.change(who.id, turn.world, |footprint| {
            footprint.own = footprint.own.saturating_add(portion.length(footprint.growth).0);
            footprint.scratch = portion.scratch.0;
            if rules.high_water {
                footprint.high_water = footprint.high_water.max(footprint.scratch);
                footprint.highest = footprint.highest.max(footprint.scratch);
            }
            let [in_use, freed, _] = footprint.parts();
            let room = Some(reserved().0)
                .filter(|reserved| *reserved > 0)
                .map_or(u64::MAX, |reserved| reserved.saturating_sub(in_use + freed));
            let grown = (footprint.page_cache + portion.length(reads).0).min(room);
            fresh = grown.saturating_sub(std::mem::replace(&mut footprint.page_cache, grown));
        });
        if let Some(reclaim) = rules.reclaim {
            let youngest = &mut self.generations[who.id][0];
            youngest.scratch =
                youngest.scratch.max(if rules.high_water { portion.scratch.0 } else { 0 });
            youngest.page_cache += (fresh as f64 * reclaim.share) as u64;
            self.watch(who, reclaim, turn);
        }
    }

    /// A command has ended.
    pub fn untouch(&mut self, who: Waiter, world: &mut impl World) {
        if self.workloads[who.workload.index()].is_some() {
            self.change(who.id, world, |footprint| footprint.scratch = 0);
        }
    }

    /// Gives back what has lain untouched for long enough.
    pub fn reclaim(&mut self, who: Waiter, turn: &mut Turn<'_, impl World>) {
        let Some(Habits { rules: MemoryRules { reclaim: Some(reclaim), high_water, .. }, .. }) =
            self.workloads[who.workload.index()]
        else {
            return;
        };
        let (footprint, generations) = (self.footprints[who.id], &mut self.generations[who.id]);
        generations.rotate_right(1);
        let running =
            Generation { scratch: if high_water { footprint.scratch } else { 0 }, page_cache: 0 };
        let cold = std::mem::replace(&mut generations[0], running).page_cache;
        let warm = generations.iter().map(|generation| generation.scratch).max().unwrap_or(0);
        let returned = ((footprint.highest - warm) as f64 * reclaim.share) as u64;
        let high_water = footprint.high_water.min(footprint.highest.saturating_sub(returned));
        self.change(who.id, turn.world, |footprint| {
            (footprint.high_water, footprint.is_watched) = (high_water, false);
            footprint.page_cache = footprint.page_cache.saturating_sub(cold);
        });
        turn.world.note(Fact::Reclaimed(Bytes(footprint.size() - self.footprints[who.id].size())));
        self.watch(who, reclaim, turn);
    }

    /// What a sandbox has resident.
    pub fn size(&self, who: Waiter) -> Bytes {
        Bytes(self.workloads[who.workload.index()].map_or(0, |_| self.footprints[who.id].size()))
    }

    pub fn set_swapped(&mut self, who: Waiter, is_swapped: bool, world: &mut impl World) {
        if self.workloads[who.workload.index()].is_some() {
            self.change(who.id, world, |footprint| footprint.is_swapped = is_swapped);
        }
    }

    /// Frees all that a sandbox holds, if it holds anything.
    pub fn release(&mut self, who: Waiter, world: &mut impl World) {
        if self.workloads[who.workload.index()].is_some() && self.footprints[who.id].age > 0 {
            self.nodes[who.node.index()].sandboxes -= 1;
            self.change(who.id, world, |footprint| footprint.age = 0);
        }
    }

    /// The page cache that a node's sandboxes share. It gives way to their own memory, and so kills none.
    pub fn page(&mut self, id: NodeId, by: i64, world: &mut impl World) {
        let node = &mut self.nodes[id.index()];
        node.paged = node.paged.wrapping_add_signed(by);
        let shared = node.paged.min(node.limit.saturating_sub(node.private));
        let by = shared as i64 - std::mem::replace(&mut node.shared, shared) as i64;
        if by != 0 {
            world.note(Fact::Stock { node: id, stock: Stock::SharedPages, by });
        }
    }

    /// If the node holds more than it has: its largest sandbox, the newest among equals.
    #[inline]
    pub fn victim(&mut self, node: NodeId) -> Option<SandboxId> {
        let Node { private, limit, .. } = self.nodes[node.index()];
        if private > limit { self.largest(node) } else { None }
    }

    #[cold]
    fn largest(&mut self, node: NodeId) -> Option<SandboxId> {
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

    /// Keeps a timer set for as long as there is something to reclaim.
    fn watch(&mut self, who: Waiter, reclaim: Reclaim, turn: &mut Turn<'_, impl World>) {
        let has_some =
            self.generations[who.id].iter().any(|generation| *generation != Generation::default());
        if has_some && !std::mem::replace(&mut self.footprints[who.id].is_watched, true) {
            let at = turn.now + Span(reclaim.after.0.div_ceil(RECLAIMS as u64));
            turn.world.wake(at, Timer { kind: TimerKind::Reclaim, sandbox: who.id });
        }
    }

    /// The one place where a footprint's size changes.
    fn change(&mut self, id: SandboxId, world: &mut impl World, edit: impl FnOnce(&mut Footprint)) {
        let before = self.footprints[id].parts();
        edit(&mut self.footprints[id]);
        let footprint = self.footprints[id];
        let node = &mut self.nodes[footprint.node.index()];
        let stocks = [Stock::InUse, Stock::Freed, Stock::GuestPages]
            .into_iter()
            .zip(before)
            .zip(footprint.parts());
        for ((stock, before), after) in stocks.filter(|((_, before), after)| before != after) {
            node.private = node.private.saturating_sub(before).saturating_add(after);
            world.note(Fact::Stock {
                node: footprint.node,
                stock,
                by: after as i64 - before as i64,
            });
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
        self.page(footprint.node, 0, world);
    }
}
