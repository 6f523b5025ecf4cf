//! The identifiers of everything that the model keeps track of.

use serde::{Deserialize, Serialize};

macro_rules! positions {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        pub struct $name(pub u32);

        impl $name {
            #[inline]
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

positions! {
    /// A node's position, counting through the node groups in order.
    NodeId,
    /// A position in the scenario's backends.
    BackendId,
    /// A position in the scenario's workloads, which the members of each pool follow.
    WorkloadId,
    /// A position in the scenario's pools.
    PoolId,
    /// A position in the scenario's `[events]`.
    IncidentId,
    /// Counts the trainers of a run in the order that they start.
    TrainerId,
    /// A client's handle for the text of a shell command. The model never reads the text.
    TextId,
}

macro_rules! slab_keys {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        pub struct $name {
            /// Slots are used again, so that memory follows what exists at once.
            pub slot: u32,
            /// Tells apart the successive users of one slot, so that a stale id finds nothing.
            pub generation: u32,
        }
    )*};
}

slab_keys! {
    /// A sandbox, from its create request until it has ended.
    SandboxId,
    /// A movement of bytes to, from or within a node.
    TransferId,
}

/// One command of a sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CommandId {
    pub sandbox: SandboxId,
    /// How many commands the sandbox had been given before this one.
    pub number: u32,
}

/// A snapshot of a sandbox. No id is used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SnapshotId(pub u64);

/// What a client calls a sandbox. The workload gives its backend, image, project and pool. The
/// index names it in results, and addresses its random draws, so that two runs meet the same work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Label {
    pub workload: WorkloadId,
    pub index: u64,
}
