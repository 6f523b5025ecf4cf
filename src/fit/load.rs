//! The load that a scenario makes where nothing is short: how many are alive at the peak, and how many
//! arrive in the busiest second, minute or hour.

use std::collections::VecDeque;

use sandtable_model::distribution::Distribution;
use sandtable_model::facts::{Fact, Observer};
use sandtable_model::scenario::Arrivals;
use sandtable_model::units::{Span, Time};

use super::arrivals::Pattern;
use super::comparison::{Busiest, Criterion, DRAWS, Pair, Quantity};
use super::sample::{Reservoir, Sample};
use super::shape::Unit;
use crate::error::Error;
use crate::scenario::Scenario;
use crate::simulate::Simulate;

/// Arrivals are counted in windows of these lengths, in seconds.
const WINDOWS: [u64; 6] = [1, 10, 60, 600, 3_600, 86_400];
/// A window moves in steps of this share of its length, so that it holds no list of its arrivals.
const STEPS: u64 = 1_000;
/// One description is run for about this many operations, under as many seeds as that allows.
const OPERATIONS: u64 = 500_000;

/// What one run without limits shows.
pub(super) struct Outcome {
    pub peak_alive: u64,
    /// The most and the mean that are reserved, of CPU and of memory.
    pub peak_reserved: [u64; 2],
    pub mean_reserved: [f64; 2],
    pub loads: Vec<Load>,
}

/// The load of one workload.
pub(super) struct Load {
    gaps: Sample,
    span: Span,
    /// The peak alive, and then the most arrivals in each of the windows.
    peaks: Vec<u64>,
}

pub(super) struct LoadComparison {
    pub gap: Option<Quantity>,
    pub peak_alive: Pair<u64>,
    pub peak_arrivals: Busiest,
    pub differs: Vec<&'static str>,
    /// How far off the worst peak is. Up to 1, no other form of arrivals is worth trying.
    pub error: f64,
}

#[derive(Default)]
struct Watch {
    workloads: Vec<Arrived>,
    peak_reserved: [u64; 2],
    /// The integrals of what is reserved, until the latest change.
    reserved: [f64; 2],
    changed: Time,
}

#[derive(Default)]
struct Arrived {
    /// The first arrival and the latest.
    times: Option<(Time, Time)>,
    gaps: Reservoir,
    windows: [Window; WINDOWS.len()],
}

/// The arrivals of each of the latest steps that had any, their sum, and the most that has been.
#[derive(Default)]
struct Window {
    steps: VecDeque<(u64, u64)>,
    sum: u64,
    most: u64,
}

/// Returns an odd number of seeds for a trace with so many operations.
pub(super) fn seeds(operations: u64) -> u64 {
    (OPERATIONS / operations.max(1)).min(9) | 1
}

impl Outcome {
    pub fn of(scenario: &Scenario) -> Result<Self, Error> {
        let workloads = scenario.model.workloads.iter().map(|_| Arrived::default()).collect();
        let (results, watch) =
            scenario.simulate_watched(Watch { workloads, ..Watch::default() }, |_, _| Ok(()))?;
        let load = |(arrived, summary): (Arrived, &sandtable_metrics::WorkloadSummary)| Load {
            gaps: arrived.gaps.into(),
            span: arrived.times.map_or(Span::ZERO, |(first, last)| last - first),
            peaks: [summary.sandboxes.peak_alive]
                .into_iter()
                .chain(arrived.windows.map(|it| it.most))
                .collect(),
        };
        Ok(Self {
            peak_alive: results.summary.all.sandboxes.peak_alive,
            peak_reserved: watch.peak_reserved,
            mean_reserved: watch.reserved.map(|integral| integral / watch.changed.0.max(1) as f64),
            loads: watch
                .workloads
                .into_iter()
                .zip(results.summary.workloads.values())
                .map(load)
                .collect(),
        })
    }
}

impl Observer for Watch {
    fn observe(&mut self, now: Time, fact: Fact<'_>) {
        match fact {
            Fact::Arrived(sandbox) => self.workloads[sandbox.workload.index()].add(now),
            Fact::Held { before, .. } if now > self.changed => {
                for (at, held) in [before.cpu.0, before.memory.0].into_iter().enumerate() {
                    self.reserved[at] += held as f64 * (now - self.changed).0 as f64;
                    self.peak_reserved[at] = self.peak_reserved[at].max(held);
                }
                self.changed = now;
            }
            _ => {}
        }
    }
}

impl Arrived {
    fn add(&mut self, now: Time) {
        self.times.inspect(|(_, latest)| self.gaps.push((now - *latest).0));
        self.times = Some((self.times.map_or(now, |(first, _)| first), now));
        for (window, seconds) in self.windows.iter_mut().zip(WINDOWS) {
            window.add(now.0 / (seconds * Span::SECOND.0 / STEPS));
        }
    }
}

impl Window {
    fn add(&mut self, step: u64) {
        while let Some(&(_, count)) =
            self.steps.front().filter(|(oldest, _)| oldest + STEPS <= step)
        {
            self.sum -= count;
            self.steps.pop_front();
        }
        match self.steps.back_mut() {
            Some((latest, count)) if *latest == step => *count += 1,
            _ => self.steps.push_back((step, 1)),
        }
        self.sum += 1;
        self.most = self.most.max(self.sum);
    }
}

impl Load {
    /// Compares the median of the loads that were `drawn` with this one, which is the trace's.
    pub fn compare(&self, drawn: &[Self], arrivals: &Arrivals, pattern: Pattern) -> LoadComparison {
        let figures = |at: usize| Sample::new(drawn.iter().map(|load| load.peaks[at]));
        let pair = |at: usize| Pair { trace: self.peaks[at], workload: figures(at).at(1, 2) };
        // A count of n varies by about its root from one seed to the next.
        let error = |at: usize, share: f64, roots: f64| {
            let Pair { trace, workload } = pair(at);
            let least = trace.min(workload) as f64;
            trace.abs_diff(workload) as f64 / (share * least).max(roots * least.sqrt()).max(1.0)
        };
        // The trace is itself one draw, so it has more room if some seed goes as far.
        let is_reached = (figures(0).at(0, 1)..=figures(0).at(1, 1)).contains(&self.peaks[0]);
        let of_alive = if is_reached { error(0, 0.2, 2.0) } else { error(0, 0.1, 1.0) };
        let of_window = |at: usize| error(at, 0.25, 3.0);
        let longer = WINDOWS[1..].iter().filter(|&it| it * Span::SECOND.0 <= self.span.0 / 4);
        let windows = 1..2 + longer.count();
        let worst =
            windows.clone().max_by(|&a, &b| of_window(a).total_cmp(&of_window(b))).unwrap_or(1);
        let gap = self.gap(drawn, arrivals, pattern);
        let checks = [
            ("gap", gap.as_ref().is_some_and(|gap| gap.differs)),
            ("peak alive", of_alive > 1.0),
            ("peak arrivals", windows.into_iter().any(|at| error(at, 1.0, 4.0) > 1.0)),
        ];
        LoadComparison {
            gap,
            peak_alive: pair(0),
            peak_arrivals: Busiest { within_s: WINDOWS[worst - 1] as f64, most: pair(worst) },
            differs: checks
                .into_iter()
                .filter(|(_, is_off)| *is_off)
                .map(|(name, _)| name)
                .collect(),
            error: of_alive.max(of_window(worst)),
        }
    }

    /// Jobs, bursts and profiles are fitted to the load, so only their mean gap must be the trace's.
    fn gap(&self, drawn: &[Self], arrivals: &Arrivals, pattern: Pattern) -> Option<Quantity> {
        let (gaps, criterion) = match (arrivals, pattern) {
            (Arrivals::Every(gap), Pattern::Steady) => {
                (Sample::of(gap, DRAWS / 10), Criterion::Distribution)
            }
            (Arrivals::Poisson { per_second }, Pattern::Poisson) => {
                let gap = Distribution::Exponential { mean: (1e9 / per_second) as u64 };
                (Sample::of(&gap, DRAWS / 10), Criterion::Distribution)
            }
            _ => (
                Sample::pooled(drawn.iter().map(|it| &it.gaps)),
                Criterion::MeanOf(self.gaps.len()),
            ),
        };
        Quantity::new("gap", Unit::Time, [&self.gaps, &gaps], criterion)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_busiest_window_may_begin_at_any_step_and_leaves_out_its_end() {
        let most = |steps: &[u64]| {
            let mut window = Window::default();
            steps.iter().for_each(|step| window.add(*step));
            window.most
        };
        assert_eq!(most(&[0, 900, 1_000, 1_100, 1_899, 3_000]), 4);
        assert_eq!(most(&[0, 900, 1_000, 1_100, 1_900, 3_000]), 3);
    }
}
