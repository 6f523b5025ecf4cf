//! Conditions, windows and joins.

use super::refusals::assert_refused;
use super::*;
use crate::trace::{Condition, Join, Window};

const LIST: &str = "sandbox,start,duration_ms,project,tries,ok\n\
    a,2026-03-01T10:00:00Z,5000,x,1,True\nb,2026-03-01T11:00:00Z,7200000,y,2.0,False\n\
    c,2026-03-01T12:00:00Z,60000,x y,10,True\nd,2026-03-01T13:00:00Z,1000,,,\n";

fn picking(conditions: &[&str]) -> Options {
    let conditions = conditions.iter().map(|it| Condition::parse(it).unwrap()).collect();
    Options { conditions, ..Options::default() }
}

fn within(window: &str) -> Options {
    Options { window: Some(Window::parse(window).unwrap()), ..Options::default() }
}

#[test]
fn a_condition_compares_text_numbers_lengths_or_dates() {
    for (conditions, picked) in [
        (&["project=x"][..], "a"),
        (&["Project == 'x y'"], "c"),
        (&["project=x|y"], "ab"),
        (&["project!=x"], "bcd"),
        (&["project="], "d"),
        (&["tries=2"], "b"),
        (&["tries>=2"], "bc"),
        (&["tries>1", "ok=true"], "c"),
        (&["duration_ms<5000"], "d"),
        (&["duration>=1min"], "bc"),
        (&["arrival>2026-03-01T12:30+01:00"], "cd"),
    ] {
        assert_eq!(
            names(&read_with(LIST, &picking(conditions)).unwrap()).concat(),
            picked,
            "{conditions:?}"
        );
    }
}

#[test]
fn a_condition_that_cannot_be_meant_is_refused() {
    assert_refused(LIST, &picking(&["projet=x"]), &["t.csv:1", "did you mean `project`"]);
    assert_refused(LIST, &picking(&["project>3"]), &["t.csv:2", "cannot be tested"]);
    assert_refused(LIST, &picking(&["project=z"]), &["nothing in", "project=z"]);
    for text in ["project", "=x", "a=1 and b=2", "project>x", "n>1|2", "day>03/04/2026"] {
        assert!(Condition::parse(text).is_err(), "{text}");
    }
}

#[test]
fn a_row_that_is_not_picked_may_be_bad() {
    let text = "start,duration,state\n,,queued\n1,2,done\n";
    assert_eq!(lives(&read_with(text, &picking(&["state=done"])).unwrap()), [(ms(0), ms(2_000))]);
}

#[test]
fn a_window_keeps_those_that_arrive_from_its_start_until_before_its_end() {
    for (window, kept) in [
        ("1h..3h", "bc"),
        ("0..1h", "a"),
        ("90min..", "cd"),
        ("..2026-03-01T12:00Z", "ab"),
        ("2026-03-01 11:00..2h", "b"),
    ] {
        assert_eq!(names(&read_with(LIST, &within(window)).unwrap()).concat(), kept, "{window}");
    }
    let late = read_with(LIST, &within("2h..")).unwrap();
    assert_eq!((lives(&late)[1].0, late.stats.span_s), (ms(3_600_000), 3_601.0));
    assert!(
        late.notes.iter().any(|note| note.contains("leaves out 1 sandbox that arrived before"))
    );
    assert_refused(LIST, &within("5h..6h"), &["no sandbox", "from 2026-03-01T10:00:00Z"]);
    for text in ["1h", "3h..2h", "1..2", "soon.."] {
        assert!(Window::parse(text).is_err(), "{text}");
    }
}

#[test]
fn a_window_keeps_all_the_operations_of_a_sandbox_or_none() {
    let text = "sandbox,op,start,end\nb,exec,99,100\na,exec,12,13\na,create,0,1\nb,create,10,11\n";
    let trace = read_with(text, &within("5s..20s")).unwrap();
    assert_eq!((names(&trace), trace.stats.commands, trace.stats.span_s), (vec!["b"], 1, 90.0));
}

fn joined(calls: &str, options: Options) -> Result<Loaded, String> {
    let file = tempfile::NamedTempFile::with_prefix("calls").unwrap();
    std::fs::write(&file, calls).unwrap();
    let join = Some(Join { file: file.path().into(), columns: Vec::new() });
    read_with(
        "id,workload,start,end,cpu\nr1,x,0,10,2\nr2,y,5,9,4\nr3,x,6,7,1\n",
        &Options { join, ..options },
    )
}

#[test]
fn rollouts_and_their_calls_join_into_the_trace_of_their_operations() {
    let calls = "id,rollout_id,start,duration,tool\n1,r2,6,1,sh\n2,r1,7,2,edit\n3,r1,1,3,sh\n";
    let whole = "sandbox,workload,op,start,end,cpu\nr1,x,create,0,0,2\nr1,x,exec,1,4,\nr1,x,exec,7,9,\n\
        r1,x,stop,10,10,\nr2,y,create,5,5,4\nr2,y,exec,6,7,\nr2,y,stop,9,9,\nr3,x,create,6,6,1\nr3,x,stop,7,7,\n";
    let (trace, expected) = (joined(calls, Options::default()).unwrap(), trace(whole));
    assert_eq!((&trace.parts, &trace.stats), (&expected.parts, &expected.stats));
    for (condition, sandboxes, commands) in [("workload=y", 1, 1), ("tool=sh", 3, 2)] {
        let stats = joined(calls, picking(&[condition])).unwrap().description.stats;
        assert_eq!((stats.sandboxes, stats.commands), (sandboxes, commands), "{condition}");
    }
    assert!(joined(calls, picking(&["team=a"])).unwrap_err().contains("in neither table"));
}

#[test]
fn a_call_with_no_rollout_or_outside_its_rollout_is_a_bad_row() {
    for (row, says) in
        [("r9,6,7", "no rollout has the id `r9`"), ("r3,8,9", "after its stop on line 4 of")]
    {
        let calls = format!("rollout_id,start,end\nr1,1,2\n{row}\n");
        let error = joined(&calls, Options::default()).unwrap_err();
        assert!(error.contains(says) && error.contains(":3"), "{error}");
        assert_eq!(joined(&calls, skipping()).unwrap().skipped_rows, 1);
    }
    assert!(
        joined("task,start,end\nr1,1,2\n", Options::default())
            .unwrap_err()
            .contains("--join-columns sandbox=")
    );
}
