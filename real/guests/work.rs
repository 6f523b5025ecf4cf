//! What the agent and all guests share: the fixed work, and the few bytes that ask for it.
//!
//! The agent sends a command as one little-endian `u64`, in one write: rounds of work in the low
//! [`ROUND_BITS`] bits, threads above. The probe and the process guest answer in single control
//! characters, which cannot be mistaken for the log that Firecracker writes to the same pipe.

/// The guest has started and takes commands.
pub const READY: u8 = 0x02;
/// The guest has done a command's work.
pub const DONE: u8 = 0x06;
/// The probe guest has read a whole command that had the bit [`WANTS_RECEIPT`].
pub const RECEIPT: u8 = 0x05;
pub const WANTS_RECEIPT: u64 = 1 << 62;
/// The bits of a command that count its rounds, which is enough for most of a year of work.
pub const ROUND_BITS: u32 = 48;

/// Does `rounds` rounds of 64 multiplications and rotations, each waiting for the one before.
///
/// It is assembly so that every profile and every guest run the very instructions that the agent
/// timed. It touches no memory and leaves most of the core idle, so caches, nested paging and a
/// busy sibling thread hardly change its speed.
pub fn work(rounds: u64) {
    if rounds == 0 {
        return;
    }
    // SAFETY: only the named registers and the flags change.
    unsafe {
        core::arch::asm!(
            ".balign 64",
            "2:",
            ".rept 64",
            "imul rax, rdx",
            "rol rax, 1",
            ".endr",
            "dec rcx",
            "jnz 2b",
            inout("rax") 1u64 => _,
            in("rdx") 0x9e37_79b9_7f4a_7c15u64,
            inout("rcx") rounds => _,
            options(nomem, nostack),
        );
    }
}
