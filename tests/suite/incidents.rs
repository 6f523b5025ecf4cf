//! What hurts real clusters: each mechanism against arithmetic or queueing theory, and each scenario
//! under `scenarios/incidents` against what the manual says of it.

use sandtable::Layers;

use crate::program::{Desk, assert_near, expect, in_project, simulate};

fn figure(scenario: &str, keys: &[&str], name: &str) -> f64 {
    simulate(scenario, keys).figure(name).unwrap()
}

#[test]
fn one_replica_is_a_queue_with_a_fixed_time_of_service() {
    let scenario = "nodes.n.cores = 9\nscheduler.rate = '10/s'
        workloads.w = { count = 30000, arrivals.poisson = '7/s' }";
    // Pollaczek and Khinchine's mean time in an M/D/1 queue.
    let (summary, service, load) = (simulate(scenario, &[]), 0.1, 0.7);
    let time = service + load * service / (2.0 * (1.0 - load));
    for name in ["scheduler.decision_s.mean", "time_to_ready_s.mean"] {
        assert_near(summary.figure(name).unwrap(), time, 0.05);
    }
    assert_near(summary.figure("scheduler.busy_share").unwrap(), load, 0.02);
}

#[test]
fn replicas_share_a_burst_and_what_times_out_costs_them_nothing() {
    let scenario = "nodes.n.cores = 100\nscheduler = { rate = '10/s', replicas = 2 }
        workloads.w.count = 100";
    expect(scenario, &[], &[("time_to_ready_s.max", 5.0), ("time_to_ready_s.mean", 2.55)]);
    // Each makes 20 decisions in time, and finishes the one that it has begun.
    let figures =
        [("sandboxes.completed", 42.0), ("reasons.queue_timeout", 58.0), ("makespan_s", 2.1)];
    expect(scenario, &["scheduler.queue_timeout=2.05s"], &figures);
}

#[test]
fn replicas_that_each_fill_a_node_oversell_it_unless_it_rechecks() {
    let scenario = "nodes.n = { count = 3, cores = 10 }
        scheduler = { policy = 'first-fit', replicas = 3, probe_interval = '10s', recheck = false }
        workloads.w = { count = 30, start = '1s', lifetime = '1m' }";
    let oversold = [
        ("nodes.peak_sandboxes", 30.0),
        ("oversold.placements", 20.0),
        ("oversold.peak_load", 3.0),
    ];
    expect(scenario, &[], &oversold);
    // Each replica is refused once by each of the two nodes that fill up before the last.
    expect(
        scenario,
        &["scheduler.recheck=true"],
        &[("nodes.peak_sandboxes", 10.0), ("placement.refusals", 6.0)],
    );

    let desk = Desk::with(&[("s.toml", scenario)]);
    desk.json("run s.toml --out o");
    let told = String::from_utf8(desk.output("explain o w-29").stdout).unwrap();
    assert!(told.contains("took it without room") && told.contains("290%"), "{told}");
}

#[test]
fn a_refusal_costs_its_replica_another_decision() {
    let scenario = "nodes.n = { count = 4, cores = 1 }
        scheduler = { policy = 'first-fit', probe_interval = '1m', overlay = false, rate = '1/s' }
        workloads.w = { count = 4, start = '1s', lifetime = '1m' }";
    // The second and the third are refused once each, before the fourth has its turn.
    expect(scenario, &[], &[("placement.refusals", 3.0), ("time_to_ready_s.max", 6.0)]);
}

#[test]
fn a_backlog_outlasts_its_cause_only_if_retries_ask_for_more_than_the_scheduler_does() {
    let scenario = "duration = '400s'\nwarmup = '300s'\nnodes.n.cores = 99\nscheduler.rate = '10/s'
        events.e = { restart.replicas = 1, at = '10s', for = '20s' }
        workloads.w = { arrivals.every = '250ms', retry = { timeout = '2s', backoff = 0, cancel = false } }";
    // Two attempts of each client make 8 requests a second, and three make 12.
    let calm = [("retries.count", 0.0), ("scheduler.busy_share", 0.4)];
    let two = simulate(scenario, &["workloads.w.retry.attempts=2"]);
    calm.iter().for_each(|(name, value)| assert_near(two.figure(name).unwrap(), *value, 0.01));
    let three = simulate(scenario, &["workloads.w.retry.attempts=3"]);
    assert_near(three.figure("retries.count").unwrap(), 2.0 * 4.0 * 100.0, 0.01);
    assert_near(three.figure("scheduler.busy_share").unwrap(), 1.0, 0.01);
}

#[test]
fn a_pool_refills_after_its_delay_and_at_its_rate() {
    let scenario = "nodes.n.cores = 9\npools.p = { size = 2, uses = 1 }
        workloads.w = { count = 10, start = '1s', pool = 'p' }";
    let (rate, delay) = ("pools.p.refill_rate=1/s", "pools.p.refill_delay=3s");
    // Eight must wait. They are served after 0 to 7 s; in pairs every 3 s; or after 3, 4, 6, 7 s and so on.
    for (keys, longest) in
        [(&[][..], 0.0), (&[rate], 7.0), (&[delay], 12.0), (&[rate, delay], 13.0)]
    {
        expect(scenario, keys, &[("time_to_ready_s.max", longest)]);
    }
}

#[test]
fn refills_take_the_scheduler_s_time_from_claims() {
    let scenario = "nodes.n.cores = 99\nscheduler.rate = '10/s'\npools.p = { size = 20, uses = 1 }
        workloads.w = { count = 10, start = '10s', arrivals.every = '100ms', pool = 'p', lifetime = '50ms' }";
    // Claims alone just fill the scheduler's time. Once the first has ended, a refill joins the
    // line 50 ms after each claim is served.
    expect(scenario, &["pools.p.uses=false"], &[("time_to_ready_s.max", 0.1)]);
    expect(scenario, &["pools.p.refill_delay=1s"], &[("time_to_ready_s.max", 0.1)]);
    // The tenth comes at 0.9 s. By then claims were served at 0.1, 0.2, 0.4, 0.6 and 0.7 s,
    // so five refills are ahead of it, and it is the 15th decision.
    expect(scenario, &[], &[("time_to_ready_s.max", 1.5 - 0.9)]);
}

#[test]
fn each_node_fails_at_its_own_rate_and_takes_its_sandboxes_with_it() {
    let scenario = "duration = '40000s'\nnodes.n = { count = 50, cores = 9 }
        events.e = { crash = 'n', mtbf = '900s', for = '100s' }
        workloads.w = { arrivals.poisson = '0.5/s', lifetime = '200s' }";
    let summary = simulate(scenario, &[]);
    // A node's cycle is its time in service and its repair, and its failures are memoryless.
    assert_near(summary.figure("events.e.occurrences").unwrap(), 50.0 * 40_000.0 / 1000.0, 0.05);
    let lost = 1.0 - (-200.0 / 900.0_f64).exp();
    assert_near(summary.figure("sandboxes.failed_share").unwrap(), lost, 0.06);
}

#[test]
fn creates_fail_independently_so_each_attempt_multiplies_the_loss() {
    let scenario = "events.e.fail_creates = '40%'\nnodes.n.cores = 99
        workloads.w = { count = 10000, arrivals.every = '1s', retry.attempts = 3 }";
    assert_near(figure(scenario, &[], "retries.gave_up_share"), 0.4_f64.powi(3), 0.1);
}

#[test]
fn working_sets_that_do_not_fit_thrash_and_cold_pages_do_not() {
    let scenario = "nodes.n = { cores = 9, memory = '4GB', disk = '1GB/s', swap = '9GB' }
        [workloads.w]
        count = 5\narrivals.every = '10s'\nresident = '1GB'
        think = '45s'\nexec.cpu = '1s'\nsteps = 1\nlifetime = '200s'";
    // Five take turns in room for four, so the one that was used longest ago is always the next to
    // run. Each command reads 1 GB and writes 1 GB, and the fifth create writes 1 GB.
    let thrashing = [
        ("exec_s.mean", 3.0),
        ("swap.stall_s.mean", 2.0),
        ("time_to_ready_s.max", 1.0),
        ("time_to_ready_parts_s.swap", 1.0 / 5.0),
        ("time_to_ready_parts_s.image", 0.0),
        ("swap.peak_bytes", 1e9),
        ("swap.in_bytes", 5e9),
        ("swap.out_bytes", 6e9),
        ("storage.written_bytes", 6e9),
        ("sandboxes.failed", 0.0),
    ];
    expect(scenario, &[], &thrashing);
    let cold = [("exec_s.mean", 1.0), ("swap.in_bytes", 0.0), ("swap.out_bytes", 1e9)];
    expect(scenario, &["workloads.w.working_set=80%"], &cold);
    expect(scenario, &["nodes.n.swap=999MB"], &[("reasons.out_of_memory", 1.0)]);
    // Where no command waits for the swap, none waits too long.
    let goal = "goals.swap.stall_s.p99=<=1s";
    let met = |keys: &[&str]| simulate(scenario, keys).goals_met().unwrap();
    assert!(met(&[goal, "nodes.n.memory=5GB"]) && !met(&[goal]));
}

#[test]
fn pages_that_the_page_cache_dropped_are_read_again() {
    let scenario = "nodes.n = { cores = 9, memory = '3GB', disk = '1GB/s', iops = 1000000 }
        backends.b.page_cache = 'host'\nlayers.l.size = '1GB'
        [workloads.w]
        count = 2\narrivals.every = '10s'\nimage = 'l'\nloading = 'cached'\nresident = '1GB'
        exec.cpu = '1s'\nsteps = 1\nlifetime = '1m'";
    // The first reads the layer from the disk, and the second finds it in memory.
    expect(
        scenario,
        &[],
        &[("disk.read_bytes", 1e9), ("disk.refaulted_bytes", 0.0), ("exec_s.mean", 1.5)],
    );
    // With room for only 400 MB of it, the second reads the other 600 MB again.
    expect(
        scenario,
        &["nodes.n.memory=2.4GB"],
        &[("disk.refaulted_bytes", 6e8), ("exec_s.mean", 1.8)],
    );
}

#[test]
fn a_disk_is_bound_by_its_operations_or_by_its_bandwidth() {
    let scenario = "nodes.n = { cores = 9, disk = '100MB/s', iops = 5000 }
        workloads.w = { count = 1, reads = '40MB', io_size = '4kB', exec.cpu = '1s' }";
    expect(
        scenario,
        &[],
        &[("disk.operations", 1e4), ("disk.stall_s.max", 2.0), ("exec_s.max", 3.0)],
    );
    expect(scenario, &["workloads.w.io_size=1MB"], &[("disk.stall_s.max", 0.4)]);
    expect(scenario, &["nodes.n.iops=false"], &[("disk.stall_s.max", 0.4)]);
    expect(
        scenario,
        &["workloads.w.writes=20MB"],
        &[("disk.stall_s.max", 3.0), ("storage.written_bytes", 2e7)],
    );
    // Commands share it evenly, and in such a queue the mean time is that alone over 1 - load.
    let keys =
        ["workloads.w.count=10000", "workloads.w.arrivals.poisson=0.25/s", "workloads.w.cpu=0"];
    assert_near(figure(scenario, &keys, "disk.stall_s.mean"), 2.0 / (1.0 - 0.5), 0.05);
}

#[test]
fn a_command_gets_one_quota_in_each_period() {
    let scenario = "nodes.n.cores = 9\nworkloads.w = { count = 1, cpu = 4, cpu_limit = 0.25, exec.cpu = '1s' }";
    // It needs 40 quotas of 25 ms, and stands still for the rest of all periods but the last.
    let figures = [
        ("exec_s.max", 3.925),
        ("throttling.count", 39.0),
        ("throttling.stalled_s", 2.925),
        ("cpu.core_seconds", 1.0),
    ];
    expect(scenario, &[], &figures);
    expect(scenario, &["workloads.w.exec.threads=4"], &[("exec_s.max", 3.9 + 0.025 / 4.0)]);
    expect(scenario, &["workloads.w.cpu_period=1s"], &[("exec_s.max", 3.25)]);
    expect(
        scenario,
        &["workloads.w.exec.cpu=25ms"],
        &[("exec_s.max", 0.025), ("throttling.count", 0.0)],
    );
    // The quota belongs to the sandbox, so the second command has only 5 ms of it left.
    expect(
        scenario,
        &["workloads.w.exec.cpu=20ms", "workloads.w.steps=2"],
        &[("makespan_s", 0.115)],
    );
}

#[test]
fn a_node_that_joins_late_fetches_what_the_others_have() {
    let scenario = "nodes.old = { cores = 4, price = '36/h' }
        nodes.new = { cores = 4, joins = '100s', price = '36/h' }
        scheduler.policy = 'least-loaded'\nstore.bandwidth = '1GB/s'\nlayers.l.size = '5GB'
        workloads.first = { count = 1, image = 'l', loading = 'eager', lifetime = '195s' }
        workloads.before = { count = 1, start = '90s', image = 'l', loading = 'eager' }
        workloads.after = { count = 1, start = '110s', image = 'l', loading = 'eager' }";
    let figures = [
        ("workloads.before.time_to_ready_s.max", 0.0),
        ("workloads.after.time_to_ready_s.max", 5.0),
        ("storage.fetched_bytes", 1e10),
        ("scaling.node_hours", 100.0 / 3600.0),
        ("utilisation.reserved_cpu_share", (200.0 + 5.0) / (4.0 * 300.0)),
        ("cost.run", 0.01 * 300.0),
    ];
    expect(scenario, &[], &figures);
}

#[test]
fn the_autoscaler_adds_nodes_after_its_delay_and_they_are_paid_for_until_it_gives_them_back() {
    let scenario = "nodes.n = { count = 9, cores = 4, price = '36/h' }
        autoscale = { nodes = 'n', interval = '10s', start_up = '60s', cooldown = '30s' }
        workloads.w = { count = 12, start = '1s', lifetime = '95s' }";
    // It asks for three nodes at 10 s. They are up at 70 s, and full until 165 s.
    let figures = [
        ("time_to_ready_s.mean", 69.0),
        ("scaling.peak_nodes", 3.0),
        ("scaling.node_hours", 3.0 * 155.0 / 3600.0),
        ("cost.run", 0.01 * 3.0 * 155.0),
        ("placement.imbalance", 1.0),
    ];
    expect(scenario, &[], &figures);
    // It sees them idle at 170 s, and gives them back at 200 s. The last sandbox needs a new one.
    let late = "workloads.late={ count = 1, start = '301s' }";
    let paid = 3.0 * 190.0 + 60.0;
    expect(
        scenario,
        &[late],
        &[("scaling.added", 4.0), ("makespan_s", 370.0), ("cost.run", 0.01 * paid)],
    );
    // The node that is there at first is idle from 96 s and goes at 130 s. One of the others stays.
    let kept = [
        ("scaling.added", 2.0),
        ("makespan_s", 301.0),
        ("cost.run", 0.01 * (130.0 + 190.0 + 291.0)),
    ];
    expect(scenario, &[late, "autoscale.min=1"], &kept);
    // At half full, the same reservations need twice the nodes.
    expect(scenario, &["autoscale.target=50%"], &[("scaling.peak_nodes", 6.0)]);
}

#[test]
fn a_step_pays_for_the_nodes_that_the_autoscaler_kept() {
    let scenario = include_str!("../../scenarios/incidents/autoscaling.toml");
    // Eight nodes at $3 an hour start up for 3 min, work for 4 and cool down for 5 in each step.
    expect(scenario, &[], &[("jobs.grpo.step_cost", 24.0 * 12.0 / 60.0), ("cost.run", 48.0)]);
    // Kept on, they start up once and stay for ten steps of 14 min.
    expect(scenario, &["autoscale.cooldown=15m"], &[("cost.run", 24.0 * (3.0 + 140.0) / 60.0)]);
}

#[test]
fn a_trainer_s_wait_for_decisions_is_blamed_on_sandboxes() {
    let scenario =
        "nodes.n.cores = 9\nscheduler.rate = '1/s'\ninference.llm = { slots = 9, rate = '100/s' }
        workloads.w = { inference = 'llm', tokens = 100, steps = 1 }
        jobs.j = { steps = 1, batch = 4, train = '5s', ahead = 1 }";
    // The fourth rollout starts after 4 s and generates for 1 s. On ideal sandboxes all start at once.
    expect(scenario, &[], &[("jobs.j.step_s.mean", 10.0), ("jobs.j.sandbox_idle_share", 0.4)]);
}

#[test]
fn a_bad_value_is_refused_with_its_key() {
    let scenario = "nodes.n.cores = 4\nworkloads.w = { count = 1, exec.cpu = '1s' }";
    for (key, words) in [
        ("scheduler.rate=0/s", "scheduler.rate"),
        ("nodes.n.iops=100", "needs `disk`"),
        ("nodes.n={ cores = 4, disk = '1GB/s', swap = '1GB' }", "needs `memory`"),
        ("workloads.w.cpu_limit=0.001", "under 1ms"),
        ("workloads.w.cpu_period=2s", "from 1ms to 1s"),
        ("workloads.w.io_size=1B", "at least 512B"),
        ("workloads.w.working_set=120%", "working_set"),
        ("autoscale.nodes=m", "node group"),
        ("autoscale={ nodes = 'n', target = 0 }", "autoscale.target"),
        ("autoscale={ nodes = 'n', interval = 0 }", "at least 1ms"),
        ("events.e={ fail_creates = '1%', mtbf = '1h' }", "hits nodes"),
        ("events.e={ crash = 'n', mtbf = '1h', rate = '1/h' }", "rate"),
        ("events.e={ crash = 'n', mtbf = '1us' }", "over the limit"),
    ] {
        let layers = Layers::from_text(scenario).unwrap().set(key);
        let error = layers.and_then(Layers::resolve).unwrap_err().to_string();
        assert!(error.contains(words), "{key}: {error}");
    }
}

/// Each row of the page's table is a scenario, its remedy, a figure, and that without and with it.
#[test]
fn each_scenario_misses_its_goal_and_meets_it_with_the_remedy_as_the_manual_says() {
    let page = std::fs::read_to_string(in_project("docs/how-to/incidents.md")).unwrap();
    let rows: Vec<_> = page.lines().filter(|line| line.starts_with("| `")).collect();
    assert_eq!(rows.len(), in_project("scenarios/incidents").read_dir().unwrap().count());
    for row in rows {
        let cells: Vec<_> = row.split('|').map(|cell| cell.trim_matches([' ', '`'])).collect();
        let [_, name, remedy, figure, without, with, _] = cells[..] else { panic!("{row}") };
        let text = std::fs::read_to_string(in_project(&format!("scenarios/incidents/{name}.toml")))
            .unwrap();
        assert!(text.contains(&format!("--set {remedy}\n")), "{name} names another remedy");
        for (keys, said) in [(&[][..], without), (&[remedy], with)] {
            let summary = simulate(&text, keys);
            let decimals = said.split_once('.').map_or(0, |(_, decimals)| decimals.len());
            assert_eq!(
                format!("{:.decimals$}", summary.figure(figure).unwrap()),
                said,
                "{name} {keys:?}"
            );
            assert_eq!(summary.goals_met(), Some(!keys.is_empty()), "{name} {keys:?}");
        }
    }
}

#[test]
fn the_price_of_an_hour_counts_a_node_only_while_the_cluster_has_it() {
    // One node is there for both hours and three for the second, which is five hours at $2.
    let scenario = "duration = '2h'\nworkloads.w = { count = 1, lifetime = '3h' }
        nodes.a = { cores = 1, price = '$2/h' }
        nodes.b = { count = 3, cores = 1, price = '$2/h', joins = '1h' }";
    let said = String::from_utf8(Desk::with(&[("s.toml", scenario)]).output("run s.toml").stdout);
    let line = "cost $5 an hour on average ($8 with all of them up), $10 for the run";
    assert!(said.as_ref().unwrap().contains(line), "{said:?}");
}
