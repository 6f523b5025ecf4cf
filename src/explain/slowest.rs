//! Finds the sandbox that fared worst.

use sandtable_model::facts::{Fact, Observer, Subject};
use sandtable_model::ids::WorkloadId;
use sandtable_model::lifecycle::State;
use sandtable_model::units::{Span, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Measure {
    /// The longest wait to be ready, or to end without ever being
    Ready,
    /// The command that lost the most time, against its time alone
    Command,
}

pub struct Slowest {
    pub measure: Measure,
    /// The warm-up ends at this time, and whatever began earlier is ignored.
    pub after: Time,
    /// The longest delay so far, and its sandbox. The first of equal delays is kept.
    pub found: Option<(Span, WorkloadId, u64)>,
}

impl Slowest {
    fn weigh(&mut self, sandbox: Subject<'_>, began: Time, lost: Span) {
        if began >= self.after && self.found.is_none_or(|(most, ..)| lost > most) {
            self.found = Some((lost, sandbox.workload, sandbox.index));
        }
    }
}

impl Observer for Slowest {
    #[inline(always)]
    fn observe(&mut self, now: Time, fact: Fact<'_>) {
        match (self.measure, fact) {
            (
                Measure::Ready,
                Fact::Moved {
                    sandbox,
                    from: State::Queued | State::Admitted | State::Creating,
                    ..
                },
            ) => {
                self.weigh(sandbox, sandbox.life.arrival, now - sandbox.life.arrival);
            }
            (Measure::Command, Fact::Command { sandbox, issued, alone, .. }) => {
                self.weigh(sandbox, issued, now - issued - alone);
            }
            _ => {}
        }
    }
}
