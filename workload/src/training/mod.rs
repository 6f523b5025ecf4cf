//! Training jobs. A trainer asks for rollouts, waits for enough whole groups of them, trains, and
//! publishes its weights. Its [`Pipeline`] keeps the groups, and this module keeps its time.

mod pipeline;

use std::collections::BTreeMap;

use sandtable_model::facts::{Fact, Fate, Stage, Trainer};
use sandtable_model::ids::{Label, SandboxId, TrainerId, WorkloadId};
use sandtable_model::lifecycle::{Outcome, Reason};
use sandtable_model::limits::{self, Limit};
use sandtable_model::lineage;
use sandtable_model::random::Stream;
use sandtable_model::scenario::Scenario;
use sandtable_model::scenario::options::{Job, Stragglers};
use sandtable_model::units::{Span, Time};
use sandtable_model::world::World;

use crate::alarm::Alarm;
use crate::arrivals::Calendar;
use crate::inference::Fleets;
use crate::retries::Retries;
use crate::sessions::{Platform, kill};
use pipeline::{Closed, ClosedGroup, Pipeline, Stopping};

pub(crate) struct Trainers {
    /// When trainers start.
    calendar: Calendar,
    /// The job of each workload that has one.
    jobs: Vec<Option<Box<JobState>>>,
    trainers: BTreeMap<TrainerId, TrainerState>,
    started: u32,
    /// How many trainers wait for rollouts.
    blocked: usize,
    /// The trainer of each batch that has an open group, by the batch's first rollout.
    batches: BTreeMap<Label, TrainerId>,
}

/// The other parts of the client, through which trainers reach their rollouts.
pub(crate) struct Rollouts<'a> {
    pub calendar: &'a mut Calendar,
    pub fleets: &'a mut Fleets,
    pub retries: &'a Retries,
}

struct JobState {
    job: Job,
    group: u64,
    stream: Stream,
    is_preempted: bool,
    trainers: u64,
}

struct TrainerState {
    workload: WorkloadId,
    /// Which of its job's trainers it is.
    index: u64,
    stream: Stream,
    /// The step that it is at, and when that began.
    step: u64,
    began: Time,
    phase: Phase,
    /// What the facts last said of it.
    told: Trainer,
    pipeline: Pipeline,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The trainer is about to begin a step.
    Between,
    Gathering,
    TrainingUntil(Time),
    /// The trainer is preempted, and has this much training left.
    Halted(Span),
    Draining,
    /// A weight update that has begun goes on through a preemption.
    UpdatingUntil(Time),
}

/// The addresses below a trainer's stream. Those of its steps follow.
const STEPS: u64 = 0;
const BATCH: u64 = 1;

impl Trainers {
    pub fn new(scenario: &Scenario) -> Self {
        let jobs = scenario.workloads.iter().map(|workload| {
            let job = workload.options.job.clone()?;
            let stream = Stream::named(scenario.seed, &["jobs", &job.name]);
            let group = workload.options.group.unwrap_or(1);
            Some(Box::new(JobState { job, group, stream, is_preempted: false, trainers: 0 }))
        });
        let (trainers, batches) = Default::default();
        let calendar = Calendar::of_jobs(scenario);
        Self { calendar, jobs: jobs.collect(), trainers, started: 0, blocked: 0, batches }
    }

    pub fn begin(&mut self, model: &mut Platform<'_, impl World>) {
        self.calendar.begin(&mut |at| model.set_timer(at, Alarm::TrainerArrival.into()));
    }

    #[inline]
    pub fn are_done(&self) -> bool {
        self.calendar.is_empty() && self.trainers.is_empty()
    }

    /// Whether some trainer will ask for a batch, whatever becomes of those that are waited for.
    pub fn have_plans(&self) -> bool {
        !self.calendar.is_empty() || self.trainers.len() > self.blocked
    }

    /// Whether a trainer of this workload is at work or still to come.
    pub fn use_workload(&self, workload: WorkloadId) -> bool {
        self.job(workload)
            .is_some_and(|job| job.trainers > 0 || self.calendar.has_pending(workload))
    }

    /// Whether the sandbox belongs to a group that was given up and stopped.
    #[inline]
    pub fn has_dropped(&mut self, label: Label) -> bool {
        self.job(label.workload).is_some_and(|it| it.job.stragglers != Stragglers::Keep)
            && self.holder(label).is_none()
    }

    #[inline]
    pub fn created(&mut self, id: SandboxId, label: Label) {
        if let Some((_, pipeline, batch)) = self.holder(label) {
            pipeline.created(batch, label.index, id);
        }
    }

    pub fn forked(&mut self, parent: Label, children: u64) {
        if let Some((_, pipeline, batch)) = self.holder(parent) {
            pipeline.forked(batch, parent.index, children);
        }
    }

    /// Starts the trainer that is due, which asks for its first batch. Returns its workload.
    pub fn start(
        &mut self,
        rollouts: &mut Rollouts<'_>,
        model: &mut Platform<'_, impl World>,
    ) -> Result<Option<WorkloadId>, Limit> {
        let due =
            self.calendar.next(&mut |at| model.set_timer(at, Alarm::TrainerArrival.into()))?;
        let Some(Label { workload, index }) = due else { return Ok(None) };
        let Some(state) = &mut self.jobs[workload.index()] else { return Ok(None) };
        if self.trainers.len() as u64 == limits::SANDBOXES {
            return Err(Limit::Sandboxes);
        }
        state.trainers += 1;
        let (job, stream) = (&state.job, state.stream.child(index));
        let steps =
            job.steps.as_ref().map_or(u64::MAX, |it| it.draw(|| stream.child(STEPS)).max(1));
        let batch = job.batch.draw(|| stream.child(BATCH)).clamp(1, limits::SANDBOXES);
        let id = TrainerId(self.started);
        self.started = self.started.wrapping_add(1);
        let trainer = TrainerState {
            workload,
            index,
            stream,
            step: 0,
            began: model.now(),
            phase: Phase::Between,
            told: Trainer::Absent,
            pipeline: Pipeline::new(job, state.group, batch, steps),
        };
        self.trainers.insert(id, trainer);
        self.begin_step(id, rollouts, model);
        Ok(Some(workload))
    }

    /// Handles a trainer's timer, which a preemption may have made stale. Returns the trainer's
    /// workload unless it was.
    pub fn on_timer(
        &mut self,
        id: TrainerId,
        rollouts: &mut Rollouts<'_>,
        model: &mut Platform<'_, impl World>,
    ) -> Option<WorkloadId> {
        let &TrainerState { workload, phase, .. } = self.trainers.get(&id)?;
        match phase {
            Phase::TrainingUntil(end) if end <= model.now() => self.trained(id, rollouts, model),
            Phase::UpdatingUntil(end) if end <= model.now() => {
                rollouts.fleets.pause(workload, false, model);
                self.end_step(id, rollouts, model);
            }
            _ => return None,
        }
        Some(workload)
    }

    pub fn halt(&self, model: &mut Platform<'_, impl World>) {
        for (&Label { workload, index: first }, trainer) in &self.batches {
            if self.job(workload).is_some_and(|it| it.job.is_lockstep()) {
                let asked = self.trainers[trainer].began;
                model.record(Fact::Ungathered { workload, first, asked });
            }
        }
    }

    /// Stops or restarts the trainers of a workload whose preemption begins or ends.
    pub fn preempt(
        &mut self,
        workload: WorkloadId,
        is_on: bool,
        model: &mut Platform<'_, impl World>,
    ) {
        let Some(job) = &mut self.jobs[workload.index()] else { return };
        if std::mem::replace(&mut job.is_preempted, is_on) == is_on {
            return;
        }
        let own = self.trainers.iter().filter(|(_, trainer)| trainer.workload == workload);
        for (id, phase) in own.map(|(id, trainer)| (*id, trainer.phase)).collect::<Vec<_>>() {
            let phase = match phase {
                Phase::TrainingUntil(end) => Phase::Halted(end - model.now()),
                _ => phase,
            };
            self.enter(id, Some(phase), model);
        }
    }

    /// Counts the end of a rollout's sandbox that no retry follows.
    #[inline]
    pub fn sandbox_ended(
        &mut self,
        label: Label,
        outcome: Outcome,
        rollouts: &mut Rollouts<'_>,
        model: &mut Platform<'_, impl World>,
    ) {
        if let Some((id, pipeline, batch)) = self.holder(label)
            && pipeline.sandbox_ended(batch, label.index, outcome)
        {
            self.proceed(id, rollouts, model);
        }
    }

    fn begin_step(
        &mut self,
        id: TrainerId,
        rollouts: &mut Rollouts<'_>,
        model: &mut Platform<'_, impl World>,
    ) {
        self.ask(id, rollouts, model);
        let TrainerState { workload, pipeline, .. } = &self.trainers[&id];
        if pipeline.has_run_dry() {
            // The workload has no more to give, to this trainer or to a later one.
            self.calendar.close(*workload);
        }
        if pipeline.is_over() {
            self.announce(id, Stage::Done, model);
            self.enter(id, None, model);
        } else {
            self.announce(id, Stage::Gathering, model);
            self.enter(id, Some(Phase::Gathering), model);
            self.proceed(id, rollouts, model);
        }
    }

    /// Does whatever the state of a trainer's groups now allows.
    fn proceed(
        &mut self,
        id: TrainerId,
        rollouts: &mut Rollouts<'_>,
        model: &mut Platform<'_, impl World>,
    ) {
        self.ask(id, rollouts, model);
        let TrainerState { phase, pipeline, .. } = &self.trainers[&id];
        match phase {
            Phase::Gathering if pipeline.has_enough() => self.gather(id, rollouts, model),
            Phase::Draining if pipeline.is_drained() => self.update(id, rollouts, model),
            _ => {}
        }
    }

    /// Asks for as many rollouts as the trainer has room for. None starts during a weight update,
    /// or as the run ends.
    fn ask(
        &mut self,
        id: TrainerId,
        rollouts: &mut Rollouts<'_>,
        model: &mut Platform<'_, impl World>,
    ) {
        let Some(trainer) = self.trainers.get_mut(&id) else { return };
        let TrainerState { workload, index, step, phase, ref mut pipeline, .. } = *trainer;
        let room = pipeline.room();
        let is_updating = matches!(phase, Phase::Draining | Phase::UpdatingUntil(_));
        if room == 0 || is_updating || rollouts.calendar.is_too_late(model.now()) {
            return;
        }
        let indices = rollouts.calendar.ask_for_batch(workload, room, model.now(), &mut |at| {
            model.set_timer(at, Alarm::Arrival.into());
        });
        let (first, size) = (indices.start, indices.end - indices.start);
        pipeline.add(indices, room);
        if size > 0 {
            let needed = pipeline.needed();
            model.record(Fact::Batched { workload, trainer: index, step, first, size, needed });
            self.batches.insert(Label { workload, index: first }, id);
        }
    }

    /// Takes the groups of a step, gives up the surplus, and lets the trainer train.
    fn gather(
        &mut self,
        id: TrainerId,
        rollouts: &mut Rollouts<'_>,
        model: &mut Platform<'_, impl World>,
    ) {
        let Some(trainer) = self.trainers.get_mut(&id) else { return };
        let TrainerState { workload, index, began, stream, step, .. } = *trainer;
        let first = trainer.pipeline.oldest().unwrap_or_default();
        let closed = trainer.pipeline.gather(stopping(rollouts.retries, model));
        let sum = |count: fn(&ClosedGroup) -> u32| -> u64 {
            closed.groups.iter().map(|group| u64::from(count(group))).sum()
        };
        model.record(Fact::Gathered {
            workload,
            trainer: index,
            first,
            asked: began,
            size: sum(|it| it.group.size),
            stragglers: sum(|it| it.group.size - it.group.completed - it.group.lost),
            lost: sum(|it| it.group.lost),
            unused: sum(|it| if it.fate == Fate::Trained { 0 } else { it.group.completed }),
        });
        self.settle(id, closed, model);
        let Some(JobState { job, .. }) = self.job(workload) else { return };
        let train = job.train.draw(|| stream.child(BATCH + 1 + step));
        self.announce(id, Stage::Training, model);
        self.enter(id, Some(Phase::Halted(train)), model);
        self.ask(id, rollouts, model);
    }

    /// Drops what a trainer's next step could not use, and goes on to its weight update if one is due.
    fn trained(
        &mut self,
        id: TrainerId,
        rollouts: &mut Rollouts<'_>,
        model: &mut Platform<'_, impl World>,
    ) {
        let Some(trainer) = self.trainers.get_mut(&id) else { return };
        let (workload, next) = (trainer.workload, trainer.step + 1);
        let stale = trainer.pipeline.drop_stale(next, stopping(rollouts.retries, model));
        self.settle(id, stale, model);
        let job = self.job(workload).map(|it| &it.job).filter(|job| job.updates_after(next));
        if job.and_then(|job| job.pacing.as_ref()).is_some_and(|pacing| pacing.drains) {
            self.announce(id, Stage::Draining, model);
            self.enter(id, Some(Phase::Draining), model);
            self.proceed(id, rollouts, model);
        } else if job.is_some_and(Job::pauses_generation) {
            self.update(id, rollouts, model);
        } else {
            self.end_step(id, rollouts, model);
        }
    }

    /// Begins a weight update.
    fn update(
        &mut self,
        id: TrainerId,
        rollouts: &mut Rollouts<'_>,
        model: &mut Platform<'_, impl World>,
    ) {
        let TrainerState { workload, stream, step, .. } = self.trainers[&id];
        let Some(pacing) = self.job(workload).and_then(|it| it.job.pacing.as_ref()) else { return };
        let end = model.now() + pacing.update.draw(|| stream.child(BATCH + 1 + step).child(0));
        self.announce(id, Stage::Updating, model);
        rollouts.fleets.pause(workload, true, model);
        self.enter(id, Some(Phase::UpdatingUntil(end)), model);
        model.set_timer(end, Alarm::Trainer(id).into());
    }

    fn end_step(
        &mut self,
        id: TrainerId,
        rollouts: &mut Rollouts<'_>,
        model: &mut Platform<'_, impl World>,
    ) {
        let Some(trainer) = self.trainers.get_mut(&id) else { return };
        let TrainerState { workload, index, began, step, .. } = *trainer;
        model.record(Fact::Stepped { workload, trainer: index, asked: began });
        (trainer.step, trainer.began, trainer.phase) = (step + 1, model.now(), Phase::Between);
        if self.jobs[workload.index()].as_ref().is_some_and(|it| it.job.updates_after(step + 1)) {
            trainer.pipeline.publish(step + 1);
        }
        self.begin_step(id, rollouts, model);
    }

    /// Tells of groups that were closed, and stops what is left of them.
    fn settle(&mut self, id: TrainerId, closed: Closed, model: &mut Platform<'_, impl World>) {
        let TrainerState { workload, index: trainer, step, .. } = self.trainers[&id];
        for index in closed.batches {
            self.batches.remove(&Label { workload, index });
        }
        let Some(JobState { job, .. }) = self.job(workload) else { return };
        if job.pacing.is_some() {
            for ClosedGroup { first, group, weights, fate } in closed.groups {
                let (size, staleness) = (group.size.into(), step - weights);
                let staleness = staleness + u64::from(fate == Fate::Stale);
                model.record(Fact::Settled { workload, trainer, first, size, staleness, fate });
            }
        }
        // The last sandbox is killed first, so that none is given the room that an earlier one frees.
        for id in closed.sandboxes.into_iter().rev().filter(|_| job.stragglers != Stragglers::Keep)
        {
            kill(id, Some(Reason::Straggler), model);
        }
    }

    fn announce(&self, id: TrainerId, stage: Stage, model: &mut Platform<'_, impl World>) {
        let TrainerState { workload, index: trainer, step, .. } = self.trainers[&id];
        if self.job(workload).is_some_and(|it| it.job.pacing.is_some()) {
            model.record(Fact::Staged { workload, trainer, step, stage });
        }
    }

    /// Changes a trainer's phase, and says so. `None` ends the trainer.
    fn enter(&mut self, id: TrainerId, phase: Option<Phase>, model: &mut Platform<'_, impl World>) {
        let Some(trainer) = self.trainers.get_mut(&id) else { return };
        let (workload, now) = (trainer.workload, model.now());
        let Some(job) = &mut self.jobs[workload.index()] else { return };
        let to = match phase {
            None => Trainer::Absent,
            Some(_) if job.is_preempted => Trainer::Preempted,
            Some(Phase::Halted(_) | Phase::TrainingUntil(_)) => Trainer::Training,
            Some(_) => Trainer::Waiting,
        };
        let from = std::mem::replace(&mut trainer.told, to);
        model.record(Fact::Trainer { workload, from, to });
        let is_blocked = |phase| matches!(phase, Phase::Gathering | Phase::Draining);
        self.blocked += usize::from(phase.is_some_and(is_blocked));
        self.blocked -= usize::from(is_blocked(trainer.phase));
        match phase {
            Some(Phase::Halted(left)) if !job.is_preempted => {
                trainer.phase = Phase::TrainingUntil(now + left);
                model.set_timer(now + left, Alarm::Trainer(id).into());
            }
            Some(phase) => trainer.phase = phase,
            None => {
                job.trainers -= 1;
                self.trainers.remove(&id);
                self.calendar.ended(workload, false, now, &mut |at| {
                    model.set_timer(at, Alarm::TrainerArrival.into());
                });
            }
        }
    }

    #[inline]
    fn job(&self, workload: WorkloadId) -> Option<&JobState> {
        self.jobs[workload.index()].as_deref()
    }

    /// The sandbox's trainer, its pipeline and the first rollout of its batch, if its group is open.
    #[inline]
    fn holder(&mut self, label: Label) -> Option<(TrainerId, &mut Pipeline, u64)> {
        self.job(label.workload)?;
        let index = lineage::original(label.index);
        let mut earlier =
            self.batches.range(Label { index: 0, ..label }..=Label { index, ..label });
        let (&Label { index: batch, .. }, &id) = earlier.next_back()?;
        let pipeline = &mut self.trainers.get_mut(&id)?.pipeline;
        pipeline.is_open(batch, index).then_some((id, pipeline, batch))
    }
}

fn stopping(retries: &Retries, model: &Platform<'_, impl World>) -> impl Stopping {
    |id| model.pending_outcome(id).filter(|_| !retries.has_given_up(id))
}
