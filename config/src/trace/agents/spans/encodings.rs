//! Finds the spans in OTLP's JSON, in Jaeger's export, and in what the Python SDK prints.

use std::io::BufRead;

use super::{Clock, Role, Span};
use crate::error::Error;
use crate::trace::json::{Json, Keep, Records};
use crate::trace::selection::Condition;
use crate::trace::table::Fault;
use crate::trace::{Format, Source};

const KEEP: Keep =
    Keep { member: |key| !["events", "links", "logs"].contains(&key), text: 256, bytes: 512 << 20 };
/// Each of these opens a list of OTLP's resources with their spans. Tempo writes the last.
const RESOURCES: [&str; 3] = ["resourceSpans", "resource_spans", "batches"];
const SCOPES: [&str; 3] = ["scopeSpans", "scope_spans", "instrumentationLibrarySpans"];
const CONVERSATION: [&str; 2] = ["gen_ai.conversation.id", "session.id"];
/// The conventions' own name comes first, then its earlier name, and then OpenInference's.
const TOKENS: [&str; 3] =
    ["gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"];

/// A span as a file has it, with the resource or the process that made it.
pub struct Found<'a> {
    span: &'a Json,
    resource: &'a Json,
}

type Visit<'a> = &'a mut dyn FnMut(Result<Found<'_>, Fault>) -> Result<(), Error>;

/// Returns the format of a JSON file, if it holds spans.
pub fn recognise(source: &Source) -> Result<Option<Format>, Error> {
    let Some(is_wrapped) = is_wrapped(source)? else { return Ok(None) };
    let mut records = Records::open(source, KEEP, is_wrapped)?;
    Ok(match records.next() {
        Ok(Some((_, record))) if record.has("traceID") && record.has("spans") => {
            Some(Format::Jaeger)
        }
        Ok(Some((_, record))) => {
            let is_otlp =
                SCOPES.iter().any(|key| record.has(key)) || record.get("context").has("span_id");
            is_otlp.then_some(Format::Otlp)
        }
        Err(Fault::File(error)) => return Err(error),
        _ => None,
    })
}

/// Shows `visit` each span of a file, or the fault of a record.
pub fn read(source: &Source, format: Format, visit: Visit<'_>) -> Result<(), Error> {
    let mut records = Records::open(source, KEEP, is_wrapped(source)? == Some(true))?;
    while let Some(next) = records.next().transpose() {
        let record = match next {
            Ok((_, record)) => record,
            Err(fault) => {
                visit(Err(fault))?;
                continue;
            }
        };
        if format == Format::Jaeger {
            for span in record.get("spans").items() {
                let process =
                    span.get("processID").text().map(|id| record.get("processes").get(id));
                visit(Ok(Found { span, resource: process.unwrap_or(span.get("process")) }))?;
            }
        } else if record.has("context") {
            visit(Ok(Found { span: &record, resource: record.get("resource") }))?;
        } else {
            let scopes = SCOPES.iter().flat_map(|key| record.get(key).items());
            for span in scopes.flat_map(|scope| scope.get("spans").items()) {
                visit(Ok(Found { span, resource: record.get("resource") }))?;
            }
        }
    }
    Ok(())
}

/// Whether the records lie in a list within each outermost object, or `None` if the file's start has
/// no sign of spans. A large table of another kind is so spared a search for lists.
fn is_wrapped(source: &Source) -> Result<Option<bool>, Error> {
    let mut text = source.text()?;
    let start =
        String::from_utf8_lossy(text.fill_buf().map_err(|cause| source.unreadable(&cause))?);
    let at = |key: &str| start.find(&format!("\"{key}\""));
    let of_otlp = RESOURCES.into_iter().filter_map(at).min();
    Ok(match (of_otlp, at("traceID"), at("span_id").and(at("context"))) {
        (Some(list), _, of_the_sdk) => Some(of_the_sdk.is_none_or(|span| list < span)),
        (_, Some(trace), _) => Some(at("data").is_some_and(|list| list < trace)),
        (_, _, of_the_sdk) => of_the_sdk.map(|_| false),
    })
}

impl<'a> Found<'a> {
    /// Returns the span and the id of its trace. It is in the file that has this `number`.
    pub fn read(
        &self,
        number: usize,
        conditions: &[Condition],
        clock: &mut Clock,
    ) -> Result<(&'a str, Span), Fault> {
        let json = self.span;
        let id = |of: &'a Json, keys: &[&str]| keys.iter().find_map(|key| of.get(key).text());
        let ids = if json.has("context") { json.get("context") } else { json };
        let required =
            |keys: &[&str]| id(ids, keys).ok_or_else(|| clock.wrong(json, keys[0], "has no value"));
        let (trace, own) = (
            required(&["traceId", "trace_id", "traceID"])?,
            required(&["spanId", "span_id", "spanID"])?,
        );
        let references = json.get("references").items().iter();
        let mut parents = references.filter(|it| id(it, &["traceID"]).is_none_or(|it| it == trace));
        let parent = id(json, &["parentSpanId", "parent_span_id", "parent_id"])
            .or_else(|| id(parents.next()?, &["spanID"]));
        let meets = |condition: &Condition| {
            self.attribute(&condition.column).is_some_and(|value| condition.holds_for(value))
        };
        let span = Span {
            id: own.into(),
            parent: parent.unwrap_or_default().into(),
            interval: self.interval(clock)?,
            role: self.role(clock)?,
            conversation: self.first_of(&CONVERSATION).unwrap_or_default().into(),
            meets: conditions.iter().map(meets).collect(),
            place: (number, json.line().unwrap_or(1)),
        };
        Ok((trace, span))
    }

    fn interval(&self, clock: &mut Clock) -> Result<(i128, i128), Fault> {
        let json = self.span;
        let required = |key: &str, unit: u64| {
            let amount = clock.amount(json, key, unit)?;
            amount.map(i128::from).ok_or_else(|| clock.wrong(json, key, "has no value"))
        };
        if json.has("startTime") {
            let start = required("startTime", 1_000)?;
            return Ok((start, start + required("duration", 1_000)?));
        } else if json.has("start_time") {
            let interval = clock.interval(json, "start_time", "end_time")?;
            return interval.ok_or_else(|| clock.wrong(json, "end_time", "has no value"));
        }
        let [start, end] = match json.has("start_time_unix_nano") {
            true => ["start_time_unix_nano", "end_time_unix_nano"],
            false => ["startTimeUnixNano", "endTimeUnixNano"],
        };
        match (required(start, 1)?, required(end, 1)?) {
            (from, to) if to < from => Err(clock.wrong(json, end, &format!("is before `{start}`"))),
            interval => Ok(interval),
        }
    }

    fn role(&self, clock: &Clock) -> Result<Role, Fault> {
        let name = ["name", "operationName"].iter().find_map(|key| self.span.get(key).text());
        let named = ["gen_ai.operation.name", "openinference.span.kind", "traceloop.span.kind"];
        // The conventions begin a span's name with its operation.
        let by_name =
            || name?.split(' ').next().filter(|it| ["execute_tool", "invoke_agent"].contains(it));
        let is_of_a_model = || {
            self.first_of(&TOKENS).or(self.attribute("gen_ai.request.model")).is_some()
                && self.attribute("llm.request.type").is_none_or(|it| it != "embedding")
        };
        match self.first_of(&named).or_else(by_name) {
            // Google's ADK adds this span to those of the tools that it ran side by side.
            _ if name == Some("execute_tool (merged)") => return Ok(Role::Other),
            Some("execute_tool" | "TOOL" | "tool") => return Ok(Role::Tool),
            Some("invoke_agent" | "AGENT" | "agent") => return Ok(Role::Agent),
            Some("chat" | "text_completion" | "generate_content" | "LLM") => {}
            None if is_of_a_model() => {}
            None if self.attribute("gen_ai.tool.name").is_some() => return Ok(Role::Tool),
            _ => return Ok(Role::Other),
        }
        let count = |text: &str| text.trim_end_matches(".0").parse().ok();
        let wrong = || clock.wrong(self.span, TOKENS[0], "is not a number of tokens");
        Ok(Role::Model {
            tokens: self.first_of(&TOKENS).map(|it| count(it).ok_or_else(wrong)).transpose()?,
        })
    }

    fn first_of(&self, keys: &[&str]) -> Option<&'a str> {
        keys.iter().find_map(|key| self.attribute(key))
    }

    /// Returns an attribute of the span, or else of its resource.
    fn attribute(&self, key: &str) -> Option<&'a str> {
        let within = |owner: &'a Json| {
            let mut listed =
                ["attributes", "tags"].into_iter().flat_map(|it| owner.get(it).items());
            let listed =
                listed.find(|it| it.get("key").text() == Some(key)).map(|it| it.get("value"));
            match listed.unwrap_or(owner.get("attributes").get(key)) {
                // OTLP wraps a value in an object whose one key is its type.
                Json::Object(_, typed) => scalar(&typed.first()?.1),
                value => scalar(value),
            }
        };
        let service = || self.resource.get("serviceName").text().filter(|_| key == "service.name");
        within(self.span).or_else(|| within(self.resource)).or_else(service)
    }
}

fn scalar(value: &Json) -> Option<&str> {
    match value {
        Json::Flag(flag) => Some(if *flag { "true" } else { "false" }),
        other => other.text(),
    }
}
