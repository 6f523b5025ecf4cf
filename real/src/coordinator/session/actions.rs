//! Turns the model's actions into requests to agents.

use std::io::Write;

use sandtable_model::edge::{Action, Command, OpId, OpKind, Order, Origin, SandboxId, Task};
use sandtable_model::incidents::share;
use sandtable_model::scenario::{NodeId, WorkloadId};
use sandtable_model::units::{Bytes, Span};

use super::{Pending, Session, judge, number};
use crate::coordinator::Fault;
use crate::coordinator::tenants::Trim;
use crate::journal::{Aside, Call};
use crate::protocol::{Intake, Outcome, Request};

/// The number of a request that no action waits for.
const UNAWAITED: u64 = 0;

impl<W: Write> Session<'_, W> {
    pub(super) fn carry_out(&mut self, call: Call) {
        self.serial += 1;
        match call {
            Call::Wake { at, timer } => {
                _ = self.timers.insert((at, timer.rank(), self.serial), timer)
            }
            Call::Cancel { node, op } => {
                self.set_suspended(op, false);
                if let Some(&op) = self.numbers.get(&op) {
                    self.links[node.index()].send(Request::Cancel { op });
                }
            }
            // A command stands still with its sandbox, whose pause and resume are actions of their own.
            Call::Suspend { op, .. } => self.set_suspended(op, true),
            Call::Resume { op, .. } => self.set_suspended(op, false),
            Call::Order(order) => self.obey(order),
            Call::Start { node, op: id, action } => {
                let pending = Pending { op: id, node, started: self.now, is_suspended: false };
                self.pending.insert(self.serial, pending);
                self.numbers.insert(id, self.serial);
                match self.start(self.serial, node, id.sandbox, action) {
                    Some(request) => self.links[node.index()].send(request),
                    None if id.kind == OpKind::Transfer => {}
                    None => self.instant.push_back(self.serial),
                }
            }
        }
    }

    fn set_suspended(&mut self, op: OpId, is_suspended: bool) {
        if let Some(pending) = self.numbers.get(&op).and_then(|it| self.pending.get_mut(it)) {
            pending.is_suspended = is_suspended;
        }
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Wipe(node) => {
                self.links[node.index()].send(Request::Wipe);
                self.transfers.cut(node);
                self.tenants.wipe(node).into_iter().for_each(|trim| self.trim(trim));
            }
            Order::Discard { node, snapshot } => {
                let discard = Request::Discard { op: UNAWAITED, snapshot: number(snapshot) };
                self.links[node.index()].send(discard);
            }
            Order::Store { millionths } => {
                self.transfers.throttle_store(share(millionths), self.now);
            }
            Order::Slow { .. } => unreachable!("refused before a run"),
        }
    }

    /// Gives the request for an action, unless it needs nothing of a host, or is a transfer, whose
    /// chunks follow in their time.
    fn start(&mut self, op: u64, node: NodeId, id: SandboxId, action: Action) -> Option<Request> {
        let sandbox = number(self.tenants.body(id));
        let script = &self.scripts[action.workload.index()];
        let has_a_shell = self.header.nodes[node.index()].1.image.is_some();
        Some(match action.task {
            Task::Create { cpu, memory } => {
                // A Linux guest sees all that it reserved, since a command may use any of it.
                let most =
                    if has_a_shell { u16::MAX } else { self.threads[action.workload.index()] };
                let provision = self.tenants.provision(id, action.workload);
                Request::Create { op, sandbox, threads: cpu.threads().min(most), memory, provision }
            }
            Task::Restore { fork: None, .. } => {
                let template = self.template(node, action.workload).expect("the node was prepared");
                let provision = self.tenants.provision(id, action.workload);
                Request::Restore { op, sandbox, template, provision }
            }
            Task::Restore { fork: Some(Origin { snapshot, node: home }), .. } => {
                let folder = (home != node).then(|| self.prepared[&home].folder.clone());
                let fork = self.scenario.workload(action.workload).conduct.fork;
                let copies = fork.is_some_and(|fork| fork.copies);
                Request::Fork { op, sandbox, parent: number(snapshot), folder, copies }
            }
            Task::Lease { member } => {
                let growth = Some(self.tenants.lease(id, member)).filter(|it| *it > Bytes::ZERO)?;
                let (intake, none) = (Intake { growth, ..Intake::default() }, Span::ZERO);
                let sandbox = number(member);
                Request::Exec { op, sandbox, cpu: none, wait: none, threads: 1, intake }
            }
            Task::Exec { step, command: Command { cpu, wait, threads } } => {
                match script.text(action.index, step).filter(|_| has_a_shell) {
                    Some(text) => {
                        let max_output = script.commands().max_output;
                        Request::Shell { op, sandbox, command: text.into(), max_output }
                    }
                    None => {
                        let intake = self.tenants.intake(id, action, step, script);
                        Request::Exec { op, sandbox, cpu, wait, threads, intake }
                    }
                }
            }
            Task::Stop => Request::Stop { op, sandbox },
            Task::Return => return None,
            Task::Reset => {
                Request::Reset { op, sandbox, template: self.template(node, action.workload) }
            }
            Task::Snapshot => Request::Snapshot { op, sandbox },
            Task::Pause { swap } => Request::Pause { op, sandbox, swap },
            Task::Resume => Request::Resume { op, sandbox },
            Task::Fetch(_) | Task::Write { .. } | Task::Carry { .. } => {
                if let Task::Fetch(fetch) = action.task {
                    self.tenants.fetch(node, fetch);
                }
                self.transfers.begin(op, node, action.task, self.now);
                return None;
            }
            Task::Evict { layer, .. } => {
                self.tenants.evict(node, layer);
                Request::Trim { op, layer, keep: Bytes::ZERO }
            }
            Task::Unpack { .. } | Task::Upload { .. } => unreachable!("refused before a run"),
        })
    }

    fn template(&self, node: NodeId, workload: WorkloadId) -> Option<usize> {
        self.prepared.get(&node)?.templates.iter().position(|it| *it == workload)
    }

    /// Sends the chunks that are due, and completes the transfers that have ended.
    pub(super) fn move_bytes(&mut self) -> Result<(), Fault> {
        while !self.tape.model.is_over() {
            self.transfers.advance(self.now, |node, chunk| self.links[node.index()].send(chunk));
            let Some(op) = self.transfers.find_ended(self.now, &self.is_lost) else { break };
            let Some(transfer) = self.transfers.remove(op) else { break };
            let is_lost = self.is_lost[transfer.node.index()];
            let (failure, detail) =
                judge(if is_lost { Outcome::Cancelled } else { transfer.outcome }, None);
            self.complete(op, transfer.work, failure, Aside { detail, ..Aside::default() })?;
            let trim =
                transfer.source.and_then(|(layer, _)| self.tenants.let_go(transfer.node, layer));
            trim.into_iter().for_each(|trim| self.trim(trim));
        }
        Ok(())
    }

    pub(super) fn trim(&self, (node, layer, keep): Trim) {
        self.links[node.index()].send(Request::Trim { op: UNAWAITED, layer, keep });
    }
}
