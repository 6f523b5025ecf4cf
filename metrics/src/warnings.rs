//! Warns of whatever makes a run's figures less sound than they look.

use sandtable_model::lifecycle::State;
use sandtable_model::scenario::Scenario;

use crate::results::Results;
use crate::summary::Warning;
use crate::timeline::Row;
use crate::words;

type Length = fn(&Row) -> f64;

/// A percentile is sound once this many samples lie beyond it.
const SAMPLES_BEYOND: u64 = 10;

pub(super) fn of(results: &Results, scenario: &Scenario, stuck: Option<String>) -> Vec<Warning> {
    let found = [
        ("stuck", stuck),
        ("assumed", assumed(scenario)),
        ("warmup", warmup(results)),
        ("queue_growing", queue_growing(results)),
        ("expired", expired(results)),
        ("never_ready", never_ready(results)),
        ("abandoned_commands", abandoned_commands(results)),
        ("few_samples", few_samples(results)),
    ];
    let warning =
        |(kind, message): (&str, _)| Some(Warning { kind: kind.into(), message: message? });
    found.into_iter().filter_map(warning).collect()
}

/// Says which figures the scenario's traces lack, and what stood in for them.
fn assumed(scenario: &Scenario) -> Option<String> {
    let mut sentences = Vec::new();
    for sentence in
        scenario.workloads.iter().filter_map(|it| it.recording()).flat_map(|it| &it.assumptions)
    {
        sentences.extend(Some(sentence.as_str()).filter(|it| !sentences.contains(it)));
    }
    (!sentences.is_empty()).then(|| sentences.join(" "))
}

fn warmup(results: &Results) -> Option<String> {
    let warmup = results.summary.warmup?;
    if results.summary.all.sandboxes.requested == 0 {
        return Some(
            "No sandbox arrived after the warm-up, so there is none in the figures.".into(),
        );
    }
    (warmup.lost > 0).then(|| {
        let lost = words::several(warmup.lost, "sandbox");
        format!("The figures leave out {lost} of the warm-up that ended rejected or failed.")
    })
}

/// Warns of a queue that grew for as long as sandboxes arrived. Any queue drains after that.
fn queue_growing(results: &Results) -> Option<String> {
    let warm_at = results.summary.warmup.map_or(0.0, |warmup| warmup.length_s);
    let rows = &results.timeline.rows;
    let rows =
        &rows[rows.iter().position(|row| row.start.seconds() >= warm_at && row.arrivals > 0)?..];
    let (arrivals, mut so_far) = (rows.iter().map(|row| row.arrivals).sum::<u64>(), 0);
    // A few stragglers, long after the rest, would hide how the load ended.
    let last = rows.iter().position(|row| {
        so_far += row.arrivals;
        so_far as f64 >= 0.99 * arrivals as f64
    })?;
    let (earlier, last_quarter) = rows[..=last].split_at((last + 1) * 3 / 4);
    // A stable queue wanders too, but stays far below the number that passed through it.
    let least = (arrivals as f64 * 0.005).max(10.0);
    let to_start = |row: &Row| row.sandboxes(State::Queued) + row.sandboxes(State::Admitted);
    let for_a_core = |row: &Row| row.runnable_threads() - row.busy_cores();
    let lines: [(&str, Length); 2] =
        [("sandboxes waited to start", to_start), ("threads waited for a core", for_a_core)];
    lines.into_iter().find_map(|(what, length)| {
        let (end, before) =
            (length(last_quarter.last()?), earlier.iter().map(length).reduce(f64::max)?);
        (end >= least && end > 1.15 * before).then(|| {
            format!(
                "The queue was still growing as the arrivals ended: {} {what}. The cluster \
                 does not keep up with this load, so the latencies would rise if it lasted longer.",
                words::number(end.round())
            )
        })
    })
}

fn expired(results: &Results) -> Option<String> {
    let count = crate::verdicts::expired_unnoticed(&results.summary);
    (count > 0).then(|| {
        format!(
            "{} ({}) expired, and no goal counts that against the cluster. One on \
             sandboxes.not_completed_share would.",
            words::several(count, "sandbox"),
            words::percent(count as f64 / results.summary.all.sandboxes.requested as f64)
        )
    })
}

fn never_ready(results: &Results) -> Option<String> {
    let all = &results.summary.all;
    let left_out = all.sandboxes.requested - all.time_to_ready_s.count;
    (left_out > 0).then(|| {
        format!(
            "The time to ready leaves out {} ({}) that never became \
             ready, and so looks better than it was.",
            words::several(left_out, "sandbox"),
            words::percent(left_out as f64 / all.sandboxes.requested as f64)
        )
    })
}

/// Warns if over one command in a thousand never finished. Fewer would hardly move the p99.
fn abandoned_commands(results: &Results) -> Option<String> {
    let issued = results.abandoned + results.summary.all.exec_s.count;
    (results.abandoned * 1000 > issued).then(|| {
        format!(
            "The time of commands leaves out {} ({}) that never finished, \
             and so may look better than it was.",
            words::count(results.abandoned),
            words::percent(results.abandoned as f64 / issued as f64)
        )
    })
}

/// Warns of too few samples for the two p99 that reports lead with, or for a goal's percentile.
fn few_samples(results: &Results) -> Option<String> {
    let summary = &results.summary;
    let mut names = vec!["time_to_ready_s.p99", "exec_s.p99"];
    names.extend(summary.goals.iter().map(|verdict| verdict.goal.figure.as_str()));
    let mut thin = Vec::new();
    for name in names {
        if thin.len() == 4 {
            break;
        }
        let Some((table, percent)) = name.rsplit_once(".p") else { continue };
        let Ok(percent @ ..100) = percent.parse::<u64>() else { continue };
        let figure = |key| summary.figure(&format!("{table}.{key}"));
        let count = figure("count").unwrap_or_default() as u64;
        let said = format!("{name} on {}", words::count(count));
        // Samples that are all the same have no tail to miss.
        if figure("mean") != figure("max")
            && count * (100 - percent) < SAMPLES_BEYOND * 100
            && !thin.contains(&said)
        {
            thin.push(said);
        }
    }
    (!thin.is_empty()).then(|| {
        format!(
            "Some percentiles rest on too few samples, with under \
             {SAMPLES_BEYOND} beyond them: {}.",
            thin.join(", ")
        )
    })
}
