//! Whether anything more can happen in a run, and if not, what its sandboxes wait for.

use std::collections::{BTreeMap, BTreeSet};

use super::Model;
use crate::facts::{Blocker, Fact, Health};
use crate::ids::{NodeId, PoolId, SandboxId, WorkloadId};
use crate::lifecycle::{Reason, State};
use crate::limits::Limit;
use crate::scenario::incidents::{Disruption, NodeFault, WHOLE};
use crate::usage::Usage;
use crate::world::{Context, RentalTimer, SandboxTimer, Timer, World};

impl<S: Default> Model<S> {
    /// Whether a timer could still have an effect.
    #[inline]
    pub(crate) fn awaits(&self, timer: Timer) -> bool {
        match timer {
            Timer::Sandbox(SandboxTimer::MemberIdle, id) => self.state(id) == State::Ready,
            Timer::Sandbox(SandboxTimer::CommandTimeout, id) => self.state(id) < State::Stopping,
            Timer::Sandbox(SandboxTimer::DecisionTimeout, id) => self.scheduler.awaits_replica(id),
            Timer::Sandbox(_, id) => self.state(id).is_serving(),
            Timer::Rental(_, node, term) => {
                self.autoscaler.as_ref().is_some_and(|it| it.is_current(node, term))
            }
            _ => true,
        }
    }

    /// Whether a timer could get a run going again in which no action is under way. Most events
    /// cannot, since they leave the cluster as they found it. `has_plans` is the client's outlook.
    pub(crate) fn could_unblock(&self, timer: Timer, has_plans: bool) -> bool {
        let holds_some = |node: u32| self.nodes.held(NodeId(node)).sandboxes > 0;
        let queued = || self.sandboxes.iter().filter(|id| self.state(*id) == State::Queued);
        let has_room =
            |node: NodeId| queued().any(|id| self.would_fit(id, node, self.nodes.held(node)));
        match timer {
            _ if !self.awaits(timer) => false,
            Timer::Sandbox(SandboxTimer::MemberIdle, id) => self
                .sandboxes
                .pool_of(id)
                .is_some_and(|pool| self.pools.has_surplus(pool, self.occupancy(pool))),
            Timer::Sandbox(SandboxTimer::Reclaim | SandboxTimer::DecisionTimeout, _) => true,
            Timer::Join(group) => {
                self.scaling.iter().flat_map(|it| it.nodes_of(group)).any(has_room)
            }
            Timer::Sandbox(SandboxTimer::CommandTimeout, id) => self.command_timeouts.has_any(id),
            Timer::Sandbox(_, id) => self.pauses.clock_stopped(id).is_none(),
            Timer::Rental(RentalTimer::Idle, node, _) => !holds_some(node.0),
            Timer::Refill(pool) => self.may_boot(pool),
            Timer::QueueTimeout => self.scheduler.queue().oldest().is_some(),
            Timer::IncidentBegins(id) => match &self.incidents.get(id).effect {
                Disruption::Nodes(NodeFault::Crash, targets) => {
                    self.sandboxes.has_any_alive()
                        && targets.units.iter().cloned().flatten().any(holds_some)
                }
                _ => false,
            },
            Timer::IncidentEnds(id, round) => match &self.incidents.get(id).effect {
                Disruption::Pause { workloads, .. } => {
                    let resumed: BTreeSet<_> =
                        workloads.iter().filter(|it| !self.is_preempted_for_good(**it)).collect();
                    let is_resumed = |id| {
                        self.state(id) == State::Paused
                            && resumed.contains(&self.sandboxes.label(id).workload)
                    };
                    has_plans && !resumed.is_empty() || self.sandboxes.iter().any(is_resumed)
                }
                Disruption::Nodes(fault, _) => self.incidents.hit(id, round).iter().any(|&node| {
                    // A fetch that an empty node cannot report still holds a request to the store.
                    *fault == NodeFault::CutOff
                        && (holds_some(node) || self.nodes.has_withheld(NodeId(node)))
                        || !self.is_out_for_good(node) && has_room(NodeId(node))
                        || self.scheduler.awaits_answer(NodeId(node))
                }),
                Disruption::FailCreates { .. } => self.failing_pool().is_some(),
                Disruption::Restart(_) if self.scheduler.has_undecided() => true,
                Disruption::Restart(_) => queued().any(|id| {
                    self.scheduler.replica_for(id).is_none()
                        && self.scheduler.could_now_hold(self.demand(id), self.avoided_node(id))
                }),
                _ => false,
            },
            _ => true,
        }
    }

    /// Returns the error for a pool that requests wait for and whose latest boot failed.
    pub(crate) fn failing_pool(&self) -> Option<Limit> {
        self.failing_pool_among(|_| true)
    }

    /// Returns the error for a failing pool whose further boots would all fail too.
    pub(crate) fn hopeless_pool(&self) -> Option<Limit> {
        self.failing_pool_among(|pool| !self.may_boot(pool))
    }

    /// Whether a pool's next boot may succeed, if nothing else happens before it.
    fn may_boot(&self, pool: PoolId) -> bool {
        let mut may_differ = false;
        for (incident, _) in self.incidents.in_force() {
            match (&incident.effect, &incident.length) {
                (Disruption::FailCreates { millionths: WHOLE.. }, None) => {
                    return self.pools.failure(pool).is_none();
                }
                // Each boot has a chance of its own, and the end of any event restarts the tries.
                (Disruption::FailCreates { millionths: 1.. }, _) | (_, Some(_)) => {
                    may_differ = true
                }
                _ => {}
            }
        }
        may_differ || !self.pools.keeps_failing(pool)
    }

    fn failing_pool_among(&self, counts: impl Fn(PoolId) -> bool) -> Option<Limit> {
        let queue = self.scheduler.queue();
        let mut awaited = (0..self.pools.len() as u32)
            .map(PoolId)
            .filter(|it| queue.len(queue.line_for(*it)) > 0 && counts(*it));
        awaited.find_map(|pool| {
            let cause = self.boot_failure(pool)?;
            Some(Limit::PoolCannotBoot { pool: self.pools.rules(pool).name.clone(), cause })
        })
    }

    /// Records what the sandboxes of each workload wait for. In a run that is not stuck as a whole,
    /// it records only the requests whose pool cannot boot.
    pub(super) fn record_blockers(&self, is_stuck: bool, cx: &mut Context<'_, impl World>) {
        if !is_stuck && self.failing_pool().is_none() {
            return;
        }
        let (mut counts, mut of_queued) = (BTreeMap::new(), BTreeMap::new());
        for id in self.sandboxes.select(|workload| self.has_clients(workload)) {
            let workload = self.sandboxes.label(id).workload;
            let cause = if self.state(id) == State::Queued {
                // The workload's first sandbox stands for those behind it.
                *of_queued.entry(workload).or_insert_with(|| self.blocker_of_queued(id))
            } else if self.nodes.health(self.sandboxes.node(id)) == Health::CutOff {
                Blocker::CutOff
            } else if self.pauses.clock_stopped(id).is_some() {
                Blocker::Preempted
            } else {
                Blocker::Orphaned
            };
            *counts.entry((workload, cause)).or_default() += 1;
        }
        for ((workload, cause), sandboxes) in counts {
            if is_stuck || matches!(cause, Blocker::PoolCannotBoot(..)) {
                cx.record(Fact::Stuck { workload, sandboxes, cause });
            }
        }
    }

    /// Why a pool's latest boot failed, if the pool has no member in service.
    fn boot_failure(&self, pool: PoolId) -> Option<Reason> {
        let in_service =
            self.sandboxes.members(pool, &[State::Ready, State::Lent, State::Resetting]);
        self.pools.failure(pool).filter(|_| in_service == 0)
    }

    fn blocker_of_queued(&self, id: SandboxId) -> Blocker {
        if let Some(pool) = self.template(id).pool {
            if let Some(reason) = self.boot_failure(pool) {
                return Blocker::PoolCannotBoot(pool, reason);
            } else if self.sandboxes.members(pool, &[State::Queued]) == 0 {
                return Blocker::PoolExhausted(pool);
            }
        }
        let count = |health: Health| {
            let nodes = self.nodes.ids().filter(|node| self.nodes.health(*node) == health);
            nodes.filter(|node| self.would_fit(id, *node, Usage::default())).count() as u32
        };
        let [down, drained, cut_off, full] =
            [Health::Down, Health::Drained, Health::CutOff, Health::Up].map(count);
        Blocker::Nodes { down, drained, cut_off, full }
    }

    /// Whether a sandbox would fit on a node that was in service and had `held` reserved.
    fn would_fit(&self, id: SandboxId, node: NodeId, held: Usage) -> bool {
        let (group, demand) = (self.nodes.group(node), self.demand(id));
        group.runs(demand.backend)
            && (held + demand.reserved).within(group.capacity)
            && self.avoided_node(id) != Some(node)
            && (!group.is_rented || self.may_spill(id))
    }

    fn is_preempted_for_good(&self, workload: WorkloadId) -> bool {
        self.incidents.in_force().any(|(incident, _)| incident.length.is_none() && matches!(&incident.effect, Disruption::Pause { workloads, .. } if workloads.contains(&workload)))
    }

    fn is_out_for_good(&self, node: u32) -> bool {
        self.incidents.in_force().any(|(incident, hit)| {
            matches!(incident.effect, Disruption::Nodes(..))
                && incident.length.is_none()
                && hit.binary_search(&node).is_ok()
        })
    }
}
