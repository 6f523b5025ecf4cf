//! The agent of an E2B-compatible service. It runs inside the coordinator, and carries out requests
//! as calls of the API. To the model the whole service is one node without limits.
//!
//! Users pay for sandboxes, so three things end each: its own task kills it, a last search by
//! metadata finds any whose fate is unknown, and its timeout ends it if this process is killed.

mod sandbox;
mod work;

pub use sandbox::run_to_success;

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use sandtable_e2b::Client;
use sandtable_e2b::client::{Addresses, Failure, metadata_filter};
use sandtable_e2b::sandboxes::{Metadata, NewSandbox, Sandbox, SandboxQuery};
use sandtable_model::units::Span;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;

use crate::protocol::{
    self, HostInfo, Outcome, Report, Request, ServiceInfo, ShellResult, VERSION,
};

/// The world of a run on a service whose replies say that it is simulated.
pub const SIMULATED_WORLD: &str = "e2b-simulated";
/// The key of the metadata by which a run knows its sandboxes.
const RUN: &str = "sandtable_run";
/// Each sandbox's timeout, which is renewed for as long as the run needs the sandbox.
const TIMEOUT_S: u32 = 300;
const TRIES: u32 = 3;

/// A service, and how a run uses it.
#[derive(Clone)]
pub struct Service {
    pub addresses: Addresses,
    pub key: String,
    /// The template of every workload, in place of the one with that workload's name.
    pub template: Option<String>,
}

/// The name of a workload, and whether any of its commands is CPU work with no text.
pub type Use = (String, bool);

struct Agent {
    client: Client,
    metadata: Metadata,
    report: Box<dyn Fn(Report) + Send + Sync>,
    /// The id of each snapshot, by the number of the sandbox that took it.
    snapshots: Mutex<HashMap<u64, String>>,
    /// How many sandboxes have been asked for, and are not known to be gone.
    unsettled: AtomicU64,
    is_closing: AtomicBool,
}

/// Reports that it is ready, serves requests until there are no more, and then cleans up.
pub(crate) async fn serve(
    service: Service,
    workloads: Vec<Use>,
    mut requests: UnboundedReceiver<Request>,
    report: impl Fn(Report) + Send + Sync + 'static,
) {
    let refused = |failure: Failure| {
        let help = "check --url and E2B_API_KEY".into();
        Report::Refused { message: protocol::printable(&failure.to_string()), help }
    };
    let client = match Client::new(service.addresses.clone(), service.key.clone()) {
        Ok(client) => client,
        Err(failure) => return report(refused(failure)),
    };
    allow_many_connections();
    let metadata = [(RUN.into(), format!("{:016x}", RandomState::new().hash_one(0)))].into();
    let (report, (snapshots, unsettled, is_closing)) = (Box::new(report), Default::default());
    let agent = Arc::new(Agent { client, metadata, report, snapshots, unsettled, is_closing });
    let host = tokio::select! {
        host = agent.prepare(&service, &workloads) => Some(host),
        _ = requests.recv() => None,
    };
    match host {
        Some(Ok(host)) => {
            (agent.report)(Report::Ready { version: VERSION, host: host.clone() });
            agent.clone().dispatch(&host, requests).await;
        }
        Some(Err(failure)) => (agent.report)(refused(failure)),
        None => {}
    }
    agent.clean_up().await;
}

impl Agent {
    /// Checks the key, chooses each workload's template, and rates the fixed work if it is needed.
    async fn prepare(&self, service: &Service, workloads: &[Use]) -> Result<HostInfo, Failure> {
        self.client.list(&self.own_sandboxes(), 1).await?;
        let mut templates = Vec::new();
        for (name, _) in workloads {
            templates.push(match &service.template {
                Some(template) => template.clone(),
                None if self.client.has_template(name).await? => name.clone(),
                None => "base".into(),
            });
        }
        let is_simulated = self.client.is_simulated();
        let work_rate = match templates.iter().zip(workloads).find(|(_, (_, works))| *works) {
            None => 0,
            Some(_) if is_simulated => work::NOMINAL_RATE,
            Some((template, _)) => self.rate_work(template).await?,
        };
        let service =
            Some(ServiceInfo { url: service.addresses.api.to_string(), templates, is_simulated });
        let (kernel, cpu_model, runtime_version, image) = Default::default();
        Ok(HostInfo { kernel, cpu_model, runtime_version, work_rate, image, service })
    }

    async fn rate_work(&self, template: &str) -> Result<u64, Failure> {
        let sandbox = &self.create(template).await?;
        let rate = work::rate(|line| async move {
            let began = Instant::now();
            run_to_success(&self.client, sandbox, &line).await.map(|()| began.elapsed())
        });
        let rate = rate.await;
        self.kill(&sandbox.sandbox_id).await;
        rate?.ok_or_else(|| Failure::Garbled("more CPU work takes it no longer".into()))
    }

    /// Gives each request to the task of its sandbox, and waits for those tasks at the end.
    async fn dispatch(self: Arc<Self>, host: &HostInfo, mut requests: UnboundedReceiver<Request>) {
        let templates = host.service.as_ref().map_or(&[][..], |it| &it.templates);
        // Each sandbox's task with its latest operation, and the sandbox of each such operation.
        let mut sandboxes = HashMap::<u64, (UnboundedSender<Request>, u64)>::new();
        let (mut owners, mut tasks) = (HashMap::new(), JoinSet::new());
        while let Some(request) = requests.recv().await {
            while tasks.try_join_next().is_some() {}
            let (op, sandbox, template) = match request {
                Request::Restore { op, sandbox, template, .. } => {
                    (op, sandbox, Some(templates[template].clone()))
                }
                Request::Fork { op, sandbox, parent, .. } => {
                    (op, sandbox, Some(self.snapshots().get(&parent).cloned().unwrap_or_default()))
                }
                Request::Exec { op, sandbox, .. }
                | Request::Shell { op, sandbox, .. }
                | Request::Snapshot { op, sandbox, .. }
                | Request::Pause { op, sandbox, .. }
                | Request::Resume { op, sandbox }
                | Request::Stop { op, sandbox } => (op, sandbox, None),
                Request::Cancel { op } if owners.contains_key(&op) => (op, owners[&op], None),
                Request::Discard { snapshot, .. } => {
                    let agent = self.clone();
                    tasks.spawn(async move { _ = agent.discard(snapshot).await });
                    continue;
                }
                _ => continue,
            };
            let (orders, latest) = sandboxes.remove(&sandbox).unzip();
            latest.and_then(|op| owners.remove(&op));
            let is_last = matches!(request, Request::Stop { .. });
            let orders = match (template, orders) {
                (Some(template), _) => {
                    let (orders, inbox) = unbounded_channel();
                    tasks.spawn(sandbox::live(self.clone(), op, template, host.work_rate, inbox));
                    orders
                }
                (None, Some(orders)) => {
                    let _ = orders.send(request);
                    orders
                }
                // Only a stop can come for a sandbox whose create never began.
                (None, None) => {
                    self.report_done(op, Instant::now(), Outcome::Ok, None);
                    continue;
                }
            };
            if !is_last {
                sandboxes.insert(sandbox, (orders, op));
                owners.insert(op, sandbox);
            }
        }
        self.is_closing.store(true, Relaxed);
        drop(sandboxes);
        tasks.join_all().await;
    }

    async fn create(&self, template: &str) -> Result<Sandbox, Failure> {
        let new = NewSandbox {
            template_id: template.into(),
            timeout: Some(TIMEOUT_S),
            metadata: Some(self.metadata.clone()),
            ..NewSandbox::default()
        };
        self.unsettled.fetch_add(1, Relaxed);
        let created = self.client.create(&new).await;
        if created.as_ref().is_err_and(|it| matches!(it.status(), Some(400..500))) {
            self.unsettled.fetch_sub(1, Relaxed);
        }
        created
    }

    async fn kill(&self, id: &str) {
        if insist(|| self.client.kill(id)).await.is_ok() {
            self.unsettled.fetch_sub(1, Relaxed);
        }
    }

    async fn discard(&self, parent: u64) -> Result<(), Failure> {
        let Some(id) = self.snapshots().get(&parent).cloned() else { return Ok(()) };
        insist(|| self.client.delete_snapshot(&id))
            .await
            .map(|()| _ = self.snapshots().remove(&parent))
    }

    /// Removes what is left, and tells the user of anything that may stay.
    async fn clean_up(&self) {
        let warn = |what: String, failure: Failure| {
            let line = protocol::printable(&format!("warning: {what}: {failure}"));
            let _ = writeln!(std::io::stderr(), "{line}");
        };
        let search = async {
            // A service that ignores the filter must not lose anyone else's sandboxes.
            let found = self.client.list(&self.own_sandboxes(), usize::MAX).await?;
            for own in found.iter().filter(|it| it.metadata.get(RUN) == self.metadata.get(RUN)) {
                insist(|| self.client.kill(&own.sandbox.sandbox_id)).await?;
            }
            Ok(())
        };
        if self.unsettled.load(Relaxed) > 0
            && let Err(failure) = search.await
        {
            let list = format!("sim sandboxes ls --metadata {RUN}={}", self.metadata[RUN]);
            warn(format!("sandboxes may be left, which `{list}` shows"), failure);
        }
        let snapshots = self.snapshots().clone();
        for (parent, id) in snapshots {
            if let Err(failure) = self.discard(parent).await {
                warn(format!("the snapshot {id} is left"), failure);
            }
        }
    }

    fn report_done(&self, op: u64, began: Instant, outcome: Outcome, ran: Option<ShellResult>) {
        let (wall, cpu, launch) = (since(began), Span::ZERO, Span::ZERO);
        (self.report)(Report::Done { op, wall, cpu, launch, outcome, ran, steal: None });
    }

    fn own_sandboxes(&self) -> SandboxQuery {
        SandboxQuery { metadata: metadata_filter(&self.metadata), ..SandboxQuery::default() }
    }

    fn snapshots(&self) -> MutexGuard<'_, HashMap<u64, String>> {
        self.snapshots.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Tries a removal several times. What is not found is gone already.
async fn insist<F: Future<Output = Result<(), Failure>>>(
    remove: impl Fn() -> F,
) -> Result<(), Failure> {
    let mut tries = 1;
    loop {
        match remove().await {
            Err(failure) if failure.status() == Some(404) => return Ok(()),
            Err(_) if tries < TRIES => tokio::time::sleep(tries * Duration::from_millis(500)).await,
            result => return result,
        }
        tries += 1;
    }
}

/// Raises the limit on open files, since each call under way has a connection.
fn allow_many_connections() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        let maximum = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    }
}

fn since(began: Instant) -> Span {
    Span(began.elapsed().as_nanos() as u64)
}
