//! The event queue: by time, then by rank, then first in, first out.
//!
//! Only the next few dozen events are ever sorted. The rest lie in the buckets of a wheel, and a
//! bucket is split only while it holds too many, so the width of a batch follows event density.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use sandtable_model::edge::Rank;
use sandtable_model::units::Time;

use crate::wheel::{Entry, Wheel};

pub trait Ranked: Copy {
    fn rank(&self) -> Rank;
}

pub struct Queue<T> {
    now: Time,
    /// Events up to this instant are in `batch` or `late`, and later ones are in `wheel`.
    horizon: Time,
    /// Sorted; the events before `next` are done.
    batch: Vec<Entry<T>>,
    next: usize,
    /// Events that came after their batch was sorted.
    late: BinaryHeap<Late<T>>,
    late_count: u64,
    wheel: Wheel<T>,
    len: usize,
}

struct Late<T> {
    entry: Entry<T>,
    order: (Time, Rank, u64),
}

/// Large enough for the cache misses of one batch to overlap, small enough to sort cheaply.
const BATCH: usize = 48;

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

    /// A time in the past means now.
    #[inline(always)]
    pub fn push(&mut self, at: Time, item: T) {
        self.len += 1;
        if at > self.horizon {
            self.wheel.insert(Entry { at, item });
        } else {
            self.push_late(Entry { at: at.max(self.now), item });
        }
    }

    /// Takes the next event and moves the clock to it. `coming` hears of most events a little
    /// before they are due.
    #[inline(always)]
    pub fn pop(&mut self, coming: impl FnMut(&T)) -> Option<T> {
        if self.next == self.batch.len() && self.late.is_empty() {
            self.refill(coming);
        }
        let entry = match (self.batch.get(self.next), self.late.peek()) {
            (Some(entry), late) if late.is_none_or(|late| order(entry) <= order(&late.entry)) => {
                self.next += 1;
                *entry
            }
            _ => self.late.pop()?.entry,
        };
        self.len -= 1;
        self.now = entry.at;
        Some(entry.item)
    }

    /// Drops the events that `keep` refuses, except for the few that are about to be due.
    pub fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        self.len -= self.wheel.retain(keep);
    }

    fn push_late(&mut self, entry: Entry<T>) {
        self.late_count += 1;
        self.late.push(Late { entry, order: (entry.at, entry.item.rank(), self.late_count) });
        if self.late.len() > BATCH && self.horizon > self.now {
            self.narrow();
        }
    }

    /// Gives all but the present instant back to the wheel. A batch that was taken in a quiet time
    /// may span hours, and a burst within it would otherwise all go through the heap.
    #[cold]
    fn narrow(&mut self) {
        self.horizon = self.now;
        let present = self.next + self.batch[self.next..].partition_point(|e| e.at == self.now);
        self.batch.drain(present..).for_each(|entry| self.wheel.insert(entry));
        for late in std::mem::take(&mut self.late).into_sorted_vec().into_iter().rev() {
            if late.entry.at == self.now {
                self.late.push(late);
            } else {
                self.wheel.insert(late.entry);
            }
        }
    }

    #[inline(never)]
    fn refill(&mut self, mut coming: impl FnMut(&T)) {
        self.batch.clear();
        self.next = 0;
        let level = loop {
            let Some((place, len)) = self.wheel.first() else { return };
            self.wheel.enter(place);
            if len <= BATCH || place.level() == 0 {
                break place.level();
            }
            self.wheel.drain(place, Wheel::insert);
        };
        while let Some((place, len)) = self.wheel.first()
            && (self.batch.is_empty() || place.level() == level && self.batch.len() + len <= BATCH)
        {
            let start = self.batch.len();
            self.horizon = self.wheel.bounds(place).1;
            self.wheel.drain(place, |_, entry| {
                coming(&entry.item);
                self.batch.push(entry);
            });
            self.batch[start..].sort_by_key(order);
        }
    }
}

impl<T: Copy> Default for Queue<T> {
    fn default() -> Self {
        Self {
            now: Time::ZERO,
            horizon: Time::ZERO,
            batch: Vec::new(),
            next: 0,
            late: BinaryHeap::new(),
            late_count: 0,
            wheel: Wheel::new(),
            len: 0,
        }
    }
}

#[inline(always)]
fn order<T: Ranked>(entry: &Entry<T>) -> (Time, Rank) {
    (entry.at, entry.item.rank())
}

/// Reversed, so that the heap gives the earliest.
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

    impl Ranked for (Rank, u64) {
        fn rank(&self) -> Rank {
            self.0
        }
    }

    /// Bursts and lulls at every scale from ties to centuries, beside a sorted set.
    #[test]
    fn events_come_by_time_then_rank_then_first_in() {
        for seed in 0..200 {
            let mut random = Random::new(Stream::named(seed, &["queue"]));
            let (mut queue, mut sorted) = (Queue::default(), BTreeSet::new());
            let (mut serial, mut dropped) = (0, BTreeSet::new());
            for _ in 0..40 {
                let scale = 1 << random.draw().below(56);
                let grain = if random.draw().below(2) == 0 { 1 } else { scale / 4 + 1 };
                for _ in 0..random.draw().below(200) {
                    let at =
                        Time(queue.now().0 + (random.draw().below(scale) / grain * grain) as u64);
                    let item =
                        ([Rank::Work, Rank::Ttl, Rank::Arrival][random.draw().below(3)], serial);
                    serial += 1;
                    queue.push(at, item);
                    sorted.insert((at, item));
                }
                if random.draw().below(10) == 0 {
                    dropped.extend((0..serial).step_by(3));
                    queue.retain(|item| !dropped.contains(&item.1));
                    sorted.retain(|(_, item)| !dropped.contains(&item.1));
                }
                for _ in 0..random.draw().below(200) {
                    let next =
                        std::iter::from_fn(|| queue.pop(|_| {})).find(|i| !dropped.contains(&i.1));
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
        (0..100).for_each(|n| queue.push(Time::NEVER, (Rank::Work, n)));
        assert!((0..100).all(|n| queue.pop(|_| {}) == Some((Rank::Work, n))));
        assert_eq!((queue.now(), queue.pop(|_| {}), queue.len()), (Time::NEVER, None, 0));
    }
}
