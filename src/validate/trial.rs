//! One run of a scenario that is built into the program.

use sandtable_model::facts::{Fact, Observer};
use sandtable_model::lifecycle::State;
use sandtable_model::units::Time;

use crate::error::Error;
use crate::results::Results;
use crate::simulate::Simulate;
use crate::study::Watch;

/// A scenario's path in the repository, and its text.
pub type File = (&'static str, &'static str);

macro_rules! scenario {
    ($path:literal) => {
        (concat!("scenarios/", $path), include_str!(concat!("../../scenarios/", $path)))
    };
}
pub(super) use scenario;

#[derive(Clone)]
pub struct Trial {
    pub file: File,
    /// What sets this trial apart from the scenario's other trials.
    pub name: &'static str,
    with: Option<File>,
    set: Vec<String>,
}

pub struct Outcome {
    pub results: Results,
    pub nodes: f64,
    /// The most sandboxes that were ready or running on one node, and when that first happened.
    pub peak_running: (u64, Time),
}

struct Running {
    on_each_node: Vec<u64>,
    peak: (u64, Time),
}

impl Trial {
    pub(super) fn new(file: File, name: &'static str) -> Self {
        Self { file, name, with: None, set: Vec::new() }
    }

    pub(super) fn set(mut self, assignment: &str) -> Self {
        self.set.push(assignment.into());
        self
    }

    pub(super) fn with(self, file: File) -> Self {
        Self { with: Some(file), ..self }
    }

    pub(super) fn run(&self, watch: &dyn Watch) -> Result<Outcome, Error> {
        let layers = self
            .with
            .iter()
            .try_fold(crate::presets::layers_from_text(self.file.1)?, |layers, file| {
                layers.with_text(file.1)
            })?;
        let scenario =
            self.set.iter().try_fold(layers, |layers, key| layers.set(key))?.resolve()?;
        let nodes = scenario.model.node_count();
        let running = Running { on_each_node: vec![0; nodes], peak: (0, Time::ZERO) };
        let (results, running) = scenario.simulate_watched(running, |_, _| watch.check())?;
        Ok(Outcome { results, nodes: nodes as f64, peak_running: running.peak })
    }
}

impl Outcome {
    /// Returns a figure. A missing one is NaN, and so is within no tolerance.
    pub(super) fn figure(&self, name: &str) -> f64 {
        self.results.summary.figure(name).unwrap_or(f64::NAN)
    }
}

impl Observer for Running {
    fn observe(&mut self, now: Time, fact: Fact<'_>) {
        if let Fact::Moved { sandbox, from, to } = fact
            && let Some(node) = sandbox.node
        {
            let [was, is] =
                [from, to].map(|state| u64::from(matches!(state, State::Ready | State::Running)));
            let count = &mut self.on_each_node[node.index()];
            *count = *count + is - was;
            if *count > self.peak.0 {
                self.peak = (*count, now);
            }
        }
    }
}
