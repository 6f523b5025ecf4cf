//! Reads a workload's shell commands, and the keys that bound a command.

use sandtable_model::commands::Commands;
use sandtable_model::units::Bytes;

use super::document::Value;
use super::field::{Field, Fields};
use super::{Scenario, quantity, traces};
use crate::error::{Error, printable};

const MAX_OUTPUT: Bytes = Bytes(16 << 20);

/// The table of a workload's `exec`, unless that is a list of commands or is left out.
pub fn exec<'a>(workload: &Fields<'a>) -> Result<Option<Fields<'a>>, Error> {
    let exec = workload.get("exec").filter(|exec| !matches!(exec.entry.value, Value::List(_)));
    exec.map(|exec| exec.fields(&["command", "cpu", "wait", "threads"])).transpose()
}

pub fn commands(workload: &Fields<'_>) -> Result<Commands, Error> {
    let exec = exec(workload)?;
    let given = exec.as_ref().map_or(workload.get("exec"), |exec| exec.get("command"));
    let text = |item: &Field<'_>| {
        let field = match item.entry.table() {
            Some(_) => item.fields(&["command"])?.require("command")?,
            None => item.clone(),
        };
        let text = field.text()?;
        sandtable_model::commands::check_command(text).map_err(|problem| field.error(problem))?;
        Ok(text.to_owned())
    };
    let texts = given.iter().flat_map(Field::list).map(|item| text(&item));
    let texts = texts.collect::<Result<Vec<_>, Error>>()?;
    if let Some(field) = given.filter(|_| texts.is_empty()) {
        return Err(field.error("lists no command"));
    }
    let timeout = workload.maybe("exec_timeout", Field::length)?;
    let on_error = workload.maybe("on_error", |f| f.choice("choice", &["fail", "continue"]))?;
    let max_output = workload.maybe("max_output", |field| field.parse(quantity::bytes))?;
    Ok(Commands {
        texts,
        are_costed: exec.is_some_and(|exec| exec.has("cpu") || exec.has("wait")),
        timeout,
        max_output: max_output.unwrap_or(MAX_OUTPUT),
        forgives_errors: on_error == Some(1),
    })
}

/// A simulation cannot run a command to see what it costs, and must not take it to be free.
pub fn require_costs(scenario: &Scenario) -> Result<(), Error> {
    for workload in &scenario.model.workloads {
        let (untold, keys) = match workload.recording() {
            Some(trace) if trace.has_operations => (trace.untold(), &traces::KEYS[..]),
            _ if workload.commands.are_costed => continue,
            _ => (workload.commands.texts.first().map(String::as_str), &["exec"][..]),
        };
        let Some(command) = untold else { continue };
        let (command, name) = (printable(command, 60), &workload.name);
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
