//! Runs a scenario in the simulated world.

use sandtable_model::facts::Observer;
use sandtable_model::limits::Limit;
use sandtable_real::coordinator::Progress;
use sandtable_sim::Simulation;
use sandtable_sim::invariants::Checker;

use crate::error::{Error, ErrorKind};
use crate::results::{Recorder, Results, Summary};
use crate::scenario::Scenario;

/// A few milliseconds' worth.
const EVENTS_BETWEEN_LOOKS: u64 = 50_000;

impl Scenario {
    /// Runs the scenario in virtual time. The summary depends on the scenario and its seed alone.
    pub fn simulate(&self) -> Result<Summary, Error> {
        Ok(self.simulate_watched((), |_, _| Ok(()))?.0.summary)
    }

    /// As [`Scenario::simulate`], but slower, with every invariant checked at every event. A broken
    /// one is an error of the kind [`ErrorKind::Internal`].
    pub fn simulate_checked(&self) -> Result<Summary, Error> {
        let (results, checker) = self.simulate_watched(Checker::new(&self.model), |_, _| Ok(()))?;
        self.verdict(checker).map(|()| results.summary)
    }

    /// Runs it with one more observer. `look` is called now and then, and may stop the run.
    pub(crate) fn simulate_watched<O: Observer>(
        &self,
        observer: O,
        mut look: impl FnMut(Progress, &O) -> Result<(), Error>,
    ) -> Result<(Results, O), Error> {
        let mut simulation = Simulation::new(&self.model, (Recorder::new(&self.model), observer));
        while !simulation.advance(EVENTS_BETWEEN_LOOKS).map_err(refusal)? {
            let (recorder, observer) = simulation.observer();
            let (requested, ended) = recorder.progress();
            look(Progress { now: simulation.now(), requested, ended }, observer)?;
        }
        let (recorder, observer) = simulation.into_observer();
        Ok((recorder.finish(&self.model, &self.goals, "sim"), observer))
    }

    pub(crate) fn verdict(&self, checker: Checker<'_>) -> Result<(), Error> {
        checker.finish().map_err(|violation| {
            let seed = self.model.seed;
            Error::new(ErrorKind::Internal, format!("an invariant broke {violation}"))
                .help(format!("this is a bug in Sandtable; the same scenario with `--seed {seed} --verify` repeats it"))
        })
    }
}

pub(crate) fn refusal(limit: Limit) -> Error {
    Error::input(limit.to_string()).help(match limit {
        Limit::Sandboxes => "add nodes, slow the arrivals, or set `scheduler.queue_timeout`",
        Limit::Time => "set a `duration`",
        Limit::Frozen(_) => {
            "give the workload a small `count`, a `retry` above 0, or something that takes time"
        }
    })
}
