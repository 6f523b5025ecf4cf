//! The figures that describe a trace as it was observed, before any replay.

use sandtable_model::units::{Span, Time};
use serde::Serialize;

use super::overview::Overview;
use super::room;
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
    pub skipped_rows: u64,
}

/// The lives and commands seen so far, in any order.
#[derive(Default)]
pub(super) struct Observed {
    starts: Vec<Time>,
    ends: Vec<Time>,
    life_ns: u128,
    lives: Tally,
    commands: Tally,
    command_ns: u128,
}

impl Observed {
    pub fn life(&mut self, start: Time, end: Time) {
        room::push(&mut self.starts, start);
        room::push(&mut self.ends, end);
        self.lives.add((end - start).0);
        self.life_ns += u128::from((end - start).0);
    }

    pub fn command(&mut self, length: Span) {
        self.commands.add(length.0);
        self.command_ns += u128::from(length.0);
    }

    pub fn describe(
        mut self,
        format: &'static str,
        sandboxes: u64,
        skipped_rows: u64,
    ) -> (Stats, Overview) {
        self.starts.sort_unstable();
        self.ends.sort_unstable();
        let overview = Overview::new(&self.starts, &self.ends, self.lives, self.commands);
        let span = self.starts.first().zip(self.ends.last()).map(|(&first, &last)| last - first);
        let stats = Stats {
            format: 1,
            trace_format: format,
            sandboxes,
            span_s: seconds(span.unwrap_or_default().0.into()),
            sandbox_seconds: seconds(self.life_ns),
            peak_alive: overview.peak.1,
            commands: overview.commands.count(),
            command_seconds: seconds(self.command_ns),
            skipped_rows,
        };
        (stats, overview)
    }
}

/// Returns the nearest float. Converting and then dividing would round twice, which shows past 104
/// days.
fn seconds(nanoseconds: u128) -> f64 {
    format!("{nanoseconds}e-9").parse().expect("digits with an exponent are a float")
}
