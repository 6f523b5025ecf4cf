//! Which hosts may be given a workload's shell commands. The probe guest and `process` run none.

use sandtable_model::scenario::Workload;
use sandtable_real::Runtime;

use super::inventory::Target;
use crate::error::{Error, printable};

/// Refuses a command that one of `hosts` could not run. A trace that also gives its cost is
/// replayed there as that much work.
pub fn check(workload: &Workload, hosts: Vec<&Target>) -> Result<(), Error> {
    let quote =
        |text: &str| format!("the command `{}` of `{}`", printable(text, 60), workload.name);
    let (with, without) = hosts.into_iter().partition::<Vec<_>, _>(|host| has_shell(host));
    for text in workload.texts().take_while(|_| !with.is_empty()) {
        sandtable_model::commands::check_command(&text)
            .map_err(|problem| Error::input(format!("{} {problem}", quote(&text))))?;
    }
    let needs_a_shell = match workload.recording() {
        Some(trace) if trace.has_operations => trace.untold(),
        _ => workload.commands.texts.first().cloned(),
    };
    let Some((text, host)) = needs_a_shell.zip(without.first()) else { return Ok(()) };
    let why = match host.host.setup.runtime {
        Runtime::Process => "the `process` runtime isolates nothing",
        _ => "the probe guest has no shell",
    };
    let error = Error::input(format!("{} cannot run on {}: {why}", quote(&text), host.title()));
    Err(host.point_at(error).help(
        "use `--on container`; or make an image with `sim image`, and name it in a hosts file: `runtime = \"firecracker\"`, \
         `image = \"FOLDER\"`",
    ))
}

pub fn notes(workload: &Workload, hosts: Vec<&Target>) -> Vec<String> {
    if !workload.has_texts() {
        return Vec::new();
    }
    let name = &workload.name;
    let (with, without) = hosts.into_iter().partition::<Vec<_>, _>(|host| has_shell(host));
    let stand_in = without.first().map(|host| {
        format!("the commands of `{name}` are not run on {}, which has no Linux guest: it does their recorded CPU work and waits", host.title())
    });
    let is_unbounded = workload.commands.timeout.is_none() && workload.ttl.is_none();
    let hang = (is_unbounded && !with.is_empty())
        .then(|| format!("`{name}` has no `exec_timeout`, so a command that hangs is waited for"));
    stand_in.into_iter().chain(hang).collect()
}

fn has_shell(target: &Target) -> bool {
    target.host.setup.has_shell() || target.is_service()
}
