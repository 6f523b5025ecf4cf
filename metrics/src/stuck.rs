//! Says in words what a run that got stuck was waiting for.

use sandtable_model::facts::Blocker;
use sandtable_model::ids::WorkloadId;
use sandtable_model::scenario::Scenario;

use crate::words;

/// A workload, how many of its sandboxes are stuck, and what they wait for.
pub(super) type Stuck = (WorkloadId, u64, Blocker);

const MOST_LISTED: usize = 3;

pub(super) fn describe(scenario: &Scenario, stuck: &[Stuck]) -> Option<String> {
    let sentence = |&(workload, count, cause): &Stuck| {
        let (count, name) = (words::several(count, "sandbox"), &scenario.workload(workload).name);
        format!("{count} of `{name}` never ended, because {}.", because(scenario, cause))
    };
    let mut sentences: Vec<_> = stuck.iter().take(MOST_LISTED).map(sentence).collect();
    let others = stuck.iter().skip(MOST_LISTED).map(|(_, count, _)| count).sum::<u64>();
    sentences.extend((others > 0).then(|| format!("So did {} more.", words::count(others))));
    (!stuck.is_empty()).then(|| format!("The run got stuck: {}", sentences.join(" ")))
}

fn because(scenario: &Scenario, cause: Blocker) -> String {
    let pool =
        |id: sandtable_model::ids::PoolId| scenario.pools.get(id.index()).map_or("", |it| &it.name);
    match cause {
        Blocker::Nodes { down, drained, cut_off, full } => {
            let kinds = [
                (down, "down"),
                (drained, "drained"),
                (cut_off, "cut off"),
                (full, "taken by what never ends"),
            ];
            let kinds = kinds.into_iter().filter(|(count, _)| *count > 0);
            let kinds: Vec<_> = kinds.map(|(count, how)| format!("{how} ({count})")).collect();
            format!("every node that could hold it stays {}", kinds.join(" or "))
        }
        Blocker::PoolCannotBoot(id, reason) => {
            format!("each boot in the pool `{}` ends with `{}`", pool(id), reason.name())
        }
        Blocker::PoolExhausted(id) => {
            format!("the members of the pool `{}` are never given back", pool(id))
        }
        Blocker::CutOff => "its node stays cut off".into(),
        Blocker::Preempted => "its preemption never ends".into(),
        Blocker::Orphaned => "its client vanished, and it has no `ttl` or `idle_timeout`".into(),
    }
}
