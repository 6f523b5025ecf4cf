//! What a client does with a sandbox that is ready: it thinks, runs commands, forks, and kills it.
//!
//! A session has at most one timer for its next move, and one for `exec_timeout`. No timer is taken
//! back. One that comes too early, because a preemption stopped the sandbox's clock, is set again.

use rustc_hash::FxHashMap;
use sandtable_model::SandboxView;
use sandtable_model::api::{Request, RequestId};
use sandtable_model::driver::Connection;
use sandtable_model::ids::{CommandId, Label, SandboxId, SnapshotId};
use sandtable_model::lifecycle::{Reason, State};
use sandtable_model::lineage;
use sandtable_model::scenario::Scenario;
use sandtable_model::slots::Slots;
use sandtable_model::units::{Span, Time};
use sandtable_model::world::World;
use smallvec::SmallVec;

use crate::alarm::Alarm;
use crate::inference::Fleets;
use crate::playback::Playback;
use crate::script::{Plan, Script};

pub(crate) type Platform<'a, W> = Connection<'a, Session, W>;

/// All sessions. The hash tables are only looked up, so their order reaches no result.
pub(crate) struct Sessions {
    scripts: Vec<Script>,
    /// The sandboxes whose timers a preemption has made too early.
    delays: FxHashMap<SandboxId, Delay>,
    deadlines: Slots<CommandDeadlines>,
    /// The parent of each snapshot that is being taken.
    forks: FxHashMap<RequestId, (SandboxId, Label)>,
    pub playback: Playback,
    pub fleets: Fleets,
}

/// What a client remembers about one sandbox.
#[derive(Clone, Copy, Debug, Default)]
pub struct Session {
    /// When its lifetime is over; zero if it has none.
    until: Time,
    steps: u32,
    /// For a sandbox that repeats its steps, over how many it spreads its demand.
    parts: u16,
    flags: Flags,
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default)]
    struct Flags: u16 {
        /// The end of its lifetime cuts its steps short.
        const REPEATS = 1;
        /// The timer for its next move is set, or the end of its turn will set it.
        const HAS_ALARM = 2;
        /// It has an entry in [`Sessions::delays`].
        const IS_DELAYED = 4;
        const IS_ORPHANED = 8;
        /// Its fork is still to come.
        const FORKS = 16;
        const OVERLAPS = 32;
        const HAS_COMMAND_TIMEOUT = 64;
        /// It plays back a live program, which no preemption stops and no event orphans.
        const IS_SERVED = 128;
        /// A fleet generates its thinks.
        const TAKES_TURNS = 256;
        /// Its timer is for its end. This only guides prefetching.
        const LEAVES = 512;
    }
}

#[derive(Default)]
struct Delay {
    is_clock_stopped: bool,
    /// By how much the timer that is set will come too early.
    owed: Span,
    /// The timer that came while the clock stood still, and when it would have been due.
    held: Option<(Alarm, Time)>,
}

#[derive(Default)]
struct CommandDeadlines {
    /// The number and the deadline of each open command, the earliest first.
    open: SmallVec<[(u32, Time); 1]>,
    has_alarm: bool,
}

impl Session {
    /// Whether the session's next event may end it.
    #[inline(always)]
    pub(crate) fn may_end(&self, state: State, commands: u32) -> bool {
        (commands >= self.steps) & (state != State::Ready) | self.flags.contains(Flags::LEAVES)
    }
}

impl Sessions {
    pub fn new(scenario: &Scenario) -> Self {
        let (delays, deadlines, forks) = Default::default();
        let (playback, fleets) = (Playback::new(scenario), Fleets::new(scenario));
        Self { scripts: Script::all(scenario), delays, deadlines, forks, playback, fleets }
    }

    #[inline(always)]
    pub fn script(&self, label: Label) -> &Script {
        &self.scripts[label.workload.index()]
    }

    /// Asks for a sandbox. Returns its id, unless it is refused or has to wait for its snapshot.
    #[inline]
    pub fn create(
        &mut self,
        label: Label,
        snapshot: Option<SnapshotId>,
        model: &mut Platform<'_, impl World>,
    ) -> Option<SandboxId> {
        let script = &self.scripts[label.workload.index()];
        match script.served(label.index) {
            Some(served) => self.playback.create(label, &served, script, &mut model.reborrow()),
            None => {
                model.submit(Request::Create(script.sandbox(label.index), snapshot)).ok()?.sandbox()
            }
        }
    }

    /// Begins the session of a sandbox that has become ready.
    #[inline]
    pub fn open(&mut self, id: SandboxId, model: &mut Platform<'_, impl World>) {
        let (now, needs_demand) = (model.now(), model.needs_command_demand(id));
        let Some(SandboxView { label, session, .. }) = serving(model, id) else { return };
        let script = &self.scripts[label.workload.index()];
        let (plan, workload) = (script.plan(label.index), script.workload());
        let mut flags = session.flags;
        flags.set(Flags::REPEATS, plan.repeats);
        flags
            .set(Flags::FORKS, workload.options.fork.is_some() && lineage::child(label.index) == 0);
        flags.set(Flags::OVERLAPS, script.overlaps);
        flags.set(Flags::TAKES_TURNS, self.fleets.serve(label.workload));
        if script.served(label.index).is_some() {
            flags = Flags::IS_SERVED | Flags::OVERLAPS;
            self.playback.open(id);
        }
        if workload.commands.timeout.is_some() {
            flags |= Flags::HAS_COMMAND_TIMEOUT;
            *self.deadlines.fresh(id) = CommandDeadlines::default();
        }
        let is_counted = plan.repeats && script.spreads_demand && needs_demand;
        *session = Session {
            until: plan.lifetime.map_or(Time::ZERO, |lifetime| now + lifetime),
            steps: plan.steps,
            parts: if is_counted { script.parts(label.index, plan) as u16 } else { 1 },
            flags,
        };
        self.advance_outlined(id, model);
    }

    /// Issues the next command of a session whose think time is over.
    #[inline(always)]
    pub fn think_ended(&mut self, id: SandboxId, model: &mut Platform<'_, impl World>) {
        if self.takes_alarm(id, Alarm::Think(id), model) && self.issue(id, model) {
            self.advance_outlined(id, &mut model.reborrow());
        }
    }

    /// Goes on with a session whose turn has been generated.
    pub fn turn_ended(&mut self, id: SandboxId, model: &mut Platform<'_, impl World>) {
        let now = model.now();
        let Some(SandboxView { label, commands, session, .. }) = serving(model, id) else { return };
        let (think, turn) = self.script(label).think_and_turn(label.index, commands);
        let at = now + (think - turn);
        let (at, alarm) = match session.flags.contains(Flags::REPEATS) && at >= session.until {
            true => (now.max(session.until), Alarm::Leave(id)),
            false => (at, Alarm::Think(id)),
        };
        model.set_timer(at, alarm.into());
    }

    /// Makes the request that a live program made next, now that its think time is over.
    pub fn control(&mut self, id: SandboxId, model: &mut Platform<'_, impl World>) {
        if self.takes_alarm(id, Alarm::Control(id), model)
            && let Some(label) = model.sandbox(id).map(|it| it.label)
        {
            self.playback.control(id, label, &self.scripts[label.workload.index()], model);
            self.advance_outlined(id, model);
        }
    }

    pub fn leave(&mut self, id: SandboxId, model: &mut Platform<'_, impl World>) {
        if self.takes_alarm(id, Alarm::Leave(id), model) {
            kill(id, None, model);
        }
    }

    #[inline(always)]
    pub fn command_exited(&mut self, command: CommandId, model: &mut Platform<'_, impl World>) {
        let id = command.sandbox;
        if let Some(deadlines) = self.deadlines.get_mut(id) {
            deadlines.open.retain(|(number, _)| *number != command.number);
        }
        self.advance(id, model);
    }

    /// Takes the answer to a request, and returns the parent if that was for a fork's snapshot.
    pub fn take_fork(&mut self, request: RequestId) -> Option<(SandboxId, Label)> {
        self.forks.remove(&request)
    }

    /// Kills a sandbox whose oldest command has had its `exec_timeout`, or waits for the rest of that.
    pub fn check_command_timeout(&mut self, id: SandboxId, model: &mut Platform<'_, impl World>) {
        if serving(model, id).is_none_or(|it| it.session.flags.contains(Flags::IS_ORPHANED)) {
            return;
        }
        self.deadlines[id].has_alarm = false;
        match self.deadlines[id].open.first() {
            _ if self.is_clock_stopped(id) => {}
            Some((_, deadline)) if *deadline <= model.now() => {
                kill(id, Some(Reason::CommandTimeout), model)
            }
            _ => self.arm_command_timeout(id, model),
        }
    }

    pub fn is_clock_stopped(&self, id: SandboxId) -> bool {
        self.delays.get(&id).is_some_and(|delay| delay.is_clock_stopped)
    }

    pub fn clock_stopped(&mut self, id: SandboxId, model: &mut Platform<'_, impl World>) {
        if let Some(sandbox) = model.sandbox(id).filter(|_| !self.playback.has(id)) {
            sandbox.session.flags |= Flags::IS_DELAYED;
            self.delays.entry(id).or_default().is_clock_stopped = true;
        }
    }

    /// Moves all of a session's times by as long as its sandbox's clock stood still.
    pub fn clock_started(&mut self, id: SandboxId, by: Span, model: &mut Platform<'_, impl World>) {
        let (Some(SandboxView { session, .. }), Some(delay)) =
            (model.sandbox(id), self.delays.get_mut(&id))
        else {
            return;
        };
        if session.until > Time::ZERO {
            session.until += by;
        }
        let flags = session.flags;
        delay.is_clock_stopped = false;
        match delay.held.take() {
            Some((alarm, due)) => model.set_timer(model.now().max(due + by), alarm.into()),
            None if flags.contains(Flags::HAS_ALARM) => delay.owed += by,
            None => {}
        }
        if flags.contains(Flags::HAS_COMMAND_TIMEOUT) {
            self.deadlines[id].open.iter_mut().for_each(|(_, deadline)| *deadline += by);
            self.arm_command_timeout(id, model);
        }
    }

    /// From now on the session issues no command, and never kills its sandbox.
    pub fn orphan(&mut self, id: SandboxId, model: &mut Platform<'_, impl World>) {
        model.sandbox(id).into_iter().for_each(|it| it.session.flags |= Flags::IS_ORPHANED);
        self.fleets.cancel(id, model);
    }

    #[inline]
    pub fn close(&mut self, id: SandboxId, model: &mut Platform<'_, impl World>) {
        self.fleets.cancel(id, model);
        if !self.delays.is_empty() {
            self.delays.remove(&id);
        }
        self.playback.close(id);
    }

    /// Calls [`Self::advance`] without inlining it, for the callers that are not on the hot path.
    #[inline(never)]
    pub fn advance_outlined(&mut self, id: SandboxId, model: &mut Platform<'_, impl World>) {
        self.advance(id, model);
    }

    /// Decides a session's next move: a fork, another step, or to wait out its life and leave.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn advance(&mut self, id: SandboxId, model: &mut Platform<'_, impl World>) {
        let now = model.now();
        loop {
            let Some(mut sandbox) = serving(model, id) else { return };
            let rare = Flags::HAS_ALARM
                | Flags::IS_ORPHANED
                | Flags::FORKS
                | Flags::OVERLAPS
                | Flags::TAKES_TURNS;
            if sandbox.session.flags.intersects(rare) {
                let may_move = self.may_move(id, &mut model.reborrow());
                let Some(again) = model.sandbox(id).filter(|_| may_move) else { return };
                sandbox = again;
            }
            let SandboxView { label, commands, session, .. } = sandbox;
            let Session { until, steps, flags, .. } = *session;
            let script = self.script(label);
            let (at, alarm) = if commands < steps {
                let at = now + script.think(label.index, commands);
                let is_over = flags.contains(Flags::REPEATS) && at >= until;
                if is_over { (until, Alarm::Leave(id)) } else { (at, Alarm::Think(id)) }
            } else {
                (until.max(now + script.linger(label.index)), Alarm::Leave(id))
            };
            if at > now {
                session.flags |= Flags::HAS_ALARM;
                if let Alarm::Leave(_) = alarm {
                    session.flags |= Flags::LEAVES;
                }
                return model.set_timer(at, alarm.into());
            } else if alarm == Alarm::Leave(id) {
                return kill(id, None, &mut model.reborrow());
            } else if !self.issue_outlined(id, &mut model.reborrow()) {
                return;
            }
        }
    }

    /// Whether a session may think or leave now. If its fork or a turn is due instead, this begins that.
    #[inline(never)]
    fn may_move(&mut self, id: SandboxId, model: &mut Platform<'_, impl World>) -> bool {
        let (now, open) = (model.now(), model.open_commands(id));
        let Some(SandboxView { label, commands, session, .. }) = model.sandbox(id) else {
            return false;
        };
        let script = self.script(label);
        let (control, open) = match session.flags.contains(Flags::IS_SERVED) {
            true => (self.playback.next(id, label, script), open + self.playback.open_controls(id)),
            false => (None, open),
        };
        if let Some(control) = control.filter(|control| control.after == commands) {
            if !session.flags.contains(Flags::HAS_ALARM) && open <= control.concurrent.into() {
                session.flags |= Flags::HAS_ALARM;
                model.set_timer(model.now() + control.think, Alarm::Control(id).into());
            }
            return false;
        }
        let fork = script.workload().options.fork.filter(|_| session.flags.contains(Flags::FORKS));
        let forks = fork.is_some_and(|fork| fork.after == u64::from(commands));
        let allowed = if forks { 0 } else { script.concurrent(label.index, commands) };
        if session.flags.intersects(Flags::HAS_ALARM | Flags::IS_ORPHANED) || open > allowed.into()
        {
            return false;
        } else if forks {
            session.flags -= Flags::FORKS;
            self.forks
                .extend(model.submit(Request::Snapshot(id)).map(|request| (request, (id, label))));
        } else if session.flags.contains(Flags::TAKES_TURNS) && commands < session.steps {
            let (think, turn) = script.think_and_turn(label.index, commands);
            let is_cut_off = session.flags.contains(Flags::REPEATS) && now + think >= session.until;
            if turn > Span::ZERO && !is_cut_off {
                session.flags |= Flags::HAS_ALARM;
                self.fleets.begin(id, label.workload, turn, model);
                return false;
            }
        }
        !forks
    }

    #[inline(never)]
    fn issue_outlined(&mut self, id: SandboxId, model: &mut Platform<'_, impl World>) -> bool {
        self.issue(id, model)
    }

    /// Issues a session's next command. Returns whether another may follow before it has ended.
    #[inline(always)]
    fn issue(&mut self, id: SandboxId, model: &mut Platform<'_, impl World>) -> bool {
        let Some(SandboxView { label, commands, session, .. }) = model.sandbox(id) else {
            return false;
        };
        let Session { steps, parts, flags, .. } = *session;
        let parts = if flags.contains(Flags::REPEATS) { parts.into() } else { steps };
        let spec = self.script(label).exec(label.index, commands, parts);
        let is_accepted = model.submit(Request::Exec(id, spec)).is_ok();
        if !is_accepted && flags.contains(Flags::IS_SERVED) {
            // On this cluster its `ttl` has paused it before the command, so its program fails.
            kill(id, Some(Reason::Ttl), &mut model.reborrow());
        }
        if flags.contains(Flags::HAS_COMMAND_TIMEOUT) {
            let timeout = self.script(label).workload().commands.timeout.unwrap_or_default();
            self.deadlines[id].open.push((commands, model.now() + timeout));
            self.arm_command_timeout(id, &mut model.reborrow());
        }
        is_accepted && flags.contains(Flags::OVERLAPS)
    }

    #[inline(never)]
    fn arm_command_timeout(&mut self, id: SandboxId, model: &mut Platform<'_, impl World>) {
        let CommandDeadlines { open, has_alarm } = &mut self.deadlines[id];
        if let Some((_, deadline)) = open.first().filter(|_| !*has_alarm) {
            *has_alarm = true;
            model.set_timer(model.now().max(*deadline), Alarm::CommandTimeout(id).into());
        }
    }

    /// Whether the timer for a session's next move takes effect now.
    #[inline(always)]
    fn takes_alarm(
        &mut self,
        id: SandboxId,
        alarm: Alarm,
        model: &mut Platform<'_, impl World>,
    ) -> bool {
        let Some(SandboxView { session, .. }) = serving(model, id) else { return false };
        session.flags -= Flags::HAS_ALARM;
        !session.flags.intersects(Flags::IS_DELAYED | Flags::IS_ORPHANED)
            || self.is_on_time(id, alarm, &mut model.reborrow())
    }

    #[cold]
    fn is_on_time(
        &mut self,
        id: SandboxId,
        alarm: Alarm,
        model: &mut Platform<'_, impl World>,
    ) -> bool {
        let now = model.now();
        let Some(SandboxView { session, .. }) = model.sandbox(id) else { return false };
        let Some(delay) =
            self.delays.get_mut(&id).filter(|_| !session.flags.contains(Flags::IS_ORPHANED))
        else {
            return false;
        };
        let due = now + std::mem::take(&mut delay.owed);
        if !delay.is_clock_stopped && due == now {
            session.flags -= Flags::IS_DELAYED;
            self.delays.remove(&id);
            return true;
        }
        session.flags |= Flags::HAS_ALARM;
        if delay.is_clock_stopped {
            delay.held = Some((alarm, due));
        } else {
            model.set_timer(due, alarm.into());
        }
        false
    }
}

/// Kills a sandbox. One that has ended meanwhile needs no kill, so the refusal means nothing.
#[inline(never)]
pub(crate) fn kill(id: SandboxId, reason: Option<Reason>, model: &mut Platform<'_, impl World>) {
    let _ = model.submit(Request::Kill(id, reason));
}

#[inline(always)]
fn serving<'a>(
    model: &'a mut Platform<'_, impl World>,
    id: SandboxId,
) -> Option<SandboxView<'a, Session>> {
    model.sandbox(id).filter(|sandbox| sandbox.state.is_serving())
}

// A plan's `ENDLESS` steps are never reached, since no command has that number.
const _: () = assert!(Plan::ENDLESS == u32::MAX && size_of::<Session>() == 16);
