//! The task that carries out the operations of one sandbox of a service, and kills it in the end.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use sandtable_e2b::Client;
use sandtable_e2b::client::Failure;
use sandtable_e2b::process::{Data, ProcessEvent};
use sandtable_e2b::sandboxes::Sandbox;
use sandtable_model::api::Work;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{sleep, timeout};

use super::{Agent, TIMEOUT_S, since, work};
use crate::protocol::{self, Outcome, Reason, Request, ShellResult};

const RENEWAL: Duration = Duration::from_secs(TIMEOUT_S as u64 / 5);
/// A cancelled create is hung up on after this long, so that it leaves the service's queue. At the
/// end of a run it gets longer, so that a sandbox which is nearly ready can be killed.
const CANCELLING: Duration = Duration::from_millis(100);
const CLOSING: Duration = Duration::from_secs(5);
/// The journal keeps this many of the last bytes of a command's output.
const TAIL: usize = 600;

struct Task {
    agent: Arc<Agent>,
    orders: UnboundedReceiver<Request>,
    /// The request that has interrupted an operation.
    next: Option<Request>,
    work_rate: u64,
    is_paused: bool,
}

#[derive(Default)]
struct Output {
    bytes: u64,
    tail: Vec<u8>,
    status: Option<u8>,
}

/// Creates a sandbox as the operation `op`, and serves `orders` until a stop or their end.
pub async fn live(
    agent: Arc<Agent>,
    op: u64,
    template: String,
    work_rate: u64,
    orders: UnboundedReceiver<Request>,
) {
    let mut task = Task { agent: agent.clone(), orders, next: None, work_rate, is_paused: false };
    let sandbox = task.create(op, &template).await;
    let renew = async {
        loop {
            sleep(RENEWAL).await;
            if let Some(sandbox) = &sandbox {
                // A failure shows at the sandbox's next operation, if it matters.
                let _ = agent.client.set_timeout(&sandbox.sandbox_id, TIMEOUT_S).await;
            }
        }
    };
    let stop = tokio::select! {
        stop = task.serve(sandbox.clone()) => stop,
        never = renew => never,
    };
    let began = Instant::now();
    if let Some(sandbox) = sandbox {
        agent.kill(&sandbox.sandbox_id).await;
    }
    stop.inspect(|op| agent.report_done(*op, began, Outcome::Ok, None));
}

/// Runs a line that has no reason to fail.
pub async fn run_to_success(client: &Client, sandbox: &Sandbox, line: &str) -> Result<(), Failure> {
    let mut output = Output::default();
    output.gather(client, sandbox, line, u64::MAX).await?;
    match output.status {
        Some(status @ 1..) => {
            let said = String::from_utf8_lossy(&output.tail);
            Err(Failure::Garbled(format!("`{line}` exited with {status}: {said}")))
        }
        _ => Ok(()),
    }
}

impl Task {
    async fn create(&mut self, op: u64, template: &str) -> Option<Sandbox> {
        let (agent, began) = (self.agent.clone(), Instant::now());
        let mut create = pin!(agent.create(template));
        let Some(created) = self.unless_interrupted(&mut create).await else {
            agent.report_done(op, began, Outcome::Cancelled, None);
            return match timeout(CANCELLING, &mut create).await {
                Err(_) if agent.is_closing.load(Relaxed) => {
                    timeout(CLOSING, create).await.ok()?.ok()
                }
                late => late.ok()?.ok(),
            };
        };
        let outcome =
            created.as_ref().map_or_else(|it| failed(why_not_created(it), it), |_| Outcome::Ok);
        agent.report_done(op, began, outcome, None);
        created.ok()
    }

    /// Serves every request before the stop, and returns the number of that.
    async fn serve(&mut self, mut sandbox: Option<Sandbox>) -> Option<u64> {
        loop {
            let request = match self.next.take() {
                Some(request) => request,
                None => self.orders.recv().await?,
            };
            match (request, &mut sandbox) {
                (Request::Stop { op, .. }, _) => return Some(op),
                (request, Some(sandbox)) => self.carry_out(request, sandbox).await,
                (_, None) => {}
            }
        }
    }

    async fn carry_out(&mut self, request: Request, sandbox: &mut Sandbox) {
        let (agent, began, id) = (self.agent.clone(), Instant::now(), sandbox.sandbox_id.clone());
        let (client, mut ran) = (&agent.client, None);
        let (op, result) = match request {
            Request::Exec { op, cpu, wait, threads, .. } => {
                let line = work::line(Work { cpu, wait, threads }, self.work_rate);
                (op, self.unless_interrupted(run_to_success(client, sandbox, &line)).await)
            }
            Request::Shell { op, command, max_output, .. } => {
                let mut output = Output::default();
                let result = self
                    .unless_interrupted(output.gather(client, sandbox, &command, max_output.0))
                    .await;
                // The API does not say how much of a command's time was CPU work.
                let cost = Work { wait: since(began), ..Work::default() };
                let (Output { bytes, status, .. }, output) =
                    (&output, String::from_utf8_lossy(&output.tail).into());
                ran = Some(ShellResult { cost, status: *status, output_bytes: *bytes, output });
                if *bytes > max_output.0 {
                    let detail = format!("a command printed over {} bytes", max_output.0);
                    return agent.report_done(
                        op,
                        began,
                        Outcome::Failed { reason: Reason::OutputLimit, detail },
                        ran,
                    );
                }
                (op, result)
            }
            Request::Snapshot { op, snapshot: number, .. } => {
                let taken = client.snapshot(&id).await;
                (op, Some(taken.map(|it| _ = agent.snapshots().insert(number, it.snapshot_id))))
            }
            // A service has one kind of pause, so a swap that follows a pause has nothing to do.
            Request::Pause { op, .. } if self.is_paused => (op, Some(Ok(()))),
            Request::Pause { op, .. } => {
                self.is_paused = true;
                (op, Some(client.pause(&id).await))
            }
            Request::Resume { op, .. } => {
                self.is_paused = false;
                (op, Some(client.connect(&id, TIMEOUT_S).await.map(|it| *sandbox = it)))
            }
            _ => return,
        };
        let outcome = |result: Result<(), _>| {
            result.map_or_else(|it| failed(Reason::Crashed, &it), |()| Outcome::Ok)
        };
        agent.report_done(op, began, result.map_or(Outcome::Cancelled, outcome), ran);
    }

    /// Waits for an operation, unless a cancel, a stop or the end of the run comes first.
    async fn unless_interrupted<T>(&mut self, operation: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            result = operation => Some(result),
            request = self.orders.recv() => {
                self.next = request;
                None
            }
        }
    }
}

impl Output {
    /// Runs a line until it ends, or has printed over `most` bytes.
    async fn gather(
        &mut self,
        client: &Client,
        sandbox: &Sandbox,
        line: &str,
        most: u64,
    ) -> Result<(), Failure> {
        let mut events = client.start(sandbox, line).await?;
        while self.bytes <= most && self.status.is_none() {
            match events.next().await? {
                ProcessEvent::Data(Data::Stdout(data) | Data::Stderr(data) | Data::Pty(data)) => {
                    self.bytes += data.0.len() as u64;
                    self.tail.extend(data.0);
                    self.tail.drain(..self.tail.len().saturating_sub(TAIL));
                }
                ProcessEvent::End(end) => self.status = Some(end.exit_status()),
                ProcessEvent::Start { .. } | ProcessEvent::Keepalive {} => {}
            }
        }
        Ok(())
    }
}

fn why_not_created(failure: &Failure) -> Reason {
    match failure {
        Failure::Silent(_) => Reason::BootTimeout,
        Failure::Refused(error) => {
            serde_json::from_value(error.shortage().into()).unwrap_or(Reason::CreateFailed)
        }
        _ => Reason::CreateFailed,
    }
}

fn failed(reason: Reason, failure: &Failure) -> Outcome {
    Outcome::Failed { reason, detail: protocol::printable(&failure.to_string()) }
}
