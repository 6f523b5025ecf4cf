//! Stacked bars, each as long as the page is wide, that show what a whole is made of.

use super::{Colour, Measure};

#[derive(askama::Template)]
#[template(path = "bars.html", config = "src/report/askama.toml")]
pub struct Bars {
    pub measure: Measure,
    pub bars: Vec<Bar>,
}

pub struct Bar {
    pub name: String,
    /// Each part's name, colour and amount.
    pub parts: Vec<(&'static str, Colour, f64)>,
}

impl Bar {
    fn total(&self) -> f64 {
        self.parts.iter().map(|(_, _, amount)| amount).sum()
    }

    /// Returns the parts that are not zero, each with its share of the whole.
    fn shares(&self) -> Vec<(&'static str, Colour, f64, f64)> {
        let present = self.parts.iter().filter(|(_, _, amount)| *amount > 0.0);
        present
            .map(|&(name, colour, amount)| (name, colour, amount, amount / self.total()))
            .collect()
    }
}
