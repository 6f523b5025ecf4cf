//! A scenario as the model takes it: checked, with names resolved and every list in name order.
//! `None` stands for ideal: no limit, no cost, no delay.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::commands::Commands;
use crate::conduct::Conduct;
use crate::distribution::Distribution;
use crate::ids::PoolId;
pub use crate::ids::{BackendId, NodeId, WorkloadId};
use crate::incidents::Incident;
use crate::lineage;
use crate::placement::PolicyMaker;
use crate::recording::Recording;
use crate::resources::{Appetite, Crowding, MemoryRules, NodeStorage, Store};
use crate::supply::{Cloud, Pool, Project};
use crate::units::{Bytes, Cores, Span, Time};

#[derive(Clone)]
pub struct Scenario {
    pub seed: u64,
    pub duration: Option<Span>,
    /// At least one.
    pub nodes: Vec<NodeGroup>,
    pub scheduler: Scheduler,
    /// At least one.
    pub backends: Vec<Backend>,
    pub workloads: Vec<Workload>,
    pub store: Store,
    pub pools: Vec<Pool>,
    pub projects: Vec<Project>,
    pub cloud: Option<Cloud>,
    pub incidents: Vec<Incident>,
}

/// Some identical nodes.
#[derive(Clone, Debug)]
pub struct NodeGroup {
    pub name: String,
    /// At least one.
    pub count: u32,
    pub cores: Option<u32>,
    pub memory: Option<Bytes>,
    /// What may be reserved on one node, overcommit included.
    pub capacity: Usage,
    pub start_slots: Option<u32>,
    /// The backends that may run here, in order.
    pub backends: Option<Vec<BackendId>>,
    /// Seconds of CPU work that one core does in a second.
    pub speed: f64,
    pub storage: NodeStorage,
    pub crowding: Crowding,
    /// Whether these are the nodes of the [`Cloud`], which no policy sees.
    pub is_rented: bool,
}

#[derive(Clone)]
pub struct Scheduler {
    pub policy: PolicyMaker,
    pub replicas: u32,
    /// Never zero.
    pub probe_interval: Option<Span>,
    /// Never zero.
    pub pull_interval: Option<Span>,
    pub overlay: bool,
    pub when_full: WhenFull,
    pub queue_timeout: Option<Span>,
    /// After so many in a row, the watcher takes a node for dead. At least one.
    pub missed_probes: u32,
    /// How long a replica waits for a node that does not answer. Never zero.
    pub placement_timeout: Option<Span>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WhenFull {
    Queue,
    Reject,
}

/// What the hardware charges for each operation. Only a simulated world reads the costs.
#[derive(Clone, Debug, Default)]
pub struct Backend {
    pub name: String,
    pub create: Cost,
    pub exec: Cost,
    pub stop: Cost,
    /// Of a start from a snapshot. Otherwise that costs as much as a create.
    pub restore: Option<Cost>,
    /// What a parent stalls for.
    pub fork: Cost,
    /// Of the start of each of its children. Otherwise that costs as much as a restore.
    pub child: Option<Cost>,
    pub pause: Cost,
    pub resume: Cost,
    /// For the pools that state none.
    pub reset: Cost,
    /// How fast one core touches memory for the first time, and reads a layer that its node has.
    pub touch: Option<crate::resources::Bandwidth>,
    pub read: Option<crate::resources::Bandwidth>,
    /// What each layer of its image adds to a create's `cpu`, and to its `wait`.
    pub mount: [Span; 2],
    pub memory: MemoryRules,
}

/// Paid in the order of its fields.
#[derive(Clone, Debug, Default)]
pub struct Cost {
    pub launch: Distribution<Span>,
    /// Paid only for as long as no core of the node is idle.
    pub dispatch: Distribution<Span>,
    pub cpu: Distribution<Span>,
    pub lock: Distribution<Span>,
    pub wait: Distribution<Span>,
}

#[derive(Clone, Debug)]
pub struct Workload {
    pub name: String,
    pub backend: BackendId,
    pub count: Option<u64>,
    pub start: Time,
    pub arrivals: Arrivals,
    /// The trace of which each sandbox is a random one, where the arrivals are not a trace's.
    pub drawn_from: Option<Arc<Recording>>,
    pub cpu: Distribution<Cores>,
    pub memory: Distribution<Bytes>,
    /// `None` repeats steps until the lifetime is over.
    pub steps: Option<Distribution<u64>>,
    pub think: Distribution<Span>,
    pub exec: Exec,
    pub commands: Commands,
    pub lifetime: Option<Distribution<Span>>,
    pub ttl: Option<Distribution<Span>>,
    pub idle_timeout: Option<Distribution<Span>>,
    pub appetite: Appetite,
    pub conduct: Conduct,
}

/// The commands of a workload.
#[derive(Clone, Debug)]
pub struct Exec {
    pub cpu: Distribution<Span>,
    pub wait: Distribution<Span>,
    pub threads: Distribution<u64>,
}

#[derive(Clone, Debug)]
pub enum Arrivals {
    /// A gap of zero asks for everything at once.
    Every(Distribution<Span>),
    Poisson {
        per_second: f64,
    },
    Bursts {
        every: Distribution<Span>,
        size: Distribution<u64>,
        per_second: Option<f64>,
    },
    Closed {
        clients: u64,
        retry: Distribution<Span>,
    },
    Trace(Arc<Recording>),
}

/// The three things that a node can run out of: what one sandbox reserves, or a node holds, or
/// has room for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub cpu: Cores,
    pub memory: Bytes,
    pub sandboxes: u64,
}

impl Scenario {
    /// Each node's group, in the order of [`NodeId`].
    pub fn each_node(&self) -> impl Iterator<Item = &NodeGroup> {
        self.nodes.iter().flat_map(|group| std::iter::repeat_n(group, group.count as usize))
    }

    /// Each group, with the ids of its nodes.
    pub fn groups(&self) -> impl Iterator<Item = (&NodeGroup, std::ops::Range<u32>)> {
        self.nodes.iter().scan(0, |end, group| {
            *end += group.count;
            Some((group, *end - group.count..*end))
        })
    }

    pub fn node_count(&self) -> usize {
        self.nodes.iter().map(|group| group.count as usize).sum()
    }

    /// Each node's name, in the order of [`NodeId`].
    pub fn node_names(&self) -> impl Iterator<Item = String> {
        self.nodes.iter().flat_map(|group| (0..group.count).map(|n| format!("{}-{n}", group.name)))
    }

    /// The workloads, and then the members of each pool.
    pub fn all_workloads(&self) -> impl Iterator<Item = &Workload> + Clone {
        self.workloads.iter().chain(self.pools.iter().map(|pool| &pool.members))
    }

    pub fn workload(&self, id: WorkloadId) -> &Workload {
        self.pool_of(id)
            .map_or_else(|| &self.workloads[id.index()], |pool| &self.pools[pool].members)
    }

    /// The pool whose members these are, if they are.
    pub fn pool_of(&self, id: WorkloadId) -> Option<usize> {
        id.index().checked_sub(self.workloads.len())
    }

    /// The workload that the members of a pool have.
    pub fn members_of(&self, pool: PoolId) -> WorkloadId {
        WorkloadId(self.workloads.len() as u32 + pool.0)
    }

    /// When the clock stops, if the work has not ended by then.
    pub fn end(&self) -> Time {
        self.duration.map_or(Time::NEVER, |duration| Time::ZERO + duration)
    }
}

impl Workload {
    /// Whether it uses storage or resident memory.
    pub fn has_appetite(&self, scenario: &Scenario) -> bool {
        self.appetite.uses_storage()
            || self.appetite.uses_memory(&scenario.backends[self.backend.index()].memory)
    }

    /// Whether a sandbox of it could have this index.
    pub fn has_index(&self, index: u64) -> bool {
        !matches!(&self.arrivals, Arrivals::Trace(it) if lineage::original(index) >= it.sandboxes.len() as u64)
    }

    /// The trace that says what its sandboxes ask for, whether it is replayed or drawn from.
    pub fn recording(&self) -> Option<&Recording> {
        match &self.arrivals {
            Arrivals::Trace(recording) => Some(recording),
            _ => self.drawn_from.as_deref(),
        }
    }

    /// Every distinct text that a shell may be asked to run.
    pub fn texts(&self) -> Vec<&str> {
        let texts: std::collections::BTreeSet<_> = match self.recording() {
            Some(trace) if trace.has_operations => {
                trace.steps.iter().filter_map(|step| trace.command(step)).collect()
            }
            _ => self.commands.texts.iter().map(String::as_str).collect(),
        };
        texts.into_iter().collect()
    }
}

impl NodeGroup {
    /// One ideal node, which has no limit and runs every backend.
    pub fn named(name: &str) -> Self {
        Self {
            name: name.into(),
            count: 1,
            cores: None,
            memory: None,
            capacity: Usage::UNLIMITED,
            start_slots: None,
            backends: None,
            speed: 1.0,
            storage: NodeStorage::default(),
            crowding: Crowding::default(),
            is_rented: false,
        }
    }

    #[inline]
    pub fn runs(&self, backend: BackendId) -> bool {
        self.backends.as_ref().is_none_or(|allowed| allowed.binary_search(&backend).is_ok())
    }
}

impl Cost {
    pub fn is_zero(&self) -> bool {
        [&self.launch, &self.dispatch, &self.cpu, &self.lock, &self.wait]
            .into_iter()
            .all(Distribution::is_zero)
    }
}

impl Usage {
    pub const UNLIMITED: Self =
        Self { cpu: Cores(u64::MAX), memory: Bytes(u64::MAX), sandboxes: u64::MAX };

    /// What one sandbox reserves.
    pub fn of(cpu: Cores, memory: Bytes) -> Self {
        Self { cpu, memory, sandboxes: 1 }
    }

    #[inline]
    pub fn amounts(self) -> [u64; 3] {
        [self.cpu.0, self.memory.0, self.sandboxes]
    }

    #[inline]
    pub fn within(self, capacity: Self) -> bool {
        (self.cpu <= capacity.cpu)
            & (self.memory <= capacity.memory)
            & (self.sandboxes <= capacity.sandboxes)
    }

    /// How many sandboxes that each reserve this much fit in `capacity`.
    pub fn times_within(self, capacity: Self) -> u64 {
        let amounts = capacity.amounts().into_iter().zip(self.amounts());
        amounts.filter_map(|(capacity, each)| capacity.checked_div(each)).min().unwrap_or(0)
    }

    /// The share of `capacity` taken, for CPU, memory and sandboxes. What has no limit is 0.
    #[inline]
    pub fn shares(self, capacity: Self) -> [f64; 3] {
        let share = |used: u64, most: u64| match most {
            0 | u64::MAX => 0.0,
            _ => used as f64 / most as f64,
        };
        [
            share(self.cpu.0, capacity.cpu.0),
            share(self.memory.0, capacity.memory.0),
            share(self.sandboxes, capacity.sandboxes),
        ]
    }

    /// The largest of the three shares.
    #[inline]
    pub fn load(self, capacity: Self) -> f64 {
        let [cpu, memory, sandboxes] = self.shares(capacity);
        cpu.max(memory).max(sandboxes)
    }

    /// Applies `join` to each of the three.
    #[inline]
    pub fn zip(self, other: Self, join: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            cpu: Cores(join(self.cpu.0, other.cpu.0)),
            memory: Bytes(join(self.memory.0, other.memory.0)),
            sandboxes: join(self.sandboxes, other.sandboxes),
        }
    }
}

impl std::ops::Add for Usage {
    type Output = Self;
    #[inline]
    fn add(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }
}

impl std::ops::Sub for Usage {
    type Output = Self;
    #[inline]
    fn sub(self, other: Self) -> Self {
        self.zip(other, u64::saturating_sub)
    }
}
