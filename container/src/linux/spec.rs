//! What a caller asks of a new container.

use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Spec {
    /// A name of letters, digits, `-` and `_` that no other container in the state folder has.
    pub id: String,
    /// Unpacked layers in overlayfs' `userxattr` form, the bottom one first. Their files must
    /// belong to [`owner`](crate::owner), and must not change while the container lives.
    pub lowers: Vec<PathBuf>,
    pub limits: Limits,
    /// How long the container outlives its last handle, and so its creator. With zero, it dies
    /// with its creator.
    pub linger: Duration,
    /// The caller's own state, which comes back when the container is adopted.
    pub note: String,
    /// The host's CPUs that its processes start on. Empty means those of the caller.
    pub cpu_set: Vec<usize>,
    /// Whether it runs as `SCHED_IDLE`, and so only on cores that nothing else wants.
    pub is_idle: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// CPU time per second, in thousandths of a core. `None` sets no quota.
    pub millicores: Option<u32>,
    /// The bytes of its processes and its written files together.
    pub memory: u64,
    /// How many processes and threads it may have, counting the agent's few.
    pub processes: u32,
    /// The bytes that it may write. See [`Limits::disk_size`].
    pub disk: u64,
}

impl Spec {
    /// Describes a container that dies with its creator.
    pub fn new(id: impl Into<String>, lowers: Vec<PathBuf>, limits: Limits) -> Self {
        let (id, note, cpu_set) = (id.into(), String::new(), Vec::new());
        Self { id, lowers, limits, linger: Duration::ZERO, note, cpu_set, is_idle: false }
    }
}

impl Limits {
    /// Returns the size of the container's disk. Written files are held in memory, so they get at
    /// most three quarters of it, and a full disk leaves room to run `rm`.
    pub fn disk_size(&self) -> u64 {
        self.disk.min(self.memory / 4 * 3)
    }
}
