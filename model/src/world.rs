//! The model's side towards a world: the events that it is given, and the effects that it asks for.

use serde::{Deserialize, Serialize};
use strum::VariantArray;

use crate::action::{Action, Completion, OpId, Task};
use crate::api::{ApiError, ExecSpec, Output, Request, RequestId};
use crate::facts::Fact;
use crate::ids::{CommandId, IncidentId, Label, NodeId, PoolId, SandboxId, SnapshotId, WorkloadId};
use crate::lifecycle::Reason;
use crate::resources::ResourceDemand;
use crate::units::{Span, Time};

/// Does the work and takes the time. A world holds no policy, and never calls back into the model.
pub trait World {
    fn apply(&mut self, effect: Effect);

    /// Applies the effect that starts a command. Most effects are this one, so a world may take it
    /// without the `Effect` around it.
    #[inline(always)]
    fn start_command(&mut self, node: NodeId, command: CommandId, label: Label, spec: &ExecSpec) {
        let action = Action { label, task: Task::Exec(*spec) };
        self.apply(Effect::Start(node, OpId::Exec(command), action));
    }

    /// Whether the world itself looks at how much each command reads and touches.
    fn reads_command_demand(&self) -> bool {
        true
    }

    /// Says that a sandbox may soon be placed on this node. It changes nothing but speed.
    fn prefetch(&self, _: NodeId) {}

    /// Passes what just happened on to whatever records the run.
    fn record(&mut self, fact: Fact<'_>);

    /// Shows a world that keeps a journal what passes between the client and the model.
    #[inline(always)]
    fn record_exchange(&mut self, _: Exchange<'_>) {}
}

#[derive(Clone, Copy, Debug)]
pub enum Exchange<'a> {
    Request(&'a Request, Result<RequestId, ApiError>),
    /// A command was accepted, which would take this long on an ideal node.
    Issued(CommandId, Span),
    Output(&'a Output),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// Gives the timer back once its time has come. Timers of one instant come back in order of
    /// [`Timer::rank`], and then in the order that they were set.
    SetTimer(Time, Timer),
    /// Begins an action, which must lead to exactly one [`Event::Done`].
    Start(NodeId, OpId, Action),
    /// Abandons an action, which may have ended already or may never have begun. If it has begun,
    /// its completion is still owed, and may even report success.
    Cancel(NodeId, OpId),
    /// Makes a command stand still, once it has finished with any lock that it holds. The command
    /// may have ended already, or may not have begun.
    Suspend(CommandId),
    Resume(CommandId),
    /// A sandbox uses this image and this memory on its node from now on. Its create follows once
    /// the layers that it needs are there. Only a scenario with images or memory has this effect.
    Attach {
        node: NodeId,
        sandbox: SandboxId,
        workload: WorkloadId,
        needs: ResourceDemand,
    },
    /// A sandbox that may have been attached has ended.
    Detach(SandboxId),
    DeleteSnapshot(NodeId, SnapshotId),
    /// A node loses its sandboxes, its snapshots and its cache, and its transfers end at once.
    Wipe(NodeId),
    /// From now on a node's cores have so many millionths of their speed.
    ThrottleNode(NodeId, u32),
    /// From now on the store has so many millionths of its bandwidth.
    ThrottleStore(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// The first event of a run.
    Begin,
    Timer(Timer),
    Done(Completion),
    /// A command has done the work that takes it up the next step of its workload's `ramp`.
    Progress(CommandId),
    /// A sandbox ended by itself, between two actions.
    Died(SandboxId),
    /// A node is gone with all that it held.
    NodeLost(NodeId),
    /// A node that was lost can be reached again. It is wiped, and then takes sandboxes.
    NodeBack(NodeId),
    /// Ends the run early. Whatever has not ended fails for this reason, or else is unfinished.
    Halt(Option<Reason>),
    /// Ends a run in which nothing more can happen, and says what each workload was waiting for.
    Stuck,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Timer {
    Client(ClientTimer),
    Sandbox(SandboxTimer, SandboxId),
    /// The number counts the node's rentals, so that a timer of an earlier one is ignored.
    Rental(RentalTimer, NodeId, u32),
    /// Placements on this node may have gone unanswered for `placement_timeout`.
    PlacementTimeout(NodeId),
    /// The pools boot their first members. The events of time 0 come before that.
    OpenPools,
    /// A pool may boot members again.
    Refill(PoolId),
    /// This replica has come to its decision.
    Decision(u32),
    /// The autoscaler looks at the demand.
    Scale,
    /// A node that the autoscaler asked for has started up.
    NodeStarted(NodeId),
    /// The nodes of the group at this position join the cluster.
    Join(u32),
    IncidentBegins(IncidentId),
    /// The number says which occurrence ends.
    IncidentEnds(IncidentId, u32),
    Probe,
    Pull,
    QueueTimeout,
    /// The scenario's `duration` is over.
    End,
}

/// A timer that means something only to the client that set it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClientTimer {
    pub kind: u8,
    pub rank: Rank,
    /// A world may prefetch the row of the sandbox whose slot and generation these are.
    pub key: [u32; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, VariantArray)]
#[serde(rename_all = "snake_case")]
pub enum SandboxTimer {
    Ttl,
    IdleTimeout,
    PauseIdle,
    /// The `idle_timeout` of a pool's member.
    MemberIdle,
    /// The sandbox's cold pages go back to the host.
    Reclaim,
    /// One of the sandbox's commands may have reached its timeout.
    CommandTimeout,
    /// The sandbox may have waited for a replica's decision for its `queue_timeout`.
    DecisionTimeout,
}

/// What may have become of a node of the cloud.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, VariantArray)]
#[serde(rename_all = "snake_case")]
pub enum RentalTimer {
    Started,
    Idle,
    SpotLoss,
}

/// What goes first at one instant. Completions have the rank `Work`.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, VariantArray,
)]
#[serde(rename_all = "snake_case")]
pub enum Rank {
    Work,
    Deadline,
    Idle,
    Fault,
    Probe,
    Pull,
    QueueTimeout,
    End,
    Arrival,
}

/// The handling of one event or request: when it happens, and the world to act on.
pub(crate) struct Context<'a, W> {
    pub now: Time,
    /// The highest rank that this instant has reached.
    pub rank: Rank,
    pub world: &'a mut W,
}

impl Event {
    pub fn rank(&self) -> Rank {
        if let Self::Timer(timer) = self { timer.rank() } else { Rank::Work }
    }
}

impl Timer {
    #[inline(always)]
    pub fn rank(self) -> Rank {
        match self {
            Self::Client(timer) => timer.rank,
            Self::Sandbox(SandboxTimer::Reclaim, _)
            | Self::Rental(RentalTimer::Started, ..)
            | Self::Refill(_)
            | Self::Decision(_)
            | Self::NodeStarted(_)
            | Self::Join(_) => Rank::Work,
            Self::Sandbox(SandboxTimer::DecisionTimeout, _) => Rank::QueueTimeout,
            Self::Sandbox(SandboxTimer::Ttl | SandboxTimer::CommandTimeout, _) => Rank::Deadline,
            Self::Sandbox(..) => Rank::Idle,
            Self::Rental(..)
            | Self::PlacementTimeout(_)
            | Self::OpenPools
            | Self::IncidentBegins(_)
            | Self::IncidentEnds(..) => Rank::Fault,
            Self::Probe | Self::Scale => Rank::Probe,
            Self::Pull => Rank::Pull,
            Self::QueueTimeout => Rank::QueueTimeout,
            Self::End => Rank::End,
        }
    }

    /// Whether it comes whatever the sandboxes do, and so is no sign that the run is getting on.
    pub fn is_scheduled(self) -> bool {
        matches!(self, Self::IncidentBegins(_) | Self::IncidentEnds(..) | Self::Join(_) | Self::End)
    }
}

impl<W: World> Context<'_, W> {
    /// A copy to pass to a function that is not inlined, so that the original can stay in registers.
    #[inline(always)]
    pub fn reborrow(&mut self) -> Context<'_, W> {
        Context { now: self.now, rank: self.rank, world: self.world }
    }

    #[inline(always)]
    pub fn apply(&mut self, effect: Effect) {
        self.world.apply(effect);
    }

    #[inline(always)]
    pub fn set_timer(&mut self, at: Time, timer: Timer) {
        self.world.apply(Effect::SetTimer(at, timer));
    }

    #[inline(always)]
    pub fn record(&mut self, fact: Fact<'_>) {
        self.world.record(fact);
    }
}

/// A world that only collects its effects, for the tests of the model's parts.
#[cfg(test)]
impl World for Vec<Effect> {
    fn apply(&mut self, effect: Effect) {
        self.push(effect);
    }

    fn record(&mut self, _: Fact<'_>) {}
}

#[cfg(test)]
impl<'a> Context<'a, Vec<Effect>> {
    pub fn at(seconds: u64, world: &'a mut Vec<Effect>) -> Self {
        Self { now: Time(seconds * Span::SECOND.0), rank: Rank::Work, world }
    }
}
