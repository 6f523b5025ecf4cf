//! Splits the wait for a batch by cause.
//!
//! The wait is set beside two shorter ones: the wait if every sandbox had started and stopped at
//! once, and the wait if, besides, no command had been slowed. The second is what ideal sandboxes
//! would give, and is worked out from what the rollouts ask for, so it also knows the rollouts that
//! never left the queue. All times here are on the job's own clock, which stands still under preemption.

use sandtable_model::facts::{Fact, Subject};
use sandtable_model::lifecycle::{Outcome, Reason, State};
use sandtable_model::lineage;
use sandtable_model::scenario::Workload;
use sandtable_model::units::{Span, Time};
use sandtable_workload::Script;
use serde::{Deserialize, Serialize};

/// The parts of a step, in seconds. They add up to the step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StepParts {
    /// The mean rollout's time between commands, in which the model generates.
    pub generation: f64,
    /// The mean rollout's commands, each alone on an ideal node.
    pub tools: f64,
    /// What queueing, starts, retries and stops add to the batch.
    pub sandbox_start: f64,
    /// What slowed commands, resumes and forks' stalls add to the batch.
    pub sandbox_slowdown: f64,
    /// From the mean rollout's end to the batch's, on ideal sandboxes.
    pub stragglers: f64,
    pub training: f64,
    #[serde(default)]
    pub weight_update: f64,
    pub preempted: f64,
}

/// A batch that a trainer waits for.
pub(super) struct Batch {
    pub first: u64,
    /// A group has `group` rollouts, and the trainer needs `needed` whole groups.
    group: usize,
    needed: usize,
    rollouts: Vec<Rollout>,
    /// How many of them have arrived, which they do in order.
    arrived: usize,
}

/// What is known of a rollout's latest attempt that became ready.
#[derive(Clone, Copy, Default)]
struct Rollout {
    retry: u16,
    /// How many of its sandboxes are ready or running.
    running: u16,
    /// How many of its children have been asked for and have not completed.
    children_left: u16,
    has_completed: bool,
    /// Whether it ended for a reason that ideal sandboxes would not take away.
    was_doomed: bool,
    ready: Time,
    /// From `ready` to the last stop so far, less any time that a child took to start.
    ran: Span,
    /// The longest that one of its children took to start.
    child_start: Span,
    commands: u64,
}

/// What a rollout takes on ideal sandboxes.
#[derive(Clone, Copy, Default)]
struct Work {
    generation: Span,
    tools: Span,
}

/// How many steps are added up beyond those that a rollout took. The rest are taken to be like them.
const STEPS_FORESEEN: u64 = 1_000;

impl StepParts {
    /// Returns the seconds that sandboxes add to the step.
    pub fn sandboxes(&self) -> f64 {
        self.sandbox_start + self.sandbox_slowdown
    }

    /// Returns each part with its name in plain words.
    pub fn named(&self) -> [(&'static str, f64); 8] {
        [
            ("generation", self.generation),
            ("tools", self.tools),
            ("sandbox start and queue", self.sandbox_start),
            ("slowed commands", self.sandbox_slowdown),
            ("stragglers", self.stragglers),
            ("training", self.training),
            ("weight update", self.weight_update),
            ("preempted", self.preempted),
        ]
    }

    /// Adds `other` times `weight` to each part.
    pub fn add(&mut self, other: &Self, weight: f64) {
        self.generation += other.generation * weight;
        self.tools += other.tools * weight;
        self.sandbox_start += other.sandbox_start * weight;
        self.sandbox_slowdown += other.sandbox_slowdown * weight;
        self.stragglers += other.stragglers * weight;
        self.training += other.training * weight;
        self.weight_update += other.weight_update * weight;
        self.preempted += other.preempted * weight;
    }
}

impl Batch {
    pub fn new(first: u64, size: u64, group: u64, needed: u64) -> Self {
        let rollouts = vec![Rollout::default(); size as usize];
        Self { first, group: group as usize, needed: needed as usize, rollouts, arrived: 0 }
    }

    /// Leaves out the rollouts that the end of the run came before. No trace knows their work.
    pub fn cut_off(&mut self) {
        self.rollouts.truncate(self.arrived);
    }

    /// Takes in a fact about one of its sandboxes. `clock` turns a time of the run into the job's.
    pub fn observe(&mut self, now: Time, fact: Fact<'_>, clock: impl Fn(Time) -> Time) {
        let Some(sandbox) = fact.subject() else { return };
        let at = (lineage::original(sandbox.index) - self.first) as usize;
        let Some(it) = self.rollouts.get_mut(at) else { return };
        self.arrived = self.arrived.max(at + 1);
        let (retry, is_child) =
            (lineage::retry(sandbox.index) as u16, lineage::child(sandbox.index) > 0);
        match fact {
            Fact::Created { .. } if !is_child && retry >= it.retry => {
                *it = Rollout { retry, running: 1, ready: clock(now), ..Rollout::default() }
            }
            _ if retry != it.retry => {}
            Fact::Arrived(_) => it.children_left += u16::from(is_child),
            Fact::Created { .. } => {
                it.running += 1;
                it.child_start = it.child_start.max(clock(now) - clock(sandbox.life.arrival));
            }
            Fact::Moved { to: State::Ended, .. } => it.ended(now, sandbox, clock),
            _ => {}
        }
    }

    /// Splits a wait that has lasted from `asked` until `now` into its parts. Returns `None` if
    /// some command has no stated cost, because its own time cannot then be told from a sandbox's
    /// delay.
    pub fn split(
        &self,
        [asked, now]: [Time; 2],
        script: &Script,
        workload: &Workload,
    ) -> Option<StepParts> {
        let wait = now - asked;
        let estimate = |(index, it): (u64, &Rollout)| {
            let so_far = if it.running > 0 { now - it.ready - it.child_start } else { Span::ZERO };
            let ran = it.ran.max(so_far);
            let ideal = |most| ideal_rollout(script, workload, index, it.commands, most);
            let work = match it {
                // On a fast node, or side by side, commands take less than their sum.
                Rollout { children_left: 0, has_completed: true, .. } => {
                    let Work { generation, tools } = ideal(Span::LIMIT)?;
                    Work { generation: generation.min(ran), tools: tools.min(ran - generation) }
                }
                Rollout { running: 0, was_doomed: true, .. } => ideal(ran)?.within(ran),
                _ => ideal(wait)?.within(wait),
            };
            Some((work, ran.max(work.length()), it.was_doomed))
        };
        let rollouts: Vec<_> =
            (self.first..).zip(&self.rollouts).map(estimate).collect::<Option<_>>()?;
        let (unhindered, _) = self.gather(&rollouts, |(_, ran, _)| *ran);
        let (ideal, taken) = self.gather(&rollouts, |(work, ..)| work.length());
        let unhindered = unhindered.clamp(ideal, wait);
        let mean = |part: fn(&Work) -> Span| {
            let parts = taken.iter().copied().flatten().map(|(work, ..)| u128::from(part(work).0));
            let count = taken.iter().map(|group| group.len()).sum::<usize>().max(1);
            Span((parts.sum::<u128>() / count as u128) as u64)
        };
        let (generation, tools) = (mean(|work| work.generation), mean(|work| work.tools));
        Some(StepParts {
            generation: generation.seconds(),
            tools: tools.seconds(),
            sandbox_start: (wait - unhindered).seconds(),
            sandbox_slowdown: (unhindered - ideal).seconds(),
            stragglers: (ideal - generation - tools).seconds(),
            ..StepParts::default()
        })
    }

    /// Returns when the batch would be complete if each rollout took `length`, and its groups.
    fn gather<'a>(
        &self,
        rollouts: &'a [Estimate],
        length: fn(&Estimate) -> Span,
    ) -> (Span, Vec<&'a [Estimate]>) {
        let end = |group: &[Estimate]| group.iter().map(length).max().unwrap_or_default();
        let is_whole = |group: &&[Estimate]| group.iter().all(|(.., was_doomed)| !was_doomed);
        let mut groups: Vec<_> = rollouts.chunks(self.group).filter(is_whole).collect();
        if groups.len() < self.needed {
            groups = rollouts.chunks(self.group).collect();
        } else {
            groups.sort_by_cached_key(|group| end(group));
            groups.truncate(self.needed);
        }
        (groups.iter().map(|group| end(group)).max().unwrap_or_default(), groups)
    }
}

impl Rollout {
    fn ended(&mut self, now: Time, sandbox: Subject<'_>, clock: impl Fn(Time) -> Time) {
        use Reason::*;
        let (life, is_child) = (sandbox.life, lineage::child(sandbox.index) > 0);
        let Some(ready) = life.reached(State::Ready) else { return };
        let before_fork = if is_child { clock(life.arrival) - self.ready } else { Span::ZERO };
        let stopped = clock(life.reached(State::Stopping).unwrap_or(now));
        self.ran = self.ran.max(before_fork + (stopped - clock(ready)));
        self.running = self.running.saturating_sub(1);
        self.commands = self.commands.max(sandbox.commands.into());
        let has_completed = life.outcome == Outcome::Completed;
        if is_child {
            self.children_left = self.children_left.saturating_sub(has_completed.into());
        } else {
            self.has_completed = has_completed;
            self.was_doomed =
                matches!(life.outcome.reason(), Some(Ttl | Idle | CommandFailed | OutputLimit));
        }
    }
}

/// A rollout's ideal work, its length if it had started at once, and whether it was doomed.
type Estimate = (Work, Span, bool);

impl Work {
    fn length(self) -> Span {
        self.generation + self.tools
    }

    fn and(self, more: Self) -> Self {
        Self { generation: self.generation + more.generation, tools: self.tools + more.tools }
    }

    /// Shortens the work to at most `most`, and keeps its proportions.
    fn within(self, most: Span) -> Self {
        if self.length() <= most { self } else { self.stretched_to(most) }
    }

    fn stretched_to(self, length: Span) -> Self {
        let tools = u128::from(self.tools.0) * u128::from(length.0);
        let tools = Span(tools.checked_div(self.length().0.into()).unwrap_or(0) as u64);
        Self { generation: length - tools, tools }
    }
}

/// Returns how long a rollout takes on ideal sandboxes, unless some command has no stated cost.
pub(super) fn ideal_length(script: &Script, index: u64) -> Option<Span> {
    ideal_rollout(script, script.workload(), index, 0, Span::LIMIT).map(Work::length)
}

/// Returns the work of the longest of a rollout's parent and children, summed until it passes `most`.
fn ideal_rollout(
    script: &Script,
    workload: &Workload,
    index: u64,
    commands: u64,
    most: Span,
) -> Option<Work> {
    let steps = |index, until| ideal_steps(script, index, until, commands, most);
    let life = |index| {
        let (plan, (work, taken)) = (script.plan(index), steps(index, u64::MAX)?);
        let idle = (plan.lifetime.unwrap_or_default() - work.length()).max(script.linger(index));
        Some((work.and(Work { generation: idle, tools: Span::ZERO }), taken))
    };
    let (mut longest, taken) = life(index)?;
    if let Some(fork) = workload.options.fork.filter(|fork| fork.after <= taken) {
        let (before_fork, _) = steps(index, fork.after)?;
        for child in 1..=fork.children {
            let work = before_fork.and(life(lineage::join(index, 0, child))?.0);
            longest = std::cmp::max_by_key(longest, work, |work| work.length());
        }
    }
    Some(longest)
}

/// Returns the work of one sandbox's steps before `until`, and the step that the sandbox reaches.
fn ideal_steps(
    script: &Script,
    index: u64,
    until: u64,
    commands: u64,
    most: Span,
) -> Option<(Work, u64)> {
    let (plan, threads) = (script.plan(index), script.reserved(index).cpu.threads());
    let lifetime = plan.repeats.then(|| plan.lifetime.unwrap_or_default());
    let (from, until) = (u64::from(script.steps_done(index)), until.min(plan.steps.into()));
    let mut work = Work::default();
    for step in from..until {
        let think = script.think(index, step as u32);
        if work.length() > most || lifetime.is_some_and(|end| work.length() + think >= end) {
            return Some((work, step));
        } else if step >= commands.max(from) + STEPS_FORESEEN {
            let all = work.length().0 as f64 * (until - from) as f64 / (step - from) as f64;
            let all = Span(all as u64).min(lifetime.unwrap_or(Span::LIMIT));
            return Some((work.stretched_to(all), until));
        } else if !script.is_costed(index, step as u32) {
            return None;
        }
        let tools = script.work(index, step as u32).limited_to(threads).alone();
        work = work.and(Work { generation: think, tools });
    }
    Some((work, until))
}
