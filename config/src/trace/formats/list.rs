//! Our sandbox list: one row per sandbox, with its arrival and its lifetime.

use super::{CPU, DURATION, END, MEMORY, SANDBOX, START, WORKLOAD};
use crate::error::Error;
use crate::trace::Format;
use crate::trace::collector::{Collector, SandboxRow};
use crate::trace::table::{Column, Extent, Fault, Field, Layout, Measure, Row, Table, Times};

pub(super) const ARRIVAL: Field =
    Field::new("arrival", &["arrival", "arrivaltime", "start", "starttime"], Measure::Time);

pub(super) const LAYOUT: Layout = Layout {
    format: Format::List,
    fields: &[SANDBOX, WORKLOAD, ARRIVAL, DURATION, END, CPU, MEMORY],
    identified_by: &[&[ARRIVAL], &[DURATION, END]],
    required: &[&[ARRIVAL], &[DURATION, END]],
    written_header: Some(crate::trace::LIST_HEADER),
    read,
    ..Layout::DEFAULT
};

/// The columns of a table that has a row for each sandbox.
pub(super) struct Columns {
    /// Those of the name, the workload, the CPU and the memory.
    others: [Column; 4],
    extent: Extent,
    has_waits: bool,
}

fn read(table: &mut Table<'_>, collector: &mut Collector) -> Result<(), Error> {
    let ([duration, end], columns) = (table.columns([DURATION, END]), Columns::of(table)?);
    let written_by_us = table.is_written_by_us();
    table.for_each_row(|row| {
        if written_by_us && row.is_missing(duration) && row.is_missing(end) {
            return Err(Fault::Unusable);
        }
        collector.add_sandbox(columns.sandbox(row)?).map_err(Fault::File)
    })?;
    columns.notes().for_each(|note| collector.note(note));
    collector.note("A sandbox list does not record commands.");
    Ok(())
}

impl Columns {
    pub fn of(table: &mut Table<'_>) -> Result<Self, Error> {
        let [arrival, duration, end] = table.columns([ARRIVAL, DURATION, END]);
        // An arrival may be followed by a wait in a queue, which a `start` beside it ends.
        let is_an_arrival = !table.is_titled(arrival, START);
        let admitted = if is_an_arrival && !arrival.is_mapped() {
            table.claim(START)
        } else {
            arrival.absent()
        };
        let may_queue = is_an_arrival && !admitted.exists();
        let times =
            Times { start: arrival, admitted, end, duration, prefers_end: false, may_queue };
        let others = table.columns([SANDBOX, WORKLOAD, CPU, MEMORY]);
        Ok(Self { others, extent: Extent::new(table, times)?, has_waits: admitted.exists() })
    }

    #[inline]
    pub fn sandbox<'a>(&self, row: &Row<'a>) -> Result<SandboxRow<'a>, Fault> {
        let ((start, end), [name, workload, cpu, memory]) = (self.extent.of(row)?, &self.others);
        let (cpu, memory) = (row.cores(*cpu)?, row.bytes(*memory)?);
        Ok(SandboxRow {
            workload: row.name(*workload),
            name: row.name(*name),
            start,
            end,
            cpu,
            memory,
        })
    }

    pub fn notes(self) -> impl Iterator<Item = String> {
        let waits = "A sandbox lives from its start. Its wait since its arrival is not kept.";
        self.extent.note.into_iter().chain(self.has_waits.then(|| waits.into()))
    }
}
