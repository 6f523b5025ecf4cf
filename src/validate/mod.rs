//! `sim validate`: the simulator beside published measurements and queueing theory.

mod asynchrony;
mod hosts;
mod published;
mod theory;
mod trial;

use serde::Serialize;

pub use trial::{Outcome, Trial};

use crate::error::Error;
use crate::study::Runner;

#[derive(Serialize)]
pub struct Validation {
    format: u32,
    study: &'static str,
    pub passed: bool,
    pub rows: Vec<Row>,
    /// The runs behind the rows, for the report's charts.
    #[serde(skip)]
    pub runs: Vec<(Trial, Outcome)>,
}

#[derive(Serialize)]
pub struct Row {
    pub id: String,
    pub simulated: f64,
    pub reference: Option<f64>,
    /// Whether some setting was chosen to make it agree. Then it is no evidence.
    pub fitted: bool,
    pub scenario: &'static str,
    /// The error as a share of the reference or, for a saving, as a plain difference.
    pub error: Option<f64>,
    pub error_is_relative: bool,
    pub tolerance: f64,
    pub within: Option<bool>,
}

/// Several variants of one scenario, and the function that makes rows of their runs.
struct Experiment {
    trials: Vec<Trial>,
    rows: fn(&[Outcome]) -> Vec<Row>,
}

/// What a row is compared with.
#[derive(Clone, Copy)]
enum Reference {
    Fitted(f64),
    Predicted(f64),
    Theory(f64),
    Unknown,
}

impl Row {
    fn new(id: &str, simulated: f64, reference: Reference) -> Self {
        let is_saving = id.ends_with("_saving");
        let (value, tolerance) = match (reference, if is_saving { 0.05 } else { 0.1 }) {
            (Reference::Fitted(value) | Reference::Predicted(value), usual) => (Some(value), usual),
            (Reference::Theory(value), _) => (Some(value), 0.03),
            (Reference::Unknown, usual) => (None, usual),
        };
        let error = value.map(|value| (simulated - value) / if is_saving { 1.0 } else { value });
        Self {
            id: id.into(),
            simulated,
            reference: value,
            fitted: matches!(reference, Reference::Fitted(_)),
            scenario: "",
            error,
            error_is_relative: !is_saving,
            tolerance,
            within: error.map(|error| error.abs() <= tolerance),
        }
    }

    /// Returns the row's id, the two figures, the error and the verdict.
    pub fn cells(&self) -> Vec<String> {
        let figure = |value: f64| match value {
            100.0.. => format!("{value:.0}"),
            10.0.. => format!("{value:.1}"),
            _ => format!("{value:.4}"),
        };
        let error = self.error.map(|error| match self.error_is_relative {
            true => format!("{:+.1}%", error * 100.0),
            false => format!("{error:+.3}"),
        });
        let worth = match (self.fitted, self.within) {
            (true, Some(true)) => "fitted",
            (true, _) => "fitted, and a MISS",
            (_, Some(true)) => "predicted, and holds",
            (_, Some(false)) => "predicted, and a MISS",
            (_, None) => "predicted",
        };
        let or_dash = |text: Option<String>| text.unwrap_or("–".into());
        let reference = or_dash(self.reference.map(figure));
        vec![self.id.clone(), figure(self.simulated), reference, or_dash(error), worth.into()]
    }
}

impl Validation {
    pub const COLUMNS: [&str; 5] = ["Row", "Simulated", "Reference", "Error", ""];

    pub fn run(runner: Runner<'_>) -> Result<Self, Error> {
        let experiments: Vec<_> = (published::experiments().into_iter())
            .chain(hosts::experiments())
            .chain(asynchrony::experiments())
            .chain(theory::experiments())
            .collect();
        let trials: Vec<_> =
            experiments.iter().flat_map(|experiment| experiment.trials.clone()).collect();
        let outcomes =
            runner.each(trials.len(), "validating", |at, _| trials[at].run(runner.watch))?;
        let (mut rows, mut rest) = (Vec::new(), &outcomes[..]);
        for Experiment { trials, rows: of } in experiments {
            let own = rest.split_off(..trials.len()).unwrap_or_default();
            rows.extend(of(own).into_iter().map(|row| Row { scenario: trials[0].file.0, ..row }));
        }
        let passed = rows.iter().all(|row| row.within != Some(false));
        let runs = trials.into_iter().zip(outcomes).collect();
        Ok(Self { format: crate::study::FORMAT, study: "validate", passed, rows, runs })
    }

    pub fn verdict(&self) -> String {
        let count = |is: fn(&Row) -> bool| self.rows.iter().filter(|row| is(row)).count();
        format!(
            "{} of {} predictions that have a reference hold: within 10% of a published figure, 0.05 of a \
             published saving, or 3% of theory. {} more rows were fitted, and are no evidence. {} have \
             no reference.",
            count(|row| !row.fitted && row.within == Some(true)),
            count(|row| !row.fitted && row.within.is_some()),
            count(|row| row.fitted),
            count(|row| row.reference.is_none())
        )
    }
}
