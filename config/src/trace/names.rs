//! The distinct names of millions of sandboxes, end to end in one string.

use std::hash::{BuildHasher, RandomState};

use hashbrown::HashTable;

#[derive(Default)]
pub(super) struct Names {
    text: String,
    /// For each name, its workload and the position in `text` at which it ends.
    entries: Vec<(u32, u32)>,
    positions: HashTable<u32>,
    hasher: RandomState,
}

impl Names {
    /// The position of a workload's sandbox, which is added if need be. `None` past 4 GiB of names.
    pub fn intern(&mut self, workload: u32, name: &str) -> Option<u32> {
        let Self { text, entries, positions, hasher } = self;
        let hash = hasher.hash_one((workload, name));
        if let Some(&at) = positions.find(hash, |&at| get(text, entries, at) == (workload, name)) {
            return Some(at);
        }
        let at = entries.len().try_into().ok()?;
        text.push_str(name);
        entries.push((workload, text.len().try_into().ok()?));
        positions.insert_unique(hash, at, |&at| hasher.hash_one(get(text, entries, at)));
        Some(at)
    }

    pub fn count(&self) -> usize {
        self.entries.len()
    }

    /// Returns the workload and the name at a position.
    pub fn get(&self, at: u32) -> (u32, &str) {
        get(&self.text, &self.entries, at)
    }

    /// Frees what only `intern` needs.
    pub fn close(&mut self) {
        self.positions = HashTable::new();
    }
}

fn get<'a>(text: &'a str, entries: &[(u32, u32)], at: u32) -> (u32, &'a str) {
    let start = at.checked_sub(1).map_or(0, |before| entries[before as usize].1);
    let (workload, end) = entries[at as usize];
    (workload, &text[start as usize..end as usize])
}
