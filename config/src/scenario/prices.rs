//! Reads the node groups' `price`s.

use sandtable_metrics::{Prices, Terms};
use sandtable_model::scenario::Scenario;
use schemars::JsonSchema;
use serde::Deserialize;

use super::declare::Key;
use super::declare::values::Literal;
use super::quantity;
use crate::error::{Error, printable};

#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "Literal")]
#[schemars(inline, with = "Literal", extend("x-unit" = "price"))]
pub struct Price(f64, Terms);

/// Checks the prices of `groups`, which are the tables under `key`. Groups with no nodes count too,
/// since a plan may choose between them.
pub fn read<'a>(
    groups: impl Iterator<Item = (&'a String, &'a Price)>,
    key: &Key<'_>,
    scenario: &Scenario,
) -> Result<Prices, Error> {
    let (mut each, mut first) = (vec![None; scenario.nodes.len()], None);
    for (name, Price(amount, terms)) in groups {
        let key = key.at(name).at("price");
        let (path, shared) = first.get_or_insert_with(|| (key.path.clone(), terms.clone()));
        if shared != terms {
            let help = "give all prices in one currency, and either all or none by time";
            return Err(key.error(format!("cannot be added to `{path}`")).help(help));
        }
        if let Ok(at) = scenario.nodes.binary_search_by(|group| group.name.cmp(name)) {
            if scenario.nodes[at].is_rented && !terms.is_by_time {
                return Err(key.error("must be by time, as in \"3.20/h\": these nodes are rented"));
            }
            each[at] = Some(*amount);
        }
    }
    Ok(Prices { each, terms: first.map(|(_, terms)| terms).unwrap_or_default() })
}

impl TryFrom<Literal> for Price {
    type Error = String;

    /// Reads `12000`, `"$12000"` or `"EUR 3.20/h"`.
    fn try_from(Literal(text): Literal) -> Result<Self, String> {
        let expected = || "must be a price, such as 12000, \"$12000\" or \"3.20/h\"".to_owned();
        let starts =
            text.find(|c: char| c.is_ascii_digit() || ".-+".contains(c)).ok_or_else(expected)?;
        let (currency, amount) = text.split_at(starts);
        let is_by_time = amount.contains('/');
        let amount = match amount.split_once('/') {
            // An hourly price is not converted, so that it keeps its exact digits.
            Some((hourly, unit)) if unit.trim().eq_ignore_ascii_case("h") => {
                quantity::number(hourly)?
            }
            Some(_) => quantity::rate(amount)? * 3600.0,
            None if amount.starts_with('-') => return Err("cannot be negative".into()),
            None => quantity::number(amount).map_err(|_| expected())?,
        };
        if amount > 1e12 {
            return Err("is over the limit of 10^12".into());
        }
        Ok(Self(amount, Terms { currency: printable(currency.trim(), 8), is_by_time }))
    }
}
