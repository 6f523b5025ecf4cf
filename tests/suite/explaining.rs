//! `sim explain`, and the export for Perfetto.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::program::{Desk, number};

/// Two replicas see the empty cluster until 10 s. The first fills `n-0`; the second is refused there
/// and fills `n-1`. The third sandbox finds no room until the view at 10 s.
const STALE: &str = "
    nodes.n = { count = 2, cores = 1 }
    nodes.other = { cores = 1, backends = [] }
    scheduler = { policy = 'first-fit', replicas = 2, probe_interval = '10s' }
    backends.vm = { create = { cpu = '1s', wait = '500ms' }, stop.wait = '250ms' }
    workloads.w = { count = 3, arrivals.every = '1s', think = '1s', exec.cpu = '2s' }";

fn verdicts(placement: &Value) -> Vec<(&str, f64, f64)> {
    let nodes = placement["nodes"].as_array().unwrap().iter();
    nodes
        .map(|node| {
            (
                node["verdict"].as_str().unwrap(),
                number(node, "/believed/load"),
                number(node, "/true/load"),
            )
        })
        .collect()
}

#[test]
fn a_story_has_each_nodes_verdict_with_belief_beside_truth() {
    let desk = Desk::with(&[("s.toml", STALE)]);
    desk.json("run s.toml --out o");
    let story = desk.json("explain o w-1");
    let [first, second] = [0, 1].map(|at| verdicts(&story["placements"][at]));
    assert_eq!(
        first,
        [("refused", 0.0, 1.0), ("passed_over", 0.0, 0.0), ("other_backend", 0.0, 0.0)]
    );
    assert_eq!(second[..2], [("refused_earlier", 0.0, 1.0), ("admitted", 0.0, 0.0)]);
    assert_eq!(number(&story, "/placements/0/view_age_s"), 1.0);

    let slowest = desk.json("explain o");
    assert_eq!((&slowest["sandbox"], &slowest["time_to_ready_s"]), (&json!("w-2"), &json!(9.5)));
    let spent = json!({ "queue": 8.0, "start_slot": 0.0, "create": 1.5, "idle": 1.0, "commands": 2.0, "paused": 0.0, "fork": 0.0, "stop": 0.25 });
    assert_eq!(slowest["spent_s"], spent);
    let text = String::from_utf8(desk.output("explain o").stdout).unwrap();
    assert!(
        text.contains("chosen, but it refused") && text.contains("no CPU left to reserve"),
        "{text}"
    );
}

#[test]
fn the_nodes_that_were_drawn_are_told_from_those_that_were_not() {
    let scenario = "nodes.n = { count = 10, cores = 1, cpu_overcommit = 9 }\nscheduler.k = 3
        workloads.w = { count = 11, exec.cpu = '1s' }";
    let desk = Desk::with(&[("s.toml", scenario)]);
    desk.json("run s.toml --out o");
    let story = desk.json("explain o --slowest command");
    let count =
        |verdict| verdicts(&story["placements"][0]).iter().filter(|node| node.0 == verdict).count();
    assert_eq!(["admitted", "passed_over", "not_drawn"].map(count), [1, 2, 7]);
    // Eleven on ten nodes: some must share a core.
    assert!(number(&story, "/spent_s/commands") >= 2.0);
}

#[test]
fn a_policy_weighs_no_node_of_the_cloud() {
    // The first fills the own node, so the second spills.
    let scenario = "nodes = { own.cores = 1, rented = { count = 3, cores = 1 } }
        cloud = { nodes = 'rented', above = '100%' }
        workloads.w = { count = 2, lifetime = '1m', cloud = true }";
    let desk = Desk::with(&[("s.toml", scenario)]);
    desk.json("run s.toml --out o");
    assert_eq!(verdicts(&desk.json("explain o w-0")["placements"][0]), [("admitted", 0.0, 0.0)]);
    assert_eq!(verdicts(&desk.json("explain o w-1")["placements"][0]), [("no_cpu", 1.0, 1.0)]);
    let text = String::from_utf8(desk.output("explain o w-1").stdout).unwrap();
    assert!(text.contains("0 in the view, 0 in truth") && text.contains("rented-0 in the cloud"));
}

#[test]
fn a_node_that_crashed_unseen_does_not_refuse_but_says_nothing() {
    let scenario =
        "nodes.n = { count = 2, cores = 1 }\nworkloads.w = { count = 1, start = '700ms' }
        scheduler = { policy = 'first-fit', probe_interval = '1s' }
        events.e = { crash = 'n-0', at = '500ms' }";
    let desk = Desk::with(&[("s.toml", scenario)]);
    desk.json("run s.toml --out o");
    let story = desk.json("explain o");
    let verdicts = [0, 1].map(|at| &story["placements"][at]["nodes"][0]["verdict"]);
    assert_eq!(verdicts, ["unanswered", "lost"]);
}

#[test]
fn an_unknown_sandbox_or_a_folder_that_was_edited_gets_no_story() {
    let desk = Desk::with(&[("s.toml", STALE)]);
    desk.json("run s.toml --out o");
    for name in ["w-3", "x-0", "w"] {
        assert!(desk.error(&format!("explain o {name}"), 2).contains("w has 3"));
    }
    std::fs::write(desk.path("o/scenario.toml"), desk.read("o/scenario.toml").replace("10s", "5s"))
        .unwrap();
    assert!(desk.error("explain o w-0", 2).contains("no longer gives"));
}

#[test]
fn stored_runs_and_named_sandboxes_can_be_explained() {
    let desk = Desk::with(&[("t.csv", "sandbox,arrival_s,duration_s\nalpha,0,5\nbeta,1,7\n")]);
    desk.json("replay t.csv --out o");
    assert_eq!(number(&desk.json("explain o beta"), "/ended_s"), 8.0);
    for sample in ["folder-1", "real-1"] {
        desk.bring(&format!("tests/samples/{sample}"), sample);
        let stored: Value =
            serde_json::from_str(&desk.read(&format!("{sample}/summary.json"))).unwrap();
        assert_eq!(
            desk.json(&format!("explain {sample}"))["time_to_ready_s"],
            stored["time_to_ready_s"]["max"]
        );
    }
}

#[test]
fn perfettos_slices_nest_and_add_up_to_the_run() {
    let desk = Desk::with(&[("s.toml", STALE)]);
    assert_eq!(
        desk.json("run s.toml --record perfetto --out o"),
        desk.json("run s.toml --out plain")
    );
    let trace: Value = serde_json::from_str(&desk.read("o/perfetto.json")).unwrap();
    let (mut open, mut seconds) = (BTreeMap::new(), BTreeMap::new());
    for event in trace["traceEvents"].as_array().unwrap() {
        let track = (event["pid"].as_u64(), event["tid"].as_u64());
        match event["ph"].as_str().unwrap() {
            "B" => assert_eq!(open.insert(track, number(event, "/ts")), None),
            "X" => {
                let reached = open.insert(track, number(event, "/ts") + number(event, "/dur"));
                assert!(reached.unwrap() <= number(event, "/ts"));
                *seconds.entry(event["name"].as_str().unwrap()).or_insert(0.0) +=
                    number(event, "/dur") / 1e6;
            }
            "E" => assert!(open.remove(&track).unwrap() <= number(event, "/ts")),
            _ => {}
        }
    }
    assert!(open.is_empty());
    assert_eq!(seconds, BTreeMap::from([("create", 4.5), ("exec", 6.0), ("stop", 0.75)]));
}

#[test]
fn a_command_follows_the_pause_that_it_ends_and_holds_one_that_interrupts_it() {
    // It is paused from 2 s, asked at 10 s and resumed at 11 s. Its 4 s of work stand still for 5 s.
    let scenario = "nodes.n.cores = 1\nbackends.b.resume.wait = '1s'
        workloads.w = { count = 1, think = '10s', exec.cpu = '4s', pause_idle.after = '2s' }
        events.e = { pause = 'w', at = '12s', for = '4s' }";
    let desk = Desk::with(&[("s.toml", scenario)]);
    desk.json("run s.toml --record perfetto --out o");
    let trace: Value = serde_json::from_str(&desk.read("o/perfetto.json")).unwrap();
    let slices = trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X");
    let slices = slices.map(|slice| {
        let [start, length] = ["/ts", "/dur"].map(|key| number(slice, key) / 1e6);
        (slice["name"].as_str().unwrap(), start, start + length)
    });
    assert_eq!(
        slices.collect::<Vec<_>>(),
        [("paused", 2.0, 11.0), ("paused", 12.0, 17.0), ("exec", 11.0, 20.0)]
    );
}
