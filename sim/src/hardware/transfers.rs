//! The simulated nodes' side of storage: a request's latency, and then its bytes through the network.

use sandtable_model::action::{OpId, Route, Transfer};
use sandtable_model::facts::{Fact, Observer};
use sandtable_model::ids::{NodeId, TransferId, WorkloadId};
use sandtable_model::resources::NodeStorage;
use sandtable_model::scenario::Scenario;
use sandtable_model::units::{Bytes, Span, Time};

use crate::event::SimEvent;
use crate::hardware::Hardware;
use crate::network::Network;
use crate::paging;

pub(crate) struct Transfers {
    pub network: Network,
    latency: Span,
    /// The limits of each node, if any counts operations.
    disks: Vec<NodeStorage>,
    /// The transfers, indexed by the slot of their id.
    under_way: Vec<Option<UnderWay>>,
    finished: Vec<u32>,
}

#[derive(Clone, Copy)]
struct UnderWay {
    id: OpId,
    node: NodeId,
    route: Route,
    bytes: Bytes,
    /// The CPU work of copying the bytes, which follows their passage.
    copy: Span,
}

impl Transfers {
    pub fn new(scenario: &Scenario) -> Self {
        let (network, latency) = (Network::new(scenario), scenario.store.latency);
        let has_iops = scenario.nodes.iter().any(|group| group.storage.iops.is_some());
        let disks = scenario.each_node().take_while(|_| has_iops).map(|it| it.storage).collect();
        Self { network, latency, disks, under_way: Vec::new(), finished: Vec::new() }
    }
}

impl<O: Observer> Hardware<O> {
    #[inline(never)]
    pub(crate) fn start_transfer(
        &mut self,
        (node, workload): (NodeId, WorkloadId),
        id: TransferId,
        transfer: Transfer,
    ) {
        let (slot, id) = (id.slot, OpId::Transfer(id));
        let Some((route, bytes)) = transfer.traffic() else {
            let cpu = if let Transfer::Unpack { cpu } = transfer { cpu } else { Span::ZERO };
            return self.work(node, id, cpu);
        };
        // The costs of a pause, a resume and a fork already hold the copying of memory.
        let speed = self.costs.backend(workload, node).copy;
        let copy =
            paging::at(speed.filter(|_| !matches!(transfer, Transfer::Memory { .. })), bytes);
        let Transfers { under_way, latency, disks, .. } = &mut self.transfers;
        let bytes = match (transfer, disks.get(node.index())) {
            (Transfer::Disk { operations, .. }, Some(disk)) => disk.disk_load(bytes, operations),
            _ => bytes,
        };
        under_way.resize(under_way.len().max(slot as usize + 1), None);
        under_way[slot as usize] = Some(UnderWay { id, node, route, bytes, copy });
        if route == Route::Disk || *latency == Span::ZERO {
            self.request_answered(slot);
        } else {
            self.queue
                .push(self.queue.now() + *latency, SimEvent::Request { transfer: slot }.pack());
        }
    }

    pub(crate) fn request_answered(&mut self, transfer: u32) {
        let Some(UnderWay { id, node, route, bytes, copy }) =
            self.transfers.under_way[transfer as usize]
        else {
            return;
        };
        match self.transfers.network.join(self.queue.now(), node, route, bytes, transfer) {
            true => self.watch_flows(),
            false => self.work(node, id, copy),
        }
    }

    pub(crate) fn flow_due(&mut self, number: u32, stamp: u32) {
        let Transfers { network, finished, .. } = &mut self.transfers;
        if network.stamp(number) != stamp {
            return;
        }
        network.flow(number).due = Time::NEVER;
        network.take(self.queue.now(), number, self.queue.now(), finished);
        self.complete_finished();
    }

    fn complete_finished(&mut self) {
        self.watch_flows();
        for at in 0..self.transfers.finished.len() {
            let ended = self.transfers.under_way[self.transfers.finished[at] as usize];
            ended.inspect(|it| self.work(it.node, it.id, it.copy));
        }
        self.transfers.finished.clear();
    }

    /// Ends a node's transfers at once. One that still waits out its latency ends after that.
    pub(crate) fn end_transfers(&mut self, node: NodeId) {
        let own = self.transfers.under_way.iter_mut().flatten().filter(|it| it.node == node);
        own.for_each(|it| (it.bytes, it.copy) = Default::default());
        for number in self.transfers.network.flows_of(node) {
            let Transfers { network, finished, .. } = &mut self.transfers;
            network.take(self.queue.now(), number, Time::NEVER, finished);
            self.complete_finished();
        }
    }

    pub(crate) fn throttle_store(&mut self, share: f64) {
        self.transfers.network.throttle_store(self.queue.now(), share);
        self.watch_flows();
    }

    /// Makes sure that an event comes no later than the next end of each flow whose rate changed.
    fn watch_flows(&mut self) {
        let (now, network) = (self.queue.now(), &mut self.transfers.network);
        let first_held = network.held().next();
        network.solved.extend(first_held);
        for at in 0..network.solved.len() {
            let number = network.solved[at];
            let Some(end) = network.next_event(number) else { continue };
            // An end beyond the clock's range still gets an event, which then hits the time limit.
            let (flow, at) = (network.flow(number), end.clamp(now, Time(u64::MAX - 1)));
            if at < flow.due {
                (flow.due, flow.stamp) = (at, flow.stamp.wrapping_add(1));
                self.queue.push(at, SimEvent::Flow { flow: number, stamp: flow.stamp }.pack());
            }
        }
        if self.observer.audits() {
            self.report_flows();
        }
    }

    /// Reports changed rates to an auditing observer, in time linear in the store's held flows.
    #[cold]
    fn report_flows(&mut self) {
        let network = &mut self.transfers.network;
        let numbers: Vec<_> = network.held().chain(network.solved.iter().copied()).collect();
        for number in numbers {
            let (rate, flow) = (network.total_rate(number), network.flow(number));
            let change = (rate - std::mem::replace(&mut flow.reported_rate, rate)) * 1e9;
            let fact = Fact::Flow { node: flow.node, route: flow.route, change };
            self.observer.observe(self.queue.now(), fact);
        }
    }
}
