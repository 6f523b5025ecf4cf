//! Whether single runs meet their goals often enough: a sequential test on the runs that miss.
//!
//! The test counts runs and never looks at a figure's size, so it assumes no distribution. It is as
//! sound for a count, a rare loss or a figure with no spread as for a smooth one.

use crate::scenario::quantity;

/// The chance that goals which too few runs meet are shown to be met.
pub const RISK: f64 = 0.05;
/// Misses refute the share once runs with that share would have so many at most this often.
const REFUTING: f64 = 0.0125;

#[derive(Clone, Copy, Debug)]
pub struct Reliability {
    /// The share of runs that must meet the goals. It is at least a half, and under 1.
    pub share: f64,
    pub most_seeds: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    Shown,
    Refuted,
    /// The misses do not refute the share, but are too many for `most_seeds` to show it.
    Undecided,
    /// The test goes on with this many seeds.
    Needs(usize),
}

impl Reliability {
    /// Reads the value of `--share-of-runs`.
    pub fn parse_share(text: &str) -> Result<f64, String> {
        let share = quantity::share(text).ok().filter(|share| (0.5..=0.99).contains(share));
        share.ok_or("must be a share from 50% to 99%".into())
    }

    /// How many seeds show the share, if `misses` of them miss.
    ///
    /// This is Wald's test of the share against one with a tenth of the misses. If the true share is
    /// too low, the likelihood ratio reaches 1 / [`RISK`] with a chance of at most [`RISK`], however
    /// often it is looked at.
    pub fn seeds_needed(share: f64, misses: usize) -> usize {
        let for_each_met = libm::log((1.0 - (1.0 - share) / 10.0) / share);
        let to_reach = misses as f64 * std::f64::consts::LN_10 - libm::log(RISK);
        misses + (to_reach / for_each_met).ceil() as usize
    }

    /// The first `tried` seeds have been run. `missed` holds the positions of all seeds that are
    /// known to miss, in order, and may go beyond those.
    pub fn weigh(self, tried: usize, missed: &[usize]) -> Evidence {
        let needed = match Self::seeds_needed(self.share, missed.len()) {
            needed if missed.is_empty() => needed.min(self.most_seeds),
            needed => needed,
        };
        if needed <= tried {
            Evidence::Shown
        } else if self.is_refuted(missed) || missed.len() == self.most_seeds {
            Evidence::Refuted
        } else if needed > self.most_seeds {
            Evidence::Undecided
        } else {
            Evidence::Needs(needed.min(2 * tried.max(1)))
        }
    }

    /// The share that [`Evidence::Shown`] stands for. It is less than was asked if there are so few
    /// seeds that even a clean sheet cannot show more.
    pub fn share_shown(self) -> f64 {
        self.share.min(libm::pow(RISK, 1.0 / self.most_seeds as f64))
    }

    fn is_refuted(self, missed: &[usize]) -> bool {
        (1..).zip(missed).any(|(misses, at)| self.chance_of(misses, at + 1) <= REFUTING)
    }

    /// The binomial chance that at least `misses` of `runs` miss, at just the share.
    fn chance_of(self, misses: usize, runs: usize) -> f64 {
        let (met, missed) = (libm::log(self.share), libm::log(1.0 - self.share));
        let factorial = |count: usize| libm::lgamma(count as f64 + 1.0);
        let exactly = |count: usize| {
            let ways = factorial(runs) - factorial(count) - factorial(runs - count);
            libm::exp(ways + count as f64 * missed + (runs - count) as f64 * met)
        };
        1.0 - (0..misses).map(exactly).sum::<f64>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The exact chance that the likelihood ratio is ever high enough within 1,000 seeds.
    fn chance_of_showing(share: f64, true_share: f64) -> f64 {
        let (mut by_misses, mut shown) = (vec![1.0], 0.0);
        for tried in 1..=1000 {
            by_misses.push(0.0);
            for misses in (0..by_misses.len()).rev() {
                let one_fewer = misses.checked_sub(1).map_or(0.0, |fewer| by_misses[fewer]);
                by_misses[misses] = by_misses[misses] * true_share + one_fewer * (1.0 - true_share);
                if Reliability::seeds_needed(share, misses) <= tried {
                    shown += std::mem::take(&mut by_misses[misses]);
                }
            }
        }
        shown
    }

    #[test]
    fn a_share_that_is_too_low_is_seldom_shown_and_a_high_one_nearly_always() {
        for share in [0.5, 0.9, 0.99] {
            assert!(chance_of_showing(share, share) <= RISK, "{share}");
        }
        assert!(chance_of_showing(0.9, 0.99) > 0.99);
    }

    #[test]
    fn each_miss_calls_for_more_seeds_until_there_are_too_few() {
        // ln 20 / ln 1.1 is 31.4, and each miss adds 1 + ln 10 / ln 1.1, which is 25.2.
        assert_eq!([0, 1, 2].map(|misses| Reliability::seeds_needed(0.9, misses)), [32, 57, 82]);
        let test = Reliability { share: 0.9, most_seeds: 64 };
        assert_eq!(test.weigh(32, &[]), Evidence::Shown);
        assert_eq!(test.weigh(32, &[20]), Evidence::Needs(57));
        assert_eq!(test.weigh(32, &[20, 30]), Evidence::Undecided);
        // Two misses of two have a chance of 1%.
        assert_eq!(test.weigh(2, &[0, 1]), Evidence::Refuted);
    }

    #[test]
    fn few_seeds_show_only_a_lower_share() {
        // Runs that meet the goals 47.3% of the time do so four times in a row with a chance of 5%.
        let test = Reliability { share: 0.9, most_seeds: 4 };
        assert_eq!(test.weigh(4, &[]), Evidence::Shown);
        assert!((test.share_shown() - 0.473).abs() < 1e-3);
    }
}
