//! Charts of storage, resident memory and crowded cores. A mechanism that was not used has none.

use sandtable_model::facts::NodeGauge;
use sandtable_model::lifecycle::Reason;
use sandtable_model::scenario::Scenario;
use sandtable_model::units::Bytes;

use super::capacity::{total, with_the_cloud};
use super::columns::{Columns, top};
use crate::report::chart::{Chart, Colour, Measure, Point};
use crate::results::{Results, Row, Traffic};
use crate::words;

pub fn storage(model: &Scenario, results: &Results) -> Vec<Chart> {
    use Traffic::*;
    let Some(columns) = Columns::new(&results.timeline, 0.0) else { return Vec::new() };
    let written = [
        (FromStore, "from the store"),
        (FromPeers, "from peers"),
        (Unpacked, "unpacked"),
        (OwnWrites, "sandboxes’ own writes"),
        (Swapped, "swapped out"),
        (Copied, "copied for children"),
    ];
    let waiting = results.timeline.has(NodeGauge::Waiting).then(|| {
        let points = columns.means(|row| row.gauge(NodeGauge::Waiting));
        let reading = format!(
            "Creates, commands and stops that waited for bytes: at most {} at once, on average \
             over a column.",
            words::number(top(&points))
        );
        let chart = columns.chart("Waiting for storage", "sandboxes", Measure::Number);
        chart.area("waiting", Colour::ORANGE, points).reading(reading)
    });
    let cached = stack(
        &columns,
        "Layers in the nodes’ caches",
        &[(NodeGauge::Cached, "cached", Colour::SKY)],
        total(model, |group| group.storage.cache.map(size)),
        model,
    );
    let charts = [
        so_far(&columns, results, "Written to the nodes’ disks", &written),
        waiting,
        cached,
        so_far(
            &columns,
            results,
            "What the caches could not hold",
            &[(Evicted, "evicted"), (NotKept, "fetched and not kept")],
        ),
        so_far(&columns, results, "Packed into new layers", &[(Uploaded, "uploaded")]),
    ];
    charts.into_iter().flatten().collect()
}

pub fn memory(model: &Scenario, results: &Results) -> Vec<Chart> {
    let Some(columns) = Columns::new(&results.timeline, 0.0) else { return Vec::new() };
    let parts = [
        (NodeGauge::InUse, "in use", Colour::BLUE),
        (NodeGauge::Freed, "freed, but kept by the guest", Colour::PINK),
        (NodeGauge::GuestPages, "guests’ page caches", Colour::ORANGE),
        (NodeGauge::SharedPages, "hosts’ page caches", Colour::GREEN),
    ];
    let killed = results.summary.all.reasons.get(&Reason::OutOfMemory).map(|count| {
        let lost = columns.steps(|rows| rows.iter().map(|row| row.lost as f64).sum());
        (columns.chart("Kills", "sandboxes", Measure::Number).area(
            "rejected or failed",
            Colour::RED,
            lost,
        ))
        .reading(format!("For lack of memory, nodes killed {}.", words::several(*count, "sandbox")))
    });
    let charts = [
        stack(
            &columns,
            "Resident memory",
            &parts,
            total(model, |group| group.memory.map(size)),
            model,
        ),
        so_far(&columns, results, "Cold memory given back", &[(Traffic::Reclaimed, "reclaimed")]),
        killed,
    ];
    charts.into_iter().flatten().collect()
}

pub fn cores(results: &Results) -> Vec<Chart> {
    let Some(columns) = Columns::new(&results.timeline, 0.0) else { return Vec::new() };
    let classes = results.timeline.has(NodeGauge::BestEffort).then(|| {
        let normal = columns.means(|row| row.busy_cores() - row.gauge(NodeGauge::BestEffort));
        (columns.chart("Busy cores by class", "cores", Measure::Number))
            .area("best-effort", Colour::GREY, columns.means(Row::busy_cores))
            .area("normal", Colour::BLUE, normal)
            .line("threads that want a core", Colour::RED, columns.means(Row::runnable_threads))
            .reading("Best-effort work gets only what normal work leaves.".into())
    });
    let speed = results.timeline.has(NodeGauge::Crowded).then(|| {
        let speed = |rows: &[Row]| {
            let sum = |of: fn(&Row) -> f64| rows.iter().map(of).sum::<f64>();
            1.0 - sum(|row| row.gauge(NodeGauge::Crowded) / 1e6) / sum(Row::busy_cores)
        };
        (columns.chart("Speed of a running thread", "speed", Measure::Share))
            .line("mean", Colour::BLUE, columns.steps(speed))
            .level("alone on its node", Colour::INK, 1.0)
            .reading("A busy sibling, a lower clock and shared caches slow a thread that has a hardware thread to itself.".into())
    });
    classes.into_iter().chain(speed).collect()
}

fn size(bytes: Bytes) -> f64 {
    bytes.0 as f64
}

/// Draws gauges of bytes as stacked areas.
fn stack(
    columns: &Columns<'_>,
    title: &str,
    parts: &[(NodeGauge, &str, Colour)],
    limit: Option<f64>,
    model: &Scenario,
) -> Option<Chart> {
    let upto = |count: usize| {
        columns.means(|row| parts[..count].iter().map(|(gauge, ..)| row.gauge(*gauge)).sum())
    };
    let highest = Some(top(&upto(parts.len()))).filter(|highest| *highest > 0.0)?;
    let mut chart = columns.chart(title, "size", Measure::Bytes);
    for (at, (gauge, name, colour)) in parts.iter().enumerate().rev() {
        if top(&columns.means(|row| row.gauge(*gauge))) > 0.0 {
            chart = chart.area(name, *colour, upto(at + 1));
        }
    }
    let of = limit
        .map(|limit| format!(" of {}{}", words::bytes(limit), with_the_cloud(model)))
        .unwrap_or_default();
    // A capacity far above the use is not drawn, because it would flatten the areas.
    let chart = limit
        .filter(|limit| highest > 0.1 * limit)
        .into_iter()
        .fold(chart, |chart, limit| chart.level("capacity", Colour::INK, limit));
    Some(chart.reading(format!(
        "The highest mean over {} was {}{of}, over all nodes.",
        words::seconds(columns.width),
        words::bytes(highest)
    )))
}

/// Draws the bytes moved since the start, with a line for each kind of traffic that occurred.
fn so_far(
    columns: &Columns<'_>,
    results: &Results,
    title: &str,
    kinds: &[(Traffic, &str)],
) -> Option<Chart> {
    let (mut chart, mut totals) = (columns.chart(title, "so far", Measure::Bytes), Vec::new());
    let rows = &results.timeline.rows;
    for ((traffic, name), colour) in kinds.iter().zip(Colour::IN_TURN) {
        let sums = rows.chunks(rows.len().div_ceil(200)).scan(0.0, |sum, rows| {
            *sum += rows.iter().map(|row| row.bytes(*traffic)).sum::<f64>();
            rows.last().map(|row| ((row.start + row.length).seconds(), *sum))
        });
        let points: Vec<Point> = [(0.0, 0.0)].into_iter().chain(sums).collect();
        if top(&points) > 0.0 {
            totals.push(format!("{} {name}", words::bytes(top(&points))));
            chart = chart.line(name, colour, points);
        }
    }
    (!totals.is_empty()).then(|| chart.reading(format!("In all, {}.", totals.join(", "))))
}
