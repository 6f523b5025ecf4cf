//! Figures over the sandboxes that arrived while an event was in force.

use std::collections::BTreeMap;

use sandtable_model::facts::{Fact, Subject};
use sandtable_model::ids::WorkloadId;
use sandtable_model::lifecycle::{Reason, State};
use sandtable_model::scenario::Scenario;
use sandtable_model::units::Time;
use serde::{Deserialize, Serialize};

use crate::gauge::Gauge;
use crate::tally::Spread;
use crate::workload::{Sandboxes, WorkloadStats, WorkloadSummary};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EventSummary {
    pub occurrences: u64,
    /// Time in which occurrences overlap counts once.
    pub length_s: f64,
    pub sandboxes: Sandboxes,
    pub reasons: BTreeMap<Reason, u64>,
    pub time_to_ready_s: Spread,
}

pub(super) struct EventRecorder {
    from: Time,
    events: Vec<EventStats>,
}

#[derive(Default)]
struct EventStats {
    name: String,
    occurrences: u64,
    in_force: u32,
    /// The times when the event was in force, in order and disjoint. The last may still be open.
    windows: Vec<(Time, Time)>,
    workloads: BTreeMap<WorkloadId, WorkloadStats>,
    alive: Gauge,
}

impl EventRecorder {
    pub fn new(scenario: &Scenario, from: Time) -> Self {
        let events = scenario
            .incidents
            .iter()
            .map(|it| EventStats { name: it.name.clone(), ..EventStats::default() });
        Self { from, events: events.collect() }
    }

    pub fn observe(&mut self, now: Time, fact: Fact<'_>) {
        match fact {
            Fact::Incident { number, has_begun } => {
                let event = &mut self.events[number];
                event.occurrences += u64::from(has_begun);
                event.in_force = event.in_force.wrapping_add_signed(if has_begun { 1 } else { -1 });
                match (event.in_force, has_begun, event.windows.last_mut()) {
                    (1, true, _) => event.windows.push((now, Time::NEVER)),
                    (0, _, Some((_, end))) => *end = now,
                    _ => {}
                }
            }
            Fact::Arrived(sandbox) => self.each(sandbox, |stats| stats.sandboxes.requested += 1),
            Fact::Created { sandbox, .. } => {
                self.each(sandbox, |stats| stats.time_to_ready.add((now - sandbox.life.arrival).0));
            }
            Fact::Moved { sandbox, to: State::Admitted, .. } => {
                self.of(sandbox).for_each(|event| event.alive.change(now, 1))
            }
            Fact::Moved { sandbox, from, to: State::Ended } => {
                self.of(sandbox)
                    .for_each(|event| event.alive.change(now, -i64::from(from.is_alive())));
                self.each(sandbox, |stats| stats.close(now, sandbox.life));
            }
            _ => {}
        }
    }

    pub fn figures(&self, end: Time) -> BTreeMap<String, EventSummary> {
        let summary = |(event, windows): (&EventStats, Vec<[f64; 2]>)| {
            let mut all = WorkloadStats::default();
            event.workloads.values().for_each(|stats| all.merge(stats));
            all.alive.peak = event.alive.peak;
            let WorkloadSummary { sandboxes, reasons, time_to_ready_s, .. } = all.figures();
            let length_s = windows.iter().fold(0.0, |sum, [from, to]| sum + to - from);
            (
                event.name.clone(),
                EventSummary {
                    occurrences: event.occurrences,
                    length_s,
                    sandboxes,
                    reasons,
                    time_to_ready_s,
                },
            )
        };
        self.events.iter().zip(self.windows(end)).map(summary).collect()
    }

    pub fn stats(&self) -> impl Iterator<Item = (&str, WorkloadId, &WorkloadStats)> {
        self.events.iter().flat_map(|event| {
            event.workloads.iter().map(|(id, stats)| (event.name.as_str(), *id, stats))
        })
    }

    pub fn windows(&self, end: Time) -> Vec<Vec<[f64; 2]>> {
        let seconds = |(from, to): &(Time, Time)| [from, to].map(|at| end.min(*at).seconds());
        self.events.iter().map(|event| event.windows.iter().map(seconds).collect()).collect()
    }

    fn each(&mut self, sandbox: Subject<'_>, count: impl Fn(&mut WorkloadStats)) {
        self.of(sandbox)
            .for_each(|event| count(event.workloads.entry(sandbox.workload).or_default()));
    }

    /// Returns the events that were in force when the sandbox arrived.
    fn of(&mut self, sandbox: Subject<'_>) -> impl Iterator<Item = &mut EventStats> {
        let (arrival, from) = (sandbox.life.arrival, self.from);
        self.events.iter_mut().filter(move |event| {
            let begun =
                &event.windows[..event.windows.partition_point(|(start, _)| *start <= arrival)];
            arrival >= from && begun.last().is_some_and(|(_, end)| arrival < *end)
        })
    }
}
