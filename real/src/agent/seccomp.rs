//! Finds out whether a Firecracker binary restricts its system calls.
//!
//! Debug and GNU builds install a seccomp filter too, but one that allows everything, so neither the
//! version nor `/proc/PID/status` tells them from a release. This check runs the binary under
//! `ptrace` until it installs its first filter, and evaluates that filter for `execve`.

#![allow(unsafe_code)]

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group, set_parent_process_death_signal};

const TIMEOUT: Duration = Duration::from_secs(60);

/// One instruction of classic BPF, as `struct sock_filter` has it.
#[derive(Clone, Copy)]
struct Instruction {
    code: u16,
    if_true: u8,
    if_false: u8,
    operand: u32,
}

/// Returns whether the filter of `binary` keeps it from starting other programs. This blocks. The
/// process runs in `folder` with these `arguments`, and never gets a guest.
pub fn is_enforced(binary: &Path, arguments: &[OsString], folder: &Path) -> io::Result<bool> {
    let mut command = Command::new(binary);
    command.args(arguments).current_dir(folder).process_group(0);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    // SAFETY: the closure only makes system calls.
    unsafe {
        command.pre_exec(|| {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            ptrace(libc::PTRACE_TRACEME as _, 0, 0)
        })
    };
    let group = Pid::from_child(&command.spawn()?);
    let (finished, wait) = mpsc::channel::<()>();
    let filter = std::thread::scope(|scope| {
        std::thread::Builder::new().spawn_scoped(scope, move || {
            let _ = wait.recv_timeout(TIMEOUT);
            let _ = kill_process_group(group, Signal::KILL);
        })?;
        let _finished = finished;
        first_filter(group)
    });
    let _ = kill_process_group(group, Signal::KILL);
    while next_stop(group).is_ok() {}
    Ok(filter?.is_some_and(|filter| !allows(&filter, libc::SYS_execve as u32)))
}

/// Traces every thread and child, in case the binary is a wrapper script, and returns the first
/// filter. It returns `None` if the API server begins to wait for requests without one.
fn first_filter(group: Pid) -> io::Result<Option<Vec<Instruction>>> {
    const OPTIONS: libc::c_int = libc::PTRACE_O_TRACESYSGOOD
        | libc::PTRACE_O_TRACECLONE
        | libc::PTRACE_O_TRACEFORK
        | libc::PTRACE_O_TRACEVFORK
        | libc::PTRACE_O_TRACEEXEC
        | libc::PTRACE_O_EXITKILL;
    const AT_A_SYSTEM_CALL: libc::c_int = libc::SIGTRAP | 0x80;
    ptrace(libc::PTRACE_SETOPTIONS as _, next_stop(group)?.0, OPTIONS as usize)?;
    let (mut thread, mut signal) = (group.as_raw_nonzero().get(), 0);
    loop {
        // This fails only for a thread that was killed meanwhile, which the wait then reports.
        let _ = ptrace(libc::PTRACE_SYSCALL as _, thread, signal as usize);
        let ended = |_| io::Error::other("it ended or hung before it served its API");
        (thread, signal) = next_stop(group).map_err(ended)?;
        if signal == AT_A_SYSTEM_CALL {
            // SAFETY: the structure holds only integers.
            let mut registers: libc::user_regs_struct = unsafe { std::mem::zeroed() };
            let _ = ptrace(libc::PTRACE_GETREGS as _, thread, &raw mut registers as usize);
            match registers.orig_rax as libc::c_long {
                libc::SYS_seccomp if registers.rdi == u64::from(libc::SECCOMP_SET_MODE_FILTER) => {
                    return read_filter(thread, registers.rdx).map(Some);
                }
                libc::SYS_epoll_wait | libc::SYS_epoll_pwait => return Ok(None),
                _ => {}
            }
        }
        if matches!(signal, AT_A_SYSTEM_CALL | libc::SIGTRAP | libc::SIGSTOP) {
            signal = 0;
        }
    }
}

/// Waits for a thread of the group to stop, and returns its id and signal. Exits are reaped.
fn next_stop(group: Pid) -> io::Result<(libc::pid_t, libc::c_int)> {
    loop {
        let mut status = 0;
        // SAFETY: the kernel writes one integer.
        match unsafe { libc::waitpid(-group.as_raw_nonzero().get(), &raw mut status, libc::__WALL) }
        {
            -1 if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted => {}
            -1 => return Err(io::Error::last_os_error()),
            thread if libc::WIFSTOPPED(status) => return Ok((thread, libc::WSTOPSIG(status))),
            _ => {}
        }
    }
}

fn ptrace(request: libc::c_long, thread: libc::pid_t, data: usize) -> io::Result<()> {
    // SAFETY: only `PTRACE_GETREGS` writes to this process, and its caller gives it room.
    match unsafe { libc::syscall(libc::SYS_ptrace, request, thread, 0usize, data) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

/// Reads the `struct sock_fprog` at `address`, which is a 16-bit length and a pointer.
fn read_filter(thread: libc::pid_t, address: u64) -> io::Result<Vec<Instruction>> {
    let memory = File::open(format!("/proc/{thread}/mem"))?;
    let word = |address: u64| {
        let mut bytes = [0; 8];
        memory.read_exact_at(&mut bytes, address).map(|()| u64::from_le_bytes(bytes))
    };
    let (length, start) = (word(address)? & 0xffff, word(address + 8)?);
    (0..length).map(|at| word(start + 8 * at).map(Instruction::from)).collect()
}

impl From<u64> for Instruction {
    fn from(word: u64) -> Self {
        let (if_true, if_false) = ((word >> 16) as u8, (word >> 24) as u8);
        Self { code: word as u16, if_true, if_false, operand: (word >> 32) as u32 }
    }
}

/// Runs the filter on an x86-64 system call whose arguments are all zero. A filter that cannot be
/// followed counts as allowing it.
fn allows(filter: &[Instruction], call: u32) -> bool {
    const LOAD: u16 = 0x20;
    const AND: u16 = 0x54;
    const JUMP: u16 = 0x05;
    const IF_EQUAL: u16 = 0x15;
    const IF_GREATER: u16 = 0x25;
    const IF_AT_LEAST: u16 = 0x35;
    const IF_ANY_BIT: u16 = 0x45;
    const RETURN: u16 = 0x06;
    const X86_64: u32 = 0xc000_003e;
    let (mut at, mut value) = (0, 0);
    while let Some(&Instruction { code, if_true, if_false, operand }) = filter.get(at) {
        let branch = |holds| usize::from(if holds { if_true } else { if_false });
        at += 1;
        match code {
            // `struct seccomp_data` begins with the call's number and the architecture.
            LOAD => value = [call, X86_64].get(operand as usize / 4).copied().unwrap_or(0),
            AND => value &= operand,
            JUMP => at += operand as usize,
            IF_EQUAL => at += branch(value == operand),
            IF_GREATER => at += branch(value > operand),
            IF_AT_LEAST => at += branch(value >= operand),
            IF_ANY_BIT => at += branch(value & operand != 0),
            RETURN => return matches!(operand, libc::SECCOMP_RET_ALLOW | libc::SECCOMP_RET_LOG),
            _ => break,
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Builds a filter that kills on another architecture, allows `read`, or returns `otherwise`.
    fn filter(otherwise: u32) -> Vec<Instruction> {
        let program = [
            (0x20, 0, 0, 4),
            (0x15, 0, 4, 0xc000_003e),
            (0x20, 0, 0, 0),
            (0x15, 0, 1, libc::SYS_read as u32),
            (0x06, 0, 0, libc::SECCOMP_RET_ALLOW),
            (0x06, 0, 0, otherwise),
            (0x06, 0, 0, libc::SECCOMP_RET_KILL_THREAD),
        ];
        let pack = |(code, if_true, if_false, operand): (u64, u64, u64, u32)| {
            Instruction::from(code | if_true << 16 | if_false << 24 | u64::from(operand) << 32)
        };
        program.map(pack).into()
    }

    #[test]
    fn a_filter_whose_default_is_to_allow_restricts_nothing() {
        let [read, execve] = [libc::SYS_read, libc::SYS_execve].map(|call| call as u32);
        assert!(allows(&filter(libc::SECCOMP_RET_ALLOW), execve));
        assert!(allows(&filter(libc::SECCOMP_RET_LOG), execve));
        assert!(!allows(&filter(libc::SECCOMP_RET_TRAP), execve));
        assert!(allows(&filter(libc::SECCOMP_RET_TRAP), read));
    }
}
