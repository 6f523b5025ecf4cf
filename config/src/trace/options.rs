//! What a user may say about a trace, where its content does not.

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
    pub purpose: Purpose,
    /// A file of a folder to leave unread, by its canonical path.
    pub except: Option<std::path::PathBuf>,
}

/// What is to follow the reading, and so needs memory left for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Purpose {
    #[default]
    Describe,
    Fit,
    Run,
}

/// A kind of trace file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// One row per sandbox.
    List,
    /// One row per create, command or stop.
    Operations,
    /// The Azure Functions invocation trace of 2021.
    AzureFunctions,
    /// The pod list of Alibaba's OpenB cluster.
    AlibabaPods,
    /// One row per command.
    Commands,
    /// The table of Azure's virtual machines, of 2017 or 2019.
    AzureVms,
    /// The Standard Workload Format of the Parallel Workloads Archive.
    Swf,
    /// What Slurm's `sacct --parsable2` prints.
    Sacct,
    /// The results of Harbor's trials.
    Harbor,
    OpenHands,
    SweAgent,
    /// The Agent Trajectory Interchange Format.
    Atif,
}

/// How to read a date such as `03/04/2026`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

impl Format {
    pub const ALL: [Self; 12] = [
        Self::List,
        Self::Operations,
        Self::Commands,
        Self::AzureFunctions,
        Self::AzureVms,
        Self::AlibabaPods,
        Self::Swf,
        Self::Sacct,
        Self::Harbor,
        Self::OpenHands,
        Self::SweAgent,
        Self::Atif,
    ];

    /// As `--format` spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::List => "list",
            Self::Operations => "operations",
            Self::AzureFunctions => "azure-functions",
            Self::AlibabaPods => "alibaba-pods",
            Self::Commands => "commands",
            Self::AzureVms => "azure-vm",
            Self::Swf => "swf",
            Self::Sacct => "sacct",
            Self::Harbor => "harbor",
            Self::OpenHands => "openhands",
            Self::SweAgent => "swe-agent",
            Self::Atif => "atif",
        }
    }

    pub fn parse(text: &str) -> Result<Self, Error> {
        choose("trace format", text, &Self::ALL, Self::name)
    }
}

impl DateOrder {
    pub const ALL: [Self; 2] = [Self::DayFirst, Self::MonthFirst];

    /// As `--dates` spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::DayFirst => "day-first",
            Self::MonthFirst => "month-first",
        }
    }

    pub fn parse(text: &str) -> Result<Self, Error> {
        choose("date order", text, &Self::ALL, Self::name)
    }
}

fn choose<T: Copy>(
    what: &str,
    text: &str,
    all: &[T],
    name: fn(T) -> &'static str,
) -> Result<T, Error> {
    let choices = || all.iter().copied();
    choices().find(|&choice| name(choice).eq_ignore_ascii_case(text.trim())).ok_or_else(|| {
        Error::input(format!("unknown {what} `{text}`")).suggest(text, choices().map(name))
    })
}
