//! The costs that a calibration measures under load, and the error that it carries into a plan.

use serde_json::json;

use crate::program::{Desk, assert_near, expect, number, simulate};

#[test]
fn a_stop_frees_what_was_kept_and_a_command_its_scratch() {
    let scenario = "nodes.n.cores = 1\nbackends.b.free = '1GB/s'
        workloads.w = { count = 1, steps = 2, resident = '1GB', growth = '2GB', scratch = '4GB' }";
    expect(scenario, &[], &[("exec_s.max", 4.0), ("stop_s.max", 3.0)]);
    expect(scenario, &["backends.b.high_water=true"], &[("exec_s.max", 0.0), ("stop_s.max", 7.0)]);
}

#[test]
fn fetched_bytes_are_copied_by_a_core_that_others_want_too() {
    // The fetch takes 2 s, and its copy of 1 s then shares the one core with a long command.
    let scenario = "nodes.n = { cores = 1, cpu_overcommit = 2, network = '1GB/s' }
        backends.b.copy = '2GB/s'\nlayers.l.size = '2GB'
        workloads.w = { count = 1, image = 'l', loading = 'eager' }
        workloads.busy = { count = 1, exec.cpu = '9s' }";
    expect(scenario, &[], &[("time_to_ready_s.max", 4.0), ("makespan_s", 10.0)]);
}

#[test]
fn each_sandbox_on_a_node_lengthens_the_next_launch() {
    // The launches take 1, 2, 3 and 4 s. Once those sandboxes have ended, one takes 1 s again.
    let scenario = "nodes.n.cores = 4\nbackends.b = { create.launch = '1s', crowding.launch = '1000s' }
        workloads.w = { count = 4, lifetime = '20s' }\nworkloads.late = { count = 1, start = '1m' }";
    let figures = [("time_to_ready_s.max", 10.0), ("workloads.late.time_to_ready_s.max", 1.0)];
    expect(scenario, &[], &figures);
}

#[test]
fn best_effort_work_gets_its_weights_share_of_a_contended_core_and_all_of_a_spare_one() {
    // It gets a fifth of the core, so it has done 1 s when the other has done 4 s.
    let scenario = "nodes.n = { cores = 1, cpu_overcommit = 2 }\nbackends.b.idle_weight = '25%'
        workloads.idle = { count = 1, class = 'best-effort', exec.cpu = '3s' }
        workloads.urgent = { count = 1, exec.cpu = '4s' }";
    for (cores, urgent, idle) in [(1, 5.0, 7.0), (2, 4.0, 3.0)] {
        let summary = simulate(scenario, &[&format!("nodes.n.cores={cores}")]);
        assert_near(summary.figure("workloads.urgent.exec_s.max").unwrap(), urgent, 1e-5);
        assert_near(summary.figure("workloads.idle.exec_s.max").unwrap(), idle, 1e-5);
    }
}

#[test]
fn slices_spread_the_commands_of_a_crowded_node_and_keep_their_mean() {
    // A lag is the difference of two even draws from 4 ms, so 1% of lags are over
    // 4 ms × (1 - √0.02). Ten threads share the core, which makes each time ten times as long.
    let scenario = "nodes.n = { cores = 1, cpu_overcommit = 10 }\nbackends.b.slice = '4ms'
        workloads.w = { count = 10, steps = 2000, exec.cpu = '10ms' }";
    let figure = |keys: &[&str], name| simulate(scenario, keys).figure(name).unwrap();
    for keys in [&[][..], &["workloads.w.scratch=1GB", "workloads.w.ramp=1"]] {
        assert_near(figure(keys, "exec_s.mean"), 0.1, 0.005);
        assert_near(figure(keys, "exec_s.p99"), 0.1 + 0.04 * (1.0 - 0.02_f64.sqrt()), 0.01);
        assert_near(figure(keys, "makespan_s"), 200.0, 1e-4);
    }
    assert_eq!(figure(&["nodes.n.cores=10"], "exec_s.max"), 0.01);
    // A neighbour whose work comes in instalments adds only that work.
    let neighbour = "workloads.x={ count = 1, cpu = 0, cpu_limit = 0.5, exec.cpu = '2s' }";
    assert_near(figure(&[neighbour], "makespan_s"), 202.0, 1e-4);
}

#[test]
fn a_paused_command_never_ends_sooner_than_alone() {
    let scenario = "nodes.n = { cores = 1, cpu_overcommit = 2 }\nbackends.b.slice = '900ms'
        workloads.first = { count = 1, exec.cpu = '1s' }
        workloads.paused = { count = 1, start = '1ms', exec.cpu = '1s' }
        events.e = { pause = 'paused', at = '2ms', for = '10s' }";
    for seed in 0..20 {
        let summary = simulate(scenario, &[&format!("seed={seed}")]);
        assert!(summary.figure("makespan_s").unwrap() >= 11.001 - 1e-6);
    }
}

#[test]
fn a_command_on_crowded_cores_lags_while_the_others_run_on() {
    // It is the third thread on the core, so it waits 3 s, and then needs 6 s for its work.
    let scenario = "nodes.n = { cores = 1, cpu_overcommit = 3 }\nbackends.b.lag = '1s'
        workloads.long = { count = 2, exec.cpu = '50s' }
        workloads.w = { count = 1, start = '10s', exec.cpu = '2s' }";
    let took = "workloads.w.exec_s.max";
    expect(scenario, &[], &[(took, 9.0), ("makespan_s", 102.0)]);
    expect(scenario, &["workloads.w.exec.cpu=0.5s"], &[(took, 3.0)]);
    expect(scenario, &["nodes.n.cores=3"], &[(took, 2.0)]);
}

#[test]
fn a_wait_for_dispatch_grows_with_the_threads_on_a_core_if_the_backend_says_so() {
    // The create is the sixth thread on two cores.
    let scenario = "nodes.n = { cores = 2, cpu_overcommit = 3 }\nbackends.b.create.dispatch = '4s'
        workloads.long = { count = 5, think = '10s', exec.cpu = '50s' }
        workloads.w = { count = 1, start = '20s' }";
    let ready = "workloads.w.time_to_ready_s.max";
    expect(scenario, &[], &[(ready, 4.0)]);
    expect(scenario, &["backends.b.dispatch_at=2"], &[(ready, 6.0)]);
}

#[test]
fn creates_gain_no_turns_on_each_other() {
    // Each later create waits for one turn of 1 s, however many others are running.
    let scenario = "nodes.n = { cores = 1, cpu_overcommit = 3 }
        backends.b = { dispatch_at = 1, create = { dispatch = '1s', cpu = '6s' } }
        workloads.first = { count = 1 }
        workloads.second = { count = 1, start = '1s' }
        workloads.w = { count = 1, start = '3s' }";
    // At 4 s the others have had 3 s and 1 s, so they end at 4 + 3 × 3 and 13 + 2 × 2.
    let ready = |name| format!("workloads.{name}.time_to_ready_s.max");
    expect(
        scenario,
        &[],
        &[(&ready("first"), 13.0), (&ready("second"), 16.0), (&ready("w"), 15.0)],
    );
}

#[test]
fn a_commands_memory_rises_with_its_work_and_not_with_the_clock() {
    let scenario = "nodes.n = { cores = 1, cpu_overcommit = 4 }
        workloads.w = { count = 1, exec.cpu = '16s', scratch = '8GB', ramp = '50%' }";
    // Half of the peak for half of the time, and then all of it.
    let figures = |length: f64| {
        let held = ("memory.byte_seconds", 0.75 * 8e9 * length);
        [("memory.peak_bytes", 8e9), held, ("makespan_s", length)]
    };
    expect(scenario, &[], &figures(16.0));
    expect(scenario, &["workloads.rival={ count = 1, exec.cpu = '16s' }"], &figures(32.0));
    expect(
        scenario,
        &["workloads.w.exec={ cpu = '16s', threads = 2 }", "workloads.w.cpu=2", "nodes.n.cores=2"],
        &figures(8.0),
    );
    // A pause at 3 s finds 3 GB, and with no work all is touched at once.
    let paused = ["events.e={ at = '3s', pause = 'w', for = '10s' }"];
    expect(scenario, &paused, &[("memory.byte_seconds", 96e9 + 30e9)]);
    expect(scenario, &["workloads.w.exec={ wait = '2s' }"], &[("memory.byte_seconds", 16e9)]);
    // It stands still for 0.5 s after each 0.5 s of work but the last: twice at each of 1 to 7 GB.
    let limited = ["workloads.w.cpu_limit=0.5", "workloads.w.cpu_period=1s"];
    expect(scenario, &limited, &[("memory.byte_seconds", 96e9 + 0.5 * (2.0 * 28e9 + 17.0 * 8e9))]);
}

#[test]
fn a_rising_command_is_killed_only_once_it_outgrows_its_node() {
    let scenario = "nodes.n = { cores = 1, memory = '5.5GB' }
        workloads.w = { count = 1, exec.cpu = '8s', scratch = '8GB', ramp = 1 }";
    expect(scenario, &[], &[("reasons.out_of_memory", 1.0), ("makespan_s", 5.5)]);
    // Two fit in 12 GB if one is halfway up as the other ends.
    let apart = [
        "nodes.n={ cores = 2, memory = '12GB' }",
        "workloads.v={ count = 1, start = '4s', exec.cpu = '8s', scratch = '8GB', ramp = 1 }",
    ];
    expect(scenario, &apart, &[("sandboxes.completed", 2.0), ("memory.peak_bytes", 12e9)]);
}

#[test]
fn background_work_takes_its_share_of_crowded_cores_only() {
    let scenario = "nodes.n = { cores = 1, cpu_overcommit = 4 }\nbackends.b.background = '20%'
        workloads.w = { count = 4, exec.cpu = '1s' }";
    expect(scenario, &[], &[("makespan_s", 5.0)]);
    expect(scenario, &["nodes.n.cores=4"], &[("makespan_s", 1.0)]);
}

#[test]
fn each_doubling_of_the_threads_adds_a_refill_in_proportion_to_a_commands_memory() {
    let scenario = "nodes.n = { cores = 1, cpu_overcommit = 8 }
        backends.b.refill = { by = '10%', memory = '20MB' }
        workloads.w = { count = 8, exec.cpu = '1s', scratch = '50MB' }";
    for (keys, work) in [
        (&[][..], 8.0 * 1.3),
        (&["nodes.n.cores=2"], 8.0 * 1.2),
        (&["workloads.w.scratch=10MB"], 8.0 * 1.15),
        (&["workloads.w.scratch=20MB", "workloads.w.ramp=1"], 8.0 * 1.15),
        (
            &[
                "workloads.w.scratch=20MB",
                "workloads.w.ramp=1",
                "nodes.n.swap=1GB",
                "nodes.n.memory=1GB",
                "nodes.n.disk=1GB/s",
            ],
            8.0 * 1.3,
        ),
        (&["workloads.w.class=best-effort"], 8.0 * 1.3),
        (&["nodes.n.cores=8"], 8.0),
    ] {
        expect(scenario, keys, &[("cpu.core_seconds", work)]);
    }
    // A slow core is not a crowded one.
    expect(scenario, &["nodes.n.cores=8", "nodes.n.busy_speed=50%"], &[("makespan_s", 2.0)]);
}

#[test]
fn only_the_work_that_a_command_does_on_crowded_cores_is_charged() {
    let work = |scenario: &str, keys: &[&str]| {
        let costs = "nodes.n = { cores = 1, cpu_overcommit = 8 }\nbackends.b.refill.by = '10%'\n";
        simulate(&format!("{costs}{scenario}"), keys).figure("cpu.core_seconds").unwrap()
    };
    // The short ones take 1.2 s each, and the long one has as much service among them.
    let brief = "workloads.long = { count = 1, exec.cpu = '100s' }
        workloads.w = { count = 3, exec.cpu = '1s' }";
    assert_near(work(brief, &[]), 100.24 + 3.6, 1e-9);
    // Starved work is not served at all.
    let starved = ["workloads.long.class=best-effort", "workloads.w.count=1"];
    assert_near(work(brief, &starved), 101.0, 1e-9);
    let eight = "workloads.w = { count = 8, exec.cpu = '1s' }";
    for keys in ["backends.b.exec.wait=100s", "events.e={ at = '7s', pause = 'w', for = '100s' }"] {
        assert_near(work(eight, &[keys]), 10.4, 1e-9);
    }
    // Each has had half a second at the pause, and does the rest alone.
    let paused =
        "workloads.a = { count = 1, exec.cpu = '1s' }\nworkloads.b = { count = 1, exec.cpu = '1s' }
        events.e = { at = '1s', pause = 'b', for = '100s' }";
    assert_near(work(paused, &[]), 2.1, 1e-9);
}

#[test]
fn a_stop_or_the_reset_after_a_lease_cleans_up_once() {
    let scenario = "nodes.n.cores = 2\nbackends.b.stop.cpu = '1s'
        workloads.w = { count = 2, arrivals.closed = 1, lifetime = '1s', cleanup = '3s' }";
    expect(scenario, &[], &[("stop_s.max", 4.0)]);
    let pooled = ["pools.p.size=1", "workloads.w.pool=p"];
    expect(scenario, &pooled, &[("time_to_ready_s.max", 3.0)]);
}

#[test]
fn a_trace_gives_each_command_its_memory_unless_the_workload_does() {
    let trace =
        "sandbox,op,start_s,end_s,command_memory_mb\na,exec,0,1,100\na,exec,1,4,20\na,exec,4,9,\n";
    let scenario = "nodes.n.cores = 1\nworkloads.w.trace = 't.csv'";
    let desk = Desk::with(&[("t.csv", trace), ("s.toml", scenario)]);
    let held = |command: &str| {
        let summary = desk.json(command);
        ["/memory/peak_bytes", "/memory/byte_seconds"].map(|it| number(&summary, it))
    };
    assert_eq!(held("run s.toml --record trace --out o"), [100e6, 160e6]);
    assert_eq!(held("replay o"), [100e6, 160e6]);
    assert_eq!(held("run s.toml --set workloads.w.scratch=1MB"), [1e6, 9e6]);
    desk.output("trace import t.csv --out ours.csv");
    assert_eq!(held("run s.toml --set workloads.w.trace=ours.csv"), [100e6, 160e6]);
}

#[test]
fn drift_moves_all_costs_of_a_period_together() {
    let scenario = "nodes.n.cores = 1\nworkloads.w = { count = 5000, arrivals.every = '2s' }
        backends.b = { create.cpu = '1s', drift = { by = '50%', every = '2s' } }";
    let ready = |keys: &[&str]| {
        let summary = simulate(scenario, keys);
        ["p50", "p90", "max"].map(|it| summary.figure(&format!("time_to_ready_s.{it}")).unwrap())
    };
    ready(&[])
        .into_iter()
        .zip([1.0, 1.4, 1.5])
        .for_each(|(got, even)| assert_near(got, even, 0.02));
    let [median, _, most] = ready(&["backends.b.drift.every=1d"]);
    assert!(median == most && most != 1.0);
}

#[test]
fn a_host_that_keeps_its_cache_holds_a_layer_until_it_is_evicted() {
    // One sandbox reads 1 GB for 10 s. Another, with no image, keeps the run going to 100 s.
    let scenario = "nodes.n = { cores = 2, cache = '1GB' }\nbackends.b.page_cache = 'host'
        layers = { a.size = '1GB', b.size = '1GB' }
        workloads.w = { count = 1, image = 'a', steps = 1, lifetime = '10s' }
        workloads.other = { count = 1, start = '50s', lifetime = '50s', loading = 'eager' }";
    let keeps = "backends.b.keeps_cache=true";
    expect(scenario, &[], &[("memory.byte_seconds", 10e9)]);
    expect(scenario, &[keeps], &[("memory.byte_seconds", 100e9)]);
    expect(scenario, &[keeps, "workloads.other.image=b"], &[("memory.byte_seconds", 50e9)]);
}

#[test]
fn each_kind_of_host_has_its_own_costs() {
    let scenario = "nodes = { new = { count = 2, cores = 1 }, old = { count = 2, cores = 1 } }
        workloads.w = { count = 4, lifetime = '1m' }\nbackends.b.create.wait = '1s'
        backends.slow = { of = 'b', nodes = ['old', 'new-1', 'gone-7'], create.wait = '5s' }";
    expect(scenario, &[], &[("time_to_ready_s.mean", 4.0)]);
    let recalibrated =
        "backends.b.calibration = { world = 'process', creates_at_once = 1, alive = 1 }";
    let desk = Desk::with(&[("s.toml", scenario), ("c.toml", recalibrated)]);
    assert_eq!(desk.json("run s.toml --with c.toml")["time_to_ready_s"]["max"], 1.0);
    for (keys, words) in [
        ("{ of = 'b', nodes = 'old-0' }", "has too"),
        ("{ of = 'b' }", "needs both `of` and `nodes`"),
        ("{ of = 'c', nodes = 'new-0' }", "`c`"),
        ("{ of = 'b', nodes = 'new-0', high_water = true }", "is no cost"),
    ] {
        let desk = Desk::with(&[("s.toml", &format!("{scenario}\nbackends.third = {keys}"))]);
        let message = desk.error("run s.toml", 2);
        assert!(message.contains(words) && message.contains("s.toml:"), "{message}");
    }
}

/// On n nodes, the last of 120 creates is ready after ⌈120 / n⌉ seconds.
const BURST: &str = "nodes.n = { count = 5, cores = 200, price = '$1/h' }
    scheduler.policy = 'round-robin'\nworkloads.w = { count = 120, lifetime = '1h' }
    goals.time_to_ready_s.max = '<= 12s'\n[backends.b]\ncreate.lock = '1s'  # assumed\n";

#[test]
fn a_plan_says_how_many_nodes_the_models_error_adds_and_what_was_not_measured() {
    let calibration =
        "calibration = { world = 'process', creates_at_once = 8, alive = 99, error.ready = '50%' }";
    let desk = Desk::with(&[("s.toml", &format!("{BURST}{calibration}"))]);
    // With half as much again, the goal allows 8 simulated seconds.
    let plan = desk.json("plan s.toml --least nodes.n.count --no-sensitivity");
    assert_eq!(
        ["/answer", "/model_error/answer", "/model_error/added"].map(|it| number(&plan, it)),
        [10.0, 15.0, 5.0]
    );
    assert!(plan["model_error"]["words"].as_str().unwrap().ends_with("15, which adds 5 nodes."));
    assert!(
        plan["warnings"].to_string().contains("12 creates at once on a node, against 8"),
        "{plan}"
    );
    assert!(plan["basis"].is_null());
    let cheapest = desk.json("plan s.toml --cheapest nodes.n.count --no-sensitivity");
    assert_eq!(cheapest["model_error"]["answer"], json!(["nodes.n.count=15"]));
    assert_near(number(&cheapest, "/model_error/added"), 5.0, 1e-9);
}

#[test]
fn a_plan_on_assumed_costs_says_so_beside_its_answer() {
    let output = Desk::with(&[("s.toml", BURST)])
        .output("plan s.toml --least nodes.n.count --no-sensitivity");
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(
        said.contains("The costs of `b` are only assumed, so the model’s error here is unknown"),
        "{said}"
    );
}
