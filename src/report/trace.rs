//! The report of `sim trace stats`: when sandboxes arrive, how many are alive, and for how long.

use super::chart::{Chart, Colour, Curve, Measure, Point, Scale, distribution};
use super::page::{self, Capped, Frame};
use crate::error::printable;
use crate::results::Tally;
use crate::trace::{Description, Overview};
use crate::words;

#[derive(askama::Template)]
#[template(path = "trace.html", config = "src/report/askama.toml")]
struct Report {
    frame: Frame,
    headlines: Vec<(&'static str, String)>,
    charts: Vec<Chart>,
    notes: Vec<String>,
    workloads: Capped<String>,
}

pub fn trace(name: &str, trace: &Description) -> String {
    let (stats, overview) = (&trace.stats, &trace.overview);
    let headlines = [
        ("sandboxes", Some(words::count(stats.sandboxes))),
        ("from first to last", Some(words::seconds(stats.span_s))),
        ("alive at the peak", Some(words::count(stats.peak_alive))),
        ("median life", overview.lives.spread().p50.map(words::seconds)),
        ("commands", (stats.commands > 0).then(|| words::count(stats.commands))),
        ("model turns", (stats.turns > 0).then(|| words::count(stats.turns))),
        ("rows left out", (stats.skipped_rows > 0).then(|| words::count(stats.skipped_rows))),
    ];
    let charts = [
        Some(arrivals(overview)),
        Some(alive(overview, stats.sandbox_seconds / stats.span_s)),
        lengths("Lifetimes", "sandboxes", &overview.lives),
        lengths("Commands", "commands", &overview.commands),
    ];
    page::render(&Report {
        frame: Frame {
            kind: "Trace",
            title: page::name(name),
            subtitle: format!("Read as {}", stats.trace_format),
            footer: match trace.assumptions.is_empty() {
                true => {
                    "These are the times that the trace observed. Nothing was simulated.".into()
                }
                false => {
                    "Some of these times are assumed, as the notes say. Nothing was simulated."
                        .into()
                }
            },
        },
        headlines: headlines
            .into_iter()
            .filter_map(|(label, value)| Some((label, value?)))
            .collect(),
        charts: charts.into_iter().flatten().collect(),
        notes: trace
            .assumptions
            .iter()
            .chain(&trace.notes)
            .map(|note| printable(note, 500))
            .collect(),
        workloads: Capped::new(trace.workloads.iter().map(|it| page::name(it)), 30, "workload", ""),
    })
}

fn arrivals(overview: &Overview) -> Chart {
    let counts: Vec<_> = overview.bins.iter().map(|bin| bin.arrivals).collect();
    let (most, width) =
        (counts.iter().max().copied().unwrap_or(0), words::seconds(overview.width.seconds()));
    over_time(overview, "Arrivals", "sandboxes asked for")
        .area(&format!("in each {width}"), Colour::BLUE, steps(overview, &counts))
        .reading(format!("The busiest {width} brought {}.", words::several(most, "sandbox")))
}

fn alive(overview: &Overview, mean: f64) -> Chart {
    let (least, most): (Vec<_>, Vec<_>) =
        overview.bins.iter().map(|it| (it.least_alive, it.most_alive)).unzip();
    let (width, (at, peak)) = (words::seconds(overview.width.seconds()), overview.peak);
    let chart = over_time(overview, "Concurrency", "sandboxes alive")
        .area(&format!("most in each {width}"), Colour::SKY, steps(overview, &most))
        .area("fewest", Colour::BLUE, steps(overview, &least));
    match peak {
        0 => chart.reading("No life has any length.".into()),
        _ => chart.level("mean", Colour::INK, mean).reading(format!(
            "The peak was {} alive, at {}, and the mean {}.",
            words::count(peak),
            words::seconds(at.seconds()),
            words::number(mean)
        )),
    }
}

fn lengths(title: &str, name: &str, tally: &Tally) -> Option<Chart> {
    let spread = tally.spread();
    let [p50, p99, max] =
        [spread.p50?, spread.p99?, spread.max.filter(|&max| max > 0.0)?].map(words::seconds);
    let chart = distribution(title, ("length", Measure::Seconds), &[Curve { name, tally }], &[]);
    Some(chart.reading(format!("Half took up to {p50}, 99% up to {p99}, and the longest {max}.")))
}

fn over_time(overview: &Overview, title: &str, y: &'static str) -> Chart {
    let end = overview.width.seconds() * overview.bins.len() as f64;
    Chart::new(
        title,
        ("time", Scale::UpTo(Measure::Seconds, end)),
        (y, Scale::Linear(Measure::Number)),
    )
}

/// Returns a line that is level across each column.
fn steps(overview: &Overview, values: &[u64]) -> Vec<Point> {
    let step = |(at, &value): (usize, &u64)| {
        [at, at + 1].map(|x| (x as f64 * overview.width.seconds(), value as f64))
    };
    values.iter().enumerate().flat_map(step).collect()
}
