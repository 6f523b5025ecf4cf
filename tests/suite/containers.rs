//! The model on containers.

use serde_json::Value;

use crate::program::{Desk, assert_near, in_project, number, skip};
use crate::real::NODE;

/// Returns a desk with a scenario of these workloads, unless this host cannot run containers.
fn desk(test: &str, workloads: &str) -> Option<Desk> {
    let desk = Desk::with(&[("s.toml", &format!("{NODE}{workloads}")), ("tmp/.keep", "")]);
    let doctor = desk.output("doctor --on container");
    let said = String::from_utf8_lossy(&doctor.stdout);
    if let Some(lack) = said.lines().find(|line| line.contains("MISSING  containers:")) {
        skip(test, lack);
        return None;
    }
    assert!(doctor.status.success(), "{said}");
    Some(desk)
}

/// Runs a command that must succeed and leave nothing in its `TMPDIR`.
fn json(desk: &Desk, line: &str) -> Value {
    let mut command = desk.command(&format!("{line} --json"));
    command.env("TMPDIR", desk.path("tmp")).env("XDG_CACHE_HOME", desk.path("cache"));
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(desk.list("tmp"), [".keep"]);
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn a_run_does_work_and_commands_and_its_trace_replays() {
    // `mkdir` would fail if two sandboxes shared their files.
    let workloads = "workloads.work = { count = 2, memory = '64MiB', exec = { cpu = '5ms', wait = '5ms' } }
        workloads.shell = { count = 3, memory = '64MiB', exec.command = 'mkdir /tmp/own && echo hello' }";
    let Some(desk) = desk("a run on containers", workloads) else { return };
    let run = json(&desk, "run s.toml --on container --verify --record trace --out o");
    assert_eq!(number(&run, "/sandboxes/completed"), 5.0);
    let journal = desk.read("o/journal.jsonl");
    let lines = journal.lines().map(|line| line.parse::<Value>().unwrap());
    assert_eq!(lines.filter(|line| line["aside"]["launch"].as_u64() > Some(0)).count(), 5);
    let rows = desk.rows("o/trace.csv");
    let commands = rows.iter().filter(|row| row["command"].contains("mkdir"));
    assert_eq!(commands.map(|row| &row["output_bytes"]).collect::<Vec<_>>(), ["6"; 3]);
    let replay = json(&desk, "replay o --on container --out r");
    assert_eq!(number(&replay, "/sandboxes/completed"), 5.0);
}

#[test]
fn a_twin_calibrates_and_compares() {
    let workloads = "workloads.w = { count = 3, memory = '64MiB', exec.cpu = '5ms' }";
    let Some(desk) = desk("a twin on containers", workloads) else { return };
    let twin = json(&desk, "twin s.toml --on container --quick --repeats 1 --out t");
    let figures = twin["figures"].as_array().unwrap();
    let ready = figures.iter().find(|row| row["figure"] == "time_to_ready_s.p50").unwrap();
    assert!(["/subject", "/reference"].iter().all(|side| number(ready, side) > 0.0));
}

#[test]
fn what_containers_cannot_do_is_refused_by_name() {
    let workload =
        "workloads.w = { count = 1, restore = true, resident = '1MiB', writes = '1MiB' }";
    let desk = Desk::with(&[
        ("s.toml", &format!("{NODE}{workload}")),
        ("plain.toml", &format!("{NODE}workloads.w.count = 1")),
        ("h.toml", "hosts.a = { runtime = 'container', image = './missing.tar' }"),
    ]);
    let message = desk.error("run s.toml --on container", 2);
    for key in ["restore", "resident", "writes"] {
        assert!(message.contains(&format!("`workloads.w.{key}`")), "{message}");
    }
    let mut command = desk.command("run plain.toml --on h.toml");
    let output = command.env("XDG_CACHE_HOME", desk.path("cache")).output().unwrap();
    assert_eq!(output.status.code(), Some(3));
    assert!(String::from_utf8_lossy(&output.stderr).contains("missing.tar"));
}

#[test]
fn a_blind_test_writes_its_predictions_before_it_makes_any_of_their_runs() {
    let Some(desk) = desk("a blind test on containers", "") else { return };
    let work = "bash -c 'for ((i = 0; i < 60000; i++)); do :; done'";
    std::fs::write(desk.path("c.txt"), format!("# one command\r\n{work}\r\n")).unwrap();
    std::fs::copy(in_project("tests/samples/calibration-1.toml"), desk.path("host.toml")).unwrap();
    let blind = "blind --on container --repeats 1 --out o";
    let predictions = json(
        &desk,
        &format!(
            "{blind} --commands c.txt --cores 1 --quick --calibration host.toml --predict-only"
        ),
    );
    assert!(desk.path("o/recorded/trace.csv").exists() && !desk.path("o/runs").exists());
    // The loads are predicted from a trace that keeps the recorded work.
    let work = |trace: &str| {
        let replay = json(&desk, &format!("replay {trace} --where workload=rollouts"));
        number(&replay, "/cpu/core_seconds")
    };
    assert_eq!(work("o/rollouts.csv"), work("o/recorded/trace.csv"));
    assert_near(2.0 * number(&predictions, "/work_s"), work("o/rollouts.csv"), 1e-6);
    let (cases, capacity) =
        (predictions["cases"].as_array().unwrap(), number(&predictions, "/capacity"));
    assert_eq!(number(&cases[2], "/condition/workers"), (8.0 * capacity).ceil());
    assert!(desk.error(blind, 2).contains("holds earlier results"));

    // The first load and the pool are enough to show that the runs follow what was written.
    let mut fewer = predictions.clone();
    fewer["cases"] = [&cases[0], &cases[3]].map(Value::clone).into();
    std::fs::write(desk.path("o/predictions.json"), fewer.to_string()).unwrap();
    let findings = json(&desk, &format!("{blind} --resume"));
    assert_eq!(desk.list("o/runs"), ["container-load-2-1", "container-pool-1"]);
    let real: Value = desk.read("o/runs/container-load-2-1/summary.json").parse().unwrap();
    let (row, own) = (&findings["rows"][3], &real["workloads"]["rollouts"]);
    assert_eq!(own["sandboxes"]["completed"], cases[0]["condition"]["rollouts"]);
    let (predicted, measured) =
        (number(&cases[0], "/figures/exec_s.p99"), number(own, "/exec_s/p99"));
    assert_eq!(
        (&row["figure"], number(row, "/error")),
        (&"exec_s.p99".into(), predicted / measured - 1.0)
    );
    assert_eq!(findings["drift"].as_array().unwrap().len(), 2);
    assert!(desk.read("o/report.html").contains("load-2, command p99"));
    assert!(desk.error("run s.toml --set workloads.w.count=1 --out o", 2).contains("a real run"));
}
