//! What never changes about the nodes: their sizes, and the backends that each may run.

use super::Demand;
use crate::ids::NodeId;
use crate::node_group::NodeGroup;
use crate::prefetch::prefetch;

pub struct Topology {
    groups: Vec<NodeGroup>,
    group_of: Vec<u32>,
}

impl Topology {
    pub fn new(groups: &[NodeGroup]) -> Self {
        let group_of =
            (0..).zip(groups).flat_map(|(n, g)| std::iter::repeat_n(n, g.count as usize));
        // To a policy, a node of the cloud runs nothing.
        let seen = |group: &NodeGroup| NodeGroup {
            backends: if group.is_rented { Some(Vec::new()) } else { group.backends.clone() },
            ..group.clone()
        };
        Self { group_of: group_of.collect(), groups: groups.iter().map(seen).collect() }
    }

    pub(crate) fn len(&self) -> usize {
        self.group_of.len()
    }

    #[inline]
    pub(crate) fn group(&self, node: NodeId) -> &NodeGroup {
        &self.groups[self.group_number(node)]
    }

    #[inline]
    pub(crate) fn group_number(&self, node: NodeId) -> usize {
        self.group_of[node.index()] as usize
    }

    #[inline]
    pub(crate) fn prefetch(&self, node: NodeId) {
        prefetch(&raw const self.group_of[node.index()]);
    }

    /// Whether some node but the avoided one would fit the sandbox if it were empty. `count` says
    /// how many nodes of the group at each position there are to choose from.
    #[inline]
    pub(crate) fn could_hold(
        &self,
        demand: Demand,
        avoided: Option<NodeId>,
        count: impl Fn(usize, &NodeGroup) -> u32,
    ) -> bool {
        let avoided = avoided.map(|node| self.group_number(node));
        self.groups.iter().enumerate().any(|(number, group)| {
            group.runs(demand.backend)
                && demand.reserved.within(group.capacity)
                && count(number, group) > u32::from(avoided == Some(number))
        })
    }
}
