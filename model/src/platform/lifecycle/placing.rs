//! From a create request to a node: admission, placement, the queue and the cloud.

use super::{Deferred, Model};
use crate::api::{ApiError, SandboxSpec};
use crate::facts::{Fact, Health, ReplicaView};
use crate::ids::{NodeId, SandboxId, SnapshotId, WorkloadId};
use crate::lifecycle::{Outcome, Reason, State};
use crate::placement::{Demand, Sight};
use crate::platform::sandboxes::Flags;
use crate::platform::scheduler::LineId;
use crate::world::{Context, RentalTimer, World};

impl<S: Default> Model<S> {
    #[inline]
    pub(super) fn create(
        &mut self,
        spec: &SandboxSpec,
        snapshot: Option<SnapshotId>,
        cx: &mut Context<'_, impl World>,
    ) -> Result<SandboxId, ApiError> {
        let workload = spec.label.workload;
        self.check_arrival(workload)?;
        match snapshot.map(|id| self.snapshots.find(id)).transpose()? {
            Some(snapshot) if snapshot.workload != workload => Err(ApiError::Incompatible),
            _ => Ok(self.add_sandbox(spec, snapshot, cx)),
        }
    }

    #[cold]
    pub(super) fn forgo(
        &mut self,
        spec: &SandboxSpec,
        cx: &mut Context<'_, impl World>,
    ) -> Result<SandboxId, ApiError> {
        self.check_arrival(spec.label.workload)?;
        let id = self.insert_sandbox(spec, None, cx);
        self.sandboxes.set_outcome(id, Reason::NoSnapshot.outcome());
        self.end(id, cx);
        Ok(id)
    }

    /// Fails unless a client may still ask for something of this workload.
    #[inline]
    pub(super) fn check_arrival(&self, workload: WorkloadId) -> Result<(), ApiError> {
        if !self.has_clients(workload) {
            Err(ApiError::NotFound)
        } else if self.is_halted {
            Err(ApiError::Ended(Outcome::Unfinished))
        } else {
            Ok(())
        }
    }

    /// Places, queues or rejects a new sandbox, which may be a member of a pool.
    #[inline(never)]
    pub(super) fn add_sandbox(
        &mut self,
        spec: &SandboxSpec,
        snapshot: Option<SnapshotId>,
        cx: &mut Context<'_, impl World>,
    ) -> SandboxId {
        let id = self.insert_sandbox(spec, snapshot, cx);
        if let Err(reason) = self.check_admission(id, cx) {
            self.sandboxes.set_outcome(id, reason.outcome());
            self.end(id, cx);
            return id;
        }
        if self.scheduler.takes_time() {
            self.scheduler.ask((id, spec.label), self.sandboxes.pool_of(id).is_some(), cx);
        } else {
            self.place_or_enqueue(id, cx);
        }
        id
    }

    /// Carries out what a replica has decided, and lets it begin on the next request.
    pub(super) fn decide(&mut self, replica: u32, cx: &mut Context<'_, impl World>) {
        if let Some(id) = self.scheduler.decide(replica, cx.world) {
            self.place_or_enqueue(id, cx);
        }
        self.scheduler.deal(cx);
    }

    #[inline(always)]
    fn place_or_enqueue(&mut self, id: SandboxId, cx: &mut Context<'_, impl World>) {
        let line = self.line(id);
        let is_first = self.scheduler.queue().len(line) == 0;
        let is_placed = self.place_beside_snapshot(id, cx)
            || if is_first { self.place(id, cx) } else { self.spill(id, true, cx) };
        if !is_placed {
            self.enqueue(id, true, cx);
        }
    }

    /// Makes a new sandbox known to each part of the model. It is queued, but in no line yet.
    #[inline(always)]
    pub(super) fn insert_sandbox(
        &mut self,
        spec: &SandboxSpec,
        snapshot: Option<SnapshotId>,
        cx: &mut Context<'_, impl World>,
    ) -> SandboxId {
        let template = &self.templates[spec.label.workload.index()];
        let mut flags = Flags::empty();
        flags.set(Flags::ARMS_IDLE_TIMEOUT, spec.idle_timeout.is_some());
        flags.set(Flags::ARMS_PAUSE_IDLE, template.pause_idle.is_some());
        flags.set(Flags::FAILS_ON_ERROR, spec.fails_on_error);
        template.pool.inspect(|pool| self.pools.reopen(*pool));
        let id = self.sandboxes.insert(spec, flags, cx);
        self.prefetch_free_slot();
        self.timeouts.insert(id, spec);
        if self.uses_resources {
            self.storage.insert(id, spec.needs);
            self.memory.insert(id, spec.label.workload, spec.needs);
        }
        snapshot.inspect(|snapshot| self.snapshots.add_user(*snapshot, id));
        self.scheduler.assign(id);
        id
    }

    /// Gives the replicas a new view, and tries again what is waiting for a node.
    pub(super) fn pull(&mut self, cx: &mut Context<'_, impl World>) {
        let mut unanswered = self.scheduler.pull();
        unanswered.retain(|id| self.state(*id) == State::Queued);
        unanswered.sort_by_key(|id| self.sandboxes.life(*id).arrival);
        self.place_again(unanswered, cx);
        self.drain_queue(cx);
    }

    /// Places sandboxes whose node never answered. They have waited longest, so they go first.
    pub(super) fn place_again(&mut self, ids: Vec<SandboxId>, cx: &mut Context<'_, impl World>) {
        for id in ids {
            if self.state(id) == State::Queued && !self.place(id, cx) {
                self.enqueue(id, self.sandboxes.life(id).arrival == cx.now, cx);
            }
        }
    }

    pub(super) fn time_out_queue(&mut self, cx: &mut Context<'_, impl World>) {
        while let Some(id) = self.scheduler.timed_out(cx.now) {
            self.terminate(id, Reason::QueueTimeout.outcome(), cx);
            // The next in line may be smaller.
            self.take_deferred(Deferred::DRAIN_QUEUE);
            self.drain_queue(cx);
        }
        self.scheduler.arm_queue_timeout(cx);
    }

    /// Places the head of each line for as long as it fits.
    #[inline]
    pub(super) fn drain_queue(&mut self, cx: &mut Context<'_, impl World>) {
        let mut from = LineId::default();
        while self.scheduler.queue().has_active_lines()
            && let Some((line, head)) = self.scheduler.queue().next_head(from)
        {
            let has_moved = self.place(head, cx) || self.handle_blocked_head(line, head, cx);
            from = if has_moved { line } else { line.next() };
            self.prune(line, has_moved.then_some(head));
        }
    }

    /// Drops `placed`, which may still await its node's answer, and any ended sandboxes from the
    /// head of a line. Returns whether it dropped any.
    pub(super) fn prune(&mut self, line: LineId, placed: Option<SandboxId>) -> bool {
        self.scheduler
            .queue_mut()
            .prune(line, placed, |id| self.sandboxes.state(id) == State::Queued)
    }

    /// Tells the scheduler and the autoscaler that what a node holds, or its health, has changed.
    /// Returns whether the node is a rented one.
    #[inline]
    pub(super) fn node_changed(&mut self, node: NodeId, cx: &mut Context<'_, impl World>) -> bool {
        self.scheduler.node_changed(node, self.nodes.sample(node), cx);
        self.wake_scaling(cx);
        self.autoscaler.as_mut().is_some_and(|autoscaler| {
            autoscaler.node_changed(node, self.nodes.health(node), self.nodes.held(node))
        })
    }

    /// Reports that a node may have gained room, so that the queue is tried again.
    #[inline]
    pub(super) fn room_freed(&mut self, node: NodeId, cx: &mut Context<'_, impl World>) {
        let is_rented = self.node_changed(node, cx);
        if is_rented || self.scheduler.has_exact_views() {
            self.deferred |= Deferred::DRAIN_QUEUE;
        }
        if let Some(autoscaler) = &mut self.autoscaler
            && is_rented
            && self.nodes.held(node).sandboxes == 0
        {
            autoscaler.node_emptied(node, cx);
        }
    }

    pub(super) fn handle_rental_timer(
        &mut self,
        kind: RentalTimer,
        node: NodeId,
        cx: &mut Context<'_, impl World>,
    ) {
        let Some(autoscaler) = &mut self.autoscaler else { return };
        let is_idle = self.nodes.held(node).sandboxes == 0 && autoscaler.has_idled(node, cx.now);
        match kind {
            RentalTimer::Started => {
                self.nodes.set_rental(node, Health::Up, cx.world);
                for id in self.nodes.reset_start_slots(node) {
                    if self.state(id) == State::Admitted && self.nodes.take_start_slot(node, id) {
                        self.begin_create(id, cx);
                    }
                }
            }
            RentalTimer::Idle if !is_idle => {}
            RentalTimer::Idle | RentalTimer::SpotLoss => {
                autoscaler.end_rental(node);
                self.nodes.set_rental(node, Health::Unrented, cx.world);
                self.wipe(&[node], Reason::SpotLoss, cx);
                self.node_changed(node, cx);
                self.deferred |= Deferred::DRAIN_QUEUE;
            }
        }
    }

    #[inline]
    pub(super) fn demand(&self, id: SandboxId) -> Demand {
        let (workload, reserved) =
            (self.sandboxes.label(id).workload, self.sandboxes.life(id).reserved());
        Demand { workload, backend: self.template(id).backend, reserved }
    }

    #[inline]
    pub(super) fn line(&self, id: SandboxId) -> LineId {
        self.scheduler.queue().line_of(self.sandboxes.label(id).workload)
    }

    /// Whether a sandbox may run in the cloud, and an empty node there would fit it.
    #[inline]
    pub(super) fn may_spill(&self, id: SandboxId) -> bool {
        self.autoscaler.as_ref().is_some_and(|autoscaler| {
            autoscaler.is_eligible(self.sandboxes.label(id), self.demand(id), self.avoided_node(id))
        })
    }

    /// Fails with the reason why a sandbox is turned away as it arrives.
    #[inline]
    fn check_admission(
        &mut self,
        id: SandboxId,
        cx: &Context<'_, impl World>,
    ) -> Result<(), Reason> {
        let (demand, template) = (self.demand(id), *self.template(id));
        let fits = self.scheduler.could_ever_hold(demand, self.avoided_node(id));
        if !fits && template.pool.is_none() && !self.may_spill(id) {
            return Err(Reason::TooLarge);
        } else if let Some(reason) = self.snapshots.source(id).and_then(|snapshot| snapshot.loss) {
            return Err(reason);
        }
        template
            .project
            .map_or(Ok(()), |project| self.quotas.charge(id, project, demand.reserved, cx.now))
    }

    /// Queues a sandbox that fits nowhere, or rejects it if sandboxes may not wait.
    #[cold]
    fn enqueue(&mut self, id: SandboxId, is_new: bool, cx: &mut Context<'_, impl World>) {
        let (line, is_member) = (self.line(id), self.sandboxes.pool_of(id).is_some());
        let waits = self.scheduler.queues_when_full() || is_member;
        match self.template(id).pool {
            Some(pool) => {
                self.pools.count_miss(pool, waits);
                self.deferred |= Deferred::RECONCILE_POOLS;
            }
            None => {
                self.evict_released_members(cx);
                self.report_shortage(id, waits, cx);
            }
        }
        if !waits {
            self.sandboxes.set_outcome(id, Reason::NoCapacity.outcome());
            return self.end(id, cx);
        }
        let (ahead, arrival) = (self.scheduler.queue().len(line), self.sandboxes.life(id).arrival);
        if !is_member && is_new {
            cx.record(Fact::Queued { sandbox: self.sandboxes.subject(id), ahead });
        }
        self.scheduler.queue_mut().insert(line, id, arrival);
        if ahead == 0 {
            self.handle_blocked_head(line, id, cx);
        }
        self.scheduler.arm_queue_timeout(cx);
    }

    /// Handles a head that found no node. Returns whether it was set aside as unschedulable.
    #[inline(never)]
    fn handle_blocked_head(
        &mut self,
        line: LineId,
        head: SandboxId,
        cx: &mut Context<'_, impl World>,
    ) -> bool {
        if self.template(head).pool.is_some() {
            self.scheduler.queue_mut().set_active(line, false);
            return false;
        }
        self.evict_released_members(cx);
        let is_unschedulable = self.is_unschedulable(head);
        if is_unschedulable {
            self.scheduler.queue_mut().set_aside(line);
        }
        is_unschedulable
    }

    /// Whether no node in service could hold the sandbox, even if that node were empty. While no
    /// node at all is in service, the queue is left as it is, since nothing could overtake its head.
    fn is_unschedulable(&self, id: SandboxId) -> bool {
        let is_usable = |node| {
            matches!(self.nodes.health(node), Health::Up | Health::Starting | Health::Unrented)
        };
        let has_cloud = || self.autoscaler.iter().flat_map(|it| it.nodes()).any(is_usable);
        let could_fit = self.scheduler.could_now_hold(self.demand(id), self.avoided_node(id))
            || self.may_spill(id) && has_cloud();
        !could_fit && !self.is_revision_1 && (self.scheduler.has_nodes_in_service() || has_cloud())
    }

    #[inline]
    fn place(&mut self, id: SandboxId, cx: &mut Context<'_, impl World>) -> bool {
        match (self.template(id).pool, self.sandboxes.pool_of(id)) {
            (Some(pool), _) => self.lease(id, pool, cx),
            (_, Some(pool)) if !self.pools.is_open(pool) => {
                self.terminate(id, Outcome::Completed, cx);
                true
            }
            _ => self.spill(id, false, cx) || self.offer(id, cx) || self.spill(id, true, cx),
        }
    }

    /// Offers the sandbox to nodes until one admits it or is silent, or its replica sees no other that fits.
    fn offer(&mut self, id: SandboxId, cx: &mut Context<'_, impl World>) -> bool {
        let Some(replica) = self.scheduler.replica_for(id) else { return false };
        let (demand, avoided) = (self.demand(id), self.avoided_node(id));
        let is_member = self.sandboxes.pool_of(id).is_some();
        self.scheduler.set_image(|| self.storage.wants(id, self.sandboxes.label(id)));
        loop {
            let reading = self.telemetry.as_mut().map(|telemetry| {
                let variant = if self.uses_resources { self.storage.needs(id).0 } else { 0 };
                telemetry.read((self.sandboxes.label(id), variant), &self.memory, cx.now)
            });
            let sight = reading.as_ref().map(|it| it as &dyn Sight);
            let chosen = self.scheduler.choose(replica, demand, avoided, sight);
            self.prefetch_candidates(replica, cx.world);
            if !is_member {
                let truth = &|node| self.nodes.sample(node);
                let sight = ReplicaView { replica, view: self.scheduler.view(replica), truth };
                cx.record(Fact::Scored { sandbox: self.sandboxes.subject(id), sight, chosen });
            }
            let Some(node) = chosen else { return false };
            if self.nodes.is_silent(node) {
                if !is_member {
                    cx.record(Fact::Unanswered { sandbox: self.sandboxes.subject(id), node });
                }
                self.scheduler.await_answer((replica, id), (node, demand.reserved), cx);
            } else if self.nodes.admit(node, demand.reserved, cx.world) {
                self.scheduler.admitted(replica, node, demand.reserved);
                self.bind(id, node, cx);
            } else {
                self.scheduler.refused(replica, node, cx);
                continue;
            }
            return true;
        }
    }

    /// Places an eligible sandbox in the cloud. Unless it `must` go there, a draw decides.
    #[inline]
    fn spill(&mut self, id: SandboxId, must: bool, cx: &mut Context<'_, impl World>) -> bool {
        if !self.may_spill(id) {
            return false;
        }
        let (label, demand, avoided) =
            (self.sandboxes.label(id), self.demand(id), self.avoided_node(id));
        let Some(autoscaler) = &mut self.autoscaler else { return false };
        let spills =
            must || autoscaler.prefers_cloud(label, self.nodes.utilisation(demand.backend));
        let Some(node) = spills.then(|| autoscaler.choose(demand, avoided)).flatten() else {
            return false;
        };
        if self.nodes.health(node) == Health::Unrented {
            self.nodes.set_rental(node, Health::Starting, cx.world);
            autoscaler.rent(node, cx);
        }
        self.nodes.admit(node, demand.reserved, cx.world);
        self.bind(id, node, cx);
        true
    }

    /// Places a fork's child on its parent's node, ahead of the queue. Returns whether it fits there.
    #[inline]
    fn place_beside_snapshot(&mut self, id: SandboxId, cx: &mut Context<'_, impl World>) -> bool {
        let Some(node) = self.snapshots.source(id).map(|snapshot| snapshot.node) else {
            return false;
        };
        let reserved = self.demand(id).reserved;
        let fits = self.avoided_node(id).is_none() && self.nodes.has_room(node, reserved);
        if fits {
            self.nodes.admit(node, reserved, cx.world);
            self.bind(id, node, cx);
        }
        fits
    }

    /// Returns the parent's node for a child of a fork with `on = "other-node"`.
    #[inline]
    pub(super) fn avoided_node(&self, id: SandboxId) -> Option<NodeId> {
        let node = self.snapshots.source(id)?.node;
        self.template(id).fork.is_some_and(|fork| fork.is_apart).then_some(node)
    }

    /// Puts a sandbox on a node that has admitted it.
    #[inline]
    fn bind(&mut self, id: SandboxId, node: NodeId, cx: &mut Context<'_, impl World>) {
        self.node_changed(node, cx);
        self.sandboxes.set_node(id, node);
        self.telemetry.iter_mut().for_each(|it| it.add_member(self.sandboxes.label(id), node));
        self.sandboxes.transition_from(id, State::Queued, State::Admitted, cx);
        if self.nodes.take_start_slot(node, id) {
            self.begin_create(id, cx);
        }
    }
}
