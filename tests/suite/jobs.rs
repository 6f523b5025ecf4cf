//! Training jobs, retries and snapshots, on scenarios whose answers follow from arithmetic.

use crate::program::{Desk, assert_near, expect, simulate};

/// A batch of eight takes two rounds of 10 s.
const JOB: &str = "nodes.n.cores = 4\nworkloads.w.lifetime = '10s'
    jobs.j = { batch = 8, steps = 3, train = '5s' }";

#[test]
fn a_trainer_waits_for_its_batch_and_then_trains() {
    let figures = [
        ("jobs.j.step_s.mean", 25.0),
        ("jobs.j.trainer_idle_share", 0.8),
        ("jobs.j.rollouts", 24.0),
    ];
    expect(JOB, &[], &figures);
    // The second trainer's batch waits behind the first's, and from then on each waits for the other.
    expect(JOB, &["jobs.j.count=2"], &[("jobs.j.batch_s.max", 40.0), ("makespan_s", 120.0)]);
}

#[test]
fn stragglers_are_stopped_or_else_hold_up_the_next_batch() {
    let (half, batch) = ("jobs.j.wait_for=50%", "jobs.j.batch_s.mean");
    expect(
        JOB,
        &[half],
        &[(batch, 10.0), ("jobs.j.stragglers", 12.0), ("reasons.straggler", 12.0)],
    );
    expect(
        JOB,
        &[half, "jobs.j.stragglers=keep"],
        &[(batch, 40.0 / 3.0), ("sandboxes.completed", 24.0)],
    );
}

#[test]
fn a_trainer_stands_still_with_its_sandboxes() {
    let keys = ["events.e={ pause = 'w', at = '22s', for = '1m' }"];
    expect(
        JOB,
        &keys,
        &[
            ("jobs.j.step_s.max", 85.0),
            ("jobs.j.preempted_s", 60.0),
            ("jobs.j.trainer_idle_share", 0.8),
        ],
    );
}

/// Checks the mean step's parts, in the order of the summary.
fn expect_parts(scenario: &str, keys: &[&str], parts: [f64; 7]) {
    let names = PARTS.map(|part| format!("jobs.j.step_parts_s.{part}"));
    let mut figures: Vec<_> = names.iter().map(String::as_str).zip(parts).collect();
    figures.push(("jobs.j.step_s.mean", parts.iter().sum()));
    expect(scenario, keys, &figures);
}

const PARTS: [&str; 7] = [
    "generation",
    "tools",
    "sandbox_start",
    "sandbox_slowdown",
    "stragglers",
    "training",
    "preempted",
];

/// Four rollouts of three steps, each with 10 s of generation and a command of 2 s.
const STEPS: &str = "nodes.n.cores = 4\njobs.j = { batch = 4, steps = 2, train = '14s' }
    workloads.w = { steps = 3, think = '10s', exec.cpu = '2s' }";

#[test]
fn free_and_instant_sandboxes_cause_no_idle_time() {
    expect_parts(STEPS, &[], [30.0, 6.0, 0.0, 0.0, 0.0, 14.0, 0.0]);
    expect(STEPS, &[], &[("jobs.j.sandbox_idle_share", 0.0), ("jobs.j.trainer_idle_share", 0.72)]);
    expect_parts(STEPS, &["nodes.n.speed=2"], [30.0, 3.0, 0.0, 0.0, 0.0, 14.0, 0.0]);
}

#[test]
fn queues_starts_stops_and_slowed_commands_are_laid_to_the_sandboxes() {
    // Two cores take two rounds, or with overcommit make each command twice as long.
    expect_parts(STEPS, &["nodes.n.cores=2"], [30.0, 6.0, 36.0, 0.0, 0.0, 14.0, 0.0]);
    let shared = ["nodes.n.cores=2", "nodes.n.cpu_overcommit=2"];
    expect_parts(STEPS, &shared, [30.0, 6.0, 0.0, 6.0, 0.0, 14.0, 0.0]);
    let costs = ["backends.b={ create.wait = '5s', exec.wait = '1s', stop.wait = '2s' }"];
    expect_parts(STEPS, &costs, [30.0, 6.0, 7.0, 3.0, 0.0, 14.0, 0.0]);
    expect(STEPS, &costs, &[("jobs.j.sandbox_idle_share", 10.0 / 60.0)]);
    // Only the first step has to ask again, after 1 s.
    let retry = ["events.e={ fail_creates = '100%', for = '500ms' }", "workloads.w.retry={}"];
    expect_parts(STEPS, &retry, [30.0, 6.0, 0.5, 0.0, 0.0, 14.0, 0.0]);
    // A child that is forked after one step waits 4 s for the snapshot and 3 s for its start.
    let fork = [
        "nodes.n.cores=8",
        "workloads.w.fork={ after = 1, children = 1 }",
        "backends.b={ fork.wait = '4s', child.wait = '3s' }",
    ];
    expect_parts(STEPS, &fork, [30.0, 6.0, 3.0, 4.0, 0.0, 14.0, 0.0]);
}

#[test]
fn a_preemption_is_a_part_of_its_own() {
    for at in ["5s", "11s", "40s"] {
        let pause = format!("events.e={{ pause = 'w', at = '{at}', for = '1m' }}");
        expect_parts(STEPS, &[&pause], [30.0, 6.0, 0.0, 0.0, 0.0, 14.0, 30.0]);
    }
}

#[test]
fn the_parts_add_up_to_the_step_whatever_happens() {
    let scenario =
        "duration = '20m'\nwarmup = '1m'\nnodes.n = { count = 2, cores = 2, cpu_overcommit = 4 }
        backends.b = { create.cpu = '1s', stop.wait = '1s', fork.wait = '1s' }
        jobs.j = { count = 2, batch = 12, wait_for = '60%', train = { exp = '20s' } }
        events.crash = { crash = 'n', at = '5m', for = '1m' }
        events.pause = { pause = 'w', at = '9m', for = '1m' }
        [workloads.w]
        group = 3\nttl = '70s'\nretry.timeout = '20s'\nfork = { after = 2, children = 1 }
        steps = { uniform = [1, 6] }\nthink = { exp = '5s' }\nexec.cpu = { exp = '2s' }";
    for seed in 1..=8 {
        let fate = format!("jobs.j.stragglers={}", ["stop", "keep"][seed % 2]);
        let summary = simulate(scenario, &[&format!("seed={seed}"), &fate]);
        let figure = |name: &str| summary.figure(&format!("jobs.j.{name}")).unwrap();
        let parts = PARTS.map(|part| figure(&format!("step_parts_s.{part}")));
        assert_near(parts.iter().sum(), figure("step_s.mean"), 1e-9);
        assert!(figure("sandbox_idle_share") < figure("trainer_idle_share"));
    }
}

#[test]
fn a_step_less_what_sandboxes_add_is_the_step_on_an_ideal_cluster() {
    let ideal =
        "nodes.n.cores = 256\njobs.j = { batch = 32, steps = 3, wait_for = '75%', train = '1m' }
        [workloads.w]
        group = 4\ncpu = 2\nsteps = { uniform = [1, 9] }\nthink = { exp = '5s' }
        exec = { cpu = { exp = '2s' }, threads = 4 }";
    let tight = [
        "nodes.n={ cores = 4, cpu_overcommit = 4 }",
        "backends.b={ create.cpu = '1s', exec.wait = '100ms', stop.wait = '1s' }",
    ];
    for key in ["seed=1", "seed=2", "workloads.w.fork={ after = 1, children = 2 }"] {
        let [ideal, tight] =
            [vec![key], vec![key, tight[0], tight[1]]].map(|it| simulate(ideal, &it));
        let part = |name| tight.figure(&format!("jobs.j.step_parts_s.{name}")).unwrap();
        let step = |run: &sandtable::Summary| run.figure("jobs.j.step_s.mean").unwrap();
        assert!(part("sandbox_start") > 1.0 && part("sandbox_slowdown") > 1.0, "{key}");
        let left = step(&tight) - part("sandbox_start") - part("sandbox_slowdown");
        assert_near(left, step(&ideal), 1e-6);
    }
}

/// Runs one batch of rollouts that live for so many seconds each, and returns the job's figures.
fn one_batch(lives: &[u32], keys: &str) -> serde_json::Value {
    let rows: String = lives.iter().map(|life| format!("0,{life}\n")).collect();
    let scenario = "nodes.n.cores = 8\nworkloads.w.trace = 't.csv'\njobs.j.batch = 8";
    let trace = format!("arrival_s,duration_s\n{rows}");
    let desk = Desk::with(&[("t.csv", &trace), ("s.toml", scenario)]);
    let summary = desk.json(&format!("run s.toml {keys}"));
    let job = summary["jobs"]["j"].clone();
    assert_eq!(job["stragglers"], summary["reasons"]["straggler"].as_u64().unwrap_or(0));
    job
}

#[test]
fn a_batch_is_gathered_in_whole_groups() {
    // Half of the rollouts are done after 4 s, but the second pair is whole only after 20 s.
    let (lives, half) = ([1, 10, 2, 20, 3, 30, 4, 40], "--set jobs.j.wait_for=50%");
    assert_eq!(one_batch(&lives, half)["batch_s"]["mean"], 4.0);
    let job = one_batch(&lives, &format!("{half} --set workloads.w.group=2"));
    assert_eq!(job["batch_s"]["mean"], 20.0);
    assert_eq!([&job["stragglers"], &job["unused"], &job["lost"]], [2, 2, 0]);
    // The four that are taken live for 8.25 s on average.
    assert_eq!(job["step_parts_s"]["generation"], 8.25);
    assert_eq!(job["step_parts_s"]["stragglers"], 11.75);
    // A group that has lost a rollout is never whole, and a last group may be short.
    let keys = format!("{half} --set workloads.w.group=2 --set workloads.w.ttl=25s");
    assert_eq!(one_batch(&[1, 99, 2, 3, 7], &keys)["batch_s"]["mean"], 7.0);
}

#[test]
fn rollouts_that_never_left_the_queue_count_in_the_ideal_batch() {
    // One core runs the two slow ones first. With room for all, the two quick ones would have done.
    let job = one_batch(&[10, 10, 1, 1], "--set jobs.j.wait_for=50% --set nodes.n.cores=1");
    assert_eq!(job["step_parts_s"]["generation"], 1.0);
    assert_eq!(job["step_parts_s"]["sandbox_start"], 19.0);
}

#[test]
fn a_rollout_that_is_already_stopping_is_no_straggler() {
    let keys = "--set jobs.j.wait_for=25% --set backends.b.stop.wait=5s";
    let job = one_batch(&[10, 12, 20, 30], keys);
    assert_eq!([&job["stragglers"], &job["unused"]], [2, 1]);
}

#[test]
fn the_nodes_are_paid_for_until_the_last_training_ends() {
    // A dollar a second, for three steps of 25 s.
    let price = "nodes.n.price=$3600/h";
    let figures =
        [("makespan_s", 70.0), ("length_s", 75.0), ("cost.run", 75.0), ("jobs.j.step_cost", 25.0)];
    expect(JOB, &[price], &figures);
    expect(JOB, &[price, "duration=48s"], &[("cost.run", 48.0), ("jobs.j.step_cost", 25.0)]);
    expect(JOB, &[price, "duration=1h"], &[("cost.run", 75.0)]);
    let two = [price, "jobs.j.count=2", "nodes.n.cores=16"];
    expect(JOB, &two, &[("cost.run", 45.0), ("jobs.j.step_cost", 7.5)]);
    // Another workload reserves as much CPU time as the job's 24 rollouts.
    let other = "workloads.v={ count = 24, lifetime = '10s' }";
    let shared = [price, other, "jobs.j.workload=w", "nodes.n.cores=32"];
    expect(JOB, &shared, &[("cost.run", 45.0), ("jobs.j.step_cost", 7.5)]);
}

#[test]
fn a_summary_has_sandbox_hours_and_mean_utilisation() {
    // Two steps of 50 s, in each of which four sandboxes live for 36 s and work for 6 s.
    let keys = ["nodes.n.memory=8GB", "workloads.w.memory=1GB", "nodes.n.cpu_overcommit=2"];
    let figures = |hours| {
        [
            ("sandbox_hours", hours),
            ("utilisation.busy_cpu_share", 0.12),
            ("utilisation.reserved_cpu_share", 0.36),
            ("utilisation.reserved_memory_share", 0.36),
        ]
    };
    expect(STEPS, &keys, &figures(0.08));
    expect(STEPS, &[&keys[..], &["warmup=50s"]].concat(), &figures(0.04));
    expect(STEPS, &["warmup=20s"], &[("utilisation.reserved_cpu_share", 52.0 / 80.0)]);
}

#[test]
fn the_list_of_sandboxes_gives_each_rollouts_step_and_group_and_replays() {
    let desk = Desk::with(&[("s.toml", JOB)]);
    desk.json("run s.toml --set workloads.w.group=4 --record sandboxes --out o");
    let rows = desk.rows("o/sandboxes.csv");
    assert_eq!(rows.len(), 24);
    for row in rows {
        let index: u64 = row["sandbox"].trim_start_matches("w-").parse().unwrap();
        let got = ["trainer", "step", "group"].map(|column| row[column].parse::<u64>().unwrap());
        assert_eq!(got, [0, index / 8, index / 4]);
    }
    // With no limit on nodes, the last batch is asked for at 50 s and lives for 10 s.
    let replayed = desk.json("replay o/sandboxes.csv");
    assert_eq!(replayed["sandboxes"]["completed"], 24);
    assert_eq!(replayed["makespan_s"], 60.0);
}

#[test]
fn the_answer_leads_with_what_the_goals_ask_about() {
    let desk = Desk::with(&[("s.toml", JOB)]);
    for (goal, leads_with_job) in
        [("jobs.j.step_parts_s.sandbox_start=<=1m", true), ("time_to_ready_s.p99=<=1m", false)]
    {
        let line = format!("run s.toml --set nodes.n.price=$3600/h --set goals.{goal} --out o");
        let said = String::from_utf8(desk.output(&line).stdout).unwrap();
        let page = desk.read("o/report.html");
        for (text, ready) in [(&said, "time to ready"), (&page, "Where the time to ready went")] {
            let job = text.find("idle for 40% of the time").unwrap();
            assert_eq!(job < text.find(ready).unwrap(), leads_with_job, "{text}");
            assert!(text.contains("cost $25 each") && text.contains("The goal was met"), "{text}");
        }
    }
}

#[test]
fn a_group_shares_an_image() {
    let scenario = "nodes.n.cores = 8\nlayers.a = { size = '1GB', variants = 100000 }
        workloads.w = { count = 8, image = 'a', loading = 'eager' }";
    expect(scenario, &[], &[("storage.fetched_bytes", 8e9)]);
    expect(scenario, &["workloads.w.group=4"], &[("storage.fetched_bytes", 2e9)]);
}

#[test]
fn a_profile_scales_the_rate_in_each_part_of_its_period() {
    let scenario = "duration = '1m'\nnodes.n.cores = 1
        workloads.w.arrivals = { every = '1s', profile = [1, 0, 4], period = '30s' }";
    expect(scenario, &[], &[("sandboxes.requested", 100.0), ("creates_per_s.peak", 4.0)]);
}

#[test]
fn a_client_backs_off_for_longer_each_time_until_it_gives_up() {
    let scenario = "nodes.n.cores = 1\nworkloads.w = { count = 1, retry = { attempts = 4 } }
        events.e = { fail_creates = '100%', for = '2500ms' }";
    let served = "retries.time_to_served_s.mean";
    expect(scenario, &[], &[("retries.count", 2.0), (served, 3.0), ("reasons.create_failed", 2.0)]);
    expect(scenario, &["workloads.w.retry.max_backoff=900ms"], &[(served, 2.7)]);
    expect(scenario, &["workloads.w.retry.attempts=2"], &[("retries.gave_up_share", 1.0)]);
}

#[test]
fn a_create_that_nobody_waits_for_is_waste_unless_it_is_cancelled() {
    let scenario = "nodes.n.cores = 2\nbackends.b.create.cpu = '5s'
        workloads.w = { count = 1, retry = { timeout = '2s', attempts = 2 } }";
    expect(scenario, &[], &[("waste.core_seconds", 10.0), ("reasons.client_timeout", 2.0)]);
    expect(scenario, &["workloads.w.retry.cancel=true"], &[("waste.core_seconds", 4.0)]);
}

#[test]
fn restores_contend_as_creates_do() {
    let scenario = "nodes.n.cores = 4\nbackends.b = { create.wait = '1m', restore.lock = '1s' }
        workloads.w = { count = 4, restore = true }";
    expect(scenario, &[], &[("time_to_ready_s.mean", 2.5)]);
}

#[test]
fn a_child_waits_for_its_copy_and_a_node_pulls_a_snapshot_once() {
    let scenario = "nodes.n = { count = 2, cores = 4, disk = '1GB/s', network = '500MB/s' }
        backends.b = { fork.wait = '3s', restore.wait = '1s' }
        workloads.w = { count = 1, resident = '1GB', lifetime = '1m', fork = { after = 0, children = 2 } }";
    let ready = "forks.child_ready_s.mean";
    expect(scenario, &[], &[(ready, 1.0), ("forks.stall_s.mean", 3.0), ("makespan_s", 64.0)]);
    expect(scenario, &["backends.b.child.wait=2s"], &[(ready, 2.0)]);
    let alone = [
        "workloads.w.fork.on=other-node",
        "nodes.n.count=1",
        "nodes.small.cores=1",
        "workloads.w.cpu=2",
    ];
    expect(scenario, &alone, &[("reasons.too_large", 2.0)]);
    expect(scenario, &["workloads.w.fork.copy=full"], &[(ready, 3.0), ("forks.copied_bytes", 2e9)]);
    expect(
        scenario,
        &["workloads.w.fork.on=other-node"],
        &[(ready, 3.0), ("nodes.peak_sandboxes", 2.0)],
    );
}

#[test]
fn a_swap_frees_memory_and_lengthens_the_resume() {
    let scenario = "nodes.n = { cores = 1, disk = '1GB/s' }
        workloads.w = { count = 1, resident = '2GB', exec.cpu = '10s' }
        events.e = { pause = 'w', at = '2s', for = '10s' }";
    expect(scenario, &[], &[("exec_s.mean", 20.0), ("memory.byte_seconds", 40e9)]);
    let figures =
        [("exec_s.mean", 22.0), ("memory.byte_seconds", 28e9), ("pauses.resume_s.mean", 2.0)];
    expect(scenario, &["events.e.swap=true"], &figures);
}

#[test]
fn a_command_waits_for_the_resume_of_an_idle_sandbox() {
    let scenario = "nodes.n.cores = 1\nbackends.b.resume.wait = '1s'
        workloads.w = { count = 1, think = '10s', exec.cpu = '1s', pause_idle.after = '2s' }";
    expect(scenario, &[], &[("exec_s.mean", 2.0), ("pauses.sandbox_seconds", 9.0)]);
}

#[test]
fn a_command_that_waits_for_a_resume_is_issued_for_both_time_outs() {
    // It is asked for at 20 s, begins at 25 s and would end at 33 s.
    let scenario = "nodes.n.cores = 1\nbackends.b.resume.wait = '5s'
        workloads.w = { count = 1, think = '20s', exec.cpu = '8s', pause_idle.after = '2s' }";
    let timed_out = [("makespan_s", 30.0), ("sandboxes.failed", 1.0)];
    expect(scenario, &["workloads.w.exec_timeout=10s"], &timed_out);
    let completed = [("makespan_s", 33.0), ("sandboxes.completed", 1.0)];
    expect(scenario, &["workloads.w.idle_timeout=22s"], &completed);
    expect(scenario, &["workloads.w.idle_timeout=19s"], &[("makespan_s", 19.0)]);
}

#[test]
fn what_the_duration_cuts_short_still_counts() {
    expect(JOB, &["duration=100s", "jobs.j.train=1h"], &[("jobs.j.trainer_idle_share", 0.2)]);
    let stalled = ["duration=100s", "events.e={ crash = 'n', at = '22s' }"];
    expect(JOB, &stalled, &[("jobs.j.batch_s.max", 75.0), ("jobs.j.step_s.max", 75.0)]);
    expect(JOB, &["duration=30s"], &[("jobs.j.batch_s.mean", 20.0)]);
}
