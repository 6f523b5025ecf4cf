//! `sim calibrate`.

use std::path::{Path, PathBuf};

use sandtable_model::units::Bytes;
use serde_json::{Value, json};

use super::progress::Meter;
use super::world::{RealWorld, ServiceFlags};
use super::{print, tell};
use crate::error::{Error, printable};
use crate::scenario::quantity;
use crate::twin::calibration::service::ServiceSubject;
use crate::twin::calibration::{Calibration, LifecycleExperiment, Subject};
use crate::twin::fragment::{self, HEADING};
use crate::twin::inference::mean;
use crate::twin::inventory::Inventory;
use crate::{folder, words};

/// The largest sandbox whose snapshots are measured without `--snapshots`.
const SMALL: Bytes = Bytes(256 << 20);

#[derive(clap::Args)]
pub struct Arguments {
    /// What to measure: firecracker, container, process, e2b or a hosts file
    #[arg(long, value_name = "WORLD", value_parser = RealWorld::parse)]
    on: RealWorld,
    /// The file to write
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// The backend that the costs are for
    #[arg(long, value_name = "NAME", default_value = "microvm")]
    backend: String,
    /// The cores of the node to measure [default: all]
    #[arg(long, value_name = "N")]
    cores: Option<std::num::NonZeroU32>,
    /// The memory of each sandbox, as in 512MiB [default: the least]
    #[arg(long, value_name = "SIZE", value_parser = quantity::bytes)]
    memory: Option<Bytes>,
    /// An OCI image with python3, in which to measure how commands crowd each other out of the
    /// caches [default: the host's image]
    #[arg(long, value_name = "REFERENCE")]
    image: Option<String>,
    /// Measure snapshots even above 256MiB of memory, though each writes all of it to the disk; on
    /// e2b, measure forks
    #[arg(long)]
    snapshots: bool,
    /// Measure pauses that swap memory out, and the resumes after them; on e2b, measure pauses
    #[arg(long)]
    swap: bool,
    /// Take fewer samples, in under 20 s
    #[arg(long)]
    quick: bool,
    /// Replace an earlier calibration
    #[arg(long)]
    force: bool,
    /// Print the mean costs as JSON, and nothing else
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    service: ServiceFlags,
}

pub enum Subjects {
    Hosts(Vec<Subject>),
    Service(Box<ServiceSubject>),
}

pub fn calibrate(arguments: &Arguments) -> Result<(), Error> {
    let Arguments { on, out, backend, cores, memory, snapshots, swap, quick, force, json, .. } =
        arguments;
    if backend.is_empty() {
        return Err(Error::input("`--backend` needs a name"));
    }
    let inventory = on.inventory(&arguments.service)?;
    let with_python = arguments.image.as_ref().map(|it| inventory.with_image(it)).transpose()?;
    let subjects = match inventory.service {
        None => Subjects::Hosts(hosts_to_measure(arguments, &inventory, with_python.as_ref())?),
        Some(_) if cores.is_some() || memory.is_some() => {
            return Err(Error::input("a service takes no `--cores` or `--memory`")
                .help("choose a --template"));
        }
        Some(_) => {
            let (pauses, forks, quick) = (*swap, *snapshots, *quick);
            Subjects::Service(Box::new(ServiceSubject {
                inventory,
                nodes: 1,
                pauses,
                forks,
                quick,
            }))
        }
    };
    let hosts = measure_into(out, &subjects, &[backend], *force)?;
    if *json {
        let mut report = json!({ "format": 1, "backend": backend });
        describe(&hosts, &mut report);
        for host in hosts.chunks(1) {
            host[0].name.iter().for_each(|name| describe(host, &mut report["hosts"][name]));
        }
        return print(&format!("{report:#}\n"));
    }
    let mut text = String::new();
    for host in hosts.chunks(1) {
        text += &format!("{}\n\n", printable(&host[0].headline(), 500));
        for (cost, parts) in fragment::mixture(host) {
            let paid = parts.iter().filter(|(_, samples)| mean(samples) > 0.0);
            let paid = paid.map(|(part, it)| format!("{part} {}", words::seconds(mean(it))));
            text += &format!("  {cost:<8}{}\n", paid.collect::<Vec<_>>().join(", "));
        }
        if let Some([cpu, wait]) = fragment::mount(host).map(|parts| parts.map(words::seconds)) {
            text += &format!("  mount   cpu {cpu}, wait {wait}, for each layer\n");
        }
        for (cost, speed) in fragment::speeds(host) {
            text += &format!("  {cost:<8}{} a second, on one core\n", words::bytes(speed));
        }
        for (key, value) in fragment::mechanisms(host) {
            text += &format!("  {key} = {value}\n");
        }
        if host[0].cores.is_some() && host[0].mechanisms().refill[1] == 0.0 {
            text += "\n`refill` was not measured. Its probe needs containers or Linux guests, an \
                --image with python3, and room for eight sandboxes on each core.\n";
        }
        if let Some(error) = fragment::error(host) {
            let error = crate::answer::shortfalls(error);
            text += &format!("\nOn runs that these costs did not come from, {error}.\n");
        }
        text += "\n";
    }
    let out = printable(&out.display().to_string(), 500);
    print(&format!(
        "{text}Those are means. Use their distributions with: sim run SCENARIO --with {out}\n"
    ))
}

fn hosts_to_measure(
    arguments: &Arguments,
    inventory: &Inventory,
    with_python: Option<&Inventory>,
) -> Result<Vec<Subject>, Error> {
    let Arguments { cores, memory, snapshots, swap, quick, .. } = arguments;
    let has_snapshots = |at: usize| inventory.targets[at].host.setup.has_snapshots();
    if (*snapshots || *swap) && !(0..inventory.targets.len()).all(has_snapshots) {
        let flag = if *swap { "--swap" } else { "--snapshots" };
        return Err(Error::input(format!(
            "`{flag}` needs snapshots, which only Firecracker's probe guest has"
        )));
    }
    let (memory, swap) = (memory.unwrap_or_default(), *swap);
    let is_cheap = |at| memory <= SMALL || !has_snapshots(at);
    let subject = |at: usize| Subject {
        inventory: inventory.only(at),
        with_python: with_python.map(|it| it.only(at)),
        nodes: inventory.targets[at].host.nodes.clone(),
        cores: cores.map(u32::from),
        memory,
        lifecycle: (*snapshots || swap || is_cheap(at))
            .then_some(LifecycleExperiment { memory, swap }),
        quick: *quick,
    };
    let subjects: Vec<_> = (0..inventory.targets.len()).map(subject).collect();
    if subjects.iter().any(|subject| subject.lifecycle.is_none()) {
        let note = "with this much memory, only `--snapshots` measures restore, fork, pause, resume and reset";
        tell("note", &[note.into()]);
    }
    Ok(subjects)
}

/// Measures the subjects, and writes the fragment for `backends` to `out`.
pub fn measure_into(
    out: &Path,
    subjects: &Subjects,
    backends: &[&str],
    force: bool,
) -> Result<Vec<Calibration>, Error> {
    if out.symlink_metadata().is_ok() {
        if !folder::begins_with(out, HEADING) {
            return Err(folder::would_replace(out, "which is no calibration"));
        } else if !force {
            let error = Error::input(format!("{} holds an earlier calibration", out.display()));
            return Err(error.help("choose another place with --out, or replace it with --force"));
        }
    }
    let meter = Meter::new();
    let hosts = match subjects {
        Subjects::Hosts(subjects) => measure_in_turn(subjects, &meter)?,
        Subjects::Service(it) => vec![it.measure(|share| meter.show_share(share, "calibrating"))?],
    };
    for host in &hosts {
        let of = host.name.iter().map(|name| format!(" of {name}")).collect::<String>();
        let caution = crate::answer::disturbance(host.stolen_share);
        let caution = caution.or(crate::answer::simulated_service(&host.world).map(String::from));
        tell("warning", caution.map(|it| format!("calibration{of}: {it}")).as_slice());
    }
    folder::write_whole(out, &fragment::fragment(&hosts, backends))?;
    Ok(hosts)
}

fn measure_in_turn(subjects: &[Subject], meter: &Meter) -> Result<Vec<Calibration>, Error> {
    // No host is measured until all have answered.
    let benches = subjects.iter().map(|subject| {
        let target = &subject.inventory.targets[0];
        target.require_a_node_of(subject.cores)?;
        tell("note", target.wait(1, subject.cores).as_slice());
        subject.bench(&|| meter.check().is_ok())
    });
    let benches = benches.collect::<Result<Vec<_>, _>>()?;
    let hosts = benches.iter().enumerate().map(|(done, bench)| {
        let of_all = |share| (done as f64 + share) / benches.len() as f64;
        bench.measure(|share| meter.show_share(of_all(share), "calibrating"))
    });
    hosts.collect()
}

/// Adds the hosts' world, their fewest cores, and the mean of each part of each cost.
fn describe(hosts: &[Calibration], report: &mut Value) {
    report["world"] = fragment::world(hosts.iter().map(|host| &host.world)).into();
    report["cores"] = hosts.iter().filter_map(|host| host.cores).min().into();
    for (cost, parts) in fragment::mixture(hosts) {
        report[cost] = parts.iter().map(|(part, it)| (format!("{part}_s"), mean(it))).collect();
    }
    if let Some([cpu, wait]) = fragment::mount(hosts) {
        report["mount"] = json!({ "cpu_s": cpu, "wait_s": wait });
    }
    report["error"] = json!(fragment::error(hosts));
    for (cost, speed) in fragment::speeds(hosts) {
        report[format!("{cost}_bytes_per_s")] = speed.into();
    }
}
