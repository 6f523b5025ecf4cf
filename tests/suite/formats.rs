//! What programs read from a study's files is still there: every key and column of format 1.

use std::time::UNIX_EPOCH;

use serde_json::Value;

use crate::program::Desk;

/// Lists are held against each other by their first items.
fn lacks(old: &Value, new: &Value) -> Option<String> {
    match old {
        Value::Object(members) => members.iter().find_map(|(key, old)| match new.get(key) {
            Some(new) => lacks(old, new).map(|rest| format!("{key}.{rest}")),
            None => Some(key.clone()),
        }),
        Value::Array(items) => items.first().and_then(|old| lacks(old, &new[0])),
        _ => None,
    }
}

#[test]
fn each_study_still_writes_all_of_format_1_and_takes_the_old_files_for_its_own() {
    let studies: [(&str, &[&str]); 5] = [
        ("plan s.toml --least nodes.n.count", &["plan.json"]),
        (
            "sweep s.toml --vary nodes.n.count=2 --seeds 2 --long",
            &["sweep.json", "sweep.csv", "runs.csv"],
        ),
        (
            "check s.toml --against nodes.n.count=2 --junit o/junit.xml",
            &["check.json", "check.md", "junit.xml"],
        ),
        ("run s.toml --record perfetto", &["perfetto.json"]),
        ("validate", &["validation.json"]),
    ];
    for (command, names) in studies {
        let desk = Desk::with(&[]);
        desk.bring("tests/samples/studies-1", "old");
        std::fs::create_dir(desk.path("o")).unwrap();
        std::fs::copy(desk.path("old/s.toml"), desk.path("s.toml")).unwrap();
        let modified = |name| desk.path("o").join(name).metadata().unwrap().modified().unwrap();
        for name in names {
            std::fs::copy(desk.path("old").join(name), desk.path("o").join(name)).unwrap();
            let copy = std::fs::File::options().write(true).open(desk.path("o").join(name));
            copy.unwrap().set_modified(UNIX_EPOCH).unwrap();
        }
        let status = desk.output(&format!("{command} --out o")).status.code();
        assert!(matches!(status, Some(0 | 1)), "{command}: {status:?}");
        for name in names {
            assert_ne!(modified(name), UNIX_EPOCH, "{command} did not write {name}");
            let [old, new] = ["old", "o"].map(|folder| desk.read(&format!("{folder}/{name}")));
            match [&old, &new].map(|text| serde_json::from_str(text)) {
                [Ok(old), Ok(new)] => assert_eq!(lacks(&old, &new), None, "{name}"),
                _ => assert_eq!(old.lines().next(), new.lines().next(), "{name}"),
            }
        }
    }
}

/// The samples are of two commands of 1.5 s, in turn on one core.
#[test]
fn parquet_tables_of_format_1_still_open() {
    let desk = Desk::with(&[]);
    desk.bring("tests/samples/parquet-1", "old");
    let stats = |name| desk.json(&format!("trace stats old/{name}.parquet"));
    assert_eq!([&stats("trace")["commands"], &stats("sandboxes")["sandboxes"]], [2, 2]);
    assert_eq!(stats("trace")["command_seconds"], 3.0);
    assert_eq!(stats("sandboxes")["sandbox_seconds"], 3.0);
}

#[test]
fn a_blind_tests_rollouts_and_calibration_still_open() {
    let desk = Desk::with(&[]);
    desk.bring("tests/samples/blind-usual", "old");
    let trace = desk.read("old/rollouts.csv");
    let memory = trace.lines().filter_map(|row| row.rsplit(',').next()?.parse::<f64>().ok());
    let most = memory.fold(0.0, f64::max) * f64::from(1 << 20);
    // Its twelve rollouts came one at a time, so the largest command is the peak.
    let summary = desk.json("replay old/rollouts.csv --with old/container-calibration.toml");
    assert_eq!(summary["exec_s"]["count"], 12 * 7);
    assert_eq!(summary["memory"]["peak_bytes"].as_f64(), Some(most.round()));
}

/// Each begins with a case for containers, which a test for microVMs says once it has read them all.
#[test]
fn blind_predictions_of_format_1_still_open() {
    for sample in ["blind-1", "blind-seen", "blind-unseen"] {
        let desk = Desk::with(&[]);
        desk.bring(&format!("tests/samples/{sample}"), "old");
        std::fs::remove_file(desk.path("old/blind.json")).unwrap();
        let said = desk.error("blind --on firecracker --resume --out old", 2);
        assert!(said.contains("the predictions are for `--on container`"), "{said}");
    }
}
