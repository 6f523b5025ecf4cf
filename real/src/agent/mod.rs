//! The node agent: it carries out a coordinator's requests and reports what they took. It decides
//! nothing, queues nothing and retries nothing.
//!
//! One thread runs the event loop, with a task for each sandbox. One more starts processes.

mod api;
mod child;
mod clock;
mod firecracker;
mod host;
mod launcher;
mod node;
mod readiness;
mod requirements;
mod sandbox;
mod scheduling;
mod scratch;
mod stdio;
#[path = "../../guests/work.rs"]
#[allow(unsafe_code)]
mod work;

use std::io;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use serde::Deserialize;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::LocalSet;

use crate::protocol::{self, Report, Request, VERSION};
use node::Node;
use stdio::Input;

pub(crate) use clock::wait;
pub(crate) use host::host;
pub(crate) use requirements::examine;

/// Serves one coordinator on standard input and output until either closes, or until SIGTERM or
/// SIGHUP, and then destroys what it made. It ignores SIGINT, which is the coordinator's to handle.
///
/// It changes the process's limits, signal handlers and affinity, so call it from `main`, before
/// any other thread starts. The status is 0, or after a refusal 2 for a bad line and 3 for a host
/// that lacks something.
pub fn serve() -> ExitCode {
    scheduling::make_room_for_files();
    run(agent()).and_then(|status| status).unwrap_or_else(|error| {
        eprintln!("error: the node agent cannot start: {error}");
        ExitCode::from(Refusal::HOST)
    })
}

/// Why the agent cannot go on.
struct Refusal {
    message: String,
    help: String,
    status: u8,
}

impl Refusal {
    const INPUT: u8 = 2;
    const HOST: u8 = 3;

    fn input(message: String) -> Self {
        let help = "run the same version of `sim` at both ends, and let nothing else write to the \
                    agent's input";
        Self { message, help: help.into(), status: Self::INPUT }
    }

    fn host(message: String, help: String) -> Self {
        Self { message, help, status: Self::HOST }
    }
}

fn run<T>(task: impl Future<Output = T>) -> io::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    Ok(LocalSet::new().block_on(&runtime, task))
}

async fn agent() -> io::Result<ExitCode> {
    let _ignored = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hang_up = signal(SignalKind::hangup())?;
    let (reports, outbox) = unbounded_channel();
    let mut output = tokio::task::spawn_local(stdio::write_reports(outbox));

    let mut node = None;
    let result = tokio::select! {
        result = converse(&mut node, &reports) => result,
        () = reports.closed() => Ok(()),
        _ = terminate.recv() => Ok(()),
        _ = hang_up.recv() => Ok(()),
    };
    let mut status = 0;
    if let Err(refusal) = result {
        let _ = reports.send(Report::Refused { message: refusal.message, help: refusal.help });
        status = refusal.status;
    }
    if let Some(node) = node {
        node.close().await;
    }
    drop(reports);
    // A coordinator that no longer reads must not keep the agent alive.
    let _ = tokio::time::timeout(Duration::from_secs(2), &mut output).await;
    Ok(ExitCode::from(status))
}

/// The node goes into `slot`, so that it can be closed however this ends.
async fn converse(
    slot: &mut Option<Node>,
    reports: &UnboundedSender<Report>,
) -> Result<(), Refusal> {
    let mut input = Input::new();
    let Some((line, _)) = input.line().await else { return Ok(()) };
    let (runtime, cpus) = hello(&line)?;
    scheduling::pin(&cpus)?;
    let equipment = requirements::equip(runtime).await.1?;
    let host = host::facts(&equipment);
    scheduling::ask_for_short_slices();
    let _ = reports.send(Report::Ready { version: VERSION, host });

    let node = slot.insert(Node::new(equipment, reports.clone()));
    let mut number = 1u64;
    while let Some((line, received)) = input.line().await {
        number += 1;
        serve_line(node, &line, received).map_err(|why| {
            Refusal::input(format!("line {number} of the agent's input is not a request: {why}"))
        })?;
    }
    Ok(())
}

fn serve_line(node: &Node, line: &[u8], received: Instant) -> Result<(), String> {
    match protocol::decode(line)? {
        Request::Hello { .. } => Err("`hello` comes once".into()),
        request => {
            node.handle(request, received);
            Ok(())
        }
    }
}

fn hello(line: &[u8]) -> Result<(crate::Runtime, Vec<usize>), Refusal> {
    // The version is read alone, since another version's `hello` may differ in all else.
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let why = match (protocol::decode(line), protocol::decode(line)) {
        (Ok(Versioned { version }), _) if version != VERSION => {
            let message = format!("the coordinator speaks protocol {version}, the agent {VERSION}");
            return Err(Refusal::input(message));
        }
        (_, Ok(Request::Hello { runtime, cpus, .. })) => return Ok((runtime, cpus)),
        (_, Ok(_)) => "another request came first".into(),
        (_, Err(why)) => why,
    };
    Err(Refusal::input(format!("line 1 of the agent's input is not `hello`: {why}")))
}
