//! What happened, as the model and its world tell it to whatever records the run.

use serde::{Deserialize, Serialize};

use crate::action::{OpId, Phases, Route, Transfer};
use crate::ids::{Label, NodeId, PoolId, SandboxId, WorkloadId};
use crate::lifecycle::{Life, Reason, State};
use crate::placement::View;
use crate::units::{Bytes, Span, Time};
use crate::usage::Usage;

/// Takes in a run's facts, in order of time. It cannot change the run.
pub trait Observer {
    fn observe(&mut self, now: Time, fact: Fact<'_>);

    /// Whether it needs [`Fact::Flow`], which is expensive to produce.
    fn audits(&self) -> bool {
        false
    }

    /// Says that a sandbox may soon come to this node or leave it. It changes nothing but speed.
    fn prefetch(&self, _: NodeId) {}
}

#[derive(Clone, Copy, Debug)]
pub enum Fact<'a> {
    /// A sandbox was asked for, and is `Queued`.
    Arrived(Subject<'a>),
    Moved {
        sandbox: Subject<'a>,
        from: State,
        to: State,
    },
    /// A replica looked for a node. If it chose one, that node has yet to answer.
    Scored {
        sandbox: Subject<'a>,
        sight: ReplicaView<'a>,
        chosen: Option<NodeId>,
    },
    /// A sandbox joined the queue, behind this many.
    Queued {
        sandbox: Subject<'a>,
        ahead: u64,
    },
    /// A create succeeded; the sandbox is now `Ready`.
    Created {
        sandbox: Subject<'a>,
        /// How long it first waited for its node to page out, and then for its image.
        swap: Span,
        image: Span,
        phases: Phases,
    },
    /// A command finished, or was abandoned.
    Command {
        sandbox: Subject<'a>,
        number: u32,
        issued: Time,
        /// How long it would have taken on an ideal node.
        alone: Span,
        finished: bool,
    },
    /// A node turned a placement down.
    Refused(NodeId),
    /// A node that does not recheck took a placement, and now holds this, which is past its capacity.
    Oversold {
        node: NodeId,
        held: Usage,
    },
    /// A replica whose decisions take time has come to one, for a sandbox or a pool's member that
    /// was asked for at this time. The sandbox may have ended meanwhile.
    Decided {
        label: Label,
        replica: u32,
        asked: Time,
    },
    /// A command has stood still from this time until now. Throttling is told by the world.
    Stalled {
        label: Label,
        cause: Stall,
        since: Time,
    },
    /// A node now has this much in its swap.
    Swap {
        node: NodeId,
        used: Bytes,
    },
    /// A node that joins late or is scaled is now `Unrented`, `Starting`, `Up` or `Drained`, its
    /// faults aside.
    Scaled {
        node: NodeId,
        to: Health,
    },
    /// What a node holds changed.
    Held {
        node: NodeId,
        before: Usage,
        after: Usage,
    },
    /// An action ended, having done this much CPU work.
    Worked(Span, OpId),
    /// One of a node's gauges changed by this much.
    Gauge {
        node: NodeId,
        gauge: NodeGauge,
        by: i64,
    },
    /// A transfer began, or ended well.
    Transfer {
        node: NodeId,
        transfer: Transfer,
        has_ended: bool,
    },
    /// Cold pages went back to a host.
    Reclaimed(Bytes),
    /// From the world: the bytes a second on one of a node's routes changed by this much.
    Flow {
        node: NodeId,
        route: Route,
        change: f64,
    },
    /// A transfer failed, or went down with its node.
    Dropped(Transfer),
    /// A pool's member changed its state. A new member comes from `Ended`. No other fact reports on it.
    Member {
        member: Subject<'a>,
        from: State,
        to: State,
    },
    /// A sandbox's stall for a snapshot ended well.
    Snapshotted {
        workload: WorkloadId,
        began: Time,
    },
    /// A paused sandbox runs again. Its resume, with any swap, began at this time.
    Resumed {
        began: Time,
    },
    /// A member of a pool is clean again.
    Reset {
        workload: WorkloadId,
        began: Time,
    },
    /// A placement went to a node that does not answer.
    Unanswered {
        sandbox: Subject<'a>,
        node: NodeId,
    },
    Node {
        node: NodeId,
        from: Health,
        to: Health,
    },
    /// One occurrence of the incident at this position began or ended.
    Incident {
        number: usize,
        has_begun: bool,
    },
    /// A client that would retry got its sandbox or gave up, having first asked at this time.
    Resolved {
        workload: WorkloadId,
        asked: Time,
        is_served: bool,
    },
    Trainer {
        workload: WorkloadId,
        from: Trainer,
        to: Trainer,
    },
    /// A trainer asks for the `size` rollouts from the index `first` on, and needs so many whole
    /// groups of them. Trainers and steps are counted from 0.
    Batched {
        workload: WorkloadId,
        trainer: u64,
        step: u64,
        first: u64,
        size: u64,
        needed: u64,
    },
    /// A trainer has all that it waits for of a batch. It takes the rollouts that are not counted here.
    Gathered {
        workload: WorkloadId,
        trainer: u64,
        first: u64,
        asked: Time,
        size: u64,
        /// The rollouts that were still at work.
        stragglers: u64,
        lost: u64,
        /// The rollouts that had done their work, but were still stopping or had no whole group.
        unused: u64,
    },
    /// The run is cut short while a trainer waits for a batch.
    Ungathered {
        workload: WorkloadId,
        first: u64,
        asked: Time,
    },
    /// A trainer has trained on its batch.
    Stepped {
        workload: WorkloadId,
        trainer: u64,
        asked: Time,
    },
    /// A trainer of a job with a pacing enters a stage of this step.
    Staged {
        workload: WorkloadId,
        trainer: u64,
        step: u64,
        stage: Stage,
    },
    /// Such a trainer decides on the group of `size` rollouts from the index `first` on.
    Settled {
        workload: WorkloadId,
        trainer: u64,
        first: u64,
        size: u64,
        /// How many steps the trainer has taken since the weights that the group began with.
        staleness: u64,
        fate: Fate,
    },
    /// A sandbox of this workload asks its inference fleet for a turn.
    TurnAsked {
        workload: WorkloadId,
    },
    /// A turn gets a slot on this replica.
    TurnBegan {
        workload: WorkloadId,
        replica: u32,
        asked: Time,
    },
    /// A turn finished, or was abandoned. One that was still queued has no replica.
    TurnEnded {
        workload: WorkloadId,
        replica: Option<u32>,
        asked: Time,
        /// How long what was generated would have taken alone.
        served: Span,
        finished: bool,
    },
    /// Nothing more can happen in the run, and so many of a workload's sandboxes wait for this.
    Stuck {
        workload: WorkloadId,
        sandboxes: u64,
        cause: Blocker,
    },
    /// The clock stopped. What follows only accounts for the sandboxes that had not ended.
    Halted,
    /// From the world: a node's busy cores and runnable threads changed by this much.
    Cpu {
        node: NodeId,
        busy: i64,
        runnable: i64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    Up,
    Down,
    /// It admits nothing, and what it has runs on.
    Drained,
    /// It works, and nothing is heard of it.
    CutOff,
    /// The node is one of the cloud's or of an elastic group, and is absent or is still starting up.
    Unrented,
    Starting,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trainer {
    /// The trainer has not taken its first step, or has taken its last.
    Absent,
    Waiting,
    Training,
    Preempted,
}

/// What held a command up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stall {
    /// It waited for its reads and writes.
    Disk,
    /// It waited for pages to go to the swap or to come back, and for any reads and writes.
    Swap,
    /// Its sandbox had used up the quota of a period.
    Throttled,
}

/// The stages of a trainer's step, in order. A step may lack a drain and an update.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Gathering,
    Training,
    /// The trainer waits for the groups that are at work, before it updates the weights.
    Draining,
    Updating,
    /// The trainer has taken its last step.
    Done,
}

/// What becomes of a group of rollouts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    Trained,
    /// One of its rollouts did not complete.
    Lost,
    /// Its step had enough without it.
    Surplus,
    Stale,
}

/// What a sandbox waits for in a run that is stuck.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Blocker {
    /// The nodes that could hold it stay down, drained or cut off, or else stay full.
    Nodes { down: u32, drained: u32, cut_off: u32, full: u32 },
    /// Each boot of its pool's members fails for this reason.
    PoolCannotBoot(PoolId, Reason),
    /// The members of its pool are never given back.
    PoolExhausted(PoolId),
    /// Its node stays cut off.
    CutOff,
    /// Its preemption never ends.
    Preempted,
    /// Its client never kills it, and it has no `ttl` or `idle_timeout`.
    Orphaned,
}

/// A quantity that each node has, in bytes unless its variant says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeGauge {
    /// Resident, and in use by sandboxes.
    InUse,
    /// Resident, though the commands that touched it have ended.
    Freed,
    GuestPages,
    SharedPages,
    /// The layers in the disk's cache.
    Cached,
    /// Sandboxes that wait for transfers.
    Waiting,
    /// From the world: hardware threads that run best-effort work.
    BestEffort,
    /// From the world: millionths of a core that busy threads lose to interference.
    Crowded,
}

impl NodeGauge {
    pub const COUNT: usize = Self::Crowded as usize + 1;
    pub const RESIDENT: [Self; 4] = [Self::InUse, Self::Freed, Self::GuestPages, Self::SharedPages];
}

/// The sandbox that a fact is about.
#[derive(Clone, Copy, Debug)]
pub struct Subject<'a> {
    pub id: SandboxId,
    pub workload: WorkloadId,
    pub index: u64,
    pub node: Option<NodeId>,
    /// The number that its next command will have.
    pub commands: u32,
    pub life: &'a Life,
}

/// What a replica believed as it chose, beside what was true.
#[derive(Clone, Copy)]
pub struct ReplicaView<'a> {
    pub replica: u32,
    pub view: &'a View,
    pub(crate) truth: &'a dyn Fn(NodeId) -> Usage,
}

impl<'a> Fact<'a> {
    /// The sandbox that it is about, if it is about one.
    #[inline(always)]
    pub fn subject(self) -> Option<Subject<'a>> {
        match self {
            Self::Arrived(sandbox)
            | Self::Moved { sandbox, .. }
            | Self::Scored { sandbox, .. }
            | Self::Queued { sandbox, .. }
            | Self::Unanswered { sandbox, .. }
            | Self::Created { sandbox, .. }
            | Self::Command { sandbox, .. } => Some(sandbox),
            _ => None,
        }
    }
}

impl Subject<'_> {
    pub fn label(&self) -> Label {
        Label { workload: self.workload, index: self.index }
    }
}

impl ReplicaView<'_> {
    /// What the node really holds, unless it is lost.
    pub fn truth(&self, node: NodeId) -> Option<Usage> {
        Some((self.truth)(node)).filter(|held| *held != Usage::UNLIMITED)
    }
}

impl std::fmt::Debug for ReplicaView<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the sight of replica {}", self.replica)
    }
}

impl Observer for () {
    #[inline(always)]
    fn observe(&mut self, _: Time, _: Fact<'_>) {}
}

impl<O: Observer + ?Sized> Observer for &mut O {
    #[inline(always)]
    fn observe(&mut self, now: Time, fact: Fact<'_>) {
        (**self).observe(now, fact);
    }

    fn audits(&self) -> bool {
        (**self).audits()
    }
}

impl<O: Observer> Observer for Option<O> {
    #[inline(always)]
    fn observe(&mut self, now: Time, fact: Fact<'_>) {
        if let Some(observer) = self {
            observer.observe(now, fact);
        }
    }

    fn audits(&self) -> bool {
        self.as_ref().is_some_and(O::audits)
    }
}

impl<A: Observer, B: Observer> Observer for (A, B) {
    #[inline(always)]
    fn observe(&mut self, now: Time, fact: Fact<'_>) {
        self.0.observe(now, fact);
        self.1.observe(now, fact);
    }

    fn audits(&self) -> bool {
        self.0.audits() || self.1.audits()
    }

    #[inline(always)]
    fn prefetch(&self, node: NodeId) {
        self.0.prefetch(node);
        self.1.prefetch(node);
    }
}
