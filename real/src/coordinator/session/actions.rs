//! Turns the model's actions into requests to agents.

use std::io::Write;

use sandtable_model::action::{Action, OpId, SnapshotSource, Task, Transfer};
use sandtable_model::api::Work;
use sandtable_model::driver::Client;
use sandtable_model::facts::Observer;
use sandtable_model::ids::{NodeId, WorkloadId};
use sandtable_model::scenario::incidents::share;
use sandtable_model::units::{Bytes, Span};
use sandtable_model::world::Effect;

use super::{Pending, Session, exit_result};
use crate::coordinator::Fault;
use crate::coordinator::attachments::Trim;
use crate::journal::Annotations;
use crate::protocol::{Accesses, Outcome, Request};

/// The number of a request that no action waits for.
pub(super) const UNAWAITED: u64 = 0;

impl<C: Client, O: Observer, W: Write> Session<C, O, W> {
    pub(super) fn apply(&mut self, effect: Effect) {
        self.serial += 1;
        match effect {
            Effect::SetTimer(at, timer) => {
                _ = self.timers.insert((at, timer.rank(), self.serial), timer)
            }
            Effect::Start(node, id, action) => {
                let (started, suspended, stood_still) = (self.now, None, Span::ZERO);
                let pending = Pending { op: id, node, started, suspended, stood_still };
                self.pending.insert(self.serial, pending);
                self.numbers.insert(id, self.serial);
                if self.start_served(self.serial, node, id, action) {
                    return;
                }
                if let Some(request) = self.start(self.serial, node, id, action) {
                    self.links[node.index()].send(request);
                } else if id.sandbox().is_some() {
                    self.instant.push_back(self.serial);
                }
            }
            Effect::Cancel(node, op) => {
                self.set_suspended(op, false);
                match self.numbers.get(&op) {
                    Some(&op) if self.served.deliveries.stop_waiting(op) => {
                        self.instant.push_back(op)
                    }
                    Some(&op) => self.links[node.index()].send(Request::Cancel { op }),
                    None => {}
                }
            }
            // A command stands still with its sandbox, whose pause and resume are actions of their own.
            Effect::Suspend(command) => self.set_suspended(OpId::Exec(command), true),
            Effect::Resume(command) => self.set_suspended(OpId::Exec(command), false),
            Effect::Attach { node, sandbox, workload, needs } => {
                self.attachments.attach(sandbox, node, workload, needs)
            }
            Effect::Detach(sandbox) => {
                self.served.forget(sandbox);
                self.attachments.detach(sandbox).into_iter().for_each(|it| self.trim(it))
            }
            Effect::DeleteSnapshot(node, snapshot) => {
                self.discard_served(snapshot);
                if let Some(snapshot) = self.snapshots.remove(&snapshot) {
                    self.links[node.index()].send(Request::Discard { op: UNAWAITED, snapshot });
                }
            }
            Effect::Wipe(node) => {
                self.links[node.index()].send(Request::Wipe);
                self.transfers.cut(node);
                self.served.deliveries.wipe_snapshots(node);
                self.attachments.wipe(node).into_iter().for_each(|trim| self.trim(trim));
            }
            Effect::ThrottleStore(millionths) => {
                self.transfers.throttle_store(share(millionths), self.now)
            }
            Effect::ThrottleNode(..) => unreachable!("refused before a run"),
        }
    }

    fn set_suspended(&mut self, op: OpId, is_suspended: bool) {
        if let Some(pending) = self.numbers.get(&op).and_then(|it| self.pending.get_mut(it)) {
            pending.stood_still += pending.suspended.map_or(Span::ZERO, |since| self.now - since);
            pending.suspended = is_suspended.then_some(self.now);
        }
    }

    /// Returns the request for an action. There is none for an action that needs nothing of a host,
    /// or for a transfer, whose chunks [`Self::move_bytes`] sends.
    fn start(&mut self, op: u64, node: NodeId, id: OpId, action: Action) -> Option<Request> {
        let (id, workload) = (id.sandbox().unwrap_or_default(), action.label.workload);
        let sandbox = self.number(id);
        let host = &self.header.nodes[node.index()].1;
        let has_shell = host.image.is_some() || host.service.is_some();
        Some(match action.task {
            // A service has a template for each workload, which gives a sandbox its size.
            Task::Create { .. } if host.service.is_some() => {
                let provision = Default::default();
                Request::Restore { op, sandbox, template: workload.index(), provision }
            }
            Task::Create { cpu, memory } => {
                // A Linux guest sees all that it reserved, since a command may use any of it.
                let most = if has_shell { u16::MAX } else { self.threads[workload.index()] };
                let provision = self.attachments.provision(id, workload);
                Request::Create { op, sandbox, threads: cpu.threads().min(most), memory, provision }
            }
            Task::Restore(None) => {
                let template = self.template(node, workload).expect("the node was prepared");
                let provision = self.attachments.provision(id, workload);
                Request::Restore { op, sandbox, template, provision }
            }
            Task::Restore(Some(SnapshotSource { snapshot, node: home, is_copied })) => {
                let folder = (home != node).then(|| self.prepared[&home].folder.clone());
                let parent = self.snapshots[&snapshot];
                Request::Fork { op, sandbox, parent, folder, copies: is_copied }
            }
            Task::Lease(member) => {
                let growth =
                    Some(self.attachments.lease(id, member)).filter(|it| *it > Bytes::ZERO)?;
                let (accesses, none) = (Accesses { growth, ..Accesses::default() }, Span::ZERO);
                let sandbox = self.number(member);
                Request::Exec { op, sandbox, cpu: none, wait: none, threads: 1, accesses }
            }
            Task::Exec(spec) => {
                let text =
                    spec.text.and_then(|text| self.journaled.driver.client().text(workload, text));
                match text.filter(|_| has_shell) {
                    Some(text) => {
                        let max_output = self.scenario.workload(workload).commands.max_output;
                        Request::Shell { op, sandbox, command: text, max_output }
                    }
                    None => {
                        let (Work { cpu, wait, threads }, accesses) =
                            (spec.work, self.attachments.accesses(id, spec.portion));
                        // Under a server, the layers are those of an OCI image, which is not read.
                        let is_served = self.header.serves_until.is_some();
                        let accesses = if is_served { Accesses::default() } else { accesses };
                        Request::Exec { op, sandbox, cpu, wait, threads, accesses }
                    }
                }
            }
            Task::Stop => Request::Stop { op, sandbox },
            Task::Return => return None,
            Task::Reset => Request::Reset { op, sandbox, template: self.template(node, workload) },
            Task::Snapshot(snapshot) => {
                self.snapshots.insert(snapshot, sandbox);
                Request::Snapshot { op, sandbox, snapshot: sandbox, note: String::new() }
            }
            Task::Pause { swap } => Request::Pause { op, sandbox, swap },
            Task::Resume => Request::Resume { op, sandbox },
            Task::Transfer(Transfer::Evict { layer, .. }) => {
                self.attachments.evict(node, layer);
                Request::Trim { op, layer, keep: Bytes::ZERO }
            }
            Task::Transfer(
                Transfer::Unpack { .. } | Transfer::Upload { .. } | Transfer::Disk { .. },
            ) => {
                unreachable!("refused before a run")
            }
            Task::Transfer(transfer) => {
                if let Transfer::Fetch(fetch) = transfer {
                    self.attachments.fetch(node, fetch);
                }
                self.transfers.begin(op, node, transfer, self.now);
                return None;
            }
        })
    }

    fn template(&self, node: NodeId, workload: WorkloadId) -> Option<usize> {
        self.prepared.get(&node)?.templates.iter().position(|it| *it == workload)
    }

    /// Sends the chunks that are due, and completes the transfers that have ended.
    pub fn move_bytes(&mut self) -> Result<(), Fault> {
        while !self.is_over() {
            self.transfers.advance(self.now, |node, chunk| self.links[node.index()].send(chunk));
            let Some(op) = self.transfers.find_ended(self.now, &self.is_lost) else { break };
            let Some(transfer) = self.transfers.remove(op) else { break };
            let is_lost = self.is_lost[transfer.node.index()];
            let (result, detail) = exit_result(
                if is_lost { Outcome::Cancelled } else { transfer.outcome },
                None,
                false,
            );
            let annotations = Annotations { detail, ..Annotations::default() };
            self.complete(op, transfer.work, result, annotations)?;
            let layer = transfer.source.map(|(layer, _)| layer);
            let trim = layer.and_then(|layer| self.attachments.release(transfer.node, layer));
            trim.into_iter().for_each(|trim| self.trim(trim));
        }
        Ok(())
    }

    pub(super) fn trim(&mut self, (node, layer, keep): Trim) {
        // A layer of an OCI image is on a node whole or not at all.
        match self.served.provisions.layers.get(&layer.shape) {
            Some(whole) if keep.0 >= whole.size => {}
            Some(whole) => self.drop_layer(node, whole.diff_id.clone()),
            // The top of each such image is an empty layer, which no node has.
            None if self.header.serves_until.is_some() => {}
            None => self.links[node.index()].send(Request::Trim { op: UNAWAITED, layer, keep }),
        }
    }
}
