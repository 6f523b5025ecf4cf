//! Events, on scenarios whose answers follow from arithmetic.

use crate::program::{Desk, assert_near, expect, simulate};

/// One command of 10 s, on the first of two nodes.
const ONE: &str = "nodes.n = { count = 2, cores = 1 }\nscheduler.policy = 'first-fit'
    workloads.w = { count = 1, exec.cpu = '10s' }";

#[test]
fn placements_go_to_a_dead_node_until_it_has_missed_its_probes() {
    let keys = [
        "scheduler.probe_interval=1s",
        "events.e={ crash = 'n-0', at = '500ms' }",
        "workloads.w.start=700ms",
    ];
    let ready = "events.e.time_to_ready_s.mean";
    expect(ONE, &keys, &[(ready, 2.3), ("placement.unanswered", 1.0)]);
    expect(ONE, &[&keys[..], &["scheduler.missed_probes=1"]].concat(), &[(ready, 0.3)]);
    expect(ONE, &[&keys[..], &["scheduler.placement_timeout=1s"]].concat(), &[(ready, 1.0)]);
}

#[test]
fn a_drained_node_finishes_its_work_and_takes_no_more() {
    let keys = ["workloads.w.count=3", "events.e={ drain = 'n', at = '1s', for = '14s' }"];
    expect(ONE, &keys, &[("sandboxes.completed", 3.0), ("time_to_ready_s.max", 15.0)]);
}

#[test]
fn a_slow_node_stretches_the_work_that_is_under_way() {
    expect(
        ONE,
        &["events.e={ slow = 'n-0', speed = '25%', at = '2s', for = '4s' }"],
        &[("exec_s.mean", 13.0)],
    );
}

#[test]
fn a_node_that_is_cut_off_works_on_and_answers_late() {
    expect(ONE, &["events.e={ cut_off = 'n-0', at = '2s', for = '4s' }"], &[("exec_s.mean", 10.0)]);
    expect(ONE, &["events.e={ cut_off = 'n-0', at = '2s', for = '1m' }"], &[("exec_s.mean", 62.0)]);
}

#[test]
fn a_degraded_store_slows_its_transfers_and_a_crash_empties_the_cache() {
    let scenario = "store.bandwidth = '1GB/s'\nnodes.n.cores = 1\nlayers.a.size = '10GB'
        workloads.w = { count = 2, arrivals.every = '1m', image = 'a', loading = 'eager' }";
    expect(
        scenario,
        &["events.e={ store = '50%', at = '1s', for = '4s' }"],
        &[("time_to_ready_s.mean", 6.0)],
    );
    expect(
        scenario,
        &["events.e={ crash = 'n', at = '20s', for = '1s' }"],
        &[("storage.fetched_bytes", 20e9)],
    );
}

#[test]
fn a_replica_places_nothing_while_it_is_down_and_then_takes_the_cluster_for_empty() {
    let keys = [
        "scheduler.pull_interval=1s",
        "workloads.w.count=2",
        "workloads.w.arrivals.every=1s",
        "events.e={ restart.replicas = 1, at = '500ms', for = '2s' }",
    ];
    expect(ONE, &keys, &[("time_to_ready_s.max", 1.5), ("placement.refusals", 1.0)]);
}

#[test]
fn an_orphan_stays_until_its_ttl() {
    let keys = ["workloads.w.ttl=1m", "events.e={ vanish = 'w', at = '1s' }"];
    expect(ONE, &keys, &[("reasons.ttl", 1.0), ("waste.sandbox_seconds", 60.0)]);
}

#[test]
fn events_at_a_rate_come_that_often() {
    let keys = [
        "workloads.w.lifetime=1000s",
        "workloads.w.steps=1",
        "events.e={ drain.nodes = 1, rate = '2/s', for = '1ms' }",
    ];
    assert_near(simulate(ONE, &keys).figure("events.e.occurrences").unwrap(), 2000.0, 0.07);
}

/// Twelve are alive at any time, and a rack of four nodes holds eight.
#[test]
fn a_plan_finds_how_many_nodes_survive_the_loss_of_a_rack() {
    let scenario = "duration = '200s'\nnodes.n = { count = 8, cores = 2, per_rack = 4 }
        workloads.w = { arrivals.every = '1s', lifetime = '12s' }
        events.outage = { crash.racks = 1, at = '50s', for = '100s' }
        [goals]
        events.outage.time_to_ready_s.max = '<= 0s'
        reasons.node_lost = '<= 8'";
    let plan = Desk::with(&[("s.toml", scenario)]).json("plan s.toml --least nodes.n.count");
    assert_eq!(plan["answer"], 10);
}

#[test]
fn a_run_that_is_stuck_ends_at_once_and_its_waits_are_endless() {
    let scenario = "nodes.n.cores = 1\nworkloads.w = { count = 2, lifetime = '5s', ttl = '4h' }
        events.e = { crash = 'n', at = '2s' }
        goals = { time_to_ready_s.max = '<= 1h', sandboxes.failed = '<= 1' }";
    let summary = Desk::with(&[("s.toml", scenario)]).json("run s.toml");
    assert_eq!(
        (summary["makespan_s"].as_f64(), summary["goals_met"].as_bool()),
        (Some(2.0), Some(false))
    );
}

#[test]
fn a_run_is_not_stuck_while_an_empty_node_that_is_cut_off_holds_the_stores_only_request() {
    let scenario =
        "nodes = { a = { cores = 1 }, b = { cores = 2 } }\nscheduler.policy = 'first-fit'
        store = { bandwidth = '1GB/s', max_requests = 1 }\nlayers.l.size = '10GB'
        workloads.first = { count = 1, image = 'l', prefetch = true, steps = 0, lifetime = '1s' }
        workloads.second = { count = 1, start = '2s', cpu = 2, image = 'l', loading = 'eager' }
        events.e = { cut_off = 'a', at = '5s', for = '95s' }";
    // The first's prefetch is reported at 100 s, and the second's fetch then takes 10 s.
    expect(scenario, &[], &[("sandboxes.completed", 2.0), ("makespan_s", 110.0)]);
}
