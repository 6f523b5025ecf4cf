//! A set of nodes whose cost follows its members, not the size of the cluster.

use crate::ids::NodeId;

#[derive(Clone, Debug)]
pub struct NodeSet {
    members: Vec<NodeId>,
    present: Vec<bool>,
}

impl NodeSet {
    pub fn new(nodes: usize) -> Self {
        Self { members: Vec::new(), present: vec![false; nodes] }
    }

    /// Adds a node, and returns whether it is new to the set.
    #[inline]
    pub fn insert(&mut self, node: NodeId) -> bool {
        let new = !std::mem::replace(&mut self.present[node.index()], true);
        if new {
            self.members.push(node);
        }
        new
    }

    pub fn contains(&self, node: NodeId) -> bool {
        self.present[node.index()]
    }

    pub fn len(&self) -> usize {
        self.members.len()
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// Empties the set, giving its members in the order that they joined.
    pub fn drain(&mut self) -> impl Iterator<Item = NodeId> {
        self.members.iter().for_each(|node| self.present[node.index()] = false);
        self.members.drain(..)
    }
}
