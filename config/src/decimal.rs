//! Decimal numbers read and written exactly, since a float cannot hold a Unix time in nanoseconds.

/// `digits × 10^exponent`, as it was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decimal {
    digits: i128,
    exponent: i32,
}

/// Digits beyond these are dropped, which leaves room to scale by any unit.
const MOST_DIGITS: u128 = 10u128.pow(21);
const POWERS: [u64; 19] = {
    let (mut powers, mut at) = ([1; 19], 1);
    while at < powers.len() {
        powers[at] = 10 * powers[at - 1];
        at += 1;
    }
    powers
};

impl Decimal {
    /// Reads forms such as `12`, `-0.5`, `.5` and `1.5e-3`.
    #[inline]
    pub fn parse(text: &str) -> Option<Self> {
        let (is_negative, rest) = match text.as_bytes() {
            [sign @ (b'-' | b'+'), rest @ ..] => (*sign == b'-', rest),
            rest => (false, rest),
        };
        let (mut digits, mut exponent) = (0, 0);
        let (whole, dropped) = take_digits(rest, &mut digits);
        exponent += dropped as i32;
        let (mut count, mut rest) = (whole, &rest[whole..]);
        if let [b'.', fraction @ ..] = rest {
            let (places, dropped) = take_digits(fraction, &mut digits);
            exponent -= (places - dropped) as i32;
            (count, rest) = (count + places, &fraction[places..]);
        }
        match rest {
            _ if count == 0 => return None,
            [] => {}
            [b'e' | b'E', power @ ..] => {
                exponent += i32::from(text[text.len() - power.len()..].parse::<i16>().ok()?);
            }
            _ => return None,
        }
        Some(Self {
            digits: if is_negative { -(digits as i128) } else { digits as i128 },
            exponent,
        })
    }

    /// Whether it was written with digits after the point.
    pub fn has_places(self) -> bool {
        self.exponent < 0
    }

    pub fn is_negative(self) -> bool {
        self.digits < 0
    }

    pub fn is_zero(self) -> bool {
        self.digits == 0
    }

    /// Multiplies by `unit` and rounds to the nearest whole number. Returns `None` on overflow.
    #[inline]
    pub fn times(self, unit: u64) -> Option<i128> {
        // Most products fit in 64 bits, in which dividing takes a tenth of the time.
        let narrow = || {
            let power = *POWERS.get(usize::try_from(-self.exponent).ok()?)?;
            let digits = u64::try_from(self.digits).ok()?;
            match unit % power {
                0 => digits.checked_mul(unit / power),
                _ => Some(digits.checked_mul(unit)?.checked_add(power / 2)? / power),
            }
        };
        narrow().map(i128::from).or_else(|| self.wide_times(unit))
    }

    fn wide_times(self, unit: u64) -> Option<i128> {
        let product = self.digits.checked_mul(unit.into())?;
        let power = 10i128.checked_pow(self.exponent.unsigned_abs());
        match power {
            _ if product == 0 => Some(0),
            _ if self.exponent >= 0 => product.checked_mul(power?),
            Some(power) => Some(product.checked_add(product.signum() * (power / 2))? / power),
            None => Some(0),
        }
    }
}

/// Appends the digits with which `text` begins to `digits`. Returns how many there were, and how many
/// of them had to be dropped.
#[inline]
fn take_digits(text: &[u8], digits: &mut u128) -> (usize, usize) {
    // Nearly every number fits in 64 bits, in which this takes half the time.
    let (mut narrow, mut count, mut dropped) = (u64::try_from(*digits).unwrap_or(u64::MAX), 0, 0);
    while let Some(digit @ ..10) = text.get(count).map(|byte| byte.wrapping_sub(b'0'))
        && narrow < POWERS[18]
    {
        (narrow, count) = (narrow * 10 + u64::from(digit), count + 1);
    }
    *digits = if count > 0 { narrow.into() } else { *digits };
    while let Some(digit @ ..10) = text.get(count).map(|byte| byte.wrapping_sub(b'0')) {
        match *digits < MOST_DIGITS {
            true => *digits = *digits * 10 + u128::from(digit),
            false => dropped += 1,
        }
        count += 1;
    }
    (count, dropped)
}

/// Appends `value / unit` with just enough places for [`Decimal::times`] to give `value` back.
pub fn push_ratio(out: &mut String, value: u64, unit: u64) {
    let mut buffer = itoa::Buffer::new();
    out.push_str(buffer.format(value / unit));
    let rest = value % unit;
    if rest != 0 {
        let places = (unit - 1).ilog10() + 1;
        let scale = 10u128.pow(places);
        let fraction = (u128::from(rest) * scale + u128::from(unit / 2)) / u128::from(unit);
        // Adding `scale` keeps the leading zeros.
        out.push('.');
        out.push_str(buffer.format((scale + fraction) as u64)[1..].trim_end_matches('0'));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nanoseconds(text: &str) -> Option<i128> {
        Decimal::parse(text)?.times(1_000_000_000)
    }

    #[test]
    fn a_unix_time_keeps_its_last_nanosecond() {
        assert_eq!(nanoseconds("1774745995.000000001"), Some(1_774_745_995_000_000_001));
    }

    #[test]
    fn exponents_signs_and_rounding_follow_arithmetic() {
        assert_eq!(nanoseconds("1.5e-3"), Some(1_500_000));
        assert_eq!(nanoseconds("-.5"), Some(-500_000_000));
        assert_eq!(nanoseconds("0.07949090003967285"), Some(79_490_900));
        assert_eq!(nanoseconds("0.0000000005"), Some(1));
        assert_eq!(nanoseconds("1e-300"), Some(0));
        assert_eq!(nanoseconds("1e300"), None);
    }

    #[test]
    fn what_is_not_a_number_is_refused() {
        for text in ["", ".", "-", "1.2.3", "1e", "nan", "inf", "1 000", "0x10", "--1", "١"] {
            assert_eq!(Decimal::parse(text), None, "{text}");
        }
    }

    #[test]
    fn a_written_ratio_reads_back_exactly() {
        for unit in [1, 1_000_000, 1 << 20, 1_000_000_000] {
            for value in [0, 1, 5, unit - 1, unit, 3 * unit + 7, u64::MAX] {
                let mut text = String::new();
                push_ratio(&mut text, value, unit);
                assert_eq!(
                    Decimal::parse(&text).unwrap().times(unit),
                    Some(value.into()),
                    "{text}"
                );
            }
        }
    }
}
