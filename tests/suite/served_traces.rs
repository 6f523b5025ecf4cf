//! A served trace on other clusters than the one that served it.

use crate::program::{Desk, number};

/// A parent runs a command of 2 s, pauses for 10 s, and forks. Its child runs 1 s and is killed.
const TRACE: &str = "sandbox,op,start_s,end_s,ttl_s,on_timeout,planned_steps,snapshot,cpu_s,wait_s
    a,create,0,1,100,,,,,
    a,exec,2,4,,,,,2,0
    a,pause,5,5,,,,,,
    a,resume,15,15,,,,,,
    a,snapshot,16,16,,,,7,,
    b,create,17,18,100,,,7,,
    a,delete,17.5,17.5,,,,7,,
    b,exec,19,20,,,,,1,0
    a,stop,18,18,,,,,,
    b,stop,21,21,,,,,,";

#[test]
fn a_slower_cluster_delays_each_later_request_and_a_child_waits_for_its_snapshot() {
    let desk = Desk::with(&[("t.csv", TRACE)]);
    let makespan =
        |keys: &str| number(&desk.json(&format!("replay t.csv --verify {keys}")), "/makespan_s");
    assert_eq!(makespan("--set backends.b.create.wait=1s"), 21.0);
    // The snapshot is 4 s late, at 20 s. The child then takes 5 s to start, and lives for 3 s.
    assert_eq!(makespan("--set backends.b.create.wait=5s"), 28.0);
    // On a faster cluster the child still arrives at 17 s.
    assert_eq!(makespan("--set backends.b.create.wait=0s"), 20.0);
    assert_eq!(number(&desk.json("replay t.csv --copies 3 --verify"), "/sandboxes/completed"), 6.0);
}

#[test]
fn a_command_that_is_slower_on_another_cluster_is_killed_at_its_timeout() {
    let trace = "sandbox,op,start_s,end_s,ttl_s,on_timeout,planned_steps,cpu_s
        a,create,0,0,,,,
        a,exec,0,2,3,,,2
        a,exec,3,4,,,,1
        a,stop,4,4,,,,";
    let desk = Desk::with(&[("t.csv", trace)]);
    assert!(desk.output("trace import t.csv --out copy.csv").status.success());
    // With 10 s more for each command, the first is killed at 3 s, and the second begins at 4 s.
    for (slower, expected) in [(0, [2.0, 4.0]), (10, [1.0, 4.0 + 11.0])] {
        let run =
            desk.json(&format!("replay copy.csv --verify --set backends.b.exec.wait={slower}s"));
        assert_eq!(["/exec_s/count", "/makespan_s"].map(|it| number(&run, it)), expected);
    }
}

/// The first command would keep a hundredth of a core busy, and the second four tenths.
#[test]
fn a_command_that_was_killed_keeps_its_share_of_cpu_work_and_is_killed_again() {
    let trace = "sandbox,op,start_s,end_s,outcome,on_timeout,planned_steps,cpu_s,wait_s
        a,create,0,0,ok,,,,
        a,exec,1,2,abandoned,,,1,99
        a,stop,9,9,ok,,,,
        b,create,1.1,1.1,ok,,,,
        b,exec,1.1,2.1,ok,,,0.4,0.6
        b,stop,9,9,ok,,,,
        c,create,3,3,ok,,,,
        c,stop,4,4,ok,,,,";
    let scenario = "nodes.n = { count = 2, cores = 4 }\nscheduler.policy.score = '0 - cpu_use'";
    let desk = Desk::with(&[("t.csv", trace), ("s.toml", scenario)]);
    let run = desk.json("replay t.csv --with s.toml --record sandboxes --out o");
    assert_eq!(number(&run, "/exec_s/count"), 1.0);
    let rows = desk.rows("o/sandboxes.csv");
    assert_eq!(rows.iter().find(|row| row["sandbox"] == "c").unwrap()["node"], "n-0");
}

#[test]
fn the_descendants_of_a_parent_that_fails_before_its_snapshot_fail_too() {
    let grandchild = "\nb,snapshot,20,20,,,,8,,\nc,create,30,31,100,,,8,,\nc,stop,32,32,,,,,,";
    let desk = Desk::with(&[("t.csv", &format!("{TRACE}{grandchild}"))]);
    // The parent is killed as idle before its child arrives, or in the slow case after that.
    for create in ["1s", "40s"] {
        let keys =
            format!("--set workloads.trace.idle_timeout=5s --set backends.b.create.wait={create}");
        let run = desk.json(&format!("replay t.csv --verify {keys}"));
        assert_eq!(run["reasons"], serde_json::json!({ "idle": 1, "no_snapshot": 2 }));
    }
}

#[test]
fn a_call_on_files_or_a_port_ends_idleness_for_as_long_as_it_holds() {
    let trace = "sandbox,op,start_s,end_s,on_timeout,planned_steps
        a,create,0,0,,
        a,touch,4,4,,
        a,hold,8,8,,
        a,touch,50,50,,
        a,stop,99,99,,";
    let desk = Desk::with(&[("t.csv", trace)]);
    let run = desk.json("replay t.csv --verify --set workloads.trace.idle_timeout=5s");
    assert_eq!(number(&run, "/makespan_s"), 55.0);
}

#[test]
fn a_row_that_cannot_be_right_is_refused_with_its_line() {
    for (from, to, words) in [
        ("18,100,,,7", "18,100,,,8", ["t.csv:7", "snapshot 8"]),
        ("a,pause", "a,freeze", ["t.csv:4", "`pause`, `resume`"]),
        ("a,resume,15,15", "a,resume,19,19", ["t.csv:5", "after its stop"]),
    ] {
        let error = Desk::with(&[("t.csv", &TRACE.replace(from, to))]).error("replay t.csv", 2);
        assert!(words.iter().all(|word| error.contains(word)), "{error}");
    }
}

#[test]
fn a_stored_run_of_format_1_replays_to_its_summary_and_an_import_loses_nothing() {
    let desk = Desk::with(&[]);
    desk.bring("tests/samples/served-1", "old");
    let stored: serde_json::Value = desk.read("old/summary.json").parse().unwrap();
    let replayed = desk.json("replay old");
    for figure in ["sandboxes", "exec_s", "pauses", "digest"] {
        assert_eq!(replayed[figure], stored[figure], "{figure}");
    }
    assert!(desk.output("trace import old --out copy.csv").status.success());
    let [copy, original] = ["copy.csv", "old/trace.csv"]
        .map(|it| desk.json(&format!("replay {it} --with old/scenario.toml")));
    assert_eq!(copy, original);
}

/// One core served `a` for 10 s, and the client of `b` gave up after 5 s. Ctrl-C came at 11 s.
#[test]
fn a_replay_gives_an_unserved_sandbox_work_and_lets_late_work_finish() {
    let trace = "sandbox,workload,op,start_s,end_s,outcome,on_timeout,planned_steps,cpu_s
        a,w,create,0,0,ok,,,
        a,w,exec,0,10,ok,,,10
        a,w,stop,10,10,ok,,,
        b,w,create,1,6,abandoned,,,";
    let scenario =
        "duration = '11s'\nnodes.n.cores = 1\nworkloads.w = { template = 'w', trace = 't.csv' }";
    let desk = Desk::with(&[("t.csv", trace), ("s.toml", scenario)]);
    let figures = |keys: &str| {
        let summary = desk.json(&format!("run s.toml --verify {keys}"));
        ["/sandboxes/completed", "/exec_s/max"].map(|name| number(&summary, name))
    };
    assert_eq!(figures("--seed 1"), [1.0, 10.0]);
    // Both share the core from 1 s on: `a` ends at 19 s and `b` at 20 s.
    assert_eq!(figures("--set nodes.n.cpu_overcommit=2"), [2.0, 19.0]);
}
