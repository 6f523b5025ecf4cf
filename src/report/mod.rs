//! `report.html`.

use crate::results::Results;
use crate::scenario::Scenario;

pub fn run(name: &str, _scenario: &Scenario, _results: &Results) -> String {
    format!("<meta name=\"generator\" content=\"Sandtable\">{}", name.len())
}
