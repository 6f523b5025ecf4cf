//! A policy of one's own: through the library, and through the example's program.

use sandtable::policy::{Candidates, Node, Options, Policy, register};
use sandtable::{Error, Layers};

use crate::program::{Desk, SIM, in_project, number, simulate, skip};

/// Stays with its last node for as long as that fits, and keeps `spare` cores free on each.
#[derive(Clone)]
struct Sticky {
    last: usize,
    spare: f64,
}

impl Policy for Sticky {
    fn new(options: &mut Options<'_>) -> Result<Self, Error> {
        Ok(Self { last: 0, spare: options.number("spare")?.unwrap_or(0.0) })
    }

    fn choose<'a>(&mut self, candidates: &mut Candidates<'a>) -> Option<Node<'a>> {
        let (needs, own) = (candidates.cpu() + self.spare, candidates.workload());
        let suits = |node: &Node<'_>| node.group() == own && node.free_cpu() >= needs;
        let node =
            candidates.get(self.last).filter(suits).or_else(|| candidates.all().find(suits))?;
        self.last = node.index();
        Some(node)
    }
}

const SCENARIO: &str = "nodes.a.cores = 100\nnodes.w = { count = 2, cores = 4 }
    scheduler.policy = 'sticky'\nworkloads.w = { count = 12, lifetime = '1s' }";

fn with_sticky() {
    register::<Sticky>("sticky", "its last node").unwrap();
}

#[test]
fn a_policy_gets_its_options_and_may_make_a_sandbox_wait() {
    with_sticky();
    // Twelve sandboxes on the eight cores of `w`, or on the four that are not spare.
    assert_eq!(simulate(SCENARIO, &[]).figure("makespan_s"), Some(2.0));
    assert_eq!(simulate(SCENARIO, &["scheduler.options.spare=2"]).figure("makespan_s"), Some(3.0));
    assert_eq!(
        simulate(SCENARIO, &["scheduler.options.spare=9"]).figure("sandboxes.unfinished"),
        Some(12.0)
    );
}

#[test]
fn a_policy_that_insists_on_a_node_which_refused_cannot_loop() {
    with_sticky();
    let stale = simulate(SCENARIO, &["scheduler.probe_interval=10s", "scheduler.overlay=false"]);
    assert_eq!(
        [stale.figure("placement.refusals"), stale.figure("makespan_s")],
        [Some(2.0), Some(11.0)]
    );
}

#[test]
fn a_wrong_option_or_a_taken_name_is_refused() {
    with_sticky();
    let error = |line: &str| {
        Layers::from_text(&format!("{SCENARIO}\n{line}"))
            .unwrap()
            .resolve()
            .unwrap_err()
            .to_string()
    };
    assert!(error("scheduler.options.spar = 1").contains("did you mean `spare`"));
    assert!(error("scheduler.options.spare = 'x'").contains("scenario:5"));
    assert!(register::<Sticky>("best-fit", "").is_err());
}

/// `cargo test` builds the examples too, unless it is told to build one test only.
#[test]
fn the_example_is_sim_with_one_more_policy_in_both_worlds() {
    let program = std::path::Path::new(SIM)
        .with_file_name("examples")
        .join(format!("pack{}", std::env::consts::EXE_SUFFIX));
    if !program.is_file() {
        assert!(std::env::var_os("CI").is_none(), "{} is not built", program.display());
        return skip("the example policy", "the examples are not built");
    }
    assert!(include_str!("../../examples/pack/main.rs").lines().count() < 50);
    let desk = Desk::with(&[]);
    for name in ["scenario.toml", "baseline.json"] {
        std::fs::copy(in_project("examples/pack").join(name), desk.path(name)).unwrap();
    }
    let pack = |line: &str| {
        let output = std::process::Command::new(&program)
            .args(line.split(' '))
            .arg("--json")
            .current_dir(desk.path("."))
            .output()
            .unwrap();
        let json = serde_json::from_slice::<serde_json::Value>(&output.stdout);
        json.unwrap_or_else(|_| panic!("{line}: {}", String::from_utf8_lossy(&output.stderr)))
    };
    assert_eq!(pack("policies")["policies"][7]["name"], "pack");
    assert_eq!(pack("check scenario.toml --baseline baseline.json")["passed"], true);
    assert_eq!(
        pack("check scenario.toml --baseline baseline.json --set scheduler.options.up_to=100%")["passed"],
        false
    );
    let is_real = cfg!(all(target_os = "linux", target_arch = "x86_64"))
        && std::thread::available_parallelism().unwrap().get() > 1;
    // Each node holds 8, so packing to a half puts 4 on one and 2 on the other.
    let small = "--set nodes.metal.count=2 --set nodes.metal.cores=1 --set workloads.rollouts={count=6,lifetime='1s'}";
    for world in ["sim"].into_iter().chain(is_real.then_some("process")) {
        let run = pack(&format!("run scenario.toml {small} --on {world} --out {world}"));
        assert_eq!(number(&run, "/nodes/peak_sandboxes"), 4.0);
        assert_eq!(pack(&format!("explain {world} rollouts-5"))["node"], "metal-0");
    }
    assert!(desk.error("explain sim", 2).contains("unknown policy `pack`"));
}
