//! Declares and reads `[backends.NAME]`.

use std::collections::HashSet;

use sandtable_model::ids::{BackendId, NodeId};
use sandtable_model::resources::{MemoryRules, PageCache, Reclaim};
use sandtable_model::scenario::{Backend, Cost, Drift, Refill, Scenario};
use sandtable_model::units::{Bytes, Span};

use super::declare::Key;
use super::declare::values::*;
use super::quantity;
use crate::error::Error;

/// A layer may change these keys and keep the backend's `calibration`, since they are no costs.
pub const MEMORY_KEYS: [&str; 5] =
    ["overhead", "high_water", "page_cache", "keeps_cache", "reclaim"];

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
        /// One core frees memory this fast.
        free: Option<Bandwidth> => "",
        /// One core copies what its node fetches or writes this fast.
        copy: Option<Bandwidth> => "",
        /// Each layer adds this to a create.
        mount: MountKeys = {},
        /// Each 1,000 sandboxes on a node add this to a create there.
        crowding: CrowdingKeys = {},
        /// Threads take turns of this length, so a command on crowded cores ends early or late.
        slice: Slice = 0,
        /// Each `dispatch` holds at this many threads on a core, and grows with them.
        dispatch_at: Option<Threads> => "",
        /// A command that starts on crowded cores first waits this long for each thread on a core.
        lag: Slice = 0,
        /// This much of crowded cores goes to work that is no sandbox's.
        background: Background = 0,
        /// Commands on crowded cores push each other out of the caches.
        refill: OrFalse<RefillKeys> = false,
        /// A best-effort thread weighs this much against a normal one.
        idle_weight: Share = 0,
        /// The host's speed wanders.
        drift: OrFalse<DriftKeys> = false,
        /// The table is no backend, but the costs of this one on some `nodes`.
        of: Option<String> => "",
        /// Those are these nodes or groups. Names that the scenario lacks are skipped.
        nodes: Option<OneOrMany<String>> => "",
        /// `sim calibrate` records the range that it measured.
        #[schemars(extend("x-unit" = "table"))]
        calibration: Option<CalibrationKeys> => "",
        /// Each sandbox has this much more resident.
        overhead: DataSize = 0,
        /// Memory that a command frees stays resident.
        high_water: bool = false,
        /// What is read of an image stays in each guest, or once on the host.
        page_cache: PageCachePlace = "none",
        /// The host keeps those pages after their last reader, until it needs the room.
        keeps_cache: bool = false,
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

    pub struct CrowdingKeys {
        /// The launcher is held this much longer.
        launch: TimeSpan = 0,
        /// This is work for one thread.
        cpu: CpuTime = 0,
    }

    pub struct RefillKeys {
        /// A command needs this much more CPU time for each doubling of the threads on a core.
        by: Share,
        /// With less `scratch` than this, it needs less in proportion.
        memory: Size = 0,
    }

    pub struct DriftKeys {
        /// All `launch` and `cpu` costs of a node are up to this much higher or lower together.
        by: Share,
        /// They change this often.
        every: PositiveSpan,
    }

    pub struct ErrorKeys {
        /// Real times to ready were up to this much longer than predicted.
        ready: Shortfall = 0,
        /// So were the times of commands.
        exec: Shortfall = 0,
        /// So was the length of a run.
        makespan: Shortfall = 0,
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
        /// This is the simulator's error on runs that the costs were not taken from.
        error: Option<ErrorKeys> => "",
    }

    pub struct ReclaimKeys {
        /// Memory is cold once untouched this long.
        after: ReclaimDelay,
        /// This much of cold memory is taken back.
        share: Share = "100%",
    }
}

crate::quantities! {
    Slice(Span), "time":
        |text| require(quantity::span(text)?, |it| *it <= Span::SECOND, "must be at most 1s");
    Background(f64), "share":
        |text| require(quantity::share(text)?, |it| *it <= 0.5, "must be at most 50%");
    Threads(f64), "number":
        |text| require(quantity::factor(text)?, |it| *it >= 1.0, "must be at least 1");
    Shortfall(f64), "share": quantity::tolerance;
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
    pub error: Option<ModelError>,
}

/// By what share real times were longer than the simulator's, at most. None is below 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
pub struct ModelError {
    pub ready: f64,
    pub exec: f64,
    pub makespan: f64,
}

impl ModelError {
    #[must_use]
    pub fn max(self, other: Self) -> Self {
        Self {
            ready: self.ready.max(other.ready),
            exec: self.exec.max(other.exec),
            makespan: self.makespan.max(other.makespan),
        }
    }
}

/// Gives each backend the `tables` that hold its costs on some nodes.
pub fn add_hosts(
    tables: &Named<BackendKeys>,
    key: &Key<'_>,
    model: &mut Scenario,
) -> Result<(), Error> {
    for (name, keys) in tables {
        let key = key.at(name);
        let (Some(of), Some(listed)) = (&keys.of, &keys.nodes) else {
            return Err(key.error("needs both `of` and `nodes`, or neither"));
        };
        if let Some(rule) = MEMORY_KEYS.into_iter().find(|rule| key.has(rule)) {
            return Err(key
                .at(rule)
                .error(format!("is no cost, so it belongs to the backend `{of}`")));
        }
        let backend = id(of, &key.at("of"), &model.backends)?.index();
        let listed: HashSet<&str> = listed.all().iter().map(String::as_str).collect();
        let named = (0..).map(NodeId).zip(model.node_names().zip(model.each_node()));
        let own = named.filter(|(_, (node, group))| {
            listed.contains(node.as_str()) || listed.contains(group.name.as_str())
        });
        let nodes: Vec<_> = own.map(|(id, _)| id).collect();
        let hosts = &mut model.backends[backend].hosts;
        let overlaps = |others: &[NodeId]| others.iter().any(|it| nodes.binary_search(it).is_ok());
        if let Some((_, other)) = hosts.iter().find(|(others, _)| overlaps(others)) {
            return Err(key.at("nodes").error(format!("has a node that `{}` has too", other.name)));
        }
        hosts.push((nodes, keys.backend(name)));
    }
    Ok(())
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
            free: self.free.map(|it| it.0),
            copy: self.copy.map(|it| it.0),
            mount: [self.mount.cpu.0, self.mount.wait.0],
            crowding: [self.crowding.launch.0, self.crowding.cpu.0],
            slice: self.slice.0,
            dispatch_at: self.dispatch_at.map(|it| it.0),
            lag: self.lag.0,
            background: self.background.0,
            refill: self.refill.get().map(|it| Refill { by: it.by.0, memory: it.memory.0 }),
            idle_weight: self.idle_weight.0,
            drift: self.drift.get().map(|it| Drift { by: it.by.0, every: it.every.0 }),
            hosts: Vec::new(),
            memory: MemoryRules {
                overhead: self.overhead.0,
                high_water: self.high_water,
                page_cache: self.page_cache.0,
                keeps_cache: self.keeps_cache,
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
            error: keys.error.as_ref().map(|it| ModelError {
                ready: it.ready.0,
                exec: it.exec.0,
                makespan: it.makespan.0,
            }),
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
