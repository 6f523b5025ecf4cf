//! Joins a scenario's workloads, the model, the simulated world and the recorder into one loop.
//!
//! Nothing that this crate exports is generic, so the loop is compiled here and nowhere else. The
//! tests can then optimise it fully, and the crates above it hardly at all.

use std::cell::RefCell;

use sandtable_metrics::Recorder;
use sandtable_model::SandboxCounts;
use sandtable_model::facts::{Fact, Observer};
use sandtable_model::limits::Limit;
use sandtable_model::scenario::Scenario;
use sandtable_model::units::{Span, Time};
use sandtable_sim::Simulation;
use sandtable_workload::Workloads;

/// Is shown the run between two stretches of events. It returns how many events the next may have,
/// or `None` to end the run there.
pub type Pace<'a> = &'a mut dyn FnMut(Time, SandboxCounts, &Recorder) -> Option<u64>;

/// Any further observer. Without one, a run has a loop of its own in which that costs nothing.
pub struct Watcher<'a>(pub &'a RefCell<dyn Observer + 'a>);

impl Observer for Watcher<'_> {
    fn observe(&mut self, now: Time, fact: Fact<'_>) {
        self.0.borrow_mut().observe(now, fact);
    }

    fn audits(&self) -> bool {
        self.0.borrow().audits()
    }
}

/// Runs a scenario until it is over or `pace` ends it. Returns the time then, and the recorder.
#[inline(never)]
pub fn run(
    scenario: &Scenario,
    warmup: Span,
    watcher: Option<Watcher<'_>>,
    pace: Pace<'_>,
) -> Result<(Time, Recorder), Limit> {
    let recorder = Recorder::new(scenario, warmup);
    match watcher {
        Some(watcher) => run_with(scenario, (recorder, watcher), pace),
        None => run_with(scenario, (recorder, ()), pace),
    }
}

#[inline(never)]
fn run_with(
    scenario: &Scenario,
    observers: (Recorder, impl Observer),
    pace: Pace<'_>,
) -> Result<(Time, Recorder), Limit> {
    let mut simulation = Simulation::new(scenario, Workloads::new(scenario), observers)?;
    while let Some(events) =
        pace(simulation.now(), simulation.sandbox_counts(), &simulation.observer().0)
        && !simulation.advance(events)?
    {}
    Ok((simulation.now(), simulation.into_observer().0))
}
