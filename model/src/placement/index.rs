//! A tree over the nodes that lets a search skip every range in which nothing can fit, or nothing
//! can beat the best so far. Its bounds only prune: each answer is checked against the node itself.

use std::ops::ControlFlow;

use super::Demand;
use crate::ids::{BackendId, NodeId};
use crate::units::{Bytes, Cores};
use crate::usage::Usage;

/// A complete binary tree in an array: the root at 1, and the nodes as its last half.
#[derive(Default)]
pub(super) struct Index(Vec<Summary>);

/// The best value of each field that any node of a range offers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Summary {
    cpu: Cores,
    memory: Bytes,
    /// Backend `n` may run here if bit `n % 64` is set.
    backends: u64,
    least_load: f64,
    most_load: f64,
}

impl Summary {
    pub const CLOSED: Self = Self {
        cpu: Cores::ZERO,
        memory: Bytes::ZERO,
        backends: 0,
        least_load: f64::INFINITY,
        most_load: f64::NEG_INFINITY,
    };

    pub fn open(room: Usage, backends: Option<&[BackendId]>, load: f64) -> Self {
        let backends = backends.map_or(u64::MAX, |all| all.iter().fold(0, |set, b| set | bit(*b)));
        Self { cpu: room.cpu, memory: room.memory, backends, least_load: load, most_load: load }
    }

    /// No node of the range has a lower load.
    pub fn least_load(&self) -> f64 {
        self.least_load
    }

    /// No node of the range has a higher load.
    pub fn most_load(&self) -> f64 {
        self.most_load
    }

    fn join(&self, other: &Self) -> Self {
        Self {
            cpu: self.cpu.max(other.cpu),
            memory: self.memory.max(other.memory),
            backends: self.backends | other.backends,
            least_load: self.least_load.min(other.least_load),
            most_load: self.most_load.max(other.most_load),
        }
    }

    fn might_fit(&self, demand: Demand) -> bool {
        self.backends & bit(demand.backend) != 0
            && demand.reserved.cpu <= self.cpu
            && demand.reserved.memory <= self.memory
    }
}

impl Index {
    pub fn new(nodes: usize, summary: impl Fn(NodeId) -> Summary) -> Self {
        let leaves = nodes.next_power_of_two();
        let mut tree = vec![Summary::CLOSED; 2 * leaves];
        for node in 0..nodes {
            tree[leaves + node] = summary(NodeId(node as u32));
        }
        for at in (1..leaves).rev() {
            tree[at] = tree[2 * at].join(&tree[2 * at + 1]);
        }
        Self(tree)
    }

    pub fn set(&mut self, node: NodeId, mut summary: Summary) {
        let mut at = self.leaves() + node.index();
        while at > 0 && self.0[at] != summary {
            self.0[at] = summary;
            summary = summary.join(&self.0[at ^ 1]);
            at /= 2;
        }
    }

    /// Visits, in order from `first`, the nodes that might fit.
    pub fn scan<B>(
        &self,
        demand: Demand,
        first: NodeId,
        mut visit: impl FnMut(NodeId) -> ControlFlow<B>,
    ) -> Option<B> {
        let leaves = self.leaves();
        if first.index() >= leaves || !self.0[1].might_fit(demand) {
            return None;
        }
        let mut at = leaves + first.index();
        loop {
            if self.0[at].might_fit(demand) {
                if at < leaves {
                    at *= 2;
                    continue;
                }
                if let ControlFlow::Break(found) = visit(NodeId((at - leaves) as u32)) {
                    return Some(found);
                }
            }
            // The scan moves on to the largest range that begins where this one ends.
            at = (at + 1) >> (at + 1).trailing_zeros();
            if at == 1 {
                return None;
            }
        }
    }

    /// The node with the lowest `cost` among those that `fit`; among equals, the first. For a
    /// range, `cost` must give a bound that none of its nodes goes below.
    pub fn cheapest(
        &self,
        demand: Demand,
        cost: impl Fn(&Summary) -> f64,
        fits: impl Fn(NodeId) -> bool,
    ) -> Option<NodeId> {
        let leaves = self.leaves();
        let first_node = |at: usize| (at << (leaves.ilog2() - at.ilog2())) - leaves;
        let mut best = (f64::INFINITY, usize::MAX);
        // Depth first, so at most one sibling waits for each of the 20 levels.
        let (mut pending, mut depth) = ([1usize; 32], 1);
        while depth > 0 {
            depth -= 1;
            let at = pending[depth];
            let bound = (cost(&self.0[at]), first_node(at));
            if !self.0[at].might_fit(demand) || bound >= best {
                continue;
            }
            if at < leaves {
                let right_first = cost(&self.0[2 * at + 1]) < cost(&self.0[2 * at]);
                let sooner = 2 * at + usize::from(right_first);
                (pending[depth], pending[depth + 1]) = (sooner ^ 1, sooner);
                depth += 2;
            } else if fits(NodeId(bound.1 as u32)) {
                best = bound;
            }
        }
        (best.1 != usize::MAX).then_some(NodeId(best.1 as u32))
    }

    fn leaves(&self) -> usize {
        self.0.len() / 2
    }
}

fn bit(backend: BackendId) -> u64 {
    1 << (backend.0 % 64)
}
