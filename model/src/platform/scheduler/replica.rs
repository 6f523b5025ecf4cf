//! One replica of the scheduler: a policy, and what it believes about the nodes.

use std::sync::Arc;

use crate::ids::NodeId;
use crate::placement::{Candidates, Demand, Policy, Sight, Topology, View};
use crate::prefetch::prefetch;
use crate::random::{Random, Stream};
use crate::resources::Layer;
use crate::scenario::Scenario;
use crate::units::Bytes;
use crate::usage::Usage;

pub(super) struct Replica {
    policy: Box<dyn Policy>,
    view: View,
    random: Random,
    /// For each node, this replica's placements since the node was last sampled. They are what a
    /// new view still lacks, so no list of single placements is needed. Empty without an overlay.
    unsampled: Vec<Usage>,
    /// The nodes that refused since the last view.
    refused: Vec<NodeId>,
    /// How many incidents keep it down, and whether it has had no view since it came back.
    down: u32,
    is_blank: bool,
}

impl Replica {
    pub fn new(number: u32, topology: Arc<Topology>, overlay: bool, scenario: &Scenario) -> Self {
        Self {
            policy: (scenario.scheduler.policy)(),
            unsampled: vec![Usage::default(); if overlay { topology.len() } else { 0 }],
            view: View::new(topology),
            random: Random::new(Stream::named(scenario.seed, &["placement"]).child(number.into())),
            refused: Vec::new(),
            down: 0,
            is_blank: false,
        }
    }

    /// Returns a node that fits in this replica's view and is not the avoided one.
    #[inline]
    pub fn choose(
        &mut self,
        demand: Demand,
        avoided: Option<NodeId>,
        image: &[(Layer, Bytes)],
        sight: Option<&dyn Sight>,
    ) -> Option<NodeId> {
        let hidden = avoided.filter(|node| !self.view.belief(*node).full);
        hidden.inspect(|node| self.view.set_full(*node, true));
        let mut candidates =
            Candidates::new(&mut self.view, demand, &mut self.random).knowing(image, sight);
        let chosen = self.policy.choose(&mut candidates);
        hidden.inspect(|node| self.view.set_full(*node, false));
        chosen
    }

    #[inline]
    pub fn prefetch_draws(&self) -> [NodeId; 2] {
        let mut random = self.random.clone();
        std::array::from_fn(|_| {
            let node = self.view.draw(&mut random);
            self.view.prefetch(node);
            prefetch(self.unsampled.as_ptr().wrapping_add(node.index()));
            node
        })
    }

    #[inline]
    pub fn is_up(&self) -> bool {
        self.down == 0
    }

    pub fn stop(&mut self) {
        self.down += 1;
    }

    /// A replica that has not kept its view takes the cluster for empty, until its next pull.
    pub fn start(&mut self, keeps_view: bool) {
        self.down -= 1;
        if !keeps_view {
            self.forget_refusals();
            self.unsampled.fill(Usage::default());
            let nodes = (0..self.view.node_count() as u32).map(NodeId);
            nodes.for_each(|node| self.view.set_held(node, Usage::default()));
            self.is_blank = true;
        }
    }

    pub fn weighs_images(&self) -> bool {
        self.policy.weighs_images()
    }

    pub fn copy_layer(&mut self, (node, layer, has): (NodeId, Layer, bool)) {
        self.view.holders.set(node, layer, has);
    }

    pub fn view(&self) -> &View {
        &self.view
    }

    /// Adds the replica's own placement to its view, until a sample includes it.
    #[inline]
    pub fn assume(&mut self, node: NodeId, reserved: Usage, image: &[(Layer, Bytes)]) {
        if let Some(unsampled) = self.unsampled.get_mut(node.index()) {
            *unsampled = *unsampled + reserved;
            self.view.set_held(node, self.view.held(node) + reserved);
            image.iter().for_each(|(layer, _)| self.view.holders.set(node, *layer, true));
        }
    }

    pub fn refused(&mut self, node: NodeId) {
        self.view.set_full(node, true);
        self.refused.push(node);
    }

    /// Forgets the replica's placements on a node that was just sampled, since the sample has them.
    pub fn sampled(&mut self, node: NodeId) {
        if let Some(unsampled) = self.unsampled.get_mut(node.index()) {
            *unsampled = Usage::default();
        }
    }

    pub fn copy(&mut self, node: NodeId, sample: Usage) {
        let overlay = self.unsampled.get(node.index()).copied().unwrap_or_default();
        self.view.set_held(node, sample + overlay);
    }

    /// Ends a pull that copied the changed samples. A blank replica copies all the others too.
    pub fn finish_pull(&mut self, samples: &[Usage]) {
        self.forget_refusals();
        if std::mem::take(&mut self.is_blank) {
            (0..).map(NodeId).zip(samples).for_each(|(node, sample)| self.copy(node, *sample));
        }
    }

    fn forget_refusals(&mut self) {
        for node in self.refused.drain(..) {
            self.view.set_full(node, false);
        }
    }
}
