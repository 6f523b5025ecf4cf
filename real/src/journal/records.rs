//! The facts of journal format 2, and how each stands for one of the model's.
//!
//! These types are the format. A later model may tell its facts otherwise, and then only the
//! conversions here change. `tests/samples` holds a journal with every kind of record.

use sandtable_model::action::{OpId, Phases, Task, Transfer};
use sandtable_model::facts::{Blocker, Fact, Fate, Health, NodeGauge, Stage, Subject, Trainer};
use sandtable_model::ids::{Label, NodeId, SandboxId, WorkloadId};
use sandtable_model::lifecycle::{Life, Outcome, Reason, State};
use sandtable_model::units::{Bytes, Cores, Span, Time};
use sandtable_model::usage::Usage;
use serde::{Deserialize, Serialize};

/// Declares [`Record`]. Each variant in the second list has a fact of the same name and fields.
macro_rules! records {
    ({ $($own:tt)* } $($(#[$of_name:meta])* $name:ident { $($(#[$of_field:meta])* $field:ident: $kind:ty),* },)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Record {
            $($own)*
            $($(#[$of_name])* $name { $($(#[$of_field])* $field: $kind),* },)*
        }

        impl Record {
            fn like(fact: Fact<'_>) -> Option<Self> {
                match fact {
                    $(Fact::$name { $($field),* } => Some(Self::$name { $($field),* }),)*
                    _ => None,
                }
            }

            fn like_fact(self) -> Option<Fact<'static>> {
                match self {
                    $(Self::$name { $($field),* } => Some(Fact::$name { $($field),* }),)*
                    _ => None,
                }
            }
        }
    };
}

records! {
    {
        /// All that is known of a sandbox. It comes before the first record that needs it, and
        /// again whenever it has changed.
        Sandbox(Sandbox),
        Arrived(SandboxId),
        Moved { sandbox: SandboxId, from: State, to: State },
        Member { member: SandboxId, from: State, to: State },
        Queued { sandbox: SandboxId, ahead: u64 },
        Unanswered { sandbox: SandboxId, node: NodeId },
        Created { sandbox: SandboxId, image: Span, phases: Phases },
        Issued { sandbox: SandboxId, number: u32, alone: Span },
        Command { sandbox: SandboxId, number: u32, issued: Time, alone: Span, finished: bool },
        Finished(Finished),
        Worked(Span, OpId),
        Refused(NodeId),
        Reclaimed(Bytes),
        Dropped(Transfer),
        Halted,
        /// The world has lost a node, or has cut the run short for this reason.
        NodeLost(NodeId),
        CutShort(Reason),
        /// Every sandbox has ended, and no more will come.
        Over,
    }
    Held { node: NodeId, before: Usage, after: Usage },
    #[serde(rename = "stock")]
    Gauge { node: NodeId, #[serde(rename = "stock")] gauge: NodeGauge, by: i64 },
    Transfer { node: NodeId, transfer: Transfer, has_ended: bool },
    Oversold { node: NodeId, held: Usage },
    Decided { label: Label, replica: u32, asked: Time },
    Scaled { node: NodeId, to: Health },
    Snapshotted { workload: WorkloadId, began: Time },
    Resumed { began: Time },
    Reset { workload: WorkloadId, began: Time },
    Node { node: NodeId, from: Health, to: Health },
    Incident { number: usize, has_begun: bool },
    Resolved { workload: WorkloadId, asked: Time, is_served: bool },
    Trainer { workload: WorkloadId, from: Trainer, to: Trainer },
    Batched { workload: WorkloadId, trainer: u64, step: u64, first: u64, size: u64, needed: u64 },
    Gathered {
        workload: WorkloadId, trainer: u64, first: u64, asked: Time, size: u64, stragglers: u64,
        lost: u64, unused: u64
    },
    Ungathered { workload: WorkloadId, first: u64, asked: Time },
    Stepped { workload: WorkloadId, trainer: u64, asked: Time },
    Staged { workload: WorkloadId, trainer: u64, step: u64, stage: Stage },
    Settled {
        workload: WorkloadId, trainer: u64, first: u64, size: u64, staleness: u64, fate: Fate
    },
    TurnAsked { workload: WorkloadId },
    TurnBegan { workload: WorkloadId, replica: u32, asked: Time },
    TurnEnded {
        workload: WorkloadId, replica: Option<u32>, asked: Time, served: Span, finished: bool
    },
    Stuck { workload: WorkloadId, sandboxes: u64, cause: Blocker },
}

/// A sandbox: which it is, where it is, what it reserves, and how it will be counted.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sandbox {
    pub id: SandboxId,
    pub label: Label,
    pub node: Option<NodeId>,
    pub cpu: Cores,
    pub memory: Bytes,
    pub outcome: Outcome,
    /// The number of its first command.
    pub first_command: u32,
}

/// An action that a host has carried out, or has failed to.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finished {
    pub label: Label,
    pub operation: Operation,
    pub took: Span,
    pub work: Span,
    pub failure: Option<Reason>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    Create,
    Restore,
    Lease,
    /// The command with this number.
    Exec(u32),
    Stop,
    Return,
    Reset,
    Snapshot,
    Pause,
    Resume,
    Transfer,
}

impl Record {
    /// Returns the record of a fact, or `None` if no result needs the fact.
    pub(super) fn of(fact: Fact<'_>) -> Option<Self> {
        Some(match fact {
            Fact::Arrived(sandbox) => Self::Arrived(sandbox.id),
            Fact::Moved { sandbox, from, to } => Self::Moved { sandbox: sandbox.id, from, to },
            Fact::Member { member, from, to } => Self::Member { member: member.id, from, to },
            Fact::Queued { sandbox, ahead } => Self::Queued { sandbox: sandbox.id, ahead },
            Fact::Unanswered { sandbox, node } => Self::Unanswered { sandbox: sandbox.id, node },
            Fact::Created { sandbox, image, phases, .. } => {
                Self::Created { sandbox: sandbox.id, image, phases }
            }
            Fact::Command { sandbox, number, issued, alone, finished } => {
                Self::Command { sandbox: sandbox.id, number, issued, alone, finished }
            }
            Fact::Worked(work, op) => Self::Worked(work, op),
            Fact::Refused(node) => Self::Refused(node),
            Fact::Reclaimed(bytes) => Self::Reclaimed(bytes),
            Fact::Dropped(transfer) => Self::Dropped(transfer),
            Fact::Halted => Self::Halted,
            _ => return Self::like(fact),
        })
    }

    /// Returns the sandbox that the record is about, which an earlier record must have described.
    pub(super) fn sandbox(self) -> Option<SandboxId> {
        match self {
            Self::Arrived(sandbox)
            | Self::Moved { sandbox, .. }
            | Self::Member { member: sandbox, .. }
            | Self::Queued { sandbox, .. }
            | Self::Unanswered { sandbox, .. }
            | Self::Created { sandbox, .. }
            | Self::Issued { sandbox, .. }
            | Self::Command { sandbox, .. } => Some(sandbox),
            _ => None,
        }
    }

    /// Returns the fact that the record stands for, if any. `subject` is its [`Self::sandbox`].
    pub(super) fn fact(self, subject: Option<Subject<'_>>) -> Option<Fact<'_>> {
        Some(match self {
            Self::Arrived(_) => Fact::Arrived(subject?),
            Self::Moved { from, to, .. } => Fact::Moved { sandbox: subject?, from, to },
            Self::Member { from, to, .. } => Fact::Member { member: subject?, from, to },
            Self::Queued { ahead, .. } => Fact::Queued { sandbox: subject?, ahead },
            Self::Unanswered { node, .. } => Fact::Unanswered { sandbox: subject?, node },
            Self::Created { image, phases, .. } => {
                // No real node has a swap.
                Fact::Created { sandbox: subject?, swap: Span::ZERO, image, phases }
            }
            Self::Command { number, issued, alone, finished, .. } => {
                Fact::Command { sandbox: subject?, number, issued, alone, finished }
            }
            Self::Worked(work, op) => Fact::Worked(work, op),
            Self::Refused(node) => Fact::Refused(node),
            Self::Reclaimed(bytes) => Fact::Reclaimed(bytes),
            Self::Dropped(transfer) => Fact::Dropped(transfer),
            Self::Halted => Fact::Halted,
            _ => return self.like_fact(),
        })
    }
}

impl Sandbox {
    pub(super) fn of(subject: Subject<'_>, first_command: u32) -> Self {
        let (Subject { id, node, .. }, Life { cpu, memory, outcome, .. }) =
            (subject, *subject.life);
        Self { id, label: subject.label(), node, cpu, memory, outcome, first_command }
    }
}

impl Operation {
    pub(super) fn of(op: OpId, task: Task) -> Self {
        match (task, op) {
            (_, OpId::Exec(command)) => Self::Exec(command.number),
            (Task::Create { .. }, _) => Self::Create,
            (Task::Restore(_), _) => Self::Restore,
            (Task::Lease(_), _) => Self::Lease,
            (Task::Stop, _) => Self::Stop,
            (Task::Return, _) => Self::Return,
            (Task::Reset, _) => Self::Reset,
            (Task::Snapshot(_), _) => Self::Snapshot,
            (Task::Pause { .. }, _) => Self::Pause,
            (Task::Resume, _) => Self::Resume,
            (Task::Exec(_) | Task::Transfer(_), _) => Self::Transfer,
        }
    }
}
