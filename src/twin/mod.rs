//! The twin: the same scenario on a real host, and how far the simulator is from it.

pub mod calibration;
pub mod comparison;
mod fit;
pub mod hosting;
mod inference;
pub mod reading;
mod same_work;
