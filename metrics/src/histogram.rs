//! Counts of values in bins that are at most a thousandth of their values wide: 1,024 for each doubling.

#[derive(Clone, Debug)]
pub(super) struct Histogram {
    pub count: u64,
    pub sum: u128,
    least: u64,
    most: u64,
    /// As far as that of `most`.
    bins: Vec<u64>,
}

const BITS: u32 = 10;

impl Default for Histogram {
    fn default() -> Self {
        Self { count: 0, sum: 0, least: u64::MAX, most: 0, bins: Vec::new() }
    }
}

impl Histogram {
    /// `count` is at least 1.
    pub fn add(&mut self, value: u64, count: u64) {
        self.include(value, value, count, u128::from(value) * u128::from(count));
        self.bins[bin(value)] += count;
    }

    pub fn add_each(&mut self, values: &[u64]) {
        let (mut least, mut most, mut sum) = (u64::MAX, 0, 0);
        for &value in values {
            (least, most, sum) = (least.min(value), most.max(value), sum + u128::from(value));
        }
        self.include(least, most, values.len() as u64, sum);
        let bins = &mut self.bins[..];
        values.iter().for_each(|value| bins[bin(*value)] += 1);
    }

    pub fn merge(&mut self, other: &Self) {
        self.include(other.least, other.most, other.count, other.sum);
        self.bins.iter_mut().zip(&other.bins).for_each(|(ours, theirs)| *ours += theirs);
    }

    /// For each bin, how many values it and those below it hold.
    pub fn ranks(&self) -> Vec<u64> {
        let mut rank = 0;
        self.bins
            .iter()
            .map(|count| {
                rank += count;
                rank
            })
            .collect()
    }

    /// What stands for the values in a bin. Many values are often exactly the least, the most or
    /// some round number, and a goal of "at most" that number must then be met.
    pub fn value_of(&self, position: usize) -> u64 {
        let shift = (position >> BITS).saturating_sub(1);
        let low = ((position - (shift << BITS)) as u64) << shift;
        let high = low | ((1 << shift) - 1);
        let round = (0..19).rev().map(|zeros| high - high % 10u64.pow(zeros));
        [self.most, self.least]
            .into_iter()
            .chain(round)
            .find(|value| (low..=high).contains(value))
            .unwrap_or(high)
    }

    /// Takes in all about some values but their bins.
    fn include(&mut self, least: u64, most: u64, count: u64, sum: u128) {
        (self.least, self.most) = (self.least.min(least), self.most.max(most));
        (self.count, self.sum) = (self.count + count, self.sum + sum);
        self.bins.resize(bin(self.most) + 1, 0);
    }
}

#[inline(always)]
fn bin(value: u64) -> usize {
    let shift = (value | 1 << BITS).ilog2() - BITS;
    ((shift as usize) << BITS) + (value >> shift) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_stands_for_a_value_is_in_its_bin_and_within_a_thousandth() {
        let mut histogram = Histogram::default();
        histogram.add_each(&[0, u64::MAX]);
        let edges = (0..64).flat_map(|bit| [(1 << bit) - 1, 1 << bit, (1 << bit) + (1 << bit) / 3]);
        for value in edges.chain([u64::MAX]) {
            let back = histogram.value_of(bin(value));
            assert_eq!(bin(back), bin(value));
            assert!(back.abs_diff(value) <= value / 1024, "{value} came back as {back}");
        }
    }
}
