//! What cannot be right, or could mean two things, is refused with its place and its remedy.

use super::*;
use crate::trace::{DateOrder, Format};

#[track_caller]
pub fn assert_refused(text: &str, options: &Options, says: &[&str]) {
    let error = read_with(text, options).map(|trace| trace.stats.clone()).unwrap_err();
    for words in says {
        assert!(error.contains(words), "`{words}` is not in: {error}");
    }
}

#[test]
fn a_bad_row_is_named_by_its_line_or_else_skipped_and_counted() {
    for (row, says) in [
        ("5,-2,1", "is negative"),
        ("soon,2,1", "`soon` is not a time"),
        ("5,,1", "has no value"),
        ("5,2,lots", "not a number of cores"),
        ("5,2,5,1", "has 4 cells"),
        ("5,2", "has 2 cells"),
        ("5,1e300,1", "100 years"),
        ("5,36526d,1", "100 years"),
        ("5,-00:00:05,1", "not a length of time"),
    ] {
        for end in ["\n", "\r\n", "\r"] {
            let text = ["Title", "arrival,duration,cpu", "", "1,1,1", row].join(end);
            assert_refused(&text, &Options::default(), &["t.csv:5", says, "--skip-bad-rows"]);
            let trace = read_with(&text, &skipping()).unwrap();
            assert_eq!((trace.stats.sandboxes, trace.skipped_rows), (1, 1));
        }
    }
}

#[test]
fn a_row_of_totals_is_not_a_sandbox() {
    let text = "sandbox,arrival,duration\na,1,2\nb,2,2\nTotal,3,4\n";
    assert_refused(text, &Options::default(), &["t.csv:4", "total"]);
}

#[test]
fn an_operation_that_contradicts_another_names_both_lines() {
    for (row, says) in [
        ("a,CREATE,3,4", "already created on line 2"),
        ("a,stop,9,9", "already stopped on line 3"),
        ("a,exec,1,3", "before its create on line 2"),
        ("a,exec,9,9", "after its stop on line 3"),
        ("a,stop,0,1", "before its create on line 2"),
        ("a,pause,4,5", "`pause`"),
        ("a,exec,5,4", "is before"),
        (",exec,4,5", "`sandbox` has no value"),
    ] {
        let text = format!("sandbox,op,start,end\na,create,2,3\na,stop,7,8\n{row}\n");
        assert_refused(&text, &Options::default(), &["t.csv:4", says]);
        let trace = read_with(&text, &skipping()).unwrap();
        assert_eq!((trace.stats.sandbox_seconds, trace.skipped_rows), (6.0, 1), "{row}");
    }
}

#[test]
fn what_could_mean_two_things_is_refused_even_when_bad_rows_are_skipped() {
    for (text, says) in [
        ("start,duration\n03/04/2026,1\n", "--dates month-first"),
        ("start,duration\n29/03/26 10:00,1\n", "--dates"),
        ("start,duration\n13/04/2026,1\n04/13/2026,1\n", "line 3 the month"),
        ("start,duration\n0,\"1,234\"\n", "thousands"),
        ("start;duration\n0;1.234\n", "thousands"),
        ("start;duration\n0.5;1.234\n0,5;1\n", "thousands"),
        ("start,duration\n46110.25,1\n46111,1\n", "\"arrival_d=start\""),
        ("start,duration\n0,01:30\n", "minutes and seconds"),
        ("start,duration,memory\n0,1,512\n", "--columns memory_mib=memory"),
        ("start,duration_s,duration_ms\n0,1,1000\n", "two columns"),
        ("start,duration\n2026-01-01T00:00Z,1\n2026-01-01T00:00,1\n", "time zone"),
        ("start,duration\n2026-01-01T00:00Z,1\n5,1\n", "unknown start"),
        ("start,duration\n0,1\nduration,start\n1,0\n", "columns differ"),
    ] {
        assert_refused(text, &skipping(), &["t.csv:", says]);
    }
}

#[test]
fn a_unit_or_one_other_time_settles_whether_times_are_a_spreadsheets_days() {
    let text = "start,duration\n46110.25,1\n46111,1\n";
    for (ours, gap) in [("arrival_d", 18 * 3_600_000), ("arrival_s", 750)] {
        assert_eq!(lives(&read_with(text, &mapping(&[(ours, "start")])).unwrap())[1].0, ms(gap));
    }
    assert_eq!(lives(&trace(format!("{text}0,1\n")))[1].0, ms(46_110_250));
}

#[test]
fn a_file_that_is_no_trace_says_what_to_do() {
    let none = Options::default();
    assert_refused("", &none, &["t.csv", "no rows"]);
    assert_refused("arrival_s,duration_s\n", &none, &["t.csv", "no rows"]);
    assert_refused("arrival_s,duration_s\nx,y\n", &skipping(), &["t.csv", "no usable rows"]);
    assert_refused("Title\nid,created,ran\na,1,2\n", &none, &["t.csv:2", "--columns"]);
    assert_refused("id,op,start,end\na,exec,1,2\n", &none, &["--columns sandbox=", "--format"]);
    let operations = Options { format: Some(Format::Operations), ..none };
    assert_refused("sandbox,start,end\na,1,2\n", &operations, &["column for `op`"]);
}

#[test]
fn a_misspelt_option_gets_the_nearest_spelling() {
    let text = "created_at,duration\n1,2\n";
    assert_refused(text, &mapping(&[("arival", "created_at")]), &["did you mean `arrival`"]);
    assert_refused(text, &mapping(&[("arrival", "creatd_at")]), &["did you mean `created_at`"]);
    assert_refused(text, &mapping(&[("arrival", "a"), ("start", "b")]), &["twice"]);
    assert_refused("t_ms,end\n1,2\n", &mapping(&[("start_s", "t_ms")]), &["different units"]);
    assert!(Format::parse("alibaba").unwrap_err().to_string().contains("`alibaba-pods`"));
    assert_eq!(DateOrder::parse("Month-First").unwrap(), DateOrder::MonthFirst);
}

#[test]
fn a_file_from_a_newer_sandtable_is_refused() {
    for text in [
        include_str!("../../../../tests/samples/traces/trace.csv"),
        include_str!("../../../../tests/samples/traces/sandboxes.csv"),
    ] {
        assert_refused(&text.replace(",1\n", ",2\n"), &skipping(), &["t.csv:2", "newer Sandtable"]);
    }
}

#[test]
fn a_trace_may_span_a_hundred_years_and_not_a_nanosecond_more() {
    let text = |last: &str| format!("arrival_s,duration_s\n3155760000,{last}\n0,1\n");
    assert_eq!(lives(&trace(text("0")))[1].0, Span::LIMIT);
    assert_refused(&text("1ns"), &skipping(), &["t.csv:3", "100 years"]);
}

#[test]
fn a_stray_quote_or_an_endless_line_stops_the_reading() {
    let start = "arrival,duration,note\n0,1,";
    for (rest, says) in [
        ("\"a\n1,1,b\n".to_owned(), "never closed"),
        ("\"a\n1,1,b\n2,1,\"c\"\n".to_owned(), "never closed"),
        (format!("\"{}", "1,1,a long note\n".repeat((1 << 20) + 1)), "16 MiB"),
        ("x".repeat(16 << 20), "16 MiB"),
    ] {
        assert_refused(&format!("{start}{rest}"), &skipping(), &["t.csv:2", says]);
    }
}

#[test]
fn a_gzip_that_unpacks_to_an_endless_line_or_is_cut_off_stops_the_reading() {
    let endless = [gzipped(b"start,end\n0,1\n"), gzipped(&[b'7'; 1 << 20]).repeat(5_000)].concat();
    let error = read_with(&endless, &skipping()).unwrap_err();
    assert!(error.contains("t.csv:3") && error.contains("16 MiB"), "{error}");
    let whole = gzipped(b"start,end\n0,1\n");
    assert!(read_with(&whole[..whole.len() - 4], &skipping()).unwrap_err().contains("cannot read"));
    assert!(read_with(b"PK\x03\x04", &skipping()).unwrap_err().contains("save it as CSV"));
}

#[test]
fn a_faulty_first_row_with_no_header_above_it_does_not_pass_for_a_title() {
    for (name, from, to, says) in [
        ("jobs.swf", "  60 ", " 6o ", &["t.csv:3", "`6o`"]),
        ("jobs.swf", "  50 ", " ", &["t.csv:3", "must be 18"]),
        ("vmtable.csv", "600", "soon", &["t.csv:1", "`soon`"]),
    ] {
        let text = std::fs::read_to_string(case(name)).unwrap();
        assert_refused(&text.replacen(from, to, 1), &Options::default(), says);
    }
    let other = format!("{}\n{}\n", "x\t".repeat(18), "1\t".repeat(18));
    assert_refused(&other, &Options::default(), &["--columns"]);
}

#[test]
fn sacct_with_its_default_columns_says_what_to_export() {
    let text = "JobID|JobName|Partition|Account|AllocCPUS|State|ExitCode\n1|a|p|x|1|FAILED|1:0\n";
    assert_refused(text, &Options::default(), &["`Submit`", "sacct --parsable2"]);
}
