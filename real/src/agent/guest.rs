//! The three things that a sandbox's process can hold, behind one set of operations.

use std::io;
use std::time::Instant;

use firecracker_rs_sdk::models::vm::State;
use rustix::process::Signal;
use sandtable_model::units::{Bytes, Span};

use super::child::{Child, Gone, Mishap};
use super::clock::{self, span};
use super::console::Console;
use super::firecracker::{self, Size};
use super::launcher::Program;
use super::linux::Machine;
use super::node::Shared;
use super::probe::Probe;
use crate::protocol::{Mount, Ran, Reason};

#[derive(Default)]
pub struct Guest {
    pub kind: Kind,
    /// A Linux guest makes no use of it.
    pub console: Console,
    /// What is left of a command's wait, and since when that has been running down.
    wait: Span,
    waits_since: Option<Instant>,
}

#[derive(Default)]
pub enum Kind {
    #[default]
    Process,
    Probe(Probe),
    Linux(Box<Machine>),
}

pub enum Job {
    /// Chores and fixed work, in the forms of `guests/`, and then a wait.
    Work {
        chores: Vec<u64>,
        word: u64,
        wait: Span,
    },
    Shell {
        text: String,
        max_output: Bytes,
    },
}

pub struct Failure(pub Reason, pub String);

impl Kind {
    /// Makes the files that it needs, and gives the program that runs it.
    pub fn prepare(node: &Shared, layers: &[Mount], size: Size) -> io::Result<(Program, Self)> {
        let storage = node.storage.get();
        let paths = storage.iter().flat_map(|it| layers.iter().map(|mount| it.mount(*mount)));
        let paths = paths.collect::<io::Result<Vec<_>>>()?;
        let Some(firecracker) = &node.equipment.firecracker else {
            let words = paths.into_iter().map(Into::into).collect();
            let folder = storage.map(|storage| storage.folder().into());
            return Ok((Program { words, folder, jail: None }, Self::Process));
        };
        if let Some(outfit) = &firecracker.linux {
            let (program, machine) = Machine::prepare(firecracker, outfit, size)?;
            return Ok((program, Self::Linux(Box::new(machine))));
        }
        let (program, probe) = Probe::prepare(firecracker, &node.mounts, &paths)?;
        Ok((program, Self::Probe(probe)))
    }

    pub fn probe(&self) -> Result<&Probe, Mishap> {
        match self {
            Self::Probe(probe) => Ok(probe),
            _ => Err("only the probe guest has snapshots".into()),
        }
    }

    /// Removes its files, once its process is gone.
    pub async fn remove(&mut self) {
        if let Self::Linux(machine) = std::mem::take(self) {
            machine.remove().await;
        }
    }
}

impl Guest {
    pub async fn boot(&mut self, child: &mut Child, size: Size) -> Result<(), Mishap> {
        match &mut self.kind {
            Kind::Linux(machine) => return machine.boot(child, size).await,
            Kind::Probe(probe) => probe.boot(child, size).await?,
            Kind::Process => {}
        }
        self.console.expect_a_boot();
        Ok(self.console.finish(child).await?)
    }

    pub fn has_a_shell(&self) -> bool {
        matches!(self.kind, Kind::Linux(_))
    }

    /// [`Guest::finish`] does the job.
    pub fn begin(&mut self, child: &Child, job: Job) {
        (self.wait, self.waits_since) = (Span::ZERO, None);
        match (&mut self.kind, job) {
            (Kind::Linux(machine), Job::Shell { text, max_output }) => {
                machine.begin_a_shell(child, &text, max_output);
            }
            (_, Job::Shell { .. }) => unreachable!("a sandbox asks `has_a_shell` first"),
            (kind, Job::Work { chores, word, wait }) => {
                match kind {
                    Kind::Linux(machine) => machine.begin_work(word),
                    _ => self.console.order(&chores, word),
                }
                self.wait = wait;
            }
        }
    }

    /// It may be abandoned, and taken up again.
    pub async fn finish(&mut self, child: &mut Child) -> Result<(), Failure> {
        match &mut self.kind {
            Kind::Linux(machine) => machine.finish(child).await?,
            _ => self.console.finish(child).await?,
        }
        if self.console.has_misread {
            let why = "it read bytes of a layer that were never fetched, or were changed";
            return Err(Failure(Reason::BadRead, why.into()));
        }
        let waited = self.waits_since.map(|since| span(since.elapsed())).unwrap_or_default();
        self.waits_since.get_or_insert_with(Instant::now);
        tokio::select! {
            biased;
            waited = clock::wait(self.wait - waited) => {
                waited.map_err(|error| Failure(Reason::Crashed, format!("no timer: {error}")))
            }
            () = child.ended() => Err(Gone.into()),
        }
    }

    /// Waits for its process to end, and misses no answer that comes meanwhile.
    pub async fn watch(&mut self, child: &mut Child) -> Gone {
        while let Ok(output) = child.output().await {
            self.console.hear(output);
        }
        Gone
    }

    pub async fn pause(&mut self, child: &mut Child) -> Result<(), Mishap> {
        self.wait -= self.waits_since.take().map(|since| span(since.elapsed())).unwrap_or_default();
        self.console.settle(child).await?;
        self.enter(child, State::Paused, Signal::STOP).await
    }

    pub async fn resume(&mut self, child: &mut Child) -> Result<(), Mishap> {
        self.enter(child, State::Resumed, Signal::CONT).await
    }

    /// The figures of the shell command that has just ended, if one has.
    pub fn take_ran(&mut self, child: &Child) -> Option<Ran> {
        if let Kind::Linux(machine) = &mut self.kind { machine.take_ran(child) } else { None }
    }

    async fn enter(
        &mut self,
        child: &mut Child,
        state: State,
        signal: Signal,
    ) -> Result<(), Mishap> {
        match &mut self.kind {
            Kind::Probe(probe) => {
                return firecracker::call(probe.socket(), async |mut api| api.enter(state).await)
                    .await;
            }
            // After a resume through its API, Firecracker 1.16 delivers nothing more over a vsock.
            Kind::Linux(machine) => machine.keep_time(state == State::Resumed),
            Kind::Process => {}
        }
        Ok(child.signal(signal).await?)
    }
}

impl From<Gone> for Failure {
    fn from(Gone: Gone) -> Self {
        Self(Reason::Crashed, "it ended during a command".into())
    }
}
