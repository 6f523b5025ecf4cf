//! What the recorded rollouts demand: their commands, the memory of each, and the work of their stops.

use std::path::Path;

use sandtable_model::recording::{Recording, Step};
use sandtable_model::units::Span;

use super::conditions::{ROLLOUTS, WARM_UP};
use super::memory::Profile;
use crate::error::{Error, ErrorKind};
use crate::trace::{self, OPERATIONS_HEADER, OperationRow, STEP_COLUMNS, stand_ins};
use crate::twin::inference::{mean, median};

/// `served` is the server's trace of the run with one rollout at a time, whose `memory` this is.
pub fn rollouts(served: &Path, memory: &Profile) -> Result<String, Error> {
    let recording = stand_ins::keep_only_commands(&recording(served, ROLLOUTS)?)?;
    let (mut text, mut number) = (format!("{OPERATIONS_HEADER},{STEP_COLUMNS}\n"), 0);
    for (index, sandbox) in recording.sandboxes().enumerate() {
        let mut now = sandbox.arrival;
        let mut write = |op, think: Span, step: Option<Step>| {
            let start = now + think;
            now = start + step.map_or(Span::ZERO, |it| it.cpu + it.wait);
            // Each load has its own reservation and node.
            let row = OperationRow {
                sandbox: &format!("{ROLLOUTS}-{index}"),
                workload: ROLLOUTS,
                op,
                start: Some(start),
                end: Some(now),
                cost: step.map(|it| [it.cpu, it.wait]),
                threads: step.map(|it| it.threads),
                outcome: "ok",
                ..OperationRow::default()
            };
            text += row.cells().step_columns(step, None).end();
        };
        write("create", Span::ZERO, None);
        for step in recording.steps_of(&sandbox) {
            let scratch = memory.scratch.get(&number).copied().unwrap_or_default();
            write("exec", step.think, Some(Step { scratch, ..step }));
            number += 1;
        }
        write("stop", sandbox.linger, None);
    }
    Ok(text)
}

/// Returns the mean CPU seconds of the commands of a workload's sandboxes that had any.
pub fn work(served: &Path, workload: &str) -> Result<f64, Error> {
    let recording = recording(served, workload)?;
    let used = recording.sandboxes().filter(|it| it.step_count() > 0);
    let each = used.map(|it| recording.steps_of(&it).map(|step| step.cpu.0 as f64 / 1e9).sum());
    Ok(mean(&Vec::from_iter(each)))
}

fn recording(served: &Path, workload: &str) -> Result<Recording, Error> {
    let trace = trace::read(served, &trace::Options::default())?;
    let missing = || Error::new(ErrorKind::Environment, "the server recorded no rollout");
    Ok(Recording::clone(&trace.sandboxes.parts.get(workload).ok_or_else(missing)?.1))
}

/// Returns the seconds by which a rollout's stop outlasted that of the warm-up's empty sandboxes.
pub fn cleanup(served: &Path) -> Result<f64, Error> {
    #[derive(serde::Deserialize)]
    struct Row {
        workload: String,
        op: String,
        start_s: f64,
        end_s: f64,
    }
    let rows = csv::Reader::from_path(served).and_then(|it| it.into_deserialize().collect());
    let rows: Vec<Row> = rows.map_err(|cause| Error::unreadable(served, &cause.into()))?;
    let [used, empty] = [ROLLOUTS, WARM_UP].map(|name| {
        let stops = rows.iter().filter(|row| row.workload == name && row.op == "stop");
        median(&Vec::from_iter(stops.map(|row| row.end_s - row.start_s)))
    });
    Ok((used - empty).max(0.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cleanup_is_what_a_used_sandboxs_stop_takes_beyond_an_empty_ones() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let rows = "workload,op,start_s,end_s\nwarm_up,stop,0,9\nwarm_up,stop,0,2\nwarm_up,stop,5,7\n\
            rollouts,exec,0,50\nrollouts,stop,50,58\n";
        std::fs::write(&file, rows).unwrap();
        assert_eq!(cleanup(file.path()).unwrap(), 6.0);
    }
}
