//! The platform that clients ask for sandboxes.
//!
//! Each module here owns one part of the state, keeps it private and returns decisions. Only
//! [`lifecycle`] calls several of them, and only it changes a sandbox's state.

mod autoscaler;
mod backlog;
#[cfg(test)]
#[path = "../../tests/requests/cluster.rs"]
mod cluster;
mod command_timeouts;
mod incidents;
mod lifecycle;
mod memory;
mod nodes;
mod outbox;
mod pauses;
mod pools;
mod quotas;
mod sandboxes;
mod scaling;
mod scheduler;
mod snapshots;
mod storage;
mod telemetry;
mod timeouts;

pub use lifecycle::{Model, NodeStatus, SandboxStatus};
pub use sandboxes::{SandboxCounts, SandboxView};
