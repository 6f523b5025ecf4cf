//! Checks the invariants of bytes: what memory and caches hold, and what links carry.

use std::collections::BTreeMap;

use sandtable_model::action::{Route, Transfer};
use sandtable_model::facts::{Fact, Health, NodeGauge};
use sandtable_model::ids::NodeId;
use sandtable_model::node_group::NodeGroup;
use sandtable_model::resources::Layer;
use sandtable_model::scenario::Scenario;
use sandtable_model::units::{Bytes, Time};

pub(crate) struct ResourceChecker<'a> {
    scenario: &'a Scenario,
    nodes: Vec<Node<'a>>,
    touched: Vec<NodeId>,
    /// How many requests the store is serving.
    requests: u32,
    store_rate: f64,
    /// The ranges of layers that each node is fetching, as a map from start to end.
    flights: BTreeMap<(NodeId, Layer, u64), u64>,
    /// The bytes of the rate-limited transfers that have started, of those that have ended, and
    /// that the links have carried by `since`.
    started: f64,
    ended: f64,
    carried: f64,
    rate: f64,
    since: Time,
    /// The tolerance in bytes, since the end of each transfer is rounded to a nanosecond.
    slack: f64,
}

struct Node<'a> {
    group: &'a NodeGroup,
    stocks: [i128; NodeGauge::COUNT],
    /// The rates of the node's ingress, egress and disk.
    rates: [f64; 3],
    /// The bytes that fetches kept less those evicted, and the most that were cached otherwise.
    kept: i128,
    made: i128,
    swapped: Bytes,
}

pub(crate) type Verdict = Result<(), String>;

impl<'a> ResourceChecker<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        let nodes = scenario.each_node().map(|group| Node {
            group,
            stocks: [0; NodeGauge::COUNT],
            rates: [0.0; 3],
            kept: 0,
            made: 0,
            swapped: Bytes::ZERO,
        });
        Self {
            scenario,
            nodes: nodes.collect(),
            touched: Vec::new(),
            requests: 0,
            store_rate: 0.0,
            flights: BTreeMap::new(),
            started: 0.0,
            ended: 0.0,
            carried: 0.0,
            rate: 0.0,
            since: Time::ZERO,
            slack: 1.0,
        }
    }

    pub fn observe(&mut self, now: Time, fact: Fact<'_>) -> Verdict {
        match fact {
            Fact::Gauge { node, gauge, by } => {
                self.nodes[node.index()].stocks[gauge as usize] += i128::from(by);
                self.touched.push(node);
            }
            Fact::Transfer { node, transfer, has_ended } => {
                return self.transfer(node, transfer, has_ended);
            }
            Fact::Swap { node, used } => {
                self.nodes[node.index()].swapped = used;
                self.touched.push(node);
            }
            Fact::Dropped(transfer) => self.requests -= u32::from(transfer.uses_store()),
            Fact::Node { node, to: Health::Down | Health::Unrented, .. } => {
                self.flights.retain(|(own, ..), _| *own != node);
                self.nodes[node.index()].kept = 0;
            }
            Fact::Flow { node, route, change } => {
                self.carry(now);
                (self.rate, self.slack) = (self.rate + change, self.slack + change.abs() / 1e9);
                self.store_rate += if route.uses_store() { change } else { 0.0 };
                for (node, link) in links(node, route) {
                    self.nodes[node.index()].rates[link] += change;
                    self.touched.push(node);
                }
            }
            _ => {}
        }
        Ok(())
    }

    pub fn close_instant(&mut self) -> Verdict {
        let is_within =
            |rate: f64, limit: Option<f64>| limit.is_none_or(|limit| rate <= limit * (1.0 + 1e-6));
        require(is_within(self.store_rate, self.scenario.store.bandwidth), || {
            format!("the store gives {} B/s", self.store_rate)
        })?;
        self.touched.drain(..).try_for_each(|id| {
            let Node { group, stocks, rates, swapped, .. } = &self.nodes[id.index()];
            let resident: i128 =
                NodeGauge::RESIDENT.iter().map(|gauge| stocks[*gauge as usize]).sum();
            let sizes = [
                (resident - i128::from(swapped.0), group.memory),
                (swapped.0.into(), Some(group.storage.swap.unwrap_or_default())),
                (i128::from(swapped.0) - resident, Some(Bytes::ZERO)),
                (stocks[NodeGauge::Cached as usize], group.storage.cache),
            ];
            require(
                rates.iter().zip(limits(group)).all(|(rate, limit)| is_within(*rate, limit)),
                || format!("the links of node {} carry {rates:?} B/s", id.0),
            )?;
            let fits = sizes.iter().all(|(held, size)| size.is_none_or(|it| *held <= it.0.into()));
            require(fits && stocks.iter().all(|gauge| *gauge >= 0), || {
                format!("node {} holds more than it has, or less than nothing: {stocks:?}", id.0)
            })
        })
    }

    /// Makes the last checks. `is_whole` means not cut short, and `is_simulated` that links report.
    pub fn finish(&mut self, now: Time, is_whole: bool, is_simulated: bool) -> Verdict {
        self.carry(now);
        let (slack, Self { started, ended, carried, .. }) =
            (self.slack + self.started * 1e-6, &*self);
        require(!is_simulated || (ended - slack..=started + slack).contains(carried), || {
            format!(
                "the links carried {carried} bytes, of transfers that began with {started} and ended with {ended}"
            )
        })?;
        for (id, Node { stocks, kept, made, .. }) in self.nodes.iter().enumerate() {
            let keeps_cache = self.scenario.backends.iter().any(|it| it.memory.keeps_cache);
            let held = NodeGauge::RESIDENT.iter().chain([&NodeGauge::Waiting]);
            let mut held = held.filter(|it| !keeps_cache || **it != NodeGauge::SharedPages);
            require(!is_whole || held.all(|gauge| stocks[*gauge as usize] == 0), || {
                format!("node {id} still holds {stocks:?} with no sandbox")
            })?;
            let cached = stocks[NodeGauge::Cached as usize];
            // A fetch that waits for the store has its space in the cache, but has not started.
            let adds_up = self.requests > 0 || (*kept..=kept + made).contains(&cached);
            require(!is_simulated || adds_up, || {
                format!(
                    "the cache of node {id} holds {cached} bytes, but {kept} were kept and not evicted"
                )
            })?;
        }
        Ok(())
    }

    fn transfer(&mut self, id: NodeId, transfer: Transfer, has_ended: bool) -> Verdict {
        if let Some((route, bytes)) = transfer.traffic() {
            let bytes = match transfer {
                Transfer::Disk { operations, .. } => {
                    self.nodes[id.index()].group.storage.disk_load(bytes, operations)
                }
                _ => bytes,
            };
            let is_limited = |(node, link): (NodeId, usize)| {
                limits(self.nodes[node.index()].group)[link].is_some()
            };
            if links(id, route).any(is_limited)
                || route.uses_store() && self.scenario.store.bandwidth.is_some()
            {
                *if has_ended { &mut self.ended } else { &mut self.started } += bytes.0 as f64;
                self.slack += self.rate / 1e9;
            }
            if route.uses_store() {
                self.requests = self.requests.wrapping_add_signed(if has_ended { -1 } else { 1 });
            }
        }
        let node = &mut self.nodes[id.index()];
        match (transfer, has_ended) {
            (Transfer::Fetch(fetch), true) => {
                _ = self.flights.remove(&(id, fetch.layer, fetch.from.0))
            }
            (Transfer::Fetch(fetch), false) => {
                node.kept += i128::from(fetch.kept.0);
                let (shape, end) =
                    (self.scenario.store.shape(fetch.layer), fetch.from + fetch.bytes);
                let before =
                    self.flights.range((id, fetch.layer, 0)..(id, fetch.layer, end.0)).next_back();
                let is_twice =
                    before.is_some_and(|(_, until)| *until > fetch.from.0) && shape.private.0 == 0;
                self.flights.insert((id, fetch.layer, fetch.from.0), end.0);
                require(!is_twice && end <= shape.size && fetch.kept <= fetch.bytes, || {
                    format!("node {} has no need of {fetch:?}", id.0)
                })?;
            }
            (Transfer::Evict { bytes, .. }, false) => node.kept -= i128::from(bytes.0),
            (Transfer::Upload { bytes, .. }, false) => node.made += i128::from(bytes.0),
            (Transfer::Unpack { .. }, false) => node.made = i128::from(u64::MAX) << 32,
            _ => {}
        }
        require(self.requests <= self.scenario.store.max_requests.unwrap_or(u32::MAX), || {
            format!("the store has {} requests", self.requests)
        })
    }

    fn carry(&mut self, now: Time) {
        self.carried += self.rate * (now - std::mem::replace(&mut self.since, now)).seconds();
        // Summing changes leaves a rounding error, which a long idle time would turn into bytes.
        self.rate =
            if self.started - self.ended < 0.5 && self.rate.abs() < 1e-3 { 0.0 } else { self.rate };
    }
}

/// Returns the bandwidth limits of a node's ingress, egress and disk.
fn limits(group: &NodeGroup) -> [Option<f64>; 3] {
    [group.storage.network, group.storage.network, group.storage.disk]
}

/// Returns the links of nodes that a route crosses, each as a node and a position in [`limits`].
fn links(node: NodeId, route: Route) -> impl Iterator<Item = (NodeId, usize)> {
    let links = match route {
        Route::FromStore => vec![(node, 0), (node, 2)],
        Route::FromPeer(peer) => vec![(peer, 1), (node, 0), (node, 2)],
        Route::Disk => vec![(node, 2)],
        Route::ToStore => vec![(node, 1)],
    };
    links.into_iter()
}

pub(crate) fn require(holds: bool, what: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(what()) }
}
