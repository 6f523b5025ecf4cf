//! An external merge sort: records are sorted in runs that fit in memory, and the runs are merged.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::ops::Range;

use serde::Serialize;

use super::scratch::Scratch;
use crate::error::Error;
use crate::trace::budget;

/// A run has at most this many bytes, and no more than this share of the memory that is left.
const RUN_BYTES: Range<usize> = 1 << 18..16 << 20;
const SHARE_OF_MEMORY: u64 = 32;
/// Each run is read back in pieces of this size, unless there are very many.
const PIECE_BYTES: Range<usize> = 4 << 10..64 << 10;
/// In a run, each record follows its key and its length.
const HEADER: usize = 12;

/// Orders two records that have the same key.
type Tie = fn(&[u8], &[u8]) -> Ordering;

/// Sorts records by a number, then by their `tie`, and then in the order in which they came.
pub struct Sorter {
    tie: Tie,
    entries: Vec<Entry>,
    bytes: Vec<u8>,
    /// The size of a run. It is measured only once the records pass the least size.
    most: Option<usize>,
    scratch: Scratch,
    runs: Vec<Range<u64>>,
}

#[derive(Clone, Copy)]
struct Entry {
    key: u64,
    start: u32,
    end: u32,
}

/// The records of a [`Sorter`] in order.
pub struct Sorted {
    scratch: Scratch,
    /// A run is large to move, and the heap moves them for every record.
    #[expect(clippy::vec_box)]
    waiting: Vec<Box<Run>>,
    runs: BinaryHeap<Box<Run>>,
    piece: usize,
}

/// A run that is being read. Its `key` and `record` are those of its first record not yet passed.
struct Run {
    key: u64,
    record: Range<usize>,
    buffer: Vec<u8>,
    unread: Range<u64>,
    tie: Tie,
}

impl Default for Sorter {
    fn default() -> Self {
        Self::new(|_, _| Ordering::Equal)
    }
}

impl Sorter {
    pub fn new(tie: Tie) -> Self {
        let (entries, bytes, scratch, runs) = Default::default();
        Self { tie, entries, bytes, most: None, scratch, runs }
    }

    #[inline]
    pub fn push(&mut self, key: u64, record: &impl Serialize) -> Result<(), Error> {
        let start = self.bytes.len() as u32;
        super::encode(record, &mut self.bytes);
        let end = u32::try_from(self.bytes.len())
            .map_err(|_| Error::input("this sandbox takes more than the limit of 4 GiB"))?;
        self.entries.push(Entry { key, start, end });
        let size = self.bytes.len() + size_of::<Entry>() * self.entries.len();
        let most = || ((budget::left() / SHARE_OF_MEMORY) as usize).min(RUN_BYTES.end);
        if size > RUN_BYTES.start && size > *self.most.get_or_insert_with(most) {
            self.write_run()?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Sorted, Error> {
        self.write_run()?;
        let run = |unread| Run { key: 0, record: 0..0, buffer: Vec::new(), unread, tie: self.tie };
        let piece = self.most.unwrap_or(0) / self.runs.len();
        Ok(Sorted {
            waiting: self.runs.iter().cloned().map(run).map(Box::new).collect(),
            runs: BinaryHeap::new(),
            piece: piece.clamp(PIECE_BYTES.start, PIECE_BYTES.end),
            scratch: self.scratch,
        })
    }

    #[inline(never)]
    fn write_run(&mut self) -> Result<(), Error> {
        let Self { tie, entries, bytes, scratch, .. } = self;
        let record = |entry: &Entry| &bytes[entry.start as usize..entry.end as usize];
        entries.sort_unstable_by_key(|entry| entry.key);
        if !bytes.is_empty() {
            for tied in entries.chunk_by_mut(|a, b| a.key == b.key).filter(|it| it.len() > 1) {
                tied.sort_unstable_by(|a, b| tie(record(a), record(b)).then(a.start.cmp(&b.start)));
            }
        }
        let start = scratch.length();
        for entry in entries.drain(..) {
            scratch.tail.extend(entry.key.to_le_bytes());
            scratch.tail.extend((entry.end - entry.start).to_le_bytes());
            scratch.tail.extend_from_slice(record(&entry));
            scratch.flush()?;
        }
        self.runs.push(start..scratch.length());
        self.bytes.clear();
        Ok(())
    }
}

impl Sorted {
    /// Returns the next record, and its key.
    #[inline]
    pub fn next(&mut self) -> Result<Option<(u64, &[u8])>, Error> {
        if let Some(mut run) = self.runs.peek_mut()
            && !run.advance(&self.scratch, self.piece)?
        {
            PeekMut::pop(run);
        }
        while let Some(mut run) = self.waiting.pop() {
            if run.advance(&self.scratch, self.piece)? {
                self.runs.push(run);
            }
        }
        Ok(self.runs.peek().map(|run| (run.key, run.record())))
    }
}

impl Run {
    fn record(&self) -> &[u8] {
        &self.buffer[self.record.clone()]
    }

    /// Moves to the next record, and returns whether there is one.
    #[inline]
    fn advance(&mut self, scratch: &Scratch, piece: usize) -> Result<bool, Error> {
        loop {
            let (rest, mut needed) = (&self.buffer[self.record.end..], HEADER);
            if let Some((key, after)) = rest.split_first_chunk()
                && let Some(length) = after.first_chunk()
            {
                needed += u32::from_le_bytes(*length) as usize;
                if rest.len() >= needed {
                    self.key = u64::from_le_bytes(*key);
                    self.record = self.record.end + HEADER..self.record.end + needed;
                    return Ok(true);
                }
            }
            if self.unread.is_empty() {
                return Ok(false);
            }
            self.refill(scratch, piece.max(needed))?;
        }
    }

    #[inline(never)]
    fn refill(&mut self, scratch: &Scratch, most: usize) -> Result<(), Error> {
        self.buffer.drain(..std::mem::take(&mut self.record).end);
        let (held, more) =
            (self.buffer.len(), (self.unread.end - self.unread.start).min(most as u64));
        self.buffer.resize(held + more as usize, 0);
        scratch.read(self.unread.start, &mut self.buffer[held..])?;
        self.unread.start += more;
        Ok(())
    }
}

/// The run with the first record is the greatest, since that is the one that a heap gives.
impl Ord for Run {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        (other.key.cmp(&self.key))
            .then_with(|| (self.tie)(other.record(), self.record()))
            .then_with(|| other.unread.end.cmp(&self.unread.end))
    }
}

impl PartialOrd for Run {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Run {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Run {}

#[cfg(test)]
mod tests {
    use super::super::decode;
    use super::*;

    #[test]
    fn many_runs_merge_as_a_stable_sort_would_order_them() {
        let mut sorter = Sorter::new(|a, b| a[0].cmp(&b[0]));
        sorter.most = Some(RUN_BYTES.start);
        // A few records are longer than a piece of a run.
        let text =
            |n: u64| "x".repeat(if n.is_multiple_of(9_001) { 70_000 } else { n as usize % 9 });
        let mut all: Vec<_> = (0..100_000).map(|n| (n * 7_919 % 101, (n % 7) as u8, n)).collect();
        all.iter().for_each(|&(key, tie, n)| sorter.push(key, &(tie, n, text(n))).unwrap());
        assert!(sorter.runs.len() > 10 && sorter.scratch.length() > 2 << 20);
        all.sort_by_key(|&(key, tie, _)| (key, tie));
        let mut sorted = sorter.finish().unwrap();
        for (key, tie, n) in all {
            let (found, mut record) = sorted.next().unwrap().unwrap();
            assert_eq!((found, decode(&mut record)), (key, (tie, n, text(n))));
        }
        assert!(sorted.next().unwrap().is_none());
    }
}
