//! The report of a comparison: the verdict, overlaid distributions, and the error of each figure.

use super::chart::{Chart, Colour, Measure, Scale};
use super::page::{self, Capped, Frame, Table};
use crate::error::printable;
use crate::results::Percentiles;
use crate::twin::comparison::{Comparison, Row, Run};
use crate::words;

#[derive(askama::Template)]
#[template(path = "comparison.html", config = "src/report/askama.toml")]
struct Report<'a> {
    frame: Frame,
    comparison: &'a Comparison,
    warnings: Capped<String>,
    charts: Vec<Chart>,
    figures: Table,
    outcomes: Table,
    phases: Table,
    hosts: Vec<(String, Table)>,
}

type Latency = fn(&Percentiles) -> &[f64];

const MOST_CURVES: usize = 10;

pub fn comparison(
    title: &str,
    comparison: &Comparison,
    subject: &Run,
    references: &[Run],
) -> String {
    let Comparison { subject: ours, reference: theirs, .. } = comparison;
    let (kind, names) = match comparison.is_prediction() {
        true => ("Prediction against measurement", ["predicted".into(), "measured".into()]),
        false => (
            "Two runs compared",
            [format!("A: {}", page::name(&ours.name)), format!("B: {}", page::name(&theirs.name))],
        ),
    };
    let columns = comparison.columns();
    let table = |rows: &[Row]| Table {
        rows: Capped::new(rows.iter().map(|row| row.cells(columns.len())), rows.len(), "row", ""),
        columns: page::heads(&columns),
    };
    let latencies: [(_, Latency); 2] =
        [("Time to ready", |p| &p.time_to_ready_s), ("Time that a command takes", |p| &p.exec_s)];
    let host =
        references[0].summary.real.as_ref().map(|real| format!(": {}", printable(&real.host, 200)));
    let runs = words::several(theirs.runs as u64, "run");
    page::render(&Report {
        frame: Frame {
            kind,
            title: printable(title, 120),
            subtitle: format!(
                "1 run on {} against {runs} on {}{}",
                page::name(&ours.world),
                page::name(&theirs.world),
                host.unwrap_or_default()
            ),
            footer: comparison.provenance().unwrap_or_default().into(),
        },
        comparison,
        warnings: Capped::new(
            comparison.warnings.iter().map(|warning| printable(warning, 500)),
            10,
            "warning",
            "",
        ),
        charts: latencies
            .into_iter()
            .filter_map(|(title, of)| overlay(title, &names, subject, references, of))
            .collect(),
        figures: table(&comparison.figures),
        outcomes: table(&comparison.outcomes),
        phases: table(&comparison.phases),
        hosts: comparison
            .hosts
            .iter()
            .map(|(name, rows)| (page::name(name), table(rows)))
            .collect(),
    })
}

/// Draws the subject's percentiles over those of each reference run.
fn overlay(
    title: &str,
    names: &[String; 2],
    subject: &Run,
    references: &[Run],
    of: Latency,
) -> Option<Chart> {
    let curve = |run: &Run| -> Vec<_> {
        let (percentiles, values) = (&run.summary.percentiles, of(&run.summary.percentiles));
        // The curve ends where the values stop rising, because the run had too few samples beyond.
        let known =
            values.iter().position(|value| Some(value) == values.last()).map_or(0, |at| at + 1);
        let points = percentiles.at.iter().zip(values).enumerate().take(100);
        let points = points.take_while(|(at, (percent, _))| *at < known || **percent <= 99.0);
        points.map(|(_, (percent, value))| (-libm::log10(1.0 - percent / 100.0), *value)).collect()
    };
    let mut chart = Chart::new(
        title,
        ("percentile", Scale::Percentile),
        ("time", Scale::Linear(Measure::Seconds)),
    );
    for (number, run) in references.iter().take(MOST_CURVES).enumerate() {
        chart = chart.line(if number == 0 { &names[1] } else { "" }, Colour::ORANGE, curve(run));
    }
    let reading = if references.len() > 1 { "Each measured run has its own line." } else { "" };
    let has_any = references.iter().chain([subject]).any(|run| !curve(run).is_empty());
    has_any.then(|| chart.line(&names[0], Colour::BLUE, curve(subject)).reading(reading.into()))
}
