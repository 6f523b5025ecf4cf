//! `sim explain`.

mod render;

use std::path::{Path, PathBuf};

use sandtable_model::facts::Observer;
use sandtable_model::units::Time;

use super::progress::Meter;
use super::{print, text};
use crate::error::Error;
use crate::explain::{HistoryRecorder, Measure, Slowest};
use crate::folder::{self, Names};
use crate::results::Summary;
use crate::scenario::Scenario;
use crate::simulate::Simulate;
use crate::twin::reading;
use crate::words;
use render::tell;

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder of a run, simulated or real
    folder: PathBuf,
    /// Its name, as in rollouts-17 [default: the slowest]
    sandbox: Option<String>,
    /// What makes a sandbox the slowest [default: ready]
    #[arg(long, value_name = "BY", num_args = 0..=1, default_missing_value = "ready", conflicts_with = "sandbox")]
    slowest: Option<Measure>,
    /// List every node and every command
    #[arg(long)]
    all: bool,
    /// Print the history as JSON, and nothing else
    #[arg(long)]
    json: bool,
}

/// How many rows of a long list are shown.
const FEW: usize = 12;

pub fn explain(arguments: &Arguments) -> Result<(), Error> {
    let Arguments { folder: path, sandbox, slowest, all, json } = arguments;
    let summary = folder::read_summary(path)?;
    let scenario = crate::presets::layers_from_file(path.join(folder::SCENARIO))?.resolve()?;
    let (model, names) = (&scenario.model, Names::new(&scenario.model)?);
    let unknown = || {
        let asked = summary.workloads.iter().take(4).map(|(name, figures)| {
            format!("{name} has {}", words::count(figures.sandboxes.requested))
        });
        Error::input(format!("the run has no sandbox `{}`", sandbox.as_deref().unwrap_or_default()))
            .help(format!(
                "a sandbox is WORKLOAD-N, from 0, or has its trace’s name: {}",
                asked.collect::<Vec<_>>().join(", ")
            ))
    };
    let whom = match sandbox.as_deref().map(|name| (name, names.find(name))) {
        Some((_, Some(whom))) => whom,
        None | Some(("slowest", None)) => {
            let (measure, after) =
                (slowest.unwrap_or(Measure::Ready), Time::ZERO + scenario.warmup);
            let found =
                repeat(path, &scenario, &summary, Slowest { measure, after, found: None })?.found;
            let none = if measure == Measure::Ready { "sandbox" } else { "command" };
            found
                .map(|(_, workload, index)| (workload, index))
                .ok_or_else(|| Error::input(format!("the run’s figures hold no {none}")))?
        }
        Some(_) => return Err(unknown()),
    };
    let history =
        repeat(path, &scenario, &summary, HistoryRecorder::new(model, &names, whom))?.history;
    match (history.outcome.is_empty(), json) {
        (true, _) => Err(unknown()),
        (_, true) => print(&format!("{:#}\n", serde_json::json!(history))),
        _ => print(&text(&tell(&history, &summary, if *all { usize::MAX } else { FEW }))),
    }
}

/// Repeats the folder's run for `observer`, and fails unless its digest is the same.
fn repeat<O: Observer>(
    path: &Path,
    scenario: &Scenario,
    summary: &Summary,
    mut observer: O,
) -> Result<O, Error> {
    let results = if summary.real.is_some() {
        reading::replay(scenario, reading::open(&path.join(folder::JOURNAL))?, &mut observer)?
            .results
    } else {
        let meter = Meter::start(scenario);
        scenario.simulate_watched(&mut observer, |progress, _| meter.show(progress))?.0
    };
    if results.summary.digest == summary.digest {
        return Ok(observer);
    }
    let error = Error::input(format!(
        "{} no longer gives the run beside it",
        path.join(folder::SCENARIO).display()
    ));
    Err(error.help(
        "it was edited, or the program or its policy has changed: \
         run it again, and explain that run",
    ))
}
