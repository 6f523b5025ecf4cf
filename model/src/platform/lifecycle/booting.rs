//! From a start slot to a ready sandbox: its memory, its image and its create.

use super::Model;
use crate::action::{MemoryMove, OpId, Phases, SnapshotSource, Task};
use crate::api::{Reply, RequestId};
use crate::facts::Fact;
use crate::ids::{SandboxId, TransferId};
use crate::lifecycle::{Reason, State};
use crate::platform::memory::Backing;
use crate::platform::sandboxes::Flags;
use crate::platform::snapshots::Snapshot;
use crate::platform::storage::Next;
use crate::resources::ResourceDemand;
use crate::units::Bytes;
use crate::world::{Context, Effect, World};

impl<S: Default> Model<S> {
    /// Begins the create of a sandbox that has got a start slot or a pool's member.
    #[inline]
    pub(super) fn begin_create(&mut self, id: SandboxId, cx: &mut Context<'_, impl World>) {
        self.sandboxes.transition_from(id, State::Admitted, State::Creating, cx);
        if self.uses_resources { self.provision(id, cx) } else { self.start_create(id, cx) }
    }

    #[inline(never)]
    pub(super) fn create_ended(
        &mut self,
        id: SandboxId,
        phases: Phases,
        failure: Option<Reason>,
        cx: &mut Context<'_, impl World>,
    ) {
        if self.state(id) != State::Creating {
            return;
        }
        let is_injected = self.template(id).pool.is_none()
            && self.incidents.fails_create(|| self.sandboxes.label(id));
        if let Some(reason) = failure.or(is_injected.then_some(Reason::CreateFailed)) {
            return self.terminate(id, reason.outcome(), cx);
        }
        self.sandboxes.transition_from(id, State::Creating, State::Ready, cx);
        self.sandboxes.set_idle_since(id, cx.now);
        if let Some(pool) = self.sandboxes.pool_of(id) {
            self.free_start_slot(id, cx);
            self.pools.member_booted(pool);
            return self.offer_member(id, cx);
        }
        let began = self.sandboxes.life(id).reached(State::Creating).unwrap_or(cx.now);
        let swap = self.storage.paged_out_at(id).unwrap_or(began) - began;
        let image = cx.now - began - swap - phases.cpu - phases.lock - phases.wait;
        cx.record(Fact::Created { sandbox: self.sandboxes.subject(id), swap, image, phases });
        if self.uses_resources {
            self.update_pending_demand(id);
        }
        // The next create may kill this very sandbox for lack of memory.
        self.free_start_slot(id, cx);
        self.release_snapshot(id, cx);
        if self.state(id) == State::Ready {
            self.timeouts.start(id, cx.now, cx);
            self.become_available(id, RequestId::Create(id), Reply::Ready, cx);
        } else {
            self.outbox.reply(RequestId::Create(id), Ok(Reply::Ready));
        }
    }

    /// Passes a sandbox's start slot on to the next that waits for one.
    #[inline]
    pub(super) fn free_start_slot(&mut self, id: SandboxId, cx: &mut Context<'_, impl World>) {
        while self.template(id).pool.is_none()
            && let Some(next) = self.nodes.pass_start_slot(self.sandboxes.node(id))
        {
            // A sandbox in any other state has ended while it waited.
            if self.state(next) == State::Admitted {
                return self.begin_create(next, cx);
            }
        }
    }

    /// Lets the actions that waited for a transfer go on, or fails their sandboxes.
    #[inline(never)]
    pub(super) fn transfer_ended(
        &mut self,
        transfer: TransferId,
        failure: Option<Reason>,
        cx: &mut Context<'_, impl World>,
    ) {
        let Some((node, waiters)) = self.storage.complete(transfer, failure.is_none(), cx.world)
        else {
            return;
        };
        if let Some(id) =
            self.pauses.end_swap(transfer).filter(|id| self.state(*id) == State::Paused)
        {
            match failure {
                Some(_) => self.terminate(id, Reason::Crashed.outcome(), cx),
                None => self.advance_pause(id, true, cx),
            }
        }
        for op in waiters {
            let Some(id) = op.sandbox() else { continue };
            self.storage.note_page_out(id, transfer, cx.now);
            match (op, failure.filter(|_| self.storage.is_waiting(op))) {
                // A sandbox that cannot upload its layer has failed, although it is stopping already.
                (OpId::Stop(_), Some(reason)) => self.sandboxes.set_outcome(id, reason.outcome()),
                (_, Some(reason)) => self.terminate(id, reason.outcome(), cx),
                (_, None) => {}
            }
            match (self.storage.served(op, node, cx.world), op) {
                (Some(Next::Unpack), _) if !self.storage.unpack(self.waiter(id, op), cx.world) => {}
                (Some(Next::Unpack | Next::Create), _) => self.start_create(id, cx),
                (Some(Next::Exec(spec)), OpId::Exec(command)) => {
                    self.start_prepared(command, spec, cx)
                }
                (Some(Next::Stop), _) => self.start_stop(id, cx),
                _ => {}
            }
        }
        self.report_caches(cx);
    }

    /// Makes what the node of this sandbox holds fit in its memory. It kills the largest sandboxes
    /// until its swap can take the rest, and returns the transfer that writes to the swap.
    #[inline]
    pub(super) fn make_room(
        &mut self,
        id: SandboxId,
        cx: &mut Context<'_, impl World>,
    ) -> Option<TransferId> {
        let (node, who) = (self.sandboxes.node(id), self.waiter(id, OpId::Control(id)));
        let mut holds_back = false;
        while let Some(victim) = self.memory.oom_victim(node) {
            // A create that gets a victim's start slot waits its turn, or it would pay for this room.
            if self.starting.is_empty() {
                self.starting.push_back(id);
                holds_back = true;
            }
            self.memory.release(victim, cx.world);
            self.terminate(victim, Reason::OutOfMemory.outcome(), cx);
        }
        let bytes = self.memory.page_out(node, cx.world);
        let page_out = (bytes > Bytes::ZERO).then(|| self.storage.page_out(who, bytes, cx.world));
        if holds_back {
            self.starting.pop_front();
            self.provision_in_turn(cx);
        }
        page_out
    }

    /// Notes whether a sandbox has anything left to read, write or touch. If not, commands skip that.
    #[inline]
    pub(super) fn update_pending_demand(&mut self, id: SandboxId) {
        let has_some = self.uses_disks
            || self.storage.has_pending_demand(id)
            || self.memory.has_pending_demand(self.sandboxes.label(id).workload);
        self.sandboxes.flags(id).set(Flags::HAS_PENDING_DEMAND, has_some);
    }

    /// Tells the scheduler which layers have entered or left the nodes' caches.
    #[inline]
    pub(super) fn report_caches(&mut self, cx: &mut Context<'_, impl World>) {
        self.storage
            .unpaged()
            .for_each(|(node, by)| self.memory.page(node, -(by as i64), cx.world));
        self.storage.changes().for_each(|change| self.scheduler.layer_changed(change, cx));
    }

    /// Gives a sandbox its memory and its image, and then starts its create.
    #[inline(never)]
    fn provision(&mut self, id: SandboxId, cx: &mut Context<'_, impl World>) {
        self.starting.push_back(id);
        if self.starting.len() == 1 {
            self.provision_in_turn(cx);
        }
    }

    #[inline(never)]
    fn provision_in_turn(&mut self, cx: &mut Context<'_, impl World>) {
        while let Some(&id) = self.starting.front() {
            // A request may have gone down with its member meanwhile.
            if self.state(id) == State::Creating {
                self.allocate_memory(id, cx);
            }
            if self.state(id) == State::Creating {
                self.snapshots.source(id).inspect(|snapshot| self.fetch_snapshot(id, snapshot, cx));
                match self.storage.load(self.waiter(id, OpId::Create(id)), cx.world) {
                    Ok(true) => self.start_create(id, cx),
                    Ok(false) => {}
                    Err(reason) => self.terminate(id, reason.outcome(), cx),
                }
            }
            self.starting.pop_front();
        }
        self.report_caches(cx);
    }

    fn allocate_memory(&mut self, id: SandboxId, cx: &mut Context<'_, impl World>) {
        let (node, workload) = (self.sandboxes.node(id), self.sandboxes.label(id).workload);
        let ((image, writes), (resident, growth)) = (self.storage.needs(id), self.memory.needs(id));
        let needs = ResourceDemand { image, writes, resident, growth };
        cx.apply(Effect::Attach { node, sandbox: id, workload, needs });
        let backing = match self.snapshots.source(id) {
            Some(snapshot) => Some((Backing::Snapshot(snapshot.id), Some(snapshot.shared))),
            None => {
                self.template(id).restores.then_some((Backing::Template(workload, image), None))
            }
        };
        self.memory.allocate(id, node, backing, cx.world);
        let page_out = self.make_room(id, cx);
        if self.state(id) == State::Creating {
            self.storage.await_page_out(self.waiter(id, OpId::Create(id)), page_out);
        }
    }

    /// Makes a child's create wait for its parent's memory. Another node pulls that once.
    fn fetch_snapshot(
        &mut self,
        id: SandboxId,
        snapshot: &Snapshot,
        cx: &mut Context<'_, impl World>,
    ) {
        let (who, bytes) = (self.waiter(id, OpId::Create(id)), snapshot.bytes);
        if bytes > Bytes::ZERO && who.node != snapshot.node {
            let pull =
                || self.storage.move_memory(who, bytes, MemoryMove::Pull(snapshot.node), cx.world);
            let transfer = self.snapshots.pull(snapshot.id, who.node, pull);
            transfer.inspect(|transfer| self.storage.wait_for(who, *transfer));
        }
        if bytes > Bytes::ZERO && self.copies_snapshots(id) {
            let transfer = self.storage.move_memory(who, bytes, MemoryMove::Copy, cx.world);
            self.storage.wait_for(who, transfer);
        }
    }

    /// Whether each child of a fork gets a copy of its parent's memory, and so shares none of it.
    pub(super) fn copies_snapshots(&self, id: SandboxId) -> bool {
        self.template(id).fork.is_some_and(|fork| fork.copies)
    }

    #[inline]
    fn start_create(&self, id: SandboxId, cx: &mut Context<'_, impl World>) {
        let (template, life) = (self.template(id), self.sandboxes.life(id));
        let source = self.snapshots.source(id).map(|Snapshot { id: snapshot, node, .. }| {
            SnapshotSource { snapshot, node, is_copied: self.copies_snapshots(id) }
        });
        let task = if template.pool.is_some() {
            Task::Lease(self.pools.partner(id))
        } else if template.restores || source.is_some() {
            Task::Restore(source)
        } else {
            Task::Create { cpu: life.cpu, memory: life.memory }
        };
        self.start(id, OpId::Create(id), task, cx);
    }
}
