//! The values of one quantity, in a trace or from a distribution, and how far apart two such sets are.

use sandtable_model::distribution::{Amount, Distribution};
use sandtable_model::random::Stream;

/// A sample keeps at most this many values, chosen at random.
const MOST_KEPT: usize = 200_000;

/// Values in their smallest unit, in order.
#[derive(Clone, Default)]
pub(super) struct Sample {
    pub values: Vec<u64>,
    /// How many values there were, kept or not, and their sum.
    pub count: u64,
    sum: u128,
    /// For values that stand for a distribution, its mean, of which they may miss a rare part.
    exact_mean: Option<f64>,
}

/// Gathers a [`Sample`] value by value.
#[derive(Default)]
pub(super) struct Reservoir(Sample);

impl Reservoir {
    pub fn push(&mut self, value: u64) {
        let Sample { values, count, sum, .. } = &mut self.0;
        (*count, *sum) = (*count + 1, *sum + u128::from(value));
        if values.len() < MOST_KEPT {
            values.push(value);
        } else if let Some(kept) =
            values.get_mut(Stream::default().child(*count).below(*count as usize))
        {
            *kept = value;
        }
    }
}

impl Extend<u64> for Reservoir {
    fn extend<T: IntoIterator<Item = u64>>(&mut self, values: T) {
        values.into_iter().for_each(|value| self.push(value));
    }
}

impl From<Reservoir> for Sample {
    fn from(Reservoir(mut sample): Reservoir) -> Self {
        sample.values.sort_unstable();
        sample
    }
}

impl Sample {
    pub fn new(values: impl IntoIterator<Item = u64>) -> Self {
        let mut reservoir = Reservoir::default();
        reservoir.extend(values);
        reservoir.into()
    }

    /// Puts samples of one size together.
    pub fn pooled<'a>(samples: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let (count, sum) =
            samples.clone().fold((0, 0), |(count, sum), it| (count + it.count, sum + it.sum));
        Self { count, sum, ..Self::new(samples.flat_map(|it| &it.values).copied()) }
    }

    /// The values at `count` even shares of a distribution, which have none of the noise of draws.
    pub fn of<T: Amount>(distribution: &Distribution<T>, count: u64) -> Self {
        let count = if matches!(distribution, Distribution::Fixed(_)) { 1 } else { count };
        let at = |index| distribution.quantile((index as f64 + 0.5) / count as f64).raw();
        Self { exact_mean: Some(mean(distribution)), ..Self::new((0..count).map(at)) }
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }

    pub fn varies(&self) -> bool {
        self.values.first() != self.values.last()
    }

    pub fn is_exact(&self) -> bool {
        self.exact_mean.is_some()
    }

    pub fn mean(&self) -> Option<f64> {
        self.exact_mean.or((self.count > 0).then(|| self.sum as f64 / self.count as f64))
    }

    /// The standard error of the mean of `draws` of these values.
    pub fn standard_error(&self, draws: usize) -> f64 {
        let mean = self.mean().unwrap_or(0.0);
        let squares: f64 =
            self.values.iter().map(|&it| (it as f64 - mean) * (it as f64 - mean)).sum();
        (squares / self.len() as f64 / draws as f64).sqrt()
    }

    /// The value at `share` parts of `whole`, by nearest rank. The sample must not be empty.
    pub fn at(&self, share: u64, whole: u64) -> u64 {
        let rank = (u128::from(share) * self.len() as u128).div_ceil(whole.into());
        self.values[rank.max(1) as usize - 1]
    }

    /// The shares of the values that are below `value`, and that are not above it.
    pub fn shares(&self, value: u64) -> [f64; 2] {
        let below = self.values.partition_point(|&it| it < value);
        [below, self.values.partition_point(|&it| it <= value)]
            .map(|it| it as f64 / self.len() as f64)
    }
}

/// The Kolmogorov-Smirnov distance: the most by which the shares up to any value differ.
pub(super) fn distance(a: &Sample, b: &Sample) -> f64 {
    let (small, large) = if a.len() < b.len() { (a, b) } else { (b, a) };
    let gaps = small.values.chunk_by(u64::eq).flat_map(|equal| {
        let (ours, theirs) = (small.shares(equal[0]), large.shares(equal[0]));
        [0, 1].map(|side| (ours[side] - theirs[side]).abs())
    });
    gaps.fold(0.0, f64::max)
}

/// The area under the quantile function, summed piece by piece between its corners.
fn mean<T: Amount>(distribution: &Distribution<T>) -> f64 {
    const STRIPS: u32 = 256;
    let fine = match distribution {
        Distribution::Exponential { mean } => return mean.raw() as f64,
        Distribution::Rounded { fine, .. } => fine,
        other => other,
    };
    let corners: Vec<f64> = match fine {
        Distribution::Quantiles(points) => points.iter().map(|(share, _)| *share).collect(),
        Distribution::Samples(all) => {
            (1..all.len()).map(|at| at as f64 / all.len() as f64).collect()
        }
        _ => Vec::new(),
    };
    let area = |piece: &[f64]| {
        let width = (piece[1] - piece[0]) / f64::from(STRIPS);
        let height = |strip| distribution.quantile(piece[0] + (f64::from(strip) + 0.5) * width);
        (0..STRIPS).map(|strip| height(strip).raw() as f64).sum::<f64>() * width
    };
    [&[0.0], &corners[..], &[1.0]].concat().windows(2).map(area).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_distance_is_the_largest_gap_between_two_staircases() {
        let sample = |values: &[u64]| Sample::new(values.iter().copied());
        assert_eq!(distance(&sample(&[1, 2]), &sample(&[1, 1, 2, 2])), 0.0);
        assert_eq!(distance(&sample(&[1, 2, 3, 4]), &sample(&[3, 4, 5, 6])), 0.5);
        assert_eq!(distance(&sample(&[5]), &sample(&[1, 2, 3, 5])), 0.75);
    }

    #[test]
    fn the_mean_of_a_distribution_counts_what_is_too_rare_to_be_drawn() {
        let rare =
            vec![(0.0, 1u64), (0.999_999, 1), (0.999_999_000_001, 1_000_001), (1.0, 1_000_001)];
        let mean = Sample::of(&Distribution::Quantiles(rare), 100).mean().unwrap();
        assert!((mean - 2.0).abs() < 1e-4, "{mean}");
    }
}
