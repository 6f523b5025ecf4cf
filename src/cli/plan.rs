//! `sim plan`.

use std::path::{Path, PathBuf};

use super::arguments::{Changes, Threads, stem};
use super::progress::Meter;
use super::{columns, print, tell, text};
use crate::error::{Error, ErrorKind};
use crate::folder::{self, Folder};
use crate::report;
use crate::scenario::Resolved;
use crate::study::plan::{Aim, Plan, Question};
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
    /// Find the least of each of these node counts with none of the others, and choose by price
    #[arg(long, value_name = "KEY,KEY", group = "aim", value_delimiter = ',')]
    cheapest: Vec<String>,
    /// Try only multiples of this, as in 8 for whole racks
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
}

const FILES: [&str; 2] = [folder::PLAN, folder::REPORT];

pub fn plan(arguments: &Arguments) -> Result<(), Error> {
    let Arguments { least, most, cheapest, changes, .. } = arguments;
    let question = Question {
        aim: if most.is_some() { Aim::Most } else { Aim::Least },
        keys: least.iter().chain(most).chain(cheapest).cloned().collect(),
        cheapest: !cheapest.is_empty(),
        step: arguments.step.clone(),
        range: arguments.range.clone(),
        share_of_runs: arguments.share_of_runs,
        most_seeds: arguments.seeds.map(usize::from),
        with_sensitivity: !arguments.no_sensitivity,
    };
    let series = question.prepare(&changes.lay_over(&arguments.scenario)?)?;
    let (name, start) = (stem(&arguments.scenario), series[0].scenario()?);
    tell("note", &start.notes);
    let out = arguments.out.clone().unwrap_or_else(|| {
        folder::default_path(
            &format!("{name}-plan"),
            &[question.keys.clone(), changes.names(None)].concat(),
        )
    });
    // Whatever would keep the results from being written is refused before the search.
    let unknown = Resolved { text: String::new(), ..start.resolved() };
    tell(
        "note",
        &Folder::open(&out, &FILES, &unknown, &start.files, false)?.displaces(folder::PLAN),
    );

    let meter = Meter::new();
    let plan =
        question.answer(Runner { threads: arguments.threads.count(), watch: &meter }, &series)?;
    drop(meter);
    let (json, scenario) = (plan.to_json(), &plan.subject().scenario);
    let mut folder = Folder::open(&out, &FILES, &scenario.resolved(), &scenario.files, false)?;
    folder.write(folder::PLAN, &json)?;
    folder.write(folder::REPORT, &report::plan(&name, &plan))?;
    folder.commit()?;
    tell("warning", &plan.warnings());
    print(&if arguments.json { json } else { text(&lines(&plan, &out)) })?;
    match plan.chosen().answer() {
        Some(_) => Ok(()),
        None => Err(Error::new(
            ErrorKind::Gate,
            "no value will do: none that was tried meets the goals",
        )),
    }
}

fn lines(plan: &Plan, out: &Path) -> Vec<String> {
    let goals = plan.subject().goals().into_iter().map(|goal| {
        let (mean, worst) = (goal.mean(), goal.at_worst());
        let stands = match mean == worst {
            true => mean,
            false => format!("{mean} on average, and {worst} in the worst seed"),
        };
        vec!["Goal".into(), format!("{} {}: {stands}", goal.goal.figure, goal.goal.asks())]
    });
    let rivals = plan.series[1..].iter().map(|series| {
        let answer = series.answer().map(|answer| {
            let price =
                answer.price().map(|price| format!(", at {}", answer.scenario.prices.price(price)));
            format!("= {}{}", answer.value, price.unwrap_or_default())
        });
        vec![
            "Rival".into(),
            format!(
                "{} {}",
                series.knob.key,
                answer.unwrap_or("has no answer in the range that was searched".into())
            ),
        ]
    });
    let remarks = plan.remarks().into_iter().map(|(label, remark)| vec![label.into(), remark]);
    let moved = plan.sensitivity.iter().filter(|one| one.missed.is_some());
    let moved = moved.map(|one| vec!["If".into(), format!("{}: {}", one.change, plan.moved(one))]);
    let mut lines = vec![String::new(), plan.headline(), plan.grounds(), String::new()];
    lines.extend(columns(&goals.chain(remarks).chain(rivals).chain(moved).collect::<Vec<_>>()));
    lines.extend([String::new(), format!("Report: {}", out.join(folder::REPORT).display())]);
    lines
}
