//! `sim sweep`: its files, and that they are the same however the runs were made.

use serde_json::json;

use crate::program::{Desk, assert_near, number};

const SCENARIO: &str = "nodes.n.cores = 2\nworkloads.w = { count = 50, lifetime.exp = '10s' }";
const SWEEP: &str =
    "sweep s.toml --vary nodes.n.count=1..3 --vary scheduler.policy=best-fit,random --seeds 4";

fn desk() -> Desk {
    let desk = Desk::with(&[("s.toml", SCENARIO)]);
    desk.json(&format!("{SWEEP} --threads 1 --out plain"));
    desk
}

#[test]
fn each_point_is_the_mean_of_plain_runs_with_students_interval() {
    let desk = desk();
    let run = |seed| {
        let line =
            format!("run s.toml --set nodes.n.count=2 --set scheduler.policy=random --seed {seed}");
        number(&desk.json(&line), "/makespan_s")
    };
    let runs = [1, 2, 3, 4].map(run);
    let mean = runs.iter().sum::<f64>() / 4.0;
    let error = (runs.iter().map(|run| (run - mean).powi(2)).sum::<f64>() / 3.0 / 4.0).sqrt();
    let point = &desk.json(SWEEP)["points"][3];
    assert_eq!(point["set"], json!({ "nodes.n.count": 2, "scheduler.policy": "random" }));
    assert_near(number(point, "/figures/makespan_s/high"), mean + 3.182 * error, 1e-4);

    let is_ours = |row: &crate::program::Row| row["point"] == "3" && row["figure"] == "makespan_s";
    let rows = desk.rows("plain/runs.csv").into_iter().filter(|row| row["point"] == "3");
    assert_eq!(rows.map(|row| row["makespan_s"].parse().unwrap()).collect::<Vec<f64>>(), runs);
    desk.json(&format!("{SWEEP} --long --out long"));
    let rows = desk.rows("long/runs.csv").into_iter().filter(is_ours);
    assert_eq!(rows.map(|row| row["value"].parse().unwrap()).collect::<Vec<f64>>(), runs);
    let tidy = desk.rows("plain/sweep.csv").into_iter().find(is_ours).unwrap();
    assert_eq!(tidy["scheduler.policy"], "random");
    assert_near(tidy["mean"].parse().unwrap(), mean, 1e-12);
}

#[test]
fn each_figure_keeps_its_name_whichever_others_a_point_has() {
    // Four sandboxes on two cores take two rounds of 10 s, from 2 s on.
    let scenario = "nodes.n.cores = 2\nworkloads.w = { count = 4, start = '2s', lifetime = '10s' }";
    let desk = Desk::with(&[("s.toml", scenario)]);
    for flags in [
        "--vary warmup=0s,1s",
        "--vary workloads.w.retry=false,{attempts=2}",
        "--vary nodes.c.count=0,1 --set nodes.c.cores=1 --set cloud.nodes=c",
    ] {
        let sweep = desk.json(&format!("sweep s.toml --seeds 1 {flags} --out o"));
        for row in desk.rows("o/runs.csv") {
            let values = ["makespan_s", "workloads.w.makespan_s", "sandboxes.completed"];
            assert_eq!(values.map(|figure| &*row[figure]), ["22", "22", "4"], "{flags}");
        }
        for point in sweep["points"].as_array().unwrap() {
            let means = ["makespan_s", "workloads.w.makespan_s", "sandboxes.completed"]
                .map(|figure| number(point, &format!("/figures/{figure}/mean")));
            assert_eq!(means, [22.0, 22.0, 4.0], "{flags}");
        }
    }
}

#[test]
fn threads_and_shards_change_no_byte_and_a_torn_line_is_made_again() {
    let desk = desk();
    desk.json(&format!("{SWEEP} --threads 5 --out threads"));
    assert!(desk.files("threads") == desk.files("plain"));

    assert_eq!(desk.json(&format!("{SWEEP} --shard 2/3 --out shards"))["runs"], 8);
    let ledger = format!("shards/.sandtable-sweep/{}", desk.list("shards/.sandtable-sweep")[0]);
    let (name, text) = &desk.files(&ledger)[0];
    std::fs::write(desk.path(&ledger).join(name), &text[..text.len() - 9]).unwrap();
    assert!(desk.error(&format!("{SWEEP} --out shards"), 0).contains("7 of 24 runs"));
    assert!(desk.files("shards") == desk.files("plain"));
}

#[test]
fn runs_of_another_scenario_are_never_taken_over() {
    let desk = desk();
    desk.json(&format!("{SWEEP} --shard 1/1 --set workloads.w.count=9 --out o"));
    assert!(desk.error(&format!("{SWEEP} --out o"), 0).contains("not resuming"));
    assert_eq!(desk.read("o/sweep.json"), desk.read("plain/sweep.json"));
}

#[cfg(unix)]
#[test]
fn an_interrupted_sweep_keeps_its_runs() {
    let desk = Desk::with(&[("s.toml", SCENARIO)]);
    // The second point would take hours.
    let line = "sweep s.toml --vary workloads.w.count=5,1e10 --set workloads.w.arrivals.every=1s \
                --set nodes.n.cores=99 --set duration=3650d --seeds 3 --threads 1 --out o";
    let mut sweep = desk.command(line).stderr(std::process::Stdio::null()).spawn().unwrap();
    let kept = || {
        let ledger = std::fs::read_dir(desk.path("o/.sandtable-sweep")).ok()?.next()?.ok()?.path();
        Some(
            std::fs::read_to_string(std::fs::read_dir(ledger).ok()?.next()?.ok()?.path())
                .ok()?
                .lines()
                .count(),
        )
    };
    while kept() != Some(3) && sweep.try_wait().unwrap().is_none() {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    std::process::Command::new("sh")
        .args(["-c", &format!("kill -INT {}", sweep.id())])
        .status()
        .unwrap();
    assert_eq!(sweep.wait().unwrap().code(), Some(130));
    assert_eq!(desk.list("o"), [".sandtable-sweep"]);
    // This shard holds only the second run, which was kept.
    assert_eq!(desk.json(&format!("{line} --shard 2/6"))["runs"], 0);
}

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[test]
fn a_slurm_job_array_gives_the_same_bytes() {
    let Some(slurm) = crate::slurm::Slurm::start() else { return };
    let desk = desk();
    let submit = |more: &[&str]| {
        slurm.point(&mut desk.command(SWEEP)).args(["--slurm", "2"]).args(more).output().unwrap()
    };
    let out = "-it's $(here) 100%a";
    let done = submit(&[&format!("--out={out}")]);
    let said = String::from_utf8_lossy(&done.stderr);
    assert!(done.status.success() && said.contains("an array of 2 tasks"), "{said}");
    assert!(desk.files(out) == desk.files("plain"));
    assert_eq!(submit(&["--sbatch=--partition=absent"]).status.code(), Some(3));
}

#[test]
fn a_bad_point_or_too_many_runs_is_refused_before_any_run() {
    let desk = Desk::with(&[("s.toml", SCENARIO)]);
    let refusals = [
        ("--vary scheduler.policy=random,rnadom,best-fit", "--vary scheduler.policy=rnadom"),
        ("--vary nodes.n.count=1..1000 --vary scheduler.k=1..1000", "1 million runs"),
        ("--vary nodes.n.count=1 --vary nodes.n.count=2", "twice"),
        ("--show makespan", "did you mean `makespan_s`"),
    ];
    for (flags, why) in refusals {
        assert!(desk.error(&format!("sweep s.toml {flags}"), 2).contains(why), "{flags}");
    }
    assert_eq!(desk.list("."), ["s.toml"]);
}

#[test]
fn names_stay_text_in_every_file() {
    let scenario = "nodes.'<i>'.cores = 1\nworkloads.'=<b>' = { count = 2, lifetime = '1s' }";
    let desk = Desk::with(&[("s.toml", scenario)]);
    desk.json("sweep s.toml --vary nodes.'<i>'.count=1,2 --show workloads.=<b>.makespan_s --out o");
    let report = desk.read("o/report.html");
    assert!(report.contains("&lt;i&gt;") && !report.contains("<i>") && !report.contains("=<b>"));
    assert_eq!(desk.rows("o/sweep.csv")[0]["nodes.\"<i>\".count"], "1");
}

#[test]
fn figures_that_a_table_has_no_room_for_are_named() {
    let desk = Desk::with(&[("s.toml", SCENARIO)]);
    let show = "makespan_s,stop_s.p50,stop_s.p90,stop_s.p99,stop_s.max,stop_s.mean";
    let printed = desk.output(&format!("{SWEEP} --show {show} --out o")).stdout;
    for text in [String::from_utf8(printed).unwrap(), desk.read("o/report.html")] {
        assert!(text.contains("in sweep.csv: stop_s.max, stop_s.mean"), "{text}");
    }
}

#[test]
fn no_band_hides_another_and_a_log_axis_says_so() {
    let desk = Desk::with(&[("s.toml", SCENARIO)]);
    let vary = "--vary nodes.n.count=1,10,100 --vary scheduler.policy=best-fit,random";
    desk.json(&format!("sweep s.toml {vary} --show makespan_s --out o"));
    let report = desk.read("o/report.html");
    assert_eq!(report.matches("<polygon opacity=\"0.25\"").count(), 2);
    assert!(report.contains("nodes.n.count (log scale)"));
}

#[test]
fn a_run_takes_one_row_and_replaces_a_sweep_of_format_1() {
    let desk = Desk::with(&[("s.toml", SCENARIO)]);
    desk.bring("tests/samples/studies-1", "o");
    desk.json("sweep s.toml --vary nodes.n.count=1..20 --seeds 1 --show makespan_s --out o");
    assert_eq!([desk.rows("o/runs.csv").len(), desk.rows("o/sweep.csv").len()], [20, 20]);
    let files = ["runs.csv", "sweep.csv", "sweep.json"];
    let bytes: usize = files.iter().map(|name| desk.read(&format!("o/{name}")).len()).sum();
    assert!(bytes < 20 * 2000, "{bytes} bytes");
}
