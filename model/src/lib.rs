//! The model: every decision about a cluster of sandboxes, as a state machine with no clock,
//! thread or I/O.
//!
//! A client sends the [`Model`] the requests of [`api`] and polls it for replies. A world gives it
//! the events of [`world`] and carries out its effects. A [`driver::Driver`] joins the three.
//!
//! This crate is a part of `sandtable`, which re-exports whatever has a stable interface.
#![doc(hidden)]

pub mod action;
pub mod api;
pub mod commands;
pub mod distribution;
pub mod driver;
mod exponential;
pub mod facts;
pub mod ids;
pub mod lifecycle;
pub mod limits;
pub mod lineage;
pub mod logarithm;
pub mod node_group;
pub mod placement;
mod platform;
pub mod prefetch;
pub mod random;
pub mod recording;
pub mod resources;
pub mod sampler;
pub mod scenario;
pub mod slots;
pub mod units;
pub mod usage;
pub mod world;

// The unit tests share a cluster with the tests of the interface, which name the crate so.
#[cfg(test)]
extern crate self as sandtable_model;

pub use platform::{Model, NodeStatus, SandboxCounts, SandboxStatus, SandboxView};

/// Changes whenever the model would answer the same requests and events with other effects. A
/// journal names the revision that wrote it, because only that revision can check it.
pub const REVISION: u32 = 2;
