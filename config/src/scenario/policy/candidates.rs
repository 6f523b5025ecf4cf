//! What a policy sees of one placement. It is the stable face of the model's own view.

use sandtable_model::ids::NodeId;
use sandtable_model::placement;
use sandtable_model::usage::Usage;

use super::Names;
use super::names::{Client, Group};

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
    group: &'a Group,
    held: Usage,
    capacity: Usage,
}

impl<'a> Candidates<'a> {
    /// The name of the sandbox's workload, or `pools.NAME` for a member of a pool.
    pub fn workload(&self) -> &'a str {
        &self.client().name
    }

    /// The name of the sandbox's project, if it has one.
    pub fn project(&self) -> Option<&'a str> {
        self.client().project.as_deref()
    }

    /// The number of the sandbox's group within its workload, if that has a `group`.
    pub fn group(&self) -> Option<u64> {
        self.model.sight().group()
    }

    /// The name and the variant of each layer of the sandbox's image, the top one first.
    pub fn image(&self) -> impl Iterator<Item = (&'a str, u32)> + use<'a> {
        let draw = self.model.sight().variant();
        self.client().layers.iter().map(move |(name, variants)| (&**name, draw % variants))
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
        let id = NodeId(index.try_into().ok()?);
        self.model.fits(id).then(|| self.node(id))
    }

    /// The first that fits whose index is `index` or higher.
    pub fn first_from(&mut self, index: usize) -> Option<Node<'a>> {
        let found = self.model.first_from(NodeId(index.try_into().ok()?))?;
        Some(self.node(found))
    }

    /// The one with the lowest load; among equals, the first.
    pub fn least_loaded(&mut self) -> Option<Node<'a>> {
        let found = self.model.least_loaded()?;
        Some(self.node(found))
    }

    /// The one with the highest load; among equals, the first.
    pub fn most_loaded(&mut self) -> Option<Node<'a>> {
        let found = self.model.most_loaded()?;
        Some(self.node(found))
    }

    /// `k` distinct ones at random, or all if there are fewer.
    pub fn sample(&mut self, k: usize) -> Vec<Node<'a>> {
        let mut drawn = Vec::new();
        self.model.sample(k, |node, _| drawn.push(node));
        drawn.into_iter().map(|node| self.node(node)).collect()
    }

    /// The share of the bytes that the sandbox needs of its image whose layers `node` is believed to
    /// have. 0 without an image.
    pub fn cached(&self, node: Node<'a>) -> f64 {
        self.model.cached(node.id)
    }

    /// How many sandboxes of this one's group are on `node`.
    pub fn members(&self, node: Node<'a>) -> u32 {
        self.model.sight().members(node.id)
    }

    /// The cores that commands have kept busy on `node`, as a mean over about the last 10 seconds.
    pub fn busy_cores(&self, node: Node<'a>) -> f64 {
        self.model.sight().busy_cores(node.id)
    }

    /// The same as a share of its cores.
    pub fn cpu_use(&self, node: Node<'a>) -> f64 {
        self.busy_cores(node) / node.cores()
    }

    /// The bytes that the sandboxes on `node` really hold.
    pub fn resident(&self, node: Node<'a>) -> u64 {
        self.model.sight().resident(node.id).0
    }

    /// The same as a share of its memory, which is above 1 while it swaps.
    pub fn memory_use(&self, node: Node<'a>) -> f64 {
        self.resident(node) as f64 / node.group.memory
    }

    /// A number between 0 and 1 that follows from the scenario's seed.
    pub fn random(&mut self) -> f64 {
        self.model.share()
    }

    pub(super) fn client(&self) -> &'a Client {
        &self.names.workloads[self.model.demand().workload.index()]
    }

    #[inline(always)]
    pub(super) fn node(&self, id: NodeId) -> Node<'a> {
        let (held, capacity) = self.model.fill(id);
        Node { id, group: &self.names.groups[self.model.group(id)], held, capacity }
    }
}

impl<'a> Node<'a> {
    /// Its position in the cluster, counting from 0 through the groups in the order of their names.
    pub fn index(&self) -> usize {
        self.id.index()
    }

    /// The name of its node group.
    pub fn group(&self) -> &'a str {
        &self.group.name
    }

    /// How many cores it has. It is infinite if they have no limit.
    pub fn cores(&self) -> f64 {
        self.group.cores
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
