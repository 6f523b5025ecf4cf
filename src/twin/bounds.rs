//! A scenario's kinds of sandbox, and how many may be alive at once, however slow a host turns out to be.

use sandtable_model::ids::WorkloadId;
use sandtable_model::scenario::options::Job;
use sandtable_model::scenario::{Arrivals, Scenario, WhenFull};
use sandtable_model::usage::Usage;
use sandtable_workload::open_arrivals;

use crate::extremes::Extremes;

/// Returns the ids of the workloads, and then of each pool's members.
pub fn kinds(scenario: &Scenario) -> impl Iterator<Item = WorkloadId> + Clone + use<> {
    (0..scenario.all_workloads().count() as u32).map(WorkloadId)
}

/// Returns the path of the scenario's table that describes a workload or a pool.
pub fn table(scenario: &Scenario, id: WorkloadId) -> [&str; 2] {
    match scenario.pool_of(id) {
        Some(pool) => ["pools", &scenario.pools[pool].name],
        None => ["workloads", &scenario.workload(id).name],
    }
}

/// Bounds how many sandboxes of these kinds are alive, by what is asked for and by admission.
pub fn max_alive(scenario: &Scenario, kinds: impl Iterator<Item = WorkloadId> + Clone) -> u64 {
    let each = kinds.clone().map(|id| Extremes::of(scenario.workload(id)).least);
    let least = each.fold(Usage::UNLIMITED, |least, each| least.zip(each, u64::min));
    let admitted = scenario.each_node().map(|group| {
        let Usage { cpu, memory, sandboxes } =
            group.capacity.zip(least, |most, each| most.checked_div(each).unwrap_or(u64::MAX));
        cpu.0.min(memory.0).min(sandboxes)
    });
    let asked = kinds.map(|id| asked(scenario, id)).fold(0, u64::saturating_add);
    // A node that does not recheck takes whatever a stale view sends to it.
    if scenario.scheduler.rechecks {
        asked.min(admitted.fold(0, u64::saturating_add))
    } else {
        asked
    }
}

/// Bounds how many of a workload's forks have children that are not ready yet. Those may wait in
/// the queue long after their parent has ended, so admission does not bound them.
pub fn max_open_forks(scenario: &Scenario, id: WorkloadId) -> u64 {
    /// No disk holds so many snapshots, so counting further tells nothing.
    const MANY: usize = 1 << 22;
    let workload = scenario.workload(id);
    let count = workload.count.unwrap_or(u64::MAX);
    let parents = match (&workload.arrivals, &workload.options.job) {
        _ if workload.options.fork.is_none() => 0,
        (Arrivals::Trace(trace), _) => trace.count(),
        // What a trainer or a client asks for next queues behind the children that it left.
        (_, Some(job)) => count.min(rollouts(job, false, 2)),
        (Arrivals::Closed { clients, .. }, None) => count.min(*clients),
        _ if scenario.duration.is_none() => count,
        _ => open_arrivals(scenario).filter(|(own, _)| *own == id).take(MANY).count() as u64,
    };
    match scenario.scheduler.when_full {
        WhenFull::Queue => parents,
        WhenFull::Reject => parents.min(max_alive(scenario, [id].into_iter())),
    }
}

fn asked(scenario: &Scenario, id: WorkloadId) -> u64 {
    let workload = scenario.workload(id);
    let (options, count) = (&workload.options, workload.count.unwrap_or(u64::MAX));
    // Children, and attempts that were given up, outlive what their client waits for.
    let attempts = options.retry.as_ref().filter(|it| it.timeout.is_some()).map(|it| it.attempts);
    let family = options.fork.map(|fork| fork.children + 1);
    let leaves_some = attempts.or(family).is_some();
    let requests = match (&workload.arrivals, &options.job) {
        _ if options.pool.is_some() => 0,
        // A pool bounds its own rollouts, but not the verifiers that they leave behind.
        _ if options.verifies.is_some() => (options.verifies)
            .filter(|it| scenario.workload(*it).options.pool.is_none() && !leaves_some)
            .map_or(u64::MAX, |rollouts| asked(scenario, rollouts)),
        (Arrivals::Trace(trace), Some(_)) => trace.count(),
        (_, Some(job)) => count.min(rollouts(job, leaves_some, u64::MAX)),
        (Arrivals::Trace(trace), None) => {
            trace.sandboxes().take_while(|it| workload.start + it.arrival < scenario.end()).count()
                as u64
        }
        (Arrivals::Closed { clients, .. }, None) if !leaves_some => count.min(*clients),
        _ => count,
    };
    let members = scenario.pool_of(id).map(|pool| scenario.pools[pool].size);
    members.unwrap_or([attempts, family].into_iter().flatten().fold(requests, u64::saturating_mul))
}

fn rollouts(job: &Job, leaves_some: bool, most_batches: u64) -> u64 {
    let steps = job.steps.as_ref().map_or(u64::MAX, |steps| steps.largest());
    let pacing = job.pacing.clone().unwrap_or_default();
    let ahead = pacing.ahead.ceil() as u64;
    // Groups that are dropped as stale are asked for again, so each step may start a full set.
    let batches = match (pacing.max_staleness, job.wait_for < 1.0 || leaves_some) {
        (Some(_), _) => steps.min(most_batches).saturating_mul(ahead + 1),
        (None, true) => steps.min(most_batches.saturating_add(ahead)),
        (None, false) => steps.min(ahead + 1),
    };
    [job.count.unwrap_or(u64::MAX), batches]
        .into_iter()
        .fold(job.batch.largest(), u64::saturating_mul)
}
