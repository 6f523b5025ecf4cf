//! `/metrics`, in Prometheus' text format.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use prometheus_client::encoding::prometheus_text::encode;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use sandtable_model::lifecycle::Reason;

use super::Shared;
use super::watching::Watcher;
use crate::cluster::overview::Overview;
use crate::refusal::Refusal;

const CLASSES: [&str; 4] = ["2xx", "3xx", "4xx", "5xx"];
/// The bounds of the buckets, in seconds on the wall clock.
const BUCKETS: [f64; 13] =
    [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.05, 0.25, 1., 5., 30., 120.];

type Label = [(&'static str, &'static str); 1];

/// The requests that the server has answered, by the class of their status.
pub struct Requests {
    counts: Family<Label, Counter>,
    times: Family<Label, Histogram>,
    /// The members of those families, which are reached here without a search.
    by_class: [(Counter, Histogram); CLASSES.len()],
}

impl Default for Requests {
    fn default() -> Self {
        let counts = Family::<Label, Counter>::default();
        let times: Family<Label, Histogram> =
            Family::new_with_constructor(|| Histogram::new(BUCKETS));
        let by_class = CLASSES.map(|class| {
            let label = [("class", class)];
            (counts.get_or_create(&label).clone(), times.get_or_create(&label).clone())
        });
        Self { counts, times, by_class }
    }
}

impl Requests {
    pub fn count(&self, status: StatusCode, took: Duration) {
        let (count, times) = &self.by_class[usize::from(status.as_u16() / 100).clamp(2, 5) - 2];
        count.inc();
        times.observe(took.as_secs_f64());
    }
}

pub async fn metrics(
    State(service): State<Shared>,
    watcher: Watcher,
) -> Result<impl IntoResponse, Refusal> {
    let work = async {
        let overview = service.cluster.call(|it| Ok(it.overview())).await?;
        let mut text = String::new();
        encode(&mut text, &registry(&overview, &service.requests))
            .expect("a string takes any text");
        Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
    };
    watcher.in_turn(&service.turns, work).await
}

fn registry(cluster: &Overview, requests: &Requests) -> Registry {
    let (mut all, counts) = (Registry::with_prefix("sandtable"), &cluster.counts);
    let (cpu, memory) = (cluster.cpu(), cluster.memory());
    for (name, value, help) in [
        ("queue_length", Some(counts.queued() as f64), "Sandboxes that wait for a node"),
        ("cpu_reserved_cores", Some(cpu.0), "CPU that sandboxes and pools have reserved"),
        ("cpu_capacity_cores", cpu.1, "CPU that may be reserved, with overcommit"),
        ("memory_reserved_bytes", Some(memory.0), "Memory that sandboxes and pools have reserved"),
        ("memory_capacity_bytes", memory.1, "Memory that may be reserved, with overcommit"),
        ("virtual_time_seconds", Some(cluster.now.seconds()), "The time of the model"),
        (
            "speed_ratio",
            Some(cluster.speed),
            "Virtual seconds that should pass in one on the wall clock",
        ),
        (
            "lag_seconds",
            Some(cluster.lag.as_secs_f64()),
            "How far the model is behind the wall clock",
        ),
    ] {
        value.into_iter().for_each(|value| all.register(name, help, ConstGauge::new(value)));
    }
    let help = "Wall time for which virtual time stood still, because the server could not keep up";
    all.register("lost_seconds", help, ConstCounter::new(cluster.lost.as_secs_f64()));
    all.register("nodes", "Nodes by health", gauges("health", &cluster.healths()));
    all.register("sandboxes", "Sandboxes by state", gauges("state", &counts.states()));
    all.register(
        "sandboxes_requested",
        "Creates that were asked for",
        ConstCounter::new(counts.requested),
    );
    all.register("sandboxes_created", "Creates that became ready", ConstCounter::new(counts.ready));
    let ended = Family::<_, Counter>::default();
    for (outcome, count) in &counts.outcomes {
        let reason = outcome.reason().map_or("", Reason::name);
        ended.get_or_create(&[("outcome", outcome.name()), ("reason", reason)]).inc_by(*count);
    }
    all.register("sandboxes_ended", "Sandboxes that have ended, by outcome and reason", ended);
    let [ready, commands] = cluster.histograms.clone();
    all.register(
        "time_to_ready_seconds",
        "Virtual time from a create until its sandbox is ready",
        ready,
    );
    all.register("command_duration_seconds", "Virtual time that a finished command took", commands);
    all.register("http_requests", "Requests by the class of their status", requests.counts.clone());
    let help = "Wall time until the headers of a reply, with any wait for the cluster";
    all.register("http_request_duration_seconds", help, requests.times.clone());
    all
}

fn gauges(
    label: &'static str,
    values: &[(&'static str, u64)],
) -> Family<Label, Gauge<u64, AtomicU64>> {
    let family = Family::<Label, Gauge<u64, AtomicU64>>::default();
    values.iter().for_each(|&(name, value)| _ = family.get_or_create(&[(label, name)]).set(value));
    family
}
