//! `summary.json`: the figures of one run.

use std::collections::{BTreeMap, BTreeSet};

use sandtable_model::lifecycle::Reason;
use sandtable_model::scenario::Scenario;
use sandtable_model::units::Time;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use strum::VariantArray;

use crate::activity::{Activity, ActivityRecorder, StepParts};
use crate::bill::{self, Bill, Consumption, Cost};
use crate::goals::Verdict;
use crate::phases::PhaseRecorder;
use crate::prices::Prices;
use crate::readiness::Parts;
use crate::resources::{Memory, Storage};
use crate::tally::{Spread, Tally};
use crate::utilisation::Utilisation;
use crate::workload::{WorkloadStats, WorkloadSummary};

/// The figures of one run. Each has a dotted name, the same as in `summary.json` and in `[goals]`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub format: u32,
    pub world: String,
    pub seed: u64,
    pub digest: String,
    #[serde(flatten)]
    pub all: WorkloadSummary,
    /// This is `makespan_s`, or the end of the last training if that is later.
    #[serde(default)]
    pub length_s: f64,
    #[serde(default)]
    pub sandbox_hours: f64,
    #[serde(default)]
    pub utilisation: Utilisation,
    pub time_to_ready_parts_s: Option<Parts>,
    pub exec_slowdown: Spread,
    pub time_to_first_result_s: Spread,
    pub stop_s: Spread,
    pub placement: Placement,
    pub creates_per_s: CreateRate,
    pub cpu: Cpu,
    pub nodes: Nodes,
    pub memory: Memory,
    pub storage: Storage,
    #[serde(default)]
    pub cost: Cost,
    pub workloads: BTreeMap<String, WorkloadSummary>,
    #[serde(flatten)]
    pub activity: Activity,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warmup: Option<Warmup>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub real: Option<Real>,
    pub goals: Vec<Verdict>,
    pub goals_met: Option<bool>,
    #[serde(default)]
    pub warnings: Vec<Warning>,
    pub percentiles: Percentiles,
}

/// The start of the run that the figures leave out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Warmup {
    pub length_s: f64,
    /// How many sandboxes arrived in it, and how many of those were rejected or failed.
    pub requested: u64,
    pub lost: u64,
}

/// Something that makes the figures less sound than they look.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Warning {
    /// The kind is a fixed word for programs to match. A later release may add kinds.
    pub kind: String,
    pub message: String,
}

/// The figures that only a real run has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Real {
    /// How late the coordinator was for its timers.
    pub lag_s: Spread,
    /// The share of the CPUs' working time that a hypervisor gave to other guests.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stolen_share: Option<f64>,
    /// Why the run was cut short, if it was.
    pub cut_short: Option<Reason>,
    pub host: String,
    /// Has an entry for each host of a hosts file.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub hosts: BTreeMap<String, HostFigures>,
}

/// Two latencies in enough detail to draw them. A list is empty if its count is 0.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Percentiles {
    /// The percentiles that the lists give, from 0 to 100.
    pub at: Vec<f64>,
    pub time_to_ready_s: Vec<f64>,
    pub exec_s: Vec<f64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    pub refusals: u64,
    pub imbalance: Option<f64>,
    /// This figure exists only if the scenario has events.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unanswered: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CreateRate {
    pub peak: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cpu {
    /// A service does not say what CPU work it does.
    pub core_seconds: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Nodes {
    pub peak_sandboxes: u64,
    pub peak_creates: u64,
}

impl Percentiles {
    pub fn of(time_to_ready: &Tally, exec: &Tally) -> Self {
        let tail = [85.0, 90.0, 93.0, 95.0, 97.0, 98.0, 99.0, 99.5, 99.9, 99.99];
        let at: Vec<f64> = (0..9).map(|tenth| f64::from(tenth * 10)).chain(tail).collect();
        let of = |tally: &Tally| tally.quantiles(at.iter().map(|percent| percent / 100.0));
        Self { time_to_ready_s: of(time_to_ready), exec_s: of(exec), at }
    }
}

/// The figures of the sandboxes that were placed on one host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostFigures {
    /// The processor, kernel and runtime.
    pub host: String,
    pub nodes: Vec<String>,
    pub lost_nodes: Vec<String>,
    pub sandboxes: u64,
    pub failed: u64,
    pub time_to_ready_s: Spread,
    pub exec_s: Spread,
}

impl Summary {
    /// The version of `summary.json`.
    pub const FORMAT: u32 = 1;

    /// Returns the figure with this name, such as `time_to_ready_s.p99`, unless it is null or
    /// unknown. A reason that never occurred is 0.
    pub fn figure(&self, name: &str) -> Option<f64> {
        self.find(name).flatten()
    }

    /// Returns a hash over every sandbox's node, times and outcome.
    pub fn digest(&self) -> &str {
        &self.digest
    }

    /// Returns whether every goal was met, if the scenario has any.
    pub fn goals_met(&self) -> Option<bool> {
        self.goals_met
    }

    /// Returns a sentence for each thing that makes the figures less sound than they look.
    pub fn warnings(&self) -> impl Iterator<Item = &str> {
        self.warnings.iter().map(|warning| warning.message.as_str())
    }

    /// Returns the text of `summary.json`.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("every key of a summary is text") + "\n"
    }

    /// Says what the run cost, as a clause.
    #[doc(hidden)]
    pub fn cost_words(&self, prices: &Prices) -> Option<String> {
        let is_elastic = self.activity.strain.scaling.is_some() && self.length_s > 0.0;
        self.cost.words(prices, is_elastic.then_some(self.length_s))
    }

    /// Returns why a real run ended before its work did, if it did.
    pub fn cut_short(&self) -> Option<Reason> {
        self.real.as_ref()?.cut_short
    }

    /// Returns the figure with this name if the summary has it, null or not. The time that this
    /// takes does not grow with the number of workloads, pools and so on.
    pub fn find(&self, name: &str) -> Option<Option<f64>> {
        let (mut figures, (table, rest)) = (Named::new(), name.split_once('.').unwrap_or_default());
        // The name of a workload may hold dots, and a figure's own name has one at most.
        for (at, _) in rest.rmatch_indices('.').take(2) {
            self.add_figures_of(table, &rest[..at], &mut figures);
        }
        figures.remove(name).or_else(|| self.figures_of_run().remove(name))
    }

    /// Returns every figure by its name. A null figure is `None`.
    pub fn figures(&self) -> Named {
        let (mut figures, activity) = (self.figures_of_run(), &self.activity);
        let tables: [(&str, Vec<&String>); 8] = [
            ("workloads", self.workloads.keys().collect()),
            ("jobs", activity.jobs.keys().collect()),
            ("inference", activity.inference.keys().collect()),
            ("phases", activity.phases.keys().collect()),
            ("pools", activity.pools.keys().collect()),
            ("projects", activity.projects.keys().collect()),
            ("break_even", activity.break_even.keys().collect()),
            ("events", activity.events.keys().collect()),
        ];
        for (table, names) in tables {
            names.into_iter().for_each(|name| self.add_figures_of(table, name, &mut figures));
        }
        figures
    }

    /// Returns the names of the figures that a run of `scenario` has.
    pub fn figure_names(scenario: &Scenario, prices: &Prices) -> BTreeSet<String> {
        Self::blank(scenario, prices).figures().into_keys().collect()
    }

    /// Returns a summary that has the figures of a run of `scenario`, with no meaningful values.
    pub fn blank(scenario: &Scenario, prices: &Prices) -> Self {
        let nothing = Consumption::default();
        let bill = Bill { prices, scenario, from: &nothing, to: &nothing };
        let cost_of = |workload| bill.of_job(workload, |_| (0.0, 0.0));
        let workloads =
            scenario.workloads.iter().map(|w| (w.name.clone(), WorkloadSummary::default()));
        let activity = ActivityRecorder::new(scenario, Time::ZERO)
            .map(|recorder| recorder.figures(Time::ZERO, cost_of, prices.is_itemised()))
            .unwrap_or_default();
        let phases = PhaseRecorder::new(scenario, Time::ZERO).map(|recorder| recorder.figures());
        let break_even = bill::break_even(prices, &WorkloadStats::default(), 0.0);
        let activity = Activity { phases: phases.unwrap_or_default(), break_even, ..activity };
        let placement = Placement {
            unanswered: (!scenario.incidents.is_empty()).then_some(0),
            ..Placement::default()
        };
        let mut cost = bill.cost();
        cost.items.cloud = scenario.cloud_of_nodes().map(|_| 0.0);
        let time_to_ready_parts_s =
            scenario.has_swap().then(|| Parts { swap: Some(0.0), ..Parts::default() });
        Self {
            workloads: workloads.collect(),
            activity,
            placement,
            cost,
            time_to_ready_parts_s,
            ..Self::default()
        }
    }

    /// Returns the figures that belong to no workload, job, pool, project or event.
    fn figures_of_run(&self) -> Named {
        let Activity { waste, retries, forks, pauses, cloud, hosted, .. } = &self.activity;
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
                strain: self.activity.strain.clone(),
                hosted: hosted.clone(),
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
            "inference" => activity.inference.get(name).map(|it| json!(it)),
            "phases" => activity.phases.get(name).map(|it| json!(it)),
            "pools" => activity.pools.get(name).map(|it| json!(it)),
            "projects" => activity.projects.get(name).map(|it| json!(it)),
            "break_even" => activity.break_even.get(name).map(|it| json!(it)),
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

/// Adds a count of 0 for each reason that never occurred.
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
