//! Runs a scenario in the simulated world.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use sandtable_engine::Watcher;
use sandtable_model::facts::Observer;
use sandtable_model::limits::Limit;
use sandtable_model::scenario::Arrivals;
use sandtable_real::coordinator::Progress;
use sandtable_sim::invariants::Checker;

use crate::error::{Error, ErrorKind};
use crate::results::{Recorder, Results, Summary};
use crate::run_size::SizeGuard;
use crate::scenario::{Scenario, commands};

/// A run looks up from its events about this often, to show progress and to notice Ctrl-C. How many
/// events lie between two looks changes no result.
const TIME_BETWEEN_LOOKS: Duration = Duration::from_millis(20);
const FEWEST_EVENTS: u64 = 4;
const MOST_EVENTS: u64 = 1 << 15;

type Look<'a> = &'a mut dyn FnMut(Progress) -> Result<(), Error>;

/// The ways to run a scenario in the simulator.
pub trait Simulate {
    fn simulate(&self) -> Result<Summary, Error>;

    /// Checks every invariant at every event.
    fn simulate_checked(&self) -> Result<Summary, Error>;

    /// Calls `look` now and then, which may stop the run.
    fn simulate_plainly(&self, look: Look<'_>) -> Result<Results, Error>;

    /// Does the same with one more observer, and gives that back.
    fn simulate_watched<O: Observer>(
        &self,
        observer: O,
        look: impl FnMut(Progress, &O) -> Result<(), Error>,
    ) -> Result<(Results, O), Error>;
}

impl Simulate for Scenario {
    fn simulate(&self) -> Result<Summary, Error> {
        Ok(self.simulate_plainly(&mut |_| Ok(()))?.summary)
    }

    fn simulate_checked(&self) -> Result<Summary, Error> {
        let (results, checker) = self.simulate_watched(Checker::new(&self.model), |_, _| Ok(()))?;
        verdict(self, checker).map(|()| results.summary)
    }

    fn simulate_plainly(&self, look: Look<'_>) -> Result<Results, Error> {
        run(self, None, look)
    }

    fn simulate_watched<O: Observer>(
        &self,
        observer: O,
        mut look: impl FnMut(Progress, &O) -> Result<(), Error>,
    ) -> Result<(Results, O), Error> {
        let observer = RefCell::new(observer);
        let watcher = Some(Watcher(&observer));
        let results = run(self, watcher, &mut |progress| look(progress, &observer.borrow()))?;
        Ok((results, observer.into_inner()))
    }
}

fn run(
    scenario: &Scenario,
    watcher: Option<Watcher<'_>>,
    look: Look<'_>,
) -> Result<Results, Error> {
    commands::require_costs(scenario)?;
    let mut guard = SizeGuard::new(&scenario.model)?;
    let (mut events, mut began, mut verdict) = (0, Instant::now(), Ok(()));
    let mut pace = |now, counts, recorder: &Recorder| {
        let is_slow = began.elapsed() > TIME_BETWEEN_LOOKS;
        events = if is_slow { events / 2 } else { events * 2 }.clamp(FEWEST_EVENTS, MOST_EVENTS);
        let (requested, ended) = recorder.progress();
        verdict = guard.check(counts, now).and_then(|()| look(Progress { now, requested, ended }));
        began = Instant::now();
        verdict.is_ok().then_some(events)
    };
    let Scenario { model, warmup, only_starts, .. } = scenario;
    let ran = sandtable_engine::run(model, *warmup, *only_starts, watcher, &mut pace);
    let (now, mut recorder) = verdict.and(ran.map_err(refusal))?;
    let (requested, ended) = recorder.progress();
    recorder
        .compare_with_ideal(&scenario.model, &mut || look(Progress { now, requested, ended }))?;
    Ok(recorder.finish(&scenario.model, &scenario.goals, &scenario.prices, "sim"))
}

/// Estimates how much of a run is done, by its clock or by its sandboxes.
pub fn share_done(scenario: &Scenario) -> impl Fn(Progress) -> f64 + Send + Sync + use<> {
    let mut counts = scenario.model.workloads.iter().map(|workload| match &workload.arrivals {
        Arrivals::Trace(recording) => Some(recording.count()),
        _ => workload.count,
    });
    let total = counts.try_fold(0u64, |total, count| total.checked_add(count?));
    let end = scenario.model.end();
    move |Progress { now, requested, ended }| {
        let of_work = total.map_or(0.0, |total| (requested + ended) as f64 / (2.0 * total as f64));
        of_work.max(now.0 as f64 / end.0 as f64)
    }
}

pub fn verdict(scenario: &Scenario, checker: Checker<'_>) -> Result<(), Error> {
    checker.finish().map_err(|violation| {
        let seed = scenario.model.seed;
        Error::new(ErrorKind::Internal, format!("an invariant broke {violation}")).help(format!(
            "this is a bug in Sandtable; the same scenario with `--seed {seed} --verify` repeats it"
        ))
    })
}

pub(crate) fn refusal(limit: Limit) -> Error {
    Error::input(limit.to_string()).help(match limit {
        Limit::Sandboxes => "add nodes, slow the arrivals, or set `scheduler.queue_timeout`",
        Limit::PoolCannotBoot { .. } => {
            "let the cause end, as with a `for` on its event, or set a `duration`"
        }
        Limit::Time => "set a `duration`",
        Limit::Frozen(_) => {
            "give the workload a small `count`, a `retry` above 0, or something that takes time"
        }
    })
}

#[cfg(test)]
mod tests {
    use sandtable_model::facts::{Fact, NodeGauge};
    use sandtable_model::lifecycle::State;
    use sandtable_model::units::Time;

    use super::*;

    type Pick = fn(&Fact<'_>) -> bool;

    /// Hides from the checker the first fact that `hidden` picks, as a bug might.
    struct Forgetful<'a> {
        checker: Checker<'a>,
        hidden: Option<Pick>,
    }

    impl Observer for Forgetful<'_> {
        fn observe(&mut self, now: Time, fact: Fact<'_>) {
            if self.hidden.take_if(|hidden| hidden(&fact)).is_none() {
                self.checker.observe(now, fact);
            }
        }

        fn audits(&self) -> bool {
            true
        }
    }

    #[test]
    fn the_checker_notices_each_kind_of_fault() {
        let text = "nodes.n.cores = 1\nworkloads.w = { count = 1, exec.cpu = '1s' }";
        let scenario = crate::presets::layers_from_text(text).unwrap().resolve().unwrap();
        let faults: [(Pick, &str); 5] = [
            (|fact| matches!(fact, Fact::Moved { to: State::Stopping, .. }), "and was Some(Ready)"),
            (|fact| matches!(fact, Fact::Moved { to: State::Ended, .. }), "its sandboxes reserve"),
            (
                |fact| matches!(fact, Fact::Held { after, .. } if after.sandboxes == 0),
                "its sandboxes reserve",
            ),
            (|fact| matches!(fact, Fact::Worked(work, _) if work.0 > 0), "of CPU work"),
            (|fact| matches!(fact, Fact::Cpu { busy: -1, .. }), "threads still run"),
        ];
        for (hidden, message) in faults {
            let forgetful =
                Forgetful { checker: Checker::new(&scenario.model), hidden: Some(hidden) };
            let (_, forgetful) = scenario.simulate_watched(forgetful, |_, _| Ok(())).unwrap();
            let error = verdict(&scenario, forgetful.checker).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
        let loaded = "nodes.n = { cores = 2, memory = '1GB', cache = '1GB', disk = '1GB/s' }
            layers.a.size = '1GB'
            workloads.w = { count = 1, image = 'a', resident = '1GB', exec.cpu = '1s' }";
        let loaded = crate::presets::layers_from_text(loaded).unwrap();
        let checked = loaded.clone().resolve().unwrap();
        let faults: [(&str, Option<Pick>, &str); 6] = [
            ("nodes.n.disk=2GB/s", None, "the links of node 0 carry"),
            (
                "seed=1",
                Some(|fact| matches!(fact, Fact::Flow { change: ..0.0, .. })),
                "links carried",
            ),
            (
                "seed=1",
                Some(|fact| matches!(fact, Fact::Gauge { by: ..0, gauge: NodeGauge::InUse, .. })),
                "still holds",
            ),
            (
                "seed=1",
                Some(|fact| matches!(fact, Fact::Gauge { gauge: NodeGauge::Cached, .. })),
                "not evicted",
            ),
            ("layers.a.size=2GB", None, "has no need of"),
            ("nodes.n={ cores = 2 }", None, "the links carried"),
        ];
        for (key, hidden, message) in faults {
            let forgetful = Forgetful { checker: Checker::new(&checked.model), hidden };
            let run = loaded.clone().set(key).unwrap().resolve().unwrap();
            let (_, forgetful) = run.simulate_watched(forgetful, |_, _| Ok(())).unwrap();
            let error = verdict(&checked, forgetful.checker).unwrap_err().to_string();
            assert!(error.contains(message), "{key}: {error}");
        }
        let more = loaded.set("nodes.n.memory=2GB").unwrap().set("workloads.w.count=2").unwrap();
        let (_, checker) = more
            .resolve()
            .unwrap()
            .simulate_watched(Checker::new(&checked.model), |_, _| Ok(()))
            .unwrap();
        assert!(verdict(&checked, checker).unwrap_err().to_string().contains("more than it has"));
        // Room for one, so a second beside it is over the limit.
        let roomy = crate::presets::layers_from_text(text).unwrap().set("nodes.n.cores=2").unwrap();
        let roomy = roomy.set("workloads.w.count=2").unwrap().resolve().unwrap();
        let (_, checker) =
            roomy.simulate_watched(Checker::new(&scenario.model), |_, _| Ok(())).unwrap();
        assert!(verdict(&scenario, checker).unwrap_err().to_string().contains("past a limit"));
    }

    #[test]
    fn the_checker_notices_faults_of_jobs_and_fleets() {
        let text = "nodes.n.cores = 8\ninference.f = { slots = 2, rate = '1/s' }
            workloads.w = { inference = 'f', tokens = 5 }
            jobs.j = { batch = 2, steps = 3, ahead = 2, train = '1s' }";
        let layers = crate::presets::layers_from_text(text).unwrap();
        let run = layers.clone().resolve().unwrap();
        for (key, message) in [
            ("jobs.j.ahead=1", "too far ahead"),
            ("jobs.j.max_staleness=1", "limit on staleness"),
            ("inference.f.slots=1", "no slot"),
            ("inference.f.slots=3", "beside a free slot"),
            ("inference.f.replicas=2", "emptier replica"),
            ("inference.f.full_rate=0.5/s", "which generated"),
        ] {
            let other = layers.clone().set(key).unwrap().resolve().unwrap();
            let (_, checker) =
                run.simulate_watched(Checker::new(&other.model), |_, _| Ok(())).unwrap();
            let error = verdict(&other, checker).unwrap_err().to_string();
            assert!(error.contains(message), "{key}: {error}");
        }
    }

    /// Each run is held against a scenario that allows less than it did.
    #[test]
    fn the_checker_notices_faults_of_supply_and_events() {
        let text = "nodes.n.cores = 4\nprojects.p = {}\npools.q.size = 2
            workloads.v = { count = 1, pool = 'q', lifetime = '9s' }
            workloads.w = { count = 2, project = 'p', lifetime = '9s', fork = { after = 0, children = 2 } }
            events.e = { pause = 'v', at = '1s', for = '1s' }";
        let layers = crate::presets::layers_from_text(text).unwrap();
        let run = layers.clone().resolve().unwrap();
        for (key, message) in [
            ("projects.p.max_sandboxes=1", "over its quota"),
            ("projects.p.rate=1/s", "over its rate"),
            ("pools.q.size=1", "has 2 members"),
            ("workloads.w.fork.children=1", "child of no fork"),
            ("events.e.pause=w", "though it is paused"),
        ] {
            let strict = layers.clone().set(key).unwrap().resolve().unwrap();
            let (_, checker) =
                run.simulate_watched(Checker::new(&strict.model), |_, _| Ok(())).unwrap();
            let error = verdict(&strict, checker).unwrap_err().to_string();
            assert!(error.contains(message), "{key}: {error}");
        }
    }

    #[test]
    fn the_checker_notices_a_cluster_that_beats_its_limits() {
        let text = "nodes.n = { cores = 9, memory = '1GB', disk = '1GB/s', swap = '9GB' }
            nodes.late = { cores = 1, joins = '2s' }\nnodes.scaled.cores = 1
            autoscale = { nodes = 'scaled', start_up = '1s', interval = '1s' }
            scheduler.rate = '100/s'\npools.p = { size = 1, uses = 1, refill_delay = '1s' }
            workloads.v = { count = 3, pool = 'p' }
            workloads.w = { count = 12, resident = '500MB', exec.cpu = '5s', cpu_limit = 0.5 }";
        let layers = crate::presets::layers_from_text(text).unwrap();
        let run = layers.clone().resolve().unwrap();
        assert!(run.simulate_checked().is_ok());
        for (key, message) in [
            ("scheduler.rate=99/s", "decides too fast"),
            ("pools.p.refill_delay=2s", "refills too soon"),
            ("nodes.late.joins=3s", "from Unrented to Up"),
            ("autoscale.start_up=2s", "from Starting to Up"),
            ("workloads.w.cpu_limit=0.1", "beat its CPU limit"),
            ("nodes.n.swap=1GB", "holds more than it has"),
        ] {
            let strict = layers.clone().set(key).unwrap().resolve().unwrap();
            let (_, checker) =
                run.simulate_watched(Checker::new(&strict.model), |_, _| Ok(())).unwrap();
            let error = verdict(&strict, checker).unwrap_err().to_string();
            assert!(error.contains(message), "{key}: {error}");
        }
    }
}
