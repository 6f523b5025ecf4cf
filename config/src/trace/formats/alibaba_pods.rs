//! Alibaba OpenB pods: one row per pod, with its reservation, creation and deletion.

use super::{CPU, MEMORY};
use crate::error::Error;
use crate::trace::Format;
use crate::trace::collector::{Collector, SandboxRow};
use crate::trace::table::{Extent, Fault, Field, Layout, Measure, Table, Times};

const NAME: Field = Field::new("name", &["name"], Measure::Text);
const CREATED: Field = Field::new("creation_time", &["creationtime"], Measure::Time);
const DELETED: Field = Field::new("deletion_time", &["deletiontime"], Measure::Time);
const GPUS: Field = Field::new("num_gpu", &["numgpu"], Measure::Text);
const PHASE: Field = Field::new("pod_phase", &["podphase"], Measure::Text);

pub(super) const LAYOUT: Layout = Layout {
    format: Format::AlibabaPods,
    fields: &[NAME, CPU, MEMORY, CREATED, DELETED, GPUS, PHASE],
    identified_by: &[&[GPUS, PHASE], &[CREATED, DELETED]],
    required: &[&[CREATED], &[DELETED]],
    read,
    ..Layout::DEFAULT
};

fn read(table: &mut Table<'_>, collector: &mut Collector) -> Result<(), Error> {
    let [name, cpu, memory, created, deleted] =
        table.columns([NAME, CPU, MEMORY, CREATED, DELETED]);
    let extent = Extent::new(table, Times::between(created, deleted))?;
    table.for_each_row(|row| {
        let (start, end) = extent.of(row)?;
        let (cpu, memory) = (row.cores(cpu)?, row.bytes(memory)?);
        let listed = SandboxRow { workload: "", name: row.name(name), start, end, cpu, memory };
        collector.add_sandbox(listed).map_err(Fault::File)
    })?;
    collector.note(
        "Each pod lives from its creation to its deletion, even one that was never scheduled.",
    );
    collector.note("The pods' requests for GPUs are ignored.");
    Ok(())
}
