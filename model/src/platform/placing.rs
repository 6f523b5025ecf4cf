//! From a request to a node: the replicas take turns, and what fits nowhere waits in the queue.

use std::collections::VecDeque;
use std::sync::Arc;

use super::queue::Queue;
use super::replica::Replica;
use super::watcher::Watcher;
use super::{Platform, Slots};
use crate::edge::{SandboxId, Timer, TimerKind, World};
use crate::facts::{Fact, Sight};
use crate::lifecycle::{Reason, State};
use crate::model::Turn;
use crate::placement::{Demand, Topology};
use crate::resources::Layer;
use crate::scenario::{BackendId, NodeId, Scenario, WhenFull};
use crate::units::{Bytes, Span, Time};

pub(super) struct Scheduler {
    pub topology: Arc<Topology>,
    pub watcher: Watcher,
    pub replicas: Vec<Replica>,
    next_replica: u32,
    replica_of: Slots<u32>,
    /// For each workload and each pool.
    backends: Vec<BackendId>,
    when_full: WhenFull,
    pub queue: Queue,
    /// Whether the head of a line is to try again, once the event is over.
    pub has_moved: bool,
    queue_timeout: Option<Span>,
    pub placement_timeout: Option<Span>,
    /// A newcomer's deadline is the latest of all, so one timer serves the whole queue.
    timeout_is_set: bool,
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
        Self {
            weighs_images: !scenario.store.layers.is_empty() && replicas[0].weighs_images(),
            image: Vec::new(),
            replicas,
            topology,
            watcher,
            next_replica: 0,
            replica_of: Slots::default(),
            backends: scenario.all_workloads().map(|workload| workload.backend).collect(),
            when_full: settings.when_full,
            queue: Queue::new(scenario),
            queue_timeout: settings.queue_timeout,
            timeout_is_set: false,
            has_moved: false,
            placement_timeout: settings.placement_timeout,
        }
    }

    pub fn is_exact(&self) -> bool {
        self.watcher.is_exact()
    }

    /// This replica, or else the next that is up.
    #[inline]
    fn stand_in(&self, number: u32) -> Option<u32> {
        (number..self.replicas.len() as u32)
            .chain(0..number)
            .find(|at| self.replicas[*at as usize].down == 0)
    }
}

impl<S: Default> Platform<S> {
    pub fn probe(&mut self, turn: &mut Turn<'_, impl World>) {
        let Scheduler { watcher, replicas, .. } = &mut self.scheduler;
        let sample = |node| {
            (!self.nodes.is_silent(node)).then(|| {
                replicas.iter_mut().for_each(|replica| replica.sampled(node));
                self.nodes.sample(node)
            })
        };
        watcher.probe(sample, turn.world);
    }

    pub fn pull(&mut self, turn: &mut Turn<'_, impl World>) {
        let Scheduler { watcher, replicas, .. } = &mut self.scheduler;
        for (node, sample) in watcher.pull() {
            replicas.iter_mut().for_each(|replica| replica.copy(node, sample));
        }
        for (node, layer, has) in watcher.pull_layers() {
            replicas.iter_mut().for_each(|replica| replica.copy_layer(node, layer, has));
        }
        replicas.iter_mut().for_each(Replica::forget_refusals);
        if !self.is_plain {
            self.learn_of_silence(turn);
        }
        self.drain_queue(turn);
    }

    pub fn time_out_queue(&mut self, turn: &mut Turn<'_, impl World>) {
        self.scheduler.timeout_is_set = false;
        while let Some((deadline, head)) = self.queue_deadline()
            && deadline <= turn.now
        {
            self.reject(head, Reason::QueueTimeout, turn);
            self.leave_line(head);
            // The next in line may be smaller.
            self.drain_queue(turn);
        }
        self.set_queue_timeout(turn);
    }

    /// Places, queues or rejects a sandbox that has just arrived.
    pub(super) fn schedule(&mut self, id: SandboxId, turn: &mut Turn<'_, impl World>) {
        let replica = self.scheduler.next_replica;
        self.scheduler.next_replica = (replica + 1) % self.scheduler.replicas.len() as u32;
        *self.scheduler.replica_of.fresh(id) = replica;
        let refusal = if self.is_plain {
            (!self.scheduler.topology.could_hold(self.demand(id), None)).then_some(Reason::TooLarge)
        } else {
            self.vet(id, turn.now)
        };
        if let Some(reason) = refusal {
            return self.reject(id, reason, turn);
        }
        let is_first = self.line(id).is_empty();
        let is_placed = !self.is_plain
            && (self.place_beside_parent(id, turn) || !is_first && self.spill(id, true, turn))
            || is_first && self.place(id, turn);
        if !is_placed && self.may_wait(id, turn) {
            let ahead = self.line(id).len() as u64;
            if !self.is_member(id) {
                turn.world.note(Fact::Queued { sandbox: self.sandboxes.subject(id), ahead });
            }
            self.line(id).push_back(id);
            self.set_queue_timeout(turn);
        }
    }

    /// Places again those whose node never answered. They have waited longest, so none is queued behind others.
    pub(super) fn schedule_again(
        &mut self,
        mut ids: Vec<SandboxId>,
        turn: &mut Turn<'_, impl World>,
    ) {
        ids.retain(|&id| {
            self.state(id) == State::Queued && !self.place(id, turn) && self.may_wait(id, turn)
        });
        for id in ids {
            let (line, since) = (
                self.scheduler.queue.number(self.sandboxes[id].workload),
                self.sandboxes[id].since,
            );
            let is_older = |other: &&SandboxId| {
                self.state(**other) != State::Queued || self.sandboxes[**other].since <= since
            };
            let ahead = self.scheduler.queue.lines[line].iter().take_while(is_older).count();
            self.scheduler.queue.lines[line].insert(ahead, id);
            self.scheduler.timeout_is_set &= ahead > 0;
        }
        self.set_queue_timeout(turn);
    }

    /// A sandbox that was queued has ended. If it is not its line's head, it is passed over later.
    pub(super) fn leave_line(&mut self, id: SandboxId) {
        if self.line(id).front() == Some(&id) {
            self.advance(self.scheduler.queue.number(self.sandboxes[id].workload));
            self.scheduler.has_moved = !self.is_plain;
        }
    }

    pub(super) fn room_changed(&mut self, node: NodeId, turn: &mut Turn<'_, impl World>) {
        self.node_changed(node, turn);
        if self.is_plain && self.scheduler.is_exact() {
            self.drain_queue(turn);
        } else if !self.is_plain {
            self.scheduler.has_moved |= self.watch_rental(node, turn) || self.scheduler.is_exact();
        }
    }

    /// Puts a sandbox on a node that has admitted it.
    #[inline]
    pub(super) fn seat_on(&mut self, id: SandboxId, node: NodeId, turn: &mut Turn<'_, impl World>) {
        self.node_changed(node, turn);
        self.sandboxes[id].node = node;
        self.sandboxes.shift(id, State::Admitted, turn);
        if self.nodes.take_start_slot(node, id) {
            self.begin_create(id, turn);
        }
    }

    /// Why it is turned away as it arrives, if it is.
    #[inline(never)]
    fn vet(&mut self, id: SandboxId, now: Time) -> Option<Reason> {
        let fits = self.scheduler.topology.could_hold(self.demand(id), self.shunned(id));
        let (project, reserved) = (self.conduct(id).project, self.demand(id).reserved);
        (!fits && !self.could_spill(id) && !self.is_pooled(id))
            .then_some(Reason::TooLarge)
            .or_else(|| self.snapshot_loss(id))
            .or_else(|| self.quotas.charge(id, project?, reserved, now).err())
    }

    /// For a sandbox that fits nowhere. If it may not, it is rejected.
    fn may_wait(&mut self, id: SandboxId, turn: &mut Turn<'_, impl World>) -> bool {
        let may_wait = self.scheduler.when_full == WhenFull::Queue || self.is_member(id);
        if let Some(pool) = self.conduct(id).pool {
            self.pools.miss(pool, may_wait);
        }
        if !may_wait {
            self.reject(id, Reason::NoCapacity, turn);
        }
        may_wait
    }

    /// Takes away a line's head, and those behind it that have left.
    #[inline]
    fn advance(&mut self, line: usize) {
        let line = &mut self.scheduler.queue.lines[line];
        line.pop_front();
        while line.front().is_some_and(|id| self.sandboxes.state(*id) != State::Queued) {
            line.pop_front();
        }
    }

    /// Lets the replicas learn which layers came and went, as they learn of all else.
    #[inline]
    pub(super) fn report_caches(&mut self, turn: &mut Turn<'_, impl World>) {
        let Scheduler { watcher, replicas, weighs_images, .. } = &mut self.scheduler;
        for (node, layer, has) in self.provision.storage.changes().filter(|_| *weighs_images) {
            if watcher.is_exact() {
                replicas.iter_mut().for_each(|replica| replica.copy_layer(node, layer, has));
            } else {
                watcher.layer_changed(node, layer, has, turn);
            }
        }
    }

    pub(super) fn node_changed(&mut self, node: NodeId, turn: &mut Turn<'_, impl World>) {
        let Scheduler { watcher, replicas, .. } = &mut self.scheduler;
        if watcher.is_exact() {
            replicas.iter_mut().for_each(|replica| replica.copy(node, self.nodes.sample(node)));
        } else {
            watcher.changed(node, turn);
        }
    }

    pub(super) fn drain_queue(&mut self, turn: &mut Turn<'_, impl World>) {
        for line in 0..self.scheduler.queue.lines.len() {
            while let Some(&head) = self.scheduler.queue.lines[line].front()
                && self.place(head, turn)
            {
                self.advance(line);
            }
        }
    }

    fn line(&mut self, id: SandboxId) -> &mut VecDeque<SandboxId> {
        let number = self.scheduler.queue.number(self.sandboxes[id].workload);
        &mut self.scheduler.queue.lines[number]
    }

    fn place(&mut self, id: SandboxId, turn: &mut Turn<'_, impl World>) -> bool {
        match self.conduct(id).pool {
            _ if self.is_plain => self.offer(id, None, turn),
            Some(pool) => self.lease(id, pool, turn),
            None => {
                self.spill(id, false, turn)
                    || self.offer(id, self.shunned(id), turn)
                    || self.spill(id, true, turn)
            }
        }
    }

    /// Offers the sandbox to nodes until one admits it or says nothing, or its replica sees no other that fits.
    fn offer(
        &mut self,
        id: SandboxId,
        shunned: Option<NodeId>,
        turn: &mut Turn<'_, impl World>,
    ) -> bool {
        let demand = self.demand(id);
        if self.scheduler.weighs_images {
            let wanted = self.provision.storage.wants(self.waiter(id));
            self.scheduler.image.splice(.., wanted);
        }
        let Some(number) = self.scheduler.stand_in(self.scheduler.replica_of[id]) else {
            return false;
        };
        let is_member = self.is_member(id);
        let replica = &mut self.scheduler.replicas[number as usize];
        loop {
            let chosen = match shunned {
                Some(node) => replica.choose_other(node, demand, &self.scheduler.image),
                None => replica.choose(demand, &self.scheduler.image),
            };
            let sight = Sight { replica: number, view: replica.view(), nodes: &self.nodes };
            if !is_member {
                turn.world.note(Fact::Weighed {
                    sandbox: self.sandboxes.subject(id),
                    sight,
                    chosen,
                });
            }
            let Some(node) = chosen else { return false };
            if self.nodes.is_silent(node) {
                replica.admitted(node, demand.reserved, &[]);
                self.await_answer(id, number, node, turn);
            } else if self.nodes.admit(node, demand.reserved, turn.world) {
                replica.admitted(node, demand.reserved, &self.scheduler.image);
                self.seat_on(id, node, turn);
            } else {
                replica.refused(node);
                self.scheduler.watcher.ask_for_pull(turn);
                continue;
            }
            return true;
        }
    }

    pub(super) fn reject(
        &mut self,
        id: SandboxId,
        reason: Reason,
        turn: &mut Turn<'_, impl World>,
    ) {
        self.sandboxes.settle(id, reason.outcome());
        self.end(id, turn);
    }

    pub(super) fn demand(&self, id: SandboxId) -> Demand {
        let (workload, reserved) =
            (self.sandboxes[id].workload, self.sandboxes.life(id).reserved());
        Demand { workload, backend: self.scheduler.backends[workload.index()], reserved }
    }

    /// The earliest deadline in the queue, and whose it is.
    fn queue_deadline(&self) -> Option<(Time, SandboxId)> {
        let timeout = self.scheduler.queue_timeout?;
        let heads = self.scheduler.queue.lines[self.scheduler.queue.pools..]
            .iter()
            .filter_map(VecDeque::front);
        heads.map(|&head| (self.sandboxes[head].since + timeout, head)).min_by_key(|(at, _)| *at)
    }

    fn set_queue_timeout(&mut self, turn: &mut Turn<'_, impl World>) {
        if !self.scheduler.timeout_is_set
            && let Some((deadline, _)) = self.queue_deadline()
        {
            self.scheduler.timeout_is_set = true;
            turn.world.wake(deadline, Timer::of(TimerKind::QueueTimeout));
        }
    }
}
