//! Queues whose answers are known exactly. The numbers here are those of the scenarios.

use super::Reference::Theory;
use super::trial::scenario;
use super::{Experiment, Outcome, Row, Trial};

pub(super) fn experiments() -> [Experiment; 4] {
    let one = |file, rows| Experiment { trials: vec![Trial::new(file, "")], rows };
    [
        one(scenario!("theory/erlang-b.toml"), |runs| {
            row("erlang_b.rejected_share", runs, "sandboxes.rejected_share", erlang_b(14, 10.0))
        }),
        one(scenario!("theory/erlang-c.toml"), |runs| {
            row("erlang_c.wait_s", runs, "time_to_ready_s.mean", erlang_c_wait(10, 7.0))
        }),
        one(scenario!("theory/processor-sharing.toml"), |runs| {
            row("processor_sharing.time_s", runs, "exec_s.mean", 1.0 / (1.0 - 0.6))
        }),
        one(scenario!("theory/two-choices.toml"), |runs| {
            row("two_choices.time_s", runs, "exec_s.mean", two_choices(0.9))
        }),
    ]
}

fn row(id: &str, runs: &[Outcome], figure: &str, exact: f64) -> Vec<Row> {
    vec![Row::new(&format!("theory.{id}"), runs[0].figure(figure), Theory(exact))]
}

fn erlang_b(places: u32, load: f64) -> f64 {
    (1..=places).fold(1.0, |lost, n| load * lost / (f64::from(n) + load * lost))
}

/// Returns the mean wait of an M/M/c queue whose mean service time is 1 s.
fn erlang_c_wait(places: u32, load: f64) -> f64 {
    let (lost, spare) = (erlang_b(places, load), f64::from(places) - load);
    f64::from(places) * lost / (spare + load * lost) / spare
}

/// Returns the mean time in Mitzenmacher's supermarket model, which has infinitely many nodes.
fn two_choices(load: f64) -> f64 {
    (1..12).map(|length| libm::pow(load, f64::from((1 << length) - 2))).sum()
}
