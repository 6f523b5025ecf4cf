//! The life of one sandbox, which is what every agent's log is reduced to.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use sandtable_model::recording::Step;
use sandtable_model::units::Span;
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::trace::collector::Collector;
use crate::trace::operations::{Entry, Kind, Reservation};

/// A start and an end, in nanoseconds on the log's clock.
pub type Interval = (i128, i128);

/// No model replies within 10 ms, while a converter stamps a step in a few microseconds.
const FASTEST_REPLY: i128 = 10_000_000;

/// What one sandbox did, in nanoseconds on its log's clock.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Life {
    /// The name is empty if the log gives none.
    pub name: String,
    /// Whether the times count from the sandbox's own start, because the log has no clock.
    pub is_untimed: bool,
    /// Whether the length of some call is assumed.
    pub has_untimed_calls: bool,
    /// Whether it comes from spans, whose names are distinct.
    pub is_of_spans: bool,
    pub start: i128,
    pub ready: i128,
    pub end: i128,
    /// The commands lie between `start` and `end`, and may overlap.
    pub calls: Vec<Interval>,
    /// The model's replies, each with its tokens, if the log times them.
    pub turns: Vec<(Interval, u32)>,
    pub reservation: Reservation,
}

impl Life {
    /// A life from the earliest to the latest of `times` and `calls`, or `None` if both are empty.
    pub fn spanning(times: impl IntoIterator<Item = i128>, calls: Vec<Interval>) -> Option<Self> {
        let all = times.into_iter().map(|time| (time, time)).chain(calls.iter().copied());
        let (start, end) =
            all.reduce(|(first, last), (start, end)| (first.min(start), last.max(end)))?;
        Some(Self { start, ready: start, end, calls, ..Self::default() })
    }

    /// Adds what another agent, or a later run of the same one, did in this sandbox.
    pub fn merge(mut self, other: Self) -> Self {
        self.start = self.start.min(other.start);
        self.ready = self.ready.min(other.ready);
        self.end = self.end.max(other.end);
        self.calls.extend(other.calls);
        self.turns.extend(other.turns);
        self
    }

    /// Puts a life with no clock on one, so that it begins at `start`.
    pub fn beginning_at(mut self, start: i128) -> Self {
        let calls = self.calls.iter_mut().flat_map(|(start, end)| [start, end]);
        calls.chain([&mut self.start, &mut self.ready, &mut self.end]).for_each(|it| *it += start);
        Self { is_untimed: false, ..self }
    }

    /// Hands `collector` the create, the turns, the commands and the stop.
    pub fn add(&self, sandbox: &str, line: u64, collector: &mut Collector) -> Result<(), Error> {
        let command = |&(start, end): &Interval| {
            let wait = Span((end - start) as u64);
            let step = Step { wait, threads: 1, lacks_cpu_work: true, ..Step::default() };
            ((start, end), Kind::Exec { step, has_think: false, is_costed: false })
        };
        let create = ((self.start, self.ready), Kind::Create { lifetime: None, repeats: false });
        let turns = self.turns.iter().map(|&(times, tokens)| (times, Kind::Turn { tokens }));
        let stop = ((self.end, self.end), Kind::Stop { think: None });
        let mut operations =
            [create].into_iter().chain(turns).chain(self.calls.iter().map(command)).chain([stop]);
        operations.try_for_each(|(times, kind)| {
            let entry = Entry::new(sandbox, line, times, kind);
            collector.add_operation(Entry { reservation: self.reservation, ..entry })
        })
    }
}

/// Turns the times at which calls were asked for into the times at which they started.
///
/// OpenHands stamps all the calls of a reply at once, and then runs `workers` of them at a time, in
/// order. If a call ended before one that was asked for earlier, there was more than one worker.
pub fn start_in_turn(calls: &mut [Interval], workers: usize) {
    calls.sort_unstable();
    if workers == 1 && !calls.is_sorted_by_key(|&(_, end)| end) {
        return;
    }
    let mut running = BinaryHeap::new();
    for (start, end) in calls {
        if running.len() == workers
            && let Some(Reverse(free)) = running.pop()
        {
            *start = i128::clamp(free, *start, *end);
        }
        running.push(Reverse(*end));
    }
}

/// Whether `count` turns of a model cannot have taken as little as `span`, so that their timestamps
/// must have been written together after the run.
pub fn is_too_fast(span: i128, count: usize) -> bool {
    span < FASTEST_REPLY * count as i128
}
