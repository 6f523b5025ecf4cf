//! Reads `[goals]`.

use sandtable_model::scenario::Scenario;

use super::declare::Key;
use super::document::{self, Entry, Value, dotted};
use super::quantity;
use crate::error::{Error, nearest};
use sandtable_metrics::{Figure, Goal, Prices, Relation, Summary, Unit};

/// What a scenario declares, and then leaves out.
pub struct LeftOut {
    /// The prefixes of the figures of such workloads and events. Their goals go with them.
    pub prefixes: Vec<String>,
    /// The prefixes of the figures that only such nodes or hosted sandboxes would have. Their goals
    /// stay, and are judged on 0.
    pub supply: Vec<&'static str>,
}

/// Returns [`LeftOut::supply`] for a scenario, given the keys at its `top`.
pub fn absent_supply(top: &Key<'_>, scenario: &Scenario) -> Vec<&'static str> {
    let groups = top.get("nodes").and_then(|key| key.entry.table()).into_iter().flatten();
    let dropped = groups.filter(|(name, _)| scenario.nodes.iter().all(|it| it.name != **name));
    let had =
        |key| dropped.clone().any(|(_, it)| it.table().is_some_and(|it| it.contains_key(key)));
    let kinds: [(bool, &[&str]); 5] = [
        (top.has("cloud") && scenario.cloud.is_none(), &["cloud.", "cost.cloud"]),
        (top.has("hosted") && scenario.hosted().is_none(), &["hosted.", "cost.hosted"]),
        (top.has("autoscale"), &["scaling."]),
        (had("swap"), &["swap.", "disk.", "time_to_ready_parts_s.swap"]),
        (had("iops"), &["disk."]),
    ];
    kinds.into_iter().filter(|kind| kind.0).flat_map(|kind| kind.1).copied().collect()
}

/// Reads the goals. It skips one that is `false`.
pub fn goals(
    table: Option<Key<'_>>,
    scenario: &Scenario,
    prices: &Prices,
    left_out: &LeftOut,
    notes: &mut Vec<String>,
) -> Result<Vec<Goal>, Error> {
    let mut leaves = table.and_then(|key| key.entry.table()).map_or(Vec::new(), document::leaves);
    leaves.retain(|(_, entry)| !matches!(entry.value, Value::Flag(false)));
    let blank =
        if leaves.is_empty() { Summary::default() } else { Summary::blank(scenario, prices) };
    let mut goals = Vec::new();
    for (path, entry) in leaves {
        let figure = path.join(".");
        let is_of_supply = left_out.supply.iter().any(|start| figure.starts_with(start))
            && Figure::pattern_of(&figure).is_some();
        if blank.find(&figure).is_some() || is_of_supply {
            goals.push(goal(figure, entry, prices)?);
        } else if left_out.prefixes.iter().any(|start| figure.starts_with(start)) {
            notes.push(format!(
                "the goal on {figure} is left out with its {}",
                if figure.starts_with("events") { "event" } else { "workload" }
            ));
        } else {
            let error = Error::input(format!("the goal `{figure}` is not a figure of the summary"));
            let why = nearest(&figure, &Summary::figure_names(scenario, prices))
                .map_or("a summary has figures only of what its scenario uses.".into(), |name| {
                    format!("did you mean `{name}`?")
                });
            let help = format!("{why} To drop the goal: --set goals.{}=false", dotted(&path));
            return Err(error.at(entry.origin.place()).help(help));
        }
    }
    Ok(goals)
}

fn goal(figure: String, entry: &Entry, prices: &Prices) -> Result<Goal, Error> {
    let key = Key::new(format!("goals.{figure}"), entry);
    let text = entry.literal().unwrap_or_default().trim();
    let signs = [
        ("<=", Relation::AtMost),
        ("≤", Relation::AtMost),
        (">=", Relation::AtLeast),
        ("≥", Relation::AtLeast),
        ("==", Relation::Equal),
        ("=", Relation::Equal),
        ("<", Relation::Below),
        (">", Relation::Above),
    ];
    let Some((bound, relation)) =
        signs.iter().find_map(|(sign, r)| Some((text.strip_prefix(sign)?, *r)))
    else {
        return Err(key.error("must be a comparison in quotes, such as \"<= 2s\""));
    };
    let seconds = |text| quantity::span(text).map(|span| span.seconds());
    let bound = match Figure::named(&figure).unit {
        Unit::Seconds => seconds(bound),
        Unit::Share => quantity::share(bound),
        Unit::Bytes => quantity::bytes(bound).map(|bytes| bytes.0 as f64),
        Unit::PerSecond => quantity::number(bound).or_else(|_| quantity::rate(bound)),
        Unit::CoreSeconds | Unit::SandboxSeconds | Unit::GpuSeconds => {
            quantity::number(bound).or_else(|_| seconds(bound))
        }
        Unit::Money => {
            quantity::number(bound.trim_start().trim_start_matches(prices.terms.currency.as_str()))
        }
        _ => quantity::number(bound.trim_end_matches(['x', '×'])),
    };
    Ok(Goal { bound: bound.map_err(|problem| key.error(problem))?, figure, relation })
}
