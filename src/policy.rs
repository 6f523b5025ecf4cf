//! A placement policy of your own.
//!
//! Implement [`Policy`], [`register`] it, and hand over to [`main`](crate::main). Your program is
//! then `sim` with one more policy, for every command and every world.
//!
//! ```
//! use sandtable::policy::{Candidates, Node, Options, Policy};
//!
//! #[derive(Clone)]
//! struct Last;
//!
//! impl Policy for Last {
//!     fn new(_: &mut Options<'_>) -> Result<Self, sandtable::Error> {
//!         Ok(Self)
//!     }
//!
//!     fn choose<'a>(&mut self, candidates: &mut Candidates<'a>) -> Option<Node<'a>> {
//!         candidates.all().last()
//!     }
//! }
//!
//! sandtable::policy::register::<Last>("last-fit", "the last node")?;
//! let text = "nodes.n = { count = 3, cores = 2 }\nworkloads.w = { count = 2, lifetime = '1s' }";
//! let scenario = sandtable::Layers::from_text(text)?.set("scheduler.policy=last-fit")?.resolve()?;
//! assert_eq!(scenario.simulate()?.figure("nodes.peak_sandboxes"), Some(2.0));
//! # Ok::<(), sandtable::Error>(())
//! ```

pub use sandtable_config::scenario::policy::{Candidates, Node, Options, Policy, register};
