//! The readers, tested from a file's bytes to the trace.

mod containers;
mod exports;
mod formats;
mod forms;
mod json;
mod properties;
mod refusals;
mod selection;
mod times;

use std::collections::BTreeMap;
use std::path::Path;

use sandtable_model::recording::{Recorded, Recording, Step};
use sandtable_model::units::Span;

use super::{Description, Options};

/// A trace that is all in memory, so that it can be compared.
#[derive(Debug)]
struct Loaded {
    description: Description,
    recording: Listed,
    parts: BTreeMap<String, (Span, Listed)>,
}

/// Each sandbox of a recording with its name, its steps and their texts. No position in the store is
/// left in it.
#[derive(Debug, Default, PartialEq)]
struct Listed {
    sandboxes: Vec<Recorded>,
    names: Vec<String>,
    steps: Vec<Vec<Step>>,
    texts: Vec<Option<String>>,
    has_operations: bool,
}

impl std::ops::Deref for Loaded {
    type Target = Description;

    fn deref(&self) -> &Description {
        &self.description
    }
}

impl Listed {
    fn of(recording: &Recording) -> Self {
        let mut listed = Self { has_operations: recording.has_operations, ..Self::default() };
        for (index, sandbox) in (0..).zip(recording.sandboxes()) {
            listed.names.push(recording.store.name(index));
            listed
                .steps
                .push(recording.steps_of(&sandbox).map(|it| Step { command: 0, ..it }).collect());
            listed.texts.extend(recording.steps_of(&sandbox).map(|it| recording.command(&it)));
            listed.sandboxes.push(Recorded { steps: 0..0, ..sandbox });
        }
        listed
    }
}

fn read(path: &Path, options: &Options) -> Result<Loaded, crate::error::Error> {
    let super::Trace { description, sandboxes } = super::read(path, options)?;
    let parts =
        sandboxes.parts.into_iter().map(|(name, (start, it))| (name, (start, Listed::of(&it))));
    Ok(Loaded { description, recording: Listed::of(&sandboxes.whole), parts: parts.collect() })
}

fn read_with(bytes: impl AsRef<[u8]>, options: &Options) -> Result<Loaded, String> {
    // A folder for each of thousands of files would make the tests wait for the disk.
    thread_local!(static FOLDER: tempfile::TempDir = tempfile::tempdir().unwrap());
    let path = FOLDER.with(|folder| folder.path().join("t.csv"));
    std::fs::write(&path, bytes).unwrap();
    let trace = read(&path, options).map_err(|error| error.to_string());
    std::fs::remove_file(path).unwrap();
    trace
}

#[track_caller]
fn trace(bytes: impl AsRef<[u8]>) -> Loaded {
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
fn lives(trace: &Loaded) -> Vec<(Span, Span)> {
    trace.recording.sandboxes.iter().map(|s| (s.arrival, s.lifetime.unwrap())).collect()
}

fn names(trace: &Loaded) -> Vec<&str> {
    trace.recording.names.iter().map(String::as_str).collect()
}
