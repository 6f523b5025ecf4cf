//! Swap: whose pages leave a node's memory when it is short, and what a command must fault back.
//!
//! Cold pages go first, since no command touches them again. Then go the working sets, beginning
//! with that of the sandbox whose latest command is oldest. A page stays out until it is touched.

use std::collections::BTreeSet;

use crate::ids::{NodeId, SandboxId};
use crate::scenario::Scenario;
use crate::slots::Slots;

pub(super) struct Swap {
    nodes: Vec<Node>,
    sandboxes: Slots<Pages>,
    /// Counts uses, to order them.
    clock: u64,
}

#[derive(Default)]
struct Node {
    capacity: u64,
    /// What the node's sandboxes hold that could be swapped, and how much of that is.
    swappable: u64,
    used: u64,
    /// The sandboxes that have such pages in memory, the next to give some up first.
    victims: BTreeSet<Victim>,
}

/// Whether a sandbox has only its working set left in memory, when it last used that, and its id.
type Victim = (bool, u64, SandboxId);

#[derive(Clone, Copy, Default)]
struct Pages {
    size: u64,
    cold: u64,
    /// How many of its bytes are in the swap, the cold ones first.
    out: u64,
    last_used: u64,
}

impl Pages {
    fn victim(self, id: SandboxId) -> Option<Victim> {
        (self.out < self.size).then_some((self.out >= self.cold, self.last_used, id))
    }
}

impl Swap {
    /// Returns `None` if no node has a swap.
    pub fn new(scenario: &Scenario) -> Option<Box<Self>> {
        scenario.has_swap().then_some(())?;
        let capacities = scenario.each_node().map(|it| it.storage.swap.unwrap_or_default().0);
        let nodes = capacities.map(|capacity| Node { capacity, ..Node::default() }).collect();
        Some(Box::new(Self { nodes, sandboxes: Slots::default(), clock: 0 }))
    }

    pub fn used(&self, node: NodeId) -> u64 {
        self.nodes[node.index()].used
    }

    /// How much more a node could put in its swap.
    pub fn room(&self, node: NodeId) -> u64 {
        let Node { capacity, swappable, used, .. } = self.nodes[node.index()];
        capacity.min(swappable).saturating_sub(used)
    }

    /// Sets how much a sandbox holds that could be swapped. A size of 0 leaves its slot clean.
    pub fn resize(&mut self, id: SandboxId, node: NodeId, size: u64, cold_share: f64) {
        self.clock += 1;
        let now = self.clock;
        self.change(id, node, |pages| Pages {
            size,
            cold: ((size as f64 * cold_share).round() as u64).min(size),
            out: pages.out.min(size),
            last_used: if pages.size == 0 { now } else { pages.last_used },
        });
    }

    /// Brings a sandbox's working set back into memory, and returns how much of it was out.
    pub fn fault_in(&mut self, id: SandboxId, node: NodeId) -> u64 {
        self.clock += 1;
        let (last_used, pages) = (self.clock, *self.sandboxes.fresh(id));
        let out = pages.out.min(pages.cold);
        self.change(id, node, |_| Pages { out, last_used, ..pages });
        pages.out - out
    }

    /// Puts so many bytes in a node's swap, which must have room for them.
    pub fn page_out(&mut self, node: NodeId, mut bytes: u64) {
        while bytes > 0
            && let Some(&(is_hot, _, id)) = self.nodes[node.index()].victims.first()
        {
            let pages = self.sandboxes[id];
            let taken = bytes.min(if is_hot { pages.size } else { pages.cold } - pages.out);
            self.change(id, node, |_| Pages { out: pages.out + taken, ..pages });
            bytes -= taken;
        }
    }

    /// Changes a sandbox's pages, which nothing else does, and updates its node.
    fn change(&mut self, id: SandboxId, node: NodeId, edit: impl FnOnce(Pages) -> Pages) {
        let (pages, node) = (self.sandboxes.fresh(id), &mut self.nodes[node.index()]);
        let (before, after) = (*pages, edit(*pages));
        *pages = after;
        node.swappable = node.swappable.saturating_sub(before.size).saturating_add(after.size);
        node.used = node.used - before.out + after.out;
        if before.victim(id) != after.victim(id) {
            before.victim(id).inspect(|victim| _ = node.victims.remove(victim));
            node.victims.extend(after.victim(id));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::platform::cluster::cluster;
    use crate::units::Bytes;

    #[test]
    fn cold_pages_go_before_any_working_set_and_then_the_one_used_longest_ago() {
        let (mut scenario, node) = (cluster(), NodeId(0));
        scenario.nodes[0].storage.swap = Some(Bytes(1000));
        let mut swap = Swap::new(&scenario).unwrap();
        let [first, second] = [0, 1].map(|slot| SandboxId { slot, generation: 0 });
        [first, second].into_iter().for_each(|id| swap.resize(id, node, 400, 0.25));
        assert_eq!(swap.fault_in(first, node), 0);
        // Each has 100 cold bytes, and the other 50 are those of the second.
        swap.page_out(node, 250);
        assert_eq!([first, second].map(|id| swap.fault_in(id, node)), [0, 50]);
        assert_eq!((swap.used(node), swap.room(node)), (200, 600));
        swap.resize(first, node, 0, 0.25);
        assert_eq!((swap.used(node), swap.room(node)), (100, 300));
    }
}
