//! What each format's rows mean.

use sandtable_model::units::{Bytes, Cores};

use super::*;

fn sample(name: &str) -> Loaded {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/samples/traces").join(name);
    read(&path, &Options::default()).unwrap()
}

fn step(think: u64, cpu: u64, wait: u64, threads: u16) -> Step {
    Step { think: ms(think), cpu: ms(cpu), wait: ms(wait), threads, ..Step::default() }
}

/// A command of which only the length is recorded.
fn timed(think: u64, length: u64) -> Step {
    Step { lacks_cpu_work: true, ..step(think, 0, length, 1) }
}

fn steps(trace: &Loaded, index: usize) -> &[Step] {
    &trace.recording.steps[index]
}

#[test]
fn an_end_comes_before_a_start_and_a_life_of_no_length_is_never_alive() {
    // [10, 14.5), [12, 20), [13, 13) and [14.5, 16).
    let trace = sample("list.csv");
    let expected = serde_json::json!({
        "format": 1, "trace_format": "list", "sandboxes": 4, "span_s": 10.0,
        "sandbox_seconds": 14.0, "peak_alive": 2, "commands": 0, "command_seconds": 0.0,
        "turns": 0, "tokens": 0, "skipped_rows": 0,
    });
    assert_eq!(serde_json::to_value(&trace.stats).unwrap(), expected);
    assert!(!trace.recording.has_operations);
}

#[test]
fn a_duration_that_agrees_with_the_end_wins_where_it_has_a_value() {
    let trace = trace("start,end,duration\n0,1.02,1\n1,3,\n");
    assert_eq!(lives(&trace), [(ms(0), ms(1_000)), (ms(1_000), ms(2_000))]);
}

#[test]
fn ties_go_by_workload_then_by_name_or_else_as_in_the_file() {
    let named = trace("workload,sandbox,start,end\nb,a,0,1\na,w-10,0,1\na,w-2,0,1\nc,z,-1,1\n");
    assert_eq!(names(&named), ["z", "w-2", "w-10", "a"]);
    let lifetimes: Vec<_> =
        lives(&trace("start,end\n0,3\n0,1\n0,2\n")).iter().map(|s| s.1).collect();
    assert_eq!(lifetimes, [3_000, 1_000, 2_000].map(ms));
}

#[test]
fn each_workload_counts_from_its_own_first_arrival() {
    let trace = trace("workload,sandbox,op,start,end\nb,x,exec,7,9\n,x,exec,5,6\nb,y,exec,8,11\n");
    assert_eq!(trace.workloads, ["b", "trace"]);
    let parts = trace.parts;
    let (offset, b) = &parts["b"];
    assert_eq!((parts["trace"].0, *offset), (ms(0), ms(2_000)));
    assert_eq!((&*b.names[1], b.sandboxes[1].arrival), ("y", ms(1_000)));
    assert_eq!(b.steps[1], [timed(0, 3_000)]);
    assert!(b.has_operations);
}

#[test]
fn operations_keep_gaps_and_work_but_not_the_cost_of_create_and_stop() {
    let trace = sample("operations.csv");
    assert_eq!(names(&trace), ["build", "probe"]);
    // The last two commands both start while the second is still running.
    let expected = [
        // Its 3 s of work take 1.5 s of the 2 s seen, on the two cores that it reserved.
        step(1_000, 3_000, 500, 4),
        timed(500, 5_000),
        Step { concurrent: 1, ..step(500, 0, 250, 1) },
        Step { concurrent: 1, ..timed(1_500, 1_000) },
    ];
    assert_eq!(steps(&trace, 0), expected);
    let texts = trace.recording.texts[..4].iter().flatten();
    assert!(texts.eq(["make -j4", "sh -c \"sleep 5, twice\"", "ls", "ls"]));
    let [build, probe] = &trace.recording.sandboxes[..] else { panic!() };
    assert_eq!(build.linger, ms(2_000));
    assert_eq!((build.cpu, build.memory), (Some(Cores(2_000_000)), Some(Bytes(1 << 29))));
    assert_eq!((probe.arrival, probe.linger), (ms(4_000), ms(0)));
    assert_eq!(steps(&trace, 1), [step(0, 100, 400, 1)]);
    let stats = &trace.stats;
    assert_eq!((stats.span_s, stats.sandbox_seconds, stats.peak_alive), (13.0, 13.5, 2));
    assert_eq!((stats.commands, stats.command_seconds), (5, 9.0));
    for note in ["no create (1)", "no recorded CPU work (2)", "no CPU reservation for 1 of 2"] {
        assert!(trace.notes.iter().any(|sentence| sentence.contains(note)), "{note}");
    }
}

#[test]
fn our_own_trace_keeps_work_that_never_ran_and_leaves_it_out_of_the_figures() {
    let trace = sample("trace.csv");
    assert_eq!(trace.workloads, ["=w"]);
    assert_eq!(names(&trace), ["=w-0", "'tis-1"]);
    let [ran, rejected] = &trace.recording.sandboxes[..] else { panic!() };
    assert_eq!((ran.lifetime, ran.repeats, ran.linger), (Some(ms(60_000)), true, ms(250)));
    assert_eq!(steps(&trace, 0), [step(750, 2_000, 0, 2), step(1_000, 3_000, 500, 1)]);
    assert_eq!((rejected.lifetime, rejected.repeats, rejected.linger), (None, false, ms(4_000)));
    assert_eq!(steps(&trace, 1), [step(1_000, 2_000, 0, 1), step(3_000, 1_000, 0, 1)]);
    let stats = &trace.stats;
    assert_eq!((stats.sandboxes, stats.span_s, stats.sandbox_seconds), (2, 4.0, 4.0));
    assert_eq!((stats.commands, stats.command_seconds), (1, 1.0));
}

#[test]
fn our_own_list_leaves_out_a_sandbox_with_no_duration() {
    let trace = sample("sandboxes.csv");
    assert_eq!((names(&trace), trace.skipped_rows), (vec!["w-0"], 1));
    let padded = include_str!("../../../../tests/samples/traces/sandboxes.csv").replace(',', " , ");
    assert_eq!(super::trace(padded).recording, trace.recording);
}

#[test]
fn an_azure_invocation_is_stamped_with_its_end() {
    let trace = sample("azure-functions.csv");
    assert_eq!((trace.stats.trace_format, trace.origin), ("azure-functions", -500_000_000));
    assert_eq!(lives(&trace), [(ms(0), ms(8_000)), (ms(2_500), ms(250)), (ms(4_500), ms(0))]);
}

#[test]
fn an_alibaba_pod_lives_from_creation_to_deletion_scheduled_or_not() {
    let trace = sample("alibaba-pods.csv");
    assert_eq!((trace.stats.trace_format, names(&trace)), ("alibaba-pods", vec!["pod-a", "pod-b"]));
    assert_eq!(lives(&trace), [(ms(0), ms(600_000)), (ms(30_000), ms(60_000))]);
    let pod = &trace.recording.sandboxes[0];
    assert_eq!((pod.cpu, pod.memory), (Some(Cores(2_500_000)), Some(Bytes(4 << 30))));
}

/// Each sandbox's cores and MiB.
fn reservations(trace: &Loaded) -> Vec<(Option<f64>, Option<u64>)> {
    let each = trace.recording.sandboxes.iter();
    each.map(|it| (it.cpu.map(Cores::count), it.memory.map(|bytes| bytes.0 >> 20))).collect()
}

#[test]
fn a_reservation_is_the_whole_jobs_in_powers_of_1024() {
    let of = |name| reservations(&read(&case(name), &Options::default()).unwrap());
    let both = |cpu, memory| (Some(cpu), Some(memory));
    assert_eq!(of("jobs.swf"), [both(4.0, 4 * 2), both(2.0, 1), (Some(1.0), None)]);
    let one = both(1.0, 8_192);
    assert_eq!(of("sacct.txt"), [both(4.0, 4 * 500), both(16.0, 2 * 1_536), one, one]);
    assert_eq!(of("vmtable.csv"), [both(1.0, 768), both(2.0, 3_584), both(30.0, 70 * 1_024)]);
    assert_eq!(of("harbor-job"), [both(2.0, 2_048), (None, None)]);
    let listed = "JobID|Start|End|AllocTRES|ReqMem|\n1|5|7|billing=9,cpu=8,gres/gpumem=1G,mem=62.50G|1G|\n2|6|7||0?|";
    assert_eq!(reservations(&trace(listed)), [both(8.0, 64_000), (None, None)]);
}

#[test]
fn a_list_with_a_job_id_is_still_a_list() {
    for header in ["job_id,start,end,note", "job_id|start|end|cpu", "job_id,start,duration,submit"]
    {
        let row = if header.contains('|') { "7.1|1|2|3" } else { "7.1,1,2,3" };
        assert_eq!(trace(format!("{header}\n{row}\n")).stats.trace_format, "list", "{header}");
    }
}

#[test]
fn a_trajectory_keeps_the_gaps_between_its_calls_and_is_named_by_its_id_or_its_file() {
    let trace = read(&case("agents"), &Options::default()).unwrap();
    assert_eq!(names(&trace), ["openhands", "swe-agent", "fix-typo"]);
    assert_eq!(steps(&trace, 0), [timed(3_000, 1_500), timed(5_500, 250)]);
    assert_eq!(trace.recording.sandboxes[0].linger, ms(2_250));
    let thrice = std::fs::read(case("agents/atif.json")).unwrap().repeat(3);
    assert_eq!(names(&super::trace(thrice)), ["fix-typo", "fix-typo-2", "fix-typo-3"]);
}

#[test]
fn an_overview_has_the_arrivals_and_the_range_alive_in_each_bin() {
    // Columns of 5 s: 1,000 s over at most 240, rounded up.
    let trace = trace("start,end\n0,1000\n1,2\n5,15\n7,7\n");
    let overview = &trace.overview;
    assert_eq!(
        (overview.width, overview.bins.len(), overview.peak),
        (ms(5_000), 200, (ms(1_000), 2))
    );
    let column = |at: usize| overview.bins[at];
    let columns =
        [0, 1, 2, 3, 199].map(column).map(|it| (it.arrivals, it.least_alive, it.most_alive));
    assert_eq!(columns, [(2, 1, 2), (2, 2, 2), (0, 2, 2), (0, 1, 1), (0, 1, 1)]);
}
