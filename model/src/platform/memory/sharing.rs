//! The pages that the sandboxes of one snapshot share on a node. They count once there, and for as
//! long as any sandbox maps them.

use rustc_hash::FxHashMap;

use crate::ids::{NodeId, SandboxId, SnapshotId, WorkloadId};

/// The tables are only ever looked up, so their order reaches no result.
#[derive(Default)]
pub(super) struct SharedPages {
    regions: FxHashMap<(NodeId, Backing), Region>,
    mappings: FxHashMap<SandboxId, Backing>,
}

/// The snapshot that pages come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::platform) enum Backing {
    Snapshot(SnapshotId),
    /// The clean snapshot of a workload, for one variant of its image.
    Template(WorkloadId, u32),
}

#[derive(Default)]
struct Region {
    /// The sandboxes that map it, and the regions that lie on it.
    holders: u64,
    /// Its own bytes, and those of the regions below it.
    bytes: u64,
    inherited: u64,
    /// The region that the sandbox whose snapshot this is had mapped before.
    below: Option<Backing>,
}

impl SharedPages {
    /// Lets a sandbox map the first `bytes` of a snapshot. Returns how many were not resident yet.
    pub fn map(&mut self, id: SandboxId, node: NodeId, backing: Backing, bytes: u64) -> u64 {
        self.mappings.insert(id, backing);
        let region = self.regions.entry((node, backing)).or_default();
        let added = bytes.saturating_sub(region.inherited + region.bytes);
        (region.holders, region.bytes) = (region.holders + 1, region.bytes + added);
        added
    }

    /// Makes a region of `bytes` of a sandbox's own pages, on top of any that it maps already.
    pub fn extend(&mut self, id: SandboxId, node: NodeId, backing: Backing, bytes: u64) {
        let below = self.mappings.insert(id, backing);
        let size = |region: &Region| region.inherited + region.bytes;
        let inherited = below.map_or(0, |below| size(&self.regions[&(node, below)]));
        self.regions.insert((node, backing), Region { holders: 1, bytes, inherited, below });
    }

    /// Removes a sandbox's mapping, and returns how many bytes that frees.
    #[inline]
    pub fn unmap(&mut self, id: SandboxId, node: NodeId) -> u64 {
        let mut next = (!self.mappings.is_empty()).then(|| self.mappings.remove(&id)).flatten();
        let mut freed = 0;
        while let Some(key) = next.take().map(|backing| (node, backing))
            && let Some(region) = self.regions.get_mut(&key)
        {
            region.holders -= 1;
            if region.holders == 0 {
                (freed, next) = (freed + region.bytes, region.below);
                self.regions.remove(&key);
            }
        }
        freed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_count_once_on_each_node_and_outlive_the_parent_and_the_child_that_forks_again() {
        let [parent, child, grandchild, far] =
            [0, 1, 2, 3].map(|slot| SandboxId { slot, generation: 0 });
        let [first, second] = [1, 2].map(|id| Backing::Snapshot(SnapshotId(id)));
        let (here, there, mut pages) = (NodeId(0), NodeId(1), SharedPages::default());
        pages.extend(parent, here, first, 100);
        assert_eq!(pages.map(child, here, first, 100), 0);
        pages.extend(child, here, second, 30);
        assert_eq!(pages.map(grandchild, here, second, 130), 0);
        assert_eq!(pages.map(far, there, second, 130), 130);
        assert_eq!([parent, child, grandchild].map(|id| pages.unmap(id, here)), [0, 0, 130]);
        assert_eq!(pages.unmap(far, there), 130);
        assert!(pages.regions.is_empty());
    }
}
