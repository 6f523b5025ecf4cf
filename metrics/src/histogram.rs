//! An HDR histogram of three digits, together with the exact sum and extremes of its values.

#[derive(Clone, Debug)]
pub(super) struct Histogram {
    pub sum: u128,
    least: u64,
    most: u64,
    bins: hdrhistogram::Histogram<u64>,
}

impl Default for Histogram {
    fn default() -> Self {
        let bins = hdrhistogram::Histogram::new(3).expect("three digits are supported");
        Self { sum: 0, least: u64::MAX, most: 0, bins }
    }
}

impl Histogram {
    /// Adds each of `values` this many `times`, which is at least once.
    pub fn add(&mut self, values: &[u64], times: u64) {
        let mut sum = 0;
        for &value in values {
            (self.least, self.most) = (self.least.min(value), self.most.max(value));
            sum += u128::from(value);
        }
        self.sum += sum * u128::from(times);
        self.record(values, times);
    }

    pub fn merge(&mut self, other: &Self) {
        (self.least, self.most) = (self.least.min(other.least), self.most.max(other.most));
        self.sum += other.sum;
        for bin in other.bins.iter_recorded() {
            self.record(&[bin.value_iterated_to()], bin.count_at_value());
        }
    }

    pub fn count(&self) -> u64 {
        self.bins.len()
    }

    /// Returns the value at each of these rising ranks, counted from 1, to within a thousandth.
    pub fn at_ranks(&self, ranks: impl Iterator<Item = u64>) -> impl Iterator<Item = u64> {
        // Aiming between two ranks keeps the rounding of the division from changing the rank.
        let shares = ranks.map(|rank| (rank as f64 - 0.5) / self.count() as f64);
        self.bins.value_at_quantiles(shares).map(|high| self.value_of(high))
    }

    /// Chooses the value that stands for the bin that ends at `high`. Many values are often exactly
    /// the least, the most or some round number, and a goal of "at most" that must then be met.
    fn value_of(&self, high: u64) -> u64 {
        let round = (0..19).rev().map(|zeros| high - high % 10u64.pow(zeros));
        let mut candidates = [self.most, self.least].into_iter().chain(round);
        candidates.find(|value| self.bins.equivalent(*value, high)).unwrap_or(high)
    }

    /// Counts values in their bins. The compiler inlines the library's code only while this is its
    /// one caller, which saves a third of the cost. That is why `merge` avoids the library's `add`.
    #[inline(never)]
    fn record(&mut self, values: &[u64], times: u64) {
        for &value in values {
            self.bins.record_n(value, times).expect("the histogram grows to hold any value");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_value_comes_back_within_a_thousandth_and_the_extremes_exactly() {
        let edges = (0..64).flat_map(|bit| [(1 << bit) - 1, 1 << bit, (1 << bit) + (1 << bit) / 3]);
        let values: Vec<u64> = edges.chain([u64::MAX]).collect();
        let (mut histogram, mut other) = (Histogram::default(), Histogram::default());
        histogram.add(&values[..100], 1);
        other.add(&values[100..], 1);
        histogram.merge(&other);
        let all: Vec<_> = histogram.at_ranks(1..=histogram.count()).collect();
        for (back, value) in all.iter().zip(&values) {
            assert!(back.abs_diff(*value) <= value / 1024, "{value} came back as {back}");
        }
        assert_eq!([all[0], all[values.len() - 1]], [0, u64::MAX]);
    }
}
