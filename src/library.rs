//! The two types through which a Rust program runs scenarios.

use std::fmt;
use std::path::Path;

use crate::error::Error;
use crate::results::Summary;
use crate::simulate::Simulate;
use crate::{presets, scenario};

/// A scenario in the making. Each layer changes what lies below it, and [`Layers::resolve`] checks
/// the result. The default has no layer at all.
#[derive(Clone, Debug)]
pub struct Layers(scenario::Layers);

/// A scenario that has been checked, and is ready to run. [`Layers`] makes one.
#[derive(Clone)]
pub struct Scenario(scenario::Scenario);

impl Layers {
    /// Starts from a scenario file and all that it `extends`.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        presets::layers_from_file(path).map(Self)
    }

    /// Starts from the text of a scenario. Its paths are relative to the working directory.
    pub fn from_text(text: &str) -> Result<Self, Error> {
        presets::layers_from_text(text).map(Self)
    }

    /// Lays a preset or another file on top, as `--with` does.
    pub fn with(self, preset_or_file: impl AsRef<Path>) -> Result<Self, Error> {
        self.0.with(preset_or_file).map(Self)
    }

    /// Sets one dotted key, as `--set` does: `"nodes.metal.count=120"`. The value is read as TOML,
    /// or else as text.
    pub fn set(self, assignment: &str) -> Result<Self, Error> {
        self.0.set(assignment).map(Self)
    }

    /// Sets the seed, as `--seed` does.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self(self.0.seed(seed))
    }

    /// Checks every key, and reads the traces that the scenario names.
    pub fn resolve(self) -> Result<Scenario, Error> {
        self.0.resolve().map(Scenario)
    }
}

impl Default for Layers {
    fn default() -> Self {
        Self(presets::no_layers())
    }
}

impl Scenario {
    /// Runs the scenario in virtual time. The summary depends on the scenario and its seed alone.
    pub fn simulate(&self) -> Result<Summary, Error> {
        self.0.simulate()
    }

    /// Does the same more slowly, with every invariant checked at every event. A broken one is an
    /// error of the kind [`ErrorKind::Internal`](crate::ErrorKind::Internal).
    pub fn simulate_checked(&self) -> Result<Summary, Error> {
        self.0.simulate_checked()
    }
}

impl fmt::Debug for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
