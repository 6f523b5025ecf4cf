//! What each node has of each layer. The least recently used goes first, and never one in use.

use std::collections::{HashMap, VecDeque};
use std::ops::{Index, IndexMut};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::transfers::{IoRequest, Transfers};
use crate::action::{Fetch, Transfer};
use crate::facts::{Fact, NodeGauge};
use crate::ids::{Label, NodeId};
use crate::prefetch::{prefetch, prefetch_row};
use crate::resources::Layer;
use crate::scenario::Scenario;
use crate::units::Bytes;
use crate::world::World;

pub(super) struct Caches {
    entries: Vec<Entry>,
    free: Vec<u32>,

    nodes: Vec<Cache>,
    /// The entries of each layer. They are tracked only if peers serve each other.
    holders: Option<HashMap<Layer, Vec<u32>>>,
    /// Counts uses, to order them.
    clock: u64,
    /// Whether a node now has a layer, for each time that changed.
    pub changes: Vec<(NodeId, Layer, bool)>,
    /// The bytes that have left a node's page cache, for each time that some did.
    pub unpaged: Vec<(NodeId, u64)>,
}

struct Cache {
    /// The entry of each layer. The order of the table reaches no result.
    numbers: FxHashMap<Layer, u32>,
    /// The free bytes. A cache with `None` has no limit, and so keeps no order of use.
    room: Option<u64>,
    /// The entries that are not in use, the oldest first, each with its `last_used`. One whose
    /// `last_used` has changed since is in use or is listed again, and is passed over.
    idle: VecDeque<(u64, u32)>,
    /// How many fetches it is serving to peers, or `None` if the node is lost.
    serving: Option<u32>,
}

/// One layer on one node.
#[derive(Default)]
pub(super) struct Entry {
    pub layer: Layer,
    /// How much of its start has room in the cache, whether it has arrived or not.
    pub held: u64,
    /// How much of its start is in the node's page cache.
    pub paged: u64,
    /// Whether that stays there while no sandbox uses the layer.
    pub keeps_pages: bool,
    /// The fetches in flight, which are sorted and never overlap.
    pub flights: SmallVec<[Flight; 1]>,
    pub node: NodeId,
    sandboxes: u32,
    transfers: u32,
    /// When it fell idle, or 0 while it is in use.
    last_used: u64,
    /// The room that its unpacked form takes.
    unpacked: u64,
    pub is_unpacked: bool,
    pub unpacking: Option<u32>,
    is_announced: bool,
    is_wiped: bool,
}

/// A range of a layer that is being fetched.
#[derive(Clone, Copy)]
pub(super) struct Flight {
    pub from: u64,
    pub to: u64,
    pub transfer: u32,
}

/// How many of a layer's holders a fetch looks at.
const MOST_PEERS: usize = 256;

impl Entry {
    /// How much of its start can be read.
    #[inline]
    pub fn arrived(&self) -> u64 {
        self.flights.first().map_or(self.held, |flight| flight.from.min(self.held))
    }

    fn is_idle(&self) -> bool {
        self.sandboxes == 0 && self.transfers == 0
    }
}

impl Caches {
    pub fn new(scenario: &Scenario) -> Self {
        let nodes = scenario.each_node().map(|group| Cache {
            numbers: FxHashMap::default(),
            room: group.storage.cache.map(|size| size.0),
            idle: VecDeque::new(),
            serving: Some(0),
        });
        Self {
            entries: Vec::new(),
            free: Vec::new(),

            nodes: if scenario.store.layers.is_empty() { Vec::new() } else { nodes.collect() },
            holders: scenario.store.peers.then(HashMap::new),
            clock: 0,
            changes: Vec::new(),
            unpaged: Vec::new(),
        }
    }

    /// Puts a layer in use by one more sandbox, which may go on to fetch it.
    pub fn take(&mut self, node: NodeId, layer: Layer, is_fetched: bool) -> u32 {
        let number = *self.nodes[node.index()].numbers.entry(layer).or_insert_with(|| {
            let number = self.free.pop().unwrap_or(self.entries.len() as u32);
            self.entries.resize_with(self.entries.len().max(number as usize + 1), Entry::default);
            self.entries[number as usize] = Entry { node, layer, ..Entry::default() };
            self.holders
                .iter_mut()
                .for_each(|holders| holders.entry(layer).or_default().push(number));
            number
        });
        self[number].last_used = 0;
        self[number].sandboxes += 1;
        if is_fetched && !std::mem::replace(&mut self[number].is_announced, true) {
            self.changes.push((node, layer, true));
        }
        number
    }

    /// Ends a sandbox's use of a layer.
    pub fn give_up(&mut self, number: u32) {
        self[number].sandboxes -= 1;
        if self[number].sandboxes == 0 && !self[number].keeps_pages {
            self.drop_pages(number);
        }
        self.mark_unused(number);
    }

    /// Keeps an entry for as long as a transfer needs it.
    pub fn pin(&mut self, number: u32) -> u32 {
        self[number].last_used = 0;
        self[number].transfers += 1;
        number
    }

    pub fn unpin(&mut self, number: u32) {
        self[number].transfers -= 1;
        self.mark_unused(number);
    }

    /// Reads a layer into the page cache up to an offset, and returns by how much that grew.
    #[inline]
    pub fn page_in(&mut self, number: u32, upto: u64) -> u64 {
        let more = upto.saturating_sub(self[number].paged);
        self[number].paged += more;
        more
    }

    /// Gives the next `bytes` of a layer as much room as evictions can make, and returns how much that is.
    pub fn keep(
        &mut self,
        number: u32,
        bytes: u64,
        transfers: &mut Transfers,
        cause: Label,
        world: &mut impl World,
    ) -> u64 {
        let node = self[number].node;
        let kept = self.make_room(node, bytes, transfers, cause, world);
        self[number].held += kept;
        self.claim(node, kept as i64, world);
        kept
    }

    /// Whether evictions could make this much room beside an entry.
    pub fn could_keep(&self, number: u32, bytes: u64) -> bool {
        let Cache { room, idle, .. } = &self.nodes[self[number].node.index()];
        let Some(mut room) = *room else { return true };
        room >= bytes
            || idle.iter().filter(|(at, idle)| self[*idle].last_used == *at).any(|(_, idle)| {
                room += self[*idle].held + self[*idle].unpacked;
                room >= bytes
            })
    }

    /// Caches the unpacked form of a layer if it fits whole, and otherwise none of it.
    pub fn keep_unpacked(
        &mut self,
        number: u32,
        size: Option<Bytes>,
        transfers: &mut Transfers,
        cause: Label,
        world: &mut impl World,
    ) {
        let (node, has) = (self[number].node, self[number].unpacked);
        if let Some(more) = size.map(|size| size.0 - has)
            && self.could_keep(number, more)
        {
            self.make_room(node, more, transfers, cause, world);
            (self[number].unpacked, self[number].is_unpacked) = (has + more, true);
            self.claim(node, more as i64, world);
        }
    }

    /// Ends a fetch. If it failed, the cache drops the layer from the fetch's first byte on.
    pub fn land(&mut self, number: u32, fetch: Fetch, has_arrived: bool, world: &mut impl World) {
        let entry = &mut self[number];
        entry.flights.retain(|flight| flight.from != fetch.from.0);
        if !has_arrived && entry.held > fetch.from.0 {
            let (node, lost) =
                (entry.node, std::mem::replace(&mut entry.held, fetch.from.0) - fetch.from.0);
            self.claim(node, -(lost as i64), world);
        }
    }

    /// Returns the entry of the least busy other node that has the layer up to `end`.
    pub fn find_peer(&mut self, number: u32, end: u64) -> Option<u32> {
        let holders = self.holders.as_ref()?.get(&self[number].layer)?;
        let (late, early) = holders.split_at(self.clock as usize % holders.len());
        let able = early
            .iter()
            .chain(late)
            .take(MOST_PEERS)
            .filter(|holder| **holder != number && self[**holder].arrived() >= end);
        let (_, source) = able
            .filter_map(|holder| Some((self.nodes[self[*holder].node.index()].serving?, *holder)))
            .min()?;
        self.count_serving(source, 1);
        Some(self.pin(source))
    }

    #[inline]
    pub fn prefetch(&self, number: u32) {
        let entry = self.entries.as_ptr().wrapping_add(number as usize);
        prefetch_row(entry);
        prefetch(entry.wrapping_byte_add(64));
    }

    pub fn stop_serving(&mut self, source: u32) {
        self.count_serving(source, -1);
    }

    pub fn lose(&mut self, node: NodeId) {
        self.nodes.get_mut(node.index()).into_iter().for_each(|cache| cache.serving = None);
    }

    /// Empties a node's cache. An entry that a transfer has pinned stays, empty and unlisted, until
    /// then.
    pub fn wipe(&mut self, node: NodeId, world: &mut impl World) {
        let Some(cache) = self.nodes.get_mut(node.index()) else { return };
        cache.idle.clear();
        let mut numbers: Vec<_> = cache.numbers.values().copied().collect();
        numbers.sort_unstable();
        for number in numbers {
            let held =
                std::mem::take(&mut self[number].held) + std::mem::take(&mut self[number].unpacked);
            self.claim(node, -(held as i64), world);
            self.unlist(number);
            self[number].is_wiped = true;
            if self[number].is_idle() {
                self.free.push(number);
            }
        }
    }

    fn count_serving(&mut self, source: u32, by: i32) {
        let node = self[source].node;
        self.nodes[node.index()]
            .serving
            .iter_mut()
            .for_each(|count| *count = count.wrapping_add_signed(by));
    }

    fn make_room(
        &mut self,
        node: NodeId,
        bytes: u64,
        transfers: &mut Transfers,
        cause: Label,
        world: &mut impl World,
    ) -> u64 {
        while self.nodes[node.index()].room.is_some_and(|room| room < bytes)
            && let Some((at, number)) = self.nodes[node.index()].idle.pop_front()
        {
            let Entry { layer, held, unpacked, last_used, .. } = self[number];
            if last_used != at {
                continue;
            }
            let eviction = Transfer::Evict { layer, bytes: Bytes(held + unpacked) };
            transfers.begin(IoRequest::of(node, cause, eviction), world);
            self.claim(node, -((held + unpacked) as i64), world);
            self.forget(number);
        }
        self.nodes[node.index()].room.map_or(bytes, |room| room.min(bytes))
    }

    fn claim(&mut self, node: NodeId, by: i64, world: &mut impl World) {
        self.nodes[node.index()]
            .room
            .iter_mut()
            .for_each(|room| *room = room.wrapping_add_signed(-by));
        world.record(Fact::Gauge { node, gauge: NodeGauge::Cached, by });
    }

    fn mark_unused(&mut self, number: u32) {
        let entry = &mut self.entries[number as usize];
        let cache = &mut self.nodes[entry.node.index()];
        self.clock += 1;
        if entry.is_idle() && entry.held + entry.unpacked + entry.paged == 0 {
            self.forget(number);
        } else if entry.is_idle() && cache.room.is_some() {
            entry.last_used = self.clock;
            if cache.idle.len() == cache.idle.capacity() {
                cache.idle.retain(|(at, idle)| self.entries[*idle as usize].last_used == *at);
                cache.idle.reserve(cache.idle.len());
            }
            cache.idle.push_back((self.clock, number));
        }
    }

    fn forget(&mut self, number: u32) {
        if !self[number].is_wiped {
            self.unlist(number);
        }
        self.free.push(number);
    }

    fn drop_pages(&mut self, number: u32) {
        let (node, paged) = (self[number].node, std::mem::take(&mut self[number].paged));
        self.unpaged.extend((paged > 0).then_some((node, paged)));
    }

    fn unlist(&mut self, number: u32) {
        self.drop_pages(number);
        let Entry { node, layer, is_announced, .. } = self[number];
        self.nodes[node.index()].numbers.remove(&layer);
        if let Some(holders) = &mut self.holders
            && let Some(of_layer) = holders.get_mut(&layer)
        {
            of_layer.retain(|holder| *holder != number);
            if of_layer.is_empty() {
                holders.remove(&layer);
            }
        }
        self.changes.extend(is_announced.then_some((node, layer, false)));
    }
}

impl Index<u32> for Caches {
    type Output = Entry;
    #[inline]
    fn index(&self, number: u32) -> &Entry {
        &self.entries[number as usize]
    }
}

impl IndexMut<u32> for Caches {
    #[inline]
    fn index_mut(&mut self, number: u32) -> &mut Entry {
        &mut self.entries[number as usize]
    }
}
