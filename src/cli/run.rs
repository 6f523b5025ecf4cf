//! `sim run` and `sim replay`.

use std::path::Path;

use sandtable_sim::invariants::Checker;

use super::arguments::{Changes, Output, Record, Replay, Run, stem};
use super::progress::Meter;
use super::{glance, print, tell};
use crate::error::Error;
use crate::folder::{self, Folder, Records, Wanted};
use crate::report;
use crate::scenario::{Layers, Scenario};
use crate::trace::Options;

pub fn run(arguments: &Run) -> Result<(), Error> {
    let Run { scenario: path, changes, output } = arguments;
    if path.is_dir() {
        let help = format!("`sim run {}` repeats a run", path.join(folder::SCENARIO).display());
        return Err(Error::input(format!("{} is a folder", path.display())).help(help));
    }
    let scenario = changes.set_keys(changes.lay_files(Layers::from_file(path)?)?)?.resolve()?;
    carry_out(&stem(path), &scenario, changes, output)
}

pub fn replay(arguments: &Replay) -> Result<(), Error> {
    let Replay { source, changes, output, reading } = arguments;
    let (name, layers) = if source.is_dir() {
        let name = source.canonicalize().ok().and_then(|path| Some(path.file_name()?.to_owned()));
        let name = format!("{}-replay", name.unwrap_or_default().to_string_lossy());
        (name, replay_of_folder(source, changes, &reading.options()?)?)
    } else {
        (
            stem(source),
            changes.lay_files(Layers::default())?.replaying(source, &reading.options()?, false)?,
        )
    };
    carry_out(&name, &changes.set_keys(layers)?.resolve()?, changes, output)
}

/// The trace of an earlier run, on that run's cluster and clock.
pub fn replay_of_folder(
    source: &Path,
    changes: &Changes,
    options: &Options,
) -> Result<Layers, Error> {
    let (scenario, trace) = (source.join(folder::SCENARIO), source.join(folder::TRACE));
    if !scenario.is_file() {
        let message = format!(
            "{} is not the folder of a run: it has no {}",
            source.display(),
            folder::SCENARIO
        );
        return Err(Error::input(message));
    }
    if !trace.is_file() {
        let help = format!(
            "`sim run {} --record trace --out {}` adds it",
            scenario.display(),
            source.display()
        );
        return Err(
            Error::input(format!("{} has no {}", source.display(), folder::TRACE)).help(help)
        );
    }
    changes.lay_files(Layers::from_file(scenario)?)?.replaying(&trace, options, true)
}

fn carry_out(
    name: &str,
    scenario: &Scenario,
    changes: &Changes,
    output: &Output,
) -> Result<(), Error> {
    tell(&scenario.notes);
    let path = output.out.clone().unwrap_or_else(|| folder::default_path(name, &changes.names()));
    let wanted = Wanted {
        sandboxes: output.record.contains(&Record::Sandboxes),
        trace: output.record.contains(&Record::Trace),
    };
    let files: Vec<_> = [folder::SUMMARY, folder::TIMELINE, folder::REPORT]
        .into_iter()
        .chain(wanted.names())
        .collect();
    let meter = Meter::start(&scenario.model);
    let folder = Folder::open(&path, &files, &scenario.resolved(), &scenario.files)?;
    let records = Records::open(&scenario.model, wanted, &folder)?;
    let checker = output.verify.then(|| Checker::new(&scenario.model));
    // The plain run gets a loop of its own, in which the other observers cost nothing.
    let results = if records.is_none() && checker.is_none() {
        scenario.simulate_watched((), |progress, ()| meter.show(&progress))?.0
    } else {
        let (results, (records, checker)) =
            scenario.simulate_watched((records, checker), |progress, (records, _)| {
                records.iter().try_for_each(|records| records.check(&folder))?;
                meter.show(&progress)
            })?;
        records.map(|records| records.close(&folder)).transpose()?;
        checker.map(|checker| scenario.verdict(checker)).transpose()?;
        results
    };
    let (json, took) = (results.summary.to_json(), meter.elapsed());
    folder.write(folder::SUMMARY, &json)?;
    folder.write(folder::TIMELINE, &results.timeline.to_csv())?;
    folder.write(folder::REPORT, &report::run(name, scenario, &results))?;
    meter.finish()?;
    folder.commit()?;
    print(&if output.json { json } else { glance::run(name, scenario, &results, took, &path) })
}
