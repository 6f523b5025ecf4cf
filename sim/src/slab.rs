//! A slab of numbers with a free list, so that an insertion or a removal costs one write.

#[derive(Default)]
pub(crate) struct Slab {
    /// Each entry is a number, or else [`FREE`] combined with the index of the next free entry.
    places: Vec<u32>,
    /// The head of the free list, or `places.len()` if no entry is free.
    first_free: u32,
}

const FREE: u32 = 1 << 31;

impl Slab {
    /// Stores a number, and returns its index.
    #[inline(always)]
    pub fn insert(&mut self, number: u32) -> u32 {
        let place = self.first_free;
        self.first_free = match self.places.get_mut(place as usize) {
            Some(free) => std::mem::replace(free, number) & !FREE,
            None => {
                self.places.push(number);
                place + 1
            }
        };
        place
    }

    #[inline(always)]
    pub fn remove(&mut self, place: u32) {
        self.places[place as usize] = FREE | std::mem::replace(&mut self.first_free, place);
    }

    pub fn drain(&mut self) -> impl Iterator<Item = u32> {
        self.first_free = 0;
        self.places.drain(..).filter(|number| number & FREE == 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn places_are_used_again_and_only_members_are_drained() {
        let mut slab = Slab::default();
        assert_eq!([10, 11, 12].map(|number| slab.insert(number)), [0, 1, 2]);
        [0, 2].into_iter().for_each(|place| slab.remove(place));
        assert_eq!([13, 14, 15].map(|number| slab.insert(number)), [2, 0, 3]);
        slab.remove(1);
        assert_eq!(slab.drain().collect::<Vec<_>>(), [14, 13, 15]);
        assert_eq!(slab.insert(16), 0);
    }
}
