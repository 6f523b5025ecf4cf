//! The store's bandwidth, which all nodes share.
//!
//! A full store gives every transfer one rate, the *level*, unless the node's own links allow less. The
//! flows at the level share one counter, so a new level touches only those that it passes.

use std::collections::BTreeSet;

use sandtable_model::units::Time;

use super::flow::Flow;

#[derive(Default)]
pub(super) struct Store {
    /// The capacity in bytes a nanosecond, which is the unit of every rate here.
    pub capacity: f64,
    level: f64,
    /// The bytes that a transfer at the level had had at `updated`.
    served: f64,
    updated: Time,
    /// The flows under the level and those at it, each by its ceiling, as a float's bits.
    free: BTreeSet<(u64, u32)>,
    held: BTreeSet<(u64, u32)>,
    /// The held flows again, ordered by the value of `served` at which their next transfer ends.
    ends: BTreeSet<(u64, u32)>,
    free_rate: f64,
    held_transfers: usize,
}

/// How the store limits a flow. The flow's transfers may change only while this is `Absent`.
#[derive(Clone, Copy)]
pub(super) enum StoreShare {
    /// The store does not count the flow.
    Absent,
    /// The flow runs at its ceiling, which is the rate that the nodes' links allow.
    Free,
    /// The flow runs at the level. Its own counter stopped when the store's was at `from`.
    Held { ceiling: f64, from: f64, end: u64 },
}

impl Store {
    pub fn new(capacity: f64) -> Self {
        Self { capacity, level: f64::INFINITY, ..Self::default() }
    }

    pub fn is_full(&self) -> bool {
        self.level.is_finite()
    }

    /// Returns the flows at the level. The first is the next to end a transfer.
    pub fn held(&self) -> impl Iterator<Item = u32> {
        self.ends.iter().map(|(_, number)| *number)
    }

    /// Returns the rate of all of a flow's transfers together.
    pub fn total_rate(&self, flow: &Flow) -> f64 {
        match flow.store_share {
            StoreShare::Held { .. } => self.level * flow.count() as f64,
            _ => flow.total_rate(),
        }
    }

    /// Brings a held flow's own counter and rate up to the store's.
    pub fn catch_up(&self, flow: &mut Flow) {
        if let StoreShare::Held { from, .. } = &mut flow.store_share {
            flow.served += self.served - std::mem::replace(from, self.served);
            (flow.updated, flow.rate) = (self.updated, self.level);
        }
    }

    pub fn leave(&mut self, number: u32, flow: &mut Flow) {
        self.catch_up(flow);
        match std::mem::replace(&mut flow.store_share, StoreShare::Absent) {
            StoreShare::Absent => {}
            StoreShare::Free => {
                self.free.remove(&(flow.rate.to_bits(), number));
                // Resetting to zero drops the rounding error of all the additions and subtractions.
                self.free_rate =
                    if self.free.is_empty() { 0.0 } else { self.free_rate - flow.total_rate() };
            }
            StoreShare::Held { ceiling, end, .. } => {
                self.held.remove(&(ceiling.to_bits(), number));
                self.ends.remove(&(end, number));
                self.held_transfers -= flow.count();
            }
        }
    }

    /// Adds a flow, which must be advanced to `now` and have its ceiling as its rate.
    pub fn enter(&mut self, now: Time, number: u32, flow: &mut Flow) {
        self.advance(now);
        if flow.rate > self.level || flow.total_rate() > self.capacity {
            self.hold(number, flow);
        } else {
            self.set_free(number, flow);
        }
    }

    /// Finds the new level, and adds the flows that cross it to `moved`. Each move raises it.
    pub fn reshare(&mut self, now: Time, flows: &mut [Flow], moved: &mut Vec<u32>) {
        self.advance(now);
        while let Some(&(ceiling, number)) = self.free.last()
            && f64::from_bits(ceiling) > self.fair_level()
        {
            let flow = &mut flows[number as usize];
            self.leave(number, flow);
            flow.advance(now);
            self.hold(number, flow);
            moved.push(number);
        }
        while let Some(&(ceiling, number)) = self.held.first()
            && f64::from_bits(ceiling) < self.fair_level()
        {
            let flow = &mut flows[number as usize];
            self.leave(number, flow);
            flow.rate = f64::from_bits(ceiling);
            self.set_free(number, flow);
            moved.push(number);
        }
        self.level = self.fair_level();
    }

    /// Returns the rate that the free flows leave for each held transfer.
    fn fair_level(&self) -> f64 {
        match self.held_transfers {
            0 if self.free_rate <= self.capacity * (1.0 + 1e-9) => f64::INFINITY,
            held => ((self.capacity - self.free_rate) / held as f64).max(f64::MIN_POSITIVE),
        }
    }

    fn advance(&mut self, now: Time) {
        let passed = now - std::mem::replace(&mut self.updated, now);
        if self.held.is_empty() {
            self.served = 0.0;
        } else if passed.0 > 0 {
            self.served += self.level * passed.0 as f64;
        }
    }

    fn hold(&mut self, number: u32, flow: &mut Flow) {
        let end = (self.served + flow.least_left().unwrap_or(0.0).max(0.0)).to_bits();
        flow.store_share = StoreShare::Held { ceiling: flow.rate, from: self.served, end };
        self.held.insert((flow.rate.to_bits(), number));
        self.ends.insert((end, number));
        self.held_transfers += flow.count();
    }

    fn set_free(&mut self, number: u32, flow: &mut Flow) {
        flow.store_share = StoreShare::Free;
        self.free.insert((flow.rate.to_bits(), number));
        self.free_rate += flow.total_rate();
    }
}
