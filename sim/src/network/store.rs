//! The store's bandwidth, which all nodes share.
//!
//! A full store gives every transfer one rate, the *level*, unless the node's own links allow less. The
//! flows at the level share one counter, so a new level touches only those that it passes.

use std::collections::BTreeSet;

use sandtable_model::units::Time;

use super::flow::Flow;

pub(super) struct Store {
    /// Bytes a nanosecond, as are all rates here.
    pub capacity: f64,
    level: f64,
    /// The bytes that a transfer at the level had had at `updated`.
    served: f64,
    updated: Time,
    /// The flows under the level and those at it, each by its ceiling, as a float's bits.
    free: BTreeSet<(u64, u32)>,
    held: BTreeSet<(u64, u32)>,
    /// The latter again, by what `served` will be when their next transfer ends.
    ends: BTreeSet<(u64, u32)>,
    free_rate: f64,
    held_transfers: usize,
}

/// A flow's place in the store's books. Its transfers must not change while it has one.
#[derive(Clone, Copy)]
pub(super) enum StoreShare {
    Absent,
    /// It runs at its ceiling: the rate that the nodes' links allow.
    Free,
    /// It runs at the level. Its own counter stopped when the store's was at `from`.
    Held {
        ceiling: f64,
        from: f64,
        end: u64,
    },
}

impl Store {
    pub fn new(capacity: f64) -> Self {
        Self {
            capacity,
            level: f64::INFINITY,
            served: 0.0,
            updated: Time::ZERO,
            free: BTreeSet::new(),
            held: BTreeSet::new(),
            ends: BTreeSet::new(),
            free_rate: 0.0,
            held_transfers: 0,
        }
    }

    pub fn is_full(&self) -> bool {
        self.level.is_finite()
    }

    /// The flows at the level. The first is the next to end a transfer.
    pub fn held(&self) -> impl Iterator<Item = u32> {
        self.ends.iter().map(|(_, number)| *number)
    }

    /// Of all of a flow's transfers together.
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
                // Drops the dust of all that was added and taken away.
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

    /// For a flow that is up to date, and whose rate is its ceiling.
    pub fn enter(&mut self, now: Time, number: u32, flow: &mut Flow) {
        self.advance(now);
        if flow.rate > self.level || flow.total_rate() > self.capacity {
            self.hold(number, flow);
        } else {
            self.set_free(number, flow);
        }
    }

    /// Finds the new level, and adds the flows that it passes to `moved`. Each move raises it.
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

    /// What the free flows leave for each held transfer.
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
