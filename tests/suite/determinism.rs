//! A result depends on the scenario and the seed, and what a sandbox asks for on even less.

use std::collections::BTreeMap;

use crate::program::{Desk, simulate};

const EVERYTHING: &str = include_str!("../samples/everything.toml");
const FILES: [&str; 4] = ["summary.json", "timeline.csv", "report.html", "scenario.toml"];

/// These guard only against change, on every platform and in every build. A change to the model
/// that is meant to alter results also changes them.
#[test]
fn the_digests_are_the_golden_ones() {
    let samples = [
        (EVERYTHING, "bb52a77ee7666f5f"),
        (include_str!("../samples/resources.toml"), "ebeddd6cd6a8cfab"),
        (include_str!("../samples/activity.toml"), "6ebb3159ee9d81c9"),
    ];
    for (scenario, digest) in samples {
        assert_eq!(simulate(scenario, &[]).digest(), digest);
        assert_ne!(simulate(scenario, &["seed=2"]).digest(), digest);
    }
}

#[test]
fn recording_and_checking_change_no_byte() {
    let desk = Desk::with(&[("s.toml", EVERYTHING)]);
    desk.json("run s.toml --out plain");
    desk.json("run s.toml --out watched --record sandboxes,trace --verify");
    for file in FILES {
        assert!(
            desk.read(&format!("plain/{file}")) == desk.read(&format!("watched/{file}")),
            "{file}"
        );
    }
}

#[test]
fn the_resolved_scenario_repeats_the_run() {
    let desk = Desk::with(&[("s.toml", EVERYTHING), ("less.toml", "nodes.big.count = 2")]);
    let first = desk.json(
        "run s.toml --with less.toml --set scheduler.k=3 --seed 18446744073709551615 --out a",
    );
    assert_eq!(desk.json("run a/scenario.toml --out b"), first);
    assert_eq!(desk.read("a/scenario.toml"), desk.read("b/scenario.toml"));
}

#[test]
fn another_policy_or_another_workload_leaves_every_request_as_it_was() {
    let desk = Desk::with(&[("s.toml", EVERYTHING)]);
    let asked = |changes: &str| {
        let digest =
            desk.json(&format!("run s.toml --record trace --out o{changes}"))["digest"].clone();
        let mut asked = BTreeMap::<String, Vec<String>>::new();
        // When a closed loop asks again does depend on what happened.
        for row in desk
            .rows("o/trace.csv")
            .iter()
            .filter(|row| ["agents", "builds"].contains(&&*row["workload"]))
        {
            let columns: &[&str] = match &*row["op"] {
                "create" => &["start_s", "cpu", "memory_mib", "lifetime_s"],
                "exec" => &["think_s", "cpu_s", "wait_s", "threads"],
                _ => &[],
            };
            asked
                .entry(row["sandbox"].clone())
                .or_default()
                .extend(columns.iter().map(|c| row[*c].clone()));
        }
        (digest, asked)
    };
    let (digest, before) = asked("");
    assert!(before.len() > 200);
    let added = " --set workloads.aaa={backend='microvm',count=9,lifetime={exp='1m'}}";
    for changes in [" --set scheduler.policy=best-fit", " --set nodes.big.count=1", added] {
        let (other_digest, after) = asked(changes);
        assert_ne!(other_digest, digest, "{changes} changed nothing");
        assert_eq!(after, before, "{changes}");
    }
}
