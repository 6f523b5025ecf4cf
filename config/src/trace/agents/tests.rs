//! Folders of logs in the shapes that their producers write. Times are seconds after 10:00.

use serde_json::{Value, json};

use crate::trace::{Format, Options, import};

/// A sandbox's start and end, and those of its commands, counted from the first sandbox's start.
type Sandbox = ((f64, f64), Vec<(f64, f64)>);

/// Writes `files` into a folder, and reads the sandboxes at `path` in it, in order of start.
fn read(
    files: &[(&str, Value)],
    path: &str,
    format: Option<Format>,
) -> Result<Vec<Sandbox>, String> {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let file = folder.path().join(name);
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(file, content.to_string()).unwrap();
    }
    let (mut table, options) = (Vec::new(), Options { format, ..Options::default() });
    import(&folder.path().join(path), &options, &mut table, "out".as_ref())
        .map_err(|it| it.to_string())?;
    let mut sandboxes = Vec::<Sandbox>::new();
    for row in String::from_utf8(table).unwrap().lines().skip(1) {
        let cells: Vec<_> = row.split(',').collect();
        let times = (cells[3].parse().unwrap(), cells[4].parse().unwrap());
        match cells[2] {
            "create" => sandboxes.push((times, Vec::new())),
            "exec" => sandboxes.last_mut().unwrap().1.push(times),
            _ => sandboxes.last_mut().unwrap().0.1 = times.1,
        }
    }
    sandboxes.sort_by(|a, b| a.partial_cmp(b).unwrap());
    Ok(sandboxes)
}

fn folder(files: &[(&str, Value)]) -> Vec<Sandbox> {
    read(files, "", None).unwrap()
}

fn trajectories(files: &[(&str, Value)]) -> Vec<Sandbox> {
    read(files, "", Some(Format::Atif)).unwrap()
}

fn file(content: Value) -> Result<Vec<Sandbox>, String> {
    read(&[("log.json", content)], "log.json", None)
}

fn sandbox(life: (u32, u32), calls: &[(u32, u32)]) -> Sandbox {
    let seconds = |&(start, end): &(u32, u32)| (start.into(), end.into());
    (seconds(&life), calls.iter().map(seconds).collect())
}

fn at(seconds: u32) -> String {
    format!("2026-03-01T10:{:02}:{:02}Z", seconds / 60, seconds % 60)
}

/// `object` with the members of `more` in place of its own.
fn with(mut object: Value, more: Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}

fn atif(agent: &str, steps: &[Value]) -> Value {
    json!({"schema_version": "ATIF-v1.8", "session_id": "s", "agent": {"name": agent}, "steps": steps})
}

fn prompt(time: u32) -> Value {
    json!({"source": "user", "timestamp": at(time)})
}

fn reply(time: u32, calls: &[&str]) -> Value {
    let call = |id| json!({"tool_call_id": id, "function_name": "shell"});
    json!({"source": "agent", "timestamp": at(time), "tool_calls": Vec::from_iter(calls.iter().map(call))})
}

/// A reply of Terminus, with how long it asks to wait for each command.
fn typed(time: u32, waits: &[f64]) -> Value {
    let call = |wait| json!({"function_name": "bash_command", "arguments": {"keystrokes": "ls", "duration": wait}});
    with(reply(time, &[]), json!({"tool_calls": Vec::from_iter(waits.iter().map(call))}))
}

fn answered(step: Value, results: Value) -> Value {
    with(step, json!({"observation": {"results": results}}))
}

fn trial(start: u32, end: u32) -> Value {
    json!({"trial_name": "t", "started_at": at(start), "finished_at": at(end)})
}

fn traj(lengths: &[u32]) -> Value {
    let step = |length| json!({"action": "ls", "execution_time": length});
    json!({"trajectory": Vec::from_iter(lengths.iter().map(step)), "info": {}})
}

fn event(kind: &str, time: u32, more: Value) -> Value {
    with(json!({"kind": kind, "source": "agent", "timestamp": at(time)}), more)
}

fn action(id: &str, time: u32) -> Value {
    event("ActionEvent", time, json!({"id": id, "action": {}}))
}

fn observation(id: &str, time: u32) -> Value {
    event("ObservationEvent", time, json!({"action_id": id, "observation": {}}))
}

#[test]
fn a_call_lies_on_the_side_of_its_timestamp_that_its_agent_runs_it_on() {
    let steps = [prompt(0), reply(30, &["a"]), reply(32, &[])];
    for agent in ["terminus-2", "Terminus-Tuned", "computer-1", "fx"] {
        assert_eq!(file(atif(agent, &steps)).unwrap(), [sandbox((0, 32), &[(0, 30)])], "{agent}");
    }
    for agent in ["claude-code", "codex", "openhands-sdk"] {
        assert_eq!(file(atif(agent, &steps)).unwrap(), [sandbox((0, 32), &[(30, 32)])], "{agent}");
    }
}

#[test]
fn commands_typed_into_a_terminal_share_their_gap_as_their_waits_do() {
    let done = json!({"tool_calls": [{"function_name": "mark_task_complete"}]});
    let steps =
        [prompt(0), typed(40, &[1.0, 3.0]), typed(42, &[0.0, 0.0]), with(reply(50, &[]), done)];
    let calls = [(0, 10), (10, 40), (40, 41), (41, 42)];
    assert_eq!(file(atif("renamed", &steps)).unwrap(), [sandbox((0, 50), &calls)]);
}

#[test]
fn a_result_is_a_command_where_a_trajectory_lists_no_calls() {
    let steps = [prompt(0), answered(reply(9, &[]), json!([{"content": "ok"}])), reply(10, &[])];
    assert_eq!(file(atif("terminus-2", &steps)).unwrap(), [sandbox((0, 10), &[(0, 9)])]);
}

#[test]
fn the_models_time_is_no_part_of_a_command_if_the_trial_records_it_for_every_step() {
    let summary = json!({"source": "system", "timestamp": at(40)});
    let summary = answered(summary, json!([{"subagent_trajectory_ref": [{}, {}, {}]}]));
    let log = atif(
        "terminus-2",
        &[prompt(0), typed(10, &[1.0]), summary, typed(45, &[1.0]), typed(60, &[1.0])],
    );
    let read_with = |requests: &[u32]| {
        let times = json!({"agent_result": {"metadata": {"api_request_times_msec": requests}}});
        trajectories(&[
            ("t/result.json", with(trial(0, 70), times)),
            ("t/agent/trajectory.json", log.clone()),
        ])
    };
    // The summary took three requests, and the reply after it came before the summary was stamped.
    let exact = [sandbox((0, 60), &[(8, 10), (40, 45), (48, 60)])];
    assert_eq!(read_with(&[8_000, 9_000, 9_000, 9_000, 3_000, 3_000]), exact);
    let whole_gaps = [sandbox((0, 60), &[(0, 10), (40, 45), (45, 60)])];
    for other in [&[8_000, 3_000, 3_000][..], &[11_000, 1, 1, 1, 1, 1], &[1_000; 8]] {
        assert_eq!(read_with(other), whole_gaps, "{other:?}");
    }
}

#[test]
fn timestamps_written_after_the_run_are_refused_whoever_wrote_them() {
    let stamped = |micros: u32| json!({"timestamp": format!("2026-03-01T10:00:00.{micros:06}Z")});
    let steps = [40, 90, 900].map(|micros| with(reply(0, &["a"]), stamped(micros)));
    assert!(file(atif("any", &steps)).unwrap_err().contains("after the run"));
    let converter = json!({"agent": {"extra": {"original_format": "swe-agent-traj"}}});
    let slow = with(atif("", &[reply(0, &["a"]), reply(1, &["b"])]), converter);
    assert!(file(slow).unwrap_err().contains("--format swe-agent"));
}

#[test]
fn continuations_are_one_sandbox_however_they_are_stored() {
    let first = atif("terminus-2", &[prompt(0), reply(10, &["a"])]);
    let first = with(first, json!({"continued_trajectory_ref": "trajectory.cont-1.json"}));
    let copied = json!({"source": "agent", "is_copied_context": true});
    let second =
        with(atif("terminus-2", &[copied, reply(25, &["b"])]), json!({"session_id": "s-cont-1"}));
    let whole = [sandbox((0, 25), &[(0, 10), (10, 25)])];
    for [a, b] in [
        ["trajectory.json", "trajectory.cont-1.json"],
        ["t/agent/trajectory.json", "t/agent/trajectory.cont-1.json"],
        ["x.trajectory.json", "x.trajectory.cont-1.json"],
        ["z.json", "a.json"],
    ] {
        assert_eq!(folder(&[(a, first.clone()), (b, second.clone())]), whole, "{a}");
    }
    assert_eq!(file(json!([second, first])).unwrap(), whole);
    assert!(file(first).unwrap_err().contains("continues in `trajectory.cont-1.json`"));
}

#[test]
fn runs_that_share_only_a_session_id_or_a_folder_stay_apart() {
    let run = |start| atif("codex", &[reply(start, &["a"]), reply(start + 5, &[])]);
    let apart = [sandbox((0, 5), &[(0, 5)]), sandbox((1, 6), &[(1, 6)])];
    for [a, b] in [
        ["a.json", "b.json"],
        ["agent/trajectory.json", "agent/other.json"],
        ["a/agent/trajectory.json", "b/agent/trajectory.json"],
    ] {
        assert_eq!(folder(&[(a, run(0)), (b, run(1))]), apart, "{a}");
    }
}

#[test]
fn a_multi_step_trial_is_one_sandbox_and_a_resumed_step_counts_once() {
    let one = [prompt(0), reply(2, &["a"]), reply(5, &[])];
    let two = [prompt(20), reply(21, &["a"]), reply(30, &[])];
    for second in [two.to_vec(), [one.clone(), two].concat()] {
        let files = [
            ("t/steps/write/agent/trajectory.json", atif("claude-code", &one)),
            ("t/steps/check/agent/trajectory.json", atif("claude-code", &second)),
            ("t/result.json", trial(0, 40)),
            (
                "t/steps/check/artifacts/trajectory.json",
                atif("other", &[reply(3, &["x"]), prompt(99)]),
            ),
        ];
        let whole = [sandbox((0, 30), &[(2, 5), (21, 30)])];
        assert_eq!(trajectories(&files), whole);
        assert_eq!(folder(&files[..2]), whole);
    }
}

#[test]
fn steps_loaded_from_an_earlier_session_are_left_out() {
    let result =
        with(trial(100, 120), json!({"config": {"agent": {"load_trajectory": "old.jsonl"}}}));
    let log =
        atif("codex", &[reply(0, &["old"]), prompt(105), reply(106, &["a"]), reply(110, &[])]);
    let files = [("t/result.json", result), ("t/agent/trajectory.json", log)];
    assert_eq!(trajectories(&files), [sandbox((0, 5), &[(1, 5)])]);
}

#[test]
fn a_regraded_trials_copy_of_a_trajectory_counts_only_without_its_source() {
    let log = atif("codex", &[reply(0, &["a"]), reply(5, &[])]);
    let regrade = with(trial(100, 120), json!({"config": {"source_trial": {"action": "regrade"}}}));
    let files = [
        ("again/result.json", regrade),
        ("again/agent/trajectory.json", log.clone()),
        ("first/result.json", trial(0, 10)),
        ("first/agent/trajectory.json", log),
    ];
    assert_eq!(trajectories(&files), [sandbox((0, 5), &[(0, 5)])]);
    assert_eq!(trajectories(&files[..2]), [sandbox((0, 5), &[(0, 5)])]);
}

#[test]
fn a_subagents_calls_replace_the_call_that_waits_for_it() {
    let child = [reply(3, &["x"]), reply(7, &[])];
    let parent = |reference: Value| {
        let result = json!([{"source_call_id": "a", "subagent_trajectory_ref": [reference]}]);
        atif("codex", &[answered(reply(0, &["a"]), result), reply(10, &["b"]), reply(12, &[])])
    };
    let whole = [sandbox((0, 12), &[(3, 7), (10, 12)])];
    let embedded = json!({"subagent_trajectories": [atif("codex", &child)]});
    assert_eq!(file(with(parent(json!({"trajectory_id": "c"})), embedded)).unwrap(), whole);
    let apart = parent(json!({"trajectory_path": "sub/c.json"}));
    assert_eq!(folder(&[("p.json", apart.clone()), ("sub/c.json", atif("codex", &child))]), whole);
    assert_eq!(file(apart).unwrap(), [sandbox((0, 12), &[(0, 10), (10, 12)])]);
}

#[test]
fn the_mixed_steps_of_parallel_subagents_are_timed_apart() {
    let of = |id, step| with(step, json!({"extra": {"is_sidechain": true, "agent_id": id}}));
    let task = with(reply(0, &[]), json!({"tool_calls": [{"function_name": "Task"}]}));
    let steps = [
        task,
        of("p", reply(1, &["a"])),
        of("q", reply(2, &["b"])),
        of("p", reply(8, &[])),
        of("q", reply(9, &[])),
        reply(10, &[]),
    ];
    assert_eq!(file(atif("claude-code", &steps)).unwrap(), [sandbox((0, 10), &[(1, 8), (2, 9)])]);
}

#[test]
fn a_calls_recorded_time_is_used_wherever_its_producer_puts_it() {
    let result = |id, extra| json!({"source_call_id": id, "extra": extra});
    let between = |start, end| json!({"started_at": at(start), "completed_at": at(end)});
    let invoked = |start, end| json!({"start_timestamp": at(start), "end_timestamp": at(end)});
    let lasting = |ms: u32| json!({"duration_ms": ms});
    let details = |seconds: u32| json!({"metadata": {"duration_seconds": seconds}});
    let step = reply(0, &["call_a", "call_b"]);
    let results = |a, b| answered(step.clone(), json!([result("call_b", b), result("call_a", a)]));
    let extra = |extra| with(step.clone(), json!({"extra": extra}));
    for (step, calls) in [
        (results(between(1, 5), between(2, 6)), [(1, 5), (2, 6)]),
        (results(between(1, 5), json!({})), [(1, 5), (5, 10)]),
        (results(lasting(2_000), lasting(3_000)), [(0, 2), (2, 5)]),
        (results(lasting(7_000), lasting(8_000)), [(0, 7), (0, 8)]),
        (extra(json!({"tool_invocations": [invoked(1, 4), invoked(2, 3)]})), [(1, 4), (2, 3)]),
        (
            extra(json!({"tool_call_details": {"call_a": details(1), "call_b": details(2)}})),
            [(0, 1), (1, 3)],
        ),
    ] {
        assert_eq!(file(atif("any", &[step, reply(10, &[])])).unwrap(), [sandbox((0, 10), &calls)]);
    }
}

#[test]
fn openhands_runs_the_calls_of_a_reply_in_turn_unless_its_log_shows_otherwise() {
    let events = |a, b| [action("a", 0), action("b", 1), observation("a", a), observation("b", b)];
    let converted = |a, b| {
        let step = |id, start, end| {
            let extra = json!({"started_at": at(start), "completed_at": at(end)});
            answered(reply(start, &[id]), json!([{"source_call_id": id, "extra": extra}]))
        };
        atif("openhands-sdk", &[step("a", 0, a), step("b", 1, b)])
    };
    for (a, b, calls) in [(5, 9, [(0, 5), (5, 9)]), (9, 5, [(0, 9), (1, 5)])] {
        assert_eq!(file(json!(events(a, b))).unwrap(), [sandbox((0, 9), &calls)]);
        assert_eq!(file(converted(a, b)).unwrap(), [sandbox((0, 9), &calls)]);
    }
    let names = ["c/events/0.json", "c/events/1.json", "c/events/2.json", "c/events/3.json"];
    let mut files = Vec::from_iter(names.into_iter().zip(events(5, 9)));
    files.push(("c/base_state.json", json!({"agent": {"tool_concurrency_limit": 2}})));
    assert_eq!(folder(&files), [sandbox((0, 9), &[(0, 5), (1, 9)])]);
}

#[test]
fn a_call_that_harbor_lists_again_with_its_result_counts_once() {
    let again = answered(reply(4, &["a"]), json!([{"source_call_id": "a"}]));
    let log = atif("openhands", &[reply(0, &["a"]), again, reply(9, &[])]);
    assert_eq!(file(log).unwrap(), [sandbox((0, 9), &[(0, 4)])]);
}

#[test]
fn the_calls_of_an_acp_agent_keep_their_own_times() {
    let report = |id, status, time| {
        event("ACPToolCallEvent", time, json!({"tool_call_id": id, "status": status}))
    };
    let events = json!([
        report("a", "pending", 0),
        report("a", "in_progress", 1),
        report("b", "pending", 2),
        report("a", "in_progress", 3),
        report("a", "completed", 5),
        report("a", "completed", 6),
        report("b", "failed", 8),
        report("a", "in_progress", 9),
        report("a", "completed", 10),
    ]);
    assert_eq!(file(events).unwrap(), [sandbox((0, 10), &[(1, 5), (2, 8), (9, 10)])]);
    let afterwards = json!([report("a", "completed", 60), report("b", "completed", 60)]);
    assert!(file(afterwards).unwrap_err().contains("after they had ended"));
}

#[test]
fn an_openhands_subagent_works_in_its_parents_sandbox() {
    let files = [
        ("c/events/0.json", action("task", 0)),
        ("c/events/1.json", observation("task", 10)),
        ("c/subagents/d/events/0.json", action("a", 2)),
        ("c/subagents/d/events/1.json", observation("a", 6)),
    ];
    assert_eq!(folder(&files), [sandbox((0, 10), &[(2, 6)])]);
}

#[test]
fn the_three_logs_that_harbor_keeps_of_openhands_are_one_sandbox() {
    let files = [
        ("agent/sessions/s/events/0.json", action("a", 0)),
        ("agent/sessions/s/events/1.json", observation("a", 4)),
        ("agent/openhands.trajectory.json", json!([action("a", 0), observation("a", 4)])),
        ("agent/trajectory.json", atif("openhands", &[reply(0, &["a"]), reply(9, &[])])),
    ];
    assert_eq!(folder(&files), [sandbox((0, 4), &[(0, 4)])]);
}

#[test]
fn every_attempt_of_swe_agent_counts_once() {
    // The run was interrupted in its third attempt, so the main file has no best attempt yet.
    let files = [
        ("task/task.traj", json!({"attempts": [traj(&[1, 2]), traj(&[1, 2])]})),
        ("task/attempt_0/task.traj", traj(&[1, 2])),
        ("task/attempt_1/task.traj", traj(&[1, 2])),
        ("task/attempt_2/task.traj", traj(&[4])),
        ("other/other.traj", traj(&[4])),
    ];
    // The runs are assumed to arrive 1 s apart, and each reply to take 3 s.
    let retried = sandbox((1, 26), &[(4, 5), (8, 10), (13, 14), (17, 19), (22, 26)]);
    assert_eq!(folder(&files), [sandbox((0, 7), &[(3, 7)]), retried]);
}

#[test]
fn a_run_with_no_clock_fills_the_time_that_its_trial_gave_the_agent() {
    let trial = |name: &str, start| {
        let execution = json!({"started_at": at(start), "finished_at": at(start + 23)});
        json!({"trial_name": name, "started_at": at(0), "agent_execution": execution})
    };
    let files = [
        ("a/result.json", trial("a", 5)),
        ("a/agent/swe-agent.trajectory.json", traj(&[1, 2])),
        ("b/result.json", trial("b", 65)),
        ("b/agent/swe-agent.trajectory.json", traj(&[3])),
    ];
    let expected = [sandbox((0, 23), &[(10, 11), (21, 23)]), sandbox((60, 83), &[(80, 83)])];
    assert_eq!(read(&files, "", Some(Format::SweAgent)).unwrap(), expected);
}
