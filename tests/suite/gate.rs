//! `sim check`.

use serde_json::Value;

use crate::program::{Desk, assert_near, in_project, number};

/// Commands that never meet, so that each figure is in proportion to `speed`.
const SCENARIO: &str = "nodes.n.cores = 1000
    workloads.w = { count = 2000, arrivals.every = '1s', exec.cpu.exp = '1s' }";

fn saved() -> Desk {
    let desk = Desk::with(&[("s.toml", SCENARIO)]);
    desk.json("check s.toml --save b.json");
    desk
}

fn check(desk: &Desk, flags: &str) -> Value {
    let output = desk.output(&format!("check s.toml --json {flags}"));
    let check: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(output.status.code(), Some((check["passed"] == false).into()));
    check
}

#[test]
fn a_rise_counts_only_past_the_tolerance() {
    let desk = saved();
    let slower =
        |flags: &str| check(&desk, &format!("--baseline b.json --set nodes.n.speed={flags}"));
    let failed = slower("0.9");
    assert_eq!(
        (&failed["changes"][2]["figure"], &failed["changes"][2]["verdict"]),
        (&"exec_s.mean".into(), &"regressed".into())
    );
    assert_near(number(&failed, "/changes/2/change"), 1.0 / 0.9 - 1.0, 1e-6);
    for passes in
        ["0.96", "2", "0.9 --set check.tolerance=12%", "0.9 --set check.figures=makespan_s"]
    {
        assert_eq!(slower(passes)["passed"], true, "{passes}");
    }
}

#[test]
fn a_variant_is_the_reference_and_needs_no_file() {
    let desk = Desk::with(&[("s.toml", SCENARIO)]);
    assert_eq!(check(&desk, "--against nodes.n.speed=2")["passed"], false);
    assert_eq!(check(&desk, "--against nodes.n.speed=0.5")["changes"][2]["verdict"], "better");
    assert!(
        check(&desk, "--against seed=500 --threads 1")
            == check(&desk, "--against seed=500 --threads 5")
    );
}

#[test]
fn other_work_is_named_and_another_spelling_is_not() {
    let desk = saved();
    let changes = |key: &str| {
        check(&desk, &format!("--baseline b.json --set {key}"))["work_changes"].to_string()
    };
    assert_eq!(changes("workloads.w.count=1000"), r#"["workloads.w.count is 1000, not 2000"]"#);
    assert!(changes("workloads.w.exec.cpu.exp=0.9s").contains("exec.cpu.exp is 0.9s, not 1s"));
    assert!(changes("workloads.x.count=1").contains("x is new"));
    for same in ["workloads.w.exec.cpu.exp=1000ms", "scheduler.policy=random", "seed=9"] {
        assert_eq!(changes(same), "[]", "{same}");
    }
}

#[test]
fn a_changed_trace_is_other_work() {
    let scenario = "nodes.n.cores = 1\nworkloads.w.trace = 't.csv'";
    let desk = Desk::with(&[("s.toml", scenario), ("t.csv", "arrival_s,duration_s\n0,9\n1,9\n")]);
    desk.json("check s.toml --save b.json");
    std::fs::write(desk.path("t.csv"), "arrival_s,duration_s\n0,9\n1,8\n").unwrap();
    assert!(desk.error("check s.toml --baseline b.json", 0).contains("work has changed"));
}

#[test]
fn turning_work_away_is_no_way_to_a_better_latency() {
    let desk = Desk::with(&[(
        "s.toml",
        "nodes.n.cores = 1\nworkloads.w = { count = 10, lifetime = '1s' }",
    )]);
    let flags = "--set scheduler.when_full=reject --against scheduler.when_full=queue";
    assert_eq!(check(&desk, flags)["changes"][5]["verdict"], "regressed");
    let blinkered = check(&desk, &format!("{flags} --set check.figures=time_to_ready_s.p99"));
    assert_eq!(blinkered["changes"][0]["verdict"], "not_comparable");
    assert!(blinkered["warnings"][0].as_str().unwrap().contains("from 0% to 90%"));
}

#[test]
fn too_few_seeds_for_the_scatter_is_said() {
    let desk = Desk::with(&[("s.toml", SCENARIO)]);
    // The mean of 4 exponential draws has a standard deviation of half itself.
    let noisy = check(&desk, "--set workloads.w.count=4 --against seed=500");
    assert_eq!((&noisy["seeds"], &noisy["changes"][2]["verdict"]), (&128.into(), &"noisy".into()));
}

#[test]
fn markdown_and_junit_hold_every_verdict_and_keep_names_as_text() {
    let scenario = "nodes.n.cores = 1\nworkloads.'a|<b>&`' = { count = 1, lifetime = '2s' }
        goals.workloads.'a|<b>&`'.makespan_s = '< 1s'";
    let desk = Desk::with(&[("s.toml", scenario)]);
    let output = desk.output("check s.toml --against nodes.n.cores=2 --junit j.xml");
    let (markdown, junit) = (String::from_utf8(output.stdout).unwrap(), desk.read("j.xml"));
    let rows: Vec<_> = markdown.lines().filter(|line| line.starts_with('|')).collect();
    assert!(
        rows.iter().all(|row| row.matches('|').count() == 7 && row.matches('`').count() % 2 == 0),
        "{markdown}"
    );
    assert!(rows[2].contains("**missed**") && output.status.code() == Some(1));
    assert!(
        junit.contains("tests=\"7\" failures=\"1\"") && junit.contains("a|&lt;b&gt;&amp;`"),
        "{junit}"
    );
}

#[test]
fn nothing_is_lost_to_a_save_and_nothing_to_test_is_refused() {
    let desk = saved();
    let before = desk.read("b.json");
    desk.error("check s.toml --baseline b.json --save b.json --set nodes.n.speed=0.5", 1);
    assert_eq!(desk.read("b.json"), before);
    std::fs::write(desk.path("cut.json"), &before[..before.len() / 2]).unwrap();
    std::fs::write(desk.path("new.json"), "{\"sandtable_baseline\": 2}").unwrap();
    let refusals = [
        ("--save s.toml", "no baseline"),
        ("--baseline b.json --junit b.json", "would replace"),
        ("--seeds 4", "nothing to check"),
        ("--baseline b.json --seeds 999", "holds only"),
        ("--baseline b.json --seeds 1", "one seed"),
        ("--baseline cut.json", "cut.json:"),
        ("--baseline new.json", "newer"),
        ("--baseline b.json --set check.figures=exec_s.p98", "did you mean"),
    ];
    for (flags, why) in refusals {
        assert!(desk.error(&format!("check s.toml {flags}"), 2).contains(why), "{flags}");
    }
    assert_eq!(desk.read("s.toml"), SCENARIO);
}

#[test]
fn a_baseline_of_format_1_still_opens_and_knows_its_work() {
    let desk = Desk::with(&[("s.toml", SCENARIO)]);
    std::fs::copy(in_project("tests/samples/baseline-1.json"), desk.path("b.json")).unwrap();
    let check = check(&desk, "--baseline b.json");
    assert_eq!(
        (number(&check, "/changes/2/change"), check["work_changes"].to_string()),
        (0.0, "[]".into())
    );
}

#[test]
fn a_format_version_that_is_no_whole_number_is_named_as_the_fault() {
    let desk = saved();
    desk.json("run s.toml --out o");
    let files = [
        ("b.json", "\"sandtable_baseline\": ", "check s.toml --baseline b.json"),
        ("o/summary.json", "\"format\": ", "explain o"),
    ];
    for (file, key, command) in files {
        let sound = desk.read(file);
        for version in ["\"1\"", "1.5", "null"] {
            let text = sound.replacen(&format!("{key}1"), &format!("{key}{version}"), 1);
            std::fs::write(desk.path(file), text).unwrap();
            let said = desk.error(command, 2);
            assert!(said.contains(&format!("format version of {file} is {version}")), "{said}");
        }
    }
}

#[test]
fn the_cost_of_a_cloud_with_no_price_is_absent() {
    let desk = Desk::with(&[("s.toml", SCENARIO)]);
    let flags = "--set nodes.c.cores=1 --set cloud.nodes=c --set check.figures=cost.cloud";
    desk.json(&format!("check s.toml {flags} --save b.json"));
    let check = check(&desk, &format!("{flags} --baseline b.json"));
    assert_eq!(check["changes"][0]["verdict"], "absent");
}

#[test]
fn a_goal_that_the_mean_meets_is_missed_if_single_runs_often_miss_it() {
    // Exponential work of 1 s takes over t seconds in a share of e^-t of all runs: 30%, and 0.03%.
    let scenario = "nodes.n.cores = 1\nworkloads.w = { count = 1, exec.cpu.exp = '1s' }";
    let desk = Desk::with(&[("s.toml", scenario)]);
    let passes =
        |flags: &str| check(&desk, &format!("--set goals.exec_s.max=<={flags}"))["passed"] == true;
    assert!(!passes("1.2s"));
    assert!(passes("1.2s --share-of-runs 50%") && passes("8s"));
}

#[test]
fn goals_that_are_each_met_often_enough_may_be_met_together_too_seldom() {
    // Each is met in 60% of runs, and both in 36%.
    let scenario = "nodes.n.cores = 2
        workloads.a = { count = 1, lifetime.uniform = ['0s', '10s'] }
        workloads.b = { count = 1, lifetime.uniform = ['0s', '10s'] }
        goals.workloads = { a.makespan_s = '<= 6s', b.makespan_s = '<= 6s' }";
    let check = check(&Desk::with(&[("s.toml", scenario)]), "--share-of-runs 50% --seeds 300");
    assert!(check["goals"].as_array().unwrap().iter().all(|goal| goal["met"] == false), "{check}");
}

#[test]
fn longer_steps_fail_the_default_gate_and_a_new_job_is_no_error() {
    let scenario = "duration = '1h'\nnodes.n.cores = 4\nworkloads.w.lifetime = '60s'
        jobs.j = { batch = 4, train = '1m' }";
    let desk =
        Desk::with(&[("s.toml", scenario), ("k.toml", &scenario.replace("jobs.j", "jobs.k"))]);
    // A step takes 4 min in place of 2.
    let step = &check(&desk, "--set jobs.j.train=3m --against jobs.j.train=1m")["changes"][6];
    assert_eq!(
        (&step["figure"], &step["verdict"]),
        (&"jobs.j.step_s.mean".into(), &"regressed".into())
    );
    assert_near(number(step, "/change"), 1.0, 1e-6);
    desk.json("check k.toml --save b.json");
    let renamed = check(&desk, "--baseline b.json");
    assert!(renamed["warnings"].to_string().contains("jobs.j.step_s.mean is not compared"));
}
