//! The parts of the protocol that concern layers, resident memory, templates and classes of work.

use sandtable_model::resources::Layer;
use sandtable_model::units::Bytes;
use serde::{Deserialize, Serialize};

/// The store's layers of one shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LayerSet {
    pub shape: u32,
    pub variants: u32,
    pub size: Bytes,
}

/// What a create gives a sandbox beyond its reservation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Provision {
    pub priority: Priority,
    /// The most memory that the guest may touch. It touches `resident` before it is ready.
    pub room: Bytes,
    pub resident: Bytes,
    pub frees_scratch: bool,
    pub layers: Vec<Mount>,
}

/// The snapshot of a guest that has booted and done nothing else. It serves any provision with no
/// more `room`, and any variants of these layers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Template {
    pub memory: Bytes,
    pub room: Bytes,
    pub shapes: Vec<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Priority {
    /// The priority of every sandbox in a run that has no best-effort work.
    #[default]
    Even,
    /// The priority of normal sandboxes in a run that also has best-effort ones.
    Normal,
    BestEffort,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mount {
    pub layer: Layer,
    /// Whether the layer is preloaded, so that the guest maps the store's file and not the cache's.
    pub is_whole: bool,
}

/// What a command touches and reads before its work.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Accesses {
    pub growth: Bytes,
    pub scratch: Bytes,
    /// For each layer, how many bytes to read after those that earlier commands read.
    pub reads: Vec<Bytes>,
}
