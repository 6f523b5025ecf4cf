//! The layers that a host's store must hold, and the most disk space that they and writes take.

use std::collections::BTreeSet;

use sandtable_model::resources::Loading;
use sandtable_model::scenario::Scenario;
use sandtable_model::units::Bytes;
use sandtable_real::protocol::LayerSet;

pub struct StoreLayout {
    /// Every layer of every image.
    pub layer_sets: Vec<LayerSet>,
    store: u64,
    /// What one node may write during a run.
    growth: u64,
}

/// A file takes whole blocks.
const BLOCK: u64 = 4096;
/// An allowance for sandboxes' own writes, whose chunks are dropped once they are written.
const WRITES: u64 = 64 << 20;

impl StoreLayout {
    /// Returns `None` if the scenario needs no files.
    pub fn of(scenario: &Scenario) -> Option<Self> {
        let profiles = || scenario.all_workloads().map(|workload| &workload.resources);
        let shapes: BTreeSet<_> = profiles().flat_map(|it| it.image.iter().copied()).collect();
        let writes = if profiles().all(|it| it.writes.is_zero()) { 0 } else { WRITES };
        let mut layout = Self { layer_sets: Vec::new(), store: 0, growth: writes };
        for number in shapes {
            let shape = &scenario.store.layers[number as usize];
            let all = |bytes: Bytes| (bytes.0 + BLOCK).saturating_mul(shape.variants.into());
            // The node's `cache` is no bound: a layer that it cannot keep is on disk while used.
            let fetched =
                profiles().filter(|it| it.image.contains(&number)).map(|it| match it.loading {
                    Loading::Eager => all(shape.size),
                    Loading::OnDemand => all(shape.common),
                    Loading::Cached => 0,
                });
            layout.growth = layout.growth.saturating_add(fetched.max().unwrap_or(0));
            layout.store = layout.store.saturating_add(all(shape.size));
            let (variants, size) = (shape.variants, shape.size);
            layout.layer_sets.push(LayerSet { shape: number, variants, size });
        }
        (!layout.layer_sets.is_empty() || writes > 0).then_some(layout)
    }

    /// Returns the space needed on a machine with `nodes`, of which `populated` have their store.
    pub fn room(&self, nodes: usize, populated: usize) -> Bytes {
        Bytes(self.store.saturating_mul((nodes - populated) as u64))
            + Bytes(self.growth.saturating_mul(nodes as u64))
    }
}
