//! Gathers sandboxes in whatever order a file has them, and puts them in order of arrival.

use std::ops::Range;
use std::sync::Arc;

use indexmap::IndexSet;
use sandtable_model::recording::{Recorded, Recording, Step};
use sandtable_model::units::{Bytes, Cores, Span, Time};

use super::budget::Budget;
use super::import::TraceWriter;
use super::operations::{Entry, Operations};
use super::stats::Observed;
use super::table::{Fault, Findings, OpenEnds};
use super::{DEFAULT_WORKLOAD, Options, Trace, commands, natural, room};
use crate::error::Error;

/// Holds the rows read so far, until `finish` makes a [`Trace`] of them.
#[derive(Default)]
pub(super) struct Collector {
    pub observed: Observed,
    pub operations: Operations,
    pub budget: Budget,
    pub findings: Findings,
    pub open_ends: OpenEnds,
    pub skipped_rows: u64,
    /// The distinct shell commands, to which each step's `command` refers.
    pub commands: IndexSet<Box<str>>,
    skip_bad_rows: bool,
    notes: IndexSet<String>,
    recording: Recording,
    keys: Vec<Key>,
    workloads: IndexSet<Box<str>>,
    names_workloads: bool,
    window: Option<Window>,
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

/// A sort key. Keys are sorted in place of the sandboxes, which are five times the size.
#[derive(Clone, Copy)]
struct Key {
    arrival: Time,
    workload: u32,
    index: u32,
}

/// The stretch of the file's clock seen so far.
struct Window {
    /// The file's time for [`Time::ZERO`]. It lies a whole [`Span::LIMIT`] before the first time
    /// seen, so that every time allowed fits in 64 bits before the earliest is known.
    zero: i128,
    earliest: i128,
    latest: i128,
}

impl Collector {
    pub fn new(options: &Options) -> Self {
        Self {
            skip_bad_rows: options.skip_bad_rows,
            budget: Budget::new(options),
            ..Self::default()
        }
    }

    /// Adds a note on what the trace does not record or what was assumed, unless it is there
    /// already.
    pub fn note(&mut self, sentence: impl Into<String>) {
        self.notes.insert(sentence.into());
    }

    pub fn skip_or_fail(&mut self, fault: Fault) -> Result<(), Error> {
        fault.skip_or_fail(self.skip_bad_rows, &mut self.skipped_rows)
    }

    /// Returns a workload's name, which is empty if no row names a workload.
    pub fn workload_name(&self, workload: u32) -> &str {
        if self.names_workloads { &self.workloads[workload as usize] } else { "" }
    }

    /// The earliest time so far.
    pub fn beginning(&self) -> Time {
        self.window
            .as_ref()
            .map_or(Time::ZERO, |window| Time((window.earliest - window.zero) as u64))
    }

    /// The earliest and the latest time so far, on the file's clock.
    pub fn window(&self) -> Option<(i128, i128)> {
        self.window.as_ref().map(|window| (window.earliest, window.latest))
    }

    /// The number that stands for a workload in [`Self::add`]. The name may be empty.
    fn workload(&mut self, name: &str) -> Result<u32, Error> {
        self.names_workloads |= !name.is_empty();
        let name = if name.is_empty() { DEFAULT_WORKLOAD } else { name };
        intern(&mut self.workloads, name, &mut self.budget)
    }

    /// The number that stands for a shell command in a step.
    pub fn command(&mut self, text: &str) -> Result<u32, Error> {
        Ok(intern(&mut self.commands, text, &mut self.budget)? + 1)
    }

    /// Moves an interval, which must not run backwards, from the file's clock to the collector's.
    fn interval(&mut self, start: i128, end: i128) -> Result<(Time, Time), Error> {
        let limit = i128::from(Span::LIMIT.0);
        let first = Window { zero: start - limit, earliest: start, latest: end };
        let window = self.window.get_or_insert(first);
        window.earliest = window.earliest.min(start);
        window.latest = window.latest.max(end);
        if window.latest - window.earliest > limit {
            return Err(Error::input(
                "with this row, the trace spans more than the limit of 100 years",
            )
            .help(
                "if its times are not in seconds, give their unit in the header, as in `start_ms`",
            ));
        }
        Ok((Time((start - window.zero) as u64), Time((end - window.zero) as u64)))
    }

    pub fn add_sandbox(&mut self, listed: SandboxRow<'_>) -> Result<(), Error> {
        let (start, end) = self.interval(listed.start, listed.end)?;
        self.observed.life(start, end);
        let SandboxRow { cpu, memory, .. } = listed;
        let sandbox = Recorded { cpu, memory, lifetime: Some(end - start), ..Recorded::default() };
        let workload = self.workload(listed.workload)?;
        self.budget.spend_on_row(self.budget.costs.sandbox(listed.name.len()))?;
        self.add(workload, listed.name, start, sandbox, &[])
    }

    pub fn add_operation(&mut self, entry: Entry<'_>) -> Result<(), Error> {
        let times = entry.times.map(|(start, end)| self.interval(start, end)).transpose()?;
        let workload = self.workload(entry.workload)?;
        let (costs, before) = (self.budget.costs, self.operations.distinct());
        self.operations.add(&entry, workload, times)?;
        let [sandboxes, reservations] =
            [0, 1].map(|at| self.operations.distinct()[at] - before[at]);
        let new = sandboxes * costs.sandbox_of_operations(entry.sandbox.len())
            + reservations * costs.entry("");
        self.budget.spend_on_row(costs.operation() + new)
    }

    /// Adds a sandbox, filling in its name, arrival and steps.
    pub fn add(
        &mut self,
        workload: u32,
        name: &str,
        arrival: Time,
        mut sandbox: Recorded,
        steps: &[Step],
    ) -> Result<(), Error> {
        let all = &mut self.recording;
        let sizes =
            [all.sandboxes.len() + 1, all.names.len() + name.len(), all.steps.len() + steps.len()];
        if sizes.into_iter().any(|size| u32::try_from(size).is_err()) {
            return Err(too_many());
        }
        room::push(&mut self.keys, Key { arrival, workload, index: all.sandboxes.len() as u32 });
        attach(all, &mut sandbox, name, steps);
        room::push(&mut all.sandboxes, sandbox);
        Ok(())
    }

    /// Returns the trace, or `None` if it has no sandbox. With a `writer`, the trace is also
    /// written there.
    pub fn finish(
        mut self,
        format: &'static str,
        mut writer: Option<TraceWriter<'_>>,
    ) -> Result<Option<Trace>, Error> {
        let operations = std::mem::take(&mut self.operations);
        self.recording.has_operations = !operations.is_empty();
        let uncosted = operations.uncosted();
        operations.assemble(&mut self, writer.as_mut())?;
        if uncosted > 0 {
            self.note(format!(
                "Commands with neither `cpu_s` nor `wait_s` ({uncosted}) count their observed time as \
                 a wait, which no contention lengthens."
            ));
        }
        let trace = self.into_trace(format);
        if let Some((writer, trace)) = writer.zip(trace.as_ref()) {
            writer.close(trace)?;
        }
        Ok(trace)
    }

    fn into_trace(self, format: &'static str) -> Option<Trace> {
        let Self { mut recording, mut keys, notes, skipped_rows, .. } = self;
        let mut notes = Vec::from_iter(notes);
        let (stats, overview) = self.observed.describe(format, keys.len() as u64, skipped_rows);

        let mut workloads: Vec<String> = self.workloads.iter().map(|w| w.to_string()).collect();
        workloads.sort_unstable();
        let rank = |name: &str| workloads.partition_point(|other| other.as_str() < name) as u32;
        let ranks: Vec<u32> = self.workloads.iter().map(|name| rank(name)).collect();
        keys.iter_mut().for_each(|key| key.workload = ranks[key.workload as usize]);
        if !self.names_workloads {
            workloads.clear();
        }

        keys.sort_unstable_by_key(|key| (key.arrival, key.workload));
        for tied in keys.chunk_by_mut(|a, b| (a.arrival, a.workload) == (b.arrival, b.workload)) {
            if tied.len() > 1 {
                break_ties(&recording, tied);
            }
        }
        let first = keys.first()?.arrival;
        permute(&mut recording.sandboxes, &mut keys);
        for (sandbox, key) in recording.sandboxes.iter_mut().zip(&keys) {
            sandbox.arrival = key.arrival - first;
        }
        let workload_of = keys.iter().map(|key| key.workload).collect();
        drop(keys);

        notes.extend(missing("CPU", &recording, |sandbox| sandbox.cpu.is_none()));
        notes.extend(missing("memory", &recording, |sandbox| sandbox.memory.is_none()));
        let mut recording = repack(recording);
        commands::attach(&mut recording, self.commands);
        if let count @ 1.. = recording.steps.iter().filter(|step| step.is_cut_short).count() {
            notes.push(format!(
                "Commands that were cut short ({count}) count for as long as they ran."
            ));
        }
        if let count @ 1.. = commands::copy_costs(&mut recording) {
            notes.push(format!(
                "Commands that never ran ({count}) cost what the same ones did elsewhere."
            ));
        }
        Some(Trace {
            recording: Arc::new(recording),
            origin: self.window?.zero + i128::from(first.0),
            skipped_rows,
            notes,
            workloads,
            workload_of,
            stats,
            overview,
        })
    }
}

pub(super) fn too_many() -> Error {
    Error::input("the trace is over the limit of 4 billion sandboxes, commands or bytes of names")
}

/// The position of `name` in `set`, which gains it if need be.
fn intern(set: &mut IndexSet<Box<str>>, name: &str, budget: &mut Budget) -> Result<u32, Error> {
    if let Some(at) = set.get_index_of(name) {
        return Ok(at as u32);
    }
    budget.spend(budget.costs.entry(name))?;
    Ok(set.insert_full(name.into()).0 as u32)
}

/// Stores a name and steps in `recording`, and points `sandbox` at them.
pub(super) fn attach(
    recording: &mut Recording,
    sandbox: &mut Recorded,
    name: &str,
    steps: &[Step],
) {
    let before = (recording.names.len() as u32, recording.steps.len() as u32);
    recording.names.push_str(name);
    room::make(&mut recording.steps, steps.len());
    recording.steps.extend_from_slice(steps);
    sandbox.name = before.0..recording.names.len() as u32;
    sandbox.steps = before.1..recording.steps.len() as u32;
}

/// Orders sandboxes of one workload that arrive together. A list may use a name twice.
fn break_ties(recording: &Recording, tied: &mut [Key]) {
    let sandbox = |index: u32| &recording.sandboxes[index as usize];
    let name = |range: &Range<u32>| &recording.names[range.start as usize..range.end as usize];
    let content = |index| {
        let Recorded { name, lifetime, cpu, memory, .. } = sandbox(index);
        (!name.is_empty()).then_some((lifetime, cpu, memory))
    };
    // With the names' positions at hand, a burst of millions takes half the cache misses.
    let mut named: Vec<_> =
        tied.iter().map(|key| (sandbox(key.index).name.clone(), key.index)).collect();
    named.sort_unstable_by(|(p, a), (q, b)| {
        natural::compare(name(p), name(q)).then_with(|| (content(*a), a).cmp(&(content(*b), b)))
    });
    for (key, (_, index)) in tied.iter_mut().zip(named) {
        key.index = index;
    }
}

/// Moves each sandbox to its key's position, cycle by cycle, so as to need no second copy.
fn permute(sandboxes: &mut [Recorded], keys: &mut [Key]) {
    for start in 0..keys.len() {
        let mut at = start;
        loop {
            let from = std::mem::replace(&mut keys[at].index, at as u32) as usize;
            if from == start {
                break;
            }
            sandboxes.swap(at, from);
            at = from;
        }
    }
}

/// Lays names and steps out in order of arrival, which leaves no sign of the file's order.
fn repack(mut old: Recording) -> Recording {
    let mut sandboxes = std::mem::take(&mut old.sandboxes);
    let mut new = old.emptied();
    new.names.reserve_exact(old.names.len());
    new.steps.reserve_exact(old.steps.len());
    for sandbox in &mut sandboxes {
        let (name, steps) = (old.name(sandbox).unwrap_or_default(), old.steps_of(sandbox));
        attach(&mut new, sandbox, name, steps);
    }
    sandboxes.shrink_to_fit();
    Recording { sandboxes, ..new }
}

fn missing(what: &str, recording: &Recording, lacks: fn(&Recorded) -> bool) -> Option<String> {
    let all = recording.sandboxes.len();
    match recording.sandboxes.iter().filter(|sandbox| lacks(sandbox)).count() {
        0 => None,
        some if some == all => Some(format!("No {what} reservations were read from the trace.")),
        some => Some(format!("The trace has no {what} reservation for {some} of {all} sandboxes.")),
    }
}
