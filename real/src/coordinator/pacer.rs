//! Paces transfers so that they share the scenario's links max-min fairly.
//!
//! A host has no such links, so they are imposed here, where the transfers of all nodes meet.

use std::collections::BTreeMap;

use sandtable_model::action::Route;
use sandtable_model::ids::NodeId;
use sandtable_model::resources::{Bandwidth, NodeStorage};
use sandtable_model::units::{Span, Time};

pub(super) struct Pacer {
    /// The capacities of the store, then each node's ingress, disk and egress. Any may be infinite.
    links: Vec<Bandwidth>,
    /// The store's bandwidth when no event throttles it.
    store: Bandwidth,
    flows: BTreeMap<u64, Flow>,
    now: Time,
}

struct Flow {
    links: Vec<usize>,
    begins: Time,
    bytes: f64,
    moved: f64,
    rate: Bandwidth,
}

impl Pacer {
    pub fn new(store: Option<Bandwidth>, nodes: impl Iterator<Item = NodeStorage>) -> Self {
        let links = nodes.flat_map(|node| [node.network, node.disk, node.network]);
        let links = [store].into_iter().chain(links).map(|link| link.unwrap_or(f64::INFINITY));
        let links: Vec<_> = links.collect();
        Self { store: links[0], links, flows: BTreeMap::new(), now: Time::ZERO }
    }

    pub fn throttle_store(&mut self, share: f64) {
        self.links[0] = self.store * share;
    }

    pub fn add(&mut self, id: u64, node: NodeId, route: Route, bytes: u64, begins: Time) {
        let [way_in, disk, way_out] = [1, 2, 3].map(|at| move |node: NodeId| at + 3 * node.index());
        let links = match route {
            Route::FromStore => vec![0, way_in(node), disk(node)],
            Route::FromPeer(peer) => vec![way_out(peer), way_in(node), disk(node)],
            Route::Disk => vec![disk(node)],
            Route::ToStore => vec![0, way_out(node)],
        };
        self.flows.insert(id, Flow { links, begins, bytes: bytes as f64, moved: 0.0, rate: 0.0 });
    }

    pub fn remove(&mut self, id: u64) {
        self.flows.remove(&id);
    }

    /// Moves the clock to `to`, one change of rates at a time, so that a late call loses no bytes.
    pub fn advance(&mut self, to: Time) {
        loop {
            self.share();
            let now = self.now;
            let changes = self.flows.values().filter(|flow| flow.moved < flow.bytes);
            let next = changes.map(|flow| flow.reaches(flow.bytes, now)).min();
            if now >= to && next.is_none_or(|next| next > now) {
                return;
            }
            self.now = next.unwrap_or(to).min(to).max(now);
            for flow in self.flows.values_mut().filter(|flow| flow.rate > 0.0) {
                flow.moved = match flow.reaches(flow.bytes, now) <= self.now {
                    true => flow.bytes,
                    false => flow.moved + flow.rate * (self.now - now).seconds(),
                };
            }
        }
    }

    /// Returns when a transfer reaches `bytes` at its present rate, or at most now if it has.
    pub fn reaches(&self, id: u64, bytes: u64) -> Time {
        self.flows[&id].reaches(bytes as f64, self.now)
    }

    /// Sets rates by progressive filling: the bottleneck is shared evenly, and then the next.
    fn share(&mut self) {
        self.flows.values_mut().for_each(|flow| flow.rate = 0.0);
        let is_open = |flow: &&mut Flow| flow.begins <= self.now && flow.moved < flow.bytes;
        let mut open: Vec<_> = self.flows.values_mut().filter(is_open).collect();
        let mut taken = BTreeMap::<usize, f64>::new();
        while !open.is_empty() {
            let mut counts = BTreeMap::<usize, f64>::new();
            open.iter()
                .flat_map(|it| &it.links)
                .for_each(|it| *counts.entry(*it).or_default() += 1.0);
            let left = |link| self.links[link] - taken.get(&link).unwrap_or(&0.0);
            let shares = counts.into_iter().map(|(link, count)| (left(link) / count, link));
            let (rate, tightest) = shares.min_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default();
            for flow in open.extract_if(.., |it| rate.is_infinite() || it.links.contains(&tightest))
            {
                flow.rate = rate;
                flow.links.iter().for_each(|link| *taken.entry(*link).or_default() += rate);
            }
        }
    }
}

impl Flow {
    fn reaches(&self, bytes: f64, now: Time) -> Time {
        if self.begins > now || self.moved >= bytes {
            return self.begins;
        }
        let span = Span(((bytes - self.moved) / self.rate * 1e9).ceil() as u64);
        now + span.min(Span::LIMIT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Time {
        Time(seconds * Span::SECOND.0)
    }

    #[test]
    fn what_a_slow_node_leaves_of_the_store_goes_to_the_others() {
        let slow = NodeStorage { network: Some(10.0), ..NodeStorage::default() };
        let mut pacer = Pacer::new(Some(100.0), [slow, NodeStorage::default()].into_iter());
        for (id, node, bytes) in [(0, 0, 100), (1, 1, 45), (2, 1, 225)] {
            pacer.add(id, NodeId(node), Route::FromStore, bytes, at(0));
        }
        pacer.advance(at(0));
        assert_eq!([pacer.reaches(0, 100), pacer.reaches(1, 45)], [at(10), at(1)]);
        // Transfer 2 had 45 bytes a second for one second, and has had 90 since.
        pacer.advance(at(2));
        assert_eq!([pacer.reaches(0, 100), pacer.reaches(2, 225)], [at(10), at(3)]);
    }

    #[test]
    fn a_write_shares_only_the_disk_and_a_request_nothing_until_it_is_answered() {
        let disk = NodeStorage { disk: Some(10.0), ..NodeStorage::default() };
        let mut pacer = Pacer::new(Some(2.0), [disk, NodeStorage::default()].into_iter());
        pacer.add(0, NodeId(0), Route::Disk, 50, at(0));
        pacer.add(1, NodeId(0), Route::FromStore, 100, at(1));
        pacer.add(2, NodeId(1), Route::Disk, 1 << 40, at(0));
        pacer.advance(at(0));
        assert_eq!([pacer.reaches(1, 0), pacer.reaches(2, 1 << 40)], [at(1), at(0)]);
        pacer.advance(at(2));
        assert_eq!(pacer.reaches(0, 50), at(1 + 40 / 8));
    }

    #[test]
    fn pulls_share_their_peers_way_out_and_not_the_store() {
        let peer = NodeStorage { network: Some(10.0), ..NodeStorage::default() };
        let nodes = [peer, NodeStorage::default(), NodeStorage::default()];
        let mut pacer = Pacer::new(Some(8.0), nodes.into_iter());
        pacer.add(0, NodeId(0), Route::FromStore, 100, at(0));
        pacer.add(1, NodeId(1), Route::FromPeer(NodeId(0)), 100, at(0));
        pacer.add(2, NodeId(2), Route::FromPeer(NodeId(0)), 100, at(0));
        pacer.throttle_store(0.25);
        pacer.advance(at(0));
        assert_eq!([0, 1, 2].map(|id| pacer.reaches(id, 100)), [at(50), at(20), at(20)]);
    }
}
