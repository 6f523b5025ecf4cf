//! However a sandbox or an agent ends, no process, socket or file remains.

use std::fs;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process_group};
use sandtable_model::units::Span;
use sandtable_real::protocol::{Outcome, Reason, Report, Request, VERSION};
use sandtable_real::{Runtime, doctor};

use crate::driver::*;

/// An agent with sandbox 1 idle, 2 working in operation 12, and 3 waiting in operation 13.
fn busy(host: &TestHost, runtime: Runtime) -> (Agent, Vec<u32>) {
    let mut agent = host.start(runtime);
    for sandbox in 1..=3 {
        agent.succeed(create(0, sandbox));
    }
    agent.send(exec(12, 2, HOUR, Span::ZERO));
    agent.send(exec(13, 3, Span::ZERO, HOUR));
    agent.succeed(exec(0, 1, Span::ZERO, Span::ZERO));
    let processes = agent.sandboxes();
    assert_eq!(processes.len(), 3);
    assert_eq!(host.sockets(), if runtime == Runtime::Firecracker { 3 } else { 0 });
    (agent, processes)
}

fn cancelled(reports: Vec<Report>) -> Vec<u64> {
    let op = |report| match report {
        Report::Done { op, outcome: Outcome::Cancelled, .. } => op,
        other => panic!("{other:?}"),
    };
    let mut ops: Vec<_> = reports.into_iter().map(op).collect();
    ops.sort_unstable();
    ops
}

pub fn closing_the_input_cancels_and_destroys_everything(runtime: Runtime) {
    let host = TestHost::new();
    let (mut agent, processes) = busy(&host, runtime);
    // A coordinator that is killed may leave half a line.
    agent.write(br#"{"type":"st"#);
    assert_eq!(cancelled(agent.close()), [12, 13]);
    host.assert_nothing_is_left(&processes);
}

pub fn closing_the_output_destroys_everything(runtime: Runtime) {
    let host = TestHost::new();
    let (mut agent, processes) = busy(&host, runtime);
    agent.output = None;
    until("the agent notices", || {
        agent.send(stop(0, 9));
        !is_alive(agent.process.id())
    });
    assert_eq!(agent.status(), Some(0));
    host.assert_nothing_is_left(&processes);
}

pub fn sigterm_and_sighup_destroy_everything(runtime: Runtime) {
    for which in [Signal::TERM, Signal::HUP] {
        let host = TestHost::new();
        let (mut agent, processes) = busy(&host, runtime);
        signal(agent.process.id(), which);
        assert_eq!(agent.status(), Some(0));
        assert_eq!(cancelled(agent.close()), [12, 13]);
        host.assert_nothing_is_left(&processes);
    }
}

pub fn ctrl_c_touches_nothing(runtime: Runtime) {
    let host = TestHost::new();
    let (mut agent, _) = busy(&host, runtime);
    // The signal goes to the whole group, as it does from a terminal.
    kill_process_group(Pid::from_child(&agent.process), Signal::INT).unwrap();
    agent.succeed(exec(0, 1, ms(1), ms(20)));
    assert_eq!(cancelled(agent.close()), [12, 13]);
}

pub fn a_killed_agent_takes_its_sandboxes_along(runtime: Runtime) {
    let host = TestHost::new();
    let (mut agent, processes) = busy(&host, runtime);
    agent.process.kill().unwrap();
    assert_eq!(agent.status(), None);
    until("the sandboxes are gone", || !processes.iter().any(|&id| is_alive(id)));
    // Any agent sweeps, whatever its runtime.
    host.start(Runtime::Process).close();
    host.assert_nothing_is_left(&processes);
}

pub fn a_death_is_reported_once(runtime: Runtime) {
    let host = TestHost::new();
    let (mut agent, processes) = busy(&host, runtime);
    processes.iter().for_each(|&id| signal(id, Signal::KILL));
    let mut reports = [(); 3].map(|()| match agent.next().unwrap() {
        Report::Died { sandbox, detail, .. } => (sandbox, detail),
        Report::Done {
            op, outcome: Outcome::Failed { reason: Reason::Crashed, detail }, ..
        } => (op, detail),
        other => panic!("{other:?}"),
    });
    reports.sort();
    assert_eq!(reports.each_ref().map(|(id, _)| *id), [1, 12, 13]);
    assert!(reports.iter().all(|(_, detail)| detail.contains("SIGKILL")), "{reports:?}");
    assert_eq!((agent.sandboxes(), host.sockets()), (vec![], 0));
    agent.fail(exec(0, 1, ms(1), ms(1)), Reason::Crashed);
    agent.succeed(stop(0, 1));
    assert_eq!(agent.close(), []);
}

pub fn a_sweep_takes_only_dead_agents_folders(runtime: Runtime) {
    let host = TestHost::new();
    let mut living = host.start(runtime);
    let name = entries(&host.tmp())[0].to_str().unwrap().to_owned();
    let like_ours = |digit: &str| format!("{}{}", &name[..name.len() - 16], digit.repeat(16));
    let folder = |path: String, mode, file: &str| {
        fs::DirBuilder::new().mode(mode).create(&path).unwrap();
        fs::write(format!("{path}/{file}"), "").unwrap();
        path
    };
    folder(like_ours("0"), 0o700, "thesis.tex");
    folder(like_ours("1"), 0o700, "0.sock");
    let target = folder(like_ours("z"), 0o700, "probe.elf");
    symlink(target, like_ours("2")).unwrap();
    fs::write(like_ours("3"), "").unwrap();
    let listing =
        || -> Vec<_> { entries(&host.tmp()).into_iter().map(|it| (entries(&it), it)).collect() };
    let spared = listing();

    folder(like_ours("4"), 0o700, "probe.elf");
    host.start(runtime).close();
    assert_eq!(listing(), spared);
    living.succeed(create(0, 1));
}

pub fn a_vm_that_dies_in_boot_fails_with_its_last_words(runtime: Runtime) {
    let host = TestHost::new();
    host.fake_firecracker("1.16.1", r"printf 'out of \033[31mluck' >&2; exit 9");
    let mut agent = host.start(runtime);
    let detail = agent.fail(create(0, 1), Reason::CreateFailed);
    assert!(detail.contains("exit status: 9") && detail.contains("out of  [31mluck"), "{detail}");
    assert_eq!(agent.sandboxes(), [0; 0]);
    assert_eq!(agent.close(), []);
    host.assert_nothing_is_left(&[]);
}

pub fn a_vm_that_hangs_in_boot_times_out(runtime: Runtime) {
    // One VM hangs in silence, and the other floods its log.
    for script in ["exec sleep 1000", "exec yes"] {
        let host = TestHost::new();
        host.fake_firecracker("1.16.1", script);
        let agent = Agent::spawn(host.command().env("SANDTABLE_BOOT_TIMEOUT", "0.2"));
        let mut agent = agent.greet(runtime, doctor::host().cpus);
        let done = agent.ask(create(0, 1));
        assert!(matches!(done.outcome, Outcome::Failed { reason: Reason::BootTimeout, .. }));
        assert!(done.wall >= ms(200));
        assert_eq!(agent.sandboxes(), [0; 0]);
        agent.close();
        host.assert_nothing_is_left(&[]);
    }
}

pub fn a_hanging_create_can_be_cancelled(runtime: Runtime) {
    let host = TestHost::new();
    host.fake_firecracker("1.16.1", "sleep 1000 & wait");
    let mut agent = host.start(runtime);
    agent.send(create(5, 1));
    let mut helpers = Vec::new();
    until("the script has a child", || {
        helpers = agent.sandboxes().into_iter().flat_map(children).collect();
        !helpers.is_empty()
    });
    agent.succeed(stop(0, 2));
    agent.send(Request::Cancel { op: 5 });
    assert_eq!(agent.done(5).outcome, Outcome::Cancelled);
    agent.succeed(stop(0, 1));
    assert_eq!(agent.sandboxes(), [0; 0]);
    until("the script's child is gone too", || !is_alive(helpers[0]));
}

pub fn a_disk_that_fills_fails_creates_until_there_is_room(runtime: Runtime) {
    let host = TestHost::new();
    // The root, the agent's folder, the probe guest and two sockets.
    let Some(agent) = on_a_small_disk(&host, "nr_inodes=5") else { return };
    let mut agent = agent.greet(runtime, doctor::host().cpus);
    agent.succeed(create(0, 1));
    agent.succeed(create(0, 2));
    agent.fail(create(0, 3), Reason::DiskFull);
    agent.succeed(stop(0, 1));
    agent.succeed(create(0, 3));
    assert_eq!(agent.close(), []);
}

pub fn a_full_disk_is_refused(runtime: Runtime) {
    let host = TestHost::new();
    let Some(mut agent) = on_a_small_disk(&host, "size=4k") else { return };
    agent.send(Request::Hello {
        version: VERSION,
        setup: runtime.into(),
        cpus: doctor::host().cpus,
    });
    assert!(agent.refusal(3).contains("No space left"));
}

/// An agent whose `TMPDIR` is a tmpfs that only it sees. Leaving a file there makes its status 99.
fn on_a_small_disk(host: &TestHost, options: &str) -> Option<Agent> {
    let mount = format!(r#"mount -t tmpfs -o {options} tmpfs "$TMPDIR""#);
    let mut trial = Command::new("unshare");
    let trial = trial.args(["-rm", "sh", "-c", &mount]).env("TMPDIR", host.tmp()).output();
    if !trial.is_ok_and(|trial| trial.status.success()) {
        eprintln!("skipped: a full disk ({options}): `unshare -rm` cannot mount a tmpfs here");
        return None;
    }
    let script = format!(r#"{mount}; "$@"; s=$?; [ -z "$(ls -A "$TMPDIR")" ] || s=99; exit $s"#);
    Some(Agent::spawn(&mut host.through(&["unshare", "-rm", "sh", "-c", &script, "sh"])))
}
