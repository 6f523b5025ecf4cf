//! The state machine itself: it hands each event to the clients or to the platform, and carries
//! the platform's notices back to the clients.

use crate::clients::{Clients, Session};
use crate::edge::{Completion, Event, OpId, OpKind, Rank, SandboxId, Timer, TimerKind, World};
use crate::facts::Fact;
use crate::lifecycle::{Outcome, Reason, State};
use crate::limits::Limit;
use crate::platform::Platform;
use crate::scenario::{NodeId, Scenario};
use crate::schedule::Schedule;
use crate::units::{Span, Time};

pub struct Model {
    clients: Clients,
    platform: Platform<Session>,
    schedule: Schedule,
    /// Whether the common events can take the short way.
    is_plain: bool,
    end: Time,
    /// The latest instant seen, and how far through its order of events the run has come.
    reached: (Time, Rank),
    halted: bool,
}

/// The handling of one event: when it happens, and the world to act on.
pub(crate) struct Turn<'a, W> {
    pub now: Time,
    /// The highest rank that this instant has reached.
    pub rank: Rank,
    pub world: &'a mut W,
}

impl Model {
    pub fn new(scenario: &Scenario) -> Self {
        Self {
            clients: Clients::new(scenario),
            platform: Platform::new(scenario),
            schedule: Schedule::new(scenario),
            is_plain: scenario.is_plain(),
            end: scenario.end(),
            reached: (Time::ZERO, Rank::Work),
            halted: false,
        }
    }

    /// Takes one event. `now` must never go back.
    #[inline(always)]
    pub fn handle(&mut self, now: Time, event: Event, world: &mut impl World) -> Result<(), Limit> {
        // A sandbox's steps are nine events in ten, and take a way of their own.
        match event {
            Event::Timer(Timer { kind: TimerKind::Think, sandbox }) if self.is_plain => {
                self.begin_step(now, sandbox, world)
            }
            Event::Done(Completion {
                op: OpId { sandbox, kind: OpKind::Exec },
                work,
                failure: None,
                ..
            }) if self.is_plain && self.platform.state(sandbox) == State::Running => {
                self.end_step(now, sandbox, work, world)
            }
            _ => return self.handle_other(now, &event, world),
        }
        Ok(())
    }

    /// Whether every sandbox has ended and no more will come. Cancelled actions may still owe
    /// their completions.
    #[inline]
    pub fn is_over(&self) -> bool {
        self.platform.is_empty() && (self.halted || self.clients.are_done())
    }

    /// Whether `timer` could still have an effect. A world may drop one that cannot, which keeps
    /// the long deadlines of short sandboxes from piling up.
    pub fn awaits(&self, timer: Timer) -> bool {
        use TimerKind::*;
        match timer.kind {
            Think | Leave | Ttl | Idle | CommandTimeout | Reclaim | PauseIdle => {
                self.platform.serves(timer.sandbox)
            }
            Patience => self.platform.state(timer.sandbox) < State::Ready,
            MemberIdle => self.platform.state(timer.sandbox) == State::Ready,
            _ => true,
        }
    }

    /// Says that events for `sandboxes` come soon, and again once that `is_near`. It changes nothing but speed.
    #[inline(always)]
    pub fn prefetch(&self, sandboxes: impl Iterator<Item = SandboxId> + Clone, is_near: bool) {
        self.platform.prefetch(sandboxes, is_near, Session::may_end);
    }

    #[inline(always)]
    fn turn<'a, W>(&mut self, now: Time, rank: Rank, world: &'a mut W) -> Turn<'a, W> {
        let rank = if now > self.reached.0 { rank } else { rank.max(self.reached.1) };
        self.reached = (now, rank);
        Turn { now, rank, world }
    }

    #[inline(never)]
    fn begin_step(&mut self, now: Time, sandbox: SandboxId, world: &mut impl World) {
        let mut turn = self.turn(now, Rank::Work, world);
        self.clients.issue(sandbox, &mut self.platform, &mut turn);
        if self.platform.has_notices() {
            self.pass_notices(&mut turn);
        }
    }

    #[inline(never)]
    fn end_step(&mut self, now: Time, sandbox: SandboxId, work: Span, world: &mut impl World) {
        let mut turn = self.turn(now, Rank::Work, world);
        turn.world.note(Fact::Worked(work, OpId { sandbox, kind: OpKind::Exec }));
        self.platform.end_command(sandbox, &mut turn);
        self.clients.go_on(sandbox, &mut self.platform, &mut turn);
        if self.platform.has_notices() {
            self.pass_notices(&mut turn);
        }
    }

    #[inline(never)]
    fn handle_other(
        &mut self,
        now: Time,
        event: &Event,
        world: &mut impl World,
    ) -> Result<(), Limit> {
        let rank = if let Event::Timer(timer) = event { timer.rank() } else { Rank::Work };
        let turn = &mut self.turn(now, rank, world);
        if !self.is_plain || !matches!(event, Event::Timer(_) | Event::Done(_)) {
            return self.handle_in_full(*event, turn);
        }
        self.dispatch(event, turn)?;
        self.pass_notices(turn);
        Ok(())
    }

    /// For a scenario that is plain.
    #[inline(never)]
    fn pass_notices(&mut self, turn: &mut Turn<'_, impl World>) {
        while let Some(notice) = self.platform.next_notice() {
            self.clients.hear(notice, &mut self.platform, turn);
        }
    }

    /// The events that every run has.
    #[inline(never)]
    fn dispatch(&mut self, event: &Event, turn: &mut Turn<'_, impl World>) -> Result<(), Limit> {
        match *event {
            Event::Done(completion) => {
                let completion = self.clients.judge(completion, &mut self.platform);
                self.platform.complete(completion, turn)
            }
            Event::Timer(Timer { kind, sandbox }) if !self.halted => match kind {
                TimerKind::Think => self.clients.issue(sandbox, &mut self.platform, turn),
                TimerKind::Leave => self.platform.stop(sandbox, turn),
                TimerKind::Ttl => self.platform.ttl_passed(sandbox, turn),
                TimerKind::Idle => self.platform.idle_passed(sandbox, turn),
                TimerKind::CommandTimeout => {
                    self.clients.timeout_passed(sandbox, &mut self.platform, turn)
                }
                TimerKind::Reclaim => self.platform.reclaim(sandbox, turn),
                TimerKind::Probe => self.platform.probe(turn),
                TimerKind::Pull => self.platform.pull(turn),
                TimerKind::QueueTimeout => self.platform.time_out_queue(turn),
                TimerKind::End => self.halt(None, turn),
                TimerKind::Arrival => self.clients.arrive(&mut self.platform, turn)?,
                _ => {}
            },
            _ => {}
        }
        Ok(())
    }

    /// Any event of any run, and then all that it sets off.
    #[inline(never)]
    fn handle_in_full(
        &mut self,
        event: Event,
        turn: &mut Turn<'_, impl World>,
    ) -> Result<(), Limit> {
        let mut next = Some(event);
        while let Some(event) = next {
            if let Some(event) = self.intercept(event, turn)? {
                self.dispatch(&event, turn)?;
            }
            loop {
                while let Some(notice) = self.platform.next_notice() {
                    self.clients.hear_in_full(notice, &mut self.platform, turn);
                }
                if self.halted || !self.platform.settle(self.clients.are_done(), turn)? {
                    break;
                }
            }
            next = self.platform.next_late().map(Event::Done);
        }
        self.schedule.keep_up(&self.clients, &self.platform, turn);
        Ok(())
    }

    /// Handles an event or holds it back, or else returns it for [`Model::dispatch`].
    fn intercept(
        &mut self,
        event: Event,
        turn: &mut Turn<'_, impl World>,
    ) -> Result<Option<Event>, Limit> {
        use TimerKind::*;
        let Self { clients, platform, schedule, .. } = self;
        match event {
            _ if self.halted => return Ok(Some(event)),
            Event::Done(completion) => {
                let completion = schedule.spoil(completion, platform);
                return Ok(platform.hear_of(completion, turn).map(Event::Done));
            }
            Event::Begin => self.begin(turn),
            Event::Died(sandbox) => platform.died(sandbox, turn),
            Event::NodeLost(node) => platform.lose(node, turn),
            Event::Halt(reason) => self.halt(reason, turn),
            Event::Timer(timer @ Timer { kind, sandbox }) => {
                let (position, round) = (sandbox.slot as usize, sandbox.generation);
                match kind {
                    Think | Leave | CommandTimeout if clients.has_vanished(sandbox) => {}
                    Think | Leave | CommandTimeout | Ttl | Idle => {
                        return Ok(platform.lets_pass(timer, turn).then_some(event));
                    }
                    Reclaim | Probe | Pull | QueueTimeout | End | Arrival => {
                        return Ok(Some(event));
                    }
                    Patience => clients.lose_patience(sandbox, platform, turn),
                    PauseIdle => platform.pause_if_idle(sandbox, turn),
                    MemberIdle => platform.expire_member(sandbox, turn),
                    JobArrival => clients.start_job(turn)?,
                    Trained => clients.trained(position, turn),
                    Refill => platform.look_after_pools(),
                    NodeUp | NodeIdle | SpotLoss => {
                        platform.cloud_timer(kind, NodeId(sandbox.slot), round, turn);
                    }
                    Unanswered => platform.time_out_placements(NodeId(sandbox.slot), turn),
                    IncidentBegins => schedule.begin_incident(position, clients, platform, turn),
                    IncidentEnds => schedule.end_incident(position, round, clients, platform, turn),
                }
            }
        }
        Ok(None)
    }

    fn begin(&mut self, turn: &mut Turn<'_, impl World>) {
        if self.end != Time::NEVER {
            turn.world.wake(self.end, Timer::of(TimerKind::End));
        }
        self.clients.begin(turn);
        self.schedule.begin(turn);
    }

    #[inline(never)]
    fn halt(&mut self, reason: Option<Reason>, turn: &mut Turn<'_, impl World>) {
        self.halted = true;
        self.clients.halt(turn.world);
        self.platform.halt(reason.map_or(Outcome::Unfinished, Reason::outcome), turn);
    }
}
