//! A run's answer in words, the same in the terminal and in the report.

mod activity;
mod calibration;
mod hosted;
mod inference;
mod jobs;
mod shortage;
mod strain;

pub use activity::activity;
pub use calibration::{beyond_calibration, model_error, shortfalls, unmeasured};
pub use hosted::{break_even, hosted};
pub use inference::{FleetAnswer, fleets};
pub use jobs::{JobAnswer, jobs, leads_with_jobs};
pub use shortage::{FULL, Shortage};

use crate::results::{Results, Summary, Verdict};
use crate::scenario::Scenario;
use crate::words;

/// Describes the cluster: `8 nodes and up to 60 of the cloud`.
pub fn cluster(scenario: &Scenario, summary: &Summary) -> String {
    let groups = &scenario.model.nodes;
    let [own, rented] = [false, true].map(|is_rented| {
        let alike = groups.iter().filter(|group| group.is_rented == is_rented);
        alike.map(|group| u64::from(group.count)).sum()
    });
    let up_to = if groups.iter().any(|group| group.is_elastic()) { "up to " } else { "" };
    match (format!("{up_to}{}", words::several(own, "node")), rented) {
        _ if is_a_service(&summary.world) => "the service’s own nodes".into(),
        (_, 0) if scenario.model.hosted().is_some() => "hosted sandboxes".into(),
        (own, _) if scenario.model.hosted().is_some() => format!("{own} and hosted sandboxes"),
        _ if groups[0].cores.is_none() => "an unlimited cluster".into(),
        (own, 0) => own,
        (own, rented) => format!("{own} and up to {} of the cloud", words::count(rented)),
    }
}

/// Says whether the goals were met, if there are any.
pub fn headline(summary: &Summary) -> Option<String> {
    let missed = summary.goals.iter().filter(|verdict| !verdict.met).count();
    match (summary.goals.len(), missed) {
        (0, _) => None,
        (1, 0) => Some("The goal was met.".into()),
        (1, _) => Some("The goal was missed.".into()),
        (2, 0) => Some("Both goals were met.".into()),
        (all, 0) => Some(format!("All {all} goals were met.")),
        (all, 1) => Some(format!("1 of {all} goals was missed.")),
        (all, missed) => Some(format!("{missed} of {all} goals were missed.")),
    }
}

/// Writes the value that a goal was judged on, and says why if it differs from the plain figure.
pub fn value(verdict: &Verdict) -> String {
    let said = |value| crate::results::figure_in_words(&verdict.goal.figure, value);
    // A miss that rounding would hide is given in full.
    let is_hidden = |value| {
        !verdict.met && value != verdict.goal.bound && said(value) == said(verdict.goal.bound)
    };
    let value =
        verdict.value.map(|value| if is_hidden(value) { value.to_string() } else { said(value) });
    let never = words::count(verdict.never_ready);
    match (value, verdict.never_ready) {
        (Some(value), _) if verdict.implied => format!("{value}, and no goal allows any"),
        (Some(value), 0) => value,
        (Some(value), _) => format!("{value}, counting {never} that never became ready"),
        (None, 0)
            if verdict.goal.figure.ends_with("makespan_s") || verdict.goal.figure == "length_s" =>
        {
            "unknown: work was unfinished at the end".into()
        }
        (None, 0) => "no figure".into(),
        (None, _) => format!("unbounded: {never} never became ready"),
    }
}

/// Says where the time to ready went for the slowest `share` of sandboxes: `62% wait, 30% CPU`.
pub fn time_to_ready_parts(results: &Results, share: f64) -> Option<String> {
    let parts = results.readiness.slowest(share).filter(|parts| parts.total() > 0.0)?;
    let mut shares = parts.named().map(|(name, seconds)| (seconds / parts.total(), name));
    shares.sort_by(|a, b| b.0.total_cmp(&a.0));
    let notable = shares.iter().filter(|(share, _)| *share >= 0.005);
    Some(
        notable
            .map(|(share, name)| format!("{:.0}% {name}", share * 100.0))
            .collect::<Vec<_>>()
            .join(", "),
    )
}

/// Says how the sandboxes ended: `90 completed, 10 rejected (no_capacity)`.
pub fn outcomes(summary: &Summary) -> String {
    let (counts, reasons) = (summary.all.sandboxes, &summary.all.reasons);
    let outcomes = [
        ("completed", counts.completed),
        ("rejected", counts.rejected),
        ("failed", counts.failed),
        ("expired", counts.expired),
        ("unfinished", counts.unfinished),
    ];
    let describe = |(outcome, count): (&str, u64)| {
        let why = reasons.keys().filter(|reason| reason.outcome().name() == outcome);
        let why: Vec<_> = why.map(|reason| reason.name()).collect();
        let why = if why.is_empty() { String::new() } else { format!(" ({})", why.join(", ")) };
        format!("{} {outcome}{why}", words::count(count))
    };
    let described: Vec<_> =
        outcomes.into_iter().filter(|(_, count)| *count > 0).map(describe).collect();
    if described.is_empty() { "none arrived".into() } else { described.join(", ") }
}

/// Says how much the cluster was used: `12 sandbox-hours, with on average 40% of the cores busy`.
pub fn usage(summary: &Summary) -> Option<String> {
    let means = summary.utilisation;
    let shares = [
        (means.busy_cpu_share, "of the cores busy"),
        (means.reserved_cpu_share, "of the CPU reserved"),
        (means.reserved_memory_share, "of the memory reserved"),
    ];
    let shares = shares.into_iter().filter_map(|(share, what)| {
        Some(format!("{} {what}", words::percent(share.filter(|share| *share > 0.0)?)))
    });
    let (hours, shares) =
        (words::amount(summary.sandbox_hours, "sandbox-hour"), Vec::from_iter(shares));
    (summary.sandbox_hours > 0.0).then(|| match shares.is_empty() {
        true => hours,
        false => format!("{hours}, with on average {}", shares.join(", ")),
    })
}

/// Returns a sentence for each thing that a reader must know before trusting the figures.
pub fn warnings(scenario: &Scenario, summary: &Summary) -> Vec<String> {
    let warnings = summary.warnings().map(String::from);
    cautions(scenario, summary).into_iter().chain(warnings).collect()
}

/// Says what the figures leave out as a warm-up, if the run has one.
pub fn warmup(summary: &Summary) -> Option<String> {
    summary.warmup.map(|warmup| {
        let (length, sandboxes) =
            (words::seconds(warmup.length_s), words::several(warmup.requested, "sandbox"));
        format!("the first {length}, with {sandboxes}, is left out of the figures")
    })
}

/// Returns the warnings about a real run's troubles, or about going beyond a calibration's range.
pub fn cautions(scenario: &Scenario, summary: &Summary) -> Vec<String> {
    let Some(real) = &summary.real else { return beyond_calibration(scenario, summary) };
    let mut cautions = Vec::from_iter(simulated_service(&summary.world).map(String::from));
    cautions.extend(real.cut_short.map(|reason| {
        format!(
            "The run was cut short, and the sandboxes that were left count as failed ({}).",
            reason.name()
        )
    }));
    let latencies = [summary.all.time_to_ready_s.p99, summary.all.exec_s.p99];
    let shortest = latencies.into_iter().flatten().fold(f64::INFINITY, f64::min);
    if let Some(lag) = real.lag_s.p99.filter(|lag| *lag > (0.1 * shortest).clamp(0.001, 0.05)) {
        let lag = words::seconds(lag);
        cautions.push(format!("The coordinator fell behind its schedule, by {lag} at p99, and that is in the latencies."));
    }
    cautions.extend(disturbance(real.stolen_share));
    cautions
}

/// Whether a world is an E2B-compatible service, whose nodes and queue no client sees.
pub fn is_a_service(world: &str) -> bool {
    world == sandtable_real::Runtime::E2b.to_string() || simulated_service(world).is_some()
}

/// Returns a warning if what was measured in this world was itself a simulation.
pub fn simulated_service(world: &str) -> Option<&'static str> {
    (world == sandtable_real::service::SIMULATED_WORLD).then_some(
        "The service says that it is simulated, so nothing was executed and no real platform was measured.",
    )
}

/// Returns a warning if a hypervisor took enough CPU time to spoil a measurement.
pub fn disturbance(stolen_share: Option<f64>) -> Option<String> {
    let share = words::percent(stolen_share.filter(|share| *share > 0.1)?);
    Some(format!(
        "The hypervisor gave {share} of the cores’ working time to others, and that is in the latencies. Measure again when the host is quiet."
    ))
}
