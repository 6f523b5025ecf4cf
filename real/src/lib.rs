//! The real world: the node agent, the runtimes that it runs sandboxes in, and the checks of a host.
//!
//! Sandboxes run on x86-64 Linux only. Elsewhere the crate builds, and refuses each runtime by name.

pub mod doctor;
pub mod protocol;

#[cfg(runtimes)]
mod agent;
#[cfg(not(runtimes))]
#[path = "unsupported.rs"]
mod agent;
mod runtime;

pub use agent::serve;
pub use runtime::{Footprint, Runtime};
