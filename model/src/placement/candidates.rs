//! The questions that a policy may ask about one placement.

use std::ops::ControlFlow;

use super::index::Summary;
use super::{Demand, Sight, View};
use crate::ids::NodeId;
use crate::random::Random;
use crate::resources::Layer;
use crate::units::Bytes;
use crate::usage::Usage;

/// The nodes as a replica sees them, for one sandbox. Every search returns only nodes that fit.
pub struct Candidates<'a> {
    view: &'a mut View,
    demand: Demand,
    random: &'a mut Random,
    /// The sandbox's layers, each with the bytes that it needs of it.
    image: &'a [(Layer, Bytes)],
    sight: Option<&'a dyn Sight>,
}

/// How many blind draws are made for each node wanted, before the nodes that fit are listed.
const DRAWS_PER_NODE: usize = 24;
/// A base layer is soon on every node, and a placement must not cost as much as the cluster is large.
const HOLDERS_PER_LAYER: usize = 16;

impl<'a> Candidates<'a> {
    pub fn new(view: &'a mut View, demand: Demand, random: &'a mut Random) -> Self {
        view.sampled.clear();
        Self { view, demand, random, image: &[], sight: None }
    }

    pub fn knowing(self, image: &'a [(Layer, Bytes)], sight: Option<&'a dyn Sight>) -> Self {
        Self { image, sight, ..self }
    }

    /// Borrows the same candidates for a shorter lifetime.
    pub fn reborrow(&mut self) -> Candidates<'_> {
        Candidates {
            view: self.view,
            demand: self.demand,
            random: self.random,
            image: self.image,
            sight: self.sight,
        }
    }

    pub fn demand(&self) -> Demand {
        self.demand
    }

    /// Panics unless the policy [reads it](super::Policy::reads_telemetry).
    pub fn sight(&self) -> &'a dyn Sight {
        self.sight.expect("the policy reads telemetry")
    }

    /// Goes through all nodes that fit, in order and without the index.
    pub fn all(&self) -> impl Iterator<Item = NodeId> {
        let beliefs = &self.view.beliefs;
        (0..beliefs.len() as u32).map(NodeId).filter(|node| beliefs.fits(*node, self.demand))
    }

    /// What any node is believed to hold, and what it may.
    #[inline]
    pub fn fill(&self, node: NodeId) -> (Usage, Usage) {
        (self.view.held(node), self.view.beliefs.topology.group(node).capacity)
    }

    /// Whether there is such a node, and it fits.
    pub fn fits(&self, node: NodeId) -> bool {
        node.index() < self.view.beliefs.len() && self.view.beliefs.fits(node, self.demand)
    }

    /// The position of a node's group in the scenario.
    #[inline]
    pub fn group(&self, node: NodeId) -> usize {
        self.view.beliefs.topology.group_number(node)
    }

    /// Returns a uniform draw between 0 and 1 from the replica's own stream.
    pub fn share(&mut self) -> f64 {
        self.random.draw().share()
    }

    /// Returns the first node that fits, at or after `node`.
    pub fn first_from(&mut self, node: NodeId) -> Option<NodeId> {
        let demand = self.demand;
        let (index, beliefs) = self.view.indexed(demand);
        index.scan(demand, node, |node| match beliefs.fits(node, demand) {
            true => ControlFlow::Break(node),
            false => ControlFlow::Continue(()),
        })
    }

    /// Returns the fitting node with the lowest load, and the first among equals.
    pub fn least_loaded(&mut self) -> Option<NodeId> {
        self.cheapest(Summary::least_load)
    }

    /// Returns the fitting node with the highest load, and the first among equals.
    pub fn most_loaded(&mut self) -> Option<NodeId> {
        self.cheapest(|range| -range.most_load())
    }

    /// Visits `k` distinct fitting nodes at random, or all if there are fewer, each with its load.
    pub fn sample(&mut self, k: usize, mut visit: impl FnMut(NodeId, f64)) {
        let Self { view, demand, random, .. } = self;
        let nodes = view.beliefs.len();
        let draws = if k < nodes { (k * DRAWS_PER_NODE).min(2 * nodes) } else { 0 };
        for _ in 0..draws {
            let node = view.draw(random);
            if view.beliefs.fits(node, *demand) && view.drawn.insert(node) {
                visit(node, view.beliefs.load(node));
                if view.drawn.len() == k {
                    break;
                }
            }
        }
        if view.drawn.len() < k {
            let mut undrawn = std::mem::take(&mut view.undrawn);
            let (index, beliefs) = view.indexed(*demand);
            index.scan::<()>(*demand, NodeId(0), |node| {
                undrawn.extend(beliefs.fits(node, *demand).then_some(node));
                ControlFlow::Continue(())
            });
            undrawn.retain(|node| !view.drawn.contains(*node));
            for _ in 0..undrawn.len().min(k - view.drawn.len()) {
                let node = undrawn.swap_remove(random.draw().below(undrawn.len()));
                view.drawn.insert(node);
                visit(node, view.beliefs.load(node));
            }
            undrawn.clear();
            view.undrawn = undrawn;
        }
        view.sampled.extend(view.drawn.drain());
    }

    /// The share of the bytes that the sandbox needs whose layers a node is believed to have.
    pub fn cached(&self, node: NodeId) -> f64 {
        let (mut has, mut needs) = (0.0, 0.0);
        for (layer, bytes) in self.image {
            needs += bytes.0 as f64;
            has += if self.view.holders.has(node, *layer) { bytes.0 as f64 } else { 0.0 };
        }
        if needs > 0.0 { has / needs } else { 0.0 }
    }

    /// Visits some of the nodes that have a layer of the sandbox, each with its load, and some twice.
    pub fn holders(&mut self, mut visit: impl FnMut(NodeId, f64)) {
        let View { holders, beliefs, sampled, .. } = &mut *self.view;
        for (layer, _) in self.image {
            let first = NodeId(self.random.draw().below(beliefs.len()) as u32);
            let some = holders.starting_at(first, *layer).take(HOLDERS_PER_LAYER);
            for node in some.filter(|node| beliefs.fits(*node, self.demand)) {
                sampled.push(node);
                visit(node, beliefs.load(node));
            }
        }
    }

    fn cheapest(&mut self, cost: impl Fn(&Summary) -> f64) -> Option<NodeId> {
        let demand = self.demand;
        let (index, beliefs) = self.view.indexed(demand);
        index.cheapest(demand, cost, |node| beliefs.fits(node, demand))
    }
}
