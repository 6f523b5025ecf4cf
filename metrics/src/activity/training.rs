//! How long steps took, what they were made of, and how much of that the trainers waited.

use std::collections::BTreeMap;

use sandtable_model::facts::{Fact, Subject, Trainer};
use sandtable_model::lifecycle::State;
use sandtable_model::lineage;
use sandtable_model::scenario::{Scenario, Workload};
use sandtable_model::units::{Span, Time};
use sandtable_workload::Script;
use serde::{Deserialize, Serialize};

use super::batch::{Batch, StepParts};
use super::{recount, share};
use crate::gauge::TimeIntegral;
use crate::tally::{Spread, Tally};
use crate::timeline::{Population, TimelineRecorder};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobSummary {
    pub trainers: u64,
    pub step_s: Spread,
    pub batch_s: Spread,
    pub step_parts_s: Option<StepParts>,
    pub step_cost: Option<f64>,
    pub trainer_idle_share: Option<f64>,
    pub sandbox_idle_share: Option<f64>,
    pub preempted_s: f64,
    pub rollouts: u64,
    pub stragglers: u64,
    pub lost: u64,
    pub unused: u64,
}

pub(super) struct TrainingRecorder {
    /// Has an entry for each workload, which is `None` unless the workload has a job.
    jobs: Vec<Option<Box<JobStats>>>,
    /// The latest time at which some trainer was at work.
    pub last_active: Time,
}

struct JobStats {
    name: String,
    workload: Workload,
    script: Script,
    from: Time,
    counts: JobSummary,
    step: Tally,
    batch: Tally,
    clock: JobClock,
    /// The batches that are waited for, by their first index.
    batches: BTreeMap<u64, Batch>,
    /// By trainer, the parts of the wait for the batch that it trains on, and when that ended.
    gathered: BTreeMap<u64, (StepParts, Time)>,
    /// Sums the parts of the steps that `step` counts.
    parts: StepParts,
    /// Holds the wait so far, and its parts, for each batch that was still open as the run ended.
    open: Vec<(Span, StepParts)>,
    /// The seconds that sandboxes added to waits.
    delay: f64,
    /// Whether every wait could be split.
    is_split: bool,
    /// Counts the trainers in each phase, indexed by [`Trainer`].
    phases: [TimeIntegral; 4],
    /// Counts the trainers in any phase, from time 0 and so through the warm-up.
    present: TimeIntegral,
}

/// A job's own time, which stands still while the job is preempted.
#[derive(Default)]
struct JobClock {
    preempted_trainers: u64,
    /// When each preemption began and ended, and the job's time as it began.
    stops: Vec<(Time, Time, Time)>,
}

impl TrainingRecorder {
    pub fn new(scenario: &Scenario, from: Time) -> Self {
        let has_jobs = scenario.workloads.iter().any(|it| it.options.job.is_some());
        let scripts = if has_jobs { Script::all(scenario) } else { Vec::new() };
        let job = |(workload, script): (&Workload, Script)| {
            Some(Box::new(JobStats {
                name: workload.options.job.as_ref()?.name.clone(),
                workload: workload.clone(),
                script,
                from,
                counts: JobSummary::default(),
                step: Tally::default(),
                batch: Tally::default(),
                clock: JobClock::default(),
                batches: BTreeMap::new(),
                gathered: BTreeMap::new(),
                parts: StepParts::default(),
                open: Vec::new(),
                delay: 0.0,
                is_split: true,
                phases: [TimeIntegral::new(from); 4],
                present: TimeIntegral::new(Time::ZERO),
            }))
        };
        let jobs = scenario.workloads.iter().zip(scripts).map(job).collect();
        Self { jobs, last_active: Time::ZERO }
    }

    pub fn observe(&mut self, now: Time, fact: Fact<'_>, timeline: &mut TimelineRecorder) {
        let workload = match fact {
            Fact::Halted => {
                if self.jobs.iter().flatten().any(|job| job.present.count > 0) {
                    self.last_active = now;
                }
                return;
            }
            Fact::Trainer { workload, from, to } => {
                if from != to {
                    self.last_active = now;
                }
                workload
            }
            Fact::Batched { workload, .. }
            | Fact::Ungathered { workload, .. }
            | Fact::Gathered { workload, .. }
            | Fact::Stepped { workload, .. }
            | Fact::Arrived(Subject { workload, .. })
            | Fact::Created { sandbox: Subject { workload, .. }, .. }
            | Fact::Moved { sandbox: Subject { workload, .. }, to: State::Ended, .. } => workload,
            _ => return,
        };
        if let Some(Some(job)) = self.jobs.get_mut(workload.index()) {
            job.observe(now, fact, timeline);
        }
    }

    /// Returns each job's figures. `cost_of` gives a workload's part of the run's cost.
    pub fn figures(
        &self,
        end: Time,
        cost_of: impl Fn(usize) -> Option<f64>,
    ) -> BTreeMap<String, JobSummary> {
        let jobs = self.jobs.iter().enumerate().filter_map(|(at, it)| Some((at, it.as_ref()?)));
        jobs.map(|(at, job)| (job.name.clone(), job.figures(end, cost_of(at)))).collect()
    }
}

impl JobStats {
    fn observe(&mut self, now: Time, fact: Fact<'_>, timeline: &mut TimelineRecorder) {
        match fact {
            Fact::Trainer { from, to, .. } => {
                let change = |phase| i64::from(to == phase) - i64::from(from == phase);
                self.counts.trainers += u64::from(change(Trainer::Absent) < 0);
                self.present.change(now, -change(Trainer::Absent));
                self.clock.change(now, change(Trainer::Preempted));
                self.phases[from as usize].change(now, -1);
                self.phases[to as usize].change(now, 1);
                recount(timeline, now, population(from), population(to));
            }
            Fact::Batched { first, size, needed, .. } => {
                let group = self.workload.options.group.unwrap_or(1);
                self.batches.insert(first, Batch::new(first, size, group, needed));
            }
            Fact::Arrived(sandbox)
            | Fact::Created { sandbox, .. }
            | Fact::Moved { sandbox, .. } => {
                let mut earlier = self.batches.range_mut(..=lineage::original(sandbox.index));
                if let Some((_, batch)) = earlier.next_back() {
                    batch.observe(now, fact, |at| self.clock.at(at));
                }
            }
            Fact::Gathered { trainer, first, asked, size, stragglers, lost, unused, .. } => {
                let parts = self.close(first, asked, now);
                self.gathered.insert(trainer, (parts, now));
                if asked >= self.from {
                    self.batch.add((now - asked).0);
                    self.counts.rollouts += size;
                    self.counts.stragglers += stragglers;
                    self.counts.lost += lost;
                    self.counts.unused += unused;
                }
            }
            Fact::Stepped { trainer, asked, .. } => {
                let gathered = self.gathered.remove(&trainer).filter(|_| asked >= self.from);
                if let Some((wait, gathered)) = gathered {
                    let training = self.clock.between(gathered, now).seconds();
                    let preempted = self.clock.lost(asked, now).seconds();
                    self.step.add((now - asked).0);
                    self.parts.add(&StepParts { training, preempted, ..wait }, 1.0);
                }
            }
            Fact::Ungathered { first, asked, .. } => {
                let preempted = self.clock.lost(asked, now).seconds();
                let parts = StepParts { preempted, ..self.close(first, asked, now) };
                self.open.extend((asked >= self.from).then_some((now - asked, parts)));
            }
            _ => {}
        }
    }

    /// Ends the wait for a batch, and returns its parts.
    fn close(&mut self, first: u64, asked: Time, now: Time) -> StepParts {
        let times = [asked, now].map(|at| self.clock.at(at));
        let batch = self.batches.remove(&first);
        let parts = batch.and_then(|batch| batch.split(times, &self.script, &self.workload));
        self.is_split &= parts.is_some();
        let parts = parts.unwrap_or_default();
        // If a wait began in the warm-up, only its part after the warm-up counts.
        let [measured, all] = [asked.max(self.from), asked].map(|at| self.clock.between(at, now));
        self.delay += parts.sandboxes() * share(measured.seconds(), all.seconds()).unwrap_or(0.0);
        parts
    }

    fn figures(&self, end: Time, cost: Option<f64>) -> JobSummary {
        let [_, waiting, training, preempted_s] = self.phases.map(|meter| meter.seconds(end));
        let (batch_s, _) = self.with_overdue(&self.batch);
        let (step_s, overdue) = self.with_overdue(&self.step);
        let mut mean = StepParts::default();
        for parts in overdue.into_iter().chain([&self.parts]) {
            mean.add(parts, 1.0 / step_s.count as f64);
        }
        // The cost is shared out by time, so that an unfinished step does not burden the others.
        let step_share = step_s.mean.and_then(|step| share(step, self.present.seconds(end)));
        JobSummary {
            step_s,
            batch_s,
            step_parts_s: (self.is_split && step_s.count > 0).then_some(mean),
            step_cost: cost.zip(step_share).map(|(cost, share)| cost * share),
            trainer_idle_share: share(waiting, waiting + training),
            sandbox_idle_share: share(self.delay.min(waiting), waiting + training)
                .filter(|_| self.is_split),
            preempted_s,
            ..self.counts.clone()
        }
    }

    /// Returns the spread of `ended` plus the open waits that are already longer than all of it,
    /// and the parts of those waits. A shorter open wait says nothing about the tail and is left
    /// out.
    fn with_overdue(&self, ended: &Tally) -> (Spread, Vec<&StepParts>) {
        let (mut all, longest) = (ended.clone(), ended.spread().max);
        let is_overdue = |wait: Span| longest.is_some_and(|longest| wait.seconds() > longest);
        let overdue = self.open.iter().filter(|(wait, _)| is_overdue(*wait));
        overdue.clone().for_each(|(wait, _)| all.add(wait.0));
        (all.spread(), overdue.map(|(_, parts)| parts).collect())
    }
}

impl JobClock {
    /// Notes that this many more trainers are preempted.
    fn change(&mut self, now: Time, by: i64) {
        let was_stopped = self.preempted_trainers > 0;
        self.preempted_trainers = self.preempted_trainers.wrapping_add_signed(by);
        match (was_stopped, self.preempted_trainers > 0) {
            (false, true) => self.stops.push((now, Time::NEVER, self.at(now))),
            (true, false) => self.stops.last_mut().into_iter().for_each(|stop| stop.1 = now),
            _ => {}
        }
    }

    fn at(&self, time: Time) -> Time {
        let begun = &self.stops[..self.stops.partition_point(|(began, ..)| *began <= time)];
        begun.last().map_or(time, |(_, ended, own)| *own + (time - *ended))
    }

    fn between(&self, from: Time, to: Time) -> Span {
        self.at(to) - self.at(from)
    }

    /// Returns for how long the clock stood still between two times.
    fn lost(&self, from: Time, to: Time) -> Span {
        (to - from) - self.between(from, to)
    }
}

fn population(trainer: Trainer) -> Option<Population> {
    match trainer {
        Trainer::Absent => None,
        Trainer::Waiting => Some(Population::TrainersWaiting),
        Trainer::Training => Some(Population::TrainersTraining),
        Trainer::Preempted => Some(Population::TrainersPreempted),
    }
}
