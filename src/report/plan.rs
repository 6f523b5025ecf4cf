//! The capacity plan: the answer, the curve around it, its headroom, and what it leans on.

use super::assumptions::Assumptions;
use super::chart::{Bars, Chart, Colour, Measure, Scale};
use super::page::{self, Capped, Frame, Table};
use super::run::capacity;
use crate::error::printable;
use crate::results::{Goal, Relation};
use crate::study::Standing;
use crate::study::plan::{Plan, Point, Series, Trial, Verdict};
use crate::words;

#[derive(askama::Template)]
#[template(path = "plan.html", config = "src/report/askama.toml")]
pub(super) struct Report {
    pub frame: Frame,
    pub question: String,
    pub is_answered: bool,
    pub headline: String,
    pub grounds: String,
    pub cautions: Capped<String>,
    pub remarks: Vec<(&'static str, String)>,
    /// Whether the remarks belong to the answer, and so come before the cautions.
    pub opens_with_remarks: bool,
    pub parts: Vec<Part>,
    pub assumptions: Assumptions,
}

#[derive(Default)]
pub(super) struct Part {
    pub heading: String,
    pub lead: String,
    pub bars: Option<Bars>,
    pub charts: Vec<Chart>,
    pub tables: Vec<Table>,
}

const MOST_GOALS: usize = 8;

pub fn plan(name: &str, plan: &Plan) -> String {
    let (series, point) = (&plan.series, plan.subject());
    let is_answered = series.answer().is_some();
    let parts = [
        Some(curve(series, point)),
        is_answered.then(|| headroom(point, &format!("Headroom at {}", point.value))),
        sensitivity(plan),
        Some(tried(series)),
    ];
    page::render(&Report {
        frame: Frame {
            kind: "Capacity plan",
            title: printable(name, 120),
            subtitle: format!(
                "A search of {} over {}",
                page::name(&series.knob.key),
                words::several(series.runs as u64, "simulated run")
            ),
            footer: footer(point),
        },
        question: page::question(&point.scenario.about),
        is_answered,
        headline: short(plan.headline()),
        grounds: short(plan.grounds()),
        cautions: cautions(plan.warnings()),
        remarks: plan.remarks().into_iter().map(|(label, remark)| (label, short(remark))).collect(),
        opens_with_remarks: false,
        parts: parts.into_iter().flatten().collect(),
        assumptions: Assumptions::new(&point.scenario, false),
    })
}

pub(super) fn short(text: String) -> String {
    printable(&text, 700)
}

pub(super) fn footer(subject: &Trial) -> String {
    format!(
        "The confidence covers only the scatter between seeds, which count from {}. It says nothing of \
         whether the assumptions above are true.",
        subject.scenario.model.seed
    )
}

pub(super) fn cautions(warnings: Vec<String>) -> Capped<String> {
    Capped::new(warnings.into_iter().map(short), 12, "warning", ", which plan.json has")
}

fn curve(series: &Series, subject: &Point) -> Part {
    // A search may have begun far away, which would squeeze what matters into a corner.
    let mut points = series.by_value();
    if subject.value.number > 0.0 {
        points.retain(|point| (0.2..=5.0).contains(&(point.value.number / subject.value.number)));
    }
    let standings: Vec<_> = points.iter().flat_map(|point| point.goals_in_all_seeds()).collect();
    let mut goals: Vec<&Goal> = Vec::new();
    for standing in &standings {
        if !goals.contains(&&standing.goal) {
            goals.push(&standing.goal);
        }
    }
    let Capped { items: goals, left_out } =
        Capped::new(goals.into_iter(), MOST_GOALS, "goal", ", which plan.json has");
    let of_goal = |goal: &Goal| {
        let value = |point: &Point| {
            match point.goals_in_all_seeds().iter().find(|standing| standing.goal == *goal) {
                Some(standing) => standing.worst,
                // An implied goal is there only where it is missed.
                None => (!point.runs.is_empty()).then_some(0.0),
            }
        };
        chart(series, subject, &points, &goal.figure, Some(goal), value)
    };
    let slowdown = "exec_slowdown.p99";
    let shows_slowdown =
        subject.figure(slowdown).mean.is_some() && goals.iter().all(|goal| goal.figure != slowdown);
    let slowest = |point: &Point| {
        point.whole().filter_map(|run| run.summary.exec_slowdown.p99).reduce(f64::max)
    };
    let slowdown = shows_slowdown.then(|| chart(series, subject, &points, slowdown, None, slowest));
    Part {
        heading: "The curve".into(),
        lead: format!(
            "Each dot is the worst of the seeds that were tried there, and values near the answer get \
             more seeds. Its colour says whether single runs meet all goals often enough. {}",
            left_out.unwrap_or_default()
        ),
        charts: goals.into_iter().map(of_goal).chain(slowdown).collect(),
        ..Part::default()
    }
}

fn chart(
    series: &Series,
    subject: &Point,
    points: &[&Point],
    figure: &str,
    goal: Option<&Goal>,
    value: impl Fn(&Point) -> Option<f64>,
) -> Chart {
    let values: Vec<_> =
        points.iter().map(|point| (point.value.value(), value(point), *point)).collect();
    let ((x_title, x), (y_title, y)) =
        (Measure::of_key(&series.knob.key, subject.value.dimension), Measure::of_figure(figure));
    let x = Scale::of_key(x, values.iter().map(|(x, ..)| *x));
    let heights = values.iter().filter_map(|(_, value, _)| *value).collect();
    let y = Scale::of_lines(y, x, &[heights], goal.map(|goal| goal.bound));
    let mut chart = Chart::new(&page::label(figure), (&x_title, x), (y_title, y));
    let line = values.iter().map(|(x, value, _)| (*x, value.unwrap_or(f64::NAN)));
    chart = chart.line("", Colour::GREY, line.collect());
    if let Some(goal) = goal {
        chart = chart.level(&format!("goal: {}", goal.asks()), Colour::INK, goal.bound);
    }
    if series.answer().is_some() {
        chart =
            chart.mark(&format!("answer: {}", subject.value), Colour::GREEN, subject.value.value());
    }
    for (verdict, colour) in [
        (Verdict::Missed, Colour::RED),
        (Verdict::Unsure, Colour::ORANGE),
        (Verdict::Met, Colour::GREEN),
    ] {
        let dots = values
            .iter()
            .filter(|(.., point)| point.verdict == verdict)
            .filter_map(|(x, value, _)| Some((*x, (*value)?)));
        let dots: Vec<_> = dots.collect();
        if !dots.is_empty() {
            chart = chart.dots(verdict.words(), colour, dots);
        }
    }
    let gaps: Vec<_> = values
        .iter()
        .filter(|(_, value, _)| value.is_none())
        .map(|(.., point)| point.value.to_string())
        .collect();
    let gaps = (!gaps.is_empty())
        .then(|| format!(" It is unbounded or absent at {}.", printable(&gaps.join(", "), 80)));
    let here = value(subject)
        .map(|worst| format!(" is at worst {} at {}.", y_words(figure, worst), subject.value));
    chart.reading(format!(
        "{}{}{}",
        page::name(figure),
        here.unwrap_or(".".into()),
        gaps.unwrap_or_default()
    ))
}

fn y_words(figure: &str, value: f64) -> String {
    Measure::of_figure(figure).1.words(value)
}

pub(super) fn headroom(answer: &Trial, heading: &str) -> Part {
    let row = |standing: &Standing| {
        let (Goal { figure, relation, bound }, value) = (&standing.goal, standing.value);
        let spare = standing
            .worst
            .filter(|_| *relation != Relation::Equal && *bound > 0.0)
            .filter(|worst| relation.holds(*worst, *bound))
            .map(|worst| (bound - worst).abs() / bound);
        let alone = format!("{} of {}", standing.seeds_met, value.seeds);
        vec![
            printable(figure, 120),
            standing.goal.asks(),
            value.words(figure),
            standing.at_worst(),
            spare.map_or("–".into(), words::percent),
            alone,
        ]
    };
    let goals = Table::new(
        &["Goal", "Asked", "Mean", "Worst seed", "It has to spare", "Seeds that meet it"],
        answer.goals().iter().map(row),
        "goal",
    );
    let mut groups: Vec<_> = answer.scenario.model.nodes.iter().zip(answer.peaks()).collect();
    groups.sort_by(|a, b| b.1.tightest().1.total_cmp(&a.1.tightest().1));
    Part {
        heading: heading.into(),
        lead: "The peaks are the highest of any seed. The charts are of the \
               first seed, and of the whole cluster."
            .into(),
        charts: answer
            .runs
            .first()
            .map(|run| capacity::usage(&answer.scenario.model, run))
            .unwrap_or_default(),
        tables: [goals].into_iter().chain(capacity::groups(groups)).collect(),
        bars: None,
    }
}

fn sensitivity(plan: &Plan) -> Option<Part> {
    let answer = &plan.subject().value;
    let rows = plan.sensitivity.iter().map(|one| {
        let worst = one.worst.as_ref().map(stands);
        vec![one.change.clone(), worst.unwrap_or("past a limit".into()), plan.moved(one)]
    });
    (rows.len() > 0).then(|| Part {
        heading: "If the assumptions are off".into(),
        lead: "Each change was made alone unless it says otherwise, and tried on the seeds that have the least to spare \
               at the answer. Those that move the answer most come first."
            .into(),
        tables: vec![Table::new(
            &["With", &format!("The tightest goal at {answer}"), "The answer"],
            rows,
            "change",
        )],
        ..Part::default()
    })
}

fn tried(series: &Series) -> Part {
    let row = |point: &Point| {
        let worst = point.tightest().as_ref().map(stands);
        let cost = point.price().map(|_| price(point));
        [
            point.value.to_string(),
            point.verdict.words().into(),
            point.misses(),
            worst.unwrap_or("–".into()),
        ]
        .into_iter()
        .chain(cost)
        .collect()
    };
    let key = page::name(&series.knob.key);
    let columns = [&key, "Goals", "Seeds that miss", "The tightest goal", "Cost"];
    let columns =
        &columns[..if series.points.iter().any(|point| point.price().is_some()) { 5 } else { 4 }];
    let table = Table::new(columns, series.by_value().into_iter().map(row), "value");
    Part { heading: "Every value tried".into(), tables: vec![table], ..Part::default() }
}

pub(super) fn stands(standing: &Standing) -> String {
    format!("{} is {}", page::name(&standing.goal.figure), standing.worst_words())
}

fn price(point: &Point) -> String {
    point.price().map_or("–".into(), |price| point.scenario.prices.price(price))
}
