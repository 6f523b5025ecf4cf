//! The probe guest's memory beyond its first GiB, and its virtio-pmem devices. All is mapped to itself.

use core::arch::asm;

use crate::access::{Machine, PROBE_MEMORY};

const GIB: u64 = 1 << 30;
/// Firecracker keeps this GiB for devices, and goes on with memory after it.
const DEVICES: u64 = 3 * GIB;
/// A table's entry is present, writable, user and accessed. A page's is also dirty and of 2 MiB.
const TABLE: u64 = 0x27;
const PAGE: u64 = 0xe7;

// SAFETY: the assembly in `probe.rs` defines it, as one aligned page.
unsafe extern "C" {
    static mut pml4: [u64; 512];
}

pub struct Paging {
    /// The latest page table, in memory that starts as zeros. 256 GiB and all devices need 3 MiB.
    next_table: u64,
}

impl Paging {
    pub const NEW: Self = Self { next_table: PROBE_MEMORY / 4 };

    /// Maps a range to itself. An absent entry is in no TLB, so ring 3 can do this without a flush.
    fn map(&mut self, from: u64, to: u64) {
        for gib in from / GIB..to.div_ceil(GIB) {
            // SAFETY: tables lie in the first GiB, and only absent entries are written.
            unsafe {
                let upper = (&raw mut pml4).cast::<u64>().add((gib / 512) as usize);
                if upper.read_volatile() == 0 {
                    upper.write_volatile(self.table() as u64 | TABLE);
                }
                let lower = ((upper.read_volatile() & !0xfff) as *mut u64).add(gib as usize % 512);
                if lower.read_volatile() == 0 {
                    let directory = self.table();
                    for at in 0..512 {
                        directory.add(at).write_volatile(gib * GIB | (at as u64) << 21 | PAGE);
                    }
                    lower.write_volatile(directory as u64 | TABLE);
                }
            }
        }
    }

    fn table(&mut self) -> *mut u64 {
        self.next_table += 4096;
        self.next_table as *mut u64
    }
}

impl Machine for Paging {
    fn reserve(&mut self, bytes: u64) {
        self.map(0, self.page(bytes) as u64);
    }

    fn page(&self, offset: u64) -> *mut u8 {
        let address = PROBE_MEMORY + offset;
        (if address < DEVICES { address } else { address + GIB }) as *mut u8
    }

    /// A device needs no driver to be read: its configuration says where its memory is.
    fn mount(&mut self, position: usize) -> *const u64 {
        self.map(DEVICES, DEVICES + 1);
        let configuration = DEVICES + 0x1000 * (position as u64 + 1) + 0x100;
        let [start, size] = [0, 8].map(|at| {
            let value: u64;
            // SAFETY: a plain load, which KVM can emulate, of a register that reading does not change.
            unsafe { asm!("mov {}, [{}]", out(reg) value, in(reg) configuration + at) };
            value
        });
        self.map(start, start + size);
        start as *const u64
    }
}
