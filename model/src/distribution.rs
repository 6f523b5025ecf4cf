//! The distributions that a scenario may give in place of a number.
//!
//! Each turns one uniform share into a value through its quantile function, so a larger parameter
//! never gives a sandbox a smaller value. None uses the platform's `ln` or `exp`, which differ.

use crate::exponential::{ERROR, REACH, exp};
use crate::logarithm::ln;
use crate::random::Stream;
use crate::units::{Bytes, Cores, Span};

// A tag of its own is quicker to read than one that is hidden in a field.
#[derive(Clone, Debug, PartialEq)]
#[repr(u8)]
pub enum Distribution<T> {
    Fixed(T),
    Exponential {
        mean: T,
    },
    Uniform {
        low: T,
        high: T,
    },
    LogNormal {
        median: T,
        sigma: f64,
    },
    /// At least one pair of a share of the population and its value. Both rise.
    Quantiles(Vec<(f64, T)>),
    /// At least one value, in rising order.
    Samples(Vec<T>),
    /// A count, drawn in finer units so that its parameters may be fractions, and then rounded.
    Rounded {
        fine: Box<Self>,
        per_unit: u64,
    },
}

/// Something that is drawn as a whole number of its smallest unit.
pub trait Amount: Copy + Ord + Default {
    fn raw(self) -> u64;
    fn from_raw(raw: u64) -> Self;
}

/// The 99th percentile of the standard normal distribution.
const Z_99: f64 = 2.326_347_874_040_841;

impl<T: Amount> Distribution<T> {
    /// The log-normal distribution with these percentiles, where `0 < p50 <= p99`.
    pub fn log_normal(p50: T, p99: T) -> Self {
        let sigma = libm::log(p99.raw() as f64 / p50.raw() as f64) / Z_99;
        Self::LogNormal { median: p50, sigma }
    }

    /// Draws a value. `stream` is lazy because most amounts are fixed and need no stream.
    #[inline(always)]
    pub fn draw(&self, stream: impl FnOnce() -> Stream) -> T {
        match self {
            Self::Fixed(value) => *value,
            Self::Exponential { mean } => exponential(*mean, stream().share()),
            Self::LogNormal { median, sigma } => log_normal(*median, *sigma, stream().share()),
            _ => self.quantile(stream().share()),
        }
    }

    /// The value below which `share` of the draws lie, for a share between 0 and 1.
    pub fn quantile(&self, share: f64) -> T {
        let float = |value: &T| value.raw() as f64;
        let nearest = nearest::<T>;
        match self {
            Self::Fixed(value) => *value,
            Self::Exponential { mean } => exponential(*mean, share),
            Self::Uniform { low, high } => {
                let above = nearest((high.raw() - low.raw()) as f64 * share);
                T::from_raw(low.raw().saturating_add(above.raw())).min(*high)
            }
            Self::LogNormal { median, sigma } => log_normal(*median, *sigma, share),
            Self::Quantiles(points) => match points.partition_point(|(at, _)| *at <= share) {
                0 => points[0].1,
                above if above == points.len() => points[above - 1].1,
                above => {
                    let ((from, low), (to, high)) = (&points[above - 1], &points[above]);
                    let along = (share - from) / (to - from);
                    match low.raw() {
                        0 => nearest(float(high) * along),
                        _ => grown(*low, along * libm::log(float(high) / float(low))),
                    }
                }
            },
            Self::Rounded { fine, per_unit } => {
                T::from_raw(fine.quantile(share).raw().saturating_add(per_unit / 2) / per_unit)
            }
            Self::Samples(values) => {
                values[((share * values.len() as f64) as usize).min(values.len() - 1)]
            }
        }
    }

    /// A value that fewer than one draw in 10^15 exceeds.
    pub fn largest(&self) -> T {
        self.quantile(1.0 - f64::EPSILON)
    }

    /// A value that fewer than one draw in 10^15 falls short of.
    pub fn smallest(&self) -> T {
        self.quantile(f64::EPSILON)
    }

    pub fn is_zero(&self) -> bool {
        self.largest().raw() == 0
    }
}

impl<T: Default> Default for Distribution<T> {
    fn default() -> Self {
        Self::Fixed(T::default())
    }
}

impl Amount for u64 {
    fn raw(self) -> u64 {
        self
    }
    fn from_raw(raw: u64) -> Self {
        raw
    }
}

macro_rules! amounts {
    ($($unit:ident),*) => {$(
        impl Amount for $unit {
            fn raw(self) -> u64 {
                self.0
            }
            fn from_raw(raw: u64) -> Self {
                Self(raw)
            }
        }
    )*};
}
amounts!(Span, Bytes, Cores);

#[inline(always)]
fn nearest<T: Amount>(value: f64) -> T {
    // A signed conversion is the quicker, and only the bits of a positive number are so low.
    let up = value + 0.5;
    T::from_raw(if up.to_bits() < 1e18f64.to_bits() { up as i64 as u64 } else { beyond(up) })
}

#[cold]
#[inline(never)]
fn beyond(value: f64) -> u64 {
    value as u64
}

#[inline(always)]
fn exponential<T: Amount>(mean: T, share: f64) -> T {
    nearest(-(mean.raw() as f64) * ln(1.0 - share))
}

#[inline(never)]
fn log_normal<T: Amount>(median: T, sigma: f64, share: f64) -> T {
    grown(median, sigma * normal_quantile(share))
}

/// Multiplies an amount by `e` to this power. Where the table's error could change how the result
/// is rounded, `libm` settles it, so that a draw does not depend on the table.
#[inline(always)]
fn grown<T: Amount>(amount: T, power: f64) -> T {
    let (amount, nearest) = (amount.raw() as f64, nearest::<T>);
    let value = amount * exp(power);
    match [1.0 - ERROR, 1.0 + ERROR].map(|bound| nearest(value * bound)) {
        [low, high] if low == high && power.abs() <= REACH => low,
        _ => nearest(amount * libm::exp(power)),
    }
}

/// The standard normal quantile function, by Acklam's rational approximation (error under 1e-8).
#[inline(always)]
fn normal_quantile(share: f64) -> f64 {
    const MIDDLE: [[f64; 6]; 2] = [
        [
            -39.69683028665376,
            220.9460984245205,
            -275.9285104469687,
            138.357751867269,
            -30.66479806614716,
            2.506628277459239,
        ],
        [
            -54.47609879822406,
            161.5858368580409,
            -155.6989798598866,
            66.80131188771972,
            -13.28068155288572,
            1.0,
        ],
    ];
    const TAIL: [[f64; 6]; 2] = [
        [
            -0.007784894002430293,
            -0.3223964580411365,
            -2.400758277161838,
            -2.549732539343734,
            4.374664141464968,
            2.938163982698783,
        ],
        [0.0, 0.007784695709041462, 0.3224671290700398, 2.445134137142996, 3.754408661907416, 1.0],
    ];
    let ratio = |polynomials: [[f64; 6]; 2], x: f64| {
        let [above, below] =
            polynomials.map(|[first, rest @ ..]| rest.iter().fold(first, |sum, c| sum * x + c));
        above / below
    };
    let (centred, tail) = (share - 0.5, share.min(1.0 - share));
    if tail >= 0.02425 {
        centred * ratio(MIDDLE, centred * centred)
    } else {
        ratio(TAIL, libm::sqrt(-2.0 * libm::log(tail))).copysign(centred)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_normal_quantile_inverts_the_error_function() {
        for share in [1e-12, 1e-4, 0.02, 0.03, 0.3, 0.5, 0.9, 0.99, 0.999_999] {
            let back = 0.5 * libm::erfc(-normal_quantile(share) / std::f64::consts::SQRT_2);
            assert!((back / share - 1.0).abs() < 1e-6, "{share} came back as {back}");
        }
    }

    #[test]
    fn a_log_normal_passes_through_its_two_percentiles() {
        let shape = Distribution::log_normal(200u64, 20_000);
        assert_eq!((shape.quantile(0.5), shape.quantile(0.99)), (200, 20_000));
    }

    #[test]
    fn a_grown_amount_is_rounded_as_libm_would_have_it() {
        for n in 0..200_000 {
            let draw = |what| Stream::default().child(n).child(what);
            let (amount, power) = (1u64 << draw(0).below(50), 30.0 * draw(1).share() - 15.0);
            assert_eq!(grown(amount, power), nearest(amount as f64 * libm::exp(power)));
        }
    }

    #[test]
    fn quantiles_join_geometrically_but_linearly_from_zero_and_are_flat_outside() {
        let shape = Distribution::Quantiles(vec![(0.2, 0u64), (0.4, 100), (0.8, 10_000)]);
        let values = [0.1, 0.3, 0.4, 0.6, 0.9].map(|share| shape.quantile(share));
        assert_eq!(values, [0, 50, 100, 1_000, 10_000]);
    }

    #[test]
    fn an_exponential_has_its_median_at_ln_2_of_its_mean() {
        assert_eq!(Distribution::Exponential { mean: 1_000_000u64 }.quantile(0.5), 693_147);
    }

    #[test]
    fn drawn_counts_round_to_the_nearest() {
        let fine = Box::new(Distribution::Uniform { low: 1_000u64, high: 3_000 });
        let shape = Distribution::Rounded { fine, per_unit: 1_000 };
        assert_eq!([0.24, 0.26, 0.74, 0.76].map(|share| shape.quantile(share)), [1, 2, 2, 3]);
    }
}
