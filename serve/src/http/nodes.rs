//! The routes with which the admin reads the nodes, in E2B's shape, and the cluster's totals.

use std::collections::BTreeMap;

use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router};
use jiff::Timestamp;
use sandtable_model::facts::Health;
use sandtable_model::node_group::NodeGroup;
use sandtable_model::units::Cores;
use schemars::JsonSchema;
use serde::Serialize;

use super::Shared;
use super::access::Admin;
use super::reply::Name;
use crate::cluster::overview::{self, Overview, health_name};
use crate::refusal::Refusal;
use crate::world::World;

/// This stands wherever E2B names hardware or software that a simulated node does not have.
const SIMULATED: &str = "simulated";

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Node {
    id: String,
    /// `ready`, `draining`, `connecting`, `unhealthy` or `standby`.
    status: &'static str,
    /// `up`, `drained`, `starting`, `down`, `cut_off` or `unrented`, which tells more.
    health: &'static str,
    #[schemars(with = "String")]
    status_changed_at: Timestamp,
    sandbox_count: u64,
    sandbox_starting_count: i64,
    create_successes: u64,
    create_fails: u64,
    metrics: NodeMetrics,
    machine_info: MachineInfo,
    version: &'static str,
    commit: &'static str,
    #[serde(rename = "clusterID")]
    cluster_id: &'static str,
    #[serde(rename = "serviceInstanceID")]
    service_instance_id: &'static str,
}

/// A total that the scenario does not limit is 0. A simulated node has no disks or huge pages.
#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct NodeMetrics {
    /// The reserved cores, rounded up.
    #[serde(rename = "allocatedCPU")]
    allocated_cpu: u64,
    cpu_count: u32,
    cpu_percent: i64,
    allocated_memory_bytes: u64,
    memory_used_bytes: i64,
    memory_total_bytes: u64,
    disks: [(); 0],
    huge_pages_total: u64,
    huge_pages_used: u64,
    huge_pages_reserved: u64,
    huge_page_size_bytes: u64,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct MachineInfo {
    cpu_architecture: &'static str,
    cpu_family: &'static str,
    cpu_model: &'static str,
    /// The name of the node's group.
    cpu_model_name: String,
}

/// The totals since time 0, with the background load. A capacity without a limit is null.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterTotals {
    virtual_seconds: f64,
    speed: f64,
    /// How far the model is behind the wall clock.
    lag_seconds: f64,
    /// For how much wall time virtual time has stood still, because the server could not keep up.
    lost_seconds: f64,
    projects: Vec<String>,
    /// How many nodes have each health.
    nodes: BTreeMap<&'static str, u64>,
    /// How many sandboxes are in each state.
    sandboxes: BTreeMap<&'static str, u64>,
    requested: u64,
    created: u64,
    rejected_or_failed: u64,
    reserved_cores: f64,
    capacity_cores: Option<f64>,
    reserved_memory_bytes: u64,
    capacity_memory_bytes: Option<u64>,
}

pub fn routes() -> Router<Shared> {
    Router::new()
        .route("/nodes", get(list))
        .route("/nodes/{nodeID}", get(detail))
        .route("/cluster", get(totals))
}

async fn list(State(service): State<Shared>, _: Admin) -> Result<Json<Vec<Node>>, Refusal> {
    Ok(Json(described(&service.cluster.call(|it| Ok(it.overview())).await?).collect()))
}

async fn detail(
    State(service): State<Shared>,
    _: Admin,
    Name(id): Name,
) -> Result<Json<Node>, Refusal> {
    let cluster = service.cluster.call(|it| Ok(it.overview())).await?;
    let found = described(&cluster).find(|node| node.id == id);
    found.map(Json).ok_or_else(|| Refusal::not_found(format!("the node `{id:.100}`")))
}

async fn totals(State(service): State<Shared>, _: Admin) -> Result<Json<ClusterTotals>, Refusal> {
    let cluster = service.cluster.call(|it| Ok(it.overview())).await?;
    let (cpu, memory) = (cluster.cpu(), cluster.memory());
    Ok(Json(ClusterTotals {
        virtual_seconds: cluster.now.seconds(),
        speed: cluster.speed,
        lag_seconds: cluster.lag.as_secs_f64(),
        lost_seconds: cluster.lost.as_secs_f64(),
        projects: service.keys.projects().into(),
        nodes: cluster.healths().into(),
        sandboxes: cluster.counts.states().into(),
        requested: cluster.counts.requested,
        created: cluster.counts.ready,
        rejected_or_failed: cluster.counts.lost(),
        reserved_cores: cpu.0,
        capacity_cores: cpu.1,
        reserved_memory_bytes: memory.0 as u64,
        capacity_memory_bytes: memory.1.map(|bytes| bytes as u64),
    }))
}

fn described(cluster: &Overview) -> impl Iterator<Item = Node> {
    (cluster.by_group()).flat_map(|(group, nodes)| {
        nodes.iter().enumerate().map(|(at, it)| describe(cluster.world, group, at, it))
    })
}

fn describe(world: World, group: &NodeGroup, number: usize, node: &overview::Node) -> Node {
    let overview::Node { status, activity, health_changed } = *node;
    let unknown = if world.is_real() { "unknown" } else { SIMULATED };
    Node {
        id: format!("{}-{number}", group.name),
        status: match status.health {
            Health::Up => "ready",
            Health::Drained => "draining",
            Health::Starting => "connecting",
            Health::Down | Health::CutOff => "unhealthy",
            Health::Unrented => "standby",
        },
        health: health_name(status.health),
        status_changed_at: health_changed,
        sandbox_count: status.reserved.sandboxes,
        sandbox_starting_count: activity.starting,
        create_successes: activity.creates,
        create_fails: activity.failed_creates,
        metrics: NodeMetrics {
            allocated_cpu: status.reserved.cpu.0.div_ceil(Cores::ONE.0),
            cpu_count: group.cores.unwrap_or(0),
            cpu_percent: group
                .cores
                .map_or(0, |cores| 100 * activity.busy_cores / i64::from(cores)),
            allocated_memory_bytes: status.reserved.memory.0,
            memory_used_bytes: activity.resident_bytes,
            memory_total_bytes: group.memory.map_or(0, |it| it.0),
            ..NodeMetrics::default()
        },
        machine_info: MachineInfo {
            cpu_architecture: unknown,
            cpu_family: unknown,
            cpu_model: unknown,
            cpu_model_name: group.name.clone(),
        },
        version: env!("CARGO_PKG_VERSION"),
        commit: unknown,
        cluster_id: unknown,
        service_instance_id: unknown,
    }
}
