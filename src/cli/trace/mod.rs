//! `sim trace`.

mod fit;
mod fit_turns;
mod import;
mod stats;

use std::path::{Path, PathBuf};

use super::arguments::{folder_name, stem};
use super::trace_flags::Reading;
use crate::error::Error;
use crate::trace::{Description, STANDARD_INPUT, unpacked};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Describe a trace, and draw it
    Stats(stats::Arguments),
    /// Convert a trace to Sandtable's own format
    Import(import::Arguments),
    /// Write a workload or a job like a trace, and check it against a replay
    Fit(fit::Arguments),
    /// Write an inference fleet and a workload's tokens, from a log of a model's turns
    FitTurns(fit_turns::Arguments),
}

#[derive(clap::Args)]
struct Input {
    /// A trace file, a folder of them, or - for standard input
    file: PathBuf,
    /// Print the result as JSON, and nothing else
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    reading: Reading,
}

pub fn carry_out(command: &Command) -> Result<(), Error> {
    match command {
        Command::Stats(arguments) => stats::describe(arguments),
        Command::Import(arguments) => import::import(arguments),
        Command::Fit(arguments) => fit::fit(arguments),
        Command::FitTurns(arguments) => fit_turns::fit(arguments),
    }
}

/// Says how a trace was read, and warns of what was assumed in it.
fn tell_of(trace: &Description, path: &Path) {
    super::tell("note", &trace.remarks(path));
    super::tell("warning", &trace.assumptions);
}

/// What results call the trace at `path`.
pub fn name(path: &Path) -> String {
    match path {
        _ if path == Path::new(STANDARD_INPUT) => "stdin".into(),
        _ if path.is_dir() => folder_name(path),
        _ => stem(&unpacked(path)),
    }
}
