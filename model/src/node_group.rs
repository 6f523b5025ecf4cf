//! A group of identical nodes, and what each of them can hold.

use crate::ids::BackendId;
use crate::resources::{CpuInterference, NodeStorage};
use crate::units::Bytes;
use crate::usage::Usage;

/// Some identical nodes.
#[derive(Clone, Debug)]
pub struct NodeGroup {
    pub name: String,
    /// How many nodes there are, which is at least one.
    pub count: u32,
    pub cores: Option<u32>,
    pub memory: Option<Bytes>,
    /// What may be reserved on one node, overcommit included.
    pub capacity: Usage,
    pub start_slots: Option<u32>,
    /// The backends that may run here, in order.
    pub backends: Option<Vec<BackendId>>,
    /// Seconds of CPU work that one core does in a second.
    pub speed: f64,
    pub storage: NodeStorage,
    pub interference: CpuInterference,
    /// Whether these are the nodes of the cloud, which no policy sees.
    pub is_rented: bool,
}

impl NodeGroup {
    /// One ideal node, which has no limit and runs every backend.
    pub fn named(name: &str) -> Self {
        Self {
            name: name.into(),
            count: 1,
            cores: None,
            memory: None,
            capacity: Usage::UNLIMITED,
            start_slots: None,
            backends: None,
            speed: 1.0,
            storage: NodeStorage::default(),
            interference: CpuInterference::default(),
            is_rented: false,
        }
    }

    #[inline]
    pub fn runs(&self, backend: BackendId) -> bool {
        self.backends.as_ref().is_none_or(|allowed| allowed.binary_search(&backend).is_ok())
    }
}
