//! Loads the rows that coming events will touch into the processor's cache. Nothing here changes
//! anything but speed.

use super::Model;
use crate::ids::{NodeId, SandboxId};
use crate::lifecycle::State;
use crate::prefetch::GROUP;
use crate::world::World;

/// The rows of fewer nodes than this stay in the cache by themselves.
pub(super) const MANY_NODES: usize = 1024;

impl<S: Default> Model<S> {
    /// Prefetches for sandboxes whose events are a group away.
    #[inline(always)]
    pub(crate) fn prefetch_far(&self, ids: impl Iterator<Item = SandboxId> + Clone) {
        ids.clone().for_each(|id| self.sandboxes.prefetch_row(id));
        if self.uses_resources {
            ids.for_each(|id| self.storage.prefetch(id, false));
        }
    }

    /// Prefetches for sandboxes whose events are next, and whose own rows have therefore arrived.
    /// `of_world` gets their nodes, each with whether its sandbox may be beginning or ending.
    #[inline(always)]
    pub(crate) fn prefetch_near(
        &self,
        ids: impl Iterator<Item = SandboxId> + Clone,
        may_end: impl Fn(&S, State, u32) -> bool,
        of_world: impl Fn(NodeId, bool),
    ) {
        // A list that is written without a branch costs less than a guess for each sandbox.
        let (mut at_an_end, mut count) = ([SandboxId::default(); GROUP], 0);
        for id in ids.clone() {
            let Some((session, state, commands)) = self.sandboxes.glance(id) else { continue };
            at_an_end[count % GROUP] = id;
            let begins = (commands <= 1) & (state != State::Ready);
            count += usize::from(begins | may_end(session, state, commands));
        }
        for &id in at_an_end.iter().take(count) {
            self.prefetch_side_rows(id);
            if self.has_many_nodes {
                self.nodes.prefetch(self.sandboxes.node(id));
                of_world(self.sandboxes.node(id), true);
            }
        }
        if self.has_many_nodes {
            let known = ids.clone().filter(|id| self.sandboxes.glance(*id).is_some());
            known.for_each(|id| of_world(self.sandboxes.node(id), false));
        }
        if self.uses_resources {
            ids.for_each(|id| self.storage.prefetch(id, true));
        }
    }

    /// Prefetches the slot that the next sandbox will get.
    #[inline]
    pub(super) fn prefetch_free_slot(&self) {
        if let Some(id) = self.sandboxes.next_free() {
            self.sandboxes.prefetch_row(id);
            self.prefetch_side_rows(id);
        }
    }

    /// Prefetches the nodes that a replica will draw next, if its policy draws any.
    #[inline]
    pub(super) fn prefetch_candidates(&self, replica: u32, world: &impl World) {
        if self.has_many_nodes {
            for node in self.scheduler.prefetch_draws(replica) {
                self.nodes.prefetch(node);
                world.prefetch(node);
            }
        }
    }

    #[inline(always)]
    fn prefetch_side_rows(&self, id: SandboxId) {
        self.sandboxes.prefetch_life(id);
        if self.uses_resources {
            self.memory.prefetch(id);
            self.storage.prefetch_holding(id);
        }
    }
}
