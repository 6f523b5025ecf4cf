//! Placement policies by name, and the interface through which a program adds its own.

mod candidates;
mod expression;
mod fields;
mod foreign;
mod names;
mod options;
mod registry;
mod score;

pub use candidates::{Candidates, Node};
pub use fields::Field;
pub use foreign::{Chooser, Foreign};
pub use names::Names;
pub use options::Options;
pub use registry::register;
pub use registry::{list, named};
pub use score::ScoreKeys;

use crate::error::Error;

/// Chooses a node for each sandbox. Every replica of the scheduler, in every run, starts with a
/// clone of its own.
///
/// A choice must follow from `self` and the candidates alone: no clock, no file, no order of a
/// `HashMap`, and random numbers only from [`Candidates`]. Otherwise runs cannot be repeated.
pub trait Policy: Clone + Send + Sync + 'static {
    /// Reads the scenario's `scheduler.options`. One that this does not ask for is refused.
    fn new(options: &mut Options<'_>) -> Result<Self, Error>;

    /// The node to offer the sandbox to. If that node refuses, this is asked again without it.
    /// With `None`, the sandbox is queued or rejected, as `scheduler.when_full` says.
    fn choose<'a>(&mut self, candidates: &mut Candidates<'a>) -> Option<Node<'a>>;
}
