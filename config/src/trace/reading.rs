//! Tells what kind of trace a file is, and hands it to the reader for that.

use std::io::BufWriter;
use std::path::Path;

use super::agents::Agents;
use super::collector::Collector;
use super::formats::LAYOUTS;
use super::import::TraceWriter;
use super::source::{self, STANDARD_INPUT, Source};
use super::table::{OpenEnds, Refusal, Table};
use super::{Format, Options, Trace, agents, folder, import};
use crate::error::Error;
use sandtable_metrics::words;

/// Reads a file, a folder of them or standard input. The content tells the format, unless
/// `options` names one.
pub fn read(path: &Path, options: &Options) -> Result<Trace, Error> {
    read_into(path, options, None)
}

/// Whether the trace is one file, which can be copied and read again.
pub fn is_a_file(path: &Path) -> bool {
    path.is_file() && path != Path::new(STANDARD_INPUT)
}

/// Reads a trace, and keeps it in our own format for as long as the program runs.
pub fn convert(path: &Path, options: &Options) -> Result<(Trace, Source), Error> {
    let file = source::scratch()?;
    let trace = import(path, options, &mut BufWriter::new(&file), &std::env::temp_dir())?;
    Ok((trace, Source::spooled(path, file, Box::new(std::io::empty()))))
}

pub(super) fn read_into(
    path: &Path,
    options: &Options,
    writer: Option<TraceWriter<'_>>,
) -> Result<Trace, Error> {
    let is_a_folder = path.is_dir() && path != Path::new(STANDARD_INPUT);
    let source = (!is_a_folder).then(|| Source::open(path)).transpose()?;
    let pass = |open_ends| {
        let mut collector = Collector::new(options);
        collector.open_ends = open_ends;
        let format = match &source {
            Some(source) => Some(read_file(source, options, &mut collector)?),
            None => folder::read(path, options, &mut collector)?,
        };
        Ok::<_, Error>((collector, format))
    };
    let (mut collector, mut format) =
        pass(if options.open_ends { OpenEnds::Surveyed } else { OpenEnds::Refused })?;
    let is_open = options.open_ends && collector.findings.has_open_rows();
    if let Some((earliest, last)) = collector.window().filter(|_| is_open) {
        let from_zero = collector.findings.count_from_zero() && earliest >= 0;
        let (first, edge) = if from_zero { (0, "time 0") } else { (earliest, "its earliest time") };
        drop(collector);
        (collector, format) = pass(OpenEnds::Cut(first, last))?;
        collector.note(format!(
            "Rows with no start or no end are cut at the edges of the trace's window, which lasts {} \
             from {edge} to its latest. They lived longer than that shows.",
            words::seconds((last - first) as f64 / 1e9)
        ));
    }
    let name = source.as_ref().map_or(path, |source| &source.path);
    let (name, skipped) = (name.display(), collector.skipped_rows);
    collector.finish(format.map_or("mixed", Format::name), writer)?.ok_or_else(|| {
        Error::input(match skipped {
            0 if format.is_none_or(|it| agents::FORMATS.contains(&it)) => {
                format!("{name} has no sandbox")
            }
            0 => format!("{name} has a header but no rows"),
            _ => format!("{name} has no usable rows: {skipped} left out"),
        })
    })
}

fn read_file(
    source: &Source,
    options: &Options,
    collector: &mut Collector,
) -> Result<Format, Error> {
    if let Some(format) = agents::recognise(source, options)? {
        let mut agents = Agents::new(options, None);
        agents.read(source, format, collector)?;
        return agents.finish(collector).map(|()| format);
    }
    if let Some(format) = options.format.filter(|format| agents::FORMATS.contains(format)) {
        return Err(agents::mismatch(&source.path, format));
    }
    let table = Table::open(source, options, &LAYOUTS)
        .map_err(|(Refusal::Unrecognised(e) | Refusal::Invalid(e))| e)?;
    let format = table.layout().format;
    table.read(collector).map(|()| format)
}
