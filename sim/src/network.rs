//! The store's bandwidth and each node's network and disk, shared max-min fairly among transfers.
//!
//! Transfers are fluid. Those on one route all get the same rate, so one counter for each route says
//! how far each has come, as for [`crate::cpu`]. A start or an end changes the rates only of the routes
//! that share a link with its own, and reaches across the store only while that is full.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use sandtable_model::edge::Route;
use sandtable_model::resources::Bandwidth;
use sandtable_model::scenario::{NodeId, Scenario};
use sandtable_model::units::{Bytes, Span, Time};

pub(crate) struct Network {
    /// The store, and then each node's way in, way out and disk.
    links: Vec<Link>,
    flows: Vec<Flow>,
    /// For each node, its flow on each route but those from peers, once it has had one.
    direct: Vec<[Option<u32>; 3]>,
    from_peers: BTreeMap<(NodeId, NodeId), u32>,
    /// Before any throttling.
    store_capacity: Option<f64>,
    store_rate: f64,
    is_store_full: bool,
    /// The flows whose rates the latest change was worked out for.
    pub solved: Vec<u32>,
    /// Scratch space: the links of those flows, and a mark for what has been visited.
    reached: Vec<usize>,
    visit: u64,
    bottlenecks: BinaryHeap<Reverse<(u64, usize)>>,
}

#[derive(Default)]
struct Link {
    /// Bytes a nanosecond.
    capacity: Option<f64>,
    flows: Vec<u32>,
    visit: u64,
    /// While rates are being given out: what is left, and how many transfers have none yet.
    left: f64,
    takers: usize,
}

/// All the transfers on one route.
pub(crate) struct Flow {
    pub node: NodeId,
    pub route: Route,
    /// Its links that have a limit, each with its place among that link's flows.
    links: Vec<(usize, usize)>,
    /// Each transfer's mark, as a float's bits, then when it started, and its number.
    transfers: BinaryHeap<Reverse<(u64, u64, u32)>>,
    started: u64,
    /// The bytes that each had had at `updated`, and those that each gets in a nanosecond.
    served: f64,
    updated: Time,
    rate: f64,
    /// Of all together, as it was last told to observers.
    pub told_rate: f64,
    /// When its one current event comes. Too early is harmless.
    pub due: Time,
    pub stamp: u32,
    visit: u64,
}

const STORE: usize = 0;

impl Flow {
    /// Bytes a nanosecond, of all together.
    pub fn total_rate(&self) -> f64 {
        self.rate * self.transfers.len() as f64
    }

    pub fn uses_store(&self) -> bool {
        self.links.first().is_some_and(|(link, _)| *link == STORE)
    }

    /// When its next transfer ends if nothing changes.
    pub fn next_end(&self) -> Option<Time> {
        let Reverse((mark, ..)) = self.transfers.peek()?;
        Some(self.updated + Span(((f64::from_bits(*mark) - self.served) / self.rate + 0.5) as u64))
    }

    fn advance(&mut self, now: Time) {
        self.served += self.rate * (now - std::mem::replace(&mut self.updated, now)).0 as f64;
    }
}

impl Network {
    pub fn new(scenario: &Scenario) -> Self {
        let is_used = scenario.all_workloads().any(|workload| workload.appetite.uses_storage());
        let nodes = || scenario.each_node().take_while(|_| is_used).map(|group| group.storage);
        let limits = nodes().flat_map(|node| [node.network, node.network, node.disk]);
        let link = |limit: Option<Bandwidth>| Link {
            capacity: limit.map(|limit| limit / 1e9),
            ..Link::default()
        };
        Self {
            links: [scenario.store.bandwidth].into_iter().chain(limits).map(link).collect(),
            flows: Vec::new(),
            direct: nodes().map(|_| [None; 3]).collect(),
            from_peers: BTreeMap::new(),
            store_capacity: link(scenario.store.bandwidth).capacity,
            store_rate: 0.0,
            is_store_full: false,
            solved: Vec::new(),
            reached: Vec::new(),
            visit: 0,
            bottlenecks: BinaryHeap::new(),
        }
    }

    pub fn flow(&mut self, number: u32) -> &mut Flow {
        &mut self.flows[number as usize]
    }

    pub fn stamp(&self, number: u32) -> u32 {
        self.flows[number as usize].stamp
    }

    pub fn is_store_full(&self) -> bool {
        self.is_store_full
    }

    /// Starts a transfer, unless nothing limits it and so it takes no time.
    pub fn join(
        &mut self,
        now: Time,
        node: NodeId,
        route: Route,
        bytes: Bytes,
        transfer: u32,
    ) -> bool {
        let number = self.find(node, route);
        if self.flows[number as usize].links.is_empty() || bytes == Bytes::ZERO {
            return false;
        }
        self.retire(now, number);
        let flow = &mut self.flows[number as usize];
        if flow.transfers.is_empty() {
            flow.served = 0.0;
            for (link, place) in &mut flow.links {
                *place = self.links[*link].flows.len();
                self.links[*link].flows.push(number);
            }
        }
        flow.started += 1;
        flow.transfers.push(Reverse((
            (flow.served + bytes.0 as f64).to_bits(),
            flow.started,
            transfer,
        )));
        self.solve(now, number);
        true
    }

    /// The flows that carry any of this node's transfers. What it serves to a peer is the peer's.
    pub fn flows_of(&self, node: NodeId) -> Vec<u32> {
        let flows = (0..)
            .zip(&self.flows)
            .filter(|(_, flow)| flow.node == node && !flow.transfers.is_empty());
        flows.map(|(number, _)| number).collect()
    }

    pub fn throttle_store(&mut self, now: Time, share: f64) {
        self.links[STORE].capacity = self.store_capacity.map(|capacity| capacity * share);
        self.solved.clear();
        if let Some(&any) = self.links[STORE].flows.first() {
            self.share_out(now, any, true);
        }
    }

    /// Takes a flow's transfers that end by `until`.
    pub fn take(&mut self, now: Time, number: u32, until: Time, finished: &mut Vec<u32>) {
        let before = self.flows[number as usize].total_rate();
        let flow = &mut self.flows[number as usize];
        // Asked before it is advanced, so that the answer is the one that set the event.
        while flow.next_end().is_some_and(|end| end <= until) {
            finished.extend(flow.transfers.pop().map(|Reverse((.., transfer))| transfer));
        }
        if flow.uses_store() {
            self.store_rate -= before - flow.total_rate();
        }
        self.retire(now, number);
        if self.flows[number as usize].transfers.is_empty() && !finished.is_empty() {
            self.detach(number);
        }
        self.solve(now, number);
    }

    fn find(&mut self, node: NodeId, route: Route) -> u32 {
        let [way_in, way_out, disk] =
            [1, 2, 3].map(|link| move |node: NodeId| 3 * node.index() + link);
        let make = || {
            let links = match route {
                Route::FromStore => vec![STORE, way_in(node), disk(node)],
                Route::FromPeer(peer) => vec![way_out(peer), way_in(node), disk(node)],
                Route::ToDisk => vec![disk(node)],
                Route::ToStore => vec![STORE, way_out(node)],
            };
            let links = links.into_iter().filter(|link| self.links[*link].capacity.is_some());
            self.flows.push(Flow {
                node,
                route,
                links: links.map(|link| (link, 0)).collect(),
                transfers: BinaryHeap::new(),
                started: 0,
                served: 0.0,
                updated: Time::ZERO,
                rate: 0.0,
                told_rate: 0.0,
                due: Time::NEVER,
                stamp: 0,
                visit: 0,
            });
            self.flows.len() as u32 - 1
        };
        let slot = match route {
            Route::FromPeer(peer) => {
                return *self.from_peers.entry((peer, node)).or_insert_with(make);
            }
            Route::FromStore => 0,
            Route::ToDisk => 1,
            Route::ToStore => 2,
        };
        *self.direct[node.index()][slot].get_or_insert_with(make)
    }

    /// Brings a flow up to `now`, and takes away its rate.
    fn retire(&mut self, now: Time, number: u32) {
        let flow = &mut self.flows[number as usize];
        flow.advance(now);
        if flow.uses_store() {
            self.store_rate -= flow.total_rate();
        }
        flow.rate = 0.0;
    }

    fn detach(&mut self, number: u32) {
        for at in 0..self.flows[number as usize].links.len() {
            let (link, place) = self.flows[number as usize].links[at];
            self.links[link].flows.swap_remove(place);
            if let Some(&moved) = self.links[link].flows.get(place) {
                self.flows[moved as usize]
                    .links
                    .iter_mut()
                    .filter(|(own, _)| *own == link)
                    .for_each(|(_, own)| *own = place);
            }
        }
    }

    /// Gives new rates to a flow that has changed, and to all that this affects.
    fn solve(&mut self, now: Time, changed: u32) {
        if !self.rate_alone(changed) {
            self.share_out(now, changed, self.is_store_full);
        }
        let store = &self.links[STORE];
        if !self.is_store_full
            && store.capacity.is_some_and(|capacity| self.store_rate > capacity * (1.0 + 1e-9))
        {
            self.share_out(now, changed, true);
        }
        if self.links[STORE].flows.is_empty() {
            // Drops the dust of all that was added and taken away.
            self.store_rate = 0.0;
        }
    }

    /// The usual case: the store has room, and no other flow is on this one's own links.
    #[inline]
    fn rate_alone(&mut self, changed: u32) -> bool {
        let flow = &mut self.flows[changed as usize];
        let own = || {
            flow.links.iter().filter(|(link, _)| *link != STORE).map(|(link, _)| &self.links[*link])
        };
        let is_alone = !self.is_store_full
            && own().all(|link| link.flows.iter().all(|other| *other == changed));
        let Some(capacity) =
            own().filter_map(|link| link.capacity).reduce(f64::min).filter(|_| is_alone)
        else {
            return false;
        };
        flow.rate = capacity / flow.transfers.len().max(1) as f64;
        self.store_rate += if flow.uses_store() { flow.total_rate() } else { 0.0 };
        self.solved.clear();
        self.solved.push(changed);
        true
    }

    /// Progressive filling: the link with the least to give to each fixes the rate of all its
    /// transfers, which leaves more for the others on their other links.
    fn share_out(&mut self, now: Time, changed: u32, across_store: bool) {
        self.gather(now, changed, across_store);
        let Self { links, flows, bottlenecks, visit, .. } = self;
        let share = |link: &Link| (link.left / link.takers as f64).max(f64::MIN_POSITIVE);
        let shared = self.reached.iter().filter(|link| links[**link].takers > 0);
        bottlenecks.extend(shared.map(|link| Reverse((share(&links[*link]).to_bits(), *link))));
        if links[STORE].visit == *visit {
            (self.is_store_full, self.store_rate) = (false, 0.0);
        }
        let mut unrated =
            self.solved.iter().filter(|flow| !flows[**flow as usize].transfers.is_empty()).count();
        while unrated > 0
            && let Some(Reverse((was, at))) = bottlenecks.pop()
        {
            let rate = share(&links[at]);
            if links[at].takers == 0 {
                continue;
            } else if rate.to_bits() > was {
                bottlenecks.push(Reverse((rate.to_bits(), at)));
                continue;
            }
            self.is_store_full |= at == STORE;
            for place in 0..links[at].flows.len() {
                let flow = &mut flows[links[at].flows[place] as usize];
                if flow.rate == 0.0 {
                    (flow.rate, unrated) = (rate, unrated - 1);
                    for (link, _) in
                        flow.links.iter().filter(|(link, _)| across_store || *link != STORE)
                    {
                        links[*link].left -= flow.total_rate();
                        links[*link].takers -= flow.transfers.len();
                    }
                    self.store_rate += if flow.uses_store() { flow.total_rate() } else { 0.0 };
                }
            }
        }
        bottlenecks.clear();
        if unrated > 0 {
            // Some flow has no limit but the store's.
            self.share_out(now, changed, true);
        }
    }

    /// Finds the flows that are joined to `changed` by links, and takes away their rates.
    fn gather(&mut self, now: Time, changed: u32, across_store: bool) {
        self.visit += 1;
        self.reached.clear();
        self.solved.clear();
        self.solved.push(changed);
        self.flows[changed as usize].visit = self.visit;
        let mut next = 0;
        while let Some(&number) = self.solved.get(next) {
            next += 1;
            self.retire(now, number);
            let transfers = self.flows[number as usize].transfers.len();
            for at in 0..self.flows[number as usize].links.len() {
                let (at, _) = self.flows[number as usize].links[at];
                let link = &mut self.links[at];
                if at == STORE && !across_store {
                    continue;
                } else if std::mem::replace(&mut link.visit, self.visit) != self.visit {
                    (link.left, link.takers) = (link.capacity.unwrap_or_default(), 0);
                    self.reached.push(at);
                    let new = link.flows.iter().filter(|other| {
                        std::mem::replace(&mut self.flows[**other as usize].visit, self.visit)
                            != self.visit
                    });
                    self.solved.extend(new);
                }
                link.takers += transfers;
            }
        }
    }
}
