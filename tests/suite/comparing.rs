//! `sim compare` and calibrations, on runs that need no real host.

use serde_json::{Value, json};

use crate::program::Desk;

const SCENARIO: &str = r#"
    nodes.n.cores = 2
    backends.vm.create.wait = "1s"
    workloads."<b>" = { count = 4, arrivals.poisson = "1/h", steps = 2, exec.cpu = { exp = "1s" } }
"#;

fn row<'a>(rows: &'a Value, figure: &str) -> &'a Value {
    rows.as_array().unwrap().iter().find(|row| row["figure"] == figure).unwrap()
}

#[test]
fn the_error_is_against_the_reference_and_the_phase_behind_it_is_named() {
    let desk = Desk::with(&[("s.toml", SCENARIO)]);
    desk.json("run s.toml --out b");
    desk.json("run s.toml --set backends.vm.create.wait=1.5s --out <i>");
    let comparison = desk.json("compare <i> b --out c");
    assert_eq!(row(&comparison["figures"], "time_to_ready_s.p99")["error"], 0.5);
    assert_eq!(row(&comparison["figures"], "exec_s.p50")["error"], 0.0);
    assert!(comparison["explanation"].as_str().unwrap().contains("the create, by 500 ms"));
    assert_eq!(comparison["warnings"], Value::Array(Vec::new()));
    assert!(!desk.read("c/report.html").contains("<i>"));
    assert!(desk.error("compare <i> b --out b", 2).contains("belongs to a run"));
}

#[test]
fn the_verdict_puts_no_quotes_around_a_label_that_has_its_own() {
    let scenario = "nodes.n.cores = 2
        workloads.w.lifetime = '1s'
        jobs.a = { workload = 'w', batch = 1, steps = 3, train = '1s' }";
    let desk = Desk::with(&[("s.toml", scenario)]);
    desk.json("run s.toml --out one");
    desk.json("run s.toml --set jobs.a.train=3s --out two");
    // A step of 1 + 3 s is twice as long as one of 1 + 1 s.
    let verdict = desk.json("compare two one")["verdict"].to_string();
    assert!(verdict.contains("100%") && verdict.contains(", in “a”."), "{verdict}");
    assert_eq!(verdict.matches('“').count(), 1, "{verdict}");
}

#[test]
fn other_work_is_warned_of_but_a_replay_is_the_same_work() {
    let desk = Desk::with(&[("s.toml", SCENARIO)]);
    desk.json("run s.toml --record trace --out a");
    let others = [
        ("replay a --set nodes.n.cores=1", None),
        ("run s.toml --seed 2", Some("arrive at other times")),
        ("run s.toml --set workloads.'<b>'.count=5", Some("4 sandboxes in one and 5")),
        ("run s.toml --set workloads.'<b>'.exec.cpu.exp=2s", Some("asks for other work")),
        ("run s.toml --set workloads.more.count=1", Some("other workloads")),
    ];
    for (command, warning) in others {
        desk.json(&format!("{command} --out b"));
        let warnings = desk.json("compare a b")["warnings"].to_string();
        assert!(warnings.contains(warning.unwrap_or("[]")), "{command}: {warnings}");
    }
}

#[test]
fn a_run_beyond_its_calibration_is_flagged() {
    let scenario = "nodes.n = { cores = 2, cpu_overcommit = 999 }\nworkloads.w.count = 128";
    let desk = Desk::with(&[
        ("s.toml", scenario),
        ("c.toml", include_str!("../samples/calibration-1.toml")),
    ]);
    let flag = "beyond the range that its calibration measured";
    let changes = [
        ("seed=1", false),
        ("workloads.w.count=129", true),
        ("nodes.n.cores=4", true),
        ("workloads.w.memory=1GiB", true),
    ];
    for (change, is_beyond) in changes {
        desk.json(&format!("run s.toml --with c.toml --set {change} --out o"));
        assert_eq!(desk.read("o/report.html").contains(flag), is_beyond, "{change}");
    }
}

#[test]
fn costs_that_were_changed_after_their_calibration_are_not_vouched_for() {
    let desk = Desk::with(&[("c.toml", include_str!("../samples/calibration-1.toml"))]);
    desk.bring("tests/samples/real-1", "real");
    for (change, fitted) in
        [("seed=1", false.into()), ("backends.microvm.create.wait=3ms", Value::Null)]
    {
        desk.json(&format!("run real/scenario.toml --with c.toml --set {change} --out predicted"));
        assert_eq!(desk.json("compare predicted real")["figures"][0]["fitted"], fitted);
    }
}

#[test]
fn the_verdict_says_how_far_off_the_simulator_is_and_gives_both_values() {
    let desk = Desk::with(&[]);
    desk.bring("tests/samples/real-1", "real");
    desk.json("run real/scenario.toml --out predicted");
    // With no backend, a create takes no time.
    let verdict = desk.json("compare predicted real")["verdict"].to_string();
    for words in ["is off by up to 100% at the median and 100% on any", ": 0 s predicted, "] {
        assert!(verdict.contains(words), "{verdict}");
    }
}

#[test]
fn a_run_whose_cores_were_taken_says_so_and_gets_no_verdict() {
    for (stolen, share, is_spoiled) in [(50, 0.25, true), (10, 0.0625, false)] {
        let desk = Desk::with(&[]);
        desk.bring("tests/samples/real-1", "real");
        let journal = desk.read("real/journal.jsonl");
        let mut lines: Vec<Value> = journal.lines().map(|line| line.parse().unwrap()).collect();
        lines[2]["aside"]["steal"] = json!({ "stolen": stolen, "used": 50 });
        lines[3]["aside"]["steal"] = json!({ "stolen": 0, "used": 100 });
        let header = journal.split_inclusive('\n').next().unwrap().to_owned();
        let journal = lines[1..].iter().fold(header, |text, line| format!("{text}{line}\n"));
        std::fs::write(desk.path("real/journal.jsonl"), journal).unwrap();
        assert_eq!(desk.json("journal recover real --force")["real"]["stolen_share"], share);

        desk.json("run real/scenario.toml --out predicted");
        let comparison = desk.json("compare predicted real");
        let says = |key: &str, words| comparison[key].to_string().contains(words);
        assert_eq!(says("warnings", "The hypervisor gave"), is_spoiled);
        assert_eq!(says("verdict", "do not say how far"), is_spoiled);
    }
}
