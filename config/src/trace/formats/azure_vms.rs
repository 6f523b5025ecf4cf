//! Azure's `vmtable.csv` of 2017 and 2019: one row per virtual machine, with no header.

use sandtable_model::units::{Bytes, Cores};

use super::WORKLOAD;
use crate::error::Error;
use crate::trace::Format;
use crate::trace::collector::{Collector, SandboxRow};
use crate::trace::table::{Extent, Fault, Field, Layout, Measure, Positions, Table, Times};

const ID: Field = Field::new("vmid", &["vmid"], Measure::Text);
const CREATED: Field = Field::new("vmcreated", &["vmcreated"], Measure::Time);
const DELETED: Field = Field::new("vmdeleted", &["vmdeleted"], Measure::Time);
const CORES: Field = Field::new("vmcorecount", &["vmcorecount", "vmcorecountbucket"], Measure::Cpu);
const MEMORY: Field = Field::new("vmmemory", &["vmmemory", "vmmemorybucket"], Measure::Size);

/// The columns have the names that the data set's own notebooks give them.
#[rustfmt::skip]
const TITLES: [&str; 11] = [
    "vmid", "subscriptionid", "deploymentid", "vmcreated", "vmdeleted", "maxcpu", "avgcpu",
    "p95maxcpu", "vmcategory", "vmcorecount", "vmmemory",
];
/// The trace of 2017 has the misspelling `Unkown`.
const CATEGORIES: [&str; 4] = ["Delay-insensitive", "Interactive", "Unknown", "Unkown"];
/// Azure's sizes of 0.75 and 1.75 "GB" are 768 and 1,792 MiB.
const GB: u64 = 1 << 30;

pub(super) const LAYOUT: Layout = Layout {
    format: Format::AzureVms,
    fields: &[ID, CREATED, DELETED, CORES, MEMORY, WORKLOAD],
    identified_by: &[&[CREATED], &[DELETED]],
    required: &[&[CREATED], &[DELETED]],
    read,
    positions: Some(Positions {
        titles: &TITLES,
        is_row: |cells| {
            CATEGORIES.iter().any(|category| category.eq_ignore_ascii_case(cells[8]))
                && cells[3..5].iter().all(|cell| cell.starts_with(|c: char| c.is_ascii_digit()))
        },
        in_blanks: false,
    }),
    ..Layout::DEFAULT
};

fn read(table: &mut Table<'_>, collector: &mut Collector) -> Result<(), Error> {
    let [id, created, deleted, cores, memory, workload] =
        table.columns([ID, CREATED, DELETED, CORES, MEMORY, WORKLOAD]);
    let mut has_open_buckets = false;
    let extent = Extent::new(table, Times::between(created, deleted))?;
    table.for_each_row(|row| {
        let (start, end) = extent.of(row)?;
        let (is_wide, is_large) = (row.text(cores) == ">24", row.text(memory) == ">64");
        has_open_buckets |= is_wide || is_large;
        // The notebook of 2019 takes these values for its two open buckets.
        let cpu = if is_wide { Some(Cores(30 * Cores::ONE.0)) } else { row.cores(cores)? };
        let memory = if is_large { Some(Bytes(70 * GB)) } else { row.bytes(memory.counting(GB))? };
        let listed = SandboxRow {
            workload: row.name(workload),
            name: row.name(id),
            start,
            end,
            cpu,
            memory,
        };
        collector.add_sandbox(listed).map_err(Fault::File)
    })?;
    collector.note(
        "A virtual machine that was alive at either edge of the 30 days has only the life seen \
         within them. Its use of CPU is not read.",
    );
    if has_open_buckets {
        collector.note("`>24` cores are taken as 30, and `>64` GB as 70.");
    }
    Ok(())
}
