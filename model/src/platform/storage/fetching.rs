//! Fetches: a node asks for a missing byte once, however many sandboxes wait for it.

use std::ops::Range;

use super::caches::{Entry, Flight};
use super::transfers::{IoRequest, Waiters};
use super::{Storage, Waiter};
use crate::action::{Fetch, Transfer};
use crate::ids::{NodeId, TransferId};
use crate::units::Bytes;
use crate::world::World;

impl Storage {
    /// Fetches the parts of a layer's range that are neither on the node nor on their way.
    #[inline]
    pub(super) fn fetch(
        &mut self,
        who: Waiter,
        entry: u32,
        stretch: Range<u64>,
        waits: bool,
        world: &mut impl World,
    ) {
        if stretch.is_empty() {
            return;
        }
        let Entry { held, ref flights, .. } = self.caches[entry];
        // Once there is room again, what could not be kept is fetched anew, so that the rest can be.
        let fills_in = held < stretch.start
            && flights.is_empty()
            && self.caches.could_keep(entry, stretch.end - held);
        let (mut reached, mut at) = (if fills_in { held } else { stretch.start.max(held) }, 0);
        loop {
            let flight = self.caches[entry]
                .flights
                .get(at)
                .copied()
                .filter(|flight| flight.from < stretch.end);
            let gap_end = flight.map_or(stretch.end, |flight| flight.from);
            let flight = match flight {
                _ if reached < gap_end => self.begin_fetch(who, entry, reached..gap_end, at, world),
                Some(flight) => flight,
                None => return,
            };
            if waits && flight.to > stretch.start {
                self.wait(who, flight.transfer);
            }
            (reached, at) = (reached.max(flight.to), at + 1);
        }
    }

    /// Fetches bytes that only this sandbox reads. They are not cached, and no peer has them.
    #[inline]
    pub(super) fn fetch_private(
        &mut self,
        who: Waiter,
        entry: u32,
        stretch: Range<u64>,
        world: &mut impl World,
    ) {
        let layer = self.caches[entry].layer;
        if !stretch.is_empty() && self.caches[entry].arrived() < self.store.shape(layer).size.0 {
            let from = self.store.shape(layer).common + Bytes(stretch.start);
            let bytes = Bytes(stretch.end - stretch.start);
            let fetch = Fetch { layer, from, bytes, kept: Bytes::ZERO, peer: None };
            let transfer = self.transfers.begin(IoRequest::new(who, Transfer::Fetch(fetch)), world);
            self.wait(who, transfer);
        }
    }

    /// Ends a transfer's action. Returns its node and its waiters, unless a further action follows.
    pub fn complete(
        &mut self,
        id: TransferId,
        is_done: bool,
        world: &mut impl World,
    ) -> Option<(NodeId, Waiters)> {
        let (request, is_done, waiters) = self.transfers.complete(id, is_done, world)?;
        match (request.transfer, request.entry) {
            (Transfer::Fetch(fetch), Some(entry)) => self.caches.land(entry, fetch, is_done, world),
            (Transfer::Upload { layer, bytes }, _) if is_done => {
                self.packed.insert(layer);
                // It was made on this node, so it is there without a fetch.
                let entry = self.caches.take(request.node, layer, true);
                let missing = bytes.0 - self.caches[entry].held;
                if self.caches[entry].flights.is_empty() {
                    self.caches.keep(entry, missing, &mut self.transfers, request.label, world);
                }
                self.caches.give_up(entry);
            }
            (_, Some(entry)) => {
                let entry = &mut self.caches[entry];
                (entry.unpacking, entry.is_unpacked) = (None, entry.is_unpacked && is_done);
            }
            _ => {}
        }
        request.source.inspect(|source| self.caches.stop_serving(*source));
        request.entry.into_iter().chain(request.source).for_each(|entry| self.caches.unpin(entry));
        Some((request.node, waiters))
    }

    /// Begins a fetch, and inserts it at the position `at` among the entry's fetches in flight.
    fn begin_fetch(
        &mut self,
        who: Waiter,
        entry: u32,
        stretch: Range<u64>,
        at: usize,
        world: &mut impl World,
    ) -> Flight {
        let (layer, bytes) = (self.caches[entry].layer, stretch.end - stretch.start);
        let pinned = self.caches.pin(entry);
        // A cache holds the start of a layer, so what does not follow on from that cannot be kept.
        let follows_on = stretch.start == self.caches[entry].held;
        let kept = if follows_on {
            self.caches.keep(entry, bytes, &mut self.transfers, who.label, world)
        } else {
            0
        };
        let source = self.store.peers.then(|| self.caches.find_peer(entry, stretch.end)).flatten();
        let peer = source.map(|source| self.caches[source].node);
        let (from, bytes, kept) = (Bytes(stretch.start), Bytes(bytes), Bytes(kept));
        let mut request =
            IoRequest::new(who, Transfer::Fetch(Fetch { layer, from, bytes, kept, peer }))
                .on(pinned);
        request.source = source;
        let transfer = self.transfers.begin(request, world);
        let flight = Flight { from: stretch.start, to: stretch.end, transfer };
        self.caches[entry].flights.insert(at, flight);
        flight
    }
}
