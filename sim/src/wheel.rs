//! Unsorted buckets of future events, ever wider the further away they are.
//!
//! An event's level is the highest byte in which its time differs from the cursor, and its bucket
//! is that byte's value. A bucket keeps the order in which its events came. Buckets are chains of
//! chunks from one pool, so memory follows the number of events and not where they once stood.

use sandtable_model::prefetch::prefetch;
use sandtable_model::units::Time;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry<T> {
    pub at: Time,
    pub item: T,
}

pub(crate) struct Wheel<T> {
    /// No event is earlier.
    cursor: u64,
    buckets: Box<[Bucket; BUCKETS]>,
    occupied: [u64; BUCKETS / 64],
    /// Which words of `occupied` are not zero.
    occupied_words: u32,
    entries: Vec<Entry<T>>,
    /// For each chunk, the next of its bucket.
    links: Vec<u32>,
    free_chunks: Vec<u32>,
}

/// A bucket's place: its level times 256, plus its byte.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place(usize);

#[derive(Clone, Copy, Default)]
struct Bucket {
    /// Its first chunk, and the position in `entries` after its last event.
    first: u32,
    end: u32,
    len: usize,
}

const BUCKETS: usize = 8 * 256;
const CHUNK: usize = 32;

impl Place {
    pub fn level(self) -> usize {
        self.0 / 256
    }
}

impl<T: Copy> Wheel<T> {
    pub fn new() -> Self {
        Self {
            cursor: 0,
            buckets: Box::new([Bucket::default(); BUCKETS]),
            occupied: [0; BUCKETS / 64],
            occupied_words: 0,
            entries: Vec::new(),
            links: Vec::new(),
            free_chunks: Vec::new(),
        }
    }

    #[inline(always)]
    pub fn insert(&mut self, entry: Entry<T>) {
        let level = ((entry.at.0 ^ self.cursor) | 1).ilog2() as usize / 8;
        let place = level * 256 + (entry.at.0 >> (8 * level)) as u8 as usize;
        let bucket = &mut self.buckets[place];
        bucket.len += 1;
        if bucket.end.is_multiple_of(CHUNK as u32) {
            self.extend(place, entry);
        }
        let end = &mut self.buckets[place].end;
        self.entries[*end as usize] = entry;
        *end += 1;
        // The bucket's next event is many events away, and will find its line in the cache.
        prefetch(self.entries.as_ptr().wrapping_add(*end as usize + 2));
    }

    /// The earliest bucket that holds anything, and how much.
    #[inline]
    pub fn first(&self) -> Option<(Place, usize)> {
        let word = self.occupied_words.trailing_zeros() as usize;
        let place = word * 64 + self.occupied.get(word)?.trailing_zeros() as usize;
        Some((Place(place), self.buckets[place].len))
    }

    /// The first and the last instant of a bucket.
    #[inline]
    pub fn bounds(&self, place: Place) -> (Time, Time) {
        let shift = 8 * place.level();
        let first = ((self.cursor >> shift) & !0xff | (place.0 % 256) as u64) << shift;
        (Time(first), Time(first | ((1 << shift) - 1)))
    }

    /// Moves the cursor up to the first bucket, whose events then belong to lower levels.
    #[inline]
    pub fn enter(&mut self, first: Place) {
        self.cursor = self.bounds(first).0.0;
    }

    /// Empties a bucket, in order. `visit` may insert.
    #[inline(always)]
    pub fn drain(&mut self, place: Place, mut visit: impl FnMut(&mut Self, Entry<T>)) {
        let Bucket { first: mut chunk, len: mut left, .. } =
            std::mem::take(&mut self.buckets[place.0]);
        let word = place.0 / 64;
        self.occupied[word] &= !(1 << (place.0 % 64));
        if self.occupied[word] == 0 {
            self.occupied_words &= !(1 << word);
        }
        while left > 0 {
            let (start, next) = (chunk as usize * CHUNK, self.links[chunk as usize]);
            // The next chunk lies anywhere, so it is fetched while this one is read.
            let ahead = if left > CHUNK { next as usize * CHUNK } else { start };
            for offset in 0..left.min(CHUNK) {
                prefetch(self.entries.as_ptr().wrapping_add(ahead + offset));
                let entry = self.entries[start + offset];
                visit(self, entry);
            }
            left = left.saturating_sub(CHUNK);
            self.free_chunks.push(chunk);
            chunk = next;
        }
    }

    /// Drops the events that `keep` refuses, and returns how many those were.
    pub fn retain(&mut self, keep: impl Fn(&T) -> bool) -> usize {
        let mut dropped = 0;
        for place in (0..BUCKETS).map(Place) {
            self.drain(place, |wheel, entry| match keep(&entry.item) {
                true => wheel.insert(entry),
                false => dropped += 1,
            });
        }
        dropped
    }

    /// Gives a bucket one more chunk.
    fn extend(&mut self, place: usize, filler: Entry<T>) {
        let chunk = self.free_chunks.pop().unwrap_or_else(|| {
            self.entries.extend([filler; CHUNK]);
            self.links.push(0);
            self.links.len() as u32 - 1
        });
        let bucket = &mut self.buckets[place];
        if bucket.len == 1 {
            bucket.first = chunk;
            self.occupied[place / 64] |= 1 << (place % 64);
            self.occupied_words |= 1 << (place / 64);
        } else {
            self.links[bucket.end as usize / CHUNK - 1] = chunk;
        }
        bucket.end = chunk * CHUNK as u32;
    }
}
