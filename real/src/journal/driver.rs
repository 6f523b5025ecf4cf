//! Drives a model and its client, and turns each event with its effects into a journal's line.

use std::collections::HashMap;

use sandtable_model::action::{Completion, OpId};
use sandtable_model::api::{ApiError, Output, Request, RequestId};
use sandtable_model::driver::{Client, Driver};
use sandtable_model::facts::{Fact, Observer};
use sandtable_model::ids::{Label, SandboxId};
use sandtable_model::lifecycle::State;
use sandtable_model::limits::Limit;
use sandtable_model::scenario::Scenario;
use sandtable_model::units::Time;
use sandtable_model::world::{Effect, Event, Exchange, World};
use serde::{Deserialize, Serialize};

use super::records::{Finished, Operation, Record, Sandbox};
use super::{Annotations, Line};

pub(crate) struct JournaledDriver<C: Client> {
    pub driver: Driver<C>,
    /// What the journal has last said of each sandbox that has not ended.
    sandboxes: HashMap<SandboxId, Sandbox>,
    /// The actions under way, and when each began.
    started: HashMap<OpId, (Label, Operation, Time)>,
}

/// What passed between the client, the model and the world during one event, in order.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Call {
    Request(Request, Result<RequestId, ApiError>),
    Output(Output),
    #[serde(untagged)]
    Effect(Effect),
}

/// What the model is given: an event, or a request of a server's client.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Input {
    Request(Request),
    #[serde(untagged)]
    Event(Event),
}

struct LineWriter<'a, O> {
    line: Line<Input, Call>,
    sandboxes: &'a mut HashMap<SandboxId, Sandbox>,
    started: &'a mut HashMap<OpId, (Label, Operation, Time)>,
    observer: O,
}

impl<C: Client> JournaledDriver<C> {
    pub fn new(scenario: &Scenario, client: C) -> Self {
        let (sandboxes, started) = Default::default();
        Self { driver: Driver::new(scenario, client), sandboxes, started }
    }

    /// Gives the model one input, and returns the journal's line for it.
    pub fn play(
        &mut self,
        now: Time,
        input: impl Into<Input>,
        annotations: Annotations,
        observer: &mut dyn Observer,
    ) -> Result<Line<Input, Call>, Limit> {
        let event = input.into();
        let of_event = match event {
            Input::Event(Event::Done(Completion { op, work, result, .. })) => {
                self.started.remove(&op).map(|(label, operation, began)| {
                    let (took, failure) = (now - began, result.err());
                    Record::Finished(Finished { label, operation, took, work, failure })
                })
            }
            Input::Event(Event::NodeLost(node)) => Some(Record::NodeLost(node)),
            Input::Event(Event::Halt(reason)) => reason.map(Record::CutShort),
            _ => None,
        };
        let line =
            Line { now, annotations, facts: Vec::from_iter(of_event), event, calls: Vec::new() };
        let (sandboxes, started) = (&mut self.sandboxes, &mut self.started);
        let mut writer = LineWriter { line, sandboxes, started, observer };
        let was_over = !matches!(event, Input::Event(Event::Begin)) && self.driver.is_over();
        match event {
            Input::Event(event) => self.driver.handle(now, event, &mut writer)?,
            // The line's first `Call::Request` has the answer.
            Input::Request(request) => _ = self.driver.submit(now, request, &mut writer),
        }
        self.driver.check_size()?;
        writer.line.facts.extend((self.driver.is_over() && !was_over).then_some(Record::Over));
        Ok(writer.line)
    }

    /// Finds the sandbox with this label, unless it has ended.
    pub fn find(&self, label: Label) -> Option<SandboxId> {
        self.sandboxes.values().find(|sandbox| sandbox.label == label).map(|sandbox| sandbox.id)
    }
}

impl From<Event> for Input {
    fn from(event: Event) -> Self {
        Self::Event(event)
    }
}

impl Call {
    pub fn effect(&self) -> Option<Effect> {
        if let Self::Effect(effect) = self { Some(*effect) } else { None }
    }
}

impl World for LineWriter<'_, &mut dyn Observer> {
    fn apply(&mut self, effect: Effect) {
        if let Effect::Start(_, op, action) = effect {
            self.started.insert(op, (action.label, Operation::of(op, action.task), self.line.now));
        }
        self.line.calls.push(Call::Effect(effect));
    }

    fn record(&mut self, fact: Fact<'_>) {
        self.observer.observe(self.line.now, fact);
        let Some(record) = Record::of(fact) else { return };
        let member = if let Fact::Member { member, .. } = fact { Some(member) } else { None };
        if let Some(subject) = member.or(fact.subject()) {
            let known = self.sandboxes.remove(&subject.id);
            let sandbox =
                Sandbox::of(subject, known.map_or(subject.commands, |it| it.first_command));
            self.line.facts.extend((known != Some(sandbox)).then_some(Record::Sandbox(sandbox)));
            match record {
                Record::Moved { to, .. } | Record::Member { to, .. } if to == State::Ended => {}
                _ => _ = self.sandboxes.insert(subject.id, sandbox),
            }
        }
        self.line.facts.push(record);
    }

    fn record_exchange(&mut self, exchange: Exchange<'_>) {
        match exchange {
            Exchange::Issued(command, alone) => {
                let (sandbox, number) = (command.sandbox, command.number);
                self.line.facts.push(Record::Issued { sandbox, number, alone });
            }
            Exchange::Request(request, answer) => {
                self.line.calls.push(Call::Request(*request, answer))
            }
            Exchange::Output(output) => self.line.calls.push(Call::Output(*output)),
        }
    }
}
