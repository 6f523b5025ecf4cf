//! One run, from its first event until every action has been answered.

mod actions;
mod deliveries;
mod ledger;
mod served;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io::{BufWriter, Write};
use std::rc::Rc;
use std::time::{Duration, Instant};

use sandtable_model::action::{Completion, OpId, Phases};
use sandtable_model::api::{self, ApiError, ExitStatus, Output, Reply, RequestId};
use sandtable_model::driver::{Agenda, Client};
use sandtable_model::facts::{Fact, Observer};
use sandtable_model::ids::{NodeId, SandboxId, SnapshotId};
use sandtable_model::lifecycle::{Reason, State};
use sandtable_model::limits::Limit;
use sandtable_model::scenario::Scenario;
use sandtable_model::units::{Span, Time};
use sandtable_model::world::{Event, Rank, Timer};
use tokio::sync::mpsc::UnboundedReceiver;

use self::ledger::Reporter;
pub(super) use self::served::Served;
pub use self::served::{Existing, Order, Payload, Provisions};
use super::attachments::Attachments;
use super::transfers::Transfers;
use super::{Fault, LONGEST_SLEEP, Prepared, Progress};
use crate::journal::{Annotations, Call, Header, Input, JournaledDriver, Line};
use crate::link::{GRACE, Incoming, Link};
use crate::protocol::{self, Outcome, Report, ShellResult};
use crate::{Steal, agent};

/// What a run starts from.
pub(super) struct Plan {
    pub scenario: Rc<Scenario>,
    /// For each workload and each pool, the most threads that a command may ask for.
    pub threads: Vec<u16>,
    pub prepared: BTreeMap<NodeId, Prepared>,
    pub links: Vec<Link>,
    pub header: Header,
}

pub(super) struct Session<C: Client, O, W: Write> {
    pub journaled: JournaledDriver<C>,
    pub observer: O,
    /// The sandboxes that run users' commands. Only a server has any.
    pub served: Served,
    scenario: Rc<Scenario>,
    threads: Vec<u16>,
    prepared: BTreeMap<NodeId, Prepared>,
    /// An agent knows a snapshot by the number of the sandbox that it is of.
    snapshots: HashMap<SnapshotId, u64>,
    attachments: Attachments,
    transfers: Transfers,
    pub links: Vec<Link>,
    header: Header,
    pub is_lost: Vec<bool>,
    journal: BufWriter<W>,
    /// Why the run has no result, if it got stuck for such a cause.
    verdict: Result<(), Limit>,
    began: Instant,
    /// The time of the latest event.
    pub now: Time,
    timers: BTreeMap<(Time, Rank, u64), Timer>,
    /// The actions under way, by the number that their agent knows. `numbers` is the reverse map.
    pending: BTreeMap<u64, Pending>,
    numbers: HashMap<OpId, u64>,
    /// The actions that need nothing of a host, and so complete at the instant that they start.
    instant: VecDeque<u64>,
    /// The number of the latest effect, which orders timers and names actions.
    serial: u64,
    /// Steal that was reported and is not in the journal yet, since a chunk's reply is no event.
    steal: Option<Steal>,
}

struct Pending {
    op: OpId,
    node: NodeId,
    started: Time,
    /// Since when this is a command of a paused sandbox, which cannot end until the model acts.
    suspended: Option<Time>,
    /// For how long it has stood still before that.
    stood_still: Span,
}

impl<C: Client, W: Write> Session<C, Progress, W> {
    /// Plays the scenario to its end.
    pub async fn run(
        &mut self,
        inbox: &mut UnboundedReceiver<Incoming>,
        mut keep_going: impl FnMut(Progress) -> bool,
    ) -> Result<(), Fault> {
        self.begin()?;
        self.catch_up()?;
        self.move_bytes()?;
        while !self.is_over() {
            self.flush()?;
            let next = self.next_time();
            let longest = Span(LONGEST_SLEEP.as_nanos() as u64);
            let incoming = tokio::select! {
                biased;
                incoming = inbox.recv() => incoming,
                // The wait is never zero, or the tasks that write requests would never run.
                slept = agent::wait((next - self.clock()).clamp(Span(1), longest)) => {
                    slept.map(|()| None).map_err(Fault::Timer)?
                }
            };
            self.catch_up()?;
            incoming.into_iter().try_for_each(|incoming| self.receive(incoming))?;
            self.move_bytes()?;
            if !keep_going(Progress { now: self.now, ..self.observer }) {
                self.halt(Event::Halt(Some(Reason::Interrupted)))?;
            } else if !self.is_lost.contains(&false) {
                self.halt(Event::Halt(Some(Reason::NodeLost)))?;
            } else if self.journaled.driver.is_stuck(self) {
                self.halt(Event::Stuck)?;
            }
        }
        self.flush()?;
        // The run is over, so nothing waits for transfers any more.
        self.pending.retain(|_, pending| pending.op.sandbox().is_some());
        // A cancelled action still reports the CPU time that it had used.
        self.links.iter_mut().for_each(|link| link.hang_up());
        while !self.pending.is_empty()
            && let Ok(Some(incoming)) = tokio::time::timeout(GRACE, inbox.recv()).await
        {
            self.receive(incoming)?;
        }
        self.flush()?;
        Ok(std::mem::replace(&mut self.verdict, Ok(()))?)
    }
}

impl<C: Client, O: Observer, W: Write> Session<C, O, W> {
    pub fn new(plan: Plan, (client, observer): (C, O), journal: W) -> Self {
        let Plan { scenario, threads, prepared, links, header } = plan;
        Self {
            journaled: JournaledDriver::new(&scenario, client),
            observer,
            served: Served::default(),
            threads,
            prepared,
            links,
            snapshots: HashMap::new(),
            attachments: Attachments::new(scenario.clone()),
            transfers: Transfers::new(&scenario),
            is_lost: vec![false; header.nodes.len()],
            journal: BufWriter::new(journal),
            verdict: Ok(()),
            began: Instant::now(),
            now: Time::ZERO,
            timers: BTreeMap::new(),
            pending: BTreeMap::new(),
            numbers: HashMap::new(),
            instant: VecDeque::new(),
            serial: 0,
            steal: None,
            scenario,
            header,
        }
    }

    /// Writes the journal's header, and gives the model its first event.
    pub fn begin(&mut self) -> Result<(), Fault> {
        self.journal.write_all(&protocol::encode(&self.header)).map_err(Fault::Journal)?;
        self.handle(Event::Begin, Annotations::default())
    }

    /// Gives the model a request of a server's client, at the latest time before any timer.
    pub fn submit(
        &mut self,
        request: api::Request,
        payload: Option<Payload>,
    ) -> Result<(Result<RequestId, ApiError>, Option<SnapshotId>), Fault> {
        self.now = self.clock().min(self.next_time()).max(self.now);
        let input = Input::Request(request);
        let line =
            self.journaled.play(self.now, input, Annotations::default(), &mut self.observer)?;
        let (mut answer, mut snapshot) = (None, None);
        for call in &line.calls {
            match *call {
                Call::Request(_, accepted) => answer = answer.or(Some(accepted)),
                Call::Output(Output::Reply(_, Ok(Reply::Snapshot(id)))) => snapshot = Some(id),
                _ => {}
            }
        }
        let answer = answer.unwrap_or(Err(ApiError::NotFound));
        if let Some((accepted, payload)) = answer.ok().zip(payload) {
            self.take_payload(
                accepted.sandbox().or(request.sandbox()).unwrap_or_default(),
                payload,
            );
        }
        self.carry_out(line)?;
        self.complete_instant_actions()?;
        self.move_bytes().map(|()| (answer, snapshot))
    }

    /// Returns when the next timer or chunk is due.
    pub fn next_time(&self) -> Time {
        self.timers.keys().next().map_or(Time::NEVER, |(at, ..)| *at).min(self.transfers.next())
    }

    pub fn flush(&mut self) -> Result<(), Fault> {
        self.journal.flush().map_err(Fault::Journal)
    }

    fn is_over(&self) -> bool {
        self.journaled.driver.is_over()
    }

    fn clock(&self) -> Time {
        Time(self.began.elapsed().as_nanos() as u64)
    }

    /// Gives the model every timer that is due, each at its own time and not the clock's. So ties
    /// fall as in the simulator, and any lateness of ours counts into the latencies that follow.
    pub fn catch_up(&mut self) -> Result<(), Fault> {
        let until = self.clock();
        while !self.is_over() {
            let Some(first) = self.timers.first_entry().filter(|first| first.key().0 <= until)
            else {
                self.now = until;
                break;
            };
            self.now = self.now.max(first.key().0);
            let timer = first.remove();
            let lag = Some(self.clock() - self.now);
            // A server's clients may ask for more at any time, so its run is never stuck.
            let event = match self.header.serves_until {
                Some(_) => Event::Timer(timer),
                None => self.journaled.driver.event_for(timer, self),
            };
            self.handle(event, Annotations { lag, ..Annotations::default() })?;
        }
        Ok(())
    }

    pub fn halt(&mut self, event: Event) -> Result<(), Fault> {
        if self.is_over() { Ok(()) } else { self.handle(event, Annotations::default()) }
    }

    pub fn receive(&mut self, (node, incoming): Incoming) -> Result<(), Fault> {
        match incoming {
            _ if self.is_lost[node.index()] => Ok(()),
            Ok(Report::Done { op, cpu, launch, outcome, ran, steal, .. }) => {
                if let Some(steal) = steal {
                    self.steal.get_or_insert_default().add(steal);
                }
                if self.transfers.receive(op, cpu, &outcome) {
                    return Ok(());
                } else if self.served.deliveries.is_under_way(op) {
                    return self.delivered(op, outcome);
                }
                let is_served = self.header.serves_until.is_some();
                let (result, detail) = exit_result(outcome, ran.as_ref(), is_served);
                let launch = (launch > Span::ZERO).then_some(launch);
                let annotations = Annotations { launch, detail, ran, ..Annotations::default() };
                let cpu = self.uncounted(op, Reporter::Agent, cpu);
                self.complete(op, cpu, result, annotations)
            }
            Ok(Report::Died { sandbox, detail, .. }) => {
                let id = self.served.find(sandbox).unwrap_or(numbered(sandbox));
                self.handle(Event::Died(id), Annotations::detail(detail))
            }
            Ok(Report::Measured { sandbox, usage }) => {
                self.served.measured(sandbox, usage);
                Ok(())
            }
            Ok(Report::Refused { message, .. }) | Err(message) => self.lose(node, message),
            Ok(_) => self.lose(node, "its agent spoke out of turn".into()),
        }
    }

    fn lose(&mut self, node: NodeId, why: String) -> Result<(), Fault> {
        self.is_lost[node.index()] = true;
        self.served.lose(node);
        // The run does not wait for a frozen agent, nor for an `ssh` whose peer is gone.
        let grace = if self.is_over() { GRACE } else { Duration::ZERO };
        self.links[node.index()].end(grace);
        if !self.is_over() {
            let host =
                self.header.hosts.get(node.index()).map(|host| format!(" on `{}`", host.name));
            let detail = format!("node {}{} was lost: {why}", node.0, host.unwrap_or_default());
            self.handle(Event::NodeLost(node), Annotations::detail(detail))?;
        }
        let owed: Vec<u64> =
            self.pending.iter().filter(|(_, p)| p.node == node).map(|(n, _)| *n).collect();
        owed.into_iter().try_for_each(|number| {
            self.complete(number, Span::ZERO, Err(Reason::NodeLost), Annotations::default())
        })
    }

    fn complete(
        &mut self,
        number: u64,
        work: Span,
        result: Result<ExitStatus, Reason>,
        annotations: Annotations,
    ) -> Result<(), Fault> {
        self.completion(number, work, result)
            .map_or(Ok(()), |event| self.handle(event, annotations))
    }

    fn completion(
        &mut self,
        number: u64,
        work: Span,
        result: Result<ExitStatus, Reason>,
    ) -> Option<Event> {
        let Pending { op, started, .. } = self.pending.remove(&number)?;
        self.numbers.remove(&op);
        // A host tells how long the action ran, but not what it waited for meanwhile.
        let (took, cpu) = (self.now - started, work.min(self.now - started));
        let phases = Phases { cpu, lock: Span::ZERO, wait: took - cpu, contention: None };
        Some(Event::Done(Completion { op, phases, work, result }))
    }

    /// Gives the model an event, and then the completions of the actions that take no time.
    pub fn handle(&mut self, event: Event, annotations: Annotations) -> Result<(), Fault> {
        if event == Event::Stuck {
            // The run is halted even so, which leaves its journal whole.
            self.verdict = self.journaled.driver.check_pools();
        }
        self.play(event, annotations)?;
        self.complete_instant_actions()
    }

    fn complete_instant_actions(&mut self) -> Result<(), Fault> {
        while let Some(number) = self.instant.pop_front() {
            if let Some(event) = self.completion(number, Span::ZERO, Ok(ExitStatus(0))) {
                self.play(event, Annotations::default())?;
            }
        }
        Ok(())
    }

    fn play(&mut self, event: Event, annotations: Annotations) -> Result<(), Fault> {
        let annotations = Annotations { steal: self.steal.take(), ..annotations };
        let line = self.journaled.play(self.now, event, annotations, &mut self.observer)?;
        self.carry_out(line)
    }

    /// Applies the effects of a line, and adds it to the journal.
    fn carry_out(&mut self, line: Line<Input, Call>) -> Result<(), Fault> {
        for call in &line.calls {
            match *call {
                Call::Effect(effect) => self.apply(effect),
                Call::Output(Output::Ended(id, ..)) => self.served.forget(id),
                _ => {}
            }
        }
        self.journal.write_all(&protocol::encode(&line)).map_err(Fault::Journal)
    }
}

impl<C: Client, O, W: Write> Agenda for Session<C, O, W> {
    fn expects(&self, counts: impl Fn(Timer) -> bool) -> bool {
        self.pending.values().any(|pending| pending.suspended.is_none())
            || self.timers.values().copied().any(counts)
    }
}

/// Returns the number that agents know a sandbox by.
fn number(id: SandboxId) -> u64 {
    u64::from(id.slot) << 32 | u64::from(id.generation)
}

fn numbered(number: u64) -> SandboxId {
    SandboxId { slot: (number >> 32) as u32, generation: number as u32 }
}

/// Returns how an action ended and, for a failure, the host's message. Only a server's client
/// can go on without a snapshot that it has asked for.
fn exit_result(
    outcome: Outcome,
    ran: Option<&ShellResult>,
    is_served: bool,
) -> (Result<ExitStatus, Reason>, Option<String>) {
    match (outcome, ran) {
        (Outcome::Ok, Some(ShellResult { status: Some(status @ 1..), output, .. })) => {
            let said = protocol::printable(output);
            let colon = if said.is_empty() { "" } else { ": " };
            (Ok(ExitStatus(*status)), Some(format!("a command exited with {status}{colon}{said}")))
        }
        (Outcome::Ok, _) => (Ok(ExitStatus(0)), None),
        // If the model cancelled the action, it ignores this. Otherwise the agent is shutting down.
        (Outcome::Cancelled, _) => (Err(Reason::NodeLost), None),
        (Outcome::Failed { reason: protocol::Reason::SnapshotFailed, detail }, _) if is_served => {
            (Err(Reason::NoSnapshot), Some(detail))
        }
        (Outcome::Failed { reason, detail }, _) => (Err(reason.into()), Some(detail)),
    }
}

impl Observer for Progress {
    fn observe(&mut self, _: Time, fact: Fact<'_>) {
        match fact {
            Fact::Arrived(_) => self.requested += 1,
            Fact::Moved { to: State::Ended, .. } => self.ended += 1,
            _ => {}
        }
    }
}

impl From<protocol::Reason> for Reason {
    fn from(reason: protocol::Reason) -> Self {
        match reason {
            protocol::Reason::CreateFailed => Self::CreateFailed,
            protocol::Reason::BootTimeout => Self::BootTimeout,
            protocol::Reason::DiskFull => Self::DiskFull,
            protocol::Reason::OutputLimit => Self::OutputLimit,
            protocol::Reason::BadRead => Self::BadRead,
            protocol::Reason::Quota => Self::Quota,
            protocol::Reason::RateLimit => Self::RateLimit,
            protocol::Reason::NoCapacity => Self::NoCapacity,
            protocol::Reason::QueueTimeout => Self::QueueTimeout,
            protocol::Reason::TooLarge => Self::TooLarge,
            protocol::Reason::OutOfMemory => Self::OutOfMemory,
            protocol::Reason::Crashed
            | protocol::Reason::BadRequest
            | protocol::Reason::SnapshotFailed => Self::Crashed,
        }
    }
}
