//! The mean of a figure over seeds, and how well that is known.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::f64::consts::FRAC_PI_2;

use serde::Serialize;

use crate::results::{Figure, Unit};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    /// The number of values, which is at least one.
    pub count: usize,
    pub mean: f64,
    /// The standard error of the mean. It is 0, and means nothing, with a count of one.
    pub error: f64,
}

/// A mean with its 95% interval, as files and reports give it. One value has no interval.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Interval {
    pub mean: Option<f64>,
    pub low: Option<f64>,
    pub high: Option<f64>,
    /// How many seeds gave a value.
    pub seeds: usize,
}

impl Estimate {
    /// Uses Welford's method, so equal values give exactly that mean and no error.
    pub fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let (mut count, mut mean, mut squares) = (0, 0.0, 0.0);
        for value in values {
            let before = value - mean;
            count += 1;
            mean += before / count as f64;
            squares += before * (value - mean);
        }
        let variance = squares / (count.max(2) - 1) as f64;
        (count > 0).then(|| Self { count, mean, error: (variance / count as f64).sqrt() })
    }

    /// The true mean lies more than this far to one given side with the probability `risk`.
    pub fn margin(&self, risk: f64) -> f64 {
        if self.error == 0.0 { 0.0 } else { self.error * student(risk, self.count - 1) }
    }
}

impl Interval {
    /// Returns the 95% interval of a figure, which is cut off at 0, and at 1 for a share.
    pub fn of(estimate: Option<Estimate>, figure: &str) -> Self {
        let Some(estimate @ Estimate { count, mean, .. }) = estimate else {
            return Self::default();
        };
        let most = if Figure::named(figure).unit == Unit::Share { 1.0 } else { f64::INFINITY };
        let end = |side: f64| {
            (count > 1).then(|| (mean + side * estimate.margin(0.025)).clamp(0.0, most))
        };
        Self { mean: Some(mean), low: end(-1.0), high: end(1.0), seeds: count }
    }

    /// Writes the mean with its margin, such as `1.2 s ± 30 ms`.
    pub fn words(self, figure: &str) -> String {
        let Some(mean) = self.mean else { return "–".into() };
        let margin =
            self.low.zip(self.high).map_or(0.0, |(low, high)| (high - mean).max(mean - low));
        match [mean, margin].map(|value| crate::results::figure_in_words(figure, value)) {
            [words, _] if are_alike(mean, mean + margin) => words,
            [mean, margin] => format!("{mean} ± {margin}"),
        }
    }
}

/// Whether two figures differ by no more than the rounding of sums.
pub fn are_alike(a: f64, b: f64) -> bool {
    (a - b).abs() <= 1e-12 * a.abs().min(b.abs())
}

/// The value that Student's t exceeds with the probability `risk`, which is under a half.
fn student(risk: f64, freedom: usize) -> f64 {
    thread_local!(static KNOWN: RefCell<BTreeMap<(u64, usize), f64>> = RefCell::default());
    // Past this the value changes by under 0.2%, and to the safe side.
    let freedom = freedom.min(2000);
    let solve = || {
        let (mut low, mut high) = (0.0, FRAC_PI_2);
        for _ in 0..60 {
            let angle = f64::midpoint(low, high);
            *if within(angle, freedom) < 1.0 - 2.0 * risk { &mut low } else { &mut high } = angle;
        }
        libm::tan(high) * (freedom as f64).sqrt()
    };
    KNOWN.with_borrow_mut(|known| *known.entry((risk.to_bits(), freedom)).or_insert_with(solve))
}

/// The probability that |t| is under `√freedom × tan(angle)`, which for whole degrees of freedom is
/// a finite sum of powers of the cosine.
fn within(angle: f64, freedom: usize) -> f64 {
    let (sine, cosine) = libm::sincos(angle);
    let odd = freedom % 2;
    let (mut term, mut sum) = (if odd == 1 { cosine } else { 1.0 }, 0.0);
    for power in (odd..freedom - 1).step_by(2) {
        sum += term;
        term *= cosine * cosine * (power + 1) as f64 / (power + 2) as f64;
    }
    if odd == 1 { (angle + sine * sum) / FRAC_PI_2 } else { sine * sum }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_critical_values_are_those_of_the_published_table() {
        let table = [
            (0.025, 1, 12.706),
            (0.025, 2, 4.303),
            (0.05, 3, 2.353),
            (0.025, 4, 2.776),
            (0.001, 7, 4.785),
            (0.005, 30, 2.750),
            (0.025, 1_000_000, 1.960),
        ];
        for (risk, freedom, value) in table {
            assert!((student(risk, freedom) - value).abs() < 0.0015, "{risk} at {freedom}");
        }
    }

    #[test]
    fn rounding_is_no_margin() {
        let words = |values: [f64; 3]| Interval::of(Estimate::of(values), "n").words("n");
        assert_eq!(words([0.3, 0.1 + 0.2, 0.300_000_000_000_000_2]), "0.3");
        // A standard error of 1 / √3, at 4.303 for two degrees of freedom.
        assert_eq!(words([9.0, 10.0, 11.0]), "10 ± 2.48");
    }

    #[test]
    fn an_interval_follows_arithmetic_and_needs_two_values() {
        // Variance 2.5, so a standard error of √0.5, at 2.776 for four degrees of freedom.
        let five = Interval::of(Estimate::of([11.0, 12.0, 13.0, 14.0, 15.0]), "exec_s.mean");
        assert!((five.high.unwrap() - 13.0 - 2.776 * 0.5f64.sqrt()).abs() < 1e-3);
        let equal = Interval::of(Estimate::of([0.1; 3]), "makespan_s");
        assert_eq!([equal.mean, equal.low, equal.high], [Some(0.1); 3]);
        assert_eq!(Interval::of(Estimate::of([0.1]), "makespan_s").low, None);
        let share = Interval::of(Estimate::of([0.0, 1.0]), "sandboxes.rejected_share");
        assert_eq!([share.low, share.high], [Some(0.0), Some(1.0)]);
    }
}
