//! `sim blind`: real commands are recorded at low load, heavier loads are predicted from that, and
//! only then are those loads run.

mod commands;
mod conditions;
mod findings;
mod harness;
mod memory;
mod rollouts;
mod server;

pub use commands::Commands;
pub use conditions::{Condition, ROLLOUTS, Recorded, Setting, WARM_UP};
pub use findings::{Figures, Findings, Prediction, Predictions, Row};
pub use harness::Harness;
pub use memory::Profile;
pub use rollouts::{cleanup, rollouts, work};
pub use server::Server;
