//! The figures of jobs, retries, snapshots, pools, projects, the cloud and events. A summary has each
//! only if its scenario uses it.

mod batch;
mod episodes;
mod sandboxes;
mod supply;
mod training;

use std::collections::BTreeMap;

use sandtable_model::facts::Fact;
use sandtable_model::ids::WorkloadId;
use sandtable_model::lifecycle::State;
use sandtable_model::scenario::Scenario;
use sandtable_model::units::Time;
use serde::{Deserialize, Serialize};

pub use batch::StepParts;
pub use training::Job;

use super::Census;
use super::account::Account;
use super::timeline::Chronicle;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Activity {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub jobs: BTreeMap<String, training::Job>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waste: Option<sandboxes::Waste>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retries: Option<sandboxes::Retries>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forks: Option<sandboxes::Forks>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pauses: Option<sandboxes::Pauses>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub pools: BTreeMap<String, supply::Pool>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub projects: BTreeMap<String, supply::Project>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cloud: Option<supply::Cloud>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub events: BTreeMap<String, episodes::Event>,
}

pub(super) struct Books {
    training: training::Books,
    sandboxes: sandboxes::Books,
    supply: supply::Books,
    episodes: episodes::Books,
}

/// A count, and its integral from the end of the warm-up.
#[derive(Clone, Copy)]
struct Meter {
    count: i64,
    since: Time,
    seconds: f64,
}

/// Whether a scenario has more than sandboxes that arrive, run and stop on an undisturbed cluster.
fn has_activity(scenario: &Scenario) -> bool {
    let has_some = |workload: &sandtable_model::scenario::Workload| {
        let options = &workload.options;
        let keys = [
            options.job.is_some(),
            options.retry.is_some(),
            options.fork.is_some(),
            options.pause_idle.is_some(),
        ];
        keys.contains(&true) || options.restore || options.cloud > 0.0
    };
    scenario.workloads.iter().any(has_some)
        || scenario.cloud.is_some()
        || scenario.projects.len() + scenario.pools.len() + scenario.incidents.len() > 0
}

impl Books {
    /// `None` if the scenario has no use for them. What began before `from` is left out.
    pub fn new(scenario: &Scenario, from: Time) -> Option<Self> {
        has_activity(scenario).then(|| Self {
            training: training::Books::new(scenario, from),
            sandboxes: sandboxes::Books::new(scenario, from),
            supply: supply::Books::new(scenario, from),
            episodes: episodes::Books::new(scenario, from),
        })
    }

    /// Known as the program is compiled, so the facts of a step cost a plain run nothing.
    #[inline(always)]
    pub fn needs(fact: Fact<'_>) -> bool {
        use Fact::*;
        match fact {
            Moved { from, to, .. } => {
                matches!(to, State::Admitted | State::Paused | State::Ended)
                    || from == State::Paused
            }
            Command { .. }
            | Cpu { .. }
            | Gauge { .. }
            | Held { .. }
            | Scored { .. }
            | Transfer { .. }
            | Flow { .. } => false,
            _ => true,
        }
    }

    #[inline(never)]
    pub fn observe(&mut self, now: Time, fact: Fact<'_>, chronicle: &mut Chronicle) {
        self.training.observe(now, fact, chronicle);
        self.sandboxes.observe(now, fact, chronicle);
        self.supply.observe(now, fact, chronicle);
        self.episodes.observe(now, fact);
    }

    /// The latest time at which a trainer was at work.
    pub fn trained_until(&self) -> Time {
        self.training.last_active
    }

    /// `cost_of` gives a workload's part of the run's cost, by its position.
    pub fn figures(&self, end: Time, cost_of: impl Fn(usize) -> Option<f64>) -> Activity {
        let mut activity = Activity {
            jobs: self.training.figures(end, cost_of),
            events: self.episodes.figures(end),
            ..Activity::default()
        };
        self.sandboxes.fill(&mut activity, end);
        self.supply.fill(&mut activity, end);
        activity
    }

    /// The warm-up included, as in the cost of the cluster's own nodes.
    pub fn rented_hours(&self, end: Time) -> f64 {
        self.supply.paid.seconds(end) / 3600.0
    }

    pub fn accounts_of_events(&self) -> impl Iterator<Item = (&str, WorkloadId, &Account)> {
        self.episodes.accounts()
    }

    pub fn episodes(&self, end: Time) -> Vec<Vec<[f64; 2]>> {
        self.episodes.windows(end)
    }
}

impl Meter {
    fn new(since: Time) -> Self {
        Self { count: 0, since, seconds: 0.0 }
    }

    fn change(&mut self, now: Time, by: i64) {
        *self =
            Self { count: self.count + by, since: self.since.max(now), seconds: self.seconds(now) };
    }

    fn seconds(&self, end: Time) -> f64 {
        self.seconds + self.count as f64 * (end - self.since).seconds()
    }
}

/// Tells the timeline of something that has gone from one count to another.
fn recount(chronicle: &mut Chronicle, now: Time, from: Option<Census>, to: Option<Census>) {
    for (census, by) in [(from, -1), (to, 1)] {
        census.into_iter().for_each(|census| chronicle.change(now, census.level(), by));
    }
}

fn share(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| part / whole)
}
