//! Numbers with units, as people write them. An error completes a sentence that begins with the key.

use sandtable_model::units::{Bytes, Cores, Span};

use crate::decimal::Decimal;

const SECOND: u64 = Span::SECOND.0;
const TIME_UNITS: [(&[&str], u64); 7] = [
    (&["ns"], 1),
    (&["us", "µs", "μs"], 1_000),
    (&["ms"], 1_000_000),
    (&["s", "sec", "secs", "second", "seconds"], SECOND),
    (&["m", "min", "mins", "minute", "minutes"], 60 * SECOND),
    (&["h", "hr", "hrs", "hour", "hours"], 3_600 * SECOND),
    (&["d", "day", "days"], 86_400 * SECOND),
];
const SIZE_UNITS: [(&[&str], u64); 11] = [
    (&["b"], 1),
    (&["kb"], 1_000),
    (&["mb"], 1_000_000),
    (&["gb"], 1_000_000_000),
    (&["tb"], 1_000_000_000_000),
    (&["pb"], 1_000_000_000_000_000),
    (&["kib", "ki"], 1 << 10),
    (&["mib", "mi"], 1 << 20),
    (&["gib", "gi"], 1 << 30),
    (&["tib", "ti"], 1 << 40),
    (&["pib", "pi"], 1 << 50),
];
const TIME_LIST: &str = "ns, us, ms, s, min, h or d";
const SIZE_LIST: &str = "B, KB, MB, GB, TB, KiB, MiB, GiB or TiB";

/// A length of time, such as `250ms` or `1h30m`.
pub fn span(text: &str) -> Result<Span, String> {
    let terms = terms(text, "a time, such as \"30s\"")?;
    let (mut total, mut last_unit) = (0, u64::MAX);
    for (number, name) in &terms {
        if name.is_empty() && number.is_zero() && terms.len() == 1 {
            break;
        }
        let unit = unit(name, &TIME_UNITS, TIME_LIST)?;
        if unit >= std::mem::replace(&mut last_unit, unit) {
            return Err("must give its larger units first, as in \"1h30m\"".into());
        }
        total = scaled(*number, unit, Span::LIMIT.0 - total, "100 years")? + total;
    }
    Ok(Span(total))
}

/// CPU work, which is a time, except that `500m` could be half a core.
pub fn work(text: &str) -> Result<Span, String> {
    match &terms(text, "a time, such as \"200ms\"")?[..] {
        [(_, unit)] if unit == "m" => {
            Err("is CPU work, so `m` is unclear: write `ms` or `min`".into())
        }
        _ => span(text),
    }
}

pub fn bytes(text: &str) -> Result<Bytes, String> {
    match one_term(text, "a size, such as \"2GiB\"")? {
        (number, name) if name.is_empty() && number.is_zero() => Ok(Bytes::ZERO),
        (number, name) => {
            scaled(number, unit(&name, &SIZE_UNITS, SIZE_LIST)?, 1 << 60, "1024 PiB").map(Bytes)
        }
    }
}

/// A reservation: a number of cores, or of thousandths as in `500m`.
pub fn cores(text: &str) -> Result<Cores, String> {
    let expected = "a number of cores, such as 2, 0.5 or \"500m\"";
    let (number, unit) = match one_term(text, expected)? {
        (number, unit) if unit.is_empty() => (number, Cores::ONE.0),
        (number, unit) if unit == "m" => (number, Cores::ONE.0 / 1000),
        _ => return Err(format!("must be {expected}")),
    };
    match scaled(number, unit, 1_000_000_000 * Cores::ONE.0, "a billion cores")? {
        0 if !number.is_zero() => {
            Err("is less than the smallest reservation, a millionth of a core".into())
        }
        cores => Ok(Cores(cores)),
    }
}

/// A rate such as `50/s` or `3/h`, as a number per second.
pub fn rate(text: &str) -> Result<f64, String> {
    let Some((count, per)) = text.split_once('/') else {
        number(text).map_err(|_| "must be a rate, such as \"50/s\"")?;
        return Err("needs a unit: /s, /min, /h or /d".into());
    };
    let per = unit(&per.trim().to_lowercase(), &TIME_UNITS, "/s, /min, /h or /d")?;
    Ok(number(count)? / Span(per).seconds())
}

/// Bytes a second, from `25GB/s` or `200Gbit/s`.
pub fn bandwidth(text: &str) -> Result<f64, String> {
    const EXPECTED: &str = "must be a bandwidth, such as \"3GB/s\" or \"25Gbit/s\"";
    let (text, lower) = (text.trim(), text.trim().to_ascii_lowercase());
    let (amount, per, is_bits) = match (lower.strip_suffix("bps"), lower.split_once('/')) {
        // `GBps` is how some write gigabytes.
        (Some(amount), _) => (format!("{amount}b"), SECOND, !text.ends_with("Bps")),
        (_, Some((amount, per))) => {
            let (amount, per) =
                (amount.trim_end(), unit(per.trim(), &TIME_UNITS, "/s, /min, /h or /d")?);
            let written = &text[..amount.len()];
            if let Some(number) = written.strip_suffix('b')
                && number.ends_with(['K', 'M', 'G', 'T', 'P'])
            {
                return Err(format!("could be bits or bytes: write {number}bit/s or {number}B/s"));
            }
            let in_bits = amount.strip_suffix("it").or(amount.strip_suffix("its"));
            (in_bits.unwrap_or(amount).to_owned(), per, in_bits.is_some())
        }
        _ => return Err(EXPECTED.into()),
    };
    match bytes(&amount)?.0 as f64 / if is_bits { 8.0 } else { 1.0 } / Span(per).seconds() {
        0.0 => Err("must be more than 0; leave it out for no limit".into()),
        rate => Ok(rate),
    }
}

/// A share, as `0.1%` or as a plain number up to 1.
pub fn share(text: &str) -> Result<f64, String> {
    let share = tolerance(text)?;
    if share <= 1.0 { Ok(share) } else { Err("must be a share of at most \"100%\"".into()) }
}

/// As [`share`], but a percentage may be above 100.
pub fn tolerance(text: &str) -> Result<f64, String> {
    match text.trim().strip_suffix('%') {
        // Moving the point, unlike dividing, gives the float nearest to what was written.
        Some(percent) => number(&format!("{}e-2", percent.trim()))
            .or_else(|_| number(percent).map(|n| n / 100.0)),
        None if number(text)? > 1.0 => Err("needs a `%`, or else must be at most 1".into()),
        None => number(text),
    }
}

/// How many times as fast.
pub fn factor(text: &str) -> Result<f64, String> {
    let factor = number(text.trim().trim_end_matches(['x', '×']))?;
    let is_sane = (1e-6..=1e9).contains(&factor);
    is_sane.then_some(factor).ok_or_else(|| "must be between a millionth and a billion".into())
}

/// A finite number that is not negative.
pub fn number(text: &str) -> Result<f64, String> {
    let text = text.trim().replace('_', "");
    match Decimal::parse(&text).zip(text.parse::<f64>().ok().filter(|number| number.is_finite())) {
        Some((number, _)) if number.is_negative() => Err("cannot be negative".into()),
        Some((_, number)) => Ok(number.abs()),
        None => Err("must be a finite number".into()),
    }
}

/// A whole number, which may be written as `1e6`.
pub fn whole(text: &str) -> Result<u64, String> {
    const PLACES: u64 = 1_000_000_000_000;
    let wrong = || "must be a whole number".to_owned();
    let number = Decimal::parse(&text.trim().replace('_', "")).ok_or_else(wrong)?;
    match number.times(PLACES) {
        _ if number.is_negative() => Err("cannot be negative".into()),
        Some(scaled) if scaled % i128::from(PLACES) != 0 => Err(wrong()),
        _ => scaled(number, 1, u64::MAX, "2^64"),
    }
}

fn scaled(number: Decimal, unit: u64, most: u64, limit: &str) -> Result<u64, String> {
    let value = number.times(unit).and_then(|value| u64::try_from(value).ok());
    value.filter(|value| *value <= most).ok_or_else(|| format!("is over the limit of {limit}"))
}

fn unit(name: &str, units: &[(&[&str], u64)], list: &str) -> Result<u64, String> {
    match units.iter().find(|(names, _)| names.contains(&name)) {
        Some((_, unit)) => Ok(*unit),
        None if name.is_empty() => Err(format!("needs a unit: {list}")),
        None => Err(format!("has the unknown unit `{name}`: use {list}")),
    }
}

fn one_term(text: &str, expected: &str) -> Result<(Decimal, String), String> {
    let [term] = terms(text, expected)?.try_into().map_err(|_| format!("must be {expected}"))?;
    Ok(term)
}

/// One or more numbers that are not negative, each with the lower-case word after it.
fn terms(text: &str, expected: &str) -> Result<Vec<(Decimal, String)>, String> {
    let text = text.to_lowercase().replace('_', "");
    let (mut rest, mut terms) = (text.trim(), Vec::new());
    while terms.is_empty() || !rest.is_empty() {
        // No unit begins with `e`, so that is always an exponent.
        let end =
            rest.find(|c: char| !(c.is_ascii_digit() || ".e+-".contains(c))).unwrap_or(rest.len());
        let number = Decimal::parse(&rest[..end]).ok_or_else(|| format!("must be {expected}"))?;
        if number.is_negative() {
            return Err("cannot be negative".into());
        }
        rest = rest[end..].trim_start();
        if rest.starts_with(',') {
            return Err("must be written without a comma, as in 1.5 or 1500".into());
        }
        let end = rest.find(|c: char| !c.is_alphabetic()).unwrap_or(rest.len());
        terms.push((number, rest[..end].to_owned()));
        rest = rest[end..].trim_start();
    }
    Ok(terms)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_add_their_terms_whatever_the_case_and_spacing() {
        for text in ["1h30m", "1 H 30 Min", "90m", "1.5h", "5.4e3s", "5_400 seconds"] {
            assert_eq!(span(text), Ok(Span(5_400 * SECOND)), "{text}");
        }
        assert_eq!(span("0"), Ok(Span::ZERO));
        assert_eq!(span("36525d"), Ok(Span::LIMIT));
    }

    #[test]
    fn a_time_that_could_be_misread_is_refused() {
        let refusals = [
            ("30", "needs a unit"),
            ("1h30", "needs a unit"),
            ("1,5s", "comma"),
            ("1 500ms", "needs a unit"),
            ("30m1h", "larger units first"),
            ("1h-30m", "negative"),
            ("36525d1ns", "100 years"),
            ("1e999s", "100 years"),
            ("3 weeks", "unknown unit"),
            ("", "must be a time"),
        ];
        for (text, why) in refusals {
            assert!(span(text).unwrap_err().contains(why), "{text}: {:?}", span(text));
        }
    }

    #[test]
    fn m_is_a_thousandth_of_a_core_and_never_cpu_work() {
        assert_eq!(cores("500m"), cores("0.5"));
        assert_eq!(cores("0.1"), Ok(Cores(100_000)));
        assert!(work("500m").is_err());
        assert_eq!(work("2min"), Ok(Span(120 * SECOND)));
    }

    #[test]
    fn sizes_tell_powers_of_1000_from_powers_of_1024() {
        assert_eq!(bytes("1.5 gib"), Ok(Bytes(3 << 29)));
        assert_eq!(bytes("512Mi"), Ok(Bytes(1 << 29)));
        assert_eq!(bytes("1.5GB"), Ok(Bytes(1_500_000_000)));
        assert!(bytes("512M").is_err() && bytes("512").is_err());
    }

    #[test]
    fn a_bandwidth_tells_bits_from_bytes_or_is_refused() {
        for text in ["25GB/s", "25 gb/s", "200Gbit/s", "200 Gbps", "25GBps", "1.5TB/min"] {
            assert_eq!(bandwidth(text), Ok(25e9), "{text}");
        }
        assert!(
            ["25Gb/s", "25Mb / s", "25GB", "25/s", "0B/s", "é/s"]
                .iter()
                .all(|text| bandwidth(text).is_err())
        );
    }

    #[test]
    fn rates_shares_and_counts_follow_arithmetic() {
        assert_eq!(rate("90 / min"), Ok(1.5));
        assert_eq!(share("0.7 %"), Ok(0.007));
        assert_eq!(whole("1e6"), Ok(1_000_000));
        assert_eq!(whole("18446744073709551615"), Ok(u64::MAX));
        assert!(rate("50").is_err() && share("5").is_err() && whole("2.5").is_err());
    }
}
