//! A result folder. Its files appear whole or not at all, and a file that Sandtable did not write
//! is never replaced or removed.

mod naming;
mod records;

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

pub use naming::default_path;
pub use records::{Records, Wanted};

use crate::error::Error;
use crate::results::Timeline;
use crate::scenario::{HEADING, Resolved, TRACE_COPY};
use crate::trace::{LIST_HEADER, OPERATIONS_HEADER};

pub const SUMMARY: &str = "summary.json";
pub const TIMELINE: &str = "timeline.csv";
pub const REPORT: &str = "report.html";
pub const SCENARIO: &str = "scenario.toml";
pub const SANDBOXES: &str = "sandboxes.csv";
pub const TRACE: &str = "trace.csv";

/// Each file that a run may write, with text that ours has near its start.
const SIGNATURES: [(&str, &str); 6] = [
    (SUMMARY, "\n  \"digest\": \""),
    (TIMELINE, Timeline::HEADER),
    (REPORT, "<meta name=\"generator\" content=\"Sandtable"),
    (SCENARIO, HEADING),
    (SANDBOXES, LIST_HEADER),
    (TRACE, OPERATIONS_HEADER),
];
const STAGING: &str = ".sandtable-partial";

/// A folder that is being written. Dropped before [`Folder::commit`], it leaves no trace.
pub struct Folder {
    path: PathBuf,
    /// The names of the files that it will have, and of an earlier run's.
    new: Vec<String>,
    old: Vec<String>,
    /// The folders that had to be made, innermost first.
    made: Vec<PathBuf>,
    /// Keeps a second run out, where the platform can lock a folder.
    _lock: Option<File>,
}

impl Folder {
    /// Prepares to write the files `names` and the scenario. `inputs` are the files being read.
    pub fn open(
        path: &Path,
        names: &[&str],
        scenario: &Resolved,
        inputs: &[PathBuf],
    ) -> Result<Self, Error> {
        if path.is_file() {
            return Err(
                Error::input(format!("{} is a file", path.display())).help("give --out a folder")
            );
        }
        let missing =
            path.ancestors().take_while(|path| !path.as_os_str().is_empty() && !path.exists());
        let made = missing.map(Path::to_owned).collect();
        let unwritable = |cause| Error::unwritable(path, &cause);
        fs::create_dir_all(path).map_err(unwritable)?;
        let lock = File::open(path).ok().filter(|folder| folder.lock().is_ok());
        let copies = scenario.traces.iter().map(|(_, name)| name.as_str());
        let new =
            names.iter().copied().chain([SCENARIO]).chain(copies).map(str::to_owned).collect();
        let folder = Self { path: path.into(), new, old: earlier_files(path), made, _lock: lock };
        folder.refuse_to_lose(scenario, inputs)?;
        // Under the lock, whatever is there was left by a run that was killed.
        let _ = fs::remove_dir_all(path.join(STAGING));
        fs::create_dir_all(path.join(STAGING)).map_err(unwritable)?;
        folder.write(SCENARIO, &scenario.text)?;
        for (source, name) in &scenario.traces {
            fs::copy(source, folder.staged(name)).map_err(|cause| folder.failed(name, &cause))?;
        }
        Ok(folder)
    }

    pub fn create(&self, name: &str) -> Result<File, Error> {
        File::create(self.staged(name)).map_err(|cause| self.failed(name, &cause))
    }

    pub fn write(&self, name: &str, text: &str) -> Result<(), Error> {
        self.create(name)?.write_all(text.as_bytes()).map_err(|cause| self.failed(name, &cause))
    }

    pub fn failed(&self, name: &str, cause: &std::io::Error) -> Error {
        Error::unwritable(&self.path.join(name), cause)
    }

    /// Puts the files in place of the earlier run's. The summary goes first and comes last, so a
    /// folder that has one is all of one run.
    pub fn commit(mut self) -> Result<(), Error> {
        self.new.sort_by_key(|name| name == SUMMARY);
        for name in &self.old {
            if name == SUMMARY || !self.new.contains(name) {
                fs::remove_file(self.path.join(name)).map_err(|cause| self.failed(name, &cause))?;
            }
        }
        for name in &self.new {
            fs::rename(self.staged(name), self.path.join(name))
                .map_err(|cause| self.failed(name, &cause))?;
        }
        Ok(())
    }

    fn staged(&self, name: &str) -> PathBuf {
        self.path.join(STAGING).join(name)
    }

    fn refuse_to_lose(&self, scenario: &Resolved, inputs: &[PathBuf]) -> Result<(), Error> {
        let refuse = |path: &Path, why: &str| {
            let error =
                Error::input(format!("the results would replace {}, {why}", path.display()));
            Err(error.help("choose another folder with --out"))
        };
        for name in self.new.iter().filter(|name| !self.old.contains(name)) {
            if self.path.join(name).symlink_metadata().is_ok() {
                return refuse(&self.path.join(name), "which Sandtable did not write");
            }
        }
        let read = inputs.iter().chain(scenario.traces.iter().map(|(source, _)| source));
        let read: Vec<_> = read.filter_map(|path| path.canonicalize().ok()).collect();
        for name in &self.old {
            let path = self.path.join(name);
            let unchanged = match name.as_str() {
                SCENARIO => fs::read(&path).is_ok_and(|old| old == scenario.text.as_bytes()),
                name => name.starts_with(TRACE_COPY),
            };
            if !unchanged && path.canonicalize().is_ok_and(|path| read.contains(&path)) {
                return refuse(&path, "which this run reads");
            }
        }
        Ok(())
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(self.path.join(STAGING));
        // This fails, as it should, on a folder that holds anything.
        self.made.iter().for_each(|path| _ = fs::remove_dir(path));
    }
}

/// The files that an earlier run left in `folder`, the summary first.
fn earlier_files(folder: &Path) -> Vec<String> {
    let is_ours = |(name, signature): &(&str, &str)| {
        let (path, mut start) = (folder.join(name), Vec::new());
        let read = path.is_file()
            && File::open(path).and_then(|f| f.take(1024).read_to_end(&mut start)).is_ok();
        read && String::from_utf8_lossy(&start).contains(signature)
    };
    let mut names: Vec<String> =
        SIGNATURES.into_iter().filter(is_ours).map(|(name, _)| name.into()).collect();
    if !names.iter().any(|name| name == SCENARIO) {
        // No run was written here, so a trace in our format is one that the user brought.
        names.retain(|name| name != TRACE && name != SANDBOXES);
        return names;
    }
    let scenario = fs::read_to_string(folder.join(SCENARIO)).unwrap_or_default();
    let present = fs::read_dir(folder).into_iter().flatten().flatten();
    let present = present.filter_map(|entry| entry.file_name().into_string().ok());
    names.extend(
        present.filter(|name| {
            name.starts_with(TRACE_COPY) && scenario.contains(&format!("\"{name}\""))
        }),
    );
    names
}
