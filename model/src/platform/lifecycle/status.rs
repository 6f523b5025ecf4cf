//! What a client or an operator may look up about a sandbox or a node. Looking changes nothing.

use super::Model;
use crate::facts::Health;
use crate::ids::{NodeId, SandboxId};
use crate::lifecycle::State;
use crate::platform::pauses::Cause;
use crate::units::{Bytes, Time};
use crate::usage::Usage;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SandboxStatus {
    pub state: State,
    /// It has none while it is queued.
    pub node: Option<NodeId>,
    pub reserved: Usage,
    pub resident: Bytes,
    /// Whether it stays paused until its client resumes it.
    pub is_paused: bool,
    /// When its `ttl` is over, if that is counting.
    pub expiry: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeStatus {
    pub health: Health,
    pub reserved: Usage,
    pub capacity: Usage,
}

impl<S: Default> Model<S> {
    /// Returns a sandbox's status, or `None` if it has ended.
    pub fn sandbox_status(&self, id: SandboxId) -> Option<SandboxStatus> {
        let state = Some(self.state(id)).filter(|state| *state != State::Ended)?;
        Some(SandboxStatus {
            state,
            node: state.is_alive().then(|| self.sandboxes.node(id)),
            reserved: self.sandboxes.life(id).reserved(),
            resident: self.memory.size(id),
            is_paused: self.pauses.has_cause(id, Cause::Request),
            expiry: self.timeouts.expiry(id),
        })
    }

    /// Returns the status of each node, in the order of their ids.
    pub fn node_statuses(&self) -> impl Iterator<Item = NodeStatus> {
        self.nodes.ids().map(|node| NodeStatus {
            health: self.nodes.health(node),
            reserved: self.nodes.held(node),
            capacity: self.nodes.group(node).capacity,
        })
    }
}
