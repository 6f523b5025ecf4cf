//! Pools, projects and the cloud, on scenarios whose answers follow from arithmetic.

use crate::program::{Desk, assert_near, expect, simulate};

/// Three requests, 20 s apart, from 5 s on.
const POOL: &str = "nodes.n.cores = 2\nbackends.b.create.wait = '3s'\npools.p.size = 1
    workloads.w = { count = 3, start = '5s', arrivals.every = '20s', pool = 'p', lifetime = '1s' }";

#[test]
fn a_member_boots_once_unless_it_wears_out_or_expires() {
    let (boots, ready) = ("pools.p.boot_s.count", "time_to_ready_s.mean");
    expect(POOL, &[], &[(boots, 1.0), (ready, 0.0)]);
    expect(POOL, &["pools.p.lease.wait=1s"], &[(ready, 1.0)]);
    expect(POOL, &["pools.p.uses=1"], &[(boots, 3.0), (ready, 0.0)]);
    expect(
        POOL,
        &["pools.p.resident=1GB", "backends.b.touch=2GB/s"],
        &[("pools.p.reset_s.max", 0.5)],
    );
    expect(POOL, &["pools.p.idle_timeout=10s"], &[(boots, 3.0), (ready, 2.0)]);
    expect(POOL, &["pools.p.idle_timeout=10s", "pools.p.spare=1"], &[(boots, 1.0), (ready, 0.0)]);
}

#[test]
fn a_lost_member_is_booted_again() {
    let keys = ["events.e={ crash = 'n', at = '10s', for = '14s' }"];
    expect(POOL, &keys, &[("pools.p.lost", 1.0), ("time_to_ready_s.max", 2.0)]);
}

#[test]
fn a_fault_at_time_0_meets_the_first_boot_and_one_that_never_ends_is_named() {
    // Boots take no time and fail at 0, 0.1, 0.3, 0.7, 1.5, 3.1 and 6.3 s. The first request comes
    // at 5 s, and gets its member as the fault ends.
    let keys =
        ["events.e={ fail_creates = '100%', at = '0s', for = '10s' }", "backends.b.create.wait=0"];
    expect(POOL, &keys, &[("pools.p.lost", 7.0), ("time_to_ready_s.max", 5.0)]);
    let desk = Desk::with(&[("s.toml", POOL)]);
    let message = desk.error("run s.toml --set events.e={fail_creates='100%',at='0s'}", 2);
    assert!(message.contains("pool `p`") && message.contains("create_failed"), "{message}");
}

#[test]
fn a_pool_whose_boots_fail_by_chance_is_never_given_up() {
    let scenario = "nodes.n.cores = 1\npools.p.size = 1\nevents.e.fail_creates = '80%'
        workloads.w = { count = 1, pool = 'p' }";
    let desk = Desk::with(&[("s.toml", scenario)]);
    // One seed in 15 has twelve failures in a row. The waits double from 0.1 s.
    let has_twelve_failures = |seed| {
        let summary = desk.json(&format!("run s.toml --seed {seed}"));
        let lost = summary["pools"]["p"]["lost"].as_f64().unwrap();
        let waited = summary["time_to_ready_s"]["max"].as_f64().unwrap();
        assert!((waited - 0.1 * (lost.exp2() - 1.0)).abs() < 1e-6, "{lost}: {waited}");
        lost >= 12.0
    };
    assert!((1..200).any(has_twelve_failures));
}

#[test]
fn a_failing_pool_tries_again_after_a_sandbox_has_ended_and_is_otherwise_given_up() {
    let scenario = "nodes.n = { cores = 4, memory = '4GiB', memory_overcommit = 4 }
        backends.b.create.wait = '10ms'
        pools.p = { size = 1, memory = '5GiB', resident = '3GiB' }
        workloads.other = { count = 1, memory = '2GiB', resident = '2GiB', lifetime = '1000s' }
        workloads.w = { count = 1, pool = 'p' }";
    // Boot 14 comes after 0.1 s × (2^13 − 1), which is before 1,000 s, and boot 15 after it.
    expect(scenario, &[], &[("pools.p.lost", 14.0), ("sandboxes.completed", 2.0)]);
    let desk = Desk::with(&[("s.toml", scenario)]);
    assert!(desk.error("run s.toml --set pools.p.resident=5GiB", 2).contains("out_of_memory"));
}

#[test]
fn a_rate_limit_lets_through_its_burst_and_then_its_rate() {
    let scenario =
        "nodes.n.cores = 1\nprojects = { lab = { rate = '2/s', burst = 3 }, team.parent = 'lab' }
        workloads.w = { count = 20, arrivals.every = '100ms', project = 'team' }";
    // In 1.9 s three more tokens come.
    expect(scenario, &[], &[("sandboxes.completed", 6.0), ("projects.lab.over_rate", 14.0)]);
}

const CLOUD: &str = "nodes.own = { cores = 2, price = '$2/h' }
    nodes.rented = { count = 2, cores = 2, price = '$10/h' }
    cloud = { nodes = 'rented', start_up = '30s' }
    workloads.w = { count = 5, lifetime = '1m', cloud = true }";

#[test]
fn what_does_not_fit_spills_and_is_paid_for_from_the_start_up_on() {
    let figures = [
        ("cloud.sandboxes", 3.0),
        ("time_to_ready_s.mean", 18.0),
        ("cost.cloud", 0.5),
        ("cost.run", 0.55),
    ];
    expect(CLOUD, &[], &figures);
    expect(CLOUD, &["workloads.w.cloud=false"], &[("cloud.sandboxes", 0.0), ("makespan_s", 180.0)]);
}

#[test]
fn the_terminal_counts_the_clouds_nodes_apart_and_one_hour_as_one() {
    let desk = Desk::with(&[("s.toml", CLOUD)]);
    // Two nodes, each for its start-up and one life.
    let said = desk.output("run s.toml --set workloads.w.lifetime=29m30s").stdout;
    let said = String::from_utf8(said).unwrap();
    assert!(said.contains(" on 1 node and up to 2 of the cloud, seed"), "{said}");
    assert!(said.contains("for 1 node hour,"), "{said}");
}

#[test]
fn the_share_that_spills_grows_evenly_above_the_threshold() {
    let scenario = "nodes = { own.cores = 10, rented.cores = 10 }\ncloud = { nodes = 'rented', above = '80%' }
        workloads.base = { count = 9, lifetime = '1d' }
        workloads.w = { count = 4000, start = '1s', arrivals.every = '1s', lifetime = '1ms', cloud = '70%' }";
    assert_near(
        simulate(scenario, &[]).figure("cloud.sandboxes").unwrap(),
        4000.0 * 0.7 * 0.5,
        0.06,
    );
}

#[test]
fn a_spot_node_lives_for_an_exponential_time() {
    let keys = ["nodes.rented.count=1000", "workloads.w.count=2002", "cloud.spot_loss=1/min"];
    assert_near(
        simulate(CLOUD, &keys).figure("reasons.spot_loss").unwrap(),
        2000.0 * (1.0 - (-1f64).exp()),
        0.07,
    );
}
