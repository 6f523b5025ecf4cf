//! The model on real processes and microVMs, and what is left when a run is cut short.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::program::{Desk, SIM, skip};

pub const NODE: &str = "nodes.n = { cores = 1, cpu_overcommit = 8 }\n";
const SHORT: &str = r#"
    nodes.n = { cores = 1, cpu_overcommit = 3, start_slots = 2 }
    scheduler.probe_interval = "20ms"
    workloads.w = { count = 6, arrivals.poisson = "200/s", steps = 2, think = "5ms", exec = { cpu = "5ms", wait = "10ms" } }
    workloads.x = { count = 1, exec.wait = "1h", ttl = "50ms" }
"#;
/// Two are soon done, and three stay until something ends them.
const LONG: &str = r#"
    nodes.n = { cores = 1, cpu_overcommit = 8 }
    workloads.done = { count = 2, exec.cpu = "1ms" }
    workloads.stay = { count = 3, lifetime = "1h" }
"#;

pub fn has_firecracker(test: &str) -> bool {
    static MISSING: LazyLock<Option<&str>> = LazyLock::new(|| {
        let has_kvm = std::fs::File::options().read(true).write(true).open("/dev/kvm").is_ok();
        if !has_kvm || Command::new("firecracker").arg("--version").output().is_err() {
            return Some("its Firecracker part needs /dev/kvm, and `firecracker` on the PATH");
        }
        // Only this finding skips a test, so that the tests still catch the doctor's other faults.
        let findings = sandtable_real::doctor::examine(sandtable_real::Runtime::Firecracker);
        let is_unfiltered = findings.iter().any(|it| it.detail.contains("has no seccomp filter"));
        is_unfiltered.then_some("the `firecracker` on the PATH is a build with no seccomp filter")
    });
    MISSING.inspect(|why| skip(test, why)).is_none()
}

pub fn has_two_cores(test: &str) -> bool {
    let has_two = std::thread::available_parallelism().unwrap().get() >= 2;
    if !has_two {
        skip(test, "it needs two cores");
    }
    has_two
}

pub fn worlds(test: &str) -> impl Iterator<Item = &'static str> + use<> {
    ["process"].into_iter().chain(has_firecracker(test).then_some("firecracker"))
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(120), "never: {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn signal(name: &str, process: u32) {
    assert!(
        Command::new("sh")
            .args(["-c", &format!("kill -{name} {process}")])
            .status()
            .unwrap()
            .success()
    );
}

pub fn children(process: u32) -> Vec<u32> {
    let threads =
        std::fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    let lists =
        threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("children")).ok());
    lists.collect::<String>().split_whitespace().map(|id| id.parse().unwrap()).collect()
}

pub fn is_gone(process: &u32) -> bool {
    std::fs::read_to_string(format!("/proc/{process}/stat"))
        .map_or(true, |stat| stat.contains(") Z "))
}

/// A test that fails must not leave its run going.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
    }
}

/// A run that goes on until it is told to end.
pub struct Run {
    pub desk: Desk,
    coordinator: Running,
}

impl Run {
    pub fn start(world: &str, scenario: &str) -> Self {
        let desk = Desk::with(&[("s.toml", scenario), ("tmp/.keep", "")]);
        let mut command = desk.command(&format!("run s.toml --on {world} --verify --out o"));
        command.env("TMPDIR", desk.path("tmp")).stdout(Stdio::null()).stderr(Stdio::null());
        Self { coordinator: Running(command.spawn().unwrap()), desk }
    }

    pub fn await_done(&self, kind: &str, count: usize) {
        let kind = format!(r#""event":{{"done":{{"op":{{"{kind}":"#);
        wait_until(&kind, || {
            let journal = std::fs::read_to_string(self.desk.path("o/journal.jsonl"));
            journal.unwrap_or_default().matches(&kind).count() >= count
        });
    }

    pub fn sandboxes(&self) -> Vec<u32> {
        children(self.coordinator.0.id()).into_iter().flat_map(children).collect()
    }

    pub fn layers(&self) -> PathBuf {
        let folders = self.desk.list("tmp").into_iter();
        let mut layers = folders.map(|name| self.desk.path(&format!("tmp/{name}/layers")));
        layers.find(|path| path.exists()).unwrap()
    }

    /// Each file of the cache, with the whole MiB that it takes on the disk.
    pub fn cache(&self) -> Vec<(String, u64)> {
        let files = std::fs::read_dir(self.layers().join("cache")).unwrap().flatten();
        let file = |it: std::fs::DirEntry| {
            Some((
                it.file_name().into_string().ok()?,
                it.metadata().ok()?.blocks() * 512 / (1 << 20),
            ))
        };
        let mut files: Vec<_> = files.filter_map(file).collect();
        files.sort();
        files
    }

    pub fn interrupt(mut self) -> Value {
        signal("TERM", self.coordinator.0.id());
        assert_eq!(self.coordinator.0.wait().unwrap().code(), Some(130));
        assert_eq!(self.desk.list("tmp"), [".keep"]);
        self.desk.read("o/summary.json").parse().unwrap()
    }
}

/// A run of `LONG` whose short sandboxes have ended, and whose long ones are ready.
struct UnderWay {
    desk: Desk,
    coordinator: Running,
    agents: Vec<u32>,
    sandboxes: Vec<u32>,
}

impl UnderWay {
    fn start(world: &str, scenario: &str) -> Self {
        let run = Run::start(world, scenario);
        for (kind, count) in [("create", 5), ("exec", 2), ("stop", 2)] {
            run.await_done(kind, count);
        }
        let (agents, sandboxes) = (children(run.coordinator.0.id()), run.sandboxes());
        assert_eq!(sandboxes.len(), 3);
        Self { desk: run.desk, coordinator: run.coordinator, agents, sandboxes }
    }

    /// Requires this exit status, and that no process is left.
    fn end(&mut self, status: Option<i32>) {
        assert_eq!(self.coordinator.0.wait().unwrap().code(), status);
        wait_until("every process gone", || self.agents.iter().chain(&self.sandboxes).all(is_gone));
    }

    /// Requires that what was measured is kept, and that no scratch file is.
    fn has_failed(&self, reason: &str, count: u64) {
        let summary: Value = self.desk.read("o/summary.json").parse().unwrap();
        assert_eq!(
            (&summary["reasons"][reason], &summary["sandboxes"]["failed"]),
            (&count.into(), &count.into())
        );
        assert_eq!(
            (&summary["exec_s"]["count"], &summary["time_to_ready_s"]["count"]),
            (&2.into(), &5.into())
        );
        assert_eq!(self.desk.json("trace stats o/trace.csv")["sandboxes"], 5);
        assert_eq!(self.desk.json("journal check o")["digest"], summary["digest"]);
        assert_eq!(self.desk.list("tmp"), [".keep"]);
    }
}

#[test]
fn a_real_run_makes_the_models_decisions_and_does_the_same_work() {
    for world in worlds("a_real_run_makes_the_models_decisions_and_does_the_same_work") {
        let desk = Desk::with(&[("s.toml", SHORT)]);
        let real = desk.json(&format!("run s.toml --on {world} --verify --out real"));
        assert_eq!((&real["world"], &real["sandboxes"]["completed"]), (&world.into(), &6.into()));
        assert_eq!((&real["reasons"]["ttl"], &real["exec_s"]["count"]), (&1.into(), &12.into()));
        assert!(
            real["sandboxes"]["peak_alive"].as_u64() <= Some(3)
                && real["nodes"]["peak_creates"].as_u64() <= Some(2)
        );
        assert!(
            real["percentiles"]["exec_s"][0].as_f64() >= Some(0.010),
            "a command skipped its wait"
        );
        assert_eq!(desk.json("journal check real")["digest"], real["digest"]);

        desk.json("run s.toml --out simulated");
        desk.json("replay real --out replayed");
        desk.json(&format!("replay real --on {world} --out again"));
        for other in ["simulated", "replayed", "again"] {
            let comparison = desk.json(&format!("compare real {other}"));
            assert!(
                !comparison["warnings"].to_string().contains("same work"),
                "{other}: {comparison}"
            );
            assert_eq!(comparison["reference"]["world"], world);
        }
    }
}

#[test]
fn the_results_of_a_real_run_are_replaced_only_by_force() {
    let desk = Desk::with(&[("s.toml", SHORT)]);
    desk.json("run s.toml --on process");
    for world in ["sim", "process"] {
        assert!(
            desk.error(&format!("run s.toml --on {world} --out reports/s+process"), 2)
                .contains("--force")
        );
    }
    desk.json("run s.toml --force --out reports/s+process");
    assert!(!desk.path("reports/s+process/journal.jsonl").exists());
}

#[test]
fn what_the_host_cannot_hold_is_refused_with_a_change_that_fits() {
    let desk = Desk::with(&[("s.toml", SHORT)]);
    let excesses = [
        "--set nodes.n.count=9 --set nodes.n.cores=9999",
        "--set nodes.n.memory=99PB",
        "--set nodes.n.speed=2",
        "--set nodes.n.cpu_overcommit=1e9 --set workloads.w.count=1e9 --set duration=50ms",
        "--set workloads.w.cpu=2000 --set workloads.w.exec.threads=2000 --set nodes.n.cores=4000",
    ];
    for excess in excesses {
        let command = format!("run s.toml --on process --force {excess}");
        let message = desk.error(&command, 2);
        let (_, change) = message.trim().split_once("this would fit: ").unwrap();
        desk.json(&format!("{command} {change}"));
    }
}

#[test]
fn ctrl_c_keeps_what_was_measured_and_leaves_nothing() {
    for world in worlds("ctrl_c_keeps_what_was_measured_and_leaves_nothing") {
        let mut run = UnderWay::start(world, LONG);
        signal("INT", run.coordinator.0.id());
        run.end(Some(130));
        run.has_failed("interrupted", 3);
    }
}

#[test]
fn a_killed_coordinator_leaves_only_a_journal_that_gives_its_results() {
    for world in worlds("a_killed_coordinator_leaves_only_a_journal_that_gives_its_results") {
        let mut run = UnderWay::start(world, LONG);
        run.coordinator.0.kill().unwrap();
        run.end(None);
        assert!(run.desk.error("replay o", 2).contains("sim journal recover o"));
        run.desk.json("journal recover o");
        run.has_failed("coordinator_lost", 3);
        assert!(!run.desk.path("o/.sandtable-partial").exists());
    }
}

#[test]
fn a_killed_agent_fails_its_sandboxes_and_the_next_start_sweeps_up() {
    for world in worlds("a_killed_agent_fails_its_sandboxes_and_the_next_start_sweeps_up") {
        let mut run = UnderWay::start(world, LONG);
        signal("KILL", run.agents[0]);
        run.end(Some(3));
        let mut next = run.desk.command("run s.toml --set workloads.stay.count=0 --on process");
        assert!(next.env("TMPDIR", run.desk.path("tmp")).output().unwrap().status.success());
        run.has_failed("node_lost", 3);
    }
}

#[test]
fn a_run_goes_on_without_a_lost_node() {
    if !has_two_cores("a_run_goes_on_without_a_lost_node") {
        return;
    }
    let scenario = LONG.replace("cores = 1", "count = 2, cores = 1");
    let mut run = UnderWay::start("process", &(scenario + "scheduler.policy = 'round-robin'"));
    let (lost, other) = (children(run.agents[0]), children(run.agents[1]));
    signal("KILL", run.agents[0]);
    wait_until("the loss", || run.desk.read("o/journal.jsonl").contains("node_lost"));
    assert!(!other.is_empty() && !other.iter().any(is_gone));
    signal("INT", run.coordinator.0.id());
    run.end(Some(130));
    let reasons = run.desk.read("o/summary.json").parse::<Value>().unwrap()["reasons"].clone();
    assert_eq!(
        (&reasons["node_lost"], &reasons["interrupted"]),
        (&lost.len().into(), &other.len().into())
    );
}

#[test]
fn a_sandbox_that_dies_is_counted_as_crashed() {
    for world in worlds("a_sandbox_that_dies_is_counted_as_crashed") {
        let mut run = UnderWay::start(world, LONG);
        run.sandboxes.iter().for_each(|sandbox| signal("KILL", *sandbox));
        run.end(Some(0));
        run.has_failed("crashed", 3);
    }
}

#[test]
fn a_vm_that_dies_or_hangs_in_boot_or_finds_no_disk_is_counted_by_its_reason() {
    if !has_firecracker("a_vm_that_dies_or_hangs_in_boot_or_finds_no_disk_is_counted_by_its_reason")
    {
        return;
    }
    let fakes = [
        ("exit 1", "create_failed"),
        ("exec sleep 999", "boot_timeout"),
        ("echo No space left on device", "disk_full"),
    ];
    for (behaviour, reason) in fakes {
        let script = format!(
            "#!/bin/sh\nPATH=${{PATH#*:}}\n\
             case \"$*\" in --version | *seccomp-check) exec firecracker \"$@\"; esac\n{behaviour}\n"
        );
        let desk =
            Desk::with(&[("s.toml", SHORT), ("bin/firecracker", &script), ("tmp/.keep", "")]);
        std::fs::set_permissions(desk.path("bin/firecracker"), PermissionsExt::from_mode(0o755))
            .unwrap();
        let path = format!("{}:{}", desk.path("bin").display(), std::env::var("PATH").unwrap());
        let mut command = desk.command("run s.toml --on firecracker --verify --json");
        let heartbeat_timeout = if reason == "boot_timeout" { "0.2" } else { "100" };
        command
            .env("PATH", path)
            .env("TMPDIR", desk.path("tmp"))
            .env("SANDTABLE_BOOT_TIMEOUT", heartbeat_timeout);
        let summary: Value = serde_json::from_slice(&command.output().unwrap().stdout).unwrap();
        assert_eq!(
            (&summary["reasons"][reason], desk.list("tmp")),
            (&7.into(), vec![".keep".into()]),
            "{summary}"
        );
    }
}

#[test]
fn a_full_disk_ends_the_run_and_keeps_the_journal_so_far() {
    let desk = Desk::with(&[
        ("s.toml", "nodes.n.cores = 1\nworkloads.w = { count = 9999, arrivals.closed = 1 }"),
        ("disk/.keep", ""),
    ]);
    let on_a_small_disk = |script: &str| {
        let script = format!("mount -t tmpfs -o size=64k tmpfs disk && {script}");
        Command::new("unshare")
            .args(["-rm", "sh", "-c", &script, SIM])
            .current_dir(desk.path(""))
            .output()
    };
    if !on_a_small_disk("true").is_ok_and(|output| output.status.success()) {
        return skip(
            "a_full_disk_ends_the_run_and_keeps_the_journal_so_far",
            "it needs a mount namespace",
        );
    }
    let output =
        on_a_small_disk("\"$0\" run s.toml --on process --out disk/o; echo $?; cp -r disk/o o")
            .unwrap();
    assert_eq!(output.stdout, b"3\n");
    assert!(String::from_utf8_lossy(&output.stderr).contains("sim journal recover"));
    assert_eq!(desk.list("o"), ["journal.jsonl", "scenario.toml"]);
    let summary = desk.json("journal recover o");
    assert!(
        summary["sandboxes"]["completed"].as_u64() > Some(0)
            && summary["real"]["cut_short"] == "coordinator_lost"
    );
}

#[test]
fn a_host_without_firecracker_is_told_so_and_nothing_stands_in() {
    let desk = Desk::with(&[("s.toml", SHORT)]);
    for command in
        ["doctor --on firecracker", "run s.toml --on firecracker", "twin s.toml --on firecracker"]
    {
        let output = desk.command(command).env("PATH", desk.path("nowhere")).output().unwrap();
        assert_eq!(output.status.code(), Some(3), "{command}");
        assert!(
            String::from_utf8_lossy(&output.stderr).to_lowercase().contains("firecracker")
                || !has_firecracker(command)
        );
    }
    assert_eq!(desk.list("."), ["s.toml"]);
    assert_eq!(desk.json("doctor")["worlds"]["process"]["ready"], true);
}

#[test]
fn the_twin_calibrates_predicts_measures_and_gates() {
    let desk = Desk::with(&[("s.toml", SHORT)]);
    let twin = desk.json("twin s.toml --on process --quick --repeats 2 --out t");
    assert_eq!(
        desk.list("t"),
        ["calibration.toml", "comparison.json", "predicted", "real-1", "real-2", "report.html"]
    );
    let figure = |run: &str| {
        desk.read(&format!("t/{run}/summary.json")).parse::<Value>().unwrap()["time_to_ready_s"]["p50"].as_f64().unwrap()
    };
    let (predicted, one, other, row) =
        (figure("predicted"), figure("real-1"), figure("real-2"), &twin["figures"][0]);
    let middle = (one + other) / 2.0;
    assert!((row["error"].as_f64().unwrap() - (predicted / middle - 1.0)).abs() < 1e-9);
    assert!((row["spread"].as_f64().unwrap() - (one - other).abs() / middle).abs() < 1e-9);
    assert!(predicted > 0.0 && row["fitted"] == false);

    let again = "twin s.toml --on process --calibration t/calibration.toml --repeats 1 --out t";
    assert!(desk.error(again, 2).contains("--force"));
    assert!(
        desk.error(&format!("{again} --force --within 0%"), 1).contains("the error is over 0%")
    );
    desk.json(&format!("{again} --force --within 1e9%"));
    assert!(!desk.path("t/real-2").exists());
    assert!(desk.error("calibrate --on process --out t/calibration.toml", 2).contains("--force"));
    assert!(
        desk.error("calibrate --on process --force --out s.toml", 2).contains("no calibration")
    );
}
