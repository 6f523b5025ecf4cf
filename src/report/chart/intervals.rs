//! A bar chart of cases that have no order, with a confidence interval drawn over each bar.

use super::Measure;
use crate::study::Interval;

#[derive(askama::Template)]
#[template(path = "intervals.html", config = "src/report/askama.toml")]
pub struct Intervals {
    pub title: String,
    pub reading: String,
    pub measure: Measure,
    pub rows: Vec<(String, Interval)>,
}

impl Intervals {
    /// Returns a value as a percentage of the widest bar.
    fn width(&self, value: Option<f64>) -> f64 {
        let most =
            self.rows.iter().filter_map(|(_, row)| row.high.or(row.mean)).fold(0.0, f64::max);
        value.filter(|_| most > 0.0).map_or(0.0, |value| value / most * 100.0)
    }
}
