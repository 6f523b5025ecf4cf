//! What a plan found, in sentences and as `plan.json`.

use serde_json::{Value, json};

use super::binding::{Binding, UNSLOWED};
use super::plateau::Closest;
use super::{Aim, Outcome, Plan, Point, Sensitivity, Series, Verdict};
use crate::scenario::blind_overcommit;
use crate::study::reliability::RISK;
use crate::study::{self, Diagnosis, Reliability};
use crate::words;

impl Plan {
    pub fn chosen(&self) -> &Series {
        &self.series[0]
    }

    /// Returns the answer, or else the value that came nearest to the goals.
    pub fn subject(&self) -> &Point {
        self.chosen().subject()
    }

    pub fn headline(&self) -> String {
        let (series, key) = (self.chosen(), &self.chosen().knob.key);
        let Some(answer) = series.answer() else {
            let subject = series.subject();
            let within = if series.knob.is_ranged { " within --range" } else { "" };
            let meets =
                if subject.verdict == Verdict::Unsure { "is shown to meet" } else { "meets" };
            let often = match subject.seeds_met() {
                (0, _) => String::new(),
                _ => format!(" in {} of runs", words::percent(series.test.share)),
            };
            return match self.is_choice {
                true => {
                    format!("No number of any of these nodes{within} {meets} the goals{often}.")
                }
                false => format!("No value of {key}{within} {meets} the goals{often}."),
            };
        };
        match (self.is_choice, series.is_bounded()) {
            (true, _) => format!("The cheapest that meets the goals is {key} = {}.", answer.value),
            (_, true) => format!(
                "The {} {key} that meets the goals is {}.",
                series.knob.aim.word(),
                answer.value
            ),
            _ => format!(
                "The goals are still met at {key} = {}, where the search ends.",
                answer.value
            ),
        }
    }

    /// Says how far the headline can be trusted, or what stood in the way.
    pub fn grounds(&self) -> String {
        let (series, (met, seeds)) = (self.chosen(), self.subject().seeds_met());
        let Outcome::Failed(closest) = series.outcome else {
            return match self.share_shown() {
                None => "That is from one seed, so it has no confidence.".into(),
                Some(share) => format!(
                    "With {} confidence, at least {} of single runs meet every goal there. Of {seeds} \
                     seeds, {met} did.",
                    words::percent(1.0 - RISK),
                    words::percent(share)
                ),
            };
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
        let (point, binding) = (self.subject(), self.chosen().binding());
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
        let cost = point.runs.first().and_then(|run| point.scenario.prices.words(run.summary.cost));
        let with_cloud = point.price().zip(point.cloud_price()).map(|(all, cloud)| {
            let [all, cloud] = [all, cloud].map(|price| point.scenario.prices.price(price));
            format!("the cluster costs {all} on average, of which the cloud takes {cloud}")
        });
        let cost = with_cloud.or(cost).map(|cost| format!("At {}, {cost}.", point.value));
        let binding = binding.filter(|_| self.diagnosis.is_none());
        let remarks = [
            ("Why", self.diagnosis.as_ref().map(Diagnosis::words)),
            ("Limit", binding.map(|(binding, at)| binding.words(at))),
            ("Commands", slowdown),
            ("Cost", cost),
        ];
        remarks.into_iter().filter_map(|(label, text)| Some((label, text?))).collect()
    }

    pub fn warnings(&self) -> Vec<String> {
        let mut warnings: Vec<_> = self.series.iter().filter_map(Series::not_monotone).collect();
        let cut_off = self.series[1..]
            .iter()
            .filter(|rival| rival.knob.is_ranged && rival.answer().is_none());
        warnings.extend(cut_off.map(|rival| {
            format!(
                "{} has no answer within --range, and may be cheaper beyond it.",
                rival.knob.key
            )
        }));
        let series = self.chosen();
        let Reliability { share, most_seeds } = series.test;
        if self.share_shown().is_some_and(|shown| shown < share) {
            warnings.push(format!(
                "{most_seeds} seeds are too few to show that {} of runs meet the goals. Leave out \
                 --seeds, or give at least {}.",
                words::percent(share),
                Reliability::seeds_needed(share, 0)
            ));
        }
        if series.answer().is_some() && !series.is_bounded() {
            let side = if series.knob.aim == Aim::Least { "lower" } else { "higher" };
            warnings.push(format!(
                "The goals put no bound on {} that was found. A {side} value was not \
                 tried: the scenario allows none, or it needs --range.",
                series.knob.key
            ));
        }
        if let groups @ [_, ..] = &blind_overcommit(&self.subject().scenario.model)[..] {
            warnings.push(format!(
                "Memory is overcommitted on the nodes of {} while `resident` is 0, so they never run \
                 out. Say how much the sandboxes really touch, or the answer may be too good.", groups.join(", ")));
        }
        let runs = self.subject().runs.iter().map(|run| &run.summary.warnings[..]);
        warnings.extend(
            study::gather(self.subject().scenario.model.seed, runs)
                .into_iter()
                .map(|warning| warning.message),
        );
        warnings
    }

    /// Says where one changed assumption puts the answer.
    pub fn moved(&self, one: &Sensitivity) -> String {
        let knob = &self.chosen().knob;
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
        let (series, answer) = (self.chosen(), self.chosen().answer());
        let value = |notch: Option<i64>| notch.map(|notch| number(series.knob.at(notch).value()));
        let sensitivity = self.sensitivity.iter().map(|one| {
            json!({ "change": one.change, "keys": one.keys, "missed_at": value(one.missed), "met_at": value(one.met), "worst_goal": one.worst })
        });
        let at_answer = |figure: &str| answer.map(|answer| answer.figure(figure));
        let mut plan = json!({ "format": study::FORMAT, "study": "plan", "aim": if self.is_choice { "cheapest" } else { series.knob.aim.word() } });
        let rest = json!({
            "confidence": self.share_shown().map(|_| 1.0 - RISK),
            "share_of_runs": self.share_shown(),
            "why": self.diagnosis.as_ref().map(Diagnosis::words),
            "seed": self.subject().scenario.model.seed,
            "goals": answer.map(Point::goals),
            "binding": series.binding().map(|(binding, _)| binding),
            "exec_slowdown": { "p50": at_answer("exec_slowdown.p50"), "p99": at_answer("exec_slowdown.p99") },
            "headroom": answer.map(|answer| {
                let groups = answer.scenario.model.nodes.iter().zip(answer.peaks());
                groups.map(|(group, peak)| (group.name.clone(), json!({ "cpu": 1.0 - peak.cpu, "memory": 1.0 - peak.memory, "sandboxes": 1.0 - peak.sandboxes }))).collect::<Value>()
            }),
            "sensitivity": sensitivity.collect::<Value>(),
            "rivals": self.series[1..].iter().map(Series::to_json).collect::<Value>(),
            "warnings": self.warnings(),
        });
        for (key, value) in [series.to_json(), rest].iter().filter_map(Value::as_object).flatten() {
            plan[key] = value.clone();
        }
        format!("{plan:#}\n")
    }

    /// The share of single runs that meet the goals at the answer, unless that rests on one seed.
    fn share_shown(&self) -> Option<f64> {
        let series = self.chosen();
        series.answer().filter(|answer| answer.runs.len() > 1).map(|_| series.test.share_shown())
    }
}

impl Series {
    pub fn by_value(&self) -> Vec<&Point> {
        let mut points: Vec<_> = self.points.iter().collect();
        points.sort_by(|a, b| a.value.number.total_cmp(&b.value.number));
        points
    }

    /// Returns the least generous value that meets the goals. The cheapest may lie above it.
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
            "cost": answer.and_then(Point::price),
            "cloud_cost": answer.and_then(Point::cloud_price),
            "plateau": is_plateau.then(|| number(self.subject().value.value())),
            "bounded": answer.map(|_| self.is_bounded()),
            "monotone": self.not_monotone().is_none(),
            "curve": self.by_value().into_iter().map(point).collect::<Value>(),
        })
    }
}

/// Writes a value as JSON. A whole number stays whole, so that a script can pass it to `--set`.
fn number(value: f64) -> Value {
    if value.fract() == 0.0 && value < 1e19 { (value as u64).into() } else { value.into() }
}
