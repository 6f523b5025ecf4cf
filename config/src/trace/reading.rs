//! Tells what kind of trace a file is, and hands it to the reader for that.

use std::io::{BufWriter, Write};
use std::path::Path;

use super::agents::Agents;
use super::collector::{Collector, Pass};
use super::formats::{CALLS, LAYOUTS, ROLLOUTS};
use super::import::TraceWriter;
use super::source::{STANDARD_INPUT, Source};
use super::spill::temporary_file;
use super::table::{Layout, OpenEnds, Refusal, Table};
use super::{Description, Format, Options, Sandboxes, Trace, agents, folder};
use crate::error::{Error, printable};
use sandtable_metrics::words;

/// A file or a pipe, or else a folder.
struct Input<'a> {
    path: &'a Path,
    source: Option<Source>,
}

/// Reads a file, a folder of them or standard input. The content tells the format, unless
/// `options` names one.
pub fn read(path: &Path, options: &Options) -> Result<Trace, Error> {
    read_into(path, options, None, true).map(played)
}

/// Reads a trace for its figures alone.
pub fn describe(path: &Path, options: &Options) -> Result<Description, Error> {
    Ok(read_into(path, options, None, false)?.0)
}

/// Reads the trace at `path`, and writes to `out`, which is called `name`, one that asks for the same.
pub fn import(
    path: &Path,
    options: &Options,
    out: &mut dyn Write,
    name: &Path,
) -> Result<Description, Error> {
    Ok(read_into(path, options, Some(TraceWriter::new(out, name)), false)?.0)
}

/// Reads a trace, and keeps it in our own format for as long as the program runs.
pub fn convert(path: &Path, options: &Options) -> Result<(Trace, Source), Error> {
    let (file, folder) = (temporary_file()?, std::env::temp_dir());
    let read = read_into(
        path,
        options,
        Some(TraceWriter::new(&mut BufWriter::new(&file), &folder)),
        true,
    )?;
    Ok((played(read), Source::spooled(path, file, Box::new(std::io::empty()))))
}

/// Whether the trace is one file, which can be copied and read again.
pub fn is_a_file(path: &Path) -> bool {
    path.is_file() && path != Path::new(STANDARD_INPUT)
}

fn played((description, sandboxes): (Description, Option<Sandboxes>)) -> Trace {
    Trace { description, sandboxes: sandboxes.expect("a trace that is played is stored") }
}

fn read_into(
    path: &Path,
    options: &Options,
    writer: Option<TraceWriter<'_>>,
    is_played: bool,
) -> Result<(Description, Option<Sandboxes>), Error> {
    let input = Input::open(path)?;
    let calls = options.join.as_ref().map(|join| Input::open(&join.file)).transpose()?;
    let read = |pass: &Pass| {
        let mut collector = Collector::new(options, pass.clone(), is_played || writer.is_some());
        let format = match &calls {
            Some(calls) => join(&input, calls, options, &mut collector)?,
            None => input.read(options, &LAYOUTS, &mut collector)?,
        };
        Ok::<_, Error>((collector, format))
    };
    // A window that counts from the first arrival is empty until a pass has found that.
    let relative = options.window.as_ref().filter(|window| window.is_relative());
    let mut pass = Pass {
        open_ends: if options.open_ends { OpenEnds::Surveyed } else { OpenEnds::Refused },
        window: relative.map(|_| 0..0).or(options.window.as_ref().map(|it| it.on_clock(0))),
    };
    let ((mut collector, mut format), mut note) = (read(&pass)?, None);
    let is_open = options.open_ends && collector.findings.has_open_rows();
    if let Some((earliest, last)) = collector.covered().filter(|_| is_open) {
        let from_zero = collector.findings.count_from_zero() && earliest >= 0;
        let (first, edge) = if from_zero { (0, "time 0") } else { (earliest, "its earliest time") };
        pass.open_ends = OpenEnds::Cut(first, last);
        drop(collector);
        (collector, format) = read(&pass)?;
        note = Some(format!(
            "Rows with no start or no end are cut at the edges of the trace's window, which lasts {} \
             from {edge} to its latest. They lived longer than that shows.",
            words::seconds((last - first) as f64 / 1e9)
        ));
    }
    if let Some((window, (earliest, _))) = relative.zip(collector.covered()) {
        pass.window = Some(window.on_clock(earliest));
        drop(collector);
        (collector, format) = read(&pass)?;
    }
    note.into_iter().for_each(|note| collector.note(note));
    let read = collector.finish(format.map_or("mixed", Format::name), writer, is_played)?;
    read.ok_or_else(|| nothing_in(input.name(), format, options, &collector))
}

/// Reads a table of rollouts, and then the table of their calls.
fn join(
    rollouts: &Input<'_>,
    calls: &Input<'_>,
    options: &Options,
    collector: &mut Collector,
) -> Result<Option<Format>, Error> {
    if options.format.is_some_and(|format| format != Format::List) {
        return Err(Error::input(
            "--join is for a table of rollouts, so it takes no other --format",
        ));
    }
    let of_rollouts = Options { format: Some(Format::List), ..options.clone() };
    rollouts.read(&of_rollouts, &[&ROLLOUTS], collector)?;
    let columns = options.join.iter().flat_map(|join| join.columns.clone()).collect();
    let of_calls = Options { format: Some(Format::Commands), columns, ..options.clone() };
    calls.read(&of_calls, &[&CALLS], collector).map_err(|error| {
        let help = error.words().1.replace("--columns", "--join-columns");
        if help.is_empty() { error } else { error.help(help) }
    })?;
    match options.conditions.iter().find(|it| !collector.applied.contains(&it.text)) {
        None => Ok(Some(Format::Operations)),
        Some(condition) => Err(Error::input(format!(
            "--where names `{}`, which is in neither table",
            printable(&condition.column, 60)
        ))),
    }
}

/// Says why a trace gave no sandbox.
fn nothing_in(
    path: &Path,
    format: Option<Format>,
    options: &Options,
    collector: &Collector,
) -> Error {
    let (name, skipped) = (path.display(), collector.skipped_rows);
    if let Some((window, (first, last))) = options.window.as_ref().zip(collector.covered()) {
        let error =
            Error::input(format!("no sandbox of {name} arrives in the window {}", window.text));
        let length = words::seconds((last - first) as f64 / 1e9);
        let date = jiff::Timestamp::from_nanosecond(first).ok().filter(|_| first > 10i128.pow(17));
        let from = date.map(|date| format!(" from {date}")).unwrap_or_default();
        return error.help(format!("the trace lasts {length}{from}"));
    }
    let conditions: Vec<_> = options.conditions.iter().map(|it| printable(&it.text, 100)).collect();
    Error::input(match skipped {
        0 if !conditions.is_empty() => {
            format!("nothing in {name} has {}", conditions.join(" and "))
        }
        0 if format.is_none_or(|it| agents::FORMATS.contains(&it)) => {
            format!("{name} has no sandbox")
        }
        0 => format!("{name} has a header but no rows"),
        _ => format!("{name} has no usable rows: {skipped} left out"),
    })
}

impl<'a> Input<'a> {
    fn open(path: &'a Path) -> Result<Self, Error> {
        let is_a_folder = path.is_dir() && path != Path::new(STANDARD_INPUT);
        Ok(Self { path, source: (!is_a_folder).then(|| Source::open(path)).transpose()? })
    }

    fn name(&self) -> &Path {
        self.source.as_ref().map_or(self.path, |source| &source.path)
    }

    /// Returns the format, unless a folder has several. A table has one of these `layouts`.
    fn read(
        &self,
        options: &Options,
        layouts: &[&'static Layout],
        collector: &mut Collector,
    ) -> Result<Option<Format>, Error> {
        let Some(source) = &self.source else {
            return folder::read(self.path, options, layouts, collector);
        };
        if let Some(format) = agents::recognise(source, options)? {
            let mut agents = Agents::new(options, None);
            agents.read(source, format, collector)?;
            return agents.finish(collector).map(|()| Some(format));
        }
        if let Some(format) = options.format.filter(|format| agents::FORMATS.contains(format)) {
            return Err(agents::mismatch(&source.path, format));
        }
        let table = Table::open(source, options, layouts)
            .map_err(|(Refusal::Unrecognised(e) | Refusal::Invalid(e))| e)?;
        let format = table.layout().format;
        table.read(collector).map(|()| Some(format))
    }
}
