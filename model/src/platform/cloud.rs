//! Cloud bursting: which sandboxes spill, and when a node is rented and given back.
//!
//! No policy sees these nodes. A sandbox takes the first that has room, so that the last can empty.

use std::collections::BTreeSet;
use std::ops::Range;

use super::Platform;
use crate::distribution::Distribution;
use crate::edge::{SandboxId, Timer, TimerKind, World};
use crate::facts::Health;
use crate::lifecycle::{Reason, State};
use crate::lineage;
use crate::model::Turn;
use crate::random::Stream;
use crate::scenario::{BackendId, NodeGroup, NodeId, Scenario};
use crate::supply::Cloud;
use crate::units::Time;

pub(super) struct Rentals {
    rules: Cloud,
    /// Every node group, and the nodes of the one that is rented.
    groups: Vec<NodeGroup>,
    nodes: Range<u32>,
    stream: Stream,
    /// For each workload.
    choices: Vec<Stream>,
    rented: BTreeSet<NodeId>,
    /// For each node of the cloud, how often it was given back or lost, and since when it is empty.
    terms: Vec<(u32, Time)>,
}

impl Rentals {
    pub fn new(scenario: &Scenario) -> Option<Self> {
        let rules = scenario.cloud.clone()?;
        Some(Self {
            groups: scenario.nodes.clone(),
            nodes: scenario.groups().nth(rules.group)?.1,
            stream: Stream::named(scenario.seed, &["cloud"]),
            choices: (scenario.all_workloads())
                .map(|it| Stream::named(scenario.seed, &["cloud", &it.name]))
                .collect(),
            rented: BTreeSet::new(),
            terms: vec![(0, Time::ZERO); scenario.nodes[rules.group].count as usize],
            rules,
        })
    }

    fn term(&mut self, node: NodeId) -> &mut (u32, Time) {
        &mut self.terms[(node.0 - self.nodes.start) as usize]
    }
}

impl<S: Default> Platform<S> {
    pub fn cloud_timer(
        &mut self,
        kind: TimerKind,
        node: NodeId,
        round: u32,
        turn: &mut Turn<'_, impl World>,
    ) {
        let Some(rentals) = &mut self.rentals else { return };
        let (current, empty_since) = *rentals.term(node);
        let is_idle = self.nodes.held(node).sandboxes == 0
            && empty_since + rentals.rules.idle_timeout <= turn.now;
        match kind {
            _ if current != round => {}
            TimerKind::NodeUp => {
                self.nodes.set_rental(node, Health::Up, turn.world);
                for id in self.nodes.reset_start_slots(node) {
                    if self.state(id) == State::Admitted && self.nodes.take_start_slot(node, id) {
                        self.begin_create(id, turn);
                    }
                }
            }
            TimerKind::NodeIdle if !is_idle => {}
            _ => {
                rentals.term(node).0 = round.wrapping_add(1);
                rentals.rented.remove(&node);
                self.nodes.set_rental(node, Health::Unrented, turn.world);
                self.wipe(&[node], Reason::SpotLoss, turn);
                self.scheduler.has_moved = true;
            }
        }
    }

    /// Whether it is eligible, and an empty node of the cloud would fit it.
    pub(super) fn could_spill(&self, id: SandboxId) -> bool {
        self.rentals.as_ref().is_some_and(|rentals| {
            let (demand, group) = (self.demand(id), &rentals.groups[rentals.rules.group]);
            self.choice(id, rentals).child(0).share() < self.conduct(id).cloud
                && group.runs(demand.backend)
                && demand.reserved.within(group.capacity)
                && (group.count > 1 || self.shunned(id) != Some(NodeId(rentals.nodes.start)))
        })
    }

    /// Places an eligible sandbox in the cloud: if it `must`, or with a chance that grows evenly from
    /// none at the threshold to certainty on a full cluster.
    pub(super) fn spill(
        &mut self,
        id: SandboxId,
        must: bool,
        turn: &mut Turn<'_, impl World>,
    ) -> bool {
        let Some(rentals) = self.rentals.as_ref().filter(|_| self.could_spill(id)) else {
            return false;
        };
        let (demand, above, shunned) = (self.demand(id), rentals.rules.above, self.shunned(id));
        let threshold = above + (1.0 - above) * self.choice(id, rentals).child(1).share();
        if !must && self.utilisation(rentals, demand.backend) <= threshold {
            return false;
        }
        let mut rented = rentals.rented.iter().copied().filter(|node| Some(*node) != shunned);
        let node = rented.find(|node| self.nodes.has_room(*node, demand.reserved)).or_else(|| {
            rentals
                .nodes
                .clone()
                .map(NodeId)
                .find(|node| self.nodes.health(*node) == Health::Unrented)
        });
        let Some(node) = node else { return false };
        if self.nodes.health(node) == Health::Unrented {
            self.rent(node, turn);
        }
        self.nodes.admit(node, demand.reserved, turn.world);
        self.seat_on(id, node, turn);
        true
    }

    /// A sandbox has left a node. Returns whether that is one of the cloud.
    pub(super) fn watch_rental(&mut self, node: NodeId, turn: &mut Turn<'_, impl World>) -> bool {
        let Some(rentals) = self.rentals.as_mut().filter(|it| it.rented.contains(&node)) else {
            return false;
        };
        if self.nodes.held(node).sandboxes == 0 {
            rentals.term(node).1 = turn.now;
            let timer = Timer::about(TimerKind::NodeIdle, node.index(), rentals.term(node).0);
            turn.world.wake(turn.now + rentals.rules.idle_timeout, timer);
        }
        true
    }

    fn rent(&mut self, node: NodeId, turn: &mut Turn<'_, impl World>) {
        let Some(rentals) = &mut self.rentals else { return };
        let round = rentals.term(node).0;
        let stream =
            rentals.stream.child((node.0 - rentals.nodes.start).into()).child(round.into());
        rentals.rented.insert(node);
        self.nodes.set_rental(node, Health::Starting, turn.world);
        let up = turn.now + rentals.rules.start_up.draw(|| stream.child(0));
        turn.world.wake(up, Timer::about(TimerKind::NodeUp, node.index(), round));
        if let Some(mean) = rentals.rules.mean_life {
            let life = Distribution::Exponential { mean }.draw(|| stream.child(1));
            turn.world.wake(up + life, Timer::about(TimerKind::SpotLoss, node.index(), round));
        }
    }

    /// The largest share that is reserved of the own nodes that are up and run this backend.
    fn utilisation(&self, rentals: &Rentals, backend: BackendId) -> f64 {
        let (mut held, mut capacity) = ([0.0; 3], [0.0; 3]);
        let own = rentals
            .groups
            .iter()
            .enumerate()
            .filter(|(_, group)| !group.is_rented && group.runs(backend));
        for (number, group) in own {
            let (up, theirs) = self.nodes.of_group(number);
            for (at, each) in group.capacity.amounts().into_iter().enumerate() {
                held[at] += theirs[at] as f64;
                capacity[at] += each as f64 * f64::from(up);
            }
        }
        (0..3)
            .map(|at| if capacity[at] > 0.0 { held[at] / capacity[at] } else { 1.0 })
            .fold(0.0, f64::max)
    }

    fn choice(&self, id: SandboxId, rentals: &Rentals) -> Stream {
        let (workload, index) = self.who(id);
        rentals.choices[workload.index()].child(lineage::original(index))
    }
}
