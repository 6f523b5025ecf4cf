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
pub(crate) use summary::Figures;
pub use summary::Summary;
pub use tally::{Spread, Tally};
pub use timeline::{Row, Timeline};

/// All that a run leaves: its summary, and the detail behind it that a report draws.
pub struct Results {
    pub summary: Summary,
    pub timeline: Timeline,
    pub readiness: Readiness,
    pub peak: Peak,
    pub time_to_ready: Tally,
    pub time_to_first_result: Tally,
    pub exec: Tally,
    pub exec_slowdown: Tally,
}
