//! Judges a run against its goals. A goal cannot be met by turning work away.

use std::collections::{BTreeMap, BTreeSet};

use sandtable_model::lifecycle::{Outcome, Reason};
use serde::{Deserialize, Serialize};

use super::{Figures, Spread, Summary, Tally};
use crate::figures::figure_in_words;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Goal {
    pub figure: String,
    pub relation: Relation,
    /// In the figure's own unit.
    pub bound: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Relation {
    #[serde(rename = "<")]
    Below,
    #[serde(rename = "<=")]
    AtMost,
    #[serde(rename = "=")]
    Equal,
    #[serde(rename = ">=")]
    AtLeast,
    #[serde(rename = ">")]
    Above,
}

/// How one goal came out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    #[serde(flatten)]
    pub goal: Goal,
    /// What was judged. Null if the figure is, or if it is infinite.
    pub value: Option<f64>,
    pub met: bool,
    /// How many sandboxes that never became ready were counted into `value`.
    pub never_ready: u64,
    /// The scenario did not state this goal: it follows from having any.
    pub implied: bool,
}

/// What the goals need to know of a workload beyond its figures.
pub(super) struct Lateness<'a> {
    /// Where it is only of the arrivals during an event.
    pub event: Option<&'a str>,
    pub workload: &'a str,
    pub time_to_ready: &'a Tally,
    /// The waits so far of those that were not ready when the clock stopped.
    pub still_waiting: &'a Tally,
    /// Those that ended without ever being ready.
    pub never_ready: &'a BTreeMap<Reason, u64>,
}

impl Goal {
    /// What it asks for: `≤ 2 s`.
    pub fn asks(&self) -> String {
        format!(
            "{} {}",
            self.relation.sign(),
            figure_in_words(&self.figure, self.bound)
        )
    }

    /// Whether its figure takes in the sandboxes of this workload.
    pub fn covers(&self, workload: &str) -> bool {
        !strip_scope(&self.figure, workload).starts_with("workloads.")
    }

    /// Whether those of a workload that end this way count against it: it caps them, or no goal does.
    pub fn minds(&self, outcome: Outcome, workload: &str, summary: &Summary) -> bool {
        let names: Vec<_> = figures_of(outcome, workload, "").collect();
        let stated = summary.goals.iter().filter(|verdict| !verdict.implied).map(|it| &it.goal);
        let mut caps = stated.filter(|goal| goal.relation.is_cap() && names.contains(&goal.figure));
        caps.clone().next().is_none() || caps.any(|goal| goal == self)
    }
}

impl Relation {
    pub fn holds(self, value: f64, bound: f64) -> bool {
        match self {
            Self::Below => value < bound,
            Self::AtMost => value <= bound,
            Self::Equal => value == bound,
            Self::AtLeast => value >= bound,
            Self::Above => value > bound,
        }
    }

    /// Whether it caps the figure, rather than asking for enough of it.
    pub fn is_cap(self) -> bool {
        !matches!(self, Self::AtLeast | Self::Above)
    }

    fn sign(self) -> &'static str {
        ["<", "≤", "=", "≥", ">"][self as usize]
    }
}

/// `is_stuck` says that any who still waited would have done so for ever: no `duration` stopped the clock.
pub(super) fn judge(
    goals: &[Goal],
    summary: &Summary,
    workloads: &[Lateness<'_>],
    is_stuck: bool,
) -> Vec<Verdict> {
    if goals.is_empty() {
        return Vec::new();
    }
    let caps = Caps::new(goals);
    let mut scopes = Scopes::new();
    for late in workloads {
        let own = match late.event {
            Some(event) => vec![format!("events.{event}.")],
            None => vec![String::new(), format!("workloads.{}.", late.workload)],
        };
        own.into_iter().for_each(|scope| scopes.entry(scope).or_default().push(late));
    }
    let mut verdicts = Vec::new();
    for goal in goals {
        let (value, never_ready) = match lateness(goal, &caps, &scopes, is_stuck) {
            Some(counted) => counted,
            None if is_cut_off(goal, &caps, summary) => (Some(f64::INFINITY), 0),
            None => (summary.figure(&goal.figure), 0),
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

/// A makespan that `duration` cut short is only the least that it could be.
fn is_cut_off(goal: &Goal, caps: &Caps<'_>, summary: &Summary) -> bool {
    let is_unfinished = |(name, figures): (&String, &Figures)| {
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

/// How many sandboxes expired, in a run whose goals say nothing of that.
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

/// For a goal on the time to ready: its figure with the sandboxes that never were, and how many.
fn lateness(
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
    for late in scopes.get(scope).into_iter().flatten() {
        // A goal on an event's own share allows as much as one on the whole run's.
        let is_allowed = |outcome| caps.allow(outcome, late.workload, scope);
        times.merge(late.time_to_ready);
        match (is_allowed(Outcome::Unfinished), is_stuck) {
            (true, _) => {}
            (false, true) => infinite += late.still_waiting.count(),
            (false, false) => {
                times.merge(late.still_waiting);
                waiting += late.still_waiting.count();
            }
        }
        let counted = late.never_ready.iter().filter(|(r, _)| !is_allowed(r.outcome()));
        infinite += counted.map(|(_, count)| count).sum::<u64>();
    }
    Some((pick(times.spread_with_infinite(infinite)), waiting + infinite))
}

/// The figures that some goal caps.
struct Caps<'a>(BTreeSet<&'a str>);

/// By how the names of their figures begin, the workloads that a goal on time to ready takes in.
type Scopes<'a> = BTreeMap<String, Vec<&'a Lateness<'a>>>;

impl<'a> Caps<'a> {
    fn new(goals: impl IntoIterator<Item = &'a Goal>) -> Self {
        let caps = goals.into_iter().filter(|goal| goal.relation.is_cap());
        Self(caps.map(|goal| goal.figure.as_str()).collect())
    }

    /// Whether some goal says how many of a workload's sandboxes may end this way.
    fn allow(&self, outcome: Outcome, workload: &str, scope: &str) -> bool {
        figures_of(outcome, workload, scope).any(|name| self.0.contains(name.as_str()))
    }
}

/// The figures that count an outcome: of the run, of the workload, and those that begin with `scope`.
fn figures_of(outcome: Outcome, workload: &str, scope: &str) -> impl Iterator<Item = String> {
    let count = format!("sandboxes.{}", outcome.name());
    let mut keys = vec![format!("{count}_share"), count, "sandboxes.not_completed_share".into()];
    keys.extend(outcome.reason().map(|reason| format!("reasons.{}", reason.name())));
    let scopes = [String::new(), format!("workloads.{workload}."), scope.into()];
    keys.into_iter().flat_map(move |key| scopes.clone().map(|scope| scope + &key))
}

/// `figure` without a leading `workloads.NAME.`.
fn strip_scope<'a>(figure: &'a str, workload: &str) -> &'a str {
    let within = figure.strip_prefix("workloads.").and_then(|rest| rest.strip_prefix(workload));
    within.and_then(|rest| rest.strip_prefix('.')).unwrap_or(figure)
}
