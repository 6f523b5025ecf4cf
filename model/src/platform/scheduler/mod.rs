//! The scheduler: replicas that choose nodes from their own views, and the queue that they share.
//!
//! [`Nodes`](super::nodes::Nodes) holds what the nodes really use. The replicas see a copy that may
//! be stale, and nobody tells them that a node has crashed or is cut off. A placement on such a
//! node waits until they have heard of that, until the node is back, or for `placement_timeout`.

mod intake;
mod queue;
mod replica;
mod watcher;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use crate::ids::{Label, NodeId, SandboxId};
use crate::placement::{Demand, Sight, Topology, View};
use crate::resources::Layer;
use crate::scenario::{Scenario, WhenFull};
use crate::slots::Slots;
use crate::units::{Bytes, Span, Time};
use crate::usage::Usage;
use crate::world::{Context, SandboxTimer, Timer, World};
use intake::Intake;
pub(super) use queue::{LineId, Queue};
use replica::Replica;
use watcher::Watcher;

pub(super) struct Scheduler {
    topology: Arc<Topology>,
    watcher: Watcher,
    replicas: Vec<Replica>,
    next_replica: u32,
    replica_of: Slots<u32>,
    intake: Option<Box<Intake>>,
    queue: Queue,
    when_full: WhenFull,
    queue_timeout: Option<Span>,
    /// When the earliest timer for `queue_timeout` comes. One timer serves the whole queue.
    queue_timer: Option<Time>,
    placement_timeout: Option<Span>,
    /// For each node, the placements that it has not answered: when each was made, and by which replica.
    unanswered: BTreeMap<NodeId, VecDeque<(Time, u32, SandboxId)>>,
    /// Which nodes the replicas believe out of service, and how many of each group are in service.
    is_out: Vec<bool>,
    in_service: Vec<u32>,
    /// Whether the policy looks at the nodes' caches, and the image of the sandbox that is being placed.
    weighs_images: bool,
    image: Vec<(Layer, Bytes)>,
}

impl Scheduler {
    pub fn new(scenario: &Scenario) -> Self {
        let settings = &scenario.scheduler;
        let topology = Arc::new(Topology::new(&scenario.nodes));
        let watcher = Watcher::new(scenario);
        let overlay = settings.overlay && !watcher.is_exact();
        let replica = |number| Replica::new(number, topology.clone(), overlay, scenario);
        let replicas: Vec<_> = (0..settings.replicas).map(replica).collect();
        let mut scheduler = Self {
            intake: settings.decision.map(|it| Box::new(Intake::new(it, settings.replicas))),
            weighs_images: !scenario.store.layers.is_empty() && replicas[0].weighs_images(),
            image: Vec::new(),
            is_out: vec![false; topology.len()],
            in_service: scenario.nodes.iter().map(|group| group.count).collect(),
            replicas,
            topology,
            watcher,
            next_replica: 0,
            replica_of: Slots::default(),
            queue: Queue::new(scenario),
            when_full: settings.when_full,
            queue_timeout: settings.queue_timeout,
            queue_timer: None,
            placement_timeout: settings.placement_timeout,
            unanswered: BTreeMap::new(),
        };
        for (group, nodes) in scenario.groups().filter(|(group, _)| group.is_elastic()) {
            for node in nodes.skip(group.count_at_start() as usize).map(NodeId) {
                scheduler.watcher.know_absent(node);
                scheduler.publish(node, Usage::UNLIMITED);
            }
        }
        scheduler
    }

    #[inline]
    pub fn takes_time(&self) -> bool {
        self.intake.is_some()
    }

    /// Has a new sandbox wait for a replica's decision. A pool's member never times out.
    #[inline(never)]
    pub fn ask(
        &mut self,
        (id, label): (SandboxId, Label),
        is_member: bool,
        cx: &mut Context<'_, impl World>,
    ) {
        self.intake.iter_mut().for_each(|intake| intake.push(id, label, cx.now));
        if let Some(timeout) = self.queue_timeout.filter(|_| !is_member) {
            cx.set_timer(cx.now + timeout, Timer::Sandbox(SandboxTimer::DecisionTimeout, id));
        }
        self.deal(cx);
    }

    /// Ends a replica's decision, and returns the sandbox that it is to place now, if that is still
    /// wanted. [`Self::deal`] must follow.
    pub fn decide(&mut self, replica: u32, world: &mut impl World) -> Option<SandboxId> {
        let id = self.intake.as_mut()?.finish(replica, world)?;
        self.replica_of[id] = replica;
        Some(id)
    }

    /// Lets the idle replicas begin their next decisions.
    pub fn deal(&mut self, cx: &mut Context<'_, impl World>) {
        let is_up = |replica: u32| self.replicas[replica as usize].is_up();
        self.intake.iter_mut().for_each(|intake| intake.deal(is_up, cx));
    }

    /// Whether a sandbox waits for a replica to begin on it. From then on it cannot time out before
    /// the decision, or an overloaded scheduler would spend all its time on requests about to expire.
    pub fn awaits_replica(&self, id: SandboxId) -> bool {
        self.intake.as_ref().is_some_and(|intake| intake.is_in_line(id))
    }

    pub fn has_undecided(&self) -> bool {
        self.intake.as_ref().is_some_and(|intake| !intake.is_empty())
    }

    /// Reports that a sandbox has ended before it had a node.
    pub fn withdraw(&mut self, id: SandboxId) {
        self.intake.iter_mut().for_each(|intake| intake.withdraw(id));
    }

    /// Whether the replicas see every change at once.
    #[inline]
    pub fn has_exact_views(&self) -> bool {
        self.watcher.is_exact()
    }

    pub fn queues_when_full(&self) -> bool {
        self.when_full == WhenFull::Queue
    }

    pub fn times_out(&self) -> bool {
        self.queue_timeout.is_some()
    }

    #[inline]
    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    #[inline]
    pub fn queue_mut(&mut self) -> &mut Queue {
        &mut self.queue
    }

    /// Deals a new sandbox to the next replica in turn.
    #[inline]
    pub fn assign(&mut self, id: SandboxId) {
        let next = self.next_replica + 1;
        let next = if next as usize == self.replicas.len() { 0 } else { next };
        *self.replica_of.fresh(id) = std::mem::replace(&mut self.next_replica, next);
    }

    /// The sandbox's own replica, or else the next that is up.
    #[inline]
    pub fn replica_for(&self, id: SandboxId) -> Option<u32> {
        let own = self.replica_of[id];
        (own..self.replicas.len() as u32)
            .chain(0..own)
            .find(|at| self.replicas[*at as usize].is_up())
    }

    /// Whether some node but the avoided one would fit a sandbox if it were empty.
    #[inline]
    pub fn could_ever_hold(&self, demand: Demand, avoided: Option<NodeId>) -> bool {
        self.topology.could_hold(demand, avoided, |_, group| group.count)
    }

    /// Whether an empty node that the replicas believe in service, and is not avoided, would fit.
    pub fn could_now_hold(&self, demand: Demand, avoided: Option<NodeId>) -> bool {
        let avoided = avoided.filter(|node| !self.is_out[node.index()]);
        self.topology.could_hold(demand, avoided, |number, _| self.in_service[number])
    }

    pub fn has_nodes_in_service(&self) -> bool {
        self.in_service.iter().any(|count| *count > 0)
    }

    /// Stores the layers of the next sandbox to place, if the policy looks at caches.
    #[inline]
    pub fn set_image<I: Iterator<Item = (Layer, Bytes)>>(&mut self, layers: impl FnOnce() -> I) {
        if self.weighs_images {
            self.image.splice(.., layers());
        }
    }

    /// Returns the node that a replica's policy picks among those that fit in its view.
    #[inline]
    pub fn choose(
        &mut self,
        replica: u32,
        demand: Demand,
        avoided: Option<NodeId>,
        sight: Option<&dyn Sight>,
    ) -> Option<NodeId> {
        self.replicas[replica as usize].choose(demand, avoided, &self.image, sight)
    }

    /// Prefetches a replica's beliefs of the nodes that it will draw next, and returns those nodes.
    #[inline]
    pub fn prefetch_draws(&self, replica: u32) -> [NodeId; 2] {
        self.replicas[replica as usize].prefetch_draws()
    }

    pub fn view(&self, replica: u32) -> &View {
        self.replicas[replica as usize].view()
    }

    #[inline]
    pub fn admitted(&mut self, replica: u32, node: NodeId, reserved: Usage) {
        self.replicas[replica as usize].assume(node, reserved, &self.image);
    }

    pub fn refused(&mut self, replica: u32, node: NodeId, cx: &mut Context<'_, impl World>) {
        self.intake.iter_mut().for_each(|intake| _ = intake.charge(replica, cx.now));
        self.replicas[replica as usize].refused(node);
        self.watcher.ask_for_pull(cx);
    }

    /// Notes that a replica has placed a sandbox on a node that does not answer.
    pub fn await_answer(
        &mut self,
        (replica, id): (u32, SandboxId),
        (node, reserved): (NodeId, Usage),
        cx: &mut Context<'_, impl World>,
    ) {
        self.replicas[replica as usize].assume(node, reserved, &[]);
        self.unanswered.entry(node).or_default().push_back((cx.now, replica, id));
        if let Some(timeout) = self.placement_timeout {
            cx.set_timer(cx.now + timeout, Timer::PlacementTimeout(node));
        }
    }

    /// Gives up on the placements that a node has left unanswered for too long, and returns them.
    pub fn time_out_placements(
        &mut self,
        node: NodeId,
        cx: &mut Context<'_, impl World>,
    ) -> Vec<SandboxId> {
        let (Some(timeout), Some(waiting)) =
            (self.placement_timeout, self.unanswered.get_mut(&node))
        else {
            return Vec::new();
        };
        self.watcher.ask_for_pull(cx);
        let late = waiting.drain(..waiting.partition_point(|(at, ..)| *at + timeout <= cx.now));
        let late = late.inspect(|(_, replica, _)| self.replicas[*replica as usize].refused(node));
        late.map(|(.., id)| id).collect()
    }

    pub fn awaits_answer(&self, node: NodeId) -> bool {
        self.unanswered.get(&node).is_some_and(|waiting| !waiting.is_empty())
    }

    /// Returns the placements that waited for a node which answers again.
    pub fn node_answers(&mut self, node: NodeId) -> Vec<SandboxId> {
        self.unanswered.remove(&node).into_iter().flatten().map(|(.., id)| id).collect()
    }

    /// Reports a change to a node. `sample` is what a probe would find there now.
    #[inline]
    pub fn node_changed(&mut self, node: NodeId, sample: Usage, cx: &mut Context<'_, impl World>) {
        if self.watcher.is_exact() {
            self.publish(node, sample);
        } else {
            self.watcher.changed(node, cx);
        }
    }

    /// Reports that a layer entered a node's cache or left it.
    #[inline]
    pub fn layer_changed(
        &mut self,
        change: (NodeId, Layer, bool),
        cx: &mut Context<'_, impl World>,
    ) {
        match (self.weighs_images, self.watcher.is_exact()) {
            (false, _) => {}
            (true, true) => self.replicas.iter_mut().for_each(|it| it.copy_layer(change)),
            (true, false) => self.watcher.layer_changed(change, cx),
        }
    }

    /// Has the watcher sample each changed node. `sample` returns `None` for a silent node.
    pub fn probe(
        &mut self,
        sample: impl Fn(NodeId) -> Option<Usage>,
        cx: &mut Context<'_, impl World>,
    ) {
        let Self { watcher, replicas, .. } = self;
        let sampled = |node| replicas.iter_mut().for_each(|replica| replica.sampled(node));
        watcher.probe(sample, sampled, cx);
    }

    /// Copies the watcher's samples to the replicas. Returns the placements that waited for a node
    /// which the replicas now believe dead.
    pub fn pull(&mut self) -> Vec<SandboxId> {
        for node in self.watcher.pull() {
            self.publish(node, self.watcher.sample(node));
        }
        let Self { watcher, replicas, unanswered, .. } = self;
        for change in watcher.pull_layers() {
            replicas.iter_mut().for_each(|replica| replica.copy_layer(change));
        }
        replicas.iter_mut().for_each(|replica| replica.finish_pull(watcher.samples()));
        let mut given_up = Vec::new();
        unanswered.retain(|node, waiting| {
            if watcher.sample(*node) == Usage::UNLIMITED {
                given_up.extend(waiting.drain(..).map(|(.., id)| id));
            }
            !waiting.is_empty()
        });
        given_up
    }

    pub fn stop_replicas(&mut self, replicas: &[u32]) {
        replicas.iter().for_each(|replica| self.replicas[*replica as usize].stop());
    }

    /// Brings replicas back. They come back with a blank view, unless views are exact.
    pub fn start_replicas(&mut self, replicas: &[u32], cx: &mut Context<'_, impl World>) {
        let keeps_view = self.watcher.is_exact();
        replicas.iter().for_each(|replica| self.replicas[*replica as usize].start(keeps_view));
        self.deal(cx);
        self.watcher.ask_for_pull(cx);
    }

    /// The sandbox that has been queued for its `queue_timeout`, if any has.
    pub fn timed_out(&mut self, now: Time) -> Option<SandboxId> {
        self.queue_timer.take_if(|at| *at <= now);
        let ((arrival, id), timeout) = self.queue.oldest().zip(self.queue_timeout)?;
        (arrival + timeout <= now).then_some(id)
    }

    /// Makes sure that a timer comes no later than the queue's earliest deadline.
    pub fn arm_queue_timeout(&mut self, cx: &mut Context<'_, impl World>) {
        if let Some(((arrival, _), timeout)) = self.queue.oldest().zip(self.queue_timeout)
            && self.queue_timer.is_none_or(|at| arrival + timeout < at)
        {
            let at = *self.queue_timer.insert(arrival + timeout);
            cx.set_timer(at.max(cx.now), Timer::QueueTimeout);
        }
    }

    /// Gives every replica a node's sample.
    #[inline]
    fn publish(&mut self, node: NodeId, sample: Usage) {
        self.replicas.iter_mut().for_each(|replica| replica.copy(node, sample));
        if (sample == Usage::UNLIMITED) != self.is_out[node.index()] {
            self.change_service(node);
        }
    }

    #[cold]
    fn change_service(&mut self, node: NodeId) {
        let count = &mut self.in_service[self.topology.group_number(node)];
        self.is_out[node.index()] ^= true;
        if self.is_out[node.index()] {
            *count -= 1;
        } else {
            *count += 1;
            // Only a group's first node can make a sandbox schedulable, or its second for a child
            // that avoids the first. No replica places on the cloud.
            if *count <= 2 && !self.topology.group(node).is_rented {
                self.queue.restore_unschedulable();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::platform::cluster::{seconds, troubled_cluster};

    #[test]
    fn each_placement_on_a_silent_node_waits_for_its_own_timeout() {
        let mut scenario = troubled_cluster();
        scenario.scheduler.placement_timeout = Some(seconds(10));
        let (mut scheduler, mut effects, node) = (Scheduler::new(&scenario), vec![], NodeId(0));
        let [early, late] = [0, 1].map(|slot| SandboxId { slot, generation: 0 });
        for (second, id) in [(0, early), (5, late)] {
            let cx = &mut Context::at(second, &mut effects);
            scheduler.await_answer((0, id), (node, Usage::default()), cx);
        }
        assert_eq!(
            scheduler.time_out_placements(node, &mut Context::at(10, &mut effects)),
            [early]
        );
        assert_eq!(scheduler.node_answers(node), [late]);
        assert!(!scheduler.awaits_answer(node));
    }
}
