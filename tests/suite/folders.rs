//! Result folders: whole or not at all, and never at the cost of a user's file.

use crate::program::Desk;

const SCENARIO: &str = "nodes.n.cores = 2\n[workloads.w]\ncount = 4\nlifetime = '10s'\n";
const ALWAYS: [&str; 4] = ["report.html", "scenario.toml", "summary.json", "timeline.csv"];

#[test]
fn the_default_folder_is_named_after_the_scenario_and_its_changes() {
    let desk = Desk::with(&[("in/burst.toml", SCENARIO), ("fast.toml", "nodes.n.speed = 2")]);
    let printed = desk.json("run in/burst.toml");
    desk.json("run in/burst.toml --with fast.toml --set nodes.n.cores=4");
    assert_eq!(desk.list("reports"), ["burst", "burst+fast+nodes.n.cores=4"]);
    assert_eq!(desk.list("reports/burst"), ALWAYS);
    assert_eq!(
        desk.read("reports/burst/summary.json").parse::<serde_json::Value>().unwrap(),
        printed
    );
}

#[test]
fn the_timeline_adds_up_to_the_run() {
    let desk = Desk::with(&[("s.toml", SCENARIO)]);
    desk.json("run s.toml --out o");
    let rows = desk.rows("o/timeline.csv");
    let number = |row: &crate::program::Row, column: &str| row[column].parse::<f64>().unwrap();
    let integral =
        |column| rows.iter().map(|row| number(row, column) * number(row, "length_s")).sum::<f64>();
    // Two run at a time for 20 s, and two wait for the first 10.
    for (column, expected) in
        [("ready", 40.0), ("queued", 20.0), ("reserved_cores", 40.0), ("running", 0.0)]
    {
        assert!((integral(column) - expected).abs() < 1e-6, "{column}");
    }
    assert_eq!(rows.iter().map(|row| number(row, "creates")).sum::<f64>(), 4.0);
}

#[test]
fn a_second_run_drops_the_first_ones_records_and_keeps_the_users_files() {
    let desk = Desk::with(&[
        ("s.toml", SCENARIO),
        ("o/notes.txt", "mine"),
        ("o/sandboxes.csv", "mine too"),
    ]);
    desk.json("run s.toml --record trace --out o");
    desk.json("run s.toml --out o");
    assert_eq!(
        desk.list("o"),
        [
            "notes.txt",
            "report.html",
            "sandboxes.csv",
            "scenario.toml",
            "summary.json",
            "timeline.csv"
        ]
    );
    assert!(desk.error("run s.toml --record sandboxes --out o", 2).contains("did not write"));
    assert_eq!(desk.read("o/sandboxes.csv"), "mine too");
}

#[test]
fn results_never_replace_what_the_run_reads() {
    let desk = Desk::with(&[("scenario.toml", SCENARIO)]);
    assert!(desk.error("run scenario.toml --out .", 2).contains("scenario.toml"));
    assert_eq!(
        (desk.list("."), desk.read("scenario.toml")),
        (vec!["scenario.toml".into()], SCENARIO.into())
    );
    desk.json("run scenario.toml --record trace --out o");
    assert!(desk.error("replay o --out o", 2).contains("which this run reads"));
    assert!(desk.error("run o/scenario.toml --seed 2 --out o", 2).contains("which this run reads"));
    desk.json("run o/scenario.toml --out o");
}

#[test]
fn a_run_that_fails_leaves_the_earlier_results_and_no_new_folder() {
    let desk = Desk::with(&[("s.toml", SCENARIO)]);
    desk.json("run s.toml --out o");
    let before = desk.read("o/summary.json");
    for out in ["o", "new/deep"] {
        desk.error(
            &format!("run s.toml --set workloads.w.lifetime=30000d --record trace --out {out}"),
            2,
        );
    }
    assert_eq!(
        (desk.list("."), desk.list("o")),
        (vec!["o".into(), "s.toml".into()], ALWAYS.map(String::from).into())
    );
    assert_eq!(desk.read("o/summary.json"), before);
}

#[test]
fn a_folder_that_cannot_be_made_is_the_machines_fault() {
    let desk = Desk::with(&[("s.toml", SCENARIO)]);
    assert!(desk.error("run s.toml --out s.toml/results", 3).contains("cannot write"));
}

#[test]
fn init_writes_a_scenario_that_runs_and_never_overwrites() {
    let desk = Desk::with(&[]);
    assert!(desk.output("init").status.success());
    assert_eq!(desk.json("run scenario.toml")["goals_met"], true);
    assert!(desk.error("init", 2).contains("already exists"));
}

#[cfg(unix)]
#[test]
fn a_signal_leaves_no_half_written_file() {
    let endless = "duration = '3650d'\nnodes.n.cores = 2\nworkloads.w.arrivals.every = '1ms'\n";
    let desk = Desk::with(&[("s.toml", SCENARIO), ("endless.toml", endless)]);
    desk.json("run s.toml --out o");
    let before = desk.read("o/summary.json");
    for signal in ["-INT", "-TERM", "-KILL"] {
        let mut command = desk.command("run endless.toml --record trace --out o");
        let mut child = command.stderr(std::process::Stdio::null()).spawn().unwrap();
        while !desk
            .path("o/.sandtable-partial/trace.csv")
            .metadata()
            .is_ok_and(|file| file.len() > 0)
        {
            assert!(child.try_wait().unwrap().is_none());
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        std::process::Command::new("sh")
            .args(["-c", &format!("kill {signal} {}", child.id())])
            .status()
            .unwrap();
        let status = child.wait().unwrap();
        assert_eq!(desk.read("o/summary.json"), before);
        if signal == "-KILL" {
            desk.json("run s.toml --out o");
        } else {
            assert_eq!(status.code(), Some(130));
        }
        assert_eq!(desk.list("o"), ALWAYS, "{signal}");
    }
}

#[test]
fn the_copy_of_a_trace_is_not_replaced_while_it_is_read() {
    let list = "arrival_s,duration_s\n0,1\n";
    let both = "workloads = { a.trace = 'u.csv', b.trace = 'o/replayed-1.csv' }";
    let desk = Desk::with(&[("t.csv", list), ("u.csv", list), ("both.toml", both)]);
    desk.json("replay t.csv --out o");
    assert!(desk.error("run both.toml --out o", 2).contains("which this run reads"));
}
