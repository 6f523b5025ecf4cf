//! The formats that are tables. A new one is one file here and one entry in `LAYOUTS`.

mod alibaba_pods;
mod azure_functions;
mod azure_vms;
mod joined;
mod list;
mod operations;
mod sacct;
mod served;
mod swf;

pub(super) use self::joined::{CALLS, ROLLOUTS};
use super::table::{Field, Layout, Measure};

/// The most particular comes first, since a header may satisfy more than one.
pub(super) const LAYOUTS: [&Layout; 9] = [
    &azure_functions::LAYOUT,
    &azure_vms::LAYOUT,
    &alibaba_pods::LAYOUT,
    &served::LAYOUT,
    &operations::LAYOUT,
    &sacct::LAYOUT,
    &list::LAYOUT,
    &swf::LAYOUT,
    &operations::COMMANDS,
];

const SANDBOX: Field = Field::new("sandbox", &["sandbox"], Measure::Text);
const WORKLOAD: Field = Field::new("workload", &["workload"], Measure::Text);
const START: Field = Field::new("start", &["start", "starttime"], Measure::Time);
const END: Field = Field::new("end", &["end", "endtime"], Measure::Time);
const DURATION: Field = Field::new("duration", &["duration"], Measure::Time);
const CPU: Field = Field::new("cpu", &["cpu", "cpus"], Measure::Cpu);
const MEMORY: Field = Field::new("memory", &["memory"], Measure::Size);

const JOBS: &str = "Each job is one sandbox with all its processors, on one node. It arrives when it \
    was submitted and lives as long as it ran; its wait in the queue is not kept.";
