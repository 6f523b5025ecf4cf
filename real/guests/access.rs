//! The accesses that the probe and the process guest make before a command: to memory and layers.
//!
//! An access is encoded like a command (see `work.rs`), with its kind in place of the threads. It
//! gets no answer of its own: accesses come in one write with the command that follows them.

/// Sets aside this many bytes. What the guest keeps grows from their start, and scratch from their end.
pub const RESERVE: u16 = 0x8000;
/// Takes the next layer, whose contents have this seed.
pub const MOUNT: u16 = 0x8001;
/// Touches this many more bytes.
pub const GROW: u16 = 0x8002;
/// Touches this many bytes, and keeps them for the next command.
pub const SCRATCH: u16 = 0x8003;
/// Touches this many bytes, and frees them after the work. A microVM cannot do this.
pub const BORROW: u16 = 0x8004;
/// Reads this many more bytes of a layer. The layer's position is added to the kind.
pub const READ: u16 = 0x8100;

/// The guest sends this in place of `DONE` if a layer did not hold the expected bytes.
pub const MISREAD: u8 = 0x15;
/// The most words in one write: what the serial port's FIFO holds.
pub const MAX_WORDS: usize = 8;
pub const MAX_LAYERS: usize = 64;
pub const PAGE: u64 = 4096;
/// What the probe guest needs for itself and its page tables, below what it sets aside.
pub const PROBE_MEMORY: u64 = 16 << 20;

/// An access has as many bits for its amount as a command has for its rounds.
const AMOUNT_BITS: u32 = 48;

/// Where a guest's memory and layers are.
pub trait Machine {
    fn reserve(&mut self, bytes: u64);
    /// The address of a page of what was reserved.
    fn page(&self, offset: u64) -> *mut u8;
    fn mount(&mut self, position: usize) -> *const u64;
}

/// A guest's memory and layers so far. It starts as all zeros, so it takes no room in the binary.
pub struct Accessor {
    reserved: u64,
    grown: u64,
    /// The offsets that are to be freed after the work.
    pub borrowed: core::ops::Range<u64>,
    pub has_misread: bool,
    mounted: usize,
    layers: [Layer; MAX_LAYERS],
}

#[derive(Clone, Copy)]
struct Layer {
    words: *const u64,
    seed: u64,
    read: u64,
}

pub fn word(kind: u16, amount: u64) -> u64 {
    (kind as u64) << AMOUNT_BITS | amount & ((1 << AMOUNT_BITS) - 1)
}

/// Returns the bytes to reserve for `room`: one page more, so that the two ends never share one.
pub fn reserved(room: u64) -> u64 {
    if room == 0 { 0 } else { (room.div_ceil(PAGE) + 1).saturating_mul(PAGE) }
}

pub fn is_access(word: u64) -> bool {
    (word >> AMOUNT_BITS) as u16 >= RESERVE
}

/// Returns the word at a position in a layer. It has no zero byte, so a hole never matches it.
pub fn content(seed: u64, position: u64) -> u64 {
    (seed << 16).wrapping_add(position).wrapping_mul(0x9e37_79b9_7f4a_7c15) | 0x0101_0101_0101_0101
}

impl Accessor {
    pub const NEW: Self = Self {
        reserved: 0,
        grown: 0,
        borrowed: 0..0,
        has_misread: false,
        mounted: 0,
        layers: [Layer { words: core::ptr::null(), seed: 0, read: 0 }; MAX_LAYERS],
    };

    /// Makes the access that `word` encodes, or returns false for a command. The agent keeps every
    /// access within what was reserved and mounted.
    pub unsafe fn take(&mut self, word: u64, machine: &mut impl Machine) -> bool {
        let (kind, amount) = ((word >> AMOUNT_BITS) as u16, word & ((1 << AMOUNT_BITS) - 1));
        let mut touched = 0..0;
        match kind {
            RESERVE => {
                self.reserved = amount;
                machine.reserve(amount);
            }
            MOUNT => {
                let layer = &mut self.layers[self.mounted % MAX_LAYERS];
                (layer.words, layer.seed) = (machine.mount(self.mounted), amount);
                self.mounted += 1;
            }
            GROW => {
                touched = self.grown.next_multiple_of(PAGE)..self.grown + amount;
                self.grown += amount;
            }
            SCRATCH => touched = self.reserved - amount.next_multiple_of(PAGE)..self.reserved,
            BORROW => {
                touched = self.reserved - amount.next_multiple_of(PAGE)..self.reserved;
                self.borrowed = touched.clone();
            }
            READ.. => {
                let layer = &mut self.layers[usize::from(kind - READ) % MAX_LAYERS];
                // SAFETY: the caller vouches for the amount.
                self.has_misread |= !unsafe { layer.read(amount) };
            }
            _ => return false,
        }
        for offset in touched.step_by(PAGE as usize) {
            // SAFETY: the caller vouches for the amount, and nothing else lives in these pages.
            unsafe { machine.page(offset).write_volatile(1) };
        }
        true
    }
}

impl Layer {
    /// Reads the layer's next `bytes`, which must be mapped, and returns whether they are right.
    unsafe fn read(&mut self, bytes: u64) -> bool {
        let (from, to) = (self.read, self.read + bytes);
        self.read = to;
        // SAFETY: a mapping ends at a page's end, so the word around a byte of it is mapped too.
        let fault =
            |at: u64| unsafe { self.words.add(at as usize).read_volatile() } ^ content(self.seed, at);
        let whole = (from / 8..to / 8).fold(0, |faults, at| faults | fault(at));
        whole == 0 && (to % 8 == 0 || fault(to / 8) << (64 - 8 * (to % 8)) == 0)
    }
}
