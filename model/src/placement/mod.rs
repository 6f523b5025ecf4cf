//! Placement: a replica's view of the nodes, and the policies that choose from it.

mod candidates;
mod holders;
mod index;
mod node_set;
mod policies;
mod topology;
mod view;

use std::sync::Arc;

pub use candidates::Candidates;
pub use node_set::NodeSet;
pub use policies::{BUILT_IN, BuiltIn, Tuning};
pub use topology::Topology;
pub use view::{Belief, View};

use crate::ids::{BackendId, NodeId, WorkloadId};
use crate::units::Bytes;
use crate::usage::Usage;

/// Chooses a node for each sandbox. Every replica has its own instance.
pub trait Policy: Send {
    /// Returns one of the candidates that fit, or `None` if there is none.
    fn choose(&mut self, candidates: &mut Candidates<'_>) -> Option<NodeId>;

    /// Whether its view must hold which nodes have which layers.
    fn weighs_images(&self) -> bool {
        false
    }

    /// Whether its candidates must have a [`Sight`], which slows every command a little.
    fn reads_telemetry(&self) -> bool {
        false
    }
}

/// What one placement can know beyond the reservations.
pub trait Sight {
    /// The number of the sandbox's group within its workload, if that has groups.
    fn group(&self) -> Option<u64>;

    /// The draw that picks the variant of each of the sandbox's layers.
    fn variant(&self) -> u32;

    /// How many of that group hold a reservation on a node.
    fn members(&self, node: NodeId) -> u32;

    /// The cores that commands have lately kept busy on a node.
    fn busy_cores(&self, node: NodeId) -> f64;

    fn resident(&self, node: NodeId) -> Bytes;
}

/// Makes a replica's instance of a policy.
pub type PolicyMaker = Arc<dyn Fn() -> Box<dyn Policy> + Send + Sync>;

/// What a sandbox needs of a node.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    pub workload: WorkloadId,
    pub backend: BackendId,
    pub reserved: Usage,
}
