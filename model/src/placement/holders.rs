//! Which nodes a replica believes to have each layer.

use rustc_hash::FxHashMap;

use crate::ids::NodeId;
use crate::resources::Layer;

/// Each layer's nodes, sorted. The table is only ever looked up, so its order reaches no result.
#[derive(Default)]
pub struct Holders(FxHashMap<Layer, Vec<NodeId>>);

impl Holders {
    pub fn set(&mut self, node: NodeId, layer: Layer, has: bool) {
        let nodes = self.0.entry(layer).or_default();
        match (nodes.binary_search(&node), has) {
            (Err(at), true) => nodes.insert(at, node),
            (Ok(at), false) => _ = nodes.remove(at),
            _ => {}
        }
        if nodes.is_empty() {
            self.0.remove(&layer);
        }
    }

    pub fn has(&self, node: NodeId, layer: Layer) -> bool {
        self.of(layer).binary_search(&node).is_ok()
    }

    /// Iterates over a layer's nodes in order from `first`, wrapping around.
    pub fn starting_at(&self, first: NodeId, layer: Layer) -> impl Iterator<Item = NodeId> {
        let nodes = self.of(layer);
        let (before, from) = nodes.split_at(nodes.partition_point(|node| *node < first));
        from.iter().chain(before).copied()
    }

    fn of(&self, layer: Layer) -> &[NodeId] {
        self.0.get(&layer).map_or(&[], Vec::as_slice)
    }
}
