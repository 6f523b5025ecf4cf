//! The natural logarithm by table, in plain arithmetic that every platform rounds alike.
//!
//! Nearly every event draws an exponential delay, and `libm::log` would be a tenth of a run's time.

use std::f64::consts::LN_2;

const BITS: u32 = 7;
/// For each slice of the interval from 1 to 2, the inverse and the logarithm of its middle.
static TABLE: [(f64, f64); 1 << BITS] = {
    let mut table = [(0.0, 0.0); 1 << BITS];
    let mut slice = 0;
    while slice < table.len() {
        let middle = 1.0 + (slice as f64 + 0.5) / table.len() as f64;
        // ln x = 2 (z + z³/3 + z⁵/5 + ...), where z = (x - 1) / (x + 1) is at most 1/3.
        let (z, mut sum, mut odd) = ((middle - 1.0) / (middle + 1.0), 0.0, 41.0);
        while odd > 0.0 {
            (sum, odd) = (sum * z * z + 1.0 / odd, odd - 2.0);
        }
        table[slice] = (1.0 / middle, 2.0 * z * sum);
        slice += 1;
    }
    table
};

/// Returns the logarithm of a normal float above 0, with an error under 10^-15 before rounding.
#[inline(always)]
pub fn ln(x: f64) -> f64 {
    let (exponent, fraction) = ((x.to_bits() >> 52) as i32 - 1023, x.to_bits() & ((1 << 52) - 1));
    let (inverse, logarithm) = TABLE[(fraction >> (52 - BITS)) as usize];
    let r = f64::from_bits(1f64.to_bits() | fraction) * inverse - 1.0;
    let square = r * r;
    let ln_1p = r + square * ((r * (1.0 / 3.0) - 0.5) + square * (r * 0.2 - 0.25));
    f64::from(exponent) * LN_2 + logarithm + ln_1p
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Stream;

    #[test]
    fn it_agrees_with_libm() {
        let shares = (0..100_000).map(|n| Stream::default().child(n).share());
        for x in shares.chain([f64::EPSILON / 2.0, 0.5, 1.0 - f64::EPSILON, 1.0, 1e18]) {
            let exact = libm::log(x);
            assert!((ln(x) - exact).abs() <= 1e-15 + exact.abs() * 2.0 * f64::EPSILON, "{x}");
        }
    }
}
