//! Puts sandboxes in order of arrival, then of workload, then of name, and then as they came.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::Arc;

use sandtable_model::recording::{Outline, Recorded, Recording, Step};
use sandtable_model::units::{Span, Time};
use serde::{Deserialize, Serialize};

use super::import::TraceWriter;
use super::spill::{ColumnWriter, Sorter, decode};
use super::store::{self, StoreWriter};
use super::writing::ESCAPED;
use super::{DEFAULT_WORKLOAD, Sandboxes, natural, stand_ins};
use crate::error::Error;

/// One sandbox with all that belongs to it. `break_tie` reads the first three fields.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Sandbox<'a> {
    /// The workload's name is empty if the trace gives none, and so is the sandbox's.
    pub workload: &'a str,
    pub name: &'a str,
    pub recorded: Recorded,
    pub steps: Vec<Step>,
    /// The shell commands, in which each step's `command` counts from 1.
    #[serde(borrow)]
    pub texts: Vec<&'a str>,
    /// The rows of its operations, if the trace is being imported.
    pub rows: &'a str,
}

pub(super) struct Arrivals(Sorter);

/// Stores the sandboxes, and which of them each workload has.
struct Parts<'a> {
    workloads: &'a [String],
    whole: StoreWriter,
    /// Each sandbox's index, under its workload's position.
    indexes: Sorter,
    outlines: Vec<Outline>,
    has_formulas: bool,
}

impl Arrivals {
    pub fn new() -> Self {
        Self(Sorter::new(break_tie))
    }

    pub fn add(&mut self, arrival: Time, sandbox: &Sandbox<'_>) -> Result<(), Error> {
        self.0.push(arrival.0, sandbox)
    }

    /// Hands each sandbox to the `writer`, and stores it if `store` says whether the trace has
    /// operations and how many sandboxes are alive at once. `workloads` are in order.
    pub fn finish(
        self,
        workloads: &[String],
        mut writer: Option<TraceWriter<'_>>,
        store: Option<(bool, u64)>,
        assumptions: &[String],
        notes: &mut Vec<String>,
    ) -> Result<Option<Sandboxes>, Error> {
        let (mut sorted, mut first) = (self.0.finish()?, None);
        let mut parts = store.map(|_| Parts::new(workloads));
        while let Some((arrival, mut bytes)) = sorted.next()? {
            let mut sandbox: Sandbox<'_> = decode(&mut bytes);
            sandbox.recorded.arrival = Span(arrival - *first.get_or_insert(arrival));
            writer.iter_mut().try_for_each(|writer| writer.sandbox(&sandbox))?;
            parts.iter_mut().try_for_each(|parts| parts.add(&mut sandbox))?;
        }
        drop(sorted);
        writer.map(TraceWriter::close).transpose()?;
        let finish = |(parts, store): (Parts<'_>, _)| parts.finish(store, assumptions, notes);
        parts.zip(store).map(finish).transpose()
    }
}

impl<'a> Parts<'a> {
    fn new(workloads: &'a [String]) -> Self {
        Self {
            workloads,
            whole: StoreWriter::default(),
            indexes: Sorter::default(),
            outlines: vec![Outline::default(); workloads.len()],
            has_formulas: workloads.iter().any(|name| name.starts_with(ESCAPED)),
        }
    }

    fn add(&mut self, sandbox: &mut Sandbox<'_>) -> Result<(), Error> {
        let Sandbox { workload, name, recorded, steps, texts, .. } = sandbox;
        self.has_formulas |= texts.iter().chain([&*name]).any(|text| text.starts_with(ESCAPED));
        let index = self.whole.count();
        self.whole.push(name, recorded, steps, texts)?;
        if self.workloads.len() > 1 {
            let workload = if workload.is_empty() { DEFAULT_WORKLOAD } else { workload };
            let position = self.workloads.partition_point(|other| other.as_str() < workload);
            self.outlines[position].add(recorded, steps);
            self.indexes.push(position as u64, &index)?;
        }
        Ok(())
    }

    fn finish(
        mut self,
        (has_operations, alive): (bool, u64),
        assumptions: &[String],
        notes: &mut Vec<String>,
    ) -> Result<Sandboxes, Error> {
        let whole = self.whole.finish(has_operations, alive)?;
        let mut whole = Recording { assumptions: assumptions.into(), ..whole };
        let mut copied = 0;
        if whole.untold().is_some() {
            (whole, copied) = stand_ins::copy_costs(&whole)?;
        }
        notes.extend((copied > 0).then(|| {
            format!("Commands that never ran ({copied}) cost what the same ones did elsewhere.")
        }));
        let (whole, has_formulas) = (Arc::new(whole), self.has_formulas);
        if let [only] = self.workloads {
            let parts = BTreeMap::from([(only.clone(), (Span::ZERO, whole.clone()))]);
            return Ok(Sandboxes { whole, parts, has_formulas });
        }
        let (mut sorted, mut indexes) = (self.indexes.finish()?, ColumnWriter::<u64>::default());
        if copied > 0 {
            self.outlines.fill(Outline::default());
        }
        while let Some((position, mut bytes)) = sorted.next()? {
            let index = decode(&mut bytes);
            indexes.push(&index)?;
            if copied > 0 {
                let sandbox = whole.sandbox(index);
                let steps: Vec<_> = whole.steps_of(&sandbox).collect();
                self.outlines[position as usize].add(&sandbox, &steps);
            }
        }
        let cached = (4 * alive).clamp(1 << 18, 1 << 22);
        let (indexes, mut end) = (Arc::new(indexes.finish(cached)?), 0);
        let parts = self.workloads.iter().zip(self.outlines).map(|(name, outline)| {
            end += outline.sandboxes;
            let (start, part) =
                store::part(&whole, &indexes, end - outline.sandboxes..end, outline);
            (name.clone(), (start, Arc::new(part)))
        });
        Ok(Sandboxes { parts: parts.collect(), whole, has_formulas })
    }
}

/// Orders sandboxes that arrive together. A list may use a name twice.
fn break_tie(mut a: &[u8], mut b: &[u8]) -> Ordering {
    let [(of_a, name), (of_b, other)]: [(&[u8], &[u8]); 2] = [decode(&mut a), decode(&mut b)];
    let [of_a, of_b] =
        [of_a, of_b].map(|it| if it.is_empty() { DEFAULT_WORKLOAD.as_bytes() } else { it });
    let content = |mut rest: &[u8]| {
        let Recorded { lifetime, cpu, memory, .. } = decode(&mut rest);
        (lifetime, cpu, memory)
    };
    match of_a.cmp(of_b).then_with(|| natural::compare(name, other)) {
        Ordering::Equal if !name.is_empty() => content(a).cmp(&content(b)),
        order => order,
    }
}
