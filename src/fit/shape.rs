//! A distribution in the scenario's notation, short to read and close to a sample.

use std::collections::BTreeMap;

use sandtable_model::distribution::Distribution;
use sandtable_model::units::{Bytes, Cores, Span};
use serde::Serialize;

use crate::decimal::push_ratio;

/// Up to so many values are written one by one.
const MOST_SAMPLES: usize = 100;
const MOST_QUANTILES: usize = 100;
/// Quantiles are added until no share is further off than this, nor the area between the two
/// curves larger than this much of the mean.
const TOLERANCE: [f64; 2] = [0.01, 0.02];
/// Shares are counted in thousandths of a percent.
const WHOLE: u64 = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    #[serde(rename = "s")]
    Time,
    Bytes,
    Cores,
    Count,
}

/// Values in their smallest unit, in order.
pub(super) struct Sample(Vec<u64>);

impl Unit {
    /// How many of the smallest unit make the one that figures are in.
    pub(super) fn size(self) -> u64 {
        match self {
            Self::Time => Span::SECOND.0,
            Self::Cores => Cores::ONE.0,
            Self::Bytes | Self::Count => 1,
        }
    }

    /// As TOML, exactly.
    pub(super) fn write(self, value: u64) -> String {
        let mut number = String::new();
        push_ratio(
            &mut number,
            value,
            if self == Self::Bytes { Bytes::MIB.0 } else { self.size() },
        );
        match self {
            Self::Time => format!("\"{number}s\""),
            Self::Bytes => format!("\"{number}MiB\""),
            Self::Cores | Self::Count => number,
        }
    }
}

impl Sample {
    pub fn new(values: impl Iterator<Item = u64>) -> Self {
        let mut values: Vec<_> = values.collect();
        values.sort_unstable();
        Self(values)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn mean(&self) -> Option<f64> {
        let sum: u128 = self.0.iter().map(|&value| u128::from(value)).sum();
        (!self.0.is_empty()).then(|| sum as f64 / self.len() as f64)
    }

    /// By nearest rank. The sample must not be empty.
    pub fn percentile(&self, percent: u64) -> u64 {
        self.at(percent * WHOLE / 100)
    }

    fn at(&self, share: u64) -> u64 {
        self.0[(share * self.len() as u64).div_ceil(WHOLE).max(1) as usize - 1]
    }

    /// The shares of the values that are below `value`, and that are not above it.
    fn shares(&self, value: u64) -> [f64; 2] {
        let counts =
            [self.0.partition_point(|&it| it < value), self.0.partition_point(|&it| it <= value)];
        counts.map(|count| count as f64 / self.len() as f64)
    }
}

/// The Kolmogorov-Smirnov distance: the most by which the shares up to any value differ.
pub(super) fn distance(a: &Sample, b: &Sample) -> f64 {
    let (small, large) = if a.len() < b.len() { (a, b) } else { (b, a) };
    let gaps = small.0.chunk_by(u64::eq).flat_map(|equal| {
        let (ours, theirs) = (small.shares(equal[0]), large.shares(equal[0]));
        [0, 1].map(|side| (ours[side] - theirs[side]).abs())
    });
    gaps.fold(0.0, f64::max)
}

/// As TOML. `None` if there is no value.
pub(super) fn shape(sample: &Sample, unit: Unit) -> Option<String> {
    let list = |values: &[u64]| {
        let values: Vec<_> = values.iter().map(|&value| unit.write(value)).collect();
        format!("{{ samples = [{}] }}", values.join(", "))
    };
    let (&least, &most) = sample.0.first().zip(sample.0.last())?;
    Some(if least == most {
        unit.write(least)
    } else if sample.len() <= MOST_SAMPLES {
        list(&sample.0)
    } else {
        written(&knots(sample), unit)
    })
}

/// Both ends of each value that is common, such as a usual size, so that nothing is drawn in its place.
fn levels(sample: &Sample) -> BTreeMap<u64, u64> {
    let is_few = sample.0.chunk_by(u64::eq).nth(MOST_QUANTILES / 5).is_none();
    let common =
        sample.0.chunk_by(u64::eq).filter(|equal| is_few || equal.len() > 1 + sample.len() / 200);
    let ends = |equal: &[u64]| {
        let [from, to] = sample.shares(equal[0]).map(|share| (share * WHOLE as f64) as u64);
        [(from + u64::from(from > 0)).min(to), to].map(|share| (share, sample.at(share)))
    };
    common.flat_map(ends).chain([0, WHOLE].map(|share| (share, sample.at(share)))).collect()
}

/// Adds to the levels the quantile that is furthest off, until all are close.
fn knots(sample: &Sample) -> BTreeMap<u64, u64> {
    // Finer in the tail, which may hold most of the sum.
    let grid = (0..99_000).step_by(100).chain((99_000..99_900).step_by(10)).chain(99_900..=WHOLE);
    let (grid, mut knots): (Vec<_>, _) = (grid.collect(), levels(sample));
    let fraction = |share: u64| share as f64 / WHOLE as f64;
    for _ in knots.len()..MOST_QUANTILES {
        let curve = Distribution::Quantiles(
            knots.iter().map(|(&share, &value)| (fraction(share), value)).collect(),
        );
        // The share that is furthest off; and from each knot to the next, the area and its widest place.
        let (mut furthest, mut stretches) = ((0.0, 0), BTreeMap::<u64, (f64, (u64, u64))>::new());
        for (&share, &next) in grid.iter().zip(&grid[1..]).filter(|(it, _)| !knots.contains_key(it))
        {
            let drawn = curve.quantile(fraction(share));
            let [below, up_to] = sample.shares(drawn);
            let off = (below - fraction(share)).max(fraction(share) - up_to);
            furthest = if off > furthest.0 { (off, share) } else { furthest };
            let (from, gap) = (knots.range(..share).next_back(), drawn.abs_diff(sample.at(share)));
            let (area, widest) = stretches.entry(from.map_or(0, |(&from, _)| from)).or_default();
            (*area, *widest) =
                (*area + gap as f64 * fraction(next - share), (gap, share).max(*widest));
        }
        let area: f64 = stretches.values().map(|(area, _)| area).sum();
        let share = match stretches.into_values().max_by(|a, b| a.0.total_cmp(&b.0)) {
            _ if furthest.0 > TOLERANCE[0] => furthest.1,
            Some((_, (_, share))) if Some(area / TOLERANCE[1]) > sample.mean() => share,
            _ => break,
        };
        knots.insert(share, sample.at(share));
    }
    knots
}

fn written(knots: &BTreeMap<u64, u64>, unit: Unit) -> String {
    let pair = |(&share, &value): (&u64, &u64)| {
        let mut key = "p".to_owned();
        push_ratio(&mut key, share, WHOLE / 100);
        let quote = if key.contains('.') { "\"" } else { "" };
        format!("{quote}{key}{quote} = {}", unit.write(value))
    };
    format!("{{ quantiles = {{ {} }} }}", knots.iter().map(pair).collect::<Vec<_>>().join(", "))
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
    fn quantiles_keep_the_mean_of_a_heavy_tail() {
        // Pareto's, in which a hundredth of the values hold nearly half of the sum.
        let sample =
            Sample::new((1..=5_000).map(|at| (1e6 * libm::pow(f64::from(at), -1.0 / 1.1)) as u64));
        let knots = knots(&sample).into_iter().map(|(share, value)| (share as f64 / 1e5, value));
        let curve = Distribution::Quantiles(knots.collect());
        let drawn = Sample::new((0..100_000).map(|at| curve.quantile((f64::from(at) + 0.5) / 1e5)));
        assert!((drawn.mean().unwrap() / sample.mean().unwrap() - 1.0).abs() < 0.03);
        assert!(distance(&drawn, &sample) < 0.012);
    }

    #[test]
    fn a_few_sizes_keep_their_shares_with_nothing_between_them() {
        let sample = Sample::new((0..1_000).map(|at| if at < 750 { 1 } else { 8 }));
        let expected = "{ quantiles = { p0 = 1, p75 = 1, \"p75.001\" = 8, p100 = 8 } }";
        assert_eq!(shape(&sample, Unit::Count).unwrap(), expected);
    }
}
