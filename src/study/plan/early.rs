//! Ends a run once its goals can no longer change.
//!
//! Goals on how sandboxes start are settled when the last is ready, provided that none can fail
//! later. A run that ends then has the very verdicts of the whole run, and its peaks of reservations.

use sandtable_model::resources::PageCache;
use sandtable_model::scenario::{Arrivals, Workload};
use sandtable_model::units::Span;
use sandtable_workload::open_arrivals;

use crate::error::Error;
use crate::results::{Goal, Results};
use crate::scenario::Scenario;
use crate::study::runner::Simulate;

/// The last sandboxes get this share of the time that the arrivals took, and a second, to be ready.
const GRACE: u64 = 32;
/// Past this many arrivals, nobody looks for the last.
const MOST_ARRIVALS: usize = 50_000_000;

/// Runs a scenario for as long as its goals need. Only those figures are sure to be the whole run's.
pub fn settle(scenario: &Scenario, simulate: Simulate<'_>) -> Result<Results, Error> {
    if let Some(duration) = enough(scenario) {
        let mut short = scenario.clone();
        short.model.duration = Some(duration);
        let run = simulate(&short)?;
        if run.cut_off == [0; 3] && !run.has_stopped_a_loss {
            return Ok(run);
        }
    }
    simulate(scenario)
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

/// Returns a duration by which all sandboxes are probably ready, if that saves a tenth of the run.
fn enough(scenario: &Scenario) -> Option<Span> {
    let arrivals = applies(scenario).then(|| open_arrivals(&scenario.model))?;
    let (count, (_, last)) = arrivals.take(MOST_ARRIVALS + 1).enumerate().last()?;
    let duration = Span(last.0) + Span(last.0 / GRACE) + Span::SECOND;
    let is_shorter = duration.0 < scenario.model.end().0 / 10 * 9 && duration < Span::LIMIT;
    (count < MOST_ARRIVALS && is_shorter && duration > scenario.warmup).then_some(duration)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::simulate::Simulate as _;

    const GOALS: &str =
        "[goals]\ntime_to_ready_s.mean = '<= 1s'\nsandboxes.rejected_share = '<= 10%'";

    /// Lets a random scenario go on after its arrivals.
    const LASTING: &str = "workloads.last = { count = 1, lifetime = '1m', cpu = 0, backend = 'a' }";

    /// Returns the settled run, and the simulated seconds that it took in all.
    fn settled(scenario: &Scenario) -> (Results, f64) {
        let seconds = Cell::new(0.0);
        let simulate = |scenario: &Scenario| {
            let run = scenario.simulate_plainly(&mut |_| Ok(()));
            run.inspect(|run| seconds.update(|sum| sum + run.summary.length_s))
        };
        (settle(scenario, &simulate).unwrap(), seconds.get())
    }

    #[test]
    fn a_run_ends_soon_after_its_last_arrival_unless_something_is_still_open() {
        let text = "nodes.n = { cores = 2, memory = '1GB' }\nbackends.vm.stop.wait = '10s'
            workloads.w = { count = 2, arrivals.every = '32s', lifetime = '90s' }";
        let layers = crate::presets::layers_from_text(&format!("{text}\n{GOALS}")).unwrap();
        for (key, seconds) in [
            ("seed=1", 34.0),
            // The second is still queued at 34 s, so the whole run of 200 s follows.
            ("nodes.n.cores=1", 34.0 + 200.0),
            // The second is killed as it comes, and is still stopping at 34 s.
            ("workloads.w.resident=600MB", 34.0 + 100.0),
            ("workloads.w.growth=1MB", 132.0),
            ("goals.makespan_s=<= 1h", 132.0),
        ] {
            let scenario = layers.clone().set(key).unwrap().resolve().unwrap();
            assert_eq!(settled(&scenario).1, seconds, "{key}");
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
            let (run, seconds) = settled(&scenario);
            assert_eq!(run.summary.goals, whole.goals, "seed {seed}");
            shortened += u64::from(seconds < whole.length_s);
        }
        assert!(shortened > 20, "only {shortened} runs ended early");
    }
}
