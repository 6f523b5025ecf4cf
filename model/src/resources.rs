//! The parts of a scenario that concern images, resident memory and crowded cores. Every default is
//! ideal, and costs a run nothing.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::distribution::Distribution;
use crate::units::{Bytes, Span};

/// A rate in bytes a second, which is above 0.
pub type Bandwidth = f64;

/// The most layers in one image.
pub const DEEPEST_IMAGE: usize = 64;

/// What all nodes fetch from, and what it holds.
#[derive(Clone, Debug, Default)]
pub struct Store {
    pub bandwidth: Option<Bandwidth>,
    /// The latency of each request to the store or to a peer.
    pub latency: Span,
    /// The most requests that the store serves at once. The rest wait in order.
    pub max_requests: Option<u32>,
    /// Whether a node that has the bytes serves them in the store's place.
    pub peers: bool,
    pub layers: Vec<LayerSpec>,
}

/// One or more layers that are alike.
#[derive(Clone, Debug)]
pub struct LayerSpec {
    pub name: String,
    pub size: Bytes,
    /// What every sandbox reads: the start of the layer, and the same for all.
    pub common: Bytes,
    /// What each reads besides, and no other.
    pub private: Bytes,
    /// How many distinct layers there are, which is at least one.
    pub variants: u32,
    /// For each variant, the share of sandboxes that use it or an earlier one. Otherwise all are equal.
    pub popularity: Option<Arc<[f64]>>,
    pub unpack: Option<Unpack>,
}

/// A layer that cannot be mounted as it is stored.
#[derive(Clone, Copy, Debug)]
pub struct Unpack {
    pub cpu: Span,
    /// The bytes that unpacking writes.
    pub size: Bytes,
    /// Every create unpacks it for itself. Otherwise a node does once, when it loads it eagerly.
    pub per_sandbox: bool,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Layer {
    /// A position in [`Store::layers`].
    pub shape: u32,
    pub variant: u32,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct NodeStorage {
    /// The bandwidth of the network in each direction.
    pub network: Option<Bandwidth>,
    /// The bandwidth of the disk, which reads, writes, swaps and copies of memory share.
    pub disk: Option<Bandwidth>,
    /// The operations that the disk does in a second. Only a node that has such a limit reads its
    /// cached layers from the disk.
    pub iops: Option<f64>,
    /// The room on the disk for memory that does not fit.
    pub swap: Option<Bytes>,
    pub cache: Option<Bytes>,
}

/// How a node's threads slow each other though each has a hardware thread.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CpuInterference {
    /// The speed of a thread while the other hardware thread of its core is busy.
    pub sibling_speed: f64,
    /// The speed of all threads while every hardware thread is busy: a lower clock, and shared caches.
    pub busy_speed: f64,
    /// The speed that is lost on a half busy node to threads that queue though another is idle.
    pub collisions: f64,
    /// Best-effort work never shares a core with normal work.
    pub core_scheduling: bool,
}

/// How a backend's sandboxes hold memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct MemoryRules {
    /// The memory that each sandbox has resident, whatever it does.
    pub overhead: Bytes,
    /// What a command has freed stays resident.
    pub high_water: bool,
    pub page_cache: PageCache,
    /// The host's page cache keeps a layer's pages after its last reader has ended.
    pub keeps_cache: bool,
    pub reclaim: Option<Reclaim>,
}

/// Where what is read of an image stays in memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PageCache {
    #[default]
    None,
    Guest,
    Host,
}

#[derive(Clone, Copy, Debug)]
pub struct Reclaim {
    /// Pages go back to the host once they have lain untouched for this long. Never zero.
    pub after: Span,
    /// The share of cold pages that go back. A guest reports only large free blocks.
    pub share: f64,
}

/// A sandbox's commands get at most `quota` of CPU time in each `period`, as under Linux's
/// `cpu.max`. Neither is zero.
#[derive(Clone, Copy, Debug)]
pub struct CpuLimit {
    pub quota: Span,
    pub period: Span,
}

/// What a workload's sandboxes use beyond their reservation and their commands' time.
#[derive(Clone, Debug, Default)]
pub struct ResourceProfile {
    /// The shapes of its layers, the top one first.
    pub image: Vec<u32>,
    pub loading: Loading,
    /// The share of its reads that a create starts to fetch without waiting.
    pub prefetch: f64,
    /// What a sandbox writes to its node's disk over all its commands.
    pub writes: Distribution<Bytes>,
    /// What it reads there, besides its image.
    pub reads: Distribution<Bytes>,
    /// The size of one disk operation of its commands. Zero counts as one byte.
    pub io_size: Bytes,
    /// The shape of the layer that it leaves in the store when it completes.
    pub pack: Option<u32>,
    /// The memory that a sandbox has resident from its create on.
    pub resident: Distribution<Bytes>,
    /// What that grows by, over all its commands.
    pub growth: Distribution<Bytes>,
    /// What one command touches besides, and then frees.
    pub scratch: Distribution<Bytes>,
    /// Whether its trace says that for each command. `scratch` is then the most of any.
    pub has_recorded_scratch: bool,
    /// The share of a command's CPU work over which it touches that, in [`RAMP_STEPS`] equal steps.
    /// It must be 0 if any node has a swap.
    pub ramp: f64,
    /// The CPU work of removing what its commands have left, at a stop or a reset.
    pub cleanup: Span,
    /// The share of a snapshot's pages that a sandbox writes to, and so holds its own copy of.
    pub rewrites: f64,
    /// The share of its resident memory that no command touches again, and that is swapped first.
    pub cold_share: f64,
    pub cpu_limit: Option<CpuLimit>,
    pub is_best_effort: bool,
    /// Whether a swap or a fork may move its resident memory over a disk or the network.
    pub moves_memory: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Loading {
    #[default]
    OnDemand,
    Eager,
    /// Every node has the layers already.
    Cached,
}

/// What one sandbox drew of its workload's [`ResourceProfile`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResourceDemand {
    /// Each layer's variant is this, modulo that layer's number of them.
    pub image: u32,
    pub writes: Bytes,
    pub resident: Bytes,
    pub growth: Bytes,
}

/// One command's part in all that its sandbox reads, writes and grows by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommandDemand {
    /// The command has part `step` of `of` equal parts, counted from 0. Past the last it has none.
    pub step: u32,
    pub of: u32,
    /// The memory that the command touches besides, and frees as it ends.
    pub scratch: Bytes,
}

pub const RAMP_STEPS: u64 = 8;

impl LayerSpec {
    pub fn read(&self) -> Bytes {
        self.common + self.private
    }
}

impl Store {
    /// The layers of a sandbox's image, the top one first.
    pub fn layers_of(
        &self,
        resources: &ResourceProfile,
        image: u32,
    ) -> impl Iterator<Item = Layer> {
        let layer = move |&shape: &u32| Layer {
            shape,
            variant: image % self.layers[shape as usize].variants,
        };
        resources.image.iter().map(layer)
    }

    pub fn shape(&self, layer: Layer) -> &LayerSpec {
        &self.layers[layer.shape as usize]
    }
}

impl NodeStorage {
    /// How much of the disk's bandwidth some operations use up. They keep the disk busy for as long
    /// as their bytes or their number need, whichever is longer.
    pub fn disk_load(&self, bytes: Bytes, operations: u64) -> Bytes {
        let of_each = self.disk.zip(self.iops).map_or(0.0, |(bandwidth, iops)| bandwidth / iops);
        bytes.max(Bytes((operations as f64 * of_each).round() as u64))
    }
}

impl Default for CpuInterference {
    fn default() -> Self {
        Self { sibling_speed: 1.0, busy_speed: 1.0, collisions: 0.0, core_scheduling: false }
    }
}

impl ResourceProfile {
    pub fn uses_storage(&self) -> bool {
        let uses_disk = !self.writes.is_zero() || !self.reads.is_zero() || self.moves_memory;
        !self.image.is_empty() || self.pack.is_some() || uses_disk
    }

    pub fn uses_memory(&self, rules: &MemoryRules) -> bool {
        !self.resident.is_zero() || rules.overhead > Bytes::ZERO || self.memory_changes(rules)
    }

    /// Whether a command changes what the sandbox itself has resident.
    pub fn memory_changes(&self, rules: &MemoryRules) -> bool {
        let caches_pages = rules.page_cache == PageCache::Guest && !self.image.is_empty();
        !self.growth.is_zero() || !self.scratch.is_zero() || caches_pages
    }
}

impl CommandDemand {
    #[inline]
    pub fn length(self, whole: Bytes) -> Bytes {
        let stretch = self.of(whole);
        Bytes(stretch.end - stretch.start)
    }

    /// Returns the command's range of `whole`. The ranges of all commands cover it exactly.
    #[inline]
    pub fn of(self, whole: Bytes) -> std::ops::Range<u64> {
        let upto = |parts: u32| {
            let (parts, of) = (u64::from(parts.min(self.of)), u64::from(self.of.max(1)));
            match whole.0.checked_mul(parts) {
                Some(product) => product / of,
                None => (u128::from(whole.0) * u128::from(parts) / u128::from(of)) as u64,
            }
        };
        upto(self.step)..upto(self.step.saturating_add(1))
    }
}
