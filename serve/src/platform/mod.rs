//! The model in its world, with the scenario's own load, as the server reaches it.

mod simulated;

use sandtable_config::scenario::Scenario;
use sandtable_metrics::Results;
use sandtable_model::SandboxStatus;
use sandtable_model::api::{ApiError, Output, Request, RequestId};
use sandtable_model::driver::Client;
use sandtable_model::ids::SandboxId;
use sandtable_model::units::Time;
use sandtable_real::coordinator::{Fault, Live, Payload};
use sandtable_workload::WithServer;

pub use self::simulated::Simulated;
use crate::telemetry::Telemetry;

pub type Real = Live<WithServer, Telemetry>;
type Model = sandtable_model::Model<<WithServer as Client>::Session>;

pub enum Platform {
    Simulated(Box<Simulated>),
    Real(Box<Real>),
}

/// Evaluates the same expression in either world.
macro_rules! either {
    ($platform:expr, $it:ident => $value:expr) => {
        match $platform {
            Platform::Simulated($it) => $value,
            Platform::Real($it) => $value,
        }
    };
}

impl Platform {
    pub fn real(&mut self) -> Option<&mut Real> {
        if let Self::Real(real) = self { Some(real) } else { None }
    }

    pub fn now(&self) -> Time {
        either!(self, it => it.now())
    }

    /// Whether the scenario's `duration` is over, or the run cannot go on.
    pub fn is_over(&self) -> bool {
        either!(self, it => it.is_over())
    }

    pub fn next_time(&mut self) -> Time {
        either!(self, it => it.next_time())
    }

    pub fn model(&self) -> &Model {
        either!(self, it => it.model())
    }

    pub fn sandbox(&self, id: SandboxId) -> Option<SandboxStatus> {
        self.model().sandbox_status(id)
    }

    /// Handles every event up to and at `time`. Real hosts go on to the present.
    pub fn advance_to(&mut self, time: Time) {
        match self {
            Self::Simulated(it) => it.advance_to(time),
            Self::Real(it) => it.advance(),
        }
    }

    /// Moves on by as little as it takes to an instant at which a request may be made.
    pub fn find_quiet(&mut self) {
        if let Self::Simulated(it) = self {
            it.find_quiet();
        }
    }

    /// Makes a request, and returns when it was made.
    pub fn submit(&mut self, request: Request) -> Result<(RequestId, Time), ApiError> {
        self.submit_with(request, None)
    }

    /// Makes a request like [`Self::submit`], with what a real node needs to carry it out.
    pub fn submit_with(
        &mut self,
        request: Request,
        payload: Option<Payload>,
    ) -> Result<(RequestId, Time), ApiError> {
        match self {
            Self::Simulated(it) => it.submit(request),
            Self::Real(it) => Ok((it.submit(request, payload)?, it.now())),
        }
    }

    pub fn poll(&mut self) -> Option<(Time, Output)> {
        match self {
            Self::Simulated(it) => it.poll(),
            Self::Real(it) => it.client().poll(),
        }
    }

    pub fn telemetry(&self) -> &Telemetry {
        match self {
            Self::Simulated(it) => it.telemetry(),
            Self::Real(it) => it.observer(),
        }
    }

    /// Ends the run at this instant. The results of a real one are in its journal.
    pub fn finish(self, scenario: &Scenario) -> Result<Option<Results>, Fault> {
        match self {
            Self::Simulated(it) => Ok(Some(it.finish(scenario)?)),
            Self::Real(it) => it.finish().map(|()| None),
        }
    }
}
