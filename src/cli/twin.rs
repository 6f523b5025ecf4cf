//! `sim twin`: calibrate, predict, run for real, compare.

use std::path::{Path, PathBuf};

use sandtable_model::scenario::Scenario as Model;
use sandtable_real::service::Service;

use super::arguments::{Changes, stem};
use super::calibrate::Subjects;
use super::produce::RunRequest;
use super::progress::Meter;
use super::world::{RealWorld, ServiceFlags};
use super::{calibrate, compare, run, tell};
use crate::error::{Error, ErrorKind};
use crate::extremes::Extremes;
use crate::folder::{self, Folder, Wanted};
use crate::scenario::{Scenario, commands, quantity};
use crate::twin::calibration::service::ServiceSubject;
use crate::twin::calibration::{Calibration, Subject};
use crate::twin::comparison::Run;
use crate::twin::hosting::{self, Hosting};
use crate::twin::inference::median;
use crate::twin::inventory::Inventory;
use crate::twin::snapshots;
use crate::words;

#[derive(clap::Args)]
pub struct Arguments {
    /// The scenario file
    scenario: PathBuf,
    /// Where it really runs: firecracker, container, process, e2b or a hosts file
    #[arg(long, value_name = "WORLD", value_parser = RealWorld::parse)]
    on: RealWorld,
    #[command(flatten)]
    changes: Changes,
    /// How many real runs to make
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=1000))]
    repeats: u32,
    /// Fail unless every figure's error is within this, as in 10%. A real run may be slower by
    /// the share of time that a hypervisor stole from it
    #[arg(long, value_name = "SHARE", value_parser = quantity::tolerance)]
    within: Option<f64>,
    /// Use this file from `sim calibrate`, and do not calibrate again
    #[arg(long, value_name = "FILE")]
    calibration: Option<PathBuf>,
    /// Calibrate with fewer samples
    #[arg(long)]
    quick: bool,
    /// Where results go [default: reports/NAME-twin, with a suffix for each --with, --set and --on]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Replace the results of an earlier twin
    #[arg(long)]
    force: bool,
    /// Print the result as JSON, and nothing else
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    service: ServiceFlags,
}

pub fn twin(arguments: &Arguments) -> Result<(), Error> {
    let Arguments { scenario: path, changes, repeats, force, .. } = arguments;
    let (name, inventory) = (stem(path), arguments.on.inventory(&arguments.service)?);
    let out = arguments.out.clone().unwrap_or_else(|| {
        folder::default_path(&format!("{name}-twin"), &changes.names(Some(&inventory.name)))
    });
    let real_run = |number: u32| format!("real-{number}");
    let layers = changes.lay_files(crate::presets::layers_from_file(path)?)?;
    let layers = if inventory.service.is_some() { layers.for_a_service() } else { layers };

    // Every check that can refuse the scenario comes before anything is measured.
    let uncalibrated = changes.set_keys(layers.clone())?.resolve()?;
    tell("note", &uncalibrated.notes);
    commands::require_costs(&uncalibrated)?;
    let played = hosting::as_played(&uncalibrated, &inventory)?;
    let hosting = Hosting::new(&played.model, &inventory)?;
    (1..=*repeats).try_for_each(|number| {
        folder::refuse_to_lose_a_real_run(&out.join(real_run(number)), *force)
    })?;
    drop(Folder::for_report(&out, folder::COMPARISON)?);
    tell("note", &hosting.waits());
    let meter = Meter::new();
    let started = hosting.start(|_| meter.check().is_ok())?;
    let template = started.service().and_then(|service| service.templates.first().cloned());
    drop(started);

    let calibration = arguments.calibration.clone().unwrap_or_else(|| out.join("calibration.toml"));
    if arguments.calibration.is_none() {
        let (model, quick) = (&uncalibrated.model, arguments.quick);
        let subjects = match inventory.service.clone() {
            Some(service) => service_to_measure(model, Service { template, ..service }, quick),
            None => hosts_to_measure(model, &inventory, &hosting, quick),
        };
        measure(&uncalibrated, &subjects, &calibration, *force)?;
    }
    let hint = "the calibration must name the scenario's backend: see `sim calibrate --backend`";
    let scenario = changes
        .set_keys(layers.with(&calibration)?)?
        .resolve()
        .map_err(|error| error.help(hint))?;
    // A verdict must not outlive the runs that it was about.
    folder::Folder::clear(&out)?;
    let make = |part: String, inventory: Option<&Inventory>| -> Result<Run, Error> {
        let played = inventory.map(|it| hosting::as_played(&scenario, it)).transpose()?;
        let scenario = played.as_deref().unwrap_or(&scenario);
        let request = RunRequest {
            tables: Default::default(),
            name: &name,
            scenario,
            out: &out.join(&part),
            verify: false,
            force: *force,
            wanted: Wanted::default(),
        };
        let results = inventory
            .map_or_else(|| request.simulate(), |inventory| request.run_for_real(inventory))?;
        run::require_whole(&results.summary)?;
        Ok(Run { name: part, scenario: scenario.clone(), summary: results.summary })
    };
    let predicted = make("predicted".into(), None)?;
    let each = words::seconds(predicted.summary.length_s);
    let runs = words::several((*repeats).into(), "run");
    tell("note", &[format!("now {runs} on {}, predicted to take {each} each", inventory.name)]);
    let measured = (1..=*repeats)
        .map(|number| make(real_run(number), Some(&inventory)))
        .collect::<Result<Vec<_>, _>>()?;
    let earlier = (repeats + 1..).map(|number| out.join(real_run(number)));
    earlier.take_while(|path| *force && path.is_dir()).try_for_each(|path| Folder::clear(&path))?;

    let comparison = compare::show(&name, &predicted, &measured, &out, arguments.json)?;
    let Some(tolerance) = arguments.within else { return Ok(()) };
    let stolen = measured.iter().filter_map(|run| run.summary.real.as_ref()?.stolen_share);
    let stolen = median(&Vec::from_iter(stolen));
    let beyond = comparison.beyond(tolerance, stolen);
    let beyond: Vec<_> = beyond.map(|row| row.label.as_str()).collect();
    if beyond.is_empty() {
        return Ok(());
    } else if let Some(caution) = crate::answer::disturbance(Some(stolen)) {
        return Err(Error::new(ErrorKind::Environment, "these runs cannot be judged").help(caution));
    }
    Err(Error::new(
        ErrorKind::Gate,
        format!("the error is over {} on: {}", words::percent(tolerance), beyond.join("; ")),
    ))
}

/// Returns each host that has nodes, with its largest node and the largest sandboxes.
fn hosts_to_measure(
    model: &Model,
    inventory: &Inventory,
    hosting: &Hosting<'_>,
    quick: bool,
) -> Subjects {
    let memory = model.workloads.iter().map(|workload| Extremes::of(workload).memory).max();
    let subject = |at| {
        let cores = hosting.groups_on(at).map(|group| group.cores).max()?;
        let memory = memory.unwrap_or_default();
        let lifecycle = snapshots::lifecycle(model, &inventory.targets[at].host.setup);
        let nodes = inventory.targets[at].host.nodes.clone();
        Some(Subject {
            with_python: None,
            inventory: inventory.only(at),
            nodes,
            cores,
            memory,
            lifecycle,
            quick,
        })
    };
    Subjects::Hosts((0..inventory.targets.len()).filter_map(subject).collect())
}

fn service_to_measure(model: &Model, service: Service, quick: bool) -> Subjects {
    Subjects::Service(Box::new(ServiceSubject {
        inventory: Inventory::of_service(service),
        nodes: model.node_count() as u64,
        pauses: model.workloads.iter().any(|it| it.options.pause_idle.is_some()),
        forks: model.workloads.iter().any(|it| it.options.fork.is_some()),
        quick,
    }))
}

fn measure(scenario: &Scenario, subjects: &Subjects, out: &Path, force: bool) -> Result<(), Error> {
    let model = &scenario.model;
    // A scenario that names no backend takes the calibration's, which is called `microvm`.
    let named = model
        .backends
        .iter()
        .map(|backend| if scenario.has_backends() { backend.name.as_str() } else { "microvm" });
    let hosts = calibrate::measure_into(out, subjects, &named.collect::<Vec<_>>(), force)?;
    tell("note", &hosts.iter().map(Calibration::headline).collect::<Vec<_>>());
    Ok(())
}
