//! Runs that cannot fit in memory.
#![cfg(target_os = "linux")]

use std::process::Command;

use crate::program::{Desk, SIM};

/// The message of a run under a cap of 600 MB on its address space, which must be refused.
fn refusal(scenario: &str) -> String {
    let desk = Desk::with(&[("s.toml", scenario)]);
    let mut shell = Command::new("sh");
    shell.args(["-c", "ulimit -v 600000 && exec \"$0\" run s.toml", SIM]);
    let output = shell.current_dir(desk.path(".")).output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!(output.status.code(), Some(2), "{message}");
    assert!(message.contains("at once would fit"), "{message}");
    message
}

#[test]
fn a_scenario_that_shows_its_size_is_refused_before_it_starts() {
    let overload = "nodes.m.cores = 8
        workloads.w = { count = 20_000_000, arrivals.poisson = '10000/s', lifetime = '1s' }";
    assert!(refusal(overload).contains("queue"));
    let pool = "nodes.m.cores = 8\npools.warm = { size = 10_000_000, cpu = 0 }
        workloads.w = { count = 5, pool = 'warm' }";
    assert!(refusal(pool).contains("the pools boot all their members"));
}

#[test]
fn a_queue_that_grows_for_a_reason_seen_only_in_the_run_is_stopped_in_time() {
    let scenario = "nodes.m.cores = 1000\nevents.e = { drain = 'm', at = '1s', for = '10000h' }
        workloads.w = { count = 20_000_000, arrivals.every = '1s', lifetime = '1ms' }";
    assert!(refusal(scenario).contains("the queue keeps growing"));
}
