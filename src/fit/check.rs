//! Runs a fit beside a replay of its trace: without limits for the peak, and on a node that is too
//! small for the wait.

use sandtable_model::units::{Bytes, Cores};
use serde::Serialize;

use super::arrivals::Pattern;
use super::comparison::Pair;
use super::draft::{self, Draft};
use super::load::{Load, LoadComparison, Outcome, seeds};
use crate::error::Error;
use crate::extremes::Extremes;
use crate::simulate::Simulate;

/// A fit agrees with the replay if both figures are within this share of the replay's.
pub const TOLERANCE: f64 = 0.1;
/// The node has the first of these shares of the trace's peak at which the replay's p99 waits.
const SHARES: [f64; 4] = [0.8, 0.6, 0.4, 0.2];
/// It has at least this much of the mean, or the queue would grow with the length of the trace. Only a
/// short trace that would otherwise never wait may get less.
const LEAST_OF_THE_MEAN: f64 = 1.05;
const SHORT: u64 = 1_000_000;
/// A fit must agree under this many seeds, if the trace is small enough to run so often.
const AGREEING_SEEDS: u64 = 3;

/// How a fit compares with the replay. Its own figures are those of seed 1.
#[derive(Serialize)]
pub struct Check {
    pub peak_alive: Pair<u64>,
    /// The 99th percentile of the time to ready on the node.
    pub wait_p99_s: Pair<f64>,
    pub node: Node,
    /// How many seeds were run, and the largest error of each figure under any, as a share.
    pub seeds: u64,
    pub peak_alive_error: f64,
    pub wait_p99_error: f64,
    /// Whether the trace is, by every test, one more draw of the fit. Its errors are then chance.
    pub is_within_chance: bool,
    /// The figures that are further off than they may be. A good fit has none.
    pub differs: Vec<&'static str>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Node {
    pub cores: u64,
    pub memory_bytes: Option<u64>,
}

/// What the replay gives.
pub(super) struct Reference {
    outcome: Outcome,
    node: Node,
    wait: f64,
    seeds: u64,
}

impl Reference {
    pub fn new(replay: Vec<Draft>) -> Result<Self, Error> {
        let scenario = draft::scenario(&replay, None)?;
        let outcome = Outcome::of(&scenario)?;
        let extremes: Vec<_> = scenario.model.workloads.iter().map(Extremes::of).collect();
        let largest = |of: fn(&Extremes) -> u64| extremes.iter().map(of).max().unwrap_or(0);
        let largest = [largest(|it| it.cpu.0), largest(|it| it.memory.0)];
        let mut smallest = (Node { cores: 1, memory_bytes: None }, 0.0);
        let is_short = replay.iter().map(|it| it.recording.count()).sum::<u64>() <= SHORT;
        let floors = [LEAST_OF_THE_MEAN].into_iter().chain(is_short.then_some(0.0));
        for (floor, share) in floors.flat_map(|floor| SHARES.map(|share| (floor, share))) {
            let [cpu, memory] = [0, 1].map(|at| {
                let (peak, mean) = (outcome.peak_reserved[at] as f64, outcome.mean_reserved[at]);
                ((share * peak).max(floor * mean).min(peak) as u64).max(largest[at])
            });
            let cores = (cpu / Cores::ONE.0).max(largest[0].div_ceil(Cores::ONE.0)).max(1);
            let memory_bytes = (memory > 0).then(|| memory.next_multiple_of(Bytes::MIB.0));
            let node = Node { cores, memory_bytes };
            smallest = (node, node.wait(&replay, 1)?);
            if smallest.1 > 0.0 {
                break;
            }
        }
        let seeds = seeds(replay.iter().map(|it| it.recording.outline.operations()).sum());
        Ok(Self { outcome, node: smallest.0, wait: smallest.1, seeds })
    }

    /// Returns the check of all these drafts together, and the load of each beside the trace's.
    pub fn compare(&self, drafts: &[Draft]) -> Result<(Check, Vec<LoadComparison>), Error> {
        let scenario = draft::scenario(drafts, None)?;
        let is_random = drafts.iter().all(|it| it.arrivals.pattern == Pattern::Poisson);
        let seeds = if is_random { self.seeds } else { self.seeds.min(AGREEING_SEEDS) };
        let (mut peaks, mut waits) = (Vec::new(), Vec::new());
        let mut loads: Vec<Vec<Load>> = drafts.iter().map(|_| Vec::new()).collect();
        for seed in 1..=seeds {
            let outcome = Outcome::of(&scenario.reseeded(seed))?;
            peaks.push(outcome.peak_alive as f64);
            waits.push(self.node.wait(drafts, seed)?);
            loads.iter_mut().zip(outcome.loads).for_each(|(all, load)| all.push(load));
        }
        let figures = [(self.outcome.peak_alive as f64, &peaks), (self.wait, &waits)];
        let errors = figures
            .map(|(trace, drawn)| drawn.iter().map(|it| error(trace, *it)).fold(0.0, f64::max));
        let is_reached = |(trace, drawn): &(f64, &Vec<f64>)| {
            let is_near =
                |side: f64| drawn.iter().any(|it| side * (trace - it) <= TOLERANCE * trace);
            is_near(1.0) && is_near(-1.0)
        };
        let is_off = errors.iter().any(|error| *error > TOLERANCE);
        let is_within_chance = is_off && is_random && figures.iter().all(is_reached);
        let named = ["peak alive", "p99 wait"].into_iter().zip(errors);
        let check = Check {
            peak_alive: Pair { trace: self.outcome.peak_alive, workload: peaks[0] as u64 },
            wait_p99_s: Pair { trace: self.wait, workload: waits[0] },
            node: self.node,
            seeds,
            peak_alive_error: errors[0],
            wait_p99_error: errors[1],
            is_within_chance,
            differs: named
                .filter(|it| it.1 > TOLERANCE && !is_within_chance)
                .map(|it| it.0)
                .collect(),
        };
        let each = self.outcome.loads.iter().zip(loads).zip(drafts).zip(&scenario.model.workloads);
        let compared = each.map(|(((trace, drawn), draft), it)| {
            trace.compare(&drawn, &it.arrivals, draft.arrivals.pattern)
        });
        Ok((check, compared.collect()))
    }
}

impl Check {
    /// How far the fit is off, or 0 if it agrees.
    pub(super) fn excess(&self) -> f64 {
        if self.differs.is_empty() { 0.0 } else { self.peak_alive_error + self.wait_p99_error }
    }
}

impl Node {
    fn wait(self, drafts: &[Draft], seed: u64) -> Result<f64, Error> {
        let memory = self.memory_bytes.map(|bytes| format!(", memory = \"{bytes}B\""));
        let keys = format!("cores = {}{}", self.cores, memory.unwrap_or_default());
        let summary = draft::scenario(drafts, Some(&keys))?.reseeded(seed).simulate()?;
        Ok(summary.all.time_to_ready_s.p99.unwrap_or(0.0))
    }
}

/// By what share of the trace's figure another is off. Against 0, any other is off by the whole.
fn error(trace: f64, drawn: f64) -> f64 {
    if trace == drawn {
        0.0
    } else {
        (drawn - trace).abs() / if trace > 0.0 { trace } else { drawn }
    }
}
