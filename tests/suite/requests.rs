//! The simulator, fed with requests and advanced step by step, as a live client does it.

use sandtable_config::scenario::Layers;
use sandtable_model::api::*;
use sandtable_model::driver::Mailbox;
use sandtable_model::ids::{Label, SandboxId, WorkloadId};
use sandtable_model::units::{Span, Time};
use sandtable_sim::Simulation;

type Live = Simulation<Mailbox, ()>;

fn at(seconds: u64) -> Time {
    Time(seconds * Span::SECOND.0)
}

/// One core, on which a create takes 2 s.
fn start() -> Live {
    let text = "nodes.n.cores = 1\nbackends.b.create.wait = '2s'\nworkloads.w.count = 1";
    let scenario = Layers::default().start_from_text(text).unwrap().resolve().unwrap();
    Simulation::new(&scenario.model, Mailbox::default(), ()).unwrap()
}

fn create(live: &mut Live, index: u64) -> SandboxId {
    let spec = SandboxSpec::of(Label { workload: WorkloadId(0), index });
    live.submit(Request::Create(spec, None)).unwrap().sandbox().unwrap()
}

fn compute(live: &mut Live, sandbox: SandboxId, seconds: u64) -> RequestId {
    let work = Work { cpu: Span(at(seconds).0), ..Work::default() };
    live.submit(Request::Exec(sandbox, ExecSpec { work, ..ExecSpec::default() })).unwrap()
}

/// Advances from event to event, and returns when `request` succeeded.
fn time_of_reply(live: &mut Live, request: RequestId) -> Time {
    loop {
        let mut outputs = live.client().outputs.iter();
        if outputs.any(|output| matches!(output, Output::Reply(id, Ok(_)) if *id == request)) {
            return live.now();
        }
        let next = live.next_time().unwrap();
        live.advance_to(next).unwrap();
    }
}

#[test]
fn two_commands_in_one_sandbox_share_its_core_from_the_moment_that_the_second_comes() {
    let mut live = start();
    let sandbox = create(&mut live, 0);
    // The first waits for the boot, runs alone from 2 s to 4 s, and then has 2 s of work left.
    let first = compute(&mut live, sandbox, 4);
    live.advance_to(at(4)).unwrap();
    let second = compute(&mut live, sandbox, 1);
    assert_eq!([second, first].map(|it| time_of_reply(&mut live, it)), [at(6), at(7)]);
}

#[test]
fn a_pause_holds_a_command_and_a_kill_makes_room_for_a_queued_sandbox() {
    let mut live = start();
    let [sandbox, queued] = [0, 1].map(|index| create(&mut live, index));
    let command = compute(&mut live, sandbox, 3);
    live.advance_to(at(3)).unwrap();
    live.submit(Request::Pause { sandbox, swap: false }).unwrap();
    live.advance_to(at(100)).unwrap();
    live.submit(Request::Resume(sandbox)).unwrap();
    assert_eq!(time_of_reply(&mut live, command), at(102));
    live.submit(Request::Kill(sandbox, None)).unwrap();
    assert_eq!(time_of_reply(&mut live, RequestId::Create(queued)), at(104));
    assert_eq!(live.submit(Request::Resume(sandbox)), Err(ApiError::NotFound));
}
