//! Training jobs, retries and snapshots, on scenarios whose answers follow from arithmetic.

use crate::program::expect;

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
