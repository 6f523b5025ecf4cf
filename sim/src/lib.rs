//! The simulated world: a virtual clock, and hardware that charges a backend's costs.
//!
//! This crate is a part of `sandtable`, which re-exports whatever has a stable interface.
#![doc(hidden)]

mod audit;
mod costs;
pub mod cpu;
mod crowd;
mod due;
mod hardware;
pub mod invariants;
mod network;
mod ops;
mod oversight;
mod paging;
pub mod queue;
mod roster;
mod simulation;

pub use simulation::Simulation;
