//! What the model's own error adds to an answer. The search is made again, with each goal on a time
//! as much stricter as real times were measured to be longer than simulated ones.

use serde::Serialize;
use serde_json::Value;

use super::findings::number;
use super::mix::Choice;
use super::{Prepared, Question, Series};
use crate::error::Error;
use crate::results::{Figure, Goal, Relation, Unit};
use crate::scenario::{Layers, ModelError, Scenario, dotted};
use crate::study::Runner;
use crate::{answer, words};

/// The `model_error` of `plan.json`.
#[derive(Serialize)]
pub struct Margin {
    error: ModelError,
    /// The answer that allows for the error: a value, or the settings of a mix. Null if none was found.
    answer: Value,
    /// That value or that mix's cost, less the plain answer's.
    added: Option<f64>,
    pub words: String,
}

impl Margin {
    /// Returns `None` if there is no answer, or no measured error.
    pub(super) fn of_a_key(
        runner: Runner<'_>,
        question: &Question,
        prepared: &Prepared,
        series: &Series,
    ) -> Result<Option<Self>, Error> {
        let Some(plain) = series.answer() else { return Ok(None) };
        let Some(error) = answer::model_error(&plain.scenario) else { return Ok(None) };
        let Some(layers) = stricter(&prepared.layers, &plain.scenario, error)? else {
            return Ok(Some(Self::unapplied(error)));
        };
        let mut knob = prepared.knob.clone();
        (knob.start, knob.notches) = (plain.notch, plain.notch..=*knob.notches.end());
        let safe = question.search(runner, &Prepared { knob, layers })?.answer().map(|it| it.notch);
        let (knob, safe) = (&series.knob, safe.map(|notch| series.knob.at(notch)));
        let added = safe.as_ref().map(|it| it.value() - plain.value.value());
        let counts_nodes = knob.path[0] == "nodes" && knob.key.ends_with(".count");
        let effect = match safe.as_ref().zip(added) {
            None => format!("no value of {} that was tried meets the goals", knob.key),
            Some((_, 0.0)) => "the answer stays as it is".into(),
            Some((safe, added)) if counts_nodes && added > 0.0 => {
                format!("the answer is {safe}, which adds {}", words::several(added as u64, "node"))
            }
            Some((safe, _)) => format!("the answer is {safe}"),
        };
        let answer = safe.map(|it| number(it.value())).into();
        Ok(Some(Self { error, answer, added, words: sentences(error, &effect) }))
    }

    fn unapplied(error: ModelError) -> Self {
        let seen = answer::shortfalls(error);
        let words = format!(
            "In the calibration, {seen}. No goal is on such a time, so what that adds is unknown."
        );
        Self { error, answer: Value::Null, added: None, words }
    }

    /// Does the same for the cheapest mix, which `choose` finds.
    pub(super) fn of_a_mix(
        layers: &Layers,
        choice: &Choice,
        choose: impl FnOnce(&Layers) -> Result<Choice, Error>,
    ) -> Result<Option<Self>, Error> {
        let Some(plain) = choice.answer() else { return Ok(None) };
        let Some(error) = answer::model_error(&plain.scenario) else { return Ok(None) };
        let Some(layers) = stricter(layers, &plain.scenario, error)? else {
            return Ok(Some(Self::unapplied(error)));
        };
        let again = choose(&layers)?;
        let safe = again.answer();
        let effect = safe.map_or("no mix that was tried meets the goals".into(), |safe| {
            let (mix, cost) = (again.space.describe(safe), again.amount(again.cost(safe)));
            format!("the cheapest is {mix}, at {cost}")
        });
        Ok(Some(Self {
            error,
            answer: safe.map(|it| again.space.settings(&it.mix)).into(),
            added: safe.map(|it| again.cost(it) - choice.cost(plain)),
            words: sentences(error, &effect),
        }))
    }
}

fn sentences(error: ModelError, effect: &str) -> String {
    format!("In the calibration, {}. Allowing for that, {effect}.", answer::shortfalls(error))
}

/// Returns the layers with stricter goals, or `None` if the error bears on no goal.
fn stricter(
    layers: &Layers,
    scenario: &Scenario,
    error: ModelError,
) -> Result<Option<Layers>, Error> {
    let mut changed = None;
    for Goal { figure, relation, bound } in &scenario.goals {
        let Some(share) = error_of(figure, error) else { continue };
        let (bound, unit) = match (Figure::named(figure).unit, relation) {
            (Unit::Seconds, Relation::Below | Relation::AtMost) => (bound / (1.0 + share), "s"),
            (Unit::Ratio, Relation::Below | Relation::AtMost) => (bound / (1.0 + share), ""),
            (Unit::PerSecond, Relation::Above | Relation::AtLeast) => (bound * (1.0 + share), "/s"),
            _ => continue,
        };
        let goal = format!("{}={} {bound:.9}{unit}", dotted(&["goals", figure]), relation.sign());
        changed = Some(changed.unwrap_or_else(|| layers.clone()).set(&goal)?);
    }
    Ok(changed)
}

/// Returns the error of the measured figure that this one is most like, if it is like any.
fn error_of(figure: &str, ModelError { ready, exec, makespan }: ModelError) -> Option<f64> {
    let has = |names: &[&str]| figure.split('.').any(|part| names.contains(&part));
    let starts = [
        "time_to_ready_s",
        "time_to_served_s",
        "child_ready_s",
        "resume_s",
        "boot_s",
        "reset_s",
        "creates_per_s",
    ];
    let kinds = [
        (has(&starts), ready),
        (has(&["exec_s", "exec_slowdown"]), exec),
        (has(&["time_to_first_result_s"]), ready.max(exec)),
        (has(&["makespan_s", "batch_s", "step_s"]) || figure == "length_s", makespan),
    ];
    kinds.into_iter().find(|(is_like, _)| *is_like).map(|(_, share)| share)
}
