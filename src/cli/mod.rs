//! The command line.

mod arguments;
mod blind;
mod calibrate;
mod check;
mod compare;
mod completions;
mod doctor;
mod explain;
mod fuzz;
mod glance;
mod image;
mod init;
mod journal;
mod keys;
mod listening;
mod plan;
mod policies;
mod produce;
mod progress;
mod proxy;
mod run;
mod sandboxes;
mod serve;
mod service;
mod sweep;
mod trace;
mod trace_flags;
mod twin;
mod validate;
mod world;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use clap::Parser;

use crate::caller;
use crate::error::{Error, printable};
use crate::notice::tell;
use crate::scenario::Scenario;
use arguments::{Arguments, Command};

/// The whole of the `sim` program, with any policy that was [registered](crate::scenario::policy::register).
#[must_use]
pub fn main() -> ExitCode {
    carry_out(Arguments::parse().command).unwrap_or_else(|error| {
        let _ = writeln!(std::io::stderr(), "error: {error}");
        ExitCode::from(error.kind().exit_status())
    })
}

/// Carries out `sim WORDS` for another program.
pub(crate) fn call(words: Vec<OsString>) -> Result<(), Error> {
    carry_out(parse(words)?).map(drop)
}

/// Returns the scenario of `sim run WORDS`.
pub(crate) fn scenario(words: Vec<OsString>) -> Result<Scenario, Error> {
    let Command::Run(run) = parse([vec!["run".into()], words].concat())? else {
        unreachable!("the first word names the command")
    };
    run.changes.lay_over(&run.scenario)?.resolve().inspect(|it| tell("note", &it.notes))
}

fn parse(words: Vec<OsString>) -> Result<Command, Error> {
    let parsed = Arguments::try_parse_from([vec!["sim".into()], words].concat());
    parsed.map(|it| it.command).map_err(|error| {
        let said = error.to_string();
        let cause = said.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
        Error::input(Vec::from_iter(cause.lines().map(str::trim)).join(" "))
    })
}

fn carry_out(command: Command) -> Result<ExitCode, Error> {
    let done = match command {
        Command::Run(arguments) => run::run(&arguments),
        Command::Replay(arguments) => run::replay(&arguments),
        Command::Serve(arguments) => serve::serve(&arguments),
        Command::Sandboxes(arguments) => {
            return sandboxes::carry_out(&arguments).map(ExitCode::from);
        }
        Command::Plan(arguments) => plan::plan(&arguments),
        Command::Sweep(arguments) => sweep::sweep(&arguments),
        Command::Check(arguments) => check::check(&arguments),
        Command::Explain(arguments) => explain::explain(&arguments),
        Command::Policies(arguments) => policies::list(&arguments),
        Command::Validate(arguments) => validate::validate(&arguments),
        Command::Fuzz(arguments) => fuzz::fuzz(&arguments),
        Command::Trace(command) => trace::carry_out(&command),
        Command::Init(arguments) => init::init(&arguments),
        Command::Calibrate(arguments) => calibrate::calibrate(&arguments),
        Command::Compare(arguments) => compare::compare(&arguments),
        Command::Twin(arguments) => twin::twin(&arguments),
        Command::Blind(arguments) => blind::blind(&arguments),
        Command::Doctor(arguments) => doctor::examine(&arguments),
        Command::Image(arguments) => image::make(&arguments),
        Command::Journal(command) => journal::carry_out(&command),
        Command::Schema => print(&format!("{:#}\n", crate::scenario::schema())),
        Command::Completions { shell } => {
            print_with(|out| out.write_all(&completions::script(shell)))
        }
        Command::Node => return Ok(sandtable_real::serve()),
    };
    done.map(|()| ExitCode::SUCCESS)
}

/// Prints what a command has found, in the form that was asked for. Another program gets both.
fn answer(
    as_json: bool,
    json: impl FnOnce(&mut dyn Write) -> std::io::Result<()>,
    text: impl FnOnce() -> String,
) -> Result<(), Error> {
    let Some(caller) = caller::current() else {
        return if as_json { print_with(json) } else { print(&text()) };
    };
    let mut bytes = Vec::new();
    json(&mut bytes).expect("memory takes any bytes");
    caller.console.answer(String::from_utf8_lossy(&bytes).into(), text());
    Ok(())
}

fn print(text: &str) -> Result<(), Error> {
    match caller::current() {
        Some(caller) => caller.console.answer(String::new(), text.into()),
        None => print_with(|out| out.write_all(text.as_bytes()))?,
    }
    Ok(())
}

/// Writes to standard output. A reader that has gone, such as `head`, is no fault.
fn print_with(write: impl FnOnce(&mut dyn Write) -> std::io::Result<()>) -> Result<(), Error> {
    let mut out = std::io::stdout().lock();
    match write(&mut out).and_then(|()| out.flush()) {
        Err(cause) if cause.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(Error::unwritable("standard output".as_ref(), &cause))
        }
        _ => Ok(()),
    }
}

/// Lines for a terminal, which may hold users' text.
fn text(lines: &[String]) -> String {
    lines.iter().map(|line| printable(line, 2000) + "\n").collect()
}

/// Indented, with each column as wide as it needs.
fn columns(rows: &[Vec<String>]) -> Vec<String> {
    let width =
        |column: usize| rows.iter().filter_map(|row| Some(row.get(column)?.chars().count())).max();
    let widths: Vec<_> = (0..).map_while(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).map(|(cell, width)| format!("  {cell:width$}"));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}
