//! Clients that give up on a sandbox that is late, rejected or failed, and ask again after a back-off.

use rustc_hash::{FxHashMap, FxHashSet};
use sandtable_model::ids::{Label, SandboxId};
use sandtable_model::lifecycle::{Outcome, Reason};
use sandtable_model::lineage;
use sandtable_model::random::Stream;
use sandtable_model::scenario::Scenario;
use sandtable_model::scenario::options::Retry;
use sandtable_model::units::{Span, Time};

/// The state of retries. Its hash tables are only looked up, so their order reaches no result.
pub(crate) struct Retries {
    /// For each workload that retries, its rule and the stream of its back-offs.
    rules: Vec<Option<Box<(Retry, Stream)>>>,
    /// When each request that still has no sandbox was first made.
    asked: FxHashMap<Label, Time>,
    /// The attempts that nobody waits for any more.
    given_up: FxHashSet<SandboxId>,
}

impl Retries {
    pub fn new(scenario: &Scenario) -> Self {
        let rules = scenario.workloads.iter().map(|workload| {
            let retry = workload.options.retry.clone()?;
            Some(Box::new((retry, Stream::named(scenario.seed, &["retries", &workload.name]))))
        });
        Self { rules: rules.collect(), asked: FxHashMap::default(), given_up: FxHashSet::default() }
    }

    /// How the client of a sandbox retries. A fork's child is never asked for again.
    #[inline]
    pub fn rule(&self, label: Label) -> Option<&Retry> {
        let rule = self.rules[label.workload.index()].as_ref()?;
        (lineage::child(label.index) == 0).then_some(&rule.0)
    }

    /// Begins an attempt. Returns how long its client waits for it, if that has a limit.
    #[inline]
    pub fn begin_attempt(&mut self, label: Label, now: Time) -> Option<Span> {
        let timeout = self.rule(label)?.timeout;
        if lineage::retry(label.index) == 0 {
            self.asked.insert(label, now);
        }
        timeout
    }

    pub fn give_up(&mut self, id: SandboxId) {
        self.given_up.insert(id);
    }

    #[inline]
    pub fn has_given_up(&self, id: SandboxId) -> bool {
        !self.given_up.is_empty() && self.given_up.contains(&id)
    }

    /// Forgets an attempt that has ended, and returns whether its client had given up on it.
    #[inline]
    pub fn forget(&mut self, id: SandboxId) -> bool {
        !self.given_up.is_empty() && self.given_up.remove(&id)
    }

    /// Closes an attempt's request. Returns when that was first made, if it was still open.
    #[inline]
    pub fn close(&mut self, label: Label) -> Option<Time> {
        self.rule(label)?;
        self.asked.remove(&Label { index: lineage::original(label.index), ..label })
    }

    /// The attempt that follows one which ended this way, and the back-off before it.
    #[inline]
    pub fn next_attempt(&self, label: Label, outcome: Outcome) -> Option<(Label, Span)> {
        let (retry, before) = (self.rule(label)?, lineage::retry(label.index));
        if !outcome.is_lost()
            || outcome == Reason::TooLarge.outcome()
            || before + 1 >= retry.attempts
        {
            return None;
        }
        let stream = self.rules[label.workload.index()].as_ref()?.1;
        let backoff = retry.backoff.draw(|| stream.child(label.index));
        let backoff = backoff.0 as f64 * libm::pow(retry.factor, before as f64).min(1e18);
        let index = lineage::join(lineage::original(label.index), before + 1, 0);
        Some((Label { index, ..label }, Span(backoff as u64).min(retry.longest)))
    }
}
