//! The load that a form of arrivals makes, beside the trace's: how many are alive at the peak, and
//! how many arrive in the busiest second, minute or hour.

use sandtable_model::distribution::Distribution;
use sandtable_model::scenario::{Arrivals, Scenario};
use sandtable_model::units::{Span, Time};
use sandtable_workload::{Script, open_arrivals};

use super::arrivals::{Pattern, gaps};
use super::comparison::{Busiest, Criterion, DRAWS, Pair, Quantity, life};
use super::sample::Sample;
use super::shape::Unit;
use crate::trace::overview::Overview;

/// Arrivals are counted in windows of these lengths, in seconds.
const WINDOWS: [u64; 6] = [1, 10, 60, 600, 3_600, 86_400];

/// The trace's load, and the lives that the workload's sandboxes have under each seed.
pub(super) struct TraceLoad {
    gaps: Sample,
    windows: Vec<Span>,
    /// The peak alive, and then the most arrivals in each of the windows.
    peaks: Vec<u64>,
    lives: Vec<Vec<Span>>,
    draws: u64,
}

pub(super) struct LoadComparison {
    pub gap: Option<Quantity>,
    pub peak_alive: Pair<u64>,
    pub peak_arrivals: Busiest,
    pub differs: Vec<&'static str>,
    /// How far off the worst peak is. Up to 1, no other form of arrivals is worth trying.
    pub error: f64,
}

impl TraceLoad {
    /// `trace` replays the sandboxes that arrive at `times`, and `fitted` draws others like them.
    pub fn new(times: &[Time], trace: &Scenario, fitted: &Scenario, draws: u64) -> Self {
        let count = times.len() as u64;
        let lives_in = |scenario: &Scenario| {
            let (script, mut steps) = (&Script::all(scenario)[0], Vec::new());
            (0..count).map(|index| life(script, index, &mut steps)).collect::<Vec<_>>()
        };
        let span = times[times.len() - 1] - times[0];
        let windows = WINDOWS.into_iter().map(|seconds| Span(seconds * Span::SECOND.0));
        let windows: Vec<_> =
            windows.filter(|&it| it == Span::SECOND || it.0 <= span.0 / 4).collect();
        let peaks = peaks(times, &lives_in(trace), &windows);
        let seeds = 1..=if count > DRAWS { 3 } else { 9 };
        let lives = seeds.map(|seed| lives_in(&Scenario { seed, ..fitted.clone() })).collect();
        Self { gaps: Sample::new(gaps(times)), windows, peaks, lives, draws }
    }

    /// Compares the load of a scenario's one workload, as the median over the seeds, with the trace's.
    pub fn compare(&self, scenario: &Scenario, pattern: Pattern) -> LoadComparison {
        let (mut figures, mut drawn_gaps) = (vec![Vec::new(); self.peaks.len()], Vec::new());
        for (lives, seed) in self.lives.iter().zip(1..) {
            let scenario = Scenario { seed, ..scenario.clone() };
            let times: Vec<_> = open_arrivals(&scenario).map(|(_, at)| at).collect();
            let peaks = peaks(&times, lives, &self.windows);
            figures.iter_mut().zip(peaks).for_each(|(all, peak)| all.push(peak));
            if pattern != Pattern::Steady && (drawn_gaps.len() as u64) < self.draws {
                drawn_gaps.extend(gaps(&times));
            }
        }
        figures.iter_mut().for_each(|seeds| seeds.sort_unstable());
        let pair = |at: usize| Pair {
            trace: self.peaks[at],
            workload: figures[at][figures[at].len() / 2],
        };
        // A count of n varies by about its root from one seed to the next.
        let error = |at: usize, share: f64, roots: f64| {
            let Pair { trace, workload } = pair(at);
            let least = trace.min(workload) as f64;
            trace.abs_diff(workload) as f64 / (share * least).max(roots * least.sqrt()).max(1.0)
        };
        // The trace is itself one draw, so it has more room if some seed goes as far.
        let seeds = &figures[0];
        let is_reached = (seeds[0]..=seeds[seeds.len() - 1]).contains(&self.peaks[0]);
        let of_alive = if is_reached { error(0, 0.2, 2.0) } else { error(0, 0.1, 1.0) };
        let of_window = |at: usize| error(at, 0.25, 3.0);
        let windows = 1..self.peaks.len();
        let worst =
            windows.clone().max_by(|&a, &b| of_window(a).total_cmp(&of_window(b))).unwrap_or(1);
        let gap = self.gap(scenario, pattern, drawn_gaps);
        let checks = [
            ("gap", gap.as_ref().is_some_and(|gap| gap.differs)),
            ("peak alive", of_alive > 1.0),
            ("peak arrivals", windows.into_iter().any(|at| error(at, 1.0, 4.0) > 1.0)),
        ];
        LoadComparison {
            gap,
            peak_alive: pair(0),
            peak_arrivals: Busiest {
                within_s: self.windows[worst - 1].seconds(),
                most: pair(worst),
            },
            differs: checks
                .into_iter()
                .filter(|(_, is_off)| *is_off)
                .map(|(name, _)| name)
                .collect(),
            error: of_alive.max(of_window(worst)),
        }
    }

    /// Bursts and profiles are fitted to the load, so only their mean gap must be the trace's.
    fn gap(&self, scenario: &Scenario, pattern: Pattern, drawn: Vec<u64>) -> Option<Quantity> {
        let (gaps, criterion) = match (&scenario.workloads[0].arrivals, pattern) {
            (Arrivals::Every(gap), Pattern::Steady) => {
                (Sample::of(gap, self.draws), Criterion::Distribution)
            }
            (Arrivals::Poisson { per_second }, Pattern::Steady) => {
                let gap = Distribution::Exponential { mean: (1e9 / per_second) as u64 };
                (Sample::of(&gap, self.draws), Criterion::Distribution)
            }
            _ => (Sample::new(drawn), Criterion::MeanOf(self.gaps.len())),
        };
        Quantity::new("gap", Unit::Time, [&self.gaps, &gaps], criterion)
    }
}

/// The most alive at once, and then the most arrivals within each of `windows`.
fn peaks(times: &[Time], lives: &[Span], windows: &[Span]) -> Vec<u64> {
    let mut ends: Vec<_> = times.iter().zip(lives).map(|(&at, &life)| at + life).collect();
    ends.sort_unstable();
    let alive = Overview::new(times, &ends, Default::default(), Default::default()).peak.1;
    let busiest = |&window: &Span| {
        // The count never falls, so the window only slides until it can hold one more.
        let grow = |most: usize, last: usize| {
            most + usize::from(times[last] - times[last - most] < window)
        };
        (0..times.len()).fold(0, grow) as u64
    };
    [alive].into_iter().chain(windows.iter().map(busiest)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_busiest_window_may_begin_at_any_arrival_and_leaves_out_its_end() {
        let (times, lives) = ([0, 9, 10, 11, 19, 30].map(Time), [Span(2); 6]);
        assert_eq!(peaks(&times, &lives, &[1, 10, 11].map(Span)), [2, 1, 3, 4]);
    }
}
