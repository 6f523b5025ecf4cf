//! `sim plan --cheapest`, on scenarios whose cheapest mix follows from arithmetic.

use serde_json::{Value, json};

use crate::program::{Desk, assert_near, number};

/// A hundred sandboxes of a core, all at once, and none may wait.
const HUNDRED: &str = "
    nodes.small = { count = 3, cores = 4, price = '$1/h' }
    nodes.large = { count = 0, cores = 48, price = '$8/h' }
    workloads.w = { count = 100, lifetime = '1h' }
    goals.time_to_ready_s.max = '<= 0'";

/// Ten sandboxes run all the time, and ten more for the first tenth of it.
const PEAK: &str = "goals.time_to_ready_s.max = '<= 0'
    nodes.own = { cores = 1, price = '$1/h' }
    workloads.base = { count = 10, lifetime = '10h', cloud = true }
    workloads.peak = { count = 10, start = '1s', lifetime = '1h', cloud = true }";
const HOSTED: &str = "hosted = { vcpu_price = '$3/h', gib_price = '$0/h' }";

/// Twenty nodes hold the whole batch. On fewer, it takes two rounds of half an hour or more.
const BATCH: &str = "nodes.n = { count = 3, cores = 2, price = '$1/h' }
    jobs.j = { steps = 1, batch = 40, train = '30m', gpus = 10, gpu_price = '$10/h' }
    workloads.w.lifetime = '30m'
    goals.jobs.j.step_s.mean = '<= 3h'";

/// No scenario here draws anything that matters, so one seed says all.
fn plan(scenario: &str, flags: &str) -> Value {
    Desk::with(&[("s.toml", scenario)]).json(&format!("plan s.toml --seeds 1 --cheapest {flags}"))
}

fn settings(plan: &Value) -> String {
    let settings = plan["settings"].as_array().unwrap_or_else(|| panic!("{plan}")).iter();
    settings.map(|it| it.as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_mix_of_kinds_beats_each_kind_alone() {
    // 25 small ones cost 25 and 3 large ones 24, but 2 large ones leave only 4 sandboxes over.
    let mixed = plan(HUNDRED, "small,nodes.large.count --no-sensitivity");
    assert_eq!(settings(&mixed), "nodes.small.count=1 nodes.large.count=2");
    let costs = ["/cost", "/rivals/0/cost", "/rivals/1/cost"].map(|at| number(&mixed, at));
    assert_eq!(costs, [17.0, 24.0, 25.0]);
    // In fours, 28 small ones cost less than 4 large ones.
    let racks = plan(HUNDRED, "small,large --step 4 --no-sensitivity");
    assert_eq!(settings(&racks), "nodes.small.count=28 nodes.large.count=0");
}

#[test]
fn the_base_load_is_owned_and_the_peak_is_rented_or_hosted() {
    // A node saves $3 an hour for each of the first ten, and $0.30 for each of the others.
    let cloud = "cloud.nodes = 'c'\nnodes.c = { count = 20, cores = 1, price = '$3/h' }";
    let rented = plan(&format!("{PEAK}\n{cloud}"), "own,cloud --no-sensitivity");
    assert_eq!(settings(&rented), "nodes.own.count=10");
    assert_near(number(&rented, "/cost"), 13.0, 1e-6);
    assert_near(number(&rented, "/cloud_cost"), 3.0, 1e-6);

    let scenario = format!("{PEAK}\n{HOSTED}");
    let hosted = plan(&scenario, "own,hosted");
    assert_eq!(hosted["mix"], "10 “own” nodes, with hosted sandboxes for the overflow");
    // Twenty nodes cost 20, and a mean of 11 hosted sandboxes 33.
    for (at, cost) in [("/cost", 13.0), ("/rivals/0/cost", 20.0), ("/rivals/1/cost", 33.0)] {
        assert_near(number(&hosted, at), cost, 1e-6);
    }
    // 10 + 3k = 33k at k = 1/3, and 10k + 3 = 20k at k = 0.3.
    let turns: Vec<_> = hosted["sensitivity"].as_array().unwrap().iter().collect();
    let turn =
        |item: &str| *turns.iter().find(|it| it["change"].to_string().contains(item)).unwrap();
    assert_near(-number(turn("hosted sandboxes"), "/by"), 2.0 / 3.0, 1e-6);
    assert_eq!(turn("hosted sandboxes")["instead"], "hosted sandboxes alone");
    assert_near(-number(turn("“own” nodes"), "/by"), 0.7, 1e-6);

    let flags = "own,hosted --no-sensitivity --set";
    assert_eq!(plan(&scenario, &format!("{flags} hosted.vcpu_price=$0.5/h"))["answer"], 0);
    assert_eq!(plan(&scenario, &format!("{flags} hosted.max_sandboxes=4"))["answer"], 16);
}

#[test]
fn a_goal_on_the_overflow_holds_for_a_mix_that_has_none() {
    // Work overflows from half the load, so a cluster with an overflow needs 40 nodes to host none.
    let scenario = format!("{PEAK}\n{HOSTED}").replace("hosted = {", "hosted = { above = '50%',");
    let flags = "own,hosted --no-sensitivity --set goals.hosted.share=";
    let none = plan(&scenario, &format!("{flags}<=0%"));
    assert_eq!(settings(&none), "nodes.own.count=20 hosted.max_sandboxes=0");
    assert!(number(&plan(&scenario, &format!("{flags}>=90%")), "/answer") <= 4.0);
}

#[test]
fn a_group_with_no_nodes_excuses_only_the_goals_on_what_it_would_have_had() {
    let scenario =
        "nodes.a.cores = 1\nnodes.b = { count = 0, cores = 1, memory = '1GB', swap = '1GB' }
        workloads.w = { count = 1, lifetime = '1s' }";
    let desk = Desk::with(&[("s.toml", scenario)]);
    assert_eq!(desk.json("run s.toml --set goals.swap.peak_bytes=<=1GB")["goals_met"], true);
    for figure in ["cost.training", "hosted.share", "retries.count"] {
        assert!(
            desk.error(&format!("run s.toml --set goals.{figure}=<=0"), 2).contains("not a figure")
        );
    }
}

#[test]
fn a_mix_that_cannot_be_run_is_named() {
    let scenario = format!("{HUNDRED}\nevents.e = {{ drain = 'small-0', at = '2h' }}");
    let warnings = plan(&scenario, "small,large --no-sensitivity")["warnings"].to_string();
    assert!(
        warnings.contains("could not be run") && warnings.contains("small.count=0"),
        "{warnings}"
    );
}

#[test]
fn dear_gpus_are_worth_more_nodes_than_the_goals_need() {
    // The goal needs 4 nodes. A step on 10 costs 1.5 × 110, and on 20 it costs 1 × 120.
    let dear = plan(BATCH, "n");
    assert_eq!((&dear["answer"], &dear["objective"]), (&json!(20), &json!("step_cost")));
    assert_near(number(&dear, "/step_cost"), 120.0, 1e-9);
    assert_near(number(&dear, "/items/training"), 100.0, 1e-9);
    assert_near(number(&dear, "/rivals/0/step_cost"), 121.0, 1e-9);
    // With GPUs at $10 in all, 5 nodes cost 2.5 × 15, 7 cost 2 × 17, and 10 or 20 cost 30.
    let cheap = plan(BATCH, "n --no-sensitivity --set jobs.j.gpu_price=$1/h");
    assert_near(number(&cheap, "/step_cost"), 30.0, 1e-9);
}

#[test]
fn overcommit_rises_until_commands_are_too_slow() {
    // Sixteen commands of 1 s start at once, and four may share a core.
    let scenario = "nodes.n = { cores = 1, price = '$1/h' }
        workloads.w = { count = 16, exec.cpu = '1s' }
        goals = { time_to_ready_s.max = '<= 0', exec_s.max = '<= 4s' }";
    let found = plan(scenario, "--set scheduler.policy=least-loaded");
    assert_eq!(settings(&found), "nodes.n.count=4 nodes.n.cpu_overcommit=4");
    // With 10% heavier commands only three may, which takes six nodes.
    let turns = found["sensitivity"].as_array().unwrap();
    let heavier = turns.iter().find(|it| it["change"] == "10% heavier commands").unwrap();
    assert_eq!(heavier["instead"], "6 “n” nodes, with a CPU overcommit of 4");
}

#[test]
fn a_pool_grows_until_it_serves_the_burst_and_shrinks_until_a_node_can_go() {
    let scenario = "nodes.n = { count = 20, cores = 2, price = '$1/h' }
        pools.p.size = 40
        workloads.w = { count = 10, start = '1s', lifetime = '1m', pool = 'p' }
        goals.time_to_ready_s.max = '<= 0'";
    for start in [40, 2] {
        let found =
            plan(scenario, &format!("n,pools.p.size --no-sensitivity --set pools.p.size={start}"));
        assert_eq!(settings(&found), "nodes.n.count=5 pools.p.size=10", "from {start}");
    }
}

#[test]
fn the_answer_is_confirmed_and_is_the_same_with_any_number_of_threads() {
    // A Poisson number with a mean of 10 arrives. 14 nodes hold it in 92% of runs, and 21 in 99.9%.
    let scenario = "duration = '10s'\nscheduler.when_full = 'reject'
        nodes.n = { cores = 1, price = '$1/h' }
        workloads.w = { arrivals.poisson = '1/s', lifetime = '1h' }
        goals.sandboxes.rejected = '<= 0'";
    let desk = Desk::with(&[("s.toml", scenario)]);
    let [(plan, one), (_, seven)] = [1, 7].map(|threads| {
        (
            desk.json(&format!("plan s.toml --cheapest n --threads {threads} --out o")),
            desk.files("o"),
        )
    });
    assert!(one == seven);
    assert!((14.0..=21.0).contains(&number(&plan, "/answer")), "{plan}");
    assert_eq!((&plan["confidence"], &plan["share_of_runs"]), (&json!(0.95), &json!(0.9)));
    assert_eq!(desk.json("run o/scenario.toml --out again")["cost"]["cluster"], plan["cost"]);
}

#[test]
fn the_report_opens_with_the_choice_its_bottleneck_and_the_runner_up() {
    let desk = Desk::with(&[("s.toml", &format!("{BATCH}\n{HOSTED}"))]);
    let flags = "--cheapest n,hosted --seeds 2 --set jobs.j.train=90m --set hosted.vcpu_price=$9/h";
    let printed = String::from_utf8(desk.output(&format!("plan s.toml {flags} --out o")).stdout);
    for text in [printed.unwrap(), desk.read("o/report.html")] {
        // A node costs $2 a step, and the two sandboxes that it holds would cost $9.
        let phrases = [
            "is 20 “n” nodes. It costs $240 a training step.",
            "A step takes 2 h, and its largest part is training, at 75%.",
            "19 “n” nodes, with hosted sandboxes for the overflow. It costs $247 a training step, or $7",
            "training GPUs $200, own nodes $40",
            "With hosted sandboxes 77.8% cheaper, choose",
        ];
        for phrase in phrases {
            assert!(text.to_lowercase().contains(&phrase.to_lowercase()), "{phrase} in {text}");
        }
    }
}

#[test]
fn a_full_fleet_is_named_though_training_is_most_of_a_step() {
    // The one slot takes 10 s for each batch, of which the trainer trains for 8.
    let scenario = "duration = '100s'\nnodes.n = { cores = 4, price = '$1/h' }
        inference.f = { slots = 1, rate = '1/s' }
        jobs.j = { batch = 1, train = '8s', ahead = 2 }
        workloads.w = { inference = 'f', tokens = 10, exec.wait = 0 }
        goals.jobs.j.step_s.mean = '<= 1m'";
    let said = Desk::with(&[("s.toml", scenario)]).output("plan s.toml --cheapest n --seeds 1");
    let said = String::from_utf8(said.stdout).unwrap();
    assert!(said.contains("“f” are full") && said.contains("largest part is training"), "{said}");
}

#[test]
fn a_search_with_no_answer_says_why_and_a_bad_question_is_refused() {
    let cloud = format!("{PEAK}\ncloud.nodes = 'c'\nnodes.c.cores = 1");
    let desk = Desk::with(&[("s.toml", BATCH), ("cloud.toml", &cloud)]);
    desk.error("plan s.toml --cheapest --set goals.jobs.j.step_s.mean=<=59m --seeds 2 --out o", 1);
    let report = desk.read("o/report.html");
    assert!(report.contains("No mix that was tried") && report.contains("no larger cluster"));
    for (line, why) in [
        ("cloud.toml --cheapest own", "`c` has no price"),
        ("s.toml --cheapest n,hosted", "the scenario has none"),
        ("s.toml --cheapest nodes.n.price", "cannot choose the price"),
        ("s.toml --cheapest m", "no node group"),
        ("s.toml --cheapest n,jobs.j.ahed", "did you mean `ahead`"),
    ] {
        assert!(desk.error(&format!("plan {line}"), 2).contains(why), "{line}");
    }
}
