//! What a fit keeps of a trace, and how it checks itself.

use serde_json::Value;

use crate::program::{Desk, assert_near, number};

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

/// Both figures of the fit's own check, which must be within a tenth of the replay's.
#[track_caller]
fn assert_agrees(fit: &Value) {
    for figure in ["/check/peak_alive", "/check/wait_p99_s"] {
        let [trace, workload] =
            ["trace", "workload"].map(|it| number(fit, &format!("{figure}/{it}")));
        assert!(trace > 0.0);
        assert_near(workload, trace, 0.1);
    }
}

#[test]
fn twelve_batches_become_a_job_that_keeps_their_size_their_pace_and_their_groups() {
    // Eight in a row share a difficulty. No life passes 220 s, and a batch comes every 300 s.
    let cells =
        |n| (20.0 + 180.0 * scattered(n / 8) * scattered(n / 8) + 20.0 * scattered(n * 7), 1);
    for gap in [0.0, 0.05] {
        let arrivals = (0..12 * 256).map(|n| f64::from(n / 256 * 300) + gap * f64::from(n % 256));
        let desk = Desk::with(&[("t.csv", &list(arrivals, cells))]);
        let fit = desk.json("trace fit t.csv --out w.toml");
        assert_agrees(&fit);
        assert_eq!(fit["workloads"]["trace"]["group"], 8);
        let run = desk.json("run w.toml");
        assert_eq!(
            [&run["sandboxes"]["peak_alive"], &run["jobs"]["trace"]["step_s"]["count"]],
            [256, 12]
        );
        assert_near(number(&run, "/makespan_s"), 11.0 * 300.0 + 220.0, 0.03);
        assert_eq!(desk.read("w.toml").contains("rate = \"20.0000/s\""), gap > 0.0);
    }
}

#[test]
fn the_check_reports_what_a_user_gets_from_the_written_file_on_the_same_node() {
    // Those that live long all come in a row, which only the trace's own order keeps.
    let cells = |n| (if n < 100 { 100.0 } else { 1.0 }, 1);
    let desk = Desk::with(&[("t.csv", &list((0..500).map(f64::from), cells))]);
    let fit = desk.json("trace fit t.csv --out w.toml");
    assert_agrees(&fit);
    assert_eq!([&fit["check"]["peak_alive"]["trace"], &fit["check"]["node"]["cores"]], [100, 80]);
    for (side, command) in [("trace", "replay t.csv"), ("workload", "run w.toml")] {
        let run = desk.json(&format!("{command} --set nodes.n.cores=80"));
        assert_eq!(run["time_to_ready_s"]["p99"], fit["check"]["wait_p99_s"][side]);
    }
}

#[test]
fn a_daily_cycle_is_fitted_as_one_and_goes_on_past_the_trace() {
    // On each of three and a half days, one comes every 20 s from 8:00 to 16:00, and else every 200 s.
    let is_busy = |at: u32| (8 * 3_600..16 * 3_600).contains(&(at % 86_400));
    let arrivals =
        (0..302_400).step_by(20).filter(|&at| is_busy(at) || at % 200 == 0).map(f64::from);
    let desk = Desk::with(&[("t.csv", &list(arrivals, |_| (1_000.0, 1)))]);
    assert_agrees(&desk.json("trace fit t.csv --out w.toml"));
    assert!(desk.read("w.toml").contains("period = \"86400s\""));
    let days = desk.json(
        "run w.toml --set nodes.n.cores=99 --set workloads.trace.count=99999 --set duration=10d",
    );
    assert_near(number(&days, "/sandboxes/requested"), 10.0 * (8.0 * 180.0 + 16.0 * 18.0), 0.02);
}

#[test]
fn a_shuffle_takes_each_group_whole_and_once_in_each_round() {
    let scenario = "workloads.w = { count = 24, group = 2, arrivals.every = '1s', \
        draw_from = { file = 't.csv', shuffle = 3 } }";
    let trace = list((0..12).map(f64::from), |n| (0.5, n + 1));
    let desk = Desk::with(&[("t.csv", &trace), ("s.toml", scenario)]);
    desk.json("run s.toml --record sandboxes --out o");
    let drawn: Vec<u32> =
        desk.rows("o/sandboxes.csv").iter().map(|row| row["cpu"].parse().unwrap()).collect();
    assert!(drawn.chunks(2).all(|pair| pair[0] % 2 == 1 && pair[1] == pair[0] + 1));
    assert!(!drawn[..12].is_sorted() && drawn[..12] != drawn[12..]);
    for (block, first) in drawn.chunks(6).zip([1, 7, 1, 7]) {
        assert!((first..first + 6).all(|cpu| block.contains(&cpu)), "{drawn:?}");
    }
}

#[test]
fn a_fit_that_differs_from_its_trace_fails_and_is_not_labelled_as_measured() {
    // No profile resolves crowds of many sizes within years, and their wait is the life of the large
    // sandbox before each. A shuffle would put some of those much earlier.
    let round = |n: u32| {
        let (at, crowd) = (n * 10_000_000 + n * n * 100_000, 20 + 20 * n as usize);
        format!(
            "{at},1,1\n{},{},400\n{}",
            at + 5_000_000,
            100_000 << n,
            format!("{},1,1\n", at + 5_000_001).repeat(crowd)
        )
    };
    let desk = Desk::with(&[(
        "t.csv",
        &format!("start,duration,cpu\n{}", (0..6).map(round).collect::<String>()),
    )]);
    assert!(desk.error("trace fit t.csv --out w.toml", 1).contains("differs from the trace in"));
    let text = desk.read("w.toml");
    assert!(
        text.lines().any(|it| it.starts_with("arrivals") && it.contains("# assumed")),
        "{text}"
    );
}
