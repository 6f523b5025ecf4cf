//! One node's processors, shared evenly among its runnable threads, each getting at most a core.
//!
//! Every thread is served at the same rate, so one counter says how much service a thread has had
//! since the run began, and a job ends when that counter reaches its mark. A start or an end
//! changes the rate and touches no other job.
//!
//! Service is counted in 2^-32 of a nanosecond and rounded in the job's favour. So three jobs of
//! 1 s on one core end at exactly 3 s, and a microsecond is still exact after a hundred years.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use sandtable_model::units::{Span, Time};

pub struct Cpu {
    cores: u64,
    /// In millionths.
    speed: u64,
    runnable: u64,
    /// The service that each thread had had at `updated`.
    served: u128,
    updated: Time,
    jobs: BinaryHeap<Reverse<Job>>,
    /// Those of `jobs` that were cancelled. They leave both heaps on reaching the top.
    cancelled: BinaryHeap<Reverse<Job>>,
}

/// A job's mark, and below it the caller's number for the job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Job(u128);

const FRACTION: u32 = 32;
const FULL_SPEED: u64 = 1_000_000;

impl Job {
    pub fn number(self) -> u32 {
        self.0 as u32
    }

    fn mark(self) -> u128 {
        self.0 >> u32::BITS
    }
}

impl Cpu {
    /// `None` has a core for every thread.
    pub fn new(cores: Option<u32>, speed: f64) -> Self {
        Self {
            cores: cores.map_or(u64::MAX, u64::from),
            speed: ((speed * FULL_SPEED as f64 + 0.5) as u64).max(1),
            runnable: 0,
            served: 0,
            updated: Time::ZERO,
            jobs: BinaryHeap::new(),
            cancelled: BinaryHeap::new(),
        }
    }

    #[inline]
    pub fn busy(&self) -> u64 {
        self.runnable.min(self.cores)
    }

    #[inline]
    pub fn start(&mut self, now: Time, number: u32, work: Span, threads: u16) -> Job {
        self.advance(now);
        let (mut need, pace) = (u128::from(work.0) << FRACTION, self.speed * u64::from(threads));
        if pace != FULL_SPEED {
            need = need * u128::from(FULL_SPEED) / u128::from(pace);
        }
        // Twice the longest run: such a job never ends, and the mark cannot overflow.
        let need = need.min(u128::from(2 * Span::LIMIT.0) << FRACTION);
        let job = Job((self.served + need) << u32::BITS | u128::from(number));
        self.runnable += u64::from(threads);
        self.jobs.push(Reverse(job));
        job
    }

    /// Takes a job that has had all its service. The caller must then [`Self::leave`].
    #[inline]
    pub fn take_finished(&mut self, now: Time) -> Option<Job> {
        self.advance(now);
        let job = self.next_job().filter(|job| job.mark() <= self.served)?;
        self.jobs.pop();
        self.drop_cancelled();
        Some(job)
    }

    /// Frees the threads of a job that was just taken or cancelled.
    #[inline]
    pub fn leave(&mut self, threads: u16) {
        self.runnable -= u64::from(threads);
    }

    /// Abandons a job, and returns the work that it had left. The caller must then [`Self::leave`].
    pub fn cancel(&mut self, now: Time, job: Job, threads: u16) -> Span {
        self.advance(now);
        self.cancelled.push(Reverse(job));
        self.drop_cancelled();
        if self.cancelled.len() > self.jobs.len() / 2 {
            self.compact();
        }
        let left = job.mark().saturating_sub(self.served);
        let work =
            left.saturating_mul((self.speed * u64::from(threads)).into()) / u128::from(FULL_SPEED);
        Span(u64::try_from(work.div_ceil(1 << FRACTION)).unwrap_or(u64::MAX))
    }

    /// The job that ends first, and when it will if nothing changes.
    #[inline]
    pub fn next_end(&self) -> Option<(Job, Time)> {
        let job = self.next_job()?;
        let mut left = job.mark().saturating_sub(self.served);
        if self.runnable > self.cores {
            left = left.saturating_mul(self.runnable.into()).div_ceil(self.cores.into());
        }
        let left = u64::try_from(left.div_ceil(1 << FRACTION)).unwrap_or(u64::MAX);
        Some((job, self.updated + Span(left)))
    }

    #[inline]
    pub fn next_job(&self) -> Option<Job> {
        self.jobs.peek().map(|job| job.0)
    }

    #[inline]
    fn advance(&mut self, now: Time) {
        let elapsed = u128::from((now - self.updated).0) << FRACTION;
        self.updated = now;
        self.served += if self.runnable > self.cores && elapsed > 0 {
            (elapsed * u128::from(self.cores)).div_ceil(self.runnable.into())
        } else {
            elapsed
        };
    }

    #[inline]
    fn drop_cancelled(&mut self) {
        while !self.cancelled.is_empty() && self.cancelled.peek() == self.jobs.peek() {
            self.cancelled.pop();
            self.jobs.pop();
        }
    }

    /// Long jobs that were cancelled may never reach the top.
    fn compact(&mut self) {
        let mut cancelled =
            std::mem::take(&mut self.cancelled).into_sorted_vec().into_iter().peekable();
        let mut jobs = std::mem::take(&mut self.jobs).into_sorted_vec();
        jobs.retain(|job| cancelled.next_if_eq(job).is_none());
        self.jobs = jobs.into();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const S: u64 = Span::SECOND.0;

    fn end(cpu: &Cpu) -> Option<(u32, u64)> {
        cpu.next_end().map(|(job, at)| (job.number(), at.0))
    }

    #[test]
    fn thirds_of_a_core_add_up_exactly() {
        let mut cpu = Cpu::new(Some(1), 1.0);
        for number in 0..3 {
            cpu.start(Time::ZERO, number, Span(S), 1);
        }
        // Looking at the clock must not lose service to rounding.
        assert!((1..1000).all(|ms| cpu.take_finished(Time(ms * 1_000_001)).is_none()));
        assert_eq!(end(&cpu), Some((0, 3 * S)));
    }

    #[test]
    fn a_late_command_slows_the_running_one() {
        let mut cpu = Cpu::new(Some(1), 1.0);
        cpu.start(Time::ZERO, 0, Span(100 * S), 1);
        cpu.start(Time(35 * S), 1, Span(10 * S), 1);
        assert_eq!(end(&cpu), Some((1, 55 * S)));
        assert_eq!(cpu.take_finished(Time(55 * S)).map(Job::number), Some(1));
        cpu.leave(1);
        assert_eq!(end(&cpu), Some((0, 110 * S)));
    }

    #[test]
    fn a_microsecond_is_exact_on_a_node_that_was_busy_for_ninety_years() {
        let mut cpu = Cpu::new(Some(1), 1.0);
        let late = Span::LIMIT.0 / 10 * 9;
        cpu.start(Time::ZERO, 0, Span::LIMIT, 1);
        cpu.start(Time(late), 1, Span(1_000), 1);
        assert_eq!(end(&cpu), Some((1, late + 2_000)));
    }

    #[test]
    fn a_cancelled_job_reports_what_it_had_left_and_never_ends() {
        // Five threads share two cores of speed 2: each does 0.8 s of work a second.
        let mut cpu = Cpu::new(Some(2), 2.0);
        let wide = cpu.start(Time::ZERO, 0, Span(40 * S), 4);
        cpu.start(Time::ZERO, 1, Span(6 * S), 1);
        assert_eq!(cpu.cancel(Time(5 * S), wide, 4), Span(24 * S));
        cpu.leave(4);
        assert_eq!(end(&cpu), Some((1, 6 * S)));
        assert!(cpu.take_finished(Time(6 * S)).is_some());
        assert_eq!(end(&cpu), None);
    }

    #[test]
    fn cancelled_jobs_do_not_pile_up_behind_a_running_one() {
        let mut cpu = Cpu::new(None, 1.0);
        cpu.start(Time::ZERO, 0, Span(S), 1);
        for _ in 0..1000 {
            let job = cpu.start(Time::ZERO, 1, Span(100 * S), 1);
            cpu.cancel(Time::ZERO, job, 1);
            cpu.leave(1);
        }
        assert!(cpu.jobs.len() <= 3);
        assert_eq!(end(&cpu), Some((0, S)));
    }
}
