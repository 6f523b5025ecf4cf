//! SWE-agent's `.traj`, which has no clock, and only in its later versions the length of each call.

use std::collections::HashSet;

use sandtable_model::units::Span;

use super::Clock;
use super::assumed::UntimedCall;
use crate::trace::json::Json;
use crate::trace::table::Fault;

pub const KEYS: &[&str] =
    &["trajectory", "action", "execution_time", "info", "attempts", "history", "role", "is_demo"];

/// The calls of one attempt at a task.
pub type Attempt = Vec<UntimedCall>;

pub fn recognises(json: &Json) -> bool {
    let is_an_attempt = |json: &Json| match json.get("trajectory") {
        Json::List(steps) => steps.first().map_or(json.has("info"), |step| step.has("action")),
        _ => !steps(json).is_empty(),
    };
    is_an_attempt(json) || json.get("attempts").items().first().is_some_and(is_an_attempt)
}

/// A `RetryAgent` lists every attempt in `attempts`, and repeats the best one at the top level.
pub fn attempts(json: &Json, clock: &Clock) -> Result<Vec<Attempt>, Fault> {
    let call = |step| {
        let length = clock.amount(step, "execution_time", Span::SECOND.0)?;
        Ok(UntimedCall { length, follows_a_reply: true })
    };
    let attempts = match json.get("attempts").items() {
        listed @ [first, ..] if first.has("trajectory") => listed,
        _ => std::slice::from_ref(json),
    };
    attempts.iter().map(|it| steps(it).into_iter().map(call).collect()).collect()
}

/// Puts the attempts in the documents of one task in a row. An attempt that an earlier document
/// has too is a copy: a `RetryAgent` also saves each attempt on its own, and Harbor copies a file.
pub fn calls(mut documents: Vec<Vec<Attempt>>) -> Vec<UntimedCall> {
    documents.sort_by_key(|attempts| std::cmp::Reverse(attempts.len()));
    let (mut seen, mut calls) = (HashSet::new(), Vec::new());
    for attempts in &documents {
        calls.extend(attempts.iter().filter(|attempt| !seen.contains(attempt)).flatten());
        seen.extend(attempts);
    }
    calls
}

/// A demonstration may have only its chat, in which each reply of the model names its action.
fn steps(attempt: &Json) -> Vec<&Json> {
    if attempt.has("trajectory") {
        return attempt.get("trajectory").items().iter().collect();
    }
    let is_a_step = |message: &&Json| {
        message.get("role").text() == Some("assistant")
            && message.has("action")
            && *message.get("is_demo") != Json::Flag(true)
    };
    attempt.get("history").items().iter().filter(is_a_step).collect()
}
