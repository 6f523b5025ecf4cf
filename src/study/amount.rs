//! A scenario's value as a number and a unit, so that a study can step it and write it back.

use crate::scenario::quantity;

#[derive(Clone, Debug, PartialEq)]
pub struct Amount {
    pub number: f64,
    /// The unit as it was written. It is empty for a plain number.
    pub unit: String,
    /// The size of one unit in seconds, in bytes, per second or as a share.
    pub size: f64,
    pub dimension: Dimension,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dimension {
    Plain,
    Time,
    Size,
    Rate,
    Bandwidth,
}

impl Amount {
    /// Reads a value of the key at `path`, which settles whether `500m` is CPU or minutes.
    pub fn parse(path: &[impl AsRef<str>], text: &str) -> Option<Self> {
        let text = text.trim().trim_matches(['"', '\'']);
        let digits = text.find(|c: char| !(c.is_ascii_digit() || "._eE+-".contains(c)));
        let (number, unit) = text.split_at(digits.unwrap_or(text.len()));
        let (number, unit) = (quantity::number(number).ok()?, unit.trim());
        let amount = |number, unit: &str, size, dimension| Self {
            number,
            unit: unit.into(),
            size,
            dimension,
        };
        let (one, reserves_cpu) =
            (format!("1{unit}"), path.get(2).is_some_and(|key| key.as_ref() == "cpu"));
        let (size, dimension) = match unit {
            "" => (1.0, Dimension::Plain),
            "%" => (0.01, Dimension::Plain),
            "m" | "M" if reserves_cpu => (0.001, Dimension::Plain),
            _ if unit.contains(|c: char| c.is_ascii_digit()) => {
                return Some(amount(
                    quantity::span(text).ok()?.seconds(),
                    "s",
                    1.0,
                    Dimension::Time,
                ));
            }
            _ => (quantity::span(&one).map(|span| (span.seconds(), Dimension::Time)))
                .or_else(|_| quantity::bytes(&one).map(|bytes| (bytes.0 as f64, Dimension::Size)))
                .or_else(|_| quantity::rate(&one).map(|rate| (rate, Dimension::Rate)))
                .or_else(|_| quantity::bandwidth(&one).map(|rate| (rate, Dimension::Bandwidth)))
                .ok()?,
        };
        Some(amount(number, unit, size, dimension))
    }

    /// Returns another amount of the same unit, rounded to twelve digits to drop rounding error.
    pub fn with(&self, number: f64) -> Self {
        Self { number: tidy(number), ..self.clone() }
    }

    /// Returns the amount in seconds, in bytes, per second or as a plain number.
    pub fn value(&self) -> f64 {
        match self.dimension {
            Dimension::Size => (self.number * self.size).round(),
            _ => tidy(self.number * self.size),
        }
    }

    /// Converts `other` to this amount's unit, if both measure the same thing. A bare 0 fits any unit.
    pub fn convert(&self, other: &Self) -> Option<f64> {
        let suits = other.dimension == self.dimension || other.is_bare_zero();
        suits.then(|| tidy(other.number * other.size / self.size))
    }

    pub fn is_bare_zero(&self) -> bool {
        self.number == 0.0 && self.unit.is_empty()
    }
}

impl std::fmt::Display for Amount {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}", self.number, self.unit)
    }
}

fn tidy(number: f64) -> f64 {
    if number.fract() == 0.0 { number } else { format!("{number:.11e}").parse().unwrap_or(number) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_amount_keeps_its_unit_and_knows_its_value() {
        let value =
            |key: &str, text| Amount::parse(&["workloads", "w", key], text).map(|a| a.value());
        assert_eq!(value("memory", "1.5 GiB"), Some(1_610_612_736.0));
        assert_eq!(value("think", "500m"), Some(30_000.0));
        assert_eq!(value("cpu", "500m"), Some(0.5));
        assert_eq!(value("ttl", "1h30m"), Some(5_400.0));
        assert_eq!(value("rate", "90/min"), Some(1.5));
        assert_eq!(value("policy", "best-fit"), None);
        assert_eq!(Amount::parse(&["think"], "0.1s").unwrap().with(0.1 * 3.0).to_string(), "0.3s");
    }
}
