//! A result folder. Its files appear whole or not at all, and a file that Sandtable did not write,
//! or that has changed since, is never lost.

mod checksums;
mod names;
mod naming;
mod ownership;
mod perfetto;
mod reading;
mod records;
mod single;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

pub use names::Names;
pub use naming::default_path;
pub use ownership::{is_a_run, refuse_to_lose_a_real_run, would_replace};
pub use reading::{check_format, read_summary};
pub use records::{Costs, Records, Wanted};
pub use sandtable_config::run_folder::{
    SANDBOXES, SCENARIO, SUMMARY, TRACE, as_parquet, begins_with, table_in,
};
pub use single::{refuse_to_replace_other, stream_whole, write_whole};

use crate::error::Error;
use crate::scenario::Resolved;
use checksums::{Checksums, Condition};

pub const TIMELINE: &str = "timeline.csv";
pub const REPORT: &str = "report.html";
pub const JOURNAL: &str = "journal.jsonl";
pub const PERFETTO: &str = "perfetto.json";
pub const PLAN: &str = "plan.json";
pub const SWEEP: &str = "sweep.json";
pub const SWEEP_TIDY: &str = "sweep.csv";
pub const SWEEP_RUNS: &str = "runs.csv";
pub const VALIDATION: &str = "validation.json";
pub const BLIND: &str = "blind.json";
pub const COMPARISON: &str = "comparison.json";

/// `sweep.csv` and `runs.csv` begin with these columns.
pub const TIDY_HEADER: &str = "point,figure,mean,low,high,seeds,";
pub const RUNS_HEADER: &str = "point,seed,digest,";

const STAGING: &str = ".sandtable-partial";

/// A folder that is being written. Dropping it deletes whatever was not committed.
pub struct Folder {
    path: PathBuf,
    /// The files of an earlier run, which the first commit replaces or removes.
    old: Vec<String>,
    /// The folders that had to be made, innermost first.
    made: Vec<PathBuf>,
    /// The files that grow after they have been put in place, and are whole once the summary is written.
    growing: &'static [&'static str],
    /// Whether each table that is written as CSV is put in place as Parquet.
    pub is_parquet: bool,
    /// Keeps a second run out, where the platform can lock a folder.
    _lock: Option<File>,
}

impl Folder {
    /// Prepares to write the scenario and the files `names` in place of an earlier run's. `inputs`
    /// are the files being read, and `force` allows a real run to be replaced.
    pub fn open(
        path: &Path,
        names: &[&str],
        scenario: &Resolved,
        inputs: &[PathBuf],
        force: bool,
    ) -> Result<Self, Error> {
        let folder = Self::lock(path)?;
        refuse_to_lose_a_real_run(path, force)?;
        folder.begin(names, scenario, inputs)
    }

    /// Prepares for a served run, and returns its trace, which is in place from the start. No seed
    /// can repeat an earlier served run, so that is backed up.
    pub fn for_serving(
        path: &Path,
        names: &[&str],
        scenario: &Resolved,
        inputs: &[PathBuf],
    ) -> Result<(Self, File), Error> {
        Self::lock_for_serving(path)?
            .begin(&[names, &[TRACE]].concat(), scenario, inputs)?
            .start_trace()
    }

    /// Prepares like [`Self::for_serving`] for a trace that has no scenario and no results.
    pub fn for_recording(path: &Path) -> Result<(Self, File), Error> {
        let mut folder = Self::lock_for_serving(path)?;
        folder.old = ownership::earlier_files(path);
        folder.refuse_to_replace([TRACE].into_iter(), &folder.old)?;
        folder.refuse_to_lose_edits([TRACE].into_iter())?;
        folder.start_trace()
    }

    fn lock_for_serving(path: &Path) -> Result<Self, Error> {
        if File::open(path)
            .is_ok_and(|it| matches!(it.try_lock(), Err(fs::TryLockError::WouldBlock)))
        {
            let error = Error::input(format!("another run is writing to {}", path.display()));
            return Err(error.help("choose another folder with --out"));
        }
        let folder = Self::lock(path)?;
        ownership::back_up_a_served_run(path)?;
        refuse_to_lose_a_real_run(path, false).map(|()| folder)
    }

    fn start_trace(mut self) -> Result<(Self, File), Error> {
        self.growing = &[TRACE, JOURNAL];
        let trace = self.create(TRACE)?;
        self.commit().map(|()| (self, trace))
    }

    fn begin(self, names: &[&str], scenario: &Resolved, inputs: &[PathBuf]) -> Result<Self, Error> {
        let mut folder = self;
        folder.old = ownership::earlier_files(&folder.path);
        let copies = scenario.traces.iter().map(|(_, name)| name.as_str());
        let names = names.iter().copied().chain([SCENARIO]).chain(copies);
        folder.refuse_to_replace(names.clone(), &folder.old)?;
        folder.refuse_to_lose_inputs(scenario, inputs)?;
        folder.write(SCENARIO, &scenario.text)?;
        for (source, name) in &scenario.traces {
            folder.stream(name, |copy| std::io::copy(&mut source.bytes()?, copy).map(drop))?;
        }
        folder.refuse_to_lose_edits(names)?;
        Ok(folder)
    }

    /// Prepares to add the files `names`, or to write them again, and leaves all others. One of
    /// them that has changed is backed up.
    pub fn reopen(path: &Path, names: &[&str]) -> Result<Self, Error> {
        let folder = Self::lock(path)?;
        folder.refuse_to_replace(names.iter().copied(), &ownership::earlier_files(path))?;
        Ok(folder)
    }

    /// Prepares to write the file `main` and its report, unless that would replace a run's.
    pub fn for_report(path: &Path, main: &str) -> Result<Self, Error> {
        if ownership::MAIN_FILES.iter().any(|name| path.join(name).exists()) {
            return Err(would_replace(&path.join(REPORT), "which belongs to a run"));
        }
        let folder = Self::reopen(path, &[main, REPORT])?;
        folder.refuse_to_lose_edits([main, REPORT].into_iter())?;
        Ok(folder)
    }

    /// Removes the unchanged files of the run in a folder, and the folder if that empties it.
    pub fn clear(path: &Path) -> Result<(), Error> {
        let mut folder = Self::lock(path)?;
        (folder.old, folder.made) = (ownership::earlier_files(path), vec![path.into()]);
        folder.commit()
    }

    /// Returns a note if results whose main file is `ours` would replace results of another kind.
    pub fn displaces(&self, ours: &str) -> Vec<String> {
        let kinds = [(SUMMARY, "run"), (PLAN, "plan"), (SWEEP, "sweep")].into_iter();
        let others =
            kinds.filter(|(name, _)| *name != ours && self.old.iter().any(|old| old == name));
        others
            .map(|(_, kind)| format!("this will replace the {kind} in {}", self.path.display()))
            .collect()
    }

    pub fn create(&self, name: &str) -> Result<File, Error> {
        File::create(self.staged(name)).map_err(|cause| self.failed(name, &cause))
    }

    pub fn write(&self, name: &str, text: &str) -> Result<(), Error> {
        self.create(name)?.write_all(text.as_bytes()).map_err(|cause| self.failed(name, &cause))
    }

    /// Writes a file that is too large to build in memory.
    pub fn stream(
        &self,
        name: &str,
        write: impl FnOnce(&mut dyn Write) -> std::io::Result<()>,
    ) -> Result<(), Error> {
        let mut file = std::io::BufWriter::new(self.create(name)?);
        write(&mut file).and_then(|()| file.flush()).map_err(|cause| self.failed(name, &cause))
    }

    pub fn failed(&self, name: &str, cause: &std::io::Error) -> Error {
        Error::unwritable(&self.path.join(name), cause)
    }

    /// Puts the files written so far in place of the earlier run's. The summary is removed first
    /// and added last, so a folder that has one holds the files of one run, apart from any that
    /// were edited.
    pub fn commit(&mut self) -> Result<(), Error> {
        self.convert_tables()?;
        let staged = fs::read_dir(self.staged("")).map_err(|cause| self.failed(STAGING, &cause))?;
        let mut new: Vec<String> =
            staged.flatten().filter_map(|entry| entry.file_name().into_string().ok()).collect();
        new.sort_by_key(|name| name == SUMMARY);
        let (earlier, old) = (ownership::earlier_files(&self.path), std::mem::take(&mut self.old));
        let (list, mut doubtful, mut spent) = (Checksums::read(&self.path), Vec::new(), Vec::new());
        let listed = |name: &String| (name.clone(), list.results.get(name).cloned().flatten());
        let mut results: BTreeMap<_, _> = earlier.iter().map(listed).collect();
        let mut affected = old.clone();
        affected.extend(new.iter().filter(|name| !old.contains(name)).cloned());
        affected.retain(|name| self.path.join(name).symlink_metadata().is_ok());
        for name in affected {
            match (list.condition(&self.path.join(&name)), new.contains(&name)) {
                (Condition::Unchanged, _) => spent.push(name),
                (Condition::Unknown, true) if self.is_restaged(&name) => spent.push(name),
                // The edited file keeps its old checksum, so that later runs leave it too.
                (Condition::Changed, true) if self.is_restaged(&name) => {
                    new.retain(|it| *it != name)
                }
                (Condition::Changed, false) => {
                    let path = self.path.join(name);
                    let note = format!("left {}, {}", path.display(), ownership::CHANGED);
                    crate::notice::tell("note", &[note]);
                }
                _ => doubtful.push(name),
            }
        }
        // From here on, a kill at any point leaves no file listed with another file's checksum.
        results.retain(|name, _| !doubtful.contains(name));
        results.extend(new.iter().map(|name| (name.clone(), None)));
        ownership::back_up(&self.path, &doubtful)?;
        self.record(&results)?;
        for name in spent.iter().filter(|name| *name == SUMMARY || !new.contains(name)) {
            fs::remove_file(self.path.join(name)).map_err(|cause| self.failed(name, &cause))?;
            results.remove(name);
        }
        for name in &new {
            let failed = |cause| self.failed(name, &cause);
            let sum = checksums::of_file(&self.staged(name)).map_err(failed)?;
            fs::rename(self.staged(name), self.path.join(name)).map_err(failed)?;
            results.insert(name.clone(), (!self.growing.contains(&name.as_str())).then_some(sum));
        }
        for &name in self.growing.iter().filter(|_| new.iter().any(|name| name == SUMMARY)) {
            if let Some(sum @ None) = results.get_mut(name) {
                *sum = checksums::of_file(&self.path.join(name)).ok();
            }
        }
        self.record(&results)
    }

    fn convert_tables(&self) -> Result<(), Error> {
        let tables = [TIMELINE, SANDBOXES, TRACE].into_iter();
        for name in tables.filter(|name| self.is_parquet && self.staged(name).exists()) {
            let (csv, mut parquet) = (self.staged(name), self.create(&as_parquet(name))?);
            let written = File::open(&csv)
                .and_then(|mut it| crate::trace::write_parquet(&mut it, &mut parquet));
            written
                .and_then(|()| fs::remove_file(csv))
                .map_err(|it| self.failed(&as_parquet(name), &it))?;
        }
        Ok(())
    }

    fn record(&self, results: &BTreeMap<String, Option<String>>) -> Result<(), Error> {
        Checksums::update(&self.path, |list| {
            list.single.retain(|name, _| !results.contains_key(name));
            list.results = results.clone();
        })
    }

    /// Returns whether the staged file with this name is the same as the file that it would replace.
    fn is_restaged(&self, name: &str) -> bool {
        ownership::has_same_bytes(&self.staged(name), &self.path.join(name))
    }

    fn lock(path: &Path) -> Result<Self, Error> {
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
        let folder = Self {
            path: path.into(),
            old: Vec::new(),
            made,
            growing: &[JOURNAL],
            is_parquet: false,
            _lock: lock,
        };
        // Under the lock, whatever is there was left by a run that was killed.
        let _ = fs::remove_dir_all(path.join(STAGING));
        fs::create_dir_all(path.join(STAGING)).map_err(unwritable)?;
        Ok(folder)
    }

    fn staged(&self, name: &str) -> PathBuf {
        self.path.join(STAGING).join(name)
    }

    fn refuse_to_replace<'a>(
        &self,
        mut names: impl Iterator<Item = &'a str>,
        ours: &[String],
    ) -> Result<(), Error> {
        match names.find(|name| {
            !ours.iter().any(|our| our == name) && self.path.join(name).symlink_metadata().is_ok()
        }) {
            Some(name) => {
                Err(would_replace(&self.path.join(name), "which Sandtable did not write"))
            }
            None => Ok(()),
        }
    }

    fn refuse_to_lose_edits<'a>(&self, names: impl Iterator<Item = &'a str>) -> Result<(), Error> {
        let list = Checksums::read(&self.path);
        let mut paths = names.filter(|name| !self.is_restaged(name)).map(|it| self.path.join(it));
        match paths.find(|path| path.exists() && list.condition(path) == Condition::Changed) {
            Some(path) => Err(would_replace(&path, ownership::CHANGED)),
            None => Ok(()),
        }
    }

    fn refuse_to_lose_inputs(&self, scenario: &Resolved, inputs: &[PathBuf]) -> Result<(), Error> {
        let is_same = |one: &Path, other: &Path| {
            one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
        };
        for name in &self.old {
            let path = self.path.join(name);
            let is_read = inputs
                .iter()
                .chain(scenario.traces.iter().map(|(source, _)| &source.path))
                .any(|read| is_same(read, &path));
            let is_kept = match name.as_str() {
                SCENARIO => fs::read(&path).is_ok_and(|old| old == scenario.text.as_bytes()),
                _ => scenario
                    .traces
                    .iter()
                    .any(|(source, copy)| copy == name && is_same(&source.path, &path)),
            };
            if is_read && !is_kept {
                return Err(would_replace(&path, "which this run reads"));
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
