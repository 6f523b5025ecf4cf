//! `summary.json`: the figures of one run.

use std::collections::{BTreeMap, BTreeSet};

use sandtable_model::lifecycle::Reason;
use sandtable_model::scenario::Scenario;
use sandtable_model::units::Time;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::VariantArray;

use super::activity::Books;
use super::{Activity, Parts, Spread, Tally, Verdict, Warning};

/// The figures of one run. Each has a dotted name, the same as in `summary.json` and in `[goals]`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub(crate) format: u32,
    pub(crate) world: String,
    pub(crate) seed: u64,
    pub(crate) digest: String,
    #[serde(flatten)]
    pub(crate) all: Figures,
    pub(crate) time_to_ready_parts_s: Option<Parts>,
    pub(crate) exec_slowdown: Spread,
    pub(crate) time_to_first_result_s: Spread,
    pub(crate) stop_s: Spread,
    pub(crate) placement: Placement,
    pub(crate) creates_per_s: CreateRate,
    pub(crate) cpu: Cpu,
    pub(crate) nodes: Nodes,
    pub(crate) memory: Memory,
    pub(crate) storage: Storage,
    #[serde(default)]
    pub(crate) cost: Cost,
    pub(crate) workloads: BTreeMap<String, Figures>,
    #[serde(flatten)]
    pub(crate) activity: Activity,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) warmup: Option<Warmup>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) real: Option<Real>,
    pub(crate) goals: Vec<Verdict>,
    pub(crate) goals_met: Option<bool>,
    #[serde(default)]
    pub(crate) warnings: Vec<Warning>,
    pub(crate) percentiles: Percentiles,
}

/// The start of the run that the figures leave out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Warmup {
    pub length_s: f64,
    /// How many sandboxes arrived in it, and how many of those were rejected or failed.
    pub requested: u64,
    pub lost: u64,
}

/// In the currency of the node groups' prices. Null where none has one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cost {
    /// Of the cluster's own nodes together; for an hour, if prices are by time.
    pub cluster: Option<f64>,
    /// Of those for the length of the run and of the cloud, if prices are by time.
    pub run: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cloud: Option<f64>,
}

/// What only a real run has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Real {
    /// How late the coordinator was for its timers.
    pub lag_s: Spread,
    /// Of the time that the nodes' CPUs had work, what a hypervisor gave to others.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stolen_share: Option<f64>,
    /// Why the run was cut short, if it was.
    pub cut_short: Option<Reason>,
    pub host: String,
    /// For each host of a hosts file.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub hosts: BTreeMap<String, crate::twin::by_host::HostFigures>,
}

/// Two latencies in enough detail to draw them. A list is empty if its count is 0.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Percentiles {
    /// In percent.
    pub at: Vec<f64>,
    pub time_to_ready_s: Vec<f64>,
    pub exec_s: Vec<f64>,
}

/// What is given both for the whole run and for each workload.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Figures {
    pub makespan_s: f64,
    pub sandboxes: Sandboxes,
    pub reasons: BTreeMap<Reason, u64>,
    pub time_to_ready_s: Spread,
    pub exec_s: Spread,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sandboxes {
    pub requested: u64,
    pub completed: u64,
    pub rejected: u64,
    pub failed: u64,
    pub expired: u64,
    pub unfinished: u64,
    pub rejected_share: Option<f64>,
    pub failed_share: Option<f64>,
    pub unfinished_share: Option<f64>,
    #[serde(default)]
    pub not_completed_share: Option<f64>,
    #[serde(default)]
    pub never_ready_share: Option<f64>,
    pub peak_alive: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Placement {
    pub refusals: u64,
    pub imbalance: Option<f64>,
    /// Only where there are events.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unanswered: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct CreateRate {
    pub peak: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cpu {
    pub core_seconds: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Nodes {
    pub peak_sandboxes: u64,
    pub peak_creates: u64,
}

/// Resident memory, over the whole cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Memory {
    pub peak_bytes: u64,
    pub byte_seconds: f64,
    #[serde(default)]
    pub reclaimed_bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Storage {
    pub fetched_bytes: u64,
    pub written_bytes: u64,
    pub peer_bytes: u64,
    pub uploaded_bytes: u64,
    pub evicted_bytes: u64,
    pub not_kept_bytes: u64,
}

impl Percentiles {
    pub fn of(time_to_ready: &Tally, exec: &Tally) -> Self {
        let tail = [85.0, 90.0, 93.0, 95.0, 97.0, 98.0, 99.0, 99.5, 99.9, 99.99];
        let at: Vec<f64> = (0..9).map(|tenth| f64::from(tenth * 10)).chain(tail).collect();
        let of = |tally: &Tally| tally.quantiles(at.iter().map(|percent| percent / 100.0));
        Self { time_to_ready_s: of(time_to_ready), exec_s: of(exec), at }
    }
}

impl Summary {
    /// The version of `summary.json`.
    pub(crate) const FORMAT: u32 = 1;

    /// The figure with this name, such as `time_to_ready_s.p99`, unless it is null or unknown.
    /// A reason that never occurred is 0.
    pub fn figure(&self, name: &str) -> Option<f64> {
        self.figures().get(name).copied().flatten()
    }

    /// A hash over every sandbox's node, times and outcome.
    pub fn digest(&self) -> &str {
        &self.digest
    }

    /// Whether every goal was met, if the scenario has any.
    pub fn goals_met(&self) -> Option<bool> {
        self.goals_met
    }

    /// What makes the figures less sound than they look: one sentence each.
    pub fn warnings(&self) -> impl Iterator<Item = &str> {
        self.warnings.iter().map(|warning| warning.message.as_str())
    }

    /// The text of `summary.json`.
    pub fn to_json(&self) -> String {
        format!("{:#}\n", self.to_value())
    }

    /// Why a real run ended before its work did, if it did.
    pub(crate) fn cut_short(&self) -> Option<Reason> {
        self.real.as_ref()?.cut_short
    }

    /// Every figure by name; a null one is `None`.
    pub(crate) fn figures(&self) -> BTreeMap<String, Option<f64>> {
        let mut full = self.clone();
        let events = full.activity.events.values_mut().map(|event| &mut event.reasons);
        for reasons in full
            .workloads
            .values_mut()
            .chain([&mut full.all])
            .map(|it| &mut it.reasons)
            .chain(events)
        {
            Reason::VARIANTS.iter().for_each(|reason| _ = reasons.entry(*reason).or_default());
        }
        let parts =
            full.time_to_ready_parts_s.replace(self.time_to_ready_parts_s.unwrap_or_default());
        let mut figures = BTreeMap::new();
        flatten(String::new(), &full.to_value(), &mut figures);
        figures.retain(|name, _| !["format", "seed", "goals_met"].contains(&name.as_str()));
        for (name, value) in &mut figures {
            *value =
                value.filter(|_| parts.is_some() || !name.starts_with("time_to_ready_parts_s."));
        }
        figures
    }

    /// The names of the figures that a run of `scenario` has.
    pub(crate) fn figure_names(scenario: &Scenario) -> BTreeSet<String> {
        let workloads = scenario.workloads.iter().map(|w| (w.name.clone(), Figures::default()));
        let activity = Books::new(scenario, Time::ZERO)
            .map(|books| books.figures(Time::ZERO))
            .unwrap_or_default();
        let placement = Placement {
            unanswered: (!scenario.incidents.is_empty()).then_some(0),
            ..Placement::default()
        };
        let cost = Cost { cloud: scenario.cloud.as_ref().map(|_| 0.0), ..Cost::default() };
        Self { workloads: workloads.collect(), activity, placement, cost, ..Self::default() }
            .figures()
            .into_keys()
            .collect()
    }

    fn to_value(&self) -> Value {
        serde_json::to_value(self).expect("every key of a summary is text")
    }
}

fn flatten(name: String, value: &Value, figures: &mut BTreeMap<String, Option<f64>>) {
    match value {
        Value::Object(members) => {
            let dot = if name.is_empty() { "" } else { "." };
            members
                .iter()
                .for_each(|(key, value)| flatten(format!("{name}{dot}{key}"), value, figures));
        }
        Value::Number(_) | Value::Null => _ = figures.insert(name, value.as_f64()),
        _ => {}
    }
}
