//! Training jobs. At each step a trainer asks for a batch of rollouts, waits for enough whole groups
//! of them, and trains. A rollout is a sandbox with its retries and its children.

use std::collections::BTreeMap;

use sandtable_model::facts::{Fact, Trainer};
use sandtable_model::ids::{Label, SandboxId, TrainerId, WorkloadId};
use sandtable_model::lifecycle::{Outcome, Reason};
use sandtable_model::limits::{self, Limit};
use sandtable_model::lineage;
use sandtable_model::random::Stream;
use sandtable_model::scenario::Scenario;
use sandtable_model::scenario::options::Job;
use sandtable_model::units::{Span, Time};
use sandtable_model::world::World;

use crate::alarm::Alarm;
use crate::arrivals::Calendar;
use crate::sessions::{Platform, kill};

pub(crate) struct Trainers {
    /// When trainers start.
    calendar: Calendar,
    /// The job of each workload that has one.
    jobs: Vec<Option<Box<JobState>>>,
    trainers: BTreeMap<TrainerId, TrainerState>,
    started: u32,
    /// The batches that are waited for, by their first rollout.
    batches: BTreeMap<Label, Batch>,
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
    steps: u64,
    step: u64,
    asked: Time,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Waiting,
    TrainingUntil(Time),
    /// The trainer is preempted, and has this much training left.
    Halted(Span),
}

struct Batch {
    trainer: TrainerId,
    first: u64,
    /// For each rollout, how many of its sandboxes have yet to end, and whether its first completed.
    rollouts: Vec<(u32, bool)>,
    /// For each group, how many of its rollouts have yet to complete.
    groups: Vec<u32>,
    /// How many groups must be whole, and how many are.
    needed: u64,
    whole: u64,
    /// Counts of rollouts: those in whole groups, all that completed, and those that did not.
    taken: u64,
    completed: u64,
    lost: u64,
    sandboxes: Vec<SandboxId>,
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
        Self { calendar, jobs: jobs.collect(), trainers, started: 0, batches }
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
        !self.calendar.is_empty() || self.trainers.len() > self.batches.len()
    }

    /// Whether a trainer of this workload is at work or still to come.
    pub fn use_workload(&self, workload: WorkloadId) -> bool {
        self.job(workload)
            .is_some_and(|job| job.trainers > 0 || self.calendar.has_pending(workload))
    }

    /// Whether the sandbox belongs to a batch whose stragglers were stopped.
    #[inline]
    pub fn has_dropped(&mut self, label: Label) -> bool {
        self.job(label.workload).is_some_and(|it| it.job.stops_stragglers)
            && self.batch(label).is_none()
    }

    #[inline]
    pub fn created(&mut self, id: SandboxId, label: Label) {
        self.batch(label).into_iter().for_each(|batch| batch.sandboxes.push(id));
    }

    pub fn forked(&mut self, parent: Label, children: u64) {
        if let Some(batch) = self.batch(parent) {
            batch.rollouts[(lineage::original(parent.index) - batch.first) as usize].0 +=
                children as u32;
        }
    }

    /// Starts the trainer that is due, which asks `rollouts` for its first batch. Returns its workload.
    pub fn start(
        &mut self,
        rollouts: &mut Calendar,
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
        let stream = state.stream.child(index);
        let steps =
            state.job.steps.as_ref().map_or(u64::MAX, |it| it.draw(|| stream.child(STEPS)).max(1));
        let (id, asked) = (TrainerId(self.started), model.now());
        self.started = self.started.wrapping_add(1);
        let trainer =
            TrainerState { workload, index, stream, steps, step: 0, asked, phase: Phase::Waiting };
        self.trainers.insert(id, trainer);
        self.ask_for_batch(id, Trainer::Absent, rollouts, model);
        Ok(Some(workload))
    }

    /// Handles a trainer's timer, which a preemption may have made stale. Returns the trainer's
    /// workload if its step is over.
    pub fn trained(
        &mut self,
        id: TrainerId,
        rollouts: &mut Calendar,
        model: &mut Platform<'_, impl World>,
    ) -> Option<WorkloadId> {
        let is_due = |phase| matches!(phase, Phase::TrainingUntil(end) if end <= model.now());
        let trainer = self.trainers.get_mut(&id).filter(|trainer| is_due(trainer.phase))?;
        trainer.step += 1;
        let TrainerState { workload, index, asked, .. } = *trainer;
        model.record(Fact::Stepped { workload, trainer: index, asked });
        self.ask_for_batch(id, Trainer::Training, rollouts, model);
        Some(workload)
    }

    pub fn halt(&self, model: &mut Platform<'_, impl World>) {
        for (&Label { workload, index: first }, batch) in &self.batches {
            let asked = self.trainers[&batch.trainer].asked;
            model.record(Fact::Ungathered { workload, first, asked });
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
            let (from, phase) = match phase {
                Phase::TrainingUntil(end) => (Trainer::Training, Phase::Halted(end - model.now())),
                _ if is_on => (Trainer::Waiting, phase),
                _ => (Trainer::Preempted, phase),
            };
            self.enter(id, Some(phase), from, model);
        }
    }

    /// Counts the end of a rollout's sandbox that no retry follows. `is_wanted` says whether a
    /// sandbox's client still waits for it.
    #[inline]
    pub fn sandbox_ended(
        &mut self,
        label: Label,
        outcome: Outcome,
        is_wanted: impl Fn(SandboxId) -> bool,
        model: &mut Platform<'_, impl World>,
    ) {
        let Some(group) = self.job(label.workload).map(|job| job.group) else { return };
        let Some(batch) = self.batch(label) else { return };
        let size = batch.rollouts.len() as u64;
        if let Some(rollout) = batch.count_end(label, outcome) {
            let left = &mut batch.groups[(rollout / group) as usize];
            *left -= 1;
            if *left == 0 {
                batch.whole += 1;
                batch.taken += group.min(size - rollout / group * group);
            }
        }
        if batch.whole >= batch.needed || batch.completed + batch.lost == size {
            let first = Label { index: batch.first, ..label };
            self.gather(first, is_wanted, model);
        }
    }

    /// Closes a batch that has enough, stops its stragglers, and lets its trainer train.
    fn gather(
        &mut self,
        first: Label,
        is_wanted: impl Fn(SandboxId) -> bool,
        model: &mut Platform<'_, impl World>,
    ) {
        let (Some(mut batch), Some(state)) =
            (self.batches.remove(&first), self.job(first.workload))
        else {
            return;
        };
        let sandboxes = std::mem::take(&mut batch.sandboxes);
        // A sandbox that is stopping already has its outcome, so it is no straggler.
        for (label, outcome) in sandboxes
            .iter()
            .filter(|id| is_wanted(**id))
            .filter_map(|id| model.pending_outcome(*id))
        {
            batch.count_end(label, outcome);
        }
        let TrainerState { workload, index, asked, stream, step, .. } =
            self.trainers[&batch.trainer];
        let size = batch.rollouts.len() as u64;
        model.record(Fact::Gathered {
            workload,
            trainer: index,
            first: first.index,
            asked,
            size,
            stragglers: size - batch.completed - batch.lost,
            lost: batch.lost,
            unused: batch.completed - batch.taken,
        });
        // The last sandbox is killed first, so that none is given the room that an earlier one frees.
        for id in sandboxes.into_iter().rev().filter(|_| state.job.stops_stragglers) {
            kill(id, Some(Reason::Straggler), model);
        }
        let train = state.job.train.draw(|| stream.child(BATCH + 1 + step));
        let from = if state.is_preempted { Trainer::Preempted } else { Trainer::Waiting };
        self.enter(batch.trainer, Some(Phase::Halted(train)), from, model);
    }

    fn ask_for_batch(
        &mut self,
        id: TrainerId,
        from: Trainer,
        rollouts: &mut Calendar,
        model: &mut Platform<'_, impl World>,
    ) {
        let Some(trainer) = self.trainers.get_mut(&id) else { return };
        let TrainerState { workload, index, step, steps, stream, .. } = *trainer;
        let Some(JobState { job, group, .. }) = self.jobs[workload.index()].as_deref() else {
            return;
        };
        let size = job.batch.draw(|| stream.child(BATCH)).clamp(1, limits::SANDBOXES);
        let size = if step < steps { size.next_multiple_of(*group) } else { 0 };
        trainer.asked = model.now();
        let indices = rollouts.ask_for_batch(workload, size, trainer.asked, &mut |at| {
            model.set_timer(at, Alarm::Arrival.into());
        });
        let (first, size) = (indices.start, indices.end - indices.start);
        if size > 0 {
            // The workload may run out within the last group.
            let groups =
                (0..size).step_by(*group as usize).map(|at| (size - at).min(*group) as u32);
            let groups: Vec<_> = groups.collect();
            let needed = (libm::ceil(groups.len() as f64 * job.wait_for - 1e-9) as u64).max(1);
            model.record(Fact::Batched { workload, trainer: index, step, first, size, needed });
            let batch = Batch {
                trainer: id,
                first,
                rollouts: vec![(1, false); size as usize],
                groups,
                needed,
                whole: 0,
                taken: 0,
                completed: 0,
                lost: 0,
                sandboxes: Vec::new(),
            };
            self.batches.insert(Label { workload, index: first }, batch);
        } else if step < steps {
            // The workload has no more to give, to this trainer or to a later one.
            self.calendar.close(workload);
        }
        self.enter(id, (size > 0).then_some(Phase::Waiting), from, model);
    }

    /// Changes a trainer's phase, which nothing else does. `None` ends the trainer.
    fn enter(
        &mut self,
        id: TrainerId,
        phase: Option<Phase>,
        from: Trainer,
        model: &mut Platform<'_, impl World>,
    ) {
        let Some(trainer) = self.trainers.get_mut(&id) else { return };
        let (workload, now) = (trainer.workload, model.now());
        let Some(job) = &mut self.jobs[workload.index()] else { return };
        let to = match phase {
            None => Trainer::Absent,
            Some(_) if job.is_preempted => Trainer::Preempted,
            Some(Phase::Waiting) => Trainer::Waiting,
            Some(_) => Trainer::Training,
        };
        model.record(Fact::Trainer { workload, from, to });
        match phase {
            Some(Phase::Halted(left)) if !job.is_preempted => {
                trainer.phase = Phase::TrainingUntil(now + left);
                model.set_timer(now + left, Alarm::Trained(id).into());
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

    /// The sandbox's batch, if that is still waited for.
    #[inline]
    fn batch(&mut self, label: Label) -> Option<&mut Batch> {
        self.job(label.workload)?;
        let index = lineage::original(label.index);
        let (_, batch) = self
            .batches
            .range_mut(Label { index: 0, ..label }..=Label { index, ..label })
            .next_back()?;
        (index - batch.first < batch.rollouts.len() as u64).then_some(batch)
    }
}

impl Batch {
    /// Counts the end of a sandbox. Returns the position of its rollout if that is now complete.
    fn count_end(&mut self, label: Label, outcome: Outcome) -> Option<u64> {
        let position = lineage::original(label.index) - self.first;
        let (open, has_completed) = &mut self.rollouts[position as usize];
        *open -= 1;
        *has_completed |= lineage::child(label.index) == 0 && outcome == Outcome::Completed;
        if *open == 0 {
            *if *has_completed { &mut self.completed } else { &mut self.lost } += 1;
        }
        (*open == 0 && *has_completed).then_some(position)
    }
}
