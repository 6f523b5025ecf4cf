//! A table of rollouts and a table of their tool calls, which have the rollout's id in common.

use super::list::{self, ARRIVAL};
use super::{CPU, DURATION, END, MEMORY, WORKLOAD, operations};
use crate::error::Error;
use crate::trace::collector::Collector;
use crate::trace::operations::{Entry, Kind};
use crate::trace::table::{Fault, Field, Layout, Measure, Table};

/// A call's own `id` is not its rollout's, so only rollouts may have the last of these.
const IDS: [&str; 9] = [
    "sandbox",
    "rolloutid",
    "rollout",
    "sandboxid",
    "episodeid",
    "trajectoryid",
    "sessionid",
    "traceid",
    "id",
];
const OWN_ID: Field = Field::new("sandbox", &IDS, Measure::Text);
const ROLLOUT_ID: Field = Field::new("sandbox", IDS.split_at(IDS.len() - 1).0, Measure::Text);

pub const ROLLOUTS: Layout = Layout {
    fields: &[OWN_ID, WORKLOAD, ARRIVAL, DURATION, END, CPU, MEMORY],
    required: &[&[OWN_ID], &[ARRIVAL], &[DURATION, END]],
    read,
    ..list::LAYOUT
};

pub const CALLS: Layout =
    Layout { fields: &operations::fields(ROLLOUT_ID), ..operations::COMMANDS };

fn read(table: &mut Table<'_>, collector: &mut Collector) -> Result<(), Error> {
    collector.operations.begin_file(table.source());
    let ([name], columns) = (table.columns([OWN_ID]), list::Columns::of(table)?);
    table.for_every_row(|row, is_picked| {
        let (id, line) = (row.name(name), row.line());
        let added = match is_picked {
            _ if id.is_empty() => return Err(row.empty(name)),
            true => collector.add_rollout(columns.sandbox(row)?, line),
            false => collector.add_operation(Entry {
                times: None,
                ..Entry::new(id, line, (0, 0), Kind::Unpicked)
            }),
        };
        added.map_err(Fault::File)
    })?;
    columns.notes().for_each(|note| collector.note(note));
    Ok(())
}
