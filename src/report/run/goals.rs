//! The goals and how they came out, with each figure's name in plain words.

use crate::answer;
use crate::error::printable;
use crate::report::page::{self, Capped};
use crate::results::Summary;

pub struct Goals {
    pub headline: Option<String>,
    /// For the style sheet.
    pub class: &'static str,
    /// The missed ones first.
    pub lines: Capped<Line>,
}

pub struct Line {
    pub met: bool,
    pub meaning: String,
    pub figure: String,
    pub bound: String,
    pub value: String,
}

impl Goals {
    pub fn new(summary: &Summary) -> Self {
        let mut verdicts: Vec<_> = summary.goals.iter().collect();
        verdicts.sort_by_key(|verdict| verdict.met);
        let lines = verdicts.into_iter().map(|verdict| Line {
            met: verdict.met,
            meaning: meaning(&verdict.goal.figure, summary),
            figure: printable(&verdict.goal.figure, 120),
            bound: printable(&answer::bound(verdict), 40),
            value: answer::value(verdict),
        });
        Self {
            headline: answer::headline(summary),
            class: summary.goals_met.map_or("", |met| if met { "met" } else { "missed" }),
            lines: Capped::new(lines, 30, "goal", ", which summary.json has"),
        }
    }
}

/// A figure of the summary as a person would say it. Empty for one that has no such words.
pub fn meaning(figure: &str, summary: &Summary) -> String {
    // A name may hold dots, and a figure's own name has one at most.
    let (table, rest) = figure.split_once('.').unwrap_or_default();
    let is_named = |name: &str| match table {
        "workloads" => summary.workloads.contains_key(name),
        "events" => summary.activity.events.contains_key(name),
        "jobs" => summary.activity.jobs.contains_key(name),
        "pools" => summary.activity.pools.contains_key(name),
        _ => false,
    };
    let splits = rest.rmatch_indices('.').take(2).map(|(at, _)| (&rest[..at], &rest[at + 1..]));
    match splits
        .filter(|(name, _)| is_named(name))
        .last()
        .map(|(name, own)| (name, own_meaning(own)))
    {
        Some((_, own)) if own.is_empty() => own,
        Some((name, own)) => {
            format!(
                "{own}, {} “{}”",
                if table == "events" { "during" } else { "in" },
                page::name(name)
            )
        }
        None if matches!(table, "forks" | "pauses" | "retries") => own_meaning(rest),
        None if figure == "length_s" => "Length of the run, with the last training".into(),
        None => own_meaning(figure),
    }
}

fn own_meaning(figure: &str) -> String {
    let (table, key) = figure.split_once('.').unwrap_or((figure, ""));
    let spread = |what: &str, of: &str| match key {
        "count" => format!("{what}: how many {of} have one"),
        "mean" => format!("{what}, on average"),
        "max" => format!("{what}, at worst"),
        "p50" => format!("{what}, for half of the {of}"),
        _ => format!("{what}, for {}% of {of}", key.trim_start_matches('p')),
    };
    match (table, key) {
        ("time_to_ready_s", _) => spread("Time to ready", "sandboxes"),
        ("time_to_first_result_s", _) => spread("Time to the first result", "sandboxes"),
        ("exec_s", _) => spread("Time that a command takes", "commands"),
        ("stop_s", _) => spread("Time that a stop takes", "sandboxes"),
        ("exec_slowdown", _) => spread("Slowdown against running alone", "commands"),
        ("step_s", _) => spread("Time that a step takes", "steps"),
        ("batch_s", _) => spread("Time that a batch takes", "batches"),
        ("reset_s", _) => spread("Time that a reset takes", "resets"),
        ("resume_s", _) => spread("Time that a resume takes", "resumes"),
        ("child_ready_s", _) => spread("Time from a fork to ready", "children"),
        ("time_to_served_s", _) => spread("Time to a sandbox, with retries", "clients"),
        ("trainer_idle_share", _) => "Share of the time that trainers wait".into(),
        ("sandbox_idle_share", _) => "Share of the time that sandboxes keep trainers idle".into(),
        ("step_parts_s", _) => format!("Mean time of a step spent on: {}", key.replace('_', " ")),
        ("step_cost", _) => "Cost of a step".into(),
        ("sandbox_hours", _) => "Hours that sandboxes spent on nodes".into(),
        ("utilisation", "busy_cpu_share") => "Mean share of the cores that was busy".into(),
        ("utilisation", "reserved_cpu_share") => "Mean share of the CPU that was reserved".into(),
        ("utilisation", _) => "Mean share of the memory that was reserved".into(),
        ("gave_up_share", _) => "Share of clients that gave up".into(),
        ("waste", "sandbox_share") => "Share of sandbox time that was wasted".into(),
        ("waste", "core_share") => "Share of CPU work that was wasted".into(),
        ("time_to_ready_parts_s", _) => {
            format!("Mean time to ready spent on: {}", key.replace('_', " "))
        }
        ("makespan_s", _) => "Length of the run".into(),
        ("sandboxes", "peak_alive") => "Most sandboxes alive at once".into(),
        ("sandboxes", "not_completed_share") => "Share of sandboxes that did not complete".into(),
        ("sandboxes", "never_ready_share") => "Share of sandboxes that never became ready".into(),
        ("cost", "cluster") => "Price of the cluster".into(),
        ("cost", "run") => "Cost of the run".into(),
        ("sandboxes", _) => match key.strip_suffix("_share") {
            Some(outcome) => format!("Share of sandboxes {outcome}"),
            None => format!("Sandboxes {key}"),
        },
        ("reasons", _) => format!("Sandboxes that ended with the reason “{key}”"),
        ("placement", "refusals") => "Placements that a node turned down".into(),
        ("placement", "imbalance") => "The fullest node’s load over the mean, at the peak".into(),
        ("creates_per_s", "peak") => "Most sandboxes made ready in one second".into(),
        ("cpu", "core_seconds") => "CPU work done, in core-seconds".into(),
        ("nodes", "peak_sandboxes") => "Most sandboxes on one node".into(),
        ("nodes", "peak_creates") => "Most creates under way on one node".into(),
        ("memory", "peak_bytes") => "Most memory resident at once".into(),
        ("memory", "byte_seconds") => "Resident memory over time, in byte-seconds".into(),
        ("storage", "fetched_bytes") => "Data fetched from the image store".into(),
        ("memory", "reclaimed_bytes") => "Cold memory given back to the hosts".into(),
        ("storage", "peer_bytes") => "Data fetched from other nodes".into(),
        ("storage", "uploaded_bytes") => "Data packed into new layers".into(),
        ("storage", "evicted_bytes") => "Data evicted from the nodes’ caches".into(),
        ("storage", "not_kept_bytes") => "Data fetched without being kept".into(),
        ("storage", "written_bytes") => "Data written to the nodes’ disks".into(),
        _ => String::new(),
    }
}
