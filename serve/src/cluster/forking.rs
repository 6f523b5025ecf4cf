//! Snapshots, and forks, each of which is a snapshot, creates from it, and a delete.

use hyper::StatusCode;
use sandtable_config::trace::served::{self, ServedOp};
use sandtable_e2b::sandboxes::{self as wire, SnapshotInfo};
use sandtable_model::api::{self, Reply};
use sandtable_model::ids::SandboxId;
use sandtable_model::recording::ControlKind;
use sandtable_real::coordinator::Payload;

use super::Cluster;
use super::creating::{Source, timeout};
use super::registry::{ApiId, Request};
use super::snapshots::{Kept, Snapshot};
use crate::budget::Charge;
use crate::refusal::Refusal;
use crate::responder::{Promise, Responder, or_refuse, promise};
use crate::templates::Project;

const MOST_CHILDREN: u32 = 100;
/// A name goes into the note that a real node keeps.
const LONGEST_NAME: usize = 1000;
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
        let _charge = or_refuse!(responder, self.charge_for_snapshot(name.as_deref()));
        let own_id = ApiId::random();
        let note = self.snapshot_note(id, own_id, name.clone());
        self.take_snapshot(id, note, responder, move |cluster, snapshot, sandbox, responder| {
            name.as_deref().map(|name| cluster.delete_snapshot(project, name));
            let kept = Kept { snapshot, id: own_id, sandbox, name, _charge };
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
        self.take_snapshot(id, String::new(), responder, move |cluster, snapshot, _, responder| {
            let (workload, disk) = (snapshot.label.workload, &snapshot.disk);
            let source = Source {
                workload,
                snapshot: Some(snapshot.clone()),
                cpu: None,
                memory: None,
                kept: None,
            };
            let mut ask_for_child = |responder: Responder<_>| {
                let environment = snapshot.environment.clone();
                let _charge = cluster.charge_for(&metadata, None, environment.as_deref());
                let _charge = or_refuse!(responder, _charge);
                let (metadata, disk) = (metadata.clone(), disk.clone());
                let request = Request {
                    project,
                    timeout,
                    lifecycle,
                    metadata,
                    idempotency_key: None,
                    disk,
                    environment,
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

    pub(super) fn charge_for_snapshot(&self, name: Option<&str>) -> Result<Charge, Refusal> {
        let bytes = name.map_or(0, str::len);
        if self.world.is_real() && bytes > LONGEST_NAME {
            return Err(Refusal::invalid("a snapshot's name is over the limit of 1,000 bytes"));
        }
        self.budget.charge(SNAPSHOT_BYTES + 2 * bytes)
    }

    /// Calls `then` with a snapshot of a sandbox, and with that sandbox's id. A real node keeps
    /// the `note` with it.
    fn take_snapshot<T: 'static>(
        &mut self,
        id: SandboxId,
        note: String,
        responder: Responder<T>,
        then: impl FnOnce(&mut Self, Snapshot, ApiId, Responder<T>) + 'static,
    ) {
        let (number, reserved) =
            (self.snapshots.next_number(), or_refuse!(responder, self.status(id)).reserved);
        let sandbox = or_refuse!(responder, self.sandbox(id));
        let (api_id, label, origin, disk) =
            (sandbox.id, sandbox.label, sandbox.origin, sandbox.request.disk.clone());
        let environment = sandbox.request.environment.clone();
        let kind = ControlKind::Snapshot { number, kept: None };
        self.control_with(id, kind, Some(Payload::Snapshot { note }), move |cluster, result| {
            if let Reply::Snapshot(id) = or_refuse!(responder, result) {
                then(
                    cluster,
                    Snapshot {
                        id,
                        number,
                        is_adopted: false,
                        label,
                        origin,
                        reserved,
                        disk,
                        environment,
                    },
                    api_id,
                    responder,
                );
            }
        });
    }

    fn delete(&mut self, snapshot: &Snapshot) -> Result<(), Refusal> {
        let (_, at) = self.platform.submit(api::Request::DeleteSnapshot(snapshot.id))?;
        if !snapshot.is_adopted {
            self.trace.write(
                snapshot.label,
                [at, at],
                served::OK,
                ServedOp::Delete(snapshot.number),
            );
        }
        Ok(())
    }
}
