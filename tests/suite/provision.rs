//! Layers, resident memory and classes of work on real processes and microVMs, and what they cost
//! in the simulator.

use std::os::unix::fs::FileExt;

use crate::program::{Desk, assert_near, number, simulate};
use crate::real::{NODE, Run, has_firecracker, has_two_cores, wait_until, worlds};

fn anonymous_mib(process: u32) -> u64 {
    let usage = std::fs::read_to_string(format!("/proc/{process}/smaps_rollup")).unwrap();
    let kib = usage.lines().find_map(|line| line.strip_prefix("Anonymous:")).unwrap();
    kib.trim().trim_end_matches(" kB").parse::<u64>().unwrap() >> 10
}

#[test]
fn guests_read_what_was_fetched_however_it_is_loaded() {
    // Sizes that are no multiple of a word, and more layers than one write to a guest can name.
    let mut scenario = format!("{NODE}store = {{ latency = '1ms', max_requests = 3 }}\n");
    for depth in 0..16 {
        let on = if depth > 0 { format!(", on = 'l{}'", depth - 1) } else { String::new() };
        scenario += &format!("layers.l{depth} = {{ size = '100002B', read = '50%'{on} }}\n");
    }
    scenario += "workloads.w = { count = 3, image = 'l15', steps = 7, writes = '1500KB' }";
    for world in worlds("guests_read_what_was_fetched_however_it_is_loaded") {
        let desk = Desk::with(&[("s.toml", &scenario)]);
        for (key, each) in [
            ("loading=on-demand", 50_001),
            ("prefetch=true", 50_001),
            ("loading=eager", 100_002),
            ("loading=cached", 0),
        ] {
            let line = format!("run s.toml --on {world} --verify --force --set workloads.w.{key}");
            let run = desk.json(&line);
            assert_eq!(run["sandboxes"]["completed"], 3, "{world}, {key}: {}", run["reasons"]);
            assert_eq!(run["storage"]["fetched_bytes"], 16 * each);
            assert_eq!(run["storage"]["written_bytes"], 16 * each + 3 * 1_500_000);
        }
    }
}

#[test]
fn nodes_share_the_stores_bandwidth() {
    if !has_two_cores("nodes_share_the_stores_bandwidth") {
        return;
    }
    let scenario = r#"
        store = { bandwidth = "20MB/s", latency = "50ms" }
        nodes.n = { count = 2, cores = 1 }
        layers.l.size = "3MB"
        workloads.w = { count = 2, image = "l", loading = "eager", steps = 1 }
    "#;
    let run = Desk::with(&[("s.toml", scenario)]).json("run s.toml --on process --verify");
    assert_eq!(run["sandboxes"]["completed"], 2);
    assert!(number(&run, "/time_to_ready_s/mean") >= 0.05 + 2.0 * 3.0 / 20.0);
}

#[test]
fn the_cache_holds_on_disk_what_the_model_keeps() {
    // `b` evicts `a`, and even then only 6 of its 8 MiB can be kept.
    let scenario = r#"
        nodes.n = { cores = 1, cache = "6MiB" }
        layers = { a.size = "4MiB", b.size = "8MiB" }
        workloads.a = { count = 1, image = "a", steps = 2 }
        workloads.b = { count = 1, image = "b", steps = 2 }
        workloads.c = { count = 1, lifetime = "1h" }
    "#;
    for world in worlds("the_cache_holds_on_disk_what_the_model_keeps") {
        let run = Run::start(world, scenario);
        run.await_done("create", 3);
        wait_until("only the start of `b`", || run.cache() == [("1.0".into(), 6)]);
        assert_eq!(run.interrupt()["sandboxes"]["completed"], 2);
    }
}

#[test]
fn a_guest_that_reads_a_byte_which_never_came_fails() {
    let scenario = r#"
        store.latency = "1s"
        nodes.n = { cores = 1, cpu_overcommit = 2 }
        layers.l.size = "1003B"
        workloads.w = { count = 1, image = "l", steps = 1 }
        workloads.x = { count = 1, lifetime = "1h" }
    "#;
    for world in worlds("a_guest_that_reads_a_byte_which_never_came_fails") {
        let run = Run::start(world, scenario);
        run.await_done("create", 1);
        let store = std::fs::File::options().write(true).open(run.layers().join("store/0.0"));
        store.unwrap().write_all_at(&[0], 1002).unwrap();
        run.await_done("stop", 1);
        assert_eq!(run.interrupt()["reasons"]["bad_read"], 1);
    }
}

#[test]
fn a_guest_holds_what_the_model_counts_and_the_largest_is_killed() {
    for world in worlds("a_guest_holds_what_the_model_counts_and_the_largest_is_killed") {
        for keeps in [true, false].into_iter().filter(|keeps| *keeps || world == "process") {
            let scenario = format!(
                r#"
                nodes.n = {{ cores = 1, memory = "64MiB" }}
                backends.b.high_water = {keeps}
                workloads.large = {{ count = 1, cpu = 0, resident = "50MiB", lifetime = "1h" }}
                [workloads.small]
                count = 1
                resident = "8MiB"
                growth = "12MiB"
                scratch = "10MiB"
                steps = 2
                lifetime = "1h"
                "#
            );
            let run = Run::start(world, &scenario);
            run.await_done("exec", 2);
            run.await_done("stop", 1);
            let [small] = run.sandboxes()[..] else { panic!("not one sandbox") };
            let (held, counted) = (anonymous_mib(small), if keeps { 30 } else { 20 });
            assert!((counted..counted + 4).contains(&held), "{world}: {held} MiB");
            assert_eq!(run.interrupt()["workloads"]["large"]["reasons"]["out_of_memory"], 1);
        }
    }
}

#[test]
fn every_thread_of_a_best_effort_sandbox_stays_under_sched_idle() {
    let scenario = format!(
        "{NODE}workloads.a = {{ count = 1, steps = 1, lifetime = '1h', class = 'best-effort' }}
        workloads.b = {{ count = 1, steps = 1, lifetime = '1h' }}"
    );
    for world in worlds("every_thread_of_a_best_effort_sandbox_stays_under_sched_idle") {
        let run = Run::start(world, &scenario);
        run.await_done("exec", 2);
        let policies = |process: u32| {
            let threads = std::fs::read_dir(format!("/proc/{process}/task")).unwrap().flatten();
            let stats = threads.map(|it| std::fs::read_to_string(it.path().join("stat")).unwrap());
            // The kernel's own workers are not ours to schedule. The policy is field 41.
            let ours = stats.filter(|stat| !stat.contains("(kvm-"));
            let policy = |stat: String| stat.rsplit(") ").next()?.split(' ').nth(38)?.parse().ok();
            ours.map(policy).collect::<Option<std::collections::BTreeSet<u8>>>().unwrap()
        };
        let mut found: Vec<_> = run.sandboxes().into_iter().map(policies).collect();
        found.sort();
        assert_eq!(found, [[0].into(), [5].into()]);
        run.interrupt();
    }
}

#[test]
fn what_a_real_world_cannot_do_is_refused_by_name() {
    let scenario = format!(
        "{NODE}backends.b = {{}}\nlayers.l.size = '1MB'\nlayers.m.size = '1MB'
        workloads.w = {{ count = 1, image = 'l', steps = 1 }}"
    );
    let desk = Desk::with(&[("s.toml", &scenario)]);
    let refusal = |world, key: &str, status| {
        desk.error(&format!("run s.toml --on {world} --set {key}"), status)
    };
    for key in [
        "store.peers=true",
        "workloads.w.pack=m",
        "layers.l.unpack={per='node'}",
        "layers.l.overlap=50%",
        "backends.b.reclaim={after='1s'}",
        "backends.b.page_cache=guest",
        "backends.b.overhead=1MiB",
        "nodes.n.sibling_speed=60%",
        "nodes.n.busy_speed=60%",
        "nodes.n.collisions=10%",
        "nodes.n.core_scheduling=true",
        "workloads.w.resident=1TiB",
    ] {
        let name = key.split('=').next().unwrap();
        assert!(refusal("process", key, 2).contains(&format!("`{name}`")), "{key}");
    }
    let scratch = refusal("firecracker", "workloads.w.scratch=1MiB", 2);
    assert!(scratch.contains("--set backends.b.high_water=true"), "{scratch}");
    let many = "workloads.w.resident=250GiB --set workloads.w.count=1000 --set workloads.w.cpu=0";
    assert!(refusal("process", many, 2).contains("touch"));
    assert!(refusal("process", "layers.l.size=1000TB", 3).contains("cannot hold the layers"));
}

#[test]
fn the_probe_guest_touches_memory_beyond_the_hole_for_devices() {
    if !has_firecracker("the_probe_guest_touches_memory_beyond_the_hole_for_devices") {
        return;
    }
    // Scratch lies at the end of the most that could be drawn, though hardly any draw is large.
    let scenario = r#"
        nodes.n = { cores = 1, memory = "64MiB", max_sandboxes = 1 }
        backends.b.high_water = true
        [workloads.w]
        count = 1
        steps = 1
        scratch.quantiles = { p0 = "1MiB", p99 = "1MiB", "p99.9" = "5GiB" }
    "#;
    let run = Desk::with(&[("s.toml", scenario)]).json("run s.toml --on firecracker");
    assert_eq!(run["sandboxes"]["completed"], 1);
}

#[test]
fn the_simulator_pays_for_first_touches_and_for_mounting_and_reading_layers() {
    let scenario = r#"
        backends.b = { touch = "100MB/s", read = "1GB/s", mount = { cpu = "10ms", wait = "40ms" } }
        layers.k.size = "100MB"
        layers.l = { size = "1GB", read = "30%", on = "k" }
        [workloads.w]
        count = 1
        image = "l"
        steps = 4
        resident = "50MB"
        growth = "20MB"
        scratch = "10MB"
    "#;
    for (keeps, scratches) in [(true, 1.0), (false, 4.0)] {
        let run =
            simulate(&format!("{NODE}{scenario}"), &[&format!("backends.b.high_water={keeps}")]);
        let run = serde_json::to_value(run).unwrap();
        assert_near(number(&run, "/time_to_ready_s/max"), 0.5 + 2.0 * 0.05, 1e-6);
        assert_near(number(&run, "/makespan_s"), 0.6 + 0.2 + 0.1 * scratches + 0.4, 1e-6);
    }
}

#[test]
fn runs_that_touch_or_read_other_bytes_are_not_the_same_work() {
    let scenario = format!(
        "{NODE}layers.l.size = '1MB'\nworkloads.w = {{ count = 1, image = 'l', steps = 1 }}"
    );
    let desk = Desk::with(&[("s.toml", &scenario)]);
    desk.json("run s.toml --out a");
    for (key, differs) in [
        ("layers.l.read=50%", true),
        ("workloads.w.resident=1MB", true),
        ("workloads.w.scratch=1MB", true),
        ("workloads.w.loading=eager", false),
    ] {
        desk.json(&format!("run s.toml --out b --set {key}"));
        let warnings = desk.json("compare a b --out c")["warnings"].to_string();
        assert_eq!(warnings.contains("other work"), differs, "{key}: {warnings}");
    }
}
