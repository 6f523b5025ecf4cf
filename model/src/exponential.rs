//! The exponential function by table, with no division and no branch that depends on its argument.
//!
//! Every log-normal draw needs it, and `libm::exp` would be a tenth of such a run's time.

use std::f64::consts::LN_2;

/// No result is further than this share from the true value.
pub const ERROR: f64 = 1e-13;
/// The largest argument, of either sign, that it is so exact for.
pub const REACH: f64 = 200.0;

const BITS: u32 = 7;
const STEP: f64 = LN_2 / (1 << BITS) as f64;
/// The powers of two from 1 to 2, in even steps of their logarithm.
static TABLE: [f64; 1 << BITS] = {
    let mut table = [0.0; 1 << BITS];
    let mut step = 0;
    while step < table.len() {
        // e^x = 1 + x (1 + x/2 (1 + x/3 ...)).
        let (mut sum, mut term) = (1.0, 24.0);
        while term > 0.0 {
            (sum, term) = (1.0 + sum * (step as f64 * STEP) / term, term - 1.0);
        }
        table[step] = sum;
        step += 1;
    }
    table
};

#[inline(always)]
pub fn exp(x: f64) -> f64 {
    // Adding this leaves the nearest whole number in a float's lowest bits.
    const ROUNDER: f64 = (3u64 << 51) as f64;
    let steps = x * (1.0 / STEP) + ROUNDER;
    let (whole, r) = (steps.to_bits(), x - (steps - ROUNDER) * STEP);
    let power = TABLE[whole as usize % TABLE.len()].to_bits().wrapping_add(whole >> BITS << 52);
    let square = r * r;
    f64::from_bits(power) * ((1.0 + r) + square * ((0.5 + r * (1.0 / 6.0)) + square * (1.0 / 24.0)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Stream;

    #[test]
    fn it_agrees_with_libm() {
        let all = (0..200_000).map(|n| REACH * (2.0 * Stream::default().child(n).share() - 1.0));
        for x in all.flat_map(|x| [x, x / REACH]).chain([-REACH, 0.0, REACH]) {
            assert!((exp(x) / libm::exp(x) - 1.0).abs() <= ERROR / 2.0, "{x}");
        }
    }
}
