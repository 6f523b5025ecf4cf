//! What the recorded rollouts demand: their commands, the memory of each, and the work of their stops.

use std::collections::HashMap;
use std::path::Path;

use sandtable_model::recording::Step;
use sandtable_model::units::{Bytes, Span};

use super::conditions::{ROLLOUTS, WARM_UP};
use super::harness::{Activity, Observed, Reading};
use crate::error::{Error, ErrorKind};
use crate::trace::{self, Cells, OPERATIONS_HEADER, STEP_COLUMNS, stand_ins};
use crate::twin::inference::{mean, median};

/// `served` is the server's trace of the run with one rollout at a time that the harness `observed`.
pub fn rollouts(served: &Path, observed: &Observed) -> Result<String, Error> {
    let trace = trace::read(served, &trace::Options::default())?;
    let missing = || Error::new(ErrorKind::Environment, "the server recorded no rollout");
    let recording = &trace.sandboxes.parts.get(ROLLOUTS).ok_or_else(missing)?.1;
    let (recording, scratch) =
        (stand_ins::keep_only_commands(recording)?, scratch(&observed.memory));
    let (mut text, mut number) = (format!("{OPERATIONS_HEADER},{STEP_COLUMNS}\n"), 0);
    for (index, sandbox) in recording.sandboxes().enumerate() {
        let mut now = sandbox.arrival;
        let mut write = |op, think: Span, step: Option<Step>| {
            let start = now + think;
            now = start + step.map_or(Span::ZERO, |it| it.cpu + it.wait);
            let mut row = Cells::default();
            row.text(&format!("{ROLLOUTS}-{index}")).text(ROLLOUTS).text(op);
            row.seconds(Some(start.0)).seconds(Some(now.0)).seconds(None);
            row.seconds(step.map(|it| it.cpu.0)).seconds(step.map(|it| it.wait.0));
            row.ratio(step.map(|it| it.threads.into()), 1);
            // Each load has its own reservation and node.
            (0..5).for_each(|_| _ = row.text(""));
            text += row.text("ok").version().step_columns(step, None).end();
        };
        write("create", Span::ZERO, None);
        for step in recording.steps_of(&sandbox) {
            let scratch = scratch.get(&number).copied().unwrap_or_default();
            write("exec", step.think, Some(Step { scratch, ..step }));
            number += 1;
        }
        write("stop", sandbox.linger, None);
    }
    Ok(text)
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

/// Returns by its number what each command held on average, beyond what the turn before it did.
fn scratch(readings: &[Reading]) -> HashMap<u64, Bytes> {
    let runs = readings.chunk_by(|a, b| a.activity == b.activity);
    let means: HashMap<_, _> = runs
        .map(|run| (run[0].activity, mean(&Vec::from_iter(run.iter().map(|it| it.bytes)))))
        .collect();
    let held = means.iter().filter_map(|(activity, during)| {
        let Activity::Command(number) = *activity else { return None };
        Some((number, Bytes((during - means.get(&Activity::Turn(number))?) as u64)))
    });
    held.collect()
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

    #[test]
    fn a_command_holds_what_the_machine_did_beyond_its_own_turn() {
        use Activity::{Command, Turn};
        let seen = [(Turn(0), 10.0), (Command(0), 12.0), (Command(0), 20.0), (Turn(1), 11.0)];
        let seen = [&seen[..], &[(Turn(2), 13.0), (Command(2), 12.0)]].concat();
        let readings = seen.into_iter().map(|(activity, bytes)| Reading { bytes, activity });
        let expected = HashMap::from([(0, Bytes(6)), (2, Bytes::ZERO)]);
        assert_eq!(scratch(&Vec::from_iter(readings)), expected);
    }
}
