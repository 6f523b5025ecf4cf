//! The books that are kept for each workload.

use std::collections::BTreeMap;

use sandtable_model::lifecycle::{Life, Outcome, Reason, State};
use sandtable_model::random::Stream;
use sandtable_model::units::Time;

use super::Tally;
use super::summary::{Figures, Sandboxes};

/// The books of one workload, or of all together.
#[derive(Clone, Default)]
pub struct Account {
    pub hash: Stream,
    pub sandboxes: Sandboxes,
    pub reasons: BTreeMap<Reason, u64>,
    pub last_end: Time,
    pub time_to_ready: Tally,
    pub exec: Tally,
    pub still_waiting: Tally,
    pub never_ready: BTreeMap<Reason, u64>,
    pub alive: Gauge,
    pub lacked_a_node: bool,
    /// Its sandboxes' time on nodes after the warm-up, in nanoseconds, and that times their CPU.
    pub sandbox_time: u128,
    pub reserved_time: f64,
}

/// A count, and its peak over the instants that are over.
#[derive(Clone, Copy, Default)]
pub struct Gauge {
    count: u64,
    since: Time,
    pub peak: u64,
}

impl Gauge {
    pub fn change(&mut self, now: Time, by: i64) {
        if now > self.since {
            self.close_instant();
        }
        (self.count, self.since) = (self.count.wrapping_add_signed(by), now);
    }

    /// Forgets its peak so far.
    pub fn restart(&mut self, now: Time) {
        (self.peak, self.since) = (0, now);
    }

    pub fn close_instant(&mut self) {
        self.peak = self.peak.max(self.count);
    }
}

impl Account {
    #[inline(always)]
    pub fn hash_of<const N: usize>(&self, words: [u64; N]) -> u64 {
        words.iter().fold(self.hash, |hash, word| hash.child(*word)).bits()
    }

    /// Counts a sandbox that has ended.
    pub fn close(&mut self, now: Time, life: &Life) {
        let counts = &mut self.sandboxes;
        *match life.outcome {
            Outcome::Completed => &mut counts.completed,
            Outcome::Rejected(_) => &mut counts.rejected,
            Outcome::Failed(_) => &mut counts.failed,
            Outcome::Expired(_) => &mut counts.expired,
            Outcome::Unfinished => &mut counts.unfinished,
        } += 1;
        let reason = life.outcome.reason();
        let waited = life.reached(State::Admitted).is_none_or(|admitted| admitted > life.arrival);
        self.lacked_a_node |= waited && reason != Some(Reason::TooLarge);
        match (life.reached(State::Ready), reason) {
            (None, Some(reason)) => *self.never_ready.entry(reason).or_default() += 1,
            (None, None) => self.still_waiting.add((now - life.arrival).0),
            (Some(_), _) => {}
        }
        if let Some(reason) = reason {
            *self.reasons.entry(reason).or_default() += 1;
        }
    }

    pub fn merge(&mut self, other: &Self) {
        let (ours, theirs) = (&mut self.sandboxes, other.sandboxes);
        ours.requested += theirs.requested;
        ours.completed += theirs.completed;
        ours.rejected += theirs.rejected;
        ours.failed += theirs.failed;
        ours.expired += theirs.expired;
        ours.unfinished += theirs.unfinished;
        other
            .reasons
            .iter()
            .for_each(|(reason, count)| *self.reasons.entry(*reason).or_default() += count);
        self.last_end = self.last_end.max(other.last_end);
        self.sandbox_time += other.sandbox_time;
        self.reserved_time += other.reserved_time;
        self.time_to_ready.merge(&other.time_to_ready);
        self.exec.merge(&other.exec);
    }

    pub fn figures(&self) -> Figures {
        let counts = self.sandboxes;
        let share =
            |count: u64| (counts.requested > 0).then(|| count as f64 / counts.requested as f64);
        Figures {
            makespan_s: self.last_end.seconds(),
            sandboxes: Sandboxes {
                rejected_share: share(counts.rejected),
                failed_share: share(counts.failed),
                unfinished_share: share(counts.unfinished),
                not_completed_share: share(counts.requested - counts.completed),
                never_ready_share: share(counts.requested - self.time_to_ready.count()),
                peak_alive: self.alive.peak,
                ..counts
            },
            reasons: self.reasons.clone(),
            time_to_ready_s: self.time_to_ready.spread(),
            exec_s: self.exec.spread(),
        }
    }
}
