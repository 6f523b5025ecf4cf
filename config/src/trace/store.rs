//! Keeps the sandboxes of a [`Recording`] on disk, behind caches that follow how many are alive.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use sandtable_model::recording::{Outline, Recorded, Recording, Step, Store};
use sandtable_model::units::Span;

use super::budget;
use super::spill::{Column, ColumnWriter};
use crate::error::Error;

/// A cache has room for at least this many items, if memory allows.
const LEAST_CACHED: u64 = 1 << 18;
/// The sandboxes alive are not neighbours, so a cache has room for this many times as many.
const SPREAD: u64 = 4;
/// No cache takes more than this share of the memory that is left.
const SHARE_OF_MEMORY: u64 = 16;
/// A command is stored once, for as long as the commands that are remembered take under this much.
const REMEMBERED_BYTES: usize = 4 << 20;

/// Takes sandboxes in order of arrival.
#[derive(Default)]
pub(super) struct StoreWriter {
    sandboxes: ColumnWriter<Recorded>,
    names: ColumnWriter<String>,
    steps: ColumnWriter<Step>,
    commands: ColumnWriter<String>,
    numbers: HashMap<Box<str>, u32>,
    remembered_bytes: usize,
    outline: Outline,
}

#[derive(Debug)]
struct Stored {
    sandboxes: Column<Recorded>,
    names: Column<String>,
    steps: Column<Step>,
    commands: Column<String>,
}

/// Some of the sandboxes of a recording, whose arrivals count from the first of them.
#[derive(Debug)]
struct Part {
    whole: Arc<dyn Store>,
    /// The sandboxes' indexes in the whole stand in this list, from position `first` on.
    indexes: Arc<Column<u64>>,
    first: u64,
    start: Span,
}

impl StoreWriter {
    pub fn count(&self) -> u64 {
        self.sandboxes.count()
    }

    /// Adds a sandbox. Each step's `command` counts from 1 in `texts`, and is numbered anew here.
    pub fn push(
        &mut self,
        name: &str,
        sandbox: &mut Recorded,
        steps: &mut [Step],
        texts: &[impl AsRef<str>],
    ) -> Result<(), Error> {
        sandbox.steps = self.steps.count()..self.steps.count() + steps.len() as u64;
        for step in steps.iter_mut() {
            if let Some(at) = step.command.checked_sub(1) {
                step.command = self.number(texts[at as usize].as_ref())?;
            }
            self.steps.push(step)?;
        }
        self.outline.add(sandbox, steps);
        self.names.push(name).and_then(|()| self.sandboxes.push(sandbox))
    }

    /// Returns the recording. About `alive` of its sandboxes are in use at once.
    pub fn finish(self, has_operations: bool, alive: u64) -> Result<Recording, Error> {
        let (count, steps_each) = (self.count(), self.steps.count().div_ceil(self.count().max(1)));
        let is_small = count.max(self.steps.count()) < 1 << 12;
        let bytes = if is_small { u64::MAX } else { budget::left() / SHARE_OF_MEMORY };
        let cached = |each: u64, size: usize| {
            (SPREAD * alive).saturating_mul(each).max(LEAST_CACHED).min(bytes / size as u64)
        };
        let stored = Stored {
            sandboxes: self.sandboxes.finish(cached(1, size_of::<Recorded>()))?,
            names: self.names.finish(cached(1, size_of::<Recorded>()))?,
            steps: self.steps.finish(cached(steps_each, size_of::<Step>()))?,
            commands: self.commands.finish(1 << 10)?,
        };
        let (store, outline) = (Arc::new(stored), self.outline);
        Ok(Recording { store, outline, has_operations, alive, assumptions: Vec::new() })
    }

    fn number(&mut self, text: &str) -> Result<u32, Error> {
        if let Some(number) = self.numbers.get(text) {
            return Ok(*number);
        }
        self.commands.push(text)?;
        let number = u32::try_from(self.commands.count())
            .map_err(|_| Error::input("the trace has more than the limit of 4 billion commands"))?;
        self.remembered_bytes += text.len() + size_of::<(Box<str>, u32)>();
        if self.remembered_bytes > REMEMBERED_BYTES {
            (self.numbers, self.remembered_bytes) = Default::default();
        }
        self.numbers.insert(text.into(), number);
        Ok(number)
    }
}

/// Returns the sandboxes of `whole` whose indexes stand at these `positions` of a list, and when the
/// first of them arrives.
pub(super) fn part(
    whole: &Recording,
    indexes: &Arc<Column<u64>>,
    positions: Range<u64>,
    outline: Outline,
) -> (Span, Recording) {
    let first = positions.start;
    let start = whole.sandbox(indexes.get(first)).arrival;
    let part = Part { whole: whole.store.clone(), indexes: indexes.clone(), first, start };
    (start, Recording { store: Arc::new(part), outline, ..whole.clone() })
}

/// Stores a recording again, with what `change` makes of each sandbox and its steps.
pub(super) fn rewrite(
    recording: &Recording,
    mut change: impl FnMut(&mut Recorded, &mut Vec<Step>),
) -> Result<Recording, Error> {
    let mut writer = StoreWriter::default();
    for (index, mut sandbox) in (0..).zip(recording.sandboxes()) {
        let (mut steps, mut texts) = (recording.steps_of(&sandbox).collect(), Vec::new());
        change(&mut sandbox, &mut steps);
        for step in steps.iter_mut().filter(|step| step.command > 0) {
            texts.extend(recording.command(step));
            step.command = texts.len() as u32;
        }
        writer.push(&recording.store.name(index), &mut sandbox, &mut steps, &texts)?;
    }
    let rewritten = writer.finish(recording.has_operations, recording.alive)?;
    Ok(Recording { assumptions: recording.assumptions.clone(), ..rewritten })
}

impl Store for Stored {
    fn sandbox(&self, index: u64) -> Recorded {
        self.sandboxes.get(index)
    }

    fn name(&self, index: u64) -> String {
        self.names.get(index)
    }

    fn step(&self, position: u64) -> Step {
        self.steps.get(position)
    }

    fn command(&self, position: u32) -> String {
        self.commands.get(position.into())
    }
}

impl Store for Part {
    fn sandbox(&self, index: u64) -> Recorded {
        let sandbox = self.whole.sandbox(self.indexes.get(self.first + index));
        Recorded { arrival: sandbox.arrival - self.start, ..sandbox }
    }

    fn name(&self, index: u64) -> String {
        self.whole.name(self.indexes.get(self.first + index))
    }

    fn step(&self, position: u64) -> Step {
        self.whole.step(position)
    }

    fn command(&self, position: u32) -> String {
        self.whole.command(position)
    }
}
