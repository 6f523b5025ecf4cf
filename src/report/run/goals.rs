//! The goals and how they came out, with each figure's name in plain words.

use crate::answer;
use crate::error::printable;
use crate::report::page::{self, Capped};
use crate::results::Summary;

pub struct Goals {
    pub headline: Option<String>,
    /// The CSS class of the headline.
    pub class: &'static str,
    /// The missed goals come first.
    pub lines: Capped<Line>,
}

pub struct Line {
    pub met: bool,
    pub meaning: String,
    pub figure: String,
    pub bound: String,
    pub value: String,
}

impl Goals {
    pub fn new(summary: &Summary) -> Self {
        let mut verdicts: Vec<_> = summary.goals.iter().collect();
        verdicts.sort_by_key(|verdict| verdict.met);
        let lines = verdicts.into_iter().map(|verdict| Line {
            met: verdict.met,
            meaning: page::label(&verdict.goal.figure),
            figure: printable(&verdict.goal.figure, 120),
            bound: printable(&verdict.goal.asks(), 40),
            value: answer::value(verdict),
        });
        Self {
            headline: answer::headline(summary),
            class: summary.goals_met.map_or("", |met| if met { "met" } else { "missed" }),
            lines: Capped::new(lines, 30, "goal", ", which summary.json has"),
        }
    }
}
