//! Sandtable simulates a cluster of agent sandboxes: placement, lifecycle, CPU, memory and images.
//!
//! The `sim` program does most jobs. This library runs the same scenarios from Rust:
//!
//! ```
//! let scenario = sandtable::Layers::from_text(
//!     r#"
//!     [nodes.metal]
//!     cores = 4
//!
//!     [workloads.rollouts]
//!     count = 12
//!     lifetime = "10s"
//!     "#,
//! )?
//! .set("nodes.metal.cores=6")?
//! .resolve()?;
//!
//! // Twelve sandboxes on six cores take two rounds.
//! assert_eq!(scenario.simulate()?.figure("makespan_s"), Some(20.0));
//! # Ok::<(), sandtable::Error>(())
//! ```
//!
//! [`Layers`] gathers files and keys, and resolves them to a [`Scenario`], whose run gives a
//! [`Summary`]. With [`policy`] and [`main`], a program is `sim` with a placement policy of its own.
#![warn(missing_docs)]

mod answer;
mod blind;
mod caller;
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod embed;
mod explain;
mod extremes;
mod fit;
mod folder;
mod fuzz;
mod library;
mod notice;
pub mod policy;
mod presets;
mod report;
mod run_size;
mod simulate;
mod study;
mod twin;
mod validate;

pub use cli::main;
pub use error::{Error, ErrorKind};
pub use library::{Layers, Scenario};
pub use results::Summary;
use sandtable_config::{decimal, error, scenario, trace};
use sandtable_host::memory_budget;
use sandtable_metrics::{self as results, words};
