//! `sim serve`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use clap::Args;
use sandtable_model::units::{Span, Time};
use sandtable_serve::Engine;
use sandtable_serve::cluster::{Cluster, Options, Served};
use sandtable_serve::http::{Service, router};

use super::arguments::{Changes, stem};
use super::listening::Listening;
use super::produce::{RESULTS, write_results};
use super::progress::Meter;
use super::{glance, keys, print, proxy, tell};
use crate::error::Error;
use crate::folder::{self, Folder};
use crate::results::Warning;
use crate::run_size::SizeGuard;
use crate::scenario::{Scenario, commands, quantity};
use crate::simulate::refusal;
use crate::words;

#[derive(Args)]
#[group(skip)]
pub struct Arguments {
    /// The scenario file. Its workloads are the templates, and those with a load of their own run
    /// in the background
    #[arg(required_unless_present = "proxy")]
    scenario: Option<PathBuf>,
    #[command(flatten)]
    changes: Changes,
    #[command(flatten)]
    listening: Listening,
    #[command(flatten)]
    keys: keys::Arguments,
    #[command(flatten)]
    proxy: proxy::Arguments,
    /// Virtual time goes this many times as fast as the wall clock
    #[arg(long, value_name = "FACTOR", default_value = "1", value_parser = quantity::factor)]
    speed: f64,
    /// Where the trace and the results go [default: reports/NAME-served]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Write the text of each command into the trace
    #[arg(long)]
    record_commands: bool,
}

pub fn serve(arguments: &Arguments) -> Result<(), Error> {
    let Arguments { scenario: path, changes, listening, keys, proxy, speed, out, record_commands } =
        arguments;
    let Some(path) = path else {
        return proxy::proxy(proxy, listening, out.as_deref(), *record_commands);
    };
    let scenario = changes.lay_over(path)?.serving()?.resolve()?;
    commands::require_costs(&scenario)?;
    tell("note", &scenario.notes);
    tell("note", &notes(&scenario, *speed));
    let name = format!("{}-served", stem(path));
    let out = out.clone().unwrap_or_else(|| folder::default_path(&name, &changes.names(None)));
    let (meter, mut guard) = (Meter::new(), SizeGuard::new(&scenario.model)?);
    let (listener, url) = listening.bind()?;
    let keys = keys.open(&scenario, &out)?;

    let (folder, trace) =
        Folder::for_serving(&out, &RESULTS, &scenario.resolved(), &scenario.files)?;
    let options =
        Options { speed: *speed, trace: Box::new(trace), records_commands: *record_commands };
    let mut cluster = Cluster::new(&scenario, options).map_err(refusal)?;
    while !cluster.skip_to(Time::ZERO + scenario.warmup) {
        guard.check(cluster.sandbox_counts(), cluster.now())?;
        meter.check()?;
    }
    let (engine, handle) = Engine::new();
    let key = keys.issue()?;
    let service = Service::new(&stem(path), handle, keys.keys, listening.is_loopback());
    let serving = listener.serve(router(service));
    tell("note", &[format!("watch the cluster at {url}/")]);
    print(&format!("E2B_API_URL={url}\nE2B_SANDBOX_URL={url}\nE2B_API_KEY={key}\nready\n"))?;
    let (began, mut fits) = (Instant::now(), Ok(()));
    engine.run(&mut cluster, |cluster| {
        fits = guard.check(cluster.sandbox_counts(), cluster.now());
        fits.is_ok() && meter.check().is_ok()
    });
    let served = cluster.finish(&scenario);
    drop(serving);
    write(&name, &scenario, served, began.elapsed(), folder, &out)?;
    fits
}

/// Says what a user could not guess about how the scenario is served.
fn notes(scenario: &Scenario, speed: f64) -> Vec<String> {
    let first = scenario.serving.templates.values().min();
    let base = first.filter(|_| !scenario.serving.templates.values().any(|name| name == "base"));
    let duration = scenario.model.duration.filter(|duration| *duration < Span::LIMIT);
    let lasts = duration.map(|it| words::seconds((it - scenario.warmup).seconds() / speed));
    let notes = [
        base.map(|name| format!("the template `base` stands for `{name}`")),
        lasts.map(|time| format!("the server stops after {time}, when `duration` is over; `--set duration=30d` keeps it up")),
    ];
    notes.into_iter().flatten().collect()
}

/// Writes the results of a served run that took `took` on the wall clock.
fn write(
    name: &str,
    scenario: &Scenario,
    served: Served,
    took: Duration,
    mut folder: Folder,
    out: &Path,
) -> Result<(), Error> {
    served.trace_failure.map_or(Ok(()), |cause| Err(folder.failed(folder::TRACE, &cause)))?;
    let mut results = served.results.map_err(refusal)?;
    if !served.lost.is_zero() {
        let [lost, took] = [served.lost, took].map(|time| words::seconds(time.as_secs_f64()));
        let message = format!(
            "The simulation could not keep up with the wall clock, and virtual time stood still for \
             {lost} of {took}. The live program therefore seemed quicker than it is. Serve at a lower \
             `--speed`, or with less background load."
        );
        results.summary.warnings.insert(0, Warning { kind: "fell_behind".into(), message });
    }
    folder.write(folder::SCENARIO, &scenario.as_served(served.end, &served.first_arrivals).text)?;
    write_results(&mut folder, name, scenario, &results)?;
    // Standard output holds only the lines that a script reads.
    let _ = write!(std::io::stderr(), "{}", glance::run(name, scenario, &results, Some(took), out));
    Ok(())
}
