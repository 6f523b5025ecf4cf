//! How full the nodes were: their peaks, and their loads when most sandboxes were alive.
//! Peaks are read once an instant is over, so what comes and goes within one is never counted.

use sandtable_model::facts::Health;
use sandtable_model::ids::NodeId;
use sandtable_model::placement::NodeSet;
use sandtable_model::prefetch::prefetch;
use sandtable_model::scenario::Scenario;
use sandtable_model::units::Time;
use sandtable_model::usage::Usage;

/// The cluster at its fullest.
#[derive(Clone, Debug, Default)]
pub struct Peak {
    pub alive: u64,
    /// The time at which that many sandboxes were first alive.
    pub at: Time,
    /// Each node's load at that time.
    pub loads: Vec<f64>,
    /// The nodes of the cloud, which have no part in the balance.
    rented: std::ops::Range<usize>,
    /// How many elastic nodes were absent at that time, and so have no part in it either.
    absent: usize,
    /// The most sandboxes that were ever alive on one node.
    pub on_one_node: u64,
    /// Each node group's peak, in the order of the scenario.
    pub groups: Vec<GroupPeak>,
}

/// A node group's peak reservations, as shares of its capacity. They need not have coincided.
#[derive(Clone, Copy, Debug, Default)]
pub struct GroupPeak {
    pub cpu: f64,
    pub memory: f64,
    pub sandboxes: f64,
}

pub(super) struct LoadRecorder {
    peak: Peak,
    alive: u64,
    nodes: Vec<Node>,
    groups: Vec<Group>,
    /// The instant of the latest change, and the nodes that changed in it.
    instant: Time,
    changed: NodeSet,
    /// The nodes whose entry in `peak.loads` is out of date. A new peak copies only those.
    changed_since_peak: NodeSet,
    /// How many nodes have each load, in thousandths.
    nodes_by_load: Vec<u32>,
    /// How many elastic nodes are not in service.
    absent: usize,
}

#[derive(Clone, Copy)]
#[repr(align(32))]
struct Node {
    group: u32,
    sandboxes: u64,
    /// How many of the node's sandboxes are pool members that nobody has borrowed.
    spare: u64,
    load: f64,
    is_absent: bool,
}

struct Group {
    count: f64,
    capacity: Usage,
    held: [u128; 3],
    most: [u128; 3],
}

impl GroupPeak {
    /// Returns the resource that came nearest to its limit, and the share that it reached.
    pub fn tightest(&self) -> (&'static str, f64) {
        let others =
            [("reserved memory", self.memory), ("the number of sandboxes", self.sandboxes)];
        others.into_iter().fold(("reserved CPU", self.cpu), |a, b| if b.1 > a.1 { b } else { a })
    }

    pub fn max(self, other: Self) -> Self {
        Self {
            cpu: self.cpu.max(other.cpu),
            memory: self.memory.max(other.memory),
            sandboxes: self.sandboxes.max(other.sandboxes),
        }
    }
}

impl Peak {
    /// Returns the fullest node's load divided by the mean load.
    pub fn imbalance(&self) -> Option<f64> {
        let own = || self.loads[..self.rented.start].iter().chain(&self.loads[self.rented.end..]);
        let most = own().copied().fold(0.0, f64::max);
        // Summing shares of the largest keeps equal loads at exactly 1.
        (most > 0.0).then(|| {
            (own().count() - self.absent) as f64 / own().map(|load| load / most).sum::<f64>()
        })
    }
}

impl LoadRecorder {
    pub fn new(scenario: &Scenario) -> Self {
        let count = scenario.node_count();
        let nodes = (0..).zip(&scenario.nodes).flat_map(|(group, nodes)| {
            (0..nodes.count).map(move |at| {
                let is_absent = nodes.is_elastic() && at >= nodes.count_at_start();
                Node { group, sandboxes: 0, spare: 0, load: 0.0, is_absent }
            })
        });
        let absent = nodes.clone().filter(|node| node.is_absent).count();
        let groups = scenario.nodes.iter().map(|group| Group {
            count: group.count.into(),
            capacity: group.capacity,
            held: [0; 3],
            most: [0; 3],
        });
        let mut nodes_by_load = vec![0; 1001];
        let rented = scenario.groups().find(|(group, _)| group.is_rented);
        let rented = rented.map_or(0..0, |(_, nodes)| nodes.start as usize..nodes.end as usize);
        nodes_by_load[0] = (count - rented.len() - absent) as u32;
        Self {
            peak: Peak { loads: vec![0.0; count], rented, ..Peak::default() },
            alive: 0,
            nodes: nodes.collect(),
            groups: groups.collect(),
            instant: Time::ZERO,
            changed: NodeSet::new(count),
            changed_since_peak: NodeSet::new(count),
            nodes_by_load,
            absent,
        }
    }

    #[inline]
    pub fn prefetch(&self, id: NodeId) {
        prefetch(self.nodes.as_ptr().wrapping_add(id.index()));
    }

    pub fn held(&mut self, now: Time, id: NodeId, before: Usage, after: Usage) {
        self.reach(now);
        let node = &mut self.nodes[id.index()];
        let group = &mut self.groups[node.group as usize];
        for ((held, before), after) in
            group.held.iter_mut().zip(before.amounts()).zip(after.amounts())
        {
            *held = *held + u128::from(after) - u128::from(before);
        }
        let load = after.load(group.capacity);
        if !self.peak.rented.contains(&id.index()) {
            self.nodes_by_load[thousandths(node.load)] -= 1;
            self.nodes_by_load[thousandths(load)] += 1;
        }
        (node.sandboxes, node.load) = (after.sandboxes, load);
        self.alive = self.alive.wrapping_add(after.sandboxes).wrapping_sub(before.sandboxes);
        self.changed.insert(id);
    }

    /// Counts an elastic node in or out. It is empty whenever it comes or goes.
    pub fn scaled(&mut self, now: Time, id: NodeId, to: Health) {
        self.reach(now);
        let is_absent = matches!(to, Health::Unrented | Health::Starting);
        let was_absent = std::mem::replace(&mut self.nodes[id.index()].is_absent, is_absent);
        self.absent = self.absent + usize::from(is_absent) - usize::from(was_absent);
        self.nodes_by_load[0] =
            self.nodes_by_load[0] + u32::from(was_absent) - u32::from(is_absent);
    }

    /// Changes a node's number of pool members that are not lent. They do not count as sandboxes.
    pub fn spare(&mut self, now: Time, id: NodeId, by: i64) {
        self.reach(now);
        self.nodes[id.index()].spare = self.nodes[id.index()].spare.wrapping_add_signed(by);
        self.alive = self.alive.wrapping_add_signed(-by);
        self.changed.insert(id);
    }

    /// Forgets the peaks so far, and starts again from what the nodes hold `now`.
    pub fn restart(&mut self, now: Time) {
        (self.peak.alive, self.peak.on_one_node, self.instant) = (0, 0, now);
        self.peak.loads.fill(0.0);
        self.groups.iter_mut().for_each(|group| group.most = [0; 3]);
        (0..self.nodes.len() as u32).for_each(|node| _ = self.changed.insert(NodeId(node)));
    }

    /// Returns the lowest, the median and the highest load of any node.
    pub fn loads(&self) -> [f64; 3] {
        let nodes = (self.nodes.len() - self.peak.rented.len() - self.absent) as u32;
        [nodes.min(1), nodes.div_ceil(2), nodes].map(|rank| {
            let mut seen = 0;
            let below = self.nodes_by_load.iter().take_while(|count| {
                seen += **count;
                seen < rank
            });
            below.count() as f64 / 1000.0
        })
    }

    pub fn finish(mut self) -> Peak {
        self.close_instant();
        let groups = self.groups.iter().map(|group| {
            let [cpu, memory, sandboxes] =
                std::array::from_fn(|at| match group.capacity.amounts()[at] {
                    0 | u64::MAX => 0.0,
                    capacity => group.most[at] as f64 / (capacity as f64 * group.count),
                });
            GroupPeak { cpu, memory, sandboxes }
        });
        Peak { groups: groups.collect(), ..self.peak }
    }

    #[inline]
    fn reach(&mut self, now: Time) {
        if now > self.instant {
            self.close_instant();
            self.instant = now;
        }
    }

    fn close_instant(&mut self) {
        for id in self.changed.drain() {
            let node = self.nodes[id.index()];
            let Group { held, most, .. } = &mut self.groups[node.group as usize];
            *most = std::array::from_fn(|at| most[at].max(held[at]));
            self.peak.on_one_node = self.peak.on_one_node.max(node.sandboxes - node.spare);
            self.changed_since_peak.insert(id);
        }
        if self.alive > self.peak.alive {
            (self.peak.alive, self.peak.at, self.peak.absent) =
                (self.alive, self.instant, self.absent);
            for id in self.changed_since_peak.drain() {
                self.peak.loads[id.index()] = self.nodes[id.index()].load;
            }
        }
    }
}

fn thousandths(load: f64) -> usize {
    ((load * 1000.0 + 0.5) as u32).min(1000) as usize
}
