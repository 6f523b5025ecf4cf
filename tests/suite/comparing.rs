//! `sim compare`, calibrations and journals, on runs that need no real host.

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

/// A run on Firecracker, never written again: three sandboxes of two commands, and one that expires.
#[test]
fn a_journal_of_format_1_gives_the_same_actions_and_its_results_again() {
    let desk = Desk::with(&[]);
    desk.bring("tests/samples/real-1", "old");
    // An editor may have added a blank line.
    std::fs::write(desk.path("old/journal.jsonl"), desk.read("old/journal.jsonl") + "\n").unwrap();
    let stored: Value = desk.read("old/summary.json").parse().unwrap();
    assert_eq!(desk.json("journal check old")["digest"], stored["digest"]);
    let recovered = desk.json("journal recover old");
    assert_eq!(
        (&recovered["exec_s"]["count"], &recovered["reasons"]["ttl"]),
        (&6.into(), &1.into())
    );
    assert_eq!(recovered["time_to_ready_s"], stored["time_to_ready_s"]);
}

#[test]
fn the_journal_check_fails_where_the_model_would_decide_otherwise() {
    let desk = Desk::with(&[]);
    desk.bring("tests/samples/real-1", "old");
    let (scenario, journal) = (desk.read("old/scenario.toml"), desk.read("old/journal.jsonl"));
    std::fs::write(desk.path("old/scenario.toml"), scenario.replace("round-robin", "first-fit"))
        .unwrap();
    assert!(desk.error("journal check old", 1).contains("journal.jsonl:4"));
    std::fs::write(desk.path("old/scenario.toml"), scenario).unwrap();
    let damaged = [
        (journal.replacen("\"now\":0,", "\"now\":,", 1), "journal.jsonl:2"),
        (journal.replacen("\"sandtable_journal\":1", "\"sandtable_journal\":2", 1), "newer"),
        (String::new(), "journal.jsonl:1"),
    ];
    for (text, message) in damaged {
        std::fs::write(desk.path("old/journal.jsonl"), text).unwrap();
        assert!(desk.error("journal check old", 2).contains(message), "{message}");
    }
}

#[test]
fn the_journal_check_fails_at_an_event_that_the_model_did_not_ask_for() {
    let desk = Desk::with(&[]);
    desk.bring("tests/samples/real-1", "old");
    let journal = desk.read("old/journal.jsonl");
    let lines: Vec<_> = journal.split_inclusive('\n').collect();
    let never_set = r#"{"now":0,"event":{"timer":{"kind":"incident_begins","sandbox":{"slot":7,"generation":0}}},"actions":[]}"#;
    // Line 7 is the first completion.
    for (before, line) in [(2, &*format!("{never_set}\n")), (7, lines[6])] {
        let changed = [&lines[..before], &[line], &lines[before..]].concat().concat();
        std::fs::write(desk.path("old/journal.jsonl"), changed).unwrap();
        let (message, place) = (desk.error("journal check old", 1), before + 1);
        assert!(message.contains("not asked for"), "{message}");
        assert!(message.contains(&format!("journal.jsonl:{place}")), "{message}");
    }
}

#[test]
fn a_journal_cut_off_anywhere_accounts_for_every_sandbox() {
    let desk = Desk::with(&[]);
    desk.bring("tests/samples/real-1", "old");
    let journal = desk.read("old/journal.jsonl");
    for length in (journal.find('\n').unwrap()..journal.len()).step_by(397) {
        std::fs::write(desk.path("old/journal.jsonl"), &journal[..length]).unwrap();
        let counts = desk.json("journal recover old --force")["sandboxes"].clone();
        let ended: u64 = ["completed", "failed", "expired"]
            .map(|key| counts[key].as_u64().unwrap())
            .iter()
            .sum();
        assert_eq!(counts["requested"], ended, "after {length} bytes");
    }
}

#[test]
fn a_journal_that_lost_its_end_neither_passes_nor_replaces_whole_results() {
    let desk = Desk::with(&[]);
    desk.bring("tests/samples/real-1", "old");
    let start: String = desk.read("old/journal.jsonl").split_inclusive('\n').take(8).collect();
    std::fs::write(desk.path("old/journal.jsonl"), start).unwrap();
    assert!(desk.error("journal check old", 1).contains("does not give the summary"));
    assert!(desk.error("journal recover old", 2).contains("--force"));
    desk.json("journal recover old --force");
    desk.json("run old/scenario.toml --out predicted");
    assert!(
        desk.json("compare predicted old")["verdict"]
            .as_str()
            .unwrap()
            .contains("do not say how far")
    );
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
