//! How large a run may be, and the error when one grows past that.

use crate::lifecycle::Reason;

pub const NODES: u64 = 1_000_000;
/// The most sandboxes that may be alive or queued at once.
pub const SANDBOXES: u64 = 50_000_000;
/// The limit on nodes times scheduler replicas, since each replica holds a view of every node.
pub const VIEW_ENTRIES: u64 = 16_000_000;
pub const REPLICAS: u64 = 10_000;

/// A limit that a run reached. The run has no result.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Limit {
    #[error("more than the limit of 50 million sandboxes would be alive or queued at once")]
    Sandboxes,
    #[error("the run would pass the limit of 100 years of simulated time")]
    Time,
    #[error("the pool `{pool}` can never boot a member: each boot ends with `{}`", cause.name())]
    PoolCannotBoot { pool: String, cause: Reason },
    #[error("time could never pass: the sandboxes of `{0}` end at the instant when they arrive")]
    Frozen(String),
}
