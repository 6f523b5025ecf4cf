//! What must hold for any scenario. The scenarios are those of `sim fuzz`.

use sandtable::Layers;

use crate::program::{Desk, number};

#[test]
fn every_invariant_holds_and_everything_drains() {
    let found = Desk::with(&[]).json("fuzz --seeds 3000");
    assert!(number(&found, "/sound") > 2700.0, "too many were refused: {found}");
}

#[test]
fn the_folder_of_a_run_replays_to_the_same_summary() {
    let (desk, mut replayed) = (Desk::with(&[]), 0);
    for seed in 1..=150 {
        std::fs::write(
            desk.path("s.toml"),
            desk.output(&format!("fuzz --show --seed {seed}")).stdout,
        )
        .unwrap();
        let first = desk.output("run s.toml --record trace --out first --json");
        // A few random scenarios are refused as input.
        if first.status.code() == Some(2) {
            continue;
        }
        assert!(first.status.success(), "seed {seed}: {}", String::from_utf8_lossy(&first.stderr));
        let first: serde_json::Value = serde_json::from_slice(&first.stdout).unwrap();
        if first["sandboxes"]["requested"].as_u64() > Some(0) {
            let second = desk.json("replay first --verify --out second");
            assert_eq!(known_from_a_trace(second), known_from_a_trace(first), "seed {seed}");
            replayed += 1;
        }
    }
    assert!(replayed > 120, "only {replayed} asked for anything");
}

/// An asynchronous job's waits are explained by a run on ideal sandboxes. Where the real run was cut
/// short, that one asks for rollouts which no trace of the real run holds.
fn known_from_a_trace(mut summary: serde_json::Value) -> serde_json::Value {
    if summary["sandboxes"]["unfinished"] != 0
        && let Some(jobs) = summary.get_mut("jobs").and_then(|it| it.as_object_mut())
    {
        for job in jobs.values_mut().filter(|job| job.get("staleness").is_some()) {
            job["step_parts_s"].take();
        }
    }
    summary
}

/// These are past the seeds above, and each once broke a rule.
#[test]
fn seeds_with_rare_faults_stay_sound() {
    for seed in [
        4228, 5260, 8204, 8244, 8814, 54364, 65820, 101812, 159292, 167140, 244820, 320388, 366596,
        420210, 579324,
    ] {
        let found = Desk::with(&[]).json(&format!("fuzz --seed {seed} --seeds 1"));
        assert_eq!(found["sound"], 1, "seed {seed}");
    }
}

/// Each of these turns a part of the model on for every workload, and never lets it act.
const DORMANT: [(&str, &str); 8] = [
    ("workloads.*.pause_idle", "{ after = '1000d' }"),
    ("workloads.*.ttl", "1000d"),
    ("workloads.*.idle_timeout", "1000d"),
    ("workloads.*.retry", "{ attempts = 1 }"),
    ("workloads.*.project", "dormant"),
    ("scheduler.queue_timeout", "1000d"),
    ("events.dormant", "{ fail_creates = '50%', at = '1000d', for = '1s' }"),
    ("events.dormant", "{ drain = 't0', at = '1000d', for = '1s' }"),
];

#[test]
fn a_feature_that_never_fires_changes_nothing_in_a_run() {
    let (desk, mut compared) = (Desk::with(&[]), 0);
    for seed in 1..=150 {
        let text = desk.output(&format!("fuzz --show --seed {seed}")).stdout;
        let text = String::from_utf8(text).unwrap();
        let layers = Layers::from_text(&text).unwrap();
        let Ok(plain) = layers.clone().resolve().and_then(|it| it.simulate()) else { continue };
        let workloads: Vec<_> = text
            .lines()
            .filter_map(|line| line.strip_prefix("[workloads.")?.strip_suffix(']'))
            .collect();
        // A time-out would end a wait that has no end, and a key would replace the scenario's own.
        let drains = plain.figure("sandboxes.unfinished") == Some(0.0);
        let is_unused =
            |key: &str| !text.contains(&format!("{} =", key.rsplit('.').next().unwrap()));
        for (feature, value) in DORMANT.into_iter().filter(|(key, _)| drains && is_unused(key)) {
            let keys =
                workloads.iter().map(|name| format!("{}={value}", feature.replace('*', name)));
            let with = keys
                .chain(["projects.dormant={}".into()])
                .try_fold(layers.clone(), |it, key| it.set(&key));
            let Ok(with) = with.and_then(Layers::resolve) else { continue };
            assert_eq!(with.simulate().unwrap().digest(), plain.digest(), "seed {seed}: {feature}");
            compared += 1;
        }
    }
    assert!(compared > 400, "only {compared} runs were compared");
}
