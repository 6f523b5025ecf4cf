//! `sim journal check` and `sim journal recover`.

use std::path::{Path, PathBuf};

use sandtable_model::lifecycle::Reason;
use serde_json::json;

use super::arguments::folder_name;
use super::produce::RunRequest;
use super::{glance, print, tell};
use crate::error::{Error, ErrorKind};
use crate::results::Results;
use crate::scenario::Scenario;
use crate::twin::reading::{self, Reading};
use crate::{folder, words};

const DISAGREES: &str =
    "the journal does not give the summary beside it: one was cut off or changed";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Feed it to a fresh model, which must give the same actions
    Check(Journal),
    /// Write the results of a run that was killed
    Recover(Recover),
}

#[derive(clap::Args)]
pub struct Recover {
    #[command(flatten)]
    journal: Journal,
    /// Replace results that differ from the journal's
    #[arg(long)]
    force: bool,
}

#[derive(clap::Args)]
pub struct Journal {
    /// The folder of a real run
    folder: PathBuf,
    /// Print the result as JSON, and nothing else
    #[arg(long)]
    json: bool,
}

pub fn carry_out(command: &Command) -> Result<(), Error> {
    match command {
        Command::Check(arguments) => check(arguments),
        Command::Recover(arguments) => recover(arguments),
    }
}

fn check(arguments: &Journal) -> Result<(), Error> {
    let (out, scenario) = open(&arguments.folder)?;
    let Reading { results, verdict, .. } =
        reading::replay(&scenario, reading::open(&out.join(folder::JOURNAL))?, ())?;
    let (events, actions) = (verdict.events, verdict.effects);
    if !agrees(&out, &results) {
        return Err(Error::new(ErrorKind::Gate, DISAGREES));
    }
    let ends_early = results.summary.cut_short() == Some(Reason::CoordinatorLost);
    tell("note", &Vec::from_iter(ends_early.then(|| "the journal ends before its run did".into())));
    print(&if arguments.json {
        let digest = results.summary.digest;
        let report = json!({ "format": 1, "events": events, "actions": actions, "digest": digest });
        format!("{report:#}\n")
    } else {
        let (events, actions) =
            (words::several(events, "event"), words::several(actions, "action"));
        format!("A fresh model answered the journal's {events} with the same {actions}.\n")
    })
}

fn recover(Recover { journal: arguments, force }: &Recover) -> Result<(), Error> {
    let (out, scenario) = open(&arguments.folder)?;
    if !force && !agrees(&out, &read(&out, &scenario)?.results) {
        return Err(Error::input(DISAGREES).help("--force replaces the results with the journal's"));
    }
    let name = folder_name(&out);
    let results = RunRequest {
        tables: Default::default(),
        name: &name,
        scenario: &scenario,
        out: &out,
        verify: false,
        force: false,
        wanted: Default::default(),
    }
    .recover()?;
    print(&if arguments.json {
        results.summary.to_json()
    } else {
        glance::run(&name, &scenario, &results, None, &out)
    })
}

fn read(out: &Path, scenario: &Scenario) -> Result<Reading, Error> {
    reading::read(scenario, reading::open(&out.join(folder::JOURNAL))?, (), |_| {})
}

/// Whether the folder's summary, if it has one, is of the same run.
fn agrees(out: &Path, results: &Results) -> bool {
    folder::read_summary(out).map_or(true, |stored| stored.digest == results.summary.digest)
}

/// Takes a journal or its folder, and returns the folder and the scenario that was run.
fn open(path: &Path) -> Result<(PathBuf, Scenario), Error> {
    let is_journal = path.file_name().is_some_and(|name| name == folder::JOURNAL);
    let out = if is_journal { Path::new(".").join(path.with_file_name("")) } else { path.into() };
    if !out.join(folder::JOURNAL).is_file() {
        let error = Error::input(format!("{} has no {}", out.display(), folder::JOURNAL));
        return Err(
            error.help("only a real run keeps a journal; a simulated one is repeated by its seed")
        );
    }
    let scenario = crate::presets::layers_from_file(out.join(folder::SCENARIO))?.resolve()?;
    Ok((out, scenario))
}
