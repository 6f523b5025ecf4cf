//! Declares and reads `[backends.NAME]`.

use sandtable_model::ids::BackendId;
use sandtable_model::resources::{MemoryRules, PageCache, Reclaim};
use sandtable_model::scenario::{Backend, Cost};
use sandtable_model::units::{Bytes, Span};

use super::declare::Key;
use super::declare::values::*;
use super::quantity;
use crate::error::Error;

/// A layer may change these keys and keep the backend's `calibration`, since they are no costs.
pub const MEMORY_KEYS: [&str; 4] = ["overhead", "high_water", "page_cache", "reclaim"];

crate::keys! {
    pub struct BackendKeys {
        /// A start costs this.
        create: CostKeys = {},
        /// Every command costs this first.
        exec: CostKeys = {},
        /// A stop costs this.
        stop: CostKeys = {},
        /// A start from a snapshot costs this.
        restore: Option<CostKeys> => "`create`",
        /// A fork stalls its parent for this.
        fork: CostKeys = {},
        /// Each child's start costs this.
        child: Option<CostKeys> => "`restore`",
        /// A pause costs this.
        pause: CostKeys = {},
        /// A resume costs this.
        resume: CostKeys = {},
        /// A pool with no `reset` pays this.
        reset: CostKeys = {},
        /// One core touches new memory this fast.
        touch: Option<Bandwidth> => "",
        /// One core reads a layer this fast.
        read: Option<Bandwidth> => "",
        /// Each layer adds this to a create.
        mount: MountKeys = {},
        /// `sim calibrate` records the range that it measured.
        #[schemars(extend("x-unit" = "table"))]
        calibration: Option<CalibrationKeys> => "",
        /// Each sandbox has this much more resident.
        overhead: DataSize = 0,
        /// Memory that a command frees stays resident.
        high_water: bool = false,
        /// What is read of an image stays in each guest, or once on the host.
        page_cache: PageCachePlace = "none",
        /// The host takes back freed memory and guests' page cache.
        reclaim: OrFalse<ReclaimKeys> = false,
    }

    /// # Cost
    /// The parts of a cost are paid in this order.
    pub struct CostKeys {
        /// This is a turn at the node's one launcher.
        launch: Drawn<TimeSpan> = 0,
        /// This wait is paid only while no core is idle.
        dispatch: Drawn<TimeSpan> = 0,
        /// One thread does this much work.
        cpu: Drawn<CpuTime> = 0,
        /// The node's one lock is held this long.
        lock: Drawn<TimeSpan> = 0,
        /// This is plain delay.
        wait: Drawn<TimeSpan> = 0,
    }

    pub struct MountKeys {
        /// This is work for one thread.
        cpu: CpuTime = 0,
        /// This is plain delay.
        wait: TimeSpan = 0,
    }

    pub struct CalibrationKeys {
        /// This world was measured.
        world: String,
        /// The node had this many cores.
        cores: Option<Whole<1, { u32::MAX as u64 }>> => "",
        /// Up to this many creates overlapped.
        creates_at_once: Whole<1>,
        /// Up to this many sandboxes were alive.
        alive: Whole<1>,
        /// Each had this much memory.
        memory: Option<Size> => "",
    }

    pub struct ReclaimKeys {
        /// Memory is cold once untouched this long.
        after: ReclaimDelay,
        /// This much of cold memory is taken back.
        share: Share = "100%",
    }
}

crate::quantities! {
    ReclaimDelay(Span), "time":
        |text| require(quantity::span(text)?, |it| *it >= Span::MILLISECOND, "must be at least 1ms");
}

crate::choices! {
    PageCachePlace(PageCache), "place":
        "none" => PageCache::None, "guest" => PageCache::Guest, "host" => PageCache::Host;
}

/// The range over which a backend's costs were measured.
#[derive(Clone, Debug)]
pub struct Range {
    pub world: String,
    /// The cores of the node, which a service does not tell.
    pub cores: Option<u32>,
    pub creates_at_once: u64,
    pub alive: u64,
    /// The memory of each sandbox, where the runtime gives it any.
    pub memory: Option<Bytes>,
}

/// Finds the backend `name`, which is the value of `key`.
pub fn id(name: &str, key: &Key<'_>, backends: &[Backend]) -> Result<BackendId, Error> {
    key.find("backend", name, backends, |backend| &backend.name).map(|at| BackendId(at as u32))
}

impl BackendKeys {
    pub fn backend(&self, name: &str) -> Backend {
        let reclaim = self.reclaim.get().map(|it| Reclaim { after: it.after.0, share: it.share.0 });
        Backend {
            name: name.into(),
            create: self.create.cost(),
            exec: self.exec.cost(),
            stop: self.stop.cost(),
            restore: self.restore.as_ref().map(CostKeys::cost),
            fork: self.fork.cost(),
            child: self.child.as_ref().map(CostKeys::cost),
            pause: self.pause.cost(),
            resume: self.resume.cost(),
            reset: self.reset.cost(),
            touch: self.touch.map(|it| it.0),
            read: self.read.map(|it| it.0),
            mount: [self.mount.cpu.0, self.mount.wait.0],
            memory: MemoryRules {
                overhead: self.overhead.0,
                high_water: self.high_water,
                page_cache: self.page_cache.0,
                reclaim,
            },
        }
    }

    pub fn calibrated_range(&self) -> Option<Range> {
        self.calibration.as_ref().map(|keys| Range {
            world: keys.world.clone(),
            cores: keys.cores.map(|it| it.0 as u32),
            creates_at_once: keys.creates_at_once.0,
            alive: keys.alive.0,
            memory: keys.memory.map(|it| it.0),
        })
    }
}

impl CostKeys {
    pub fn cost(&self) -> Cost {
        Cost {
            launch: self.launch.get(),
            dispatch: self.dispatch.get(),
            cpu: self.cpu.get(),
            lock: self.lock.get(),
            wait: self.wait.get(),
        }
    }
}
