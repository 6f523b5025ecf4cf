//! SWE-agent's `.traj`, which has the length of each call and no clock.

use std::collections::HashSet;

use sandtable_model::units::Span;

use super::{Clock, Life};
use crate::trace::json::Json;
use crate::trace::table::Fault;

pub const KEYS: &[&str] = &["trajectory", "action", "execution_time", "info", "attempts"];
pub const NOTE: &str = "SWE-agent records no timestamps and no CPU work. Its sandboxes all arrive at \
    the start, and their commands only wait, with no time for the model between them.";

/// The lengths of the calls of one attempt at a task, in nanoseconds.
pub type Attempt = Vec<u64>;

pub fn recognises(json: &Json) -> bool {
    let is_an_attempt = |json: &Json| match json.get("trajectory") {
        Json::List(steps) => steps.first().map_or(json.has("info"), |step| step.has("action")),
        _ => false,
    };
    is_an_attempt(json) || json.get("attempts").items().first().is_some_and(is_an_attempt)
}

/// A `RetryAgent` lists every attempt in `attempts`, and repeats the best one at the top level.
pub fn attempts(json: &Json, clock: &Clock) -> Result<Vec<Attempt>, Fault> {
    let length = |step| {
        clock.amount(step, "execution_time", Span::SECOND.0)?.ok_or_else(|| {
            let how = "has no value, and a trajectory has no other timestamps";
            clock.wrong(step, "execution_time", how)
        })
    };
    let attempts = match json.get("attempts").items() {
        listed @ [first, ..] if first.has("trajectory") => listed,
        _ => std::slice::from_ref(json),
    };
    attempts.iter().map(|it| it.get("trajectory").items().iter().map(length).collect()).collect()
}

/// Puts the attempts in the documents of one task in a row. An attempt that an earlier document
/// has too is a copy: a `RetryAgent` also saves each attempt on its own, and Harbor copies a file.
pub fn life(mut documents: Vec<Vec<Attempt>>) -> Result<Life, Fault> {
    documents.sort_by_key(|attempts| std::cmp::Reverse(attempts.len()));
    let (mut seen, mut calls, mut now) = (HashSet::new(), Vec::new(), 0);
    for attempts in &documents {
        for &length in attempts.iter().filter(|attempt| !seen.contains(attempt)).flatten() {
            calls.push((now, now + i128::from(length)));
            now += i128::from(length);
        }
        seen.extend(attempts);
    }
    Ok(Life { is_untimed: true, ..Life::spanning([], calls).ok_or(Fault::Unusable)? })
}
