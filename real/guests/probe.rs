//! The probe guest: a freestanding program that Firecracker boots in place of a kernel. It takes
//! commands on the serial port and halts in between.
//!
//! Everything but the set-up and the halt runs in ring 3, because a software KVM such as PVM
//! emulates ring 0 one instruction at a time. Any fault has no handler and ends the VM.

#![no_std]
#![no_main]

#[allow(dead_code)] // Some of it is the agent's.
mod access;
mod paging;
mod work;

use core::arch::{asm, global_asm};

use access::Accessor;
use paging::Paging;

const SERIAL_DATA: u16 = 0x3f8;
const SERIAL_INTERRUPTS: u16 = 0x3f9;
const SERIAL_STATUS: u16 = 0x3fd;
const DATA_WAITING: u8 = 1;

extern "C" fn main() -> ! {
    // The first PIC: edge triggered, vectors from 0x20, automatic end of interrupt, IRQ 4 alone.
    for (port, byte) in [(0x20, 0x11), (0x21, 0x20), (0x21, 0x04), (0x21, 0x03), (0x21, 0xef)] {
        write(port, byte);
    }
    write(SERIAL_INTERRUPTS, DATA_WAITING);
    write(SERIAL_DATA, work::READY);
    static mut ACCESSOR: Accessor = Accessor::NEW;
    // SAFETY: this is its only use, and `main` runs once.
    let (accessor, mut paging) = (unsafe { &mut *&raw mut ACCESSOR }, Paging::NEW);
    loop {
        halt();
        if read(SERIAL_STATUS) & DATA_WAITING == 0 {
            continue;
        }
        // A command is one write, so it enters the port's FIFO whole. Each read is a VM exit.
        let (mut words, mut command) = ([0; access::MAX_WORDS], 0);
        for word in &mut words {
            command = (0..8).fold(0, |word, at| word | u64::from(read(SERIAL_DATA)) << (8 * at));
            if !access::is_access(command) {
                break;
            }
            *word = command;
        }
        if command & work::WANTS_RECEIPT != 0 {
            write(SERIAL_DATA, work::RECEIPT);
        }
        for word in &words {
            // SAFETY: the agent keeps accesses within the VM's memory and devices.
            unsafe { accessor.take(*word, &mut paging) };
        }
        work::work(command & ((1 << work::ROUND_BITS) - 1));
        write(SERIAL_DATA, if accessor.has_misread { access::MISREAD } else { work::DONE });
    }
}

/// Sleeps until the serial port interrupts. Interrupts are off at all other times, so one that
/// came early is still pending here.
fn halt() {
    // SAFETY: the handler, `idle` below, changes no register and resumes after the instruction.
    unsafe { asm!("ud2", options(nomem, nostack)) }
}

fn read(port: u16) -> u8 {
    let byte;
    // SAFETY: the I/O bitmap allows the port, and its device touches no memory.
    unsafe { asm!("in al, dx", in("dx") port, out("al") byte, options(nomem, nostack)) }
    byte
}

fn write(port: u16, byte: u8) {
    // SAFETY: as in `read`.
    unsafe { asm!("out dx, al", in("dx") port, in("al") byte, options(nomem, nostack)) }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {
        // SAFETY: in ring 3 this faults, which ends the VM.
        unsafe { asm!("hlt", options(nomem, nostack)) }
    }
}

// Firecracker enters `_start` in 64-bit mode, in ring 0, with interrupts off.
global_asm!(
    r#"
    .macro gate vector, handler
        mov eax, offset \handler
        mov word ptr [idt + 16 * \vector], ax
        mov dword ptr [idt + 16 * \vector + 2], 0x8e000008  # ring 0 code, interrupt gate
        shr eax, 16
        mov word ptr [idt + 16 * \vector + 6], ax
    .endm

    .text
    .global _start
_start:
    mov rax, cr4
    or eax, 0x600                   # SSE, which compiled code takes for granted
    mov cr4, rax
    mov eax, offset pml4
    mov cr3, rax

    mov eax, offset tss             # all addresses are below 16 MiB: 24 bits
    or dword ptr [gdt + 0x28 + 2], eax
    lgdt [gdt_pointer]
    mov ax, 0x28
    ltr ax
    gate 6, idle                    # invalid opcode
    gate 0x24, wake                 # IRQ 4
    lidt [idt_pointer]

    mov esp, offset kernel_stack
    push 0x23                       # ring 3 data
    mov eax, offset user_stack - 8  # aligned as after a call
    push rax
    push 2                          # flags: interrupts off
    push 0x1b                       # ring 3 code
    mov eax, offset {main}
    push rax
    iretq

idle:
    add qword ptr [rsp], 2          # step over the ud2
    sti
2:  hlt
    jmp 2b

wake:                               # drops its own frame, and returns from `idle` instead
    mov esp, offset kernel_stack - 40
    iretq

    .data
    .balign 4096
    .global pml4
pml4:                               # the first GiB, mapped to itself for ring 3
    .quad pdpt + 0x27
    .balign 4096
pdpt:
    .quad page_directory + 0x27
    .balign 4096
page_directory:
    .set page, 0
    .rept 512
    .quad (page << 21) + 0xe7
    .set page, page + 1
    .endr
    .balign 4096
gdt:
    .quad 0
    .quad 0x00af9b000000ffff, 0x00cf93000000ffff    # ring 0 code and data
    .quad 0x00affb000000ffff, 0x00cff3000000ffff    # ring 3 code and data
    .quad 0x0000890000000000 + 104 + 128, 0         # the TSS
gdt_pointer:
    .word gdt_pointer - gdt - 1
    .quad gdt
idt_pointer:
    .word 16 * 0x25 - 1
    .quad idt
    .balign 16
tss:
    .long 0
    .quad kernel_stack
    .zero 90
    .word 104
    .zero 128                       # an I/O bitmap for ports below 0x400: PVM ignores IOPL
    .byte 0xff
    .balign 16
idt:
    .zero 16 * 0x25
    .zero 256
kernel_stack:
    .zero 2048
user_stack:
    "#,
    main = sym main,
);
