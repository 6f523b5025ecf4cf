//! `sim plan --cheapest`: the mix of nodes, pools, overcommit and overflow that meets the goals at
//! the lowest cost.

mod axes;
mod findings;
mod mixes;
mod search;
mod what_if;

pub use super::bill::Basis;
pub use axes::Space;
pub use mixes::Candidate;
pub use what_if::WhatIf;

use super::margin::Margin;
use super::{Question, Verdict};
use crate::error::Error;
use crate::results::Charges;
use crate::scenario::Layers;
use crate::study::{Diagnosis, Reliability, Runner};
use mixes::Mixes;

pub struct Choice {
    pub space: Space,
    /// Holds the best mix of each supply: the cheapest first, and last those that miss the goals.
    pub finalists: Vec<Candidate>,
    /// Holds every mix that was run, in the order in which it was.
    pub tried: Vec<Candidate>,
    /// The mixes that could not be run, each with the reason.
    refused: Vec<(axes::Mix, Error)>,
    /// The answer with one step less of its main key.
    leaner: Option<Candidate>,
    pub what_ifs: Vec<WhatIf>,
    pub(super) margin: Option<Margin>,
    /// How many runs the search took.
    pub runs: usize,
    /// The finalists' costs are means over this many seeds, which all of them were run with.
    pub seeds: usize,
    /// The same for all mixes.
    pub glance: usize,
    is_cut_short: bool,
    test: Reliability,
    /// Why the goals are missed, if there is no answer.
    diagnosis: Option<Diagnosis>,
}

impl Question {
    /// Searches `space`, which `layers` and `keys` have made.
    pub fn cheapest(
        &self,
        runner: Runner<'_>,
        space: Space,
        (layers, keys): (&Layers, &[String]),
    ) -> Result<Choice, Error> {
        let mut choice = self.choose(runner, space)?;
        choice.what_ifs = what_if::study(runner, self, &choice)?;
        let again = |layers: &Layers| self.choose(runner, Space::new(layers, keys, self)?);
        choice.margin = Margin::of_a_mix(layers, &choice, again)?;
        Ok(choice)
    }

    fn choose(&self, runner: Runner<'_>, space: Space) -> Result<Choice, Error> {
        let mut mixes = Mixes::new(runner, &space, self)?;
        search::explore(&mut mixes)?;
        let is_cut_short = mixes.is_spent();
        let finalists = search::finalists(&mut mixes)?;
        let answer = Some(&finalists[0]).filter(|best| best.verdict == Verdict::Met);
        let leaner = answer.map(|answer| space.moved(&answer.mix, space.lead(&answer.mix), -1));
        let leaner = leaner.filter(|leaner| *leaner != finalists[0].mix);
        leaner.iter().try_for_each(|leaner| mixes.look(leaner).map(drop))?;
        let leaner = leaner.and_then(|leaner| mixes.get(&leaner).cloned());
        let diagnosis = if answer.is_none() { finalists[0].diagnose(runner)? } else { None };
        let (test, glance, runs) = (mixes.test, mixes.glance, mixes.runs_used());
        Ok(Choice {
            seeds: search::common_seeds(&finalists),
            tried: mixes.tried,
            refused: mixes.refused,
            what_ifs: Vec::new(),
            margin: None,
            space,
            finalists,
            leaner,
            runs,
            glance,
            is_cut_short,
            test,
            diagnosis,
        })
    }
}

impl Choice {
    pub fn answer(&self) -> Option<&Candidate> {
        self.sound().next()
    }

    /// Returns the answer, or else the mix that came nearest to the goals.
    pub fn subject(&self) -> &Candidate {
        &self.finalists[0]
    }

    pub fn runner_up(&self) -> Option<&Candidate> {
        self.sound().nth(1)
    }

    /// Returns the items of a finalist's cost.
    pub fn charges(&self, finalist: &Candidate) -> Charges {
        finalist.charges(self.space.basis, self.seeds).unwrap_or_default()
    }

    pub fn cost(&self, finalist: &Candidate) -> f64 {
        finalist.cost(self.space.basis, self.seeds)
    }

    /// The finalists that meet the goals.
    fn sound(&self) -> impl Iterator<Item = &Candidate> {
        self.finalists.iter().filter(|finalist| finalist.verdict == Verdict::Met)
    }
}
