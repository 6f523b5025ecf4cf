//! Runs a scenario in either world, and writes its result folder.

use std::path::Path;

use sandtable_sim::invariants::Checker;

use super::arguments::Tables;
use super::progress::Meter;
use super::tell;
use crate::error::{Error, ErrorKind};
use crate::folder::{self, Folder, Records, Wanted};
use crate::report;
use crate::results::Results;
use crate::scenario::Scenario;
use crate::simulate::Simulate;
use crate::study::{Diagnosis, Runner};
use crate::twin::costs;
use crate::twin::hosting::Hosting;
use crate::twin::inventory::Inventory;
use crate::twin::reading;

/// A run to be made, and where it goes.
#[derive(Clone, Copy)]
pub struct RunRequest<'a> {
    pub name: &'a str,
    pub scenario: &'a Scenario,
    pub out: &'a Path,
    pub verify: bool,
    /// Whether the results of a real run may be replaced.
    pub force: bool,
    pub wanted: Wanted,
    pub tables: Tables,
}

pub const RESULTS: [&str; 3] = [folder::SUMMARY, folder::TIMELINE, folder::REPORT];

impl RunRequest<'_> {
    pub fn simulate(&self) -> Result<Results, Error> {
        let Self { scenario, wanted, .. } = *self;
        let meter = Meter::start(scenario);
        let folder = self.open(wanted.names())?;
        let records = Records::open(&scenario.model, wanted, folder::Costs::new(), &folder)?;
        let checker = self.verify.then(|| Checker::new(&scenario.model));
        // The plain run gets a loop of its own, in which the other observers cost nothing.
        let (mut results, watchers) = if records.is_none() && checker.is_none() {
            (scenario.simulate_plainly(&mut |progress| meter.show(progress))?, (None, None))
        } else {
            scenario.simulate_watched((records, checker), |progress, (records, _)| {
                records.iter().try_for_each(|records| records.check(&folder))?;
                meter.show(progress)
            })?
        };
        meter.check()?;
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let diagnosis = Diagnosis::of(Runner { threads, watch: &meter }, scenario, &results);
        drop(meter);
        diagnosis.iter().flatten().for_each(|diagnosis| diagnosis.add_to(&mut results.summary));
        // The run itself is whole, so it is kept even if the reruns were interrupted.
        let results = self.write(folder, results, watchers)?;
        match diagnosis {
            Ok(_) => Ok(results),
            Err(error) if error.kind() == ErrorKind::Interrupted => Err(Error::new(
                ErrorKind::Interrupted,
                format!(
                    "interrupted; the results are in {}, without the cause of the missed goal",
                    self.out.display()
                ),
            )),
            Err(error) => Err(error),
        }
    }

    /// Ctrl-C is no error here: the results say that the run was cut short.
    pub fn run_for_real(&self, site: &Inventory) -> Result<Results, Error> {
        let hosting = Hosting::new(&self.scenario.model, site)?;
        tell("note", &hosting.notes());
        let meter = Meter::start(self.scenario);
        let mut folder = self.open(self.wanted_of_a_real_run().names().chain([folder::JOURNAL]))?;
        tell("note", &hosting.waits());
        // Earlier results go only once nothing is left that could stop this run from starting.
        let started = hosting.start(|progress| meter.show(progress).is_ok())?;
        tell("note", &started.notes());
        meter.check()?;
        let journal = folder.create(folder::JOURNAL)?;
        folder.commit()?;
        let ran = started.run(journal);
        drop(meter);
        let recover = format!(
            "what was measured is in the journal: `sim journal recover {}` reads it",
            self.out.display()
        );
        let ran = ran.map_err(|error| match error.kind() {
            ErrorKind::Input => {
                let help = format!("{}; {recover}", error.words().1);
                error.help(help)
            }
            _ => error,
        });
        ran.and_then(|()| self.write_from_journal(folder)).map_err(|error| match error.kind() {
            ErrorKind::Environment => error.help(recover),
            _ => error,
        })
    }

    /// Writes the results of the real run whose journal lies in the folder.
    pub fn recover(&self) -> Result<Results, Error> {
        let names: Vec<_> =
            RESULTS.into_iter().chain(self.wanted_of_a_real_run().names()).collect();
        self.write_from_journal(Folder::reopen(self.out, &names)?)
    }

    fn wanted_of_a_real_run(&self) -> Wanted {
        Wanted { sandboxes: true, trace: true, ..self.wanted }
    }

    fn open(&self, more: impl Iterator<Item = &'static str>) -> Result<Folder, Error> {
        let (Self { scenario, out, force, .. }, is_parquet) =
            (*self, self.tables == Tables::Parquet);
        let stored = |name: &str| if is_parquet { folder::as_parquet(name) } else { name.into() };
        let names: Vec<_> = RESULTS.into_iter().chain(more).map(stored).collect();
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        let mut folder = Folder::open(out, &names, &scenario.resolved(), &scenario.files, force)?;
        tell("note", &folder.displaces(folder::SUMMARY));
        folder.is_parquet = is_parquet;
        Ok(folder)
    }

    fn write_from_journal(&self, folder: Folder) -> Result<Results, Error> {
        let (model, path) = (&self.scenario.model, self.out.join(folder::JOURNAL));
        let mut watchers = (
            Records::open(
                model,
                self.wanted_of_a_real_run(),
                costs::read(self.scenario, &path)?,
                &folder,
            )?,
            self.verify.then(|| Checker::of_the_model_alone(model)),
        );
        let reading = reading::read(self.scenario, reading::open(&path)?, &mut watchers, |_| {})?;
        tell("note", &reading.details);
        self.write(folder, reading.results, watchers)
    }

    fn write(
        &self,
        mut folder: Folder,
        results: Results,
        (records, checker): (Option<Records<'_>>, Option<Checker<'_>>),
    ) -> Result<Results, Error> {
        tell("note", &records.map_or(Ok(Vec::new()), |records| records.close(&folder))?);
        checker.map(|checker| crate::simulate::verdict(self.scenario, checker)).transpose()?;
        write_results(&mut folder, self.name, self.scenario, &results)?;
        Ok(results)
    }
}

/// Writes the [`RESULTS`] of a run, and puts them in place with whatever else the folder was given.
pub fn write_results(
    folder: &mut Folder,
    name: &str,
    scenario: &Scenario,
    results: &Results,
) -> Result<(), Error> {
    folder.write(folder::SUMMARY, &results.summary.to_json())?;
    let with_cpu = results.summary.real.is_none();
    folder.stream(folder::TIMELINE, |out| results.timeline.write_csv(with_cpu, out))?;
    folder.write(folder::REPORT, &report::run(name, scenario, results))?;
    folder.commit()
}
