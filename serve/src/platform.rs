//! The model in the simulator, with the scenario's own load, as the server reaches it.
//!
//! Each request gets an instant of its own, at which nothing else happens. No tie then has to be
//! broken, so a replay that makes the same requests at the same times gives the same run.

use std::collections::VecDeque;

use sandtable_config::scenario::Scenario;
use sandtable_metrics::{Recorder, Results};
use sandtable_model::api::{ApiError, Output, Request, RequestId};
use sandtable_model::driver::{Client, Connection, Outlook};
use sandtable_model::ids::{SandboxId, TextId, WorkloadId};
use sandtable_model::limits::Limit;
use sandtable_model::units::{Span, Time};
use sandtable_model::world::{ClientTimer, World};
use sandtable_model::{Model, NodeStatus, SandboxCounts, SandboxStatus};
use sandtable_sim::Simulation;
use sandtable_workload::Workloads;

use crate::telemetry::Telemetry;

pub struct Platform {
    simulation: Simulation<Clients, (Recorder, Telemetry)>,
    /// When the scenario's `duration` is over.
    end: Time,
    /// Whether nothing has happened at the present instant.
    is_quiet: bool,
    /// The limit that stopped the simulation, if one did.
    pub limit: Option<Limit>,
}

/// The scenario's workloads and the server, as one client of the model.
struct Clients {
    background: Workloads,
    /// For each workload, whether its sandboxes are the server's.
    is_served: Vec<bool>,
    /// The outputs that may be the server's, each with its time.
    outputs: VecDeque<(Time, Output)>,
}

type Session = <Workloads as Client>::Session;

impl Platform {
    pub fn new(scenario: &Scenario) -> Result<Self, Limit> {
        let model = &scenario.model;
        let clients = Clients {
            background: Workloads::new(model),
            is_served: model.all_workloads().map(|it| it.options.is_served).collect(),
            outputs: VecDeque::new(),
        };
        let observers = (Recorder::new(model, scenario.warmup), Telemetry::new(model.node_count()));
        let simulation = Simulation::new(model, clients, observers)?;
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
    pub fn is_quiet(&self) -> bool {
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
        self.simulation.client().outputs.pop_front()
    }

    pub fn sandbox(&self, id: SandboxId) -> Option<SandboxStatus> {
        self.simulation.model().sandbox_status(id)
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeStatus> {
        self.simulation.model().node_statuses()
    }

    pub fn telemetry(&self) -> &Telemetry {
        &self.simulation.observer().1
    }

    pub fn sandbox_counts(&self) -> SandboxCounts {
        self.simulation.sandbox_counts()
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

impl Client for Clients {
    type Session = Session;

    fn begin(&mut self, model: &mut Connection<'_, Session, impl World>) {
        self.background.begin(model);
    }

    fn on_timer(
        &mut self,
        timer: ClientTimer,
        model: &mut Connection<'_, Session, impl World>,
    ) -> Result<(), Limit> {
        self.background.on_timer(timer, model)
    }

    #[inline(never)]
    fn on_output(&mut self, output: Output, model: &mut Connection<'_, Session, impl World>) {
        let workload = match output {
            Output::Ended(_, label, _) => Some(label.workload),
            Output::Reply(request, _) => {
                request.sandbox().and_then(|id| Some(model.sandbox(id)?.label.workload))
            }
            Output::ClockStopped(id) | Output::ClockStarted(id, _) | Output::Orphaned(id) => {
                model.sandbox(id).map(|sandbox| sandbox.label.workload)
            }
            Output::Preempted(..) => None,
        };
        // An output whose owner cannot be told goes to both, and each passes over what is not its own.
        let is_served = workload.map(|workload| self.is_served[workload.index()]);
        if is_served != Some(false) {
            self.outputs.push_back((model.now(), output));
        }
        if is_served != Some(true) {
            self.background.on_output(output, model);
        }
    }

    fn on_halt(&mut self, model: &mut Connection<'_, Session, impl World>) {
        self.background.on_halt(model);
    }

    fn outlook(&self) -> Outlook {
        Outlook::Planning
    }

    fn awaits(&self, timer: ClientTimer, model: &Model<Session>) -> bool {
        self.background.awaits(timer, model)
    }

    fn is_on_hold(&self, timer: ClientTimer) -> bool {
        self.background.is_on_hold(timer)
    }

    fn text(&self, workload: WorkloadId, text: TextId) -> Option<&str> {
        self.background.text(workload, text)
    }
}
