//! The twin: the same scenario on a real host, and how far the simulator is from it.

pub mod bounds;
mod budget;
pub mod by_host;
pub mod calibration;
mod capabilities;
pub mod comparison;
pub mod costs;
mod fit;
pub mod fragment;
pub mod hosting;
pub mod hosts_file;
pub mod inference;
pub mod inventory;
pub mod mechanisms;
pub mod reading;
mod same_work;
mod sharing;
mod shells;
pub mod snapshots;
mod store_layout;
