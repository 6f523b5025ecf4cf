//! A scenario's command in a sandbox with a shell: synthetic work and a wait, or a shell command.

use std::time::{Duration, Instant};

use sandtable_container::CPU_PERIOD;
use sandtable_guest::{Call, Exit, Output, Process, Status};
use sandtable_model::units::{Bytes, Span};
use tokio::net::UnixStream;

use super::instance::Instance;
use crate::agent::clock::{self, span};
use crate::agent::guest::Failure;
use crate::agent::stopwatch::Stopwatch;
use crate::cost::work_of;
use crate::protocol::{Reason, ShellResult};

/// How many of the last bytes of a command's output are kept.
const TAIL: usize = 600;

pub enum Order {
    Work { rounds: u64, threads: u16, wait: Span },
    Shell { text: String, max_output: Bytes },
}

pub enum Command {
    Work {
        /// The call to the guest, until it has returned.
        call: Option<Pending<()>>,
        /// The rest of the wait, and when that began to count down.
        wait: Span,
        since: Option<Instant>,
    },
    Shell(Box<Shell>),
}

pub struct Shell {
    start: Pending<Process<UnixStream>>,
    process: Option<Process<UnixStream>>,
    stopwatch: Stopwatch,
    max_output: Bytes,
    output_bytes: u64,
    tail: Vec<u8>,
    status: Option<u8>,
    exit: Option<Exit>,
}

type Pending<T> = std::pin::Pin<Box<dyn Future<Output = sandtable_guest::Result<T>>>>;

impl Command {
    pub async fn begin(order: Order, instance: &Instance) -> Result<Self, Failure> {
        let call = Call::new(instance.connect().await.map_err(crashed)?);
        Ok(match order {
            Order::Work { rounds, threads, wait } => {
                let work = call.work(rounds / u64::from(threads), threads.into());
                Self::Work { call: Some(Box::pin(work)), wait, since: None }
            }
            Order::Shell { text, max_output } => {
                let argv = vec!["/bin/sh".into(), "-c".into(), "--".into(), text];
                Self::Shell(Box::new(Shell {
                    start: Box::pin(
                        call.start(sandtable_guest::Command { argv, ..Default::default() }),
                    ),
                    process: None,
                    stopwatch: Stopwatch::start(instance.reading(), instance.cores()),
                    max_output,
                    output_bytes: 0,
                    tail: Vec::new(),
                    status: None,
                    exit: None,
                }))
            }
        })
    }

    /// Runs the command to its end. This is cancel safe.
    pub async fn finish(&mut self, instance: &Instance) -> Result<(), Failure> {
        match self {
            Self::Shell(shell) => shell.finish(instance).await,
            Self::Work { call, wait, since } => {
                if let Some(work) = call {
                    work.await.map_err(crashed)?;
                    *call = None;
                }
                let waited = since.map(|since| span(since.elapsed())).unwrap_or_default();
                since.get_or_insert_with(Instant::now);
                clock::wait(*wait - waited).await.map_err(crashed)
            }
        }
    }

    /// Stops or restarts the command's clock, since a pause is no part of a command.
    pub fn keep_time(&mut self, runs: bool) {
        match self {
            Self::Shell(shell) => shell.stopwatch.keep_time(runs),
            Self::Work { wait, since, .. } => {
                *wait -= since.take().map(|since| span(since.elapsed())).unwrap_or_default();
            }
        }
    }

    /// Returns the result of a shell command, however that has ended.
    pub fn result(self, instance: &Instance) -> Option<ShellResult> {
        let Self::Shell(shell) = self else { return None };
        let Shell { stopwatch, output_bytes, tail, status, exit, .. } = *shell;
        let output = String::from_utf8_lossy(&tail).into();
        let seen = stopwatch.stop(instance.reading());
        // The host sees how long a microVM's vCPUs wait for a core. In a container only the guest
        // agent can tell that from sleep.
        let cost = match (instance, exit) {
            (Instance::Container(_), Some(exit)) => {
                let cpu = Duration::from_nanos(seen.cpu.0);
                work_of(&Exit { cpu, ..exit }, seen.alone(), instance.cores(), CPU_PERIOD)
            }
            _ => seen,
        };
        Some(ShellResult { cost, status, output_bytes, output })
    }
}

impl Shell {
    async fn finish(&mut self, instance: &Instance) -> Result<(), Failure> {
        while self.status.is_none() {
            let Some(process) = &mut self.process else {
                self.process = Some((&mut self.start).await.map_err(crashed)?);
                continue;
            };
            match process.next().await.map_err(crashed)? {
                Output::Stdout(bytes) | Output::Stderr(bytes) | Output::Pty(bytes) => {
                    self.output_bytes += bytes.len() as u64;
                    self.tail.extend(&bytes[bytes.len().saturating_sub(TAIL)..]);
                    self.tail.drain(..self.tail.len().saturating_sub(TAIL));
                }
                Output::Exit(exit) => {
                    self.exit = Some(exit);
                    self.status = Some(match exit.status {
                        Status::Code(code) => code,
                        Status::Signal(signal) => signal.saturating_add(128),
                    });
                }
            }
            if self.output_bytes > self.max_output.0 {
                let why = "a command printed more than `max_output`";
                return Err(Failure(Reason::OutputLimit, why.into()));
            }
        }
        if self.status == Some(0) { Ok(()) } else { instance.require_room().await }
    }
}

pub fn crashed(why: impl ToString) -> Failure {
    Failure(Reason::Crashed, why.to_string())
}
