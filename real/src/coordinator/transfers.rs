//! Fetches and writes under way. Each goes to its agent in chunks, as fast as the pacer allows, and
//! ends once the agent has moved its bytes and the pacer has let them all through.
//!
//! A snapshot's transfer is only paced here. Its pause, resume or fork moves the bytes.

use std::collections::BTreeMap;

use sandtable_model::action::{self, Route};
use sandtable_model::ids::NodeId;
use sandtable_model::resources::Layer;
use sandtable_model::scenario::Scenario;
use sandtable_model::units::{Bytes, Span, Time};

use super::pacer::Pacer;
use crate::protocol::{CHUNK, Outcome, Request};

pub(super) struct Transfers {
    pacer: Pacer,
    latency: Span,
    /// The transfers by their number, which is the `op` of each of their chunks.
    under_way: BTreeMap<u64, Transfer>,
}

pub(super) struct Transfer {
    pub node: NodeId,
    /// For a fetch, the layer and the offset at which it begins.
    pub source: Option<(Layer, Bytes)>,
    bytes: u64,
    sent: u64,
    unanswered: u32,
    pub work: Span,
    pub outcome: Outcome,
}

/// This many chunks in flight keep an agent busy, and still let its transfers take turns.
const MAX_UNANSWERED: u32 = 2;

impl Transfers {
    pub fn new(scenario: &Scenario) -> Self {
        let nodes = scenario.each_node().map(|group| group.storage);
        let pacer = Pacer::new(scenario.store.bandwidth, nodes);
        Self { pacer, latency: scenario.store.latency, under_way: BTreeMap::new() }
    }

    pub fn begin(&mut self, op: u64, node: NodeId, transfer: action::Transfer, now: Time) {
        let Some((route, Bytes(bytes))) = transfer.traffic() else { return };
        let begins = if route == Route::Disk { now } else { now + self.latency };
        self.pacer.add(op, node, route, bytes, begins);
        let (source, sent) = match transfer {
            action::Transfer::Fetch(fetch) => (Some((fetch.layer, fetch.from)), 0),
            action::Transfer::Memory { .. } => (None, bytes),
            _ => (None, 0),
        };
        let (work, outcome) = (Span::ZERO, Outcome::Ok);
        let transfer = Transfer { node, source, bytes, sent, unanswered: 0, work, outcome };
        self.under_way.insert(op, transfer);
    }

    /// Ends a node's transfers as soon as the chunks that were sent are answered.
    pub fn cut(&mut self, node: NodeId) {
        let own = self.under_way.values_mut().filter(|transfer| transfer.node == node);
        own.for_each(|transfer| transfer.outcome = Outcome::Cancelled);
    }

    pub fn throttle_store(&mut self, share: f64, now: Time) {
        self.pacer.advance(now);
        self.pacer.throttle_store(share);
    }

    /// Takes an agent's answer, and returns whether it was about a chunk.
    pub fn receive(&mut self, op: u64, cpu: Span, outcome: &Outcome) -> bool {
        let Some(transfer) = self.under_way.get_mut(&op) else { return false };
        transfer.unanswered = transfer.unanswered.saturating_sub(1);
        transfer.work += cpu;
        if transfer.outcome == Outcome::Ok {
            transfer.outcome = outcome.clone();
        }
        true
    }

    /// Sends the chunks that are due.
    pub fn advance(&mut self, now: Time, mut send: impl FnMut(NodeId, Request)) {
        self.pacer.advance(now);
        for (&op, transfer) in &mut self.under_way {
            while transfer.may_send() && self.pacer.reaches(op, transfer.sent) <= now {
                let bytes = CHUNK.min(Bytes(transfer.bytes - transfer.sent));
                let chunk =
                    transfer.source.map_or(Request::Write { op, bytes }, |(layer, from)| {
                        Request::Fetch { op, layer, from: from + Bytes(transfer.sent), bytes }
                    });
                send(transfer.node, chunk);
                (transfer.sent, transfer.unanswered) =
                    (transfer.sent + bytes.0, transfer.unanswered + 1);
            }
        }
    }

    /// Finds a transfer that has ended, or that never will because its node is lost.
    pub fn find_ended(&self, now: Time, is_lost: &[bool]) -> Option<u64> {
        let has_ended = |op: u64, transfer: &Transfer| match transfer.outcome {
            _ if is_lost[transfer.node.index()] => true,
            _ if transfer.unanswered > 0 => false,
            Outcome::Ok => !transfer.may_send() && self.pacer.reaches(op, transfer.bytes) <= now,
            _ => true,
        };
        self.under_way.iter().find(|(op, transfer)| has_ended(**op, transfer)).map(|(op, _)| *op)
    }

    pub fn remove(&mut self, op: u64) -> Option<Transfer> {
        self.pacer.remove(op);
        self.under_way.remove(&op)
    }

    /// Returns when the next chunk or end is due, unless an agent replies before.
    pub fn next(&self) -> Time {
        let timed = self.under_way.iter().filter(|(_, it)| it.may_send() || it.unanswered == 0);
        timed.map(|(op, it)| self.pacer.reaches(*op, it.sent)).min().unwrap_or(Time::NEVER)
    }
}

impl Transfer {
    fn may_send(&self) -> bool {
        self.sent < self.bytes && self.unanswered < MAX_UNANSWERED && self.outcome == Outcome::Ok
    }
}
