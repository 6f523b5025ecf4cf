//! Refuses the few things that a reader must hold whole, before an allocation fails and ends the
//! process: one record, one sandbox, or the logs that may belong together.

use crate::error::Error;
use sandtable_host::memory_budget;
use sandtable_metrics::words;

/// This much is left for buffers, the report and whatever else does not grow with the trace.
const RESERVE: u64 = 24 << 20;

/// Watches the memory that a reader holds, where nothing counts it item by item.
#[derive(Default)]
pub(super) struct MemoryWatch {
    at_first: Option<u64>,
}

impl MemoryWatch {
    /// Fails unless twice as much is left as has gone since the first call: a vector may double,
    /// and what is held has still to be made into sandboxes.
    pub fn check(&mut self) -> Result<(), Error> {
        let now = left();
        let at_first = *self.at_first.get_or_insert(now);
        if now / 2 > at_first.saturating_sub(now) {
            return Ok(());
        }
        Err(Error::input(format!(
            "what must be read together does not fit in the {} of memory that is left",
            words::bytes(at_first as f64)
        ))
        .help("allow more memory, or take a part of the trace"))
    }
}

/// The bytes that a trace may still take.
pub(super) fn left() -> u64 {
    memory_budget::available().saturating_sub(RESERVE)
}
