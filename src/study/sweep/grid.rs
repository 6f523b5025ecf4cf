//! The combinations that `--vary` asks for.

use crate::error::Error;
use crate::scenario::keys::{self, Path};
use crate::scenario::{Layers, Scenario, dotted};
use crate::study::Amount;

/// One key, and its values as they would follow `--set`.
pub struct Axis {
    pub key: String,
    pub path: Path,
    pub values: Vec<String>,
}

/// The first axis changes slowest.
pub struct Grid {
    pub axes: Vec<Axis>,
    pub seeds: usize,
    layers: Layers,
}

const MOST_RUNS: usize = 1_000_000;

impl Grid {
    pub fn new(layers: Layers, vary: &[String], seeds: usize) -> Result<Self, Error> {
        let (mut axes, mut runs) = (Vec::<Axis>::new(), within_limit(seeds)?);
        for text in vary {
            let axis = Axis::parse(text)?;
            if axes.iter().any(|other| {
                other.path.starts_with(&axis.path) || axis.path.starts_with(&other.path)
            }) {
                let error = Error::input(format!("`{}` is varied twice", axis.key));
                return Err(error.help("give all its values in one --vary, with commas between"));
            }
            runs = within_limit(runs.saturating_mul(axis.values.len()))?;
            axes.push(axis);
        }
        Ok(Self { axes, seeds, layers })
    }

    pub fn points(&self) -> usize {
        self.axes.iter().map(|axis| axis.values.len()).product()
    }

    pub fn runs(&self) -> usize {
        self.points() * self.seeds
    }

    /// Which value each axis has at a point.
    pub fn position(&self, mut point: usize) -> Vec<usize> {
        let mut position = vec![0; self.axes.len()];
        for (at, axis) in position.iter_mut().zip(&self.axes).rev() {
            (*at, point) = (point % axis.values.len(), point / axis.values.len());
        }
        position
    }

    /// Each key with its value at a point.
    pub fn set(&self, point: usize) -> impl Iterator<Item = (&str, &str)> {
        self.axes
            .iter()
            .zip(self.position(point))
            .map(|(axis, at)| (axis.key.as_str(), axis.values[at].as_str()))
    }

    /// Names a point by its values, such as `a = 1, b = 2`.
    pub fn name(&self, point: usize) -> String {
        self.set(point)
            .map(|(key, value)| format!("{key} = {value}"))
            .collect::<Vec<_>>()
            .join(", ")
    }

    pub fn scenario(&self, point: usize) -> Result<Scenario, Error> {
        let set = |layers: Layers, (key, value)| layers.set_by("--vary", &format!("{key}={value}"));
        self.set(point).try_fold(self.layers.clone(), set)?.resolve()
    }
}

impl Axis {
    /// Returns the values as amounts, if all of them are amounts of one kind.
    pub fn amounts(&self) -> Option<Vec<Amount>> {
        let amounts: Vec<_> = self
            .values
            .iter()
            .map(|text| Amount::parse(&self.path, text))
            .collect::<Option<_>>()?;
        let unit = amounts.iter().find(|amount| !amount.is_bare_zero()).unwrap_or(&amounts[0]);
        amounts.iter().map(|amount| Some(unit.with(unit.convert(amount)?))).collect()
    }

    /// Refuses more values than any sweep may have before it has spelled them all out.
    fn parse(text: &str) -> Result<Self, Error> {
        let wrong = |problem: &str| Error::input(format!("`--vary {text}` {problem}"));
        let Some((path, list)) = keys::split(text) else {
            return Err(wrong("needs KEY=A,B,C")
                .help("for example: --vary nodes.metal.count=100,120..160:20"));
        };
        if path == ["seed"] {
            return Err(wrong("would make a point of each seed").help("use --seed and --seeds"));
        }
        // Ranges may overlap.
        let mut values = indexmap::IndexSet::new();
        for item in items(list) {
            let ends = item
                .split_once("..")
                .and_then(|(low, rest)| Some((Amount::parse(&path, low)?, rest)));
            match ends {
                _ if item.is_empty() => return Err(wrong("has an empty value")),
                // `1,000` is a slip for `1000`, and would run as 1 and 0.
                _ if item.starts_with('0')
                    && item[1..].starts_with(|c: char| c.is_ascii_digit()) =>
                {
                    return Err(wrong(&format!("has the value `{item}`"))
                        .help("commas part the values: write 1000, not 1,000"));
                }
                Some((low, rest)) => values.extend(range(&path, low, rest).map_err(|problem| {
                    wrong(problem).help("a range is LOW..HIGH, LOW..HIGH:STEP or LOW..HIGH:xFACTOR")
                })?),
                None => _ = values.insert(item.to_owned()),
            }
            within_limit(values.len())?;
        }
        Ok(Self { key: dotted(&path), path, values: values.into_iter().collect() })
    }
}

/// Splits at the commas that stand outside quotes and brackets.
fn items(list: &str) -> impl Iterator<Item = &str> {
    let (mut depth, mut quote, mut escaped) = (0, None, false);
    let parts = list.split(move |c| {
        match (quote, c) {
            _ if std::mem::take(&mut escaped) => {}
            (Some('"'), '\\') => escaped = true,
            (Some(open), _) => quote = quote.filter(|_| c != open),
            (None, '"' | '\'') => quote = Some(c),
            (None, '[' | '{') => depth += 1,
            (None, ']' | '}') => depth -= 1,
            (None, _) => return c == ',' && depth == 0,
        }
        false
    });
    parts.map(str::trim)
}

/// Expands a range, which includes its upper end if a step lands on it. It stops one value past
/// the limit.
fn range(path: &Path, low: Amount, rest: &str) -> Result<Vec<String>, &'static str> {
    let (high, step) =
        rest.split_once(':').map_or((rest, None), |(high, step)| (high, Some(step.trim())));
    let high = Amount::parse(path, high).ok_or("has a range that does not end in a number")?;
    let unit = if low.is_bare_zero() { &high } else { &low };
    let number =
        |amount: &Amount| unit.convert(amount).ok_or("has a range whose units do not agree");
    let (first, last) = (number(&low)?, number(&high)?);
    let (add, multiply) = match step.map(|step| (step.strip_prefix('x'), step)) {
        None if unit.unit.is_empty() && first.fract() == 0.0 && last.fract() == 0.0 => (1.0, 1.0),
        None => return Err("needs a step, since its range is not of whole numbers"),
        Some((Some(factor), _)) => {
            (0.0, factor.parse().map_err(|_| "has a factor that is no number")?)
        }
        Some((None, step)) => {
            (number(&Amount::parse(path, step).ok_or("has a step that is no number")?)?, 1.0)
        }
    };
    let nth = |n: usize| unit.with(first * libm::pow(multiply, n as f64) + add * n as f64);
    if first > last || nth(1).number <= first || !nth(1).number.is_finite() {
        return Err("has a range that does not rise");
    }
    Ok((0..=MOST_RUNS)
        .map(nth)
        .take_while(|value| value.number <= last)
        .map(|value| value.to_string())
        .collect())
}

fn within_limit(runs: usize) -> Result<usize, Error> {
    if runs > MOST_RUNS {
        return Err(Error::input("the sweep is over the limit of 1 million runs")
            .help("take fewer values, or fewer --seeds"));
    }
    Ok(runs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_and_ranges_spell_out_their_values() {
        let spelled = [
            ("k=1..3,3..9:3", "1|2|3|6|9"),
            ("k=0.1..0.3:0.1", "0.1|0.2|0.3"),
            ("k=1..10:x2", "1|2|4|8"),
            ("t=0..1s:500ms", "0s|0.5s|1s"),
            ("t=500ms..2s:x2", "500ms|1000ms|2000ms"),
            ("r=5/s..6/s:30/min", "5/s|5.5/s|6/s"),
            (
                "d={ uniform = [1, 2] }, \"a,\\\"b\", ../x.csv",
                "{ uniform = [1, 2] }|\"a,\\\"b\"|../x.csv",
            ),
        ];
        for (text, values) in spelled {
            assert_eq!(Axis::parse(text).unwrap().values.join("|"), values);
        }
    }

    #[test]
    fn a_value_that_is_given_twice_counts_once_against_the_limit() {
        let grid = |vary: &str| {
            let layers = crate::presets::layers_from_text("").unwrap();
            Grid::new(layers, &[vary.into()], 100_000).map(|grid| grid.runs())
        };
        assert_eq!(grid("k=1..8,3..10").unwrap(), MOST_RUNS);
        assert!(grid("k=1..8,3..11").is_err());
    }

    #[test]
    fn what_could_be_misread_or_would_never_end_is_refused() {
        let wrong = [
            "k",
            "k=",
            "k=1,,2",
            "k=1,000",
            "k=3..1",
            "k=1..2:0",
            "k=0..9:x2",
            "k=1..9:xnan",
            "t=1s..5s",
            "t=1s..5GB:1s",
            "k=1..1e12",
            "seed=1,2",
        ];
        for text in wrong {
            assert!(Axis::parse(text).is_err(), "{text}");
        }
    }
}
