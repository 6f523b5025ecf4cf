//! Figures over the sandboxes that arrived while an event was in force.

use std::collections::BTreeMap;

use sandtable_model::facts::{Fact, Subject};
use sandtable_model::ids::WorkloadId;
use sandtable_model::lifecycle::{Reason, State};
use sandtable_model::scenario::Scenario;
use sandtable_model::units::Time;
use serde::{Deserialize, Serialize};

use crate::Spread;
use crate::account::{Account, Gauge};
use crate::summary::{Figures, Sandboxes};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub occurrences: u64,
    /// For how long any of them was in force.
    pub length_s: f64,
    pub sandboxes: Sandboxes,
    pub reasons: BTreeMap<Reason, u64>,
    pub time_to_ready_s: Spread,
}

pub(super) struct Books {
    from: Time,
    books: Vec<Book>,
}

#[derive(Default)]
struct Book {
    name: String,
    occurrences: u64,
    in_force: u32,
    /// In order, and apart. The last may still be open.
    windows: Vec<(Time, Time)>,
    accounts: BTreeMap<WorkloadId, Account>,
    alive: Gauge,
}

impl Books {
    pub fn new(scenario: &Scenario, from: Time) -> Self {
        let books =
            scenario.incidents.iter().map(|it| Book { name: it.name.clone(), ..Book::default() });
        Self { from, books: books.collect() }
    }

    pub fn observe(&mut self, now: Time, fact: Fact<'_>) {
        match fact {
            Fact::Incident { number, has_begun } => {
                let book = &mut self.books[number];
                book.occurrences += u64::from(has_begun);
                book.in_force = book.in_force.wrapping_add_signed(if has_begun { 1 } else { -1 });
                match (book.in_force, has_begun, book.windows.last_mut()) {
                    (1, true, _) => book.windows.push((now, Time::NEVER)),
                    (0, _, Some((_, end))) => *end = now,
                    _ => {}
                }
            }
            Fact::Arrived(sandbox) => {
                self.each(sandbox, |account| account.sandboxes.requested += 1)
            }
            Fact::Created { sandbox, .. } => {
                self.each(sandbox, |account| {
                    account.time_to_ready.add((now - sandbox.life.arrival).0)
                });
            }
            Fact::Moved { sandbox, to: State::Admitted, .. } => {
                self.of(sandbox).for_each(|book| book.alive.change(now, 1))
            }
            Fact::Moved { sandbox, from, to: State::Ended } => {
                self.of(sandbox)
                    .for_each(|book| book.alive.change(now, -i64::from(from.is_alive())));
                self.each(sandbox, |account| account.close(now, sandbox.life));
            }
            _ => {}
        }
    }

    pub fn figures(&self, end: Time) -> BTreeMap<String, Event> {
        let event = |(book, windows): (&Book, Vec<[f64; 2]>)| {
            let mut all = Account::default();
            book.accounts.values().for_each(|account| all.merge(account));
            all.alive.peak = book.alive.peak;
            let Figures { sandboxes, reasons, time_to_ready_s, .. } = all.figures();
            let length_s = windows.iter().fold(0.0, |sum, [from, to]| sum + to - from);
            (
                book.name.clone(),
                Event {
                    occurrences: book.occurrences,
                    length_s,
                    sandboxes,
                    reasons,
                    time_to_ready_s,
                },
            )
        };
        self.books.iter().zip(self.windows(end)).map(event).collect()
    }

    pub fn accounts(&self) -> impl Iterator<Item = (&str, WorkloadId, &Account)> {
        self.books.iter().flat_map(|book| {
            book.accounts.iter().map(|(id, account)| (book.name.as_str(), *id, account))
        })
    }

    pub fn windows(&self, end: Time) -> Vec<Vec<[f64; 2]>> {
        let seconds = |(from, to): &(Time, Time)| [from, to].map(|at| end.min(*at).seconds());
        self.books.iter().map(|book| book.windows.iter().map(seconds).collect()).collect()
    }

    fn each(&mut self, sandbox: Subject<'_>, count: impl Fn(&mut Account)) {
        self.of(sandbox).for_each(|book| count(book.accounts.entry(sandbox.workload).or_default()));
    }

    /// Those of the events that the sandbox arrived in.
    fn of(&mut self, sandbox: Subject<'_>) -> impl Iterator<Item = &mut Book> {
        let (arrival, from) = (sandbox.life.arrival, self.from);
        self.books.iter_mut().filter(move |book| {
            let begun =
                &book.windows[..book.windows.partition_point(|(start, _)| *start <= arrival)];
            arrival >= from && begun.last().is_some_and(|(_, end)| arrival < *end)
        })
    }
}
