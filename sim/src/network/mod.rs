//! The store's bandwidth and each node's network and disk, shared max-min fairly among fluid transfers.

mod flow;
mod sharing;
mod store;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use sandtable_model::action::Route;
use sandtable_model::ids::NodeId;
use sandtable_model::resources::Bandwidth;
use sandtable_model::scenario::Scenario;
use sandtable_model::units::{Bytes, Time};

use flow::Flow;
use store::{Store, StoreShare};

#[derive(Default)]
pub(crate) struct Network {
    /// Each node's ingress, egress and disk.
    links: Vec<Link>,
    store: Store,
    /// The store's capacity before any throttling.
    store_capacity: f64,
    flows: Vec<Flow>,
    /// Each node's flows from the store, to its disk and to the store, once they exist.
    direct: Vec<[Option<u32>; 3]>,
    from_peers: BTreeMap<(NodeId, NodeId), u32>,
    /// The flows that do not pass the store, but are joined by links to one that does.
    neighbours: BTreeSet<u32>,
    /// The flows whose rates the latest change recomputed, except those that stayed held.
    pub solved: Vec<u32>,
    /// Scratch space: the links of those flows, and a mark for what has been visited.
    reached: Vec<usize>,
    visit: u64,
    bottlenecks: BinaryHeap<Reverse<(u64, usize)>>,
}

#[derive(Default)]
struct Link {
    /// The capacity in bytes a nanosecond. A link with no limit has infinity, and lists no flows.
    capacity: f64,
    flows: Vec<u32>,
    visit: u64,
    /// During progressive filling, the capacity left and how many transfers have no rate yet.
    left: f64,
    takers: usize,
}

impl Network {
    pub fn new(scenario: &Scenario) -> Self {
        let is_used = scenario.all_workloads().any(|workload| workload.uses_resources(scenario));
        let nodes = || scenario.each_node().take_while(|_| is_used).map(|group| group.storage);
        let limits = nodes().flat_map(|node| [node.network, node.network, node.disk]);
        let capacity = |limit: Option<Bandwidth>| limit.map_or(f64::INFINITY, |limit| limit / 1e9);
        let store_capacity = capacity(scenario.store.bandwidth);
        let link = |limit| Link { capacity: capacity(limit), ..Link::default() };
        Self {
            links: limits.map(link).collect(),
            store: Store::new(store_capacity),
            store_capacity,
            direct: nodes().map(|_| [None; 3]).collect(),
            ..Self::default()
        }
    }

    pub fn flow(&mut self, number: u32) -> &mut Flow {
        &mut self.flows[number as usize]
    }

    pub fn stamp(&self, number: u32) -> u32 {
        self.flows[number as usize].stamp
    }

    /// Returns the bytes a nanosecond of all of a flow's transfers together.
    pub fn total_rate(&self, number: u32) -> f64 {
        self.store.total_rate(&self.flows[number as usize])
    }

    /// Returns the flows that a full store holds back. The first is the next to end a transfer.
    pub fn held(&self) -> impl Iterator<Item = u32> {
        self.store.held()
    }

    /// Returns when a flow needs an event. Of the held flows, only the first to end needs one.
    pub fn next_event(&mut self, number: u32) -> Option<Time> {
        let flow = &mut self.flows[number as usize];
        if matches!(flow.store_share, StoreShare::Held { .. })
            && self.store.held().next()? != number
        {
            return None;
        }
        self.store.catch_up(flow);
        flow.next_end()
    }

    /// Starts a transfer. Returns false if nothing limits the transfer, so that it takes no time.
    pub fn join(
        &mut self,
        now: Time,
        node: NodeId,
        route: Route,
        bytes: Bytes,
        transfer: u32,
    ) -> bool {
        let number = self.find(node, route);
        let flow = &self.flows[number as usize];
        if flow.links.is_empty() && !flow.uses_store || bytes == Bytes::ZERO {
            return false;
        }
        self.retire(now, number);
        let flow = &mut self.flows[number as usize];
        if flow.count() == 0 {
            for (link, place) in &mut flow.links {
                *place = self.links[*link].flows.len();
                self.links[*link].flows.push(number);
            }
        }
        flow.add(bytes, transfer);
        self.solve(now, number);
        true
    }

    /// Returns the flows with this node's transfers. What it serves to a peer belongs to the peer.
    pub fn flows_of(&self, node: NodeId) -> Vec<u32> {
        let flows =
            (0..).zip(&self.flows).filter(|(_, flow)| flow.node == node && flow.count() > 0);
        flows.map(|(number, _)| number).collect()
    }

    pub fn throttle_store(&mut self, now: Time, share: f64) {
        self.solved.clear();
        if self.store_capacity.is_finite() {
            self.store.capacity = self.store_capacity * share;
            self.share_store(now);
        }
    }

    /// Takes a flow's transfers that end by `until`.
    pub fn take(&mut self, now: Time, number: u32, until: Time, finished: &mut Vec<u32>) {
        let flow = &mut self.flows[number as usize];
        self.store.leave(number, flow);
        // The flow is not advanced first, so that its ends are those that set the event.
        flow.take(until, finished);
        if flow.count() == 0 && !finished.is_empty() {
            self.detach(number);
        }
        self.retire(now, number);
        self.solve(now, number);
    }

    fn find(&mut self, node: NodeId, route: Route) -> u32 {
        let [way_in, way_out, disk] =
            [0, 1, 2].map(|link| move |node: NodeId| 3 * node.index() + link);
        let make = || {
            let links = match route {
                Route::FromStore => vec![way_in(node), disk(node)],
                Route::FromPeer(peer) => vec![way_out(peer), way_in(node), disk(node)],
                Route::Disk => vec![disk(node)],
                Route::ToStore => vec![way_out(node)],
            };
            let links = links.into_iter().filter(|link| self.links[*link].capacity.is_finite());
            let uses_store = route.uses_store() && self.store_capacity.is_finite();
            self.flows.push(Flow::new(node, route, links, uses_store));
            self.flows.len() as u32 - 1
        };
        let slot = match route {
            Route::FromPeer(peer) => {
                return *self.from_peers.entry((peer, node)).or_insert_with(make);
            }
            Route::FromStore => 0,
            Route::Disk => 1,
            Route::ToStore => 2,
        };
        *self.direct[node.index()][slot].get_or_insert_with(make)
    }

    fn detach(&mut self, number: u32) {
        for at in 0..self.flows[number as usize].links.len() {
            let (link, place) = self.flows[number as usize].links[at];
            self.links[link].flows.swap_remove(place);
            if let Some(&moved) = self.links[link].flows.get(place) {
                let links = self.flows[moved as usize].links.iter_mut();
                links.filter(|(own, _)| *own == link).for_each(|(_, own)| *own = place);
            }
        }
    }
}
