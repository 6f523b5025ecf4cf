//! Questions that are asked of a trace with no fit in between, and what is assumed where it is silent.

use serde_json::{Value, json};

use crate::program::{Desk, assert_near, number};

/// Ten sandboxes of project `a` come at once. An hour later, four of `a` and two of `b` do.
fn with_a_trace() -> Desk {
    let rows =
        [("0,60,a\n", 10), ("3600,60,a\n", 4), ("3600,60,b\n", 2)].map(|(row, n)| row.repeat(n));
    let cluster = "nodes.n.cores = 1\nworkloads.other = { count = 99, lifetime = '1h' }\n\
        goals.time_to_ready_s.max = '<= 1s'";
    Desk::with(&[
        ("t.csv", &format!("start_s,duration_s,project\n{}", rows.concat())),
        ("c.toml", cluster),
    ])
}

#[test]
fn a_window_a_project_and_copies_mean_the_same_in_a_replay_a_plan_and_a_sweep() {
    let desk = with_a_trace();
    // The copies of the last sandbox of the first burst are spread over the hour after it.
    for (flags, peak) in [
        ("--window 30min..", 6),
        ("--where project=b", 2),
        ("--copies 3", 28),
        ("--window 1h..2h --where project=a --copies 3", 12),
    ] {
        assert_eq!(
            desk.json(&format!("replay t.csv {flags}"))["sandboxes"]["peak_alive"],
            peak,
            "{flags}"
        );
        let plan =
            format!("plan c.toml --trace t.csv {flags} --least nodes.n.count --no-sensitivity");
        assert_eq!(number(&desk.json(&plan), "/answer"), f64::from(peak), "{flags}");
        desk.json(&format!(
            "sweep c.toml --trace t.csv {flags} --vary nodes.n.count=1,50 --seeds 1 --out s"
        ));
        let peaks: Vec<_> = desk
            .rows("s/runs.csv")
            .iter()
            .map(|row| row["sandboxes.peak_alive"].parse::<f64>().unwrap())
            .collect();
        assert_eq!(peaks, [1.0, f64::from(peak)], "{flags}");
    }
    assert!(
        desk.error("plan c.toml --where project=a --least nodes.n.count", 2).contains("no --trace")
    );
    assert!(desk.error("sweep c.toml --copies 2", 2).contains("no workload replays one"));
}

#[test]
fn a_study_varies_the_keys_of_a_trace_that_its_scenario_names() {
    let desk = with_a_trace();
    let scenario =
        "nodes.n.cores = 30\nworkloads.w.trace = 't.csv'\ngoals.time_to_ready_s.max = '<= 1s'";
    std::fs::write(desk.path("s.toml"), scenario).unwrap();
    desk.json("sweep s.toml --vary workloads.w.trace.where=project=a,project=b --seeds 1 --out s");
    let counts: Vec<_> = desk
        .rows("s/runs.csv")
        .iter()
        .map(|row| row["sandboxes.requested"].parse::<f64>().unwrap())
        .collect();
    assert_eq!(counts, [14.0, 2.0]);
    let plan = "plan s.toml --set workloads.w.trace.window=1h.. --most workloads.w.trace.copies --no-sensitivity";
    assert_eq!(number(&desk.json(plan), "/answer"), 30.0 / 6.0);
}

#[test]
fn the_folder_of_a_part_of_a_trace_holds_that_part_alone_and_repeats_its_run() {
    let desk = with_a_trace();
    let first = desk.json("replay t.csv --where project=b --out o");
    std::fs::remove_file(desk.path("t.csv")).unwrap();
    assert_eq!(desk.rows("o/replayed-1.csv").len(), 2);
    assert_eq!(desk.json("run o/scenario.toml --out again"), first);
}

fn assumed(summary: &Value) -> String {
    let warnings = summary["warnings"].as_array().unwrap().iter();
    warnings.filter(|it| it["kind"] == "assumed").map(|it| it["message"].to_string()).collect()
}

#[test]
fn commands_with_no_recorded_cpu_work_contend_and_the_result_says_what_was_assumed() {
    let calls: String = (0..4).map(|n| format!("s{n},exec,0,10,0.25\n")).collect();
    let desk = Desk::with(&[
        ("t.csv", &format!("sandbox,op,start,end,cpu\n{calls}")),
        ("c.toml", "nodes.n.cores = 1"),
    ]);
    assert_eq!(desk.json("replay t.csv")["makespan_s"], 10.0);
    // Four share one core for their CPU work, and then wait for the rest of the 10 s.
    for (flags, makespan, says) in [
        ("", 4.0 * 5.0 + 5.0, "50%"),
        (" --cpu-share 10%", 4.0 + 9.0, "10%"),
        (" --cpu-share 0%", 10.0, "0%"),
    ] {
        let run = desk.json(&format!("replay t.csv --with c.toml --out o{flags}"));
        assert_near(number(&run, "/makespan_s"), makespan, 1e-6);
        assert!(
            assumed(&run).contains(says)
                && desk.read("o/report.html").contains("does not record CPU work")
        );
    }
    let told = Desk::with(&[("t.csv", "sandbox,op,start,end,cpu_s\na,exec,0,10,0\n")])
        .json("replay t.csv");
    assert_eq!((assumed(&told), number(&told, "/cpu/core_seconds")), (String::new(), 0.0));
}

#[test]
fn logs_with_no_clock_take_their_times_from_assumptions_that_every_result_names() {
    let timed =
        json!({"trajectory": [{"action": "ls", "execution_time": 0.5}, {"action": "submit"}]});
    let reply = json!({"role": "assistant", "action": "ls"});
    let chat = json!({"history": [{"role": "user"}, reply, {"role": "tool"}, reply, reply]});
    let call = json!({"tool_call_id": "c", "function_name": "bash"});
    let atif = json!({"schema_version": "ATIF-v1.6", "steps": [{"step_id": 1, "source": "agent", "tool_calls": [call, call]}]});
    let desk = Desk::with(&[
        ("l/a.traj", &timed.to_string()),
        ("l/b.traj", &chat.to_string()),
        ("l/c.json", &atif.to_string()),
    ]);
    let figures = |flags: &str| {
        let stats = desk.json(&format!("trace stats l{flags}"));
        ["/commands", "/command_seconds", "/sandbox_seconds", "/span_s"]
            .map(|it| number(&stats, it))
    };
    // Six replies come before seven commands. The second run is the longest, and arrives second.
    assert_eq!(figures(""), [7.0, 6.5, 6.5 + 6.0 * 3.0, 1.0 + 3.0 * 4.0]);
    let flags = " --think 10s --command-time 2s --arrival-gap 5s";
    assert_eq!(figures(flags), [7.0, 12.5, 12.5 + 6.0 * 10.0, 5.0 + 3.0 * 12.0]);

    let run = desk.json("replay l");
    assert!(
        ["3 s over each reply", "1 s apart", "--command-time", "CPU work"]
            .iter()
            .all(|it| assumed(&run).contains(it))
    );
    desk.json("trace import l --out i.parquet");
    assert_eq!(desk.json("replay i.parquet"), run);
    desk.output("trace fit l --out w.toml");
    assert!(
        desk.read("w.toml").contains("3 s over each reply")
            && desk.read("w.toml").contains("# assumed")
    );
}

#[test]
fn a_fleet_generates_the_tokens_that_a_trace_recorded() {
    // Two turns of 100 tokens take 1 s each alone, and the second waits for the one slot.
    let rows = |name| format!("{name},create,0,0,,\n{name},turn,0,3,100,\n{name},exec,3,4,,0\n");
    let desk = Desk::with(&[
        ("t.csv", &format!("sandbox,op,start,end,tokens,cpu_s\n{}{}", rows("a"), rows("b"))),
        ("f.toml", "inference.f = { slots = 1, rate = '100/s' }\nworkloads.trace.inference = 'f'"),
    ]);
    let stats = desk.json("trace stats t.csv");
    assert_eq!([&stats["turns"], &stats["tokens"]], [2, 200]);
    assert_eq!(desk.json("replay t.csv --with f.toml --record trace --out o")["makespan_s"], 5.0);
    assert_eq!(desk.json("replay o")["makespan_s"], 5.0);
}

#[test]
fn a_run_writes_its_tables_as_parquet_and_they_replay_as_its_csv_does() {
    let scenario = "nodes.n.cores = 3\nworkloads.'=w' = { count = 40, arrivals.poisson = '2/s', steps = 2, \
        think = { exp = '1s' }, exec.cpu = { exp = '100ms' } }";
    let desk = Desk::with(&[("s.toml", scenario)]);
    desk.json("run s.toml --record sandboxes,trace --out csv");
    desk.json("run s.toml --record sandboxes,trace --out p");
    let run = desk.json("run s.toml --record sandboxes,trace --format parquet --out p");
    let files = [
        "report.html",
        "sandboxes.parquet",
        "scenario.toml",
        "summary.json",
        "timeline.parquet",
        "trace.parquet",
    ];
    assert_eq!(desk.list("p"), files);
    assert_eq!(desk.json("replay p --format parquet --out again"), run);
    assert!(desk.path("again/timeline.parquet").is_file());
    for table in ["sandboxes", "trace"] {
        assert_eq!(
            desk.json(&format!("replay p/{table}.parquet")),
            desk.json(&format!("replay csv/{table}.csv"))
        );
    }
}
