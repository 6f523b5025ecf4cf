//! A run's summary for a person to read at a glance.

use std::path::Path;
use std::time::Duration;

use crate::results::{Results, Spread, Summary};
use crate::scenario::Scenario;
use crate::{answer, folder, words};

/// `took` is the time that a simulation took.
pub fn run(
    name: &str,
    scenario: &Scenario,
    results: &Results,
    took: Option<Duration>,
    out: &Path,
) -> String {
    let (summary, all) = (&results.summary, &results.summary.all);
    let cluster = answer::cluster(scenario, summary);
    let how = took.map_or(format!("measured on {}", summary.world), |took| {
        format!("simulated in {}", words::seconds(took.as_secs_f64()))
    });
    let span = words::seconds(summary.length_s);
    let mut lines =
        vec![format!("{name}: {span} on {cluster}, seed {}, {how}", summary.seed), String::new()];

    let peak = format!(
        "{} alive, {} on one node, {} in one second",
        words::count(all.sandboxes.peak_alive),
        words::count(summary.nodes.peak_sandboxes),
        words::several(summary.creates_per_s.peak, "create"),
    );
    let slowed = latency(summary.exec_slowdown, |ratio| format!("{ratio:.2}×"));
    let facts = [
        ("warm-up", answer::warmup(summary)),
        (
            "sandboxes",
            Some(format!(
                "{}: {}",
                words::count(all.sandboxes.requested),
                answer::outcomes(summary)
            )),
        ),
        ("at the peak", Some(peak)),
        ("in all", answer::usage(summary)),
        ("time to ready", latency(all.time_to_ready_s, words::seconds)),
        ("  on average", answer::time_to_ready_parts(results, 1.0)),
        ("  slowest 1%", answer::time_to_ready_parts(results, 0.01)),
        ("commands", (all.exec_s.count > 0).then(|| words::count(all.exec_s.count))),
        ("  took", latency(all.exec_s, words::seconds)),
        ("  slowed", slowed),
        (
            "storage",
            (summary.storage.written_bytes > 0).then(|| {
                let [fetched, written] =
                    [summary.storage.fetched_bytes, summary.storage.written_bytes]
                        .map(|bytes| words::bytes(bytes as f64));
                format!("{fetched} from the store, {written} written")
            }),
        ),
        (
            "memory",
            (summary.memory.peak_bytes > 0).then(|| {
                format!("{} resident at the peak", words::bytes(summary.memory.peak_bytes as f64))
            }),
        ),
        ("cost", summary.cost_words(&scenario.prices)),
    ];
    let jobs = answer::jobs(scenario, summary).into_iter().flat_map(|job| {
        [
            ("job", Some(format!("{}: {}", job.name, job.idle))),
            ("  steps", Some(job.step)),
            ("  on average", job.parts),
            ("  each cost", job.cost),
            ("  rollouts", Some(job.rollouts)),
            ("  staleness", job.staleness),
            ("  dropped", job.waste),
            ("  GPUs", job.gpus),
        ]
    });
    let jobs = jobs.chain(answer::fleets(summary).into_iter().flat_map(|fleet| {
        [
            ("inference", Some(format!("{}: {}", fleet.name, fleet.idle))),
            ("  because of", fleet.causes),
            ("  turns", Some(fleet.turns)),
        ]
    }));
    let facts: Vec<_> = match answer::leads_with_jobs(summary) {
        true => jobs.chain(facts).collect(),
        false => facts.into_iter().chain(jobs).collect(),
    };
    lines.extend(
        facts.into_iter().filter_map(|(label, text)| Some(format!("  {label:<15}{}", text?))),
    );
    let activity = answer::activity(scenario, summary).into_iter();
    lines.extend(activity.map(|(label, text)| format!("  {:<15}{text}", label.to_lowercase())));
    lines.extend(hosts(summary));

    lines.extend(
        answer::warnings(scenario, summary)
            .into_iter()
            .flat_map(|caution| [String::new(), caution]),
    );
    if let Some(headline) = answer::headline(summary) {
        lines.extend([String::new(), headline]);
        lines.extend(summary.goals.iter().map(|verdict| {
            let (outcome, figure) =
                (if verdict.met { "met" } else { "MISSED" }, &verdict.goal.figure);
            format!("  {outcome:<8}{figure} {}: {}", verdict.goal.asks(), answer::value(verdict))
        }));
    }
    lines.extend([String::new(), format!("Report: {}", out.join(folder::REPORT).display())]);
    super::text(&lines)
}

/// A line for each host of a hosts file.
fn hosts(summary: &Summary) -> impl Iterator<Item = String> {
    summary.real.iter().flat_map(|real| &real.hosts).map(|(name, host)| {
        let median =
            |what, spread: Spread| Some(format!("{what} p50 {}", words::seconds(spread.p50?)));
        let parts = [
            Some(format!("{} placed", words::count(host.sandboxes))),
            (host.failed > 0).then(|| format!("{} failed", words::count(host.failed))),
            median("time to ready", host.time_to_ready_s),
            median("command", host.exec_s),
            (!host.lost_nodes.is_empty()).then(|| format!("LOST {}", host.lost_nodes.join(" "))),
        ];
        let parts: Vec<_> = parts.into_iter().flatten().collect();
        format!("  {:<14} {}", format!("on {name}"), parts.join(", "))
    })
}

fn latency(spread: Spread, word: fn(f64) -> String) -> Option<String> {
    let [p50, p90, p99, max] = [spread.p50?, spread.p90?, spread.p99?, spread.max?].map(word);
    Some(format!("p50 {p50}, p90 {p90}, p99 {p99}, max {max}"))
}
