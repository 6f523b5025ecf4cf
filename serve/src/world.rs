//! What is behind the API, as far as its replies depend on that.

use hyper::StatusCode;
use sandtable_real::Runtime;

use crate::refusal::Refusal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum World {
    Simulated,
    Real(Runtime),
}

impl World {
    pub fn is_real(self) -> bool {
        self != Self::Simulated
    }

    /// Whether a snapshot holds a sandbox's memory and processes, and not only its files.
    pub fn snapshots_memory(self) -> bool {
        self != Self::Real(Runtime::Container)
    }

    /// Names something of E2B's that this world's sandboxes do not have.
    pub fn lacks(self, what: &str) -> Refusal {
        Refusal::new(StatusCode::NOT_IMPLEMENTED, format!("a {self} sandbox has no {what}"))
    }
}

impl std::fmt::Display for World {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Simulated => f.write_str("simulated"),
            Self::Real(runtime) => runtime.fmt(f),
        }
    }
}
