//! A scenario as the model takes it: checked, with names resolved and every list in name order.
//! `None` stands for ideal: no limit, no cost, no delay.

pub mod incidents;
pub mod inference;
pub mod options;
pub mod phases;
pub mod supply;

use std::sync::Arc;

use crate::commands::Commands;
use crate::distribution::Distribution;
use crate::ids::{BackendId, NodeId, PoolId, WorkloadId};
use crate::lineage;
use crate::node_group::NodeGroup;
use crate::placement::PolicyMaker;
use crate::recording::Recording;
use crate::resources::{MemoryRules, ResourceProfile, Store};
use crate::scenario::incidents::Incident;
use crate::scenario::inference::Fleet;
use crate::scenario::options::WorkloadOptions;
use crate::scenario::supply::{Cloud, Pool, Project};
use crate::units::{Bytes, Cores, Span, Time};

#[derive(Clone)]
pub struct Scenario {
    /// The revision of the model to follow. Only the migration of a journal of format 1 sets it to 1.
    pub revision: u32,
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
    pub fleets: Vec<Fleet>,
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
    /// The watcher takes a node for dead after this many missed probes in a row, at least one.
    pub missed_probes: u32,
    /// How long a replica waits for a node that does not answer. Never zero.
    pub placement_timeout: Option<Span>,
    /// How long a replica takes over one decision. Never zero.
    pub decision: Option<Span>,
    /// Whether a node refuses a placement that would take it past its capacity.
    pub rechecks: bool,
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
    /// The cost of a start from a snapshot, which is that of a create by default.
    pub restore: Option<Cost>,
    /// The cost of a fork's snapshot, during which the parent stalls.
    pub fork: Cost,
    /// The cost of starting a fork's child, which is that of a restore by default.
    pub child: Option<Cost>,
    pub pause: Cost,
    pub resume: Cost,
    /// The cost of resetting a member of a pool that states no cost of its own.
    pub reset: Cost,
    /// How fast one core touches memory for the first time, and reads a layer that its node has.
    pub touch: Option<crate::resources::Bandwidth>,
    pub read: Option<crate::resources::Bandwidth>,
    /// How fast one core frees memory, and copies the bytes that its node fetches or writes.
    pub free: Option<crate::resources::Bandwidth>,
    pub copy: Option<crate::resources::Bandwidth>,
    /// What each layer of its image adds to a create's `cpu`, and to its `wait`.
    pub mount: [Span; 2],
    /// What a thousand other sandboxes on its node add to a create's `launch`, and to its `cpu`.
    pub crowding: [Span; 2],
    /// How long a thread keeps a core that others wait for.
    pub slice: Span,
    /// The threads on a core at which each `dispatch` holds, if it grows in proportion to them.
    pub dispatch_at: Option<f64>,
    /// The service by which a command that starts on crowded cores falls behind its even share.
    pub lag: Span,
    /// The share of crowded cores that goes to work which no sandbox is charged for, below 1.
    pub background: f64,
    pub refill: Option<Refill>,
    /// The weight of a best-effort thread against that of a normal one, from 0 to 1.
    pub idle_weight: f64,
    pub drift: Option<Drift>,
    /// The nodes that have other costs, with those costs. No node is in two lists.
    pub hosts: Vec<(Vec<crate::ids::NodeId>, Backend)>,
    pub memory: MemoryRules,
}

impl Backend {
    /// Its costs on each kind of host.
    pub fn on_each_host(&self) -> impl Iterator<Item = &Self> {
        self.hosts.iter().map(|(_, host)| host).chain([self])
    }
}

/// Threads that take turns on a core push each other's memory out of its caches.
#[derive(Clone, Copy, Debug)]
pub struct Refill {
    /// A command needs this share more CPU time for each doubling of the threads on a core.
    pub by: f64,
    /// That holds from this much scratch memory on, and in proportion below.
    pub memory: Bytes,
}

/// A host's speed wanders, so all its CPU costs are high or low together.
#[derive(Clone, Copy, Debug)]
pub struct Drift {
    /// They lie within this share of their mean, which is at most 1.
    pub by: f64,
    /// They stay as they are for this long, which is never zero.
    pub every: Span,
}

/// The stages of an operation, which are paid in the order of the fields.
#[derive(Clone, Debug, Default)]
pub struct Cost {
    pub launch: Distribution<Span>,
    /// A delay that lasts only for as long as no core of the node is idle.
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
    pub resources: ResourceProfile,
    pub options: WorkloadOptions,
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
    /// The gaps are those of a trace, round after round. What each sandbox asks for is drawn.
    Recorded(Arc<Recording>),
}

impl Scenario {
    /// Each node's group, in the order of their ids.
    pub fn each_node(&self) -> impl Iterator<Item = &NodeGroup> {
        self.nodes.iter().flat_map(|group| std::iter::repeat_n(group, group.count as usize))
    }

    /// Whether each node is up at time 0, in the order of their ids.
    pub fn up_at_start(&self) -> impl Iterator<Item = bool> {
        self.nodes.iter().flat_map(|group| (0..group.count).map(|at| at < group.count_at_start()))
    }

    /// Each group, with the ids of its nodes.
    pub fn groups(&self) -> impl Iterator<Item = (&NodeGroup, std::ops::Range<u32>)> {
        self.nodes.iter().scan(0, |end, group| {
            *end += group.count;
            Some((group, *end - group.count..*end))
        })
    }

    /// The node that stands for hosted sandboxes, if there are any.
    pub fn hosted(&self) -> Option<(&NodeGroup, NodeId)> {
        self.groups().find(|(it, _)| it.is_hosted).map(|(it, ids)| (it, NodeId(ids.start)))
    }

    pub fn has_swap(&self) -> bool {
        self.nodes.iter().any(|group| group.storage.swap.is_some())
    }

    /// The cloud, unless what overflows goes to hosted sandboxes.
    pub fn cloud_of_nodes(&self) -> Option<&Cloud> {
        self.cloud.as_ref().filter(|cloud| !self.nodes[cloud.group].is_hosted)
    }

    pub fn node_count(&self) -> usize {
        self.nodes.iter().map(|group| group.count as usize).sum()
    }

    /// Each node's name, in the order of their ids.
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

    /// Whether a live program is one of its clients.
    pub fn is_served(&self) -> bool {
        self.workloads.iter().any(|workload| workload.options.is_served)
    }

    /// Whether commands may wait for reads, operations or swap on their node's disk.
    pub fn uses_disks(&self) -> bool {
        self.nodes.iter().any(|group| group.storage.iops.is_some() || group.storage.swap.is_some())
            || self.workloads.iter().any(|workload| !workload.resources.reads.is_zero())
    }

    /// When the clock stops, if the work has not ended by then.
    pub fn end(&self) -> Time {
        self.duration.map_or(Time::NEVER, |duration| Time::ZERO + duration)
    }
}

impl Workload {
    /// Whether it uses storage or resident memory.
    pub fn uses_resources(&self, scenario: &Scenario) -> bool {
        self.resources.uses_storage()
            || self.resources.uses_memory(&scenario.backends[self.backend.index()].memory)
    }

    /// Whether its client is a live program, or plays one back, and so may make any request.
    pub fn has_live_client(&self) -> bool {
        self.options.is_served || self.recording().is_some_and(Recording::is_served)
    }

    /// What its commands may cost: in each of its phases, or else throughout.
    pub fn execs(&self) -> impl Iterator<Item = &Exec> {
        let phases = &self.options.phases;
        phases.iter().map(|phase| &phase.exec).chain(phases.is_empty().then_some(&self.exec))
    }

    /// Whether a sandbox of it could have this index.
    pub fn has_index(&self, index: u64) -> bool {
        !matches!(&self.arrivals, Arrivals::Trace(it) if lineage::original(index) >= it.count())
    }

    /// The trace that says what its sandboxes ask for, whether it is replayed or drawn from.
    pub fn recording(&self) -> Option<&Recording> {
        match &self.arrivals {
            Arrivals::Trace(recording) => Some(recording),
            _ => self.drawn_from.as_deref(),
        }
    }

    /// Whether it repeats steps for its lifetime that take no time but what a backend adds. A trace
    /// of operations gives the steps instead, except to the children of a fork.
    pub fn repeats_instant_steps(&self) -> bool {
        let tokens = self.options.inference.as_ref().and_then(|it| it.tokens.as_ref());
        // A trace has only so many steps. A fork's children may draw more, if their parent repeats.
        let recorded = self.recording().filter(|trace| trace.has_operations);
        self.steps.is_none()
            && recorded.is_none_or(|it| it.outline.has_repeats && self.options.fork.is_some())
            && [&self.think, &self.exec.cpu, &self.exec.wait].iter().all(|it| it.is_zero())
            && tokens.is_none_or(Distribution::is_zero)
    }

    /// Whether a shell may be asked to run anything.
    pub fn has_texts(&self) -> bool {
        match self.recording() {
            Some(trace) if trace.has_operations => trace.outline.has_texts,
            _ => !self.commands.texts.is_empty(),
        }
    }

    /// Every text that a shell may be asked to run, perhaps more than once.
    pub fn texts(&self) -> impl Iterator<Item = String> {
        let trace = self.recording().filter(|trace| trace.has_operations);
        let recorded =
            trace.into_iter().filter(|trace| trace.outline.has_texts).flat_map(|trace| {
                trace
                    .sandboxes()
                    .flat_map(|it| trace.steps_of(&it))
                    .filter_map(|it| trace.command(&it))
            });
        recorded.chain(self.commands.texts.iter().filter(move |_| trace.is_none()).cloned())
    }
}

impl Cost {
    pub fn is_zero(&self) -> bool {
        [&self.launch, &self.dispatch, &self.cpu, &self.lock, &self.wait]
            .into_iter()
            .all(Distribution::is_zero)
    }
}
