//! Containers that need no root, KVM or daemon. `bwrap` isolates each, cgroups limit it, and the
//! guest agent is its first process. All but [`check`] exists only on Linux.

#[cfg(target_os = "linux")]
mod linux;

#[cfg(target_os = "linux")]
pub use linux::*;

/// Linux gives a container its CPU quota anew this often, in either version of cgroups.
pub const CPU_PERIOD: std::time::Duration = std::time::Duration::from_millis(100);

/// Something that containers need and this host lacks.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem}: {remedy}")]
pub struct Lack {
    pub problem: String,
    pub remedy: String,
}

impl Lack {
    fn new(problem: impl ToString, remedy: &str) -> Self {
        Self { problem: problem.to_string(), remedy: remedy.into() }
    }
}

/// Returns what keeps containers from running here.
#[cfg(not(target_os = "linux"))]
pub async fn check() -> Vec<Lack> {
    vec![Lack::new("containers need Linux", "use a Linux host or virtual machine")]
}
