//! Reads the node groups' `price`s, and says what a cluster costs.

use sandtable_model::scenario::Scenario;
use sandtable_model::units::Time;

use super::field::Field;
use super::quantity;
use crate::error::{Error, printable};
use crate::results::Cost;
use crate::words;

#[derive(Clone, Debug, Default)]
pub struct Prices {
    /// For each node group, the price of one node; for an hour, if prices are by time.
    pub each: Vec<Option<f64>>,
    terms: Terms,
}

/// What all prices of a scenario must share, or they could not be added up.
#[derive(Clone, Debug, Default, PartialEq)]
struct Terms {
    /// The sign or code before the amount, or nothing.
    currency: String,
    is_by_time: bool,
}

impl Prices {
    /// Groups with no nodes are read too, since a plan may choose between them.
    pub(super) fn read(nodes: &Field<'_>, scenario: &Scenario) -> Result<Self, Error> {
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
        Ok(Self { each, terms: first.map(|(_, terms)| terms).unwrap_or_default() })
    }

    /// The cost of the groups that have a price, for a run that ends at `end` and rents nodes for
    /// this many hours.
    pub fn of_run(&self, scenario: &Scenario, end: Time, rented_hours: f64) -> Cost {
        let cloud =
            scenario.cloud.as_ref().and_then(|cloud| Some(self.each[cloud.group]? * rented_hours));
        let groups = scenario.nodes.iter().zip(&self.each).filter(|(group, _)| !group.is_rented);
        let priced = groups.filter_map(|(group, each)| Some((*each)? * f64::from(group.count)));
        let cluster = priced.reduce(|sum, price| sum + price);
        let run = cluster.filter(|_| self.terms.is_by_time);
        let run = run.map(|hourly| hourly * end.seconds() / 3600.0);
        Cost { cluster, run: run.into_iter().chain(cloud).reduce(|own, cloud| own + cloud), cloud }
    }

    /// A price as a person reads it: `$1,200`, `3.50 an hour`.
    pub fn price(&self, amount: f64) -> String {
        self.money(amount) + if self.terms.is_by_time { " an hour" } else { "" }
    }

    pub fn words(&self, cost: Cost) -> Option<String> {
        let run = cost.run.map(|run| {
            format!(
                ", {} for the run{}",
                self.money(run),
                if cost.cloud.is_some() { " with the cloud" } else { "" }
            )
        });
        let priced =
            if self.each.contains(&None) { "the nodes that have a price" } else { "the nodes" };
        Some(format!("{priced} cost {}{}", self.price(cost.cluster?), run.unwrap_or_default()))
    }

    pub fn money(&self, amount: f64) -> String {
        let currency = &self.terms.currency;
        let space = if currency.ends_with(char::is_alphabetic) { " " } else { "" };
        match amount {
            0.1..99.995 if amount.fract() != 0.0 => format!("{currency}{space}{amount:.2}"),
            _ => format!("{currency}{space}{}", words::number(amount)),
        }
    }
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
