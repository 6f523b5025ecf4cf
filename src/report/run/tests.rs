//! Whole reports, of scenarios whose answers follow from arithmetic.

use std::fmt::Write;

use super::bottleneck::Bottleneck;
use super::*;
use crate::simulate::Simulate;

fn simulate(text: &str) -> (Scenario, Results) {
    let scenario = crate::presets::layers_from_text(text).unwrap().resolve().unwrap();
    let (results, ()) = scenario.simulate_watched((), |_, ()| Ok(())).unwrap();
    (scenario, results)
}

fn report(text: &str) -> String {
    let (scenario, results) = simulate(text);
    run("test", &scenario, &results)
}

/// One node with these keys, and sandboxes that ask for this.
fn one_node(node: &str, create: &str, workload: &str) -> String {
    format!(
        "nodes.n = {{ {node} }}\nbackends.b.create = {{ {create} }}\nworkloads.w = {{ {workload} }}\n"
    )
}

#[track_caller]
fn assert_has(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "no `{phrase}` in: {}", printable(text, 20_000));
    }
}

/// The bottleneck's headline and findings.
fn verdict(text: &str) -> String {
    let (scenario, results) = simulate(text);
    let Bottleneck { headline, findings, .. } = Bottleneck::new(&scenario.model, &results);
    format!("{headline} {}", findings.join(" "))
}

#[test]
fn a_queue_is_traced_to_the_group_and_resource_that_were_full() {
    // Two fit at once, so the six wait 0, 0, 10, 10, 20 and 20 s.
    let workload = "count = 6, memory = '2GiB', lifetime = '10s'";
    let text = verdict(&one_node("cores = 64, memory = '4GiB'", "", workload));
    let full = "reserved memory on the “n” nodes reached 100%";
    assert_has(
        &text,
        &["was waiting for a node with room", "10 s: 100% queue", "20 s: 100% queue", full],
    );
}

#[test]
fn a_queue_beside_free_room_points_to_fragmentation_and_only_stale_views_are_blamed() {
    let scenario = one_node("cores = 4", "", "count = 2, cpu = 3, lifetime = '10s'");
    assert_has(&verdict(&scenario), &["they could use was full", "75%", "points to fragmentation"]);
    let stale =
        verdict(&(scenario + "scheduler = { probe_interval = '7s', pull_interval = '1s' }"));
    assert_has(&stale, &["points to stale views (up to 8 s old), or to fragmentation"]);
}

#[test]
fn start_slots_are_the_bottleneck_when_creates_take_turns() {
    // The five wait 0 to 4 s for the slot.
    let text = verdict(&one_node("cores = 8, start_slots = 1", "wait = '1s'", "count = 5"));
    assert_has(&text, &["3 s: 67% start slot, 33% wait", "start_slots = 1", "to more start slots"]);
}

#[test]
fn more_start_slots_are_not_advised_when_their_holders_wait_for_the_lock() {
    let text = verdict(&one_node("cores = 64, start_slots = 8", "lock = '1s'", "count = 64"));
    assert_has(&text, &["was waiting for a start slot", "more slots would only move the wait"]);
}

#[test]
fn waiting_for_the_lock_is_told_from_holding_it() {
    // The nine are ready after 1 to 9 s.
    let text = verdict(&one_node("cores = 9", "lock = '1s'", "count = 9"));
    assert_has(&text, &["was waiting for the node’s lock", "spent 5 s", "held it for 1 s"]);
}

#[test]
fn competing_for_cores_is_told_from_the_creates_own_work() {
    let on = |node| verdict(&one_node(node, "cpu = '1s'", "count = 8, cpu = 0.1"));
    assert_has(&on("cores = 2"), &["creates competing for CPU", "spent 4 s", "takes 1 s alone"]);
    assert_has(&on("cores = 8, speed = 0.25"), &["No shortage held up starts", "4 s: 100% CPU"]);
}

#[test]
fn a_few_random_costs_are_not_taken_for_contention() {
    let text = verdict(&one_node("cores = 1", "lock = { exp = '1s' }", "count = 1"));
    assert_has(&text, &["No shortage held up starts"]);
}

#[test]
fn starts_that_never_finished_are_not_passed_off_as_no_shortage() {
    let scenario = one_node("cores = 100, start_slots = 1", "wait = '10s'", "count = 100");
    let text = verdict(&(scenario + "duration = '15s'"));
    assert_has(&text, &["98 waited for a start slot and 1 were being created"]);
    assert!(!text.contains("No shortage") && !text.contains("quicker create"));
}

#[test]
fn a_full_group_is_not_blamed_for_another_groups_queue() {
    let text = verdict(
        "nodes = { a = { cores = 1, backends = 'a' }, b = { cores = 3, backends = 'b' } }
         backends = { a = {}, b = {} }
         workloads.a = { backend = 'a', count = 1, lifetime = '1m' }
         workloads.b = { backend = 'b', count = 5, cpu = 2, lifetime = '1s' }",
    );
    assert_has(&text, &["“b” nodes reached 66.7%", "fragmentation"]);
}

#[test]
fn a_wait_for_a_member_is_traced_to_its_pool_and_not_to_the_nodes() {
    // Two members serve six, who wait 0, 0, 10, 10, 20 and 20 s.
    let scenario = one_node("cores = 64", "", "count = 6, pool = 'p', lifetime = '10s'");
    let scenario = scenario + "pools.p.size = 2\n";
    let pool = "a member of the pool “p”";
    assert_has(&verdict(&scenario), &[pool, "10 s: 100% queue", "resetting (size = 2)"]);
    let rejecting = verdict(&(scenario + "scheduler.when_full = 'reject'"));
    assert_has(&rejecting, &[pool, "turned away"]);
    assert!(!rejecting.contains("fragmentation"));
}

#[test]
fn nodes_of_the_cloud_are_counted_apart_and_have_no_part_in_the_balance() {
    let page = report(
        "nodes = { own = { count = 2, cores = 1 }, rented = { count = 30, cores = 1 } }
         cloud.nodes = 'rented'
         workloads.w = { count = 2, lifetime = '10s' }",
    );
    let said = ["10 s on 2 nodes and up to 30 of the cloud", "of 32 cores with the whole cloud"];
    assert_has(&page, &said);
    assert!(page.contains("own (2 nodes)") && !page.contains("rented (30 nodes)"));
}

#[test]
fn the_slowest_may_have_a_bottleneck_of_their_own() {
    // One in a hundred waits 11 s for room, which is 0.11 s on average beside a create of 1 s.
    let text = verdict(&one_node("cores = 99", "wait = '1s'", "count = 100, lifetime = '10s'"));
    assert_has(&text, &["own cost on average, and waiting for a node with room for the slowest"]);
}

#[test]
fn turning_work_away_is_not_passed_off_as_speed() {
    let scenario = one_node("cores = 1", "", "count = 4, lifetime = '10s'");
    let rejecting = report(&format!("{scenario}scheduler.when_full = 'reject'"));
    assert_has(
        &rejecting,
        &["finding a node with room", "leave out the 3 sandboxes (75%) that never"],
    );
    let cut_short = report(&format!("{scenario}duration = '5s'"));
    assert_has(&cut_short, &["still in the queue", "4 sandboxes (100%) were unfinished"]);
}

#[test]
fn a_slowdown_is_blamed_on_sharing_only_if_cores_ran_short() {
    let scenario = |cores: &str| one_node(cores, "", "count = 2, cpu = 0.5, exec.cpu = '1s'");
    assert_has(&report(&scenario("cores = 1")), &["more to run than cores", "2× at worst"]);
    let slow_node = report(&scenario("cores = 2, speed = 0.5"));
    assert_has(&slow_node, &["none was slowed by sharing CPU", "2× at worst"]);
}

#[test]
fn the_page_names_its_maker_early_and_its_world_last() {
    let (scenario, mut results) = simulate(&one_node("cores = 1", "", "count = 1"));
    let page = run(&"x".repeat(5_000), &scenario, &results);
    let start = String::from_utf8_lossy(&page.as_bytes()[..1024]);
    assert_has(
        &start,
        &["<meta name=\"generator\" content=\"Sandtable ", "format\" content=\"1\""],
    );
    assert_has(&page, &["one seed of a simulation", results.summary.digest()]);
    results.summary.world = "firecracker".into();
    let page = run("x", &scenario, &results);
    assert!(
        page.contains("measurement in the world “firecracker”") && !page.contains("simulation")
    );
}

#[test]
fn users_text_stays_text() {
    const MARKUP: &str = "</svg><script>\"x\"&";
    let (mut scenario, mut results) = simulate(&format!(
        "# {MARKUP}\n#\n# Second paragraph.\n\
         [nodes.n]\ncount = 2\ncores = 1\n\
         [workloads]\nw = {{ count = 9, lifetime = '1s' }}\n\
         [workloads.v]\ncount = 1  # assumed: {MARKUP}\n"
    ));
    scenario.model.nodes[0].name = MARKUP.into();
    scenario.notes.push(MARKUP.into());
    results.summary.workloads.insert(MARKUP.into(), Default::default());
    let page = run(MARKUP, &scenario, &results);
    assert!(!page.contains("<script") && !page.contains("\"x\"") && !page.contains("Second"));
    // Title, heading, question, finding, two tables, legend, label, note and four things left ideal.
    assert_eq!(page.matches("&#60;/svg&#62;&#60;script&#62;&#34;x&#34;&#38;").count(), 13);
}

#[test]
fn a_huge_scenario_gives_under_a_megabyte_and_says_what_is_left_out() {
    let (long, samples) = ("&".repeat(2_000), "'1s', ".repeat(100_000));
    let mut text = format!(
        "# {}\nduration = '800s'\nbackends.b.create = {{ cpu = {{ exp = '1s' }}, lock = '9ms' }}\n\
         workloads.busy = {{ arrivals.poisson = '30/s', memory = '1GB', exec.cpu.exp = '1s', \
         lifetime.samples = [{samples}] }}\n",
        "&".repeat(1_000_000)
    );
    for n in 0..1_000 {
        let _ = write!(
            text,
            "[nodes.n{n}]\ncores = 1 # assumed: {long}\ncount = 20\n\
             [workloads.w{n}]\ncount = 1 # assumed: {long}\n\
             [goals.workloads.w{n}]\nmakespan_s = '< 1ms'\n"
        );
    }
    let (mut scenario, results) = simulate(&text);
    scenario.notes = vec![long.clone(); 1_000];
    scenario.model.nodes.iter_mut().for_each(|group| group.name.clone_from(&long));
    let page = run(&"&".repeat(1_000_000), &scenario, &results);
    assert!(page.len() < 1_000_000, "{} bytes", page.len());
    let more = ["971 more workloads", "980 more node groups", "970 more goals", "980 more notes"];
    assert_has(&page, &more);
    assert_has(&page, &["more settings", "1,000 node groups are drawn as one"]);
}

#[test]
fn degenerate_runs_are_told_in_words_and_hold_no_nan() {
    let runs = [
        ("count = 3", "", "did so at once"),
        ("count = 3, start = '2s'", "duration = '1s'", "No sandbox arrived"),
        ("count = 3, cpu = 5, arrivals.every = '1s'", "", "No sandbox became ready"),
        ("count = 1, lifetime = '1ns'", "", "1 ns on 1 node"),
        ("count = 2, lifetime = '18262d'", "", "80 y"),
        ("count = 1, exec.wait = '1s'", "goals.exec_s.max = '<= 0s'", "goal: max ≤ 0 s"),
    ];
    for (workload, more, phrase) in runs {
        let page = report(&(one_node("cores = 1", "", workload) + more));
        assert_has(&page, &[phrase]);
        let mut words = page.split(|c: char| !c.is_alphabetic());
        assert!(!words.any(|word| ["NaN", "inf"].contains(&word)), "{workload}");
    }
}

#[test]
fn many_jobs_and_pools_give_under_a_megabyte_and_the_job_with_a_goal_leads() {
    let mut text = "nodes.n.cores = 1000\ngoals.jobs.j99.step_s.mean = '<= 1m'\n".to_owned();
    for n in 0..300 {
        let _ = write!(
            text,
            "pools.p{n}.size = 1\nworkloads.w{n} = {{ pool = 'p{n}', lifetime = '1s' }}\n\
             jobs.j{n} = {{ workload = 'w{n}', batch = 2, steps = 1 }}\n"
        );
    }
    let page = report(&text);
    assert!(page.len() < 1_000_000, "{} bytes", page.len());
    // Two rollouts take turns on one member, so half of the step is spent in the queue.
    assert_has(&page, &["<b>In “j99”, sandboxes kept the trainers idle for 50%", "292 more jobs"]);
}
