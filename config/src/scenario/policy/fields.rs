//! The numbers that a score or an array of another language can hold for each node.

use sandtable_model::ids::NodeId;
use strum::{EnumString, IntoStaticStr, VariantArray};

use super::{Candidates, Node};

/// Each is what the method of [`Node`] or of [`Candidates`] with its name returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Field {
    Index,
    Load,
    Sandboxes,
    Cores,
    FreeCpu,
    FreeMemory,
    BusyCores,
    CpuUse,
    Resident,
    MemoryUse,
    Cached,
    Members,
}

impl Field {
    pub fn names() -> impl Iterator<Item = &'static str> {
        Self::VARIANTS.iter().map(Into::into)
    }

    pub(super) fn is_telemetry(self) -> bool {
        use Field::*;
        matches!(self, BusyCores | CpuUse | Resident | MemoryUse | Members)
    }
}

impl<'a> Candidates<'a> {
    /// Replaces the list by the index of every node that fits.
    #[doc(hidden)]
    pub fn list(&self, nodes: &mut Vec<u32>) {
        nodes.clear();
        nodes.extend(self.model.all().map(|node| node.0));
    }

    /// Writes one field of each of these nodes, which must exist.
    #[doc(hidden)]
    pub fn column(&self, field: Field, nodes: &[u32], column: &mut [f64]) {
        let cells = (nodes, column);
        match field {
            Field::Index => self.fill(cells, |node| node.index() as f64),
            Field::Load => self.fill(cells, |node| node.load()),
            Field::Sandboxes => self.fill(cells, |node| node.sandboxes() as f64),
            Field::Cores => self.fill(cells, |node| node.cores()),
            Field::FreeCpu => self.fill(cells, |node| node.free_cpu()),
            Field::FreeMemory => self.fill(cells, |node| node.free_memory() as f64),
            Field::BusyCores => self.fill(cells, |node| self.busy_cores(node)),
            Field::CpuUse => self.fill(cells, |node| self.cpu_use(node)),
            Field::Resident => self.fill(cells, |node| self.resident(node) as f64),
            Field::MemoryUse => self.fill(cells, |node| self.memory_use(node)),
            Field::Cached => self.fill(cells, |node| self.cached(node)),
            Field::Members => self.fill(cells, |node| self.members(node).into()),
        }
    }

    /// Each field gets a copy of this loop, which reads only what it needs of a node.
    fn fill(&self, (nodes, column): (&[u32], &mut [f64]), value: impl Fn(Node<'a>) -> f64) {
        for (cell, id) in column.iter_mut().zip(nodes) {
            *cell = value(self.node(NodeId(*id)));
        }
    }
}
