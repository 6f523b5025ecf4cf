//! Whether a figure got worse: a one-sided t-test on the differences, seed by seed.

use serde::Serialize;

use crate::results::{Better, Figure};
use crate::study::statistics::Estimate;

/// The chance of a false alarm, which the figures of one check share.
pub const RISK: f64 = 0.01;
/// A change that is this many standard errors past the threshold is caught 99 times in 100.
const POWER: f64 = 2.33;

#[derive(Clone, Debug, Serialize)]
pub struct Change {
    pub figure: String,
    pub verdict: Verdict,
    /// Means over the seeds in which both have the figure.
    pub before: Option<f64>,
    pub after: Option<f64>,
    /// The change as a share of `before`, with its 95% interval. It is null if `before` is 0.
    pub change: Option<f64>,
    pub low: Option<f64>,
    pub high: Option<f64>,
    /// The smallest worsening, as a share, that these seeds would catch 99 times in 100.
    pub detectable: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Unchanged,
    Better,
    /// A latency fell while more work was turned away, so it covers other sandboxes.
    NotComparable,
    /// No regression was found, but the seeds could have missed one that matters.
    Noisy,
    Regressed,
    /// A figure that has no better direction moved, one way or the other.
    Changed,
    /// Neither side has the figure, or only the new one.
    Absent,
}

impl Verdict {
    /// Returns whether a check fails because of this verdict.
    pub fn fails(self) -> bool {
        matches!(self, Self::Regressed | Self::Changed)
    }
}

/// The terms on which each figure is judged.
#[derive(Clone, Copy)]
pub struct Test {
    pub tolerance: f64,
    pub risk: f64,
}

impl Test {
    pub fn judge(self, figure: &str, before: &[Option<f64>], after: &[Option<f64>]) -> Change {
        let pairs = || before.iter().zip(after).filter_map(|(before, after)| before.zip(*after));
        let mean =
            |values: &[Option<f64>]| Estimate::of(values.iter().flatten().copied()).map(|e| e.mean);
        let mut change = Change {
            figure: figure.into(),
            verdict: Verdict::Absent,
            before: mean(&before[..after.len()]),
            after: mean(after),
            change: None,
            low: None,
            high: None,
            detectable: None,
        };
        let (Some(base), Some(rise)) = (
            Estimate::of(pairs().map(|pair| pair.0)),
            Estimate::of(pairs().map(|pair| pair.1 - pair.0)),
        ) else {
            // A latency that is gone means that nothing got through.
            if change.before.is_some() && change.after.is_none() {
                change.verdict = Verdict::Regressed;
            }
            return change;
        };
        let (base, now) =
            (base.mean, Estimate::of(pairs().map(|pair| pair.1)).map_or(0.0, |now| now.mean));
        let better = Figure::named(figure).better;
        let worse = if better == Better::Higher { -rise.mean } else { rise.mean };
        // A figure with no better direction can fail on either side, so the sides share its risk.
        let risk = if better == Better::Neither { self.risk / 2.0 } else { self.risk };
        let threshold = (self.tolerance * base).max(rise.margin(risk));
        let detectable = Self { risk, ..self }.detectable(rise, base.max(now));
        // Rounding must not take a change of just the tolerance over it.
        let verdict = match worse.abs() > threshold * (1.0 + 1e-9) {
            _ if rise.count < 2 => Verdict::Noisy,
            true if better == Better::Neither => Verdict::Changed,
            true if worse > 0.0 => Verdict::Regressed,
            true => Verdict::Better,
            false if !self.suffices(detectable) => Verdict::Noisy,
            false => Verdict::Unchanged,
        };
        let share = |amount: f64| {
            if amount == 0.0 { Some(0.0) } else { (base > 0.0).then(|| amount / base) }
        };
        let [mean, low, high] =
            [0.0, -1.0, 1.0].map(|side| share(rise.mean + side * rise.margin(0.025)));
        Change {
            verdict,
            before: Some(base),
            after: Some(now),
            change: mean,
            low,
            high,
            detectable: Some(detectable),
            ..change
        }
    }

    /// Whether so many seeds of a baseline suffice even against a change that shares no randomness.
    pub fn is_steady(self, values: &[Option<f64>]) -> bool {
        Estimate::of(values.iter().flatten().copied()).is_none_or(|own| {
            let difference = Estimate { error: own.error * std::f64::consts::SQRT_2, ..own };
            self.suffices(self.detectable(difference, own.mean))
        })
    }

    /// Whether a worsening of twice the tolerance would be caught.
    pub fn suffices(self, detectable: f64) -> bool {
        detectable <= self.tolerance + self.tolerance.max(0.05)
    }

    fn detectable(self, difference: Estimate, scale: f64) -> f64 {
        if difference.error == 0.0 {
            return self.tolerance;
        }
        self.tolerance.max(difference.margin(self.risk) / scale) + POWER * difference.error / scale
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(figure: &str, before: [f64; 4], after: [f64; 4]) -> Verdict {
        Test { tolerance: 0.05, risk: 0.01 }
            .judge(figure, &before.map(Some), &after.map(Some))
            .verdict
    }

    #[test]
    fn a_regression_is_both_significant_and_over_the_tolerance() {
        let seeds = [100.0, 140.0, 80.0, 120.0];
        let shifted = |by: f64| verdict("exec_s.p99", seeds, seeds.map(|value| value + by));
        // The mean is 110, so the tolerance is 5.5. Unpaired, none of these would be significant.
        assert_eq!(
            [5.5, 6.0, -6.0].map(shifted),
            [Verdict::Unchanged, Verdict::Regressed, Verdict::Better]
        );
        // A mean rise of 10, with a standard error of 10.8.
        assert_eq!(verdict("exec_s.p99", seeds, [140.0, 130.0, 80.0, 130.0]), Verdict::Noisy);
    }

    #[test]
    fn a_rise_from_nothing_a_figure_that_is_gone_and_less_work_done_are_regressions() {
        assert_eq!(verdict("sandboxes.rejected_share", [0.0; 4], [0.01; 4]), Verdict::Regressed);
        assert_eq!(verdict("sandboxes.completed", [100.0; 4], [90.0; 4]), Verdict::Regressed);
        let gone =
            Test { tolerance: 0.05, risk: 0.01 }.judge("exec_s.p99", &[Some(1.0); 2], &[None; 2]);
        assert_eq!(gone.verdict, Verdict::Regressed);
    }

    #[test]
    fn a_figure_with_no_better_direction_is_never_better_or_worse() {
        let moved = |to| verdict("utilisation.busy_cpu_share", [0.5; 4], [to; 4]);
        let expected = [Verdict::Changed, Verdict::Unchanged, Verdict::Changed];
        assert_eq!([0.4, 0.51, 0.6].map(moved), expected);
    }

    #[test]
    fn more_retries_are_worse_and_more_work_done_is_better() {
        let doubled = |figure| verdict(figure, [10.0; 4], [20.0; 4]);
        assert_eq!(["retries.count", "pauses.count"].map(doubled), [Verdict::Regressed; 2]);
        assert_eq!(["exec_s.count", "jobs.j.rollouts"].map(doubled), [Verdict::Better; 2]);
    }
}
