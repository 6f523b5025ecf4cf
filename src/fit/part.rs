//! One workload of the trace, and its descriptions from the simplest to the most literal.

use std::sync::Arc;

use sandtable_model::recording::Recording;
use sandtable_model::units::Span;
use sandtable_workload::Script;

use super::arrivals::{self, Form, Pattern, Times};
use super::comparison::{Amounts, Comparison, DRAWS, Quantity};
use super::draft::{self, Demands, Draft};
use super::load::{Load, LoadComparison, Outcome, seeds};
use super::{Keys, batches, demands, groups};
use crate::error::Error;

/// How much of the trace a description keeps.
#[derive(Clone, Copy)]
pub(super) enum Rung {
    /// Amounts are drawn one by one if that keeps their distributions, and are otherwise as below.
    Simplest,
    /// Each sandbox of the trace comes once in each round, at any time.
    Whole,
    /// Each comes in its own batch, if a job asks for them.
    InItsBatch,
    /// They arrive when the trace's did, shuffled within a part of so many, and within at most so many
    /// groups.
    Shuffled { parts: u64, most: u64 },
    /// They come in the trace's order, each in its own one of so many parts of the time.
    InOrder { parts: u64 },
}

#[rustfmt::skip]
pub(super) const RUNGS: [Rung; 11] = [
    Rung::Simplest, Rung::Whole, Rung::InItsBatch,
    Rung::Shuffled { parts: 1, most: u64::MAX }, Rung::Shuffled { parts: 8, most: u64::MAX },
    Rung::Shuffled { parts: 64, most: u64::MAX }, Rung::Shuffled { parts: 64, most: 16 },
    Rung::Shuffled { parts: 64, most: 4 }, Rung::Shuffled { parts: 64, most: 2 },
    Rung::InOrder { parts: 512 }, Rung::InOrder { parts: 8_192 },
];

pub(super) struct Part {
    replay: Draft,
    draw_from: Keys,
    /// How many sandboxes in a row are alike, which is 1 if none are.
    group: u64,
    /// The distributions of the amounts, and how what they give compares with the trace.
    drawn: Option<Keys>,
    quantities: [Vec<Quantity>; 2],
    /// What drawing the amounts one by one would get wrong.
    needs_whole: Vec<&'static str>,
    job: Option<Form>,
    /// The simplest form of arrivals that makes the trace's load, or else the nearest.
    open: Form,
}

impl Part {
    /// Fits one of so many `workloads`. With `whole`, no distributions are tried.
    pub fn new(
        (name, start, recording, draw_from): (&String, Span, Arc<Recording>, Keys),
        whole: bool,
        workloads: u64,
    ) -> Result<Self, Error> {
        let (arrivals, demands) = (Form::at_once(start), Demands::Replayed);
        let replay = Draft { name: name.clone(), recording: recording.clone(), arrivals, demands };
        let replayed = draft::scenario(std::slice::from_ref(&replay), None)?;
        let (script, times) = (&Script::all(&replayed.model)[0], Times::new(&recording, start));
        let observed = Amounts::drawn(&replayed.model, recording.count(), u64::MAX);
        let (mut drawn, mut compared) = ((!whole).then(|| demands::keys(&recording)), Vec::new());
        if let Some(keys) = drawn.clone() {
            let fitted = draft::scenario(
                &[Draft { demands: Demands::Drawn(keys), ..replay.clone() }],
                None,
            )?;
            compared = observed.compare(&Amounts::fitted(&fitted.model, DRAWS / workloads.min(20)));
        }
        let group = groups::size(script, recording.count());
        let mut needs_whole: Vec<_> =
            compared.iter().filter(|it| it.differs).map(|it| it.name).collect();
        // No key of a workload that draws its amounts can say any of these.
        let outline = &recording.outline;
        let lost = [
            (outline.includes_overhead, "the `exec` cost that commands include"),
            (outline.has_tokens, "the tokens of each turn"),
            (outline.scratch.0 > 0, "the memory of each command"),
            (group > 1, "the likeness within groups"),
        ];
        needs_whole.extend(lost.into_iter().filter(|it| it.0 && !whole).map(|it| it.1));
        drawn = drawn.filter(|_| needs_whole.is_empty());
        let job = batches::job(times, script);
        // A job asks for whole groups.
        let fits = |job: &Form| matches!(job.pattern, Pattern::Job { batch, .. } if batch.is_multiple_of(group));
        let group = if job.as_ref().is_none_or(fits) { group } else { 1 };
        // Whole sandboxes have the trace's own distributions.
        let (quantities, open) = ([compared, observed.compare(&observed)], arrivals::steady(times));
        let mut part = Self { replay, draw_from, group, drawn, quantities, needs_whole, job, open };
        part.open = part.arrivals(&Outcome::of(&replayed)?.loads[0], workloads)?;
        Ok(part)
    }

    pub fn replay(&self) -> Draft {
        self.replay.clone()
    }

    pub fn draft(&self, rung: Rung) -> Draft {
        let groups = (self.replay.recording.count() / self.group).max(1);
        let usual = || self.job.as_ref().unwrap_or(&self.open).clone();
        let (arrivals, shuffle) = match (rung, &self.drawn) {
            (Rung::Simplest, Some(keys)) => {
                return Draft {
                    arrivals: usual(),
                    demands: Demands::Drawn(keys.clone()),
                    ..self.replay()
                };
            }
            (Rung::Simplest | Rung::Whole, _) => (usual(), groups),
            (Rung::InItsBatch, _) => match usual() {
                job @ Form { pattern: Pattern::Job { batch, .. }, .. } => (job, batch / self.group),
                open => (open, groups),
            },
            // A shuffle of one would be the replay itself, which is no fit.
            (Rung::Shuffled { parts, most }, _) => {
                (Form::recorded(self.replay.arrivals.start), (groups / parts).clamp(2, most))
            }
            (Rung::InOrder { parts }, _) => {
                (arrivals::following(self.times(), parts).unwrap_or_else(|| self.open.clone()), 1)
            }
        };
        let (draw_from, group, shuffle) = (self.draw_from.clone(), self.group, shuffle.max(1));
        Draft { arrivals, demands: Demands::Whole { draw_from, group, shuffle }, ..self.replay() }
    }

    pub fn comparison(&self, draft: &Draft, load: LoadComparison) -> Comparison {
        let (group, shuffle) = match draft.demands {
            Demands::Whole { group, shuffle, .. } => (group, Some(shuffle)),
            _ => (1, None),
        };
        let quantities = self.quantities[usize::from(shuffle.is_some())].iter().cloned();
        Comparison {
            sandboxes: draft.recording.count(),
            quantities: load.gap.into_iter().chain(quantities).collect(),
            peak_alive: load.peak_alive,
            peak_arrivals: load.peak_arrivals,
            differs: load.differs,
            whole: shuffle.is_some(),
            arrivals: draft.arrivals.pattern,
            group,
            shuffle,
            needs_whole: self.needs_whole.clone(),
        }
    }

    fn times(&self) -> Times<'_> {
        Times::new(&self.replay.recording, self.replay.arrivals.start)
    }

    /// The first form of arrivals that makes the trace's load, or else the nearest.
    fn arrivals(&self, trace: &Load, workloads: u64) -> Result<Form, Error> {
        let judged = |form: Form| {
            let draft = Draft { arrivals: form.clone(), ..self.draft(Rung::Simplest) };
            let scenario = draft::scenario(&[draft], None)?;
            let run = |seed| Ok(Outcome::of(&scenario.reseeded(seed))?.loads.remove(0));
            let seeds = 1..=seeds(workloads * self.replay.recording.outline.operations());
            let loads = seeds.map(run).collect::<Result<Vec<_>, Error>>()?;
            let verdict =
                trace.compare(&loads, &scenario.model.workloads[0].arrivals, form.pattern);
            Ok::<_, Error>((form, verdict))
        };
        let rank = |(_, it): &(Form, LoadComparison)| {
            (it.differs.contains(&"peak alive"), it.differs.len(), it.error)
        };
        let mut best = judged(self.open.clone())?;
        // A form that is past a scenario's limits is no candidate.
        let mut others = arrivals::patterned(self.times()).filter_map(|form| judged(form).ok());
        while rank(&best) > (false, 0, 1.0)
            && let Some(other) = others.next()
        {
            // A richer form must be good, or else clearly nearer.
            let (misses_peak, misses, error) = rank(&best);
            if rank(&other) <= (misses_peak, misses, (0.8 * error).max(1.0)) {
                best = other;
            }
        }
        Ok(best.0)
    }
}
