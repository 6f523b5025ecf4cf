//! A replay keeps what was asked for, and works out again what happened.

use crate::program::Desk;

const LIST: &str = "sandbox,arrival_s,duration_s\nb,100,10\na,102,4\na,103,20\n";

#[test]
fn the_folder_of_a_replay_stands_on_its_own() {
    let desk = Desk::with(&[("t.csv", "id;at;took\nx;5;2\nbad;;\ny;6;3\n")]);
    let first =
        desk.json("replay t.csv --columns arrival=at,duration=took --skip-bad-rows --out a");
    std::fs::remove_file(desk.path("t.csv")).unwrap();
    std::fs::rename(desk.path("a"), desk.path("moved")).unwrap();
    assert_eq!(first["makespan_s"], 4.0);
    assert_eq!(desk.json("run moved/scenario.toml --out b"), first);
}

#[test]
fn a_list_that_repeats_a_name_is_recorded_as_distinct_sandboxes() {
    let desk = Desk::with(&[("t.csv", LIST)]);
    let first = desk.json("replay t.csv --record trace --out a");
    assert_eq!(first["sandboxes"]["completed"], 3);
    assert_eq!(desk.json("replay a --out b"), first);
}

#[test]
fn a_scenario_lends_a_replay_its_cluster_but_not_its_workloads() {
    let scenario = "nodes.n.cores = 1\nworkloads.own = { count = 5, lifetime = '1h' }";
    let desk = Desk::with(&[("t.csv", LIST), ("s.toml", scenario)]);
    let summary = desk.json("replay t.csv --with s.toml");
    assert_eq!(
        (&summary["sandboxes"]["requested"], &summary["makespan_s"]),
        (&3.into(), &34.0.into())
    );
}

#[test]
fn a_workload_gives_the_sandboxes_of_a_list_their_commands_and_start() {
    let scenario =
        "[workloads.w]\ntrace = '../t.csv'\nstart = '1m'\nthink = '2s'\nexec.wait = '1s'";
    let summary = Desk::with(&[("t.csv", LIST), ("in/s.toml", scenario)]).json("run in/s.toml");
    // A step takes 3 s: three in 10 s, one in 4 s, and six in 20 s.
    assert_eq!((&summary["exec_s"]["count"], &summary["makespan_s"]), (&10.into(), &83.0.into()));
}

#[test]
fn rejected_sandboxes_repeat_their_steps_for_their_whole_lifetime_where_there_is_room() {
    let scenario = "nodes.n.cores = 1\nscheduler.when_full = 'reject'\n\
        workloads.w = { count = 5, lifetime = { exp = '1m' }, think = { exp = '2s' }, exec.cpu = { exp = '1s' } }";
    let desk = Desk::with(&[("s.toml", scenario)]);
    assert_eq!(desk.json("run s.toml --record trace --out small")["sandboxes"]["rejected"], 4);
    assert_eq!(
        desk.json("replay small --set nodes.n.cores=5"),
        desk.json("run s.toml --set nodes.n.cores=5")
    );
}

#[test]
fn names_stay_text_in_the_records_and_come_back_unchanged() {
    let scenario = "nodes.'@n,1'.cores = 2\nworkloads.\"=cmd|\\\"x\\\",\\n<b>\" = { count = 2, exec.cpu = '1s' }";
    let desk = Desk::with(&[("s.toml", scenario)]);
    let first = desk.json("run s.toml --record trace,sandboxes --out a");
    let row = &desk.rows("a/sandboxes.csv")[0];
    assert_eq!((&*row["sandbox"], &*row["node"]), ("'=cmd|\"x\",\n<b>-0", "'@n,1-0"));
    assert_eq!(desk.json("replay a --out b"), first);
    assert_eq!(
        desk.json("replay a/sandboxes.csv")["workloads"]["=cmd|\"x\",\n<b>"]["makespan_s"],
        1.0
    );
}

#[test]
fn a_folder_without_a_trace_says_how_to_get_one() {
    let desk = Desk::with(&[("t.csv", LIST)]);
    desk.json("replay t.csv --out a");
    assert!(desk.error("replay a", 2).contains("sim run a/scenario.toml --record trace --out a"));
    desk.json("run a/scenario.toml --record trace --out a");
    assert_eq!(desk.json("replay a")["makespan_s"], 23.0);
}

/// The sample is never written again. Of its three sandboxes, two share a core from 6 s and take
/// 1 + 4 s for each of their two steps, and one is rejected.
#[test]
fn a_folder_of_format_1_still_opens() {
    let desk = Desk::with(&[]);
    desk.bring("tests/samples/folder-1", "old");
    let stored: sandtable::Summary = serde_json::from_str(&desk.read("old/summary.json")).unwrap();
    assert_eq!(
        (stored.figure("makespan_s"), stored.figure("reasons.no_capacity")),
        (Some(16.0), Some(1.0))
    );
    for command in ["replay old", "run old/scenario.toml"] {
        let summary = desk.json(command);
        assert_eq!(
            (&summary["makespan_s"], &summary["sandboxes"]["rejected"]),
            (&16.0.into(), &1.into())
        );
    }
    // The rejected one asked for 2 × 3 s.
    assert_eq!(desk.json("trace stats old/sandboxes.csv")["sandbox_seconds"], 10.0 + 10.0 + 6.0);
    // Every file is known for ours, and so may be replaced.
    desk.json("run old/scenario.toml --record sandboxes,trace --out old");
}

#[test]
fn a_key_that_the_trace_overrules_is_refused_as_a_change() {
    let desk = Desk::with(&[(
        "s.toml",
        "nodes.n.cores = 4\nworkloads.w = { count = 4, lifetime = '1s' }",
    )]);
    desk.json("run s.toml --record trace --out a");
    assert!(desk.error("replay a --set workloads.w.cpu=4", 2).contains("gives that itself"));
}

#[test]
fn a_workload_whose_turn_never_came_keeps_its_figures_and_goals() {
    let scenario = "duration = '10s'\nnodes.n.cores = 1\nworkloads = { a.count = 1, late = { count = 1, start = '20s' } }\n\
        goals.workloads.late.time_to_ready_s.p99 = '<= 1s'";
    let desk = Desk::with(&[("s.toml", scenario)]);
    let first = desk.json("run s.toml --record trace --out a");
    assert_eq!((&first["goals_met"], desk.json("replay a")), (&false.into(), first.clone()));
}

#[test]
fn steps_that_an_idle_timeout_puts_out_of_reach_do_not_fill_the_disk() {
    let scenario = "nodes.n.cores = 1\n\
        workloads.w = { count = 1, lifetime = '365d', idle_timeout = '1ms', think = '10ms', exec.cpu = '1ms' }";
    let desk = Desk::with(&[("s.toml", scenario)]);
    desk.json("run s.toml --record trace,sandboxes --out a");
    // The create, the step within reach, 10,000 more, and the stop.
    assert_eq!(desk.rows("a/trace.csv").len(), 10_003);
}

#[test]
fn a_retry_that_gets_further_than_its_first_attempt_replays_as_it_ran() {
    let scenario = "nodes.n.cores = 4\nevents.e = { crash = 'n', at = '5s', for = '1s' }
        [workloads.w]\ncount = 4\nlifetime = '1m'\nretry = {}
        think = { exp = '1s' }\nexec.cpu = { exp = '1s' }";
    let desk = Desk::with(&[("s.toml", scenario)]);
    let first = desk.json("run s.toml --record trace --out a");
    assert_eq!(first["retries"]["count"], 4);
    assert_eq!(desk.json("replay a --out b"), first);
}

#[test]
fn calls_that_overlap_keep_their_times_through_a_recording() {
    let calls = "sandbox,start_s,end_s\nbox,0,30\nbox,1,31\nbox,2,5\nbox,40,41\n";
    let desk = Desk::with(&[("t.csv", calls)]);
    let first = desk.json("replay t.csv --format commands --record trace,perfetto --out a");
    assert_eq!((&first["makespan_s"], &first["exec_s"]["mean"]), (&41.0.into(), &16.0.into()));
    assert_eq!(desk.json("replay a/trace.csv --out b")["exec_s"], first["exec_s"]);
    // The short call and the last one are on the sandbox's track, and the two long ones beside it.
    let count =
        |phase| desk.read("a/perfetto.json").matches(&format!("\"ph\":\"{phase}\"")).count();
    assert_eq!(["X", "b", "e"].map(count), [2, 2, 2]);
}

#[test]
fn a_command_measured_around_a_guest_does_not_pay_the_exec_cost_again() {
    let trace = |output| {
        format!(
            "sandbox,op,start_s,end_s,cpu_s,wait_s,command,output_bytes\n\
             a,create,0,0,,,,\na,exec,0,3,2,1,make,{output}\na,stop,3,3,,,,\n"
        )
    };
    // Only a Linux guest reports the size of a command's output.
    for (output, seconds) in [("0", 3.0), ("", 3.75)] {
        let backend = "backends.vm.exec = { cpu = '500ms', wait = '250ms' }";
        let desk = Desk::with(&[("t.csv", &trace(output)), ("b.toml", backend)]);
        assert_eq!(desk.json("replay t.csv --with b.toml")["exec_s"]["max"], seconds);
    }
}

#[test]
fn a_fit_of_commands_that_include_the_exec_cost_does_not_pay_it_again() {
    let trace = "sandbox,op,start_s,end_s,includes_exec\na,exec,0,2,true\na,exec,3,5,true\n";
    let desk = Desk::with(&[
        ("t.csv", trace),
        ("b.toml", "nodes.n.cores = 1\nbackends.vm.exec.wait = '1s'"),
    ]);
    desk.json("trace fit t.csv --out fit.toml");
    assert_eq!(desk.json("run fit.toml --with b.toml")["exec_s"]["mean"], 2.0);
}

#[test]
fn a_batch_that_the_end_of_the_run_cut_short_makes_no_step_in_a_replay_either() {
    let scenario = "duration = '6s'\nnodes.n.cores = 1\n[workloads.w]\n\
                    [jobs.j]\nbatch = 4\nrate = '1/s'\ntrain = '100ms'";
    let desk = Desk::with(&[("s.toml", scenario)]);
    // The first batch comes from 0 to 3 s. Of the second, three come from 3.1 s and one at 6.1 s.
    for summary in [desk.json("run s.toml --record trace --out a"), desk.json("replay a")] {
        assert_eq!(summary["sandboxes"]["requested"], 7);
        assert_eq!(summary["jobs"]["j"]["step_s"]["count"], 1);
    }
}
