//! Harbor's `result.json` of a trial, which times the trial and its phases but no single command.

use sandtable_model::units::{Bytes, Cores};

use super::{Clock, Life};
use crate::error::Error;
use crate::trace::json::Json;
use crate::trace::operations::Reservation;
use crate::trace::table::Fault;

#[rustfmt::skip]
pub const KEYS: &[&str] = &[
    "trial_name", "started_at", "finished_at", "environment_setup", "agent_setup", "agent_execution",
    "verifier", "step_results", "config", "environment", "override_cpus", "override_memory_mb",
    "n_total_trials", "trial_results",
];
pub const NOTE: &str = "Harbor times no single command and no CPU work. The agent's setup, its whole \
    run and the verifier are each one command, and the environment's setup is the create.";

const PHASES: [&str; 3] = ["agent_setup", "agent_execution", "verifier"];

pub fn recognises(json: &Json) -> bool {
    is_a_trial(json) || json.has("n_total_trials")
}

pub fn is_a_trial(json: &Json) -> bool {
    json.has("environment_setup")
        || json.has("agent_execution")
        || json.has("trial_name") && json.has("started_at")
}

/// A trial, or those that a job's result lists.
pub fn trials(json: &Json) -> &[Json] {
    if is_a_trial(json) { std::slice::from_ref(json) } else { json.get("trial_results").items() }
}

pub fn life(trial: &Json, clock: &mut Clock) -> Result<Life, Fault> {
    clock.begin_document();
    let (start, end) =
        clock.interval(trial, "started_at", "finished_at")?.ok_or(Fault::Unusable)?;
    let mut phase =
        |of: &Json, name: &str| match clock.interval(of.get(name), "started_at", "finished_at")? {
            // A regraded trial copies this phase from its source, whose sandbox ran it.
            Some((from, to)) if name == "agent_execution" && from < start && to <= start => {
                Ok(None)
            }
            Some((from, to)) if from < start || to > end => {
                Err(Fault::Row(Error::input(format!("`{name}` does not lie within its trial"))))
            }
            interval => Ok(interval),
        };
    let ready = phase(trial, "environment_setup")?.map_or(start, |(_, ready)| ready);
    let mut calls = Vec::new();
    for of in std::iter::once(trial).chain(trial.get("step_results").items()) {
        for name in PHASES {
            calls.extend(phase(of, name)?);
        }
    }
    let name = trial.get("trial_name").text().unwrap_or_default().into();
    let reservation = reservation(trial, clock)?;
    Ok(Life { name, start, ready, end, calls, reservation, ..Life::default() })
}

pub fn reservation(trial: &Json, clock: &Clock) -> Result<Reservation, Fault> {
    let environment = trial.get("config").get("environment");
    let cpu = clock.amount(environment, "override_cpus", Cores::ONE.0)?.map(Cores);
    // Harbor hands it to Docker as `M`, which is a power of 1024.
    let memory = clock.amount(environment, "override_memory_mb", Bytes::MIB.0)?.map(Bytes);
    Ok((cpu, memory))
}
