//! Puts a scenario's nodes on this machine, or says what would fit.

use std::io::Write;
use std::process::Command;

use sandtable_model::scenario::{self as model, Arrivals, NodeGroup, Usage, Workload};
use sandtable_model::units::{Bytes, Cores};
use sandtable_real::Runtime;
use sandtable_real::coordinator::{Coordinator, Fault, Progress};
use sandtable_real::doctor::{self, Host};

use crate::error::{Error, ErrorKind};
use crate::scenario::dotted;
use crate::{simulate, words};

/// A scenario that this machine can hold, with the CPUs that each node gets.
pub struct Hosting<'a> {
    scenario: &'a model::Scenario,
    runtime: Runtime,
    cpus: Vec<Vec<usize>>,
}

/// The agents of a [`Hosting`], ready for one run.
pub struct Started<'a> {
    scenario: &'a model::Scenario,
    coordinator: Coordinator,
}

/// The least and the most that any sandbox of a workload asks for.
pub struct Extremes {
    pub least: Usage,
    pub memory: Bytes,
    pub threads: u16,
}

impl<'a> Hosting<'a> {
    pub fn new(scenario: &'a model::Scenario, runtime: Runtime) -> Result<Self, Error> {
        Self::on(&doctor::host(), scenario, runtime)
    }

    pub fn start(&self) -> Result<Started<'a>, Error> {
        let program = std::env::current_exe().map_err(|cause| failure(Fault::Spawn(cause)))?;
        let agent = || {
            let mut command = Command::new(&program);
            command.arg("node");
            command
        };
        let coordinator = Coordinator::start(self.runtime, &self.cpus, agent).map_err(failure)?;
        Ok(Started { scenario: self.scenario, coordinator })
    }

    fn on(host: &Host, scenario: &'a model::Scenario, runtime: Runtime) -> Result<Self, Error> {
        let hosting = |cpus| Self { scenario, runtime, cpus };
        // A host that can hold nothing is better explained by its agent's refusal.
        if host.most_sandboxes == 0 {
            return Ok(hosting(vec![host.cpus.clone()]));
        }
        refuse_what_the_runtime_lacks(scenario, runtime)?;
        refuse_too_many_nodes(host, scenario)?;
        refuse_too_many_sandboxes(host, scenario, runtime)?;
        let mut free = host.cpus.iter().copied();
        let take = |group: &NodeGroup| {
            free.by_ref().take(group.cores.map_or(usize::MAX, |n| n as usize)).collect()
        };
        Ok(hosting(scenario.each_node().map(take).collect()))
    }
}

impl Started<'_> {
    /// Runs the scenario until it ends or `go_on` says no.
    pub fn run(
        self,
        journal: impl Write,
        go_on: impl FnMut(Progress) -> bool,
    ) -> Result<(), Error> {
        let threads: Vec<_> =
            self.scenario.workloads.iter().map(|w| Extremes::of(w).threads).collect();
        self.coordinator.run(self.scenario, &threads, journal, go_on).map_err(failure)
    }
}

impl Extremes {
    pub fn of(workload: &Workload) -> Self {
        let Workload { cpu, memory, exec, .. } = workload;
        let (mut cpus, mut memories) =
            (vec![cpu.smallest(), cpu.largest()], vec![memory.smallest(), memory.largest()]);
        let mut threads = exec.threads.largest().clamp(1, u16::MAX.into()) as u16;
        if let Arrivals::Trace(recording) = &workload.arrivals {
            fn given<T: Copy>(own: Vec<T>, recorded: impl Iterator<Item = Option<T>>) -> Vec<T> {
                recorded
                    .flat_map(|value| value.map_or([own[0], own[1]], |value| [value; 2]))
                    .collect()
            }
            cpus = given(cpus, recording.sandboxes.iter().map(|sandbox| sandbox.cpu));
            memories = given(memories, recording.sandboxes.iter().map(|sandbox| sandbox.memory));
            threads = recording.steps.iter().map(|step| step.threads).fold(threads, u16::max);
        }
        let least = Usage::of(
            cpus.iter().copied().min().unwrap_or_default(),
            memories.iter().copied().min().unwrap_or_default(),
        );
        let threads = threads.min(cpus.into_iter().max().unwrap_or(Cores::ONE).threads());
        Self { least, memory: memories.into_iter().max().unwrap_or_default(), threads }
    }
}

fn refusal(message: String, keys: impl IntoIterator<Item = (String, String)>) -> Error {
    let flags: Vec<_> =
        keys.into_iter().map(|(key, value)| format!("--set {key}={value}")).collect();
    Error::input(message).help(format!("this would fit: {}", flags.join(" ")))
}

fn key(group: &NodeGroup, key: &str) -> String {
    dotted(&["nodes", &group.name, key])
}

fn refuse_what_the_runtime_lacks(
    scenario: &model::Scenario,
    runtime: Runtime,
) -> Result<(), Error> {
    if let Some(group) = scenario.nodes.iter().find(|group| group.speed != 1.0) {
        let message = format!(
            "a real node has the speed of its host, but `{}` is {}",
            key(group, "speed"),
            group.speed
        );
        return Err(refusal(message, [(key(group, "speed"), "1".into())]));
    }
    for workload in &scenario.workloads {
        let (Extremes { memory, threads, .. }, name) = (Extremes::of(workload), &workload.name);
        let (most_threads, most_memory) = (runtime.most_threads(), runtime.footprint().largest);
        let (what, key, most) = if threads > most_threads {
            (
                format!("{threads} `threads`"),
                dotted(&["workloads", name, "exec", "threads"]),
                most_threads.to_string(),
            )
        } else if memory > most_memory {
            let most = format!("{}MiB", most_memory.0 / Bytes::MIB.0);
            (
                format!("{} of `memory`", words::bytes(memory.0 as f64)),
                dotted(&["workloads", name, "memory"]),
                most,
            )
        } else {
            continue;
        };
        let message = format!(
            "a sandbox of `{name}` may ask for {what}, but the `{runtime}` runtime has at most {most}"
        );
        return Err(match workload.arrivals {
            Arrivals::Trace(_) => Error::input(message),
            _ => refusal(message, [(key, most)]),
        });
    }
    Ok(())
}

/// Nodes never share a core, and together have no more memory than the host has free.
fn refuse_too_many_nodes(host: &Host, scenario: &model::Scenario) -> Result<(), Error> {
    let total = |each: fn(&NodeGroup) -> u64| -> u128 {
        scenario.each_node().map(|g| u128::from(each(g))).sum()
    };
    let (cores, memory) =
        (total(|g| g.cores.unwrap_or(0).into()), total(|g| g.memory.unwrap_or_default().0));
    let (cpus, free) =
        (host.cpus.len() as u32, host.available_memory.map_or(u64::MAX, |free| free.0));
    let message = if cores > cpus.into() {
        format!("the scenario's nodes have {cores} cores in all, but this machine has {cpus}")
    } else if memory > free.into() {
        let [memory, free] = [memory as f64, free as f64].map(words::bytes);
        format!(
            "the scenario's nodes have {memory} of memory in all, but this machine has {free} free"
        )
    } else {
        return Ok(());
    };
    let (mut keys, mut left) = (Vec::new(), cpus);
    let share = (cpus / scenario.nodes.len() as u32).max(1);
    for group in &scenario.nodes {
        let cores = group.cores.unwrap_or(1).min(share);
        let count = group.count.min(share.min(left) / cores);
        left -= count * cores;
        // Half of what is free, since that changes from moment to moment.
        let memory = free / 2 / u64::from(cpus) * u64::from(cores);
        let changes = [
            (count != group.count, "count", count.to_string()),
            (count > 0 && Some(cores) != group.cores, "cores", cores.to_string()),
            (
                count > 0 && group.memory > Some(Bytes(memory)),
                "memory",
                format!("{}MiB", memory / Bytes::MIB.0),
            ),
        ];
        keys.extend(
            changes
                .into_iter()
                .filter(|change| change.0)
                .map(|(_, name, value)| (key(group, name), value)),
        );
    }
    Err(refusal(message, keys))
}

/// However slow the host turns out to be, what admission lets in must fit into it.
fn refuse_too_many_sandboxes(
    host: &Host,
    scenario: &model::Scenario,
    runtime: Runtime,
) -> Result<(), Error> {
    let extremes: Vec<_> = scenario.workloads.iter().map(Extremes::of).collect();
    let least =
        extremes.iter().fold(Usage::UNLIMITED, |least, each| least.zip(each.least, u64::min));
    let each =
        runtime.footprint().of(extremes.iter().map(|each| each.memory).max().unwrap_or_default());
    let room =
        host.available_memory.map_or(u64::MAX, |free| free.0 / each.0).min(host.most_sandboxes);
    let asked = scenario.workloads.iter().map(|workload| match &workload.arrivals {
        Arrivals::Trace(recording) => recording.sandboxes.len() as u64,
        Arrivals::Closed { clients, .. } => workload.count.unwrap_or(u64::MAX).min(*clients),
        _ => workload.count.unwrap_or(u64::MAX),
    });
    let admitted = scenario.each_node().map(|group| {
        let Usage { cpu, memory, sandboxes } =
            group.capacity.zip(least, |most, each| most.checked_div(each).unwrap_or(u64::MAX));
        cpu.0.min(memory.0).min(sandboxes)
    });
    let most = asked.fold(0, u64::saturating_add).min(admitted.fold(0, u64::saturating_add));
    if most <= room {
        return Ok(());
    }
    let many = if most == u64::MAX { "any number of".into() } else { words::count(most) };
    let message = format!(
        "{many} sandboxes could be alive at once, but this machine has room for {}",
        words::count(room)
    );
    let cap = (room / 2 / scenario.node_count() as u64).max(1).to_string();
    let keys = scenario.nodes.iter().flat_map(|group| {
        let cores = group.cores.is_none().then(|| {
            [
                (key(group, "cores"), host.cpus.len().to_string()),
                (key(group, "cpu_overcommit"), "1e6".into()),
            ]
        });
        cores.into_iter().flatten().chain([(key(group, "max_sandboxes"), cap.clone())])
    });
    Err(refusal(message, keys))
}

fn failure(fault: Fault) -> Error {
    match fault {
        Fault::Limit(limit) => simulate::refusal(limit),
        Fault::Refused { message, help } => Error::new(ErrorKind::Environment, message)
            .help(format!("{help}; `sim doctor` checks the whole host")),
        other => Error::new(ErrorKind::Environment, other.to_string()),
    }
}
