//! The loop that joins the model to the simulated hardware.

use sandtable_model::Model;
use sandtable_model::edge::Event;
use sandtable_model::facts::Observer;
use sandtable_model::limits::Limit;
use sandtable_model::scenario::Scenario;
use sandtable_model::units::Time;

use crate::due::Due;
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
            let done = match hardware.next_done() {
                None if model.is_over() => return Ok(true),
                None => Self::take_event(model, hardware)?,
                done => done,
            };
            if let Some(number) = done {
                let completion = hardware.completion(number);
                model.handle(hardware.queue.now(), Event::Done(completion), hardware)?;
            }
        }
        Ok(false)
    }

    /// Handles the queue's next event, unless that is the end of an action, whose number it then returns.
    #[inline(always)]
    fn take_event(model: &mut Model, hardware: &mut Hardware<O>) -> Result<Option<u32>, Limit> {
        let due = hardware.pop(
            #[inline(always)]
            |sandbox, is_near| model.prefetch(sandbox, is_near),
        );
        let now = hardware.queue.now();
        match due {
            _ if now > Time::LIMIT => return Err(Limit::Time),
            Some(Due::Stage { op, stamp, .. }) => {
                return Ok(hardware.stage_due(op, stamp).then_some(op));
            }
            Some(Due::Timer(timer)) => model.handle(now, Event::Timer(timer), hardware)?,
            Some(Due::Cpu { node, stamp, .. }) => hardware.cpu_due(node, stamp),
            Some(Due::Request { transfer }) => hardware.request_answered(transfer),
            Some(Due::Flow { flow, stamp }) => hardware.flow_due(flow, stamp),
            None => {
                hardware.queue.rewind(hardware.last_fact);
                model.handle(hardware.last_fact, Event::Halt(None), hardware)?
            }
        }
        Ok(None)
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
}
