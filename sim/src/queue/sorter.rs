//! Sorts the events of one bucket by time and then rank, keeping the order of equals.
//!
//! Their times are usually spread evenly, so a counting sort by their leading bits leaves few out
//! of place. A comparison sort would cost a branch misprediction for nearly every event.

use sandtable_model::units::Time;

use crate::queue::Ranked;
use crate::queue::wheel::Entry;

pub(crate) struct Sorter<T> {
    pub unsorted: Vec<Entry<T>>,
    bins: Vec<u32>,
}

/// Up to this many events in a bucket or in a bin are sorted by insertion.
const FEW: usize = 15;

impl<T: Ranked> Sorter<T> {
    pub fn new() -> Self {
        Self { unsorted: Vec::new(), bins: Vec::new() }
    }

    /// Moves the unsorted events to the end of `sorted`. Only the lowest `bits` of their times may differ.
    #[inline]
    pub fn sort_into(&mut self, sorted: &mut Vec<Entry<T>>, bits: u32) {
        let start = sorted.len();
        sorted.extend_from_slice(&self.unsorted);
        let entries = &mut sorted[start..];
        let is_uneven = entries.len() > FEW && self.deal(entries, bits) > FEW;
        self.unsorted.clear();
        if is_uneven {
            return entries.sort_by_key(order);
        }
        for next in 1..entries.len() {
            if entries[next].at > entries[next - 1].at {
                continue;
            }
            let (entry, mut at) = (entries[next], next);
            while at > 0 && order(&entry) < order(&entries[at - 1]) {
                entries[at] = entries[at - 1];
                at -= 1;
            }
            entries[at] = entry;
        }
    }

    /// Writes the unsorted events in the order of their bins, and returns a bound on a bin's size.
    #[inline(never)]
    fn deal(&mut self, into: &mut [Entry<T>], bits: u32) -> usize {
        let leading = (into.len().ilog2() + 2).min(bits);
        self.bins.clear();
        self.bins.resize(1 << leading, 0);
        let (bins, shift) = (&mut self.bins[..], bits - leading);
        let Some(mask) = bins.len().checked_sub(1) else { return 0 };
        let bin = |entry: &Entry<T>| (entry.at.0 >> shift) as usize & mask;
        self.unsorted.iter().for_each(|entry| bins[bin(entry)] += 1);
        let (most, mut dealt) = (bins.iter().fold(0, |most, count| most | count), 0);
        bins.iter_mut().for_each(|count| dealt += std::mem::replace(count, dealt));
        for entry in &self.unsorted {
            let at = &mut bins[bin(entry)];
            into[*at as usize] = *entry;
            *at += 1;
        }
        most as usize
    }
}

#[inline(always)]
pub(crate) fn order<T: Ranked>(entry: &Entry<T>) -> (Time, u8) {
    (entry.at, entry.item.rank())
}
