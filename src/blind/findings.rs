//! The predictions, which are written before any of their runs, and how they turned out.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::conditions::{Condition, ROLLOUTS, Setting};
use crate::error::{Error, Place};
use crate::results::Summary;
use crate::twin::inference::{median, sorted};
use crate::{folder, words};

const FORMAT: u32 = 1;
/// Each figure's name, its label, and the error that it may have.
const FIGURES: [(&str, &str, f64); 6] = [
    ("time_to_ready_s.p50", "ready p50", 0.05),
    ("time_to_ready_s.p99", "ready p99", 0.1),
    ("exec_s.p50", "command p50", 0.05),
    ("exec_s.p99", "command p99", 0.1),
    ("makespan_s", "makespan", 0.05),
    ("memory.peak_bytes", "peak memory", 0.05),
];

/// The values of one run, by the figures' names.
pub type Figures = indexmap::IndexMap<String, f64>;

/// The contents of `predictions.json`.
#[derive(Serialize, Deserialize)]
pub struct Predictions {
    pub format: u32,
    /// The sandboxes' image, unless that is the minimal one.
    pub image: Option<String>,
    pub commands: Vec<String>,
    /// The number of rollouts that were recorded, and how many at once would just fill the cores.
    pub scripts: u64,
    pub capacity: f64,
    /// The mean CPU seconds of a recorded rollout's commands.
    pub work_s: Option<f64>,
    pub cases: Vec<Prediction>,
}

#[derive(Serialize, Deserialize)]
pub struct Prediction {
    pub world: String,
    pub setting: Setting,
    pub condition: Condition,
    pub figures: Figures,
}

/// The contents of `blind.json`.
#[derive(Serialize)]
pub struct Findings {
    format: u32,
    study: &'static str,
    pub host: String,
    pub repeats: usize,
    /// The median of the signed errors of all p99 figures, for each world.
    pub p99_bias: Figures,
    /// For each warm-up, its commands' CPU time over the recorded, less 1. No prediction uses this.
    pub drift: Vec<f64>,
    pub rows: Vec<Row>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct Row {
    pub world: String,
    pub condition: String,
    pub figure: &'static str,
    #[serde(skip)]
    pub label: &'static str,
    pub predicted: f64,
    pub runs: Vec<f64>,
    /// The prediction over the median run, less 1.
    pub error: f64,
    /// The range of the runs over their median.
    pub spread: f64,
    pub target: f64,
    /// Whether the error is within the target, or else within the spread.
    pub met: bool,
}

impl Predictions {
    pub const FORMAT: u32 = FORMAT;

    pub fn read(path: &Path) -> Result<Self, Error> {
        let file = std::fs::File::open(path).map_err(|cause| Error::unreadable(path, &cause))?;
        let text = crate::scenario::read_text(path, file)?;
        if let Some(format) = serde_json::from_str::<Value>(&text).unwrap_or_default().get("format")
        {
            folder::check_format(path, format, FORMAT)?;
        }
        let wrong = |why: String, line| {
            Error::input(format!("these are not the predictions of `sim blind`: {why}"))
                .at(Place::line(path, line))
        };
        let read: Self =
            serde_json::from_str(&text).map_err(|why| wrong(why.to_string(), why.line() as u64))?;
        let is_plain = |name: &str| name.chars().all(|it| it.is_ascii_alphanumeric() || it == '-');
        let is_sound = |Prediction { world, condition, figures, .. }: &Prediction| {
            let is_known = FIGURES.iter().any(|(name, ..)| figures.contains_key(*name));
            is_known && is_plain(world) && is_plain(&condition.name) && condition.is_within_limits()
        };
        let has_work = read.scripts > 0 && !read.commands.is_empty() && !read.cases.is_empty();
        match has_work && read.cases.iter().all(is_sound) {
            true => Ok(read),
            false => Err(wrong(
                "a case is missing, or has a name or a size that it never gives".into(),
                1,
            )),
        }
    }
}

impl Prediction {
    /// The name of its files.
    pub fn name(&self) -> String {
        format!("{}-{}", self.world, self.condition.name)
    }

    /// Takes the rollouts' latencies from a summary, and adds the other two figures.
    pub fn figures_of(summary: &Summary, makespan: f64, peak_bytes: Option<f64>) -> Figures {
        let latency =
            |at: usize| summary.figure(&format!("workloads.{ROLLOUTS}.{}", FIGURES[at].0));
        let values = (0..4).map(latency).chain([Some(makespan), peak_bytes]);
        FIGURES
            .iter()
            .zip(values)
            .filter_map(|((name, ..), it)| Some(((*name).into(), it?)))
            .collect()
    }

    /// Returns each figure's median over some runs.
    pub fn typical(runs: &[Figures]) -> Figures {
        let names = runs.iter().take(1).flat_map(Figures::keys);
        names.map(|name| (name.clone(), median(&values(runs, name)))).collect()
    }

    fn rows<'a>(&'a self, runs: &'a [Figures]) -> impl Iterator<Item = Row> + 'a {
        FIGURES.into_iter().filter_map(|(figure, label, target)| {
            let (predicted, runs) = (*self.figures.get(figure)?, values(runs, figure));
            let real = Some(median(&runs)).filter(|real| *real > 0.0)?;
            let range = runs.iter().fold(0.0, |most, it| it.max(most))
                - runs.iter().fold(f64::INFINITY, |least, it| it.min(least));
            let (error, spread) = (predicted / real - 1.0, range / real);
            let (world, condition) = (self.world.clone(), self.condition.name.clone());
            let met = error.abs() <= target.max(spread);
            Some(Row {
                world,
                condition,
                figure,
                label,
                predicted,
                runs,
                error,
                spread,
                target,
                met,
            })
        })
    }
}

fn values(runs: &[Figures], name: &str) -> Vec<f64> {
    runs.iter().filter_map(|run| run.get(name).copied()).collect()
}

impl Findings {
    /// `runs` has the real runs of each case.
    pub fn new(
        cases: &[Prediction],
        runs: &[Vec<Figures>],
        drift: Vec<f64>,
        host: String,
        warnings: Vec<String>,
    ) -> Self {
        let rows: Vec<_> =
            cases.iter().zip(runs).flat_map(|(case, runs)| case.rows(runs)).collect();
        let bias = |case: &Prediction| {
            let own =
                rows.iter().filter(|row| row.world == case.world && row.figure.ends_with("p99"));
            (case.world.clone(), median(&Vec::from_iter(own.map(|row| row.error))))
        };
        let (p99_bias, repeats) =
            (cases.iter().map(bias).collect(), runs.first().map_or(0, Vec::len));
        Self { format: FORMAT, study: "blind", host, repeats, p99_bias, drift, rows, warnings }
    }

    /// Returns a sentence for each world, and one on the drift.
    pub fn verdicts(&self) -> Vec<String> {
        let verdict = |(world, bias): (&String, &f64)| {
            let count = |is: fn(&Row) -> bool| {
                self.rows.iter().filter(|it| it.world == *world && is(it)).count()
            };
            format!(
                "On {world}, {} of {} predictions are within their target, and {} more within the \
                 real runs’ own spread. The median error of the p99 figures is {:+.1}%.",
                count(|row| row.error.abs() <= row.target),
                count(|_| true),
                count(|row| row.met && row.error.abs() > row.target),
                bias * 100.0
            )
        };
        let drift = sorted(&self.drift);
        let drift = drift.first().zip(drift.last()).map(|(least, most)| {
            let [least, usual, most] = [*least, median(&drift), *most].map(|it| it * 100.0);
            format!(
                "Alone, just before each run, the commands’ CPU time differed from the recording’s by \
                 {least:+.0}% to {most:+.0}%, and by {usual:+.0}% at the median. That is the host’s \
                 own drift, and it is part of the errors."
            )
        });
        self.p99_bias.iter().map(verdict).chain(drift).collect()
    }
}

impl Row {
    pub const COLUMNS: [&str; 6] = ["Figure", "Predicted", "Measured", "Error", "Spread", ""];

    pub fn cells(&self) -> Vec<String> {
        let amount = if self.figure.ends_with("bytes") { words::bytes } else { words::seconds };
        vec![
            format!("{}, {}", self.condition, self.label),
            amount(self.predicted),
            amount(median(&self.runs)),
            format!("{:+.1}%", self.error * 100.0),
            format!("{:.1}%", self.spread * 100.0),
            if self.met { "" } else { "MISS" }.into(),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_is_met_within_its_target_or_the_spread_of_the_runs() {
        let figures = |ready, exec, makespan| {
            let names = ["time_to_ready_s.p99", "exec_s.p99", "makespan_s"].map(String::from);
            Figures::from_iter(names.into_iter().zip([ready, exec, makespan]))
        };
        let setting = Setting { cores: 1, memory_bytes: 1, is_probe: false };
        let (world, condition) = ("w".into(), Condition::low_load(1));
        let case = Prediction { world, setting, condition, figures: figures(15.0, 12.0, 15.0) };
        let runs =
            vec![figures(16.0, 13.0, 16.0), figures(16.0, 16.0, 16.0), figures(16.0, 18.0, 16.0)];
        let findings =
            Findings::new(&[case], &[runs], vec![0.3, -0.1, 0.05], String::new(), Vec::new());
        let rows = Vec::from_iter(findings.rows.iter().map(|row| (row.error, row.spread, row.met)));
        assert_eq!(rows, [(-0.0625, 0.0, true), (-0.25, 0.3125, true), (-0.0625, 0.0, false)]);
        assert_eq!(findings.p99_bias["w"], -0.15625);
        assert!(findings.verdicts()[1].contains("by -10% to +30%, and by +5% at the median"));
    }
}
