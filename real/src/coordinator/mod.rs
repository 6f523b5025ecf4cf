//! Runs the model by the wall clock, against one agent for each node. It makes no decision: it
//! turns the model's actions into requests, and the agents' reports into events.

mod session;

use std::io::{self, Write};
use std::process::Command;
use std::time::Duration;

use sandtable_model::limits::Limit;
use sandtable_model::scenario::{NodeId, Scenario};
use sandtable_model::units::Time;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::Runtime;
use crate::journal::{self, Header};
use crate::link::{GRACE, Heard, Link};
use crate::protocol::{Report, Request, VERSION, printable};
use session::Session;

/// Agents that are ready for one run. Dropping it ends them, and all that they made.
pub struct Coordinator {
    links: Vec<Link>,
    inbox: UnboundedReceiver<Heard>,
    header: Header,
    executor: tokio::runtime::Runtime,
}

/// How far a run has come.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    pub now: Time,
    pub requested: u64,
    pub ended: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("cannot start a node's agent: {0}")]
    Spawn(io::Error),
    #[error("{message}")]
    Refused { message: String, help: String },
    #[error("a node did not become ready: {0}")]
    NotReady(String),
    #[error("cannot write the journal: {0}")]
    Journal(io::Error),
    #[error("cannot set a timer: {0}")]
    Timer(io::Error),
    #[error(transparent)]
    Limit(#[from] Limit),
}

const START_UP: Duration = Duration::from_secs(60);

impl Coordinator {
    /// Starts an agent by `command` for each of `nodes`, on those of the host's CPUs.
    pub fn start(
        runtime: Runtime,
        nodes: &[Vec<usize>],
        command: impl Fn() -> Command,
    ) -> Result<Self, Fault> {
        let executor = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(Fault::Spawn)?;
        let (reports, inbox) = unbounded_channel();
        let version = env!("CARGO_PKG_VERSION").into();
        let header = Header { format: journal::FORMAT, version, runtime, nodes: Vec::new() };
        let mut coordinator = Self { links: Vec::new(), inbox, header, executor };
        let Self { links, inbox, header, executor } = &mut coordinator;
        executor.block_on(async {
            // One at a time, so that none measures its speed of work beside another.
            for (node, cpus) in (0..).map(NodeId).zip(nodes) {
                let link = Link::open(command(), node, reports.clone()).map_err(Fault::Spawn)?;
                link.send(Request::Hello { version: VERSION, runtime, cpus: cpus.clone() });
                links.push(link);
                match tokio::time::timeout(START_UP, inbox.recv())
                    .await
                    .ok()
                    .flatten()
                    .map(|(_, heard)| heard)
                {
                    Some(Ok(Report::Ready { host, .. })) => header.nodes.push((cpus.clone(), host)),
                    Some(Ok(Report::Refused { message, help })) => {
                        return Err(Fault::Refused { message, help });
                    }
                    Some(Ok(other)) => {
                        return Err(Fault::NotReady(printable(&format!("it said {other:?}"))));
                    }
                    Some(Err(why)) => return Err(Fault::NotReady(why)),
                    None => return Err(Fault::NotReady(format!("no answer within {START_UP:?}"))),
                }
            }
            Ok(())
        })?;
        Ok(coordinator)
    }

    /// Runs the scenario, and writes nothing but its journal. `threads` says for each workload how
    /// many its commands may ask for. `go_on` is asked several times a second, and its no
    /// interrupts the run.
    pub fn run(
        mut self,
        scenario: &Scenario,
        threads: &[u16],
        journal: impl Write,
        go_on: impl FnMut(Progress) -> bool,
    ) -> Result<(), Fault> {
        let Self { links, inbox, header, executor } = &mut self;
        executor
            .block_on(Session::begin(scenario, threads, links, journal, header)?.run(inbox, go_on))
    }
}

impl Drop for Coordinator {
    fn drop(&mut self) {
        self.links.iter_mut().for_each(Link::hang_up);
        self.executor.block_on(async {
            let deadline = tokio::time::Instant::now() + GRACE;
            for link in self.links.drain(..) {
                link.close(deadline).await;
            }
        });
    }
}
