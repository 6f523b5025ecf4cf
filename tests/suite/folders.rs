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

/// Appends a line to a file, and returns what the file then holds.
fn edit(desk: &Desk, name: &str) -> String {
    let text = desk.read(name) + "# mine\n";
    std::fs::write(desk.path(name), &text).unwrap();
    text
}

#[test]
fn no_command_replaces_a_file_that_was_edited_since_it_was_written() {
    let goal = format!("goals.makespan_s = '<= 1m'\n{SCENARIO}");
    let desk = Desk::with(&[("s.toml", &goal), ("t.csv", "arrival_s,duration_s\n0,1\n1,1\n2,1\n")]);
    let lines = [
        "run s.toml --record sandboxes,trace,perfetto --out OUT",
        "replay t.csv --out OUT",
        "plan s.toml --least nodes.n.cores --no-sensitivity --out OUT",
        "sweep s.toml --vary nodes.n.count=2 --seeds 2 --out OUT",
        "check s.toml --seeds 2 --save OUT/baseline.json --junit OUT/junit.xml --out OUT",
        "trace stats t.csv --out OUT",
        "trace import t.csv --out OUT/imported.csv",
        "trace fit t.csv --out OUT/fit.toml",
    ];
    for (number, line) in lines.into_iter().enumerate() {
        let out = format!("o{number}");
        let line = line.replace("OUT", &out);
        desk.error(&line, 0);
        let files = desk.files(&out);
        assert!(!files.is_empty(), "{line}");
        for (name, original) in &files {
            let name = format!("{out}/{name}");
            let edited = edit(&desk, &name);
            let message = desk.error(&line, 2);
            assert!(message.contains(&name) && message.contains("has changed"), "{message}");
            assert_eq!(desk.read(&name), edited);
            std::fs::write(desk.path(&name), original).unwrap();
        }
        desk.error(&line, 0);
        assert_eq!(desk.list(&out).len(), files.len(), "{line} made a backup");
    }
}

#[test]
fn two_runs_of_one_scenario_write_the_same_bytes() {
    let desk = Desk::with(&[("s.toml", SCENARIO)]);
    for line in ["--seed 2 --record trace --out a", "--out a", "--out b"] {
        desk.json(&format!("run s.toml {line}"));
    }
    assert_eq!(desk.files("a"), desk.files("b"));
    assert_eq!(desk.read("a/.sandtable-checksums"), desk.read("b/.sandtable-checksums"));
}

#[test]
fn later_runs_remove_neither_an_edited_record_nor_a_copy_that_the_user_brought() {
    let desk = Desk::with(&[("s.toml", SCENARIO)]);
    desk.json("run s.toml --record sandboxes --out o");
    desk.json("run s.toml --record trace --out other");
    let edited = edit(&desk, "o/sandboxes.csv");
    std::fs::copy(desk.path("other/trace.csv"), desk.path("o/trace.csv")).unwrap();
    for _ in 0..2 {
        desk.json("run s.toml --out o");
        assert_eq!(desk.read("o/sandboxes.csv"), edited);
        assert_eq!(desk.read("o/trace.csv"), desk.read("other/trace.csv"));
    }
}

#[test]
fn an_edited_scenario_runs_in_its_own_folder_and_stays_protected() {
    let desk = Desk::with(&[("s.toml", SCENARIO)]);
    desk.json("run s.toml --out o");
    let edited = desk.read("o/scenario.toml").replace("count = 4", "count = 6");
    std::fs::write(desk.path("o/scenario.toml"), &edited).unwrap();
    assert_eq!(desk.json("run o/scenario.toml --out o")["sandboxes"]["requested"], 6);
    assert!(desk.error("run s.toml --out o", 2).contains("has changed"));
    assert_eq!(desk.read("o/scenario.toml"), edited);
}

#[test]
fn a_folder_without_checksums_is_reused_and_its_files_are_backed_up_once() {
    let desk = Desk::with(&[("s.toml", SCENARIO)]);
    desk.bring("tests/samples/folder-1", "o");
    edit(&desk, "o/scenario.toml");
    let before = desk.files("o");
    assert!(desk.error("run s.toml --out o", 0).contains(".sandtable-backups"));
    desk.json("run s.toml --seed 2 --out o");
    assert_eq!(desk.list("o/.sandtable-backups"), ["1"]);
    assert_eq!(desk.files("o/.sandtable-backups/1"), before);
    assert_eq!(desk.list("o")[1..], ALWAYS);
}

#[test]
fn a_baseline_carries_its_checksum_to_another_folder_and_through_new_line_ends() {
    let desk = Desk::with(&[("s.toml", SCENARIO), ("b/notes.txt", "mine")]);
    desk.error("check s.toml --seeds 2 --save a/base.json", 0);
    let saved = desk.read("a/base.json");
    std::fs::write(desk.path("b/base.json"), saved.replace('\n', "\r\n")).unwrap();
    desk.error("check s.toml --seeds 3 --save b/base.json", 0);
    assert_eq!(desk.list("b"), ["base.json", "notes.txt"]);
    std::fs::write(desk.path("b/base.json"), saved.replace("20.0", "21.0")).unwrap();
    assert!(desk.error("check s.toml --seeds 2 --save b/base.json", 2).contains("has changed"));
}
