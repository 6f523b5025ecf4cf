//! How long steps took, what they were made of, and how much of that the trainers waited.

use std::collections::BTreeMap;

use sandtable_model::facts::{Fact, Trainer};
use sandtable_model::lifecycle::State;
use sandtable_model::lineage;
use sandtable_model::scenario::{Scenario, Workload};
use sandtable_model::units::{Span, Time};
use sandtable_workload::Script;
use serde::{Deserialize, Serialize};

use super::batch::{Batch, StepParts, ideal_length};
use super::clock::JobClock;
use super::groups::{GroupRecorder, GroupSummary};
use super::waits::Waits;
use super::{ideal, recount, rollouts_of, share, workload_of};
use crate::bill::Charges;
use crate::gauge::TimeIntegral;
use crate::tally::{Spread, Tally};
use crate::timeline::{Population, TimelineRecorder};
use crate::workload::WorkloadStats;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobSummary {
    pub trainers: u64,
    pub step_s: Spread,
    pub batch_s: Spread,
    pub step_parts_s: Option<StepParts>,
    pub step_cost: Option<f64>,
    /// Only a bill with more than nodes has these. They are all 0 if no step was finished.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step_cost_parts: Option<Charges>,
    pub trainer_idle_share: Option<f64>,
    pub sandbox_idle_share: Option<f64>,
    pub preempted_s: f64,
    pub rollouts: u64,
    pub stragglers: u64,
    pub lost: u64,
    pub unused: u64,
    /// Only a job with a pacing has these.
    #[serde(flatten)]
    pub groups: Option<GroupSummary>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_gpu_seconds: Option<f64>,
}

pub(super) struct TrainingRecorder {
    /// Has an entry for each workload, which is `None` unless the workload has a job.
    jobs: Vec<Option<Box<JobStats>>>,
    /// The latest time at which some trainer was at work.
    pub last_active: Time,
    is_compared: bool,
    rollouts_of: Vec<usize>,
}

struct JobStats {
    name: String,
    workload: Workload,
    script: Script,
    verifier: Option<Script>,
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
    /// Counts the trainers in any phase.
    present: TimeIntegral,
    /// Counts the trainers that hold their GPUs, from time 0 and so through the warm-up.
    holding: TimeIntegral,
    groups: Option<GroupRecorder>,
    /// The waits of a job that is not in lockstep. Its `parts` hold them all as `stragglers`.
    waits: Option<Waits>,
    /// The parts of one second of those waits, once the ideal run has shown them.
    parts_of_a_wait: Option<StepParts>,
}

impl TrainingRecorder {
    pub fn new(scenario: &Scenario, from: Time) -> Self {
        let has_jobs = scenario.workloads.iter().any(|it| it.options.job.is_some());
        let scripts = if has_jobs { Script::all(scenario) } else { Vec::new() };
        let job = |(workload, script): (&Workload, &Script)| {
            let job = workload.options.job.as_ref()?;
            Some(Box::new(JobStats {
                name: job.name.clone(),
                workload: workload.clone(),
                script: script.clone(),
                verifier: workload.options.verifier.map(|it| scripts[it.index()].clone()),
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
                is_split: job.is_lockstep(),
                phases: [TimeIntegral::new(from); 4],
                present: TimeIntegral::new(from),
                holding: TimeIntegral::new(Time::ZERO),
                groups: job.pacing.as_ref().map(|_| GroupRecorder::default()),
                waits: (!job.is_lockstep()).then(|| Waits::new(from)),
                parts_of_a_wait: None,
            }))
        };
        let jobs = scenario.workloads.iter().zip(&scripts).map(job).collect();
        Self {
            jobs,
            last_active: Time::ZERO,
            is_compared: false,
            rollouts_of: rollouts_of(scenario),
        }
    }

    pub fn observe(&mut self, now: Time, fact: Fact<'_>, timeline: &mut TimelineRecorder) {
        match fact {
            Fact::Halted if self.jobs.iter().flatten().any(|job| job.present.count > 0) => {
                self.last_active = now
            }
            Fact::Trainer { from, to, .. } if from != to => self.last_active = now,
            Fact::Moved { to, .. } if to != State::Ended => return,
            _ => {}
        }
        let at = workload_of(fact).and_then(|workload| self.rollouts_of.get(workload.index()));
        if let Some(Some(job)) = at.and_then(|at| self.jobs.get_mut(*at)) {
            job.observe(now, fact, timeline);
        }
    }

    /// Splits the waits of the jobs that are not in lockstep, in a run that was over at `end`.
    pub fn compare_with_ideal<E>(
        &mut self,
        scenario: &Scenario,
        end: Time,
        workloads: &[WorkloadStats],
        look: &mut dyn FnMut() -> Result<(), E>,
    ) -> Result<(), E> {
        let observer = |job: &Option<Box<JobStats>>| {
            let job = job.as_ref()?;
            Some(job.waits.as_ref()?.on_ideal_sandboxes(end, &job.clock))
        };
        let wanted: Vec<_> = self.jobs.iter().map(observer).collect();
        if std::mem::replace(&mut self.is_compared, true) || wanted.iter().all(Option::is_none) {
            return Ok(());
        }
        let ideal = ideal::run(scenario, end, wanted, look)?.unwrap_or_default();
        for (at, job) in self.jobs.iter_mut().enumerate() {
            let Some((job, waits)) =
                job.as_mut().and_then(|job| job.waits.take().map(|it| (job, it)))
            else {
                continue;
            };
            for began in waits.ungathered() {
                job.leave_open(job.unsplit(began, end), began, end);
            }
            if let Some(Some(ideal)) = ideal.get(at) {
                let mut exec = workloads[at].exec.clone();
                job.workload.options.verifier.inspect(|it| exec.merge(&workloads[it.index()].exec));
                let Spread { count, mean, .. } = exec.spread();
                let exec = (count, count as f64 * mean.unwrap_or(0.0));
                let (waited, parts) = waits.split(ideal, exec, end, &job.clock);
                (job.delay, job.is_split) = (waited * parts.sandboxes(), true);
                job.parts_of_a_wait = Some(parts);
            }
        }
        Ok(())
    }

    /// For each workload, the hours that the trainers of its job have held their GPUs.
    pub fn hours_held(&self, until: Time) -> Vec<f64> {
        let seconds = |job: &JobStats| job.holding.seconds(until);
        self.jobs.iter().map(|job| job.as_deref().map_or(0.0, seconds) / 3600.0).collect()
    }

    /// Returns each job's figures. `cost_of` gives a workload's part of the bill after the warm-up.
    pub fn figures(
        &self,
        end: Time,
        cost_of: impl Fn(usize) -> Charges,
        is_itemised: bool,
    ) -> BTreeMap<String, JobSummary> {
        let jobs = self.jobs.iter().enumerate().filter_map(|(at, it)| Some((at, it.as_ref()?)));
        jobs.map(|(at, job)| (job.name.clone(), job.figures(end, cost_of(at), is_itemised)))
            .collect()
    }
}

impl JobStats {
    fn observe(&mut self, now: Time, fact: Fact<'_>, timeline: &mut TimelineRecorder) {
        self.waits.iter_mut().for_each(|waits| waits.observe(now, fact, &self.clock));
        match fact {
            Fact::Trainer { from, to, .. } => {
                let change = |phase| i64::from(to == phase) - i64::from(from == phase);
                self.counts.trainers += u64::from(change(Trainer::Absent) < 0);
                self.present.change(now, -change(Trainer::Absent));
                self.holding.change(now, change(Trainer::Waiting) + change(Trainer::Training));
                self.clock.change(now, change(Trainer::Preempted));
                self.phases[from as usize].change(now, -1);
                self.phases[to as usize].change(now, 1);
                recount(timeline, now, population(from), population(to));
            }
            Fact::Batched { first, size, needed, .. } if self.waits.is_none() => {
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
                let parts = match self.waits {
                    Some(_) => self.unsplit(asked, now),
                    None => self.close(first, asked, now),
                };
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
                    let after = self.waits.as_ref().map(|it| it.after_training(trainer, now));
                    let [trained, drained] = after.unwrap_or([now; 2]);
                    let between = |from, to| self.clock.between(from, to).seconds();
                    let parts = StepParts {
                        training: between(gathered, trained),
                        stragglers: wait.stragglers + between(trained, drained),
                        weight_update: between(drained, now),
                        preempted: self.clock.lost(asked, now).seconds(),
                        ..wait
                    };
                    self.step.add((now - asked).0);
                    self.parts.add(&parts, 1.0);
                }
            }
            Fact::Ungathered { first, asked, .. } if self.waits.is_none() => {
                self.batches.entry(first).and_modify(Batch::cut_off);
                let parts = self.close(first, asked, now);
                self.leave_open(parts, asked, now);
            }
            Fact::Settled { first, size, staleness, fate, .. } if now >= self.from => {
                let scripts = [&self.script].into_iter().chain(&self.verifier);
                let sandboxes =
                    scripts.flat_map(|it| (first..first + size).map(move |at| (it, at)));
                let length =
                    sandboxes.map(|(it, at)| ideal_length(it, at).map(Span::seconds)).sum();
                self.groups.iter_mut().for_each(|it| it.add(size, staleness, fate, length));
            }
            _ => {}
        }
    }

    /// Notes the parts of a wait that the end of the run cut short.
    fn leave_open(&mut self, parts: StepParts, asked: Time, now: Time) {
        let parts = StepParts { preempted: self.clock.lost(asked, now).seconds(), ..parts };
        self.open.extend((asked >= self.from).then_some((now - asked, parts)));
    }

    /// Returns a wait as the one part that the ideal run will split.
    fn unsplit(&self, asked: Time, now: Time) -> StepParts {
        StepParts { stragglers: self.clock.between(asked, now).seconds(), ..StepParts::default() }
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

    fn figures(&self, end: Time, cost: Charges, is_itemised: bool) -> JobSummary {
        let [_, waiting, training, preempted_s] = self.phases.map(|meter| meter.seconds(end));
        let (batch_s, _) = self.with_overdue(&self.batch);
        let (step_s, overdue) = self.with_overdue(&self.step);
        let mut mean = StepParts::default();
        for parts in overdue.into_iter().chain([&self.parts]) {
            mean.add(parts, 1.0 / step_s.count as f64);
        }
        if let Some(parts) = &self.parts_of_a_wait {
            let wait = std::mem::take(&mut mean.stragglers);
            mean.add(parts, wait);
        }
        let gpus = self.workload.options.job.as_ref().and_then(|job| job.gpus);
        // The cost is shared out by time, so that an unfinished step does not burden the others.
        let step_share = step_s.mean.and_then(|step| share(step, self.present.seconds(end)));
        JobSummary {
            step_s,
            batch_s,
            step_parts_s: (self.is_split && step_s.count > 0).then_some(mean),
            step_cost: cost.total().zip(step_share).map(|(cost, share)| cost * share),
            step_cost_parts: is_itemised.then(|| cost.times(step_share.unwrap_or(0.0))),
            trainer_idle_share: share(waiting, waiting + training),
            sandbox_idle_share: share(self.delay.min(waiting), waiting + training)
                .filter(|_| self.is_split),
            preempted_s,
            groups: self.groups.as_ref().map(GroupRecorder::figures),
            gpu_seconds: gpus.map(|gpus| gpus as f64 * (waiting + training)),
            idle_gpu_seconds: gpus.map(|gpus| gpus as f64 * waiting),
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

fn population(trainer: Trainer) -> Option<Population> {
    match trainer {
        Trainer::Absent => None,
        Trainer::Waiting => Some(Population::TrainersWaiting),
        Trainer::Training => Some(Population::TrainersTraining),
        Trainer::Preempted => Some(Population::TrainersPreempted),
    }
}
