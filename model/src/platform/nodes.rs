//! What the nodes really hold. A node hands out its start slots and, unless it does not recheck,
//! has the last word on admission.

use std::collections::{BTreeMap, VecDeque};

use crate::action::Completion;
use crate::facts::{Fact, Health};
use crate::ids::{BackendId, NodeId, SandboxId};
use crate::node_group::NodeGroup;
use crate::prefetch::prefetch_row;
use crate::scenario::incidents::NodeFault;
use crate::units::Time;
use crate::usage::Usage;
use crate::world::World;

pub(super) struct Nodes {
    nodes: Vec<Node>,
    groups: Vec<NodeGroup>,
    /// Each group's count of nodes that are up, and its reservations. It is empty without a cloud.
    totals: Vec<(u32, [u128; 3])>,
    /// The completions that each node could not report while cut off, each with its time.
    withheld: BTreeMap<NodeId, Vec<(Time, Completion)>>,
    /// How many nodes are cut off.
    cut_off: u32,
    /// Whether a node refuses what would take it past its capacity.
    rechecks: bool,
}

#[repr(align(64))]
struct Node {
    group: u32,
    held: Usage,
    capacity: Usage,
    health: Health,
    /// Its health if it had no fault, and for each fault how many incidents cause it.
    base_health: Health,
    faults: [u32; 3],
    /// Whether the world has lost it, which the scheduler then knows too.
    is_lost: bool,
    slots: u32,
    free_slots: u32,
    /// The admitted sandboxes that wait for a start slot.
    waiting: VecDeque<SandboxId>,
}

const _: () = assert!(size_of::<Node>() == 128);

impl Nodes {
    pub fn new(groups: &[NodeGroup], rechecks: bool) -> Self {
        let each = (0..).zip(groups).flat_map(|(number, group)| {
            let health =
                |at| if at < group.count_at_start() { Health::Up } else { Health::Unrented };
            (0..group.count).map(move |at| (number, group, health(at)))
        });
        let nodes = each.map(|(number, group, health)| Node {
            group: number,
            held: Usage::default(),
            capacity: group.capacity,
            health,
            base_health: health,
            faults: [0; 3],
            is_lost: false,
            slots: group.start_slots.unwrap_or(u32::MAX),
            free_slots: group.start_slots.unwrap_or(u32::MAX),
            waiting: VecDeque::new(),
        });
        let has_cloud = groups.iter().any(|group| group.is_rented);
        let totals = groups.iter().filter(|_| has_cloud).map(|it| (it.count_at_start(), [0; 3]));
        let (nodes, totals, withheld) = (nodes.collect(), totals.collect(), BTreeMap::new());
        Self { nodes, groups: groups.to_vec(), totals, withheld, cut_off: 0, rechecks }
    }

    #[inline]
    pub fn prefetch(&self, node: NodeId) {
        prefetch_row(self.nodes.as_ptr().wrapping_add(node.index()));
    }

    pub fn ids(&self) -> impl Iterator<Item = NodeId> + use<> {
        (0..self.nodes.len() as u32).map(NodeId)
    }

    pub fn has(&self, node: NodeId) -> bool {
        node.index() < self.nodes.len()
    }

    pub fn group(&self, node: NodeId) -> &NodeGroup {
        &self.groups[self.nodes[node.index()].group as usize]
    }

    /// Returns the largest reserved share of any resource, over the own nodes that run this backend.
    pub fn utilisation(&self, backend: BackendId) -> f64 {
        let (mut held, mut capacity) = ([0.0; 3], [0.0; 3]);
        let groups = self.groups.iter().zip(&self.totals);
        for (group, (up, total)) in groups.filter(|(it, _)| !it.is_rented && it.runs(backend)) {
            for (at, each) in group.capacity.amounts().into_iter().enumerate() {
                held[at] += total[at] as f64;
                capacity[at] += each as f64 * f64::from(*up);
            }
        }
        let share = |at: usize| if capacity[at] > 0.0 { held[at] / capacity[at] } else { 1.0 };
        (0..3).map(share).fold(0.0, f64::max)
    }

    #[inline]
    pub fn is_any_cut_off(&self) -> bool {
        self.cut_off > 0
    }

    /// Keeps a completion of a node that is cut off.
    pub fn withhold(&mut self, node: NodeId, completion: Completion, now: Time) {
        self.withheld.entry(node).or_default().push((now, completion));
    }

    pub fn has_withheld(&self, node: NodeId) -> bool {
        self.withheld.contains_key(&node)
    }

    /// The completions that a node can report again. The delay counts as a wait.
    pub fn take_withheld(&mut self, node: NodeId, now: Time) -> Vec<Completion> {
        if self.health(node) == Health::CutOff {
            return Vec::new();
        }
        let delayed = |(since, mut completion): (Time, Completion)| {
            completion.phases.wait += now - since;
            completion
        };
        self.withheld.remove(&node).into_iter().flatten().map(delayed).collect()
    }

    /// Returns what a probe finds. A node that is not up appears full.
    #[inline]
    pub fn sample(&self, node: NodeId) -> Usage {
        let node = &self.nodes[node.index()];
        if node.health == Health::Up { node.held } else { Usage::UNLIMITED }
    }

    #[inline]
    pub fn held(&self, node: NodeId) -> Usage {
        self.nodes[node.index()].held
    }

    #[inline]
    pub fn health(&self, node: NodeId) -> Health {
        self.nodes[node.index()].health
    }

    /// Returns a node's health as it would be without its faults.
    pub fn base_health(&self, node: NodeId) -> Health {
        self.nodes[node.index()].base_health
    }

    pub fn has_fault(&self, node: NodeId) -> bool {
        let node = &self.nodes[node.index()];
        node.is_lost || node.faults != [0; 3]
    }

    /// Whether a node answers neither probes nor placements, without the scheduler being told.
    #[inline]
    pub fn is_silent(&self, node: NodeId) -> bool {
        let node = &self.nodes[node.index()];
        matches!(node.health, Health::Down | Health::CutOff) && !node.is_lost
    }

    pub fn set_lost(&mut self, node: NodeId, is_lost: bool, world: &mut impl World) {
        self.nodes[node.index()].is_lost = is_lost;
        self.update_health(node, world);
    }

    pub fn set_fault(
        &mut self,
        node: NodeId,
        fault: NodeFault,
        is_on: bool,
        world: &mut impl World,
    ) {
        let count = &mut self.nodes[node.index()].faults[fault as usize];
        *count = if is_on { *count + 1 } else { *count - 1 };
        self.update_health(node, world);
    }

    /// Sets the state of a node that is rented or elastic. The node has no start slots until it is up.
    pub fn set_rental(&mut self, id: NodeId, health: Health, world: &mut impl World) {
        let node = &mut self.nodes[id.index()];
        node.base_health = health;
        node.free_slots = if health == Health::Starting { 0 } else { node.free_slots };
        self.update_health(id, world);
    }

    /// Frees all start slots of a node, and returns the sandboxes that waited for one.
    pub fn reset_start_slots(&mut self, node: NodeId) -> VecDeque<SandboxId> {
        let node = &mut self.nodes[node.index()];
        node.free_slots = node.slots;
        std::mem::take(&mut node.waiting)
    }

    #[inline]
    pub fn has_room(&self, node: NodeId, reserved: Usage) -> bool {
        let Node { held, capacity, health, .. } = self.nodes[node.index()];
        let admits =
            health == Health::Up || health == Health::Starting && self.group(node).is_rented;
        admits && (held + reserved).within(capacity)
    }

    /// Takes the reservation if there is room for it, or if the node is up and does not recheck.
    pub fn admit(&mut self, node: NodeId, reserved: Usage, world: &mut impl World) -> bool {
        let (after, fits) = (self.held(node) + reserved, self.has_room(node, reserved));
        let admits = fits || self.oversells(node, after, world);
        if admits {
            self.hold(node, after, world);
        }
        admits
    }

    pub fn release(&mut self, node: NodeId, reserved: Usage, world: &mut impl World) {
        self.hold(node, self.nodes[node.index()].held - reserved, world);
    }

    /// Gives the sandbox a start slot, or else a place in the line for one.
    pub fn take_start_slot(&mut self, node: NodeId, sandbox: SandboxId) -> bool {
        let node = &mut self.nodes[node.index()];
        let free = node.free_slots > 0;
        if free {
            node.free_slots -= 1;
        } else {
            node.waiting.push_back(sandbox);
        }
        free
    }

    /// Gives up a start slot, and returns the sandbox that now has it.
    pub fn pass_start_slot(&mut self, node: NodeId) -> Option<SandboxId> {
        let node = &mut self.nodes[node.index()];
        let next = node.waiting.pop_front();
        node.free_slots += u32::from(next.is_none());
        next
    }

    /// Returns whether a node that has no room takes a placement all the same, and so holds `held`.
    #[cold]
    fn oversells(&self, node: NodeId, held: Usage, world: &mut impl World) -> bool {
        let admits = !self.rechecks && self.health(node) == Health::Up;
        world.record(if admits { Fact::Oversold { node, held } } else { Fact::Refused(node) });
        admits
    }

    /// Derives a node's health from its faults. Nothing else changes that field.
    fn update_health(&mut self, id: NodeId, world: &mut impl World) {
        let node = &mut self.nodes[id.index()];
        let has = |fault: NodeFault| node.faults[fault as usize] > 0;
        let to = match node.base_health {
            _ if node.is_lost || has(NodeFault::Crash) => Health::Down,
            _ if has(NodeFault::CutOff) => Health::CutOff,
            _ if has(NodeFault::Drain) => Health::Drained,
            base_health => base_health,
        };
        let from = std::mem::replace(&mut node.health, to);
        if let Some((up, _)) = self.totals.get_mut(node.group as usize) {
            *up = *up + u32::from(to == Health::Up) - u32::from(from == Health::Up);
        }
        self.cut_off =
            self.cut_off + u32::from(to == Health::CutOff) - u32::from(from == Health::CutOff);
        if from != to {
            world.record(Fact::Node { node: id, from, to });
        }
    }

    fn hold(&mut self, node: NodeId, after: Usage, world: &mut impl World) {
        let before = std::mem::replace(&mut self.nodes[node.index()].held, after);
        if let Some((_, held)) = self.totals.get_mut(self.nodes[node.index()].group as usize) {
            *held = std::array::from_fn(|at| {
                held[at] + u128::from(after.amounts()[at]) - u128::from(before.amounts()[at])
            });
        }
        world.record(Fact::Held { node, before, after });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::units::{Bytes, Cores};

    #[test]
    fn a_node_admits_only_while_it_has_room_and_no_fault_is_left() {
        let capacity = Usage { cpu: Cores::ONE, ..Usage::UNLIMITED };
        let mut nodes = Nodes::new(&[NodeGroup { capacity, ..NodeGroup::named("n") }], true);
        let (node, reserved, world) = (NodeId(0), Usage::of(Cores::ONE, Bytes::ZERO), &mut vec![]);
        for is_on in [true, true, false] {
            nodes.set_fault(node, NodeFault::Drain, is_on, world);
            assert!(!nodes.admit(node, reserved, world));
        }
        nodes.set_fault(node, NodeFault::Drain, false, world);
        assert_eq!([(); 2].map(|()| nodes.admit(node, reserved, world)), [true, false]);
    }
}
