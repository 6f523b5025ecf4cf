//! Policies that a scenario gives as a score, and what any policy sees of the nodes' real use.

use sandtable::Layers;
use sandtable::policy::{Candidates, Node, Options, Policy, register};

use crate::program::{Desk, expect, in_project, simulate};

/// The two examples in Rust.
#[derive(Clone)]
struct Example {
    weight: Option<f64>,
}

impl Policy for Example {
    fn new(options: &mut Options<'_>) -> Result<Self, sandtable::Error> {
        Ok(Self { weight: options.number("weight")? })
    }

    fn choose<'a>(&mut self, candidates: &mut Candidates<'a>) -> Option<Node<'a>> {
        let nodes: Vec<_> = candidates.all().collect();
        let score = |node: Node<'a>| match self.weight {
            Some(weight) => -candidates.cpu_use(node) - weight * node.load(),
            None => f64::from(candidates.members(node)) - node.load(),
        };
        nodes.into_iter().reduce(|best, next| if score(next) > score(best) { next } else { best })
    }
}

fn example(name: &str) -> String {
    std::fs::read_to_string(in_project(&format!("examples/policies/{name}.toml"))).unwrap()
}

/// Returns the node that each sandbox got, in the order of their names.
fn nodes(scenario: &str, score: &str) -> String {
    let desk =
        Desk::with(&[("s.toml", &format!("scheduler.policy.score = '{score}'\n{scenario}"))]);
    desk.json("run s.toml --record sandboxes --verify --out o");
    let mut rows = desk.rows("o/sandboxes.csv");
    rows.sort_by_key(|row| row["sandbox"].clone());
    Vec::from_iter(rows.iter().map(|row| &*row["node"])).join(" ")
}

#[test]
fn a_score_gives_the_same_run_as_the_same_policy_in_rust() {
    register::<Example>("example", "").unwrap();
    for scenario in ["together", "by-use"].map(example) {
        for view in ["seed=1", "scheduler.probe_interval=3s"] {
            let digest = |key: &str| simulate(&scenario, &[view, key]).digest().to_owned();
            assert_eq!(digest("scheduler.policy=example"), digest("seed=1"));
            assert_ne!(digest("scheduler.policy=example"), digest("scheduler.policy=least-loaded"));
        }
    }
    let scenario = example("together");
    for (score, built_in) in [
        ("{ score = '-load' }", "least-loaded"),
        ("{ score = '-load', sample = 2 }", "power-of-k"),
        ("{ score = '1' }", "first-fit"),
    ] {
        let digest =
            |it| simulate(&scenario, &[&format!("scheduler.policy={it}")]).digest().to_owned();
        assert_eq!(digest(score), digest(built_in));
    }
}

#[test]
fn a_group_that_stays_together_fetches_its_image_once() {
    // Each of the 48 groups fetches 2 GB on one node, or else on eight.
    expect(&example("together"), &[], &[("storage.fetched_bytes", 48.0 * 2e9)]);
    let apart = ["scheduler.policy.score=-members - load"];
    expect(&example("together"), &apart, &[("storage.fetched_bytes", 8.0 * 48.0 * 2e9)]);
}

#[test]
fn an_expression_is_read_as_arithmetic_is() {
    let scenario = "nodes.n = { count = 30, cores = 1 }\nworkloads.w.count = 1";
    for (expression, value) in [
        ("20 - 4 - 3 + 2", 15),
        ("2 + 24 / 4 / 3 * 5", 12),
        ("-2 * -3 - -1", 7),
        ("2 * min(3 + 4, max(1, 2) * 5) + pow(2, 3)", 22),
        ("max(min(9, 8), min(max(1, 2), 3)) - min(1, 2)", 7),
        ("(1 < 2 + 3) + (2 <= 1) + 4 * (3 >= 3) + 8 * (cpu == 1)", 13),
        ("sqrt(1.6e1) + ln(exp(2)) + .5 * 2", 7),
    ] {
        assert_eq!(
            nodes(scenario, &format!("-abs(index - ({expression}))")),
            format!("n-{value}"),
            "{expression}"
        );
    }
    let options = "scheduler.options = { max_load = -4, minimum = '50%', exponent = 3 }";
    let score = "-abs(index + max_load * minimum * exponent)";
    assert_eq!(nodes(&format!("{options}\n{scenario}"), score), "n-6");
    // The first node's score is no number, and the others' are equal.
    assert_eq!(nodes(scenario, "-index / index"), "n-1");
}

#[test]
fn a_score_can_tell_workloads_projects_layers_and_node_groups_apart() {
    let scenario = "nodes = { a.cores = 9, b.cores = 9 }\nprojects.p = {}\nlayers.l.size = '1B'
        workloads = { u = { count = 1, project = 'p' }, v = { count = 1, image = 'l' }, w.count = 1 }";
    for (test, placed) in [
        ("project = p", "b-0 a-0 a-0"),
        ("layer=l", "a-0 b-0 a-0"),
        ("workload == w", "a-0 a-0 b-0"),
    ] {
        assert_eq!(nodes(scenario, &format!("{{{test}}} * {{nodes = b}}")), placed);
    }
}

#[test]
fn cpu_use_rises_and_falls_by_a_factor_of_e_in_ten_seconds() {
    // The probe goes to the node that is within 0.1% of the expected use, which is the second one.
    let sees = |keys: &str, at: u32, cores: f64| {
        let scenario = format!(
            "nodes.n = {{ count = 2, cores = 2, cpu_overcommit = 9 }}\n{keys}
            workloads.probe = {{ count = 1, start = '{at}s' }}"
        );
        let score = format!("index * ({{workload = w}} + (abs(busy_cores / {cores} - 1) < 0.001))");
        assert!(nodes(&scenario, &score).starts_with("n-1"), "{keys} at {at}");
    };
    let (rise, fall) = (1.0 - (-1.0_f64).exp(), (-1.0_f64).exp());
    let one = "workloads.w = { count = 1, exec.cpu = '10s' }";
    sees(one, 10, rise);
    sees(one, 20, rise * fall);
    sees("workloads.w = { count = 1, start = '295s', exec.cpu = '10s' }", 315, rise * fall);
    sees("workloads.w = { count = 5, exec.cpu = '1min' }", 10, 2.0 * rise);
    sees("workloads.w = { count = 1, exec = { cpu = '5s', wait = '15s' } }", 10, 0.25 * rise);
    let paused = "workloads.w = { count = 1, exec.cpu = '1h' }
        events.e = { pause = 'w', at = '10s', for = '10s' }";
    sees(paused, 20, rise * fall);
    sees(paused, 30, rise + rise * fall * fall);
    // A stale view keeps what the first placement of its interval saw.
    let earlier = "workloads.x = { count = 1, start = '10s' }\nscheduler.probe_interval = '10s'";
    sees(&format!("{one}\n{earlier}"), 19, rise);
}

#[test]
fn a_member_that_has_ended_no_longer_draws_its_group() {
    let scenario = "nodes.n = { count = 2, cores = 9 }
        workloads.a = { count = 1, lifetime = '5s' }
        [workloads.w]\ncount = 3\ngroup = 3\narrivals.every = '8s'\nstart = '1s'\nlifetime =";
    assert_eq!(nodes(&format!("{scenario} '9s'"), "members - load"), "n-0 n-1 n-1 n-1");
    assert_eq!(nodes(&format!("{scenario} '7s'"), "members - load"), "n-0 n-1 n-0 n-0");
}

#[test]
fn a_bad_score_is_refused_at_its_line() {
    let deep = "(".repeat(490) + "load" + &")".repeat(490);
    let resolve = |score: &str| {
        let text =
            format!("nodes.n.cores = 1\nworkloads.w.count = 1\nscheduler.policy.score = '{score}'");
        Layers::from_text(&text).unwrap().resolve()
    };
    assert!(resolve(&deep).is_ok());
    for (score, why) in [
        ("laod", "did you mean `load`"),
        ("{project = p}", "unknown project `p`"),
        ("{projet = p}", "did you mean `project`"),
        (&deep.repeat(2), "limit of 1000"),
    ] {
        let error = resolve(score).unwrap_err().to_string();
        assert!(error.contains(why) && error.contains("scenario:3"), "{error}");
    }
    for score in [
        "",
        "load +",
        "(load",
        "load)",
        "2 load",
        "load ^ 2",
        "1,5",
        "min(1)",
        "min(1, 2, 3)",
        "é",
        "{",
    ] {
        assert!(resolve(score).is_err_and(|it| it.to_string().contains("scenario:3")), "{score}");
    }
}
