//! Who may read the totals of the whole cluster, and how often.

use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

use super::Shared;
use super::access::{self, Admin};
use crate::refusal::Refusal;

/// After it has served a watcher without a key, the server rests from such work for so many times
/// as long as that took, but for no longer than this.
const REST: (u32, Duration) = (4, Duration::from_secs(1));

/// A caller who may read the totals: anyone on loopback, and elsewhere the admin.
pub struct Watcher {
    has_key: bool,
}

/// When the next watcher without a key may be served.
#[derive(Default)]
pub struct Turns(Mutex<Option<Instant>>);

impl FromRequestParts<Shared> for Watcher {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, service: &Shared) -> Result<Self, Refusal> {
        if !service.is_loopback {
            Admin::from_request_parts(parts, service).await?;
        }
        Ok(Self { has_key: access::key(parts).is_ok() })
    }
}

impl Watcher {
    /// Does work that grows with the cluster. Watchers without a key take turns.
    pub async fn in_turn<T>(&self, turns: &Turns, work: impl Future<Output = T>) -> T {
        if self.has_key { work.await } else { turns.take(work).await }
    }
}

impl Turns {
    /// Does one caller's work at a time, so that together they get at most a fifth of the server's.
    pub async fn take<T>(&self, work: impl Future<Output = T>) -> T {
        let mut next = self.0.lock().await;
        if let Some(next) = next.filter(|next| *next > Instant::now()) {
            sleep_until(next).await;
        }
        let (began, result) = (Instant::now(), work.await);
        *next = Some(Instant::now() + (REST.0 * began.elapsed()).min(REST.1));
        result
    }
}
