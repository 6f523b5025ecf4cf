//! Examines this host as `sim doctor` does, without starting an agent process.

pub use crate::protocol::{Disk, Finding, Host};
use crate::{Setup, agent};

/// Checks all that `setup` needs and, if it is all there, creates a sandbox, runs a command in
/// it and stops it. It blocks, and may be called from any thread.
pub fn examine(setup: impl Into<Setup>) -> Vec<Finding> {
    agent::examine(setup.into())
}

pub fn host() -> Host {
    agent::host(None)
}
