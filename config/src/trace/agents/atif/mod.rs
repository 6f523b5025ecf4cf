//! The Agent Trajectory Interchange Format, versions 1.0 to 1.8.
//!
//! This file reads one document. `timing` works out when its calls ran, and `joining` makes one
//! sandbox of the documents of one run.

mod joining;
mod timing;

use std::collections::{BTreeMap, HashMap, HashSet};

use sandtable_model::units::Span;

pub use self::joining::{Part, life};
use super::Clock;
use super::assumed::UntimedCall;
use super::life::Interval;
use crate::trace::json::Json;
use crate::trace::table::Fault;

#[rustfmt::skip]
pub const KEYS: &[&str] = &[
    "schema_version", "session_id", "trajectory_id", "agent", "name", "steps", "step_id", "timestamp",
    "source", "is_copied_context", "extra", "tool_calls", "tool_call_id", "function_name", "arguments",
    "keystrokes", "duration", "observation", "results", "source_call_id", "invocation", "tool_invocations",
    "start_timestamp", "end_timestamp", "started_at", "completed_at", "duration_ms", "tool_call_details",
    "metadata", "duration_seconds", "continued_trajectory_ref", "continuation_index",
    "subagent_trajectories", "subagent_trajectory_ref", "trajectory_path", "summarization_index",
    "is_sidechain", "agent_id", "original_format",
];
/// Codex keys the details of a tool call by the call's id, which begins with this.
pub const CALL_ID: &str = "call_";
pub const NOTE: &str = "ATIF records no create and no CPU work. A tool call takes the time that \
    the trajectory records for it, or else for its share of the gap between two steps, which includes \
    the model's time unless a Harbor trial records that.";

/// One document.
pub struct Trajectory {
    pub name: String,
    /// The session's id, without the `-cont-N` of a continuation.
    pub session: String,
    pub is_a_continuation: bool,
    /// The path of the document that continues this one.
    pub continued_in: Option<String>,
    /// The paths of the subagents' documents.
    pub subagent_files: Vec<String>,
    producer: Producer,
    steps: Vec<Step>,
    /// The steps of each subagent that this document holds.
    subagents: Vec<Vec<Step>>,
}

/// The kinds of producer, which differ in what a step's timestamp means.
#[derive(Clone, Copy, PartialEq)]
enum Producer {
    /// The step is stamped before its calls run.
    Usual,
    /// The step is stamped after its calls have run.
    StampsAfter,
    /// Each call is a step, and those of one reply are stamped together before any of them runs.
    OpenHands,
    /// The steps were stamped when the log was converted.
    StampsOnConversion,
}

struct Step {
    time: Option<i128>,
    /// Whether the step is a reply of the model.
    is_a_reply: bool,
    /// How many subagents a system step refers to, which for Terminus wrote a summary.
    summaries: usize,
    /// How long the model took to reply, if that is known.
    model_time: i128,
    calls: Vec<Call>,
}

#[derive(Default)]
struct Call {
    id: String,
    /// Whether the trajectory lists it, and does not just show its result.
    is_listed: bool,
    interval: Option<Interval>,
    length: Option<i128>,
    /// How many milliseconds the model asked the terminal to wait for this call.
    requested_wait: Option<u32>,
    /// Whether the call hands work to a subagent.
    delegates: bool,
}

pub fn recognises(json: &Json) -> bool {
    let version = json.get("schema_version").text().unwrap_or_default();
    version.to_ascii_uppercase().starts_with("ATIF")
        || json.get("steps").items().first().is_some_and(|it| it.has("step_id"))
}

/// Whether the document records only how Terminus summarised its context. Such a document runs
/// nothing, and lies within the time of its parent.
pub fn is_a_summary(json: &Json) -> bool {
    let agent = json.get("agent");
    agent.get("extra").has("summarization_index")
        || agent.get("name").text().is_some_and(|name| name.contains("-summarization-"))
}

/// Splits `run-cont-2` or `trajectory.cont-2` at `mark`, and gives the part before it.
pub fn before_continuation<'a>(name: &'a str, mark: &str) -> Option<&'a str> {
    name.rsplit_once(mark).filter(|(_, index)| index.parse::<u32>().is_ok()).map(|(base, _)| base)
}

impl Trajectory {
    pub fn read(json: &Json, clock: &mut Clock) -> Result<Self, Fault> {
        let text = |key| json.get(key).text();
        let session = text("session_id").unwrap_or_default();
        let base = before_continuation(session, "-cont-");
        let mut trajectory = Self {
            name: text("trajectory_id").unwrap_or(session).into(),
            session: base.unwrap_or(session).into(),
            is_a_continuation: base.is_some()
                || json.get("agent").get("extra").has("continuation_index"),
            continued_in: text("continued_trajectory_ref").map(String::from),
            subagent_files: Vec::new(),
            producer: Producer::of(json),
            steps: Vec::new(),
            subagents: Vec::new(),
        };
        clock.begin_document();
        trajectory.steps = trajectory.read_steps(json, clock)?;
        Ok(trajectory)
    }

    /// Gives the steps of the document's own agent, and stores those of its subagents.
    fn read_steps(&mut self, json: &Json, clock: &mut Clock) -> Result<Vec<Step>, Fault> {
        let all = json.get("steps").items();
        // Terminus with `raw_content`, and OpenHands without function calling, list only results.
        let lists_calls = all.iter().any(|step| !step.get("tool_calls").items().is_empty());
        let (mut own, mut sidechains) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        let mut unanswered = HashSet::new();
        for json in all.iter().filter(|step| *step.get("is_copied_context") != Json::Flag(true)) {
            let mut step = Step::read(json, clock)?;
            if !lists_calls && step.is_a_reply && !results(json).is_empty() {
                step.calls.push(Call::default());
            }
            // Harbor lists a call of OpenHands again when its result does not follow at once.
            if self.producer == Producer::OpenHands && results(json).is_empty() {
                unanswered.extend(step.calls.iter().map(|call| call.id.clone()));
            } else {
                step.calls.retain(|call| !unanswered.remove(&call.id));
            }
            let references = results(json).iter().flat_map(subagent_references);
            let paths = references.filter_map(|it| it.get("trajectory_path").text());
            self.subagent_files.extend(paths.map(String::from));
            // Claude Code mixes the steps of its subagents with its own.
            let extra = json.get("extra");
            if *extra.get("is_sidechain") == Json::Flag(true) {
                sidechains.entry(extra.get("agent_id").text()).or_default().push(step);
            } else {
                own.push(step);
            }
        }
        self.subagents.extend(sidechains.into_values());
        for subagent in json.get("subagent_trajectories").items() {
            let steps = self.read_steps(subagent, clock)?;
            self.subagents.push(steps);
        }
        Ok(own)
    }
}

impl Producer {
    fn of(json: &Json) -> Self {
        let agent = json.get("agent");
        let name = agent.get("name").text().unwrap_or_default().to_ascii_lowercase();
        // An agent that is derived from Terminus has a name of its own, but the same tool.
        let mut calls =
            json.get("steps").items().iter().flat_map(|it| it.get("tool_calls").items());
        if agent.get("extra").get("original_format").text() == Some("swe-agent-traj") {
            Self::StampsOnConversion
        } else if name.starts_with("openhands") {
            Self::OpenHands
        } else if name.starts_with("terminus")
            || ["computer-1", "fx", "fx-dev"].contains(&name.as_str())
            || calls.any(|call| terminal_arguments(call).is_some())
        {
            Self::StampsAfter
        } else {
            Self::Usual
        }
    }
}

impl Step {
    /// Its calls, without those that wait for a subagent if the run `delegates` to any that ran some.
    fn untimed_calls(&self, delegates: bool) -> impl Iterator<Item = UntimedCall> {
        let own = self.calls.iter().filter(move |call| !(delegates && call.delegates));
        own.enumerate().map(|(at, call)| UntimedCall {
            length: call.length.and_then(|length| length.try_into().ok()),
            follows_a_reply: at == 0,
        })
    }

    fn read(json: &Json, clock: &mut Clock) -> Result<Self, Fault> {
        let time = clock.instant(json, "timestamp")?;
        let source = json.get("source").text().unwrap_or_default();
        let (listed, extra) = (json.get("tool_calls").items(), json.get("extra"));
        let by_call: HashMap<_, _> =
            results(json).iter().map(|it| (it.get("source_call_id").text(), it)).collect();
        let mut calls = Vec::new();
        for (index, call) in listed.iter().enumerate() {
            let function = call.get("function_name").text().unwrap_or_default();
            if function == "mark_task_complete" {
                continue;
            }
            let id = call.get("tool_call_id").text();
            let unlabelled = by_call.get(&None).filter(|_| listed.len() == 1);
            let result = by_call.get(&id).or(unlabelled).copied().unwrap_or(&Json::Null);
            let id = id.unwrap_or_default();
            // The NeMo Agent Toolkit writes the first two, and NeMo Evaluator the third.
            let invocation = extra.get("tool_invocations").items().get(index);
            let mut interval = None;
            for (object, start, end) in [
                (call.get("extra").get("invocation"), "start_timestamp", "end_timestamp"),
                (invocation.unwrap_or(&Json::Null), "start_timestamp", "end_timestamp"),
                (result.get("extra"), "started_at", "completed_at"),
            ] {
                interval = interval.or(clock.interval(object, start, end)?);
            }
            // Kimi Code writes the first, and Codex the second.
            let details = extra.get("tool_call_details").get(id).get("metadata");
            let length =
                clock.amount(result.get("extra"), "duration_ms", Span::SECOND.0 / 1_000)?;
            let length = length.or(clock.amount(details, "duration_seconds", Span::SECOND.0)?);
            calls.push(Call {
                id: id.into(),
                is_listed: true,
                interval,
                length: length.map(i128::from),
                // The model chooses this number, so a senseless one is no fault of the file.
                requested_wait: terminal_arguments(call)
                    .and_then(|it| clock.amount(it, "duration", 1_000).ok()?)
                    .and_then(|wait| wait.try_into().ok()),
                delegates: !subagent_references(result).is_empty()
                    || ["Task", "Agent"].contains(&function),
            });
        }
        let references = results(json).iter().flat_map(subagent_references).count();
        Ok(Self {
            time,
            is_a_reply: source.eq_ignore_ascii_case("agent"),
            summaries: if source.eq_ignore_ascii_case("system") { references } else { 0 },
            model_time: 0,
            calls,
        })
    }
}

fn results(step: &Json) -> &[Json] {
    step.get("observation").get("results").items()
}

fn subagent_references(result: &Json) -> &[Json] {
    result.get("subagent_trajectory_ref").items()
}

/// The arguments of a command of Terminus, whose `duration` says how long to wait for it.
fn terminal_arguments(call: &Json) -> Option<&Json> {
    let arguments = call.get("arguments");
    let is_typed = call.get("function_name").text() == Some("bash_command");
    (is_typed && arguments.has("keystrokes")).then_some(arguments)
}
