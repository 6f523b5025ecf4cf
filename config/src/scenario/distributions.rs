//! Reads a number that may be given as a distribution.

use sandtable_model::distribution::{Amount, Distribution};
use sandtable_model::units::Span;

use super::field::{Field, Fields, Parse};
use super::merge::DISTRIBUTION_FORMS;
use super::quantity;
use crate::error::Error;

impl Field<'_> {
    pub fn distribution<T: Amount>(&self, parse: Parse<T>) -> Result<Distribution<T>, Error> {
        if self.entry.table().is_none() {
            return self.parse(parse).map(Distribution::Fixed);
        }
        shape(&self.fields(&DISTRIBUTION_FORMS.concat())?, parse)
    }

    pub fn spans(&self) -> Result<Distribution<Span>, Error> {
        self.distribution(quantity::span)
    }

    /// A count of at most `most`. The parameters of its distribution may be fractions.
    pub fn counts(&self, least: u64, most: u64) -> Result<Distribution<u64>, Error> {
        if self.entry.table().is_none() {
            return self.whole(least..=most).map(Distribution::Fixed);
        }
        let shape =
            self.distribution(|text| Ok((quantity::number(text)? * FINE as f64).round() as u64))?;
        let shape = Distribution::Rounded { fine: Box::new(shape), per_unit: FINE };
        match shape.quantile(0.5) {
            typical if typical > most => Err(self.error(format!("is over the limit of {most}"))),
            _ if shape.largest() < least => Err(self.error(format!("must be at least {least}"))),
            _ => Ok(shape),
        }
    }
}

const FINE: u64 = 1_000_000;

fn shape<T: Amount>(fields: &Fields<'_>, parse: Parse<T>) -> Result<Distribution<T>, Error> {
    let form = fields.form(&DISTRIBUTION_FORMS)?;
    let field = fields.require(form)?;
    let values =
        || field.list().iter().map(|item| item.parse(parse)).collect::<Result<Vec<T>, _>>();
    match form {
        "exp" => Ok(Distribution::Exponential { mean: field.parse(parse)? }),
        "uniform" => match values()?[..] {
            [low, high] if low <= high => Ok(Distribution::Uniform { low, high }),
            _ => Err(field.error("must be [LOW, HIGH], with the lower first")),
        },
        "p50" => {
            let upper = fields.require("p99")?;
            match (field.parse(parse)?, upper.parse(parse)?) {
                (p50, p99) if p99 < p50 => Err(upper.error("cannot lie below p50")),
                (p50, p99) if p50 == p99 => Ok(Distribution::Fixed(p50)),
                (p50, _) if p50.raw() == 0 => Err(field
                    .error("cannot be 0 in a log-normal distribution")
                    .help("`{ quantiles = { p50 = 0, p99 = ... } }` can")),
                (p50, p99) => Ok(Distribution::log_normal(p50, p99)),
            }
        }
        "quantiles" => quantiles(&field, parse),
        _ => {
            let mut samples = values()?;
            samples.sort_unstable();
            if samples.is_empty() {
                Err(field.error("is empty"))
            } else {
                Ok(Distribution::Samples(samples))
            }
        }
    }
}

fn quantiles<T: Amount>(table: &Field<'_>, parse: Parse<T>) -> Result<Distribution<T>, Error> {
    let mut points = Vec::new();
    for (key, field) in table.named()? {
        // Without quotes, TOML reads `p99.9` as a table `p99` with a key `9`.
        let fractions = match field.entry.table() {
            Some(_) => field.named()?,
            None => vec![("", field)],
        };
        for (fraction, field) in fractions {
            let name = if fraction.is_empty() { key.into() } else { format!("{key}.{fraction}") };
            let percent = name.strip_prefix('p').and_then(|percent| quantity::number(percent).ok());
            let Some(percent) = percent.filter(|percent| *percent <= 100.0 && !name.contains('_'))
            else {
                return Err(field
                    .error("is not a percentile")
                    .help("write p0 to p100, as in p50 or \"p99.9\""));
            };
            points.push((percent / 100.0, field.parse(parse)?, name, field));
        }
    }
    points.sort_by(|a, b| a.0.total_cmp(&b.0));
    for ((share, value, name, _), (next_share, next, _, field)) in
        points.iter().zip(points.iter().skip(1))
    {
        if share == next_share {
            return Err(field.error(format!("is the same percentile as {name}")));
        }
        if next < value {
            return Err(field.error(format!("cannot lie below {name}")));
        }
    }
    if points.is_empty() {
        return Err(table.error("is empty"));
    }
    Ok(Distribution::Quantiles(
        points.into_iter().map(|(share, value, ..)| (share, value)).collect(),
    ))
}
