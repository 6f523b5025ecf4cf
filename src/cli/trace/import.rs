//! `sim trace import`.

use std::io::BufWriter;
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;

use super::Input;
use crate::cli::{print, print_with, tell, text};
use crate::error::Error;
use crate::scenario::TRACE_COPY;
use crate::trace::{self, Options, STANDARD_INPUT, Trace};
use crate::{folder, words};

#[derive(clap::Args)]
pub struct Arguments {
    /// The CSV file to write, gzipped if its name ends in .gz; or - for standard output
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    input: Input,
}

pub fn import(Arguments { out, input }: &Arguments) -> Result<(), Error> {
    if out == Path::new(STANDARD_INPUT) {
        return to_standard_output(input);
    }
    let trace = convert(input, out)?;
    let stats = trace.stats();
    print(&match input.json {
        true => format!("{:#}\n", serde_json::json!(stats)),
        false => text(&[format!(
            "Wrote {} with {}, from the format `{}`.",
            out.display(),
            words::several(stats.sandboxes, "sandbox"),
            stats.trace_format
        )]),
    })
}

/// Refuses to write the trace `file` over `out`, unless that is an earlier import.
pub(super) fn refuse_to_replace(file: &Path, out: &Path) -> Result<(), Error> {
    let [source, target] = [file, out].map(|path| path.canonicalize().ok());
    let name = out.file_name().unwrap_or_default().to_string_lossy();
    let is_a_record =
        [folder::TRACE, folder::SANDBOXES].contains(&&*name) || name.starts_with(TRACE_COPY);
    if target.is_some() && source == target {
        return Err(folder::would_replace(out, "which is the trace itself"));
    } else if is_a_record && target.as_deref().and_then(Path::parent).is_some_and(folder::is_a_run)
    {
        return Err(folder::would_replace(out, "which belongs to a run"));
    } else if !trace::is_imported(out) {
        folder::refuse_to_replace_other(
            out,
            trace::OPERATIONS_HEADER,
            "which Sandtable did not write",
        )?;
    }
    Ok(())
}

/// Writes the trace to `out` in our format, whole or not at all.
fn convert(Input { file, reading, .. }: &Input, out: &Path) -> Result<Trace, Error> {
    refuse_to_replace(file, out)?;
    // An earlier import within the folder would be read as a part of it.
    let options = Options { except: out.canonicalize().ok(), ..reading.options()? };
    let trace = folder::stream_whole(out, |staged| {
        if out.extension().is_none_or(|extension| extension != "gz") {
            return trace::import(file, &options, &mut BufWriter::new(staged), out);
        }
        let mut packer = GzEncoder::new(staged, Compression::default());
        let trace = trace::import(file, &options, &mut BufWriter::new(&mut packer), out)?;
        packer.finish().map(|_| trace).map_err(|cause| Error::unwritable(out, &cause))
    })?;
    tell("note", &trace.remarks(file));
    Ok(trace)
}

/// Nothing is printed of a trace that turns out to be faulty.
fn to_standard_output(Input { file, json, reading }: &Input) -> Result<(), Error> {
    if *json {
        return Err(Error::input("--json and `--out -` both want standard output"));
    }
    let (trace, converted) = trace::convert(file, &reading.options()?)?;
    tell("note", &trace.remarks(file));
    print_with(|out| std::io::copy(&mut converted.bytes()?, out).map(drop))
}
