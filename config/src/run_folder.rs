//! The files of a run's folder that can be read back as a scenario or a trace.

use std::fs::File;
use std::io::Read;
use std::path::Path;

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

/// Returns whether `path` is a file with `signature` near its start.
pub fn begins_with(path: &Path, signature: &str) -> bool {
    let mut start = Vec::new();
    let read = path.is_file()
        && File::open(path).and_then(|f| f.take(1024).read_to_end(&mut start)).is_ok();
    read && String::from_utf8_lossy(&start).contains(signature)
}
