//! Runs one small scenario for real, and takes samples from its journal.

use std::path::Path;

use sandtable_model::units::Span;
use sandtable_real::Steal;
use sandtable_real::journal::{Annotations, Finished, Operation, Record};

use crate::error::{Error, ErrorKind};
use crate::results::Summary;
use crate::scenario::Layers;
use crate::twin::hosting::Hosting;
use crate::twin::inference::{Sample, Samples};
use crate::twin::inventory::Inventory;
use crate::twin::reading;

/// The workload that only loads the host, and is not sampled.
pub const SPINNERS: &str = "spinners";
/// The workload whose commands are sampled apart.
pub const RIVALS: &str = "rivals";

/// What a run of a small scenario has shown.
pub struct Experiment {
    pub samples: Samples,
    pub summary: Summary,
    pub runtime_version: String,
    /// The host's messages about failures.
    pub details: Vec<String>,
    pub steal: Steal,
}

/// Runs the scenario with this text for real.
pub fn run_experiment(
    inventory: &Inventory,
    text: &str,
    keep_going: &mut dyn FnMut() -> Result<(), Error>,
) -> Result<Experiment, Error> {
    let scenario =
        crate::presets::layers_from_text(text).map(Layers::for_a_service).and_then(Layers::resolve);
    let (scenario, mut journal) = (scenario.map_err(Error::without_place)?, Vec::new());
    let hosting = Hosting::new(&scenario.model, inventory)?;
    let started = hosting.start(|_| keep_going().is_ok()).map_err(|error| match error.kind() {
        ErrorKind::Input => error.help("ask for less with --cores or --memory"),
        _ => error,
    });
    let started = started?;
    let runtime_version = started.runtime_version().to_owned();
    started.run(&mut journal)?;
    keep_going()?;
    let (mut samples, mut is_over, mut reported) = (Samples::default(), false, 0.0);
    let reading = reading::read(&scenario, (Path::new("journal"), &journal[..]), (), |entry| {
        let Annotations { launch, ran, steal, .. } = &entry.annotations;
        if let Some(&Record::Finished(Finished { label, operation, took, work, failure: None })) =
            entry.facts.first()
            && !is_over
        {
            let kind = match (&*scenario.model.workload(label.workload).name, operation) {
                (SPINNERS, _) => None,
                (RIVALS, Operation::Exec(_)) => Some(&mut samples.rivals),
                _ => samples.of(operation),
            };
            let [wall, cpu, launch] = [took, work, launch.unwrap_or_default()].map(Span::seconds);
            let sample = Sample { wall, cpu, launch, end: entry.now.seconds() };
            kind.into_iter().for_each(|kind| kind.push(sample));
            samples
                .printed
                .extend(ran.as_ref().and_then(|it| it.output.trim().parse::<f64>().ok()));
            reported += cpu;
        }
        if let Some(steal) = steal {
            samples.host_cpu += steal.used_seconds();
            samples.reported_cpu += std::mem::take(&mut reported);
        }
        is_over |= entry.facts.iter().any(|fact| matches!(fact, Record::Halted | Record::Over));
    })?;
    let reading::Reading { results, details, steal, .. } = reading;
    Ok(Experiment { samples, summary: results.summary, runtime_version, details, steal })
}

impl Experiment {
    pub fn failure(&self, inventory: &Inventory) -> Error {
        let (outcomes, detail) = (crate::answer::outcomes(&self.summary), self.details.join("; "));
        let message =
            format!("{} cannot be measured: {outcomes}; {detail}", inventory.targets[0].title());
        Error::new(ErrorKind::Environment, message)
    }
}

impl Samples {
    pub(super) fn append(&mut self, mut more: Self) {
        self.create.append(&mut more.create);
        self.exec.append(&mut more.exec);
        self.stop.append(&mut more.stop);
        self.transfer.append(&mut more.transfer);
        self.host_cpu += more.host_cpu;
        self.reported_cpu += more.reported_cpu;
    }

    fn of(&mut self, operation: Operation) -> Option<&mut Vec<Sample>> {
        Some(match operation {
            Operation::Create => &mut self.create,
            Operation::Exec(_) => &mut self.exec,
            Operation::Stop => &mut self.stop,
            Operation::Restore => &mut self.restore,
            Operation::Snapshot => &mut self.fork,
            Operation::Pause => &mut self.pause,
            Operation::Resume => &mut self.resume,
            Operation::Reset => &mut self.reset,
            Operation::Transfer => &mut self.transfer,
            _ => return None,
        })
    }
}
