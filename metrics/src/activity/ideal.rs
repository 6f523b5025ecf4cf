//! Runs a scenario's jobs again on ideal sandboxes, which start at once, never fail and run each
//! command alone. The trainers, the fleets and all that the rollouts ask for stay as they were.

use sandtable_model::distribution::Distribution;
use sandtable_model::facts::{Fact, Observer};
use sandtable_model::node_group::NodeGroup;
use sandtable_model::placement::{BUILT_IN, Tuning};
use sandtable_model::scenario::options::{Fork, WorkloadOptions};
use sandtable_model::scenario::{Arrivals, Backend, Scenario, Scheduler, WhenFull, Workload};
use sandtable_model::units::{Span, Time};
use sandtable_sim::Simulation;
use sandtable_workload::Workloads;

use super::waits::IdealWaits;
use super::{rollouts_of, workload_of};

/// The run looks up after so many events, to see whether it has gone far enough or is to stop.
const EVENTS_BETWEEN_LOOKS: u64 = 1 << 10;

/// Has an entry for each workload, which is `None` unless its job's waits are wanted.
pub(super) type Jobs = Vec<Option<IdealWaits>>;

/// The jobs, and for each workload the position of its job among them.
struct Watch(Jobs, Vec<usize>);

impl Observer for Watch {
    #[inline(never)]
    fn observe(&mut self, now: Time, fact: Fact<'_>) {
        match (fact, workload_of(fact)) {
            (Fact::Halted, _) => self.0.iter_mut().flatten().for_each(|it| it.observe(now, fact)),
            (_, Some(workload)) => {
                self.0[self.1[workload.index()]].iter_mut().for_each(|it| it.observe(now, fact))
            }
            _ => {}
        }
    }
}

/// Shows the ideal run to `jobs`, for a run that was over at `end`. Returns `None` if some command
/// has no stated cost or the run meets a limit, and the error of a `look` that stops it.
pub(super) fn run<E>(
    scenario: &Scenario,
    end: Time,
    jobs: Jobs,
    look: &mut dyn FnMut() -> Result<(), E>,
) -> Result<Option<Jobs>, E> {
    let ideal = ideal_scenario(scenario, end, &jobs);
    if !ideal.workloads.iter().all(is_costed) {
        return Ok(None);
    }
    let Ok(mut simulation) =
        Simulation::new(&ideal, Workloads::new(&ideal), Watch(jobs, rollouts_of(scenario)))
    else {
        return Ok(None);
    };
    loop {
        look()?;
        let Ok(is_over) = simulation.advance(EVENTS_BETWEEN_LOOKS) else { return Ok(None) };
        let has_enough = simulation.observer().0.iter().flatten().all(IdealWaits::is_complete);
        if is_over || has_enough {
            let has_ended = is_over || simulation.end().is_ok();
            return Ok(has_ended.then(|| simulation.into_observer().0));
        }
    }
}

fn ideal_scenario(scenario: &Scenario, end: Time, jobs: &Jobs) -> Scenario {
    // A workload and its verifier play a part together.
    let (rollouts_of, mut plays) = (rollouts_of(scenario), vec![false; jobs.len()]);
    for (workload, &at) in scenario.workloads.iter().zip(&rollouts_of) {
        plays[at] |= jobs[at].is_some() || workload.options.inference.is_some();
    }
    let workloads = scenario.workloads.iter().zip(rollouts_of);
    let workloads = workloads.map(|(workload, at)| ideal_workload(workload, plays[at]));
    let backends = scenario.backends.iter().map(|_| Backend::default());
    Scenario {
        // Ideal sandboxes are slower only than fast nodes, or than rollouts that failed early.
        duration: Some(Span(end.0.saturating_mul(4)).max(Span::SECOND).min(Span::LIMIT)),
        nodes: vec![NodeGroup::named("ideal")],
        scheduler: Scheduler {
            policy: BUILT_IN[0].tuned(Tuning { k: 1, affinity: 0.0 }),
            replicas: 1,
            probe_interval: None,
            pull_interval: None,
            when_full: WhenFull::Queue,
            queue_timeout: None,
            placement_timeout: None,
            decision: None,
            ..scenario.scheduler.clone()
        },
        backends: backends.collect(),
        workloads: workloads.collect(),
        pools: Vec::new(),
        projects: Vec::new(),
        cloud: None,
        incidents: Vec::new(),
        ..scenario.clone()
    }
}

/// A workload that plays no part keeps its position, and asks for nothing.
fn ideal_workload(workload: &Workload, plays_a_part: bool) -> Workload {
    let mut ideal = Workload { resources: Default::default(), ..workload.clone() };
    if workload.repeats_instant_steps() {
        // With no cost of a backend such steps would never end, so a sandbox just stays.
        ideal.steps = Some(Distribution::Fixed(0));
    }
    let options = std::mem::take(&mut ideal.options);
    if plays_a_part {
        ideal.options = WorkloadOptions {
            fork: options.fork.map(|fork| Fork { copies: false, is_apart: false, ..fork }),
            retry: None,
            restore: false,
            pause_idle: None,
            project: None,
            pool: None,
            cloud: 0.0,
            ..options
        };
    } else {
        (ideal.count, ideal.arrivals) = (Some(0), Arrivals::Every(Default::default()));
        (ideal.drawn_from, ideal.commands.texts) = (None, Vec::new());
    }
    ideal
}

fn is_costed(workload: &Workload) -> bool {
    match workload.recording() {
        Some(trace) if trace.has_operations => trace.outline.untold.is_none(),
        _ => workload.commands.are_costed || workload.commands.texts.is_empty(),
    }
}
