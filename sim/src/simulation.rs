//! The loop that joins a client and the model to the simulated hardware.

use sandtable_model::api::{ApiError, Request, RequestId};
use sandtable_model::driver::{Client, Driver};
use sandtable_model::facts::Observer;
use sandtable_model::limits::Limit;
use sandtable_model::scenario::Scenario;
use sandtable_model::units::Time;
use sandtable_model::world::{Event, Timer};
use sandtable_model::{Model, SandboxCounts};

use crate::event::{Packed, SimEvent};
use crate::hardware::{Hardware, Report};

/// One run in virtual time. It can be run to its end, or fed and advanced step by step.
pub struct Simulation<C: Client, O> {
    driver: Driver<C>,
    hardware: Hardware<O>,
    /// The queue's length at which stale events are next swept out, which is when it has doubled.
    sweep_at: usize,
}

const SMALLEST_SWEEP: usize = 1 << 16;

impl<C: Client, O: Observer> Simulation<C, O> {
    /// Begins a run at time 0.
    pub fn new(scenario: &Scenario, client: C, observer: O) -> Result<Self, Limit> {
        let (driver, hardware) = (Driver::new(scenario, client), Hardware::new(scenario, observer));
        let mut simulation = Self { driver, hardware, sweep_at: SMALLEST_SWEEP };
        simulation.handle_rare(Event::Begin).map(|()| simulation)
    }

    /// Handles up to `events` more events, and returns whether the run is over. A run in which
    /// nothing more can happen ends as stuck.
    // Within its caller the loop finds its state on the stack, which frees a register.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn advance(&mut self, events: u64) -> Result<bool, Limit> {
        self.sweep_if_due()?;
        for _ in 0..events {
            if let Some(report) = self.hardware.next_report() {
                self.report(report)?;
            } else if self.driver.is_over() {
                return self.driver.check_size().map(|()| true);
            } else if let Some(due) = self.hardware.pop(&self.driver) {
                self.take(due, true)?;
            } else {
                self.end_stuck(self.hardware.last_fact)?;
            }
        }
        Ok(false)
    }

    /// Handles every event up to and at `time`, and moves the clock there. More requests may
    /// follow, so the run never ends as stuck.
    pub fn advance_to(&mut self, time: Time) -> Result<(), Limit> {
        while self.next_time().is_some_and(|next| next <= time) {
            self.sweep_if_due()?;
            if let Some(report) = self.hardware.next_report() {
                self.report(report)?;
            } else if let Some(due) = self.hardware.pop(&self.driver) {
                self.take(due, false)?;
            }
        }
        if time > Time::LIMIT {
            return Err(Limit::Time);
        }
        self.hardware.queue.wait_until(time);
        Ok(())
    }

    /// Returns when the next event is due, if there is one.
    pub fn next_time(&mut self) -> Option<Time> {
        if self.hardware.has_report() { Some(self.now()) } else { self.hardware.queue.next_time() }
    }

    /// Sends the model a request now. Its reply goes to the client.
    pub fn submit(&mut self, request: Request) -> Result<RequestId, ApiError> {
        self.driver.submit(self.now(), request, &mut self.hardware)
    }

    /// Ends the run now, as its `duration` would.
    pub fn end(&mut self) -> Result<(), Limit> {
        self.handle_rare(Event::Timer(Timer::End))?;
        while let Some(report) = self.hardware.next_report() {
            self.report(report)?;
        }
        Ok(())
    }

    pub fn model(&self) -> &Model<C::Session> {
        self.driver.model()
    }

    pub fn now(&self) -> Time {
        self.hardware.queue.now()
    }

    pub fn sandbox_counts(&self) -> SandboxCounts {
        self.driver.model().sandbox_counts()
    }

    pub fn client(&mut self) -> &mut C {
        self.driver.client_mut()
    }

    pub fn observer(&self) -> &O {
        &self.hardware.observer
    }

    pub fn into_observer(self) -> O {
        self.hardware.observer
    }

    fn sweep_if_due(&mut self) -> Result<(), Limit> {
        if self.hardware.queue.len() > self.sweep_at {
            self.hardware.sweep(|timer| self.driver.awaits(timer));
            self.sweep_at = (2 * self.hardware.queue.len()).max(SMALLEST_SWEEP);
        }
        self.driver.check_size()
    }

    #[inline(always)]
    fn take(&mut self, due: Packed, may_end: bool) -> Result<(), Limit> {
        let Self { driver, hardware, .. } = self;
        let now = hardware.queue.now();
        if now > Time::LIMIT {
            self.take_rare(due, may_end)
        } else if let Some((op, stamp)) = due.stage() {
            if !hardware.stage_due(op, stamp) {
                return Ok(());
            }
            match hardware.command_completion(op) {
                Some(completion) => driver.handle(now, Event::Done(completion), hardware),
                None => self.report(Report::Done(op)),
            }
        } else if let Some(timer) = due.client_timer() {
            driver.handle(now, Event::Timer(Timer::Client(timer)), hardware)
        } else {
            self.take_rare(due, may_end)
        }
    }

    #[inline(never)]
    fn take_rare(&mut self, due: Packed, may_end: bool) -> Result<(), Limit> {
        let now = self.now();
        match due.unpack() {
            SimEvent::Timer(timer)
                if may_end && self.driver.event_for(timer, &self.hardware) == Event::Stuck =>
            {
                // The clock has run ahead to a timer that changes nothing, unless it is the end.
                let at = if timer == Timer::End { now } else { self.hardware.last_fact };
                return self.end_stuck(at);
            }
            _ if now > Time::LIMIT => return Err(self.driver.overrun()),
            SimEvent::Timer(timer) => {
                return self.handle_rare(Event::Timer(timer));
            }
            SimEvent::Stage { op, stamp, .. } => self.hardware.end_stage_if_current(op, stamp),
            SimEvent::Cpu { node, stamp, .. } => self.hardware.cpu_due(node, stamp),
            SimEvent::Request { transfer } => self.hardware.request_answered(transfer),
            SimEvent::Flow { flow, stamp } => self.hardware.flow_due(flow, stamp),
        }
        Ok(())
    }

    /// Gives the model an event from outside the main loop, which alone is worth an inlined copy.
    #[inline(never)]
    fn handle_rare(&mut self, event: Event) -> Result<(), Limit> {
        self.driver.handle(self.now(), event, &mut self.hardware)
    }

    #[inline(never)]
    fn report(&mut self, report: Report) -> Result<(), Limit> {
        let event = match report {
            Report::Done(op) => Event::Done(self.hardware.completion(op)),
            Report::Progress(command) => Event::Progress(command),
        };
        self.handle_rare(event)
    }

    #[cold]
    fn end_stuck(&mut self, at: Time) -> Result<(), Limit> {
        self.driver.check_pools()?;
        self.hardware.queue.rewind(at);
        self.handle_rare(Event::Stuck)
    }
}
