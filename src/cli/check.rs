//! `sim check`.

use std::path::PathBuf;

use super::arguments::{Changes, Threads, stem};
use super::progress::Meter;
use super::{answer, tell};
use crate::error::{Error, ErrorKind};
use crate::folder;
use crate::scenario::Layers;
use crate::study::check::{Baseline, JUNIT_SIGNATURE, MARKDOWN_SIGNATURE, Question, Reference};
use crate::study::{Reliability, Runner};

#[derive(clap::Args)]
pub struct Arguments {
    /// The scenario file
    scenario: PathBuf,
    /// Save the figures as a baseline; with --baseline or --against, only if the check passes
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Fail if a figure is worse than in this baseline
    #[arg(long, value_name = "FILE", conflicts_with = "against")]
    baseline: Option<PathBuf>,
    /// Fail if a figure is worse than in the same scenario with this key set; repeats
    #[arg(long, value_name = "KEY=VALUE")]
    against: Vec<String>,
    #[command(flatten)]
    changes: Changes,
    /// The share of single runs that must meet the goals
    #[arg(long, value_name = "SHARE", default_value = "90%", value_parser = Reliability::parse_share)]
    share_of_runs: f64,
    /// How many seeds [default: from 8 to 128, as the figures' scatter calls for]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=10_000))]
    seeds: Option<u16>,
    #[command(flatten)]
    threads: Threads,
    /// Also write the result as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Also write the result as check.md and check.json in this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Print the result as JSON, not as Markdown
    #[arg(long)]
    json: bool,
}

pub fn check(arguments: &Arguments) -> Result<(), Error> {
    let mut layers = arguments.changes.lay_over(&arguments.scenario)?;
    let reference = reference(arguments, &mut layers)?;
    let (name, scenario) = (stem(&arguments.scenario), layers.resolve()?);
    tell("note", &scenario.notes);
    let in_folder = |name: &str| arguments.out.as_ref().map(|out| out.join(name));
    let files = [
        (arguments.junit.clone(), JUNIT_SIGNATURE),
        (in_folder("check.md"), MARKDOWN_SIGNATURE),
        (in_folder("check.json"), "\"study\": \"check\""),
    ];
    arguments.save.iter().try_for_each(|path| Baseline::check_place(path))?;
    for (path, signature) in &files {
        path.iter().try_for_each(|path| {
            folder::refuse_to_replace_other(path, signature, "which no check wrote")
        })?;
    }

    let (meter, compares) = (Meter::new(), reference.is_some());
    let question = Question {
        scenario: &scenario,
        reference,
        seeds: arguments.seeds.map(usize::from),
        share_of_runs: arguments.share_of_runs,
        saves: arguments.save.is_some(),
    };
    let check = question.answer(Runner { threads: arguments.threads.count(), watch: &meter })?;
    drop(meter);
    let (markdown, json) = (check.to_markdown(&name), format!("{:#}\n", serde_json::json!(check)));
    for ((path, _), text) in files.iter().zip([&check.to_junit(&name), &markdown, &json]) {
        path.iter().try_for_each(|path| folder::write_whole(path, text))?;
    }
    if let Some((path, baseline)) = arguments.save.as_ref().zip(check.baseline.as_ref()) {
        let said = match check.passed || !compares {
            true => baseline.write(path).map(|()| format!("saved {} seeds in", baseline.seeds))?,
            false => "the check failed, so nothing was saved in".into(),
        };
        tell("note", &[format!("{said} {}", path.display())]);
    }
    // The Markdown holds them too, but often goes to a file.
    if arguments.json || !std::io::IsTerminal::is_terminal(&std::io::stdout()) {
        tell("warning", &check.warnings);
    }
    answer(arguments.json, |out| write!(out, "{json}"), || markdown)?;
    if check.passed { Ok(()) } else { Err(Error::new(ErrorKind::Gate, check.failures())) }
}

/// A scenario that names no seed takes the baseline's, so that pairs meet the same work.
fn reference(
    arguments: &Arguments,
    layers: &mut Layers,
) -> Result<Option<(Reference, String)>, Error> {
    if let Some(path) = &arguments.baseline {
        let baseline = Baseline::read(path)?;
        if layers.values(&["seed".into()]).is_empty() {
            *layers = layers.clone().seed(baseline.seed);
        }
        return Ok(Some((Reference::Saved(baseline), path.display().to_string())));
    } else if arguments.against.is_empty() {
        return Ok(None);
    }
    let variant = arguments
        .against
        .iter()
        .try_fold(layers.clone(), |layers, key| layers.set_by("--against", key))?;
    Ok(Some((Reference::Variant(Box::new(variant.resolve()?)), arguments.against.join(", "))))
}
