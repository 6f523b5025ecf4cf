//! What a user may say about a trace, where its content does not.

use strum::{IntoStaticStr, VariantArray, VariantNames};

use super::{Assumed, Condition, Window};
use crate::error::Error;

/// How to read a trace. The default works everything out from the file, and stops at a bad row.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    pub format: Option<Format>,
    /// Our name for a column, which may carry a unit, and the header that the file has for it.
    pub columns: Vec<(String, String)>,
    pub dates: Option<DateOrder>,
    /// Leave out and count the rows that cannot be right.
    pub skip_bad_rows: bool,
    /// Cut a row with no start or no end at the edge of the trace's window.
    pub open_ends: bool,
    /// Only the rows that meet all of these are read.
    pub conditions: Vec<Condition>,
    pub window: Option<Window>,
    pub join: Option<Join>,
    pub assumed: Assumed,
    /// A file of a folder to leave unread, by its canonical path.
    pub except: Option<std::path::PathBuf>,
}

/// A table of tool calls, whose rollouts are the rows of the trace.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Join {
    pub file: std::path::PathBuf,
    pub columns: Vec<(String, String)>,
}

/// A kind of trace file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Format {
    /// One row per sandbox.
    List,
    /// One row per create, command or stop.
    Operations,
    /// One row per command.
    Commands,
    /// One row per request of a live program.
    Served,
    /// The Azure Functions invocation trace of 2021.
    AzureFunctions,
    /// The pod list of Alibaba's OpenB cluster.
    AlibabaPods,

    /// The table of Azure's virtual machines, of 2017 or 2019.
    #[strum(serialize = "azure-vm")]
    AzureVms,
    /// The Standard Workload Format of the Parallel Workloads Archive.
    Swf,
    /// What Slurm's `sacct --parsable2` prints.
    Sacct,
    /// The results of Harbor's trials.
    Harbor,
    #[strum(serialize = "openhands")]
    OpenHands,
    SweAgent,
    /// The Agent Trajectory Interchange Format.
    Atif,
    /// OpenTelemetry's spans, as OTLP's JSON or as its Python SDK prints them.
    Otlp,
    /// OpenTelemetry's spans, as Jaeger exports them.
    Jaeger,
}

/// How to read a date such as `03/04/2026`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

impl Format {
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn parse(text: &str) -> Result<Self, Error> {
        choose("trace format", text)
    }
}

impl DateOrder {
    pub fn parse(text: &str) -> Result<Self, Error> {
        choose("date order", text)
    }
}

fn choose<T: VariantArray + VariantNames + Copy>(what: &str, text: &str) -> Result<T, Error> {
    let names = <T as VariantNames>::VARIANTS;
    let at = names.iter().position(|name| name.eq_ignore_ascii_case(text.trim()));
    at.map(|at| <T as VariantArray>::VARIANTS[at]).ok_or_else(|| {
        Error::input(format!("unknown {what} `{text}`")).suggest(text, names.iter().copied())
    })
}
