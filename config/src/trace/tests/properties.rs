//! What holds for every file.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use super::*;

const HEADERS: [&str; 7] = [
    "",
    "{\"start\": ",
    "start,end,duration\n",
    "arrival;duration;cpu;memory\n",
    "sandbox,op,start,end,outcome,cpu_s,threads\n",
    "func,end_timestamp,duration\n",
    "creation_time,deletion_time,num_gpu\n",
];

#[rustfmt::skip]
const FOREIGN: [&str; 8] = [
    "harbor.jsonl", "openhands-eval.jsonl", "agents/openhands.json", "agents/swe-agent.traj",
    "agents/atif.json", "jobs.swf", "vmtable.csv", "sacct.txt",
];

/// Pieces that take a file further into the reader than random bytes would.
#[rustfmt::skip]
const PIECES: [&str; 40] = [
    ",", ",", ",", ";", "\n", "\r", "\"", " ", ".", ":", "-", "−", "/", "0", "1", "12", "234", "e",
    "1e30", "1e-30", "99999999999999999999999", "2026-03-29", "03/04/2026", "T10:00:00", "+01:00",
    "Mar", "P", "T", "h", "ms", "µ", "Gi", "é", "'", "#", "a,create,", "a,exec,", "a,stop,",
    "not_run", "\u{feff}",
];

pub fn config() -> Config {
    Config {
        cases: 500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

/// Some rows, and the same rows in another order.
fn two_orders(rows: impl Strategy<Value = Vec<String>>) -> impl Strategy<Value = [String; 2]> {
    rows.prop_flat_map(|rows| {
        Just(rows.clone()).prop_shuffle().prop_map(move |other| [rows.concat(), other.concat()])
    })
}

fn list_rows() -> impl Strategy<Value = Vec<String>> {
    let row = (0..3, 0..12, 0..4, 0..3).prop_map(|(w, n, a, d)| format!("w{w},s-{n},{a},{d}\n"));
    vec(row, 1..30)
}

/// No two commands of a sandbox start together, since only the file's order could rank them.
fn operation_rows() -> impl Strategy<Value = Vec<String>> {
    let sandbox = (0..2, 0..3, any::<[bool; 2]>(), vec((1..4, 0..6), 1..5));
    vec(sandbox, 1..12).prop_map(|sandboxes| {
        let mut rows = Vec::new();
        for (name, (workload, mut now, [create, stop], commands)) in
            sandboxes.into_iter().enumerate()
        {
            let row = |op, start: i32, length| {
                format!("w{workload},s-{name},{op},{start},{}\n", start + length)
            };
            rows.extend(create.then(|| row("create", now, 1)));
            for (gap, length) in commands {
                now += gap;
                rows.push(row("exec", now, length));
            }
            rows.extend(stop.then(|| row("stop", now, 1)));
        }
        rows
    })
}

fn assert_alike(header: &str, orders: [String; 2]) {
    let [a, b] = orders.map(|rows| trace(format!("{header}\n{rows}")));
    assert_eq!(
        (&a.recording, a.origin, &a.stats, &a.parts),
        (&b.recording, b.origin, &b.stats, &b.parts)
    );
}

/// Operations with every optional column, and names that a table must guard.
fn rich_operations() -> impl Strategy<Value = String> {
    let name =
        || select(&["a", "=b", "'c", "d,\"e\"\n", "#", "Total", "../f", "null", "w-10", "w-2"][..]);
    let amount = || select(&["", "", "0", "1.5", "0.000001"][..]);
    let op = select(&["create", "exec", "exec", "exec", "stop"][..]);
    let outcome = select(&["", "", "not_run", "abandoned"][..]);
    let row = (
        name(),
        select(&["", "w", "@x"][..]),
        op,
        (0..5u8, 0..3u8, any::<bool>()),
        outcome,
        select(&["", "ls", "-a;b"][..]),
        vec(amount(), 6),
    );
    let row =
        row.prop_map(|(name, workload, op, (start, length, ends), outcome, command, amounts)| {
            let end = if ends || outcome != "not_run" {
                (start + length).to_string()
            } else {
                String::new()
            };
            let name = name.replace('"', "\"\"");
            format!(
                "\"{name}\",{workload},{op},{start},{end},{outcome},{command},{},{ends}\n",
                amounts.join(",")
            )
        });
    let header = "sandbox,workload,op,start,end,outcome,command,think,cpu_s,wait,cpu,memory_gib,lifetime,repeats";
    vec(row, 1..25).prop_map(move |rows| format!("{header}\n{}z,,exec,1,2\n", rows.concat()))
}

/// A replay is given nothing of a trace but its parts.
fn assert_imports_alike(path: &std::path::Path) {
    let mut written = Vec::new();
    crate::trace::import(path, &skipping(), &mut written, path).unwrap();
    let source = read(path, &skipping()).unwrap();
    let imported = trace(written);
    let figures = |it: &Loaded| {
        (it.stats.span_s, it.stats.sandbox_seconds, it.stats.command_seconds, it.stats.peak_alive)
    };
    assert_eq!(figures(&imported), figures(&source));
    assert_eq!(imported.parts, source.parts);
}

fn assert_text_imports_alike(text: &str) {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    std::io::Write::write_all(&mut file, text.as_bytes()).unwrap();
    assert_imports_alike(file.path());
}

#[test]
fn every_foreign_format_imports_as_it_reads() {
    FOREIGN
        .into_iter()
        .chain(["agents", "harbor-job"])
        .for_each(|name| assert_imports_alike(&case(name)));
}

pub fn assert_sound_or_refused(bytes: &[u8]) {
    for options in [Options::default(), skipping()] {
        match read_with(bytes, &options) {
            Ok(trace) => {
                let sandboxes = &trace.recording.sandboxes;
                assert_eq!(sandboxes[0].arrival, Span::ZERO);
                assert!(sandboxes.is_sorted_by_key(|sandbox| sandbox.arrival));
                assert!(trace.stats.span_s <= Span::LIMIT.seconds());
            }
            Err(error) => assert!(error.contains("t.csv"), "{error}"),
        }
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn the_order_of_a_lists_rows_does_not_matter(orders in two_orders(list_rows())) {
        assert_alike("workload,sandbox,arrival,duration", orders);
    }

    #[test]
    fn the_order_of_operations_does_not_matter(orders in two_orders(operation_rows())) {
        assert_alike("workload,sandbox,op,start,end", orders);
    }

    #[test]
    fn the_peak_is_the_most_lives_that_cover_one_instant(lives in vec((0..9u64, 0..4u64), 1..20)) {
        let rows: String = lives.iter().map(|(start, length)| format!("{start},{length}\n")).collect();
        let alive = |t| lives.iter().filter(|&&(start, length)| (start..start + length).contains(&t)).count();
        let peak = trace(format!("arrival,duration\n{rows}")).stats.peak_alive;
        assert_eq!(Some(peak as usize), (0..9).map(alive).max());
    }

    #[test]
    fn an_imported_list_asks_for_the_same(rows in list_rows()) {
        assert_text_imports_alike(&format!("workload,sandbox,arrival,duration\n{}", rows.concat()));
        assert_text_imports_alike(&format!("a,b,arrival,duration\n{}", rows.concat()));
    }

    #[test]
    fn imported_operations_ask_for_the_same(text in rich_operations()) {
        assert_text_imports_alike(&text);
    }

    #[test]
    fn any_damage_to_a_foreign_file_gives_a_sound_trace_or_an_error(
        name in select(&FOREIGN[..]),
        edits in vec((any::<prop::sample::Index>(), 0..6usize, select([&PIECES[..], &["{", "}", "[", "]", "\\u", "|", "null"]].concat())), 1..4),
        packed in any::<Option<(prop::sample::Index, u8)>>(),
    ) {
        let mut bytes = std::fs::read(case(name)).unwrap();
        for (at, length, piece) in edits {
            let at = at.index(bytes.len());
            bytes.splice(at..bytes.len().min(at + length), piece.bytes());
        }
        assert_sound_or_refused(&bytes);
        if let Some((at, byte)) = packed {
            let mut bytes = gzipped(&bytes);
            *at.get_mut(&mut bytes) = byte;
            assert_sound_or_refused(&bytes);
        }
    }

    #[test]
    fn any_bytes_give_a_sound_trace_or_an_error(header in select(&HEADERS[..]), bytes in vec(any::<u8>(), 0..200)) {
        assert_sound_or_refused(&[header.as_bytes(), &bytes].concat());
    }

    #[test]
    fn any_cells_give_a_sound_trace_or_an_error(
        header in select(&HEADERS[..]),
        rows in vec(vec(vec(select(&PIECES[..]), 0..4), 2..4), 1..20),
    ) {
        let separator = if header.contains(';') { ";" } else { "," };
        let row = |cells: &Vec<Vec<&str>>| cells.iter().map(|cell| cell.concat()).collect::<Vec<_>>().join(separator) + "\n";
        assert_sound_or_refused(format!("{header}{}", rows.iter().map(row).collect::<String>()).as_bytes());
    }
}
