//! Stored journals, checked and recovered with no real host.

use serde_json::Value;

use crate::program::Desk;

/// The first key of `stored` that `recovered` lacks or gives another value.
fn difference(stored: &Value, recovered: &Value) -> Option<String> {
    match stored {
        Value::Object(members) => members.iter().find_map(|(key, stored)| {
            Some(format!("{key}.{}", difference(stored, &recovered[key])?))
        }),
        _ => (stored != recovered).then(|| format!(" was {stored}, and is {recovered}")),
    }
}

/// Both are runs of one scenario on Firecracker, with a pool, a fork, a job, pauses, events, a
/// project and the cloud.
#[test]
fn a_journal_of_either_format_gives_every_figure_of_its_run_again() {
    for sample in ["real-activity-1", "real-activity-2"] {
        let desk = Desk::with(&[]);
        desk.bring(&format!("tests/samples/{sample}"), "old");
        let mut stored: Value = desk.read("old/summary.json").parse().unwrap();
        // Format 1 also counted the rollouts that were already stopping.
        stored["jobs"]["train"]["stragglers"] =
            stored["reasons"]["straggler"].as_u64().unwrap_or(0).into();
        assert_eq!(desk.json("journal check old")["digest"], stored["digest"]);
        assert_eq!(difference(&stored, &desk.json("journal recover old")), None, "{sample}");
    }
}

/// In the first a preemption ends a pause for idleness, and in the second a request that fits no
/// node blocks the queue. The present rules would decide both otherwise.
#[test]
fn a_journal_of_format_1_keeps_the_decisions_of_its_time() {
    for sample in ["real-pauses-1", "real-blocked-1"] {
        let desk = Desk::with(&[]);
        desk.bring(&format!("tests/samples/{sample}"), "old");
        let stored: Value = desk.read("old/summary.json").parse().unwrap();
        let recovered = desk.json("journal recover old");
        for key in ["digest", "sandboxes", "exec_s", "makespan_s"] {
            assert_eq!(recovered[key], stored[key], "{sample}: {key}");
        }
    }
}

#[test]
fn no_action_that_a_journal_of_format_1_lacks_is_made_up() {
    let desk = Desk::with(&[]);
    desk.bring("tests/samples/real-1", "old");
    let more = desk.read("old/scenario.toml") + "\n[workloads.zz]\ncount = 1\n";
    std::fs::write(desk.path("old/scenario.toml"), more).unwrap();
    assert!(desk.error("journal recover old --force", 1).contains("but the journal has"));
}

#[test]
fn a_journal_of_another_revision_is_recovered_from_its_facts_alone() {
    let desk = Desk::with(&[]);
    desk.bring("tests/samples/real-activity-2", "old");
    let stored: Value = desk.read("old/summary.json").parse().unwrap();
    let of_a_later_model = |line: &str| {
        let mut line: Value = line.parse().unwrap();
        match line.get("model_revision") {
            Some(_) => line["model_revision"] = 999.into(),
            None => (line["event"], line["calls"]) = ("unheard of".into(), vec!["likewise"].into()),
        }
        format!("{line}\n")
    };
    let journal: String = desk.read("old/journal.jsonl").lines().map(of_a_later_model).collect();
    std::fs::write(desk.path("old/journal.jsonl"), journal).unwrap();
    assert!(desk.error("journal check old", 1).contains("revision 999"));
    assert_eq!(difference(&stored, &desk.json("journal recover old")), None);
}

#[test]
fn the_check_of_format_2_names_the_line_that_was_changed() {
    let desk = Desk::with(&[]);
    desk.bring("tests/samples/real-activity-2", "old");
    let journal = desk.read("old/journal.jsonl");
    let lines: Vec<_> = journal.split_inclusive('\n').collect();
    let done = lines.iter().position(|line| line.contains("\"event\":{\"done\"")).unwrap();
    let repeated = [&lines[..=done], &lines[done..]].concat().concat();
    let other_effect = journal.replacen("{\"start\":[0,", "{\"start\":[1,", 1);
    let start = lines.iter().position(|line| line.contains("{\"start\":[0,")).unwrap();
    for (text, words, line) in
        [(repeated, "not asked for", done + 2), (other_effect, "now answers", start + 1)]
    {
        std::fs::write(desk.path("old/journal.jsonl"), text).unwrap();
        let message = desk.error("journal check old", 1);
        assert!(message.contains(words) && message.contains(&format!("jsonl:{line}")), "{message}");
    }
}

/// A run on Firecracker, never written again: three sandboxes of two commands, and one that expires.
#[test]
fn a_journal_of_format_1_gives_the_same_actions_and_its_results_again() {
    let desk = Desk::with(&[]);
    desk.bring("tests/samples/real-1", "old");
    // An editor may have added a blank line.
    std::fs::write(desk.path("old/journal.jsonl"), desk.read("old/journal.jsonl") + "\n").unwrap();
    let stored: Value = desk.read("old/summary.json").parse().unwrap();
    assert_eq!(desk.json("journal check old")["digest"], stored["digest"]);
    let recovered = desk.json("journal recover old");
    assert_eq!(
        (&recovered["exec_s"]["count"], &recovered["reasons"]["ttl"]),
        (&6.into(), &1.into())
    );
    assert_eq!(recovered["time_to_ready_s"], stored["time_to_ready_s"]);
}

#[test]
fn the_journal_check_fails_where_the_model_would_decide_otherwise() {
    let desk = Desk::with(&[]);
    desk.bring("tests/samples/real-1", "old");
    let (scenario, journal) = (desk.read("old/scenario.toml"), desk.read("old/journal.jsonl"));
    std::fs::write(desk.path("old/scenario.toml"), scenario.replace("round-robin", "first-fit"))
        .unwrap();
    assert!(desk.error("journal check old", 1).contains("journal.jsonl:4"));
    std::fs::write(desk.path("old/scenario.toml"), scenario).unwrap();
    let damaged = [
        (journal.replacen("\"now\":0,", "\"now\":,", 1), "journal.jsonl:2"),
        (journal.replacen("\"sandtable_journal\":1", "\"sandtable_journal\":3", 1), "newer"),
        (String::new(), "journal.jsonl:1"),
    ];
    for (text, message) in damaged {
        std::fs::write(desk.path("old/journal.jsonl"), text).unwrap();
        assert!(desk.error("journal check old", 2).contains(message), "{message}");
    }
}

#[test]
fn the_journal_check_fails_at_an_event_that_the_model_did_not_ask_for() {
    let desk = Desk::with(&[]);
    desk.bring("tests/samples/real-1", "old");
    let journal = desk.read("old/journal.jsonl");
    let lines: Vec<_> = journal.split_inclusive('\n').collect();
    // Line 7 is the first completion.
    let repeated = [&lines[..7], &lines[6..]].concat().concat();
    std::fs::write(desk.path("old/journal.jsonl"), repeated).unwrap();
    let message = desk.error("journal check old", 1);
    assert!(message.contains("not asked for") && message.contains("journal.jsonl:8"), "{message}");
}

#[test]
fn a_journal_cut_off_anywhere_accounts_for_every_sandbox() {
    for sample in ["real-1", "real-activity-2"] {
        let desk = Desk::with(&[]);
        desk.bring(&format!("tests/samples/{sample}"), "old");
        let journal = desk.read("old/journal.jsonl");
        for length in (journal.find('\n').unwrap()..journal.len()).step_by(journal.len() / 20) {
            std::fs::write(desk.path("old/journal.jsonl"), &journal[..length]).unwrap();
            let counts = desk.json("journal recover old --force")["sandboxes"].clone();
            let ended =
                ["completed", "rejected", "failed", "expired"].map(|key| counts[key].as_u64());
            let ended: Option<u64> = ended.into_iter().sum();
            assert_eq!(counts["requested"].as_u64(), ended, "{sample}, after {length} bytes");
        }
    }
}

#[test]
fn a_journal_that_lost_its_end_neither_passes_nor_replaces_whole_results() {
    let desk = Desk::with(&[]);
    desk.bring("tests/samples/real-1", "old");
    let start: String = desk.read("old/journal.jsonl").split_inclusive('\n').take(8).collect();
    std::fs::write(desk.path("old/journal.jsonl"), start).unwrap();
    assert!(desk.error("journal check old", 1).contains("does not give the summary"));
    assert!(desk.error("journal recover old", 2).contains("--force"));
    desk.json("journal recover old --force");
    desk.json("run old/scenario.toml --out predicted");
    assert!(
        desk.json("compare predicted old")["verdict"]
            .as_str()
            .unwrap()
            .contains("do not say how far")
    );
}
