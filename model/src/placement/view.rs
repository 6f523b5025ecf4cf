//! What one replica believes each node holds.

use std::sync::Arc;

use super::holders::Holders;
use super::index::{Index, Summary};
use super::{Demand, NodeSet, Topology};
use crate::ids::NodeId;
use crate::prefetch::prefetch_row;
use crate::random::Random;
use crate::usage::Usage;

pub struct View {
    pub(super) beliefs: Beliefs,
    pub(crate) holders: Holders,
    /// Built by the first search, and brought up to date by each later one. Random draws need none
    /// until the cluster is nearly full.
    index: Index,
    unindexed: NodeSet,
    /// No sandbox so far asked for less. A node without that much room is left out of the index,
    /// where its high load would mislead a search for the fullest.
    smallest: Usage,
    /// Scratch space for drawing distinct nodes.
    pub(super) drawn: NodeSet,
    pub(super) undrawn: Vec<NodeId>,
    /// What the policy drew at random for its latest choice.
    pub(super) sampled: Vec<NodeId>,
}

pub(super) struct Beliefs {
    pub topology: Arc<Topology>,
    nodes: Vec<Belief>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Belief {
    pub held: Usage,
    /// Whether the node refused a placement, whatever `held` says.
    pub full: bool,
}

impl View {
    /// Returns a view of the empty cluster.
    pub fn new(topology: Arc<Topology>) -> Self {
        let nodes = topology.len();
        Self {
            beliefs: Beliefs { topology, nodes: vec![Belief::default(); nodes] },
            holders: Holders::default(),
            index: Index::default(),
            unindexed: NodeSet::new(nodes),
            smallest: Usage::UNLIMITED,
            drawn: NodeSet::new(nodes),
            undrawn: Vec::new(),
            sampled: Vec::new(),
        }
    }

    pub fn node_count(&self) -> usize {
        self.beliefs.len()
    }

    /// Draws any node, whether it fits or not.
    #[inline]
    pub fn draw(&self, random: &mut Random) -> NodeId {
        NodeId(random.draw().below(self.beliefs.len()) as u32)
    }

    #[inline]
    pub fn prefetch(&self, node: NodeId) {
        prefetch_row(&raw const self.beliefs.nodes[node.index()]);
        self.beliefs.topology.prefetch(node);
    }

    #[inline]
    pub fn held(&self, node: NodeId) -> Usage {
        self.beliefs.nodes[node.index()].held
    }

    pub fn belief(&self, node: NodeId) -> Belief {
        self.beliefs.nodes[node.index()]
    }

    /// The nodes that the policy drew at random for its latest choice.
    pub fn sampled(&self) -> &[NodeId] {
        &self.sampled
    }

    pub fn set_held(&mut self, node: NodeId, held: Usage) {
        self.beliefs.nodes[node.index()].held = held;
        self.unindexed.insert(node);
    }

    pub fn set_full(&mut self, node: NodeId, full: bool) {
        self.beliefs.nodes[node.index()].full = full;
        self.unindexed.insert(node);
    }

    /// Returns the index, brought up to date for a search for `demand`.
    pub(super) fn indexed(&mut self, demand: Demand) -> (&Index, &Beliefs) {
        let Self { beliefs, index, unindexed, smallest, .. } = self;
        if !smallest.within(demand.reserved) {
            // After the first demand it at least halves, so that rebuilds stay few.
            *smallest = smallest.zip(demand.reserved, |least, asked| match least {
                u64::MAX => asked,
                _ if asked < least => asked.min(least / 2),
                _ => least,
            });
            *index = Index::new(beliefs.len(), |node| beliefs.summary(node, *smallest));
        }
        for node in unindexed.drain() {
            index.set(node, beliefs.summary(node, *smallest));
        }
        (index, beliefs)
    }
}

impl Beliefs {
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    #[inline]
    pub fn fits(&self, node: NodeId, demand: Demand) -> bool {
        let (belief, group) = (&self.nodes[node.index()], self.topology.group(node));
        !belief.full
            && (belief.held + demand.reserved).within(group.capacity)
            && group.runs(demand.backend)
    }

    #[inline]
    pub fn load(&self, node: NodeId) -> f64 {
        self.nodes[node.index()].held.load(self.topology.group(node).capacity)
    }

    fn summary(&self, node: NodeId, smallest: Usage) -> Summary {
        let (belief, group) = (&self.nodes[node.index()], self.topology.group(node));
        if belief.full || !(belief.held + smallest).within(group.capacity) {
            return Summary::CLOSED;
        }
        let room = group.capacity.zip(belief.held, |most, held| match most {
            u64::MAX => most,
            _ => most - held,
        });
        Summary::open(room, group.backends.as_deref(), self.load(node))
    }
}
