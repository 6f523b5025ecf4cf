//! What the scenario's events, and the loss of a real node, do to nodes and their sandboxes.

use super::{Deferred, Model};
use crate::api::Output;
use crate::facts::Health;
use crate::ids::{IncidentId, NodeId};
use crate::lifecycle::{Outcome, Reason, State};
use crate::scenario::incidents::{Disruption, NodeFault};
use crate::world::{Context, Effect, World};

impl<S: Default> Model<S> {
    /// Handles a node that the world has lost. The replicas learn of the loss from a refusal or
    /// from their next view.
    pub(super) fn lose_node(&mut self, node: NodeId, cx: &mut Context<'_, impl World>) {
        self.nodes.set_lost(node, true, cx.world);
        self.storage.lose(node);
        self.fail_sandboxes(&[node], Reason::NodeLost, cx);
        self.room_freed(node, cx);
        self.collect_from(node, cx);
    }

    /// Puts a node that was lost back in service, with nothing on it.
    pub(super) fn regain_node(&mut self, node: NodeId, cx: &mut Context<'_, impl World>) {
        self.wipe(&[node], Reason::NodeLost, cx);
        self.nodes.set_lost(node, false, cx.world);
        self.room_freed(node, cx);
        self.pools.reset_backoffs();
        self.deferred |= Deferred::RECONCILE_POOLS;
    }

    pub(super) fn begin_incident(&mut self, id: IncidentId, cx: &mut Context<'_, impl World>) {
        let is_down = |node| matches!(self.nodes.health(node), Health::Down | Health::Unrented);
        let Some(occurrence) = self.incidents.begin(id, self.is_stalled(), is_down, cx) else {
            self.deferred.set(Deferred::DORMANT_INCIDENTS, self.incidents.has_dormant());
            return;
        };
        self.disrupt(&occurrence.disruption, &occurrence.hit, true, cx);
        match &occurrence.disruption {
            Disruption::Vanish { workloads, millionths } => {
                let picked = self
                    .sandboxes
                    .of_workloads(workloads)
                    .into_iter()
                    .filter(|id| occurrence.picks(*millionths, self.sandboxes.label(*id)));
                picked.for_each(|id| self.outbox.push(Output::Orphaned(id)));
            }
            Disruption::Restart(_) if occurrence.length.is_none() => {
                self.disrupt(&occurrence.disruption, &occurrence.hit, false, cx);
            }
            _ => {}
        }
        self.incidents.schedule_after(&occurrence, cx);
    }

    pub(super) fn end_incident(
        &mut self,
        id: IncidentId,
        round: u32,
        cx: &mut Context<'_, impl World>,
    ) {
        let hit = self.incidents.end(id, round, cx);
        self.disrupt(&self.incidents.get(id).effect.clone(), &hit, false, cx);
        self.pools.reset_backoffs();
        self.deferred |= Deferred::RECONCILE_POOLS;
    }

    /// Whether every sandbox waits in a queue with no timeout, and the client waits for them.
    pub(super) fn is_stalled(&self) -> bool {
        !self.sandboxes.has_any_alive() && !self.expects_requests && !self.scheduler.times_out()
    }

    /// Takes all sandboxes, snapshots and cached layers from these nodes, which must be sorted.
    pub(super) fn wipe(
        &mut self,
        nodes: &[NodeId],
        reason: Reason,
        cx: &mut Context<'_, impl World>,
    ) {
        self.fail_sandboxes(nodes, reason, cx);
        for node in nodes {
            self.storage.wipe(*node, cx.world);
            cx.apply(Effect::Wipe(*node));
            self.nodes.reset_start_slots(*node);
        }
        self.report_caches(cx);
    }

    /// Begins or ends a disruption of the nodes or replicas that were `hit`.
    fn disrupt(
        &mut self,
        disruption: &Disruption,
        hit: &[u32],
        is_on: bool,
        cx: &mut Context<'_, impl World>,
    ) {
        match disruption {
            Disruption::Pause { workloads, swap } => {
                self.preempt(workloads, *swap, is_on, cx);
            }
            Disruption::Nodes(fault, _) => {
                let nodes: Vec<_> = hit.iter().copied().map(NodeId).collect();
                self.set_fault(&nodes, *fault, is_on, cx);
            }
            Disruption::Slow { .. } => {
                for (node, millionths) in self.incidents.node_speeds(hit) {
                    cx.apply(Effect::ThrottleNode(NodeId(node), millionths));
                }
            }
            Disruption::Store { .. } => {
                cx.apply(Effect::ThrottleStore(self.incidents.store_bandwidth()))
            }
            Disruption::Restart(_) if is_on => self.scheduler.stop_replicas(hit),
            Disruption::Restart(_) => {
                self.scheduler.start_replicas(hit, cx);
                self.deferred |= Deferred::DRAIN_QUEUE;
            }
            Disruption::FailCreates { .. } | Disruption::Vanish { .. } => {}
        }
    }

    /// Begins or ends a fault of these nodes, which are in order.
    fn set_fault(
        &mut self,
        nodes: &[NodeId],
        fault: NodeFault,
        is_on: bool,
        cx: &mut Context<'_, impl World>,
    ) {
        nodes.iter().for_each(|node| self.nodes.set_fault(*node, fault, is_on, cx.world));
        // Every node is updated in the views before any sandbox is placed again.
        nodes.iter().for_each(|node| _ = self.node_changed(*node, cx));
        match fault {
            NodeFault::Crash if is_on => self.wipe(nodes, Reason::NodeLost, cx),
            // The idle members of pools stop, so that others boot elsewhere.
            NodeFault::Drain if is_on => {
                for id in self.sandboxes.on_nodes(nodes) {
                    if self.sandboxes.pool_of(id).is_some() && self.state(id) == State::Ready {
                        self.terminate(id, Outcome::Completed, cx);
                    }
                }
            }
            _ => {}
        }
        nodes.iter().for_each(|node| self.collect_from(*node, cx));
        if self.scheduler.has_exact_views() {
            self.deferred |= Deferred::DRAIN_QUEUE;
        }
    }

    /// Fails the sandboxes of these nodes without a stop, and any child elsewhere that still needed
    /// one of their snapshots.
    fn fail_sandboxes(
        &mut self,
        nodes: &[NodeId],
        reason: Reason,
        cx: &mut Context<'_, impl World>,
    ) {
        if nodes.iter().any(|node| self.nodes.held(*node).sandboxes > 0) {
            for id in self.sandboxes.on_nodes(nodes) {
                self.destroy(id, reason.outcome(), cx);
            }
        }
        let mut children = self.snapshots.lose(nodes, reason);
        // The last child ends first, so that no child is given the room that an earlier one frees.
        children.sort_by_key(|id| std::cmp::Reverse(self.sandboxes.label(*id)));
        children.into_iter().for_each(|id| self.terminate(id, reason.outcome(), cx));
    }

    /// Takes the completions and the answers that a node owes, if its health now lets it give them.
    fn collect_from(&mut self, node: NodeId, cx: &mut Context<'_, impl World>) {
        self.nodes.take_withheld(node, cx.now).into_iter().for_each(|it| self.defer_completion(it));
        if !self.nodes.is_silent(node) {
            let unanswered = self.scheduler.node_answers(node);
            self.place_again(unanswered, cx);
        }
    }
}
