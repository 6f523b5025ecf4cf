//! A trace of one's own: piped, as a folder, converted, drawn and fitted.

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
    desk.json("trace fit agents --whole --out w.toml");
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
fn a_fit_gives_back_the_distributions_that_made_the_trace() {
    let scenario = "nodes.n.cores = 1000\n[workloads.w]\ncount = 1500\narrivals.poisson = '20/s'\n\
        cpu = { samples = [1, 1, 1, 4] }\nsteps = { uniform = [1, 5] }\nthink = { exp = '2s' }\n\
        exec.cpu = { p50 = '100ms', p99 = '2s' }";
    let desk = Desk::with(&[("s.toml", scenario)]);
    desk.json("run s.toml --record trace --out o");
    let fit = desk.json("trace fit o --out w.toml");
    for quantity in fit["workloads"]["w"]["quantities"].as_array().unwrap() {
        // Two samples of 1,500 from one distribution differ by more once in a hundred times.
        assert!(number(quantity, "/distance") < 0.06, "{quantity}");
        assert_near(number(quantity, "/mean/workload"), number(quantity, "/mean/trace"), 0.03);
    }
    assert!(desk.read("w.toml").contains("poisson"));
    let run = desk.json("run w.toml --set nodes.n.cores=1000 --set workloads.w.count=10000");
    assert_near(number(&run, "/makespan_s"), 10_000.0 / 20.0, 0.1);
    assert_near(number(&run, "/exec_s/count"), 3.0 * 10_000.0, 0.05);
    assert_near(number(&run, "/exec_s/p50"), 0.1, 0.1);
}

#[test]
fn a_fit_that_cannot_be_made_names_the_trace_and_no_line() {
    let desk = Desk::with(&[("vast.csv", "arrival_s,duration_s,cpu\n0,1,2000000000\n")]);
    let message = desk.error("trace fit vast.csv --out w.toml", 2);
    assert!(
        message.contains("the trace `vast`") && message.contains("a billion cores"),
        "{message}"
    );
    assert!(!message.contains('┌'), "{message}");
}

/// A list with these arrivals, and for each the cells `duration,cpu`.
fn list(arrivals: impl Iterator<Item = f64>, cells: impl Fn(u32) -> (f64, u32)) -> String {
    let row = |(at, n)| format!("{at},{},{}\n", cells(n).0, cells(n).1);
    format!("start,duration,cpu\n{}", arrivals.zip(0..).map(row).collect::<String>())
}

/// A number between 0 and 1 for each `n`. They cover that range evenly, in no order.
fn scattered(n: u32) -> f64 {
    (f64::from(n + 1) * 0.618_033_988_75).fract()
}

#[test]
fn a_fit_of_rounded_times_keeps_the_mean_gap_and_the_mean_life() {
    // Exponential, in whole seconds: gaps of 20 s and lives of 100 s on average.
    let draw = |mean: f64, n| (-mean * libm::log(1.0 - scattered(n))).round();
    let arrivals = (0..3_000).scan(0.0, |at, n| Some(std::mem::replace(at, *at + draw(20.0, n))));
    let desk = Desk::with(&[("t.csv", &list(arrivals, |n| (draw(100.0, n * 7), 1)))]);
    let fit = desk.json("trace fit t.csv --out w.toml");
    for (at, mean) in [(0, 20.0), (1, 100.0)] {
        let quantity = &fit["workloads"]["trace"]["quantities"][at];
        assert_near(number(quantity, "/mean/workload"), mean, 0.02);
        assert_near(number(quantity, "/p99/workload"), mean * libm::log(100.0), 0.03);
    }
    let run = desk.json("run w.toml --set nodes.n.cores=1000 --set workloads.trace.count=10000");
    assert_near(number(&run, "/makespan_s"), 10_000.0 * 20.0, 0.04);
}

#[test]
fn a_fit_keeps_bursts_and_busy_hours() {
    // 200 arrive within 20 s and then 200 more 100 s apart; or 200 come together every 10 minutes.
    let hour = |n| if n < 200 { f64::from(n) / 10.0 } else { f64::from(n - 199) * 100.0 };
    let bursts = |n: u32| f64::from(n / 200 * 600);
    let minute = |_| (60.0, 1);
    for trace in [list((0..400).map(hour), minute), list((0..1_000).map(bursts), minute)] {
        let desk = Desk::with(&[("t.csv", &trace)]);
        desk.json("trace fit t.csv --out w.toml");
        let run = desk.json("run w.toml --set nodes.n.cores=1000");
        assert_near(number(&run, "/sandboxes/peak_alive"), 200.0, 0.15);
    }
}

#[test]
fn a_fit_draws_whole_sandboxes_where_the_large_ones_live_longest() {
    let cells = |n| if scattered(n) < 0.1 { (100.0, 16) } else { (1.0, 1) };
    let desk = Desk::with(&[("t.csv", &list([0.0; 500].into_iter(), cells))]);
    assert_eq!(desk.json("trace fit t.csv --out w.toml")["workloads"]["trace"]["whole"], true);
    desk.json("run w.toml --set nodes.n.cores=1000 --record sandboxes --out o");
    let rows = desk.rows("o/sandboxes.csv");
    assert_eq!(rows.len(), 500);
    assert!(rows.iter().all(|row| (row["cpu"] == "16") == (row["duration_s"] == "100")));
}

#[test]
fn a_fit_that_differs_from_its_trace_fails_and_is_not_labelled_as_measured() {
    // Those that live long all come in a row, which no form of arrivals can say.
    let cells = |n| (if n < 100 { 100.0 } else { 1.0 }, 1);
    let desk = Desk::with(&[("t.csv", &list((0..500).map(f64::from), cells))]);
    assert!(desk.error("trace fit t.csv --out w.toml", 1).contains("differs from the trace in"));
    let text = desk.read("w.toml");
    assert!(
        text.lines().any(|it| it.starts_with("arrivals") && it.contains("# assumed")),
        "{text}"
    );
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
    let desk = Desk::with(&[("t.csv", &list([0.0, 0.0, 0.0, 600.0].into_iter(), |_| (1.0, 1)))]);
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
fn a_trace_that_outgrows_a_cap_on_memory_is_refused_and_the_rows_said_to_fit_do() {
    let rows = |count| format!("start,duration\n{}", "1,2\n".repeat(count));
    let steps = [r#"{"action": "ls", "execution_time": 1}"#; 100].join(",");
    let desk = Desk::with(&[
        ("t.csv", &rows(1_000_000)),
        ("t.jsonl", &"{\"start\":1,\"end\":2}\n".repeat(1_000_000)),
        ("t.traj", &format!("{{\"trajectory\": [{steps}]}}\n").repeat(10_000)),
        ("few.csv", &rows(1_000)),
    ]);
    let capped = |line: &str| {
        let mut shell = std::process::Command::new("sh");
        shell.args(["-c", &format!("ulimit -v 100000; exec \"$0\" {line}"), crate::program::SIM]);
        let output = shell.current_dir(desk.path(".")).output().unwrap();
        (output.status.code(), String::from_utf8(output.stderr).unwrap())
    };
    for line in [
        "replay t.csv",
        "trace import t.csv --out i.csv",
        "trace stats t.jsonl",
        "trace stats t.traj",
        "replay few.csv --copies 10000",
    ] {
        let (status, message) = capped(line);
        assert!(status == Some(2) && message.contains("memory that is left"), "{line}: {message}");
    }
    for command in ["trace stats t.csv --json", "trace fit t.csv --out w.toml"] {
        std::fs::write(desk.path("t.csv"), rows(1_000_000)).unwrap();
        let message = capped(command).1;
        let count = message.split("about ").nth(1).unwrap().split(' ').next().unwrap();
        std::fs::write(desk.path("t.csv"), rows(count.replace(',', "").parse().unwrap())).unwrap();
        assert_eq!(capped(command).0, Some(0), "{command}: {message}");
    }
}

/// The samples are never written again. Both are of `tests/cases/traces/agents`.
#[test]
fn an_import_and_a_fit_of_format_1_still_open() {
    let desk = with_agents();
    for name in ["import-1.csv", "fit-1.toml"] {
        std::fs::copy(in_project("tests/samples/traces").join(name), desk.path(name)).unwrap();
    }
    assert_eq!(desk.json("replay import-1.csv"), desk.json("replay agents"));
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
