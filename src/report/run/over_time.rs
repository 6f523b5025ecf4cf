//! Charts of the run over time: states, rates, and the time to ready.

use sandtable_model::lifecycle::State;

use super::columns::{Columns, most, sum, top};
use crate::report::chart::{Chart, Colour, Measure};
use crate::results::{Results, Row};
use crate::words;

pub fn charts(results: &Results) -> Vec<Chart> {
    // Over less than a second, a rate per second would be mostly noise.
    let columns = Columns::new(&results.timeline, 0.0).zip(Columns::new(&results.timeline, 1.0));
    let Some((fine, seconds)) = columns.filter(|_| results.summary.all.sandboxes.requested > 0)
    else {
        return Vec::new();
    };
    let charts = [
        states(&fine, results),
        Some(creates(&seconds, results)),
        time_to_ready(&fine, results),
        commands(&seconds, results),
    ];
    charts.into_iter().flatten().collect()
}

fn states(columns: &Columns<'_>, results: &Results) -> Option<Chart> {
    let stack = [
        (State::Ready, "ready, idle", Colour::SKY),
        (State::Running, "running a command", Colour::BLUE),
        (State::Paused, "paused", Colour::PINK),
        (State::Forking, "forking", Colour::INK),
        (State::Stopping, "stopping", Colour::GREY),
        (State::Creating, "creating", Colour::GREEN),
        (State::Admitted, "awaiting a start slot", Colour::ORANGE),
        (State::Queued, "queued", Colour::RED),
    ];
    let parts = stack
        .map(|(state, name, colour)| (name, colour, columns.means(|row| row.sandboxes(state))));
    let chart = columns.stack("Sandboxes by state", "sandboxes", parts)?;
    let queue = match top(&columns.means(|row| row.sandboxes(State::Queued))) {
        0.0 => "There was no queue.".into(),
        ..1.0 => "The queue was mostly empty.".into(),
        longest => format!("The queue reached about {}.", words::count(longest.round() as u64)),
    };
    let (alive, at) = (words::count(results.peak.alive), words::seconds(results.peak.at.seconds()));
    let width = words::seconds(columns.width);
    let reading =
        format!("The peak was {alive} alive, at {at}. {queue} Drawn as means over {width}.");
    Some(chart.reading(reading))
}

fn creates(columns: &Columns<'_>, results: &Results) -> Chart {
    let rate = |count: fn(&Row) -> u64| columns.rate(|row| count(row) as f64);
    let mut chart = (columns.chart("Creates per second", "sandboxes per second", Measure::Number))
        .area("arrivals", Colour::SKY.pale(), rate(|row| row.arrivals));
    let mut reading = format!(
        "In the busiest second, {} became ready.",
        words::several(results.summary.creates_per_s.peak, "sandbox")
    );
    let creates = rate(|row| row.creates);
    if columns.width > 1.0 {
        let busiest =
            columns.with_creates(|rows| most(rows, |row| row.creates_in_busiest_second as f64));
        // If creates are rare, a single one in a second would dwarf every mean.
        if top(&busiest) <= 50.0 * top(&creates) {
            chart = chart.specks("creates in the busiest second", Colour::ORANGE, busiest);
        }
        reading += &format!(" Rates are means over {}.", words::seconds(columns.width));
    }
    let lost = rate(|row| row.lost);
    if top(&lost) > 0.0 {
        chart = chart.line("rejected or failed", Colour::RED, lost);
    }
    chart.line("creates", Colour::BLUE, creates).reading(reading)
}

fn time_to_ready(columns: &Columns<'_>, results: &Results) -> Option<Chart> {
    let rows = results.timeline.rows.iter();
    let worst = rows.rev().max_by(|a, b| a.time_to_ready_max.total_cmp(&b.time_to_ready_max));
    let worst = worst.filter(|row| row.time_to_ready_max > 0.0)?;
    let creates = |rows: &[Row]| sum(rows, |row| row.creates as f64);
    let total = |row: &Row| row.time_to_ready_mean().unwrap_or(0.0) * row.creates as f64;
    let longest = columns.with_creates(|rows| most(rows, |row| row.time_to_ready_max));
    let mean = columns.with_creates(|rows| sum(rows, total) / creates(rows));
    let chart = (columns.chart("Time to ready", "time to ready", Measure::Seconds))
        .specks("longest", Colour::ORANGE, longest)
        .specks("mean", Colour::BLUE, mean);
    Some(chart.reading(format!(
        "By when each sandbox became ready. The longest took {}, and was ready at about {}.",
        words::seconds(worst.time_to_ready_max),
        words::seconds(worst.start.seconds())
    )))
}

fn commands(columns: &Columns<'_>, results: &Results) -> Option<Chart> {
    let finished = columns.rate(|row| row.commands as f64);
    let reading = format!(
        "Up to {} finished per second, as a mean over {}.",
        words::number(top(&finished)),
        words::seconds(columns.width)
    );
    let chart = columns.chart("Commands per second", "commands per second", Measure::Number);
    (results.exec.count() > 0)
        .then(|| chart.line("commands finished", Colour::BLUE, finished).reading(reading))
}
