//! A list on disk that is written once, and then read at any position through a cache of pages.

use std::marker::PhantomData;
use std::sync::{Mutex, PoisonError};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::scratch::Scratch;
use crate::error::Error;

/// This many items are decoded at once. A sandbox that lives long costs one page whenever it acts.
const PAGE: u64 = 16;

#[derive(Debug)]
pub struct ColumnWriter<T> {
    pages: Pages,
    /// Where the page that is being written begins.
    begun: u64,
    items: PhantomData<fn() -> T>,
}

#[derive(Debug)]
pub struct Column<T> {
    pages: Pages,
    /// A page can be only in the slot that the last bits of its number give.
    cache: Box<[Mutex<Slot<T>>]>,
}

#[derive(Debug, Default)]
struct Pages {
    bytes: Scratch,
    /// For each page, where its bytes begin and end.
    index: Scratch,
    count: u64,
}

#[derive(Debug)]
struct Slot<T> {
    page: Option<u64>,
    items: Vec<T>,
}

impl<T> Default for ColumnWriter<T> {
    fn default() -> Self {
        Self { pages: Pages::default(), begun: 0, items: PhantomData }
    }
}

impl<T> ColumnWriter<T> {
    pub fn count(&self) -> u64 {
        self.pages.count
    }

    /// Adds an item, or anything that it borrows as, such as a `str` for a `String`.
    pub fn push<B: Serialize + ?Sized>(&mut self, item: &B) -> Result<(), Error>
    where
        T: std::borrow::Borrow<B>,
    {
        super::encode(&item, &mut self.pages.bytes.tail);
        self.pages.count += 1;
        if self.pages.count.is_multiple_of(PAGE) { self.close_page() } else { Ok(()) }
    }

    /// Returns the list, with a cache of about `cached` items.
    pub fn finish(mut self, cached: u64) -> Result<Column<T>, Error> {
        self.close_page()?;
        let slots = cached.min(self.pages.count).div_ceil(PAGE).next_power_of_two();
        let cache = (0..slots).map(|_| Mutex::new(Slot { page: None, items: Vec::new() }));
        Ok(Column { pages: self.pages, cache: cache.collect() })
    }

    fn close_page(&mut self) -> Result<(), Error> {
        let Pages { bytes, index, .. } = &mut self.pages;
        let begun = std::mem::replace(&mut self.begun, bytes.length());
        index.tail.extend([begun, self.begun].map(u64::to_le_bytes).as_flattened());
        index.flush().and_then(|()| bytes.flush())
    }
}

impl<T: DeserializeOwned + Clone> Column<T> {
    pub fn count(&self) -> u64 {
        self.pages.count
    }

    #[inline]
    pub fn get(&self, position: u64) -> T {
        let page = position / PAGE;
        let slot = &self.cache[page as usize & (self.cache.len() - 1)];
        let slot = &mut *slot.lock().unwrap_or_else(PoisonError::into_inner);
        if slot.page != Some(page) {
            self.load(page, slot);
        }
        slot.items[(position % PAGE) as usize].clone()
    }

    #[inline(never)]
    fn load(&self, page: u64, slot: &mut Slot<T>) {
        // Only a failing disk can lose a file that is open and has no name, and no run survives that.
        let bytes = self.pages.read(page).unwrap_or_else(|error| panic!("{error}"));
        let (mut rest, count) = (&bytes[..], PAGE.min(self.pages.count - page * PAGE));
        slot.items.clear();
        slot.items.extend((0..count).map(|_| super::decode::<T>(&mut rest)));
        slot.page = Some(page);
    }
}

impl Pages {
    fn read(&self, page: u64) -> Result<Vec<u8>, Error> {
        let mut ends = [[0; 8]; 2];
        self.index.read(page * size_of_val(&ends) as u64, ends.as_flattened_mut())?;
        let [start, end] = ends.map(u64::from_le_bytes);
        let mut bytes = vec![0; (end - start) as usize];
        self.bytes.read(start, &mut bytes).map(|()| bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_item_comes_back_in_any_order_through_a_small_cache() {
        const COUNT: u64 = 200_003;
        let (mut writer, item) = (ColumnWriter::<String>::default(), |n: u64| format!("item {n}"));
        (0..COUNT).for_each(|n| writer.push(item(n).as_str()).unwrap());
        let column = writer.finish(100).unwrap();
        assert_eq!(column.cache.len(), 8);
        for position in (0..20_000).map(|n| n * 7_919 % COUNT).chain(COUNT - 40..COUNT) {
            assert_eq!(column.get(position), item(position));
        }
    }
}
