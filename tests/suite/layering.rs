//! `extends`, `--with` and `--set`.

use crate::program::{Desk, simulate};

const BASE: &str = r#"
    nodes.n.cores = 8
    backends.vm.create = { cpu = "1s", wait = "2s" }
    [workloads.w]
    count = 3
    arrivals = { every = "100s" }
    think = { uniform = ["10s", "10s"] }
    exec = { cpu = "4s", wait = "8s" }
"#;
/// The last arrival, then its create, think and command.
const MAKESPAN: f64 = 200.0 + 3.0 + 10.0 + 12.0;

#[test]
fn a_layer_merges_tables_but_replaces_a_cost_a_distribution_or_arrivals_whole() {
    let changes = [
        ("workloads.w.count = 1", -200.0),
        ("backends.vm.create = { lock = '5s' }", 2.0),
        ("workloads.w.exec.cpu = '1s'", -3.0),
        ("workloads.w.think = { samples = ['30s'] }", 20.0),
        ("workloads.w.arrivals = { closed = 3 }", -200.0),
    ];
    for (layer, change) in changes {
        let child = format!("extends = '../base.toml'\n{layer}");
        let desk =
            Desk::with(&[("base.toml", BASE), ("layer.toml", layer), ("sub/child.toml", &child)]);
        for command in ["run base.toml --with layer.toml", "run sub/child.toml"] {
            assert_eq!(
                desk.json(command)["makespan_s"],
                MAKESPAN + change,
                "{command} with {layer}"
            );
        }
    }
}

#[test]
fn set_changes_one_key_unless_it_switches_the_form() {
    let changes: [(&[&str], f64); 6] = [
        (&["backends.vm.create.lock=5s"], 5.0),
        (&["workloads.w.think.samples=['30s']"], 20.0),
        (&["workloads.w.think.p50=1s", "workloads.w.think.p99=1s"], -9.0),
        (&["workloads.w.think.quantiles.p50=1s", "workloads.w.think.quantiles.p99=1s"], -9.0),
        (&["workloads.w.exec.wait.samples=['9s']"], 1.0),
        (
            &[
                "workloads.w.arrivals.bursts={every='1h',size=2}",
                "workloads.w.arrivals.bursts.every=50s",
            ],
            -150.0,
        ),
    ];
    for (keys, change) in changes {
        assert_eq!(simulate(BASE, keys).figure("makespan_s"), Some(MAKESPAN + change), "{keys:?}");
    }
}

#[test]
fn a_count_of_zero_drops_a_workload_and_its_goals() {
    let summary = simulate(
        BASE,
        &["workloads.x.count=1", "goals.workloads.w.makespan_s=<= 1s", "workloads.w.count=0"],
    );
    assert_eq!((summary.figure("sandboxes.requested"), summary.goals_met()), (Some(1.0), None));
}

#[test]
fn a_layer_drops_a_goal_with_false_and_the_error_says_so() {
    let stale = format!("{BASE}\n[goals]\npauses.resume_s.p99 = '<= 2s'\nmakespan_s = '<= 1s'");
    let desk = Desk::with(&[("s.toml", &stale), ("none.toml", "[goals]\npauses = false")]);
    let flag = "--set goals.pauses.resume_s.p99=false";
    assert!(desk.error("run s.toml", 2).trim_end().ends_with(flag));
    for layer in [flag, "--with none.toml"] {
        let goals = desk.json(&format!("run s.toml {layer} --out o"))["goals"].take();
        assert_eq!(goals.as_array().unwrap().len(), 1);
        assert_eq!(desk.json("run o/scenario.toml")["goals"], goals);
    }
    let slip = desk.error(&format!("run s.toml {flag} --set goals.makespan=false"), 0);
    assert_eq!(slip.matches("drops no goal").count(), 1, "{slip}");
}

#[test]
fn too_many_names_to_list_are_counted() {
    let message = Desk::with(&[("s.toml", BASE)]).error("run s.toml --set check.figures=qqq", 2);
    assert!(message.contains("names, such as") && !message.contains('…'), "{message}");
}

#[test]
fn a_goal_in_quotes_replaces_the_same_goal_without() {
    let strict = format!("{BASE}\n[goals]\nexec_s.max = '<= 1s'");
    let desk = Desk::with(&[("s.toml", &strict), ("lax.toml", "[goals]\n'exec_s.max' = '<= 1m'")]);
    assert_eq!(desk.json("run s.toml")["goals_met"], false);
    assert_eq!(desk.json("run s.toml --with lax.toml")["goals_met"], true);
}

#[test]
fn named_tables_are_taken_in_the_order_of_their_names() {
    let tables = [
        "workloads.b = { count = 1, lifetime = '1s' }",
        "workloads.a = { count = 1, lifetime = '5s' }",
    ];
    let summary = simulate(&format!("nodes.n.cores = 1\n{}", tables.join("\n")), &[]);
    assert_eq!(summary.figure("workloads.b.time_to_ready_s.max"), Some(5.0));
}

#[test]
fn an_error_names_the_file_that_the_value_came_from() {
    let desk =
        Desk::with(&[("base.toml", "\n\nnodes.n.cores = -1"), ("s.toml", "extends = 'base.toml'")]);
    assert!(desk.error("run s.toml", 2).contains("base.toml:3:9"));
}

#[test]
fn a_chain_of_32_files_is_the_longest() {
    let link = |n: usize| (format!("{n}.toml"), format!("extends = '{}.toml'", n + 1));
    let files: Vec<_> = (0..32).map(link).chain([("32.toml".into(), BASE.into())]).collect();
    let desk = Desk::with(&files.iter().map(|(name, text)| (&**name, &**text)).collect::<Vec<_>>());
    assert_eq!(desk.json("run 1.toml")["makespan_s"], MAKESPAN);
    assert!(desk.error("run 0.toml", 2).contains("limit of 32"));
}

#[test]
fn a_file_from_a_newer_release_or_over_the_size_limit_is_refused() {
    let desk = Desk::with(&[
        ("new.toml", &format!("format = 2\n{BASE}")),
        ("big.toml", &" ".repeat((16 << 20) + 1)),
    ]);
    assert!(desk.error("run new.toml", 2).contains("newer"));
    assert!(desk.error("run big.toml", 2).contains("16 MiB"));
}

#[test]
fn arrivals_revive_a_workload_that_a_preset_holds_as_a_shape() {
    let summary = simulate(
        "extends = 'dsec'\nduration = '10s'\nworkloads.containers.arrivals.every = '1s'",
        &[],
    );
    assert_eq!(summary.figure("sandboxes.requested"), Some(10.0));
}
