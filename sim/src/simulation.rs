//! The loop that joins the model to the simulated hardware.

use sandtable_model::Model;
use sandtable_model::edge::Event;
use sandtable_model::facts::Observer;
use sandtable_model::limits::Limit;
use sandtable_model::scenario::Scenario;
use sandtable_model::units::Time;

use crate::due::{Due, Packed};
use crate::hardware::Hardware;

/// One run in virtual time.
pub struct Simulation<O> {
    model: Model,
    hardware: Hardware<O>,
    begun: bool,
    /// The queue is swept of dead events whenever it has doubled, so it follows the sandboxes alive.
    sweep_at: usize,
}

const SMALLEST_SWEEP: usize = 1 << 16;

impl<O: Observer> Simulation<O> {
    pub fn new(scenario: &Scenario, observer: O) -> Self {
        let (model, hardware) = (Model::new(scenario), Hardware::new(scenario, observer));
        Self { model, hardware, begun: false, sweep_at: SMALLEST_SWEEP }
    }

    /// Handles up to `events` more events, and returns whether the run is over.
    pub fn advance(&mut self, events: u64) -> Result<bool, Limit> {
        let Self { model, hardware, .. } = self;
        if !std::mem::replace(&mut self.begun, true) {
            model.handle(Time::ZERO, Event::Begin, hardware)?;
        }
        if hardware.queue.len() > self.sweep_at {
            hardware.sweep(|timer| model.awaits(timer));
            self.sweep_at = (2 * hardware.queue.len()).max(SMALLEST_SWEEP);
        }
        for _ in 0..events {
            if hardware.has_done() {
                Self::tell_of_done(model, hardware)?;
                continue;
            } else if model.is_over() {
                return Ok(true);
            }
            let Some(due) = hardware.pop(model) else {
                Self::end_stuck(model, hardware)?;
                continue;
            };
            let now = hardware.queue.now();
            if now > Time::LIMIT {
                return Err(Limit::Time);
            } else if let Some((op, stamp)) = due.stage() {
                if hardware.stage_due(op, stamp) {
                    model.handle(now, Event::Done(hardware.completion(op)), hardware)?;
                }
            } else if let Some(timer) = due.think() {
                model.handle(now, Event::Timer(timer), hardware)?;
            } else {
                Self::take(due, model, hardware)?;
            }
        }
        Ok(false)
    }

    pub fn now(&self) -> Time {
        self.hardware.queue.now()
    }

    pub fn observer(&self) -> &O {
        &self.hardware.observer
    }

    pub fn into_observer(self) -> O {
        self.hardware.observer
    }

    #[inline(never)]
    fn tell_of_done(model: &mut Model, hardware: &mut Hardware<O>) -> Result<(), Limit> {
        let Some(number) = hardware.next_done() else { return Ok(()) };
        model.handle(hardware.queue.now(), Event::Done(hardware.completion(number)), hardware)
    }

    #[inline(never)]
    fn take(due: Packed, model: &mut Model, hardware: &mut Hardware<O>) -> Result<(), Limit> {
        match due.unpack() {
            Due::Timer(timer) => {
                return model.handle(hardware.queue.now(), Event::Timer(timer), hardware);
            }
            Due::Stage { op, stamp, .. } => hardware.end_stage_if_current(op, stamp),
            Due::Cpu { node, stamp, .. } => hardware.cpu_due(node, stamp),
            Due::Request { transfer } => hardware.request_answered(transfer),
            Due::Flow { flow, stamp } => hardware.flow_due(flow, stamp),
        }
        Ok(())
    }

    /// No event is left, so the run ends when anything last happened.
    #[cold]
    fn end_stuck(model: &mut Model, hardware: &mut Hardware<O>) -> Result<(), Limit> {
        hardware.queue.rewind(hardware.last_fact);
        model.handle(hardware.last_fact, Event::Halt(None), hardware)
    }
}
