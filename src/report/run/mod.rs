//! The report of one run: the answer in words, then charts, then what was assumed.

mod activity;
mod bill;
mod bottleneck;
pub(super) mod capacity;
mod columns;
mod fleets;
mod goals;
mod latency;
mod outcomes;
mod over_time;
mod resources;
mod room;
mod steps;
#[cfg(test)]
mod tests;

use super::assumptions::Assumptions;
use super::chart::Chart;
use super::page::{self, Frame, Table};
use crate::error::printable;
use crate::results::{Results, Summary};
use crate::scenario::Scenario;
use crate::study::Diagnosis;
use crate::words;
use bottleneck::Bottleneck;
use fleets::Fleets;
use goals::Goals;
use steps::Steps;

#[derive(askama::Template)]
#[template(path = "run.html", config = "src/report/askama.toml")]
struct Report {
    frame: Frame,
    question: String,
    goals: Goals,
    /// What the report says of a job before anything else, if it leads with one.
    lead: Option<String>,
    steps: Option<Steps>,
    fleets: Option<Fleets>,
    bill: Option<Table>,
    activity: Vec<(&'static str, String)>,
    cautions: Vec<String>,
    headlines: Vec<(&'static str, String)>,
    bottleneck: Bottleneck,
    outcomes: Vec<String>,
    workloads: Option<Table>,
    parts: Vec<Part>,
    assumptions: Assumptions,
}

/// Some charts under one heading. A part with no chart is left out.
struct Part {
    heading: &'static str,
    charts: Vec<Chart>,
    table: Option<Table>,
}

/// Returns the text of `report.html`, which depends on the arguments alone and stays under 1 MB.
pub fn run(name: &str, scenario: &Scenario, results: &Results) -> String {
    let (model, summary) = (&scenario.model, &results.summary);
    let parts = [
        ("Jobs, events and supply", activity::charts(model, results), None),
        ("Over time", over_time::charts(results), None),
        ("Latency", latency::charts(results), None),
        (
            "Use against capacity",
            capacity::usage(model, results),
            capacity::groups(results.fullest_first(model)),
        ),
        ("Images and storage", resources::storage(model, results), None),
        ("Resident memory", resources::memory(model, results), None),
        ("Classes and crowded cores", resources::cores(results), None),
        ("Balance over nodes", capacity::balance(model, results), None),
    ];
    let parts = parts.map(|(heading, charts, table)| Part { heading, charts, table });
    let steps = Steps::new(scenario, summary);
    let of_job = steps.iter().flat_map(|steps| steps.headlines.clone());
    page::render(&Report {
        frame: frame(name, scenario, summary),
        question: page::question(&scenario.about),
        goals: Goals::new(summary),
        activity: crate::answer::activity(scenario, summary),
        cautions: cautions(scenario, summary),
        headlines: of_job.chain(headlines(summary)).take(6).collect(),
        lead: steps.as_ref().and_then(|steps| steps.lead.clone()),
        steps,
        fleets: Fleets::new(summary),
        bill: bill::table(scenario, summary),
        bottleneck: Bottleneck::new(model, results),
        outcomes: outcomes::sentences(results),
        workloads: outcomes::workloads(summary),
        parts: parts.into_iter().filter(|part| !part.charts.is_empty()).collect(),
        assumptions: Assumptions::new(scenario, summary.real.is_some()),
    })
}

/// Returns the run's warnings. The verdict names the cause of a missed goal, so the warning about
/// that keeps only the evidence.
fn cautions(scenario: &Scenario, summary: &Summary) -> Vec<String> {
    let diagnosis = Diagnosis::carried_by(summary);
    let shorten = |caution| match &diagnosis {
        Some(diagnosis) if caution == diagnosis.words() => diagnosis.evidence.clone(),
        _ => caution,
    };
    crate::answer::warnings(scenario, summary).into_iter().map(shorten).collect()
}

fn frame(name: &str, scenario: &Scenario, summary: &Summary) -> Frame {
    let cluster = crate::answer::cluster(scenario, summary);
    let (kind, trust) = match summary.world.as_str() {
        "sim" => (
            "Simulated run",
            "This is one seed of a simulation, not a measurement: another seed may give other \
             figures, and all of them rest on the assumptions above."
                .into(),
        ),
        world => (
            match crate::answer::simulated_service(world) {
                Some(_) => "Run on a simulated service",
                None => "Measured run",
            },
            format!(
                "This is one measurement in the world “{}” ({}): \
                 another run will give other figures.",
                page::name(world),
                printable(summary.real.as_ref().map_or("", |real| &real.host), 200)
            ),
        ),
    };
    Frame {
        kind,
        title: printable(name, 120),
        subtitle: [
            Some(format!("{} on {cluster}", words::seconds(summary.length_s))),
            summary.cost_words(&scenario.prices),
            crate::answer::warmup(summary),
        ]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join("; "),
        footer: format!("{trust} Seed {}, digest {}.", summary.seed, page::name(&summary.digest)),
    }
}

fn headlines(summary: &Summary) -> Vec<(&'static str, String)> {
    let all = &summary.all;
    let count = |count: u64| (count > 0).then(|| words::count(count));
    let figures = [
        ("sandboxes asked for", count(all.sandboxes.requested)),
        ("alive at the peak", count(all.sandboxes.peak_alive)),
        ("peak creates in 1 s", count(summary.creates_per_s.peak)),
        ("time to ready, median", all.time_to_ready_s.p50.map(words::seconds)),
        ("time to ready, p99", all.time_to_ready_s.p99.map(words::seconds)),
        ("rejected or failed", count(all.sandboxes.rejected + all.sandboxes.failed)),
        ("commands finished", count(all.exec_s.count)),
    ];
    figures.into_iter().filter_map(|(label, value)| Some((label, value?))).collect()
}
