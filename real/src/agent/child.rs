//! A sandbox's process as the event loop sees it, from its launch until it is reaped. Every wait
//! here is cancel safe: it can be dropped and started again.

use std::fs;
use std::io::{self, PipeWriter, Write};
use std::os::fd::OwnedFd;

use rustix::process::{Pid, Signal};
use sandtable_model::units::{Bytes, Span};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncReadExt, Interest};
use tokio::net::unix::pipe;

use super::clock::{flush_cpu_time, process_cpu};
use super::launcher::{Launch, Launched, Process};
use super::readiness::watch;
use crate::protocol::printable;

/// How many bytes of the latest output are kept, to say why a process died.
const KEPT: usize = 8 << 10;
/// How many bytes of that are shown.
const SHOWN: usize = 400;
/// Firecracker logs lines with these words whenever a guest boots or stops.
const ROUTINE: [&str; 5] = [
    "MissingAddressRange",
    "due to rate limiting",
    "Vmm is stopping",
    "exiting successfully",
    "reboot: Restarting system",
];
/// The capacity of a Linux pipe.
const PIPE: usize = 64 << 10;

pub struct Child {
    state: State,
    tail: Vec<u8>,
}

enum State {
    Launching(Launch),
    Running(Running),
    Exited { cpu: Span, how: String },
}

struct Running {
    process: Process,
    exit: AsyncFd<OwnedFd>,
    input: PipeWriter,
    output: pipe::Receiver,
    launch_cpu: Span,
    launch: Span,
    /// The threads that run the guest.
    workers: Vec<Pid>,
}

/// The process has exited, or its pipes are broken. [`Child::destroy`] returns the cause.
pub struct Exited;

/// Why an operation on a process failed. `None` means only that the process has [`Exited`].
pub struct ProcessError(pub Option<String>);

impl From<Exited> for ProcessError {
    fn from(Exited: Exited) -> Self {
        Self(None)
    }
}

impl<E: std::fmt::Display> From<E> for ProcessError {
    fn from(error: E) -> Self {
        Self(Some(error.to_string()))
    }
}

impl ProcessError {
    pub fn into_io(self) -> io::Error {
        io::Error::other(self.0.unwrap_or("its process has ended".into()))
    }
}

impl Child {
    pub fn new(launch: Launch) -> Self {
        Self { state: State::Launching(launch), tail: Vec::new() }
    }

    /// Takes over a microVM's process from an earlier agent. Its output is lost.
    pub fn adopt(id: Pid) -> io::Result<Self> {
        let running = State::Running(Running::new(Launched::adopt(id)?)?);
        let mut child = Self { state: running, tail: Vec::new() };
        child.find_workers("fc_vcpu");
        Ok(child)
    }

    pub fn is_adopted(&self) -> bool {
        matches!(&self.state, State::Running(running) if running.process.is_adopted())
    }

    /// Keeps the process from being killed when this value is dropped.
    pub fn let_outlive(&mut self) {
        if let State::Running(running) = &mut self.state {
            running.process.let_outlive();
        }
    }

    pub fn none() -> Self {
        Self {
            state: State::Exited { cpu: Span::ZERO, how: "no process".into() },
            tail: Vec::new(),
        }
    }

    /// Returns how long the launcher took to start the process. Later calls return zero.
    pub fn take_launch(&mut self) -> Span {
        match &mut self.state {
            State::Running(running) => std::mem::take(&mut running.launch),
            _ => Span::ZERO,
        }
    }

    /// Waits for the process to write something, and returns those bytes.
    pub async fn output(&mut self) -> Result<&[u8], Exited> {
        let running = self.running().await?;
        let mut chunk = [0; 2048];
        let count = tokio::select! {
            biased;
            count = running.output.read(&mut chunk) => count.unwrap_or(0),
            _ = running.exit.readable() => 0,
        };
        if count == 0 {
            return Err(Exited);
        }
        Ok(self.keep(&chunk[..count]))
    }

    /// Returns the output that [`Child::output`] has not returned yet, without waiting.
    pub fn drain(&mut self) -> Vec<u8> {
        let State::Running(running) = &self.state else { return Vec::new() };
        let (mut rest, mut chunk) = (Vec::new(), [0; 8192]);
        while rest.len() < PIPE
            && let Ok(count @ 1..) = rustix::io::read(&running.output, &mut chunk)
        {
            rest.extend(&chunk[..count]);
        }
        self.keep(&rest);
        rest
    }

    pub async fn ended(&mut self) {
        while self.output().await.is_ok() {}
    }

    /// Waits for the end of a process that has started, and leaves its output unread.
    pub async fn exited(&self) {
        if let State::Running(running) = &self.state {
            let _ = running.exit.readable().await;
        }
    }

    /// Whether a signal has stopped the process.
    pub fn is_stopped(&self) -> bool {
        self.field("status", "State:").is_some_and(|state| state == "T")
    }

    /// Returns the process's memory. A page that it shares counts by its share.
    pub fn resident(&self) -> Bytes {
        let kib = self.field("smaps_rollup", "Pss:").and_then(|it| it.parse::<u64>().ok());
        Bytes(kib.unwrap_or(0) << 10)
    }

    /// Writes a command. A guest reads each one before it answers, so the pipe never blocks.
    pub async fn send(&mut self, command: &[u8]) -> Result<(), Exited> {
        self.running().await?.input.write_all(command).map_err(|_| Exited)
    }

    /// Records that the guest runs in the threads whose names start with `name`.
    pub fn find_workers(&mut self, name: &str) {
        let State::Running(running) = &mut self.state else { return };
        let threads = fs::read_dir(format!("/proc/{}/task", running.process.id().as_raw_nonzero()));
        let worker = |thread: fs::DirEntry| {
            let named = fs::read_to_string(thread.path().join("comm")).ok()?.starts_with(name);
            Pid::from_raw(thread.file_name().to_str()?.parse().ok()?).filter(|_| named)
        };
        running.workers = threads.into_iter().flatten().flatten().filter_map(worker).collect();
    }

    /// Returns the CPU time that the process has used so far, its launch included.
    pub fn cpu(&self) -> Span {
        match &self.state {
            State::Launching(_) => Span::ZERO,
            State::Running(running) => {
                running.workers.iter().copied().for_each(flush_cpu_time);
                running.cpu()
            }
            State::Exited { cpu, .. } => *cpu,
        }
    }

    /// Returns the run-queue delay of the guest's threads, or zero without `schedstat`.
    pub fn delay(&self) -> Span {
        let State::Running(running) = &self.state else { return Span::ZERO };
        let delay = |worker: &Pid| {
            let text = fs::read_to_string(format!("/proc/{}/schedstat", worker.as_raw_nonzero()));
            text.ok()?.split(' ').nth(1)?.parse::<u64>().ok()
        };
        Span(running.workers.iter().filter_map(delay).sum())
    }

    pub async fn id(&mut self) -> Result<Pid, Exited> {
        self.running().await.map(|running| running.process.id())
    }

    pub async fn signal(&mut self, signal: Signal) -> Result<(), Exited> {
        self.running().await.map(|running| running.process.signal(signal))
    }

    pub fn kill(&mut self) {
        match &mut self.state {
            State::Launching(launch) => launch.withdraw(),
            State::Running(running) => running.process.kill(),
            State::Exited { .. } => {}
        }
    }

    /// Kills the process, waits until the kernel has torn it down, and returns its exit status with
    /// its last output.
    pub async fn destroy(&mut self) -> String {
        self.kill();
        if let Ok(running) = self.running().await {
            running.process.kill();
            let _ = running.exit.readable().await;
            let cpu = running.cpu();
            let how = match running.process.reap() {
                _ if running.process.is_adopted() => "an earlier agent started it".into(),
                status => status.map_or_else(|e| e.to_string(), |end| end.to_string()),
            };
            self.drain();
            self.state = State::Exited { cpu, how };
        }
        let State::Exited { how, .. } = &self.state else { unreachable!("it was reaped above") };
        match last_words(&self.tail).trim() {
            "" => how.clone(),
            tail => format!("{how}; its last output: {tail}"),
        }
    }

    async fn running(&mut self) -> Result<&mut Running, Exited> {
        if let State::Launching(launch) = &mut self.state {
            self.state = match launch.started().await.and_then(Running::new) {
                Ok(running) => State::Running(running),
                Err(error) => {
                    State::Exited { cpu: Span::ZERO, how: format!("no process: {error}") }
                }
            };
        }
        match &mut self.state {
            State::Running(running) => Ok(running),
            _ => Err(Exited),
        }
    }

    /// Returns the word after `name` in a file of the process under `/proc`.
    fn field(&self, file: &str, name: &str) -> Option<String> {
        let State::Running(running) = &self.state else { return None };
        let id = running.process.id().as_raw_nonzero();
        let text = fs::read_to_string(format!("/proc/{id}/{file}")).ok()?;
        Some(text.lines().find_map(|it| it.strip_prefix(name))?.split_whitespace().next()?.into())
    }

    fn keep(&mut self, output: &[u8]) -> &[u8] {
        self.tail.drain(..self.tail.len().saturating_sub(KEPT));
        self.tail.extend_from_slice(output);
        &self.tail[self.tail.len() - output.len()..]
    }
}

impl Running {
    fn new(launched: Launched) -> io::Result<Self> {
        let Launched { process, exit, input, output, cpu, took } = launched;
        // Were a guest to answer without reading, the pipe would fill. That must fail, not block.
        rustix::io::ioctl_fionbio(&input, true)?;
        rustix::io::ioctl_fionbio(&output, true)?;
        let exit = watch(exit, Interest::READABLE)?;
        let output = pipe::Receiver::from_owned_fd_unchecked(output.into())?;
        let workers = vec![process.id()];
        Ok(Self { workers, process, exit, input, output, launch_cpu: cpu, launch: took })
    }

    fn cpu(&self) -> Span {
        self.launch_cpu + process_cpu(self.process.id()).unwrap_or_default()
    }
}

/// Returns the end of a process's output, without the lines that say nothing of why it ended.
fn last_words(output: &[u8]) -> String {
    let output = String::from_utf8_lossy(output);
    let telling = output.lines().filter(|line| !ROUTINE.iter().any(|it| line.contains(it)));
    let text = Vec::from_iter(telling).join(" ").into_bytes();
    printable(&String::from_utf8_lossy(&text[text.len().saturating_sub(SHOWN)..]))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_guests_last_words_are_not_lost_among_routine_lines() {
        let noise = "vcpu: IO write @ 0x70:0x1 failed: bus_error: MissingAddressRange\n".repeat(50);
        let output = format!("{noise}it has no disk\r\n{noise}Vmm is stopping.\n");
        assert_eq!(super::last_words(output.as_bytes()), "it has no disk");
    }
}
