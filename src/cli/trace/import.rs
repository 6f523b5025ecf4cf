//! `sim trace import`.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;

use super::Input;
use crate::cli::arguments::Tables;
use crate::cli::{print, print_with, text};
use crate::error::Error;
use crate::scenario::TRACE_COPY;
use crate::trace::{self, Description, Options, STANDARD_INPUT};
use crate::{folder, words};

#[derive(clap::Args)]
pub struct Arguments {
    /// The file to write: CSV, gzipped CSV or Parquet, as its name ends; or - for standard output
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
    let stats = trace.stats;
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
    let is_a_record = [folder::TRACE, folder::SANDBOXES]
        .iter()
        .any(|it| name == *it || name == folder::as_parquet(it))
        || name.starts_with(TRACE_COPY);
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
fn convert(Input { file, reading, .. }: &Input, out: &Path) -> Result<Description, Error> {
    refuse_to_replace(file, out)?;
    reading.options()?.join.iter().try_for_each(|calls| refuse_to_replace(&calls.file, out))?;
    // An earlier import within the folder would be read as a part of it.
    let options = Options { except: out.canonicalize().ok(), ..reading.options()? };
    let unwritable = |cause| Error::unwritable(out, &cause);
    let extension = out.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let trace = folder::stream_whole(out, |mut staged| match &*extension {
        "gz" => {
            let mut packer = GzEncoder::new(staged, Compression::default());
            let trace = trace::import(file, &options, &mut BufWriter::new(&mut packer), out)?;
            packer.finish().map(|_| trace).map_err(unwritable)
        }
        "zst" | "xz" | "arrow" | "feather" => {
            Err(Error::input(format!("an import cannot be written as `.{extension}`"))
                .help("end its name in .csv, .csv.gz or .parquet"))
        }
        end if end == "parquet" || end != "csv" && reading.tables() == Tables::Parquet => {
            let (trace, mut csv) = as_csv(file, &options)?;
            trace::write_parquet(&mut csv, &mut staged).map(|()| trace).map_err(unwritable)
        }
        _ => trace::import(file, &options, &mut BufWriter::new(staged), out),
    })?;
    super::tell_of(&trace, file);
    Ok(trace)
}

/// Nothing is printed of a trace that turns out to be faulty.
fn to_standard_output(Input { file, json, reading }: &Input) -> Result<(), Error> {
    if *json {
        return Err(Error::input("--json and `--out -` both want standard output"));
    } else if reading.tables() == Tables::Parquet {
        return Err(Error::input("standard output gets CSV").help("give --out a file for Parquet"));
    }
    let (trace, mut csv) = as_csv(file, &reading.options()?)?;
    super::tell_of(&trace, file);
    print_with(|out: &mut dyn Write| io::copy(&mut csv, out).map(drop))
}

/// Imports a trace into a temporary file, which is then ready to be read.
fn as_csv(path: &Path, options: &Options) -> Result<(Description, File), Error> {
    let (mut csv, folder) = (trace::temporary_file()?, std::env::temp_dir());
    let trace = trace::import(path, options, &mut BufWriter::new(&csv), &folder)?;
    csv.rewind().map(|()| (trace, csv)).map_err(|cause| Error::unwritable(&folder, &cause))
}
