//! What the authors of OpenDsec and of firecracker-rl-sandbox measured on their own hosts. Single
//! operations are fitted, and concurrent ones predicted.

use super::Reference::{Fitted, Predicted};
use super::trial::scenario;
use super::{Experiment, Outcome, Row, Trial};

/// The fullest node varies by chance, so a balance is the mean of this many runs.
const SEEDS: usize = 5;

pub(super) fn experiments() -> [Experiment; 4] {
    [starts(), forks(), balance(), pool()]
}

fn starts() -> Experiment {
    let start = |(count, restore): (u32, bool)| {
        (Trial::new(scenario!("published/opendsec.toml"), ""))
            .set(&format!("workloads.vms.count={count}"))
            .set(&format!("workloads.vms.restore={restore}"))
    };
    let resume =
        start((1, false)).set("events.preemption={ pause = 'vms', at = '1s', for = '1s' }");
    let starts = [(1, false), (1, true), (64, true), (5120, false)].map(start);
    Experiment {
        trials: starts.into_iter().chain([resume]).collect(),
        rows: |runs| {
            let last = |run: usize| runs[run].figure("time_to_ready_s.max");
            vec![
                Row::new("opendsec.create_s", last(0), Fitted(0.16)),
                Row::new("opendsec.restore_s", last(1), Fitted(0.055)),
                Row::new("opendsec.resume_s", runs[4].figure("pauses.resume_s.max"), Fitted(0.05)),
                Row::new("opendsec.restores_64_s", last(2), Predicted(0.2)),
                Row::new("opendsec.creates_5120_s", last(3), Predicted(37.0)),
            ]
        },
    }
}

fn forks() -> Experiment {
    let fork = || Trial::new(scenario!("published/fork.toml"), "");
    Experiment {
        trials: vec![
            fork(),
            fork().set("workloads.vms.fork.copy=full").set("nodes.metal.disk=1.59GB/s"),
            fork().set("workloads.vms.fork.on=other-node").set("workloads.vms.fork.children=8"),
        ],
        rows: |runs| {
            let stall = |run: &Outcome| run.figure("forks.stall_s.max");
            let whole = |run: &Outcome| stall(run) + run.figure("forks.child_ready_s.max");
            vec![
                Row::new("opendsec.fork.stall_s", stall(&runs[0]), Fitted(0.01)),
                Row::new("opendsec.fork.reflink_s", whole(&runs[0]), Fitted(0.1)),
                Row::new("opendsec.fork.full_copy_s", whole(&runs[1]), Fitted(1.0)),
                Row::new("opendsec.fork.other_node_s", whole(&runs[2]), Fitted(0.58)),
            ]
        },
    }
}

fn balance() -> Experiment {
    let trials = [1, 2].into_iter().flat_map(|k| {
        (1..=SEEDS).map(move |seed| {
            Trial::new(scenario!("published/balance.toml"), "")
                .set(&format!("scheduler.k={k}"))
                .set(&format!("seed={seed}"))
        })
    });
    Experiment {
        trials: trials.collect(),
        rows: |runs| {
            let mean = |runs: &[Outcome]| {
                runs.iter().map(|run| run.figure("placement.imbalance")).sum::<f64>() / SEEDS as f64
            };
            vec![
                Row::new("opendsec.balance.k1", mean(&runs[..SEEDS]), Predicted(1.225)),
                Row::new("opendsec.balance.k2", mean(&runs[SEEDS..]), Predicted(1.015)),
            ]
        },
    }
}

fn pool() -> Experiment {
    Experiment {
        trials: vec![Trial::new(scenario!("published/lumi.toml"), "")],
        rows: |runs| {
            let rows = [
                ("lumi.boot.all_s", "pools.warm.boot_s.max", Fitted(2.741)),
                ("lumi.hand_out.p50_s", "time_to_ready_s.p50", Fitted(0.0074)),
                ("lumi.command.p50_s", "exec_s.p50", Fitted(0.131)),
                ("lumi.reset.all_s", "pools.warm.reset_s.max", Fitted(7.981)),
                ("lumi.reset.p50_s", "pools.warm.reset_s.p50", Predicted(4.130)),
                ("lumi.reset.p90_s", "pools.warm.reset_s.p90", Predicted(7.172)),
                ("lumi.reset.p99_s", "pools.warm.reset_s.p99", Predicted(7.872)),
            ];
            rows.map(|(id, figure, reference)| Row::new(id, runs[0].figure(figure), reference))
                .into()
        },
    }
}
