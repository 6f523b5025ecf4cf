//! Starts sandboxes' processes, from a thread of its own.
//!
//! `posix_spawn` holds its thread until the child has called `exec`, so it stays off the event
//! loop. And the kernel kills a child when the thread that started it ends, so that thread cannot
//! be one of a pool: it lasts as long as the [`Launcher`].

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::chown;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Arc, Weak, mpsc};

use rustix::fs::{MemfdFlags, Mode, OFlags, memfd_create};
use rustix::io::Errno;
use rustix::process::{
    Pid, PidfdFlags, Signal, WaitOptions, kill_process_group, pidfd_open, pidfd_send_signal,
    waitpid,
};
use sandtable_model::units::Span;
use tokio::sync::oneshot;

use super::clock::{span, thread_cpu};
use super::jail::{self, Jail, JailerUser};
use crate::protocol::Priority;

const GUEST: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/process"));
const NAME: &str = "sandtable-guest";

pub struct Launcher {
    requests: mpsc::Sender<LaunchRequest>,
}

/// What to run. The default is the `process` runtime's guest.
#[derive(Default)]
pub struct Program {
    /// An absolute path and its arguments or, for the process guest, its layers' relative paths.
    pub args: Vec<OsString>,
    pub folder: Option<PathBuf>,
    pub jail: Option<Jail>,
}

/// A process that is about to start.
pub struct Launch {
    reply: oneshot::Receiver<io::Result<Launched>>,
    wanted: Option<Arc<()>>,
}

pub struct Launched {
    pub process: Process,
    /// A pidfd, which is readable once every thread of the process has ended.
    pub exit: OwnedFd,
    pub input: PipeWriter,
    /// Standard output and standard error together.
    pub output: PipeReader,
    /// The CPU time that the launcher's thread spent on this launch.
    pub cpu: Span,
    /// The wall time for which this launch occupied the launcher's thread.
    pub took: Span,
}

/// The leader of a process group. Dropping this value kills the group.
pub struct Process {
    id: Pid,
    status: Option<ExitStatus>,
    /// Under the jailer, the init process of the PID namespace, and the pipe that keeps it alive.
    init: Option<(Box<Process>, PipeWriter)>,
    custody: Custody,
}

/// A process that may outlive the agent is signalled through a pidfd, and not by its group.
enum Custody {
    /// It dies with the agent.
    Bound,
    /// It could outlive the agent, but dropping its value still kills it.
    Held(OwnedFd),
    /// It runs on when its value is dropped.
    Left(OwnedFd),
    /// It is the child of an earlier agent, and runs on too.
    Adopted(OwnedFd),
}

struct LaunchRequest {
    program: Program,
    priority: Priority,
    wanted: Weak<()>,
    reply: oneshot::Sender<io::Result<Launched>>,
}

impl Launcher {
    pub fn new() -> io::Result<Self> {
        // Kernels before 6.3 do not know the flag, and later ones may insist on it.
        let guest = match memfd_create(NAME, MemfdFlags::CLOEXEC | MemfdFlags::EXEC) {
            Err(Errno::INVAL) => memfd_create(NAME, MemfdFlags::CLOEXEC),
            result => result,
        };
        let mut guest = File::from(guest?);
        guest.write_all(GUEST)?;
        let (requests, queue) = mpsc::channel::<LaunchRequest>();
        std::thread::Builder::new().name("launcher".into()).spawn(move || {
            super::scheduling::ask_for_short_slices();
            for request in queue.iter().filter(|request| request.wanted.strong_count() > 0) {
                let _ = request.reply.send(spawn(&guest, request.program, request.priority));
            }
        })?;
        Ok(Self { requests })
    }

    pub fn launch(&self, program: Program, priority: Priority) -> Launch {
        let (reply, receiver) = oneshot::channel();
        let wanted = Arc::new(());
        // A request that is skipped drops its sender, which `Launch::started` reports.
        let request = LaunchRequest { program, priority, wanted: Arc::downgrade(&wanted), reply };
        let _ = self.requests.send(request);
        Launch { reply: receiver, wanted: Some(wanted) }
    }
}

impl Launch {
    pub async fn started(&mut self) -> io::Result<Launched> {
        (&mut self.reply).await.unwrap_or_else(|_| Err(io::Error::other("it was never started")))
    }

    /// Cancels the launch, unless the launcher has already begun it.
    pub fn withdraw(&mut self) {
        self.wanted = None;
    }
}

impl Launched {
    /// Describes a process that an earlier agent has started. Its pipes stay empty.
    pub fn adopt(id: Pid) -> io::Result<Self> {
        let (exit, (output, input)) = (pidfd_open(id, PidfdFlags::empty())?, io::pipe()?);
        let process =
            Process { id, status: None, init: None, custody: Custody::Adopted(exit.try_clone()?) };
        Ok(Self { process, exit, input, output, cpu: Span::ZERO, took: Span::ZERO })
    }
}

impl Process {
    fn new(id: Pid) -> Self {
        Self { id, status: None, init: None, custody: Custody::Bound }
    }

    /// The process leads a group of its own, which keeps a terminal's Ctrl-C away. A session of its
    /// own would make it an autogroup.
    fn spawn(mut command: Command) -> io::Result<Self> {
        Ok(Self::new(Pid::from_child(&command.process_group(0).spawn()?)))
    }

    pub fn id(&self) -> Pid {
        self.id
    }

    pub fn is_adopted(&self) -> bool {
        matches!(self.custody, Custody::Adopted(_))
    }

    /// Keeps a process that can outlive the agent from being killed when this value is dropped.
    pub fn let_outlive(&mut self) {
        self.custody = match std::mem::replace(&mut self.custody, Custody::Bound) {
            Custody::Held(handle) => Custody::Left(handle),
            other => other,
        };
    }

    pub fn kill(&self) {
        self.signal(Signal::KILL);
    }

    /// Signals the whole process group, in case the program is a wrapper script.
    /// Its id cannot be reused until it is reaped.
    pub fn signal(&self, signal: Signal) {
        if let Custody::Held(handle) | Custody::Left(handle) | Custody::Adopted(handle) =
            &self.custody
        {
            let _ = pidfd_send_signal(handle, signal);
        } else if self.status.is_none() {
            let _ = kill_process_group(self.id(), signal);
        }
    }

    /// Kills the process, and blocks until it has ended.
    pub fn reap(&mut self) -> io::Result<ExitStatus> {
        self.kill();
        if self.is_adopted() {
            // Its id may be that of one of our own children by now.
            return Err(Errno::CHILD.into());
        }
        loop {
            if let Some(status) = self.status {
                return Ok(status);
            }
            let ended = rustix::io::retry_on_intr(|| waitpid(Some(self.id), WaitOptions::empty()))?;
            self.status = ended.map(|(_, status)| ExitStatus::from_raw(status.as_raw()));
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if matches!(self.custody, Custody::Bound | Custody::Held(_)) {
            let _ = self.reap();
        }
    }
}

fn spawn(guest: &File, program: Program, priority: Priority) -> io::Result<Launched> {
    let (before, began) = (thread_cpu(), std::time::Instant::now());
    let (stdin, input) = io::pipe()?;
    let (output, stdout) = io::pipe()?;
    let Program { mut args, folder, jail } = program;
    let outlives = jail.as_ref().is_some_and(|jail| jail.outlives);
    let stdout = if outlives { unbreakable(&stdout)? } else { stdout };
    let agent = match &jail {
        _ if outlives => "-".into(),
        // From within a PID namespace, a parent outside it has the id 0.
        Some(_) => "0".into(),
        None => std::process::id().to_string(),
    };
    let prefix = [NAME, &agent, super::scheduling::niceness(priority)].map(OsString::from);
    let sandbox = |args: &[OsString]| {
        let mut command = shim(guest);
        command.args(&prefix[1..]).args(args).stdin(stdin.try_clone()?);
        command.stdout(stdout.try_clone()?).stderr(stdout.try_clone()?);
        folder.iter().for_each(|folder| _ = command.current_dir(folder));
        io::Result::Ok(command)
    };
    let mut process = match jail {
        None => Process::spawn(sandbox(&args)?)?,
        Some(Jail { rootfs, jailer: None, .. }) => {
            let args = [&prefix[..], &args].concat();
            Process::new(rootfs.start(guest, &args, [stdin.as_fd(), stdout.as_fd()], outlives)?)
        }
        Some(Jail { rootfs, jailer: Some(JailerUser { ids, files }), .. }) => {
            jail::in_a_new_pid_namespace(|| {
                let init = (!outlives).then(|| start_init(guest)).transpose()?;
                let own = jail::unused_id(init.as_ref().map(|(init, _)| init.id))?;
                let (uid, gid) = ids.unwrap_or((own, own));
                files.iter().try_for_each(|file| chown(file, Some(uid), Some(gid)))?;
                args.splice(
                    1..1,
                    ["--uid", &uid.to_string(), "--gid", &gid.to_string()].map(Into::into),
                );
                let mut command = sandbox(&args)?;
                rootfs.enter_before_exec(&mut command);
                let Some((init, lifeline)) = init else {
                    // The shim is to start a session, which the leader of a group cannot.
                    return Ok(Process::new(Pid::from_child(&command.spawn()?)));
                };
                let mut process = Process::spawn(command)?;
                process.init = Some((Box::new(init), lifeline));
                Ok(process)
            })?
        }
    };
    let exit = pidfd_open(process.id(), PidfdFlags::empty())?;
    if outlives {
        process.custody = Custody::Held(exit.try_clone()?);
    }
    let (cpu, took) = (thread_cpu() - before, span(began.elapsed()));
    Ok(Launched { process, exit, input, output, cpu, took })
}

fn shim(guest: &File) -> Command {
    let mut command = Command::new(format!("/proc/self/fd/{}", guest.as_raw_fd()));
    command.arg0(NAME);
    command
}

/// Returns a pipe's writing end that is a reader too, and loses what does not fit. Firecracker logs
/// each `SIGPIPE` from its handler, and so deadlocks at its first line after its agent has died.
fn unbreakable(pipe: &PipeWriter) -> io::Result<PipeWriter> {
    let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let path = format!("/proc/self/fd/{}", pipe.as_raw_fd());
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}

/// Starts a guest that only waits for its input to close, as the first process of a PID namespace.
///
/// The jailer's change of user clears the signal that a process gets at its parent's death. This
/// process keeps that signal, and when it ends the kernel kills the rest of the namespace.
fn start_init(guest: &File) -> io::Result<(Process, PipeWriter)> {
    let ((input, lifeline), mut command) = (io::pipe()?, shim(guest));
    command.args(["0", "0"]).env_clear().stdin(input).stdout(Stdio::null()).stderr(Stdio::null());
    Ok((Process::spawn(command)?, lifeline))
}
