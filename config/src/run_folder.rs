//! The files of a run's folder that can be read back as a scenario or a trace.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

pub const SUMMARY: &str = "summary.json";
pub const SCENARIO: &str = "scenario.toml";
pub const SANDBOXES: &str = "sandboxes.csv";
pub const TRACE: &str = "trace.csv";

/// The first line of a resolved scenario.
pub const HEADING: &str =
    "# Written by Sandtable, with every layer applied. `sim run` on it repeats the run.";

/// Returns whether a folder holds the scenario that a run or a study left.
pub fn holds_a_run(folder: &Path) -> bool {
    [SUMMARY, SCENARIO].iter().all(|name| folder.join(name).is_file())
        || begins_with(&folder.join(SCENARIO), HEADING)
}

/// Returns the name that one of the tables has as Parquet.
pub fn as_parquet(name: &str) -> String {
    name.replace(".csv", ".parquet")
}

/// Finds one of a run's tables, in either form.
pub fn table_in(folder: &Path, name: &str) -> Option<PathBuf> {
    [name, &as_parquet(name)].map(|name| folder.join(name)).into_iter().find(|path| path.is_file())
}

/// Returns whether `path` is a file with `signature` near its start.
pub fn begins_with(path: &Path, signature: &str) -> bool {
    let mut start = Vec::new();
    let read = path.is_file()
        && File::open(path).and_then(|f| f.take(1024).read_to_end(&mut start)).is_ok();
    read && String::from_utf8_lossy(&start).contains(signature)
}
