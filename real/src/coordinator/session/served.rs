//! The actions of a server's sandboxes, which start from OCI images and run their users' commands.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use sandtable_container::CPU_PERIOD;
use sandtable_guest::{Configuration, Exit, Status};
use sandtable_model::action::{Action, OpId, SnapshotSource, Task, Transfer};
use sandtable_model::api::{ExitStatus, Work};
use sandtable_model::driver::Client;
use sandtable_model::facts::Observer;
use sandtable_model::ids::{CommandId, NodeId, SandboxId, SnapshotId, WorkloadId};
use sandtable_model::units::{Bytes, Span};
use sandtable_model::usage;
use tokio::runtime::Handle;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;

use super::actions::UNAWAITED;
use super::deliveries::{Deliveries, Item, Need, Then, Waiter};
use super::ledger::{CpuLedger, Reporter};
use super::{Session, number};
use crate::coordinator::{Fault, Guest};
use crate::cost::work_of;
use crate::journal::Annotations;
use crate::link::Incoming;
use crate::protocol::{
    self, Found, Image, Limits, Outcome, Report, Request, SandboxSpec, Usage, printable,
};

/// What a server's sandboxes are made of, beyond what the model knows.
#[derive(Default)]
pub struct Provisions {
    /// The image of each workload, and of each pool's members.
    pub images: BTreeMap<WorkloadId, Arc<sandtable_oci::Image>>,
    /// The layers of those images, by their positions in the scenario's store.
    pub layers: BTreeMap<u32, sandtable_oci::Layer>,
    pub disk: Bytes,
    pub processes: u32,
    pub are_microvms: bool,
}

/// What goes to a node with a request, and never into the model or the journal.
pub enum Payload {
    Sandbox(Order),
    Snapshot { note: String },
}

/// What a client has asked of its sandbox.
pub struct Order {
    /// Layers that the model does not know reach the node just before the create.
    pub image: Arc<sandtable_oci::Image>,
    pub variables: Vec<(String, String)>,
    /// The node keeps this, for a server that starts after a crash.
    pub note: String,
    pub kept: Option<Existing>,
}

/// A sandbox that a node has kept from an earlier server.
#[derive(Clone, Copy)]
pub struct Existing {
    pub number: u64,
    /// Whether it is frozen although its client has not paused it.
    pub must_thaw: bool,
}

#[derive(Default)]
pub struct Served {
    pub provisions: Provisions,
    pub deliveries: Deliveries,
    /// The commands that the model has started, and that the server is still to take.
    pub commands: VecDeque<(CommandId, Guest)>,
    /// Where tasks run, and where they report as a node would.
    executor: Option<(Handle, UnboundedSender<Incoming>)>,
    sandboxes: HashMap<SandboxId, Sandbox>,
    snapshots: HashMap<SnapshotId, u64>,
    /// Those who wait for what a sandbox uses, by its node and its number.
    measures: HashMap<u64, (NodeId, Vec<oneshot::Sender<Usage>>)>,
    last_number: u64,
}

#[derive(Default)]
struct Sandbox {
    /// It waits here until the create begins.
    order: Option<Order>,
    /// What its node calls it. A request that leases a member has that one's.
    number: Option<u64>,
    guest: Option<Guest>,
    /// The notes of the snapshots that were asked for and have not begun.
    notes: VecDeque<String>,
    ledger: CpuLedger,
}

/// The numbers of served sandboxes, snapshots and deliveries start here, above all others.
const FIRST_NUMBER: u64 = 1 << 62;
/// The status of a command that did not start, or whose end nobody saw.
const NO_STATUS: ExitStatus = ExitStatus(255);
/// E2B's default user, which every sandbox has, and its default memory.
const USER: &str = "user";
const MEMORY: Bytes = Bytes(512 << 20);
/// A container needs this much for its agent and a shell, and a microVM more for its kernel.
const LEAST_MEMORY: Bytes = Bytes(32 << 20);
const LEAST_GUEST_MEMORY: Bytes = Bytes(128 << 20);

impl Provisions {
    /// Returns the limits of a sandbox with this reservation. Its CPU is a share for admission, so
    /// the limit is the whole cores that the model lets its commands use.
    pub fn limits(&self, reserved: usage::Usage) -> Limits {
        let least = if self.are_microvms { LEAST_GUEST_MEMORY } else { LEAST_MEMORY };
        let memory =
            if reserved.memory == Bytes::ZERO { MEMORY } else { reserved.memory.max(least) };
        Limits {
            millicores: Some(1000 * u32::from(reserved.cpu.threads())),
            memory,
            disk: if self.are_microvms {
                self.disk
            } else {
                self.disk.min(Bytes(memory.0 / 4 * 3))
            },
            processes: Some(self.processes),
        }
    }
}

impl Order {
    fn image(&self) -> Image {
        let mut image = Image::from(&*self.image);
        image.env.extend(self.variables.iter().cloned());
        image.user.get_or_insert_with(|| USER.into());
        Image { accounts: vec![USER.into()], ..image }
    }
}

impl Served {
    pub fn new(
        provisions: Provisions,
        executor: Handle,
        reports: UnboundedSender<Incoming>,
    ) -> Self {
        let executor = Some((executor, reports));
        Self { provisions, executor, last_number: FIRST_NUMBER, ..Self::default() }
    }

    /// Notes what an earlier agent has left on a node.
    pub fn note(&mut self, node: NodeId, found: &Found) {
        match found {
            Found::Layer { diff_id } => {
                _ = self.deliveries.held.insert((node, Item::Layer(diff_id.clone())))
            }
            Found::Sandbox { sandbox: number, .. } | Found::Snapshot { snapshot: number, .. } => {
                self.last_number = self.last_number.max(*number);
            }
        }
    }

    pub fn keep_snapshot(&mut self, id: SnapshotId, node: NodeId, number: u64) {
        self.snapshots.insert(id, number);
        self.deliveries.held.insert((node, Item::Snapshot(number)));
    }

    pub(super) fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    /// Finds the sandbox that its node knows by this number.
    pub(super) fn find(&self, number: u64) -> Option<SandboxId> {
        self.sandboxes.iter().find(|(_, it)| it.number == Some(number)).map(|(id, _)| *id)
    }

    pub(super) fn forget(&mut self, id: SandboxId) {
        self.sandboxes.remove(&id).and_then(|it| it.guest).inspect(|guest| guest.revoke());
    }

    pub(super) fn lose(&mut self, node: NodeId) {
        self.deliveries.lose(node);
        self.measures.retain(|_, (at, _)| *at != node);
    }

    pub(super) fn measured(&mut self, number: u64, usage: Option<Usage>) {
        let askers = self.measures.remove(&number).into_iter().flat_map(|(_, askers)| askers);
        askers.for_each(|asker| _ = usage.map(|usage| asker.send(usage)));
    }

    /// Does work on channels, whose end is reported as that of the operation `op`.
    pub(super) fn spawn(
        &self,
        op: u64,
        node: NodeId,
        work: impl Future<Output = Result<(), String>> + Send + 'static,
    ) {
        let Some((executor, reports)) = self.executor.clone() else { return };
        executor.spawn(async move {
            let reason = protocol::Reason::CreateFailed;
            let failed = |why: String| Outcome::Failed { reason, detail: printable(&why) };
            let (outcome, none) = (work.await.map_or_else(failed, |()| Outcome::Ok), Span::ZERO);
            let done = Report::Done {
                op,
                wall: none,
                cpu: none,
                launch: none,
                outcome,
                ran: None,
                steal: None,
            };
            let _ = reports.send((node, Ok(done)));
        });
    }
}

impl<C: Client, O: Observer, W: Write> Session<C, O, W> {
    /// Returns the way to the guest of a sandbox that is on a node.
    pub fn guest(&mut self, id: SandboxId) -> Option<Guest> {
        let (node, number) = (self.node_of(id)?, self.number(id));
        self.guest_on(node, number, id)
    }

    pub fn annotate(&mut self, id: SandboxId, note: String) {
        let request = Request::Annotate { op: UNAWAITED, sandbox: self.number(id), note };
        self.node_of(id).inspect(|node| self.links[node.index()].send(request));
    }

    pub fn measure(&mut self, id: SandboxId, asker: oneshot::Sender<Usage>) {
        let (Some(node), sandbox) = (self.node_of(id), self.number(id)) else { return };
        self.served.measures.entry(sandbox).or_insert((node, Vec::new())).1.push(asker);
        self.links[node.index()].send(Request::Measure { sandbox });
    }

    /// Destroys something that an earlier agent has left, unless it has been adopted.
    pub fn destroy_unless_adopted(&mut self, found: impl Iterator<Item = (NodeId, Found)>) {
        let adopted: std::collections::HashSet<_> =
            self.served.sandboxes.values().filter_map(|it| it.number).collect();
        for (node, found) in found {
            let is_held = |it| self.served.deliveries.held.contains(&(node, Item::Snapshot(it)));
            self.links[node.index()].send(match found {
                Found::Sandbox { sandbox, .. } if !adopted.contains(&sandbox) => {
                    Request::Stop { op: UNAWAITED, sandbox }
                }
                Found::Snapshot { snapshot, .. } if !is_held(snapshot) => {
                    Request::Discard { op: UNAWAITED, snapshot }
                }
                _ => continue,
            });
        }
    }

    /// Completes a command, and returns the work that would take as long on a node of its own.
    pub fn command_ended(
        &mut self,
        command: CommandId,
        exit: Option<Exit>,
    ) -> Result<Option<Work>, Fault> {
        self.catch_up()?;
        let Some(&op) = self.numbers.get(&OpId::Exec(command)) else { return Ok(None) };
        let pending = &self.pending[&op];
        let ran = pending.suspended.unwrap_or(self.now) - pending.started - pending.stood_still;
        let sandbox = self.journaled.driver.model().sandbox_status(command.sandbox);
        let cores = sandbox.map_or(1, |it| it.reserved.cpu.threads());
        let unseen = Work { wait: ran, ..Work::default() };
        let burst = if self.served.provisions.are_microvms { Duration::ZERO } else { CPU_PERIOD };
        let work = exit.map_or(unseen, |exit| work_of(&exit, ran, cores, burst));
        let status = match exit.map(|exit| exit.status) {
            Some(Status::Code(code)) => ExitStatus(code),
            // A shell reports a signal so.
            Some(Status::Signal(signal)) => ExitStatus(128 | signal),
            None => NO_STATUS,
        };
        let cpu = self.uncounted(op, Reporter::Guest, work.cpu);
        self.complete(op, cpu, Ok(status), Annotations::default()).map(|()| Some(work))
    }

    /// Returns the part of the `cpu` reported for the operation `op` that no other has been charged.
    pub(super) fn uncounted(&mut self, op: u64, reporter: Reporter, cpu: Span) -> Span {
        let id = self.pending.get(&op).and_then(|pending| pending.op.sandbox());
        let ledger = id.and_then(|id| self.ledger(id));
        ledger.map_or(cpu, |ledger| ledger.enter(reporter, cpu))
    }

    fn ledger(&mut self, id: SandboxId) -> Option<&mut CpuLedger> {
        Some(&mut self.served.sandboxes.get_mut(&self.attachments.runs_in(id))?.ledger)
    }

    /// Returns the number that its node knows a sandbox by.
    pub(super) fn number(&self, id: SandboxId) -> u64 {
        let id = self.attachments.runs_in(id);
        self.served.sandboxes.get(&id).and_then(|it| it.number).unwrap_or(number(id))
    }

    /// Keeps what came with a request for a sandbox, before the request's effects are applied.
    pub(super) fn take_payload(&mut self, id: SandboxId, payload: Payload) {
        let node = self.node_of(id);
        let sandbox = self.served.sandboxes.entry(id).or_default();
        match payload {
            Payload::Snapshot { note } => sandbox.notes.push_back(note),
            Payload::Sandbox(order) => {
                if let Some((kept, node)) = order.kept.zip(node) {
                    sandbox.number = Some(kept.number);
                    let thaw = Request::Resume { op: UNAWAITED, sandbox: kept.number };
                    kept.must_thaw.then(|| self.links[node.index()].send(thaw));
                }
                sandbox.order = Some(order);
            }
        }
    }

    /// Begins an action that only a server has, and returns whether this is one.
    pub(super) fn start_served(&mut self, op: u64, node: NodeId, id: OpId, action: Action) -> bool {
        let Provisions { images, layers, .. } = &self.served.provisions;
        let (image, sandbox) =
            (images.get(&action.label.workload), id.sandbox().unwrap_or_default());
        let is_served = self.scenario.workload(action.label.workload).options.is_served;
        match (action.task, id, image.cloned()) {
            (Task::Transfer(Transfer::Fetch(fetch)), ..) => {
                let Some(layer) = layers.get(&fetch.layer.shape).cloned() else { return false };
                self.attachments.fetch(node, fetch);
                let (needs, then) = (vec![Need::Layer(layer)], Then::Fetched(fetch.layer));
                self.supply(op, Waiter { node, needs, then });
            }
            (Task::Transfer(Transfer::Evict { layer, .. }), ..) if !images.is_empty() => {
                self.attachments.evict(node, layer);
                self.trim((node, layer, Bytes::ZERO));
                self.instant.push_back(op);
            }
            (_, _, None) => return false,
            (Task::Create { .. }, _, Some(image)) => {
                self.create(op, (node, sandbox), action, image, None)
            }
            (Task::Restore(source), _, Some(image)) => {
                self.create(op, (node, sandbox), action, image, source)
            }
            (Task::Lease(member), ..) => self.lease(op, (node, sandbox), member),
            (Task::Exec(_), OpId::Exec(command), _) if is_served => {
                self.ledger(sandbox).into_iter().for_each(CpuLedger::begin_command);
                // A sandbox has no guest if it has ended within the event that started the command.
                match self.guest_on(node, self.number(sandbox), sandbox) {
                    Some(guest) => self.served.commands.push_back((command, guest)),
                    None => self.instant.push_back(op),
                }
            }
            (Task::Snapshot(id), ..) => {
                let notes = self.served.sandboxes.get_mut(&sandbox).map(|it| &mut it.notes);
                let note = notes.and_then(VecDeque::pop_front).unwrap_or_default();
                let (sandbox, snapshot) = (self.number(sandbox), self.served.next_number());
                self.served.keep_snapshot(id, node, snapshot);
                self.links[node.index()].send(Request::Snapshot { op, sandbox, snapshot, note });
            }
            _ => return false,
        }
        true
    }

    /// Deletes a served snapshot, and its copies on other nodes.
    pub(super) fn discard_served(&mut self, id: SnapshotId) {
        let Some(snapshot) = self.served.snapshots.remove(&id) else { return };
        for (node, link) in (0..).map(NodeId).zip(&self.links) {
            if self.served.deliveries.held.remove(&(node, Item::Snapshot(snapshot))) {
                link.send(Request::Discard { op: UNAWAITED, snapshot });
            }
        }
    }

    /// Creates a client's sandbox as it was ordered, or else a pool's member from its `image`.
    fn create(
        &mut self,
        op: u64,
        (node, id): (NodeId, SandboxId),
        action: Action,
        image: Arc<sandtable_oci::Image>,
        source: Option<SnapshotSource>,
    ) {
        let (sandbox, status) =
            (self.served.next_number(), self.journaled.driver.model().sandbox_status(id));
        let own = self.served.sandboxes.entry(id).or_default();
        own.number = Some(sandbox);
        let (variables, note, kept) = Default::default();
        let order = own.order.take().unwrap_or(Order { image, variables, note, kept });
        let source =
            source.and_then(|it| Some((*self.served.snapshots.get(&it.snapshot)?, it.node)));
        let layers = order.image.layers.iter().cloned().map(Need::Layer);
        let needs =
            layers.chain(source.map(|(number, home)| Need::Snapshot { number, home })).collect();
        let spec = Box::new(SandboxSpec {
            image: order.image(),
            limits: self.served.provisions.limits(status.map(|it| it.reserved).unwrap_or_default()),
            priority: self.attachments.provision(id, action.label.workload).priority,
            // A pool's members are reset to a clean snapshot, where there are snapshots.
            restores: matches!(action.task, Task::Restore(_))
                || self.scenario.pool_of(action.label.workload).is_some(),
            note: order.note,
        });
        let then = Then::Send(
            Request::Start { op, sandbox, spec, snapshot: source.map(|it| it.0) }.into(),
        );
        self.supply(op, Waiter { node, needs, then });
    }

    /// Gives a pool's member the variables and the note of the request that leases it.
    fn lease(&mut self, op: u64, (node, id): (NodeId, SandboxId), member: SandboxId) {
        self.attachments.lease(id, member);
        let own = self.served.sandboxes.entry(id).or_default();
        let (adopted, order) = (own.number.take(), own.order.take());
        if adopted.is_some() {
            self.served.sandboxes.entry(member).or_default().number = adopted;
            return self.instant.push_back(op);
        }
        let sandbox = self.number(member);
        let Some((order, guest)) = order.zip(self.guest_on(node, sandbox, id)) else {
            return self.instant.push_back(op);
        };
        let Image { env, workdir, user, accounts, .. } = order.image();
        let configuration = Configuration { env, workdir, user, accounts, hostname: None };
        self.links[node.index()].send(Request::Annotate {
            op: UNAWAITED,
            sandbox,
            note: order.note,
        });
        let configure = async move { guest.call()?.configure(configuration).await };
        self.served.spawn(op, node, async { configure.await.map_err(|error| error.message) });
    }

    fn guest_on(&mut self, node: NodeId, number: u64, id: SandboxId) -> Option<Guest> {
        let guest = &mut self.served.sandboxes.get_mut(&id)?.guest;
        Some(
            guest
                .get_or_insert_with(|| Guest::new(number, self.links[node.index()].channels()))
                .clone(),
        )
    }

    fn node_of(&self, id: SandboxId) -> Option<NodeId> {
        self.journaled.driver.model().sandbox_status(id)?.node
    }
}
