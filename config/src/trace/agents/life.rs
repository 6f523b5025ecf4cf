//! The life of one sandbox, which is what every agent's log is reduced to.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use sandtable_model::recording::Step;
use sandtable_model::units::Span;

use crate::error::Error;
use crate::trace::collector::Collector;
use crate::trace::operations::{Entry, Kind, Reservation};

/// A start and an end, in nanoseconds on the log's clock.
pub type Interval = (i128, i128);

/// No model replies within 10 ms, while a converter stamps a step in a few microseconds.
const FASTEST_REPLY: i128 = 10_000_000;

/// What one sandbox did, in nanoseconds on its log's clock.
#[derive(Default)]
pub struct Life {
    /// The name is empty if the log gives none.
    pub name: String,
    /// Whether the times count from the sandbox's own start, because the log has no clock.
    pub is_untimed: bool,
    pub start: i128,
    pub ready: i128,
    pub end: i128,
    /// The commands lie between `start` and `end`, and may overlap.
    pub calls: Vec<Interval>,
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
        self
    }

    /// Hands `collector` the create, the commands and the stop, all moved `shift` later.
    pub fn add(
        &self,
        sandbox: &str,
        shift: i128,
        line: u64,
        collector: &mut Collector,
    ) -> Result<(), Error> {
        let command = |&(start, end): &Interval| {
            let step = Step { wait: Span((end - start) as u64), threads: 1, ..Step::default() };
            ((start, end), Kind::Exec { step, has_think: false, is_costed: true })
        };
        let create = ((self.start, self.ready), Kind::Create { lifetime: None, repeats: false });
        let stop = ((self.end, self.end), Kind::Stop { think: None });
        let mut operations =
            [create].into_iter().chain(self.calls.iter().map(command)).chain([stop]);
        operations.try_for_each(|((start, end), kind)| {
            let (times, reservation) = (Some((start + shift, end + shift)), self.reservation);
            collector.add_operation(Entry {
                workload: "",
                sandbox,
                line,
                times,
                ran: true,
                reservation,
                kind,
            })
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
