//! All the transfers on one route. They get the same rate, so one counter says how far each has come.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use sandtable_model::action::Route;
use sandtable_model::ids::NodeId;
use sandtable_model::units::{Bytes, Span, Time};

use super::store::StoreShare;

pub(crate) struct Flow {
    pub node: NodeId,
    pub route: Route,
    /// The flow's total rate in bytes a nanosecond, as last reported to observers.
    pub reported_rate: f64,
    /// When the flow's current event is due. An early event is harmless.
    pub due: Time,
    pub stamp: u32,
    /// The nodes' links that limit the flow, each with the flow's index in that link's list.
    pub(super) links: Vec<(usize, usize)>,
    /// Whether the flow passes through a store that has a bandwidth limit.
    pub(super) uses_store: bool,
    pub(super) store_share: StoreShare,
    /// The bytes that each transfer had received at `updated`. `rate` is its bytes a nanosecond.
    pub(super) served: f64,
    pub(super) updated: Time,
    pub(super) rate: f64,
    pub(super) visit: u64,
    /// Each transfer's mark (as a float's bits), its order of starting, and its number.
    transfers: BinaryHeap<Reverse<(u64, u64, u32)>>,
    started: u64,
}

impl Flow {
    pub(super) fn new(
        node: NodeId,
        route: Route,
        links: impl Iterator<Item = usize>,
        uses_store: bool,
    ) -> Self {
        Self {
            node,
            route,
            reported_rate: 0.0,
            due: Time::NEVER,
            stamp: 0,
            links: links.map(|link| (link, 0)).collect(),
            uses_store,
            store_share: StoreShare::Absent,
            served: 0.0,
            updated: Time::ZERO,
            rate: 0.0,
            visit: 0,
            transfers: BinaryHeap::new(),
            started: 0,
        }
    }

    pub(super) fn count(&self) -> usize {
        self.transfers.len()
    }

    /// Returns the bytes a nanosecond of all the flow's transfers together.
    pub(super) fn total_rate(&self) -> f64 {
        self.rate * self.count() as f64
    }

    /// Returns the bytes that the next transfer to end still lacked at `updated`.
    pub(super) fn least_left(&self) -> Option<f64> {
        self.transfers.peek().map(|Reverse((mark, ..))| f64::from_bits(*mark) - self.served)
    }

    /// Returns when the next transfer ends if the rate does not change.
    pub(super) fn next_end(&self) -> Option<Time> {
        Some(self.updated + Span((self.least_left()? / self.rate + 0.5) as u64))
    }

    pub(super) fn advance(&mut self, now: Time) {
        self.served += self.rate * (now - std::mem::replace(&mut self.updated, now)).0 as f64;
    }

    pub(super) fn add(&mut self, bytes: Bytes, transfer: u32) {
        if self.transfers.is_empty() {
            self.served = 0.0;
        }
        self.started += 1;
        let mark = self.served + bytes.0 as f64;
        self.transfers.push(Reverse((mark.to_bits(), self.started, transfer)));
    }

    /// Takes the transfers that end by `until`.
    pub(super) fn take(&mut self, until: Time, finished: &mut Vec<u32>) {
        while self.next_end().is_some_and(|end| end <= until) {
            finished.extend(self.transfers.pop().map(|Reverse((.., transfer))| transfer));
        }
    }
}
