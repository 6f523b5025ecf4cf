//! Traces in the shapes that frameworks give them. Times are seconds.

use serde_json::{Value, json};

use crate::trace::{Condition, Options, import};

/// A span's id, its parent's, its start and end, and its attributes.
type Span<'a> = (&'a str, &'a str, (u64, u64), Value);

const FIRST: u64 = 1_772_359_200;

fn agent() -> Value {
    json!({"gen_ai.operation.name": "invoke_agent"})
}

fn tool() -> Value {
    json!({"gen_ai.operation.name": "execute_tool"})
}

fn model(tokens: u32) -> Value {
    json!({"gen_ai.operation.name": "chat", "gen_ai.usage.output_tokens": tokens})
}

fn otlp(trace: &str, spans: &[Span<'_>]) -> String {
    let span = |(id, parent, (start, end), attributes): &Span<'_>| {
        let typed = |(key, value): (&String, &Value)| match value {
            Value::Number(count) => json!({"key": key, "value": {"intValue": count.to_string()}}),
            text => json!({"key": key, "value": {"stringValue": text}}),
        };
        let [start, end] = [start, end].map(|time| format!("{}000000000", FIRST + time));
        json!({
            "traceId": trace, "spanId": id, "parentSpanId": parent, "name": id,
            "startTimeUnixNano": start, "endTimeUnixNano": end,
            "attributes": Vec::from_iter(attributes.as_object().unwrap().iter().map(typed)),
        })
    };
    let resource =
        json!({"attributes": [{"key": "service.name", "value": {"stringValue": trace}}]});
    let scopes = json!([{"spans": Vec::from_iter(spans.iter().map(span))}]);
    json!({"resourceSpans": [{"resource": resource, "scopeSpans": scopes}]}).to_string() + "\n"
}

fn jaeger(trace: &str, spans: &[Span<'_>]) -> String {
    let span = |(id, parent, (start, end), attributes): &Span<'_>| {
        let tag = |(key, value)| json!({"key": key, "value": value});
        json!({
            "traceID": trace, "spanID": id, "operationName": id, "processID": "p1",
            "references": [{"refType": "CHILD_OF", "traceID": trace, "spanID": parent}],
            "startTime": (FIRST + start) * 1_000_000, "duration": (end - start) * 1_000_000,
            "tags": Vec::from_iter(attributes.as_object().unwrap().iter().map(tag)),
        })
    };
    let spans = Vec::from_iter(spans.iter().map(span));
    let processes = json!({"p1": {"serviceName": trace}});
    format!("{:#}\n", json!({"data": [{"traceID": trace, "spans": spans, "processes": processes}]}))
}

/// Reads these traces in both encodings, and returns each row as `sandbox op start-end tokens`.
fn rows_where(traces: &[(&str, &[Span<'_>])], conditions: &[&str]) -> Vec<String> {
    let conditions = conditions.iter().map(|it| Condition::parse(it).unwrap()).collect();
    let options = Options { conditions, ..Options::default() };
    let [rows, others] = [otlp, jaeger].map(|encode| {
        let (file, mut table) = (tempfile::NamedTempFile::new().unwrap(), Vec::new());
        std::fs::write(
            &file,
            traces.iter().map(|(id, spans)| encode(id, spans)).collect::<String>(),
        )
        .unwrap();
        import(file.path(), &options, &mut table, "out".as_ref()).unwrap();
        let row = |line: &str| {
            let cells: Vec<_> = line.split(',').collect();
            let tokens = cells.get(18).unwrap_or(&"");
            format!("{} {} {}-{} {tokens}", cells[0], cells[2], cells[3], cells[4])
                .trim()
                .to_owned()
        };
        Vec::from_iter(String::from_utf8(table).unwrap().lines().skip(1).map(row))
    });
    assert_eq!(rows, others);
    rows
}

fn rows(spans: &[Span<'_>]) -> String {
    rows_where(&[("t", spans)], &[]).join(", ").replace("t ", "")
}

#[test]
fn a_tool_is_its_outermost_span_and_a_turn_is_its_innermost() {
    let counted = json!({"gen_ai.usage.completion_tokens": 13});
    let spans = [
        ("http", "", (0, 20), json!({})),
        ("agent", "http", (1, 19), agent()),
        // The framework's span of the reply holds the tool, and the client's has no tokens.
        ("reply", "agent", (2, 9), counted),
        ("client", "reply", (2, 5), json!({"gen_ai.request.model": "m"})),
        ("tool", "reply", (6, 9), tool()),
        ("server", "tool", (7, 8), tool()),
        ("last", "agent", (10, 18), model(117)),
        ("last", "agent", (10, 18), model(117)),
        (
            "vector",
            "agent",
            (18, 19),
            json!({"gen_ai.operation.name": "embeddings", "gen_ai.request.model": "e"}),
        ),
    ];
    assert_eq!(rows(&spans), "create 0-0, turn 2-5 13, exec 6-9, turn 10-18 117, stop 20-20");
}

#[test]
fn a_tool_that_hands_work_to_an_agent_is_no_command_but_that_agents_tools_are() {
    let spans = [
        ("agent", "", (0, 9), agent()),
        ("task", "agent", (1, 8), tool()),
        ("helper", "task", (2, 7), agent()),
        ("tool", "helper", (3, 4), tool()),
    ];
    assert_eq!(rows(&spans), "create 0-0, exec 3-4, stop 9-9");
}

#[test]
fn each_agent_of_a_training_step_has_a_sandbox_and_a_conversation_has_one_in_all() {
    let step: &[Span<'_>] = &[
        ("step", "", (0, 9), json!({})),
        ("a", "step", (1, 3), agent()),
        ("b", "step", (2, 5), agent()),
    ];
    let expected = ["t/a create 0-0", "t/a stop 2-2", "t/b create 1-1", "t/b stop 4-4"];
    assert_eq!(rows_where(&[("t", step)], &[]), expected);

    let of_chat =
        json!({"gen_ai.operation.name": "execute_tool", "gen_ai.conversation.id": "chat"});
    let [first, second] = [(0, 1), (7, 9)].map(|times| [("tool", "", times, of_chat.clone())]);
    let first = [first[0].clone(), ("gateway", "lost", (0, 1), agent())];
    let other = [("get", "", (3, 4), json!({}))];
    let rows = rows_where(&[("two", &second), ("web", &other), ("one", &first)], &[]);
    assert_eq!(rows, ["chat create 0-0", "chat exec 0-1", "chat exec 7-9", "chat stop 9-9"]);
}

#[test]
fn a_condition_picks_the_sandboxes_that_have_a_span_which_meets_it() {
    let [short, long] =
        [5, 500].map(|tokens| [("a", "", (0, 2), agent()), ("m", "a", (1, 2), model(tokens))]);
    let names = |condition| {
        let rows = rows_where(&[("x", &short), ("y", &long)], &[condition]);
        rows.iter().filter_map(|row| row.strip_suffix(" create 0-0")).collect::<String>()
    };
    assert_eq!(
        ["service.name=x", "gen_ai.usage.output_tokens>=10", "service.name=x|y"].map(names),
        ["x", "y", "xy"]
    );
}

#[test]
fn spans_that_are_their_own_ancestors_or_very_deep_are_read() {
    assert_eq!(
        rows(&[
            ("a", "b", (0, 4), agent()),
            ("b", "a", (1, 2), json!({})),
            ("c", "c", (2, 3), tool())
        ]),
        "create 0-0, exec 2-3, stop 4-4"
    );
    let ids: Vec<_> = (0..20_000).map(|n| n.to_string()).collect();
    let mut chain: Vec<Span<'_>> =
        ids.windows(2).map(|it| (&*it[1], &*it[0], (0, 2), json!({}))).collect();
    chain.push(("tool", "19999", (1, 2), tool()));
    assert_eq!(rows(&chain), "create 0-0, exec 1-2, stop 2-2");
}
