//! The model: every decision about a cluster of sandboxes.

pub mod recording;
pub mod units;
