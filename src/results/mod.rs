//! From a run's facts to its figures. Everything is streamed, so memory does not grow with the run.

mod balance;
mod goals;
mod readiness;
mod recorder;
mod summary;
mod tally;
mod timeline;

pub use balance::{GroupPeak, Peak};
pub use goals::{Goal, Relation, Unit, Verdict};
pub use readiness::{Parts, Readiness};
pub use recorder::Recorder;
pub use summary::Summary;
pub(crate) use summary::{Figures, Percentiles, Real};
pub use tally::{Spread, Tally};
pub use timeline::{Row, Timeline};

/// All that a run leaves: its summary, and the detail behind it that a report draws.
pub struct Results {
    pub summary: Summary,
    pub timeline: Timeline,
    pub readiness: Readiness,
    pub peak: Peak,
    /// For each workload, whether a sandbox of it waited for a node or was turned away for lack of one.
    pub lacked_a_node: Vec<bool>,
    /// How many were queued, awaiting a start slot and being created when the clock stopped.
    pub cut_off: [u64; 3],
    pub time_to_ready: Tally,
    pub time_to_first_result: Tally,
    pub exec: Tally,
    pub exec_slowdown: Tally,
}
