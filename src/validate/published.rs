//! The experiments of the DSec paper (arXiv:2609.22978). Most of its figures were read from plots.

use super::Reference::{Fitted, Predicted, Unknown};
use super::trial::scenario;
use super::{Experiment, Outcome, Row, Trial};

/// For each way of protecting a step, its seconds beside a load of 10%, 30% and 50%.
const QOS: [(&str, [f64; 3]); 3] = [
    ("unprotected", [0.2419, 0.2804, 0.3344]),
    ("idle", [0.2376, 0.2767, 0.3237]),
    ("core", [0.2300, 0.2490, 0.2701]),
];
const LOADS: [u32; 5] = [10, 20, 30, 40, 50];

pub(super) fn experiments() -> [Experiment; 4] {
    [loading(), layers(), memory(), qos()]
}

fn loading() -> Experiment {
    let way = |way| {
        Trial::new(scenario!("published/loading.toml"), way)
            .set(&format!("workloads.tasks.loading={way}"))
    };
    Experiment {
        trials: ["cached", "eager", "on-demand"].map(way).into(),
        rows: |runs| {
            let (most, at) = runs[1].peak_running;
            vec![
                Row::new("loading.cached.minutes", minutes(&runs[0]), Fitted(33.7)),
                Row::new("loading.cached.written_gb", written(&runs[0]), Fitted(598.0)),
                Row::new("loading.eager.minutes", minutes(&runs[1]), Fitted(57.0)),
                Row::new("loading.eager.written_gb", written(&runs[1]), Fitted(1645.0)),
                Row::new("loading.eager.peak_running", most as f64, Unknown),
                Row::new("loading.eager.peak_minute", at.seconds() / 60.0, Predicted(19.5)),
                Row::new("loading.on_demand.minutes", minutes(&runs[2]), Predicted(34.2)),
                Row::new("loading.on_demand.written_gb", written(&runs[2]), Predicted(703.0)),
            ]
        },
    }
}

fn layers() -> Experiment {
    let way = |way| {
        Trial::new(scenario!("published/layers.toml"), way)
            .set(&format!("workloads.tasks.image={way}"))
    };
    Experiment {
        trials: ["mounted", "tar"].map(way).into(),
        rows: |runs| {
            let write_ratio = written(&runs[1]) / written(&runs[0]);
            vec![
                Row::new("layers.mount.minutes", minutes(&runs[0]), Fitted(45.0)),
                Row::new("layers.tar.minutes", minutes(&runs[1]), Fitted(79.0)),
                Row::new("layers.tar.write_ratio", write_ratio, Fitted(5.5)),
            ]
        },
    }
}

fn memory() -> Experiment {
    let plain = |name| Trial::new(scenario!("published/memory.toml"), name);
    let (shared, reclaim) =
        ("backends.microvm.page_cache=host", scenario!("published/reclaim.toml"));
    Experiment {
        trials: vec![
            plain("baseline"),
            plain("shared").set(shared),
            plain("reclaim").with(reclaim),
            plain("both").with(reclaim).set(shared),
        ],
        rows: |runs| {
            let saving =
                |way: usize, figure| 1.0 - runs[way].figure(figure) / runs[0].figure(figure);
            let (peak, integral) = ("memory.peak_bytes", "memory.byte_seconds");
            vec![
                Row::new("memory.baseline.peak_gb", runs[0].figure(peak) / 1e9, Fitted(4050.0)),
                Row::new("memory.shared.peak_saving", saving(1, peak), Fitted(0.402)),
                Row::new("memory.shared.integral_saving", saving(1, integral), Predicted(0.334)),
                Row::new("memory.reclaim.integral_saving", saving(2, integral), Fitted(0.212)),
                Row::new("memory.reclaim.peak_saving", saving(2, peak), Predicted(0.057)),
                Row::new("memory.both.peak_saving", saving(3, peak), Unknown),
                Row::new("memory.both.integral_saving", saving(3, integral), Unknown),
            ]
        },
    }
}

fn qos() -> Experiment {
    let trials = QOS.into_iter().flat_map(|(way, _)| {
        LOADS.map(|load| {
            let class = if way == "unprotected" { "normal" } else { "best-effort" };
            (Trial::new(scenario!("published/qos.toml"), way))
                .set(&format!("workloads.background.count={}", (384 * load + 50) / 100))
                .set(&format!("workloads.background.class={class}"))
                .set(&format!("nodes.metal.core_scheduling={}", way == "core"))
        })
    });
    Experiment {
        trials: trials.collect(),
        rows: |runs| {
            let references = QOS.into_iter().flat_map(|(way, [light, middle, heavy])| {
                let references =
                    [Predicted(light), Unknown, Predicted(middle), Unknown, Fitted(heavy)];
                LOADS.map(|load| format!("qos.{way}.{load}")).into_iter().zip(references)
            });
            let row = |((id, reference), run): ((String, _), &Outcome)| {
                Row::new(&id, run.figure("workloads.step.exec_s.mean"), reference)
            };
            references.zip(runs).map(row).collect()
        },
    }
}

fn minutes(run: &Outcome) -> f64 {
    run.figure("makespan_s") / 60.0
}

/// Returns the GB that were written for each node.
fn written(run: &Outcome) -> f64 {
    run.figure("storage.written_bytes") / run.nodes / 1e9
}
