//! Many values in little room: an exact count, mean and maximum, and percentiles within 0.1%.

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

/// Values in billionths: nanoseconds, or a ratio times 10^9. They are read back in whole units.
#[derive(Clone, Debug)]
pub struct Tally {
    count: u64,
    sum: u128,
    least: u64,
    most: u64,
    /// Values that are not in the histogram yet. A small tally never makes one, which keeps its
    /// percentiles exact and a scenario of many workloads small.
    recent: Vec<u64>,
    histogram: Option<Histogram<u64>>,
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
const LARGEST: u64 = 1 << 62;

impl Default for Tally {
    fn default() -> Self {
        Self { count: 0, sum: 0, least: u64::MAX, most: 0, recent: Vec::new(), histogram: None }
    }
}

impl Tally {
    #[inline(always)]
    pub fn add(&mut self, value: u64) {
        self.count += 1;
        self.sum += u128::from(value);
        self.least = self.least.min(value);
        self.most = self.most.max(value);
        if self.recent.len() == EXACT_UP_TO {
            self.flush();
        }
        self.recent.push(value);
    }

    pub fn merge(&mut self, other: &Self) {
        self.count += other.count;
        self.sum += other.sum;
        self.least = self.least.min(other.least);
        self.most = self.most.max(other.most);
        self.recent.extend(&other.recent);
        if let Some(theirs) = &other.histogram {
            self.flush().add(theirs).expect("the histogram grows to hold any value");
        } else if self.recent.len() > EXACT_UP_TO {
            self.flush();
        }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn spread(&self) -> Spread {
        self.spread_with_infinite(0)
    }

    /// The spread as if there were also `infinite` values larger than any other.
    pub fn spread_with_infinite(&self, infinite: u64) -> Spread {
        let count = self.count + infinite;
        if count == 0 {
            return Spread::default();
        }
        let ranked = self.ranked();
        let percentile = |percent: u128| {
            let rank = (u128::from(count) * percent).div_ceil(100) as u64;
            Some(ranked.at(rank))
        };
        let mean = if infinite > 0 { f64::INFINITY } else { self.sum as f64 / count as f64 / 1e9 };
        Spread {
            count,
            mean: Some(mean),
            p50: percentile(50),
            p90: percentile(90),
            p99: percentile(99),
            max: percentile(100),
        }
    }

    /// The nearest-rank value for each share between 0 and 1. Empty if the tally is.
    pub fn quantiles(&self, shares: impl IntoIterator<Item = f64>) -> Vec<f64> {
        let ranked = self.ranked();
        let rank = |share: f64| {
            ((share * self.count as f64 * (1.0 - f64::EPSILON)).ceil() as u64).clamp(1, self.count)
        };
        shares
            .into_iter()
            .take_while(|_| self.count > 0)
            .map(|share| ranked.at(rank(share)))
            .collect()
    }

    #[inline(never)]
    fn flush(&mut self) -> &mut Histogram<u64> {
        let histogram =
            self.histogram.get_or_insert_with(|| Histogram::new(3).expect("3 digits are allowed"));
        for equal in self.recent.chunk_by(u64::eq) {
            let recorded = histogram.record_n(equal[0].min(LARGEST), equal.len() as u64);
            recorded.expect("the histogram grows to hold any value");
        }
        self.recent.clear();
        histogram
    }

    fn ranked(&self) -> Ranked {
        let mut tally = self.clone();
        if tally.histogram.is_none() {
            tally.recent.sort_unstable();
            return Ranked((1..).zip(tally.recent).collect());
        }
        let histogram = &*tally.flush();
        let mut rank = 0;
        let buckets = histogram.iter_recorded().map(|bucket| {
            rank += bucket.count_at_value();
            // Many values are often the very least or most, so those buckets answer exactly.
            let exact = [self.most, self.least]
                .into_iter()
                .find(|&v| histogram.equivalent(v.min(LARGEST), bucket.value_iterated_to()));
            (rank, exact.unwrap_or_else(|| roundest(histogram, bucket.value_iterated_to())))
        });
        Ranked(buckets.collect())
    }
}

/// The number with the fewest digits in the bucket of `value`. Many values are often exactly some
/// round number, and a goal of "at most" that number must then be met.
fn roundest(histogram: &Histogram<u64>, value: u64) -> u64 {
    let (low, high) = (histogram.lowest_equivalent(value), histogram.highest_equivalent(value));
    (0..19)
        .rev()
        .map(|zeros| high - high % 10u64.pow(zeros))
        .find(|round| *round >= low)
        .unwrap_or(high)
}

/// Rising values, each with the highest rank that it holds.
struct Ranked(Vec<(u64, u64)>);

impl Ranked {
    fn at(&self, rank: u64) -> f64 {
        let value = self.0.get(self.0.partition_point(|(highest, _)| *highest < rank));
        value.map_or(f64::INFINITY, |(_, value)| *value as f64 / 1e9)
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
