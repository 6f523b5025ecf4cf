//! Hosts files: their errors, and runs through a real `sshd` and a real Slurm.

use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::program::skip;
use crate::program::{Desk, SIM};
use crate::real::{Running, children, has_firecracker, has_two_cores, is_gone, signal, wait_until};
use crate::slurm::Slurm;
use crate::sshd::Sshd;

/// Two sandboxes stay on each node, while a client keeps asking for short ones.
const TWO_NODES: &str = r#"
    duration = "10min"
    nodes.n = { count = 2, cores = 1, cpu_overcommit = 8 }
    scheduler.policy = "round-robin"
    workloads.a = { count = 4, lifetime = "1h" }
    workloads.more = { arrivals.closed = 1, exec = { cpu = "1ms", wait = "20ms" } }
"#;
/// As an option or as shell code, it would not be found.
const ODD: &str = "-o it's \"$(echo odd)\" \\! ;/-a sim";

/// With a program at [`ODD`] that talks as a login script might, notes its id and becomes `sim`.
fn desk() -> Desk {
    let script = format!(
        "#!/bin/sh\nprintf 'Welcome\\nno newline'\necho $$ >\"$0.id\"\nexec '{SIM}' \"$@\"\n"
    );
    let desk = Desk::with(&[("s.toml", TWO_NODES), (ODD, &script)]);
    std::fs::set_permissions(desk.path(ODD), PermissionsExt::from_mode(0o755)).unwrap();
    desk
}

/// `kept` takes the first node. `lost` takes the second, and runs the program at [`ODD`].
fn write_hosts(desk: &Desk, kept: &str, lost: &str) {
    let hosts = format!(
        "[hosts.kept]\n{kept}\nruntime = 'process'\nnodes = ['n-0']\n\
         [hosts.lost]\n{lost}\nruntime = 'process'\nlost_after = '2s'\nprogram = {}\n",
        json!(desk.path(ODD))
    );
    std::fs::write(desk.path("hosts.toml"), hosts).unwrap();
}

/// Runs [`TWO_NODES`], and calls `cut` with the ids of the coordinator and of the second agent.
fn lose_the_second_node(
    desk: &Desk,
    prepare: impl FnOnce(&mut Command),
    cut: impl FnOnce(u32, u32),
) {
    let mut command = desk.command("run s.toml --on hosts.toml --verify --out o");
    prepare(command.stdout(Stdio::null()).stderr(Stdio::null()));
    let mut run = Running(command.spawn().unwrap());
    let journal = || std::fs::read_to_string(desk.path("o/journal.jsonl")).unwrap_or_default();
    let stops = |text: &str| text.matches(r#""task":"stop""#).count();
    wait_until("a short life on each node", || stops(&journal()) >= 4);
    let agent: u32 = desk.read(&format!("{ODD}.id")).trim().parse().unwrap();
    let sandboxes = children(agent);
    assert!(sandboxes.len() >= 2);

    cut(run.0.id(), agent);
    let since_the_loss = || journal().split_once("node_lost").map_or(0, |(_, rest)| stops(rest));
    wait_until("lives after the loss", || since_the_loss() >= 4);
    wait_until("a clean host", || is_gone(&agent) && sandboxes.iter().all(is_gone));
    signal("INT", run.0.id());
    assert_eq!(run.0.wait().unwrap().code(), Some(130));

    assert!(journal().contains("on `lost` was lost: its agent was silent for 2s"));
    let summary: Value = desk.read("o/summary.json").parse().unwrap();
    assert_eq!(summary["workloads"]["a"]["reasons"], json!({ "node_lost": 2, "interrupted": 2 }));
    let hosts = &summary["real"]["hosts"];
    assert_eq!(hosts["kept"]["lost_nodes"], json!([]));
    assert_eq!(hosts["lost"]["lost_nodes"], json!(["n-1"]));
    assert_eq!(hosts["lost"]["failed"], summary["reasons"]["node_lost"]);
    let rows = desk.rows("o/sandboxes.csv");
    assert_eq!(hosts["kept"]["sandboxes"], rows.iter().filter(|row| row["node"] == "n-0").count());
    let header: Value = journal().lines().next().unwrap().parse().unwrap();
    assert_ne!(header["nodes"][0][0], header["nodes"][1][0], "the nodes shared a core");
    assert_eq!(desk.json("journal check o")["digest"], summary["digest"]);
}

#[test]
fn over_ssh_a_cut_line_loses_one_node_and_both_ends_notice() {
    let test = "over_ssh_a_cut_line_loses_one_node_and_both_ends_notice";
    let Some(sshd) = Sshd::start(test).filter(|_| has_two_cores(test)) else { return };
    let desk = desk();
    write_hosts(&desk, &sshd.keys("direct"), &sshd.keys("fragile"));
    lose_the_second_node(&desk, |_| {}, |_, _| sshd.cut());

    // `kept` had no program, and so was sent this one.
    let copies: Vec<_> = std::fs::read_dir(sshd.path("cache/sandtable")).unwrap().collect();
    let [Ok(copy)] = &copies[..] else { panic!("{copies:?}") };
    assert!(std::fs::read(copy.path()).unwrap() == std::fs::read(SIM).unwrap());
}

#[test]
fn under_slurm_a_frozen_srun_loses_one_node_and_no_job_is_left() {
    let test = "under_slurm_a_frozen_srun_loses_one_node_and_no_job_is_left";
    let Some(slurm) = Slurm::start().filter(|_| has_two_cores(test)) else { return };
    let desk = desk();
    write_hosts(&desk, "srun = []", &format!("srun = ['--job-name', {}]", json!(ODD)));
    let freeze = |coordinator, _| {
        let names = slurm.ask("squeue", &["--noheader", "--sort=j", "--format=%j"]);
        assert_eq!(names, format!("{ODD}\nsandtable"));
        let line = |id: &u32| std::fs::read_to_string(format!("/proc/{id}/cmdline")).unwrap();
        signal(
            "STOP",
            children(coordinator).into_iter().find(|id| line(id).contains(ODD)).unwrap(),
        );
    };
    lose_the_second_node(&desk, |command| _ = slurm.point(command), freeze);
    wait_until("an empty queue", || slurm.ask("squeue", &["--noheader"]).is_empty());
}

#[test]
fn under_slurm_what_cannot_fit_is_refused_at_once_and_a_wait_is_named() {
    let Some(slurm) = Slurm::start() else { return };
    let scenario = "nodes = { ours.cores = 1, theirs.cores = 1 }\nworkloads.w.count = 1";
    let hosts = "hosts.here = { runtime = 'process', nodes = 'ours-0' }
        hosts.cluster = { runtime = 'process', srun = ['--begin=now+1hour'] }";
    let desk = Desk::with(&[("s.toml", scenario), ("h.toml", hosts)]);
    for (line, why) in [
        ("run s.toml --set nodes.theirs.cores=60000", "Slurm's largest on the host `cluster`"),
        ("run s.toml --set nodes.ours.cores=60000", "60000 cores on the host `here`"),
        ("calibrate --cores 60000 --out c.toml", "Slurm's largest on the host `cluster`"),
    ] {
        let output =
            slurm.point(&mut desk.command(&format!("{line} --on h.toml"))).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && said.contains(why), "{line}: {said}");
    }

    let mut command = desk.command("run s.toml --on h.toml");
    command.stderr(std::fs::File::create(desk.path("said")).unwrap());
    let mut run = Running(slurm.point(&mut command).spawn().unwrap());
    wait_until("a job", || !slurm.ask("squeue", &["--noheader"]).is_empty());
    assert!(desk.read("said").contains("Slurm to start 1 job of 1 core for the host `cluster`"));
    signal("INT", run.0.id());
    assert_eq!(run.0.wait().unwrap().code(), Some(130));
}

#[test]
fn within_an_allocation_nodes_share_its_memory_and_start_side_by_side() {
    let test = "within_an_allocation_nodes_share_its_memory_and_start_side_by_side";
    let Some(slurm) = Slurm::start().filter(|_| has_two_cores(test)) else { return };
    let scenario = "nodes.n = { count = 2, cores = 1 }\nworkloads.w.count = 2";
    let hosts = "hosts.cluster = { runtime = 'process', srun = ['--mem=1G'] }";
    let desk = Desk::with(&[("s.toml", scenario), ("h.toml", hosts)]);
    // Under `srun` the coordinator is itself a step, which holds all of the job's CPUs.
    for allocator in ["salloc", "srun"] {
        let mut command = Command::new(allocator);
        command.args(["--cpus-per-task=2", "--mem=1G", SIM, "run", "s.toml", "--on", "h.toml"]);
        command
            .args(["--json", "--out", allocator])
            .current_dir(desk.path(""))
            .stdin(Stdio::null());
        let output = slurm.point(&mut command).output().unwrap();
        assert!(
            output.status.success(),
            "{allocator}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        let summary: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(summary["sandboxes"]["completed"], 2);
    }
}

#[test]
fn over_ssh_a_dropped_login_is_tried_again() {
    let Some(sshd) = Sshd::start("over_ssh_a_dropped_login_is_tried_again") else { return };
    // With no `program`, the first login is the one that copies `sim`.
    for program in [format!("program = '{SIM}'"), String::new()] {
        let hosts = format!("[hosts.a]\n{}\nruntime = 'process'\n{program}", sshd.keys("fragile"));
        sshd.drop_connections(2);
        assert_eq!(
            Desk::with(&[("h.toml", &hosts)]).json("doctor --on h.toml")["hosts"]["a"]["ready"],
            true
        );
        assert_eq!(sshd.drop_connections(0), 0);
    }
}

#[test]
fn over_ssh_many_hosts_stay_within_the_servers_limit_on_logins() {
    let test = "over_ssh_many_hosts_stay_within_the_servers_limit_on_logins";
    let Some(sshd) = Sshd::start(test) else { return };
    let keys = format!("{}\nruntime = 'process'\nprogram = '{SIM}'", sshd.keys("direct"));
    let hosts: String =
        (0..24).map(|n| format!("[hosts.h{n}]\n{keys}\nnodes = 'n-{n}'\n")).collect();
    let scenario = "nodes.n = { count = 24, cores = 1000 }\nworkloads.w.count = 1";
    // Only when all have answered does it turn out that they are one machine, and too small.
    let said =
        Desk::with(&[("s.toml", scenario), ("h.toml", &hosts)]).error("run s.toml --on h.toml", 2);
    assert!(said.contains("24000 cores") && !said.contains("Connection"), "{said}");
}

#[test]
fn with_39_address_bits_the_doctor_a_calibration_and_a_run_agree_that_there_are_no_layers() {
    let test =
        "with_39_address_bits_the_doctor_a_calibration_and_a_run_agree_that_there_are_no_layers";
    let narrow =
        "#!/bin/sh\nexec unshare -rm sh -c 'mount --bind cpuinfo /proc/cpuinfo && exec \"$@\"' sh";
    let desk = Desk::with(&[
        ("cpuinfo", "address sizes\t: 39 bits physical, 48 bits virtual\n"),
        ("narrow", &format!("{narrow} '{SIM}' \"$@\"\n")),
        ("h.toml", "hosts.a = { runtime = 'firecracker', program = './narrow' }"),
        (
            "s.toml",
            "nodes.n.cores = 1\nlayers.l.size = '1MiB'\nworkloads.w = { count = 1, image = 'l' }",
        ),
    ]);
    std::fs::set_permissions(desk.path("narrow"), PermissionsExt::from_mode(0o755)).unwrap();
    let trial =
        Command::new(desk.path("narrow")).arg("--version").current_dir(desk.path("")).output();
    if !trial.is_ok_and(|it| it.status.success()) {
        return skip(test, "it needs a mount namespace");
    } else if !has_firecracker(test) {
        return;
    }
    let why = "40 physical address bits, not 39";
    let doctor = &desk.json("doctor --on h.toml")["hosts"]["a"];
    assert!(doctor["ready"] == true && doctor["findings"].to_string().contains(why), "{doctor}");
    assert!(desk.error("run s.toml --on h.toml", 3).contains(why));
    desk.json("calibrate --on h.toml --quick --cores 1 --out c.toml");
    let costs = desk.read("c.toml");
    assert!(
        costs.contains("\ntouch =") && !costs.contains("\nmount =") && !costs.contains("\nread ="),
        "{costs}"
    );
}

#[test]
fn a_frozen_agent_is_given_up_and_ended() {
    if has_two_cores("a_frozen_agent_is_given_up_and_ended") {
        let desk = desk();
        write_hosts(&desk, "", "");
        lose_the_second_node(&desk, |_| {}, |_, agent| signal("STOP", agent));
    }
}

#[test]
fn the_doctor_reports_each_host_and_the_users_host_check_holds() {
    let test = "the_doctor_reports_each_host_and_the_users_host_check_holds";
    let Some(sshd) = Sshd::start(test) else { return };
    let host = |name: &str| {
        format!(
            "[hosts.'{name}']\n{}\nruntime = 'process'\nprogram = '{SIM}'\nnodes = []\n",
            sshd.keys(name)
        )
    };
    // As an option, the last would make `ssh` print its version and succeed.
    let desk = Desk::with(&[("h.toml", &["direct", "stranger", "-V"].map(host).concat())]);
    let output = desk.output("doctor --on h.toml --json");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(3));
    assert_eq!(report["hosts"]["direct"]["ready"], true, "{report}");
    assert_eq!(report["hosts"]["stranger"]["ready"], false);
    assert!(said.contains("Host key verification failed") && !said.contains("OpenSSH_"), "{said}");
}

#[test]
fn another_release_is_refused_before_anything_runs() {
    // To the agent, this makes the coordinator another release.
    let script = format!("#!/bin/sh\nsed -u 's/\"release\":\"/&9/' | '{SIM}' node\n");
    let hosts = "[hosts.old]\nruntime = 'process'\nprogram = './old'";
    let desk = Desk::with(&[("s.toml", TWO_NODES), ("old", &script), ("h.toml", hosts)]);
    std::fs::set_permissions(desk.path("old"), PermissionsExt::from_mode(0o755)).unwrap();
    let message = desk.error("run s.toml --on h.toml", 3);
    let ours = env!("CARGO_PKG_VERSION");
    assert!(
        message.contains(&format!("`old`, the coordinator is Sandtable 9{ours}, the agent {ours}"))
    );
    assert!(!desk.path("reports").exists());
}

#[test]
fn a_faulty_hosts_file_is_refused_at_its_line() {
    let faults = [
        ("runtme = 'process'", "h.toml:2:1", "did you mean `runtime`?"),
        ("nodes = []", "h.toml:1:", "needs `runtime`"),
        ("runtime = 'docker'", "h.toml:2:1", "unknown runtime"),
        ("ssh = 'x'\nsrun = []", "h.toml:3:1", "cannot stand beside `ssh`"),
        ("srun = '-p cpu'", "h.toml:2:1", "must be a list"),
        ("ssh = ''", "h.toml:2:1", "is empty"),
        ("runtime = 'process'\nlost_after = 5", "h.toml:3:1", "unit"),
        ("runtime = 'process'\ntmpdir = '~/x'", "h.toml:3:1", "no home folder"),
        ("runtime = 'process'\nimage = 'x'", "h.toml:3:1", "needs `runtime = \"firecracker\"`"),
        ("runtime = 'firecracker'\nscratch = '1GiB'", "h.toml:3:1", "needs `image`"),
        ("runtime = 'process'\nnodes = ['n-0']", "h.toml:1:", "node `n-1`"),
        ("runtime = 'process'\n[hosts.b]\nruntime = 'process'", "h.toml:3:", "needs `nodes`"),
        ("runtime = 'process'\n[hosts.b]\nruntime = 'process'\nnodes = 'n1'", "h.toml:3:", "`n1`"),
        (
            "runtime = 'process'\nnodes = 'n-0'\n[hosts.b]\nruntime = 'process'\nnodes = 'n-0'",
            "h.toml:6:1",
            "and so does `a`",
        ),
    ];
    for (keys, place, words) in faults {
        let desk = Desk::with(&[("s.toml", TWO_NODES), ("h.toml", &format!("[hosts.a]\n{keys}"))]);
        let message = desk.error("run s.toml --on h.toml", 2);
        assert!(message.contains(place) && message.contains(words), "{keys}: {message}");
    }
}

#[test]
fn the_twin_compares_each_host() {
    if !has_two_cores("the_twin_compares_each_host") {
        return;
    }
    let scenario = "nodes.n = { count = 2, cores = 1, cpu_overcommit = 8 }\n\
        scheduler.policy = 'round-robin'\nworkloads.w = { count = 5, exec.wait = '10ms' }";
    let hosts = "hosts.a = { runtime = 'process', nodes = 'n-1' }\nhosts.b.runtime = 'process'";
    let costs = "backends.b.create.wait = '1ms'";
    let desk = Desk::with(&[("s.toml", scenario), ("h.toml", hosts), ("c.toml", costs)]);
    let twin = desk.json("twin s.toml --on h.toml --calibration c.toml --repeats 1");
    for (host, placed) in [("a", 2.0), ("b", 3.0)] {
        let [sandboxes, ready, ..] = &twin["hosts"][host].as_array().unwrap()[..] else { panic!() };
        assert_eq!([&sandboxes["subject"], &sandboxes["reference"]], [placed; 2]);
        assert_eq!(
            (&ready["figure"], &ready["subject"]),
            (&json!("time_to_ready_s.p50"), &json!(0.001))
        );
    }
}

#[test]
fn a_sweep_with_more_tasks_than_an_array_may_have_uses_fewer() {
    let Some(slurm) = Slurm::start() else { return };
    let desk = Desk::with(&[("s.toml", "nodes.n.cores = 1\nworkloads.w.count = 1")]);
    let mut sweep = desk.command("sweep s.toml --vary workloads.w.count=1..5 --slurm 5 --out o");
    let output = slurm.point(&mut sweep).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    // Its `MaxArraySize` of 3 allows the indices 1 and 2.
    assert!(output.status.success() && said.contains("an array of 2 tasks"), "{said}");
}
