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
