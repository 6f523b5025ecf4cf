//! The simulated world: a virtual clock, and hardware that charges a backend's costs.
//!
//! This crate is a part of `sandtable`, which re-exports whatever has a stable interface.
#![doc(hidden)]

mod costs;
pub mod cpu;
mod due;
mod hardware;
pub mod invariants;
mod ops;
pub mod queue;
mod simulation;
mod wheel;

pub use simulation::Simulation;
