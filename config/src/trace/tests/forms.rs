//! However a table was saved, it says the same.

use sandtable_model::units::{Bytes, Cores};

use super::*;
use crate::trace::DateOrder;

#[track_caller]
fn assert_same_two(bytes: impl AsRef<[u8]>) {
    let text = String::from_utf8_lossy(bytes.as_ref());
    let expected = [(ms(0), ms(1_500)), (ms(2_250), ms(1_024_000))];
    assert_eq!(lives(&trace(&bytes)), expected, "{text}");
}

#[test]
fn separators_decimal_marks_and_line_ends_change_nothing() {
    for text in [
        "arrival_s,duration_s\n10,1.5\n12.25,1024",
        "arrival_s,duration_s\r10,1.5\r12.25,1024\r",
        "arrival_s;duration_s\r\n12,25;1.024\r\n10;1,5\r\n",
        "arrival_s\tduration_s\n10\t1,500\n12,25\t1\u{a0}024\n",
        "sep=~\narrival_s~duration_s\n10~1.5\n12.25~1,024\n",
        "\"arrival_s\", \"duration_s\"\n\"10\", \"1,5\"\n\"12,25\", \"1024\"\n",
        "| arrival_s | duration_s |\n|---|--:|\n| 10 | 1.5 |\n| 12.25 | 1.024e3 |\n",
    ] {
        assert_same_two(text);
    }
}

#[test]
fn what_surrounds_the_data_changes_nothing() {
    for text in [
        "The \"big, run\n# start, as planned\n\narrival_s,duration_s\n10,1.5\n,\n  \n12.25,1024\n",
        "```csv\n# arrival_s,duration_s,\n10,1.5,\n# later\n12.25,1024,\n```\n",
        "arrival_s,duration_s\n10,1.5\n\u{feff}Arrival_s,Duration_s\n12.25,1024\n",
        "arrival,duration,\"my\nnote\"\n10,1.5,\"a \"\"b\"\",\n3,4\"\n12.25,1024,5\" disk\n",
        "arrival,duration,note,format\n10,1.5\n12.25,1024,,7",
    ] {
        assert_same_two(text);
    }
}

#[test]
fn units_are_honoured_in_the_header_below_it_and_in_cells() {
    for text in [
        "Arrival (s),DURATION [ms]\n10,1500\n12.25,1024000\n",
        "startTimeUs,duration in µs\n10e6,1.5e6\n12.25e6,1024e6\n",
        "arrival,duration\n(s),ms\n10,1500\n12.25,1024000\n",
        "arrival,duration_h\n10 s,1500ms\n12.25s,17m4s\n",
        "arrival,duration\n0:00:10,00:01.5\n0 days 00:00:12.25,0-00:17:04\n",
        "arrival,duration\n10,PT1.5S\n12.25,P0DT17M4S\n",
        "start,end\n1700000000000,1700000001500000\n1700000002250000000,1700001026.25\n",
        "start,end\n2026-03-29T00:00:00Z,2026-03-29T02:00:01.5+02:00\n\
         2026-03-28 19:00:02.25-0500,2026-03-29T00:17:06.25Z\n",
    ] {
        assert_same_two(text);
    }
}

#[test]
fn utf_8_and_marked_utf_16_give_the_same_name() {
    let text = "sandbox,arrival_s,duration_s\r\ngrößer,1,2\r\n";
    let marked = format!("\u{feff}{text}");
    let wide = |order: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(order).collect();
    let files: [Vec<u8>; 4] =
        [text.into(), marked.clone().into(), wide(u16::to_le_bytes), wide(u16::to_be_bytes)];
    for bytes in files {
        assert_eq!(names(&trace(bytes)), ["größer"]);
    }
}

#[test]
fn another_encoding_is_refused_only_in_a_column_that_is_read() {
    assert_same_two(b"Caf\xe9\narrival_s,duration_s,gr\xf6\xdfe\n10,1.5,\xe9\n12.25,1024,\n");
    let unmarked: Vec<_> = "start,end\n1,2\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (bytes, line) in [
        (&b"sandbox,start,end\na,0,1\ngr\xf6\xdfer,1,2\n"[..], "t.csv:3"),
        (b"start,duration (\xb5s)\n1,2\n", "t.csv:1"),
        (b"start,duration\ns,\xb5s\n1,2\n", "t.csv:2"),
        (&unmarked, "t.csv:1"),
    ] {
        let error = read_with(bytes, &skipping()).unwrap_err();
        assert!(error.contains(line) && error.contains("save the file as UTF-8"), "{error}");
    }
}

#[test]
fn reservations_are_exact_in_any_unit() {
    for (header, cells) in [
        ("cpu,memory_mib", "0.5,1536"),
        ("CPUs,Memory (GiB)", "500m,1.5"),
        ("cpu_milli,memory", "500,1536Mi"),
        ("cpu,memoryMB,cpu_s,cpu %", "0.5,1610.612736,9,9"),
    ] {
        let trace = trace(format!("arrival,duration,{header}\n0,1,{cells}\n"));
        let sandbox = &trace.recording.sandboxes[0];
        assert_eq!((sandbox.cpu, sandbox.memory), (Some(Cores(500_000)), Some(Bytes(3 << 29))));
    }
}

#[test]
fn cpu_seconds_are_no_reservation() {
    for text in ["start,end,cpu_s\n0,9,2\n", "sandbox,op,start,end,CPU (s)\na,exec,0,9,2\n"] {
        assert_eq!(trace(text).recording.sandboxes[0].cpu, None, "{text}");
    }
}

#[test]
fn a_unix_time_keeps_its_last_nanosecond() {
    let trace = trace("start,end\n1774745995.000000001,1774745995.000000004\n");
    assert_eq!(trace.origin, 1_774_745_995_000_000_001);
    assert_eq!(lives(&trace), [(Span(0), Span(3))]);
}

#[test]
fn a_later_row_or_the_flag_settles_the_order_of_day_and_month() {
    let days = |count: u64| ms(count * 86_400_000);
    let doubtful = "start,duration\n03/04/2026 10:00,1\n04/04/2026 10:00,1\n";
    assert_eq!(lives(&trace(format!("{doubtful}13.04.2026,1\n")))[1].0, days(1));
    assert_eq!(lives(&trace(format!("{doubtful}4/13/2026 1:00 PM,1\n")))[1].0, days(31));
    for (order, gap) in [(DateOrder::DayFirst, 1), (DateOrder::MonthFirst, 31)] {
        let options = Options { dates: Some(order), ..Options::default() };
        let trace = read_with(doubtful, &options).unwrap();
        assert_eq!(lives(&trace)[1].0, days(gap));
        assert!(trace.notes.iter().any(|note| note.contains("no time zone")));
    }
}

#[test]
fn a_mapped_column_takes_its_unit_from_either_side_and_beats_a_named_one() {
    let text = "start,Created Ms,duration,done,mem\n9,1000,9,3,2\n";
    let options = mapping(&[("arrival", "created_ms"), ("end_s", "done"), ("memory_gib", "mem")]);
    let trace = read_with(text, &options).unwrap();
    assert_eq!((trace.origin, lives(&trace)), (1_000_000_000, vec![(ms(0), ms(2_000))]));
    assert_eq!(trace.recording.sandboxes[0].memory, Some(Bytes(2 << 30)));
}

#[test]
fn gzip_in_one_piece_or_several_changes_nothing() {
    let (header, rows) = ("arrival_s,duration_s\n", "10,1.5\n12.25,1024\n");
    assert_same_two([header, rows].map(|text| gzipped(text.as_bytes())).concat());
    let wide: Vec<_> =
        format!("\u{feff}{header}{rows}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_same_two(gzipped(&wide));
}

#[test]
fn columns_with_no_header_go_by_number() {
    let options = mapping(&[("arrival", "#3"), ("duration_ms", "#2")]);
    for text in
        ["a,1500,10\nb,20,12.25\n", "Jobs\na;1500;10\nb;20;12,25", "a  1500 10\n b 20  12.25"]
    {
        let trace = read_with(text, &options).unwrap();
        assert_eq!(lives(&trace), [(ms(0), ms(1_500)), (ms(2_250), ms(20))], "{text}");
    }
}

#[test]
fn a_mapped_column_is_found_beyond_any_number_of_empty_titles() {
    let gap = ",".repeat(140_000);
    let text = format!("duration_s{gap}at_ms\n1{gap}2000\n");
    assert_eq!(read_with(text, &mapping(&[("arrival", "at_ms")])).unwrap().origin, 2_000_000_000);
}
