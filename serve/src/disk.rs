//! The files of one sandbox.

/// A clone shares the files until either side writes.
#[derive(Clone, Debug, Default)]
pub struct Disk {}

impl Disk {
    /// Returns how many bytes the files take.
    pub fn used(&self) -> u64 {
        0
    }
}
