//! What the model's own error adds to an answer. The search is made again, with each goal on a time
//! as much stricter as real times were measured to be longer than simulated ones.

use serde::Serialize;
use serde_json::Value;

use super::findings::number;
use super::knob::Knob;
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
    /// The answer that allows for the error: a value, or the settings of a mix. Null if none does.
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
        let safe = match stricter(&prepared.layers, &plain.scenario, error)? {
            None => Some(plain.notch),
            Some(layers) => {
                let mut knob: Knob = prepared.knob.clone();
                (knob.start, knob.notches) = (plain.notch, plain.notch..=*knob.notches.end());
                let series = question.search(runner, &Prepared { knob, layers })?;
                series.answer().map(|it| it.notch)
            }
        };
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

    /// Does the same for the cheapest mix, which `choose` finds.
    pub(super) fn of_a_mix(
        layers: &Layers,
        choice: &Choice,
        choose: impl FnOnce(&Layers) -> Result<Choice, Error>,
    ) -> Result<Option<Self>, Error> {
        let Some(plain) = choice.answer() else { return Ok(None) };
        let Some(error) = answer::model_error(&plain.scenario) else { return Ok(None) };
        let again = stricter(layers, &plain.scenario, error)?.map(|it| choose(&it)).transpose()?;
        let again = again.as_ref().unwrap_or(choice);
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
    let caps = scenario
        .goals
        .iter()
        .filter(|it| matches!(it.relation, Relation::Below | Relation::AtMost));
    let mut changed = None;
    for Goal { figure, relation, bound } in caps {
        let is_a_time = Figure::named(figure).unit == Unit::Seconds;
        let name = Figure::pattern_of(figure).map_or(figure.as_str(), |(pattern, _)| pattern);
        let (share, unit) = match (is_a_time, name) {
            (true, _) if name.contains("ready") => (error.ready, "s"),
            (true, _) if name.contains("exec_s") => (error.exec, "s"),
            (true, _) => (error.makespan, "s"),
            (false, _) if name.contains("exec_slowdown") => (error.exec, ""),
            (false, _) => continue,
        };
        if share > 0.0 && *bound > 0.0 {
            let goal = format!(
                "{}={} {:.9}{unit}",
                dotted(&["goals", figure]),
                relation.sign(),
                bound / (1.0 + share)
            );
            changed = Some(changed.unwrap_or_else(|| layers.clone()).set(&goal)?);
        }
    }
    Ok(changed)
}
