//! `sim plan`.

use std::path::PathBuf;

use super::arguments::{Changes, Threads, stem};
use super::progress::Meter;
use super::trace_flags::Replayed;
use super::{answer, columns, tell, text};
use crate::error::{Error, ErrorKind};
use crate::folder::{self, Folder};
use crate::report;
use crate::scenario::{Resolved, Scenario};
use crate::study::plan::mix::{Choice, Space};
use crate::study::plan::{Aim, Plan, Question, Trial};
use crate::study::{Reliability, Runner};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("aim").required(true))]
pub struct Arguments {
    /// The scenario file, with its [goals]
    scenario: PathBuf,
    /// Find the least value of this key that meets the goals
    #[arg(long, value_name = "KEY", group = "aim")]
    least: Option<String>,
    /// Find the highest
    #[arg(long, value_name = "KEY", group = "aim")]
    most: Option<String>,
    /// Find the cheapest mix of these node counts and other keys [default: the count and CPU
    /// overcommit of each kind of node that has a price, each pool's size, and the overflow]
    #[arg(long, value_name = "KEY,KEY", group = "aim", value_delimiter = ',', num_args = 0..=1)]
    cheapest: Option<Vec<String>>,
    /// Try only multiples of this, as in 8 for whole racks; with --cheapest, of the node counts
    #[arg(long, value_name = "VALUE")]
    step: Option<String>,
    /// Search only between these
    #[arg(long, value_name = "LOW..HIGH")]
    range: Option<String>,
    #[command(flatten)]
    changes: Changes,
    /// The share of single runs that must meet the goals, shown with 95% confidence
    #[arg(long, value_name = "SHARE", default_value = "90%", value_parser = Reliability::parse_share)]
    share_of_runs: f64,
    /// The most seeds for any one value [default for 90%: 57, and up to 233 where runs are short]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=10_000))]
    seeds: Option<u16>,
    /// Do not try how the answer moves with the assumptions
    #[arg(long)]
    no_sensitivity: bool,
    #[command(flatten)]
    threads: Threads,
    /// Where results go [default: reports/NAME-plan, with a suffix for the key and each --with and --set]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Print the plan as JSON, and nothing else
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    replayed: Replayed,
}

const FILES: [&str; 2] = [folder::PLAN, folder::REPORT];

/// What a search found, in each form that it is given in.
struct Found {
    /// That of the answer, or else of what came nearest.
    scenario: Scenario,
    is_answered: bool,
    json: String,
    report: String,
    opening: [String; 2],
    rows: Vec<Vec<String>>,
    warnings: Vec<String>,
}

pub fn plan(arguments: &Arguments) -> Result<(), Error> {
    let question = Question {
        step: arguments.step.clone(),
        range: arguments.range.clone(),
        share_of_runs: arguments.share_of_runs,
        most_seeds: arguments.seeds.map(usize::from),
        with_sensitivity: !arguments.no_sensitivity,
    };
    let (layers, name) = (
        arguments.replayed.lay_over(&arguments.scenario, &arguments.changes)?,
        stem(&arguments.scenario),
    );
    let least = arguments.least.as_ref().map(|key| (Aim::Least, key));
    if let Some((aim, key)) = least.or(arguments.most.as_ref().map(|key| (Aim::Most, key))) {
        let prepared = question.prepare(&layers, aim, key)?;
        return search(arguments, std::slice::from_ref(key), &prepared.scenario()?, |runner| {
            Ok(of_plan(&name, &question.answer(runner, &prepared)?))
        });
    }
    let keys = arguments.cheapest.clone().unwrap_or_default();
    let space = Space::new(&layers, &keys, &question)?;
    let names = if keys.is_empty() { vec!["cheapest".into()] } else { keys.clone() };
    search(arguments, &names, &space.start.clone(), |runner| {
        Ok(of_choice(&name, &question.cheapest(runner, space, (&layers, &keys))?))
    })
}

/// Carries out the search of `keys` that begins at `start`, and gives out what it found.
fn search(
    arguments: &Arguments,
    keys: &[String],
    start: &Scenario,
    find: impl FnOnce(Runner<'_>) -> Result<Found, Error>,
) -> Result<(), Error> {
    tell("note", &start.notes);
    let out = arguments.out.clone().unwrap_or_else(|| {
        let name = format!("{}-plan", stem(&arguments.scenario));
        folder::default_path(
            &name,
            &[keys, &arguments.replayed.names(), &arguments.changes.names(None)].concat(),
        )
    });
    // Whatever would keep the results from being written is refused before the search.
    let unknown = Resolved { text: String::new(), ..start.resolved() };
    tell(
        "note",
        &Folder::open(&out, &FILES, &unknown, &start.files, false)?.displaces(folder::PLAN),
    );

    let meter = Meter::new();
    let found = find(Runner { threads: arguments.threads.count(), watch: &meter })?;
    drop(meter);
    let Found { scenario, json, opening: [headline, grounds], .. } = found;
    let mut folder = Folder::open(&out, &FILES, &scenario.resolved(), &scenario.files, false)?;
    folder.write(folder::PLAN, &json)?;
    folder.write(folder::REPORT, &found.report)?;
    folder.commit()?;
    tell("warning", &found.warnings);
    let mut lines = vec![String::new(), headline, grounds, String::new()];
    lines.extend(columns(&found.rows));
    lines.extend([String::new(), format!("Report: {}", out.join(folder::REPORT).display())]);
    answer(arguments.json, |out| write!(out, "{json}"), || text(&lines))?;
    match found.is_answered {
        true => Ok(()),
        false => Err(Error::new(
            ErrorKind::Gate,
            "no value will do: none that was tried meets the goals",
        )),
    }
}

fn of_plan(name: &str, plan: &Plan) -> Found {
    let moved = plan.sensitivity.iter().filter(|one| one.missed.is_some());
    let moved = moved.map(|one| ("If", format!("{}: {}", one.change, plan.moved(one))));
    Found {
        scenario: plan.subject().scenario.clone(),
        is_answered: plan.series.answer().is_some(),
        json: plan.to_json(),
        report: report::plan(name, plan),
        opening: [plan.headline(), plan.grounds()],
        rows: rows(goals(plan.subject()).chain(plan.remarks()).chain(moved)),
        warnings: plan.warnings(),
    }
}

fn of_choice(name: &str, choice: &Choice) -> Found {
    let settings = choice.answer().map(|it| ("Settings", choice.space.settings(&it.mix).join(" ")));
    Found {
        scenario: choice.subject().scenario.clone(),
        is_answered: choice.answer().is_some(),
        json: choice.to_json(),
        report: report::choice(name, choice),
        opening: [choice.headline(), choice.grounds()],
        rows: rows(choice.remarks().into_iter().chain(goals(choice.subject())).chain(settings)),
        warnings: choice.warnings(),
    }
}

fn goals(subject: &Trial) -> impl Iterator<Item = (&'static str, String)> {
    subject.goals().into_iter().map(|goal| {
        let (mean, worst) = (goal.mean(), goal.at_worst());
        let stands = match mean == worst {
            true => mean,
            false => format!("{mean} on average, and {worst} in the worst seed"),
        };
        ("Goal", format!("{} {}: {stands}", goal.goal.figure, goal.goal.asks()))
    })
}

fn rows(remarks: impl Iterator<Item = (&'static str, String)>) -> Vec<Vec<String>> {
    remarks.map(|(label, remark)| vec![label.into(), remark]).collect()
}
