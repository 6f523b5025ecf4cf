//! Arrivals and concurrency of a trace over time, in few enough bins to draw.

use sandtable_model::units::{Span, Time};

use sandtable_metrics::Tally;

const MOST_BINS: u64 = 240;
/// The widths that a bin may have, in seconds. Outside this range, a width is 1, 2 or 5 times a
/// power of ten, of nanoseconds or of days.
const WIDTHS: [u64; 16] =
    [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1_800, 3_600, 7_200, 21_600, 43_200];

#[derive(Clone, Debug)]
pub struct Overview {
    pub width: Span,
    /// The bins from the first start to the last end. There is none if nothing ever ran.
    pub bins: Vec<Bin>,
    /// When the most were first alive, and how many.
    pub peak: (Span, u64),
    pub lives: Tally,
    pub commands: Tally,
    first: Time,
    span: Span,
    alive: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bin {
    pub arrivals: u64,
    /// The counts alive are taken after all the starts and ends of an instant.
    pub least_alive: u64,
    pub most_alive: u64,
}

impl Overview {
    /// Returns an overview with no bin yet, of a trace from the `first` start to the `last` end.
    pub(super) fn new(first: Time, last: Time, lives: Tally, commands: Tally) -> Self {
        let (span, peak) = (last - first, (Span::ZERO, 0));
        let width = Span(round_up(span.0 / MOST_BINS + 1));
        Self { width, bins: Vec::new(), peak, lives, commands, first, span, alive: 0 }
    }

    /// Adds all the starts and ends of the next instant.
    #[inline]
    pub(super) fn add(&mut self, now: Time, arrivals: u64, departures: u64) {
        let (before, alive, at) =
            (self.alive, self.alive + arrivals - departures, now - self.first);
        let level = |alive| Bin { arrivals: 0, least_alive: alive, most_alive: alive };
        // The last end opens no bin of its own.
        let is_within = at < self.span || at == Span::ZERO;
        while at.0.min(self.span.0.saturating_sub(1)) >= self.bins.len() as u64 * self.width.0 {
            self.bins.push(level(before));
        }
        let last = self.bins.len() - 1;
        let bin = &mut self.bins[last];
        if is_within && at.0 == last as u64 * self.width.0 {
            *bin = level(alive);
        } else if is_within {
            bin.least_alive = bin.least_alive.min(alive);
            bin.most_alive = bin.most_alive.max(alive);
        }
        bin.arrivals += arrivals;
        self.peak = if alive > self.peak.1 { (at, alive) } else { self.peak };
        self.alive = alive;
    }
}

fn round_up(nanoseconds: u64) -> u64 {
    let decades = |unit: u64| {
        (0..9).flat_map(move |power| [1, 2, 5].map(|n| unit.saturating_mul(n * 10u64.pow(power))))
    };
    let mut widths = decades(1)
        .chain(WIDTHS.map(|width| width * Span::SECOND.0))
        .chain(decades(86_400 * Span::SECOND.0));
    widths.find(|&width| width >= nanoseconds).unwrap_or(nanoseconds)
}
