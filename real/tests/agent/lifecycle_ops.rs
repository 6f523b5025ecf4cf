//! What snapshots, forks, pauses and resets do. A guest's memory is read from outside, so that no
//! claim rests on its own word.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;
use sandtable_model::resources::Layer;
use sandtable_model::units::{Bytes, Span};
use sandtable_real::Runtime;
use sandtable_real::protocol::{
    Accesses, LayerSet, Mount, Outcome, Provision, Reason, Report, Request, Template,
};

use crate::driver::*;

const ROOM: Bytes = mib(16);

pub fn a_child_has_its_parents_memory_and_goes_its_own_way(runtime: Runtime) {
    let host = TestHost::new();
    let (mut agent, folder) = prepared(&host, runtime, &[]);
    let (mut other, _) = prepared(&host, runtime, &[]);
    let parent = start(&mut agent, boot(1, provision(2, &[])));
    agent.succeed(grow(1, 3));
    agent.succeed(Request::Snapshot { op: 0, sandbox: 1, snapshot: 1, note: String::new() });
    agent.succeed(grow(1, 4));

    let shared = start(&mut agent, fork(2, None, false));
    let copied = start(&mut agent, fork(3, None, true));
    let remote = start(&mut other, fork(2, Some(folder), true));
    let maps_the_snapshot = [shared, copied, remote].map(|it| maps(it).contains("/of-1/memory"));
    assert_eq!(maps_the_snapshot, [true, false, false]);

    agent.succeed(Request::Discard { op: 0, snapshot: 1 });
    assert_eq!(snapshots(&host).len(), 2, "only the templates");
    assert_eq!([parent, shared, copied, remote].map(touched_mib), [9, 5, 5, 5]);
    agent.succeed(grow(2, 1));
    assert_eq!([parent, shared, copied, remote].map(touched_mib), [9, 6, 5, 5]);
    agent.fail(grow(3, 12), Reason::BadRequest);
    agent.fail(fork(4, None, false), Reason::CreateFailed);
    assert_eq!([agent.close(), other.close()], [[], []]);
    host.assert_nothing_is_left(&[parent, shared, copied, remote]);
}

pub fn a_reset_forgets_all_that_was_touched_since_the_create(runtime: Runtime) {
    let host = TestHost::new();
    let (mut agent, _) = prepared(&host, runtime, &[]);
    let template = (runtime == Runtime::Firecracker).then_some(0);
    let mut process = start(&mut agent, boot(1, provision(2, &[])));
    for before in [None, Some(pause(0, 1, false)), Some(Request::Cancel { op: 5 })] {
        agent.succeed(grow(1, 14));
        assert_eq!(touched_mib(process), 16);
        if let Some(request) = before {
            agent.send(exec(5, 1, HOUR, Span::ZERO));
            match request {
                Request::Cancel { .. } => agent.send(request),
                _ => drop(agent.succeed(request)),
            }
            agent.send(Request::Reset { op: 0, sandbox: 1, template });
            assert_eq!([5, 0].map(|op| agent.done(op).outcome), [Outcome::Cancelled, Outcome::Ok]);
        } else {
            agent.succeed(Request::Reset { op: 0, sandbox: 1, template });
        }
        [process] = agent.sandboxes()[..].try_into().unwrap();
        assert_eq!(touched_mib(process), 2);
        assert_eq!(maps(process).contains("/snapshots/"), template.is_some());
    }
}

pub fn one_template_serves_every_variant_of_its_layers(runtime: Runtime) {
    let host = TestHost::new();
    let (mut agent, _) = prepared(&host, runtime, &[0]);
    for variant in 0..2 {
        let sandbox = variant.into();
        let restore = |provision| Request::Restore { op: 0, sandbox, template: 0, provision };
        agent.fail(restore(provision(0, &[])), Reason::BadRequest);
        let process = start(&mut agent, restore(provision(3, &[variant])));
        assert!(maps(process).contains(&format!("/store/0.{variant}")));
        assert_eq!(touched_mib(process), 3);
        // The guest checks each byte, and has its layer again after a swap.
        for request in [read(sandbox), pause(0, sandbox, true), resume(0, sandbox), read(sandbox)] {
            agent.succeed(request);
        }
    }
}

pub fn a_pause_stops_a_commands_work_and_its_wait(runtime: Runtime) {
    let host = TestHost::new();
    let mut agent = host.start(runtime);
    let process = start(&mut agent, create(0, 1));
    agent.send(exec(5, 1, Span::ZERO, ms(100)));
    std::thread::sleep(Duration::from_millis(10));
    agent.send(pause(0, 1, false));
    // On a host so slow that the wait is over, there is nothing to see.
    if matches!(agent.next(), Some(Report::Done { op: 0, .. })) {
        std::thread::sleep(Duration::from_millis(150));
        agent.succeed(resume(0, 1));
        assert!(agent.done(5).wall >= ms(100 + 150));
    } else {
        agent.done(0);
        agent.succeed(resume(0, 1));
    }

    let is_running = || threads(process).iter().any(|it| stat(it, 3).is_some_and(|it| it == "R"));
    agent.send(exec(5, 1, HOUR, Span::ZERO));
    until("it has used 20 ms", || ticks(process) >= 2);
    agent.succeed(pause(0, 1, false));
    until("it stands still", || !is_running());
    let before = ticks(process);
    agent.succeed(resume(0, 1));
    until("it works again", || ticks(process) >= before + 2);
    agent.succeed(pause(0, 1, false));
    agent.send(stop(6, 1));
    assert_eq!([5, 6].map(|op| agent.done(op).outcome), [Outcome::Cancelled, Outcome::Ok]);
    assert_eq!(agent.sandboxes(), [0; 0]);
}

pub fn a_swap_leaves_nothing_in_ram_and_loses_nothing(runtime: Runtime) {
    let host = TestHost::new();
    let (mut agent, _) = prepared(&host, runtime, &[]);
    start(&mut agent, boot(1, provision(7, &[])));
    let template = snapshots(&host);
    agent.succeed(pause(0, 1, false));
    agent.succeed(pause(0, 1, true));
    assert_eq!(agent.sandboxes(), [0; 0]);
    let swapped = snapshots(&host).into_iter().find(|it| !template.contains(it)).unwrap();
    match Command::new("fincore").args(["-nbo", "RES"]).arg(swapped.join("memory")).output() {
        Ok(output) => assert_eq!(String::from_utf8_lossy(&output.stdout).trim(), "0"),
        Err(_) => eprintln!("skipped: what a swap leaves in the page cache: there is no `fincore`"),
    }
    assert_eq!(touched_mib(start(&mut agent, resume(0, 1))), 7);
    assert_eq!(snapshots(&host), template);

    agent.succeed(pause(0, 1, true));
    agent.succeed(stop(0, 1));
    assert_eq!(snapshots(&host), template);
}

pub fn a_command_ends_once_wherever_a_swap_catches_it(runtime: Runtime) {
    let host = TestHost::new();
    let (mut agent, _) = prepared(&host, runtime, &[]);
    agent.succeed(boot(1, provision(0, &[])));
    for round in 0..16 {
        let accesses = Accesses { growth: mib(1), ..Accesses::default() };
        agent.send(Request::Exec {
            op: 5,
            sandbox: 1,
            cpu: ms(1),
            wait: ms(1),
            threads: 1,
            accesses,
        });
        std::thread::sleep(Duration::from_micros(round * round * 30));
        agent.send(pause(6, 1, true));
        agent.send(resume(7, 1));
        let mut done = [(); 3].map(|()| match agent.next() {
            Some(Report::Done { op, outcome: Outcome::Ok, .. }) => op,
            other => panic!("{other:?}"),
        });
        done.sort_unstable();
        assert_eq!((done, touched_mib(agent.sandboxes()[0])), ([5, 6, 7], round + 1));
    }
}

pub fn a_wipe_leaves_only_the_templates_and_a_killed_agent_only_a_folder(runtime: Runtime) {
    let host = TestHost::new();
    let (mut agent, _) = prepared(&host, runtime, &[]);
    let template = snapshots(&host);
    let fill = |agent: &mut Agent| {
        agent.succeed(boot(1, provision(0, &[])));
        agent.succeed(Request::Snapshot { op: 0, sandbox: 1, snapshot: 1, note: String::new() });
        agent.succeed(fork(2, None, false));
        agent.succeed(pause(0, 2, true));
        assert_eq!(snapshots(&host).len(), 3);
    };
    fill(&mut agent);
    agent.send(exec(5, 1, HOUR, Span::ZERO));
    agent.send(Request::Wipe);
    assert_eq!(agent.done(5).outcome, Outcome::Cancelled);
    until("all is gone", || agent.sandboxes().is_empty() && snapshots(&host) == template);

    fill(&mut agent);
    let processes = agent.sandboxes();
    signal(agent.process.id(), Signal::KILL);
    agent.status();
    until("the sandboxes are gone", || !processes.iter().any(|&id| is_alive(id)));
    host.start(Runtime::Process).close();
    host.assert_nothing_is_left(&processes);
}

pub fn snapshots_are_refused_where_there_are_none(runtime: Runtime) {
    let host = TestHost::new();
    let mut agent = host.start(runtime);
    agent.succeed(create(0, 1));
    for request in [
        Request::Snapshot { op: 0, sandbox: 1, snapshot: 1, note: String::new() },
        Request::Reset { op: 0, sandbox: 1, template: Some(0) },
        pause(0, 1, true),
        fork(2, None, false),
    ] {
        agent.fail(request, Reason::BadRequest);
    }
    agent.succeed(exec(0, 1, ms(1), Span::ZERO));
    agent.send(Request::Prepare { templates: Vec::new(), swaps: false, room: Bytes(u64::MAX) });
    match runtime {
        Runtime::Process => assert!(agent.refusal(2).contains("only the probe guest")),
        _ => assert!(agent.refusal(3).contains("cannot hold snapshots")),
    }
    host.assert_nothing_is_left(&[]);
}

/// An agent that may swap and has one template, if its runtime has snapshots, and its folder.
pub fn prepared(host: &TestHost, runtime: Runtime, shapes: &[u32]) -> (Agent, String) {
    let mut agent = host.start(runtime);
    if runtime == Runtime::Process {
        return (agent, String::new());
    }
    let layer_sets = vec![LayerSet { shape: 0, variants: 2, size: mib(1) }];
    agent.send(Request::PopulateStore { layer_sets, room: Bytes::ZERO });
    assert_eq!(agent.next(), Some(Report::StorePopulated));
    let templates = vec![Template { memory: Bytes::ZERO, room: ROOM, shapes: shapes.into() }];
    agent.send(Request::Prepare { templates, swaps: true, room: Bytes::ZERO });
    match agent.next() {
        Some(Report::Prepared { folder }) => (agent, folder),
        other => panic!("{other:?}"),
    }
}

pub fn pause(op: u64, sandbox: u64, swap: bool) -> Request {
    Request::Pause { op, sandbox, swap }
}

pub fn resume(op: u64, sandbox: u64) -> Request {
    Request::Resume { op, sandbox }
}

const fn mib(count: u64) -> Bytes {
    Bytes(count << 20)
}

fn provision(resident: u64, variants: &[u32]) -> Provision {
    let mount = |&variant| Mount { layer: Layer { shape: 0, variant }, is_whole: true };
    let layers = variants.iter().map(mount).collect();
    Provision { room: ROOM, resident: mib(resident), layers, ..Provision::default() }
}

fn boot(sandbox: u64, provision: Provision) -> Request {
    Request::Create { op: 0, sandbox, threads: 1, memory: Bytes::ZERO, provision }
}

fn fork(sandbox: u64, folder: Option<String>, copies: bool) -> Request {
    Request::Fork { op: 0, sandbox, parent: 1, folder, copies }
}

fn take(sandbox: u64, accesses: Accesses) -> Request {
    Request::Exec { op: 0, sandbox, cpu: Span::ZERO, wait: Span::ZERO, threads: 1, accesses }
}

fn grow(sandbox: u64, by: u64) -> Request {
    take(sandbox, Accesses { growth: mib(by), ..Accesses::default() })
}

fn read(sandbox: u64) -> Request {
    take(sandbox, Accesses { reads: vec![Bytes(100_000)], ..Accesses::default() })
}

/// Returns the process that `request` starts.
fn start(agent: &mut Agent, request: Request) -> u32 {
    let before = agent.sandboxes();
    agent.succeed(request);
    agent.sandboxes().into_iter().find(|process| !before.contains(process)).unwrap()
}

fn snapshots(host: &TestHost) -> Vec<PathBuf> {
    entries(&host.tmp()).iter().flat_map(|folder| entries(&folder.join("snapshots"))).collect()
}

fn maps(process: u32) -> String {
    fs::read_to_string(format!("/proc/{process}/maps")).unwrap()
}

/// A guest touches a page by writing a 1 at its start.
fn touched_mib(process: u32) -> u64 {
    let memory = File::open(format!("/proc/{process}/mem")).unwrap();
    let (mut touched, mut count) = ([0; 4096], 0);
    touched[0] = 1;
    for line in maps(process).lines().filter(|line| line.contains(" rw-p ")) {
        let mut ends = line.split(['-', ' ']).map(|end| u64::from_str_radix(end, 16));
        let (from, to) = (ends.next().unwrap().unwrap(), ends.next().unwrap().unwrap());
        if to - from >= ROOM.0 {
            let mut bytes = vec![0; (to - from) as usize];
            memory.read_exact_at(&mut bytes, from).unwrap();
            count += bytes.chunks(4096).filter(|page| *page == touched).count() as u64;
        }
    }
    count * 4096 / Bytes::MIB.0
}
