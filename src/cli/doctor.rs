//! `sim doctor`.

use sandtable_real::Runtime;
use sandtable_real::doctor::{self, Finding, Host};
use serde_json::{Map, Value, json};

use super::progress::Meter;
use super::world::{RealWorld, ServiceFlags};
use super::{print, tell};
use crate::error::{Error, ErrorKind, printable};
use crate::twin::calibration;
use crate::twin::inventory::Inventory;
use crate::words;

#[derive(clap::Args)]
pub struct Arguments {
    /// Check only firecracker, container, process, e2b or the hosts of a file, and fail if that cannot run
    #[arg(long, value_name = "WORLD", value_parser = RealWorld::parse)]
    on: Option<RealWorld>,
    /// Print the result as JSON, and nothing else
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    service: ServiceFlags,
}

/// Examines the hosts. It fails if what `--on` names cannot run or, without that, if no world can.
pub fn examine(arguments: &Arguments) -> Result<(), Error> {
    let Arguments { on, json, service: flags } = arguments;
    let Some(world) = on else {
        flags.require_none()?;
        return this_machine(&[Runtime::Firecracker, Runtime::Container, Runtime::Process], *json);
    };
    let inventory = world.inventory(flags)?;
    match world {
        RealWorld::ThisMachine(runtime) => this_machine(&[*runtime], *json),
        RealWorld::Hosts(_) => hosts(&inventory, *json),
        RealWorld::Service => service(&inventory, *json),
    }
}

fn service(inventory: &Inventory, as_json: bool) -> Result<(), Error> {
    let meter = Meter::new();
    let findings = calibration::service::examine(inventory, || meter.check());
    meter.check()?;
    let (name, ready) = (&inventory.name, is_ready(&findings));
    let report =
        json!({ "format": 1, "worlds": { name: { "ready": ready, "findings": findings } } });
    print(&if as_json {
        format!("{report:#}\n")
    } else {
        section(&format!("--on {name}"), &findings)
    })?;
    ready
        .then_some(())
        .ok_or_else(|| Error::new(ErrorKind::Environment, "the service is not ready"))
}

fn this_machine(runtimes: &[Runtime], as_json: bool) -> Result<(), Error> {
    let worlds: Vec<_> = runtimes.iter().map(|&it| (it, doctor::examine(it))).collect();
    let host = doctor::host();
    print(&if as_json {
        let world = |(runtime, findings): &(Runtime, Vec<_>)| {
            (runtime.to_string(), json!({ "ready": is_ready(findings), "findings": findings }))
        };
        let worlds: Map<_, _> = worlds.iter().map(world).collect();
        let (cores, free) = (host.cores(), host.available_memory);
        let report = json!({ "format": 1, "cores": cores, "free_bytes": free, "worlds": worlds });
        format!("{report:#}\n")
    } else {
        let each = worlds.iter().map(|(it, findings)| section(&format!("--on {it}"), findings));
        format!("This machine has {}.\n\n{}", size(&host), each.collect::<Vec<_>>().join("\n"))
    })?;
    if worlds.iter().any(|(_, findings)| is_ready(findings)) {
        return Ok(());
    }
    let lacks = worlds.iter().flat_map(|(_, findings)| findings).filter(|finding| !finding.ok);
    let lacks: Vec<_> = lacks.map(|finding| finding.what.as_str()).collect();
    Err(Error::new(
        ErrorKind::Environment,
        format!("this machine is not ready: {}", lacks.join(", ")),
    ))
}

/// Examines every host of a file, even if some cannot be reached.
fn hosts(inventory: &Inventory, as_json: bool) -> Result<(), Error> {
    let (meter, mut reports, mut unready) = (Meter::new(), Map::new(), Vec::new());
    for target in &inventory.targets {
        let (name, runtime) = (target.name().unwrap_or_default(), target.host.setup.runtime);
        tell("note", target.wait(1, None).as_slice());
        let (host, findings) = match target.examine(&|| meter.check().is_ok()) {
            Ok((host, findings)) => (Some(host), findings),
            Err(error) => {
                let (message, help) = error.words();
                (None, vec![Finding::new("agent", Err(message.into()), help)])
            }
        };
        meter.check()?;
        unready.extend((!is_ready(&findings)).then_some(name));
        if !as_json {
            let gap = if reports.is_empty() { "" } else { "\n" };
            let size = host.iter().map(|host| format!(", {}", size(host))).collect::<String>();
            print(&section(
                &format!("{gap}{} ({runtime}{size})", printable(name, 100)),
                &findings,
            ))?;
        }
        let report: Value = json!({
            "runtime": runtime,
            "cores": host.as_ref().map(Host::cores),
            "free_bytes": host.and_then(|host| host.available_memory),
            "ready": is_ready(&findings),
            "findings": findings,
        });
        reports.insert(name.into(), report);
    }
    if as_json {
        print(&format!("{:#}\n", json!({ "format": 1, "hosts": reports })))?;
    }
    match unready.is_empty() {
        true => Ok(()),
        false => {
            Err(Error::new(ErrorKind::Environment, format!("not ready: {}", unready.join(", "))))
        }
    }
}

fn is_ready(findings: &[Finding]) -> bool {
    findings.iter().all(|finding| finding.ok)
}

fn size(host: &Host) -> String {
    let free =
        host.available_memory.map(|free| format!(" and {} free", words::bytes(free.0 as f64)));
    words::several(host.cores().into(), "core") + &free.unwrap_or_default()
}

fn section(title: &str, findings: &[Finding]) -> String {
    let mut text = format!("{title}: {}\n", if is_ready(findings) { "ready" } else { "NOT READY" });
    for Finding { what, ok, detail, fix, .. } in findings {
        let found = printable(&format!("{what}: {detail}"), 1100);
        text += &format!("  {:<9}{found}\n", if *ok { "ok" } else { "MISSING" });
        let fix = fix.iter().filter(|fix| !fix.is_empty());
        text.extend(fix.map(|fix| format!("           to get it: {}\n", printable(fix, 500))));
    }
    text
}
