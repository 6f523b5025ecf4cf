//! Takes over the sandboxes and snapshots that nodes have kept from an earlier run.

use super::Model;
use crate::action::Phases;
use crate::api::{ApiError, Reply, RequestId, SandboxSpec};
use crate::ids::{NodeId, SandboxId, WorkloadId};
use crate::lifecycle::{Reason, State};
use crate::platform::snapshots::Snapshot;
use crate::units::Bytes;
use crate::usage::Usage;
use crate::world::{Context, World};

impl<S: Default> Model<S> {
    /// Makes a sandbox ready on a node that has room for it. One that came from a pool leases a
    /// member that is adopted for it.
    #[cold]
    pub(super) fn adopt(
        &mut self,
        spec: &SandboxSpec,
        node: NodeId,
        cx: &mut Context<'_, impl World>,
    ) -> Result<SandboxId, ApiError> {
        self.check_adoption(spec.label.workload, node, cx)?;
        let (template, no_room) =
            (self.templates[spec.label.workload.index()], ApiError::Rejected(Reason::NoCapacity));
        let tenant = match template.pool {
            Some(pool) => self.pools.adopt(pool).ok_or(no_room)?,
            None => *spec,
        };
        let reserved = Usage::of(tenant.cpu, tenant.memory);
        if !self.nodes.has_room(node, reserved) {
            return Err(no_room);
        }
        let tenant = self.insert_sandbox(&tenant, None, cx);
        self.nodes.admit(node, reserved, cx.world);
        self.node_changed(node, cx);
        self.sandboxes.set_node(tenant, node);
        self.telemetry.iter_mut().for_each(|it| it.add_member(self.sandboxes.label(tenant), node));
        self.sandboxes.transition_from(tenant, State::Queued, State::Admitted, cx);
        // It gives the slot back at once, so no create is under way that could have taken the last.
        self.nodes.take_start_slot(node, tenant);
        self.sandboxes.transition_from(tenant, State::Admitted, State::Creating, cx);
        if self.uses_resources {
            self.memory.allocate(tenant, node, None, cx.world);
            self.make_room(tenant, cx);
        }
        self.create_ended(tenant, Phases::default(), None, cx);
        if template.pool.is_some() && self.state(tenant) != State::Ready {
            return Err(no_room);
        }

        let id = template.pool.map_or(tenant, |_| self.insert_sandbox(spec, None, cx));
        template.project.inspect(|project| self.quotas.count(id, *project, reserved));
        template.pool.map(|pool| self.lease(id, pool, cx));
        Ok(id)
    }

    #[cold]
    pub(super) fn adopt_snapshot(
        &mut self,
        workload: WorkloadId,
        node: NodeId,
        cx: &mut Context<'_, impl World>,
    ) -> Result<RequestId, ApiError> {
        self.check_adoption(workload, node, cx)?;
        if self.templates[workload.index()].pool.is_some() {
            return Err(ApiError::Incompatible);
        }
        let (id, request, none) =
            (self.snapshots.next_id(), self.outbox.next_request(), Bytes::ZERO);
        self.snapshots.insert(Snapshot {
            id,
            workload,
            node,
            bytes: none,
            shared: none,
            loss: None,
        });
        self.snapshots.announce(id);
        self.outbox.reply(request, Ok(Reply::Snapshot(id)));
        Ok(request)
    }

    /// An elastic node that has kept something was up in the earlier run, and so is up now.
    fn check_adoption(
        &mut self,
        workload: WorkloadId,
        node: NodeId,
        cx: &mut Context<'_, impl World>,
    ) -> Result<(), ApiError> {
        self.check_arrival(workload)?;
        if !self.nodes.has(node) {
            return Err(ApiError::NotFound);
        } else if self.nodes.group(node).is_elastic() {
            self.bring_up(node, cx);
        }
        Ok(())
    }
}
