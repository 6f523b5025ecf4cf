//! How a goal stands over several seeds, each of which meets or misses it by itself.

use serde::Serialize;

use super::Interval;
use super::statistics::Estimate;
use crate::results::{Goal, Relation, Summary};

#[derive(Clone, Debug, Serialize)]
pub struct Standing {
    #[serde(flatten)]
    pub goal: Goal,
    /// An implied goal stands for the rule against turning work away.
    pub implied: bool,
    /// The mean is null if any seed gave no figure, or an infinite one.
    #[serde(flatten)]
    pub value: Interval,
    /// The figure in the seed that did worst. It is null whenever the mean is.
    pub worst: Option<f64>,
    /// Whether every seed met the goal, unless a study has judged it by a share of them.
    pub met: bool,
    /// How many seeds met the goal by themselves.
    pub seeds_met: usize,
    #[serde(skip)]
    never_ready: bool,
}

impl Standing {
    /// Returns the standing of each goal, over runs that differ only in their seed.
    pub fn of(runs: &[&Summary]) -> Vec<Self> {
        let mut goals = Vec::new();
        for verdict in runs.iter().flat_map(|run| &run.goals) {
            if !goals.contains(&(&verdict.goal, verdict.implied)) {
                goals.push((&verdict.goal, verdict.implied));
            }
        }
        let standing = |(goal, implied): (&Goal, bool)| {
            let verdicts = || {
                runs.iter()
                    .map(|run| run.goals.iter().find(|v| (&v.goal, v.implied) == (goal, implied)))
            };
            // A run has an implied goal only if it missed it.
            let values: Option<Vec<_>> = verdicts()
                .map(|verdict| verdict.map_or(Some(0.0), |verdict| verdict.value))
                .collect();
            let by_shortfall =
                |a: &f64, b: &f64| shortfall(goal, Some(*a)).total_cmp(&shortfall(goal, Some(*b)));
            let worst = values.iter().flatten().copied().max_by(by_shortfall);
            let seeds_met = verdicts().filter(|verdict| verdict.is_none_or(|v| v.met)).count();
            let mean = Interval::of(values.and_then(Estimate::of), &goal.figure);
            Self {
                goal: goal.clone(),
                implied,
                value: Interval { seeds: runs.len(), ..mean },
                worst,
                met: seeds_met == runs.len(),
                seeds_met,
                never_ready: verdicts().flatten().any(|verdict| verdict.never_ready > 0),
            }
        };
        goals.into_iter().map(standing).collect()
    }

    /// The [`shortfall`] of the worst seed.
    pub fn shortfall(&self) -> f64 {
        shortfall(&self.goal, self.worst)
    }

    /// The goal that stands worst.
    pub fn tightest(standings: &[Self]) -> Option<&Self> {
        standings.iter().rev().max_by(|a, b| {
            a.met.cmp(&b.met).reverse().then(a.shortfall().total_cmp(&b.shortfall()))
        })
    }

    /// Writes the figure's mean, or why it has none.
    pub fn mean(&self) -> String {
        self.words(self.value.mean)
    }

    /// Writes the figure in the worst seed, or why that has none.
    pub fn at_worst(&self) -> String {
        self.words(self.worst)
    }

    /// Writes `3 s`, or `3 s in the worst seed` if the seeds differ.
    pub fn worst_words(&self) -> String {
        let is_alike = self.worst.is_some() && self.at_worst() == self.mean();
        let which = if is_alike || self.value.seeds == 1 { "" } else { " in the worst seed" };
        self.at_worst() + which
    }

    fn words(&self, value: Option<f64>) -> String {
        match value {
            Some(value) => crate::results::figure_in_words(&self.goal.figure, value),
            None if self.never_ready => "unbounded".into(),
            None => "no figure".into(),
        }
    }
}

/// A figure as a multiple of what its goal allows: up to 1 is met, and more is worse.
pub fn shortfall(goal: &Goal, value: Option<f64>) -> f64 {
    let (Goal { relation, bound, .. }, Some(value)) = (goal, value) else { return f64::INFINITY };
    match relation {
        _ if *relation == Relation::Equal || *bound == 0.0 => match relation.holds(value, *bound) {
            true => 0.0,
            false => 1.0 + (value - bound).abs(),
        },
        _ if relation.is_cap() => value / bound,
        _ => bound / value,
    }
}

/// The largest [`shortfall`] of a run's goals.
pub fn worst_shortfall(run: &Summary) -> f64 {
    run.goals.iter().map(|verdict| shortfall(&verdict.goal, verdict.value)).fold(0.0, f64::max)
}
