//! A run's answer in words, the same in the terminal and in the report.

use crate::results::{Results, Summary, Verdict};
use crate::words;

/// Whether the goals were met, if there are any.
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

/// What a goal asks for: `≤ 2 s`.
pub fn bound(verdict: &Verdict) -> String {
    let goal = &verdict.goal;
    format!("{} {}", goal.relation.sign(), words::figure(&goal.figure, goal.bound))
}

/// What the run gave for a goal, and why if that is not the plain figure.
pub fn value(verdict: &Verdict) -> String {
    let said = |value| words::figure(&verdict.goal.figure, value);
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
        (None, 0) => "no figure".into(),
        (None, _) => format!("unbounded: {never} never became ready"),
    }
}

/// Where the time to ready went, over the slowest `share` of sandboxes: `62% wait, 30% CPU`.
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

/// How the sandboxes ended: `90 completed, 10 rejected (no_capacity)`.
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
