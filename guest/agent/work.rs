//! The fixed synthetic work. Its instructions must be those that the node agent times.

use std::thread;

use crate::messages::{ErrorKind, Result};

pub fn on_threads(rounds: u64, threads: u32) -> Result<()> {
    if cfg!(not(target_arch = "x86_64")) {
        return Err(ErrorKind::Invalid.because("synthetic work needs x86-64"));
    }
    thread::scope(|scope| {
        for _ in 1..threads {
            thread::Builder::new().spawn_scoped(scope, || work(rounds))?;
        }
        work(rounds);
        Ok(())
    })
}

/// Does `rounds` rounds of 64 multiplications and rotations, each waiting for the one before.
fn work(rounds: u64) {
    if rounds > 0 {
        // SAFETY: only the named registers and the flags change.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::asm!(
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
}
