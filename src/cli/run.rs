//! `sim run` and `sim replay`.

use std::io::Write;
use std::path::Path;
use std::time::Instant;

use sandtable_model::lifecycle::Reason;

use super::arguments::{Changes, Output, Record, Replay, Run, Tables, folder_name, stem};
use super::produce::RunRequest;
use super::world::{RealWorld, World};
use super::{answer, glance, tell};
use crate::error::{Error, ErrorKind};
use crate::folder::{self, Wanted};
use crate::results::Summary;
use crate::scenario::{Layers, Scenario};
use crate::trace::Options;
use crate::trace::served::SERVED_HEADER;
use crate::twin::hosting;

pub fn run(arguments: &Run) -> Result<(), Error> {
    let Run { scenario: path, changes, output, format } = arguments;
    let layers = changes.lay_over(path)?;
    let is_on_a_service = output.on == World::Real(RealWorld::Service);
    let scenario = if is_on_a_service { layers.for_a_service() } else { layers }.resolve()?;
    let beside = Path::new(".").join(path.with_file_name(""));
    let repeats_a_run = path.ends_with(folder::SCENARIO) && beside.join(folder::SUMMARY).is_file();
    let name = if repeats_a_run { format!("{}-again", folder_name(&beside)) } else { stem(path) };
    carry_out(&name, &scenario, changes, output, *format)
}

pub fn replay(arguments: &Replay) -> Result<(), Error> {
    let Replay { source, changes, output, reading, what_if } = arguments;
    let (name, layers) = if folder::is_a_run(source) {
        let name = format!("{}-replay", folder_name(source));
        (name, replay_of_folder(source, changes, &reading.options()?)?)
    } else {
        (
            super::trace::name(source),
            changes.lay_files(crate::presets::no_layers())?.replaying(
                source,
                &reading.options()?,
                None,
            )?,
        )
    };
    let scenario = changes.set_keys(what_if.apply(layers)?)?.resolve()?;
    let name = [vec![name], reading.names(), what_if.names()].concat().join("+");
    carry_out(&name, &scenario, changes, output, reading.tables())
}

/// The trace of an earlier run, on that run's cluster and clock.
fn replay_of_folder(source: &Path, changes: &Changes, options: &Options) -> Result<Layers, Error> {
    let scenario = source.join(folder::SCENARIO);
    let trace = folder::table_in(source, folder::TRACE).unwrap_or(source.join(folder::TRACE));
    if !source.join(folder::SUMMARY).exists() && folder::begins_with(&trace, SERVED_HEADER) {
        tell(
            "note",
            &["the server was killed, so this replays the requests that it had answered"
                .to_owned()],
        );
        let read = crate::trace::describe(&trace, options)?;
        let end = read.origin as f64 / 1e9 + read.stats.span_s;
        let layers = crate::presets::layers_from_file(scenario)?
            .set(&format!("duration={}ms", (end * 1e3) as u64 + 1))?;
        return changes.lay_files(layers)?.replaying(&trace, options, Some(&Summary::default()));
    }
    let summary = folder::read_summary(source)?;
    if !trace.is_file() {
        let help = match summary.real {
            Some(_) => format!("`sim journal recover {}` writes it again", source.display()),
            None => format!(
                "`sim run {} --record trace --out {}` adds it",
                scenario.display(),
                source.display()
            ),
        };
        return Err(
            Error::input(format!("{} has no {}", source.display(), folder::TRACE)).help(help)
        );
    }
    changes.lay_files(crate::presets::layers_from_file(scenario)?)?.replaying(
        &trace,
        options,
        Some(&summary),
    )
}

/// A real run that was cut short has its results, but did not do what was asked.
pub fn require_whole(summary: &Summary) -> Result<(), Error> {
    let (kind, what) = match summary.cut_short() {
        None => return Ok(()),
        Some(Reason::Interrupted) => (ErrorKind::Interrupted, "interrupted"),
        Some(_) => (ErrorKind::Environment, "every node was lost"),
    };
    Err(Error::new(kind, format!("{what}; what was measured until then is kept")))
}

fn carry_out(
    name: &str,
    scenario: &Scenario,
    changes: &Changes,
    output: &Output,
    tables: Tables,
) -> Result<(), Error> {
    tell("note", &scenario.notes);
    let (site, began) = (output.on.inventory(&output.service)?, Instant::now());
    let played = site.as_ref().map(|site| hosting::as_played(scenario, site)).transpose()?;
    let scenario = played.as_deref().unwrap_or(scenario);
    let world = site.as_ref().map(|site| site.name.as_str());
    let out =
        output.out.clone().unwrap_or_else(|| folder::default_path(name, &changes.names(world)));
    let [sandboxes, trace, perfetto] = [Record::Sandboxes, Record::Trace, Record::Perfetto]
        .map(|file| output.record.contains(&file));
    let wanted = Wanted { sandboxes, trace, perfetto };
    let job = RunRequest {
        name,
        scenario,
        out: &out,
        verify: output.verify,
        force: output.force,
        wanted,
        tables,
    };
    let results = match &site {
        Some(site) => job.run_for_real(site)?,
        None => job.simulate()?,
    };
    if output.json {
        tell("warning", &crate::answer::warnings(scenario, &results.summary));
    }
    let took = site.is_none().then(|| began.elapsed());
    let json = |out: &mut dyn Write| out.write_all(results.summary.to_json().as_bytes());
    answer(output.json, json, || glance::run(name, scenario, &results, took, &out))?;
    require_whole(&results.summary)
}
