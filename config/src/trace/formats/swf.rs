//! The Standard Workload Format, version 2.2: one line of 18 numbers per job, where -1 is unknown.

use sandtable_model::units::{Bytes, Cores};

use super::WORKLOAD;
use crate::decimal::Decimal;
use crate::error::Error;
use crate::trace::Format;
use crate::trace::collector::{Collector, SandboxRow};
use crate::trace::table::{Column, Fault, Field, Layout, Measure, Positions, Table};

const JOB: Field = Field::new("job", &["job"], Measure::Text);
const SUBMIT: Field = Field::new("submit_time", &["submittime"], Measure::Time);
const RUN: Field = Field::new("run_time", &["runtime"], Measure::Time);
const GIVEN: Field = Field::new("processors", &["processors"], Measure::Cpu);
const ASKED: Field = Field::new("requested_processors", &["requestedprocessors"], Measure::Cpu);
const USED: Field = Field::new("used_memory", &["usedmemory"], Measure::Size);
const MEMORY: Field = Field::new("requested_memory", &["requestedmemory"], Measure::Size);
const STATUS: Field = Field::new("status", &["status"], Measure::Text);

#[rustfmt::skip]
const TITLES: [&str; 18] = [
    "job", "submit_time_s", "wait_time_s", "run_time_s", "processors", "cpu_time_s",
    "used_memory_kib", "requested_processors", "requested_time_s", "requested_memory_kib", "status",
    "user", "group", "executable", "queue", "partition", "preceding_job", "think_time_s",
];

pub(super) const LAYOUT: Layout = Layout {
    format: Format::Swf,
    fields: &[JOB, SUBMIT, RUN, GIVEN, ASKED, USED, MEMORY, STATUS, WORKLOAD],
    confirms: |_| false,
    required: &[&[SUBMIT], &[RUN]],
    read,
    positions: Some(Positions {
        titles: &TITLES,
        is_row: |cells| cells.iter().all(|cell| Decimal::parse(cell).is_some()),
        in_blanks: true,
    }),
    ..Layout::DEFAULT
};

fn read(table: &mut Table<'_>, collector: &mut Collector) -> Result<(), Error> {
    let [job, submit, run, given, asked, used, memory, status, workload] =
        table.columns([JOB, SUBMIT, RUN, GIVEN, ASKED, USED, MEMORY, STATUS, WORKLOAD]);
    table.for_each_row(|row| {
        // These are the parts of a job that was suspended. Another line has the whole.
        let is_a_part = (2..=4).any(|code| row.equals(status, code));
        if is_a_part || row.equals(submit, -1) || row.equals(run, -1) {
            return Err(Fault::Unusable);
        }
        let known = |columns: [Column; 2]| {
            columns
                .into_iter()
                .find(|&it| !row.is_missing(it) && !row.equals(it, -1) && !row.equals(it, 0))
        };
        let cpu = known([given, asked]).map_or(Ok(None), |column| row.cores(column))?;
        let each = known([memory, used]).map_or(Ok(None), |column| row.bytes(column))?;
        let processors = cpu.map_or(1, |cpu| cpu.0.div_ceil(Cores::ONE.0));
        let start = row.instant(submit)?;
        let listed = SandboxRow {
            workload: row.name(workload),
            name: row.name(job),
            start,
            end: start + i128::from(row.required_span(run)?.0),
            cpu,
            memory: each.map(|each| Bytes(each.0.saturating_mul(processors))),
        };
        collector.add_sandbox(listed).map_err(Fault::File)
    })?;
    collector.note(super::JOBS);
    Ok(())
}
