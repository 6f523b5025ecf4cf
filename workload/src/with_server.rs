//! The scenario's workloads and a server, as one client of the model.

use std::collections::VecDeque;

use sandtable_model::Model;
use sandtable_model::api::Output;
use sandtable_model::driver::{Client, Connection, Outlook};
use sandtable_model::ids::{TextId, WorkloadId};
use sandtable_model::limits::Limit;
use sandtable_model::scenario::Scenario;
use sandtable_model::units::Time;
use sandtable_model::world::{ClientTimer, World};

use crate::client::Workloads;

/// The server makes its requests from outside, so this client never says that it has finished.
pub struct WithServer {
    background: Workloads,
    /// For each workload, whether its sandboxes are the server's.
    is_served: Vec<bool>,
    /// The outputs that may be the server's, each with its time, if a server takes them.
    outputs: Option<VecDeque<(Time, Output)>>,
}

type Session = <Workloads as Client>::Session;

impl WithServer {
    pub fn new(scenario: &Scenario) -> Self {
        Self { outputs: Some(VecDeque::new()), ..Self::for_replay(scenario) }
    }

    /// Returns the client of a journal's replay, which drops the server's outputs.
    pub fn for_replay(scenario: &Scenario) -> Self {
        let is_served = scenario.all_workloads().map(|it| it.options.is_served).collect();
        Self { background: Workloads::new(scenario), is_served, outputs: None }
    }

    /// Takes the oldest output that may be the server's.
    pub fn poll(&mut self) -> Option<(Time, Output)> {
        self.outputs.as_mut()?.pop_front()
    }
}

impl Client for WithServer {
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
        if let Some(outputs) = self.outputs.as_mut().filter(|_| is_served != Some(false)) {
            outputs.push_back((model.now(), output));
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

    fn text(&self, workload: WorkloadId, text: TextId) -> Option<String> {
        self.background.text(workload, text)
    }
}
