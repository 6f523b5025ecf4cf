//! Starts an agent in a folder of its own, talks to it, and looks at what it has made.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process};
use sandtable_model::units::{Bytes, Span};
use sandtable_real::protocol::{self, Outcome, Reason, Report, Request, VERSION};
use sandtable_real::{Runtime, doctor};
use tempfile::TempDir;

/// This timeout only makes a hang fail. No test is expected to come near it.
pub const TIMEOUT: Duration = Duration::from_secs(120);
pub const HOUR: Span = Span(3600 * Span::SECOND.0);

/// A `TMPDIR`, and a folder at the head of `PATH`.
pub struct TestHost(TempDir);

pub struct Agent {
    pub process: Child,
    pub output: Option<BufReader<ChildStdout>>,
}

#[derive(Debug)]
pub struct Done {
    pub wall: Span,
    pub cpu: Span,
    pub outcome: Outcome,
}

impl TestHost {
    pub fn new() -> Self {
        let host = Self(TempDir::new().unwrap());
        fs::create_dir(host.tmp()).unwrap();
        host
    }

    pub fn tmp(&self) -> PathBuf {
        self.0.path().join("tmp")
    }

    pub fn command(&self) -> Command {
        self.through(&[])
    }

    /// The agent's command line, as the last arguments of `wrapper`.
    pub fn through(&self, wrapper: &[&str]) -> Command {
        let agent = std::env::current_exe().unwrap();
        let words = [wrapper, &[agent.to_str().unwrap(), "--serve"]].concat();
        let path = format!("{}:{}", self.0.path().display(), std::env::var("PATH").unwrap());
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).env("TMPDIR", self.tmp()).env("PATH", path);
        command.env_remove("SANDTABLE_BOOT_TIMEOUT");
        command
    }

    /// Installs a `firecracker` with the real seccomp filter, which runs `script` and no microVM.
    pub fn fake_firecracker(&self, version: &str, script: &str) {
        let tell = format!("[ \"$1\" = --version ] && echo Firecracker v{version} && exit");
        let filter = r#"case "$*" in *seccomp-check) exec firecracker "$@"; esac"#;
        self.wrap_firecracker(&format!("{tell}\n{filter}\n{script}"));
    }

    /// Within `script`, `firecracker` is the real one.
    pub fn wrap_firecracker(&self, script: &str) {
        let path = self.0.path().join("firecracker");
        fs::write(&path, format!("#!/bin/sh\nPATH=${{PATH#*:}}\n{script}\n")).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    pub fn start(&self, runtime: Runtime) -> Agent {
        Agent::spawn(&mut self.command()).greet(runtime, doctor::host().cpus)
    }

    pub fn sockets(&self) -> usize {
        let files = entries(&self.tmp()).into_iter().flat_map(|folder| entries(&folder));
        files.filter(|file| file.extension().is_some_and(|it| it == "sock")).count()
    }

    pub fn assert_nothing_is_left(&self, processes: &[u32]) {
        assert_eq!(entries(&self.tmp()), [] as [PathBuf; 0]);
        assert!(!processes.iter().any(|&id| is_alive(id)), "one of {processes:?} is alive");
    }
}

impl Agent {
    pub fn spawn(command: &mut Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0);
        let mut process = command.spawn().unwrap();
        Self { output: process.stdout.take().map(BufReader::new), process }
    }

    pub fn greet(mut self, runtime: Runtime, cpus: Vec<usize>) -> Self {
        self.send(Request::Hello { version: VERSION, setup: runtime.into(), cpus });
        let report = self.next();
        assert!(matches!(report, Some(Report::Ready { version: VERSION, .. })), "{report:?}");
        self
    }

    pub fn send(&mut self, request: Request) {
        self.write(&protocol::encode(&request));
    }

    /// An agent that refuses may leave before it has read everything.
    pub fn write(&mut self, bytes: &[u8]) {
        let _ = self.process.stdin.as_mut().unwrap().write_all(bytes);
    }

    pub fn next(&mut self) -> Option<Report> {
        let output = self.output.as_mut().unwrap();
        if output.buffer().is_empty() {
            let limit = Timespec::try_from(TIMEOUT).unwrap();
            let ready = poll(&mut [PollFd::new(output.get_ref(), PollFlags::IN)], Some(&limit));
            assert_eq!(ready, Ok(1), "the agent is silent");
        }
        let mut line = Vec::new();
        output.read_until(b'\n', &mut line).unwrap();
        (!line.is_empty()).then(|| protocol::decode(&line).unwrap())
    }

    pub fn done(&mut self, expected: u64) -> Done {
        match self.next() {
            Some(Report::Done { op, wall, cpu, outcome, .. }) if op == expected => {
                Done { wall, cpu, outcome }
            }
            other => panic!("operation {expected} is not done: {other:?}"),
        }
    }

    /// Sends a request whose `op` is 0, and waits for its end.
    pub fn ask(&mut self, request: Request) -> Done {
        self.send(request);
        self.done(0)
    }

    pub fn succeed(&mut self, request: Request) -> Done {
        let done = self.ask(request);
        assert_eq!(done.outcome, Outcome::Ok);
        done
    }

    /// Sends a request that must fail for `reason`, and returns the failure's detail.
    pub fn fail(&mut self, request: Request, expected: Reason) -> String {
        match self.ask(request).outcome {
            Outcome::Failed { reason, detail } if reason == expected => detail,
            other => panic!("not {expected:?}: {other:?}"),
        }
    }

    /// Waits for a refusal and for this exit status, and returns the refusal's message.
    pub fn refusal(&mut self, status: i32) -> String {
        let Some(Report::Refused { message, help }) = self.next() else { panic!("no refusal") };
        assert!(!help.is_empty());
        assert_eq!(self.status(), Some(status), "{message}");
        message
    }

    /// Closes the input, and gives the remaining reports.
    pub fn close(&mut self) -> Vec<Report> {
        self.process.stdin = None;
        let reports = std::iter::from_fn(|| self.next()).collect();
        assert_eq!(self.status(), Some(0));
        reports
    }

    /// Waits for the exit, with the input still open.
    pub fn status(&mut self) -> Option<i32> {
        until("the agent exits", || self.process.try_wait().unwrap().is_some());
        self.process.wait().unwrap().code()
    }

    /// The processes that it has started and not reaped.
    pub fn sandboxes(&self) -> Vec<u32> {
        children(self.process.id())
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

pub fn create(op: u64, sandbox: u64) -> Request {
    Request::Create { op, sandbox, threads: 1, memory: Bytes::ZERO, provision: Default::default() }
}

pub fn exec(op: u64, sandbox: u64, cpu: Span, wait: Span) -> Request {
    Request::Exec { op, sandbox, cpu, wait, threads: 1, accesses: Default::default() }
}

pub fn stop(op: u64, sandbox: u64) -> Request {
    Request::Stop { op, sandbox }
}

pub fn ms(count: u64) -> Span {
    Span(count * Span::MILLISECOND.0)
}

pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < TIMEOUT, "it never happened that {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn signal(process: u32, signal: Signal) {
    kill_process(Pid::from_raw(process as i32).unwrap(), signal).unwrap();
}

pub fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

pub fn threads(process: u32) -> Vec<PathBuf> {
    entries(Path::new(&format!("/proc/{process}/task")))
}

/// A field of `stat` in a process's or a thread's folder, numbered as in proc(5), from 3 on.
pub fn stat(folder: &Path, field: usize) -> Option<String> {
    let text = fs::read_to_string(folder.join("stat")).ok()?;
    Some(text.rsplit_once(") ")?.1.split(' ').nth(field - 3)?.into())
}

/// User and system time, in hundredths of a second.
pub fn ticks(process: u32) -> u64 {
    let field = |field| stat(Path::new(&format!("/proc/{process}")), field)?.parse::<u64>().ok();
    field(14).unwrap() + field(15).unwrap()
}

pub fn children(parent: u32) -> Vec<u32> {
    let mut folders = entries(Path::new("/proc"));
    folders.retain(|folder| stat(folder, 4) == Some(parent.to_string()));
    folders.iter().filter_map(|folder| folder.file_name()?.to_str()?.parse().ok()).collect()
}

/// An orphan stays a zombie where process 1 does not reap, as in some containers.
pub fn is_alive(process: u32) -> bool {
    threads(process).iter().any(|thread| stat(thread, 3).is_some_and(|state| state != "Z"))
}
