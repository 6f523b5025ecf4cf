//! Finds the resource that runs short just past a plan's answer.

use sandtable_model::facts::NodeGauge;
use sandtable_model::lifecycle::{Outcome, Reason};
use sandtable_model::scenario::Scenario;
use serde::Serialize;

use super::Trial;
use crate::answer::{FULL, Shortage};
use crate::results::{Cause, Goal, Results};

/// A slowdown under this reads as 1.00×.
pub const UNSLOWED: f64 = 1.005;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Binding {
    /// The figure of the goal that is missed first.
    pub figure: String,
    /// The resource that was short, such as `reserved CPU` or `start slots`, if any was.
    pub resource: Option<&'static str>,
    pub node_group: Option<String>,
    pub pool: Option<String>,
    /// The limit is that of one of these.
    pub projects: Vec<String>,
    /// A sentence on why the resource ran short, if there is more to say than its name.
    #[serde(skip)]
    note: Option<String>,
}

impl Binding {
    /// Finds the resource from the worst seed at a value that misses the goals.
    pub fn at(point: &Trial, searched: &[String]) -> Option<Self> {
        let (goal, model) = (&point.tightest()?.goal, &point.scenario.model);
        let value = |run: &Results| {
            let verdict = run.summary.goals.iter().find(|verdict| verdict.goal == *goal);
            let sign = if goal.relation.is_cap() { 1.0 } else { -1.0 };
            verdict.map_or(0.0, |verdict| verdict.value.map_or(f64::INFINITY, |value| value * sign))
        };
        let run = point.tried().map(|(_, run)| run).max_by(|a, b| value(a).total_cmp(&value(b)))?;
        let is_about =
            |word: &str| goal.figure.split('.').rev().take(2).any(|key| key.starts_with(word));
        let cores = run.timeline.cores_ran_short().then_some("cores");
        let storage = run.timeline.has(NodeGauge::Waiting).then_some("storage");
        let share =
            if goal.figure.ends_with(".p99") || goal.figure.ends_with(".max") { 0.01 } else { 1.0 };
        let parts = run.readiness.slowest(share);
        let cause = parts.and_then(|parts| parts.worst_wait());
        let has_waited = cause == Some(Cause::Queue) || run.cut_off[0] > 0;
        let shortage = turned_away(model, run, goal, true)
            .or_else(|| Shortage::of_waiting(model, run, |name| has_waited && goal.covers(name)))
            // Losses that are allowed are in no time to ready, but may still hold up a job or a batch.
            .or_else(|| {
                turned_away(model, run, goal, false).filter(|_| !is_about("time_to_ready"))
            });
        let bare = Self { figure: goal.figure.clone(), ..Self::default() };
        let resource = match (shortage, cause) {
            _ if run.summary.all.reasons.contains_key(&Reason::OutOfMemory) => {
                Some("resident memory")
            }
            _ if is_about("exec_s") => {
                let is_slowed = run.summary.exec_slowdown.max.is_none_or(|max| max >= UNSLOWED);
                cores.or(storage).filter(|_| is_slowed)
            }
            (Some(shortage), _) => return bare.short_of(shortage, model, run, searched),
            (_, Some(Cause::StartSlots)) => {
                let has_spilled =
                    run.summary.activity.cloud.as_ref().is_some_and(|it| it.rentals > 0);
                Some(match model.nodes.iter().any(|group| group.start_slots.is_some()) {
                    _ if !has_spilled => "start slots",
                    true => "start slots, or the cloud’s start-up",
                    false => "the cloud’s start-up",
                })
            }
            (_, Some(Cause::Swap)) => Some("resident memory"),
            (_, Some(Cause::Image)) => storage,
            (_, Some(Cause::Lock)) => Some("the node’s lock"),
            (_, None) if is_about("time_to_ready") && parts.is_some_and(|it| it.total() > 0.0) => {
                Some("the create’s own cost")
            }
            _ => cores.or(storage),
        };
        Some(Self { resource, ..bare })
    }

    fn short_of(
        mut self,
        shortage: Shortage<'_>,
        model: &Scenario,
        run: &Results,
        searched: &[String],
    ) -> Option<Self> {
        match &shortage {
            Shortage::PoolSize(pool) | Shortage::PoolBoots(pool) => {
                self.pool = Some(pool.name.clone())
            }
            Shortage::Quota(names) | Shortage::RateLimit(names) => {
                self.projects = names.iter().map(|name| (*name).into()).collect();
            }
            Shortage::Room | Shortage::NodeSize => {}
        }
        self.resource = Some(match shortage {
            Shortage::Room => {
                let groups = run.lacking_groups(model);
                // If several node groups are full, the one whose count the plan varies is named.
                let own = groups.iter().find(|(group, peak)| {
                    searched.starts_with(&["nodes".into(), group.name.clone()])
                        && peak.tightest().1 >= FULL
                });
                let (group, peak) = own.or(groups.first())?;
                if group.is_hosted {
                    return Some(Self { resource: Some("the cap on hosted sandboxes"), ..self });
                }
                self.node_group = Some(group.name.clone());
                self.note = Shortage::of_pausing_at(peak, model, run);
                peak.tightest().0
            }
            Shortage::NodeSize => "the size of a node",
            Shortage::PoolSize(_) => "the size of the pool",
            Shortage::PoolBoots(_) => "the boots of the pool",
            Shortage::Quota(_) => "the quota of the project",
            Shortage::RateLimit(_) => "the rate limit of the project",
        });
        Some(self)
    }

    /// Names what ran short, if anything did: `reserved CPU on the “metal” nodes`.
    pub fn name(&self) -> Option<String> {
        let names: Vec<_> =
            self.pool.iter().chain(&self.projects).map(|name| format!(" “{name}”")).collect();
        let on = self.node_group.as_ref().map(|group| format!(" on the “{group}” nodes"));
        Some(format!("{}{}", self.resource?, on.unwrap_or(names.join(" or "))))
    }

    /// Describes the shortage, which was found in `point`. `place` says where, as in `at 24`.
    pub fn words(&self, point: &Trial, place: &str) -> String {
        let short = self.name().map(|name| format!("What binds is {name}"));
        let short = short.unwrap_or("Nothing in the cluster runs short".into());
        let worst = point.tightest().map(|worst| {
            format!(
                ": {place}, {} seeds miss, and {} is {} against a goal of {}",
                point.misses(),
                self.figure,
                worst.worst_words(),
                worst.goal.asks()
            )
        });
        let note = self.note.as_ref().map(|note| format!(" {note}"));
        format!("{short}{}.{}", worst.unwrap_or_default(), note.unwrap_or_default())
    }
}

/// Finds the cause of the commonest rejection, among those that count against the goal or among
/// those that do not.
fn turned_away<'a>(
    model: &'a Scenario,
    run: &Results,
    goal: &Goal,
    minded: bool,
) -> Option<Shortage<'a>> {
    let covered = model.workloads.iter().filter(|workload| goal.covers(&workload.name));
    let ends = covered.flat_map(|workload| {
        let reasons = &run.summary.workloads[&workload.name].reasons;
        reasons.iter().map(move |(reason, count)| (workload, *reason, count))
    });
    let rejections = ends.filter(|(workload, reason, _)| {
        matches!(reason.outcome(), Outcome::Rejected(_))
            && goal.minds(reason.outcome(), &workload.name, &run.summary) == minded
    });
    let (workload, reason, _) = rejections.max_by_key(|(.., count)| *count)?;
    Some(Shortage::of_rejection(model, run, workload, reason))
}
