//! The flags that say how to read a trace, and what to change in it.

use std::path::{Path, PathBuf};

use clap::Args;
use sandtable_model::units::Span;

use super::arguments::{Changes, Tables};
use crate::error::Error;
use crate::scenario::{Layers, quantity};
use crate::trace::{Assumed, Condition, DateOrder, Format, Join, Options, Window};

#[derive(Args)]
#[command(next_help_heading = "Reading a trace")]
pub struct Reading {
    /// list, operations, commands, served, harbor, openhands, swe-agent, atif, otlp, jaeger, sacct,
    /// swf, azure-vm, azure-functions or alibaba-pods [default: told by the content]. Besides one of
    /// those, `parquet` makes a replay or an import write its tables as Parquet
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    format: Vec<String>,
    /// Map other column names or JSON keys, as in arrival=created_at,duration_ms=ran_for;
    /// `workload=` leaves that column unread
    #[arg(long, value_name = "OURS=THEIRS", value_delimiter = ',')]
    columns: Vec<String>,
    /// Read only the rows with project=a, project=a|b, state!=failed or duration>10s; repeats
    #[arg(long = "where", value_name = "CONDITION")]
    conditions: Vec<String>,
    /// Keep only the sandboxes that arrive in this time: 2h..3h after the first, or between two dates
    #[arg(long, value_name = "FROM..TO")]
    window: Option<String>,
    /// A table of tool calls. The trace is then a table of their rollouts, and the two join on its id
    #[arg(long, value_name = "FILE")]
    join: Option<PathBuf>,
    /// What --columns does, for the table of tool calls
    #[arg(long, value_name = "OURS=THEIRS", value_delimiter = ',', requires = "join")]
    join_columns: Vec<String>,
    /// How to read 03/04/2026: day-first or month-first
    #[arg(long, value_name = "ORDER")]
    dates: Option<String>,
    /// Leave out rows that cannot be right, and count them
    #[arg(long)]
    skip_bad_rows: bool,
    /// Keep a row with no start or no end, cut at the edge of the time that the trace covers
    #[arg(long)]
    open_ends: bool,
    /// How long a command takes where an agent's log does not say [assumed: 1s]
    #[arg(long, value_name = "TIME", value_parser = quantity::span)]
    command_time: Option<Span>,
    /// How long the model takes before a command, where the trace has no time for it [assumed for
    /// a log with no clock: 3s]
    #[arg(long, value_name = "TIME", value_parser = quantity::span)]
    think: Option<Span>,
    /// How far apart the runs of logs with no clock arrive [assumed: 1s]
    #[arg(long, value_name = "TIME", value_parser = quantity::span)]
    arrival_gap: Option<Span>,
}

#[derive(Args)]
#[command(next_help_heading = "Changing a trace")]
pub struct WhatIf {
    /// What if there were more users? Each sandbox is asked for this many times, over the same
    /// hours. A burst grows as many times, so this is the one for "three times the load"
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    copies: Option<u64>,
    /// What if the same work came sooner? Sandboxes arrive this many times as fast, as in 2 or 0.5,
    /// and each still does the same. A burst keeps its size
    #[arg(long, value_name = "FACTOR", value_parser = quantity::factor)]
    speed: Option<f64>,
    #[command(flatten)]
    work: CpuShare,
}

#[derive(Args)]
pub struct CpuShare {
    /// A command with no CPU work spends this share of its time on it [assumed where the trace does
    /// not record CPU work: 50%]
    #[arg(long, value_name = "SHARE", value_parser = quantity::share)]
    pub cpu_share: Option<f64>,
}

/// A trace that a study runs in place of its scenario's workloads.
#[derive(Args)]
pub struct Replayed {
    /// Replay this trace in place of the scenario's workloads
    #[arg(long, value_name = "FILE", help_heading = "Reading a trace")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    what_if: WhatIf,
}

impl Reading {
    pub fn options(&self) -> Result<Options, Error> {
        let pairs = |flag: &str, pairs: &[String]| {
            let pair = |pair: &String| match pair.split_once('=') {
                Some((ours, theirs)) => Ok((ours.trim().to_owned(), theirs.trim().to_owned())),
                None => Err(Error::input(format!("`{flag}` takes OURS=THEIRS, not `{pair}`"))
                    .help(format!("for example: {flag} arrival=created_at,duration=ran_for"))),
            };
            pairs.iter().map(pair).collect::<Result<Vec<_>, _>>()
        };
        let formats = self.format.iter().filter(|name| Tables::named(name).is_none());
        let format = match formats.map(|name| Format::parse(name)).collect::<Result<Vec<_>, _>>()?[..]
        {
            [] => None,
            [format] => Some(format),
            _ => return Err(Error::input("--format names two formats of trace")),
        };
        let columns = pairs("--join-columns", &self.join_columns)?;
        let Self { command_time, think, arrival_gap, skip_bad_rows, open_ends, .. } = *self;
        Ok(Options {
            format,
            columns: pairs("--columns", &self.columns)?,
            dates: self.dates.as_deref().map(DateOrder::parse).transpose()?,
            skip_bad_rows,
            open_ends,
            conditions: self
                .conditions
                .iter()
                .map(|it| Condition::parse(it))
                .collect::<Result<_, _>>()?,
            window: self.window.as_deref().map(Window::parse).transpose()?,
            join: self.join.clone().map(|file| Join { file, columns }),
            assumed: Assumed { command_time, think, arrival_gap },
            except: None,
        })
    }

    /// The form that `--format` asks tables to be written in.
    pub fn tables(&self) -> Tables {
        self.format.iter().rev().find_map(|name| Tables::named(name)).unwrap_or_default()
    }

    /// Each selection in a few words, for the name of a folder.
    pub fn names(&self) -> Vec<String> {
        self.conditions
            .iter()
            .cloned()
            .chain(self.window.iter().map(|it| format!("window={it}")))
            .collect()
    }
}

impl WhatIf {
    pub fn apply(&self, layers: Layers) -> Result<Layers, Error> {
        let layers = self.speed.into_iter().try_fold(layers, Layers::at_speed)?;
        let keys =
            [("copies", self.copies.map(|it| it.to_string())), ("cpu_share", self.work.text())];
        let mut given = keys.into_iter().filter_map(|(key, value)| Some((key, value?)));
        given.try_fold(layers, |layers, (key, value)| layers.set_on_traces(key, value))
    }

    /// Each change in a few words, for the name of a folder.
    pub fn names(&self) -> Vec<String> {
        let speed = self.speed.map(|speed| format!("speed={speed}"));
        let copies = self.copies.map(|copies| format!("copies={copies}"));
        speed
            .into_iter()
            .chain(copies)
            .chain(self.work.text().map(|it| format!("cpu_share={it}")))
            .collect()
    }
}

impl CpuShare {
    /// The share as a scenario writes it.
    pub fn text(&self) -> Option<String> {
        self.cpu_share.map(|share| format!("{}%", (share * 1e8).round() / 1e6))
    }
}

impl Replayed {
    /// The scenario file with the trace and every change.
    pub fn lay_over(&self, scenario: &Path, changes: &Changes) -> Result<Layers, Error> {
        let (layers, options) = (changes.files_over(scenario)?, self.reading.options()?);
        let layers = match &self.trace {
            Some(trace) => layers.replaying(trace, &options, None)?,
            None if options == Options::default() && self.reading.format.is_empty() => layers,
            None => {
                return Err(Error::input("a flag says how to read a trace, but there is no --trace")
                    .help("for a trace that the scenario names, set the key of that name in its `trace` table"));
            }
        };
        changes.set_keys(self.what_if.apply(layers)?)
    }

    /// The trace and each change to it in a few words, for the name of a folder.
    pub fn names(&self) -> Vec<String> {
        [
            self.trace.iter().map(|it| super::trace::name(it)).collect(),
            self.reading.names(),
            self.what_if.names(),
        ]
        .concat()
    }
}
