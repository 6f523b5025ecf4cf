//! The coordinator's end of one agent: its process, and a task for each of its two pipes.

use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use sandtable_model::ids::NodeId;
use sandtable_model::units::Span;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::launch::is_connection_drop;
use crate::protocol::{
    self, Channels, HEARTBEATS, LONGEST_LINE, RELEASE, Report, Request, VERSION,
};

/// How to start one node's agent.
pub struct Agent {
    pub command: tokio::process::Command,
    /// How long either end waits for a message before it gives the other up.
    pub heartbeat_timeout: Span,
    /// Whether the agent may wait in a batch queue, for any length of time.
    pub queues: bool,
    /// Whether the command is `ssh`.
    pub logs_in: bool,
    /// The folder that the agent uses in place of its host's `$TMPDIR`.
    pub tmpdir: Option<PathBuf>,
}

/// A node's report, or the reason why no more will come.
pub(crate) type Incoming = (NodeId, Result<Report, String>);

pub(crate) struct Link {
    /// The agent, or the `ssh` or `srun` that leads to it.
    child: Option<Child>,
    /// Dropping this sender closes the agent's input, which makes the agent clean up and exit.
    requests: Option<UnboundedSender<Request>>,
    ending: Option<JoinHandle<()>>,
    was_dropped: Arc<AtomicBool>,
    channels: Channels,
}

/// How long an agent may take to clean up before it is killed, which takes its sandboxes along.
pub(crate) const GRACE: Duration = Duration::from_secs(10);
/// How long a process has to exit after SIGTERM, before it is killed.
const SIGTERM_GRACE: Duration = Duration::from_secs(2);
/// How many lines a login script may print before the agent's first.
const LONGEST_GREETING: usize = 1000;
const ENDED: &str = "its agent ended, or the connection did";

impl Link {
    /// Starts the agent and asks for its survey. Once that has come, either end gives the other up
    /// after a silence of `heartbeat_timeout`.
    pub fn open(
        agent: &mut Agent,
        node: NodeId,
        inbox: UnboundedSender<Incoming>,
    ) -> io::Result<Self> {
        let (command, heartbeat_timeout, tmpdir) =
            (&mut agent.command, agent.heartbeat_timeout, agent.tmpdir.clone());
        // In a group of its own, a terminal's Ctrl-C reaches only the coordinator.
        #[cfg(unix)]
        command.process_group(0);
        if agent.logs_in {
            command.stderr(Stdio::piped());
        }
        let name = command.as_std().get_program().display().to_string();
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = child.map_err(|e| io::Error::new(e.kind(), format!("`{name}`: {e}")))?;
        let (requests, outbox) = unbounded_channel();
        let (version, release) = (VERSION, RELEASE.into());
        let _ = requests.send(Request::Survey { version, release, heartbeat_timeout, tmpdir });
        let limit = Duration::from_nanos(heartbeat_timeout.0);
        let channels = Channels::default();
        let writer = |input| write(input, outbox, channels.clone(), limit / HEARTBEATS);
        child.stdin.take().map(writer).map(tokio::spawn);
        let was_dropped = Arc::new(AtomicBool::new(false));
        let errors = child.stderr.take().map(|it| tokio::spawn(relay(it, was_dropped.clone())));
        child.stdout.take().map(|output| {
            let channels = channels.clone();
            tokio::spawn(async move {
                let pass = |report| _ = inbox.send((node, Ok(report)));
                let why = read(output, limit, &channels, pass).await;
                channels.lose(&format!("the node is lost: {why}"));
                if let Some(errors) = errors.filter(|_| why == ENDED) {
                    // A master connection that `ssh` left running may keep the pipe open.
                    let _ = timeout(Duration::from_millis(500), errors).await;
                }
                let _ = inbox.send((node, Err(why)));
            })
        });
        Ok(Self {
            child: Some(child),
            requests: Some(requests),
            ending: None,
            was_dropped,
            channels,
        })
    }

    /// Starts an agent that is a task of this process, and cleans up once its requests end.
    pub fn in_process<F>(agent: impl FnOnce(UnboundedReceiver<Request>) -> F) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (requests, inbox) = unbounded_channel();
        let ending = Some(tokio::spawn(agent(inbox)));
        let (was_dropped, channels): (_, Channels) = Default::default();
        channels.lose("this node has no channels");
        Self { child: None, requests: Some(requests), ending, was_dropped, channels }
    }

    /// Returns the channels to the agent, which fail once the link is lost or hung up.
    pub fn channels(&self) -> Channels {
        self.channels.clone()
    }

    /// Whether `ssh` has said that the server dropped the connection before the login.
    pub fn was_dropped(&self) -> bool {
        self.was_dropped.load(Ordering::Relaxed)
    }

    /// Sends a request. This cannot fail: the end of its output shows that an agent is gone.
    pub fn send(&self, request: Request) {
        self.requests.iter().for_each(|requests| _ = requests.send(request.clone()));
    }

    pub fn hang_up(&mut self) {
        self.requests = None;
        self.channels.lose("the node was given up");
    }

    /// Closes the agent's input, and ends the process unless it exits by itself within `grace`.
    pub fn end(&mut self, grace: Duration) {
        self.hang_up();
        let Some(mut child) = self.child.take() else { return };
        self.ending = Some(tokio::spawn(async move {
            if timeout(grace, child.wait()).await.is_err() {
                // Killed outright, an `srun` that still queues would leave its job behind.
                terminate(&child);
                if timeout(SIGTERM_GRACE, child.wait()).await.is_err() {
                    let _ = child.kill().await;
                }
            }
        }));
    }

    /// Waits for what [`Link::end`] began.
    pub async fn ended(self) {
        if let Some(ending) = self.ending {
            let _ = ending.await;
        }
    }
}

#[cfg(unix)]
fn terminate(child: &Child) {
    use rustix::process::{Pid, Signal, kill_process};
    let id = child.id().and_then(|id| Pid::from_raw(id as i32));
    id.into_iter().for_each(|id| _ = kill_process(id, Signal::TERM));
}

#[cfg(not(unix))]
fn terminate(_: &Child) {}

async fn write(
    mut input: ChildStdin,
    mut outbox: UnboundedReceiver<Request>,
    channels: Channels,
    beat: Duration,
) {
    let mut requests = Vec::new();
    loop {
        tokio::select! {
            biased;
            count = outbox.recv_many(&mut requests, 1024) => if count == 0 { return },
            (channel, frame) = channels.next_frame() => {
                // A request that another thread sent just before it opened a channel goes first.
                requests.extend(std::iter::from_fn(|| outbox.try_recv().ok()));
                requests.push(Request::Channel { channel, frame });
            }
            () = tokio::time::sleep(beat) => requests.push(Request::Beat),
        }
        let lines: Vec<u8> =
            requests.drain(..).flat_map(|request| protocol::encode(&request)).collect();
        if input.write_all(&lines).await.is_err() {
            return;
        }
    }
}

/// Passes what `ssh` prints on to the user, and notes whether it tells of a dropped connection.
async fn relay(errors: ChildStderr, was_dropped: Arc<AtomicBool>) {
    let (mut errors, mut line) = (BufReader::new(errors), Vec::new());
    while let Ok(1..) = (&mut errors).take(4096).read_until(b'\n', &mut line).await {
        was_dropped.fetch_or(is_connection_drop(&line), Ordering::Relaxed);
        let _ = io::Write::write_all(&mut io::stderr(), &line);
        line.clear();
    }
}

/// Passes the agent's reports to `pass`, and returns the reason why they ended.
async fn read(
    output: ChildStdout,
    limit: Duration,
    channels: &Channels,
    mut pass: impl FnMut(Report),
) -> String {
    let (mut output, mut line) = (BufReader::new(output), Vec::new());
    let (mut has_spoken, mut greeting) = (false, 0);
    loop {
        line.clear();
        let mut bounded = (&mut output).take(LONGEST_LINE as u64 + 1);
        let wait = if has_spoken { limit } else { Duration::MAX };
        match timeout(wait, bounded.read_until(b'\n', &mut line)).await {
            Ok(Ok(_)) if line.len() <= LONGEST_LINE && !line.ends_with(b"\n") => {
                return ENDED.into();
            }
            Ok(Ok(_)) => {}
            Ok(Err(error)) => return format!("its agent cannot be read: {error}"),
            Err(_) => return format!("its agent was silent for {limit:?}"),
        }
        // A login script's last line may lack its newline.
        let mark = br#"{"type":"#;
        let start = line.windows(mark.len()).position(|it| it == mark).filter(|_| !has_spoken);
        match protocol::decode(&line[start.unwrap_or(0)..]) {
            Ok(Report::Beat) => {}
            Ok(Report::Channel { channel, frame }) => {
                if let Err(why) = channels.receive(channel, frame) {
                    return format!("its agent broke the protocol: {why}");
                }
            }
            Ok(report) => {
                has_spoken = true;
                pass(report);
            }
            Err(_) if !has_spoken && greeting < LONGEST_GREETING => greeting += 1,
            Err(why) => return format!("its agent sent no report: {why}"),
        }
    }
}
