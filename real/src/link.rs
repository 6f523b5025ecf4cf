//! The coordinator's end of one agent: its process, and a task for each of its two pipes.

use std::io;
use std::process::{Command, Stdio};
use std::time::Duration;

use sandtable_model::scenario::NodeId;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::protocol::{self, LONGEST_LINE, Report, Request};

/// A report, or why there will be no more.
pub(crate) type Heard = (NodeId, Result<Report, String>);

pub(crate) struct Link {
    child: Child,
    /// Dropping it closes the agent's input, which makes it clean up and exit.
    requests: Option<UnboundedSender<Request>>,
}

/// How long an agent may take to clean up before it is killed, which takes its sandboxes along.
pub(crate) const GRACE: Duration = Duration::from_secs(10);

impl Link {
    pub fn open(
        mut command: Command,
        node: NodeId,
        inbox: UnboundedSender<Heard>,
    ) -> io::Result<Self> {
        // In a group of its own, a terminal's Ctrl-C reaches only the coordinator.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        let mut command = tokio::process::Command::from(command);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (requests, outbox) = unbounded_channel();
        child.stdin.take().map(|input| tokio::spawn(write(input, outbox)));
        child.stdout.take().map(|output| tokio::spawn(read(output, node, inbox)));
        Ok(Self { child, requests: Some(requests) })
    }

    /// An agent that is gone is noticed by its output's end, so sending cannot fail.
    pub fn send(&self, request: Request) {
        self.requests.iter().for_each(|requests| _ = requests.send(request.clone()));
    }

    pub fn hang_up(&mut self) {
        self.requests = None;
    }

    pub async fn close(mut self, deadline: tokio::time::Instant) {
        self.hang_up();
        if tokio::time::timeout_at(deadline, self.child.wait()).await.is_err() {
            let _ = self.child.kill().await;
        }
    }
}

async fn write(mut input: ChildStdin, mut outbox: UnboundedReceiver<Request>) {
    let mut requests = Vec::new();
    while outbox.recv_many(&mut requests, 1024).await > 0 {
        let lines: Vec<u8> =
            requests.drain(..).flat_map(|request| protocol::encode(&request)).collect();
        if input.write_all(&lines).await.is_err() {
            return;
        }
    }
}

async fn read(output: ChildStdout, node: NodeId, inbox: UnboundedSender<Heard>) {
    let (mut output, mut line) = (BufReader::new(output), Vec::new());
    loop {
        line.clear();
        let report =
            match (&mut output).take(LONGEST_LINE as u64 + 1).read_until(b'\n', &mut line).await {
                Ok(0) => Err("its agent ended".to_owned()),
                Ok(_) => protocol::decode(&line)
                    .map_err(|why| format!("its agent sent no report: {why}")),
                Err(error) => Err(format!("its agent cannot be read: {error}")),
            };
        let is_last = report.is_err();
        if inbox.send((node, report)).is_err() || is_last {
            return;
        }
    }
}
