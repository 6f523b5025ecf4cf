//! Joins a scenario's workloads, the model, the simulated world and the recorder into one loop.
//!
//! Nothing that this crate exports is generic, so the loop is compiled here and nowhere else. The
//! tests can then optimise it fully, and the crates above it hardly at all.

use std::cell::RefCell;

use sandtable_metrics::Recorder;
use sandtable_model::SandboxCounts;
use sandtable_model::driver::{Client, Outlook};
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

/// A run that is to end once it has started every sandbox is looked at after each so many events.
/// The number is fixed, so that its end does not depend on its pace.
const STRETCH: u64 = 16;

/// Runs a scenario until it is over or `pace` ends it, or with `only_starts` until no sandbox is
/// still to become ready. Returns the time then, and the recorder.
#[inline(never)]
pub fn run(
    scenario: &Scenario,
    warmup: Span,
    only_starts: bool,
    watcher: Option<Watcher<'_>>,
    pace: Pace<'_>,
) -> Result<(Time, Recorder), Limit> {
    let recorder = Recorder::new(scenario, warmup);
    match watcher {
        Some(watcher) => run_with(scenario, (recorder, watcher), only_starts, pace),
        None => run_with(scenario, (recorder, ()), only_starts, pace),
    }
}

#[inline(never)]
fn run_with(
    scenario: &Scenario,
    observers: (Recorder, impl Observer),
    only_starts: bool,
    pace: Pace<'_>,
) -> Result<(Time, Recorder), Limit> {
    let mut simulation = Simulation::new(scenario, Workloads::new(scenario), observers)?;
    while let Some(events) =
        pace(simulation.now(), simulation.sandbox_counts(), &simulation.observer().0)
    {
        let stretch = if only_starts { STRETCH } else { events };
        for _ in 0..events.div_ceil(stretch) {
            if simulation.advance(stretch)? {
                return Ok((simulation.now(), simulation.into_observer().0));
            } else if only_starts
                && simulation.client().outlook() == Outlook::Done
                && simulation.observer().0.has_started_all()
            {
                simulation.end()?;
                return Ok((simulation.now(), simulation.into_observer().0.ended_on_purpose()));
            }
        }
    }
    Ok((simulation.now(), simulation.into_observer().0))
}
