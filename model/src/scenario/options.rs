//! The parts of a workload that go beyond plain creates and commands: training jobs, retries and
//! snapshots, and whose sandboxes they are. Every default is none, and costs a run nothing.

use crate::distribution::Distribution;
use crate::ids::WorkloadId;
use crate::scenario::Arrivals;
use crate::scenario::inference::Inference;
use crate::scenario::phases::Phase;
use crate::units::{Span, Time};

#[derive(Clone, Debug, Default)]
pub struct WorkloadOptions {
    /// Whether a live program asks for its sandboxes, or did so in the trace that it replays. That
    /// program may ask for more until the clock stops.
    pub is_served: bool,
    pub profile: Option<Profile>,
    /// How many sandboxes in a row form a group and share an image, which is at least one.
    pub group: Option<u64>,
    /// If set, the sandboxes of `drawn_from` are taken in turn, shuffled within blocks of this many
    /// groups. Otherwise each is drawn anew.
    pub shuffle: Option<u64>,
    /// The job that asks for the workload's sandboxes, in place of `arrivals`.
    pub job: Option<Job>,
    pub inference: Option<Inference>,
    /// If there are any, they take the place of the workload's own steps, which are then zero.
    pub phases: Vec<Phase>,
    /// The factor on the steps and the lifetime of a group's sandboxes.
    pub difficulty: Option<Distribution<u64>>,
    /// The workload that gets a sandbox for each of this one's that completes. That one in turn
    /// `verifies` this, and asks for no other sandboxes.
    pub verifier: Option<WorkloadId>,
    pub verifies: Option<WorkloadId>,
    pub retry: Option<Retry>,
    pub fork: Option<Fork>,
    /// Whether a sandbox starts from a snapshot.
    pub restore: bool,
    pub pause_idle: Option<PauseIdle>,
    /// The positions of its project and its pool in the scenario's lists.
    pub project: Option<usize>,
    pub pool: Option<usize>,
    /// The share of its sandboxes that may run in the cloud.
    pub cloud: f64,
}

/// Factors on a rate of arrivals, each for a stretch of the clock, and then from the first again.
#[derive(Clone, Debug)]
pub struct Profile {
    /// The factors, of which at least one is above 0.
    factors: Vec<f64>,
    /// The sum of the factors, which every arrival needs.
    sum: f64,
    /// How long each factor holds, which is never zero.
    stretch: Span,
}

/// A training job. At each step, each of its trainers asks for a batch, waits for it, and trains.
#[derive(Clone, Debug)]
pub struct Job {
    pub name: String,
    /// How many trainers there are.
    pub count: Option<u64>,
    pub start: Time,
    pub arrivals: Arrivals,
    pub profile: Option<Profile>,
    /// The steps of each trainer. With `None` it goes on until the run or the workload ends.
    pub steps: Option<Distribution<u64>>,
    pub batch: Distribution<u64>,
    /// How many of a batch are asked for each second, unless all are at once.
    pub per_second: Option<f64>,
    /// The share of a batch's groups that must complete, which is above 0.
    pub wait_for: f64,
    pub stragglers: Stragglers,
    pub train: Distribution<Span>,
    /// With `None` the job is synchronous, and no fact tells what became of each group.
    pub pacing: Option<Pacing>,
    /// How many GPUs each trainer holds.
    pub gpus: Option<u64>,
}

/// What happens to the groups that a step does not wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stragglers {
    Stop,
    /// They run on, and nobody trains on them.
    Keep,
    /// They run on, and a later step may take them.
    Carry,
}

/// How a job's rollouts keep pace with its trainer. The default is a synchronous job's.
#[derive(Clone, Debug, PartialEq)]
pub struct Pacing {
    /// By how many steps the rollouts may run ahead of the published weights.
    pub ahead: f64,
    /// A group is dropped once the trainer is more steps than this past the weights that it began with.
    pub max_staleness: Option<u64>,
    /// The most rollouts in groups that are still at work. One group is always allowed.
    pub max_running: Option<u64>,
    /// Whether a step waits for the oldest groups, and does not take later ones that ended sooner.
    pub in_order: bool,
    /// How long a weight update takes, during which nothing is generated.
    pub update: Distribution<Span>,
    /// After how many steps the weights are published. It is at most one more than `ahead` and
    /// `max_staleness`, or the steps in between would have no groups.
    pub update_every: u64,
    /// Whether an update first waits for the groups that are at work.
    pub drains: bool,
    /// Whether the rollouts wait for more than their own sandboxes: for a fleet, or for verifiers.
    pub has_other_waits: bool,
}

/// What a client does about a sandbox that is late, rejected or failed.
#[derive(Clone, Debug)]
pub struct Retry {
    /// How long the client waits from arrival to ready. It is never zero.
    pub timeout: Option<Span>,
    /// Whether the platform hears that the client has given up, and so spares the create.
    pub cancels: bool,
    /// The most attempts, including the first.
    pub attempts: u64,
    pub backoff: Distribution<Span>,
    pub factor: f64,
    pub longest: Span,
}

#[derive(Clone, Copy, Debug)]
pub struct Fork {
    /// How many steps the parent takes before it forks.
    pub after: u64,
    /// How many children there are, which is at least one.
    pub children: u64,
    /// Whether each child gets a copy of its parent's memory, and not a reflink to it.
    pub copies: bool,
    /// Whether the children keep off their parent's node.
    pub is_apart: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct PauseIdle {
    pub after: Span,
    pub swap: bool,
}

impl Job {
    /// Whether each step asks for one batch at once, and only the sandboxes decide when it has that.
    pub fn is_lockstep(&self) -> bool {
        self.stragglers != Stragglers::Carry
            && self.pacing.as_ref().is_none_or(|pacing| *pacing == Pacing::default())
    }

    /// Whether its weight updates take time.
    pub fn pauses_generation(&self) -> bool {
        self.pacing.as_ref().is_some_and(|pacing| !pacing.update.is_zero())
    }

    /// Whether a trainer that has taken so many steps publishes its weights.
    pub fn updates_after(&self, steps: u64) -> bool {
        self.pacing.as_ref().is_none_or(|pacing| steps.is_multiple_of(pacing.update_every))
    }
}

impl Pacing {
    /// The most groups that may be started and not yet be part of the published weights.
    pub fn most_groups(&self, per_step: u64) -> u64 {
        (per_step as f64 * (self.ahead + 1.0) + 1e-6) as u64
    }
}

impl Default for Pacing {
    fn default() -> Self {
        Self {
            ahead: 0.0,
            max_staleness: None,
            max_running: None,
            in_order: false,
            update: Distribution::default(),
            update_every: 1,
            drains: false,
            has_other_waits: false,
        }
    }
}

impl Profile {
    pub fn new(factors: Vec<f64>, stretch: Span) -> Self {
        Self { sum: factors.iter().sum(), factors, stretch }
    }

    pub fn factors(&self) -> &[f64] {
        &self.factors
    }

    /// When a gap that begins at `from` is over, if it passes at the pace of the factors.
    pub fn after(&self, from: Time, gap: Span) -> Time {
        let (stretch, count) = (self.stretch.0, self.factors.len() as u64);
        let round = self.sum * stretch as f64;
        let rounds = libm::floor(gap.0 as f64 / round);
        let mut left = (gap.0 as f64 - rounds * round).max(0.0);
        let mut at = from + Span((rounds * (stretch * count) as f64) as u64);
        while at <= Time::LIMIT {
            let factor = self.factors[(at.0 / stretch % count) as usize];
            let room = stretch - at.0 % stretch;
            if left < room as f64 * factor {
                return at + Span((left / factor + 0.5) as u64);
            }
            (left, at) = (left - room as f64 * factor, at + Span(room));
        }
        at
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_passes_at_the_pace_of_each_factor_in_turn() {
        let second = Span::SECOND.0;
        let profile = Profile::new(vec![2.0, 0.0, 0.5], Span(10 * second));
        // A round of 30 s uses up 20 + 0 + 5 s of a gap.
        for (from, gap, over) in [(1, 4, 3), (9, 3, 22), (12, 0, 20), (0, 25, 30), (9, 103, 142)] {
            assert_eq!(profile.after(Time(from * second), Span(gap * second)), Time(over * second));
        }
    }
}
