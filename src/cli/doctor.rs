//! `sim doctor`.

use sandtable_real::Runtime;
use sandtable_real::doctor::{self, Finding};

use super::arguments::Doctor;
use super::print;
use crate::error::{Error, ErrorKind};
use crate::words;

/// Fails only if the world that was asked about, or else every world, cannot run here.
pub fn examine(arguments: &Doctor) -> Result<(), Error> {
    let runtimes =
        arguments.on.map_or(vec![Runtime::Firecracker, Runtime::Process], |on| vec![on.into()]);
    let worlds: Vec<_> =
        runtimes.into_iter().map(|runtime| (runtime, doctor::examine(runtime))).collect();
    let (host, is_ready) =
        (doctor::host(), |findings: &[Finding]| findings.iter().all(|finding| finding.ok));
    print(&if arguments.json {
        let world = |(runtime, findings): &(Runtime, Vec<_>)| {
            (
                runtime.to_string(),
                serde_json::json!({ "ready": is_ready(findings), "findings": findings }),
            )
        };
        let worlds: serde_json::Map<_, _> = worlds.iter().map(world).collect();
        let (cores, free) = (host.cpus.len(), host.available_memory);
        format!(
            "{:#}\n",
            serde_json::json!({ "format": 1, "cores": cores, "free_bytes": free, "worlds": worlds })
        )
    } else {
        let free =
            host.available_memory.map(|free| format!(" and {} free", words::bytes(free.0 as f64)));
        let mut text = format!(
            "This machine has {}{}.\n",
            words::several(host.cpus.len() as u64, "core"),
            free.unwrap_or_default()
        );
        for (runtime, findings) in &worlds {
            text += &format!(
                "\n--on {runtime}: {}\n",
                if is_ready(findings) { "ready" } else { "NOT READY" }
            );
            for Finding { what, ok, detail, fix, .. } in findings {
                text += &format!("  {:<9}{what}: {detail}\n", if *ok { "ok" } else { "MISSING" });
                text.extend(fix.iter().map(|fix| format!("           to get it: {fix}\n")));
            }
        }
        text
    })?;
    if worlds.iter().any(|(_, findings)| is_ready(findings)) {
        return Ok(());
    }
    let lacks = worlds.iter().flat_map(|(_, findings)| findings).filter(|finding| !finding.ok);
    let lacks: Vec<_> = lacks.map(|finding| finding.what).collect();
    Err(Error::new(
        ErrorKind::Environment,
        format!("this machine is not ready: {}", lacks.join(", ")),
    ))
}
