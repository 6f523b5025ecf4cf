//! The report of `sim blind`: every error in one chart, and then in a table for each world.

use super::chart::{Chart, Colour, Measure, Scale};
use super::page::{self, Capped, Frame, Table};
use crate::blind::{Findings, Predictions, Row};
use crate::error::printable;
use crate::words;

#[derive(askama::Template)]
#[template(path = "blind.html", config = "src/report/askama.toml")]
struct Report {
    frame: Frame,
    passed: bool,
    verdicts: Vec<String>,
    warnings: Capped<String>,
    chart: Chart,
    loads: Table,
    tables: Vec<(String, Table)>,
    commands: Vec<String>,
}

pub fn blind(predictions: &Predictions, findings: &Findings) -> String {
    let worlds = findings.rows.chunk_by(|a, b| a.world == b.world);
    let table = |rows: &[Row]| {
        (page::name(&rows[0].world), Table::new(&Row::COLUMNS, rows.iter().map(Row::cells), "row"))
    };
    let loads = predictions.cases.iter().filter(|case| !case.setting.is_probe).map(|case| {
        let counts =
            [Some(case.condition.workers), Some(case.condition.rollouts), case.condition.room];
        let counts = counts.map(|count| count.map_or("–".into(), words::count));
        [&[page::name(&case.condition.name)], &counts[..]].concat()
    });
    let heads = ["Load", "Rollouts at once", "In all", "Room in memory"];
    page::render(&Report {
        frame: Frame {
            kind: "Blind test",
            title: "Predictions against the real runs that followed them".into(),
            subtitle: printable(&findings.host, 200),
            footer: format!(
                "Each prediction comes from a calibration and from {} recorded one at a time, of \
                 which {:.1} at once would fill the cores. Measured is the median of {}, and their \
                 spread is their range over that.",
                words::several(predictions.scripts, "rollout"),
                predictions.capacity,
                words::several(findings.repeats as u64, "run")
            ),
        },
        passed: findings.rows.iter().all(|row| row.met),
        verdicts: findings.verdicts(),
        warnings: Capped::new(findings.warnings.iter().cloned(), 10, "warning", ""),
        chart: chart(findings),
        loads: Table::new(&heads, Vec::from_iter(loads).into_iter(), "load"),
        tables: worlds.map(table).collect(),
        commands: predictions.commands.iter().map(|it| printable(it, 160)).collect(),
    })
}

fn chart(findings: &Findings) -> Chart {
    let (x, y) = (
        ("spread of the real runs", Scale::Linear(Measure::Share)),
        ("predicted over measured", Scale::Around(Measure::Ratio)),
    );
    let widest = findings.rows.iter().map(|row| row.spread).fold(0.1, f64::max);
    let edge = |side: f64| {
        [0.0, 0.1, widest].map(|x| (x, (1.0 + side * f64::max(x, 0.1)).max(0.0))).into()
    };
    let mut chart = Chart::new("Every prediction", x, y)
        .interval(Colour::GREY, edge(-1.0), edge(1.0))
        .level("", Colour::INK, 1.0);
    let labels: indexmap::IndexSet<_> = findings.rows.iter().map(|row| row.label).collect();
    let first = findings.rows.first().map_or("", |row| &row.world);
    for (label, colour) in labels.into_iter().zip(Colour::IN_TURN) {
        let points = |is_first: bool| {
            let own = findings
                .rows
                .iter()
                .filter(|it| it.label == label && (it.world == first) == is_first);
            own.map(|row| (row.spread, 1.0 + row.error)).collect()
        };
        chart = chart.dots(label, colour, points(true)).specks("", colour, points(false));
    }
    let other = findings
        .p99_bias
        .keys()
        .nth(1)
        .map(|it| format!(" Large dots are {first}, and small ones {it}."));
    chart.reading(format!(
        "Below 1× the simulator was too hopeful. The grey area is within 10%, or within the spread.{}",
        other.unwrap_or_default()
    ))
}
