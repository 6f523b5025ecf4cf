//! What a search for the cheapest mix found, in sentences that need no engineer, and as `plan.json`.

use serde_json::{Value, json};

use super::mixes::MOST_MIXES;
use super::what_if::SHARES;
use super::{Basis, Candidate, Choice, Space};
use crate::error::printable;
use crate::results::StepParts;
use crate::study::plan::Verdict;
use crate::study::plan::binding::Binding;
use crate::study::plan::findings::number;
use crate::study::reliability::RISK;
use crate::study::statistics::Estimate;
use crate::study::{self, Diagnosis};
use crate::{answer, words};

/// The opening names at most this many of the inputs that would change the choice.
const MOST_WHAT_IFS: usize = 3;
/// A fleet with less than this share unused counts as full.
const FULL_FLEET: f64 = 0.05;

impl Space {
    /// Describes a mix: `12 “metal” nodes, with hosted sandboxes for the overflow`. It names only
    /// the settings that the search has changed.
    pub fn describe(&self, candidate: &Candidate) -> String {
        let (model, mix) = (&candidate.scenario.model, &candidate.mix);
        let own = model.nodes.iter().filter(|group| !group.is_rented && !group.is_hosted);
        let own = own.map(|group| {
            words::several(group.count.into(), &format!("“{}” node", printable(&group.name, 40)))
        });
        let (own, mut with) = (own.collect::<Vec<_>>(), Vec::new());
        if own.is_empty() {
            return "hosted sandboxes alone".into();
        } else if candidate.overflows(usize::MAX) {
            let taker = if model.hosted().is_some() { "hosted sandboxes" } else { "rented nodes" };
            with.push(format!("{taker} for the overflow"));
        }
        for (at, axis) in self.axes.iter().enumerate() {
            if axis.price.is_some() || mix[at] == axis.knob.start {
                continue;
            }
            let value = self.value(at, mix);
            with.push(match axis.knob.path.iter().map(String::as_str).collect::<Vec<_>>()[..] {
                ["nodes", _, "cpu_overcommit"] if own.len() == 1 => {
                    format!("a CPU overcommit of {value}")
                }
                ["nodes", name, "cpu_overcommit"] => {
                    format!("a CPU overcommit of {value} on “{name}”")
                }
                ["pools", name, "size"] => format!("{value} in the pool “{name}”"),
                ["cloud" | "hosted", "above"] => format!("overflow from a load of {value}"),
                _ => format!("{} = {value}", axis.knob.key),
            });
        }
        let with = if with.is_empty() { String::new() } else { format!(", with {}", list(&with)) };
        list(&own) + &with
    }
}

impl Choice {
    pub fn headline(&self) -> String {
        let Some(answer) = self.answer() else {
            let is_ranged = self.space.kinds().iter().any(|at| self.space.axes[*at].knob.is_ranged);
            let within = if is_ranged { " within --range" } else { "" };
            return format!("No mix that was tried{within} is shown to meet the goals.");
        };
        let (mix, cost) = (self.space.describe(answer), self.amount(self.cost(answer)));
        format!("The cheapest way to meet the goals is {mix}. It costs {cost}.")
    }

    /// Says how far the headline can be trusted, or what came nearest.
    pub fn grounds(&self) -> String {
        let (tried, subject) = (words::count(self.tried.len() as u64), self.subject());
        match self.answer() {
            Some(answer) => format!(
                "It is the best of {tried} that were tried. {}",
                answer.confidence(self.test)
            ),
            None => format!(
                "Of {tried}, the nearest was {}. There the goals are {}.",
                self.space.describe(subject),
                subject.words()
            ),
        }
    }

    /// Writes a cost with what it buys: `$412 a training step`.
    pub fn amount(&self, cost: f64) -> String {
        let (prices, jobs) = (&self.space.start.prices, self.jobs());
        match self.space.basis {
            Basis::Cluster => prices.price(cost),
            Basis::Step if !cost.is_finite() => {
                "an unknown amount, since no step was finished".into()
            }
            Basis::Step if jobs > 1 => format!("{} for a step of each job", prices.money(cost)),
            Basis::Step => format!("{} a training step", prices.money(cost)),
        }
    }

    /// Says what follows the headline, each under a label.
    pub fn remarks(&self) -> Vec<(&'static str, String)> {
        let Some(answer) = self.answer() else {
            return Vec::from_iter(self.diagnosis.as_ref().map(|it| ("Why", it.words())));
        };
        let sentence = |clause: String| words::capitalised(&clause) + ".";
        let (scenario, charges) = (&answer.scenario, self.charges(answer));
        let items = charges.named().iter().filter(|(_, amount)| *amount > Some(0.0)).count();
        let hourly = answer.price().filter(|_| self.space.basis == Basis::Step);
        let hourly = hourly.map(|price| format!("it comes to {}", scenario.prices.price(price)));
        let bill = (items > 1).then(|| charges.words(&scenario.prices)).into_iter().chain(hourly);
        let break_even = answer::break_even(&answer.runs[0].summary).into_iter().map(sentence);
        let bottleneck =
            [full_fleet(answer), self.slowest_part(answer), idle_gpus(answer), self.limit()];
        let remarks = [
            ("Bottleneck", bottleneck.into_iter().flatten().collect()),
            ("Runner-up", Vec::from_iter(self.second(answer))),
            ("The bill", bill.map(sentence).collect()),
            ("Break-even", break_even.collect()),
            ("What would change it", self.turns()),
            ("Error", Vec::from_iter(self.margin.as_ref().map(|it| it.words.clone()))),
            ("Basis", Vec::from_iter(answer::unmeasured(scenario))),
        ];
        let said = remarks.into_iter().filter(|(_, sentences)| !sentences.is_empty());
        said.map(|(label, sentences)| (label, sentences.join(" "))).collect()
    }

    pub fn warnings(&self) -> Vec<String> {
        let (subject, mut warnings) = (self.subject(), Vec::new());
        if let keys @ [_, ..] = &subject.scenario.prices.missing[..] {
            let keys: Vec<_> = keys.iter().take(4).map(|key| format!("`{key}`")).collect();
            warnings.push(format!(
                "What has no price counts as free, so the cheapest mix may leave it idle. Set {}.",
                list(&keys)
            ));
        }
        // A mix with none of the kinds may be no cluster at all.
        let kinds = self.space.kinds();
        let has_nodes = |mix: &[i64]| kinds.is_empty() || kinds.iter().any(|kind| mix[*kind] > 0);
        let refused: Vec<_> = self.refused.iter().filter(|(mix, _)| has_nodes(mix)).collect();
        if let Some((mix, why)) = refused.first() {
            warnings.push(format!(
                "{} could not be run, and a cheaper one may be among them. With {}: {}",
                words::several(refused.len() as u64, "mix"),
                self.space.settings(mix).join(" "),
                why.to_string().lines().next().unwrap_or_default()
            ));
        }
        if self.is_cut_short {
            warnings.push(format!(
                "The search stopped after {MOST_MIXES} mixes, and a cheaper one may remain. Name \
                 fewer keys, or give a `--step`."
            ));
        }
        if let Some(answer) = self.answer() {
            warnings.extend(answer.too_few_seeds(self.test));
            for (axis, notch) in self.space.axes.iter().zip(&answer.mix) {
                let (knob, is_the_end) = (&axis.knob, notch == axis.knob.notches.end());
                if is_the_end
                    && (axis.price.is_some() || *notch != knob.start)
                    && knob.path[1] != "above"
                {
                    warnings.push(format!(
                        "{} is {}, where its search ends, and more may be cheaper.",
                        knob.key,
                        knob.at(*notch)
                    ));
                }
            }
            if self.overcommits_blindly(answer) {
                warnings.push(
                    "The search raised the CPU overcommit, and no command uses any CPU, so that \
                     looks free. Give commands their `exec.cpu`, or name the keys to search."
                        .into(),
                );
            }
        }
        warnings.extend(subject.warnings());
        warnings
    }

    pub fn to_json(&self) -> String {
        let (answer, share) =
            (self.answer(), self.answer().and_then(|it| it.share_shown(self.test)));
        let what_ifs = self.what_ifs.iter().map(|one| {
            json!({ "change": one.change, "keys": one.keys, "by": one.by, "instead": one.instead })
        });
        let tried = self.tried.iter().map(|it| {
            let (settings, cost) = (self.space.settings(&it.mix), it.cost(self.space.basis, self.glance));
            json!({ "settings": settings, "verdict": it.verdict, "seeds": it.tried().count(), "seeds_missed": it.missed().len(), "objective": cost })
        });
        let at_answer = |figure: &str| answer.map(|answer| answer.figure(figure));
        let mut plan = json!({ "format": study::FORMAT, "study": "plan", "aim": "cheapest" });
        let rest = json!({
            "objective": if self.space.basis == Basis::Step { "step_cost" } else { "cost" },
            "confidence": share.map(|_| 1.0 - RISK),
            "share_of_runs": share,
            "why": self.diagnosis.as_ref().map(Diagnosis::words),
            "seed": self.space.start.model.seed,
            "goals": answer.map(|answer| answer.goals()),
            "binding": self.binding().map(|(binding, _)| binding),
            "exec_slowdown": { "p50": at_answer("exec_slowdown.p50"), "p99": at_answer("exec_slowdown.p99") },
            "headroom": answer.map(|answer| answer.headroom()),
            "sensitivity": what_ifs.collect::<Value>(),
            "rivals": self.finalists[1..].iter().map(|it| self.finalist(it)).collect::<Value>(),
            "tried": tried.collect::<Value>(),
            "model_error": self.margin,
            "basis": answer::unmeasured(&self.subject().scenario),
            "warnings": self.warnings(),
        });
        let parts = [self.finalist(self.subject()), rest];
        for (key, value) in parts.iter().filter_map(Value::as_object).flatten() {
            plan[key] = value.clone();
        }
        format!("{plan:#}\n")
    }

    fn finalist(&self, finalist: &Candidate) -> Value {
        let (space, lead) = (&self.space, self.space.lead(&finalist.mix));
        let (key, value) = (&space.axes[lead].knob.key, space.value(lead, &finalist.mix));
        let met = Some(finalist).filter(|it| it.verdict == Verdict::Met);
        let hour = met.and_then(|it| it.charges(Basis::Cluster, self.seeds));
        json!({
            "mix": space.describe(finalist),
            "settings": met.map(|it| space.settings(&it.mix)),
            "key": key,
            "answer": met.map(|_| number(value.value())),
            "set": met.map(|_| format!("{key}={value}")),
            "cost": hour.and_then(|hour| hour.total()),
            "cloud_cost": hour.and_then(|hour| hour.cloud),
            "step_cost": met.filter(|_| space.basis == Basis::Step).map(|it| self.cost(it)),
            "items": met.map(|it| self.charges(it)),
        })
    }

    fn jobs(&self) -> usize {
        self.space.start.model.workloads.iter().filter(|it| it.options.job.is_some()).count()
    }

    fn binding(&self) -> Option<(Binding, &Candidate)> {
        let at = if self.answer().is_some() { self.leaner.as_ref()? } else { self.subject() };
        let searched = &self.space.axes[self.space.lead(&self.subject().mix)].knob.path;
        Binding::at(at, searched).filter(|_| at.verdict != Verdict::Met).map(|it| (it, at))
    }

    /// Says what most of a step of the first job goes on.
    fn slowest_part(&self, answer: &Candidate) -> Option<String> {
        let name = answer.runs[0].summary.activity.jobs.keys().next()?;
        let mut mean = StepParts::default();
        for run in &answer.runs {
            mean.add(
                &run.summary.activity.jobs[name].step_parts_s?,
                1.0 / answer.runs.len() as f64,
            );
        }
        let parts = [
            ("training", mean.training),
            ("waiting for the model’s answers", mean.generation),
            ("waiting for the tools that the model calls", mean.tools),
            ("waiting for the slowest rollouts", mean.stragglers),
            ("waiting for sandboxes", mean.sandboxes()),
            ("updating the weights", mean.weight_update),
            ("preemption", mean.preempted),
        ];
        let step: f64 = parts.iter().map(|(_, seconds)| seconds).sum();
        let (what, seconds) = parts.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
        let of = if self.jobs() > 1 {
            format!(" of “{}”", printable(name, 40))
        } else {
            String::new()
        };
        let sandboxes = match mean.sandboxes() {
            ours if ours >= seconds => String::new(),
            ours if ours < 5e-4 * step => " Sandboxes hold up next to none of it.".into(),
            ours => format!(" Sandboxes hold up {} of it.", words::percent(ours / step)),
        };
        (step > 0.0).then(|| {
            let (step, share) = (words::seconds(step), words::percent(seconds / step));
            format!(
                "A step{of} takes {step}, and its largest part is {what}, at {share}.{sandboxes}"
            )
        })
    }

    /// Says why one step less of the main key will not do.
    fn limit(&self) -> Option<String> {
        let (leaner, answer) = (self.leaner.as_ref()?, self.answer()?);
        let (lead, basis) = (self.space.lead(&answer.mix), self.space.basis);
        let (axis, value) = (&self.space.axes[lead], self.space.value(lead, &leaner.mix));
        let place = match axis.price {
            Some(_) => words::amount(value.number, &format!("“{}” node", axis.knob.path[1])),
            None => format!("{} = {value}", axis.knob.key),
        };
        if let Some((binding, _)) = self.binding() {
            let why = binding.name().map(|name| format!(", and the limit is {name}"));
            let (misses, why) = (leaner.misses(), why.unwrap_or_default());
            return Some(format!("With {place}, {misses} runs miss a goal{why}."));
        }
        let more = leaner.cost(basis, self.glance) - answer.cost(basis, self.glance);
        let why = match leaner.overflows(self.glance) {
            true => "more work overflows",
            false => "a step takes longer",
        };
        (more > 0.0 && more.is_finite()).then(|| {
            format!(
                "With {place}, {why}, which adds {} to the cost.",
                answer.scenario.prices.money(more)
            )
        })
    }

    fn second(&self, answer: &Candidate) -> Option<String> {
        let Some(second) = self.runner_up() else {
            return Some("No other mix was shown to meet the goals.".into());
        };
        let (cost, basis) = (self.cost(second), self.space.basis);
        let more = cost - self.cost(answer);
        let gaps = answer.runs.iter().zip(&second.runs).take(self.seeds).filter_map(|(a, b)| {
            Some(basis.charges(&b.summary)?.total()? - basis.charges(&a.summary)?.total()?)
        });
        let gap = Estimate::of(gaps)?;
        let doubt = match gap.count > 1 && gap.margin(RISK / 2.0) > more {
            true => " That is within the scatter between runs, so either will do.",
            false => "",
        };
        let than = match more / self.cost(answer) {
            share if share > 1e-9 && share.is_finite() => {
                format!(
                    ", or {} ({}) more",
                    answer.scenario.prices.money(more),
                    words::percent(share)
                )
            }
            _ => String::new(),
        };
        Some(format!(
            "The next best is {}. It costs {}{than}.{doubt}",
            self.space.describe(second),
            self.amount(cost)
        ))
    }

    /// Names the smallest changes of an input that overturn the choice.
    fn turns(&self) -> Vec<String> {
        let turns = self.what_ifs.iter().filter_map(|one| {
            Some(format!("With {}, choose {}.", one.change, one.instead.as_ref()?))
        });
        match turns.take(MOST_WHAT_IFS).collect::<Vec<_>>() {
            turns if turns.is_empty() && !self.what_ifs.is_empty() => {
                let most = words::percent(SHARES[SHARES.len() - 1]);
                vec![format!("The choice stands if any one assumption is {most} worse.")]
            }
            turns => turns,
        }
    }

    fn overcommits_blindly(&self, answer: &Candidate) -> bool {
        let mut axes = self.space.axes.iter().zip(&answer.mix);
        axes.any(|(axis, notch)| {
            axis.knob.key.ends_with(".cpu_overcommit") && *notch > axis.knob.start
        }) && answer.runs[0].summary.cpu.core_seconds.is_none_or(|used| used == 0.0)
    }
}

/// Names a fleet that is as good as always full. It sets the pace, whichever part of a step is longest.
fn full_fleet(answer: &Candidate) -> Option<String> {
    let idle = |name: &String| answer.figure(&format!("inference.{name}.idle_share")).mean;
    let mut fleets = answer.runs[0].summary.activity.inference.keys();
    let name = fleets.find(|name| idle(name).is_some_and(|idle| idle < FULL_FLEET))?;
    Some(format!("The inference GPUs of “{}” are full, and set the pace.", printable(name, 40)))
}

/// Says how much of the time of the GPUs goes unused, in the first job and the first fleet.
fn idle_gpus(answer: &Candidate) -> Option<String> {
    let activity = &answer.runs[0].summary.activity;
    let job = activity.jobs.iter().next().filter(|(_, job)| job.gpu_seconds.is_some());
    let job = job.map(|(name, _)| ("training", format!("jobs.{name}.trainer_idle_share")));
    let fleet = activity.inference.keys().next();
    let fleet = fleet.map(|name| ("inference", format!("inference.{name}.idle_share")));
    let shares = job.into_iter().chain(fleet).filter_map(|(kind, figure)| {
        Some(format!("{} of the {kind} GPUs’ time", words::percent(answer.figure(&figure).mean?)))
    });
    let shares: Vec<_> = shares.collect();
    (!shares.is_empty()).then(|| format!("In all, {} goes unused.", list(&shares)))
}

/// Joins items as `a, b and c`.
fn list(items: &[String]) -> String {
    match items {
        [most @ .., last] if !most.is_empty() => format!("{} and {last}", most.join(", ")),
        _ => items.concat(),
    }
}
