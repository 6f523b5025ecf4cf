//! What the simulated hardware charges for an action.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use sandtable_model::action::{Action, OpId, Task};
use sandtable_model::distribution::Distribution;
use sandtable_model::ids::{NodeId, WorkloadId};
use sandtable_model::random::Stream;
use sandtable_model::scenario::{Backend, Cost, Drift, Scenario};
use sandtable_model::units::{Span, Time};

/// The stages of an action in order: those of the backend's cost, and then a command's own.
pub(crate) const STAGES: [Stage; 7] = {
    use Stage::*;
    [Launcher, Dispatch, Cpu, Lock, Wait, Cpu, Wait]
};
/// Positions in [`STAGES`]. The backend's CPU work runs on one thread, and a command's on its own.
pub(crate) const COST_LAUNCH: usize = 0;
pub(crate) const COST_DISPATCH: usize = 1;
pub(crate) const COST_CPU: usize = 2;
pub(crate) const COMMAND_CPU: usize = 5;
pub(crate) const COST_WAIT: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// A node has one launcher and one lock. Each serves one action at a time, first in, first out.
    Launcher,
    Lock,
    /// The wait for other threads' time slices to end. A core that falls idle cuts it short.
    Dispatch,
    Cpu,
    Wait,
}

impl Stage {
    #[inline(always)]
    pub fn is_exclusive(self) -> bool {
        matches!(self, Self::Launcher | Self::Lock)
    }
}

/// The length of each of the [`STAGES`].
pub(crate) type Lengths = [Span; STAGES.len()];

/// Returns a mask with one bit for each stage whose length is not zero.
#[inline(always)]
pub(crate) fn stage_mask(lengths: &[Span]) -> u8 {
    lengths.iter().rev().fold(0, |set, length| set << 1 | u8::from(*length != Span::ZERO))
}

/// Takes the backend's cost out of a command that was measured with that cost in it, so that the
/// two together take as long as was measured. CPU work comes off CPU work first, and the rest off
/// the wait. `dispatch` stays on top, since a measurement leaves out the wait for a core.
pub(crate) fn deduct_overhead(lengths: &mut Lengths) {
    let [launch, _, cost_cpu, lock, cost_wait, cpu, wait] = lengths;
    let take = |from: &mut Span, amount: Span| amount - std::mem::replace(from, *from - amount);
    let left = take(cpu, *cost_cpu);
    let left = take(wait, left + *launch + *lock + *cost_wait);
    take(cpu, left);
}

/// Whether any costs depend on how many threads wait for a node's cores.
pub(crate) fn depend_on_crowd(scenario: &Scenario) -> bool {
    scenario.backends.iter().flat_map(Backend::on_each_host).any(|it| {
        it.dispatch_at.is_some()
            || it.lag > Span::ZERO
            || it.background > 0.0
            || it.refill.is_some()
    })
}

/// The costs of each workload, and then of each pool's members.
pub(crate) struct Costs {
    workloads: Vec<WorkloadCosts>,
    drift: Stream,
}

/// A backend, with the position in its `hosts` of each node that has costs of its own.
struct Hosts {
    usual: Backend,
    own: FxHashMap<NodeId, usize>,
}

struct WorkloadCosts {
    hosts: Arc<Hosts>,
    stream: Stream,
    fixed_exec: Option<([Span; COMMAND_CPU], u8)>,
    /// The costs of a lease and of a reset in the workload's pool, or zero without a pool.
    of_pool: Arc<[Cost; 2]>,
}

impl Costs {
    pub fn new(scenario: &Scenario) -> Self {
        let hosts = |backend: &Backend| {
            let lists = backend.hosts.iter().enumerate();
            let own = lists.flat_map(|(at, (nodes, _))| nodes.iter().map(move |node| (*node, at)));
            Arc::new(Hosts { usual: backend.clone(), own: own.collect() })
        };
        let backends: Vec<_> = scenario.backends.iter().map(hosts).collect();
        let pools = scenario.pools.iter().map(|pool| [pool.lease.clone(), pool.reset.clone()]);
        let (pools, no_pool): (Vec<_>, Arc<_>) = (pools.map(Arc::new).collect(), Arc::default());
        let depends_on_crowd = depend_on_crowd(scenario);
        let workloads =
            (0..).map(WorkloadId).zip(scenario.all_workloads()).map(|(id, workload)| {
                let pool = scenario.pool_of(id).or(workload.options.pool);
                let hosts = backends[workload.backend.index()].clone();
                let backend = &hosts.usual;
                let Cost { launch, dispatch, cpu, lock, wait } = &backend.exec;
                let parts = [launch, dispatch, cpu, lock, wait];
                let is_fixed = parts.iter().all(|part| matches!(part, Distribution::Fixed(_)))
                    && backend.drift.is_none()
                    && !depends_on_crowd
                    && backend.hosts.is_empty();
                let is_whole =
                    workload.resources.cpu_limit.is_none() && workload.resources.ramp == 0.0;
                let largest = parts.map(Distribution::largest);
                WorkloadCosts {
                    fixed_exec: (is_fixed && is_whole).then_some((largest, stage_mask(&largest))),
                    hosts,
                    stream: Stream::named(scenario.seed, &["costs", &workload.name]),
                    of_pool: pool.map_or(&no_pool, |pool| &pools[pool]).clone(),
                }
            });
        Self { workloads: workloads.collect(), drift: Stream::named(scenario.seed, &["drift"]) }
    }

    /// Returns the cost of a workload's commands and its [`stage_mask`], if no part is random
    /// and they have neither a CPU limit nor a ramp.
    #[inline(always)]
    pub fn fixed_exec(&self, workload: WorkloadId) -> Option<(&[Span; COMMAND_CPU], u8)> {
        self.workloads[workload.index()].fixed_exec.as_ref().map(|(cost, stages)| (cost, *stages))
    }

    /// Returns what a workload's actions cost on a node.
    #[inline]
    pub fn backend(&self, workload: WorkloadId, node: NodeId) -> &Backend {
        let Hosts { usual, own, .. } = &*self.workloads[workload.index()].hosts;
        own.get(&node).map_or(usual, |at| &usual.hosts[*at].1)
    }

    /// Draws an action's costs. They depend on no other sandbox, so all policies meet the same.
    #[inline]
    pub fn draw(&self, backend: &Backend, op: OpId, action: Action, now: Time) -> Lengths {
        let Action { label, task } = action;
        self.workloads[label.workload.index()].draw(backend, op, label.index, task, now)
    }

    /// Makes the backend's CPU costs as high or as low as their node's are at this time.
    #[inline(never)]
    pub fn drift(&self, drift: Drift, node: NodeId, now: Time, lengths: &mut Lengths) {
        // Steps of the golden ratio spread even a few periods over the whole range.
        let steps = (now.0 / drift.every.0).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let level =
            self.drift.child(node.0.into()).bits().wrapping_add(steps) as f64 / u64::MAX as f64;
        let factor = 1.0 + drift.by * (2.0 * level - 1.0);
        for at in [COST_LAUNCH, COST_CPU] {
            lengths[at] = Span((lengths[at].0 as f64 * factor) as u64);
        }
    }
}

impl WorkloadCosts {
    #[inline]
    fn draw(&self, backend: &Backend, op: OpId, index: u64, task: Task, now: Time) -> Lengths {
        let stream = self.stream;
        let (cost, operation) = match (task, op) {
            (Task::Create { .. }, _) => (&backend.create, 0),
            (_, OpId::Exec(command)) => (&backend.exec, 64 + u64::from(command.number)),
            (Task::Stop, _) => (&backend.stop, 1),
            _ => match self.rare_cost(backend, task, now) {
                Some(found) => found,
                None => return Lengths::default(),
            },
        };
        let work = if let Task::Exec(spec) = task { spec.work } else { Default::default() };
        let part = |part: u64| move || stream.child(index).child(operation.wrapping_mul(16) + part);
        [
            cost.launch.draw(part(3)),
            cost.dispatch.draw(part(4)),
            cost.cpu.draw(part(0)),
            cost.lock.draw(part(1)),
            cost.wait.draw(part(2)),
            work.cpu,
            work.wait,
        ]
    }

    /// Returns a cost and the key for its draws. An operation that can repeat is keyed by its time.
    fn rare_cost<'a>(
        &'a self,
        backend: &'a Backend,
        task: Task,
        now: Time,
    ) -> Option<(&'a Cost, u64)> {
        let again = |kind: u64| self.stream.child(now.0).child(kind).bits();
        Some(match task {
            Task::Restore(source) => {
                let child = source.and(backend.child.as_ref());
                (child.or(backend.restore.as_ref()).unwrap_or(&backend.create), 0)
            }
            Task::Lease(_) => (&self.of_pool[0], 0),
            Task::Snapshot(_) => (&backend.fork, 2),
            Task::Pause { .. } => (&backend.pause, again(0)),
            Task::Resume => (&backend.resume, again(1)),
            Task::Reset => (&self.of_pool[1], again(2)),
            _ => return None,
        })
    }
}
