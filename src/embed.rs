//! What the Python package calls. It has no stable interface.

use std::cell::Cell;
use std::ffi::OsString;

use sandtable_model::facts::{Fact, Observer};
use sandtable_model::lifecycle::State;
use sandtable_model::units::Time;

pub use crate::caller::{Caller, Console, Workers};
use crate::cli;
use crate::error::Error;
use crate::scenario::Scenario;
pub use crate::scenario::policy::{Chooser, Field, Foreign};
use crate::simulate::Simulate;

/// Carries out `sim WORDS` on this thread.
pub fn command(words: Vec<OsString>, caller: Caller) -> Result<(), Error> {
    caller.around(|| cli::call(words))
}

/// A scenario that is run again and again, with other seeds.
pub struct Episodes(Scenario);

/// What the sandboxes of a run have suffered since this was last emptied.
#[derive(Default)]
pub struct Harm {
    /// The seconds that they waited to be ready, and by which their commands were slowed.
    pub delay_s: Cell<f64>,
    /// How many were rejected or failed.
    pub lost: Cell<u64>,
}

impl Episodes {
    /// Reads the scenario that `sim run WORDS` would run.
    pub fn new(words: Vec<OsString>, caller: Caller) -> Result<Self, Error> {
        caller.around(|| cli::scenario(words)).map(Self)
    }

    /// Returns how many nodes the cluster has.
    pub fn node_count(&self) -> usize {
        self.0.model.node_count()
    }

    /// Runs it to its end, and returns the text of its summary.
    pub fn run(&self, seed: u64, harm: &Harm) -> Result<String, Error> {
        let (results, _) = self.0.reseeded(seed).simulate_watched(harm, |_, _| Ok(()))?;
        Ok(results.summary.to_json())
    }
}

impl Observer for &Harm {
    fn observe(&mut self, now: Time, fact: Fact<'_>) {
        let delay = match fact {
            Fact::Created { sandbox, .. } => now - sandbox.life.arrival,
            Fact::Command { issued, alone, .. } => now - issued - alone,
            Fact::Moved { sandbox: it, to: State::Ended, .. } => {
                self.lost.update(|lost| lost + u64::from(it.life.outcome.is_lost()));
                if it.life.reached(State::Ready).is_some() {
                    return;
                }
                now - it.life.arrival
            }
            _ => return,
        };
        self.delay_s.update(|sum| sum + delay.seconds());
    }
}
