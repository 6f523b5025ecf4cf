//! The model in the simulator, with the scenario's own load, as the server reaches it.
//!
//! Each request gets an instant of its own, at which nothing else happens. No tie then has to be
//! broken, so a replay that makes the same requests at the same times gives the same run.

use sandtable_config::scenario::Scenario;
use sandtable_metrics::{Recorder, Results};
use sandtable_model::api::{ApiError, Output, Request, RequestId};
use sandtable_model::limits::Limit;
use sandtable_model::units::{Span, Time};
use sandtable_sim::Simulation;
use sandtable_workload::WithServer;

use crate::telemetry::Telemetry;

pub struct Simulated {
    simulation: Simulation<WithServer, (Recorder, Telemetry)>,
    /// When the scenario's `duration` is over.
    end: Time,
    /// Whether nothing has happened at the present instant.
    is_quiet: bool,
    /// The limit that stopped the simulation, if one did.
    pub limit: Option<Limit>,
}

impl Simulated {
    pub fn new(scenario: &Scenario) -> Result<Self, Limit> {
        let model = &scenario.model;
        let observers = (Recorder::new(model, scenario.warmup), Telemetry::new(model.node_count()));
        let simulation = Simulation::new(model, WithServer::new(model), observers)?;
        Ok(Self { simulation, end: model.end(), is_quiet: false, limit: None })
    }

    pub fn now(&self) -> Time {
        self.simulation.now().min(self.end)
    }

    /// Whether the scenario's `duration` is over, or a limit was reached.
    pub fn is_over(&self) -> bool {
        self.simulation.model().is_halted() || self.limit.is_some()
    }

    pub fn next_time(&mut self) -> Time {
        self.simulation.next_time().unwrap_or(Time::NEVER)
    }

    /// Handles every event up to and at `time`.
    pub fn advance_to(&mut self, time: Time) {
        if time >= self.now() && !self.is_over() {
            let next = self.next_time();
            self.is_quiet = next > time && (self.is_quiet || time > self.now()) && is_odd(time);
            self.limit = self.simulation.advance_to(time.min(self.end)).err();
        }
    }

    /// Whether a request may be made at this instant.
    fn is_quiet(&self) -> bool {
        self.is_quiet || self.is_over()
    }

    /// Moves on by as little as it takes to an instant at which a request may be made.
    pub fn find_quiet(&mut self) {
        while !self.is_quiet() {
            self.advance_to(self.now() + Span(1));
        }
    }

    /// Makes a request, and returns when it was made.
    pub fn submit(&mut self, request: Request) -> Result<(RequestId, Time), ApiError> {
        self.find_quiet();
        self.is_quiet = false;
        Ok((self.simulation.submit(request)?, self.now()))
    }

    pub fn poll(&mut self) -> Option<(Time, Output)> {
        self.simulation.client().poll()
    }

    pub fn model(&self) -> &super::Model {
        self.simulation.model()
    }

    pub fn telemetry(&self) -> &Telemetry {
        &self.simulation.observer().1
    }

    /// Ends the run at this instant, as a `duration` would, and returns its results.
    pub fn finish(mut self, scenario: &Scenario) -> Result<Results, Limit> {
        self.limit.take().map_or_else(|| self.simulation.end(), Err)?;
        let (recorder, _) = self.simulation.into_observer();
        Ok(recorder.finish(&scenario.model, &scenario.goals, &scenario.prices, "sim"))
    }
}

/// A probe or an event of the scenario may be set, later, for any round time. An odd count of
/// nanoseconds is never one.
fn is_odd(time: Time) -> bool {
    time.0 % 2 == 1
}
