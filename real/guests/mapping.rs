//! The process guest's memory, and its layers: files that it maps.

use core::ops::Range;

use crate::access::Machine;
use crate::fail;
use crate::syscall::call;

const OPEN: usize = 2;
const CLOSE: usize = 3;
const LSEEK: usize = 8;
const MMAP: usize = 9;
const MADVISE: usize = 28;

pub struct Mapping {
    /// The arguments that name its layers.
    paths: *const usize,
    memory: usize,
}

impl Mapping {
    /// `paths` must point to one C string for each layer that will be mounted.
    pub unsafe fn new(paths: *const usize) -> Self {
        Self { paths, memory: 0 }
    }

    pub fn free(&mut self, offsets: Range<u64>) {
        const DONT_NEED: usize = 4;
        let (start, length) = (self.page(offsets.start), offsets.end - offsets.start);
        // SAFETY: nothing is ever read from these pages.
        unsafe { call(MADVISE, [start as usize, length as usize, DONT_NEED]) };
    }
}

impl Machine for Mapping {
    fn reserve(&mut self, bytes: u64) {
        const READ_WRITE: usize = 3;
        const PRIVATE_ANONYMOUS_UNRESERVED: usize = 0x4022;
        let arguments = [0, bytes as usize, READ_WRITE, PRIVATE_ANONYMOUS_UNRESERVED, usize::MAX];
        // SAFETY: the kernel chooses the place.
        match unsafe { call(MMAP, arguments) } {
            ..0 => fail(b"no memory to touch\n"),
            address => self.memory = address as usize,
        }
    }

    fn page(&self, offset: u64) -> *mut u8 {
        (self.memory + offset as usize) as *mut u8
    }

    fn mount(&mut self, position: usize) -> *const u64 {
        const FROM_THE_END: usize = 2;
        const READ_ONLY: usize = 1;
        const SHARED: usize = 1;
        // SAFETY: `new` vouches for the path, and the kernel chooses the place. If a call fails, so
        // do those after it.
        unsafe {
            let file = call(OPEN, [*self.paths.add(position)]) as usize;
            let size = call(LSEEK, [file, 0, FROM_THE_END]) as usize;
            let address = call(MMAP, [0, size, READ_ONLY, SHARED, file]);
            if address < 0 {
                fail(b"a layer cannot be mapped\n");
            }
            call(CLOSE, [file]);
            address as *const u64
        }
    }
}
