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

/// The next arrivals of every workload. Each cue has one timer, and each timer takes the first cue.
pub(crate) struct Calendar {
    cues: BinaryHeap<Reverse<Cue>>,
    /// How many of them will ask for nothing, since their workload has reached its count.
    void: usize,
    sources: Vec<Source>,
    end: Time,
}

/// The order of the fields is the order at one instant: by workload, then retries and children, then
/// the older job first. A job here is whatever asks for sandboxes together: a burst, a batch, or a single arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Cue {
    at: Time,
    workload: WorkloadId,
    /// Otherwise it is a retry or a child, and `member` is its index.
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
    /// Whether it asks for sandboxes only when a trainer says so.
    is_driven: bool,
    start: Time,
    count: u64,
    stream: Stream,
    /// How many sandboxes were asked for, which is the next one's index.
    asked: u64,
    /// How many sandboxes belong to jobs that were cued.
    promised: u64,
    /// How many of its cues are for new sandboxes, and how many for retries and children.
    cues: [usize; 2],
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
    calendar.cues.retain(|cue| {
        !matches!(scenario.workloads[cue.0.workload.index()].arrivals, Arrivals::Closed { .. })
    });
    std::iter::from_fn(move || {
        let at = calendar.cues.peek()?.0.at;
        calendar.next(&mut |_| {}).ok()?.map(|label| (label.workload, at))
    })
}

impl Calendar {
    pub fn new(scenario: &Scenario) -> Self {
        let source = |workload: &Workload| Source {
            profile: workload.options.profile.clone(),
            is_driven: workload.options.job.is_some(),
            start: workload.start,
            count: match &workload.arrivals {
                Arrivals::Trace(recording) => recording.sandboxes.len() as u64,
                _ => workload.count.unwrap_or(u64::MAX),
            },
            ..Source::new(scenario, ["arrivals", &workload.name], &workload.arrivals)
        };
        Self::of(scenario, source)
    }

    /// One whose arrivals are the trainers of each workload.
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
            self.cue(first, wake);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.cues.len() == self.void
    }

    /// Whether anything is still to arrive for this workload.
    pub fn has_cues_for(&self, workload: WorkloadId) -> bool {
        let Source { cues: [new, others], asked, count, .. } = self.sources[workload.index()];
        others > 0 || new > 0 && asked < count
    }

    /// The sandbox that is due, unless its workload has reached its count meanwhile.
    pub fn next(&mut self, wake: &mut impl FnMut(Time)) -> Result<Option<Label>, Limit> {
        let Some(Reverse(cue)) = self.cues.pop() else { return Ok(None) };
        let source = &mut self.sources[cue.workload.index()];
        source.cues[usize::from(!cue.is_new)] -= 1;
        if !cue.is_new {
            return Ok(Some(Label { workload: cue.workload, index: cue.member }));
        }
        if source.asked == source.count {
            self.void -= 1;
            return Ok(None);
        }
        let index = source.asked;
        source.asked += 1;
        source.check_progress(cue.at)?;
        let member = source.member_after(cue);
        let opens_job = cue.member == 0
            && !source.is_driven
            && !matches!(source.arrivals, Arrivals::Closed { .. });
        let job = opens_job.then(|| source.job(cue.workload, cue.job + 1, cue.at)).flatten();
        let was_last = source.asked == source.count;
        self.cue(member, wake);
        self.cue(job, wake);
        if was_last {
            self.void += self.sources[cue.workload.index()].cues[0];
        }
        Ok(Some(Label { workload: cue.workload, index }))
    }

    /// Cues a retry or a child.
    pub fn ask_for(
        &mut self,
        Label { workload, index }: Label,
        at: Time,
        wake: &mut impl FnMut(Time),
    ) {
        let job = lineage::original(index);
        self.cue(
            Some(Cue { at, workload, is_new: false, job, began: at, member: index, size: 1 }),
            wake,
        );
    }

    /// Cues as many of `size` sandboxes as the workload has left, and returns the indices that they will have.
    pub fn ask_for_batch(
        &mut self,
        workload: WorkloadId,
        size: u64,
        now: Time,
        wake: &mut impl FnMut(Time),
    ) -> Range<u64> {
        let source = &mut self.sources[workload.index()];
        let (job, size) = (source.promised, size.min(source.count - source.promised));
        source.promised += size;
        self.cue(
            (size > 0).then_some(Cue {
                at: now,
                workload,
                is_new: true,
                job,
                began: now,
                member: 0,
                size,
            }),
            wake,
        );
        job..job + size
    }

    /// Nothing more arrives for this workload.
    pub fn close(&mut self, workload: WorkloadId) {
        let source = &mut self.sources[workload.index()];
        self.void += if source.asked < source.count { source.cues[0] } else { 0 };
        (source.count, source.promised) = (source.asked, source.asked);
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
            source.promised += 1;
            let job = source.promised;
            let at = if rejected { now + retry.draw(|| source.stream.child(job)) } else { now };
            self.cue(
                Some(Cue { at, workload, is_new: true, job, began: at, member: 0, size: 1 }),
                wake,
            );
        }
    }

    fn of(scenario: &Scenario, source: impl Fn(&Workload) -> Source) -> Self {
        let sources = scenario.workloads.iter().map(source).collect();
        Self { cues: BinaryHeap::new(), void: 0, sources, end: scenario.end() }
    }

    fn cue(&mut self, cue: Option<Cue>, wake: &mut impl FnMut(Time)) {
        // A time that saturated is still cued where nothing ends the run, to meet the limit.
        if let Some(cue) = cue.filter(|cue| cue.at < self.end || self.end == Time::NEVER) {
            self.sources[cue.workload.index()].cues[usize::from(!cue.is_new)] += 1;
            self.cues.push(Reverse(cue));
            wake(cue.at);
        }
    }
}

impl Source {
    /// One that asks for nothing.
    fn new(scenario: &Scenario, purpose: [&str; 2], arrivals: &Arrivals) -> Self {
        Self {
            name: purpose[1].into(),
            arrivals: arrivals.clone(),
            profile: None,
            is_driven: false,
            start: Time::ZERO,
            count: 0,
            stream: Stream::named(scenario.seed, &purpose),
            asked: 0,
            promised: 0,
            cues: [0; 2],
            carried: 0.0,
            instant: (Time::ZERO, 0),
        }
    }

    /// The first sandbox of job number `job`, given when the job before it began. Outside bursts
    /// and closed loops, every sandbox is a job of its own.
    fn job(&mut self, workload: WorkloadId, job: u64, previous: Time) -> Option<Cue> {
        let left = self.count - self.promised;
        if left == 0 {
            return None;
        }
        let draw = |what: u64| self.stream.child(job).child(what);
        let (at, size) = match &self.arrivals {
            Arrivals::Every(_) if job == 0 => (previous, 1),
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
            Arrivals::Trace(recording) => {
                (self.start + recording.sandboxes[job as usize].arrival, 1)
            }
        };
        let at = self.profile.as_ref().map_or(at, |profile| profile.after(previous, at - previous));
        let size = size.min(left);
        self.promised += size;
        Some(Cue { at, workload, is_new: true, job, began: at, member: 0, size })
    }

    fn member_after(&self, cue: Cue) -> Option<Cue> {
        let member = cue.member + 1;
        let offset = match self.arrivals {
            Arrivals::Bursts { per_second: Some(rate), .. } => member as f64 * 1e9 / rate + 0.5,
            _ => 0.0,
        };
        (member < cue.size).then(|| Cue { at: cue.began + Span(offset as u64), member, ..cue })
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
