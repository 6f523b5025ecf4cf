//! A hierarchical timing wheel: unsorted buckets of events, wider the further away they are.
//!
//! A time is read as digits of [`DIGIT`] bits. An event's level is the highest digit in which its time
//! differs from the cursor, and its bucket is that digit's value. A bucket keeps the order in which its
//! events came. Buckets are chains of chunks from one pool, so memory follows the number of events and
//! not where they once stood.

use std::ops::Range;

use sandtable_model::prefetch::prefetch;
use sandtable_model::units::Time;

#[derive(Clone, Copy, Debug)]
pub struct Entry<T> {
    pub at: Time,
    pub item: T,
}

pub(crate) struct Wheel<T> {
    /// No event in the wheel is earlier than this time.
    cursor: u64,
    /// For each bucket, the position in `entries` after its last event.
    ends: Box<[u32; BUCKETS]>,
    chains: Box<[Chain; BUCKETS]>,
    /// A bit for each bucket that holds anything, and above those a bit for each word that is not zero.
    occupied: [u64; BUCKETS / 64],
    occupied_words: [u64; BUCKETS.div_ceil(64 * 64)],
    entries: Vec<Entry<T>>,
    /// For each chunk, the next chunk of the same bucket.
    links: Vec<u32>,
    free_chunks: Vec<u32>,
}

/// A bucket's index, which has its level in the high bits and its digit in the low ones.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place(usize);

#[derive(Clone, Copy, Default)]
struct Chain {
    first: u32,
    chunks: u32,
}

/// This gives buckets of 2 µs, 4 ms and 9 s, so that most delays are moved once at the most.
const DIGIT: u32 = 11;
const BUCKETS: usize = (u64::BITS.div_ceil(DIGIT) as usize) << DIGIT;
const CHUNK: usize = 32;

impl Place {
    pub fn level(self) -> u32 {
        (self.0 >> DIGIT) as u32
    }

    /// Returns how many of the lowest bits may differ between the times of the bucket's events.
    pub fn bits(self) -> u32 {
        self.level() * DIGIT
    }
}

impl<T: Copy> Wheel<T> {
    pub fn new() -> Self {
        Self {
            cursor: 0,
            ends: Box::new([0; BUCKETS]),
            chains: Box::new([Chain::default(); BUCKETS]),
            occupied: [0; _],
            occupied_words: [0; _],
            entries: Vec::new(),
            links: Vec::new(),
            free_chunks: Vec::new(),
        }
    }

    #[inline(always)]
    pub fn insert(&mut self, entry: Entry<T>) {
        let level = ((entry.at.0 ^ self.cursor) | 1).ilog2() / DIGIT;
        let digit = (entry.at.0 >> (DIGIT * level)) as usize % (1 << DIGIT);
        let place = ((level as usize) << DIGIT) + digit;
        let mut end = self.ends[place] as usize;
        if end.is_multiple_of(CHUNK) {
            end = self.extend(place, entry);
        }
        self.ends[place] = end as u32 + 1;
        self.entries[end] = entry;
    }

    /// Returns the earliest bucket that is not empty, and how many events it holds.
    #[inline]
    pub fn first(&self) -> Option<(Place, usize)> {
        let (at, words) = self.occupied_words.iter().enumerate().find(|(_, words)| **words != 0)?;
        let word = at * 64 + words.trailing_zeros() as usize;
        let place = Place(word * 64 + self.occupied[word].trailing_zeros() as usize);
        Some((place, self.len(place)))
    }

    /// Returns the first and the last instant of a bucket.
    #[inline]
    pub fn bounds(&self, place: Place) -> (Time, Time) {
        let above = self.cursor >> place.bits() >> DIGIT << DIGIT;
        let first = (above | (place.0 % (1 << DIGIT)) as u64) << place.bits();
        (Time(first), Time(first | ((1 << place.bits()) - 1)))
    }

    /// Moves the cursor up to the first bucket, whose events then belong to lower levels.
    #[inline]
    pub fn enter(&mut self, first: Place) {
        self.cursor = self.bounds(first).0.0;
    }

    /// Empties a bucket to the end of `into`.
    #[inline]
    pub fn take(&mut self, place: Place, into: &mut Vec<Entry<T>>) {
        self.drain(place, |wheel, chunk| into.extend_from_slice(&wheel.entries[chunk]));
    }

    /// Empties a bucket, and inserts again those of its events for which `keep` holds.
    pub fn sift(&mut self, place: Place, mut keep: impl FnMut(&T) -> bool) {
        self.drain(place, |wheel, chunk| {
            for at in chunk {
                let entry = wheel.entries[at];
                if keep(&entry.item) {
                    wheel.insert(entry);
                }
            }
        });
    }

    /// Whether an event at this time may still be inserted.
    pub fn reaches(&self, time: Time) -> bool {
        self.cursor <= time.0
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        let words = self.occupied.iter().enumerate().filter(|(_, word)| **word != 0);
        words.flat_map(|(at, _)| at * 64..(at + 1) * 64).flat_map(|place| {
            let next = |chunk: &u32| Some(self.links[*chunk as usize]);
            let chunks = std::iter::successors(
                (self.chains[place].chunks > 0).then_some(self.chains[place].first),
                next,
            );
            let entries = chunks.flat_map(|chunk| &self.entries[chunk as usize * CHUNK..][..CHUNK]);
            entries.take(self.len(Place(place))).map(|entry| &entry.item)
        })
    }

    /// Drops the events for which `keep` is false.
    pub fn retain(&mut self, mut keep: impl FnMut(&T) -> bool) {
        for place in (0..BUCKETS).map(Place) {
            if self.len(place) > 0 {
                self.sift(place, &mut keep);
            }
        }
    }

    #[inline]
    fn len(&self, place: Place) -> usize {
        let unused = self.ends[place.0].wrapping_neg() as usize % CHUNK;
        self.chains[place.0].chunks as usize * CHUNK - unused
    }

    /// Empties a bucket, and passes `visit` its ranges of `entries` in order. `visit` may insert.
    #[inline(always)]
    fn drain(&mut self, place: Place, mut visit: impl FnMut(&mut Self, Range<usize>)) {
        let mut left = self.len(place);
        let mut chunk = std::mem::take(&mut self.chains[place.0]).first;
        self.ends[place.0] = 0;
        let word = place.0 / 64;
        self.occupied[word] &= !(1 << (place.0 % 64));
        self.occupied_words[word / 64] &= !(u64::from(self.occupied[word] == 0) << (word % 64));
        while left > 0 {
            let (start, next) = (chunk as usize * CHUNK, self.links[chunk as usize]);
            if left > CHUNK {
                // The next chunk may be anywhere, so it is prefetched while this one is read.
                let ahead = self.entries.as_ptr().wrapping_add(next as usize * CHUNK);
                let lines = (0..size_of::<[Entry<T>; CHUNK]>()).step_by(64);
                lines.for_each(|line| prefetch(ahead.wrapping_byte_add(line)));
            }
            visit(self, start..start + left.min(CHUNK));
            left = left.saturating_sub(CHUNK);
            self.free_chunks.push(chunk);
            chunk = next;
        }
    }

    /// Gives a bucket one more chunk, and returns where that begins.
    #[cold]
    fn extend(&mut self, place: usize, filler: Entry<T>) -> usize {
        let chunk = self.free_chunks.pop().unwrap_or_else(|| {
            self.entries.extend([filler; CHUNK]);
            self.links.push(0);
            self.links.len() as u32 - 1
        });
        let chain = &mut self.chains[place];
        chain.chunks += 1;
        if chain.chunks == 1 {
            chain.first = chunk;
            self.occupied[place / 64] |= 1 << (place % 64);
            self.occupied_words[place / 64 / 64] |= 1 << (place / 64 % 64);
        } else {
            self.links[self.ends[place] as usize / CHUNK - 1] = chunk;
        }
        chunk as usize * CHUNK
    }
}
