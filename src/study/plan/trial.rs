//! One scenario that a plan tried, and the runs that were made of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Value, json};

use super::search::Verdict;
use crate::answer;
use crate::error::Error;
use crate::results::{GroupPeak, Results};
use crate::scenario::{Scenario, blind_overcommit};
use crate::study::reliability::{Evidence, Reliability};
use crate::study::standing::worst_shortfall;
use crate::study::statistics::Estimate;
use crate::study::{self, Diagnosis, Interval, Runner, Standing};

/// A run, or the limit of the simulator that it reached.
pub type Run = Result<Arc<Results>, Error>;

#[derive(Clone)]
pub struct Trial {
    pub verdict: Verdict,
    /// This is false while a verdict of `Met` rests on too few seeds to have any confidence.
    pub is_settled: bool,
    pub scenario: Scenario,
    /// Holds a run for each of the first seeds. Means are taken over these alone.
    pub runs: Vec<Arc<Results>>,
    /// Holds runs of later seeds, by position, which were picked because they missed at a value
    /// nearby.
    pub(super) suspects: BTreeMap<usize, Arc<Results>>,
    /// Runs of seeds from this position on may have ended as soon as their goals were settled.
    pub(super) whole_seeds: usize,
    /// The limit of the simulator that a run reached, if one did.
    pub refusal: Option<Error>,
}

impl Trial {
    /// Makes a trial with no runs, which counts as refused.
    pub(super) fn new(scenario: Scenario) -> Self {
        Self {
            verdict: Verdict::Refused,
            is_settled: true,
            scenario,
            runs: Vec::new(),
            suspects: BTreeMap::new(),
            whole_seeds: usize::MAX,
            refusal: None,
        }
    }

    /// Runs the first `count` seeds, then the `untried` ones that missed nearby, and then as many
    /// as `test` needs. Unless it goes `thoroughly`, it ends as soon as it has seen no miss. `runs`
    /// gives the runs of the seeds at some positions.
    pub(super) fn judge(
        &mut self,
        test: Reliability,
        thoroughly: bool,
        (mut count, mut untried): (usize, BTreeSet<usize>),
        mut runs: impl FnMut(&[usize]) -> Result<Vec<Run>, Error>,
    ) -> Result<(), Error> {
        let mut suspects = BTreeSet::new();
        self.verdict = loop {
            let seeds: Vec<_> = (0..count).chain(suspects.range(count..).copied()).collect();
            match runs(&seeds)?.into_iter().collect() {
                Ok(runs) => self.runs = runs,
                Err(limit) => {
                    self.refusal = Some(limit);
                    break Verdict::Refused;
                }
            }
            self.suspects =
                seeds[count..].iter().copied().zip(self.runs.split_off(count)).collect();
            let missed = self.missed();
            match test.weigh(count, &missed) {
                Evidence::Shown => break Verdict::Met,
                Evidence::Refuted => break Verdict::Missed,
                _ if !untried.is_empty() => suspects.append(&mut untried),
                Evidence::Undecided => break Verdict::Unsure,
                Evidence::Needs(_) if !thoroughly && missed.is_empty() => {
                    self.is_settled = false;
                    break Verdict::Met;
                }
                Evidence::Needs(more) => count = more,
            }
        };
        Ok(())
    }

    /// Says why the median miss happened. That is a typical one, which the worst need not be.
    pub(super) fn diagnose(&self, runner: Runner<'_>) -> Result<Option<Diagnosis>, Error> {
        let runs = self.tried().map(|(_, run)| run);
        let mut missed: Vec<_> = runs.filter(|it| it.summary.goals_met == Some(false)).collect();
        missed.sort_by(|a, b| worst_shortfall(&a.summary).total_cmp(&worst_shortfall(&b.summary)));
        let Some(run) = missed.get(missed.len() / 2) else { return Ok(None) };
        Diagnosis::of(runner, &self.scenario.reseeded(run.summary.seed), run)
    }

    /// Returns what a reader must know before trusting this trial as an answer.
    pub(super) fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if let groups @ [_, ..] = &blind_overcommit(&self.scenario.model)[..] {
            warnings.push(format!(
                "Memory is overcommitted on the nodes of {} while `resident` is 0, so they never run \
                 out. Say how much the sandboxes really touch, or the answer may be too good.", groups.join(", ")));
        }
        let first = self.runs.iter().take(1);
        warnings
            .extend(first.flat_map(|run| answer::beyond_calibration(&self.scenario, &run.summary)));
        let runs = self.runs.iter().take(self.whole_seeds).map(|run| &run.summary.warnings[..]);
        let of_runs = study::gather(self.scenario.model.seed, runs);
        warnings.extend(of_runs.into_iter().map(|warning| warning.message));
        warnings
    }

    /// Returns what each node group has left at its peak, as `plan.json` holds it.
    pub(super) fn headroom(&self) -> Value {
        let groups = self.scenario.model.nodes.iter().zip(self.peaks());
        let left = |peak: GroupPeak| json!({ "cpu": 1.0 - peak.cpu, "memory": 1.0 - peak.memory, "sandboxes": 1.0 - peak.sandboxes });
        groups.map(|(group, peak)| (group.name.clone(), left(peak))).collect()
    }

    /// Returns each goal's standing over the first seeds.
    pub fn goals(&self) -> Vec<Standing> {
        let mut goals = Standing::of(&self.runs.iter().map(|run| &run.summary).collect::<Vec<_>>());
        goals.iter_mut().for_each(|goal| goal.met |= self.verdict == Verdict::Met);
        goals
    }

    /// Returns each goal's standing over every seed tried. That suits worst cases but biases means.
    pub fn goals_in_all_seeds(&self) -> Vec<Standing> {
        Standing::of(&self.tried().map(|(_, run)| &run.summary).collect::<Vec<_>>())
    }

    /// Returns the goal that stands worst in any seed.
    pub fn tightest(&self) -> Option<Standing> {
        Standing::tightest(&self.goals_in_all_seeds()).cloned()
    }

    /// Every run, with its seed's position.
    pub fn tried(&self) -> impl Iterator<Item = (usize, &Results)> {
        let suspects = self.suspects.iter().map(|(seed, run)| (*seed, run));
        self.runs.iter().enumerate().chain(suspects).map(|(seed, run)| (seed, &**run))
    }

    /// Every run whose figures are all those of its whole length.
    pub fn whole(&self) -> impl Iterator<Item = &Results> {
        self.tried().filter(|(seed, _)| *seed < self.whole_seeds).map(|(_, run)| run)
    }

    /// The positions of the seeds that missed a goal, in order.
    pub fn missed(&self) -> Vec<usize> {
        let missed = self.tried().filter(|(_, run)| run.summary.goals_met == Some(false));
        missed.map(|(seed, _)| seed).collect()
    }

    /// How many of the first seeds met every goal, and how many those are.
    pub fn seeds_met(&self) -> (usize, usize) {
        let met = self.runs.iter().filter(|run| run.summary.goals_met != Some(false));
        (met.count(), self.runs.len())
    }

    /// The worst shortfall in the two seeds that every value gets, so that values can be compared.
    pub fn shortfall(&self) -> f64 {
        let shortfalls = self.runs.iter().take(2).map(|run| worst_shortfall(&run.summary));
        shortfalls.reduce(f64::max).unwrap_or(f64::INFINITY)
    }

    /// Returns the number of sandboxes and commands in the first run.
    pub fn effort(&self) -> u64 {
        self.runs.first().map_or(0, |run| study::effort(run))
    }

    pub fn figure(&self, name: &str) -> Interval {
        let runs = self.runs.iter().take(self.whole_seeds);
        Interval::of(Estimate::of(runs.filter_map(|run| run.summary.figure(name))), name)
    }

    /// For each node group, its highest peaks in any seed.
    pub fn peaks(&self) -> Vec<GroupPeak> {
        let highest = |group: usize| {
            let peaks = self.runs.iter().map(|run| run.peak.groups[group]);
            peaks.fold(GroupPeak::default(), GroupPeak::max)
        };
        (0..self.scenario.model.nodes.len()).map(highest).collect()
    }

    /// Says how many seeds miss, such as `3 of 32`. Seeds picked for missing nearby are no fair
    /// sample, so if they decided the verdict, the count is of all seeds up to the last of them.
    pub fn misses(&self) -> String {
        let (missed, tried) = (self.missed(), self.tried().count());
        match missed.last().filter(|last| **last >= tried && self.verdict != Verdict::Met) {
            Some(last) => format!("at least {} of {}", missed.len(), last + 1),
            None => format!("{} of {tried}", missed.len()),
        }
    }

    /// Describes the verdict: `missed (2 of 2 seeds miss): time_to_ready_s.p99 is 3 s`.
    pub fn words(&self) -> String {
        let verdict = self.verdict.words();
        match (&self.refusal, self.tightest()) {
            (Some(limit), _) => limit.to_string().lines().next().unwrap_or_default().into(),
            (_, Some(goal)) => format!(
                "{verdict} ({} seeds miss): {} is {}",
                self.misses(),
                goal.goal.figure,
                goal.worst_words()
            ),
            _ => format!("{verdict}, since its goals go with the workload"),
        }
    }
}
