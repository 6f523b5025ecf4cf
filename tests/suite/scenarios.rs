//! The scenarios that ship with the program.

use crate::program::{Desk, in_project};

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
