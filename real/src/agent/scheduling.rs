//! The agent's place in the kernel's scheduler, and its limits.
//!
//! Sandboxes stay in the agent's session, so in its autogroup, and all at nice 19 (see
//! `guests/process.rs`). They share the CPU evenly by thread, and the agent outweighs 68 of them.
//! `SCHED_IDLE` weighs a fifth as much as nice 19, so beside best-effort sandboxes the others are at
//! nice 10, where it weighs a 37th.

#![allow(unsafe_code)]

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_setaffinity};

use super::{Refusal, host};
use crate::protocol::Priority;

/// Returns the NICE argument of `guests/process.rs`, where 20 stands for `SCHED_IDLE`.
pub fn niceness(priority: Priority) -> &'static str {
    match priority {
        Priority::Normal => "10",
        Priority::Even => "19",
        Priority::BestEffort => "20",
    }
}

/// Raises the limit on open files to the hard limit, and grows their table now. Once there is a
/// second thread, each doubling of the table stalls the event loop for an RCU grace period.
pub fn make_room_for_files() {
    let hard = getrlimit(Resource::Nofile).maximum;
    // If either call fails the agent still works, and a create that runs out of files says so.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: hard, maximum: hard });
    let last = hard.unwrap_or(u64::MAX).clamp(1, 1 << 16) - 1;
    let _ = rustix::io::fcntl_dupfd_cloexec(rustix::stdio::stdin(), last as i32);
}

/// Pins this thread, and so every thread and process that it starts from now on.
pub fn pin(cpus: &[usize]) -> Result<(), Refusal> {
    let refuse = |why: String| {
        let help = format!("choose among the CPUs {:?}", host::cpus());
        Refusal::host(format!("the node cannot be pinned: {why}"), help)
    };
    let mut set = CpuSet::new();
    let allowed = host::cpus();
    for &cpu in cpus {
        if !allowed.contains(&cpu) {
            return Err(refuse(format!("this process may not use a CPU {cpu}")));
        }
        set.set(cpu);
    }
    if cpus.is_empty() {
        return Err(refuse("it was given no CPU".into()));
    }
    sched_setaffinity(None, &set).map_err(|error| refuse(error.to_string()))
}

/// Shortens this thread's time slice. From Linux 6.12, a thread that wakes preempts the running one
/// only if its slice is shorter. Earlier kernels ignore the request.
pub fn ask_for_short_slices() {
    let Ok(nice) = rustix::process::getpriority_process(None) else { return };
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: libc::SCHED_OTHER as u32,
        // Sandboxes keep the ordinary slice.
        sched_flags: libc::SCHED_FLAG_RESET_ON_FORK as u64,
        sched_nice: nice,
        sched_priority: 0,
        sched_runtime: 100_000,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: the kernel only reads the structure, whose size it is told.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) };
}
