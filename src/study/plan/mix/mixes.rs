//! Runs the mixes that a search asks for, all with the same seeds, and remembers them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Basis;
use super::axes::{Mix, Space};
use crate::error::{Error, ErrorKind};
use crate::study::plan::plateau::ALIKE;
use crate::study::plan::trial::Run;
use crate::study::plan::{Question, Trial, Verdict};
use crate::study::{self, LIGHT, Reliability, Runner};

/// A mix that was run. Its verdict is not settled while it has had only a glance, in which any
/// miss counts against it.
#[derive(Clone)]
pub struct Candidate {
    pub mix: Mix,
    trial: Trial,
}

/// What the search needs to know of a mix.
#[derive(Clone, Debug)]
pub struct Score {
    pub mix: Mix,
    pub is_met: bool,
    /// The cost and the shortfall are infinite if the mix cannot be run.
    pub cost: f64,
    pub shortfall: f64,
    pub peak_alive: u64,
}

pub struct Mixes<'a> {
    pub space: &'a Space,
    pub test: Reliability,
    /// The number of seeds of a glance, by which all costs are compared. It is 0 before any run.
    pub glance: usize,
    /// The mixes that spare threads may run ahead, which changes no result.
    pub ahead: Vec<Mix>,
    pub tried: Vec<Candidate>,
    /// The mixes that could not be run, each with the reason.
    pub refused: Vec<(Mix, Error)>,
    runner: Runner<'a>,
    question: &'a Question,
    seeds: Vec<u64>,
    made: BTreeMap<(Mix, usize), Run>,
}

/// A search stops improving its mixes once it has tried this many.
pub const MOST_MIXES: usize = 1000;

impl<'a> Mixes<'a> {
    pub fn new(
        runner: Runner<'a>,
        space: &'a Space,
        question: &'a Question,
    ) -> Result<Self, Error> {
        let test = question.test(0);
        let seeds = study::seeds(space.start.model.seed, test.most_seeds)?.collect();
        let (ahead, tried, made) = Default::default();
        Ok(Self {
            space,
            test,
            glance: 0,
            ahead,
            tried,
            refused: Vec::new(),
            runner,
            question,
            seeds,
            made,
        })
    }

    /// Makes every glance use just these seeds.
    pub fn with_seeds(self, seeds: Vec<u64>) -> Self {
        Self { glance: seeds.len(), seeds, ..self }
    }

    pub fn get(&self, mix: &Mix) -> Option<&Candidate> {
        self.position(mix).map(|at| &self.tried[at])
    }

    /// Glances at a mix, unless it has been tried.
    pub fn look(&mut self, mix: &Mix) -> Result<Score, Error> {
        if self.get(mix).is_none() {
            self.add(&self.space.plain(mix))?;
        }
        Ok(self.score(mix))
    }

    /// Gives a mix the seeds that show whether enough of its runs meet the goals.
    pub fn confirm(&mut self, mix: &Mix) -> Result<Score, Error> {
        self.look(mix)?;
        if let Some(at) = self.position(mix).filter(|at| !self.tried[*at].is_settled) {
            let Candidate { mix, mut trial } = self.tried[at].clone();
            // The seeds that other mixes only just missed with are the likeliest to miss here.
            let close = self.tried.iter().filter(|it| it.is_settled && it.seeds_met().0 > 0);
            let suspects: BTreeSet<_> = close.flat_map(|it| it.missed()).take(8).collect();
            trial.is_settled = true;
            trial
                .judge(self.test, true, (self.glance, suspects), |seeds| self.runs(&mix, seeds))?;
            self.tried[at].trial = trial;
            self.tell(&self.tried[at]);
        }
        Ok(self.score(mix))
    }

    pub fn is_spent(&self) -> bool {
        self.tried.len() >= MOST_MIXES
    }

    pub fn runs_used(&self) -> usize {
        self.tried.iter().map(|candidate| candidate.tried().count()).sum()
    }

    pub fn score(&self, mix: &Mix) -> Score {
        let found = self.get(mix);
        let cost = found.map_or(f64::INFINITY, |it| it.cost(self.space.basis, self.glance));
        let peaks = found.into_iter().flat_map(|it| &it.runs).map(|run| run.peak.alive);
        Score {
            mix: mix.clone(),
            is_met: found.is_some_and(|it| it.verdict == Verdict::Met),
            cost,
            shortfall: found.map_or(f64::INFINITY, |it| it.shortfall()),
            peak_alive: peaks.max().unwrap_or(0),
        }
    }

    fn position(&self, mix: &Mix) -> Option<usize> {
        let plain = self.space.plain(mix);
        self.tried.iter().position(|candidate| candidate.mix == plain)
    }

    /// Leaves out a mix that makes no scenario, such as one with no nodes, or that passes a limit.
    fn add(&mut self, mix: &Mix) -> Result<(), Error> {
        let mut trial = match self.space.scenario(mix) {
            Ok(scenario) => Trial::new(scenario),
            Err(error) => return self.refuse(mix, error),
        };
        if self.glance == 0
            && let Ok(first) = self.runs(mix, &[0])?.remove(0)
        {
            let effort = study::effort(&first).max(1);
            self.test = self.question.test(effort);
            self.glance = ((LIGHT / 32 / effort).clamp(2, 8) as usize).min(self.test.most_seeds);
        }
        match self.runs(mix, &Vec::from_iter(0..self.glance.max(1)))?.into_iter().collect() {
            Ok(runs) => trial.runs = runs,
            Err(limit) => return self.refuse(mix, limit),
        }
        trial.verdict = if trial.missed().is_empty() { Verdict::Met } else { Verdict::Missed };
        trial.is_settled = false;
        self.tried.push(Candidate { mix: mix.clone(), trial });
        Ok(())
    }

    fn refuse(&mut self, mix: &Mix, error: Error) -> Result<(), Error> {
        if self.refused.iter().all(|(known, _)| known != mix) {
            self.refused.push((mix.clone(), error));
        }
        Ok(())
    }

    fn tell(&self, candidate: &Candidate) {
        let settings = self.space.settings(&candidate.mix).join(" ");
        self.runner.watch.say(&format!("{settings}: {}", candidate.words()));
    }

    /// Returns the runs of a mix with the seeds at these positions.
    fn runs(&mut self, mix: &Mix, seeds: &[usize]) -> Result<Vec<Run>, Error> {
        let is_new = |run: &(Mix, usize)| !self.made.contains_key(run);
        let mut wanted: Vec<_> = seeds.iter().map(|at| (mix.clone(), *at)).filter(is_new).collect();
        let spare = wanted.len().next_multiple_of(self.runner.threads) - wanted.len();
        let ahead = self.ahead.iter().map(|next| self.space.plain(next)).filter(|next| next != mix);
        let ahead = ahead.flat_map(|next| (0..self.glance).map(move |at| (next.clone(), at)));
        wanted.extend(ahead.filter(is_new).take(spare));
        let doing = format!("mix {}: {}", self.tried.len() + 1, self.space.settings(mix).join(" "));
        let (space, all_seeds) = (self.space, &self.seeds);
        let runs = self.runner.each(wanted.len(), &doing, |number, simulate| {
            let (mix, seed) = &wanted[number];
            match space.scenario(mix).and_then(|it| simulate(&it.reseeded(all_seeds[*seed]))) {
                Err(error) if error.kind() != ErrorKind::Input => Err(error),
                ran => Ok(ran.map(Arc::new)),
            }
        })?;
        self.made.extend(wanted.into_iter().zip(runs));
        Ok(seeds.iter().map(|at| self.made[&(mix.clone(), *at)].clone()).collect())
    }
}

impl Score {
    /// Whether this mix is cheaper by more than the share `margin`, or else nearer to the goals.
    pub fn beats(&self, other: &Self, margin: f64) -> bool {
        match (self.is_met, other.is_met) {
            (true, true) => self.cost < other.cost * (1.0 - margin),
            (false, false) => self.shortfall * ALIKE < other.shortfall,
            (is_met, _) => is_met,
        }
    }
}

impl Candidate {
    /// Returns the mean cost over the first `seeds`. It is infinite if a job finished no step.
    pub fn cost(&self, basis: Basis, seeds: usize) -> f64 {
        self.charges(basis, seeds).and_then(|charges| charges.total()).unwrap_or(f64::INFINITY)
    }

    /// Whether any sandbox was hosted or ran in the cloud, in the first `seeds`.
    pub fn overflows(&self, seeds: usize) -> bool {
        self.runs.iter().take(seeds).any(|run| {
            let activity = &run.summary.activity;
            activity.hosted.as_ref().is_some_and(|hosted| hosted.peak_sandboxes > 0)
                || activity.cloud.as_ref().is_some_and(|cloud| cloud.rentals > 0)
        })
    }
}

impl std::ops::Deref for Candidate {
    type Target = Trial;

    fn deref(&self) -> &Trial {
        &self.trial
    }
}
