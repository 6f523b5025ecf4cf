//! Reads `[check]`: what `sim check` holds against a baseline.

use sandtable_model::scenario::Scenario;

use super::field::Field;
use super::quantity;
use crate::error::Error;
use sandtable_metrics::Summary;

#[derive(Clone, Debug)]
pub struct Gate {
    pub figures: Vec<String>,
    /// Whether the scenario names the figures. Otherwise they follow from its jobs.
    pub is_chosen: bool,
    /// A change of no more than this share does not matter.
    pub tolerance: f64,
}

const FIGURES: [&str; 6] = [
    "time_to_ready_s.mean",
    "time_to_ready_s.p99",
    "exec_s.mean",
    "exec_s.p99",
    "makespan_s",
    "sandboxes.not_completed_share",
];

impl Gate {
    pub(super) fn read(table: &Field<'_>, scenario: &Scenario) -> Result<Self, Error> {
        let fields = table.fields(&["figures", "tolerance"])?;
        let figures = fields.maybe("figures", |list| {
            let known = Summary::figure_names(scenario);
            let known: Vec<_> = known.iter().map(String::as_str).collect();
            let mut chosen = Vec::new();
            for item in list.list() {
                let figure = known[item.choice("figure", &known)?].to_owned();
                if !chosen.contains(&figure) {
                    chosen.push(figure);
                }
            }
            if chosen.is_empty() { Err(list.error("is empty")) } else { Ok(chosen) }
        })?;
        // Under a `duration`, longer steps change no other figure: there are just fewer of them.
        let jobs = scenario.workloads.iter().filter_map(|workload| workload.options.job.as_ref());
        let steps = jobs.map(|job| format!("jobs.{}.step_s.mean", job.name));
        Ok(Self {
            is_chosen: figures.is_some(),
            figures: figures
                .unwrap_or_else(|| FIGURES.map(String::from).into_iter().chain(steps).collect()),
            tolerance: fields.maybe("tolerance", |f| f.parse(quantity::tolerance))?.unwrap_or(0.05),
        })
    }
}
