//! The event queue: by time, then by rank, then first in, first out.
//!
//! Only the next few hundred events are ever sorted. The rest lie in the buckets of a wheel, and a
//! bucket is split only while it holds too many, so the width of a batch follows event density.

mod sorter;
mod wheel;

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use sandtable_model::prefetch::GROUP;
use sandtable_model::units::Time;

use crate::queue::sorter::{Sorter, order};
pub use crate::queue::wheel::Entry;
use crate::queue::wheel::Wheel;

pub trait Ranked: Copy {
    /// Of the events at one instant, that with the lowest rank goes first.
    fn rank(&self) -> u8;
}

pub struct Queue<T> {
    now: Time,
    /// Events up to this instant are in `batch` or `late`, and later ones in `incoming` or `wheel`.
    horizon: Time,
    /// The next events in sorted order. Those before `next` have been popped.
    batch: Vec<Entry<T>>,
    next: usize,
    /// Events that came after their batch was sorted.
    late: BinaryHeap<Late<T>>,
    late_count: u64,
    /// A buffer for the wheel. Inserted one at a time, each event would stall on a cache miss.
    incoming: Vec<Entry<T>>,
    wheel: Wheel<T>,
    sorter: Sorter<T>,
    len: usize,
}

struct Late<T> {
    item: T,
    /// The event's time, rank and order of arrival, packed into one number to compare.
    order: u128,
}

/// A bucket with more events than this is split rather than sorted.
const SORTED_AT_ONCE: usize = 2048;
/// With more late events than this, the batch spans too much time and is narrowed.
const MAX_LATE: usize = 128;
/// The least size of a batch. It is large because a batch's first events are not prefetched.
const BATCH: usize = 128;
const INCOMING: usize = 256;

impl<T: Ranked> Queue<T> {
    #[inline]
    pub fn now(&self) -> Time {
        self.now
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Adds an event. A time in the past means now.
    #[inline(always)]
    pub fn push(&mut self, at: Time, item: T) {
        self.len += 1;
        if at > self.horizon {
            if self.incoming.len() == self.incoming.capacity() {
                self.file_incoming();
            }
            self.incoming.push(Entry { at, item });
        } else {
            self.push_late(Entry { at: at.max(self.now), item });
        }
    }

    /// Takes the next event and moves the clock to it. `coming` sees most events twice before they
    /// are due, so that it can prefetch: first with `false`, and a little later with `true`.
    #[inline(always)]
    pub fn pop(&mut self, coming: impl Fn(&[Entry<T>], bool)) -> Option<T> {
        let is_clear =
            |entry: &Entry<T>| self.late.peek().is_none_or(|late| entry.at < late.entry().at);
        let entry = match self.batch.get(self.next) {
            Some(entry) if is_clear(entry) && !self.next.is_multiple_of(GROUP) => {
                self.next += 1;
                *entry
            }
            _ => self.pop_and_look_ahead(coming)?,
        };
        self.len -= 1;
        self.now = entry.at;
        Some(entry.item)
    }

    /// Returns the events in an unspecified order.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        let near = self.batch[self.next..].iter().chain(&self.incoming).map(|entry| &entry.item);
        near.chain(self.late.iter().map(|late| &late.item)).chain(self.wheel.iter())
    }

    /// Returns when the next event is due.
    pub fn next_time(&mut self) -> Option<Time> {
        if self.next == self.batch.len() && self.late.is_empty() {
            self.refill();
        }
        let first = self.batch.get(self.next).map(|entry| entry.at);
        first.into_iter().chain(self.late.peek().map(|late| late.entry().at)).min()
    }

    /// Moves the clock on to a time before which no event is due.
    pub fn wait_until(&mut self, time: Time) {
        self.now = self.now.max(time);
    }

    /// Drops every event, and sets the clock back.
    pub fn rewind(&mut self, to: Time) {
        *self = Self { now: to, horizon: to, ..Self::default() };
    }

    /// Drops the events for which `keep` is false, except for the few that are about to be due.
    pub fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        self.file_incoming();
        self.wheel.retain(|item| {
            let is_kept = keep(item);
            self.len -= usize::from(!is_kept);
            is_kept
        });
    }

    #[inline(never)]
    fn pop_and_look_ahead(&mut self, coming: impl Fn(&[Entry<T>], bool)) -> Option<Entry<T>> {
        if self.next == self.batch.len() && self.late.is_empty() {
            self.refill();
            coming(&self.batch[..self.batch.len().min(GROUP)], false);
        }
        let rest = &self.batch[self.next..];
        let is_first = |entry: &&Entry<T>| {
            self.late.peek().is_none_or(|late| order(entry) <= order(&late.entry()))
        };
        let Some(entry) = rest.first().filter(is_first) else {
            return self.late.pop().map(|late| late.entry());
        };
        if self.next.is_multiple_of(GROUP) {
            let (near, far) = rest.split_at(rest.len().min(GROUP));
            coming(&far[..far.len().min(GROUP)], false);
            coming(near, true);
        }
        self.next += 1;
        Some(*entry)
    }

    #[inline(never)]
    fn file_incoming(&mut self) {
        self.incoming.iter().for_each(|entry| self.wheel.insert(*entry));
        self.incoming.clear();
    }

    #[inline(never)]
    fn push_late(&mut self, entry: Entry<T>) {
        self.late_count += 1;
        let order = u128::from(entry.at.0) << 64
            | u128::from(u64::from(entry.item.rank()) << 56 | self.late_count);
        self.late.push(Late { item: entry.item, order });
        if self.late.len() > MAX_LATE && self.horizon > self.now && self.wheel.reaches(self.now) {
            self.narrow();
        }
    }

    /// Moves all but the present instant back to the wheel. A batch that was taken in a quiet time
    /// may span hours, and a burst within it would otherwise all go through the heap.
    #[cold]
    fn narrow(&mut self) {
        self.horizon = self.now;
        self.file_incoming();
        let present = self.next + self.batch[self.next..].partition_point(|e| e.at == self.now);
        self.batch.drain(present..).for_each(|entry| self.wheel.insert(entry));
        for late in std::mem::take(&mut self.late).into_sorted_vec().into_iter().rev() {
            if late.entry().at == self.now {
                self.late.push(late);
            } else {
                self.wheel.insert(late.entry());
            }
        }
    }

    #[inline(never)]
    fn refill(&mut self) {
        self.file_incoming();
        self.batch.clear();
        self.next = 0;
        let level = loop {
            let Some((place, len)) = self.wheel.first() else { return };
            self.wheel.enter(place);
            if len <= SORTED_AT_ONCE || place.level() == 0 {
                break place.level();
            }
            self.wheel.sift(place, |_| true);
        };
        while let Some((place, len)) = self.wheel.first()
            && (self.batch.is_empty()
                || place.level() == level && len <= SORTED_AT_ONCE && self.batch.len() < BATCH)
        {
            self.horizon = self.wheel.bounds(place).1;
            self.wheel.take(place, &mut self.sorter.unsorted);
            self.sorter.sort_into(&mut self.batch, place.bits());
        }
    }
}

impl<T: Ranked> Default for Queue<T> {
    fn default() -> Self {
        Self {
            now: Time::ZERO,
            horizon: Time::ZERO,
            batch: Vec::new(),
            next: 0,
            late: BinaryHeap::new(),
            late_count: 0,
            incoming: Vec::with_capacity(INCOMING),
            wheel: Wheel::new(),
            sorter: Sorter::new(),
            len: 0,
        }
    }
}

impl<T: Copy> Late<T> {
    #[inline(always)]
    fn entry(&self) -> Entry<T> {
        Entry { at: Time((self.order >> 64) as u64), item: self.item }
    }
}

/// The order is reversed, so that the max-heap gives the earliest event.
impl<T> Ord for Late<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        other.order.cmp(&self.order)
    }
}

impl<T> PartialOrd for Late<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> PartialEq for Late<T> {
    fn eq(&self, other: &Self) -> bool {
        self.order == other.order
    }
}

impl<T> Eq for Late<T> {}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use sandtable_model::random::{Random, Stream};

    use super::*;

    impl Ranked for (u8, u64) {
        fn rank(&self) -> u8 {
            self.0
        }
    }

    /// Compares the queue with a sorted set, over bursts and lulls from ties to centuries.
    #[test]
    fn events_come_by_time_then_rank_then_first_in() {
        for seed in 0..100 {
            let mut random = Random::new(Stream::named(seed, &["queue"]));
            let (mut queue, mut sorted) = (Queue::default(), BTreeSet::new());
            let (mut serial, mut dropped) = (0, BTreeSet::new());
            for _ in 0..40 {
                let scale = 1 << random.draw().below(56);
                let grain = if random.draw().below(2) == 0 { 1 } else { scale / 4 + 1 };
                let most = if random.draw().below(20) == 0 { 5_000 } else { 200 };
                for _ in 0..random.draw().below(most) {
                    let at =
                        Time(queue.now().0 + (random.draw().below(scale) / grain * grain) as u64);
                    let item = ([0, 1, 7][random.draw().below(3)], serial);
                    serial += 1;
                    queue.push(at, item);
                    sorted.insert((at, item));
                }
                if random.draw().below(10) == 0 {
                    dropped.extend((0..serial).step_by(3));
                    queue.retain(|item| !dropped.contains(&item.1));
                    sorted.retain(|(_, item)| !dropped.contains(&item.1));
                }
                for _ in 0..random.draw().below(most) {
                    let next = std::iter::from_fn(|| queue.pop(|_, _| {}))
                        .find(|i| !dropped.contains(&i.1));
                    assert_eq!(
                        next.map(|item| (queue.now(), item)),
                        sorted.pop_first(),
                        "seed {seed}"
                    );
                }
            }
        }
    }

    #[test]
    fn the_last_instant_of_the_clock_can_be_reached() {
        let mut queue = Queue::default();
        (0..100).for_each(|n| queue.push(Time::NEVER, (0, n)));
        assert!((0..100).all(|n| queue.pop(|_, _| {}) == Some((0, n))));
        assert_eq!((queue.now(), queue.pop(|_, _| {}), queue.len()), (Time::NEVER, None, 0));
    }
}
