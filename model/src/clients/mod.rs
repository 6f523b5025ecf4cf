//! The platform's clients: workloads and traces. They reach it only through its requests
//! (create, exec, fork, stop), and learn of it only through its notices.

mod appetite;
mod arrivals;
mod reactions;
mod retrying;
mod script;
mod timeout;
mod training;

pub use arrivals::open_arrivals;
pub use script::{Plan, Script};

use rustc_hash::FxHashSet;

use crate::edge::{Completion, SandboxId, Timer, TimerKind, World};
use crate::lifecycle::Outcome;
use crate::limits::Limit;
use crate::model::Turn;
use crate::platform::{Notice, Platform};
use crate::scenario::{Scenario, WorkloadId};
use crate::units::{Span, Time};
use arrivals::Calendar;
use retrying::Retries;
use training::Trainers;

pub(crate) struct Clients {
    calendar: Calendar,
    scripts: Vec<Script>,
    trainers: Trainers,
    retries: Retries,
    /// The sandboxes whose clients are gone. Only ever looked up.
    orphans: FxHashSet<SandboxId>,
}

/// What a client remembers about one sandbox. The platform stores it in the sandbox's own row
/// without looking at it, so that a step costs one cache line.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Session {
    /// When its lifetime is over; zero if it has none.
    until: Time,
    steps: u32,
    repeats: bool,
    /// Whether a timer for `exec_timeout` is still to come.
    is_timed: bool,
    /// 0 once its commands have nothing left to read, write or touch. Until then, if it repeats, over
    /// how many of them that is spread.
    counted: u16,
}

pub(crate) type Service = Platform<Session>;

impl Session {
    /// Whether nothing may follow so many commands.
    #[inline(always)]
    pub fn may_end(&self, commands: u64) -> bool {
        commands >= self.steps.into()
    }
}

impl Clients {
    pub fn new(scenario: &Scenario) -> Self {
        Self {
            calendar: Calendar::new(scenario),
            scripts: Script::all(scenario),
            trainers: Trainers::new(scenario),
            retries: Retries::new(scenario),
            orphans: FxHashSet::default(),
        }
    }

    pub fn begin(&mut self, turn: &mut Turn<'_, impl World>) {
        self.calendar.begin(&mut alarm(turn.world));
        self.trainers.begin(turn.world);
    }

    pub fn are_done(&self) -> bool {
        self.calendar.is_empty() && self.trainers.are_done()
    }

    /// Whether more will be asked for, whatever becomes of what has been.
    pub fn have_plans(&self) -> bool {
        !self.calendar.is_empty() || self.trainers.have_plans()
    }

    /// Asks for the sandbox that is due.
    pub fn arrive(
        &mut self,
        platform: &mut Service,
        turn: &mut Turn<'_, impl World>,
    ) -> Result<(), Limit> {
        let Some((workload, index)) = self.calendar.next(&mut alarm(turn.world))? else {
            return Ok(());
        };
        let script = &self.scripts[workload.index()];
        if !script.is_plain && !self.still_wants(workload, index) {
            return Ok(());
        }
        let script = &self.scripts[workload.index()];
        let needs = script.has_appetite.then(|| script.needs(index));
        let id = platform.create(workload, index, script.request(index), needs, turn)?;
        if !script.is_plain {
            self.keep_track(id, platform, turn);
        }
        Ok(())
    }

    /// For a scenario that is plain.
    #[inline(always)]
    pub fn hear(
        &mut self,
        notice: Notice,
        platform: &mut Service,
        turn: &mut Turn<'_, impl World>,
    ) {
        match notice {
            Notice::Ready(sandbox) => {
                self.open_session(sandbox, platform, turn.now);
                self.go_on(sandbox, platform, turn);
            }
            Notice::Answered(sandbox) => self.go_on(sandbox, platform, turn),
            Notice::Ended { workload, outcome, .. } => self.ask_again(workload, outcome, turn),
            Notice::Forked { .. } | Notice::Resumed(..) => {}
        }
    }

    /// Issues the command that follows a think.
    #[inline(always)]
    pub fn issue(
        &self,
        sandbox: SandboxId,
        platform: &mut Service,
        turn: &mut Turn<'_, impl World>,
    ) {
        if let Some(seat) = platform.seat(sandbox) {
            let script = &self.scripts[seat.workload.index()];
            let command = script.command(seat.index, seat.commands);
            if seat.session.counted > 0 {
                let Session { steps, repeats, counted, .. } = *seat.session;
                let of = if repeats { counted.into() } else { steps.into() };
                let portion = script.portion(seat.index, seat.commands, of);
                platform.exec_with(sandbox, command, portion, turn);
                if !platform.is_hungry(sandbox)
                    && let Some((seat, _)) = platform.occupant(sandbox)
                {
                    seat.session.counted = 0;
                }
            } else {
                platform.exec(sandbox, command, turn);
            }
            if script.commands().timeout.is_some() {
                self.time_command(sandbox, platform, turn);
            }
        }
    }

    /// Takes away a failure that the sandbox's client forgives.
    #[inline(always)]
    pub fn judge(&self, completion: Completion, platform: &mut Service) -> Completion {
        let failure = completion.failure.filter(|&reason| {
            let occupant = platform.occupant(completion.op.sandbox);
            occupant.is_none_or(|(seat, _)| {
                !self.scripts[seat.workload.index()].commands().forgives(reason)
            })
        });
        Completion { failure, ..completion }
    }

    #[inline(never)]
    fn issue_at_once(
        &self,
        sandbox: SandboxId,
        platform: &mut Service,
        turn: &mut Turn<'_, impl World>,
    ) {
        self.issue(sandbox, platform, turn);
    }

    #[inline(always)]
    fn open_session(&self, sandbox: SandboxId, platform: &mut Service, now: Time) {
        let is_hungry = platform.is_hungry(sandbox);
        if let Some(seat) = platform.seat(sandbox) {
            let script = &self.scripts[seat.workload.index()];
            let plan = script.plan(seat.index);
            let counted = match is_hungry {
                true if plan.repeats => script.count_commands(seat.index, plan).max(1),
                _ => is_hungry.into(),
            };
            let until = plan.lifetime.map_or(Time::ZERO, |lifetime| now + lifetime);
            *seat.session = Session {
                until,
                steps: plan.steps,
                repeats: plan.repeats,
                is_timed: false,
                counted,
            };
        }
    }

    /// Lets the client of a closed loop go round.
    #[inline]
    fn ask_again(
        &mut self,
        workload: WorkloadId,
        outcome: Outcome,
        turn: &mut Turn<'_, impl World>,
    ) {
        let rejected = matches!(outcome, Outcome::Rejected(_));
        self.calendar.ended(workload, rejected, turn.now, &mut alarm(turn.world));
    }

    /// Decides what a ready sandbox does next: another step, or wait out its life and stop.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn go_on(
        &self,
        sandbox: SandboxId,
        platform: &mut Service,
        turn: &mut Turn<'_, impl World>,
    ) {
        let Some(seat) = platform.seat(sandbox) else { return };
        let script = &self.scripts[seat.workload.index()];
        let Session { until, steps, repeats, .. } = *seat.session;
        let leave = if steps == Plan::ENDLESS || seat.commands < steps.into() {
            let think = script.think(seat.index, seat.commands);
            let at = turn.now + think;
            if repeats && at >= until {
                until
            } else if think == Span::ZERO {
                return self.issue_at_once(sandbox, platform, turn);
            } else {
                return turn.world.wake(at, Timer { kind: TimerKind::Think, sandbox });
            }
        } else {
            until.max(turn.now + script.linger(seat.index))
        };
        if leave <= turn.now {
            platform.stop(sandbox, turn);
        } else {
            turn.world.wake(leave, Timer { kind: TimerKind::Leave, sandbox });
        }
    }
}

/// Sets the timer for an arrival.
fn alarm(world: &mut impl World) -> impl FnMut(Time) {
    |at| world.wake(at, Timer::of(TimerKind::Arrival))
}
