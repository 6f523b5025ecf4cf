//! Gathers sandboxes in whatever order a file has them, and hands those that are wanted on to be put
//! in order of arrival.

use std::ops::Range;

use indexmap::IndexSet;
use sandtable_model::recording::{Recorded, Step};
use sandtable_model::units::{Bytes, Cores, Span, Time};

use super::import::TraceWriter;
use super::operations::{Entry, Kind, Operations};
use super::ordering::{Arrivals, Sandbox};
use super::stats::Observed;
use super::table::{Fault, Findings, OpenEnds};
use super::{DEFAULT_WORKLOAD, Description, Options, Sandboxes, too_many_workloads};
use crate::error::Error;
use sandtable_metrics::words;

const MOST_WORKLOADS: usize = 1_000_000;

/// Takes the rows of a trace, until `finish` makes a [`Description`] and the [`Sandboxes`] of them.
#[derive(Default)]
pub(super) struct Collector {
    pub observed: Observed,
    pub operations: Operations,
    pub findings: Findings,
    pub pass: Pass,
    pub skipped_rows: u64,
    /// The conditions of `--where` that some table had the column for.
    pub applied: IndexSet<String>,
    /// The sandboxes, unless only the trace's figures are wanted.
    arrivals: Option<Arrivals>,
    skip_bad_rows: bool,
    notes: IndexSet<String>,
    assumptions: IndexSet<String>,
    workloads: IndexSet<Box<str>>,
    /// The position of the latest sandbox's workload, which the next one usually shares.
    workload: usize,
    names_workloads: bool,
    covered: Option<Covered>,
    counts: Counts,
}

/// What one reading of a trace knows from those before it.
#[derive(Clone, Default)]
pub(super) struct Pass {
    pub open_ends: OpenEnds,
    /// Only the sandboxes that arrive in this stretch of the file's clock are kept.
    pub window: Option<Range<i128>>,
}

/// A sandbox with a lifetime and no commands. Its times are on the file's clock.
#[derive(Default)]
pub(super) struct SandboxRow<'a> {
    pub workload: &'a str,
    pub name: &'a str,
    pub start: i128,
    pub end: i128,
    pub cpu: Option<Cores>,
    pub memory: Option<Bytes>,
}

/// The stretch of the file's clock seen so far.
struct Covered {
    /// The file's time for [`Time::ZERO`]. It lies a whole [`Span::LIMIT`] before the first time
    /// seen, so that every time allowed fits in 64 bits before the earliest is known.
    zero: i128,
    earliest: i128,
    latest: i128,
}

#[derive(Default)]
struct Counts {
    sandboxes: u64,
    first_arrival: Option<Time>,
    /// How many sandboxes have no CPU reservation, and how many have none of memory.
    unreserved: [u64; 2],
    cut_short: u64,
    /// How many sandboxes arrived before the window and lived into it.
    straddling: u64,
}

impl Collector {
    pub fn new(options: &Options, pass: Pass, keeps_sandboxes: bool) -> Self {
        Self {
            skip_bad_rows: options.skip_bad_rows,
            operations: Operations::new(options.join.is_some()),
            arrivals: keeps_sandboxes.then(Arrivals::new),
            pass,
            ..Self::default()
        }
    }

    /// Adds a note on what the trace does not record or how it was read, unless it is there already.
    pub fn note(&mut self, sentence: impl Into<String>) {
        self.notes.insert(sentence.into());
    }

    /// Adds a sentence on a figure that the trace lacks and that was assumed. Every result repeats it.
    pub fn assume(&mut self, sentence: impl Into<String>) {
        self.assumptions.insert(sentence.into());
    }

    pub fn assumptions(&self) -> Vec<String> {
        self.assumptions.iter().cloned().collect()
    }

    pub fn skip_or_fail(&mut self, fault: Fault) -> Result<(), Error> {
        fault.skip_or_fail(self.skip_bad_rows, &mut self.skipped_rows)
    }

    /// The earliest time so far.
    pub fn beginning(&self) -> Time {
        self.covered.as_ref().map_or(Time::ZERO, |it| Time((it.earliest - it.zero) as u64))
    }

    /// The earliest and the latest time so far, on the file's clock.
    pub fn covered(&self) -> Option<(i128, i128)> {
        self.covered.as_ref().map(|covered| (covered.earliest, covered.latest))
    }

    /// Moves an interval, which must not run backwards, from the file's clock to the collector's.
    #[inline]
    fn interval(&mut self, start: i128, end: i128) -> Result<(Time, Time), Error> {
        let limit = i128::from(Span::LIMIT.0);
        let first = || Covered { zero: start - limit, earliest: start, latest: end };
        let covered = self.covered.get_or_insert_with(first);
        covered.earliest = covered.earliest.min(start);
        covered.latest = covered.latest.max(end);
        if covered.latest - covered.earliest > limit {
            return Err(Error::input(
                "with this row, the trace spans more than the limit of 100 years",
            )
            .help(
                "if its times are not in seconds, give their unit in the header, as in `start_ms`",
            ));
        }
        Ok((Time((start - covered.zero) as u64), Time((end - covered.zero) as u64)))
    }

    /// Whether a sandbox with this life arrives within the window.
    #[inline]
    pub fn admits(&mut self, arrival: Time, end: Time) -> bool {
        let Some((window, covered)) = self.pass.window.as_ref().zip(self.covered.as_ref()) else {
            return true;
        };
        let [arrival, end] = [arrival, end].map(|time| covered.zero + i128::from(time.0));
        self.counts.straddling += u64::from(arrival < window.start && end > window.start);
        window.contains(&arrival)
    }

    #[inline]
    pub fn add_sandbox(&mut self, listed: SandboxRow<'_>) -> Result<(), Error> {
        let (start, end) = self.interval(listed.start, listed.end)?;
        if !self.admits(start, end) {
            return Ok(());
        }
        self.observed.life(start, end)?;
        let SandboxRow { workload, name, cpu, memory, .. } = listed;
        let recorded = Recorded { cpu, memory, lifetime: Some(end - start), ..Recorded::default() };
        self.add(start, &Sandbox { workload, name, recorded, ..Sandbox::default() })
    }

    /// Adds a rollout, whose commands are in another table.
    pub fn add_rollout(&mut self, row: SandboxRow<'_>, line: u64) -> Result<(), Error> {
        let SandboxRow { workload, name, start, end, cpu, memory } = row;
        let create = Kind::Create { lifetime: None, repeats: false };
        [(start, create), (end, Kind::Stop { think: None })].into_iter().try_for_each(
            |(at, kind)| {
                let entry = Entry::new(name, line, (at, at), kind);
                self.add_operation(Entry { workload, reservation: (cpu, memory), ..entry })
            },
        )
    }

    pub fn add_operation(&mut self, entry: Entry<'_>) -> Result<(), Error> {
        let times = entry.times.map(|(start, end)| self.interval(start, end)).transpose()?;
        self.operations.add(&entry, times)
    }

    /// Adds a sandbox that the window admits.
    #[inline]
    pub fn add(&mut self, arrival: Time, sandbox: &Sandbox<'_>) -> Result<(), Error> {
        self.add_workload(sandbox.workload)?;
        let (counts, Recorded { cpu, memory, .. }) = (&mut self.counts, &sandbox.recorded);
        counts.sandboxes += 1;
        counts.first_arrival = Some(counts.first_arrival.map_or(arrival, |it| it.min(arrival)));
        counts.unreserved[0] += u64::from(cpu.is_none());
        counts.unreserved[1] += u64::from(memory.is_none());
        counts.cut_short +=
            sandbox.steps.iter().filter(|it: &&Step| it.is_cut_short).count() as u64;
        self.arrivals.as_mut().map_or(Ok(()), |arrivals| arrivals.add(arrival, sandbox))
    }

    #[inline]
    fn add_workload(&mut self, name: &str) -> Result<(), Error> {
        self.names_workloads |= !name.is_empty();
        let name = if name.is_empty() { DEFAULT_WORKLOAD } else { name };
        if self.workloads.get_index(self.workload).is_none_or(|latest| **latest != *name) {
            let known = self.workloads.get_index_of(name);
            self.workload = known.unwrap_or_else(|| self.workloads.insert_full(name.into()).0);
        }
        match self.workloads.len() > MOST_WORKLOADS {
            true => Err(too_many_workloads(self.workloads.len(), MOST_WORKLOADS, "any command")),
            false => Ok(()),
        }
    }

    /// Returns what the trace is like, and its sandboxes if they were kept, or `None` if it has no
    /// sandbox. With a `writer`, the trace is also written there. `is_played` says whether the
    /// sandboxes are wanted for more than that.
    pub fn finish(
        &mut self,
        format: &'static str,
        mut writer: Option<TraceWriter<'_>>,
        is_played: bool,
    ) -> Result<Option<(Description, Option<Sandboxes>)>, Error> {
        let operations = std::mem::take(&mut self.operations);
        let has_operations = !operations.is_empty();
        operations.assemble(self, writer.as_mut())?;
        let Some((first, zero)) =
            self.counts.first_arrival.zip(self.covered.as_ref().map(|it| it.zero))
        else {
            return Ok(None);
        };
        let observed = std::mem::take(&mut self.observed);
        let (stats, overview) =
            observed.describe(format, self.counts.sandboxes, self.skipped_rows)?;
        let mut workloads: Vec<String> = self.workloads.iter().map(|it| it.to_string()).collect();
        workloads.sort_unstable();
        let (mut notes, assumptions) = (Vec::from_iter(self.notes.drain(..)), self.assumptions());
        notes.extend(self.counts.notes());
        let mut sandboxes = None;
        if let Some(arrivals) = self.arrivals.take() {
            let store = is_played.then_some((has_operations, stats.peak_alive));
            sandboxes = arrivals.finish(&workloads, writer, store, &assumptions, &mut notes)?;
        }
        let description = Description {
            origin: zero + i128::from(first.0),
            skipped_rows: self.skipped_rows,
            workloads: if self.names_workloads { workloads } else { Vec::new() },
            notes,
            assumptions,
            stats,
            overview,
        };
        Ok(Some((description, sandboxes)))
    }
}

impl Counts {
    fn notes(&self) -> impl Iterator<Item = String> {
        let Self { sandboxes: all, unreserved, cut_short, straddling, .. } = *self;
        let lacking = ["CPU", "memory"].into_iter().zip(unreserved).filter(|(_, count)| *count > 0);
        let missing = lacking.map(move |(what, count)| match count == all {
            true => format!("No {what} reservations were read from the trace."),
            false => format!("The trace has no {what} reservation for {count} of {all} sandboxes."),
        });
        let cut_short = (cut_short > 0).then(|| {
            format!("Commands that were cut short ({cut_short}) count for as long as they ran.")
        });
        let straddling = (straddling > 0).then(|| {
            format!(
                "The window leaves out {} that arrived before it and lived into it. To count that \
                 load, begin earlier and set `warmup`.",
                words::several(straddling, "sandbox")
            )
        });
        missing.chain(cut_short).chain(straddling)
    }
}
