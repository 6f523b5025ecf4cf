//! The three kinds of guest (process, probe and Linux) behind one set of operations.

use std::io;
use std::time::Instant;

use firecracker_rs_sdk::models::vm::State;
use rustix::process::Signal;
use sandtable_model::units::{Bytes, Span};

use super::child::{Child, Exited, ProcessError};
use super::clock::{self, span};
use super::console::Console;
use super::firecracker::{self, Size};
use super::launcher::Program;
use super::linux::Machine;
use super::node::Shared;
use super::probe::Probe;
use crate::protocol::{Mount, Reason, ShellResult};

#[derive(Default)]
pub struct Guest {
    pub kind: Kind,
    /// The serial protocol of the process and probe guests. A Linux guest uses vsock instead.
    pub console: Console,
    /// The rest of a command's wait, and when that began to count down.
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

pub enum GuestCommand {
    /// Memory accesses and fixed work, encoded as `guests/` expects them, and then a wait.
    Work { access_words: Vec<u64>, word: u64, wait: Span },
    /// A shell command, which only a Linux guest runs.
    Shell { text: String, max_output: Bytes },
}

pub struct Failure(pub Reason, pub String);

impl Kind {
    /// Creates the guest's files, and returns the program that runs the guest.
    pub fn prepare(node: &Shared, layers: &[Mount], size: Size) -> io::Result<(Program, Self)> {
        let storage = node.storage.get();
        let paths = storage.iter().flat_map(|it| layers.iter().map(|mount| it.mount(*mount)));
        let paths = paths.collect::<io::Result<Vec<_>>>()?;
        let Some(firecracker) = &node.resources.firecracker else {
            let args = paths.into_iter().map(Into::into).collect();
            let folder = storage.map(|storage| storage.folder().into());
            return Ok((Program { args, folder, jail: None }, Self::Process));
        };
        if let Some(assets) = &firecracker.linux {
            let (program, machine) = Machine::prepare(firecracker, assets, size)?;
            return Ok((program, Self::Linux(Box::new(machine))));
        }
        let (program, probe) = Probe::prepare(firecracker, &node.mounts, &paths)?;
        Ok((program, Self::Probe(probe)))
    }

    pub fn probe(&self) -> Result<&Probe, ProcessError> {
        match self {
            Self::Probe(probe) => Ok(probe),
            _ => Err("only the probe guest has snapshots".into()),
        }
    }

    /// Removes the guest's files. Call this after its process has exited.
    pub async fn remove(&mut self) {
        if let Self::Linux(machine) = std::mem::take(self) {
            machine.remove().await;
        }
    }
}

impl Guest {
    pub async fn boot(&mut self, child: &mut Child, size: Size) -> Result<(), ProcessError> {
        match &mut self.kind {
            Kind::Linux(machine) => return machine.boot(child, size).await,
            Kind::Probe(probe) => probe.boot(child, size).await?,
            Kind::Process => {}
        }
        self.console.expect_boot();
        Ok(self.console.finish(child).await?)
    }

    pub fn has_shell(&self) -> bool {
        matches!(self.kind, Kind::Linux(_))
    }

    /// Queues a command, which [`Guest::finish`] runs.
    pub fn begin(&mut self, child: &Child, guest_command: GuestCommand) {
        (self.wait, self.waits_since) = (Span::ZERO, None);
        match (&mut self.kind, guest_command) {
            (Kind::Linux(machine), GuestCommand::Shell { text, max_output }) => {
                machine.begin_shell(child, &text, max_output);
            }
            (_, GuestCommand::Shell { .. }) => unreachable!("a sandbox asks `has_a_shell` first"),
            (kind, GuestCommand::Work { access_words, word, wait }) => {
                match kind {
                    Kind::Linux(machine) => machine.begin_work(word),
                    _ => self.console.enqueue(&access_words, word),
                }
                self.wait = wait;
            }
        }
    }

    /// Runs the queued command to its end. This is cancel safe.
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
            () = child.ended() => Err(Exited.into()),
        }
    }

    /// Waits for the process to exit, and passes its output to the console meanwhile.
    pub async fn watch(&mut self, child: &mut Child) -> Exited {
        while let Ok(output) = child.output().await {
            self.console.receive(output);
        }
        Exited
    }

    pub async fn pause(&mut self, child: &mut Child) -> Result<(), ProcessError> {
        self.wait -= self.waits_since.take().map(|since| span(since.elapsed())).unwrap_or_default();
        self.console.await_receipt(child).await?;
        self.enter(child, State::Paused, Signal::STOP).await
    }

    pub async fn resume(&mut self, child: &mut Child) -> Result<(), ProcessError> {
        self.enter(child, State::Resumed, Signal::CONT).await
    }

    /// Returns the result of the shell command that has just ended, if there is one.
    pub fn take_shell_result(&mut self, child: &Child) -> Option<ShellResult> {
        let Kind::Linux(machine) = &mut self.kind else { return None };
        machine.take_shell_result(child)
    }

    async fn enter(
        &mut self,
        child: &mut Child,
        state: State,
        signal: Signal,
    ) -> Result<(), ProcessError> {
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

impl From<Exited> for Failure {
    fn from(Exited: Exited) -> Self {
        Self(Reason::Crashed, "it ended during a command".into())
    }
}
