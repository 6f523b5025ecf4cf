//! `summary.json`: the figures of one run.

use std::collections::{BTreeMap, BTreeSet};

use sandtable_model::lifecycle::Reason;
use sandtable_model::scenario::Scenario;
use sandtable_model::units::Time;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use strum::VariantArray;

use super::activity::Books;
use super::utilisation::Utilisation;
use super::{Activity, Parts, Spread, StepParts, Tally, Verdict, Warning};

/// The figures of one run. Each has a dotted name, the same as in `summary.json` and in `[goals]`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub(crate) format: u32,
    pub(crate) world: String,
    pub(crate) seed: u64,
    pub(crate) digest: String,
    #[serde(flatten)]
    pub(crate) all: Figures,
    /// `makespan_s`, or the end of the last training if that is later.
    #[serde(default)]
    pub(crate) length_s: f64,
    #[serde(default)]
    pub(crate) sandbox_hours: f64,
    #[serde(default)]
    pub(crate) utilisation: Utilisation,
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
        self.find(name).flatten()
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
        serde_json::to_string_pretty(self).expect("every key of a summary is text") + "\n"
    }

    /// Why a real run ended before its work did, if it did.
    pub(crate) fn cut_short(&self) -> Option<Reason> {
        self.real.as_ref()?.cut_short
    }

    /// The figure with this name if the summary has it, null or not. It takes the same time however
    /// many workloads, pools and so on there are.
    pub(crate) fn find(&self, name: &str) -> Option<Option<f64>> {
        let (mut figures, (table, rest)) = (Named::new(), name.split_once('.').unwrap_or_default());
        // The name of a workload may hold dots, and a figure's own name has one at most.
        for (at, _) in rest.rmatch_indices('.').take(2) {
            self.add_figures_of(table, &rest[..at], &mut figures);
        }
        figures.remove(name).or_else(|| self.figures_of_run().remove(name))
    }

    /// Every figure by name; a null one is `None`.
    pub(crate) fn figures(&self) -> Named {
        let (mut figures, activity) = (self.figures_of_run(), &self.activity);
        let tables: [(&str, Vec<&String>); 5] = [
            ("workloads", self.workloads.keys().collect()),
            ("jobs", activity.jobs.keys().collect()),
            ("pools", activity.pools.keys().collect()),
            ("projects", activity.projects.keys().collect()),
            ("events", activity.events.keys().collect()),
        ];
        for (table, names) in tables {
            names.into_iter().for_each(|name| self.add_figures_of(table, name, &mut figures));
        }
        figures
    }

    /// The names of the figures that a run of `scenario` has.
    pub(crate) fn figure_names(scenario: &Scenario) -> BTreeSet<String> {
        Self::blank(scenario).figures().into_keys().collect()
    }

    /// A summary that has the figures of a run of `scenario`, with no meaningful values.
    pub(crate) fn blank(scenario: &Scenario) -> Self {
        let workloads = scenario.workloads.iter().map(|w| (w.name.clone(), Figures::default()));
        let activity = Books::new(scenario, Time::ZERO)
            .map(|books| books.figures(Time::ZERO, |_| None))
            .unwrap_or_default();
        let placement = Placement {
            unanswered: (!scenario.incidents.is_empty()).then_some(0),
            ..Placement::default()
        };
        let cost = Cost { cloud: scenario.cloud.as_ref().map(|_| 0.0), ..Cost::default() };
        Self { workloads: workloads.collect(), activity, placement, cost, ..Self::default() }
    }

    /// The figures that belong to no workload, job, pool, project or event.
    fn figures_of_run(&self) -> Named {
        let Activity { waste, retries, forks, pauses, cloud, .. } = &self.activity;
        let [world, digest] = Default::default();
        let rest = Self {
            world,
            digest,
            all: self.all.clone(),
            workloads: BTreeMap::new(),
            activity: Activity {
                waste: waste.clone(),
                retries: retries.clone(),
                forks: forks.clone(),
                pauses: pauses.clone(),
                cloud: cloud.clone(),
                ..Activity::default()
            },
            real: self.real.clone(),
            goals: Vec::new(),
            warnings: Vec::new(),
            percentiles: Percentiles::default(),
            ..*self
        };
        let mut figures = Named::new();
        flatten(String::new(), &json!(rest), &mut figures);
        figures.retain(|name, _| !["format", "seed", "goals_met"].contains(&name.as_str()));
        spell_out::<Parts>("time_to_ready_parts_s".into(), &mut figures);
        add_reasons("", &mut figures);
        figures
    }

    /// Adds the figures of the workload, job, pool, project or event with this name, if there is one.
    fn add_figures_of(&self, table: &str, name: &str, figures: &mut Named) {
        let activity = &self.activity;
        let value = match table {
            "workloads" => self.workloads.get(name).map(|it| json!(it)),
            "jobs" => activity.jobs.get(name).map(|it| json!(it)),
            "pools" => activity.pools.get(name).map(|it| json!(it)),
            "projects" => activity.projects.get(name).map(|it| json!(it)),
            "events" => activity.events.get(name).map(|it| json!(it)),
            _ => None,
        };
        let Some(value) = value else { return };
        flatten(format!("{table}.{name}"), &value, figures);
        match table {
            "workloads" | "events" => add_reasons(&format!("{table}.{name}."), figures),
            "jobs" => spell_out::<StepParts>(format!("jobs.{name}.step_parts_s"), figures),
            _ => {}
        }
    }
}

/// Figures by their dotted names.
type Named = BTreeMap<String, Option<f64>>;

/// A reason that never occurred has a count of 0.
fn add_reasons(prefix: &str, figures: &mut Named) {
    for reason in Reason::VARIANTS {
        figures.entry(format!("{prefix}reasons.{}", reason.name())).or_insert(Some(0.0));
    }
}

/// Replaces a table that is null as a whole by its figures, each of them null.
fn spell_out<Table: Default + Serialize>(name: String, figures: &mut Named) {
    if figures.remove(&name).is_some() {
        let mut members = Named::new();
        flatten(name, &json!(Table::default()), &mut members);
        figures.extend(members.into_keys().map(|name| (name, None)));
    }
}

fn flatten(name: String, value: &Value, figures: &mut Named) {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Layers;
    use crate::results::Unit;

    #[test]
    fn each_figure_is_found_alone_and_is_known_before_the_run() {
        // The names look like those of figures, and the job finishes no step.
        let text = "duration = '5s'\nnodes.n.cores = 4\npools.p_s.size = 1\nprojects.q = {}
            events.e = { drain = 'n', at = '1s', for = '1s' }
            workloads.reasons = { count = 1, pool = 'p_s', project = 'q', retry = {} }
            workloads.w.lifetime = '10s'\njobs.j_s = { workload = 'w', batch = 2, steps = 1 }";
        let scenario = Layers::from_text(text).unwrap().resolve().unwrap();
        let summary = scenario.simulate().unwrap();
        let figures = summary.figures();
        assert!(figures.keys().eq(&Summary::figure_names(&scenario.model)));
        for (name, value) in &figures {
            assert_eq!(summary.find(name), Some(*value), "{name}");
        }
        assert_eq!(summary.find("jobs.j_s.step_parts_s.tools"), Some(None));
        assert_eq!(summary.find("workloads.reasons.reasons.ttl"), Some(Some(0.0)));
        for unknown in ["", "seed", "workloads.v.makespan_s", "jobs.j_s.step_parts_s"] {
            assert_eq!(summary.find(unknown), None, "{unknown}");
        }
        for (name, unit) in [
            ("jobs.j_s.step_parts_s.tools", Unit::Seconds),
            ("jobs.j_s.sandbox_idle_share", Unit::Share),
            ("jobs.j_s.step_cost", Unit::Plain),
            ("pools.p_s.lost", Unit::Plain),
            ("length_s", Unit::Seconds),
            ("sandbox_hours", Unit::Plain),
            ("utilisation.busy_cpu_share", Unit::Share),
        ] {
            assert!(figures.contains_key(name) && Unit::of(name) == unit, "{name}");
        }
    }
}
