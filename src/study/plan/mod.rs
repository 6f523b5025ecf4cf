//! `sim plan`: the least or the most of a key that meets the goals.

mod binding;
mod cost;
mod findings;
mod knob;
mod plateau;
mod point;
mod search;
mod sensitivity;
mod trials;

pub use point::Point;
pub use search::Verdict;
pub use sensitivity::Sensitivity;

use super::standing::worst_shortfall;
use super::{Diagnosis, Reliability, Runner};
use crate::error::Error;
use crate::scenario::{Layers, dotted, keys};
use knob::Knob;
use plateau::Closest;
use trials::Trials;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aim {
    Least,
    Most,
}

pub struct Question {
    pub aim: Aim,
    /// With `cheapest`, these are the node counts to choose between. Otherwise there is one key.
    pub keys: Vec<String>,
    pub cheapest: bool,
    pub step: Option<String>,
    pub range: Option<String>,
    /// The share of single runs that must meet the goals.
    pub share_of_runs: f64,
    /// The number of seeds for any one value.
    pub most_seeds: Option<usize>,
    pub with_sensitivity: bool,
}

pub struct Plan {
    /// Holds a search for each key, with the chosen one first.
    pub series: Vec<Series>,
    pub is_choice: bool,
    pub sensitivity: Vec<Sensitivity>,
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
    /// Prepares a search for each key. Every error in the question is reported here, before any run.
    pub fn prepare(&self, layers: &Layers) -> Result<Vec<Prepared>, Error> {
        let keys = if self.cheapest { self.node_counts(layers)? } else { self.keys.clone() };
        let series = |key: &String| {
            let mut rivals = keys.iter().filter(|other| *other != key);
            let layers = rivals
                .try_fold(layers.clone(), |layers, other| layers.set(&format!("{other}=0")))?;
            let knob = Knob::new(&layers, key, self)?;
            let start = knob.scenario(&layers, knob.start)?;
            if self.cheapest {
                require_a_price_for_the_cloud(&start)?;
            }
            if start.goals.is_empty() {
                let error =
                    Error::input("the scenario has no goals, so there is nothing to plan for");
                return Err(
                    error.help("add [goals], with a line such as: time_to_ready_s.p99 = \"<= 2s\"")
                );
            }
            Ok(Prepared { knob, layers })
        };
        keys.iter().map(series).collect()
    }

    pub fn answer(&self, runner: Runner<'_>, prepared: &[Prepared]) -> Result<Plan, Error> {
        let searched = prepared.iter().map(|one| Ok((self.search(runner, one)?, &one.layers)));
        let mut searched = searched.collect::<Result<Vec<_>, Error>>()?;
        let cost = |one: &Series| {
            one.answer().map_or(f64::INFINITY, |answer| answer.price().unwrap_or(0.0))
        };
        searched.sort_by(|a, b| cost(&a.0).total_cmp(&cost(&b.0)));
        let ((chosen, layers), mut sensitivity, mut diagnosis) = (&searched[0], Vec::new(), None);
        let subject = chosen.subject();
        if chosen.answer().is_none() {
            // The median miss is a typical one, which the worst need not be.
            let runs = subject.tried().map(|(_, run)| run);
            let mut missed: Vec<_> =
                runs.filter(|it| it.summary.goals_met == Some(false)).collect();
            missed.sort_by(|a, b| {
                worst_shortfall(&a.summary).total_cmp(&worst_shortfall(&b.summary))
            });
            if let Some(run) = missed.get(missed.len() / 2) {
                diagnosis =
                    Diagnosis::of(runner, &subject.scenario.reseeded(run.summary.seed), run)?;
            }
        } else if self.with_sensitivity {
            sensitivity = sensitivity::study(runner, layers, chosen)?;
        }
        let series = searched.into_iter().map(|(series, _)| series).collect();
        Ok(Plan { series, is_choice: self.cheapest, sensitivity, diagnosis })
    }

    fn search(&self, runner: Runner<'_>, prepared: &Prepared) -> Result<Series, Error> {
        let mut trials = Trials::new(runner, &prepared.layers, &prepared.knob, self)?;
        let outcome = loop {
            match trials.search()? {
                Some(least) if self.cheapest => {
                    break Outcome::Answer(cost::cheapest(&mut trials, least)?);
                }
                Some(least) => break Outcome::Answer(least),
                None => {}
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

    /// Returns each key as `nodes.NAME.count`, and requires that the group has a price.
    fn node_counts(&self, layers: &Layers) -> Result<Vec<String>, Error> {
        let mut counts = Vec::new();
        for key in &self.keys {
            let path = keys::path(key).unwrap_or_default();
            let name = match &path.iter().map(String::as_str).collect::<Vec<_>>()[..] {
                [name] | ["nodes", name] | ["nodes", name, "count"] => (*name).to_owned(),
                _ => {
                    let error =
                        Error::input(format!("`--cheapest` takes counts of nodes, not `{key}`"));
                    return Err(
                        error.help("for example: --cheapest nodes.small.count,nodes.large.count")
                    );
                }
            };
            let set = layers.values(&["nodes".into()]);
            let groups: std::collections::BTreeSet<_> =
                set.iter().filter_map(|(path, _)| path.get(1)).collect();
            if !groups.contains(&name) {
                return Err(
                    Error::input(format!("there is no node group `{name}`")).suggest(&name, groups)
                );
            } else if !set.iter().any(|(path, _)| path[..] == ["nodes", &name, "price"]) {
                let error = Error::input(format!("the node group `{name}` has no price"));
                return Err(error.help(format!(
                    "for example: --set {}=12000",
                    dotted(&["nodes", &name, "price"])
                )));
            }
            let count = dotted(&["nodes", &name, "count"]);
            if !counts.contains(&count) {
                counts.push(count);
            }
        }
        Ok(counts)
    }
}

impl Prepared {
    /// The scenario where the search begins.
    pub fn scenario(&self) -> Result<crate::scenario::Scenario, Error> {
        self.knob.scenario(&self.layers, self.knob.start)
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

/// Refuses a cloud with no price, which would look free, so the smallest cluster would always win.
fn require_a_price_for_the_cloud(scenario: &crate::scenario::Scenario) -> Result<(), Error> {
    let model = &scenario.model;
    let is_used = model.workloads.iter().any(|workload| workload.options.cloud > 0.0);
    match model.cloud.as_ref().filter(|it| is_used && scenario.prices.each[it.group].is_none()) {
        None => Ok(()),
        Some(cloud) => {
            let name = &model.nodes[cloud.group].name;
            let error = Error::input(format!("the cloud’s node group `{name}` has no price"));
            Err(error
                .help(format!("for example: --set {}=3.20/h", dotted(&["nodes", name, "price"]))))
        }
    }
}
