//! Declares and reads a workload's `exec`: what its commands cost, and their text for a shell.

use sandtable_model::commands::check_command;
use sandtable_model::scenario::Exec;
use schemars::JsonSchema;
use serde::Deserialize;

use super::declare::values::*;
use super::declare::{Key, from_toml};
use super::{Scenario, traces};
use crate::error::{Error, printable};

crate::keys! {
    pub struct ExecKeys {
        /// A Linux guest's shell runs these in turn.
        command: Option<OneOrMany<Command>> => "",
        /// The command's threads share this work.
        cpu: Drawn<CpuTime> = 0,
        /// It then waits this long.
        wait: Drawn<TimeSpan> = 0,
        /// It has this many threads, up to the reserved `cpu`.
        threads: DrawnCount<1, { u16::MAX as u64 }> = 1,
    }

    #[schemars(inline, extend("x-unit" = "text"))]
    pub struct CommandKeys {
        /// A Linux guest's shell runs this.
        command: String,
    }
}

type Command = OrTable<String, CommandKeys>;

/// The table `exec`, or a list that is short for `exec.command`.
#[derive(Deserialize, JsonSchema)]
#[schemars(inline, untagged)]
pub enum ExecOrCommands {
    Other(Box<ExecKeys>),
    List(Vec<Command>),
}

impl ExecOrCommands {
    /// Returns what a command costs, and the texts of the shell commands.
    pub(super) fn split(&self, key: &Key<'_>) -> Result<(Exec, Vec<String>), Error> {
        let (keys, commands) = match self {
            Self::Other(keys) => (&**keys, keys.command.as_ref().map(OneOrMany::all)),
            Self::List(commands) => (&from_toml("{}"), Some(&commands[..])),
        };
        let (key, mut texts) = (key.at("command"), Vec::new());
        if commands.is_some_and(<[_]>::is_empty) {
            return Err(key.error("lists no command"));
        }
        for (command, key) in key.items(commands.unwrap_or_default()) {
            let (OrTable::Other(text) | OrTable::Table(CommandKeys { command: text })) = command;
            check_command(text).map_err(|problem| key.at("command").error(problem))?;
            texts.push(text.clone());
        }
        Ok((
            Exec { cpu: keys.cpu.get(), wait: keys.wait.get(), threads: keys.threads.get() },
            texts,
        ))
    }
}

/// Refuses a shell command that has no stated cost, since a simulation cannot run it to find out.
pub fn require_costs(scenario: &Scenario) -> Result<(), Error> {
    for workload in scenario.model.workloads.iter().filter(|it| it.count != Some(0)) {
        let (uncosted, keys) = match workload.recording() {
            Some(trace) if trace.has_operations => (trace.untold(), &traces::KEYS[..]),
            _ if workload.commands.are_costed => continue,
            _ => {
                let phase = workload.options.phases.iter().find(|phase| !phase.is_costed);
                let first = phase.map_or(0, |phase| phase.texts.start as usize);
                (workload.commands.texts.get(first).cloned(), &["phases", "exec"][..])
            }
        };
        let Some(command) = uncosted else { continue };
        let (command, name) = (printable(&command, 60), &workload.name);
        let error = Error::input(format!(
            "the simulator is not told what the command `{command}` of `{name}` costs"
        ))
        .help(
            "run it in Linux guests with `--on HOSTS.toml`, and `sim replay` that run; or give \
             its `cpu` and `wait`",
        );
        let entry = keys.iter().find_map(|key| {
            let entry =
                scenario.document.get("workloads")?.table()?.get(name)?.table()?.get(*key)?;
            Some(entry.table().and_then(|it| it.get("command").or(it.get("file"))).unwrap_or(entry))
        });
        return Err(entry.iter().fold(error, |error, entry| error.at(entry.origin.place())));
    }
    Ok(())
}
