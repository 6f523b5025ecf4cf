//! Reads a quantity that may be given as a distribution.

use sandtable_model::distribution::{Amount, Distribution};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use super::Problem;
use super::key::check_form;
use super::values::{Literal, Named, OneOrMany, OrTable, Quantity, Whole};
use crate::scenario::quantity;

/// A quantity `Q`, or a distribution of it.
#[derive(JsonSchema)]
#[schemars(inline, bound = "Q: JsonSchema")]
pub struct Drawn<Q: Quantity>(
    #[schemars(with = "OrTable<Q, DistributionKeys>")] pub Distribution<Q::Value>,
);

/// A whole number from `LEAST` to `MOST`, or a distribution whose draws are rounded to one.
#[derive(JsonSchema)]
#[schemars(inline)]
pub struct DrawnCount<const LEAST: u64, const MOST: u64>(
    #[schemars(with = "OrTable<Whole<0>, DistributionKeys>")] pub Distribution<u64>,
);

/// The ways to write a distribution. A table holds the keys of just one.
pub const DISTRIBUTION_FORMS: [&[&str]; 5] =
    [&["exp"], &["uniform"], &["p50", "p99"], &["quantiles"], &["samples"]];

crate::keys! {
    /// # Distribution
    /// A key marked ∿ also takes one of these, as in `{ exp = "2s" }`.
    struct DistributionKeys {
        /// Draws are exponential with this mean.
        exp: Option<Literal> => "",
        /// Draws are uniform within `[LOW, HIGH]`.
        uniform: Option<OneOrMany<Literal>> => "",
        /// Draws are log-normal with this median.
        p50: Option<Literal> => "",
        /// This percentile goes with `p50`.
        p99: Option<Literal> => "",
        /// Points such as `{ p10 = A, "p99.9" = B }` are joined geometrically, and flat beyond.
        quantiles: Option<Named<OrTable<Literal, Named<Literal>>>> => "",
        /// Each value is equally likely.
        samples: Option<OneOrMany<Literal>> => "",
    }
}

type Parse<T> = fn(&str) -> Result<T, String>;
type Written = OrTable<Literal, DistributionKeys>;

/// A count is drawn in millionths, so that the parameters of its distribution may be fractions.
const FINE: u64 = 1_000_000;

impl<Q: Quantity<Value: Clone>> Drawn<Q> {
    pub fn get(&self) -> Distribution<Q::Value> {
        self.0.clone()
    }
}

impl<const LEAST: u64, const MOST: u64> DrawnCount<LEAST, MOST> {
    pub fn get(&self) -> Distribution<u64> {
        self.0.clone()
    }
}

impl<'de, Q: Quantity<Value: Amount>> Deserialize<'de> for Drawn<Q> {
    fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        let drawn = match Written::deserialize(value)? {
            OrTable::Other(text) => {
                Q::parse(&text.0).map(Distribution::Fixed).map_err(Problem::from)
            }
            OrTable::Table(keys) => keys.distribution(Q::parse),
        };
        drawn.map(Self).map_err(Problem::raise)
    }
}

impl<'de, const LEAST: u64, const MOST: u64> Deserialize<'de> for DrawnCount<LEAST, MOST> {
    fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        match OrTable::<Whole<LEAST, MOST>, DistributionKeys>::deserialize(value)? {
            OrTable::Other(count) => Ok(Self(Distribution::Fixed(count.0))),
            OrTable::Table(keys) => keys.counts(LEAST, MOST).map(Self).map_err(Problem::raise),
        }
    }
}

impl DistributionKeys {
    fn counts(&self, least: u64, most: u64) -> Result<Distribution<u64>, Problem> {
        let fine =
            self.distribution(|text| Ok((quantity::number(text)? * FINE as f64).round() as u64))?;
        match (Distribution::Rounded { fine: Box::new(fine), per_unit: FINE }) {
            counts if counts.quantile(0.5) > most => {
                Err(format!("is over the limit of {most}").into())
            }
            counts if counts.largest() < least => Err(format!("must be at least {least}").into()),
            counts => Ok(counts),
        }
    }

    fn distribution<T: Amount>(&self, parse: Parse<T>) -> Result<Distribution<T>, Problem> {
        let Self { exp, uniform, p50, p99, quantiles, samples } = self;
        let is_set = [
            exp.is_some(),
            uniform.is_some(),
            p50.is_some(),
            p99.is_some(),
            quantiles.is_some(),
            samples.is_some(),
        ];
        check_form(&DISTRIBUTION_FORMS, |name| {
            Self::KEYS.iter().zip(is_set).any(|it| it == (&name, true))
        })?;
        let fault = |key: &str, text: &str| Problem::from(text).under(key);
        let one = |key: &str, text: &Option<Literal>| {
            let text = text.as_ref().ok_or(format!("needs `{key}`"))?;
            parse(&text.0).map_err(|problem| fault(key, &problem))
        };
        let many = |key: &str, texts: &OneOrMany<Literal>| -> Result<Vec<T>, Problem> {
            let values = texts.all().iter().map(|text| parse(&text.0)).enumerate();
            values.map(|(at, it)| it.map_err(|it| Problem::from(it).under(at).under(key))).collect()
        };
        if exp.is_some() {
            Ok(Distribution::Exponential { mean: one("exp", exp)? })
        } else if let Some(ends) = uniform {
            match many("uniform", ends)?[..] {
                [low, high] if low <= high => Ok(Distribution::Uniform { low, high }),
                _ => Err(fault("uniform", "must be [LOW, HIGH], with the lower first")),
            }
        } else if let Some(points) = quantiles {
            percentiles(points, parse).map_err(|problem| problem.under("quantiles"))
        } else if let Some(samples) = samples {
            let mut samples = many("samples", samples)?;
            samples.sort_unstable();
            (!samples.is_empty())
                .then_some(Distribution::Samples(samples))
                .ok_or(fault("samples", "is empty"))
        } else {
            match (one("p50", p50)?, one("p99", p99)?) {
                (p50, p99) if p99 < p50 => Err(fault("p99", "cannot lie below p50")),
                (p50, p99) if p50 == p99 => Ok(Distribution::Fixed(p50)),
                (p50, _) if p50.raw() == 0 => {
                    Err(fault("p50", "cannot be 0 in a log-normal distribution")
                        .help("`{ quantiles = { p50 = 0, p99 = ... } }` can"))
                }
                (p50, p99) => Ok(Distribution::log_normal(p50, p99)),
            }
        }
    }
}

fn percentiles<T: Amount>(
    table: &Named<OrTable<Literal, Named<Literal>>>,
    parse: Parse<T>,
) -> Result<Distribution<T>, Problem> {
    let fault =
        |path: &[&String], text: &str| path.iter().rfold(Problem::from(text), Problem::under);
    let mut points = Vec::new();
    for (key, value) in table {
        // Without quotes, TOML reads `p99.9` as a table `p99` with a key `9`.
        let leaves = match value {
            OrTable::Other(text) => vec![(vec![key], key.clone(), text)],
            OrTable::Table(table) => Vec::from_iter(
                table
                    .iter()
                    .map(|(digits, text)| (vec![key, digits], format!("{key}.{digits}"), text)),
            ),
        };
        for (path, name, text) in leaves {
            let percent = name.strip_prefix('p').and_then(|percent| quantity::number(percent).ok());
            let Some(percent) = percent.filter(|it| *it <= 100.0 && !name.contains('_')) else {
                let help = "write p0 to p100, as in p50 or \"p99.9\"";
                return Err(fault(&path, "is not a percentile").help(help));
            };
            let value = parse(&text.0).map_err(|problem| fault(&path, &problem))?;
            points.push((percent / 100.0, value, name, path));
        }
    }
    points.sort_by(|a, b| a.0.total_cmp(&b.0));
    for ((share, value, name, _), next) in points.iter().zip(points.iter().skip(1)) {
        if next.0 == *share {
            return Err(fault(&next.3, &format!("is the same percentile as {name}")));
        } else if next.1 < *value {
            return Err(fault(&next.3, &format!("cannot lie below {name}")));
        }
    }
    let points: Vec<_> = points.into_iter().map(|(share, value, ..)| (share, value)).collect();
    if points.is_empty() { Err("is empty".into()) } else { Ok(Distribution::Quantiles(points)) }
}
