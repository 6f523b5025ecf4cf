//! When sandboxes are asked for. Each arrival is worked out only when the one before it is due.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use sandtable_model::ids::{Label, WorkloadId};
use sandtable_model::limits::{self, Limit};
use sandtable_model::lineage;
use sandtable_model::logarithm::ln;
use sandtable_model::random::Stream;
use sandtable_model::scenario::options::Profile;
use sandtable_model::scenario::{Arrivals, Scenario, Workload};
use sandtable_model::units::{Span, Time};

/// The next arrivals of every workload. Each has one timer, and each timer takes the earliest.
pub(crate) struct Calendar {
    pending: BinaryHeap<Reverse<Arrival>>,
    /// How many pending arrivals will ask for nothing, since their workload has reached its count.
    cancelled: usize,
    sources: Vec<Source>,
    end: Time,
}

/// A pending arrival. At one instant, arrivals go by workload, then retries and children first,
/// then the older job. A job is whatever arrives together: a burst, a batch or one sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Arrival {
    at: Time,
    workload: WorkloadId,
    /// Whether it is a new request. For a retry or a child, `member` is its index.
    is_new: bool,
    job: u64,
    /// When the job began.
    began: Time,
    /// Which of the job's sandboxes this is, and how many it has.
    member: u64,
    size: u64,
}

struct Source {
    name: String,
    arrivals: Arrivals,
    profile: Option<Profile>,
    /// How many members of a burst or a batch come each second, unless all come at once.
    pace: Option<f64>,
    /// Whether it asks for sandboxes only when a trainer, or a rollout to verify, says so.
    is_driven: bool,
    start: Time,
    count: u64,
    stream: Stream,
    /// How many sandboxes were asked for, which is the next one's index.
    asked: u64,
    /// How many sandboxes belong to the jobs that have been scheduled.
    scheduled: u64,
    /// How many of its pending arrivals are new requests, and how many are retries and children.
    pending: [usize; 2],
    /// The part of a nanosecond that Poisson gaps have left over.
    carried: f64,
    /// The latest instant with an arrival, and the index of its first.
    instant: (Time, u64),
}

/// A closed loop with no `count` that goes round this often at one instant will never leave it.
const ROUNDS_AT_ONE_INSTANT: u64 = 1_000_000;

/// The workload and time of each arrival, but for those of closed loops and trainers, which depend on the world.
pub fn open_arrivals(scenario: &Scenario) -> impl Iterator<Item = (WorkloadId, Time)> {
    let mut calendar = Calendar::new(scenario);
    calendar.begin(&mut |_| {});
    calendar.pending.retain(|arrival| {
        !matches!(scenario.workloads[arrival.0.workload.index()].arrivals, Arrivals::Closed { .. })
    });
    std::iter::from_fn(move || {
        let at = calendar.pending.peek()?.0.at;
        calendar.next(&mut |_| {}).ok()?.map(|label| (label.workload, at))
    })
}

impl Calendar {
    pub fn new(scenario: &Scenario) -> Self {
        let source = |workload: &Workload| {
            let idle = Source::new(scenario, ["arrivals", &workload.name], &workload.arrivals);
            Source {
                profile: workload.options.profile.clone(),
                pace: workload.options.job.as_ref().map_or(idle.pace, |job| job.per_second),
                is_driven: workload.options.job.is_some() || workload.options.verifies.is_some(),
                start: workload.start,
                count: match &workload.arrivals {
                    Arrivals::Trace(recording) => recording.count(),
                    _ => workload.count.unwrap_or(u64::MAX),
                },
                ..idle
            }
        };
        Self::of(scenario, source)
    }

    /// Returns a calendar whose arrivals are the trainers of each workload's job.
    pub fn of_jobs(scenario: &Scenario) -> Self {
        let source = |workload: &Workload| match &workload.options.job {
            Some(job) => Source {
                profile: job.profile.clone(),
                start: job.start,
                count: job.count.unwrap_or(u64::MAX),
                ..Source::new(scenario, ["trainers", &job.name], &job.arrivals)
            },
            None => Source::new(scenario, ["", ""], &Arrivals::Every(Default::default())),
        };
        Self::of(scenario, source)
    }

    pub fn begin(&mut self, wake: &mut impl FnMut(Time)) {
        for workload in (0..self.sources.len() as u32).map(WorkloadId) {
            let source = &mut self.sources[workload.index()];
            let first =
                (!source.is_driven).then(|| source.job(workload, 0, source.start)).flatten();
            self.schedule(first, wake);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.pending.len() == self.cancelled
    }

    /// Whether anything is still to arrive for this workload.
    pub fn has_pending(&self, workload: WorkloadId) -> bool {
        let Source { pending: [new, others], asked, count, .. } = self.sources[workload.index()];
        others > 0 || new > 0 && asked < count
    }

    /// Whether this workload is a closed loop that has not reached its count.
    pub fn will_loop(&self, workload: WorkloadId) -> bool {
        let Source { arrivals, asked, count, .. } = &self.sources[workload.index()];
        matches!(arrivals, Arrivals::Closed { .. }) && asked < count
    }

    /// Takes the arrival that is due. Returns `None` if its workload has reached its count meanwhile.
    pub fn next(&mut self, wake: &mut impl FnMut(Time)) -> Result<Option<Label>, Limit> {
        let Some(Reverse(arrival)) = self.pending.pop() else { return Ok(None) };
        let source = &mut self.sources[arrival.workload.index()];
        source.pending[usize::from(!arrival.is_new)] -= 1;
        if !arrival.is_new {
            return Ok(Some(Label { workload: arrival.workload, index: arrival.member }));
        }
        if source.asked == source.count {
            self.cancelled -= 1;
            return Ok(None);
        }
        let index = source.asked;
        source.asked += 1;
        source.check_progress(arrival.at)?;
        let member = source.member_after(arrival);
        let opens_job = arrival.member == 0
            && !source.is_driven
            && !matches!(source.arrivals, Arrivals::Closed { .. });
        let job =
            opens_job.then(|| source.job(arrival.workload, arrival.job + 1, arrival.at)).flatten();
        let was_last = source.asked == source.count;
        self.schedule(member, wake);
        self.schedule(job, wake);
        if was_last {
            self.cancelled += self.sources[arrival.workload.index()].pending[0];
        }
        Ok(Some(Label { workload: arrival.workload, index }))
    }

    /// Schedules a retry, a child or a verifier.
    pub fn ask_for(&mut self, label: Label, at: Time, wake: &mut impl FnMut(Time)) {
        let Label { workload, index } = label;
        let job = lineage::original(index);
        let arrival =
            Arrival { is_new: false, member: index, ..Arrival::first(workload, job, at, 1) };
        self.schedule(Some(arrival), wake);
    }

    /// Whether the run is over before anything could arrive at this time. Without a `duration`, a
    /// time that saturated is not too late, so that the run meets its limit.
    pub fn is_too_late(&self, at: Time) -> bool {
        at >= self.end && self.end != Time::NEVER
    }

    /// Schedules `size` sandboxes, or as many as the workload has left. Returns their indices. A
    /// batch is not short for lack of those that would come too late, since no trace holds them.
    pub fn ask_for_batch(
        &mut self,
        workload: WorkloadId,
        size: u64,
        now: Time,
        wake: &mut impl FnMut(Time),
    ) -> Range<u64> {
        let source = &self.sources[workload.index()];
        let (job, left) = (source.scheduled, source.count.saturating_sub(source.scheduled));
        let size = if self.is_too_late(now + source.offset(left)) { size } else { size.min(left) };
        self.sources[workload.index()].scheduled += size;
        self.schedule((size > 0).then_some(Arrival::first(workload, job, now, size)), wake);
        job..job + size
    }

    /// Cancels all further arrivals of this workload.
    pub fn close(&mut self, workload: WorkloadId) {
        let source = &mut self.sources[workload.index()];
        self.cancelled += if source.asked < source.count { source.pending[0] } else { 0 };
        (source.count, source.scheduled) = (source.asked, source.asked);
    }

    /// Lets the client of a closed loop ask again.
    pub fn ended(
        &mut self,
        workload: WorkloadId,
        rejected: bool,
        now: Time,
        wake: &mut impl FnMut(Time),
    ) {
        let source = &mut self.sources[workload.index()];
        if let Arrivals::Closed { retry, .. } = &source.arrivals
            && source.asked < source.count
        {
            source.scheduled += 1;
            let job = source.scheduled;
            let at = if rejected { now + retry.draw(|| source.stream.child(job)) } else { now };
            self.schedule(Some(Arrival::first(workload, job, at, 1)), wake);
        }
    }

    fn of(scenario: &Scenario, source: impl Fn(&Workload) -> Source) -> Self {
        let sources = scenario.workloads.iter().map(source).collect();
        // A server does not know when it will be stopped, so its replay must not know either.
        let end = if scenario.is_served() { Time::NEVER } else { scenario.end() };
        Self { pending: BinaryHeap::new(), cancelled: 0, sources, end }
    }

    fn schedule(&mut self, arrival: Option<Arrival>, wake: &mut impl FnMut(Time)) {
        if let Some(arrival) = arrival.filter(|arrival| !self.is_too_late(arrival.at)) {
            self.sources[arrival.workload.index()].pending[usize::from(!arrival.is_new)] += 1;
            self.pending.push(Reverse(arrival));
            wake(arrival.at);
        }
    }
}

impl Arrival {
    /// The first of the `size` sandboxes of a job that begins `at` this time.
    fn first(workload: WorkloadId, job: u64, at: Time, size: u64) -> Self {
        Self { at, workload, is_new: true, job, began: at, member: 0, size }
    }
}

impl Source {
    /// Returns a source that asks for nothing.
    fn new(scenario: &Scenario, purpose: [&str; 2], arrivals: &Arrivals) -> Self {
        Self {
            name: purpose[1].into(),
            arrivals: arrivals.clone(),
            profile: None,
            pace: if let Arrivals::Bursts { per_second, .. } = arrivals {
                *per_second
            } else {
                None
            },
            is_driven: false,
            start: Time::ZERO,
            count: 0,
            stream: Stream::named(scenario.seed, &purpose),
            asked: 0,
            scheduled: 0,
            pending: [0; 2],
            carried: 0.0,
            instant: (Time::ZERO, 0),
        }
    }

    /// The first sandbox of job number `job`, given when the job before it began. Outside bursts
    /// and closed loops, every sandbox is a job of its own.
    fn job(&mut self, workload: WorkloadId, job: u64, previous: Time) -> Option<Arrival> {
        let left = self.count - self.scheduled;
        if left == 0 {
            return None;
        }
        let draw = |what: u64| self.stream.child(job).child(what);
        let (at, size) = match &self.arrivals {
            Arrivals::Every(_) | Arrivals::Recorded(_) if job == 0 => (previous, 1),
            Arrivals::Recorded(trace) => (previous + trace.gap_after((job - 1) % trace.count()), 1),
            Arrivals::Every(gap) => (previous + gap.draw(|| draw(0)), 1),
            Arrivals::Poisson { per_second } => {
                let gap = self.carried - ln(draw(0).share()) * 1e9 / per_second;
                let whole = gap as u64;
                self.carried = (gap - whole as f64).min(1.0);
                (previous + Span(whole), 1)
            }
            Arrivals::Bursts { every, size, .. } => {
                let gap = if job == 0 { Span::ZERO } else { every.draw(|| draw(0)) };
                (previous + gap, size.draw(|| draw(1)).max(1))
            }
            Arrivals::Closed { clients, .. } => (previous, *clients),
            Arrivals::Trace(recording) => (self.start + recording.sandbox(job).arrival, 1),
        };
        let at = self.profile.as_ref().map_or(at, |profile| profile.after(previous, at - previous));
        let size = size.min(left);
        self.scheduled += size;
        Some(Arrival::first(workload, job, at, size))
    }

    /// How long after the first of a burst or a batch this member comes.
    fn offset(&self, member: u64) -> Span {
        Span(self.pace.map_or(0.0, |rate| member as f64 * 1e9 / rate + 0.5) as u64)
    }

    fn member_after(&self, arrival: Arrival) -> Option<Arrival> {
        let member = arrival.member + 1;
        (member < arrival.size).then(|| Arrival {
            at: arrival.began + self.offset(member),
            member,
            ..arrival
        })
    }

    /// Refuses arrivals that have stopped the clock, with no end in sight.
    fn check_progress(&mut self, at: Time) -> Result<(), Limit> {
        if at != self.instant.0 {
            self.instant = (at, self.asked);
        }
        let most = match self.arrivals {
            Arrivals::Closed { clients, .. } => clients + ROUNDS_AT_ONE_INSTANT,
            _ => limits::SANDBOXES,
        };
        if self.count - self.asked > limits::SANDBOXES && self.asked - self.instant.1 > most {
            return Err(Limit::Frozen(self.name.clone()));
        }
        Ok(())
    }
}
