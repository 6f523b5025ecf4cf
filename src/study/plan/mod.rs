//! `sim plan`: the least or the most of a key that meets the goals, or the cheapest mix that does.

mod bill;
mod binding;
mod early;
mod findings;
mod knob;
mod margin;
pub mod mix;
mod plateau;
mod search;
mod sensitivity;
mod trial;
mod trials;

pub use search::Verdict;
pub use sensitivity::Sensitivity;
pub use trial::Trial;

use super::{Amount, Diagnosis, LIGHT, Reliability, Runner};
use crate::error::Error;
use crate::scenario::{Layers, Scenario};
use knob::Knob;
use margin::Margin;
use plateau::Closest;
use trials::Trials;

/// Unless the user says, a value gets the seeds that allow for this many misses: the more, the
/// shorter its runs.
const MOST_MISSES: [usize; 2] = [1, 8];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aim {
    Least,
    Most,
}

/// How to search, whatever the keys.
pub struct Question {
    pub step: Option<String>,
    pub range: Option<String>,
    /// The share of single runs that must meet the goals.
    pub share_of_runs: f64,
    /// The number of seeds for any one value.
    pub most_seeds: Option<usize>,
    pub with_sensitivity: bool,
}

pub struct Plan {
    pub series: Series,
    pub sensitivity: Vec<Sensitivity>,
    margin: Option<Margin>,
    /// Why the goals are missed, if there is no answer.
    diagnosis: Option<Diagnosis>,
}

/// The search of one key.
pub struct Series {
    pub knob: Knob,
    /// The values that were tried, from the least generous to the most.
    pub points: Vec<Point>,
    /// How many runs the search took.
    pub runs: usize,
    /// The test that a value had to pass.
    test: Reliability,
    outcome: Outcome,
}

/// One value that was tried.
pub struct Point {
    pub notch: i64,
    pub value: Amount,
    trial: Trial,
}

/// The search of one key, before any run.
pub struct Prepared {
    knob: Knob,
    layers: Layers,
}

#[derive(Clone, Copy)]
enum Outcome {
    /// The notch of the answer.
    Answer(i64),
    Failed(Closest),
}

impl Aim {
    pub fn word(self) -> &'static str {
        &self.flag()[2..]
    }

    fn flag(self) -> &'static str {
        ["--least", "--most"][self as usize]
    }

    fn sign(self) -> i64 {
        [1, -1][self as usize]
    }
}

impl Question {
    /// Prepares the search of a key. Every error in the question is reported here, before any run.
    pub fn prepare(&self, layers: &Layers, aim: Aim, key: &str) -> Result<Prepared, Error> {
        let knob = Knob::new(layers, key, aim, self.step.as_deref(), self.range.as_deref())?;
        let knob = knob.within_what_resolves(layers);
        require_goals(&knob.scenario(layers, knob.start)?)?;
        Ok(Prepared { knob, layers: layers.clone() })
    }

    pub fn answer(&self, runner: Runner<'_>, prepared: &Prepared) -> Result<Plan, Error> {
        let series = self.search(runner, prepared)?;
        let (mut sensitivity, mut diagnosis) = (Vec::new(), None);
        if series.answer().is_none() {
            diagnosis = series.subject().diagnose(runner)?;
        } else if self.with_sensitivity {
            sensitivity = sensitivity::study(runner, &prepared.layers, &series)?;
        }
        let margin = Margin::of_a_key(runner, self, prepared, &series)?;
        Ok(Plan { series, sensitivity, margin, diagnosis })
    }

    /// Returns the test that a value must pass, with the seeds that runs of this effort can afford.
    fn test(&self, effort: u64) -> Reliability {
        let share = self.share_of_runs;
        let [fewest, most] = MOST_MISSES
            .map(|misses| self.most_seeds.unwrap_or(Reliability::seeds_needed(share, misses)));
        let affordable = 8 * LIGHT / effort.max(1);
        Reliability { share, most_seeds: affordable.clamp(fewest as u64, most as u64) as usize }
    }

    fn search(&self, runner: Runner<'_>, prepared: &Prepared) -> Result<Series, Error> {
        let mut trials = Trials::new(runner, &prepared.layers, &prepared.knob, self)?;
        let outcome = loop {
            if let Some(least) = trials.search()? {
                break Outcome::Answer(least);
            }
            let closest = plateau::closest(&mut trials)?;
            if trials.points[&closest.notch].verdict != Verdict::Met {
                break Outcome::Failed(closest);
            }
            trials.reopen();
        };
        let (points, runs) = (trials.points.into_values().collect(), trials.used.len());
        Ok(Series { knob: prepared.knob.clone(), points, runs, test: trials.test, outcome })
    }
}

impl Prepared {
    /// The scenario where the search begins.
    pub fn scenario(&self) -> Result<Scenario, Error> {
        self.knob.scenario(&self.layers, self.knob.start)
    }
}

impl std::ops::Deref for Point {
    type Target = Trial;

    fn deref(&self) -> &Trial {
        &self.trial
    }
}

impl Series {
    pub fn answer(&self) -> Option<&Point> {
        matches!(self.outcome, Outcome::Answer(_)).then(|| self.subject())
    }

    /// Returns the answer, or else the value that came nearest to the goals.
    pub fn subject(&self) -> &Point {
        let (Outcome::Answer(notch) | Outcome::Failed(Closest { notch, .. })) = self.outcome;
        &self.points[self.points.partition_point(|point| point.notch < notch)]
    }
}

fn require_goals(scenario: &Scenario) -> Result<(), Error> {
    if !scenario.goals.is_empty() {
        return Ok(());
    }
    let error = Error::input("the scenario has no goals, so there is nothing to plan for");
    Err(error.help("add [goals], with a line such as: time_to_ready_s.p99 = \"<= 2s\""))
}
