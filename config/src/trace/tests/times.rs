//! When a row begins and ends, where the file says it twice, in part, or by a clock on the wall.

use super::refusals::assert_refused;
use super::*;

const HOUR: u64 = 3_600_000;

#[track_caller]
pub fn assert_stays(text: &str, options: &Options, expected: &[(u64, u64)]) {
    let trace = read_with(text, options).unwrap_or_else(|error| panic!("{text}\n{error}"));
    let expected: Vec<_> = expected.iter().map(|&(at, life)| (ms(at), ms(life))).collect();
    assert_eq!(lives(&trace), expected, "{text}");
}

fn open_ends() -> Options {
    Options { open_ends: true, ..Options::default() }
}

#[test]
fn a_column_with_no_unit_takes_the_one_under_which_start_end_and_duration_agree() {
    for text in [
        "start,end,duration\n0,4.5,4500\n1,13,12000\n",
        "start,end,duration\n0,4.5,4500000000\n1,13,12000000000\n",
        "arrival,end,duration\n0,4.5,0.075\n1,13,0.2\n",
        "start,end,duration_s\n0,4500,4.5\n1000,13000,12\n",
        "start_ms,end,duration_s\n0,4500,4.5\n1000,13000,12\n",
        "start,end,duration\n1772359200000,1772359204500,4500\n1772359201000,1772359213000,12000\n",
        "start,end,duration\n23:59:58,00:00:02.5,4500\n23:59:59,00:00:11,12000\n",
        // The stamps are rounded, and one row has none for its end.
        "start,end,duration\n0,4,4500\n1,,12000\n",
    ] {
        assert_stays(text, &Options::default(), &[(0, 4_500), (1_000, 12_000)]);
    }
    let mapped = mapping(&[("duration", "ran")]);
    assert_stays("start,end,ran\n0,4.5,4500\n", &mapped, &[(0, 4_500)]);
    let commands = trace("sandbox,op,start,end,duration\na,exec,0,2,2000\na,exec,3,,500\n");
    assert_eq!(commands.stats.command_seconds, 2.5);
}

#[test]
fn lengths_that_agree_under_no_unit_are_refused_until_one_is_chosen() {
    for header in ["start,end,duration", "start,end,duration_s", "arrival,end,duration"] {
        let text = format!("{header}\n0,90,7\n1,51,20\n");
        assert_refused(&text, &skipping(), &["t.csv:2", "7 s", "\"end=end\""]);
        assert_stays(&text, &mapping(&[("end", "end")]), &[(0, 90_000), (1_000, 50_000)]);
        assert_stays(&text, &mapping(&[("end", "")]), &[(0, 7_000), (1_000, 20_000)]);
    }
    assert_refused("arrival_s,end_s,duration_ms\n0,90,90\n", &skipping(), &["90 ms"]);
    assert_refused("sandbox,op,start,end,duration_s\na,exec,0,90,7\n", &skipping(), &["7 s"]);
    let one_bad = "start,end,duration\n0,90,7\n1,3,2000\n2,6,4000\n";
    assert_refused(one_bad, &Options::default(), &["t.csv:2", "--skip-bad-rows"]);
    assert_stays(one_bad, &skipping(), &[(0, 2_000), (1_000, 4_000)]);
}

#[test]
fn a_wait_between_arrival_and_start_is_no_part_of_a_life() {
    for text in [
        "arrival,start,end\n0,30,37\n1,31,51\n",
        "arrival,start,end,duration\n0,30,37,7000\n1,31,51,20000\n",
        "arrival,end,duration_s\n0,37,7\n1,51,20\n",
    ] {
        assert_stays(text, &Options::default(), &[(0, 7_000), (1_000, 20_000)]);
    }
}

#[test]
fn a_unit_that_nothing_settles_and_two_spellings_that_differ_are_refused() {
    for (text, says) in [
        ("start,duration\n1772359200000,4500\n", "duration_ms=duration"),
        ("start_ms,end\n0,4500\n", "end_ms=end"),
        ("start,end_ms\n10,14500\n", "arrival_ms=start"),
        ("start,end\n86400000000000,86404500000000\n", "arrival_ns=start"),
        ("start,end\n2.02603E+13,2.02604E+13\n", "no unit"),
        ("start,duration\n20260301,5\n20260302,5\n", "dates such as"),
        ("start,start_time,duration\n2026-03-01,10:00:00,1\n", "they differ"),
        ("start,duration,cpu,cpus\n0,1,2,2\n0,1,0.3,4\n", "cpus `4`"),
        ("sandbox,op,start,end,cpu_time\na,exec,0,20,2000\n", "cpu_time_ms"),
    ] {
        assert_refused(text, &skipping(), &["t.csv:", says]);
    }
}

#[test]
fn what_pandas_writes_is_the_same_table_in_every_layout() {
    let [a, b] = [[1772359200000u64, 1772359204500, 4500], [1772359201000, 1772359213000, 12000]];
    let row = |[start, end, duration]: [u64; 3]| serde_json::json!({ "start": start, "end": end, "duration": duration });
    let column = |at: usize| serde_json::json!({ "0": a[at], "7": b[at] });
    for json in [
        serde_json::json!({ "start": column(0), "end": column(1), "duration": column(2) }),
        serde_json::json!({ "start": [a[0], b[0]], "end": [a[1], b[1]] }),
        serde_json::json!({ "0": row(a), "7": row(b) }),
        serde_json::json!({ "columns": ["start", "end", "duration"], "index": [0, 7], "data": [a, b] }),
        serde_json::json!({ "schema": { "fields": [{ "name": "start" }] }, "data": [row(a), row(b)] }),
        serde_json::json!([row(a), row(b)]),
    ] {
        assert_stays(&json.to_string(), &Options::default(), &[(0, 4_500), (1_000, 12_000)]);
    }
    let csv = ",start,end,duration\n\
        0,2026-03-01 10:00:00,2026-03-01 10:00:04.500,0 days 00:00:04.500000\n\
        7,2026-03-01 10:00:01,2026-03-01 10:00:13.000,0 days 00:00:12\n";
    assert_stays(csv, &Options::default(), &[(0, 4_500), (1_000, 12_000)]);
}

#[test]
fn of_several_lists_the_one_with_rows_is_read_and_two_are_refused() {
    let rows = r#"[{"start": 1, "end": 3}]"#;
    let one = trace(format!(r#"{{"nodes": [{{"id": 1}}], "page": {{"items": {rows}}}, "n": 1}}"#));
    assert_eq!(lives(&one), [(ms(0), ms(2_000))]);
    assert!(one.notes.iter().any(|note| note.contains("`nodes`")));
    let two = format!(r#"{{"done": {rows}, "more": {{"n": 1, "failed": {rows}}}}}"#);
    assert_refused(&two, &skipping(), &["`done`, `more.failed`"]);
}

#[test]
fn times_of_day_pass_midnight_in_any_order_that_shows_it() {
    let expected = [(0, 15_000), (8_000, 1_000), (14_000, 5_000)];
    let rows = ["23:59:50,00:00:05", "23:59:58,23:59:59", "00:00:04,00:00:09"];
    for order in [[0, 1, 2], [2, 1, 0], [1, 2, 0]] {
        let text = format!("start,end\n{}\n", order.map(|at| rows[at]).join("\n"));
        assert_stays(&text, &Options::default(), &expected);
    }
    let days = "start,duration\n22:00:00,1\n06:00:00,1\n16:00:00,1\n01:00:00,1\n";
    let expected = [0, 8, 18, 27].map(|hours| (hours * HOUR, 1_000));
    assert_stays(days, &Options::default(), &expected);
    let dated = "date,start,end\n03/04/2026,23:00:00,01:00:00\n13/04/2026,09:00:00,10:00:00\n";
    assert_stays(dated, &Options::default(), &[(0, 2 * HOUR), (226 * HOUR, HOUR)]);
}

#[test]
fn times_of_day_that_may_or_may_not_pass_midnight_are_refused_unless_they_are_elapsed() {
    let sorted = "start,duration\n00:00:04,1\n23:59:50,1\n";
    assert_refused(sorted, &skipping(), &["midnight", "arrival_s=start"]);
    assert_stays(sorted, &mapping(&[("arrival_s", "start")]), &[(0, 1_000), (86_386_000, 1_000)]);
    let elapsed = "start,duration\n23:00:00,1\n00:00:00,1\n25:00:00,1\n";
    assert_stays(elapsed, &Options::default(), &[0, 23, 25].map(|hours| (hours * HOUR, 1_000)));
    assert_refused("start,end\n10:00:05,10:00:00\n", &Options::default(), &["is before"]);
}

#[test]
fn a_date_that_is_one_run_of_digits_is_no_unix_time() {
    for row in [
        "20260301235900,20260302000100",
        "202603012359,202603020001",
        "20260301235900250,20260302000100250",
        "20260301235900.5,20260302000100.5",
        "20260301_235900,20260302_000100",
        "20260301 235900,20260302 000100",
    ] {
        assert_stays(&format!("start,end\n{row}\n"), &Options::default(), &[(0, 120_000)]);
    }
}

#[test]
fn times_from_zero_beside_times_of_our_day_are_on_two_clocks() {
    for text in [
        "start,end\n5,1777000003\n",
        "start,end\n1970-01-01T00:00:05Z,2026-03-01T10:00:00Z\n",
        "start,duration\n1777000003,1\n5,1\n",
        "sandbox,op,start,end\na,create,0,1\na,exec,1777000003,1777000004\n",
    ] {
        assert_refused(text, &Options::default(), &["t.csv:", "from about zero"]);
    }
    // A zero that stands in for a missing start makes one bad row.
    assert_stays("start,end\n0,1777000003\n1777000003,1777000005\n", &skipping(), &[(0, 2_000)]);
}

#[test]
fn open_rows_are_cut_at_the_window_which_begins_at_zero_only_for_times_elapsed() {
    let rows = |zero: u64| {
        format!(
            "sandbox,start,end\na,,\nb,,{}\nc,{},\nd,{},{}\n",
            zero + 4,
            zero + 3,
            zero + 1,
            zero + 10
        )
    };
    assert_refused(&rows(0), &Options::default(), &["t.csv:2", "--open-ends", "--skip-bad-rows"]);
    let elapsed = [(0, 10_000), (0, 4_000), (1_000, 9_000), (3_000, 7_000)];
    assert_stays(&rows(0), &open_ends(), &elapsed);
    let unix = [(0, 9_000), (0, 3_000), (0, 9_000), (2_000, 7_000)];
    assert_stays(&rows(1_777_000_000), &open_ends(), &unix);
    assert_stays("start,duration\n2,\n1,4\n", &open_ends(), &[(0, 4_000), (1_000, 3_000)]);

    let operations = "sandbox,op,start,end\na,create,,\na,exec,2,\nb,exec,1,6\nb,stop,,\n";
    let stats = read_with(operations, &open_ends()).unwrap().stats.clone();
    assert_eq!((stats.sandbox_seconds, stats.command_seconds), (6.0 + 5.0, 4.0 + 5.0));
    let jobs =
        "JobID|Start|End|State\n1|10|Unknown|RUNNING\n2|20|50|COMPLETED\n3|None|None|PENDING\n";
    assert_refused(jobs, &Options::default(), &["t.csv:2", "--open-ends"]);
    assert_stays(jobs, &open_ends(), &[(0, 40_000), (10_000, 30_000)]);
}

#[test]
fn a_command_that_gives_only_its_cpu_work_waits_for_the_rest_of_its_time() {
    for (cells, cpu, wait, threads) in [
        ("2,,,", 2, 18, 1),
        ("0,,,", 0, 20, 1),
        ("2,3,,", 2, 3, 1),
        ("8,,4,4", 8, 18, 4),
        ("8,,4,2", 8, 16, 4),
        ("8,,4,", 8, 12, 4),
        ("60,,,8", 60, 0, 3),
    ] {
        let trace =
            trace(format!("sandbox,op,start,end,cpu_s,wait_s,threads,cpu\na,exec,0,20,{cells}\n"));
        let step = trace.recording.steps[0][0];
        assert_eq!(
            (step.cpu, step.wait, step.threads),
            (ms(cpu * 1_000), ms(wait * 1_000), threads),
            "{cells}"
        );
    }
}

#[test]
fn columns_that_were_not_read_are_named_with_the_flag_that_would_read_them() {
    let notes = trace("start,end,vcpus,Mem,cpu %,user\n0,1,8,4,9,x\n").notes.join("\n");
    assert!(notes.contains("`vcpus`, `Mem`, `cpu %`, `user`"), "{notes}");
    assert!(notes.contains("--columns cpu=vcpus,memory_mib=Mem."), "{notes}");
    let flag = "--columns end=finishedAt,arrival=createdAt";
    assert_refused("id,createdAt,finishedAt\na,1,2\n", &Options::default(), &[flag]);
}
