//! Azure Functions 2021: one row per invocation, stamped with its end.

use super::DURATION;
use crate::error::Error;
use crate::trace::Format;
use crate::trace::collector::{Collector, SandboxRow};
use crate::trace::table::{Fault, Field, Layout, Measure, Table};

const FUNCTION: Field = Field::new("func", &["func"], Measure::Text);
const END: Field = Field::new("end_timestamp", &["endtimestamp"], Measure::Time);

pub(super) const LAYOUT: Layout = Layout {
    format: Format::AzureFunctions,
    fields: &[FUNCTION, END, DURATION],
    identified_by: &[&[FUNCTION], &[END], &[DURATION]],
    required: &[&[END], &[DURATION]],
    read,
    ..Layout::DEFAULT
};

fn read(table: &mut Table<'_>, collector: &mut Collector) -> Result<(), Error> {
    let [end, duration] = table.columns([END, DURATION]);
    table.for_each_row(|row| {
        let end = row.instant(end)?;
        let start = end - i128::from(row.required_span(duration)?.0);
        collector
            .add_sandbox(SandboxRow { start, end, ..SandboxRow::default() })
            .map_err(Fault::File)
    })?;
    collector.note(
        "Each invocation is taken as a sandbox of its own, which arrives `duration` before its \
         `end_timestamp`.",
    );
    Ok(())
}
