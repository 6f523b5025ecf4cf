//! A distribution in the scenario's notation, short to read and close to a sample.

use std::collections::BTreeSet;

use sandtable_model::distribution::Distribution;
use sandtable_model::units::{Bytes, Cores, Span};
use serde::Serialize;

use super::sample::Sample;
use crate::decimal::push_ratio;

/// Up to so many values are written one by one.
const MOST_SAMPLES: usize = 100;
/// With up to so many distinct values, nothing is drawn between them.
const MOST_LEVELS: usize = 50;
/// At most this many quantiles are written. The common values take at most 400 of them.
const MOST_QUANTILES: usize = 1_000;
/// Quantiles are added until no share is further off than this, nor the area between the two
/// curves larger than this much of the mean. That area bounds the error of the mean.
const TOLERANCE: [f64; 2] = [0.01, 0.01];
/// The curves are compared at so many shares between two quantiles.
const PROBES: u64 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    #[serde(rename = "s")]
    Time,
    Bytes,
    Cores,
    Count,
    #[serde(rename = "core_s")]
    CoreSeconds,
    #[serde(rename = "mib_s")]
    MibSeconds,
}

/// A sample's quantile function, at shares that are counted in parts of `whole`.
struct Curve<'a> {
    sample: &'a Sample,
    /// A power of ten, so large that a step of one part is a hundredth of one value's share.
    whole: u64,
}

/// The piece of a fitted curve between two quantiles, and how far it is from the sample's.
struct Piece {
    ends: [u64; 2],
    /// The most by which a share is off, and where.
    furthest: (f64, u64),
    area: f64,
    /// The share at which the values differ most.
    widest: u64,
}

impl Unit {
    /// How many of the smallest unit make the one that figures are in.
    pub(super) fn size(self) -> u64 {
        match self {
            Self::Time => Span::SECOND.0,
            Self::Cores => Cores::ONE.0,
            Self::Bytes | Self::Count => 1,
            Self::CoreSeconds | Self::MibSeconds => 1_000_000,
        }
    }

    /// Formats a value exactly, as TOML.
    pub fn write(self, value: u64) -> String {
        let mut number = String::new();
        push_ratio(
            &mut number,
            value,
            if self == Self::Bytes { Bytes::MIB.0 } else { self.size() },
        );
        match self {
            Self::Time => format!("\"{number}s\""),
            Self::Bytes => format!("\"{number}MiB\""),
            _ => number,
        }
    }
}

/// Returns a distribution for `sample` as TOML, or `None` if the sample is empty.
pub(super) fn shape(sample: &Sample, unit: Unit) -> Option<String> {
    let first = *sample.values.first()?;
    Some(if !sample.varies() {
        unit.write(first)
    } else if sample.len() <= MOST_SAMPLES {
        let values: Vec<_> = sample.values.iter().map(|&value| unit.write(value)).collect();
        format!("{{ samples = [{}] }}", values.join(", "))
    } else {
        let curve = Curve::new(sample);
        curve.written(&curve.knots(), unit)
    })
}

impl<'a> Curve<'a> {
    fn new(sample: &'a Sample) -> Self {
        Self { sample, whole: 10u64.pow(((sample.len() - 1).ilog10() + 3).max(5)) }
    }

    fn at(&self, share: u64) -> u64 {
        self.sample.at(share, self.whole)
    }

    /// The last share of the first `count` values.
    fn share_of(&self, count: usize) -> u64 {
        (count as u128 * u128::from(self.whole) / self.sample.len() as u128) as u64
    }

    /// Returns the shares that are always written: both ends of each common value, such as a usual
    /// size, so that it is drawn exactly, and p50, p90, p99 and p99.9.
    fn levels(&self) -> BTreeSet<u64> {
        let runs = || self.sample.values.chunk_by(u64::eq);
        let (is_few, mut before) = (runs().nth(MOST_LEVELS).is_none(), 0);
        let mut shares = BTreeSet::from([0, self.whole]);
        for run in runs() {
            if is_few || run.len() > 1 + self.sample.len() / 200 {
                let first = self.share_of(before) + u64::from(before > 0);
                shares.extend([first, self.share_of(before + run.len())]);
            }
            before += run.len();
        }
        if !is_few {
            shares.extend([500, 900, 990, 999].map(|thousandths| self.whole / 1_000 * thousandths));
        }
        shares
    }

    /// The shares to write: the levels, and then the one that is furthest off until all are close.
    fn knots(&self) -> BTreeSet<u64> {
        let mut knots = self.levels();
        let pairs = knots.iter().zip(knots.iter().skip(1));
        let mut pieces: Vec<_> = pairs.map(|(&from, &to)| self.piece([from, to])).collect();
        let most_area = TOLERANCE[1] * self.sample.mean().unwrap_or(0.0);
        while knots.len() < MOST_QUANTILES {
            let worst = |by: fn(&Piece) -> f64| {
                let splittable =
                    pieces.iter().enumerate().filter(|(_, it)| it.ends[1] - it.ends[0] > 1);
                splittable.max_by(|a, b| by(a.1).total_cmp(&by(b.1)))
            };
            let area: f64 = pieces.iter().map(|piece| piece.area).sum();
            let (at, share) = match (worst(|it| it.furthest.0), worst(|it| it.area)) {
                (Some((at, piece)), _) if piece.furthest.0 > TOLERANCE[0] => (at, piece.furthest.1),
                (_, Some((at, piece))) if area > most_area => (at, piece.widest),
                _ => break,
            };
            let [from, to] = pieces.swap_remove(at).ends;
            pieces.extend([[from, share], [share, to]].map(|ends| self.piece(ends)));
            knots.insert(share);
        }
        knots
    }

    fn piece(&self, ends @ [from, to]: [u64; 2]) -> Piece {
        let fraction = |share: u64| share as f64 / self.whole as f64;
        let line = Distribution::Quantiles(ends.map(|it| (fraction(it), self.at(it))).into());
        let middle = from.midpoint(to);
        let (mut furthest, mut widest, mut gaps) = ((0.0, middle), (0, middle), 0.0);
        if to - from > 1 && self.at(from) != self.at(to) {
            for probe in 0..PROBES {
                let share = (from + (to - from) * (2 * probe + 1) / (2 * PROBES)).max(from + 1);
                let drawn = line.quantile(fraction(share));
                let [below, up_to] = self.sample.shares(drawn);
                let off = (below - fraction(share)).max(fraction(share) - up_to);
                furthest = if off > furthest.0 { (off, share) } else { furthest };
                let gap = drawn.abs_diff(self.at(share));
                (widest, gaps) = (widest.max((gap, share)), gaps + gap as f64);
            }
        }
        let area = gaps / PROBES as f64 * fraction(to - from);
        Piece { ends, furthest, area, widest: widest.1 }
    }

    fn written(&self, knots: &BTreeSet<u64>, unit: Unit) -> String {
        let pair = |&share: &u64| {
            let mut key = "p".to_owned();
            push_ratio(&mut key, share, self.whole / 100);
            let quote = if key.contains('.') { "\"" } else { "" };
            format!("{quote}{key}{quote} = {}", unit.write(self.at(share)))
        };
        format!("{{ quantiles = {{ {} }} }}", knots.iter().map(pair).collect::<Vec<_>>().join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::super::sample::distance;
    use super::*;

    /// Seconds at each share between 0 and 1.
    const SHAPES: [fn(f64) -> f64; 7] = [
        |share| -100.0 * libm::log(1.0 - share),
        // Pareto's, in which a hundredth of the values hold over half of the sum.
        |share| libm::pow(1.0 - share, -1.0 / 1.1),
        |share| 30.0 * libm::pow(share / (1.0 - share), 0.8),
        |share| if share < 0.9 { 0.0 } else { -3_000.0 * libm::log(10.0 * (1.0 - share)) },
        |share| if share < 0.97 { 1.0 + 80.0 * share } else { 86_400.0 * share },
        |share| if share < 0.999_99 { 1.0 + share } else { 1e7 },
        |share| 150.0 * share,
    ];

    #[test]
    fn quantiles_keep_mean_and_tail_whatever_the_shape_and_however_it_was_rounded() {
        for (index, shape) in SHAPES.iter().enumerate() {
            for (count, step) in
                [101, 3_000, 120_000].into_iter().flat_map(|n| [(n, 1e-6), (n, 1.0), (n, 60.0)])
            {
                let value =
                    |at| (shape((f64::from(at) + 0.5) / f64::from(count)) / step).round() * step;
                let sample = Sample::new((0..count).map(|at| (1e9 * value(at)) as u64));
                let curve = Curve::new(&sample);
                let point = |share| (share as f64 / curve.whole as f64, curve.at(share));
                let fitted =
                    Distribution::Quantiles(curve.knots().into_iter().map(point).collect());
                let (drawn, case) =
                    (Sample::of(&fitted, 20_000), format!("{index}: {count} in steps of {step}"));
                let [theirs, ours] = [&sample, &drawn].map(|it| it.mean().unwrap());
                assert!((ours - theirs).abs() <= 0.015 * theirs, "{case}: {ours} for {theirs}");
                assert!(distance(&drawn, &sample) < 0.02, "{case}");
                for thousandths in [500, 990, 999] {
                    let [ours, theirs] =
                        [fitted.quantile(thousandths as f64 / 1e3), sample.at(thousandths, 1_000)];
                    assert!(ours.abs_diff(theirs) <= theirs / 1_000, "{case}: at {thousandths}");
                }
            }
        }
    }

    #[test]
    fn a_few_sizes_keep_their_shares_with_nothing_between_them() {
        let sample = Sample::new((0..1_000).map(|at| if at < 750 { 1 } else { 8 }));
        let expected = "{ quantiles = { p0 = 1, p75 = 1, \"p75.001\" = 8, p100 = 8 } }";
        assert_eq!(shape(&sample, Unit::Count).unwrap(), expected);
    }
}
