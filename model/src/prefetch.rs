//! The one cache prefetch. With 380,000 sandboxes alive, most of an event's cost is a cache miss.

/// How many events are prefetched for at once. A prefetch stalls the processor until its address is
/// translated, and only adjacent prefetches are translated together.
pub const GROUP: usize = 16;

/// Starts loading `address` into the processor's cache. It has no other effect, so the address
/// need not be valid.
#[inline(always)]
#[allow(unsafe_code, clippy::not_unsafe_ptr_arg_deref)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch cannot fault, and SSE is part of every x86-64 processor.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Starts loading a row that lies across two cache lines.
#[inline(always)]
pub fn prefetch_row<T>(row: *const T) {
    prefetch(row);
    prefetch(row.wrapping_add(1).cast::<u8>().wrapping_sub(1));
}
