//! Pages that forks and restores share, and the causes of a pause.

use crate::program::expect;

const PEAK: &str = "memory.peak_bytes";

/// A parent with 1 GB resident forks into four children, and all five take two more steps.
const FORK: &str = "nodes.n = { count = 2, cores = 8 }
    workloads.w = { count = 1, resident = '1GB', steps = 3, exec.wait = '1s', fork = { after = 1, children = 4 } }";

#[test]
fn a_family_holds_its_shared_pages_once_on_each_node() {
    // The shared part is held once, and each of the five has its own copy of what it rewrites.
    expect(FORK, &["workloads.w.rewrites=25%"], &[(PEAK, 0.75e9 + 5.0 * 0.25e9)]);
    expect(FORK, &[], &[(PEAK, 0.8e9 + 5.0 * 0.2e9)]);
    expect(FORK, &["workloads.w.rewrites=0"], &[(PEAK, 1e9)]);
    expect(FORK, &["workloads.w.rewrites=0", "workloads.w.fork.on=other-node"], &[(PEAK, 2e9)]);
    expect(FORK, &["workloads.w.rewrites=100%"], &[(PEAK, 5e9)]);
    expect(FORK, &["workloads.w.fork.copy=full"], &[(PEAK, 5e9)]);
}

#[test]
fn restored_sandboxes_share_their_template_for_as_long_as_one_of_them_lives() {
    let scenario = "nodes.n.cores = 8
        workloads.w = { count = 3, arrivals.every = '4s', lifetime = '10s', resident = '1GB', restore = true }";
    // The template's 0.8 GB are held for 18 s, and each sandbox's own 0.2 GB for 10 s.
    expect(scenario, &[], &[(PEAK, 1.4e9), ("memory.byte_seconds", 0.8e9 * 18.0 + 0.2e9 * 30.0)]);
    expect(scenario, &["workloads.w.restore=false"], &[(PEAK, 3e9)]);
}

#[test]
fn shared_pages_let_a_family_live_that_copies_would_get_killed() {
    let small = ["nodes.n.count=1", "nodes.n.memory=2GB"];
    expect(FORK, &small, &[("sandboxes.completed", 5.0)]);
    expect(FORK, &[small[0], small[1], "workloads.w.rewrites=100%"], &[("sandboxes.failed", 3.0)]);
}

#[test]
fn a_sandbox_runs_only_when_no_cause_of_its_pause_is_left() {
    // It is idle from 10 s on, and its command is due after 25 s of its own clock. Two preemptions
    // stop that clock from 20 s to 40 s, so the command comes at 45 s.
    let scenario = "nodes.n.cores = 1
        workloads.w = { count = 1, think = '25s', exec.wait = '1s', pause_idle.after = '10s' }
        events.a = { pause = 'w', at = '20s', for = '10s' }
        events.b = { pause = 'w', at = '25s', for = '15s' }";
    let figures = [("pauses.count", 1.0), ("pauses.sandbox_seconds", 35.0), ("makespan_s", 46.0)];
    expect(scenario, &[], &figures);
}
