//! Goals cannot be met by turning work away.

use crate::program::simulate;

/// Room for eight of ten; the other two are rejected.
const TWO_REJECTED: &str = r#"
    nodes.n.cores = 8
    scheduler.when_full = "reject"
    workloads.w = { count = 10, lifetime = "1m" }
"#;

fn met(keys: &[&str]) -> Option<bool> {
    simulate(TWO_REJECTED, keys).goals_met()
}

#[test]
fn without_goals_nothing_is_met_or_missed() {
    assert_eq!(met(&[]), None);
}

#[test]
fn any_rejection_misses_the_goals_unless_a_goal_bounds_it() {
    let quick = "goals.makespan_s=<= 1m";
    assert_eq!(met(&[quick]), Some(false));
    assert_eq!(met(&[quick, "nodes.n.cores=10"]), Some(true));
    assert_eq!(met(&[quick, "goals.sandboxes.rejected_share=<= 20%"]), Some(true));
    assert_eq!(met(&[quick, "goals.sandboxes.rejected_share=< 20%"]), Some(false));
    assert_eq!(met(&[quick, "goals.sandboxes.rejected_share=>= 0"]), Some(false));
    assert_eq!(met(&[quick, "goals.sandboxes.failed_share=<= 20%"]), Some(false));
    assert_eq!(met(&[quick, "goals.reasons.no_capacity=<= 2"]), Some(true));
}

#[test]
fn a_bound_for_one_workload_allows_nothing_to_another() {
    let keys = ["goals.workloads.w.sandboxes.rejected_share=<= 20%", "workloads.x.count=1"];
    assert_eq!(met(&keys[..1]), Some(true));
    assert_eq!(met(&keys), Some(false));
}

#[test]
fn a_sandbox_that_never_became_ready_is_infinitely_late() {
    let verdict = |keys: &[&str]| {
        let json: serde_json::Value = simulate(TWO_REJECTED, keys).to_json().parse().unwrap();
        let late = json["goals"]
            .as_array()
            .unwrap()
            .iter()
            .find(|v| v["figure"].as_str().unwrap().contains("ready"));
        late.map(|late| (late["met"].as_bool().unwrap(), late["value"].as_f64())).unwrap()
    };
    assert_eq!(verdict(&["goals.time_to_ready_s.p50=<= 1s"]), (true, Some(0.0)));
    assert_eq!(verdict(&["goals.time_to_ready_s.p90=<= 1s"]), (false, None));
    assert_eq!(verdict(&["goals.workloads.w.time_to_ready_s.mean=<= 1d"]), (false, None));
    assert_eq!(
        verdict(&["goals.time_to_ready_s.p90=<= 1s", "goals.sandboxes.rejected=<= 2"]),
        (true, Some(0.0))
    );
}

#[test]
fn a_sandbox_still_waiting_at_the_end_counts_by_its_wait_so_far() {
    let with =
        |goals: &[&str]| met(&[&["scheduler.when_full=queue", "duration=30s"], goals].concat());
    assert_eq!(with(&["goals.time_to_ready_s.mean== 6s"]), Some(true));
    assert_eq!(with(&["goals.time_to_ready_s.max=<= 29s"]), Some(false));
    assert_eq!(
        with(&["goals.time_to_ready_s.max=<= 29s", "goals.sandboxes.unfinished_share=<= 1"]),
        Some(true)
    );
}

#[test]
fn a_null_figure_misses_and_a_reason_that_never_occurred_is_zero() {
    assert_eq!(met(&["nodes.n.cores=10", "goals.exec_s.p99=<= 1d"]), Some(false));
    assert_eq!(met(&["nodes.n.cores=10", "goals.reasons.ttl== 0"]), Some(true));
}
