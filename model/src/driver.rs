//! Joins a client to the model, for any world: it routes each event to one of the two, hands the
//! client the model's outputs, and decides when the run is over.

use std::collections::VecDeque;

use crate::action::{Completion, OpId};
use crate::api::{ApiError, ExitStatus, Output, Request, RequestId};
use crate::facts::Fact;
use crate::ids::{CommandId, Label, NodeId, SandboxId, TextId, WorkloadId};
use crate::lifecycle::{Outcome, Reason, State};
use crate::limits::{self, Limit};
use crate::platform::{Model, SandboxView};
use crate::scenario::Scenario;
use crate::units::{Span, Time};
use crate::world::{ClientTimer, Context, Effect, Event, Exchange, Rank, Timer, World};

/// Something that asks for sandboxes: a scenario's workloads, a trace, a trainer or a server.
pub trait Client {
    /// What the client remembers about each sandbox. The model keeps it in the sandbox's own row,
    /// so that a command costs one cache line where it takes at most 16 bytes.
    type Session: Default;

    /// Lets the client make its first requests and set its first timers.
    fn begin(&mut self, _: &mut Connection<'_, Self::Session, impl World>) {}

    /// Handles one of the client's own timers.
    fn on_timer(
        &mut self,
        _: ClientTimer,
        _: &mut Connection<'_, Self::Session, impl World>,
    ) -> Result<(), Limit> {
        Ok(())
    }

    fn on_output(&mut self, output: Output, model: &mut Connection<'_, Self::Session, impl World>);

    /// Tells the client that the run is being cut short. No output follows.
    fn on_halt(&mut self, _: &mut Connection<'_, Self::Session, impl World>) {}

    fn outlook(&self) -> Outlook;

    /// Whether the run should go on although its `duration` is over, because it replays work that
    /// had finished by then and is late here.
    fn is_behind(&self, _: &Model<Self::Session>) -> bool {
        false
    }

    /// Whether a timer could still have an effect. A world may drop one that cannot.
    fn awaits(&self, _: ClientTimer, _: &Model<Self::Session>) -> bool {
        true
    }

    /// Whether a timer can have no effect until a preemption has ended.
    fn is_on_hold(&self, _: ClientTimer) -> bool {
        false
    }

    /// The shell command that a handle stands for in a sandbox of this workload.
    fn text(&self, _: WorkloadId, _: TextId) -> Option<String> {
        None
    }

    /// Whether a sandbox in this state and with so many commands may be killed next. This only guides
    /// prefetching.
    fn may_end(_: &Self::Session, _: State, _commands: u32) -> bool {
        true
    }
}

/// What a world has still to deliver, from which the driver tells whether a run is stuck.
pub trait Agenda {
    /// Whether an action is under way that can end by itself, or a timer is set that `counts`.
    fn expects(&self, counts: impl Fn(Timer) -> bool) -> bool;
}

/// What a client will ask for from now on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outlook {
    /// It will ask for more sandboxes, whatever becomes of those that it has.
    Planning,
    /// Whether it asks for more depends on the sandboxes that it has.
    Waiting,
    /// It will ask for no more sandboxes.
    Done,
}

/// The model as a client sees it while it handles a timer or an output.
pub struct Connection<'a, S, W> {
    model: &'a mut Model<S>,
    cx: Context<'a, W>,
}

/// A client whose requests come from outside, through [`Driver::submit`]. It keeps the model's
/// outputs for its owner to take, and the run lasts until its owner closes it.
#[derive(Default)]
pub struct Mailbox {
    pub outputs: VecDeque<Output>,
    pub is_closed: bool,
}

pub struct Driver<C: Client> {
    model: Model<C::Session>,
    client: C,
    /// When the scenario's `duration` is over.
    end: Time,
}

impl<C: Client> Driver<C> {
    pub fn new(scenario: &Scenario, client: C) -> Self {
        Self { model: Model::new(scenario), client, end: scenario.end() }
    }

    /// Takes one event, and all that it sets off. `now` must never go back.
    #[inline(always)]
    pub fn handle(&mut self, now: Time, event: Event, world: &mut impl World) -> Result<(), Limit> {
        // Nine events in ten begin or end a command. Their arms call the same rules as the others
        // do, and are apart only so that the compiler knows which kind of event it has.
        match event {
            Event::Timer(Timer::Client(timer)) => return self.client_timer(now, timer, world),
            Event::Done(Completion { op: OpId::Exec(command), work, result, .. }) => {
                self.command_done(now, command, work, result, world);
            }
            _ => self.other_event(now, &mut { event }, world),
        }
        Ok(())
    }

    /// Takes a request from outside the client, and all that it sets off.
    pub fn submit(
        &mut self,
        now: Time,
        request: Request,
        world: &mut impl World,
    ) -> Result<RequestId, ApiError> {
        let mut connection = Connection::open(&mut self.model, now, Rank::Arrival, world);
        let accepted = connection.submit(request);
        finish(&mut self.client, &mut connection);
        accepted
    }

    /// Whether every sandbox has ended and no more will come. Cancelled actions may still owe
    /// their completions.
    #[inline]
    pub fn is_over(&self) -> bool {
        self.model.is_empty() && (self.model.is_halted() || self.client.outlook() == Outlook::Done)
    }

    /// Fails once more sandboxes have existed at once than a run may have.
    pub fn check_size(&self) -> Result<(), Limit> {
        if self.model.sandbox_counts().peak > limits::SANDBOXES {
            Err(Limit::Sandboxes)
        } else {
            Ok(())
        }
    }

    /// Why the run would not end within the limit of simulated time.
    pub fn overrun(&self) -> Limit {
        self.model.failing_pool().unwrap_or(Limit::Time)
    }

    /// Whether a timer could still have an effect. A world may drop one that cannot, which keeps
    /// the long deadlines of short sandboxes from piling up.
    pub fn awaits(&self, timer: Timer) -> bool {
        match timer {
            Timer::Client(timer) => self.client.awaits(timer, &self.model),
            _ => self.model.awaits(timer),
        }
    }

    /// Whether nothing that a world has still to deliver could move the run on. The world then
    /// gives [`Event::Stuck`].
    pub fn is_stuck(&self, world: &impl Agenda) -> bool {
        // The scenario's `events` are checked last, since that may look at every sandbox.
        !world.expects(|timer| !timer.is_scheduled() && self.could_unblock(timer))
            && !world.expects(|timer| self.could_unblock(timer))
    }

    /// Returns the event to give for a timer that has come due and has left the `world`'s agenda.
    /// It is [`Event::Stuck`] in place of a timer that would only keep a stuck run going.
    pub fn event_for(&self, timer: Timer, world: &impl Agenda) -> Event {
        let is_stuck = match timer {
            // A run with a `duration` lasts that long, even if it is stuck.
            Timer::End => self.is_stuck(world),
            Timer::Refill(_) => !self.could_unblock(timer) && self.is_stuck(world),
            _ => timer.is_scheduled() && self.is_stuck(world) && !self.could_unblock(timer),
        };
        if is_stuck { Event::Stuck } else { Event::Timer(timer) }
    }

    /// Says whether a run that is about to get [`Event::Stuck`] has a result. It has none if it has
    /// no `duration` and waits for a pool that can never boot.
    pub fn check_pools(&self) -> Result<(), Limit> {
        self.model.hopeless_pool().filter(|_| self.end == Time::NEVER).map_or(Ok(()), Err)
    }

    /// Whether a timer could get a run going again in which no action is under way.
    fn could_unblock(&self, timer: Timer) -> bool {
        match timer {
            Timer::Client(own) => self.awaits(timer) && !self.client.is_on_hold(own),
            _ => self.model.could_unblock(timer, self.client.outlook() == Outlook::Planning),
        }
    }

    /// Says that events for these sandboxes come soon, and again once that `is_near`. It changes
    /// nothing but speed. In a large cluster, `of_world` gets their nodes, each with whether its
    /// sandbox may be beginning or ending.
    #[inline(always)]
    pub fn prefetch(
        &self,
        sandboxes: impl Iterator<Item = SandboxId> + Clone,
        is_near: bool,
        of_world: impl Fn(NodeId, bool),
    ) {
        match is_near {
            true => self.model.prefetch_near(sandboxes, C::may_end, of_world),
            false => self.model.prefetch_far(sandboxes),
        }
    }

    pub fn model(&self) -> &Model<C::Session> {
        &self.model
    }

    pub fn client(&self) -> &C {
        &self.client
    }

    pub fn client_mut(&mut self) -> &mut C {
        &mut self.client
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn client_timer(
        &mut self,
        now: Time,
        timer: ClientTimer,
        world: &mut impl World,
    ) -> Result<(), Limit> {
        if !self.model.is_halted() {
            let mut connection = Connection::open(&mut self.model, now, timer.rank, world);
            self.client.on_timer(timer, &mut connection)?;
            finish(&mut self.client, &mut connection);
        }
        Ok(())
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn command_done(
        &mut self,
        now: Time,
        command: CommandId,
        work: Span,
        result: Result<ExitStatus, Reason>,
        world: &mut impl World,
    ) {
        let mut connection = Connection::open(&mut self.model, now, Rank::Work, world);
        let completion = Completion { result, ..Completion::succeeded(OpId::Exec(command), work) };
        // A halted model has no sandbox that runs, so a client that listens no more gets no reply.
        if let Some(reply) = connection.model.complete(completion, &mut connection.cx) {
            connection.cx.world.record_exchange(Exchange::Output(&reply));
            self.client.on_output(reply, &mut connection);
        }
        finish(&mut self.client, &mut connection);
    }

    #[inline(never)]
    fn other_event(&mut self, now: Time, &mut event: &mut Event, world: &mut impl World) {
        let mut connection = Connection::open(&mut self.model, now, event.rank(), world);
        match event {
            Event::Begin => {
                if self.end != Time::NEVER {
                    connection.cx.set_timer(self.end, Timer::End);
                }
                self.client.begin(&mut connection);
            }
            Event::Timer(Timer::End)
                if now < overtime_limit(self.end) && self.client.is_behind(connection.model) =>
            {
                let step = Span(self.end.0 / 100).max(Span::SECOND);
                return connection.cx.set_timer(now + step, Timer::End);
            }
            Event::Timer(Timer::End) | Event::Halt(_) | Event::Stuck => {
                if !connection.model.is_halted() {
                    self.client.on_halt(&mut connection);
                }
                connection.model.disconnect();
            }
            Event::Timer(Timer::IncidentBegins(_)) => {
                connection.model.expect_requests(self.client.outlook() == Outlook::Planning);
            }
            _ => {}
        }
        connection.model.dispatch(&event, &mut connection.cx);
        finish(&mut self.client, &mut connection);
    }
}

/// A client that is behind gets ten times the `duration`, and a day more.
fn overtime_limit(end: Time) -> Time {
    Time(end.0.saturating_mul(10).saturating_add(86400 * Span::SECOND.0))
}

#[inline(always)]
fn finish<C: Client>(client: &mut C, connection: &mut Connection<'_, C::Session, impl World>) {
    if connection.model.has_pending_work() {
        run_to_completion(client, &mut connection.reborrow());
    }
}

/// Clients hear of everything first, and only then does the model do what it has put off. So the
/// room that a sandbox frees is given out after its client has reacted to its end.
#[inline(never)]
fn run_to_completion<C: Client>(
    client: &mut C,
    connection: &mut Connection<'_, C::Session, impl World>,
) {
    loop {
        while let Some(output) = connection.poll() {
            client.on_output(output, connection);
        }
        let Connection { model, cx } = connection;
        if model.needs_outlook() {
            let outlook = client.outlook();
            model.expect_requests(outlook == Outlook::Planning);
            if outlook == Outlook::Done {
                model.close_pools_if_unused(cx);
            }
        }
        if !model.run_next_deferred(cx) {
            return;
        }
    }
}

impl<'a, S: Default, W: World> Connection<'a, S, W> {
    #[inline(always)]
    fn open(model: &'a mut Model<S>, now: Time, rank: Rank, world: &'a mut W) -> Self {
        Self { cx: model.context(now, rank, world), model }
    }

    #[inline(always)]
    fn poll(&mut self) -> Option<Output> {
        self.model.poll().inspect(|output| self.cx.world.record_exchange(Exchange::Output(output)))
    }

    /// A copy to pass to a function that is not inlined, so that the original can stay in registers.
    #[inline(always)]
    pub fn reborrow(&mut self) -> Connection<'_, S, W> {
        Connection { model: self.model, cx: self.cx.reborrow() }
    }

    #[inline(always)]
    pub fn now(&self) -> Time {
        self.cx.now
    }

    /// Sends the model a request. An accepted one gets exactly one reply.
    #[inline(always)]
    pub fn submit(&mut self, request: Request) -> Result<RequestId, ApiError> {
        let answer = self.model.serve(request, &mut self.cx);
        self.cx.world.record_exchange(Exchange::Request(&request, answer));
        answer
    }

    #[inline(always)]
    pub fn set_timer(&mut self, at: Time, timer: ClientTimer) {
        self.cx.apply(Effect::SetTimer(at, Timer::Client(timer)));
    }

    /// Adds one of the client's own facts to the run's.
    #[inline(always)]
    pub fn record(&mut self, fact: Fact<'_>) {
        self.cx.record(fact);
    }

    /// Whether the model or the world will look at the demands of a ready sandbox's commands. If
    /// not, a client can spare itself the work of spreading them.
    pub fn needs_command_demand(&mut self, id: SandboxId) -> bool {
        self.cx.world.reads_command_demand() || self.model.has_pending_demand(id)
    }

    #[inline(always)]
    pub fn state(&self, id: SandboxId) -> State {
        self.model.state(id)
    }

    /// Returns one of the client's sandboxes, or `None` if it has ended.
    #[inline(always)]
    pub fn sandbox(&mut self, id: SandboxId) -> Option<SandboxView<'_, S>> {
        self.model.sandbox(id)
    }

    /// Returns the label and the outcome of a sandbox that is stopping, and otherwise `None`.
    pub fn pending_outcome(&self, id: SandboxId) -> Option<(Label, Outcome)> {
        self.model.pending_outcome(id)
    }

    /// Returns how many commands of a sandbox have not been answered yet.
    pub fn open_commands(&self, id: SandboxId) -> usize {
        self.model.open_commands(id)
    }
}

impl Client for Mailbox {
    type Session = ();

    fn on_output(&mut self, output: Output, _: &mut Connection<'_, (), impl World>) {
        self.outputs.push_back(output);
    }

    fn outlook(&self) -> Outlook {
        if self.is_closed { Outlook::Done } else { Outlook::Planning }
    }
}
