//! How much of a node each class of work gets, and how fast its threads then run.
//!
//! Threads fall on the hardware threads at random, so a thread's sibling is busy as often as any other
//! hardware thread is. Each thread of a class runs at the mean of the speeds that this gives.

use sandtable_model::facts::{Fact, NodeGauge};
use sandtable_model::ids::NodeId;
use sandtable_model::node_group::NodeGroup;
use sandtable_model::resources::CpuInterference;
use sandtable_model::units::Time;

use crate::cpu::Cpu;

/// The extra CPU state of a node that has best-effort work, or whose threads may be slowed.
pub(crate) struct Contention {
    pub best_effort: Cpu,
    cores: u64,
    interference: CpuInterference,
    idle_weight: f64,
    /// The share of their speed that the cores run at. It is `None` if no event can slow them.
    pub pace: Option<f64>,
    /// The busy threads, the best-effort ones among them and the lost speed, as last reported.
    reported: [u64; 3],
}

impl Contention {
    /// There is an `idle_weight` if any work is best-effort.
    pub fn new(group: &NodeGroup, idle_weight: Option<f64>, may_slow: bool) -> Option<Box<Self>> {
        let cores = group.cores.map_or(u64::MAX, u64::from);
        let (interference, pace) = (group.interference, may_slow.then_some(1.0));
        (idle_weight.is_some() || may_slow || interference != CpuInterference::default()).then(
            || {
                let best_effort = Cpu::new(group.cores, group.speed);
                let idle_weight = idle_weight.unwrap_or(0.0);
                Box::new(Self {
                    best_effort,
                    cores,
                    interference,
                    idle_weight,
                    pace,
                    reported: [0; 3],
                })
            },
        )
    }

    /// Divides the node between the classes, after its runnable threads changed by `runnable`.
    pub fn rebalance(
        &mut self,
        now: Time,
        node: NodeId,
        normal: &mut Cpu,
        runnable: i64,
    ) -> [Fact<'static>; 3] {
        let threads = [normal.runnable(), self.best_effort.runnable()];
        let shares = shares(self.interference, self.cores, threads[0], threads[1]);
        let (shares, pace) =
            (shares.weighted(threads, self.cores, self.idle_weight), self.pace.unwrap_or(1.0));
        if self.interference != CpuInterference::default()
            || self.pace.is_some()
            || self.idle_weight > 0.0
        {
            normal.throttle(now, self.cores, pace * shares.normal_speed);
        }
        self.best_effort.throttle(now, shares.leftover, pace * shares.best_effort_speed);
        // A hardware thread on which both classes take turns is busy only once.
        let theirs = self.best_effort.busy().min(self.cores - normal.busy());
        let twice = (self.best_effort.busy() - theirs) * 1_000_000;
        let lost = (normal.lost() + self.best_effort.lost()).saturating_sub(twice);
        let amounts = [normal.busy() + theirs, theirs, lost];
        let reported = std::mem::replace(&mut self.reported, amounts);
        let [busy, theirs, lost] =
            std::array::from_fn(|at| amounts[at] as i64 - reported[at] as i64);
        [
            Fact::Cpu { node, busy, runnable },
            Fact::Gauge { node, gauge: NodeGauge::BestEffort, by: theirs },
            Fact::Gauge { node, gauge: NodeGauge::Crowded, by: lost },
        ]
    }
}

/// What each class gets. A speed is a share of that of a thread alone on the node.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Shares {
    normal_speed: f64,
    /// The hardware threads that best-effort work may have.
    leftover: u64,
    best_effort_speed: f64,
}

impl Shares {
    /// Gives best-effort threads their weight's share of the cores, if that is more than is left.
    fn weighted(self, [normal, best_effort]: [u64; 2], cores: u64, weight: f64) -> Self {
        if weight == 0.0 || normal == 0 || best_effort == 0 {
            return self;
        }
        let (running, weights) = (normal.min(cores) as f64, weight * best_effort as f64);
        let (usable, left) = (running + self.leftover as f64, self.leftover as f64);
        let due = usable * weights / (normal as f64 + weights);
        if due <= left || best_effort <= self.leftover {
            return self;
        }
        // A core counts speeds in millionths. Rounded up, the two would get more than it has.
        let down = |speed: f64| (speed * 1e6 + 1e-6).floor() / 1e6;
        Self {
            normal_speed: down(self.normal_speed * (usable - due) / running),
            leftover: due.ceil() as u64,
            best_effort_speed: down(self.best_effort_speed * due / due.ceil()),
        }
    }
}

/// Divides `cores` hardware threads between `normal` and `best_effort` runnable threads.
fn shares(interference: CpuInterference, cores: u64, normal: u64, best_effort: u64) -> Shares {
    // The chance that one given place, other than a thread's own, holds one of the others.
    let taken = |threads: u64, places: u64| {
        threads.saturating_sub(1) as f64 / places.saturating_sub(1).max(1) as f64
    };
    let normal = normal.min(cores);
    let among_normal = taken(normal, cores);
    let kept_idle = if interference.core_scheduling {
        (normal as f64 * (1.0 - among_normal) + 0.5) as u64
    } else {
        0
    };
    let leftover = (cores - normal).saturating_sub(kept_idle);
    let best_effort = best_effort.min(leftover);
    let busy = taken(normal + best_effort, cores);
    let siblings = if interference.core_scheduling {
        [among_normal, taken(best_effort, leftover)]
    } else {
        [busy; 2]
    };
    // A collision needs a busy hardware thread to land on, and an idle one that was missed.
    let speed = |sibling: f64, rivals: f64| {
        (1.0 - busy * (1.0 - interference.busy_speed))
            * (1.0 - sibling * (1.0 - interference.sibling_speed))
            * (1.0 - 4.0 * rivals * (1.0 - rivals) * interference.collisions)
    };
    Shares {
        normal_speed: speed(siblings[0], among_normal),
        leftover,
        best_effort_speed: speed(siblings[1], busy),
    }
}
