//! The readers, tested from a file's bytes to the [`Trace`].

mod exports;
mod formats;
mod forms;
mod json;
mod properties;
mod refusals;
mod times;

use sandtable_model::units::Span;

use super::{Options, Trace, read};

fn read_with(bytes: impl AsRef<[u8]>, options: &Options) -> Result<Trace, String> {
    // A folder for each of thousands of files would make the tests wait for the disk.
    thread_local!(static FOLDER: tempfile::TempDir = tempfile::tempdir().unwrap());
    let path = FOLDER.with(|folder| folder.path().join("t.csv"));
    std::fs::write(&path, bytes).unwrap();
    let trace = read(&path, options).map_err(|error| error.to_string());
    std::fs::remove_file(path).unwrap();
    trace
}

#[track_caller]
fn trace(bytes: impl AsRef<[u8]>) -> Trace {
    match read_with(&bytes, &Options::default()) {
        Ok(trace) => trace,
        Err(error) => panic!("{}\n{error}", String::from_utf8_lossy(bytes.as_ref())),
    }
}

/// A file or a folder of the cases.
fn case(name: &str) -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/cases/traces").join(name)
}

fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut packer, bytes).unwrap();
    packer.finish().unwrap()
}

fn mapping(pairs: &[(&str, &str)]) -> Options {
    let columns = pairs.iter().map(|&(ours, theirs)| (ours.into(), theirs.into())).collect();
    Options { columns, ..Options::default() }
}

fn skipping() -> Options {
    Options { skip_bad_rows: true, ..Options::default() }
}

fn ms(milliseconds: u64) -> Span {
    Span(milliseconds * 1_000_000)
}

/// Each sandbox's arrival and lifetime.
fn lives(trace: &Trace) -> Vec<(Span, Span)> {
    trace.recording.sandboxes.iter().map(|s| (s.arrival, s.lifetime.unwrap())).collect()
}

fn names(trace: &Trace) -> Vec<&str> {
    trace.recording.sandboxes.iter().map(|s| trace.recording.name(s).unwrap()).collect()
}
