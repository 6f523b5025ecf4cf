//! The times that a log with no clock is assumed to have had.

use sandtable_model::units::Span;

use super::Life;
use sandtable_metrics::words;

/// The AgentCgroup study saw the tool calls of coding agents come about 3 s apart. The other two are
/// round numbers.
const USUAL_THINK: Span = Span(3 * Span::SECOND.0);
const USUAL_COMMAND_TIME: Span = Span::SECOND;
const USUAL_ARRIVAL_GAP: Span = Span::SECOND;

/// What the user has said of the times that logs lack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Assumed {
    /// A command whose length is not recorded takes this long.
    pub command_time: Option<Span>,
    /// The model takes this long over each reply.
    pub think: Option<Span>,
    /// Runs arrive this far apart.
    pub arrival_gap: Option<Span>,
}

/// A call of a log with no clock.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct UntimedCall {
    /// Its length in nanoseconds, if that is recorded.
    pub length: Option<u64>,
    /// Whether it is the first call of a reply.
    pub follows_a_reply: bool,
}

impl Assumed {
    /// Puts calls in a row from time 0. If the run is known to have had this `length`, the model's
    /// replies share what the calls leave of that.
    pub(super) fn life(&self, calls: &[UntimedCall], length: Option<i128>) -> Life {
        let usual = self.command_time.unwrap_or(USUAL_COMMAND_TIME).0;
        let length_of = |call: &UntimedCall| i128::from(call.length.unwrap_or(usual));
        let replies = calls.iter().filter(|call| call.follows_a_reply).count().max(1) as i128;
        let left = length.map(|length| length - calls.iter().map(length_of).sum::<i128>());
        let think =
            left.map_or(self.think.unwrap_or(USUAL_THINK).0.into(), |it| it.max(0) / replies);
        let mut now = 0;
        let timed = calls.iter().map(|call| {
            let start = now + if call.follows_a_reply { think } else { 0 };
            now = start + length_of(call);
            (start, now)
        });
        Life {
            calls: timed.collect(),
            end: now,
            is_untimed: true,
            has_untimed_calls: calls.iter().any(|call| call.length.is_none()),
            ..Life::default()
        }
    }

    /// When the run with no clock that has this `number` arrives, after the first.
    pub(super) fn arrival(&self, number: u64) -> i128 {
        i128::from(number) * i128::from(self.arrival_gap.unwrap_or(USUAL_ARRIVAL_GAP).0)
    }

    /// Says what was assumed of so many runs with no clock, and of so many that lack calls' lengths.
    pub(super) fn sentences(&self, untimed: u64, unmeasured: u64) -> impl Iterator<Item = String> {
        let time = |span: Option<Span>, usual| words::seconds(span.unwrap_or(usual).seconds());
        let (think, gap) =
            (time(self.think, USUAL_THINK), time(self.arrival_gap, USUAL_ARRIVAL_GAP));
        let arrivals = match untimed {
            1 => String::new(),
            _ => format!(", and the runs to arrive {gap} apart (`--arrival-gap`)"),
        };
        let clock = format!(
            "For {} with no clock, the model is assumed to take {think} over each reply (`--think`){arrivals}.",
            words::several(untimed, "run")
        );
        let lengths = format!(
            "For {} with untimed commands, each is assumed to take {} (`--command-time`).",
            words::several(unmeasured, "run"),
            time(self.command_time, USUAL_COMMAND_TIME)
        );
        [(untimed, clock), (unmeasured, lengths)].into_iter().filter(|it| it.0 > 0).map(|it| it.1)
    }
}
