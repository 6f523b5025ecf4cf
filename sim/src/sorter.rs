//! Sorts the events of one bucket by time and then rank, keeping the order of equals.
//!
//! Their times are usually spread evenly, so dealing them into bins by their leading bits leaves few
//! out of place. Comparing them all would cost a wrongly guessed branch for nearly every one.

use sandtable_model::units::Time;

use crate::queue::Ranked;
use crate::wheel::Entry;

/// Holds only scratch space.
pub(crate) struct Sorter<T> {
    unsorted: Vec<Entry<T>>,
    bins: Vec<u32>,
}

/// Up to so many in a bucket or in a bin are sorted by insertion.
const FEW: usize = 12;

impl<T: Ranked> Sorter<T> {
    pub fn new() -> Self {
        Self { unsorted: Vec::new(), bins: Vec::new() }
    }

    /// Only the lowest `bits` of their times may differ.
    #[inline]
    pub fn sort(&mut self, entries: &mut [Entry<T>], bits: u32) {
        if entries.len() > FEW && self.deal(entries, bits) > FEW {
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

    /// Puts them in the order of their bins, and returns how many the fullest has.
    fn deal(&mut self, entries: &mut [Entry<T>], bits: u32) -> usize {
        let leading = (entries.len().ilog2() + 2).min(bits);
        let bin =
            |entry: &Entry<T>| (entry.at.0 >> (bits - leading)) as usize & ((1 << leading) - 1);
        self.bins.clear();
        self.bins.resize(1 << leading, 0);
        let (bins, mut most, mut dealt) = (&mut self.bins[..], 0, 0);
        for entry in &*entries {
            bins[bin(entry)] += 1;
            most = most.max(bins[bin(entry)]);
        }
        bins.iter_mut().for_each(|count| dealt += std::mem::replace(count, dealt));
        self.unsorted.clear();
        self.unsorted.extend_from_slice(entries);
        for entry in &self.unsorted {
            let at = &mut bins[bin(entry)];
            entries[*at as usize] = *entry;
            *at += 1;
        }
        most as usize
    }
}

#[inline(always)]
pub(crate) fn order<T: Ranked>(entry: &Entry<T>) -> (Time, u8) {
    (entry.at, entry.item.rank())
}
