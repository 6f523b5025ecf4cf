//! Queues whose answers are known exactly. The numbers here are those of the scenarios.

use super::Reference::Theory;
use super::trial::scenario;
use super::{Experiment, Row, Trial};

pub(super) fn experiments() -> [Experiment; 4] {
    let one = |file| vec![Trial::new(file, "")];
    [
        Experiment {
            trials: one(scenario!("theory/erlang-b.toml")),
            rows: |runs| {
                vec![Row::new(
                    "theory.erlang_b.rejected_share",
                    runs[0].figure("sandboxes.rejected_share"),
                    Theory(erlang_b(14, 10.0)),
                )]
            },
        },
        Experiment {
            trials: one(scenario!("theory/erlang-c.toml")),
            rows: |runs| {
                vec![Row::new(
                    "theory.erlang_c.wait_s",
                    runs[0].figure("time_to_ready_s.mean"),
                    Theory(erlang_c_wait(10, 7.0)),
                )]
            },
        },
        Experiment {
            trials: one(scenario!("theory/processor-sharing.toml")),
            rows: |runs| {
                vec![Row::new(
                    "theory.processor_sharing.time_s",
                    runs[0].figure("exec_s.mean"),
                    Theory(1.0 / (1.0 - 0.6)),
                )]
            },
        },
        Experiment {
            trials: one(scenario!("theory/two-choices.toml")),
            rows: |runs| {
                vec![Row::new(
                    "theory.two_choices.time_s",
                    runs[0].figure("exec_s.mean"),
                    Theory(two_choices(0.9)),
                )]
            },
        },
    ]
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
