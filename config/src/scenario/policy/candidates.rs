//! What a policy sees of one placement. It is the stable face of the model's own view.

use sandtable_model::ids::NodeId;
use sandtable_model::placement;
use sandtable_model::usage::Usage;

use super::Names;

/// One sandbox, and the nodes that fit it in the replica's view, which may be out of date.
pub struct Candidates<'a> {
    pub(super) model: placement::Candidates<'a>,
    pub(super) names: &'a Names,
}

/// A node that fits, as the replica believes it to be. It cannot outlive its placement: to come
/// back to a node, keep its [`index`](Node::index).
#[derive(Clone, Copy, Debug)]
pub struct Node<'a> {
    pub(super) id: NodeId,
    group: &'a str,
    held: Usage,
    capacity: Usage,
}

impl<'a> Candidates<'a> {
    /// The name of the sandbox's workload, or `pools.NAME` for a member of a pool.
    pub fn workload(&self) -> &'a str {
        &self.names.workloads[self.model.demand().workload.index()]
    }

    /// The cores that the sandbox reserves.
    pub fn cpu(&self) -> f64 {
        self.model.demand().reserved.cpu.count()
    }

    /// The bytes that the sandbox reserves.
    pub fn memory(&self) -> u64 {
        self.model.demand().reserved.memory.0
    }

    /// Every node that fits, in order. Its cost grows with the cluster, unlike that of the other
    /// searches.
    pub fn all(&mut self) -> impl Iterator<Item = Node<'a>> {
        let mut next = 0;
        std::iter::from_fn(move || {
            let node = self.get(next).or_else(|| self.first_from(next))?;
            next = node.index() + 1;
            Some(node)
        })
    }

    /// The node with this [`index`](Node::index), if it fits.
    pub fn get(&self, index: usize) -> Option<Node<'a>> {
        self.node(NodeId(index.try_into().ok()?))
    }

    /// The first that fits whose index is `index` or higher.
    pub fn first_from(&mut self, index: usize) -> Option<Node<'a>> {
        let found = self.model.first_from(NodeId(index.try_into().ok()?))?;
        self.node(found)
    }

    /// The one with the lowest load; among equals, the first.
    pub fn least_loaded(&mut self) -> Option<Node<'a>> {
        let found = self.model.least_loaded()?;
        self.node(found)
    }

    /// The one with the highest load; among equals, the first.
    pub fn most_loaded(&mut self) -> Option<Node<'a>> {
        let found = self.model.most_loaded()?;
        self.node(found)
    }

    /// `k` distinct ones at random, or all if there are fewer.
    pub fn sample(&mut self, k: usize) -> Vec<Node<'a>> {
        let mut drawn = Vec::new();
        self.model.sample(k, |node, _| drawn.push(node));
        drawn.into_iter().filter_map(|node| self.node(node)).collect()
    }

    /// The share of the bytes that the sandbox needs of its image whose layers `node` is believed to
    /// have. 0 without an image.
    pub fn cached(&self, node: Node<'a>) -> f64 {
        self.model.cached(node.id)
    }

    /// A number between 0 and 1 that follows from the scenario's seed.
    pub fn random(&mut self) -> f64 {
        self.model.share()
    }

    fn node(&self, id: NodeId) -> Option<Node<'a>> {
        let held = self.model.held(id)?;
        let (group, capacity) = self.model.group(id);
        Some(Node { id, group: &self.names.groups[group], held, capacity })
    }
}

impl<'a> Node<'a> {
    /// Its position in the cluster, counting from 0 through the groups in the order of their names.
    pub fn index(&self) -> usize {
        self.id.index()
    }

    /// The name of its node group.
    pub fn group(&self) -> &'a str {
        self.group
    }

    /// The largest share that is taken of its CPU, its memory or its `max_sandboxes`, before the new
    /// sandbox.
    pub fn load(&self) -> f64 {
        self.held.load(self.capacity)
    }

    /// How many sandboxes it holds.
    pub fn sandboxes(&self) -> u64 {
        self.held.sandboxes
    }

    /// The cores that may still be reserved on it, overcommit included.
    pub fn free_cpu(&self) -> f64 {
        (self.capacity.cpu - self.held.cpu).count()
    }

    /// The bytes that may still be reserved on it, overcommit included. Vast if it has no limit.
    pub fn free_memory(&self) -> u64 {
        (self.capacity.memory - self.held.memory).0
    }
}
