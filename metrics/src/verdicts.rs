//! Judges a run against its goals. A goal cannot be met by turning work away.

use std::collections::{BTreeMap, BTreeSet};

use sandtable_model::lifecycle::{Outcome, Reason};

use crate::goals::{Goal, Relation, Verdict};
use crate::summary::Summary;
use crate::tally::{Spread, Tally};
use crate::workload::{WorkloadStats, WorkloadSummary};

/// The sandboxes of one workload, as a goal on the time to ready counts them.
pub(super) struct Cohort<'a> {
    /// If this is set, the cohort holds only the sandboxes that arrived during that event.
    pub event: Option<&'a str>,
    pub workload: &'a str,
    pub stats: &'a WorkloadStats,
}

impl Goal {
    /// Returns whether the goal's figure includes the sandboxes of this workload.
    pub fn covers(&self, workload: &str) -> bool {
        !strip_scope(&self.figure, workload).starts_with("workloads.")
    }

    /// Returns whether a workload's sandboxes with this outcome count against the goal. They do if
    /// this goal caps them, or if no goal does.
    pub fn minds(&self, outcome: Outcome, workload: &str, summary: &Summary) -> bool {
        let names: Vec<_> = figures_of(outcome, workload, "").collect();
        let stated = summary.goals.iter().filter(|verdict| !verdict.implied).map(|it| &it.goal);
        let mut caps = stated.filter(|goal| goal.relation.is_cap() && names.contains(&goal.figure));
        caps.clone().next().is_none() || caps.any(|goal| goal == self)
    }
}

/// Returns a verdict on each goal, and a missed one for each kind of loss that no goal allows. With
/// `is_stuck`, no `duration` ended the run, so sandboxes that still waited would wait for ever.
pub(super) fn judge(
    goals: &[Goal],
    summary: &Summary,
    cohorts: &[Cohort<'_>],
    is_stuck: bool,
) -> Vec<Verdict> {
    if goals.is_empty() {
        return Vec::new();
    }
    let caps = Caps::new(goals);
    let mut scopes = Scopes::new();
    for cohort in cohorts {
        let own = match cohort.event {
            Some(event) => vec![format!("events.{event}.")],
            None => vec![String::new(), format!("workloads.{}.", cohort.workload)],
        };
        own.into_iter().for_each(|scope| scopes.entry(scope).or_default().push(cohort));
    }
    let mut verdicts = Vec::new();
    for goal in goals {
        let (value, never_ready) = match judged_time_to_ready(goal, &caps, &scopes, is_stuck) {
            Some(counted) => counted,
            None if is_cut_off(goal, &caps, summary) => (Some(f64::INFINITY), 0),
            None => (judged_figure(goal, summary), 0),
        };
        let met = value.is_some_and(|value| goal.relation.holds(value, goal.bound));
        let value = value.filter(|value| value.is_finite());
        verdicts.push(Verdict { goal: goal.clone(), value, met, never_ready, implied: false });
    }
    let mut lost = BTreeMap::<&str, u64>::new();
    for (name, figures) in &summary.workloads {
        for (reason, count) in &figures.reasons {
            let outcome = reason.outcome();
            if !matches!(outcome, Outcome::Expired(_)) && !caps.allow(outcome, name, "") {
                *lost.entry(outcome.name()).or_default() += count;
            }
        }
    }
    verdicts.extend(lost.into_iter().map(|(outcome, count)| Verdict {
        goal: Goal {
            figure: format!("sandboxes.{outcome}"),
            relation: Relation::Equal,
            bound: 0.0,
        },
        value: Some(count as f64),
        met: false,
        never_ready: 0,
        implied: true,
    }));
    verdicts
}

/// A figure of something that the cluster lacks is 0, and so is the wait at a disk that held no
/// command up.
fn judged_figure(goal: &Goal, summary: &Summary) -> Option<f64> {
    let is_stall =
        || ["disk.stall_s.", "swap.stall_s."].iter().any(|it| goal.figure.starts_with(it));
    summary.find(&goal.figure).unwrap_or(Some(0.0)).or_else(|| is_stall().then_some(0.0))
}

/// Returns whether a goal caps the length of a run that `duration` cut short, which is then unknown.
fn is_cut_off(goal: &Goal, caps: &Caps<'_>, summary: &Summary) -> bool {
    let is_unfinished = |(name, figures): (&String, &WorkloadSummary)| {
        figures.sandboxes.unfinished > 0 && !caps.allow(Outcome::Unfinished, name, "")
    };
    let workload = || goal.figure.strip_prefix("workloads.")?.strip_suffix(".makespan_s");
    goal.relation.is_cap()
        && match goal.figure.as_str() {
            "makespan_s" | "length_s" => summary.workloads.iter().any(is_unfinished),
            _ => workload()
                .and_then(|name| summary.workloads.get_key_value(name))
                .is_some_and(is_unfinished),
        }
}

/// Returns how many sandboxes expired in a run that has goals, but none that caps expiries.
pub(super) fn expired_unnoticed(summary: &Summary) -> u64 {
    let caps = Caps::new(summary.goals.iter().map(|verdict| &verdict.goal));
    let reasons = summary.workloads.iter().flat_map(|(name, figures)| {
        figures.reasons.iter().map(move |(reason, count)| (name, reason.outcome(), count))
    });
    let unnoticed = reasons.filter(|(name, outcome, _)| {
        matches!(outcome, Outcome::Expired(Reason::Ttl | Reason::Idle))
            && !caps.allow(*outcome, name, "")
    });
    if summary.goals.is_empty() { 0 } else { unnoticed.map(|(.., count)| count).sum() }
}

/// If a goal is on the time to ready, returns its figure with the sandboxes that never became ready
/// counted in, and the number of those sandboxes.
fn judged_time_to_ready(
    goal: &Goal,
    caps: &Caps<'_>,
    scopes: &Scopes<'_>,
    is_stuck: bool,
) -> Option<(Option<f64>, u64)> {
    let (scope, statistic) = goal.figure.rsplit_once("time_to_ready_s.")?;
    let pick: fn(Spread) -> Option<f64> = match statistic {
        "mean" => |spread| spread.mean,
        "p50" => |spread| spread.p50,
        "p90" => |spread| spread.p90,
        "p99" => |spread| spread.p99,
        "max" => |spread| spread.max,
        _ => return None,
    };
    let (mut times, mut waiting, mut infinite) = (Tally::default(), 0, 0);
    for cohort in scopes.get(scope).into_iter().flatten() {
        // A goal that allows losses during an event excuses them as one for the whole run does.
        let is_allowed = |outcome| caps.allow(outcome, cohort.workload, scope);
        times.merge(&cohort.stats.time_to_ready);
        match (is_allowed(Outcome::Unfinished), is_stuck) {
            (true, _) => {}
            (false, true) => infinite += cohort.stats.still_waiting.count(),
            (false, false) => {
                times.merge(&cohort.stats.still_waiting);
                waiting += cohort.stats.still_waiting.count();
            }
        }
        let counted = cohort.stats.never_ready.iter().filter(|(r, _)| !is_allowed(r.outcome()));
        infinite += counted.map(|(_, count)| count).sum::<u64>();
    }
    Some((pick(times.spread_with_infinite(infinite)), waiting + infinite))
}

/// The figures that some goal caps.
struct Caps<'a>(BTreeSet<&'a str>);

/// Maps the prefix of a figure's name, such as `workloads.w.`, to the cohorts that it includes.
type Scopes<'a> = BTreeMap<String, Vec<&'a Cohort<'a>>>;

impl<'a> Caps<'a> {
    fn new(goals: impl IntoIterator<Item = &'a Goal>) -> Self {
        let caps = goals.into_iter().filter(|goal| goal.relation.is_cap());
        Self(caps.map(|goal| goal.figure.as_str()).collect())
    }

    /// Returns whether some goal says how many of a workload's sandboxes may have this outcome.
    fn allow(&self, outcome: Outcome, workload: &str, scope: &str) -> bool {
        figures_of(outcome, workload, scope).any(|name| self.0.contains(name.as_str()))
    }
}

/// Returns the figures that count an outcome for the run, for the workload and for `scope`.
fn figures_of(outcome: Outcome, workload: &str, scope: &str) -> impl Iterator<Item = String> {
    let count = format!("sandboxes.{}", outcome.name());
    let mut keys = vec![format!("{count}_share"), count, "sandboxes.not_completed_share".into()];
    keys.extend(outcome.reason().map(|reason| format!("reasons.{}", reason.name())));
    let scopes = [String::new(), format!("workloads.{workload}."), scope.into()];
    keys.into_iter().flat_map(move |key| scopes.clone().map(|scope| scope + &key))
}

/// Removes a leading `workloads.NAME.` from a figure's name.
fn strip_scope<'a>(figure: &'a str, workload: &str) -> &'a str {
    let within = figure.strip_prefix("workloads.").and_then(|rest| rest.strip_prefix(workload));
    within.and_then(|rest| rest.strip_prefix('.')).unwrap_or(figure)
}
