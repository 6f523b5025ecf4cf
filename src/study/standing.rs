//! How a goal stands over several seeds. It is met if its figure's mean over them meets it.

use serde::Serialize;

use super::Interval;
use super::statistics::Estimate;
use crate::results::{Goal, Relation, Summary};
use crate::words;

#[derive(Clone, Debug, Serialize)]
pub struct Standing {
    #[serde(flatten)]
    pub goal: Goal,
    /// It stands for the rule against turning work away.
    pub implied: bool,
    /// Null if any seed gave no figure, or an infinite one.
    #[serde(flatten)]
    pub value: Interval,
    pub met: bool,
    /// How many seeds met the goal by themselves.
    pub seeds_met: usize,
    #[serde(skip)]
    estimate: Option<Estimate>,
    /// The one nearest to meeting the goal, among the seeds' values.
    #[serde(skip)]
    best: Option<f64>,
    #[serde(skip)]
    never_ready: bool,
    /// For a cap on a share that is left to chance, how many sandboxes all the seeds had.
    #[serde(skip)]
    chances: Option<f64>,
}

/// Rejections come in clumps, so their count scatters at least this many times as much as that of
/// independent events.
const CLUMPING: f64 = 2.0;

impl Standing {
    /// One for each goal of runs that differ only in their seed.
    pub fn of(runs: &[&Summary]) -> Vec<Self> {
        let mut goals = Vec::new();
        for verdict in runs.iter().flat_map(|run| &run.goals) {
            if !goals.contains(&(&verdict.goal, verdict.implied)) {
                goals.push((&verdict.goal, verdict.implied));
            }
        }
        let signs_of_chance = |run: &Summary| {
            let all = &run.all;
            (all.makespan_s, all.sandboxes, all.time_to_ready_s.mean, all.exec_s.mean)
        };
        let is_left_to_chance =
            runs.iter().any(|run| signs_of_chance(run) != signs_of_chance(runs[0]));
        let standing = |(goal, implied): (&Goal, bool)| {
            let verdicts = || {
                runs.iter()
                    .map(|run| run.goals.iter().find(|v| (&v.goal, v.implied) == (goal, implied)))
            };
            // A run has an implied goal only if it missed it.
            let values =
                || verdicts().map(|verdict| verdict.map_or(Some(0.0), |verdict| verdict.value));
            let estimate = values().collect::<Option<Vec<_>>>().and_then(Estimate::of);
            let seeds_met = verdicts().filter(|verdict| verdict.is_none_or(|v| v.met)).count();
            Self {
                met: match goal.relation {
                    Relation::Equal => seeds_met == runs.len(),
                    relation => estimate.is_some_and(|e| relation.holds(e.mean, goal.bound)),
                },
                value: Interval { seeds: runs.len(), ..Interval::of(estimate, &goal.figure) },
                best: values().flatten().reduce(if goal.relation.is_cap() {
                    f64::min
                } else {
                    f64::max
                }),
                never_ready: verdicts().flatten().any(|verdict| verdict.never_ready > 0),
                chances: (goal.figure.rsplit_once('.'))
                    .filter(|(_, key)| {
                        is_left_to_chance && key.ends_with("_share") && goal.relation.is_cap()
                    })
                    .map(|(table, _)| {
                        runs.iter()
                            .filter_map(|run| run.figure(&format!("{table}.requested")))
                            .sum()
                    }),
                goal: goal.clone(),
                implied,
                seeds_met,
                estimate,
            }
        };
        goals.into_iter().map(standing).collect()
    }

    /// Whether it is met, and a mean that truly misses would look this good with at most this `risk`.
    pub fn is_surely_met(&self, risk: f64) -> bool {
        self.met && self.at_the_bound().is_some_and(|estimate| self.is_clear(estimate, risk))
    }

    /// Whether these seeds had too few sandboxes to show that a share is met, even with none in it.
    pub fn is_out_of_reach(&self, risk: f64) -> bool {
        let nothing = |estimate| Estimate { mean: 0.0, error: self.least_error(), ..estimate };
        self.met && self.estimate.is_some_and(|estimate| !self.is_clear(nothing(estimate), risk))
    }

    /// Likewise for a miss. One in which every seed is off by half or more needs no test.
    pub fn is_surely_missed(&self, risk: f64) -> bool {
        let is_far = self.best.is_some_and(|best| self.shortfall_of(best) >= 1.5);
        !self.met && (is_far || self.estimate.is_none_or(|estimate| self.is_clear(estimate, risk)))
    }

    /// Whether `seeds` in all have a fair chance of showing that it is met.
    pub fn could_be_shown(&self, seeds: usize, risk: f64) -> bool {
        let hopeful = |e: Estimate| Estimate { error: e.error / 1.5, ..e }.with_count(seeds);
        self.met
            && self.at_the_bound().is_some_and(|estimate| self.is_clear(hopeful(estimate), risk))
    }

    /// The mean as a multiple of what the goal allows: up to 1 is met, and more is worse.
    pub fn shortfall(&self) -> f64 {
        self.estimate.map_or(f64::INFINITY, |estimate| self.shortfall_of(estimate.mean))
    }

    /// The largest shortfall of several.
    pub fn worst(standings: &[Self]) -> Option<&Self> {
        standings.iter().rev().max_by(|a, b| {
            a.met.cmp(&b.met).reverse().then(a.shortfall().total_cmp(&b.shortfall()))
        })
    }

    /// Its mean, or why it has none.
    pub fn mean(&self) -> String {
        match self.value.mean {
            Some(mean) => words::figure(&self.goal.figure, mean),
            None if self.never_ready => "unbounded".into(),
            None => "no figure".into(),
        }
    }

    /// The estimate with the scatter that the figure would have if its mean stood at the bound. Seeds
    /// that happen to be low also happen to agree, and would otherwise pass for certain.
    fn at_the_bound(&self) -> Option<Estimate> {
        let estimate = self.estimate?;
        let growth = if estimate.mean > 0.0 {
            (self.goal.bound / estimate.mean).clamp(1.0, 2.0)
        } else {
            1.0
        };
        Some(Estimate { error: (estimate.error * growth).max(self.least_error()), ..estimate })
    }

    fn least_error(&self) -> f64 {
        let share = self.goal.bound * (1.0 - self.goal.bound);
        self.chances.map_or(0.0, |chances| (CLUMPING * share / chances).sqrt())
    }

    fn is_clear(&self, estimate: Estimate, risk: f64) -> bool {
        self.goal.relation == Relation::Equal
            || (estimate.mean - self.goal.bound).abs() >= estimate.margin(risk)
    }

    fn shortfall_of(&self, value: f64) -> f64 {
        let Goal { relation, bound, .. } = self.goal;
        match relation {
            _ if relation == Relation::Equal || bound == 0.0 => {
                match relation.holds(value, bound) {
                    true => 0.0,
                    false => 1.0 + (value - bound).abs(),
                }
            }
            _ if relation.is_cap() => value / bound,
            _ => bound / value,
        }
    }
}
