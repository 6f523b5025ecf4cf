//! Why a run missed its goals, found by running the same seed again without each limit.
//!
//! The place where sandboxes waited longest need not be what a goal depends on. A batch that waits
//! for its slowest rollout is hardly any sooner on a cluster with no queue.

mod limits;
#[cfg(test)]
mod tests;
mod wording;

use sandtable_model::facts::{Fact, Observer};
use sandtable_model::units::Time;
use strum::VariantArray;

use super::standing::shortfall;
use super::{LIGHT, Runner};
use crate::error::{Error, ErrorKind};
use crate::results::{Results, Summary, Verdict, Warning};
use crate::scenario::Scenario;
use crate::simulate::Simulate;
use limits::Limit;

pub struct Diagnosis {
    /// One sentence that names the cause.
    pub cause: String,
    /// The figures that show it, and what would help.
    pub evidence: String,
}

/// The reruns of one run.
struct Reruns<'a> {
    runner: Runner<'a>,
    scenario: &'a Scenario,
    run: &'a Results,
}

/// A rerun without some limits.
struct Relief {
    limits: Vec<Limit>,
    summary: Summary,
}

/// Counts the sandboxes and commands of a rerun.
struct Effort(u64);

/// A limit is worth naming if the run comes this share of the way to its goal without it.
const NOTABLE: f64 = 0.1;

impl Diagnosis {
    /// The kind of the warning by which a summary carries a diagnosis.
    const KIND: &str = "bottleneck";

    /// `run` is the simulated run of `scenario`. There is no diagnosis, and no rerun, unless it
    /// missed a goal.
    pub fn of(
        runner: Runner<'_>,
        scenario: &Scenario,
        run: &Results,
    ) -> Result<Option<Self>, Error> {
        let mut missed: Vec<_> = run.summary.goals.iter().filter(|verdict| !verdict.met).collect();
        if missed.is_empty() {
            return Ok(None);
        }
        missed.sort_by_key(|verdict| verdict.implied);
        let reruns = Reruns { runner, scenario, run };
        let is_present = |limit: &Limit| limit.lift(&mut scenario.model.clone(), run);
        let mut limits: Vec<_> = Limit::VARIANTS.iter().copied().filter(is_present).collect();
        limits.sort_by_key(|limit| limit.had_room(run));
        let ideal = reruns.without(vec![limits.clone()])?.pop();
        // Where all limits together hardly matter, only a very short run is worth trying without each.
        let is_worth_more_runs = super::effort(run) < LIGHT / 20
            || ideal.as_ref().is_none_or(|ideal| missed.iter().any(|it| ideal.gain(it) >= NOTABLE));
        let each = limits.iter().filter(|_| is_worth_more_runs).map(|limit| vec![*limit]);
        let alone = reruns.without(each.collect())?;

        let (curable, incurable): (Vec<_>, Vec<_>) = missed.into_iter().partition(|missed| {
            ideal.iter().chain(&alone).any(|relief| relief.cures(&[missed], run))
        });
        let mut parts = Vec::new();
        if let Some(first) = curable.first() {
            let cures: Vec<_> = alone.iter().filter(|relief| relief.cures(&curable, run)).collect();
            let together = match ideal.as_ref().filter(|ideal| ideal.cures(&curable, run)) {
                Some(ideal) if cures.is_empty() => Some(reruns.fewest(ideal, &alone, &curable)?),
                _ => None,
            };
            let cures = match (&together, cures) {
                (Some(together), _) => vec![together],
                (None, cures) if !cures.is_empty() => cures,
                // No rerun meets all these goals, so the first is explained by itself.
                _ => Vec::from_iter(alone.iter().chain(&ideal).find(|it| it.cures(&[first], run))),
            };
            parts.push(wording::of_limits(first, &cures, &scenario.model, run));
        }
        if let Some((first, ideal)) = incurable.first().zip(ideal.as_ref()) {
            let notable = alone.iter().filter(|relief| relief.gain(first) >= NOTABLE);
            let best = notable.rev().max_by(|a, b| a.gain(first).total_cmp(&b.gain(first)));
            parts.push(wording::of_the_work(first, ideal, best));
        }
        Ok(parts.into_iter().reduce(|first, second| Self {
            cause: first.cause,
            evidence: format!(
                "{} Another goal has another cause. {}",
                first.evidence,
                second.words()
            ),
        }))
    }

    pub fn words(&self) -> String {
        format!("{} {}", self.cause, self.evidence)
    }

    /// Puts the diagnosis into a summary, from which the terminal, the report and programs read it.
    pub fn add_to(&self, summary: &mut Summary) {
        summary.warnings.push(Warning { kind: Self::KIND.into(), message: self.words() });
    }

    /// The diagnosis that a summary carries.
    pub fn carried_by(summary: &Summary) -> Option<Self> {
        let warning = summary.warnings.iter().find(|warning| warning.kind == Self::KIND)?;
        let (cause, evidence) = warning.message.split_once(". ")?;
        Some(Self { cause: format!("{cause}."), evidence: evidence.into() })
    }
}

impl Reruns<'_> {
    /// Reruns the seed without each set of limits. A rerun that cannot finish is left out, since
    /// clients that nothing holds back may ask for work without end.
    fn without(&self, sets: Vec<Vec<Limit>>) -> Result<Vec<Relief>, Error> {
        let most = 8 * super::effort(self.run) + 2 * LIGHT;
        let doing = "a goal was missed: running without each limit";
        let reliefs = self.runner.each(sets.len(), doing, |number, _| {
            let (limits, mut freed) = (sets[number].clone(), self.scenario.clone());
            limits.iter().for_each(|limit| _ = limit.lift(&mut freed.model, self.run));
            let look = |_, effort: &Effort| match effort.0 > most {
                true => Err(Error::input("the rerun grew too long")),
                false => self.runner.watch.check(),
            };
            match freed.simulate_watched(Effort(0), look) {
                Ok((Results { summary, .. }, effort)) => {
                    Ok((effort.0 <= most).then_some(Relief { limits, summary }))
                }
                Err(error) if error.kind() == ErrorKind::Input => Ok(None),
                Err(error) => Err(error),
            }
        })?;
        Ok(reliefs.into_iter().flatten().collect())
    }

    /// Finds a set of limits that explains the misses when no single one does. It puts each limit
    /// back in turn, the least harmful first, and keeps out only those that bring a miss back.
    fn fewest(
        &self,
        ideal: &Relief,
        alone: &[Relief],
        missed: &[&Verdict],
    ) -> Result<Relief, Error> {
        let gain = |limit: &Limit| {
            let relief = alone.iter().find(|relief| relief.limits == [*limit]);
            relief.map_or(0.0, |relief| missed.iter().map(|it| relief.gain(it).max(0.0)).sum())
        };
        // Among equals, those that are hardest to change are put back first.
        let mut order: Vec<_> = ideal.limits.iter().copied().rev().collect();
        order.sort_by(|a, b| gain(a).total_cmp(&gain(b)));
        let mut fewest = Relief { limits: ideal.limits.clone(), summary: ideal.summary.clone() };
        for limit in order {
            let rest: Vec<_> = fewest.limits.iter().copied().filter(|it| *it != limit).collect();
            if rest.len() > 1 {
                let rerun = self.without(vec![rest])?.pop();
                fewest = rerun.filter(|rerun| rerun.cures(missed, self.run)).unwrap_or(fewest);
            }
        }
        Ok(fewest)
    }
}

impl Relief {
    /// Returns the rerun's verdict on the goal of `missed`. It has an implied goal only if it
    /// missed that.
    fn verdict(&self, missed: &Verdict) -> Verdict {
        let own = self.summary.goals.iter().find(|verdict| verdict.goal == missed.goal);
        own.cloned().unwrap_or_else(|| Verdict {
            value: Some(0.0),
            met: true,
            implied: false,
            ..missed.clone()
        })
    }

    /// Returns whether the rerun meets these goals, and loses no kind of work that `run` kept.
    fn cures(&self, missed: &[&Verdict], run: &Results) -> bool {
        let is_new = |loss: &Verdict| run.summary.goals.iter().all(|old| old.goal != loss.goal);
        missed.iter().all(|missed| self.verdict(missed).met)
            && !self.summary.goals.iter().any(is_new)
    }

    /// Returns how much of the way from the missed figure to its goal the rerun comes, up to 1.
    fn gain(&self, missed: &Verdict) -> f64 {
        let own = self.verdict(missed);
        let [before, after] = [missed, &own].map(|it| shortfall(&it.goal, it.value));
        match (before.is_finite(), after.is_finite()) {
            _ if own.met => 1.0,
            (true, true) if before > 1.0 => (before - after) / (before - 1.0),
            (false, true) => 1.0 / after,
            _ => 0.0,
        }
    }
}

impl Observer for Effort {
    fn observe(&mut self, _: Time, fact: Fact<'_>) {
        self.0 += u64::from(matches!(fact, Fact::Arrived(_) | Fact::Command { .. }));
    }
}
