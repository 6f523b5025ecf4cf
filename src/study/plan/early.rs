//! Ends a run once its goals can no longer change.
//!
//! Goals on how sandboxes start are settled when the last is ready, provided that none can fail
//! later. A run that ends then has the very verdicts of the whole run, and its peaks of reservations.

use sandtable_model::resources::PageCache;
use sandtable_model::scenario::{Arrivals, Workload};

use crate::error::Error;
use crate::results::{Goal, Results};
use crate::scenario::Scenario;
use crate::study::runner::Simulate;

/// Runs a scenario for as long as its goals need. Only those figures are sure to be the whole run's.
pub fn settle(scenario: &Scenario, simulate: Simulate<'_>) -> Result<Results, Error> {
    let mut short = scenario.clone();
    short.only_starts = applies(scenario);
    simulate(&short)
}

/// Whether the goals are settled once every sandbox is ready, and a bill does not need the rest.
pub fn applies(scenario: &Scenario) -> bool {
    let model = &scenario.model;
    let is_safe_once_ready =
        |Workload { arrivals, options, resources, commands, backend, .. }: &Workload| {
            let rules = &model.backends[backend.index()].memory;
            let asks_for_more = matches!(arrivals, Arrivals::Closed { .. })
                || options.job.is_some()
                || options.retry.is_some()
                || options.fork.is_some()
                || options.verifier.is_some();
            let grows = resources.memory_changes(rules)
                || rules.page_cache != PageCache::None
                || options.pause_idle.is_some();
            !asks_for_more && !grows && commands.timeout.is_none() && resources.pack.is_none()
        };
    let is_calm = model.incidents.is_empty() && model.cloud.is_none() && model.pools.is_empty();
    is_calm
        && !model.uses_disks()
        && !model.is_served()
        && !scenario.prices.terms.is_by_time
        && model.workloads.iter().all(is_safe_once_ready)
        && scenario.goals.iter().all(|goal| is_on_starts(goal, &model.workloads))
}

fn is_on_starts(goal: &Goal, workloads: &[Workload]) -> bool {
    let own = |it: &Workload| goal.figure.strip_prefix(&format!("workloads.{}.", it.name));
    let figure = workloads.iter().find_map(own).unwrap_or(&goal.figure);
    let counts = ["rejected", "rejected_share", "failed", "failed_share", "never_ready_share"];
    figure.starts_with("time_to_ready_s.")
        || figure.strip_prefix("sandboxes.").is_some_and(|count| counts.contains(&count))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::Summary;
    use crate::simulate::Simulate as _;

    const GOALS: &str =
        "[goals]\ntime_to_ready_s.mean = '<= 1s'\nsandboxes.rejected_share = '<= 10%'";

    /// Lets a random scenario go on after its arrivals.
    const LASTING: &str =
        "workloads.last = { count = 1, steps = 60, think = '1s', cpu = 0, backend = 'a' }";

    fn settled(scenario: &Scenario) -> Summary {
        settle(scenario, &|it| it.simulate_plainly(&mut |_| Ok(()))).unwrap().summary
    }

    #[test]
    fn a_run_ends_soon_after_its_last_sandbox_is_ready_unless_a_goal_is_still_open() {
        let text = "nodes.n = { cores = 2, memory = '1GB' }\nbackends.vm.stop.wait = '10s'
            workloads.w = { count = 2, arrivals.every = '32s', lifetime = '90s', steps = 800, think = '0.1s' }";
        let layers = crate::presets::layers_from_text(&format!("{text}\n{GOALS}")).unwrap();
        for (key, seconds) in [
            ("seed=1", 32.0),
            // The second waits until the first has stopped.
            ("nodes.n.cores=1", 100.0),
            // The second is killed as it comes, and then takes 10 s to stop.
            ("workloads.w.resident=600MB", 42.0),
            ("workloads.w.growth=1MB", 132.0),
            ("goals.makespan_s=<= 1h", 132.0),
        ] {
            // With ten steps a second, a stretch of events passes within two.
            let length = settled(&layers.clone().set(key).unwrap().resolve().unwrap()).length_s;
            assert!((seconds..seconds + 2.0).contains(&length), "{key}: {length}");
        }
    }

    #[test]
    fn the_verdicts_are_those_of_the_whole_run() {
        let mut shortened = 0;
        for seed in 0..1500 {
            // Nearly every scenario has one of these keys, and would then not be cut short.
            let mut draft = crate::fuzz::scenario(seed);
            draft
                .lines
                .retain(|it| seed % 4 == 0 || !["page_cache", "exec_timeout"].contains(&it.key));
            let layers = crate::presets::layers_from_text(&draft.to_string());
            let layers = layers.and_then(|it| it.with_text(&format!("{LASTING}\n{GOALS}")));
            let Some(scenario) = layers.and_then(|it| it.resolve()).ok().filter(applies) else {
                continue;
            };
            let Ok(whole) = scenario.simulate() else { continue };
            let run = settled(&scenario);
            assert_eq!(run.goals, whole.goals, "seed {seed}");
            shortened += u64::from(run.length_s < whole.length_s);
        }
        assert!(shortened > 20, "only {shortened} runs ended early");
    }
}
