//! The model's edge: the events that a world gives it, and the actions that it asks for in return.

use serde::{Deserialize, Serialize};
use strum::VariantArray;

use crate::facts::Fact;
use crate::lifecycle::Reason;
use crate::resources::Layer;
use crate::scenario::{NodeId, WorkloadId};
use crate::units::{Bytes, Cores, Span, Time};

/// Does the work and takes the time. It holds no policy, and never calls back into the model.
pub trait World {
    /// Gives `timer` back once `at` has come. Timers of one instant come back in order of
    /// [`Timer::rank`], and then in the order that they were set.
    fn wake(&mut self, at: Time, timer: Timer);

    /// Begins an action, which must lead to exactly one [`Event::Done`].
    fn start(&mut self, node: NodeId, op: OpId, action: Action);

    /// Abandons an action. Its completion is still owed, and may even report success. A sandbox
    /// that still waits for storage is cancelled too, though its action has not begun.
    fn cancel(&mut self, node: NodeId, op: OpId);

    /// Makes a command stand still, once it has finished with any lock that it holds. It may have ended
    /// already, or not yet begun.
    fn suspend(&mut self, node: NodeId, op: OpId);

    fn resume(&mut self, node: NodeId, op: OpId);

    fn order(&mut self, order: Order);

    /// Passes on what just happened, to whatever records the run.
    fn note(&mut self, fact: Fact<'_>);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// The first event of a run.
    Begin,
    Timer(Timer),
    Done(Completion),
    /// A sandbox ended by itself, between two actions.
    Died(SandboxId),
    /// A node is gone with all that it held, and does not come back.
    NodeLost(NodeId),
    /// Ends the run early. Whatever has not ended fails for this reason, or else is unfinished.
    Halt(Option<Reason>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timer {
    pub kind: TimerKind,
    /// Meaningless for the kinds that concern no one sandbox.
    pub sandbox: SandboxId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, VariantArray)]
#[serde(rename_all = "snake_case")]
pub enum TimerKind {
    /// A client has thought, and issues its next command.
    Think,
    /// A client is done with its sandbox.
    Leave,
    Ttl,
    Idle,
    Probe,
    Pull,
    QueueTimeout,
    /// The scenario's `duration`.
    End,
    Arrival,
    /// A workload's `exec_timeout`.
    CommandTimeout,
    /// A sandbox's cold pages go back to the host.
    Reclaim,
    /// A client's `retry.timeout`.
    Patience,
    /// A workload's `pause_idle`.
    PauseIdle,
    /// A pool's `idle_timeout`.
    MemberIdle,
    JobArrival,
    /// From here on, the slot is the position of a trainer, a pool, a node or an incident.
    Trained,
    /// A pool may try to boot again.
    Refill,
    /// A node of the cloud has started, has been empty for long enough, or is taken away.
    NodeUp,
    NodeIdle,
    SpotLoss,
    /// A `placement_timeout`.
    Unanswered,
    IncidentBegins,
    IncidentEnds,
}

/// What goes first at one instant. Completions have the rank `Work`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    #[default]
    Work,
    Ttl,
    Idle,
    Fault,
    Probe,
    Pull,
    QueueTimeout,
    End,
    Arrival,
}

/// A sandbox, for as long as it lasts. Slots are reused; the generation tells their tenants apart.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct SandboxId {
    pub slot: u32,
    pub generation: u32,
}

/// An action under way. A sandbox has at most one of each kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct OpId {
    pub sandbox: SandboxId,
    pub kind: OpKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OpKind {
    Create,
    Exec,
    Stop,
    /// Storage's work for a node. The id's `sandbox` is then the transfer's own slot and generation.
    Transfer,
    /// A pause, a resume, a snapshot or a reset.
    Upkeep,
}

/// Something for a node to do. The workload and index let a simulated world draw the same cost
/// for it wherever and whenever it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Action {
    pub workload: WorkloadId,
    pub index: u64,
    pub task: Task,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    Create {
        cpu: Cores,
        memory: Bytes,
    },
    Exec {
        step: u64,
        command: Command,
    },
    Stop,
    /// A create from a snapshot: that of a parent, or else a clean one.
    Restore {
        cpu: Cores,
        memory: Bytes,
        fork: Option<Origin>,
    },
    /// In place of a create: the sandbox's later actions run in this member of a pool.
    Lease {
        member: SandboxId,
    },
    /// In place of the stop of such a sandbox.
    Return,
    /// Makes a member clean again.
    Reset,
    /// For a fork. The node keeps it until [`Order::Discard`].
    Snapshot,
    /// One with `swap` may follow one without.
    Pause {
        swap: bool,
    },
    Resume,
    /// The time that a snapshot's bytes take on a disk or the network.
    Carry {
        bytes: Bytes,
        way: Way,
    },
    Fetch(Fetch),
    /// The CPU work of unpacking a layer. A write follows.
    Unpack {
        cpu: Span,
    },
    /// To the node's disk: what a sandbox writes itself, or an unpacked layer.
    Write {
        bytes: Bytes,
        is_own: bool,
    },
    /// A new layer, to the store.
    Upload {
        layer: Layer,
        bytes: Bytes,
    },
    Evict {
        layer: Layer,
        bytes: Bytes,
    },
}

/// The snapshot that a sandbox took, and where.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub snapshot: SandboxId,
    pub node: NodeId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Way {
    SwapOut,
    SwapIn,
    Copy,
    Pull(NodeId),
}

/// A change to the hardware, which takes no time and has no completion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    /// The node loses its sandboxes, its snapshots and its cache, and its transfers end at once.
    Wipe(NodeId),
    Discard {
        node: NodeId,
        snapshot: SandboxId,
    },
    /// From now on its cores have this much of their speed.
    Slow {
        node: NodeId,
        millionths: u32,
    },
    /// From now on the store has this much of its bandwidth.
    Store {
        millionths: u32,
    },
}

/// A stretch of a layer, from the store or from a peer to the node's disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fetch {
    pub layer: Layer,
    pub from: Bytes,
    pub bytes: Bytes,
    /// How much of its start stays in the cache.
    pub kept: Bytes,
    pub peer: Option<NodeId>,
}

/// The way that a transfer's bytes take, seen from its node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    FromStore,
    FromPeer(NodeId),
    ToDisk,
    ToStore,
}

/// `cpu` of work, split evenly over `threads`, and then `wait`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Command {
    pub cpu: Span,
    pub wait: Span,
    /// At least one.
    pub threads: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Completion {
    pub op: OpId,
    pub phases: Phases,
    /// The CPU work that was done, also by an action that was cut short.
    pub work: Span,
    pub failure: Option<Reason>,
}

/// Where an action's time went.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Phases {
    /// Running, or runnable and waiting for a core.
    pub cpu: Span,
    /// Waiting for the node's launcher or its lock, or having either.
    pub lock: Span,
    pub wait: Span,
    /// How much of `cpu`, and of `lock`, was lost to other actions, where the world can tell.
    pub contention: Option<[Span; 2]>,
}

impl Timer {
    pub(crate) fn of(kind: TimerKind) -> Self {
        Self { kind, sandbox: SandboxId::default() }
    }

    /// For something other than a sandbox. `round` tells its timers apart.
    pub(crate) fn about(kind: TimerKind, position: usize, round: u32) -> Self {
        Self { kind, sandbox: SandboxId { slot: position as u32, generation: round } }
    }

    #[inline]
    pub fn rank(self) -> Rank {
        use TimerKind::*;
        match self.kind {
            Think | Leave | Reclaim | JobArrival | Trained | Refill | NodeUp => Rank::Work,
            Ttl | CommandTimeout | Patience => Rank::Ttl,
            Idle | PauseIdle | MemberIdle => Rank::Idle,
            NodeIdle | SpotLoss | Unanswered | IncidentBegins | IncidentEnds => Rank::Fault,
            Probe => Rank::Probe,
            Pull => Rank::Pull,
            QueueTimeout => Rank::QueueTimeout,
            End => Rank::End,
            Arrival => Rank::Arrival,
        }
    }
}

impl Task {
    pub fn kind(self) -> OpKind {
        match self {
            Self::Create { .. } | Self::Restore { .. } | Self::Lease { .. } => OpKind::Create,
            Self::Exec { .. } => OpKind::Exec,
            Self::Stop | Self::Return => OpKind::Stop,
            Self::Reset | Self::Snapshot | Self::Pause { .. } | Self::Resume => OpKind::Upkeep,
            _ => OpKind::Transfer,
        }
    }

    /// The bytes that it moves, if any, and by which way.
    #[inline]
    pub fn passage(self) -> Option<(Route, Bytes)> {
        match self {
            Self::Fetch(Fetch { peer, bytes, .. }) => {
                Some((peer.map_or(Route::FromStore, Route::FromPeer), bytes))
            }
            Self::Carry { bytes, way: Way::Pull(peer) } => Some((Route::FromPeer(peer), bytes)),
            Self::Write { bytes, .. } | Self::Carry { bytes, .. } => Some((Route::ToDisk, bytes)),
            Self::Upload { bytes, .. } => Some((Route::ToStore, bytes)),
            _ => None,
        }
    }
}

impl Route {
    pub fn uses_store(self) -> bool {
        matches!(self, Self::FromStore | Self::ToStore)
    }
}

impl Command {
    /// How long it takes with an ideal node to itself.
    #[inline]
    pub fn alone(self) -> Span {
        let each =
            if self.threads == 1 { self.cpu.0 } else { self.cpu.0.div_ceil(self.threads.into()) };
        Span(each) + self.wait
    }
}
