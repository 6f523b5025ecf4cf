//! The commands and their flags. A flag means the same wherever it applies.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};

use super::trace_flags::{Reading, WhatIf};
use super::world::{ServiceFlags, World};
use crate::error::Error;
use crate::scenario::Layers;
use crate::trace;

/// Sandtable simulates a cluster of agent sandboxes.
#[derive(Parser)]
#[command(name = "sim", version, max_term_width = 100)]
#[command(
    after_help = "Exit status: 0 done, 1 a gate failed, 2 bad input, 3 the machine is at fault."
)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a scenario and write its results
    Run(Run),
    /// Run a trace, or the trace of an earlier run on that run's cluster
    Replay(Replay),
    /// Answer E2B's API from a simulated cluster, or from real containers
    Serve(super::serve::Arguments),
    /// Create, list, use and stop the sandboxes of `sim serve`, or of any E2B-compatible service
    Sandboxes(super::sandboxes::Arguments),
    /// Find the least or the most of a key that meets the goals
    Plan(super::plan::Arguments),
    /// Run every combination of some values, over several seeds
    Sweep(super::sweep::Arguments),
    /// Fail if a goal is missed, or a figure is worse than a baseline's
    Check(super::check::Arguments),
    /// Tell one sandbox's story: where its time went, and why it got its node
    Explain(super::explain::Arguments),
    /// List the placement policies
    Policies(super::policies::Arguments),
    /// Hold the simulator against published measurements and queueing theory
    Validate(super::validate::Arguments),
    /// Look for bugs in the simulator, with random scenarios and faults
    Fuzz(super::fuzz::Arguments),
    /// Describe a trace, convert it, or fit a workload to it
    #[command(subcommand)]
    Trace(super::trace::Command),
    /// Write a starter scenario, or a lesson
    Init(Init),
    /// Measure real hosts, and write their costs as a fragment for --with
    Calibrate(super::calibrate::Arguments),
    /// Show two runs side by side
    Compare(super::compare::Arguments),
    /// Calibrate, predict, run for real, and say how far to trust the simulator
    Twin(super::twin::Arguments),
    /// Record real commands at low load, predict heavier loads, and then run those
    Blind(super::blind::Arguments),
    /// Say what a host lacks for real runs, and how to get it
    Doctor(super::doctor::Arguments),
    /// Make the image of a Linux guest, to run real commands in
    Image(super::image::Image),
    /// Work with the journal of a real run
    #[command(subcommand)]
    Journal(super::journal::Command),
    /// Print a JSON Schema of scenarios, with which editors complete keys
    Schema,
    /// Print the script with which a shell completes these commands
    Completions { shell: clap_complete::Shell },
    /// Be a node's agent, on standard input and output; real runs start this themselves
    Node,
}

#[derive(Args)]
pub struct Run {
    /// The scenario file, or - for standard input
    pub scenario: PathBuf,
    #[command(flatten)]
    pub changes: Changes,
    #[command(flatten)]
    pub output: Output,
    /// How to write the timeline, and the tables that --record adds
    #[arg(long, value_name = "FORM", default_value = "csv", ignore_case = true, help_heading = None)]
    pub format: Tables,
}

#[derive(Args)]
pub struct Replay {
    /// A trace (a file, a folder, or - for standard input), or the folder of an earlier run. With no
    /// cluster given, nothing is ever short
    pub source: PathBuf,
    #[command(flatten)]
    pub changes: Changes,
    #[command(flatten)]
    pub output: Output,
    #[command(flatten)]
    pub reading: Reading,
    #[command(flatten)]
    pub what_if: WhatIf,
}

#[derive(Args)]
pub struct Init {
    /// Where to write it [default: scenario.toml, NAME.toml for a lesson, or rl.toml]
    pub file: Option<PathBuf>,
    /// Write this lesson's scenario
    #[arg(long, value_name = "NAME", value_parser = super::init::LESSONS.map(|(name, _)| name))]
    pub lesson: Option<String>,
    /// Write an RL job from your team's figures; in a terminal, ask for those that no flag gives
    #[arg(long, conflicts_with = "lesson")]
    pub rl: bool,
    #[command(flatten)]
    pub answers: super::init::Answers,
}

#[derive(Args)]
pub struct Threads {
    /// How many runs to make at once; it changes no result [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    threads: Option<u16>,
}

#[derive(Args)]
pub struct Changes {
    /// Lay another scenario file or a preset over this one; repeats
    #[arg(long, value_name = "FILE")]
    pub with: Vec<PathBuf>,
    /// Then set one dotted key; VALUE is read as TOML, else as text; repeats
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
    /// The seed, in place of the scenario's
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
}

#[derive(Args)]
pub struct Output {
    /// Where the model runs: sim; firecracker, container or process on this machine; a hosts file; or e2b, a service
    #[arg(long, value_name = "WORLD", default_value = "sim", value_parser = World::parse)]
    pub on: World,
    /// Where results go [default: reports/NAME, with a suffix for each --with, --set and --on]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Also write these per-sandbox files; a real run always writes the first two
    #[arg(long, value_name = "FILES", value_delimiter = ',')]
    pub record: Vec<Record>,
    /// Print the summary as JSON, and nothing else
    #[arg(long)]
    pub json: bool,
    /// Check the model's invariants at every event; slower
    #[arg(long)]
    pub verify: bool,
    /// Replace the results of an earlier real run
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub service: ServiceFlags,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Record {
    /// sandboxes.csv, a row for each sandbox
    Sandboxes,
    /// trace.csv, a row for each operation; `sim replay` needs it
    Trace,
    /// perfetto.json, to open at ui.perfetto.dev
    Perfetto,
}

/// The form in which a run writes its tables.
#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Tables {
    #[default]
    Csv,
    Parquet,
}

impl Tables {
    pub fn named(name: &str) -> Option<Self> {
        Self::from_str(name.trim(), true).ok()
    }
}

impl Threads {
    /// Slurm need not pin a task to the cores that it granted.
    pub fn count(&self) -> usize {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let granted = std::env::var("SLURM_CPUS_ON_NODE").ok().and_then(|count| count.parse().ok());
        self.threads.map_or(granted.unwrap_or(cores).clamp(1, cores), usize::from)
    }
}

impl Changes {
    /// The scenario file with every change.
    pub fn lay_over(&self, scenario: &std::path::Path) -> Result<Layers, Error> {
        self.set_keys(self.files_over(scenario)?)
    }

    /// The scenario file with those of `--with`.
    pub fn files_over(&self, scenario: &std::path::Path) -> Result<Layers, Error> {
        if scenario.is_dir() {
            let copy = scenario.join(crate::folder::SCENARIO);
            let help = format!("the scenario `{}` repeats a run", copy.display());
            return Err(Error::input(format!("{} is a folder", scenario.display())).help(help));
        }
        self.lay_files(crate::presets::layers_from_file(scenario)?)
    }

    pub fn lay_files(&self, layers: Layers) -> Result<Layers, Error> {
        self.with.iter().try_fold(layers, crate::presets::lay_file)
    }

    pub fn set_keys(&self, layers: Layers) -> Result<Layers, Error> {
        let layers =
            self.set.iter().try_fold(layers, |layers, assignment| layers.set(assignment))?;
        Ok(self.seed.into_iter().fold(layers, Layers::seed))
    }

    /// Each change in a few words, for the name of a folder.
    pub fn names(&self, world: Option<&str>) -> Vec<String> {
        self.with
            .iter()
            .map(|path| stem(path))
            .chain(self.set.iter().cloned())
            .chain(world.map(str::to_owned))
            .collect()
    }
}

/// A file's name without its folder and extension.
pub fn stem(path: &std::path::Path) -> String {
    let path = if path.as_os_str() == trace::STANDARD_INPUT { "scenario".as_ref() } else { path };
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

/// A folder's own name, also where it is given as `.`.
pub fn folder_name(path: &std::path::Path) -> String {
    let path = path.canonicalize().unwrap_or_else(|_| path.into());
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
