//! The client that stands for all of a scenario's workloads. It routes each timer and each output
//! of the model to the arrivals, the trainers, the retries or the sessions.

use rustc_hash::{FxHashMap, FxHashSet};
use sandtable_model::Model;
use sandtable_model::api::{ApiError, Output, Reply, Request, RequestId};
use sandtable_model::driver::{Client, Outlook};
use sandtable_model::facts::Fact;
use sandtable_model::ids::{Label, PoolId, SandboxId, SnapshotId, TextId, WorkloadId};
use sandtable_model::lifecycle::{Outcome, Reason, State};
use sandtable_model::limits::Limit;
use sandtable_model::lineage;
use sandtable_model::scenario::Scenario;
use sandtable_model::units::Time;
use sandtable_model::world::{ClientTimer, World};

use crate::alarm::Alarm;
use crate::arrivals::Calendar;
use crate::retries::Retries;
use crate::sessions::{Platform, Session, Sessions, kill};
use crate::training::{Rollouts, Trainers};
use crate::verifiers::Verifiers;

/// The client of a scenario. Its hash tables are only looked up, so their order reaches no result.
pub struct Workloads {
    calendar: Calendar,
    trainers: Trainers,
    retries: Retries,
    sessions: Sessions,
    verifiers: Verifiers,
    /// The sandboxes whose clients have vanished.
    orphans: FxHashSet<SandboxId>,
    /// The snapshot of each parent whose children are still to be asked for.
    snapshots: FxHashMap<Label, SnapshotId>,
    /// For each workload that may still ask a pool for something, that pool and its open requests.
    borrowers: Vec<Option<(PoolId, u64)>>,
    /// For each pool, how many workloads may still ask it for something.
    pool_users: Vec<u64>,
    /// Until when a live program may ask for more, if the run has one and an end.
    open_until: Option<Time>,
}

impl Client for Workloads {
    type Session = Session;

    fn begin(&mut self, model: &mut Platform<'_, impl World>) {
        self.calendar.begin(&mut arrival_alarm(model));
        self.trainers.begin(model);
        self.open_until.inspect(|end| model.set_timer(*end, Alarm::Close.into()));
        for (pool, _) in (0..).zip(&self.pool_users).filter(|(_, users)| **users == 0) {
            let _ = model.submit(Request::ReleasePool(PoolId(pool)));
        }
        (0..self.borrowers.len() as u32)
            .for_each(|it| self.release_pool_if_done(WorkloadId(it), model));
    }

    #[inline(always)]
    fn on_timer(
        &mut self,
        timer: ClientTimer,
        model: &mut Platform<'_, impl World>,
    ) -> Result<(), Limit> {
        match timer.into() {
            Alarm::Think(id) => self.sessions.think_ended(id, model),
            _ => return self.on_other_timer(timer, &mut model.reborrow()),
        }
        Ok(())
    }

    #[inline(always)]
    fn on_output(&mut self, output: Output, model: &mut Platform<'_, impl World>) {
        match output {
            Output::Reply(RequestId::Exec(command), Ok(_)) => {
                self.sessions.command_exited(command, model)
            }
            Output::Reply(_, Ok(Reply::Done)) if self.sessions.playback.is_empty() => {}
            _ => self.on_other_output(&mut { output }, &mut model.reborrow()),
        }
    }

    fn on_halt(&mut self, model: &mut Platform<'_, impl World>) {
        self.trainers.halt(model);
        self.sessions.playback.give_up_snapshots();
        self.create_due_children(model);
    }

    fn outlook(&self) -> Outlook {
        if !self.calendar.is_empty() || self.trainers.have_plans() || self.open_until.is_some() {
            Outlook::Planning
        } else if self.trainers.are_done() {
            Outlook::Done
        } else {
            Outlook::Waiting
        }
    }

    fn is_behind(&self, model: &Model<Session>) -> bool {
        self.open_until.is_some() && self.sessions.playback.is_behind(model)
    }

    fn awaits(&self, timer: ClientTimer, model: &Model<Session>) -> bool {
        match timer.into() {
            Alarm::Think(id)
            | Alarm::Leave(id)
            | Alarm::CommandTimeout(id)
            | Alarm::Control(id) => model.state(id).is_serving() && !self.is_orphan(id),
            Alarm::CreateTimeout(id) => model.state(id) < State::Ready,
            Alarm::Abandon(id) => model.state(id) < State::Stopping,
            Alarm::Generated { fleet, replica } => self.sessions.fleets.awaits(fleet, replica),
            Alarm::Arrival
            | Alarm::TrainerArrival
            | Alarm::Trainer(_)
            | Alarm::Delete(..)
            | Alarm::Close => true,
        }
    }

    fn is_on_hold(&self, timer: ClientTimer) -> bool {
        matches!(timer.into(), Alarm::Think(id) | Alarm::Leave(id) | Alarm::CommandTimeout(id) if self.sessions.is_clock_stopped(id))
    }

    fn text(&self, workload: WorkloadId, text: TextId) -> Option<String> {
        self.sessions.script(Label { workload, index: 0 }).text_of(text)
    }

    #[inline(always)]
    fn may_end(session: &Session, state: State, commands: u32) -> bool {
        session.may_end(state, commands)
    }
}

impl Workloads {
    pub fn new(scenario: &Scenario) -> Self {
        let pools = scenario.workloads.iter().map(|workload| workload.options.pool);
        let mut pool_users = vec![0; scenario.pools.len()];
        pools.clone().flatten().for_each(|pool| pool_users[pool] += 1);
        Self {
            calendar: Calendar::new(scenario),
            trainers: Trainers::new(scenario),
            retries: Retries::new(scenario),
            sessions: Sessions::new(scenario),
            verifiers: Verifiers::new(scenario),
            orphans: FxHashSet::default(),
            snapshots: FxHashMap::default(),
            // A live program counts as a request that never ends, so its pool is never released.
            borrowers: (pools.zip(&scenario.workloads))
                .map(|(pool, it)| Some((PoolId(pool? as u32), it.options.is_served.into())))
                .collect(),
            open_until: scenario.duration.filter(|_| scenario.is_served()).map(|_| scenario.end()),
            pool_users,
        }
    }

    #[inline(never)]
    fn on_other_timer(
        &mut self,
        timer: ClientTimer,
        model: &mut Platform<'_, impl World>,
    ) -> Result<(), Limit> {
        match timer.into() {
            Alarm::Think(_) | Alarm::Close => {}
            Alarm::Control(id) => {
                self.sessions.control(id, model);
                self.create_due_children(model);
            }
            Alarm::Abandon(id) => self.sessions.playback.abandon(id, model),
            Alarm::Delete(workload, number) => {
                self.sessions.playback.delete((workload, number), model)
            }
            Alarm::Leave(id) => self.sessions.leave(id, model),
            Alarm::CommandTimeout(id) => self.sessions.check_command_timeout(id, model),
            Alarm::CreateTimeout(id) => self.give_up(id, model),
            Alarm::Arrival => {
                let due = self.calendar.next(&mut arrival_alarm(model))?;
                due.into_iter().for_each(|label| self.create(label, model));
            }
            Alarm::TrainerArrival => {
                let (trainers, mut rollouts) = self.training();
                if let Some(workload) = trainers.start(&mut rollouts, model)? {
                    self.release_pool_if_done(workload, model);
                }
            }
            Alarm::Generated { fleet, replica } => {
                for id in self.sessions.fleets.due(fleet, replica, model) {
                    self.sessions.turn_ended(id, model);
                }
            }
            Alarm::Trainer(id) => {
                let (trainers, mut rollouts) = self.training();
                if let Some(workload) = trainers.on_timer(id, &mut rollouts, model) {
                    self.release_pool_if_done(workload, model);
                }
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn on_other_output(&mut self, &mut output: &mut Output, model: &mut Platform<'_, impl World>) {
        match output {
            Output::Reply(RequestId::Create(id), Ok(_)) => self.ready(id, model),
            Output::Reply(request @ RequestId::Control(_), result) => {
                if let (Some((id, parent)), Ok(Reply::Snapshot(snapshot))) =
                    (self.sessions.take_fork(request), result)
                {
                    self.ask_for_children(parent, snapshot, model);
                    self.sessions.advance_outlined(id, model);
                } else if let Some(id) = self.sessions.playback.answered(request, result, model) {
                    self.create_due_children(model);
                    self.sessions.advance_outlined(id, model);
                }
            }
            Output::Reply(
                RequestId::Exec(command),
                Err(ApiError::Cancelled | ApiError::TimedOut),
            ) => self.sessions.command_exited(command, model),
            // A sandbox whose create or command fails is ending, and its end says the rest.
            Output::Reply(..) => {}
            Output::Ended(id, label, outcome) => {
                self.sessions.close(id, model);
                self.create_due_children(model);
                let is_orphan = self.is_orphan(id) && self.orphans.remove(&id);
                // The client of an attempt that was given up has long since moved on.
                if !self.retries.forget(id) {
                    self.attempt_ended(label, outcome, !is_orphan, model);
                }
                if let Some((_, open)) = &mut self.borrowers[label.workload.index()] {
                    *open -= 1;
                }
                self.verifiers.count(label.workload, -1);
                self.release_pool_if_done(label.workload, model);
            }
            Output::ClockStopped(id) => self.sessions.clock_stopped(id, model),
            Output::ClockStarted(id, by) => self.sessions.clock_started(id, by, model),
            Output::Preempted(workload, is_on) => self.trainers.preempt(workload, is_on, model),
            Output::Orphaned(id) if self.sessions.playback.has(id) => {}
            Output::Orphaned(id) => {
                self.orphans.insert(id);
                self.sessions.orphan(id, model);
            }
        }
    }

    /// Asks for the sandbox that is due. A retry is dropped if its trainer has moved on meanwhile.
    #[inline]
    fn create(&mut self, label: Label, model: &mut Platform<'_, impl World>) {
        let rollout = self.verifiers.rollout_of(label);
        let (is_dropped, child) = (self.trainers.has_dropped(rollout), lineage::child(label.index));
        if is_dropped && child == 0 && lineage::retry(label.index) > 0 {
            self.retries.close(label);
            return self.release_pool_if_done(label.workload, model);
        }
        let (script, parent) =
            (self.sessions.script(label), Label { index: lineage::parent(label.index), ..label });
        let snapshot = (child > 0).then(|| self.snapshots.get(&parent).copied()).flatten();
        let is_last_child =
            script.workload().options.fork.is_some_and(|fork| fork.children == child);
        let Some(id) = self.sessions.create(label, snapshot, model) else { return };
        if let Some(snapshot) = is_last_child.then(|| self.snapshots.remove(&parent)).flatten() {
            let _ = model.submit(Request::DeleteSnapshot(snapshot));
        }
        self.borrowers[label.workload.index()].iter_mut().for_each(|(_, open)| *open += 1);
        self.verifiers.count(label.workload, 1);
        if let Some(timeout) = self.retries.begin_attempt(label, model.now())
            && model.state(id) < State::Ready
        {
            model.set_timer(model.now() + timeout, Alarm::CreateTimeout(id).into());
        }
        if is_dropped {
            kill(id, Some(Reason::Straggler), model)
        } else {
            self.trainers.created(id, rollout)
        }
    }

    /// Asks for the sandboxes of a live program that wait for their snapshot no longer.
    #[inline]
    fn create_due_children(&mut self, model: &mut Platform<'_, impl World>) {
        while let Some(child) = self.sessions.playback.next_child() {
            self.create(child, model);
        }
    }

    #[inline]
    fn ready(&mut self, id: SandboxId, model: &mut Platform<'_, impl World>) {
        if self.retries.has_given_up(id) {
            return kill(id, Some(Reason::ClientTimeout), model);
        }
        let Some(label) = model.sandbox(id).filter(|it| it.state.is_serving()).map(|it| it.label)
        else {
            return;
        };
        if let Some(asked) = self.retries.close(label) {
            model.record(Fact::Resolved { workload: label.workload, asked, is_served: true });
        }
        self.sessions.open(id, model);
    }

    /// Gives up on a sandbox that is still not ready when `retry.timeout` is over.
    fn give_up(&mut self, id: SandboxId, model: &mut Platform<'_, impl World>) {
        let is_awaited = model.state(id) < State::Ready && !self.is_orphan(id);
        let Some(label) = model.sandbox(id).filter(|_| is_awaited).map(|it| it.label) else {
            return;
        };
        self.retries.give_up(id);
        if self.retries.rule(label).is_some_and(|retry| retry.cancels) {
            kill(id, Some(Reason::ClientTimeout), model);
        }
        self.attempt_ended(label, Reason::ClientTimeout.outcome(), true, model);
    }

    /// Schedules a retry of an attempt or its verifier, or else tells its closed loop and its
    /// trainer that it ended.
    #[inline]
    fn attempt_ended(
        &mut self,
        label: Label,
        outcome: Outcome,
        may_retry: bool,
        model: &mut Platform<'_, impl World>,
    ) {
        let now = model.now();
        if let Some((next, backoff)) =
            self.retries.next_attempt(label, outcome).filter(|_| may_retry)
        {
            return self.calendar.ask_for(next, now + backoff, &mut arrival_alarm(model));
        }
        if let Some(asked) = self.retries.close(label).filter(|_| outcome.is_lost()) {
            model.record(Fact::Resolved { workload: label.workload, asked, is_served: false });
        }
        if let Some(verifier) = self.verifiers.next(label).filter(|_| outcome == Outcome::Completed)
            && !self.trainers.has_dropped(label)
        {
            return self.calendar.ask_for(verifier, now, &mut arrival_alarm(model));
        }
        let label = self.verifiers.rollout_of(label);
        if lineage::child(label.index) == 0 {
            let is_rejected = matches!(outcome, Outcome::Rejected(_));
            self.calendar.ended(label.workload, is_rejected, now, &mut arrival_alarm(model));
        }
        let (trainers, mut rollouts) = self.training();
        trainers.sandbox_ended(label, outcome, &mut rollouts, model);
    }

    #[inline]
    fn training(&mut self) -> (&mut Trainers, Rollouts<'_>) {
        let Self { trainers, calendar, retries, sessions, .. } = self;
        (trainers, Rollouts { calendar, fleets: &mut sessions.fleets, retries })
    }

    fn ask_for_children(
        &mut self,
        parent: Label,
        snapshot: SnapshotId,
        model: &mut Platform<'_, impl World>,
    ) {
        let children =
            self.sessions.script(parent).workload().options.fork.map_or(0, |fork| fork.children);
        let (original, retry, now) =
            (lineage::original(parent.index), lineage::retry(parent.index), model.now());
        self.snapshots.insert(parent, snapshot);
        self.trainers.forked(parent, children);
        for child in 1..=children {
            let index = lineage::join(original, retry, child);
            self.calendar.ask_for(Label { index, ..parent }, now, &mut arrival_alarm(model));
        }
    }

    /// Releases the pools of a workload and of its verifier, if nothing more will be asked of them.
    #[inline]
    fn release_pool_if_done(&mut self, workload: WorkloadId, model: &mut Platform<'_, impl World>) {
        for workload in [workload].into_iter().chain(self.verifiers.verifier_of(workload)) {
            if self.borrowers[workload.index()].is_some() {
                self.release_own_pool_if_done(workload, model);
            }
        }
    }

    fn release_own_pool_if_done(
        &mut self,
        workload: WorkloadId,
        model: &mut Platform<'_, impl World>,
    ) {
        let will_ask = |it| {
            // The clients of a closed loop have nothing pending while they wait for verifiers.
            let will_return =
                self.verifiers.verifier_of(it).is_some() && self.calendar.will_loop(it);
            will_return || self.calendar.has_pending(it) || self.trainers.use_workload(it)
        };
        let verified = self.verifiers.verified_by(workload);
        let is_done = |(_, open): &mut (PoolId, u64)| {
            *open == 0
                && !will_ask(workload)
                && !verified.is_some_and(|(rollouts, are_open)| are_open || will_ask(rollouts))
        };
        if let Some((pool, _)) = self.borrowers[workload.index()].take_if(is_done) {
            self.pool_users[pool.index()] -= 1;
            if self.pool_users[pool.index()] == 0 {
                let _ = model.submit(Request::ReleasePool(pool));
            }
        }
    }

    #[inline]
    fn is_orphan(&self, id: SandboxId) -> bool {
        !self.orphans.is_empty() && self.orphans.contains(&id)
    }
}

fn arrival_alarm(model: &mut Platform<'_, impl World>) -> impl FnMut(Time) {
    |at| model.set_timer(at, Alarm::Arrival.into())
}
