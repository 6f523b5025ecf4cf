//! Carries out a search, and tries each value with as few seeds as will decide it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::knob::Knob;
use super::search::{self, Finding, Findings, Step, Verdict};
use super::trial::{Run, Trial};
use super::{Point, Question, early};
use crate::error::{Error, ErrorKind};
use crate::scenario::Layers;
use crate::study::{self, LIGHT, Reliability, Runner};

pub struct Trials<'a> {
    pub knob: &'a Knob,
    pub test: Reliability,
    pub points: BTreeMap<i64, Point>,
    /// The notch and seed of each run that was asked for.
    pub used: BTreeSet<(i64, usize)>,
    runner: Runner<'a>,
    layers: &'a Layers,
    /// All that the test may ever use.
    seeds: Vec<u64>,
    /// Holds runs by notch and seed, including any that were made ahead and never needed.
    made: BTreeMap<(i64, usize), Run>,
    findings: Findings,
    /// This many of the first seeds run to their end. The others end once their goals are settled.
    whole_seeds: usize,
}

/// Where runs are long, only the seeds that every value gets are run to their end.
const WHOLE_SEEDS: usize = 2;

impl<'a> Trials<'a> {
    /// Makes the first runs, which tell how many seeds can be afforded.
    pub fn new(
        runner: Runner<'a>,
        layers: &'a Layers,
        knob: &'a Knob,
        question: &Question,
    ) -> Result<Self, Error> {
        let test = question.test(0);
        let most = test.most_seeds;
        let mut trials = Self {
            knob,
            test,
            points: BTreeMap::new(),
            used: BTreeSet::new(),
            runner,
            layers,
            seeds: study::seeds(knob.scenario(layers, knob.start)?.model.seed, most)?.collect(),
            made: BTreeMap::new(),
            findings: Findings::new(),
            whole_seeds: usize::MAX,
        };
        let first = trials.runs(knob.start, &Vec::from_iter(0..most.min(2)))?.remove(0)?;
        trials.test = question.test(study::effort(&first));
        if study::effort(&first) >= LIGHT {
            trials.whole_seeds = WHOLE_SEEDS;
            // What spare threads have made of later seeds must be as if it were made from now on.
            trials.made.retain(|(_, seed), _| *seed < WHOLE_SEEDS);
        }
        Ok(trials)
    }

    /// Runs the search to its end, and returns the lowest notch that meets the goals.
    pub fn search(&mut self) -> Result<Option<i64>, Error> {
        while let Some(step) = search::next(self.knob, &self.findings) {
            let mut last = self.judge(step, 0)?.notch;
            if let Some(refusal) = &self.points[&self.knob.start].refusal {
                return Err(refusal.clone());
            }
            while let Some(notch) = self.in_doubt_above(last) {
                last = self.judge(Step { notch, thoroughly: false }, 0)?.notch;
            }
        }
        Ok(search::answer(&self.findings))
    }

    /// Allows as many seeds as short runs get, and says whether that is more than before.
    pub fn allow_all_seeds(&mut self) -> bool {
        std::mem::replace(&mut self.test.most_seeds, self.seeds.len()) < self.seeds.len()
    }

    /// Lets the search try again the values that fewer seeds left undecided.
    pub fn reopen(&mut self) {
        let start = self.knob.start;
        self.findings.retain(|_, finding| finding.verdict != Verdict::Unsure);
        self.points.retain(|notch, point| point.verdict != Verdict::Unsure || *notch == start);
    }

    /// Tries a value with `at_least` this many seeds. A glance, which is a trial with few seeds,
    /// ends as soon as it has seen no miss.
    pub fn judge(&mut self, step: Step, at_least: usize) -> Result<&Point, Error> {
        let notch = step.notch;
        let mut trial = Trial::new(self.knob.scenario(self.layers, notch)?);
        if early::applies(&trial.scenario) {
            trial.whole_seeds = self.whole_seeds;
        }
        let seeds = (at_least.max(2).min(self.test.most_seeds), self.suspects(notch));
        trial.judge(self.test, step.thoroughly, seeds, |seeds| self.runs(notch, seeds))?;
        let point = Point { notch, value: self.knob.at(notch), trial };
        self.runner.watch.say(&format!("{} = {}: {}", self.knob.key, point.value, point.words()));
        self.findings.insert(notch, finding(&point));
        self.points.insert(notch, point);
        Ok(&self.points[&notch])
    }

    /// Returns the runs of a notch with the seeds at these positions. Spare threads run ahead.
    pub fn runs(&mut self, notch: i64, seeds: &[usize]) -> Result<Vec<Run>, Error> {
        self.used.extend(seeds.iter().map(|seed| (notch, *seed)));
        let is_new = |run: &(i64, usize)| !self.made.contains_key(run);
        let mut wanted: Vec<_> = seeds.iter().map(|seed| (notch, *seed)).filter(is_new).collect();
        let spare = wanted.len().next_multiple_of(self.runner.threads) - wanted.len();
        let ahead = self
            .ahead(notch)
            .into_iter()
            .flat_map(|next| (0..self.seeds.len().min(2)).map(move |seed| (next, seed)));
        let more_seeds = (0..self.test.most_seeds).filter(|seed| !seeds.contains(seed));
        let more_seeds = more_seeds.map(|seed| (notch, seed));
        wanted.extend(ahead.chain(more_seeds).filter(is_new).take(spare));
        let doing = format!("{} = {}", self.knob.key, self.knob.at(notch));
        let runs = self.runner.each(wanted.len(), &doing, |number, simulate| {
            let (notch, seed) = wanted[number];
            let scenario = self.knob.scenario(self.layers, notch);
            let run = scenario.map(|it| it.reseeded(self.seeds[seed])).and_then(|it| {
                if seed < self.whole_seeds { simulate(&it) } else { early::settle(&it, simulate) }
            });
            match run {
                Err(error) if error.kind() != ErrorKind::Input => Err(error),
                ran => Ok(ran.map(Arc::new)),
            }
        })?;
        self.made.extend(wanted.into_iter().zip(runs));
        Ok(seeds.iter().map(|seed| self.made[&(notch, *seed)].clone()).collect())
    }

    /// Returns the seeds that missed at the value above, or at the value below if that failed. They
    /// are the likeliest to miss here, so they are tried first.
    fn suspects(&self, notch: i64) -> BTreeSet<usize> {
        let below = self.points.range(..notch).next_back();
        let below = below.filter(|(_, point)| point.verdict != Verdict::Met);
        let above = self.points.range(notch + 1..).next();
        below.into_iter().chain(above).flat_map(|(_, point)| point.missed()).collect()
    }

    /// Returns the next value up, if it passed a glance that lacked a seed which has just missed
    /// here. Trusting that glance would make the search climb towards it in ever smaller steps.
    fn in_doubt_above(&self, notch: i64) -> Option<i64> {
        let here = Some(&self.points[&notch]).filter(|here| here.verdict != Verdict::Met)?;
        let (_, above) = self.points.range(notch + 1..).next()?;
        let is_untried = |seed: &usize| above.tried().all(|(tried, _)| tried != *seed);
        (!above.is_settled && here.missed().iter().any(is_untried)).then_some(above.notch)
    }

    /// Returns the notches that would be tried next if this one were met or missed. They lie within
    /// the range tried so far, since a run farther out may be far longer.
    fn ahead(&self, notch: i64) -> Vec<i64> {
        let Some((known, (last, _))) =
            self.findings.first_key_value().zip(self.findings.last_key_value())
        else {
            return Vec::new();
        };
        let next = |verdict| {
            let mut findings = self.findings.clone();
            findings.insert(notch, Finding { verdict, is_settled: true, ..*known.1 });
            search::next(self.knob, &findings).map(|step| step.notch)
        };
        let mut ahead: Vec<_> =
            [Verdict::Met, Verdict::Missed].into_iter().filter_map(next).collect();
        ahead.retain(|next| (known.0..last).contains(&next) && *next != notch);
        ahead.dedup();
        ahead
    }
}

fn finding(point: &Point) -> Finding {
    let goals = &point.scenario.goals;
    let worst = point.tightest().and_then(|worst| goals.iter().position(|it| *it == worst.goal));
    Finding {
        verdict: point.verdict,
        is_settled: point.is_settled,
        shortfall: point.shortfall(),
        worst_goal: worst.unwrap_or(usize::MAX),
        effort: point.effort(),
        peak_alive: point.runs.iter().map(|run| run.peak.alive).max().unwrap_or(0),
    }
}
