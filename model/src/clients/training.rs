//! Training jobs. At each step a trainer asks for a batch of rollouts, waits for enough whole groups of
//! them, and trains. A rollout is a sandbox with its retries and its children.

use std::collections::BTreeMap;

use super::arrivals::Calendar;
use super::{Clients, Service, alarm};
use crate::conduct::Job;
use crate::edge::{SandboxId, Timer, TimerKind, World};
use crate::facts::{Fact, Trainer};
use crate::lifecycle::{Outcome, Reason, State};
use crate::limits::{self, Limit};
use crate::lineage;
use crate::model::Turn;
use crate::random::Stream;
use crate::scenario::{Scenario, WorkloadId};
use crate::units::{Span, Time};

pub(super) struct Trainers {
    calendar: Calendar,
    /// For each workload.
    jobs: Vec<Option<Box<Kind>>>,
    runs: BTreeMap<usize, Run>,
    begun: usize,
    /// The batches that are waited for, by the index of their first rollout.
    batches: BTreeMap<(WorkloadId, u64), Batch>,
}

struct Kind {
    job: Job,
    group: u64,
    stream: Stream,
    is_preempted: bool,
}

/// One trainer.
struct Run {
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
    /// With this much training left. It stays so only while it is preempted.
    Halted(Span),
}

struct Batch {
    run: usize,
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
            let job = workload.conduct.job.clone()?;
            let stream = Stream::named(scenario.seed, &["jobs", &job.name]);
            let group = workload.conduct.group.unwrap_or(1);
            Some(Box::new(Kind { job, group, stream, is_preempted: false }))
        });
        Self {
            calendar: Calendar::of_jobs(scenario),
            jobs: jobs.collect(),
            runs: BTreeMap::new(),
            begun: 0,
            batches: BTreeMap::new(),
        }
    }

    pub fn begin(&mut self, world: &mut impl World) {
        self.calendar.begin(&mut job_alarm(world));
    }

    #[inline]
    pub fn are_done(&self) -> bool {
        self.calendar.is_empty() && self.runs.is_empty()
    }

    pub fn have_plans(&self) -> bool {
        !self.calendar.is_empty() || self.runs.len() > self.batches.len()
    }

    /// Whether the sandbox belongs to a batch whose stragglers were stopped.
    pub fn has_dropped(&mut self, workload: WorkloadId, index: u64) -> bool {
        self.jobs[workload.index()].as_ref().is_some_and(|kind| kind.job.stops_stragglers)
            && self.batch(workload, index).is_none()
    }

    pub fn arrived(&mut self, id: SandboxId, workload: WorkloadId, index: u64) {
        self.batch(workload, index).into_iter().for_each(|(_, batch)| batch.sandboxes.push(id));
    }

    pub fn forked(&mut self, workload: WorkloadId, parent: u64, children: u64) {
        if let Some((first, batch)) = self.batch(workload, parent) {
            let (open, _) = &mut batch.rollouts[(lineage::original(parent) - first) as usize];
            *open += children as u32;
        }
    }

    /// The sandbox's batch and its first index, if that is still waited for.
    fn batch(&mut self, workload: WorkloadId, index: u64) -> Option<(u64, &mut Batch)> {
        let original = lineage::original(index);
        let ((_, first), batch) =
            self.batches.range_mut((workload, 0)..=(workload, original)).next_back()?;
        (original - first < batch.rollouts.len() as u64).then_some((*first, batch))
    }

    /// The one place where a trainer's phase changes. `None` ends it.
    fn enter(
        &mut self,
        number: usize,
        phase: Option<Phase>,
        from: Trainer,
        turn: &mut Turn<'_, impl World>,
    ) {
        let Some(run) = self.runs.get_mut(&number) else { return };
        let workload = run.workload;
        let is_preempted =
            self.jobs[workload.index()].as_ref().is_some_and(|kind| kind.is_preempted);
        let to = match phase {
            None => Trainer::Absent,
            Some(_) if is_preempted => Trainer::Preempted,
            Some(Phase::Waiting) => Trainer::Waiting,
            Some(_) => Trainer::Training,
        };
        turn.world.note(Fact::Trainer { workload, from, to });
        match phase {
            Some(Phase::Halted(left)) if !is_preempted => {
                run.phase = Phase::TrainingUntil(turn.now + left);
                turn.world.wake(turn.now + left, Timer::about(TimerKind::Trained, number, 0));
            }
            Some(phase) => run.phase = phase,
            None => {
                self.runs.remove(&number);
                self.calendar.ended(workload, false, turn.now, &mut job_alarm(turn.world));
            }
        }
    }
}

impl Clients {
    pub fn start_job(&mut self, turn: &mut Turn<'_, impl World>) -> Result<(), Limit> {
        let Trainers { calendar, jobs, runs, begun, .. } = &mut self.trainers;
        let Some((workload, index)) = calendar.next(&mut job_alarm(turn.world))? else {
            return Ok(());
        };
        let Some(kind) = &jobs[workload.index()] else { return Ok(()) };
        if runs.len() as u64 == limits::SANDBOXES {
            return Err(Limit::Sandboxes);
        }
        let stream = kind.stream.child(index);
        let steps = kind
            .job
            .steps
            .as_ref()
            .map_or(u64::MAX, |steps| steps.draw(|| stream.child(STEPS)).max(1));
        runs.insert(
            *begun,
            Run { workload, index, stream, steps, step: 0, asked: turn.now, phase: Phase::Waiting },
        );
        *begun += 1;
        self.ask_for_batch(self.trainers.begun - 1, Trainer::Absent, turn);
        Ok(())
    }

    pub fn halt(&self, world: &mut impl World) {
        for (&(workload, first), batch) in &self.trainers.batches {
            let asked = self.trainers.runs[&batch.run].asked;
            world.note(Fact::Ungathered { workload, first, asked });
        }
    }

    pub fn trained(&mut self, number: usize, turn: &mut Turn<'_, impl World>) {
        // A preemption may have overtaken the timer.
        let run = self.trainers.runs.get_mut(&number);
        if let Some(run) =
            run.filter(|run| matches!(run.phase, Phase::TrainingUntil(end) if end <= turn.now))
        {
            let Run { workload, index: trainer, asked, .. } = *run;
            turn.world.note(Fact::Stepped { workload, trainer, asked });
            run.step += 1;
            self.ask_for_batch(number, Trainer::Training, turn);
        }
    }

    /// A trainer stands still with its workload's sandboxes.
    pub fn preempt(
        &mut self,
        workload: WorkloadId,
        is_paused: bool,
        turn: &mut Turn<'_, impl World>,
    ) {
        let Some(kind) = &mut self.trainers.jobs[workload.index()] else { return };
        if std::mem::replace(&mut kind.is_preempted, is_paused) == is_paused {
            return;
        }
        let runs = self.trainers.runs.iter().filter(|(_, run)| run.workload == workload);
        for (number, phase) in runs.map(|(number, run)| (*number, run.phase)).collect::<Vec<_>>() {
            let (from, phase) = match phase {
                Phase::TrainingUntil(end) => (Trainer::Training, Phase::Halted(end - turn.now)),
                _ if is_paused => (Trainer::Waiting, phase),
                _ => (Trainer::Preempted, phase),
            };
            self.trainers.enter(number, Some(phase), from, turn);
        }
    }

    pub(super) fn rollout_ended(
        &mut self,
        workload: WorkloadId,
        index: u64,
        outcome: Outcome,
        platform: &mut Service,
        turn: &mut Turn<'_, impl World>,
    ) {
        let Some(group) = self.trainers.jobs[workload.index()].as_ref().map(|kind| kind.group)
        else {
            return;
        };
        let Some((first, batch)) = self.trainers.batch(workload, index) else { return };
        let (at, size) = (lineage::original(index) - first, batch.rollouts.len() as u64);
        let (open, has_completed) = &mut batch.rollouts[at as usize];
        *open -= 1;
        *has_completed |= lineage::child(index) == 0 && outcome == Outcome::Completed;
        if *open == 0 && *has_completed {
            batch.completed += 1;
            let left = &mut batch.groups[(at / group) as usize];
            *left -= 1;
            if *left == 0 {
                batch.whole += 1;
                batch.taken += group.min(size - at / group * group);
            }
        } else if *open == 0 {
            batch.lost += 1;
        }
        if batch.whole < batch.needed && batch.completed + batch.lost < size {
            return;
        }
        let Trainers { jobs, runs, batches, .. } = &mut self.trainers;
        let (Some(mut batch), Some(kind)) =
            (batches.remove(&(workload, first)), &jobs[workload.index()])
        else {
            return;
        };
        // A sandbox that is already stopping has met its fate, so it is no straggler.
        let is_stopping = |id: &&SandboxId| {
            platform.state(**id) == State::Stopping && !self.retries.has_given_up(**id)
        };
        for &id in batch.sandboxes.iter().filter(is_stopping) {
            let (_, index) = platform.who(id);
            let (open, has_completed) =
                &mut batch.rollouts[(lineage::original(index) - first) as usize];
            *open -= 1;
            *has_completed |=
                lineage::child(index) == 0 && platform.outcome(id) == Outcome::Completed;
            if *open == 0 {
                *if *has_completed { &mut batch.completed } else { &mut batch.lost } += 1;
            }
        }
        let Run { index: trainer, asked, stream, step, .. } = runs[&batch.run];
        turn.world.note(Fact::Gathered {
            workload,
            trainer,
            first,
            asked,
            size,
            stragglers: size - batch.completed - batch.lost,
            lost: batch.lost,
            unused: batch.completed - batch.taken,
        });
        // The last first, so that none is given what an earlier one frees.
        for id in batch.sandboxes.iter().rev().filter(|_| kind.job.stops_stragglers) {
            platform.abandon(*id, Reason::Straggler, turn);
        }
        let train = kind.job.train.draw(|| stream.child(BATCH + 1 + step));
        let from = if kind.is_preempted { Trainer::Preempted } else { Trainer::Waiting };
        self.trainers.enter(batch.run, Some(Phase::Halted(train)), from, turn);
    }

    fn ask_for_batch(&mut self, number: usize, from: Trainer, turn: &mut Turn<'_, impl World>) {
        let Trainers { calendar, jobs, runs, batches, .. } = &mut self.trainers;
        let Some(run) = runs.get_mut(&number) else { return };
        let Some(Kind { job, group, .. }) = jobs[run.workload.index()].as_deref() else { return };
        let size = job.batch.draw(|| run.stream.child(BATCH)).clamp(1, limits::SANDBOXES);
        let size = if run.step < run.steps { size.next_multiple_of(*group) } else { 0 };
        let indices =
            self.calendar.ask_for_batch(run.workload, size, turn.now, &mut alarm(turn.world));
        let size = indices.end - indices.start;
        if size > 0 {
            run.asked = turn.now;
            // The workload may run out within the last group.
            let groups =
                (0..size).step_by(*group as usize).map(|at| (size - at).min(*group) as u32);
            let groups: Vec<_> = groups.collect();
            let needed = (libm::ceil(groups.len() as f64 * job.wait_for - 1e-9) as u64).max(1);
            let Run { workload, index: trainer, step, .. } = *run;
            let first = indices.start;
            turn.world.note(Fact::Batched { workload, trainer, step, first, size, needed });
            let batch = Batch {
                run: number,
                rollouts: vec![(1, false); size as usize],
                groups,
                needed,
                whole: 0,
                taken: 0,
                completed: 0,
                lost: 0,
                sandboxes: Vec::new(),
            };
            batches.insert((run.workload, indices.start), batch);
        } else if run.step < run.steps {
            // The workload has no more to give, to this trainer or to a later one.
            calendar.close(run.workload);
        }
        self.trainers.enter(number, (size > 0).then_some(Phase::Waiting), from, turn);
    }
}

fn job_alarm(world: &mut impl World) -> impl FnMut(Time) {
    |at| world.wake(at, Timer::of(TimerKind::JobArrival))
}
