//! `sim serve`.

mod harness;
mod images;
mod real;

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use clap::Args;
use sandtable_model::units::{Span, Time};
use sandtable_serve::catalog::Catalog;
use sandtable_serve::cluster::{Cluster, Options, Served};
use sandtable_serve::http::listener::Listener;
use sandtable_serve::http::{Service, router};
use sandtable_serve::{Engine, Handle};

use super::arguments::{Changes, stem};
use super::keys::StartingKeys;
use super::listening::Listening;
use super::produce::{RESULTS, write_results};
use super::progress::Meter;
use super::{glance, keys, print, proxy, tell};
use crate::error::Error;
use crate::folder::{self, Folder};
use crate::results::{Results, Warning};
use crate::run_size::SizeGuard;
use crate::scenario::{Scenario, commands, quantity};
use crate::simulate::refusal;
use crate::words;
use harness::Harness;

/// The folder of the built templates, within the result folder.
const TEMPLATES: &str = "templates";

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
    #[command(flatten)]
    real: real::Arguments,
    /// The registries that clients' template builds may pull from, such as docker.io,127.0.0.1:5000
    /// [default: none]
    #[arg(long, value_name = "LIST", value_delimiter = ',', conflicts_with = "proxy")]
    registries: Vec<String>,
    /// Virtual time goes this many times as fast as the wall clock [default: 1]
    #[arg(long, value_name = "FACTOR", value_parser = quantity::factor)]
    speed: Option<f64>,
    /// Where the trace and the results go [default: reports/NAME-served]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Write the text of each command into the trace
    #[arg(long)]
    record_commands: bool,
    /// A harness to run with the server's three variables. The server stops when it ends
    #[arg(last = true, value_name = "COMMAND", conflicts_with = "proxy")]
    harness: Vec<OsString>,
}

/// A server that listens and knows its keys, but has no cluster yet.
struct Server<'a> {
    arguments: &'a Arguments,
    /// What the page calls the cluster, and what the results call the run.
    names: [String; 2],
    out: PathBuf,
    listener: Option<Listener>,
    url: String,
    keys: StartingKeys,
    /// Only real sandboxes have built templates.
    catalog: Option<Catalog>,
    meter: Meter,
    harness: Option<Harness>,
}

pub fn serve(arguments: &Arguments) -> Result<(), Error> {
    let Arguments { scenario: path, changes, listening, proxy, out, record_commands, .. } =
        arguments;
    let Some(path) = path else {
        return proxy::proxy(proxy, listening, out.as_deref(), *record_commands);
    };
    let harness = match arguments.real.inventory()? {
        Some(inventory) => real::serve(arguments, path, &inventory),
        None if !arguments.registries.is_empty() => {
            Err(Error::input("`--registries` needs real sandboxes").help("add `--on container`"))
        }
        None => simulate(arguments, path, changes.lay_over(path)?.serving()?.resolve()?),
    };
    harness?.map_or(Ok(()), Harness::verdict)
}

fn simulate(
    arguments: &Arguments,
    path: &Path,
    scenario: Scenario,
) -> Result<Option<Harness>, Error> {
    commands::require_costs(&scenario)?;
    let mut guard = SizeGuard::new(&scenario.model)?;
    let mut server = Server::open(arguments, path, &scenario, None)?;
    let (folder, trace) =
        Folder::for_serving(&server.out, &RESULTS, &scenario.resolved(), &scenario.files)?;
    let mut cluster = Cluster::new(&scenario, server.options(trace)).map_err(refusal)?;
    while !cluster.skip_to(Time::ZERO + scenario.warmup) {
        guard.check(cluster.sandbox_counts(), cluster.now())?;
        server.meter.check()?;
    }
    let (began, mut fits) = (Instant::now(), Ok(()));
    let mut served = server.run(Engine::new(), cluster, &scenario, |cluster| {
        fits = guard.check(cluster.sandbox_counts(), cluster.now());
        fits.is_ok()
    })?;
    let took = began.elapsed();
    let results = std::mem::replace(&mut served.results, Ok(None));
    if let Some(mut results) = results.map_err(real::to_error)? {
        if !served.lost.is_zero() {
            results.summary.warnings.insert(0, fell_behind(served.lost, took));
        }
        if let count @ 1.. = served.storage_refusals {
            let message = format!(
                "The server's own `serve.storage` was full for some requests ({count}), which the \
                 cluster would have served. Raise it, and serve again."
            );
            results.summary.warnings.insert(0, Warning { kind: "storage_full".into(), message });
        }
        server.write(&scenario, served, &results, Some(took), folder)?;
    }
    fits.and(Ok(server.harness))
}

impl<'a> Server<'a> {
    fn open(
        arguments: &'a Arguments,
        path: &Path,
        scenario: &Scenario,
        world: Option<&str>,
    ) -> Result<Self, Error> {
        let Arguments { changes, listening, keys, speed, out, registries, .. } = arguments;
        tell("note", &scenario.notes);
        tell("note", &notes(scenario, speed.unwrap_or(1.0)));
        let names = [stem(path), format!("{}-served", stem(path))];
        let out =
            out.clone().unwrap_or_else(|| folder::default_path(&names[1], &changes.names(world)));
        let (meter, (listener, url)) = (Meter::new(), listening.bind()?);
        let keys = keys.open(scenario, &out)?;
        let (projects, capacity) = (keys.keys.projects(), scenario.serving.template_storage);
        let catalog =
            world.map(|_| Catalog::open(&out.join(TEMPLATES), projects, capacity, registries));
        let (listener, catalog) = (Some(listener), catalog.transpose()?);
        Ok(Self { arguments, names, out, listener, url, keys, catalog, meter, harness: None })
    }

    fn options(&self, trace: File) -> Options {
        let Arguments { speed, record_commands, .. } = self.arguments;
        Options {
            speed: speed.unwrap_or(1.0),
            trace: Box::new(trace),
            records_commands: *record_commands,
        }
    }

    /// Says that the server is ready, and serves until it is stopped or `goes_on` says no.
    fn run(
        &mut self,
        (engine, handle): (Engine, Handle),
        mut cluster: Cluster,
        scenario: &Scenario,
        mut goes_on: impl FnMut(&Cluster) -> bool,
    ) -> Result<Served, Error> {
        let (url, key, is_loopback) =
            (&self.url, self.keys.issue()?, self.arguments.listening.is_loopback());
        let mut service = Service::new(&self.names[0], handle, self.keys.keys.clone(), is_loopback);
        if let Some(catalog) = self.catalog.take() {
            catalog.hold(cluster.take_adopted_images());
            service = service.with_catalog(catalog, url.starts_with("https:"));
        }
        let _serving = self.listener.take().map(|it| it.serve(router(service.on(cluster.world()))));
        tell("note", &[format!("watch the cluster at {url}/")]);
        let variables = [("E2B_API_URL", &**url), ("E2B_SANDBOX_URL", url), ("E2B_API_KEY", &key)];
        let lines = variables.map(|(name, value)| format!("{name}={value}\n")).concat() + "ready\n";
        // Standard output is the harness's, if there is one.
        match self.arguments.harness.is_empty() {
            true => print(&lines)?,
            false => _ = write!(std::io::stderr(), "{lines}"),
        }
        self.harness = Harness::start(&self.arguments.harness, &variables);
        engine.run(&mut cluster, |cluster| {
            goes_on(cluster)
                && self.meter.check().is_ok()
                && self.harness.as_mut().is_none_or(Harness::is_running)
        });
        Ok(cluster.finish(scenario))
    }

    /// Writes the results of the run. A simulated one `took` so long on the wall clock.
    fn write(
        &self,
        scenario: &Scenario,
        served: Served,
        results: &Results,
        took: Option<Duration>,
        mut folder: Folder,
    ) -> Result<(), Error> {
        served.trace_failure.map_or(Ok(()), |cause| Err(folder.failed(folder::TRACE, &cause)))?;
        folder.write(
            folder::SCENARIO,
            &scenario.as_served(served.end, &served.first_arrivals).text,
        )?;
        write_results(&mut folder, &self.names[1], scenario, results)?;
        // Standard output holds only the lines that a script reads.
        let glance = glance::run(&self.names[1], scenario, results, took, &self.out);
        let _ = write!(std::io::stderr(), "{glance}");
        Ok(())
    }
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

fn fell_behind(lost: Duration, took: Duration) -> Warning {
    let [lost, took] = [lost, took].map(|time| words::seconds(time.as_secs_f64()));
    let message = format!(
        "The simulation could not keep up with the wall clock, and virtual time stood still for \
         {lost} of {took}. The live program therefore seemed quicker than it is. Serve at a lower \
         `--speed`, or with less background load."
    );
    Warning { kind: "fell_behind".into(), message }
}
