//! Snapshots, and forks, each of which is a snapshot, creates from it, and a delete.

use hyper::StatusCode;
use sandtable_config::trace::served::{self, ServedOp};
use sandtable_e2b::sandboxes::{self as wire, SnapshotInfo};
use sandtable_model::api::{self, Reply};
use sandtable_model::ids::SandboxId;
use sandtable_model::recording::ControlKind;

use super::Cluster;
use super::creating::{Source, timeout};
use super::registry::{ApiId, Request};
use super::snapshots::{Kept, Snapshot};
use crate::refusal::Refusal;
use crate::responder::{Promise, Responder, or_refuse, promise};
use crate::templates::Project;

const MOST_CHILDREN: u32 = 100;
/// What a kept snapshot takes beyond its name and its files.
const SNAPSHOT_BYTES: usize = 1024;

impl Cluster {
    /// Takes a snapshot and keeps it. It replaces any that has the same name.
    pub fn snapshot(
        &mut self,
        project: Project,
        id: &str,
        name: Option<String>,
        responder: Responder<SnapshotInfo>,
    ) {
        let id = or_refuse!(responder, self.find(project, id));
        if name.as_deref().is_some_and(|name| self.templates.find(project, name).is_ok()) {
            let refusal =
                Refusal::new(StatusCode::CONFLICT, "a template of the scenario has that name");
            return responder.refuse(refusal);
        }
        let bytes = SNAPSHOT_BYTES + 2 * name.as_ref().map_or(0, String::len);
        let _charge = or_refuse!(responder, self.budget.charge(bytes));
        self.take_snapshot(id, responder, move |cluster, snapshot, sandbox, responder| {
            name.as_deref().map(|name| cluster.delete_snapshot(project, name));
            let kept = Kept { snapshot, id: ApiId::random(), sandbox, name, _charge };
            responder.respond(Ok(kept.info()));
            cluster.snapshots.insert(project, kept);
        });
    }

    pub fn delete_snapshot(&mut self, project: Project, id_or_name: &str) -> Result<(), Refusal> {
        match self.snapshots.remove(project, id_or_name) {
            Some(snapshot) => self.delete(&snapshot),
            None if self.templates.find(project, id_or_name).is_ok() => Err(Refusal::new(
                StatusCode::FORBIDDEN,
                "a template of the scenario cannot be deleted",
            )),
            None => Err(Refusal::not_found("the snapshot")),
        }
    }

    /// Responds once the snapshot is taken, with a promise of each child. Children have their
    /// parent's files, metadata and lifecycle, and none of its running commands.
    pub fn fork(
        &mut self,
        project: Project,
        id: &str,
        count: u32,
        seconds: u32,
        responder: Responder<Vec<Promise<wire::Sandbox>>>,
    ) {
        let (id, timeout) = (
            or_refuse!(responder, self.find(project, id)),
            or_refuse!(responder, timeout(seconds)),
        );
        if !(1..=MOST_CHILDREN).contains(&count) {
            return responder.refuse(Refusal::invalid("`count` must be from 1 to 100"));
        }
        let parent = &or_refuse!(responder, self.sandbox(id)).request;
        let (metadata, lifecycle) = (parent.metadata.clone(), parent.lifecycle);
        self.take_snapshot(id, responder, move |cluster, snapshot, _, responder| {
            let (workload, disk) = (snapshot.label.workload, &snapshot.disk);
            let source =
                Source { workload, snapshot: Some(snapshot.clone()), cpu: None, memory: None };
            let mut ask_for_child = |responder: Responder<_>| {
                let _charge = or_refuse!(responder, cluster.charge_for(&metadata, None));
                let (metadata, disk) = (metadata.clone(), disk.clone());
                let request = Request {
                    project,
                    timeout,
                    lifecycle,
                    metadata,
                    idempotency_key: None,
                    disk,
                    _charge,
                };
                cluster.ask_for(&source, request, responder);
            };
            let children = (0..count).map(|_| promise()).map(|(responder, promise)| {
                ask_for_child(responder);
                promise
            });
            responder.respond(Ok(children.collect()));
            _ = cluster.delete(&snapshot);
        });
    }

    /// Calls `then` with a snapshot of a sandbox, and with that sandbox's id.
    fn take_snapshot<T: 'static>(
        &mut self,
        id: SandboxId,
        responder: Responder<T>,
        then: impl FnOnce(&mut Self, Snapshot, ApiId, Responder<T>) + 'static,
    ) {
        let (number, reserved) =
            (self.snapshots.next_number(), or_refuse!(responder, self.status(id)).reserved);
        let sandbox = or_refuse!(responder, self.sandbox(id));
        let (api_id, label, origin, disk) =
            (sandbox.id, sandbox.label, sandbox.origin, sandbox.request.disk.clone());
        self.control(id, ControlKind::Snapshot { number, kept: None }, move |cluster, result| {
            if let Reply::Snapshot(id) = or_refuse!(responder, result) {
                then(
                    cluster,
                    Snapshot { id, number, label, origin, reserved, disk },
                    api_id,
                    responder,
                );
            }
        });
    }

    fn delete(&mut self, snapshot: &Snapshot) -> Result<(), Refusal> {
        let (_, at) = self.platform.submit(api::Request::DeleteSnapshot(snapshot.id))?;
        self.trace.write(snapshot.label, [at, at], served::OK, ServedOp::Delete(snapshot.number));
        Ok(())
    }
}
