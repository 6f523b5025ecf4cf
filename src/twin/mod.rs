//! The twin: the same scenario on a real host, and how far the simulator is from it.

pub mod hosting;
pub mod reading;
