//! Our sandbox list: one row per sandbox, with its arrival and its lifetime.

use super::{CPU, DURATION, END, MEMORY, SANDBOX, START, WORKLOAD};
use crate::error::Error;
use crate::trace::Format;
use crate::trace::collector::{Collector, SandboxRow};
use crate::trace::table::{Extent, Fault, Field, Layout, Measure, Table, Times};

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

fn read(table: &mut Table<'_>, collector: &mut Collector) -> Result<(), Error> {
    let [name, workload, arrival, duration, end, cpu, memory] =
        table.columns([SANDBOX, WORKLOAD, ARRIVAL, DURATION, END, CPU, MEMORY]);
    // An arrival may be followed by a wait in a queue, which a `start` beside it ends.
    let is_an_arrival = !table.is_titled(arrival, START);
    let admitted =
        if is_an_arrival && !arrival.is_mapped() { table.claim(START) } else { arrival.absent() };
    let may_queue = is_an_arrival && !admitted.exists();
    let times = Times { start: arrival, admitted, end, duration, prefers_end: false, may_queue };
    let (extent, written_by_us) = (Extent::new(table, times)?, table.is_written_by_us());
    table.for_each_row(|row| {
        if written_by_us && row.is_missing(duration) && row.is_missing(end) {
            return Err(Fault::Unusable);
        }
        let (start, end) = extent.of(row)?;
        let listed = SandboxRow {
            workload: row.name(workload),
            name: row.name(name),
            start,
            end,
            cpu: row.cores(cpu)?,
            memory: row.bytes(memory)?,
        };
        collector.add_sandbox(listed).map_err(Fault::File)
    })?;
    extent.note.into_iter().for_each(|note| collector.note(note));
    if admitted.exists() {
        collector.note("A sandbox lives from its start. Its wait since its arrival is not kept.");
    }
    collector.note("A sandbox list does not record commands.");
    Ok(())
}
