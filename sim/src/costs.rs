//! What the simulated hardware charges for an action.

use sandtable_model::distribution::Distribution;
use sandtable_model::edge::{Action, Task};
use sandtable_model::random::Stream;
use sandtable_model::scenario::{Backend, Cost, Scenario, WorkloadId};
use sandtable_model::units::{Span, Time};

/// An action is paid in this order: the backend's cost, and then a command's own work.
pub(crate) const STAGES: [Stage; 7] = {
    use Stage::*;
    [Turn(Server::Launcher), Dispatch, Cpu, Turn(Server::Lock), Wait, Cpu, Wait]
};
/// The stage of a cost's CPU work, which runs on one thread, and that of a command's.
pub(crate) const COST_CPU: usize = 2;
pub(crate) const COMMAND_CPU: usize = 5;
pub(crate) const COST_WAIT: usize = 4;
pub(crate) const COMMAND_WAIT: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// The wait for others' time slices to end. A core that falls idle cuts it short.
    Dispatch,
    Cpu,
    Turn(Server),
    Wait,
}

/// What a node has one of, and gives to one action at a time, first come, first served.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Server {
    Launcher,
    Lock,
}

/// What one action is to pay.
#[derive(Clone, Copy, Default)]
pub(crate) struct Stages {
    pub lengths: [Span; STAGES.len()],
    /// A bit for each that has any length.
    pub pending: u8,
}

impl Stages {
    #[inline(always)]
    pub fn add(&mut self, position: usize, length: Span) {
        self.lengths[position] += length;
        self.pending |= u8::from(length != Span::ZERO) << position;
    }

    fn of(lengths: impl IntoIterator<Item = Span>) -> Self {
        let mut stages = Self::default();
        lengths.into_iter().enumerate().for_each(|(position, length)| stages.add(position, length));
        stages
    }
}

/// For each workload and each pool's members.
pub(crate) struct Costs(Vec<Prices>);

struct Prices {
    backend: Backend,
    stream: Stream,
    /// The cost of every command, if none of its parts is drawn.
    fixed_exec: Option<Stages>,
    /// Those of its pool, if it has one.
    lease: Cost,
    reset: Cost,
    free: Cost,
}

impl Costs {
    pub fn new(scenario: &Scenario) -> Self {
        let workloads =
            (0..).map(WorkloadId).zip(scenario.all_workloads()).map(|(id, workload)| {
                let pool = scenario
                    .pool_of(id)
                    .or(workload.conduct.pool)
                    .map(|pool| &scenario.pools[pool]);
                let backend = scenario.backends[workload.backend.index()].clone();
                let Cost { launch, dispatch, cpu, lock, wait } = &backend.exec;
                let parts = [launch, dispatch, cpu, lock, wait];
                let is_fixed = parts.iter().all(|part| matches!(part, Distribution::Fixed(_)));
                Prices {
                    fixed_exec: is_fixed.then(|| Stages::of(parts.map(Distribution::largest))),
                    backend,
                    stream: Stream::named(scenario.seed, &["costs", &workload.name]),
                    lease: pool.map(|pool| pool.lease.clone()).unwrap_or_default(),
                    reset: pool.map(|pool| pool.reset.clone()).unwrap_or_default(),
                    free: Cost::default(),
                }
            });
        Self(workloads.collect())
    }

    /// It depends on the sandbox and the operation alone, so
    /// two policies meet the same costs.
    #[inline(always)]
    pub fn draw(&self, action: Action, now: Time) -> Stages {
        let prices = &self.0[action.workload.index()];
        match (action.task, &prices.fixed_exec) {
            (Task::Exec { command, .. }, Some(cost)) => {
                let mut stages = *cost;
                stages.lengths[COMMAND_CPU..].fill(Span::ZERO);
                stages.add(COMMAND_CPU, command.cpu);
                stages.add(COMMAND_WAIT, command.wait);
                stages
            }
            _ => prices.draw(action, now),
        }
    }
}

impl Prices {
    #[inline(never)]
    fn draw(&self, action: Action, now: Time) -> Stages {
        let Self { backend, stream, .. } = self;
        let (cost, operation, cpu, wait) = match action.task {
            Task::Create { .. } => (&backend.create, 0, Span::ZERO, Span::ZERO),
            Task::Exec { step, command } => (&backend.exec, 64 + step, command.cpu, command.wait),
            Task::Stop => (&backend.stop, 1, Span::ZERO, Span::ZERO),
            task => {
                let (cost, operation) = self.of_rarer(task, now);
                (cost, operation, Span::ZERO, Span::ZERO)
            }
        };
        let part =
            |part: u64| move || stream.child(action.index).child(operation.wrapping_mul(16) + part);
        Stages::of([
            cost.launch.draw(part(3)),
            cost.dispatch.draw(part(4)),
            cost.cpu.draw(part(0)),
            cost.lock.draw(part(1)),
            cost.wait.draw(part(2)),
            cpu,
            wait,
        ])
    }

    /// What a sandbox may do many times is told apart by when it does.
    fn of_rarer(&self, task: Task, now: Time) -> (&Cost, u64) {
        let (backend, again) =
            (&self.backend, |kind: u64| self.stream.child(now.0).child(kind).bits());
        match task {
            Task::Restore { fork, .. } => {
                let child = fork.and(backend.child.as_ref());
                (child.or(backend.restore.as_ref()).unwrap_or(&backend.create), 0)
            }
            Task::Lease { .. } => (&self.lease, 0),
            Task::Snapshot => (&backend.fork, 2),
            Task::Pause { .. } => (&backend.pause, again(0)),
            Task::Resume => (&backend.resume, again(1)),
            Task::Reset => (&self.reset, again(2)),
            _ => (&self.free, 0),
        }
    }
}
