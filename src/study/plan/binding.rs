//! What runs short just past the answer.

use sandtable_model::facts::Stock;
use sandtable_model::lifecycle::Reason;
use serde::Serialize;

use super::trials::Point;
use crate::results::{Cause, Results};
use crate::study::Standing;
use crate::words;

#[derive(Clone, Debug, Serialize)]
pub struct Binding {
    /// The figure of the goal that gives way first.
    pub figure: String,
    /// `reserved CPU`, `start slots` and so on, if anything was short.
    pub resource: Option<&'static str>,
    pub node_group: Option<String>,
}

impl Binding {
    /// Judged from the seed that did worst at a value that does not do.
    pub fn at(point: &Point, searched: &[String]) -> Option<Self> {
        let goal = &Standing::worst(&point.goals)?.goal;
        let value = |run: &Results| {
            let verdict = run.summary.goals.iter().find(|verdict| verdict.goal == *goal);
            let sign = if goal.relation.is_cap() { 1.0 } else { -1.0 };
            verdict.map_or(0.0, |verdict| verdict.value.map_or(f64::INFINITY, |value| value * sign))
        };
        let run = point.runs.iter().max_by(|a, b| value(a).total_cmp(&value(b)))?;
        let found =
            |resource, node_group| Some(Self { figure: goal.figure.clone(), resource, node_group });
        let is_about =
            |word: &str| goal.figure.split('.').rev().take(2).any(|key| key.starts_with(word));
        let cores = run.timeline.cores_ran_short().then_some("cores");
        let storage = run.timeline.has(Stock::Waiting).then_some("storage");
        let share =
            if goal.figure.ends_with(".p99") || goal.figure.ends_with(".max") { 0.01 } else { 1.0 };
        let parts = run.readiness.slowest(share);
        let lacked_a_node = run.lacked_a_node.contains(&true);
        let was_turned_away = run.summary.all.sandboxes.rejected + run.cut_off[0] > 0;
        match parts.and_then(|parts| parts.worst_wait()) {
            _ if run.summary.all.reasons.contains_key(&Reason::OutOfMemory) => {
                found(Some("resident memory"), None)
            }
            _ if is_about("exec") => found(cores.or(storage), None),
            cause if lacked_a_node && (was_turned_away || cause == Some(Cause::Queue)) => {
                let groups = run.lacking_groups(&point.scenario.model);
                // Of several that are full, the one that is being bought.
                let own = groups.iter().find(|(group, peak)| {
                    searched.starts_with(&["nodes".into(), group.name.clone()])
                        && peak.tightest().1 >= 0.95
                });
                let (group, peak) = *own.or(groups.first())?;
                found(Some(peak.tightest().0), Some(group.name.clone()))
            }
            _ if was_turned_away => found(Some("the size of a node"), None),
            Some(Cause::StartSlots) => found(Some("start slots"), None),
            Some(Cause::Image) => found(storage, None),
            Some(Cause::Lock) => found(Some("the node’s lock"), None),
            None if is_about("time_to_ready") && parts.is_some_and(|parts| parts.total() > 0.0) => {
                found(Some("the create’s own cost"), None)
            }
            _ => found(cores.or(storage), None),
        }
    }

    /// `value` is where it was judged.
    pub fn words(&self, point: &Point) -> String {
        let on = self.node_group.as_ref().map(|group| format!(" on the “{group}” nodes"));
        let short = match self.resource {
            Some(resource) => format!("What binds is {resource}{}", on.unwrap_or_default()),
            None => "Nothing in the cluster runs short".into(),
        };
        let worst = Standing::worst(&point.goals).map(|worst| {
            let seeds = words::several(point.runs.len() as u64, "seed");
            let near =
                if worst.met { format!(", too close to call over {seeds}") } else { String::new() };
            format!(
                ": at {}, {} is {} against a goal of {}{near}",
                point.value,
                self.figure,
                worst.mean(),
                worst.goal.asks()
            )
        });
        format!("{short}{}.", worst.unwrap_or_default())
    }
}
