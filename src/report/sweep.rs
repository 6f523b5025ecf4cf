//! The report of a sweep: each figure against what was varied.

use super::assumptions::Assumptions;
use super::chart::{Chart, Colour, Intervals, Measure, Scale};
use super::page::{self, Capped, Frame, Table};
use crate::error::printable;
use crate::results::Goal;
use crate::scenario::Scenario;
use crate::study::sweep::{self, Axis, Grid};
use crate::study::{Amount, Interval, are_alike};
use crate::words;

#[derive(askama::Template)]
#[template(path = "sweep.html", config = "src/report/askama.toml")]
struct Report {
    frame: Frame,
    question: String,
    findings: Vec<String>,
    cautions: Vec<String>,
    /// The charts are already HTML, since they are of two kinds.
    charts: Vec<String>,
    undrawn: Option<String>,
    table: Table,
    unlisted: Option<String>,
    assumptions: Assumptions,
}

const MOST_FIGURES: usize = 10;
const MOST_BARS: usize = 30;
const MOST_POINTS_IN_A_LINE: usize = 120;
const MOST_ROWS: usize = 300;

/// `first` is the scenario of the first point, and `shown` names the figures to draw.
pub fn sweep(name: &str, first: &Scenario, table: &sweep::Table<'_>, shown: &[String]) -> String {
    let (grid, (drawn, undrawn)) = (table.grid, sweep::first_figures(shown, MOST_FIGURES));
    let (listed, unlisted) = sweep::first_figures(shown, sweep::MOST_COLUMNS);
    // Of the keys with numbers, the one with the most values runs along the x axis.
    let numeric = grid.axes.iter().enumerate().filter_map(|(at, axis)| Some((at, axis.amounts()?)));
    let across = numeric
        .filter(|(_, amounts)| amounts.len() > 1)
        .rev()
        .max_by_key(|(_, amounts)| amounts.len());
    let chart = |figure: &String| {
        let title = page::label(figure);
        let goal = first.goals.iter().find(|goal| goal.figure == *figure);
        match &across {
            Some((at, amounts)) => page::render(&lines(table, &title, figure, goal, *at, amounts)),
            None => page::render(&bars(table, title, figure)),
        }
    };
    let mut rows =
        table.rows(listed).map(|row| row.iter().map(|cell| page::name(cell)).collect::<Vec<_>>());
    let seeds = words::several(grid.seeds as u64, "seed");
    page::render(&Report {
        frame: Frame {
            kind: "Sweep",
            title: printable(name, 120),
            subtitle: format!(
                "{}, each over {seeds}",
                words::several(grid.points() as u64, "point")
            ),
            footer: format!(
                "Figures are means over {seeds} from {}, with 95% intervals that cover only the scatter between seeds. \
                 The settings above are those of the first point.",
                first.model.seed
            ),
        },
        question: page::question(&first.about),
        findings: findings(table, shown),
        cautions: table.cautions().iter().map(|caution| printable(caution, 700)).collect(),
        charts: drawn.iter().filter(|_| grid.points() > 1).map(chart).collect(),
        undrawn,
        unlisted,
        table: Table {
            columns: rows.next().unwrap_or_default(),
            rows: Capped::new(
                (0..grid.points()).map(|_| rows.next().unwrap_or_default()),
                MOST_ROWS,
                "point",
                ", which sweep.csv has",
            ),
        },
        assumptions: Assumptions::new(first, false),
    })
}

fn findings(table: &sweep::Table<'_>, shown: &[String]) -> Vec<String> {
    let grid = table.grid;
    let met = (0..grid.points())
        .map(|point| table.seeds_met(point).map(|met| u64::from(met == grid.seeds)))
        .sum::<Option<u64>>();
    let met = met.map(|met| {
        format!(
            "Every seed meets the goals at {} of {}.",
            words::count(met),
            words::several(grid.points() as u64, "point")
        )
    });
    let range = |figure: &String| {
        let means = || {
            (0..grid.points()).filter_map(|point| Some((table.figure(point, figure).mean?, point)))
        };
        let [low, high] = [
            means().min_by(|a, b| a.0.total_cmp(&b.0))?,
            means().max_by(|a, b| a.0.total_cmp(&b.0))?,
        ];
        let [from, to] = [low, high].map(|(mean, point)| {
            format!("{} ({})", crate::results::figure_in_words(figure, mean), values(grid, point))
        });
        Some(match are_alike(low.0, high.0) {
            true => {
                format!("{} is {}.", page::name(figure), table.figure(low.1, figure).words(figure))
            }
            false => format!("{} runs from {from} to {to}.", page::name(figure)),
        })
    };
    let findings: Vec<_> = met.into_iter().chain(shown.iter().filter_map(range).take(2)).collect();
    if findings.is_empty() { vec!["No figure that is shown has a value.".into()] } else { findings }
}

/// Draws a line for each combination of the other keys.
fn lines(
    table: &sweep::Table<'_>,
    title: &str,
    figure: &str,
    goal: Option<&Goal>,
    across: usize,
    amounts: &[Amount],
) -> Chart {
    let grid = table.grid;
    let stride: usize = grid.axes[across + 1..].iter().map(|axis| axis.values.len()).product();
    let starts: Vec<_> =
        (0..grid.points()).filter(|point| (point / stride).is_multiple_of(amounts.len())).collect();
    let mut order: Vec<_> = (0..amounts.len()).collect();
    order.sort_by(|a, b| amounts[*a].number.total_cmp(&amounts[*b].number));
    let every = order.len().div_ceil(MOST_POINTS_IN_A_LINE);
    let series = starts.iter().take(Colour::IN_TURN.len()).map(|start| {
        let values = order
            .iter()
            .step_by(every)
            .map(|at| (amounts[*at].value(), table.figure(start + at * stride, figure)));
        let others = grid.set(*start).enumerate().filter(|(at, _)| *at != across);
        let name = others.map(|(_, (key, value))| {
            format!("{} = {value}", key.rsplit('.').next().unwrap_or(key))
        });
        (printable(&name.collect::<Vec<_>>().join(", "), 100), values.collect::<Vec<_>>())
    });
    let series: Vec<_> = series.collect();
    let Axis { key, .. } = &grid.axes[across];
    let ((x_title, x), (y_title, y)) =
        (Measure::of_key(key, amounts[0].dimension), Measure::of_figure(figure));
    let means: Vec<_> = (series.iter())
        .map(|(_, values)| values.iter().filter_map(|(_, value)| value.mean).collect())
        .collect();
    let x = Scale::of_key(x, amounts.iter().map(Amount::value));
    let y = Scale::of_lines(y, x, &means, goal.map(|goal| goal.bound));
    let mut chart = Chart::new(title, (&x_title, x), (y_title, y));
    let line = |values: &[(f64, Interval)], of: fn(&Interval) -> Option<f64>| {
        values.iter().filter_map(|(x, value)| Some((*x, of(value)?))).collect::<Vec<_>>()
    };
    for ((_, values), colour) in series.iter().zip(Colour::IN_TURN) {
        chart = chart.interval(
            colour,
            line(values, |value| value.low),
            line(values, |value| value.high),
        );
    }
    for ((name, values), colour) in series.iter().zip(Colour::IN_TURN) {
        let means = line(values, |value| value.mean);
        chart = chart.line(name, colour, means.clone()).specks("", colour, means);
    }
    if let Some(goal) = goal {
        chart = chart.level("goal", Colour::INK, goal.bound);
    }
    let left_out = (starts.len() > series.len())
        .then(|| format!(" Only the first {} of {} lines are drawn.", series.len(), starts.len()));
    let thinned = (every > 1).then(|| format!(" One value in {every} is drawn."));
    let bands = if grid.seeds > 1 { ", with its 95% interval" } else { "" };
    let of_means = goal
        .filter(|_| grid.seeds > 1)
        .map(|_| " Single runs may miss a goal that their mean meets, and the table counts them.");
    chart.reading(format!(
        "{}{bands}.{}{}{}",
        page::name(figure),
        of_means.unwrap_or_default(),
        left_out.unwrap_or_default(),
        thinned.unwrap_or_default()
    ))
}

fn bars(table: &sweep::Table<'_>, title: String, figure: &str) -> Intervals {
    let grid = table.grid;
    let left_out = (grid.points() > MOST_BARS)
        .then(|| format!(" Only the first {MOST_BARS} points are drawn."));
    let lines = if grid.seeds > 1 { ". The dark line is its 95% interval" } else { "" };
    Intervals {
        title,
        reading: format!("{}{lines}.{}", page::name(figure), left_out.unwrap_or_default()),
        measure: Measure::of_figure(figure).1,
        rows: (0..grid.points().min(MOST_BARS))
            .map(|point| (values(grid, point), table.figure(point, figure)))
            .collect(),
    }
}

fn values(grid: &Grid, point: usize) -> String {
    printable(&grid.set(point).map(|(_, value)| value).collect::<Vec<_>>().join(", "), 80)
}
