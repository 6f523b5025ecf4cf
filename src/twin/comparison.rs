//! Compares one run with one or more references: each figure's error, beside their own spread.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;

use super::by_host;
use super::inference::median;
use super::same_work;
use crate::error::{Error, printable};
use crate::results::{Figure, Summary, Unit};
use crate::scenario::Scenario;
use crate::{answer, folder, words};

pub struct Run {
    pub name: String,
    pub scenario: Scenario,
    pub summary: Summary,
}

/// The contents of `comparison.json`.
#[derive(Serialize)]
pub struct Comparison {
    format: u32,
    pub subject: Side,
    pub reference: Side,
    pub verdict: String,
    /// The largest of the errors of `figures`, without its sign.
    pub largest_error: Option<f64>,
    pub figures: Vec<Row>,
    pub outcomes: Vec<Row>,
    /// The mean seconds of each phase.
    pub phases: Vec<Row>,
    /// The figures of each host, if the reference ran on a hosts file.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub hosts: BTreeMap<String, Vec<Row>>,
    pub explanation: Option<String>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct Side {
    pub name: String,
    pub world: String,
    pub runs: usize,
}

#[derive(Serialize)]
pub struct Row {
    pub figure: String,
    #[serde(skip)]
    pub label: String,
    #[serde(skip)]
    unit: Unit,
    pub subject: Option<f64>,
    /// The median of the reference runs.
    pub reference: Option<f64>,
    /// The subject divided by the reference, less 1, or null where that is undefined.
    pub error: Option<f64>,
    /// The range of the reference runs divided by their median.
    pub spread: Option<f64>,
    /// False where the costs come from a calibration, which never sees the runs that it is judged
    /// on. Null where nothing says where they come from.
    pub fitted: Option<bool>,
}

const FIGURES: [&str; 7] = [
    "time_to_ready_s.p50",
    "time_to_ready_s.p90",
    "time_to_ready_s.p99",
    "exec_s.p50",
    "exec_s.p90",
    "exec_s.p99",
    "makespan_s",
];
/// The median and the p99 of these spreads are compared too, where both runs have them.
const ACTIVITY: [&str; 5] =
    ["forks.stall_s", "forks.child_ready_s", "pauses.resume_s", "pools.*.reset_s", "jobs.*.step_s"];
const OUTCOMES: [&str; 5] = [
    "sandboxes.completed",
    "sandboxes.rejected",
    "sandboxes.failed",
    "sandboxes.expired",
    "sandboxes.unfinished",
];
/// A real host does not say what a create waited for, so its parts are compared as one.
const CREATE: &str = "create_s.mean";
const PHASES: [(&str, &str); 5] = [
    ("time_to_ready_parts_s.queue", "queue"),
    ("time_to_ready_parts_s.start_slot", "start slot"),
    (CREATE, "create"),
    ("exec_s.mean", "command"),
    ("stop_s.mean", "stop"),
];

impl Run {
    pub fn load(name: String, path: &Path) -> Result<Self, Error> {
        let summary = folder::read_summary(path)?;
        Ok(Self {
            name,
            summary,
            scenario: crate::presets::layers_from_file(path.join(folder::SCENARIO))?.resolve()?,
        })
    }

    /// Returns the worlds in which the run's costs were measured, if all of them were.
    fn calibrated_on(&self) -> Option<Vec<&str>> {
        let backends =
            self.scenario.model.workloads.iter().map(|workload| workload.backend.index());
        backends
            .map(|backend| Some(self.scenario.calibrations[backend].as_ref()?.world.as_str()))
            .collect()
    }
}

impl Comparison {
    /// Compares `subject` with `references`, which are one or more repeats of one run.
    pub fn new(subject: &Run, references: &[Run]) -> Self {
        let on_a_service =
            [subject, &references[0]].iter().any(|it| answer::is_a_service(&it.summary.world));
        let figures = |run: &Run| {
            let mut figures = run.summary.figures();
            figures.insert(
                CREATE.into(),
                run.summary.time_to_ready_parts_s.map(|p| p.cpu + p.lock + p.wait),
            );
            // A service's queue is a part of its create, so it is on both sides.
            if on_a_service {
                figures.insert(CREATE.into(), run.summary.all.time_to_ready_s.mean);
                figures.extend(PHASES[..2].iter().map(|(figure, _)| ((*figure).into(), None)));
            }
            figures
        };
        let (ours, theirs) = (figures(subject), references.iter().map(figures).collect::<Vec<_>>());
        let fitted =
            (subject.summary.real.is_some() || subject.calibrated_on().is_some()).then_some(false);
        let rows = |names: &[&str]| -> Vec<Row> {
            let row = |&figure: &&str| {
                let repeats: Vec<f64> =
                    theirs.iter().filter_map(|figures| figures[figure]).collect();
                Row::new(figure, ours[figure], &repeats, fitted)
            };
            names
                .iter()
                .map(row)
                .filter(|row| {
                    [row.subject, row.reference].iter().flatten().any(|n| *n > 0.0)
                        || row.spread > Some(0.0)
                })
                .collect()
        };
        let shared = ours.keys().filter(|name| theirs.iter().all(|it| it.contains_key(*name)));
        let activity = shared.map(String::as_str).filter(|name| is_activity(name));
        let figures = rows(&Vec::from_iter(FIGURES.into_iter().chain(activity)));
        let phases = PHASES.iter().flat_map(|&(figure, phase)| {
            rows(&[figure]).pop().map(|row| Row { label: phase.into(), unit: Unit::Seconds, ..row })
        });
        let phases: Vec<_> = phases.collect();
        let side = |run: &Run, runs| Side {
            name: run.name.clone(),
            world: run.summary.world.clone(),
            runs,
        };
        let difference =
            references.iter().find_map(|reference| same_work::difference(subject, reference));
        let mut comparison = Self {
            format: 1,
            subject: side(subject, 1),
            reference: side(&references[0], references.len()),
            verdict: String::new(),
            largest_error: figures
                .iter()
                .filter_map(|row| row.error)
                .map(f64::abs)
                .reduce(f64::max),
            figures,
            outcomes: rows(&OUTCOMES),
            hosts: by_host::compare(subject, references, fitted),
            explanation: explanation(&phases),
            phases,
            warnings: warnings(subject, references, difference.as_deref()),
        };
        let is_sound = |Run { summary, .. }: &Run| {
            let stolen_share = summary.real.as_ref().and_then(|real| real.stolen_share);
            summary.cut_short().is_none()
                && summary.all.sandboxes.failed == 0
                && answer::disturbance(stolen_share).is_none()
        };
        comparison.verdict = match comparison.is_prediction()
            && (difference.is_some() || !references.iter().all(is_sound))
        {
            true => {
                "These runs do not say how far to trust the simulator: see the warnings.".into()
            }
            false => comparison.verdict(),
        };
        let worlds = [&comparison.subject.world, &comparison.reference.world];
        let simulated = worlds.into_iter().find_map(|world| answer::simulated_service(world));
        comparison.verdict.extend(simulated.map(|caution| format!(" {caution}")));
        comparison
    }

    /// Returns whether a simulation is compared with real runs.
    pub fn is_prediction(&self) -> bool {
        self.subject.world == "sim" && self.reference.world != "sim"
    }

    /// The figures and counts of outcomes whose error is over `tolerance`, or has no value. A
    /// prediction may be lower by the share of the real runs' time that was `stolen`.
    pub fn beyond(&self, tolerance: f64, stolen: f64) -> impl Iterator<Item = &Row> {
        let requested: f64 = self.outcomes.iter().filter_map(|row| row.reference).sum();
        // One sandbox more in a rare outcome is a small error, though it may be twice as many.
        let outcomes =
            self.outcomes.iter().filter(move |row| row.gap().abs() > tolerance * requested);
        self.figures
            .iter()
            .filter(move |row| row.error.is_none_or(|error| !is_within(error, tolerance, stolen)))
            .chain(outcomes)
    }

    /// Returns the headings of the columns of [`Row::cells`].
    pub fn columns(&self) -> Vec<&'static str> {
        let heads = if self.is_prediction() {
            ["", "predicted", "measured", "error"]
        } else {
            ["", "A", "B", "A over B"]
        };
        heads.into_iter().chain((self.reference.runs > 1).then_some("spread")).collect()
    }

    /// Returns a sentence on where a prediction's costs come from.
    pub fn provenance(&self) -> Option<&'static str> {
        let is_calibrated = self.figures.iter().all(|row| row.fitted == Some(false));
        self.is_prediction().then_some(match is_calibrated {
            true => "No figure was fitted: the costs come from a calibration that never saw these runs.",
            false => "The costs do not come from a calibration, so nothing says whether they were fitted to these runs.",
        })
    }

    fn verdict(&self) -> String {
        let size = |row: &Row| row.error.map_or(f64::INFINITY, f64::abs);
        let Some(worst) = self.figures.iter().max_by(|a, b| size(a).total_cmp(&size(b))) else {
            return "Neither run has a figure to compare.".into();
        };
        let (error, Row { label, spread, .. }) = (size(worst), worst);
        // A label that quotes a name stands out without quotes of its own.
        let label = if label.contains('“') { label.clone() } else { format!("“{label}”") };
        let percent = |share: f64| format!("{}%", (share * 100.0).ceil());
        let mut verdict = match (self.is_prediction(), error) {
            (_, f64::INFINITY) => {
                format!("The runs cannot be compared on {label}: only one has a figure above zero.")
            }
            (_, 0.0) => "Every figure is the same.".into(),
            (false, _) => {
                format!("The runs differ by up to {}, most on {label}.", percent(error))
            }
            (true, _) => {
                let medians = self.figures.iter().filter(|row| row.figure.ends_with("p50"));
                let medians = (medians.map(size).reduce(f64::max))
                    .map(|error| format!("{} at the median and ", percent(error)))
                    .unwrap_or_default();
                let [predicted, measured] = [worst.subject, worst.reference]
                    .map(|value| worst.unit.words(value.unwrap_or_default()));
                format!(
                    "For work like this on this host, the simulator is off by up to {medians}{} on any figure. It is furthest off on {label}: {predicted} predicted, {measured} measured.",
                    percent(error)
                )
            }
        };
        if let Some(spread) = spread.filter(|_| error > 0.0 && error.is_finite()) {
            let lead = if error <= spread { "That is within the noise: there" } else { "There" };
            verdict +=
                &format!(" {lead} the real runs differ from each other by {}.", percent(spread));
        }
        if self.beyond(0.01, 0.0).any(|row| row.figure.starts_with("sandboxes.")) {
            verdict += " The sandboxes did not end alike: see the outcomes.";
        }
        verdict
    }
}

impl Row {
    pub(super) fn new(
        figure: &str,
        subject: Option<f64>,
        repeats: &[f64],
        fitted: Option<bool>,
    ) -> Self {
        let reference = (!repeats.is_empty()).then(|| median(repeats));
        let over_reference = |gap: f64| {
            if gap == 0.0 {
                Some(0.0)
            } else {
                Some(gap / reference?).filter(|share| share.is_finite())
            }
        };
        let range = repeats.iter().copied().fold(0.0, f64::max)
            - repeats.iter().copied().fold(f64::INFINITY, f64::min);
        let error = subject.zip(reference).and_then(|(ours, theirs)| over_reference(ours - theirs));
        let Figure { unit, short_label, .. } = Figure::named(figure);
        Self {
            figure: figure.into(),
            label: printable(&short_label, 90),
            unit,
            subject,
            reference,
            error,
            spread: over_reference(range).filter(|_| repeats.len() > 1),
            fitted,
        }
    }

    /// Returns the row's label, both values, the error and the spread.
    pub fn cells(&self, columns: usize) -> Vec<String> {
        let value = |value: Option<f64>| value.map(|value| self.unit.words(value));
        let error = self
            .error
            .map(|error| if error == 0.0 { "0".into() } else { format!("{:+.1}%", error * 100.0) });
        let spread = self.spread.map(|spread| format!("{:.1}%", spread * 100.0));
        let cells =
            [Some(self.label.clone()), value(self.subject), value(self.reference), error, spread];
        cells.into_iter().take(columns).map(|cell| cell.unwrap_or("–".into())).collect()
    }

    fn gap(&self) -> f64 {
        self.subject.unwrap_or(0.0) - self.reference.unwrap_or(0.0)
    }
}

fn is_within(error: f64, tolerance: f64, stolen: f64) -> bool {
    ((1.0 - tolerance) * (1.0 - stolen) - 1.0 - 1e-12..=tolerance).contains(&error)
}

/// Returns whether a figure is the median or the p99 of a spread in [`ACTIVITY`].
fn is_activity(figure: &str) -> bool {
    let parts = Figure::pattern_of(figure).and_then(|(pattern, _)| pattern.rsplit_once('.'));
    matches!(parts, Some((spread, "p50" | "p99")) if ACTIVITY.contains(&spread))
}

/// Returns a sentence on which phase explains the gap in the mean time to ready.
fn explanation(phases: &[Row]) -> Option<String> {
    let before_ready =
        || phases.iter().filter(|row| PHASES[..3].iter().any(|(figure, _)| *figure == row.figure));
    before_ready().try_for_each(|row| row.subject.and(row.reference).map(drop))?;
    let total: f64 = before_ready().map(Row::gap).sum();
    let chief = before_ready()
        .max_by(|a, b| (a.gap() * total).total_cmp(&(b.gap() * total)))
        .filter(|_| total.abs() > 1e-9)?;
    let (direction, whole, part) = (
        if total > 0.0 { "longer" } else { "shorter" },
        words::seconds(total.abs()),
        words::seconds(chief.gap().abs()),
    );
    Some(format!(
        "The mean time to ready is {whole} {direction} than the reference’s. The phase that explains most of that is the {}, by {part}.",
        chief.label
    ))
}

fn warnings(subject: &Run, references: &[Run], difference: Option<&str>) -> Vec<String> {
    let mut warnings =
        Vec::from_iter(difference.map(|how| format!("The runs did not do the same work: {how}.")));
    let world = references[0].summary.world.as_str();
    let other = subject.calibrated_on().into_iter().flatten().find(|measured| *measured != world);
    if let Some(other) = other.filter(|_| subject.summary.real.is_none() && world != "sim") {
        warnings.push(format!(
            "The costs were calibrated on {other}, but the real run was on {world}."
        ));
    }
    for run in std::iter::once(subject).chain(references) {
        if run.summary.all.sandboxes.failed > 0 {
            warnings.push(format!(
                "{}: Not every sandbox lived: {}.",
                run.name,
                answer::outcomes(&run.summary)
            ));
        }
        warnings.extend(
            answer::cautions(&run.scenario, &run.summary)
                .iter()
                .map(|caution| format!("{}: {caution}", run.name)),
        );
    }
    warnings
}

#[cfg(test)]
mod tests {
    #[test]
    fn stolen_time_excuses_only_a_prediction_that_is_too_low() {
        // Of a real 100 s, 5 s were stolen, so 10% reaches down to 85.5 s.
        let verdicts = [-0.15, -0.14, 0.1, 0.11].map(|error| super::is_within(error, 0.1, 0.05));
        assert_eq!(verdicts, [false, true, true, false]);
        assert!(!super::is_within(-0.14, 0.1, 0.0));
    }
}
