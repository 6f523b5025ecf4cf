//! The built-in policies. The view's index does the searching, so each is a few lines.

use std::sync::Arc;

use super::{Candidates, Policy, PolicyMaker};
use crate::ids::NodeId;

/// A policy that a scenario can name.
pub struct BuiltIn {
    pub name: &'static str,
    /// Which of the nodes that fit it takes.
    pub takes: &'static str,
    make: fn(Tuning) -> Box<dyn Policy>,
}

/// The scenario's settings for the built-in policies.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    pub k: usize,
    /// The load that it is worth to have a whole image cached.
    pub affinity: f64,
}

/// The built-in policies, of which the first is the default.
pub static BUILT_IN: [BuiltIn; 7] = [
    BuiltIn {
        name: "power-of-k",
        takes: "the least loaded of k distinct random nodes",
        make: |tuning| Box::new(PowerOfK(tuning.k)),
    },
    BuiltIn {
        name: "least-loaded",
        takes: "the node with the lowest load",
        make: |_| Box::new(LeastLoaded),
    },
    BuiltIn {
        name: "best-fit",
        takes: "the node with the highest load",
        make: |_| Box::new(BestFit),
    },
    BuiltIn { name: "first-fit", takes: "the first node", make: |_| Box::new(FirstFit) },
    BuiltIn {
        name: "round-robin",
        takes: "the next node after its last choice",
        make: |_| Box::new(RoundRobin(NodeId(0))),
    },
    BuiltIn { name: "random", takes: "any node", make: |_| Box::new(PowerOfK(1)) },
    BuiltIn {
        name: "image-affinity",
        takes: "the node with the lowest load, less a bonus for the image that it has",
        make: |tuning| Box::new(ImageAffinity(tuning)),
    },
];

impl BuiltIn {
    pub fn tuned(&self, tuning: Tuning) -> PolicyMaker {
        let make = self.make;
        Arc::new(move || make(tuning))
    }
}

/// The least loaded of k distinct random nodes; among equals, the one drawn first.
struct PowerOfK(usize);

impl Policy for PowerOfK {
    fn choose(&mut self, candidates: &mut Candidates<'_>) -> Option<NodeId> {
        let mut best: Option<(NodeId, f64)> = None;
        candidates.sample(self.0, |node, load| {
            if best.is_none_or(|(_, least)| load < least) {
                best = Some((node, load));
            }
        });
        best.map(|(node, _)| node)
    }
}

struct LeastLoaded;

impl Policy for LeastLoaded {
    fn choose(&mut self, candidates: &mut Candidates<'_>) -> Option<NodeId> {
        candidates.least_loaded()
    }
}

struct BestFit;

impl Policy for BestFit {
    fn choose(&mut self, candidates: &mut Candidates<'_>) -> Option<NodeId> {
        candidates.most_loaded()
    }
}

struct FirstFit;

impl Policy for FirstFit {
    fn choose(&mut self, candidates: &mut Candidates<'_>) -> Option<NodeId> {
        candidates.first_from(NodeId(0))
    }
}

/// Takes the next node that fits. Its field is the node after its last choice.
struct RoundRobin(NodeId);

impl Policy for RoundRobin {
    fn choose(&mut self, candidates: &mut Candidates<'_>) -> Option<NodeId> {
        let node = candidates.first_from(self.0).or_else(|| candidates.first_from(NodeId(0)))?;
        self.0 = NodeId(node.0 + 1);
        Some(node)
    }
}

/// Scores k random nodes and some that have the sandbox's layers. A tie goes to the fuller cache.
struct ImageAffinity(Tuning);

impl Policy for ImageAffinity {
    fn choose(&mut self, candidates: &mut Candidates<'_>) -> Option<NodeId> {
        let mut nodes = smallvec::SmallVec::<[_; 64]>::new();
        candidates.sample(self.0.k, |node, load| nodes.push((node, load)));
        candidates.holders(|node, load| nodes.push((node, load)));
        // The least is the best, and no node scores less than it would with all of the image.
        let score = |load: f64, cached: f64| (load - self.0.affinity * cached, -cached);
        let mut best: Option<(NodeId, (f64, f64))> = None;
        for (node, load) in nodes {
            let wins = |score| best.is_none_or(|(_, best)| score < best);
            if wins(score(load, 1.0)) {
                let score = score(load, candidates.cached(node));
                best = if wins(score) { Some((node, score)) } else { best };
            }
        }
        best.map(|(node, _)| node)
    }

    fn weighs_images(&self) -> bool {
        true
    }
}
