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
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bin {
    pub arrivals: u64,
    /// The counts alive are taken after all the starts and ends of an instant.
    pub least_alive: u64,
    pub most_alive: u64,
}

impl Overview {
    /// `starts` and `ends` are in order.
    pub fn new(starts: &[Time], ends: &[Time], lives: Tally, commands: Tally) -> Self {
        let first = starts.first().copied().unwrap_or(Time::ZERO);
        let span = ends.last().map_or(Span::ZERO, |&last| last - first);
        let width = round_up(span.0 / MOST_BINS + 1);
        let count = span.0.div_ceil(width).max(1) as usize;
        let (mut bins, mut peak) = (Vec::<Bin>::new(), (Span::ZERO, 0));
        let (mut started, mut ended) = (0, 0);
        while let Some(&now) = [starts.get(started), ends.get(ended)].into_iter().flatten().min() {
            let due = |times: &[Time]| times.iter().take_while(|&&time| time == now).count();
            let (before, arrivals) = ((started - ended) as u64, due(&starts[started..]));
            (started, ended) = (started + arrivals, ended + due(&ends[ended..]));
            let (alive, at) = ((started - ended) as u64, now - first);
            let level = |alive| Bin { arrivals: 0, least_alive: alive, most_alive: alive };
            let index = (at.0 / width) as usize;
            bins.resize(index.min(count - 1) + 1, level(before));
            let bin = &mut bins[index.min(count - 1)];
            if index < count && at.0.is_multiple_of(width) {
                *bin = level(alive);
            } else if at < span {
                bin.least_alive = bin.least_alive.min(alive);
                bin.most_alive = bin.most_alive.max(alive);
            }
            bin.arrivals += arrivals as u64;
            peak = if alive > peak.1 { (at, alive) } else { peak };
        }
        Self { width: Span(width), bins, peak, lives, commands }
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
