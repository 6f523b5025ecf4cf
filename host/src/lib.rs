//! Reads how much memory and CPU time the host leaves to this process. Simulations, trace readers
//! and node agents all refuse work by these figures.

pub mod cgroup;
pub mod memory_budget;
