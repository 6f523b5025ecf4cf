//! The figures that describe a trace as it was observed, before any replay.

use sandtable_model::units::{Span, Time};
use serde::Serialize;

use super::Format;

/// What `sim trace stats` prints.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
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
    commands: u64,
    command_ns: u128,
}

impl Observed {
    pub fn life(&mut self, start: Time, end: Time) {
        self.starts.push(start);
        self.ends.push(end);
        self.life_ns += u128::from((end - start).0);
    }

    pub fn command(&mut self, length: Span) {
        self.commands += 1;
        self.command_ns += u128::from(length.0);
    }

    pub fn into_stats(mut self, format: Format, sandboxes: u64, skipped_rows: u64) -> Stats {
        self.starts.sort_unstable();
        self.ends.sort_unstable();
        let (mut ended, mut peak) = (0, 0);
        for (before, start) in self.starts.iter().enumerate() {
            ended += self.ends[ended..].iter().take_while(|&end| end <= start).count();
            // A life of no length may be counted as ended just before it is counted as started.
            peak = peak.max((before + 1).saturating_sub(ended));
        }
        let span = self.starts.first().zip(self.ends.last()).map(|(&first, &last)| last - first);
        Stats {
            format: 1,
            trace_format: format.name(),
            sandboxes,
            span_s: seconds(span.unwrap_or_default().0.into()),
            sandbox_seconds: seconds(self.life_ns),
            peak_alive: peak as u64,
            commands: self.commands,
            command_seconds: seconds(self.command_ns),
            skipped_rows,
        }
    }
}

/// The nearest float. Converting and then dividing would round twice, which shows past 104 days.
fn seconds(nanoseconds: u128) -> f64 {
    format!("{nanoseconds}e-9").parse().expect("digits with an exponent are a float")
}
