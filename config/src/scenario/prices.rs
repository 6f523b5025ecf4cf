//! Reads the node groups' `price`s.

use sandtable_metrics::{Prices, Terms};
use sandtable_model::scenario::Scenario;

use super::field::Field;
use super::quantity;
use crate::error::{Error, printable};

/// Groups with no nodes are read too, since a plan may choose between them.
pub fn read(nodes: &Field<'_>, scenario: &Scenario) -> Result<Prices, Error> {
    let (mut each, mut first) = (vec![None; scenario.nodes.len()], None);
    for (name, group) in nodes.named()? {
        let Some(field) = group.member("price") else { continue };
        let (amount, terms) = field.parse(price)?;
        let (path, shared) = first.get_or_insert_with(|| (field.path.clone(), terms.clone()));
        if *shared != terms {
            let error = field.error(format!("cannot be added to `{path}`"));
            return Err(
                error.help("give all prices in one currency, and either all or none by time")
            );
        }
        if let Ok(at) = scenario.nodes.binary_search_by(|group| group.name.as_str().cmp(name)) {
            if scenario.nodes[at].is_rented && !terms.is_by_time {
                return Err(
                    field.error("must be by time, as in \"3.20/h\": these nodes are rented")
                );
            }
            each[at] = Some(amount);
        }
    }
    Ok(Prices { each, terms: first.map(|(_, terms)| terms).unwrap_or_default() })
}

/// `12000`, `"$12000"` or `"EUR 3.20/h"`.
fn price(text: &str) -> Result<(f64, Terms), String> {
    let expected = || "must be a price, such as 12000, \"$12000\" or \"3.20/h\"".to_owned();
    let starts =
        text.find(|c: char| c.is_ascii_digit() || ".-+".contains(c)).ok_or_else(expected)?;
    let (currency, amount) = text.split_at(starts);
    let is_by_time = amount.contains('/');
    let amount = match amount.split_once('/') {
        // By the hour, what was written comes back exactly.
        Some((hourly, unit)) if unit.trim().eq_ignore_ascii_case("h") => quantity::number(hourly)?,
        Some(_) => quantity::rate(amount)? * 3600.0,
        None if amount.starts_with('-') => return Err("cannot be negative".into()),
        None => quantity::number(amount).map_err(|_| expected())?,
    };
    if amount > 1e12 {
        return Err("is over the limit of 10^12".into());
    }
    Ok((amount, Terms { currency: printable(currency.trim(), 8), is_by_time }))
}
