//! The thread that owns the model: it lets virtual time pass, and runs what the handlers send it.

use std::sync::mpsc::{self, Receiver, SyncSender, TrySendError};
use std::time::{Duration, Instant};

use hyper::StatusCode;

use crate::cluster::Cluster;
use crate::refusal::Refusal;
use crate::responder::{Responder, promise};

type Call = Box<dyn FnOnce(&mut Cluster) + Send>;

/// At most this many calls wait for the model's thread.
const MOST_WAITING: usize = 1 << 16;
/// The thread sleeps at least this long, so that a busy background costs few wake-ups.
const SHORTEST_SLEEP: Duration = Duration::from_micros(250);
/// The chores, such as writing out the trace and looking for a stop, are done this often.
const CHORES: Duration = Duration::from_millis(50);

pub struct Engine(Receiver<Call>);

/// The way to the model's thread.
#[derive(Clone)]
pub struct Handle(SyncSender<Call>);

impl Engine {
    pub fn new() -> (Self, Handle) {
        let (sender, receiver) = mpsc::sync_channel(MOST_WAITING);
        (Self(receiver), Handle(sender))
    }

    /// Serves until the run is over, or `goes_on` says no. Later calls are refused.
    pub fn run(self, cluster: &mut Cluster, mut goes_on: impl FnMut(&Cluster) -> bool) {
        let mut chores_due = Instant::now();
        while !cluster.is_over() {
            let now = Instant::now();
            if now >= chores_due {
                cluster.do_chores();
                if !goes_on(cluster) {
                    return;
                }
                chores_due = now + CHORES;
            }
            let idle =
                cluster.idle_time().map_or(Duration::ZERO, |it| it.clamp(SHORTEST_SLEEP, CHORES));
            let first = self.0.recv_timeout(idle).ok();
            cluster.catch_up();
            // The calls that came together are served together, a few nanoseconds apart.
            for call in first.into_iter().chain(self.0.try_iter().take(256)) {
                cluster.serve(call);
            }
        }
    }
}

impl Handle {
    /// Has the model's thread look at its world at once.
    pub fn wake(&self) {
        let _ = self.0.try_send(Box::new(|_| {}));
    }

    /// Runs `call` on the model's thread, and waits until it or a later event has responded.
    pub async fn ask<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Cluster, Responder<T>) + Send + 'static,
    ) -> Result<T, Refusal> {
        let (responder, mut promise) = promise();
        match self.0.try_send(Box::new(move |cluster| call(cluster, responder))) {
            Ok(()) => promise.answer().await,
            Err(TrySendError::Disconnected(_)) => Err(Refusal::stopping()),
            Err(TrySendError::Full(_)) => {
                Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "the server cannot keep up"))
            }
        }
    }

    /// Runs `call` on the model's thread however busy that is, unless the server is stopping.
    pub async fn insist(&self, call: impl FnOnce(&mut Cluster) + Send + 'static) {
        let mut call: Call = Box::new(call);
        while let Err(TrySendError::Full(refused)) = self.0.try_send(call) {
            call = refused;
            tokio::time::sleep(CHORES).await;
        }
    }

    /// Runs `call` on the model's thread, and returns its result.
    pub async fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Cluster) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        self.ask(|cluster, responder| responder.respond(call(cluster))).await
    }
}
