//! `sim sweep`: every combination of some values, over several seeds.

mod grid;
mod ledger;
mod slurm;
mod table;
mod workers;

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hasher};
use std::io::Read;
use std::path::Path;

pub use grid::{Axis, Grid};
pub use slurm::Array;
pub use table::{MOST_COLUMNS, Table, first_figures};

use super::Runner;
use crate::error::{Error, ErrorKind};
use crate::trace::Source;
use crate::words;
use ledger::{Ledger, Run};
use workers::{Briefed, Traces};

/// A sweep whose every point has been checked.
pub struct Sweep<'a, 'w> {
    grid: &'a Grid,
    runner: Runner<'w>,
    ledger: Ledger,
    traces: Traces,
    /// What was noted in reading any point.
    pub notes: Vec<String>,
}

/// One of several equal shares of a sweep's runs, counting from 1.
#[derive(Clone, Copy, Debug)]
pub struct Shard {
    pub number: usize,
    pub of: usize,
}

impl<'a, 'w> Sweep<'a, 'w> {
    pub fn new(grid: &'a Grid, runner: Runner<'w>, out: &Path) -> Result<Self, Error> {
        let points = runner.each(grid.points(), "checking the points", |point, _| {
            let scenario = grid.scenario(point)?;
            drop(super::seeds(scenario.model.seed, grid.seeds)?);
            let (resolved, mut text) = (scenario.resolved(), DefaultHasher::new());
            text.write(resolved.text.as_bytes());
            Ok((text.finish(), resolved.traces, scenario.notes))
        })?;
        // Runs are shared only among processes that would make the very same ones. The program
        // counts too, since a policy of the user's own may have changed within it.
        let (mut identity, mut notes) = (DefaultHasher::new(), Vec::new());
        let mut files = Traces::new();
        identity.write_usize(grid.seeds);
        for (text, traces, noted) in points {
            identity.write_u64(text);
            for (source, copy) in traces {
                identity.write(source.path.file_name().unwrap_or_default().as_encoded_bytes());
                files.insert((source.path.clone(), copy), source);
            }
            for note in noted {
                if notes.len() < 20 && !notes.contains(&note) {
                    notes.push(note);
                }
            }
        }
        let caller = crate::caller::current().inspect(|it| identity.write(it.build.as_bytes()));
        let program = std::env::current_exe().ok().filter(|_| caller.is_none());
        for file in files.values().cloned().chain(program.map(|it| Source::file(&it))) {
            hash_file(&file, &mut identity)
                .map_err(|cause| Error::unreadable(&file.path, &cause))?;
        }
        Ok(Self { grid, runner, ledger: Ledger::new(out, identity.finish()), traces: files, notes })
    }

    /// Makes one shard's runs, for a later sweep to gather, and says how many were still missing.
    pub fn run_shard(&self, shard: Shard) -> Result<usize, Error> {
        let mut missing = self.missing(&self.kept());
        missing.retain(|number| number % shard.of == shard.number - 1);
        self.make(&missing).map(|made| made.len())
    }

    /// Makes every run that is still missing: here, or else as a job array.
    pub fn run(&self, array: Option<&Array<'_>>) -> Result<Table<'a>, Error> {
        let (mut runs, all) = (self.kept(), self.grid.runs());
        if !runs.is_empty() {
            let [kept, all] = [runs.len(), all].map(|count| words::count(count as u64));
            self.runner.watch.say(&format!("resuming: {kept} of {all} runs are already made"));
        } else if self.ledger.has_strangers() {
            self.runner.watch.say(
                "not resuming the unfinished sweep in this folder: it had other \
                 scenarios or seeds, or another build of the program",
            );
        }
        match array.filter(|_| runs.len() < all) {
            None => runs
                .extend(self.make(&self.missing(&runs))?.into_iter().map(|run| (run.number, run))),
            Some(array) => {
                array.run(&self.ledger, all, self.runner.watch).map_err(kept_so_far)?;
                runs = self.kept();
            }
        }
        if runs.len() < all {
            let missing = words::several((all - runs.len()) as u64, "run");
            let message = format!(
                "the job array left {missing} missing: its nodes must \
                 share this folder and this program"
            );
            return Err(Error::new(ErrorKind::Environment, message).help(slurm::logs(&self.ledger)));
        }
        Table::new(self.grid, runs.into_values().collect())
    }

    /// To be called once the results are written.
    pub fn finish(self) {
        self.ledger.discard();
    }

    fn kept(&self) -> BTreeMap<usize, Run> {
        self.ledger
            .read()
            .filter(|run| run.number < self.grid.runs())
            .map(|run| (run.number, run))
            .collect()
    }

    fn missing(&self, kept: &BTreeMap<usize, Run>) -> Vec<usize> {
        (0..self.grid.runs()).filter(|number| !kept.contains_key(number)).collect()
    }

    fn make(&self, numbers: &[usize]) -> Result<Vec<Run>, Error> {
        let doing = words::several(numbers.len() as u64, "run");
        let workers = crate::caller::current().and_then(|caller| caller.workers.clone());
        let threads = workers.as_ref().map_or(self.runner.threads, |workers| workers.count());
        let workers = workers.as_deref().map(|it| Briefed::new(it, &self.traces)).transpose()?;
        let made = Runner { threads, ..self.runner }.each(numbers.len(), &doing, |at, simulate| {
            let (point, seed) = (numbers[at] / self.grid.seeds, numbers[at] % self.grid.seeds);
            let scenario = self.grid.scenario(point)?;
            let scenario = scenario.reseeded(scenario.model.seed + seed as u64);
            let run = match &workers {
                Some(workers) => workers.make(numbers[at], &scenario),
                None => simulate(&scenario).map(|it| Run::of(numbers[at], &scenario, it.summary)),
            };
            let run = run.map_err(|error| match self.grid.axes.len() {
                0 => error,
                _ => error.during(&format!("with {}", self.grid.name(point))),
            })?;
            self.ledger.add(&run).map(|()| run)
        });
        made.map_err(kept_so_far)
    }
}

fn kept_so_far(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Interrupted => {
            Error::new(ErrorKind::Interrupted, "interrupted; the runs that had finished are kept")
                .help("the same command again resumes the sweep")
        }
        _ => error,
    }
}

fn hash_file(source: &Source, hasher: &mut impl Hasher) -> std::io::Result<()> {
    let (mut file, mut block) = (source.bytes()?, vec![0; 1 << 16]);
    while let length @ 1.. = file.read(&mut block)? {
        hasher.write(&block[..length]);
    }
    Ok(())
}
