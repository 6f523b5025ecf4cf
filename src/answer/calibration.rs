//! What a scenario's costs rest on: the range and the error of their calibration, or assumptions.

use super::simulated_service;
use crate::error::printable;
use crate::extremes::Extremes;
use crate::results::Summary;
use crate::scenario::{ModelError, Scenario, Setting, dotted};
use crate::words;

/// Returns the largest error that was measured for any backend in use.
pub fn model_error(scenario: &Scenario) -> Option<ModelError> {
    let ranges =
        scenario.model.all_workloads().map(|it| &scenario.calibrations[it.backend.index()]);
    ranges.flatten().filter_map(|range| range.error).reduce(ModelError::max)
}

/// Describes an error as a clause.
pub fn shortfalls(ModelError { ready, exec, makespan }: ModelError) -> String {
    let [ready, exec, makespan] = [ready, exec, makespan].map(words::percent);
    format!(
        "real times to ready were up to {ready} longer than simulated, commands {exec}, and a whole run {makespan}"
    )
}

/// Says which backends in use have no measured error, and where their costs come from.
pub fn unmeasured(scenario: &Scenario) -> Option<String> {
    let (model, sections) = (&scenario.model, scenario.settings());
    let used = model.all_workloads().map(|it| it.backend.index());
    let lacking =
        used.filter(|at| scenario.calibrations[*at].as_ref().is_none_or(|it| it.error.is_none()));
    let describe = |at: usize| {
        let heading = dotted(&["backends", &model.backends[at].name]);
        let name = printable(&model.backends[at].name, 60);
        let own = sections.iter().filter(|it| it.heading == heading).flat_map(|it| &it.settings);
        let costs: Vec<_> =
            own.filter(|it| ["create", "exec", "stop", "restore"].contains(&&*it.key)).collect();
        let is_known = |it: &&&Setting| {
            let label = it.label.as_deref().unwrap_or_default().to_lowercase();
            label.starts_with("measured") || label.starts_with("published")
        };
        match costs.iter().filter(is_known).count() {
            _ if costs.is_empty() => {
                "Creates, commands and stops are assumed to cost nothing".into()
            }
            0 => format!("The costs of `{name}` are only assumed"),
            known if known < costs.len() => format!("Some costs of `{name}` are only assumed"),
            _ => format!("The costs of `{name}` were not checked against real runs"),
        }
    };
    let lacking = std::collections::BTreeSet::from_iter(lacking);
    let clauses: indexmap::IndexSet<String> = lacking.into_iter().take(4).map(describe).collect();
    (!clauses.is_empty()).then(|| {
        let clauses = Vec::from_iter(clauses).join(". ");
        format!("{clauses}, so the model’s error here is unknown. `sim calibrate` measures costs and error.")
    })
}

/// Returns the warnings about going beyond a calibration's range.
pub fn beyond_calibration(scenario: &Scenario, summary: &Summary) -> Vec<String> {
    let model = &scenario.model;
    let mut beyond = std::collections::BTreeSet::new();
    let mut unlike_groups = std::collections::BTreeMap::new();
    for workload in &model.workloads {
        let Some(range) = &scenario.calibrations[workload.backend.index()] else { continue };
        let mut groups = model.nodes.iter().filter(|it| it.runs(workload.backend) && !it.is_hosted);
        let unlike = *unlike_groups.entry(workload.backend).or_insert_with(|| {
            groups.find(|group| range.cores.is_some() && group.cores != range.cores)
        });
        let memory = Extremes::of(workload).memory;
        let (creates, alive) = (summary.nodes.peak_creates, summary.nodes.peak_sandboxes);
        let [count, size] = [|n| words::count(n), |n| words::bytes(n as f64)];
        let excesses = [
            (creates > range.creates_at_once).then(|| {
                ("creates at once on a node", count(creates), count(range.creates_at_once))
            }),
            (alive > range.alive)
                .then(|| ("sandboxes alive on a node", count(alive), count(range.alive))),
            range
                .memory
                .filter(|most| memory > *most)
                .map(|most| ("of memory for a sandbox", size(memory.0), size(most.0))),
            unlike.zip(range.cores).map(|(group, cores)| {
                (
                    "as a node’s cores",
                    group.cores.map_or("unlimited".into(), |n| count(n.into())),
                    count(cores.into()),
                )
            }),
        ];
        beyond.extend(
            excesses
                .into_iter()
                .flatten()
                .map(|(what, here, measured)| format!("{here} {what}, against {measured}")),
        );
    }
    let beyond: Vec<_> = beyond.into_iter().take(4).collect();
    let caution = format!(
        "This run goes beyond the range that its calibration measured: {}.",
        beyond.join("; ")
    );
    let mut used = model.workloads.iter().flat_map(|it| &scenario.calibrations[it.backend.index()]);
    let simulated = used.any(|range| simulated_service(&range.world).is_some());
    let simulated =
        simulated.then(|| "The costs were calibrated on a service that is simulated.".into());
    simulated.into_iter().chain((!beyond.is_empty()).then_some(caution)).collect()
}
