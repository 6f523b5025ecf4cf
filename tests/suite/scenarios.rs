//! The scenarios that ship with the program.

use crate::program::{Desk, in_project, number};

#[test]
fn every_number_of_a_preset_says_where_it_comes_from() {
    let mut numbers = 0;
    for preset in std::fs::read_dir(in_project("scenarios/presets")).unwrap() {
        for line in std::fs::read_to_string(preset.unwrap().path()).unwrap().lines() {
            let (setting, comment) = line.split_once('#').unwrap_or((line, ""));
            if setting.contains(|c: char| c.is_ascii_digit()) && setting.trim() != "count = 0" {
                numbers += 1;
                let labels = ["published", "measured", "assumed"];
                assert!(labels.iter().any(|label| comment.trim().starts_with(label)), "{line}");
            }
        }
    }
    assert!(numbers > 0);
}

/// The published scale: 380,000 alive and 5,000 creates a second on 160 nodes.
#[test]
fn the_burst_reaches_the_published_scale() {
    let desk = Desk::with(&[("burst.toml", include_str!("../../scenarios/burst.toml"))]);
    let summary = desk.json("run burst.toml --out o");
    let figure = |pointer| summary.pointer(pointer).unwrap().as_f64().unwrap();
    assert!(figure("/sandboxes/peak_alive") >= 380_000.0);
    assert!(figure("/creates_per_s/peak") >= 5_000.0);
    assert!(figure("/exec_s/count") >= 10_000_000.0);
    assert!(figure("/makespan_s") >= 3_600.0);
    assert!(
        figure("/workloads/microvms/sandboxes/requested") <= 0.1 * figure("/sandboxes/requested")
    );
    assert!(desk.read("o/report.html").len() < 1_000_000);
}

#[test]
fn the_theory_holds_and_every_miss_of_a_published_figure_is_listed_as_one() {
    let output = Desk::with(&[]).output("validate --json");
    let validation: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let rows = validation["rows"].as_array().unwrap();
    let misses: Vec<_> = rows.iter().filter(|row| row["within"] == false).collect();
    assert!(rows.len() >= 62);
    assert_eq!(output.status.code(), Some(i32::from(!misses.is_empty())));
    for row in rows.iter().filter(|row| !row["reference"].is_null()) {
        let is_within = number(row, "/error").abs() <= number(row, "/tolerance");
        assert_eq!(row["within"], is_within, "{row}");
        // A published figure may be missed. Theory, and a figure that was fitted, may not.
        let is_theory = row["scenario"].as_str().unwrap().contains("theory");
        assert!(is_within || !is_theory && row["fitted"] == false, "{row}");
    }
}

/// The first minutes of each are enough to find a key or a goal that has gone out of date.
#[test]
fn every_question_is_asked_in_its_report_and_answered_by_goals() {
    for file in std::fs::read_dir(in_project("scenarios/questions")).unwrap() {
        let text = std::fs::read_to_string(file.unwrap().path()).unwrap();
        let desk = Desk::with(&[("s.toml", &text)]);
        let summary = desk.json("run s.toml --set duration=8m --verify --out o");
        let opening = text.lines().next().unwrap().trim_start_matches("# ");
        let words = opening.split(' ').take(4).collect::<Vec<_>>().join(" ").replace('\'', "&#39;");
        assert!(desk.read("o/report.html").contains(&words), "{opening}");
        assert!(summary["goals_met"].is_boolean(), "{opening}");
    }
}

#[test]
fn init_blames_a_file_that_stands_where_its_folder_should() {
    let message = Desk::with(&[("taken", "")]).error("init taken/s.toml", 3);
    assert!(message.contains("cannot write taken:"), "{message}");
}
