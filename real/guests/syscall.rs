//! System calls for the guests that run on Linux, with no C library.

use core::arch::asm;

/// Makes a system call, whose `arguments` must be valid for it. Those left out are 0.
pub unsafe fn call<const N: usize>(number: usize, arguments: [usize; N]) -> isize {
    let at = |index: usize| arguments.get(index).copied().unwrap_or(0);
    let result;
    // SAFETY: the caller vouches for the arguments, and the kernel changes only these registers.
    unsafe {
        asm!(
            "syscall",
            inout("rax") number => result,
            in("rdi") at(0), in("rsi") at(1), in("rdx") at(2),
            in("r10") at(3), in("r8") at(4), in("r9") at(5),
            out("rcx") _, out("r11") _,
            options(nostack),
        );
    }
    result
}

pub fn write(file: usize, bytes: &[u8]) -> isize {
    const WRITE: usize = 1;
    // SAFETY: the pointer and the length are a slice's.
    unsafe { call(WRITE, [file, bytes.as_ptr() as usize, bytes.len()]) }
}
