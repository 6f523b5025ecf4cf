//! The table of figures against the summary of a run that has every feature on.

use std::collections::BTreeSet;

use sandtable::Summary;
use sandtable_metrics::{Figure, Spread};
use serde_json::{Value, json};

use crate::program::simulate;

const EVERY_FEATURE: &str = "
duration = '60s'
warmup = '1s'
nodes.own = { cores = 8, price = '1/h' }
nodes.rented = { cores = 8, price = '2/h' }
cloud.nodes = 'rented'
pools.warm.size = 1
projects.team = {}
events.outage = { drain = 'own', at = '2s', for = '1s' }
workloads.pooled = { count = 1, start = '2s', pool = 'warm', project = 'team', retry = {} }
workloads.forked = { count = 1, steps = 2, exec.cpu = '1s', fork = { after = 1, children = 1 } }
workloads.paused = { count = 1, lifetime = '5s', pause_idle.after = '1s', cloud = true }
workloads.rollouts.lifetime = '2s'
jobs.grpo = { workload = 'rollouts', batch = 2, steps = 3 }
";

#[test]
fn every_number_of_a_summary_has_a_row_and_every_row_names_a_number() {
    let mut stored = json!(simulate(EVERY_FEATURE, &[]));
    let spread = Spread::default();
    let host = json!({
        "host": "", "nodes": [], "lost_nodes": [], "sandboxes": 0, "failed": 0,
        "time_to_ready_s": spread, "exec_s": spread,
    });
    stored["real"] = json!({
        "lag_s": spread, "stolen_share": 0, "cut_short": "interrupted", "host": "",
        "hosts": { "one.example": host },
    });
    let summary: Summary = serde_json::from_value(stored).unwrap();
    let (figures, mut numbers) = (summary.figures(), Vec::new());
    collect_numbers("", &json!(summary), &mut numbers);
    numbers.retain(|name| !figures.contains_key(name));
    assert_eq!(numbers, ["format", "seed"], "only these numbers are no figures");

    let pattern = |name: &String| Figure::pattern_of(name).map(|it| it.0).ok_or(name.clone());
    let used: BTreeSet<_> = figures.keys().map(pattern).collect::<Result<_, _>>().unwrap();
    let unused: Vec<_> = Figure::patterns().filter(|pattern| !used.contains(pattern)).collect();
    assert!(unused.is_empty(), "no summary has {unused:?}");
}

/// Collects the dotted name of each number that is not in a list.
fn collect_numbers(name: &str, value: &Value, names: &mut Vec<String>) {
    for (key, member) in value.as_object().into_iter().flatten() {
        collect_numbers(&format!("{name}.{key}"), member, names);
    }
    names.extend(value.is_number().then(|| name[1..].into()));
}
