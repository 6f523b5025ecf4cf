//! JSON, as a notation and as the rows of a table.

use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::Value;

use super::properties::config;
use super::refusals::assert_refused;
use super::*;
use crate::trace::Source;
use crate::trace::json::{Json, Keep, Records};

fn parse(text: &str) -> Option<Json> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let keep = Keep { member: |_| true, text: 1 << 20, bytes: 1 << 20 };
    Some(Records::open(&Source::file(file.path()), keep, false).unwrap().next().ok()??.1)
}

fn to_serde(json: &Json) -> Value {
    match json {
        Json::Null => Value::Null,
        Json::Flag(flag) => (*flag).into(),
        Json::Number(text) => text.parse().unwrap(),
        Json::Text(text) => text.as_str().into(),
        Json::List(items) => items.iter().map(to_serde).collect(),
        Json::Object(_, members) => {
            members.iter().map(|(key, it)| (key.clone(), to_serde(it))).collect()
        }
    }
}

fn values() -> impl Strategy<Value = Value> {
    let text = || vec(any::<char>(), 0..6).prop_map(String::from_iter);
    let leaf = prop_oneof![
        any::<Option<bool>>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        text().prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 30, 5, move |inner| {
        prop_oneof![
            vec(inner.clone(), 0..5).prop_map(Value::from),
            vec((text(), inner), 0..5).prop_map(Value::from_iter)
        ]
    })
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn what_serde_json_writes_is_read_as_it_reads_it(value in values()) {
        let object = serde_json::json!({ "it": value });
        let escape = |unit| if unit < 128 { char::from(unit as u8).into() } else { format!("\\u{unit:04x}") };
        for text in [format!("{object:#}"), object.to_string().encode_utf16().map(escape).collect()] {
            assert_eq!(to_serde(&parse(&text).unwrap()), object);
        }
    }
}

#[test]
fn what_python_writes_beyond_the_standard_is_read() {
    assert_eq!(parse(r#"{"NaN": "Infinity,]",}"#).unwrap().get("NaN").text(), Some("Infinity,]"));
    let json =
        parse(r#"{"a": NaN, "b": -Infinity, "c": "\ud83d|\ude00\ud83d\ud83d\ude00"}"#).unwrap();
    assert_eq!((json.get("a"), json.get("b").text()), (&Json::Null, Some("-Infinity")));
    assert_eq!(json.get("c").text(), Some("\u{fffd}|\u{fffd}\u{fffd}😀"));
}

#[test]
fn lines_a_list_and_a_wrapped_list_are_the_same_table() {
    let (a, b) =
        (r#"{"start": 10, "duration": 1.500}"#, r#"{"duration": "17m4s", "start": 12.25}"#);
    for text in [
        format!("{a}\r\n\r\n{b}"),
        format!("// exported today\n[{a},\n {b},]"),
        format!(r#"{{"start": 0, "end": 1, "tags": ["x"], "items": [{a}, {b}], "next": null}}"#),
    ] {
        assert_eq!(
            lives(&trace(&text)),
            [(ms(0), ms(1_500)), (ms(2_250), ms(1_024_000))],
            "{text}"
        );
    }
}

#[test]
fn a_key_counts_however_late_it_first_appears_among_however_many() {
    let rows = (0..1_500).map(|n| format!("{{\"start\": {n}, \"end\": {n}, \"label{n}\": 1}}\n"));
    let trace = trace(rows.collect::<String>() + r#"{"start": 2000, "end": 2001, "cpu": 3}"#);
    assert_eq!(trace.recording.sandboxes[1_500].cpu.map(|cpu| cpu.count()), Some(3.0));
}

#[test]
fn a_broken_line_is_one_bad_row_and_takes_no_other_with_it() {
    let sound = "{\"start\": 1, \"end\": 2}\n";
    for (broken, says) in [
        ("{\"start\": \"1", "t.csv:2"),
        ("{\"start\": 1, \"end\":", "above this line is cut off"),
        ("{\"start\": 1, \"end\": 2", "above this line is cut off"),
        ("{'start': 1}", "t.csv:2"),
        ("Traceback", "t.csv:2"),
        ("{\"start\": 1,, \"end\": 2}", "t.csv:2"),
        ("{\"start\": {\"at\": 1}, \"end\": 2}", "is not a time"),
    ] {
        let text = format!("{sound}{broken}\n{sound}{sound}");
        assert_refused(&text, &Options::default(), &[says, "--skip-bad-rows"]);
        let trace = read_with(&text, &skipping()).unwrap();
        assert_eq!((trace.stats.sandboxes, trace.skipped_rows), (3, 1), "{broken}");
    }
    assert_refused(&format!("[{sound},{sound}"), &skipping(), &["t.csv:3", "cut off"]);
}

#[test]
fn a_record_may_be_128_deep_and_no_deeper() {
    let text = |lists: usize| {
        format!("{{\"start\": 0, \"end\": 1, \"x\": {}{}}}", "[".repeat(lists), "]".repeat(lists))
    };
    assert_eq!(trace(text(127)).stats.sandboxes, 1);
    for text in [text(128), "[".repeat(100_000)] {
        assert_refused(&text, &skipping(), &["t.csv:1", "limit of 128"]);
    }
}

#[test]
fn a_fault_in_a_trajectory_is_named_by_its_own_line() {
    for (name, from, to, says) in [
        ("agents/swe-agent.traj", ": 6", ": -6", &["t.csv:8", "is negative"]),
        ("agents/atif.json", "10:00:20", "25:00:20", &["t.csv:17", "is not a time"]),
        ("agents/atif.json", "32.000000Z", "32", &["t.csv:", "time zone"]),
        ("agents/openhands.json", "04.5", "02.5", &["t.csv:", "answered before"]),
        ("agents/openhands.json", "\"id\": 5", "\"id\": 3", &["t.csv:7", "a file of its own"]),
        ("agents/openhands.json", "\"agent\"", "\"robot\"", &["t.csv:4", "`robot`"]),
        ("harbor.jsonl", "10:00:29", "10:00:31", &["t.csv:1", "`verifier` does not lie within"]),
    ] {
        let text = std::fs::read_to_string(case(name)).unwrap();
        assert_refused(&text.replacen(from, to, 1), &Options::default(), says);
    }
}
