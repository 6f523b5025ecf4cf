//! What a plan found, in sentences and as `plan.json`.

use serde_json::{Value, json};

use super::binding::{Binding, UNSLOWED};
use super::plateau::Closest;
use super::{Aim, Outcome, Plan, Point, Sensitivity, Series, Trial, Verdict};
use crate::study::reliability::RISK;
use crate::study::{self, Diagnosis, Reliability};
use crate::{answer, words};

impl Plan {
    /// Returns the answer, or else the value that came nearest to the goals.
    pub fn subject(&self) -> &Point {
        self.series.subject()
    }

    pub fn headline(&self) -> String {
        let (series, key) = (&self.series, &self.series.knob.key);
        let Some(answer) = series.answer() else {
            let subject = series.subject();
            let within = if series.knob.is_ranged { " within --range" } else { "" };
            let meets =
                if subject.verdict == Verdict::Unsure { "is shown to meet" } else { "meets" };
            let often = match subject.seeds_met() {
                (0, _) => String::new(),
                _ => format!(" in {} of runs", words::percent(series.test.share)),
            };
            return format!("No value of {key}{within} {meets} the goals{often}.");
        };
        let (aim, value) = (series.knob.aim.word(), &answer.value);
        match series.is_bounded() {
            true => format!("The {aim} {key} that meets the goals is {value}."),
            false => format!("The goals are still met at {key} = {value}, where the search ends."),
        }
    }

    /// Says how far the headline can be trusted, or what stood in the way.
    pub fn grounds(&self) -> String {
        let series = &self.series;
        let Outcome::Failed(closest) = series.outcome else {
            return series.subject().confidence(series.test);
        };
        let (key, point, values) = (&series.knob.key, series.subject(), series.by_value());
        let (low, high) = (&values[0].value, &values[values.len() - 1].value);
        let tried =
            format!("{} from {low} to {high}", words::several(values.len() as u64, "value"));
        let found = match closest.is_plateau {
            true if closest.notch == series.points[0].notch => {
                format!("Over {tried}, {key} makes no difference. At {}", point.value)
            }
            true => format!(
                "Nothing improves past {key} = {}, though {tried} were tried. There",
                point.value
            ),
            false => format!("Of {tried}, the nearest was {key} = {}. There", point.value),
        };
        format!("{found} the goals are {}.", point.words())
    }

    /// Says what runs short, how much commands are slowed and what it costs, each under a label.
    pub fn remarks(&self) -> Vec<(&'static str, String)> {
        let (point, binding) = (self.subject(), self.series.binding());
        let slowdown = ["p50", "p99"].map(|key| point.figure(&format!("exec_slowdown.{key}")).mean);
        let slowdown = slowdown[0].zip(slowdown[1]).map(|(p50, p99)| {
            let why = match point.runs.iter().any(|run| run.timeline.cores_ran_short()) {
                // Cores may run short while no command does, as when a pool boots.
                _ if p99 < UNSLOWED => "",
                true => " Nodes run short of cores at times.",
                false => {
                    " No node runs short of cores: that is the cost of \
                     starting a command, storage, a pause, or the nodes’ speed."
                }
            };
            format!(
                "A command takes {p50:.2}× its time alone at the \
                 median, and {p99:.2}× at p99.{why}"
            )
        });
        let cost =
            point.runs.first().and_then(|run| run.summary.cost_words(&point.scenario.prices));
        let cost = point.cost_words().or(cost).map(|cost| format!("At {}, {cost}.", point.value));
        let binding = binding.filter(|_| self.diagnosis.is_none());
        let remarks = [
            ("Why", self.diagnosis.as_ref().map(Diagnosis::words)),
            ("Limit", binding.map(|(binding, at)| binding.words(at, &format!("at {}", at.value)))),
            ("Commands", slowdown),
            ("Cost", cost),
            ("Error", self.margin.as_ref().map(|it| it.words.clone())),
            ("Basis", answer::unmeasured(&point.scenario)),
        ];
        remarks.into_iter().filter_map(|(label, text)| Some((label, text?))).collect()
    }

    pub fn warnings(&self) -> Vec<String> {
        let series = &self.series;
        let mut warnings = Vec::from_iter(series.not_monotone());
        warnings.extend(series.answer().and_then(|answer| answer.too_few_seeds(series.test)));
        if series.answer().is_some() && !series.is_bounded() {
            let side = if series.knob.aim == Aim::Least { "lower" } else { "higher" };
            warnings.push(format!(
                "The goals put no bound on {} that was found. A {side} value was not \
                 tried: the scenario allows none, or it needs --range.",
                series.knob.key
            ));
        }
        warnings.extend(self.subject().warnings());
        warnings
    }

    /// Says where one changed assumption puts the answer.
    pub fn moved(&self, one: &Sensitivity) -> String {
        let knob = &self.series.knob;
        let beyond = if knob.aim == Aim::Least { "over" } else { "under" };
        match (one.missed, one.met) {
            (None, _) => "still does".into(),
            (Some(missed), Some(met)) if met - missed == 1 => knob.at(met).to_string(),
            (Some(missed), Some(met)) => {
                let mut ends = [knob.at(missed + 1), knob.at(met)];
                ends.sort_by(|a, b| a.number.total_cmp(&b.number));
                format!("{} to {}", ends[0], ends[1])
            }
            (Some(missed), None) => format!("{beyond} {}, if any", knob.at(missed)),
        }
    }

    pub fn to_json(&self) -> String {
        let (series, answer) = (&self.series, self.series.answer());
        let value = |notch: Option<i64>| notch.map(|notch| number(series.knob.at(notch).value()));
        let sensitivity = self.sensitivity.iter().map(|one| {
            json!({ "change": one.change, "keys": one.keys, "missed_at": value(one.missed), "met_at": value(one.met), "worst_goal": one.worst })
        });
        let at_answer = |figure: &str| answer.map(|answer| answer.figure(figure));
        let mut plan =
            json!({ "format": study::FORMAT, "study": "plan", "aim": series.knob.aim.word() });
        let rest = json!({
            "confidence": self.share_shown().map(|_| 1.0 - RISK),
            "share_of_runs": self.share_shown(),
            "why": self.diagnosis.as_ref().map(Diagnosis::words),
            "seed": self.subject().scenario.model.seed,
            "goals": answer.map(|answer| answer.goals()),
            "binding": series.binding().map(|(binding, _)| binding),
            "exec_slowdown": { "p50": at_answer("exec_slowdown.p50"), "p99": at_answer("exec_slowdown.p99") },
            "headroom": answer.map(|answer| answer.headroom()),
            "sensitivity": sensitivity.collect::<Value>(),
            "model_error": self.margin,
            "basis": answer::unmeasured(&self.subject().scenario),
            "rivals": [],
            "warnings": self.warnings(),
        });
        for (key, value) in [series.to_json(), rest].iter().filter_map(Value::as_object).flatten() {
            plan[key] = value.clone();
        }
        format!("{plan:#}\n")
    }

    fn share_shown(&self) -> Option<f64> {
        self.series.answer()?.share_shown(self.series.test)
    }
}

/// What a trial that passed a test has shown.
impl Trial {
    /// The share of single runs that meet the goals, unless that rests on one seed.
    pub(super) fn share_shown(&self, test: Reliability) -> Option<f64> {
        (self.runs.len() > 1).then(|| test.share_shown())
    }

    pub(super) fn confidence(&self, test: Reliability) -> String {
        let (met, seeds) = self.seeds_met();
        match self.share_shown(test) {
            None => "That is from one seed, so it has no confidence.".into(),
            Some(share) => format!(
                "With {} confidence, at least {} of single runs meet every goal there. Of {seeds} \
                 seeds, {met} did.",
                words::percent(1.0 - RISK),
                words::percent(share)
            ),
        }
    }

    pub(super) fn too_few_seeds(&self, test: Reliability) -> Option<String> {
        let Reliability { share, most_seeds } = test;
        (self.share_shown(test)? < share).then(|| {
            format!(
                "{most_seeds} seeds are too few to show that {} of runs meet the goals. Leave out \
                 --seeds, or give at least {}.",
                words::percent(share),
                Reliability::seeds_needed(share, 0)
            )
        })
    }
}

impl Series {
    pub fn by_value(&self) -> Vec<&Point> {
        let mut points: Vec<_> = self.points.iter().collect();
        points.sort_by(|a, b| a.value.number.total_cmp(&b.value.number));
        points
    }

    /// Returns the least generous value that meets the goals.
    fn least(&self) -> Option<&Point> {
        self.points.iter().find(|point| point.verdict == Verdict::Met)
    }

    /// Returns the nearest less generous value, which misses the goals.
    pub fn edge(&self) -> Option<&Point> {
        let least = self.least()?;
        self.points
            .iter()
            .rfind(|point| point.notch < least.notch && point.verdict != Verdict::Refused)
    }

    /// A whole number that is met at 0 or 1 cannot go lower, whatever the goals.
    fn is_bounded(&self) -> bool {
        let is_floor = |answer: &Point| {
            self.knob.aim == Aim::Least && (0..=1).contains(&answer.notch) && self.knob.is_stepped()
        };
        self.edge().is_some() || self.least().is_some_and(is_floor)
    }

    fn binding(&self) -> Option<(Binding, &Point)> {
        let point = if self.answer().is_some() { self.edge()? } else { self.subject() };
        Binding::at(point, &self.knob.path).map(|binding| (binding, point))
    }

    fn not_monotone(&self) -> Option<String> {
        let answer = self.answer()?;
        let missed = self
            .points
            .iter()
            .find(|point| point.notch > answer.notch && point.verdict == Verdict::Missed)?;
        let (side, beyond) =
            if self.knob.aim == Aim::Least { ("more", "lower") } else { ("less", "higher") };
        Some(format!(
            "The response is not monotone: the goals are met at {} = {}, but at {} the goals are {}. So {side} is not always \
             safe, and a {beyond} value that was not tried might do. `sim sweep` shows the whole curve.",
            self.knob.key,
            answer.value,
            missed.value,
            missed.words()
        ))
    }

    fn to_json(&self) -> Value {
        let point = |point: &Point| {
            let (missed, seeds) = (point.missed().len(), point.tried().count());
            json!({ "value": number(point.value.value()), "verdict": point.verdict, "seeds": seeds, "seeds_missed": missed, "cost": point.price(), "goals": point.goals() })
        };
        let is_plateau = matches!(self.outcome, Outcome::Failed(Closest { is_plateau: true, .. }));
        let answer = self.answer();
        json!({
            "key": self.knob.key,
            "answer": answer.map(|answer| number(answer.value.value())),
            "set": answer.map(|answer| format!("{}={}", self.knob.key, answer.value)),
            "cost": answer.and_then(|answer| answer.price()),
            "cloud_cost": answer.and_then(|answer| answer.cloud_price()),
            "plateau": is_plateau.then(|| number(self.subject().value.value())),
            "bounded": answer.map(|_| self.is_bounded()),
            "monotone": self.not_monotone().is_none(),
            "curve": self.by_value().into_iter().map(point).collect::<Value>(),
        })
    }
}

/// Writes a value as JSON. A whole number stays whole, so that a script can pass it to `--set`.
pub(super) fn number(value: f64) -> Value {
    if value.fract() == 0.0 && value < 1e19 { (value as u64).into() } else { value.into() }
}
