//! One node's processors, shared evenly among its runnable threads, each getting at most a core.
//!
//! This is processor sharing in virtual time. All threads are served at one rate, so one counter
//! holds the service that a thread has had, and a task ends when the counter reaches its mark. A
//! start or an end changes the rate and touches no other task.
//!
//! Service is counted in 2^-32 of a nanosecond and rounded in the task's favour. So three tasks of
//! 1 s on one core end at exactly 3 s, and a microsecond is still exact after a hundred years.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use sandtable_model::logarithm::ln;
use sandtable_model::units::{Span, Time};

// All that a task needs while it runs alone is in the first 64 bytes.
#[derive(Default)]
#[repr(C)]
pub struct Cpu {
    cores: u64,
    /// The speed of a core, in millionths of the reference speed.
    speed: u64,
    runnable: u64,
    /// The share of `speed` that threads run at, in millionths. It is `None` if never throttled.
    pace: Option<u64>,
    updated: Time,
    /// The service that each thread had had at `updated`.
    served: u128,
    tasks: BinaryHeap<Reverse<CpuTask>>,
    /// The cancelled members of `tasks`. Each leaves both heaps when it reaches the top.
    cancelled: BinaryHeap<Reverse<CpuTask>>,
    /// This is counted from the first time that it is asked for.
    crowded: Option<Box<CrowdedService>>,
}

/// The part of a thread's service so far during which others waited for a core.
#[derive(Clone, Copy, Default)]
pub struct CrowdedService {
    plain: u128,
    /// Here each moment counts once for each doubling of the threads on a core.
    by_doublings: u128,
}

/// A task's mark (its virtual finish time) in the high bits, and the caller's number below.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct CpuTask(u128);

const FRACTION: u32 = 32;
const FULL_SPEED: u64 = 1_000_000;

impl CpuTask {
    #[inline(always)]
    fn new(mark: u128, number: u32) -> Self {
        Self(mark << u32::BITS | u128::from(number))
    }

    pub fn number(self) -> u32 {
        self.0 as u32
    }

    pub fn numbered(self, number: u32) -> Self {
        Self::new(self.mark(), number)
    }

    fn mark(self) -> u128 {
        self.0 >> u32::BITS
    }
}

impl CrowdedService {
    /// Returns in nanoseconds what has been added since `earlier`: as it is, and by doublings.
    pub fn since(self, earlier: Self) -> [f64; 2] {
        [self.plain - earlier.plain, self.by_doublings - earlier.by_doublings]
            .map(|service| service as f64 / (1_u64 << FRACTION) as f64)
    }

    #[inline(never)]
    fn add(&mut self, service: u128, runnable: u64, cores: u64) {
        if runnable > cores && cores > 0 {
            let doublings = ln(runnable as f64 / cores as f64) / std::f64::consts::LN_2;
            self.plain += service;
            self.by_doublings += (service as f64 * doublings) as u128;
        }
    }
}

impl Cpu {
    /// If `cores` is `None`, every thread gets a core of its own.
    pub fn new(cores: Option<u32>, speed: f64) -> Self {
        Self {
            cores: cores.map_or(u64::MAX, u64::from),
            speed: ((speed * FULL_SPEED as f64 + 0.5) as u64).max(1),
            ..Self::default()
        }
    }

    #[inline]
    pub fn runnable(&self) -> u64 {
        self.runnable
    }

    /// Returns whether tasks share cores or may be throttled, so that their ends can still move.
    #[inline]
    pub fn is_contended(&self) -> bool {
        (self.runnable > self.cores) | self.pace.is_some()
    }

    pub fn busy(&self) -> u64 {
        self.runnable.min(self.cores)
    }

    pub fn crowded_service(&mut self, now: Time) -> CrowdedService {
        self.advance(now);
        **self.crowded.get_or_insert_default()
    }

    /// Sets, from `now` on, how many cores there are and the share of their speed that they run at.
    pub fn throttle(&mut self, now: Time, cores: u64, pace: f64) {
        self.advance(now);
        (self.cores, self.pace) = (cores, Some(((pace * FULL_SPEED as f64 + 0.5) as u64).max(1)));
    }

    /// Returns the millionths of a core that the busy threads lose to throttling.
    pub fn lost(&self) -> u64 {
        self.busy() * (FULL_SPEED - self.pace.unwrap_or(FULL_SPEED))
    }

    #[inline]
    pub fn has_idle_core(&self) -> bool {
        self.runnable < self.cores
    }

    /// Starts a task, and returns it with the number of idle cores that it took.
    #[inline]
    pub fn join(&mut self, now: Time, number: u32, work: Span, threads: u16) -> (CpuTask, u16) {
        self.advance(now);
        let taken = self.idle_cores(threads);
        self.runnable += u64::from(threads);
        (CpuTask::new(self.served + self.need(work, threads), number), taken)
    }

    /// Gives a task that has just been taken as finished this much more work.
    pub fn extended(&self, number: u32, work: Span, threads: u16) -> CpuTask {
        CpuTask::new(self.served + self.need(work, threads), number)
    }

    pub fn is_short_of_cores_for(&self, threads: u16) -> bool {
        self.runnable + u64::from(threads) > self.cores
    }

    /// Returns whether `threads` more threads would each find an idle, unthrottled core.
    #[inline(always)]
    pub fn has_cores_for(&self, threads: u16) -> bool {
        self.runnable + u64::from(threads) <= self.cores && self.pace.is_none()
    }

    /// Starts a task for which [`Self::has_cores_for`] holds, and returns it with its end.
    #[inline(always)]
    pub fn join_alone(
        &mut self,
        now: Time,
        number: u32,
        work: Span,
        threads: u16,
    ) -> (CpuTask, Time) {
        self.runnable += u64::from(threads);
        // The rate of service stays as it is, so the counter need not be brought up to date.
        let served = self.served + (u128::from(now.0 - self.updated.0) << FRACTION);
        let need = self.need(work, threads);
        let length = Span(((need + ((1 << FRACTION) - 1)) >> FRACTION) as u64);
        (CpuTask::new(served + need, number), now + length)
    }

    /// Ends a task from [`Self::join_alone`] that has never had to share a core.
    #[inline(always)]
    pub fn leave_alone(&mut self, threads: u16) {
        self.runnable -= u64::from(threads);
    }

    /// Ends a task's threads, and returns the number of cores that fall idle.
    #[inline]
    pub fn leave(&mut self, now: Time, threads: u16) -> u16 {
        self.advance(now);
        self.runnable -= u64::from(threads);
        self.idle_cores(threads)
    }

    /// Returns when the task ends if the rate of service does not change.
    #[inline(always)]
    pub fn end_of(&self, task: CpuTask) -> Time {
        let mut left = task.mark().saturating_sub(self.served);
        if self.is_contended() {
            left = left.saturating_mul(self.runnable.into()).div_ceil(self.busy().max(1).into());
            if let Some(pace) = self.pace {
                left = left.saturating_mul(FULL_SPEED.into()).div_ceil(pace.into());
            }
        }
        self.updated + Span(u64::try_from(left.div_ceil(1 << FRACTION)).unwrap_or(u64::MAX))
    }

    /// Returns how long one thread takes for `work` on a core of its own.
    pub fn time_alone(&self, work: Span) -> Span {
        if self.speed == FULL_SPEED {
            return work;
        }
        let time = (u128::from(work.0) * u128::from(FULL_SPEED)).div_ceil(self.speed.into());
        Span(u64::try_from(time).unwrap_or(u64::MAX))
    }

    /// Returns the work that one thread does in `time` on a core of its own, and at least 1 ns.
    pub fn work_in(&self, time: Span) -> Span {
        let work = u128::from(time.0) * u128::from(self.speed) / u128::from(FULL_SPEED);
        Span(u64::try_from(work).unwrap_or(u64::MAX).max(1))
    }

    pub fn work_left(&mut self, now: Time, task: CpuTask, threads: u16) -> Span {
        self.advance(now);
        let left = task.mark().saturating_sub(self.served);
        let work =
            left.saturating_mul((self.speed * u64::from(threads)).into()) / u128::from(FULL_SPEED);
        Span(u64::try_from(work.div_ceil(1 << FRACTION)).unwrap_or(u64::MAX))
    }

    /// Adds the task to those that [`Self::next_task`] and [`Self::take_finished`] look at.
    pub fn watch(&mut self, task: CpuTask) {
        self.tasks.push(Reverse(task));
    }

    pub fn unwatch(&mut self, task: CpuTask) {
        self.cancelled.push(Reverse(task));
        self.drop_cancelled();
        if self.cancelled.len() > self.tasks.len() / 2 {
            self.compact();
        }
    }

    /// Removes and returns a watched task that has had all its service.
    #[inline]
    pub fn take_finished(&mut self, now: Time) -> Option<CpuTask> {
        self.advance(now);
        let task = self.next_task().filter(|task| task.mark() <= self.served)?;
        self.tasks.pop();
        self.drop_cancelled();
        Some(task)
    }

    /// Returns the watched task that ends first.
    #[inline]
    pub fn next_task(&self) -> Option<CpuTask> {
        self.tasks.peek().map(|task| task.0)
    }

    /// Returns the service that each of a task's threads needs.
    #[inline(always)]
    fn need(&self, work: Span, threads: u16) -> u128 {
        // A task of twice the longest run never ends, and its mark cannot overflow.
        const MOST: u64 = 2 * Span::LIMIT.0;
        match self.speed * u64::from(threads) {
            FULL_SPEED => u128::from(work.0.min(MOST)) << FRACTION,
            pace => {
                let need = (u128::from(work.0) << FRACTION) * u128::from(FULL_SPEED);
                (need / u128::from(pace)).min(u128::from(MOST) << FRACTION)
            }
        }
    }

    #[inline(always)]
    fn idle_cores(&self, at_most: u16) -> u16 {
        self.cores.saturating_sub(self.runnable).min(at_most.into()) as u16
    }

    #[inline]
    fn advance(&mut self, now: Time) {
        let elapsed = u128::from((now - self.updated).0) << FRACTION;
        self.updated = now;
        self.served += if self.is_contended() && elapsed > 0 {
            let share = (elapsed * u128::from(self.busy())).div_ceil(self.runnable.max(1).into());
            let service = self
                .pace
                .map_or(share, |pace| (share * u128::from(pace)).div_ceil(FULL_SPEED.into()));
            self.crowded.iter_mut().for_each(|it| it.add(service, self.runnable, self.cores));
            service
        } else {
            elapsed
        };
    }

    #[inline]
    fn drop_cancelled(&mut self) {
        while !self.cancelled.is_empty() && self.cancelled.peek() == self.tasks.peek() {
            self.cancelled.pop();
            self.tasks.pop();
        }
    }

    /// Removes all cancelled tasks, since long ones may never reach the top of the heap.
    fn compact(&mut self) {
        let mut cancelled =
            std::mem::take(&mut self.cancelled).into_sorted_vec().into_iter().peekable();
        let mut tasks = std::mem::take(&mut self.tasks).into_sorted_vec();
        tasks.retain(|task| cancelled.next_if_eq(task).is_none());
        self.tasks = tasks.into();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const S: u64 = Span::SECOND.0;

    fn end(cpu: &Cpu) -> Option<(u32, u64)> {
        cpu.next_task().map(|task| (task.number(), cpu.end_of(task).0))
    }

    fn start(cpu: &mut Cpu, now: Time, number: u32, work: Span, threads: u16) -> CpuTask {
        let (task, _) = cpu.join(now, number, work, threads);
        cpu.watch(task);
        task
    }

    #[test]
    fn thirds_of_a_core_add_up_exactly() {
        let mut cpu = Cpu::new(Some(1), 1.0);
        for number in 0..3 {
            start(&mut cpu, Time::ZERO, number, Span(S), 1);
        }
        // Looking at the clock must not lose service to rounding.
        assert!((1..1000).all(|ms| cpu.take_finished(Time(ms * 1_000_001)).is_none()));
        assert_eq!(end(&cpu), Some((0, 3 * S)));
    }

    #[test]
    fn a_late_command_slows_the_running_one() {
        let mut cpu = Cpu::new(Some(1), 1.0);
        start(&mut cpu, Time::ZERO, 0, Span(100 * S), 1);
        start(&mut cpu, Time(35 * S), 1, Span(10 * S), 1);
        assert_eq!(end(&cpu), Some((1, 55 * S)));
        assert_eq!(cpu.take_finished(Time(55 * S)).map(CpuTask::number), Some(1));
        cpu.leave(Time(55 * S), 1);
        assert_eq!(end(&cpu), Some((0, 110 * S)));
    }

    #[test]
    fn a_microsecond_is_exact_on_a_node_that_was_busy_for_ninety_years() {
        let mut cpu = Cpu::new(Some(1), 1.0);
        let late = Span::LIMIT.0 / 10 * 9;
        start(&mut cpu, Time::ZERO, 0, Span::LIMIT, 1);
        start(&mut cpu, Time(late), 1, Span(1_000), 1);
        assert_eq!(end(&cpu), Some((1, late + 2_000)));
    }

    #[test]
    fn a_cancelled_task_reports_what_it_had_left_and_never_ends() {
        // Five threads share two cores of speed 2: each does 0.8 s of work a second.
        let mut cpu = Cpu::new(Some(2), 2.0);
        let wide = start(&mut cpu, Time::ZERO, 0, Span(40 * S), 4);
        start(&mut cpu, Time::ZERO, 1, Span(6 * S), 1);
        assert_eq!(cpu.work_left(Time(5 * S), wide, 4), Span(24 * S));
        cpu.unwatch(wide);
        assert_eq!(cpu.leave(Time(5 * S), 4), 1);
        assert_eq!(end(&cpu), Some((1, 6 * S)));
        assert!(cpu.take_finished(Time(6 * S)).is_some());
        assert_eq!(end(&cpu), None);
    }

    #[test]
    fn cancelled_tasks_do_not_pile_up_behind_a_running_one() {
        let mut cpu = Cpu::new(None, 1.0);
        start(&mut cpu, Time::ZERO, 0, Span(S), 1);
        for _ in 0..1000 {
            let task = start(&mut cpu, Time::ZERO, 1, Span(100 * S), 1);
            cpu.unwatch(task);
            cpu.leave(Time::ZERO, 1);
        }
        assert!(cpu.tasks.len() <= 3);
        assert_eq!(end(&cpu), Some((0, S)));
    }
}
