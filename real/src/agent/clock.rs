//! CPU time, exact waits, and the rate of the fixed work.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::time::Duration;

use rustix::process::Pid;
use rustix::time::{self, ClockId, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags};
use sandtable_model::units::Span;
use tokio::io::Interest;

use super::readiness::watch;
use super::work::work;

pub fn span(duration: Duration) -> Span {
    Span(u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX))
}

/// Returns the CPU time that the calling thread has used.
pub fn thread_cpu() -> Span {
    let now = time::clock_gettime(ClockId::ThreadCPUTime);
    span(Duration::new(now.tv_sec as u64, now.tv_nsec as u32))
}

/// Returns the CPU time of all a process's threads, live or ended, until the process is reaped.
pub fn process_cpu(process: Pid) -> Option<Span> {
    let mut clock = 0;
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: each call writes one value, through a pointer to a local of its type.
    let read = unsafe {
        libc::clock_getcpuclockid(process.as_raw_nonzero().get(), &raw mut clock) == 0
            && libc::clock_gettime(clock, &raw mut now) == 0
    };
    read.then(|| span(Duration::new(now.tv_sec as u64, now.tv_nsec as u32)))
}

/// Makes the kernel account a running thread's CPU time, so that [`process_cpu`] includes it.
///
/// The kernel accounts a running thread's time only at a tick or on a reschedule, and a vCPU
/// is often still running when its answer arrives: up to a tick of one command would be charged to
/// the next. A change of policy forces that, needs no privilege, and is undone at once.
/// Leaving `SCHED_IDLE` does need one, so such a thread stays as it is.
pub fn flush_cpu_time(thread: Pid) {
    // SAFETY: the call takes one integer.
    let policy =
        unsafe { libc::syscall(libc::SYS_sched_getscheduler, thread.as_raw_nonzero().get()) };
    if policy == libc::c_long::from(libc::SCHED_IDLE) {
        return;
    }
    // A `sched_param`: the priority, which is 0 for both policies.
    let priority: libc::c_int = 0;
    for policy in [libc::SCHED_BATCH, libc::SCHED_OTHER] {
        let thread = thread.as_raw_nonzero().get();
        // SAFETY: the kernel only reads the one integer.
        unsafe { libc::syscall(libc::SYS_sched_setscheduler, thread, policy, &raw const priority) };
    }
}

/// Waits on a timer of the kernel's, because tokio's rounds up to a millisecond.
pub async fn wait(span: Span) -> io::Result<()> {
    if span == Span::ZERO {
        return Ok(());
    }
    let timer = time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
    let second = Span::SECOND.0;
    let it_value =
        time::Timespec { tv_sec: (span.0 / second) as _, tv_nsec: (span.0 % second) as _ };
    let once = Itimerspec { it_interval: time::Timespec::default(), it_value };
    time::timerfd_settime(&timer, TimerfdTimerFlags::empty(), &once)?;
    let timer = watch(timer, Interest::READABLE)?;
    // Tokio allows spurious wake-ups, so the timer is read to confirm that it has expired.
    let expired = |timer: &_| match time::timerfd_gettime(timer)?.it_value {
        time::Timespec { tv_sec: 0, tv_nsec: 0 } => Ok(()),
        _ => Err(io::ErrorKind::WouldBlock.into()),
    };
    timer.async_io(Interest::READABLE, expired).await
}

/// Measures the rounds of work in a second of CPU time, as the median of 15 samples of about 3 ms.
/// The median ignores a core that is still speeding up, and 3 ms includes its share of interrupts.
pub fn work_rate() -> u64 {
    let rate = |rounds: u64| {
        let before = thread_cpu();
        work(rounds);
        rounds as f64 / (thread_cpu() - before).max(Span(1000)).seconds()
    };
    let rounds = (rate(20_000) * 0.003).clamp(1e3, 1e5) as u64;
    let mut rates = [0; 15].map(|_| rate(rounds) as u64);
    rates.sort_unstable();
    rates[rates.len() / 2]
}

/// Counts the CPU time that the event loop spends in one task.
#[derive(Default)]
pub struct CpuMeter {
    spent: Cell<Span>,
    since: Cell<Span>,
}

impl CpuMeter {
    pub async fn run<T>(&self, task: impl Future<Output = T>) -> T {
        let mut task = pin!(task);
        poll_fn(|context| {
            self.since.set(thread_cpu());
            let poll = task.as_mut().poll(context);
            self.spent.set(self.total());
            poll
        })
        .await
    }

    /// Returns the CPU time so far. Only the metered task may call this.
    pub fn total(&self) -> Span {
        self.spent.get() + (thread_cpu() - self.since.get())
    }
}
