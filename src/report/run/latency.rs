//! The distribution of each latency, with the goals that bound it.

use crate::error::printable;
use crate::report::chart::{Bound, Chart, Curve, Measure, distribution};
use crate::results::{Results, Summary, Tally};
use crate::words;

pub fn charts(results: &Results) -> Vec<Chart> {
    let summary = &results.summary;
    let latencies = [
        ("time_to_ready_s", "Time to ready", "sandbox", &results.time_to_ready),
        (
            "time_to_first_result_s",
            "Time to the first result",
            "sandbox",
            &results.time_to_first_result,
        ),
        ("exec_s", "Time that a command takes", "command", &results.exec),
        ("exec_slowdown", "Slowdown of commands", "command", &results.exec_slowdown),
    ];
    let chart = |(figure, title, noun, tally): (&str, &str, &str, &Tally)| {
        let (y, ideal) = match figure {
            "exec_slowdown" => (("slowdown", Measure::Ratio), 1.0),
            _ => (("time", Measure::Seconds), 0.0),
        };
        let spread = tally.spread();
        // If every value is ideal, the report says so in words and needs no flat line.
        if tally.quantiles([0.0, 1.0]).iter().all(|value| *value == ideal) {
            return None;
        }
        let [p50, p90, p99, max] =
            [spread.p50?, spread.p90?, spread.p99?, spread.max?].map(|value| y.1.words(value));
        let mut reading = format!(
            "Half were within {p50}, 90% within {p90} and 99% within {p99}; the worst was {max}."
        );
        let unready =
            summary.all.sandboxes.requested - tally.count().min(summary.all.sandboxes.requested);
        if figure == "time_to_ready_s" && unready > 0 {
            reading += &format!(" Leaves out {} that never became ready.", words::count(unready));
        }
        let curve = Curve { name: &words::several(spread.count, noun), tally };
        Some(distribution(title, y, &[curve], &bounds(figure, summary)).reading(reading))
    };
    latencies.into_iter().filter_map(chart).collect()
}

/// Returns the goals on percentiles of the whole run's `figure`.
fn bounds(figure: &str, summary: &Summary) -> Vec<Bound> {
    let statistics = [("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("max", 1.0)];
    let bound = |(statistic, share)| {
        let name = format!("{figure}.{statistic}");
        let verdict = summary.goals.iter().find(|verdict| verdict.goal.figure == name)?;
        let name = format!("goal: {statistic} {}", printable(&verdict.goal.asks(), 40));
        Some(Bound { name, share, value: verdict.goal.bound })
    };
    statistics.into_iter().filter_map(bound).collect()
}
