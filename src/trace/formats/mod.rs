//! The formats that can be read. A new CSV format is one file here and one entry in `LAYOUTS`.

mod alibaba_pods;
mod azure_functions;
mod list;
mod operations;

use std::path::Path;

use super::collector::Collector;
use super::table::{Field, Layout, Measure, Table};
use super::{Options, Trace};
use crate::error::Error;

/// The most particular comes first, since a header may satisfy more than one.
const LAYOUTS: [&Layout; 4] =
    [&azure_functions::LAYOUT, &alibaba_pods::LAYOUT, &operations::LAYOUT, &list::LAYOUT];

const SANDBOX: Field = Field::new("sandbox", &["sandbox"], Measure::Text);
const WORKLOAD: Field = Field::new("workload", &["workload"], Measure::Text);
const END: Field = Field::new("end", &["end", "endtime"], Measure::Time);
const DURATION: Field = Field::new("duration", &["duration"], Measure::Time);
const CPU: Field = Field::new("cpu", &["cpu", "cpus"], Measure::Cpu);
const MEMORY: Field = Field::new("memory", &["memory"], Measure::Size);

pub(super) fn read(path: &Path, options: &Options) -> Result<Trace, Error> {
    let mut table = Table::open(path, options, &LAYOUTS)?;
    let mut collector = Collector::default();
    let layout = table.layout();
    (layout.read)(&mut table, &mut collector)?;
    collector.notes.extend(table.notes());
    collector.skipped_rows = table.skipped_rows();
    collector.finish(layout.format).ok_or_else(|| {
        Error::input(match table.skipped_rows() {
            0 => format!("{} has a header but no rows", path.display()),
            skipped => format!("{} has no usable rows: {skipped} left out", path.display()),
        })
    })
}
