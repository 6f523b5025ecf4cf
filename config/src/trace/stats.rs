//! The figures that describe a trace as it was observed, before any replay.

use sandtable_model::units::{Span, Time};
use serde::Serialize;

use super::overview::Overview;
use super::spill::{Sorted, Sorter};
use crate::error::Error;
use sandtable_metrics::Tally;

/// What `sim trace stats` prints.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Stats {
    /// The version of this set of keys.
    pub format: u32,
    pub trace_format: &'static str,
    pub sandboxes: u64,
    /// The latest end minus the earliest start.
    pub span_s: f64,
    /// The sum of the sandboxes' lives.
    pub sandbox_seconds: f64,
    /// The most alive at once. An end comes before a start at the same instant.
    pub peak_alive: u64,
    pub commands: u64,
    pub command_seconds: f64,
    /// The model's replies, where the trace records them, and the tokens that it generated in those.
    pub turns: u64,
    pub tokens: u64,
    pub skipped_rows: u64,
}

/// The lives and commands seen so far, in any order.
#[derive(Default)]
pub(super) struct Observed {
    starts: Sorter,
    ends: Sorter,
    /// The earliest start and the latest end.
    span: Option<(Time, Time)>,
    life_ns: u128,
    lives: Tally,
    commands: Tally,
    command_ns: u128,
    turns: u64,
    tokens: u64,
}

impl Observed {
    #[inline]
    pub fn life(&mut self, start: Time, end: Time) -> Result<(), Error> {
        let (first, last) = self.span.unwrap_or((start, end));
        self.span = Some((first.min(start), last.max(end)));
        self.lives.add((end - start).0);
        self.life_ns += u128::from((end - start).0);
        self.starts.push(start.0, &())?;
        self.ends.push(end.0, &())
    }

    pub fn turn(&mut self, tokens: u32) {
        (self.turns, self.tokens) = (self.turns + 1, self.tokens + u64::from(tokens));
    }

    pub fn command(&mut self, length: Span) {
        self.commands.add(length.0);
        self.command_ns += u128::from(length.0);
    }

    pub fn describe(
        self,
        format: &'static str,
        sandboxes: u64,
        skipped_rows: u64,
    ) -> Result<(Stats, Overview), Error> {
        let (first, last) = self.span.unwrap_or_default();
        let mut overview = Overview::new(first, last, self.lives, self.commands);
        let (mut starts, mut ends) = (self.starts.finish()?, self.ends.finish()?);
        let next = |sorted: &mut Sorted| Ok::<_, Error>(sorted.next()?.map_or(u64::MAX, |it| it.0));
        let (mut start, mut end) = (next(&mut starts)?, next(&mut ends)?);
        while end < u64::MAX {
            let (now, mut arrivals, mut departures) = (start.min(end), 0, 0);
            while start == now {
                (start, arrivals) = (next(&mut starts)?, arrivals + 1);
            }
            while end == now {
                (end, departures) = (next(&mut ends)?, departures + 1);
            }
            overview.add(Time(now), arrivals, departures);
        }
        let stats = Stats {
            format: 1,
            trace_format: format,
            sandboxes,
            span_s: seconds((last - first).0.into()),
            sandbox_seconds: seconds(self.life_ns),
            peak_alive: overview.peak.1,
            commands: overview.commands.count(),
            command_seconds: seconds(self.command_ns),
            turns: self.turns,
            tokens: self.tokens,
            skipped_rows,
        };
        Ok((stats, overview))
    }
}

/// Returns the nearest float. Converting and then dividing would round twice, which shows past 104
/// days.
fn seconds(nanoseconds: u128) -> f64 {
    format!("{nanoseconds}e-9").parse().expect("digits with an exponent are a float")
}
