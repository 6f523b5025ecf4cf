//! The agent in a Linux guest. It is the first process: it assembles the sandbox's file system,
//! connects to the host, and runs one request at a time. When it ends, so does the guest.

#![no_std]
#![no_main]

mod boot;
mod environment;
#[path = "../frames.rs"]
mod frames;
mod kernel;
#[path = "../syscall.rs"]
mod syscall;
#[path = "../work.rs"]
#[allow(dead_code)]
mod work;

use core::arch::global_asm;

use environment::Environment;
use frames::{EXIT, FULL, HELLO, LONGEST_COMMAND, OUTPUT, SHELL, VERSION, WORK};
use kernel::{File, fail};

// This defines the entry point, and the two functions that compiled code expects of a C library.
global_asm!(
    ".global _start, memcpy, memset",
    "_start: call {}",
    "memcpy: mov rax, rdi; mov rcx, rdx; rep movsb; ret",
    "memset: mov r8, rdi; mov eax, esi; mov rcx, rdx; rep stosb; mov rax, r8; ret",
    sym start
);

struct Agent {
    host: File,
    /// A signalfd that is readable when a child has ended.
    endings: File,
    /// One pipe serves all commands, so that what one leaves running can go on writing.
    output: [File; 2],
    chunk: [u8; 8 + (32 << 10)],
}

extern "C" fn start() -> ! {
    let environment = Environment::read();
    boot::assemble();
    let (host, endings, output) =
        (kernel::connect(frames::PORT), kernel::endings(), kernel::pipe());
    let mut agent = Agent { host, endings, output, chunk: [0; 8 + (32 << 10)] };
    host.write_all(&frames::pack(HELLO, VERSION));
    let mut text = [0; LONGEST_COMMAND + 1];
    loop {
        let status = match agent.next_order() {
            (SHELL, length) if length <= LONGEST_COMMAND as u64 => {
                let text = &mut text[..=length as usize];
                host.read_exactly(&mut text[..length as usize]);
                text[length as usize] = 0;
                agent.shell(text, &environment)
            }
            (WORK, _) => share(u64::from_le_bytes(agent.word())),
            _ => fail(b"understand the host", 0),
        };
        let kind = if status != 0 && kernel::is_root_full() { FULL } else { EXIT };
        host.write_all(&frames::pack(kind, status));
    }
}

impl Agent {
    /// Waits for the next request, and meanwhile reaps background jobs and drops their output.
    fn next_order(&mut self) -> (u8, u64) {
        loop {
            let [order, ended, output] = kernel::poll([self.host, self.endings, self.output[0]]);
            if output {
                self.output[0].read(&mut self.chunk);
            }
            if ended {
                self.reap(0);
            }
            if order {
                return frames::unpack(self.word());
            }
        }
    }

    fn word(&self) -> [u8; 8] {
        let mut word = [0; 8];
        self.host.read_exactly(&mut word);
        word
    }

    /// Runs `text`, which ends in a zero byte, and returns when the shell exits.
    fn shell(&mut self, text: &[u8], environment: &Environment) -> u64 {
        let Some(shell) = kernel::fork() else { environment.become_shell(text, self.output[1]) };
        loop {
            let [ended, output] = kernel::poll([self.endings, self.output[0]]);
            if let Some(status) = ended.then(|| self.reap(shell)).flatten() {
                let mut left = self.output[0].unread();
                while left > 0 {
                    left = left.saturating_sub(self.pass_output());
                }
                return status;
            } else if output {
                self.pass_output();
            }
        }
    }

    fn pass_output(&mut self) -> usize {
        let count = self.output[0].read(&mut self.chunk[8..]);
        self.chunk[..8].copy_from_slice(&frames::pack(OUTPUT, count as u64));
        self.host.write_all(&self.chunk[..8 + count]);
        count
    }

    /// Reaps every child that has ended, and gives the status of `wanted` if it is among them.
    fn reap(&mut self, wanted: usize) -> Option<u64> {
        self.endings.read(&mut self.chunk);
        let mut found = None;
        while let Some((child, status)) = kernel::reap(None) {
            found = found.or((child == wanted).then_some(status));
        }
        found
    }
}

/// Does the fixed work that `word` asks for, with one process for each thread.
fn share(word: u64) -> u64 {
    fn among(threads: u64, rounds: u64) {
        if threads <= 1 {
            return work::work(rounds);
        }
        let Some(child) = kernel::fork() else {
            work::work(rounds / threads);
            kernel::exit(0)
        };
        among(threads - 1, rounds - rounds / threads);
        kernel::reap(Some(child));
    }
    among(word >> work::ROUND_BITS, word & ((1 << work::ROUND_BITS) - 1));
    0
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    fail(b"go on after a panic", 0)
}
