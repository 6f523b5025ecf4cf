//! A side table with a row for each sandbox, for the features that a scenario may not use.

use std::ops::{Index, IndexMut};

use crate::ids::SandboxId;
use crate::prefetch::prefetch_row;

/// A row for each sandbox's slot. The table grows only as far as a sandbox has asked for its row.
#[derive(Default)]
pub struct Slots<T>(Vec<T>);

impl<T: Default> Slots<T> {
    /// Makes sure that a sandbox has a row, which is as the slot's last sandbox left it.
    pub fn fresh(&mut self, id: SandboxId) -> &mut T {
        if self.0.len() <= id.slot as usize {
            self.0.resize_with(id.slot as usize + 1, T::default);
        }
        &mut self[id]
    }

    pub fn get(&self, id: SandboxId) -> Option<&T> {
        self.0.get(id.slot as usize)
    }

    #[inline(always)]
    pub fn get_mut(&mut self, id: SandboxId) -> Option<&mut T> {
        self.0.get_mut(id.slot as usize)
    }

    #[inline]
    pub fn prefetch(&self, id: SandboxId) {
        prefetch_row(self.0.as_ptr().wrapping_add(id.slot as usize));
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter()
    }
}

impl<T> Index<SandboxId> for Slots<T> {
    type Output = T;
    #[inline]
    fn index(&self, id: SandboxId) -> &T {
        &self.0[id.slot as usize]
    }
}

impl<T> IndexMut<SandboxId> for Slots<T> {
    #[inline]
    fn index_mut(&mut self, id: SandboxId) -> &mut T {
        &mut self.0[id.slot as usize]
    }
}
