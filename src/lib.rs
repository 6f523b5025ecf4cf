//! Sandtable simulates clusters of agent sandboxes.

pub mod decimal;
pub mod error;
pub mod trace;
