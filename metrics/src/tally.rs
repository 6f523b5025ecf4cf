//! Summarises many values in little memory, with percentiles that are within 0.1%.

use serde::{Deserialize, Serialize};

use crate::histogram::Histogram;

/// A collection of values. They are added in billionths, such as nanoseconds, and are read back in
/// whole units, such as seconds.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    /// Values that are not in the histogram yet. A small tally never makes one, which keeps its
    /// percentiles exact and a scenario of many workloads small.
    recent: Vec<u64>,
    histogram: Option<Box<Histogram>>,
}

/// The six figures of a latency. With a count of 0 the others are null.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spread {
    pub count: u64,
    pub mean: Option<f64>,
    pub p50: Option<f64>,
    pub p90: Option<f64>,
    pub p99: Option<f64>,
    pub max: Option<f64>,
}

const EXACT_UP_TO: usize = 8192;

impl Tally {
    #[inline(always)]
    pub fn add(&mut self, value: u64) {
        if self.recent.len() == EXACT_UP_TO {
            self.flush();
        }
        self.recent.push(value);
    }

    pub fn add_many(&mut self, value: u64, count: u64) {
        if self.count() + count <= EXACT_UP_TO as u64 {
            self.recent.extend(std::iter::repeat_n(value, count as usize));
        } else if count > 0 {
            self.histogram.get_or_insert_default().add(&[value], count);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        if let Some(theirs) = &other.histogram {
            self.histogram.get_or_insert_default().merge(theirs);
        }
        other.recent.iter().for_each(|value| self.add(*value));
    }

    pub fn count(&self) -> u64 {
        self.histogram.as_ref().map_or(0, |it| it.count()) + self.recent.len() as u64
    }

    pub fn spread(&self) -> Spread {
        self.spread_with_infinite(0)
    }

    /// Returns the spread as if this many `infinite` values had been added too.
    pub fn spread_with_infinite(&self, infinite: u64) -> Spread {
        let count = self.count() + infinite;
        if count == 0 {
            return Spread::default();
        }
        let rank = |percent: u128| (u128::from(count) * percent).div_ceil(100) as u64;
        let ranked = self.at_ranks([50, 90, 99, 100].map(rank).into());
        let binned = self.histogram.as_ref().map_or(0, |histogram| histogram.sum);
        let sum = self.recent.iter().fold(binned, |sum, value| sum + u128::from(*value));
        let mean = if infinite > 0 { f64::INFINITY } else { sum as f64 / count as f64 / 1e9 };
        let [p50, p90, p99, max] = [0, 1, 2, 3].map(|at| Some(ranked[at]));
        Spread { count, mean: Some(mean), p50, p90, p99, max }
    }

    /// Returns the nearest-rank value for each share between 0 and 1, or nothing for an empty tally.
    pub fn quantiles(&self, shares: impl IntoIterator<Item = f64>) -> Vec<f64> {
        let count = self.count();
        let rank = |share: f64| {
            ((share * count as f64 * (1.0 - f64::EPSILON)).ceil() as u64).clamp(1, count)
        };
        self.at_ranks(shares.into_iter().take_while(|_| count > 0).map(rank).collect())
    }

    #[inline(never)]
    fn flush(&mut self) {
        self.histogram.get_or_insert_default().add(&self.recent, 1);
        self.recent.clear();
    }

    /// Returns the value at each rank, counted from 1. A rank past the last is infinite.
    fn at_ranks(&self, ranks: Vec<u64>) -> Vec<f64> {
        let mut tally = self.clone();
        let mut rising: Vec<_> =
            ranks.iter().copied().filter(|rank| *rank <= self.count()).collect();
        rising.sort_unstable();
        match tally.histogram {
            Some(_) => tally.flush(),
            None => tally.recent.sort_unstable(),
        }
        let values: Vec<_> = match &tally.histogram {
            Some(histogram) => histogram.at_ranks(rising.iter().copied()).collect(),
            None => rising.iter().map(|rank| tally.recent[*rank as usize - 1]).collect(),
        };
        let value =
            |rank| rising.binary_search(rank).map_or(f64::INFINITY, |at| values[at] as f64 / 1e9);
        ranks.iter().map(value).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(values: impl IntoIterator<Item = u64>) -> Tally {
        let mut tally = Tally::default();
        values.into_iter().for_each(|value| tally.add(value * 1_000_000_000));
        tally
    }

    #[test]
    fn a_few_values_give_exact_nearest_rank_percentiles() {
        let Spread { mean, p50, p90, p99, max, .. } = seconds((1..=10).rev()).spread();
        assert_eq!([mean, p50, p90, p99, max], [5.5, 5.0, 9.0, 10.0, 10.0].map(Some));
    }

    #[test]
    fn many_values_keep_mean_and_maximum_exact_and_percentiles_close() {
        let mut tally = seconds(1..=5_000);
        tally.merge(&seconds(5_001..=10_000));
        tally.merge(&seconds(10_001..=100_000));
        let spread = tally.spread();
        assert_eq!((spread.count, spread.mean, spread.max), (100_000, Some(50_000.5), Some(1e5)));
        for (got, exact) in [(spread.p50, 5e4), (spread.p90, 9e4), (spread.p99, 9.9e4)] {
            assert!((got.unwrap() / exact - 1.0).abs() <= 0.001);
        }
    }

    #[test]
    fn a_round_value_that_is_common_comes_back_exactly() {
        assert_eq!(seconds([1, 2, 2, 2, 3].repeat(10_000)).spread().p50, Some(2.0));
    }

    #[test]
    fn infinite_values_push_the_percentiles_up() {
        let spread = seconds(1..=9).spread_with_infinite(1);
        assert_eq!(
            [spread.p90, spread.p99, spread.mean],
            [9.0, f64::INFINITY, f64::INFINITY].map(Some)
        );
    }

    #[test]
    fn no_values_give_null_figures() {
        assert_eq!(Tally::default().spread(), Spread { count: 0, ..Spread::default() });
        assert!(Tally::default().quantiles([0.5]).is_empty());
    }
}
