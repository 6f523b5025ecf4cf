//! A trace of one's own: piped, as a folder, converted and drawn.

use std::io::Write;
use std::process::Stdio;

use serde_json::Value;

use crate::program::{Desk, assert_near, in_project, number};

const LIST: &str = "id;at;took\nx;5;2,5\ny;6;3\n";
const MAPPED: &str = "--columns arrival=at,duration=took";

fn with_agents() -> Desk {
    let desk = Desk::with(&[]);
    desk.bring("tests/cases/traces/agents", "agents");
    desk
}

#[test]
fn a_replay_of_a_pipe_or_of_a_folder_leaves_a_folder_that_stands_on_its_own() {
    let desk = with_agents();
    let mut command = desk.command(&format!("replay - {MAPPED} --speed 2 --json --out piped"));
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(LIST.as_bytes()).unwrap();
    let piped: Value = serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(piped["makespan_s"], 0.5 + 3.0);
    assert_eq!(desk.json("run piped/scenario.toml --out again"), piped);

    // Its own results, even within the folder, are no part of the trace.
    let first = desk.json("replay agents --record trace --out agents/out");
    assert_eq!(desk.json("replay agents --out kept"), first);
    std::fs::remove_dir_all(desk.path("agents")).unwrap();
    assert_eq!(desk.json("run kept/scenario.toml --out again"), first);
}

#[test]
fn the_files_of_a_folder_are_one_table_and_what_is_passed_over_is_named() {
    let desk = Desk::with(&[
        ("t/1.csv", "sandbox,op,start,end\na,create,0,1\n"),
        ("t/later/2.csv", "end;start;op;sandbox\n5;3;exec;a\n"),
        ("t/nodes.csv", "node,cores\nn,4\n"),
    ]);
    assert_eq!(desk.json("trace stats t")["sandbox_seconds"], 5.0);
    assert!(desk.error("trace stats t --json", 0).contains("nodes.csv"));
    for _ in 0..2 {
        assert_eq!(desk.json("trace import t --out t/all.csv")["commands"], 1);
    }
    std::fs::remove_file(desk.path("t/all.csv")).unwrap();
    for (text, says) in [
        ("sandbox,op,start,end\na,create,2,3\n", "already created on line 2 of"),
        ("sandbox,op,start,end\nb,exec,2026-01-01,2026-01-02\n", "unknown start"),
        ("start,end\n1,2\n", "one kind of table"),
        ("{\"trajectory\": [{\"action\": ", "cut off"),
    ] {
        std::fs::write(desk.path("t/3.csv"), text).unwrap();
        let message = desk.error("trace stats t", 2);
        assert!(message.contains(says) && message.contains("3.csv"), "{message}");
    }
}

#[test]
fn a_trace_in_which_nothing_ran_is_described_with_none_alive() {
    let desk = Desk::with(&[("t.csv", "sandbox,op,start,end,outcome\na,create,0,,not_run\n")]);
    let text = String::from_utf8(desk.output("trace stats t.csv").stdout).unwrap();
    assert!(text.contains("1, lasting 0 s") && text.contains("0 alive"), "{text}");
}

#[test]
fn an_import_replays_as_its_source_does_and_replaces_only_an_earlier_import() {
    let desk = with_agents();
    for out in ["t.csv", "t.csv", "t.csv.gz", "t.csv.gz"] {
        desk.json(&format!("trace import agents --out {out}"));
        assert_eq!(desk.json(&format!("replay {out}")), desk.json("replay agents"));
    }
    assert_eq!(desk.output("trace import agents --out -").stdout, desk.read("t.csv").as_bytes());
    desk.json("replay t.csv --record trace --out run");
    let before = desk.list(".");
    for (line, says) in [
        ("t.csv --out t.csv", "the trace itself"),
        ("t.csv --out agents/atif.json", "did not write"),
        ("t.csv --out run/trace.csv", "belongs to a run"),
        ("run/timeline.csv --out new.csv", "--columns"),
    ] {
        assert!(desk.error(&format!("trace import {line}"), 2).contains(says), "{line}");
    }
    assert_eq!(desk.list("."), before);
}

#[test]
fn names_stay_text_in_every_file_that_comes_of_a_trace() {
    let names = ["<script>alert(1)</script>", "=1+1", "../../up", "a\"b'c\n[nodes.x]"];
    let row = |name| serde_json::json!({ "sandbox": name, "workload": name, "start": 0, "end": 1 });
    let desk =
        Desk::with(&[("in/=..a'b.jsonl", &names.map(|name| row(name).to_string()).join("\n"))]);
    let file = "in/=..a'b.jsonl";
    desk.error(&format!("trace stats {file}"), 0);
    let summary = desk.json(&format!("replay {file} --record sandboxes,trace"));
    desk.json(&format!("trace import {file} --out t.csv"));
    desk.json(&format!("trace fit {file} --whole --out w.toml"));
    assert_eq!(desk.list("."), ["in", "reports", "t.csv", "w.toml", "w.trace.csv"]);
    assert_eq!(desk.list("reports"), ["=..ab", "=..ab-trace"]);
    for report in ["=..ab", "=..ab-trace"].map(|it| desk.read(&format!("reports/{it}/report.html")))
    {
        assert!(!report.contains("<script") && report.contains("alert(1)"));
    }
    let tables = ["sandboxes", "trace", "replayed-1"].map(|it| format!("reports/=..ab/{it}.csv"));
    for table in tables.iter().map(String::as_str).chain(["t.csv"]) {
        let cells: Vec<_> =
            desk.rows(table).into_iter().flat_map(|row| row.into_values()).collect();
        assert!(cells.contains(&"'=1+1".into()) && !cells.iter().any(|cell| cell.starts_with('=')));
    }
    for again in ["replay t.csv", "run w.toml", "run reports/=..ab/scenario.toml --out again"] {
        let again = desk.json(again);
        assert_eq!(again["workloads"], summary["workloads"]);
        assert!(names.iter().all(|name| again["workloads"][name]["makespan_s"] == 1.0));
    }
}

#[test]
fn a_drawn_sandbox_has_the_whole_sequence_of_one_that_was_recorded() {
    let desk = with_agents();
    desk.json("trace fit agents --whole --cpu-share 0% --out w.toml");
    desk.json("run w.toml --set workloads.trace.count=60 --record trace --out o");
    let mut waits = std::collections::BTreeMap::<_, Vec<_>>::new();
    for row in desk.rows("o/trace.csv").iter().filter(|row| row["op"] == "exec") {
        waits.entry(row["sandbox"].clone()).or_default().push(row["wait_s"].clone());
    }
    let kinds: std::collections::BTreeSet<_> = waits.values().map(|it| it.join(" ")).collect();
    assert_eq!(waits.len(), 60);
    assert_eq!(Vec::from_iter(kinds), ["0.25 6 0.5", "1.5 0.25", "1.5 3 3"]);
}

#[test]
fn drawn_sandboxes_may_be_given_cpu_work_and_may_fork() {
    let desk = with_agents();
    desk.json("trace fit agents/swe-agent.traj --whole --out w.toml");
    let sets = ["count=10", "draw_from.cpu_share=40%", "fork.after=1", "fork.children=2"];
    let sets = sets.map(|set| format!("--set workloads.trace.{set}")).join(" ");
    let run = desk.json(&format!("run w.toml --set nodes.n.cores=64 {sets}"));
    // Each takes 0.25 s, and then with both its children 6 s and 0.5 s.
    assert_eq!(run["sandboxes"]["completed"], 30);
    assert_near(number(&run, "/cpu/core_seconds"), 10.0 * 0.4 * (0.25 + 3.0 * 6.5), 1e-6);
}

#[test]
fn what_drawn_commands_write_is_not_said_to_do_nothing() {
    let desk = Desk::with(&[
        ("t.csv", "sandbox,op,start,end\na,exec,0,1\n"),
        ("s.toml", "workloads.w = { count = 3, draw_from = 't.csv', writes = '1MB' }"),
    ]);
    assert_eq!(desk.json("run s.toml")["storage"]["written_bytes"], 3_000_000);
    assert!(!desk.error("run s.toml", 0).contains("does nothing"));
}

#[test]
fn a_fit_or_an_import_replaces_no_file_that_has_been_edited() {
    let desk = Desk::with(&[("t.csv", "start,end\n0,1\n2,5\n")]);
    assert!(desk.error("trace fit t.csv --out t.csv", 2).contains("did not write"));
    for (command, file) in [
        ("fit t.csv --out a.toml", "a.toml"),
        ("fit t.csv --whole --out b.toml", "b.trace.csv"),
        ("import t.csv --out c.csv", "c.csv"),
    ] {
        (0..2).for_each(|_| _ = desk.json(&format!("trace {command}")));
        let edited = desk.read(file).replacen('3', "4", 1);
        std::fs::write(desk.path(file), &edited).unwrap();
        assert!(desk.error(&format!("trace {command}"), 2).contains(file));
        assert_eq!(desk.read(file), edited);
    }
}

#[test]
fn copies_make_a_burst_larger_and_speed_does_not() {
    let desk = Desk::with(&[("t.csv", "start,duration\n0,1\n0,1\n0,1\n600,1\n")]);
    let peak = |flag| desk.json(&format!("replay t.csv {flag}"))["sandboxes"]["peak_alive"].clone();
    // The copies of the burst's last sandbox are spread over the gap after it.
    assert_eq!([peak("--speed 3"), peak("--copies 3")], [3, 3 + 3 + 1]);
}

#[test]
fn a_replay_of_too_many_workloads_is_refused_with_a_remedy_that_works() {
    let rows: String = (0..5_001).map(|n| format!("w{n},0,1\n")).collect();
    let desk = Desk::with(&[("t.csv", &format!("workload,start,end\n{rows}"))]);
    let message = desk.error("replay t.csv", 2);
    assert!(message.contains("limit of 5,000") && message.contains("--columns workload="));
    assert_eq!(desk.json("replay t.csv --columns workload=")["sandboxes"]["completed"], 5_001);
}

#[cfg(target_os = "linux")]
#[test]
fn a_trace_that_is_unsorted_and_larger_than_memory_is_read_and_replayed() {
    const ROWS: u64 = 300_000;
    // The rows hold 90 MB of names and commands. Two sandboxes are alive at a time.
    let row = |n: u64| format!("{:0>150},exec,{},2,0,{n:0>150}\n", n / 2, n / 2 * 2 + n % 2 * 2);
    let rows: String = (0..ROWS).map(|n| row(n * 7_919 % ROWS)).collect();
    let desk =
        Desk::with(&[("t.csv", &format!("sandbox,op,start,duration,cpu_s,command\n{rows}"))]);
    let capped = |line: &str| {
        let mut shell = std::process::Command::new("sh");
        shell.args([
            "-c",
            &format!("ulimit -d 60000; exec \"$0\" {line} --json"),
            crate::program::SIM,
        ]);
        let output = shell.current_dir(desk.path(".")).output().unwrap();
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        serde_json::from_slice::<Value>(&output.stdout).unwrap()
    };
    let stats = capped("trace import t.csv --out i.csv");
    assert_eq!(
        [&stats["sandboxes"], &stats["commands"], &stats["peak_alive"]],
        [ROWS / 2, ROWS, 2]
    );
    let run = capped("replay i.csv");
    assert_eq!([&run["exec_s"]["count"], &run["sandboxes"]["peak_alive"]], [ROWS, 2]);
    assert_eq!(run["makespan_s"], (ROWS + 2) as f64);
}

/// The samples are never written again. Both are of `tests/cases/traces/agents`.
#[test]
fn an_import_and_a_fit_of_format_1_still_open() {
    let desk = with_agents();
    for name in ["import-1.csv", "fit-1.toml"] {
        std::fs::copy(in_project("tests/samples/traces").join(name), desk.path(name)).unwrap();
    }
    let stored = desk.json("replay import-1.csv");
    // That import gave its commands no CPU work, and SWE-agent's run no time between them.
    assert_eq!(stored["digest"], desk.json("replay agents --cpu-share 0% --think 0s")["digest"]);
    assert_eq!(desk.json("run fit-1.toml --set nodes.n.cores=4")["sandboxes"]["completed"], 3);
    desk.json("trace import agents --out import-1.csv");
    desk.json("trace fit agents --out fit-1.toml");
}

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[test]
fn no_command_drawn_from_a_trace_runs_in_a_plain_process() {
    let header = "sandbox,op,start,end,wait_s,outcome,command\na,create,0,0,,,\n";
    let scenario =
        |file| format!("nodes.n.cores = 1\nworkloads.w = {{ draw_from = '{file}', count = 2 }}");
    let desk = Desk::with(&[
        ("timed.toml", &scenario("timed.csv")),
        ("untold.toml", &scenario("untold.csv")),
    ]);
    let command = format!("touch {}", desk.path("ran").display());
    for (name, cells) in [("timed.csv", "0,1,0.001,"), ("untold.csv", ",,,not_run")] {
        std::fs::write(desk.path(name), format!("{header}a,exec,{cells},{command}\n")).unwrap();
    }
    assert!(desk.error("run untold.toml --on process", 2).contains("isolates nothing"));
    assert_eq!(desk.json("run timed.toml --on process")["exec_s"]["count"], 2);
    assert!(!desk.path("ran").exists());
}
