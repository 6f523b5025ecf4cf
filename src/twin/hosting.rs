//! Puts a scenario's nodes on this machine.

use std::io::Write;
use std::process::Command;

use sandtable_model::scenario::{self as model, Arrivals, NodeGroup, Usage, Workload};
use sandtable_model::units::{Bytes, Cores};
use sandtable_real::Runtime;
use sandtable_real::coordinator::{Coordinator, Fault, Progress};
use sandtable_real::doctor::{self, Host};

use super::fit;
use crate::error::{Error, ErrorKind};
use crate::simulate;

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
        fit::check(host, scenario, runtime)?;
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

fn failure(fault: Fault) -> Error {
    match fault {
        Fault::Limit(limit) => simulate::refusal(limit),
        Fault::Refused { message, help } => Error::new(ErrorKind::Environment, message)
            .help(format!("{help}; `sim doctor` checks the whole host")),
        other => Error::new(ErrorKind::Environment, other.to_string()),
    }
}
