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
}

/// A kind of trace file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// One row per sandbox.
    List,
    /// One row per create, command or stop.
    Operations,
    /// The Azure Functions invocation trace of 2021.
    AzureFunctions,
    /// The pod list of Alibaba's OpenB cluster.
    AlibabaPods,
}

/// How to read a date such as `03/04/2026`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

impl Format {
    const ALL: [Self; 4] = [Self::List, Self::Operations, Self::AzureFunctions, Self::AlibabaPods];

    /// As `--format` spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::List => "list",
            Self::Operations => "operations",
            Self::AzureFunctions => "azure-functions",
            Self::AlibabaPods => "alibaba-pods",
        }
    }

    pub fn parse(text: &str) -> Result<Self, Error> {
        choose("trace format", text, &Self::ALL, Self::name)
    }
}

impl DateOrder {
    /// As `--dates` spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::DayFirst => "day-first",
            Self::MonthFirst => "month-first",
        }
    }

    pub fn parse(text: &str) -> Result<Self, Error> {
        choose("date order", text, &[Self::DayFirst, Self::MonthFirst], Self::name)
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
