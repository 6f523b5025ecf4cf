//! `sim blind`.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use sandtable_model::units::Bytes;
use sandtable_real::Runtime;

use super::calibrate::{self, Subjects};
use super::produce::RunRequest;
use super::progress::Meter;
use super::{answer, columns, print, run, tell, text};
use crate::blind::{
    self, Commands, Condition, Figures, Findings, Harness, Prediction, Predictions, Profile,
    Recorded, Row, Server, Setting,
};
use crate::error::{Error, ErrorKind};
use crate::folder::{self, Folder};
use crate::results::Summary;
use crate::scenario::{Scenario, quantity};
use crate::simulate::Simulate;
use crate::twin::calibration::{LifecycleExperiment, Subject};
use crate::twin::inventory::Inventory;
use crate::{report, words};

#[derive(clap::Args)]
pub struct Arguments {
    /// What runs the commands on this machine
    #[arg(long, value_name = "WORLD", value_parser = ["container", "firecracker"])]
    on: String,
    /// The sandboxes' OCI image. The usual commands need cc, git, python3 and pip [default:
    /// python:3.12; with --commands, this machine's shell and core utilities]
    #[arg(long, value_name = "REFERENCE")]
    image: Option<String>,
    /// Your own commands, one on each line. The first comes first, and the rest in any order
    #[arg(long, value_name = "FILE")]
    commands: Option<PathBuf>,
    /// Also play the recorded work on Firecracker's probe guest, which needs no Linux guest
    #[arg(long)]
    probe_guest: bool,
    /// The cores of the node [default: all]
    #[arg(long, value_name = "N")]
    cores: Option<std::num::NonZeroU32>,
    /// The memory of each sandbox
    #[arg(long, value_name = "SIZE", default_value = "256MiB", value_parser = quantity::bytes)]
    memory: Bytes,
    /// Use this file from `sim calibrate`, and do not calibrate again
    #[arg(long, value_name = "FILE", conflicts_with = "probe_guest")]
    calibration: Option<PathBuf>,
    /// How many real runs to make of each load
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=100))]
    repeats: u32,
    /// Take fewer samples and play fewer rollouts
    #[arg(long)]
    quick: bool,
    /// Stop once the predictions are written, so that you can commit them
    #[arg(long)]
    predict_only: bool,
    /// Make the real runs for the predictions in --out
    #[arg(long, conflicts_with_all = ["predict_only", "image", "commands", "calibration", "probe_guest", "cores", "memory", "quick"])]
    resume: bool,
    /// Where results go
    #[arg(long, value_name = "DIR", default_value = "reports/blind")]
    out: PathBuf,
    /// Print the result as JSON, and nothing else
    #[arg(long)]
    json: bool,
}

const PREDICTIONS: &str = "predictions.json";
const ROLLOUTS: &str = "rollouts.csv";
const USUAL_IMAGE: &str = "python:3.12";
const PROBE_GUEST: &str = "firecracker-probe";
const PROBE_MEMORY: Bytes = Bytes(32 << 20);
/// A prediction is the median of this many seeds.
const SEEDS: u64 = 15;

pub fn blind(arguments: &Arguments) -> Result<(), Error> {
    let meter = Meter::new();
    // Ctrl-C reaches the server too, whose failure is then no news.
    test(arguments, &meter).map_err(|error| match meter.check() {
        Ok(()) => error,
        Err(_) => Error::new(ErrorKind::Interrupted, "interrupted")
            .help("if the predictions were written, --resume makes their runs"),
    })
}

fn test(arguments: &Arguments, meter: &Meter) -> Result<(), Error> {
    let (out, file) = (&arguments.out, arguments.out.join(PREDICTIONS));
    if out.join(folder::BLIND).exists() || file.exists() && !arguments.resume {
        let help =
            "choose another folder with --out; --resume makes the runs that predictions still lack";
        return Err(Error::input(format!("{} holds earlier results", out.display())).help(help));
    }
    drop(Folder::for_report(out, folder::BLIND)?);
    let predictions =
        if arguments.resume { Predictions::read(&file)? } else { arguments.predict(meter)? };
    if !arguments.resume {
        let json = format!("{:#}\n", serde_json::json!(predictions));
        folder::write_whole(&file, &json)?;
        if arguments.predict_only {
            let said = format!("Wrote {}. Commit it, and go on with --resume.\n", file.display());
            return print(if arguments.json { &json } else { &said });
        }
    }
    let findings = arguments.run(&predictions, meter)?;
    let json = format!("{:#}\n", serde_json::json!(findings));
    let mut folder = Folder::for_report(out, folder::BLIND)?;
    folder.write(folder::BLIND, &json)?;
    folder.write(folder::REPORT, &report::blind(&predictions, &findings))?;
    folder.commit()?;
    tell("warning", &findings.warnings);
    answer(arguments.json, |out| write!(out, "{json}"), || text(&account(&findings, out)))
}

impl Arguments {
    /// Records the rollouts at low load, calibrates, and simulates each load.
    fn predict(&self, meter: &Meter) -> Result<Predictions, Error> {
        let commands = self.commands.as_deref().map_or(Ok(Commands::usual()), Commands::read)?;
        let harness =
            Harness { commands: Rc::new(commands), scripts: if self.quick { 2 } else { 24 } };
        let image = self.image.clone().or(self.commands.is_none().then(|| USUAL_IMAGE.into()));
        self.calibration
            .iter()
            .try_for_each(|it| crate::presets::layers_from_file(it).map(drop))?;
        let all = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
        let cores = self.cores.map_or(all, u32::from);
        let setting = Setting { cores, memory_bytes: self.memory.0, is_probe: false };
        let (low_load, folder) = (Condition::low_load(harness.scripts), Path::new("recorded"));
        tell(
            "note",
            &[format!("recording {} at low load", words::several(harness.scripts, "rollout"))],
        );
        let server = Server::start(
            &low_load.served(setting),
            &self.flags(image.as_deref()),
            &self.out.join(folder),
        )?;
        let observed = harness.play(&server, &low_load, &|| meter.check())?;
        server.stop()?;
        let (summary, served) = (
            folder::read_summary(&self.out.join(folder))?,
            self.out.join(folder).join(folder::TRACE),
        );
        let memory = Profile::new(&observed, harness.commands.0.len() as u64);
        folder::write_whole(&self.out.join(ROLLOUTS), &blind::rollouts(&served, &memory)?)?;
        let recorded =
            Recorded::new(&summary, (&observed, memory), blind::cleanup(&served)?, cores);
        let work_s = Some(blind::work(&served, blind::ROLLOUTS)?);
        let conditions = Condition::all(recorded.capacity, self.quick)?;

        let probe = Setting { memory_bytes: PROBE_MEMORY.0, is_probe: true, ..setting };
        let worlds = [(&*self.on, setting)]
            .into_iter()
            .chain(self.probe_guest.then_some((PROBE_GUEST, probe)));
        let mut cases = Vec::new();
        for (world, setting) in worlds {
            let calibration = self.calibrate(world, setting, image.as_deref())?;
            for condition in conditions.iter().cloned() {
                let mut case =
                    Prediction { world: world.into(), setting, condition, figures: Figures::new() };
                let text = case.condition.played(setting, Path::new(ROLLOUTS), &recorded);
                folder::write_whole(&self.scenario_file(&case), &text)?;
                let layers = crate::presets::layers_from_file(self.scenario_file(&case))?;
                let scenario = layers.with(&calibration)?.resolve()?;
                let run = |seed| {
                    let summary =
                        scenario.reseeded(seed).simulate_plainly(&mut |_| meter.check())?.summary;
                    let peak = summary.figure("memory.peak_bytes").map(|it| it + recorded.at_rest);
                    Ok(figures_of_a_scenario(&case, &summary, peak.filter(|_| !setting.is_probe)))
                };
                case.figures =
                    Prediction::typical(&(1..=SEEDS).map(run).collect::<Result<Vec<_>, Error>>()?);
                cases.push(case);
            }
        }
        let (format, commands, scripts) =
            (Predictions::FORMAT, harness.commands.0.clone(), harness.scripts);
        meter.check().map(|()| Predictions {
            format,
            image,
            commands,
            scripts,
            capacity: recorded.capacity,
            work_s,
            cases,
        })
    }

    /// Returns the file with a world's calibration.
    fn calibrate(
        &self,
        world: &str,
        setting: Setting,
        image: Option<&str>,
    ) -> Result<PathBuf, Error> {
        if let Some(given) = &self.calibration {
            return Ok(given.clone());
        }
        let runtime = if world == "container" { Runtime::Container } else { Runtime::Firecracker };
        let (mut inventory, memory) =
            (Inventory::this_machine(runtime), Bytes(setting.memory_bytes));
        if world == "firecracker" {
            inventory.targets[0].host.boot_linux(None, None);
        }
        let (cores, lifecycle) =
            (Some(setting.cores), Some(LifecycleExperiment { memory, swap: false }));
        let with_python = image.filter(|_| !setting.is_probe).map(|it| inventory.with_image(it));
        let with_python = with_python.transpose()?;
        let subject = Subject {
            inventory,
            with_python,
            nodes: None,
            cores,
            memory,
            lifecycle,
            quick: self.quick,
        };
        let file = self.out.join(format!("{world}-calibration.toml"));
        tell("note", &[format!("calibrating {world}")]);
        calibrate::measure_into(&file, &Subjects::Hosts(vec![subject]), &["measured"], true)
            .map(|_| file)
    }

    /// Makes each repeat of all cases before the next, so that a slow minute spoils no case whole.
    fn run(&self, predictions: &Predictions, meter: &Meter) -> Result<Findings, Error> {
        let (cases, commands) =
            (&predictions.cases, Rc::new(Commands(predictions.commands.clone())));
        if let Some(other) = cases.iter().find(|it| !it.setting.is_probe && it.world != self.on) {
            return Err(Error::input(format!("the predictions are for `--on {}`", other.world)));
        }
        let harness = Harness { commands, scripts: predictions.scripts };
        let flags = self.flags(predictions.image.as_deref());
        let (mut runs, mut warnings, mut host) = (vec![Vec::new(); cases.len()], Vec::new(), None);
        let mut drift = Vec::new();
        for repeat in 1..=self.repeats {
            for (case, runs) in cases.iter().zip(&mut runs) {
                let name = format!("{}-{repeat}", case.name());
                tell("note", &[format!("running {name}")]);
                let out = self.out.join("runs").join(&name);
                let (summary, figures) = match case.setting.is_probe {
                    true => self.run_on_the_probe_guest(case, &out)?,
                    false => serve(case, (&harness, &flags), &out, meter)?,
                };
                runs.push(figures);
                let has_warm_up = !case.setting.is_probe && !case.condition.is_cold;
                if let Some(recorded) = predictions.work_s.filter(|it| has_warm_up && *it > 0.0) {
                    let work = blind::work(&out.join(folder::TRACE), blind::WARM_UP)?;
                    drift.push(work / recorded - 1.0);
                }
                let stolen = summary.real.as_ref().and_then(|real| real.stolen_share);
                warnings
                    .extend(crate::answer::disturbance(stolen).map(|it| format!("{name}: {it}")));
                host = host.or(summary.real.map(|real| real.host));
            }
        }
        Ok(Findings::new(cases, &runs, drift, host.unwrap_or_default(), warnings))
    }

    fn run_on_the_probe_guest(
        &self,
        case: &Prediction,
        out: &Path,
    ) -> Result<(Summary, Figures), Error> {
        let scenario: &Scenario =
            &crate::presets::layers_from_file(self.scenario_file(case))?.resolve()?;
        let (name, (wanted, tables)) = (&case.name(), Default::default());
        let request =
            RunRequest { name, scenario, out, verify: false, force: true, wanted, tables };
        let summary = request.run_for_real(&Inventory::this_machine(Runtime::Firecracker))?.summary;
        run::require_whole(&summary)?;
        let figures = figures_of_a_scenario(case, &summary, None);
        Ok((summary, figures))
    }

    fn scenario_file(&self, case: &Prediction) -> PathBuf {
        self.out.join(format!("{}.toml", case.name()))
    }

    /// The flags of the server.
    fn flags(&self, image: Option<&str>) -> Vec<String> {
        [format!("--on={}", self.on)]
            .into_iter()
            .chain(image.map(|it| format!("--image={it}")))
            .collect()
    }
}

fn serve(
    case: &Prediction,
    (harness, flags): (&Harness, &[String]),
    out: &Path,
    meter: &Meter,
) -> Result<(Summary, Figures), Error> {
    let server = Server::start(&case.condition.served(case.setting), flags, out)?;
    let observed = harness.play(&server, &case.condition, &|| meter.check())?;
    server.stop()?;
    let peak = observed.memory.iter().map(|it| it.bytes).reduce(f64::max);
    let summary = folder::read_summary(out)?;
    let figures = Prediction::figures_of(&summary, observed.makespan, peak);
    Ok((summary, figures))
}

fn figures_of_a_scenario(case: &Prediction, summary: &Summary, peak_bytes: Option<f64>) -> Figures {
    Prediction::figures_of(summary, summary.all.makespan_s - case.condition.start(), peak_bytes)
}

fn account(findings: &Findings, out: &Path) -> Vec<String> {
    let mut lines = Vec::new();
    for rows in findings.rows.chunk_by(|a, b| a.world == b.world) {
        let mut head = Row::COLUMNS.map(str::to_lowercase).to_vec();
        head[0] = format!("on {}", rows[0].world);
        lines.extend(columns(&Vec::from_iter(
            [head].into_iter().chain(rows.iter().map(Row::cells)),
        )));
        lines.push(String::new());
    }
    let report = format!("Report: {}", out.join(folder::REPORT).display());
    [lines, findings.verdicts(), vec![String::new(), report]].concat()
}
