//! The simulated world: a virtual clock, and hardware that charges a backend's costs.
//!
//! This crate is a part of `sandtable`, which re-exports whatever has a stable interface.
#![doc(hidden)]

mod cleanup;
mod contention;
mod costs;
pub mod cpu;
mod crowding;
mod event;
mod hardware;
pub mod invariants;
mod network;
mod ops;
mod oversubscription;
mod paging;
pub mod queue;
mod simulation;
mod slices;

pub use simulation::Simulation;
