//! Distributions by percentile, on axes that give the tail as much room as the bulk.

use super::{Chart, Colour, Measure, Scale};
use crate::results::Tally;

pub struct Curve<'a> {
    pub name: &'a str,
    pub tally: &'a Tally,
}

/// A goal that holds the quantile at `share` to `value`.
pub struct Bound {
    pub name: String,
    pub share: f64,
    pub value: f64,
}

const POINTS_PER_NINE: u32 = 60;

/// Overlays up to six curves, with p50, p90 and p99 marked. `y` is the title of the values' axis.
pub fn distribution(
    title: &str,
    (y, measure): (&'static str, Measure),
    curves: &[Curve<'_>],
    bounds: &[Bound],
) -> Chart {
    // Past 1 - 1/count there is only the largest value.
    let count = curves.iter().map(|curve| curve.tally.count()).max().unwrap_or(0);
    let last = (count.max(2) - 1).ilog10().clamp(1, 4) + 1;
    let along: Vec<_> =
        (0..=last * POINTS_PER_NINE).map(|n| f64::from(n) / f64::from(POINTS_PER_NINE)).collect();
    let nines = |share: f64| (-libm::log10(1.0 - share)).min(last.into());
    let mut chart = Chart::new(title, ("percentile", Scale::Percentile), (y, Scale::Log(measure)));
    for Bound { name, share, value } in bounds {
        chart = chart.level(name, Colour::INK, *value);
        chart = chart.dots("", Colour::INK, vec![(nines(*share), *value)]);
    }
    for (Curve { name, tally }, colour) in curves.iter().zip(Colour::IN_TURN) {
        let values = tally.quantiles(along.iter().map(|nines| 1.0 - libm::pow(10.0, -nines)));
        chart = chart.line(name, colour, along.iter().copied().zip(values).collect());
        let marked = [0.5, 0.9, 0.99];
        let dots = marked.map(nines).into_iter().zip(tally.quantiles(marked)).collect();
        chart = chart.dots(if curves.len() == 1 { "p50, p90, p99" } else { "" }, colour, dots);
    }
    chart
}
