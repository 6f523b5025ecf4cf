//! OpenHands's events, of version 0 or of its SDK, as a stream or as the `history` of an evaluation.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use super::life::{Interval, Life, is_too_fast, start_in_turn};
use super::{Clock, first_record};
use crate::error::Error;
use crate::trace::json::Json;
use crate::trace::source::plain_or_packed;
use crate::trace::table::Fault;

#[rustfmt::skip]
pub const KEYS: &[&str] = &[
    "id", "timestamp", "source", "action", "observation", "cause", "kind", "action_id", "history",
    "instance_id", "args", "extras", "tool_call_id", "status", "agent", "tool_concurrency_limit",
];
pub const NOTE: &str = "OpenHands records no create and no CPU work. A sandbox lives from its first \
    event to its last, and each tool call lasts from its start to its observation.";

const SOURCES: [&str; 4] = ["agent", "user", "environment", "hook"];

#[derive(Default)]
pub struct Conversation {
    times: Vec<i128>,
    /// By an event's id: when it came and whether it is an action of the agent, and its first answer.
    events: BTreeMap<String, (i128, bool)>,
    answers: BTreeMap<String, i128>,
    /// The reports on each tool call of an agent that runs over the Agent Client Protocol (ACP).
    reports: BTreeMap<String, Vec<(i128, Status)>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Status {
    Pending,
    Running,
    Ended,
}

pub fn recognises(json: &Json) -> bool {
    // SWE-agent has a `history` and a `trajectory` too.
    let is_a_step =
        |event: &Json| is_an_event(event) || event.has("observation") || event.has("args");
    is_an_event(json)
        || history(json).any(if json.has("trajectory") { is_an_event } else { is_a_step })
}

/// Any log may have a `source` and an `action`, so it takes more than those.
pub fn is_an_event(json: &Json) -> bool {
    let is_of_the_sdk = json.get("kind").text().is_some_and(|kind| {
        kind.ends_with("Event") || kind.contains("Condensation") || kind.ends_with("Observation")
    });
    let is_of_version_0 =
        (json.has("action") && json.has("args")) || (json.has("observation") && json.has("extras"));
    json.has("timestamp") && (is_of_the_sdk && json.has("source") || is_of_version_0)
}

pub fn life(record: &Json, clock: &mut Clock) -> Result<Life, Fault> {
    clock.begin_document();
    let mut conversation = Conversation::default();
    history(record).try_for_each(|event| conversation.add(event, clock))?;
    let name = record.get("instance_id").text().unwrap_or_default().into();
    Ok(Life { name, ..conversation.life(1)? })
}

/// How many tool calls the SDK ran at a time, from the state that it saves beside a folder of events.
pub fn workers_beside(events: &Path) -> usize {
    let limit = || {
        let state = first_record(&plain_or_packed(&events.join("../base_state.json"))?)?;
        state.get("agent").get("tool_concurrency_limit").text()?.parse().ok()
    };
    limit().unwrap_or(1).max(1)
}

/// Gives `CONVERSATION/events` for the events of a subagent, which lie below `CONVERSATION/subagents`.
pub fn parent_of(events: &Path) -> Option<PathBuf> {
    let subagents = events.ancestors().take(4).find(|it| it.ends_with("subagents"))?;
    events.ends_with("events").then(|| subagents.with_file_name("events"))
}

/// Makes one life of the conversations in one sandbox, each with whether it is a subagent's.
pub fn join(mut conversations: Vec<(Life, bool)>) -> Option<Life> {
    let subagents = conversations.iter().filter(|(_, is_a_subagent)| *is_a_subagent);
    let mut subagents: Vec<_> = subagents.map(|(life, _)| (life.start, life.end)).collect();
    subagents.sort_unstable();
    let mut seen = HashSet::new();
    for (life, is_a_subagent) in &mut conversations {
        // The call within which a subagent lives only waits for it.
        let delegates = |&(start, end): &Interval| {
            let next = subagents.get(subagents.partition_point(|it| it.0 < start));
            !*is_a_subagent && next.is_some_and(|it| it.1 <= end)
        };
        // Harbor keeps a conversation both as events and as a list.
        life.calls.retain(|call| !delegates(call) && !seen.contains(call));
        seen.extend(life.calls.iter().copied());
    }
    conversations.into_iter().map(|(life, _)| life).reduce(Life::merge)
}

/// Early versions list pairs of an action and its observation. The server calls it `trajectory`.
fn history(record: &Json) -> impl Iterator<Item = &Json> {
    let items =
        record.get(if record.has("history") { "history" } else { "trajectory" }).items().iter();
    items.flat_map(
        |item| if let Json::List(pair) = item { pair } else { std::slice::from_ref(item) },
    )
}

impl Conversation {
    pub fn is_empty(&self) -> bool {
        self.times.is_empty()
    }

    pub fn is_one(&self) -> bool {
        self.times.len() == 1
    }

    pub fn add(&mut self, event: &Json, clock: &mut Clock) -> Result<(), Fault> {
        let is = |key, word: &str| {
            event.get(key).text().is_some_and(|text| text.eq_ignore_ascii_case(word))
        };
        // The empty half of a pair.
        let is_null = is("observation", "null") || is("action", "null");
        let Some(time) = clock.instant(event, "timestamp")? else {
            return if is_null {
                Ok(())
            } else {
                Err(clock.wrong(
                    event,
                    "timestamp",
                    "has no value, so nothing says how long a tool call took",
                ))
            };
        };
        if event.get("source").text().is_some()
            && !SOURCES.iter().any(|source| is("source", source))
        {
            return Err(clock.wrong(
                event,
                "source",
                "is not the agent, the user, the environment or a hook",
            ));
        }
        self.times.push(time);
        let id = |key| event.get(key).text().map(|id| id.trim_end_matches(".0").to_owned());
        // Version 0 logs a subagent's events between a `delegate` and its answer.
        let is_an_action =
            event.has("action") && is("source", "agent") && !is("action", "delegate");
        if let Some(id) = id("id").filter(|id| id != "-1")
            && self.events.insert(id, (time, is_an_action)).is_some_and(|(other, _)| other != time)
        {
            let error = Error::input("an earlier event has this one's `id`");
            return Err(Fault::File(
                error.help("keep each conversation in a file of its own, and give the folder"),
            ));
        }
        if let Some(id) =
            id("cause").or(id("action_id")).filter(|_| event.has("observation") && !is_null)
        {
            self.answer(id, time);
        }
        if let Some(call) = id("tool_call_id").filter(|_| is("kind", "ACPToolCallEvent")) {
            let status = if is("status", "completed") || is("status", "failed") {
                Status::Ended
            } else if is("status", "in_progress") {
                Status::Running
            } else {
                Status::Pending
            };
            self.reports.entry(call).or_default().push((time, status));
        }
        Ok(())
    }

    pub fn append(&mut self, mut other: Self) {
        self.times.append(&mut other.times);
        self.events.extend(other.events);
        other.answers.into_iter().for_each(|(id, time)| self.answer(id, time));
        for (call, reports) in other.reports {
            self.reports.entry(call).or_default().extend(reports);
        }
    }

    /// `workers` is how many calls the agent ran at a time.
    pub fn life(self, workers: usize) -> Result<Life, Fault> {
        let mut calls = Vec::new();
        for (id, &(start, _)) in self.events.iter().filter(|(_, (_, is_an_action))| *is_an_action) {
            match self.answers.get(id) {
                Some(&end) if end < start => {
                    return Err(Fault::Row(Error::input(format!(
                        "the action `{id}` is answered before its timestamp"
                    ))));
                }
                end => calls.extend(end.map(|&end| (start, end))),
            }
        }
        start_in_turn(&mut calls, workers);
        calls.extend(reported_calls(self.reports)?);
        Life::spanning(self.times, calls).ok_or(Fault::Unusable)
    }

    fn answer(&mut self, id: String, time: i128) {
        self.answers.entry(id).and_modify(|first| *first = time.min(*first)).or_insert(time);
    }
}

/// The calls of an ACP agent, each from the report that it runs, or else its first, to that of its end.
fn reported_calls(reports: BTreeMap<String, Vec<(i128, Status)>>) -> Result<Vec<Interval>, Fault> {
    let mut calls = Vec::new();
    for mut reports in reports.into_values() {
        reports.sort_unstable();
        reports.dedup_by_key(|(_, status)| *status);
        // An id may be used again once its call has ended.
        for call in reports.split_inclusive(|(_, status)| *status == Status::Ended) {
            if let [.., (end, Status::Ended)] = *call {
                let running = call.iter().find(|(_, status)| *status == Status::Running);
                calls.push((running.unwrap_or(&call[0]).0, end));
            }
        }
    }
    let ends = || calls.iter().map(|&(_, end)| end);
    let span = ends().max().zip(ends().min()).map_or(0, |(last, first)| last - first);
    if calls.iter().all(|(start, end)| start == end)
        && is_too_fast(span, calls.len().saturating_sub(1))
    {
        return Err(Fault::Row(Error::input(
            "this conversation's tool calls were logged together after they had ended, so their \
             timestamps time nothing",
        )));
    }
    Ok(calls)
}
