//! Measures a host by running four small scenarios on it, and writes what it charges as a backend.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::Path;

use sandtable_model::edge::{Completion, Event, OpKind};
use sandtable_model::units::Bytes;
use sandtable_real::journal::Call;
use sandtable_real::{Runtime, doctor};

use super::hosting::Hosting;
use super::inference::{
    Bound, Cost, HOGS_PER_CORE, Inference, Measurements, Sample, Samples, mean, median, sorted,
};
use super::reading;
use crate::error::{Error, ErrorKind};
use crate::results::Summary;
use crate::scenario::{FORMAT, Layers, dotted};
use crate::words;

/// The first line of a calibration begins so.
pub const HEADING: &str = "# Written by `sim calibrate`";

/// The node and the sandboxes to measure.
#[derive(Clone, Copy)]
pub struct Setup {
    pub runtime: Runtime,
    pub cores: u32,
    pub memory: Bytes,
    pub quick: bool,
}

pub struct Calibration {
    setup: Setup,
    host: String,
    largest_burst: u64,
    inference: Inference,
}

/// Rounds of all four experiments in turn, so that a host whose speed drifts affects each alike.
const ROUNDS: u32 = 8;
const QUICK_ROUNDS: u32 = 2;
/// About how long the seldom arrivals, and the churn, go on in a round.
const SECONDS_ALONE: f64 = 1.5;
const SECONDS_OF_CHURN: f64 = 0.8;
const PERCENTILES: [f64; 11] = [0.0, 5.0, 10.0, 25.0, 40.0, 50.0, 60.0, 75.0, 90.0, 95.0, 99.0];

impl Setup {
    /// `progress` hears of the share that is done, and its error ends the measuring.
    pub fn measure(
        self,
        mut progress: impl FnMut(f64) -> Result<(), Error>,
    ) -> Result<Calibration, Error> {
        let cores = u64::from(self.cores);
        // A first few size the experiments, and warm the host's caches.
        let (pilot, summary) = self.run(0, "count = 8\narrivals.closed = 1", || progress(0.0))?;
        let typical = |samples: &[Sample], of: fn(&Sample) -> f64| {
            median(&samples.iter().map(of).collect::<Vec<_>>())
        };
        let create_alone = typical(&pilot.create, |s| s.wall);
        let create_in_a_crowd = typical(&pilot.create, |s| s.launch)
            .max(typical(&pilot.create, |s| s.cpu) / cores as f64);
        let host = doctor::host();
        let room = host
            .available_memory
            .map_or(u64::MAX, |free| free.0 / self.runtime.footprint().of(self.memory).0);
        let affordable = (1.0 / create_in_a_crowd) as u64;
        let largest_burst = (64 * cores)
            .clamp(128, 1024)
            .min(affordable)
            .min(room.min(host.most_sandboxes) / 2)
            .max(4);

        let rate = (0.2 / create_alone).min(30.0);
        let count = (rate * SECONDS_ALONE).ceil().max(4.0);
        let alone = format!(
            "count = {count}\narrivals.every.uniform = ['{}s', '{}s']\nsteps = 3\nthink.uniform = ['5ms', '25ms']",
            0.5 / rate,
            1.5 / rate
        );
        // The hogs' commands never finish, so the expiry of the first ends the samples.
        let (hogs, lead) = (HOGS_PER_CORE * self.cores, 8.0 * create_alone);
        let crowded = format!(
            "{alone}\nstart = '{lead}s'\n[workloads.hogs]\ncount = {hogs}\ncpu = 0\nexec.cpu = '1h'\nttl = '{}s'",
            lead + count / rate
        );
        // They stay until the whole burst is ready, so that no stop falls into it.
        let burst = |size: u64| {
            format!(
                "count = {size}\nlifetime = '{}s'",
                1.2 * (create_alone + size as f64 * create_in_a_crowd)
            )
        };
        let clients = (16 * cores).min(largest_burst);
        let lives = ((SECONDS_OF_CHURN / create_in_a_crowd) as u64).max(4 * clients);
        let churn = format!("count = {lives}\narrivals.closed = {clients}");

        let mut measured = Measurements { cores: cores as f64, ..Measurements::default() };
        let rounds = if self.quick { QUICK_ROUNDS } else { ROUNDS };
        for round in 0..rounds {
            let mut run = |workload: &str| {
                self.run(round, workload, || progress(f64::from(round) / f64::from(rounds)))
            };
            measured.alone.append(run(&alone)?.0);
            measured.crowded.append(run(&crowded)?.0);
            for size in [largest_burst / 2, largest_burst * 3 / 4, largest_burst] {
                measured.bursts.push(run(&burst(size))?.0.create);
            }
            let (samples, summary) = run(&churn)?;
            measured.churn.append(samples);
            // The last stops' waits overlap with nothing.
            let busy = summary.all.makespan_s - typical(&pilot.stop, |s| s.wall - s.cpu);
            measured.seconds_per_life.push(busy / lives as f64);
        }
        let host = summary.real.map(|real| real.host).unwrap_or_default();
        Ok(Calibration { setup: self, host, largest_burst, inference: measured.infer() })
    }

    /// Runs one workload for real, with its journal in memory.
    fn run(
        self,
        seed: u32,
        workload: &str,
        mut go_on: impl FnMut() -> Result<(), Error>,
    ) -> Result<(Samples, Summary), Error> {
        let Self { cores, memory: Bytes(memory), .. } = self;
        let text = format!(
            "seed = {seed}\nnodes.n.cores = {cores}\n[workloads.calibration]\ncpu = 0\nmemory = '{memory}B'\n{workload}"
        );
        let (scenario, mut journal) = (Layers::from_text(&text)?.resolve()?, Vec::new());
        let hosting = Hosting::new(&scenario.model, self.runtime)
            .map_err(|error| error.help("ask for less with --cores or --memory"))?;
        hosting.start()?.run(&mut journal, |_| go_on().is_ok())?;
        go_on()?;
        let (mut samples, mut hogs, mut is_over) = (Samples::default(), BTreeSet::new(), false);
        let reading =
            reading::read(&scenario, (Path::new("journal"), &journal[..]), (), |entry| {
                for call in &entry.actions {
                    match call {
                        Call::Start { op, action, .. } if action.workload.index() > 0 => {
                            _ = hogs.insert(op.sandbox)
                        }
                        Call::Cancel { .. } => is_over = true,
                        _ => {}
                    }
                }
                if let Event::Done(Completion { op, phases, work, .. }) = entry.event
                    && !is_over
                    && !hogs.contains(&op.sandbox)
                {
                    let launch = entry.aside.launch.unwrap_or_default().seconds();
                    let kind = match op.kind {
                        OpKind::Create => &mut samples.create,
                        OpKind::Exec => &mut samples.exec,
                        OpKind::Stop => &mut samples.stop,
                    };
                    kind.push(Sample {
                        wall: (phases.cpu + phases.wait).seconds(),
                        cpu: work.seconds(),
                        launch,
                    });
                }
            })?;
        let summary = reading.results.summary;
        if summary.all.sandboxes.failed > 0 {
            let (outcomes, detail) =
                (crate::answer::outcomes(&summary), reading.details.join("; "));
            return Err(Error::new(
                ErrorKind::Environment,
                format!("the host cannot be measured: {outcomes}; {detail}"),
            ));
        }
        Ok((samples, summary))
    }
}

impl Calibration {
    /// A scenario fragment that gives each of `backends` the measured costs.
    pub fn fragment(&self, backends: &[&str]) -> String {
        let Self { setup: Setup { runtime, cores, memory, .. }, largest_burst, .. } = self;
        let host = crate::error::printable(&self.host, 200);
        let mut text = format!("{HEADING} on {host}.\n# {}\nformat = {FORMAT}\n", self.finding());
        let memory = (*runtime != Runtime::Process).then(|| {
            format!(
                ", memory = \"{}MiB\"",
                memory.0.max(runtime.footprint().smallest.0).div_ceil(Bytes::MIB.0)
            )
        });
        for backend in backends {
            let _ = writeln!(text, "\n[{}]", dotted(&["backends", backend]));
            for (name, cost) in self.costs() {
                let paid = parts(cost).into_iter().filter(|(_, samples)| mean(samples) > 0.0);
                let paid: Vec<_> = paid
                    .map(|(part, samples)| format!("{part} = {}", distribution(samples)))
                    .collect();
                let _ = writeln!(text, "{name} = {{ {} }}  # measured", paid.join(", "));
            }
            let _ = writeln!(
                text,
                "calibration = {{ world = \"{runtime}\", cores = {cores}, creates_at_once = {largest_burst}, alive = {largest_burst}{} }}  # measured",
                memory.as_deref().unwrap_or_default()
            );
        }
        text
    }

    /// The mean of each part of each cost, in seconds.
    pub fn means(&self) -> [(&'static str, [(&'static str, f64); 5]); 3] {
        self.costs()
            .map(|(name, cost)| (name, parts(cost).map(|(part, samples)| (part, mean(samples)))))
    }

    pub fn finding(&self) -> String {
        let bound = match self.inference.bound {
            Bound::Launcher => "the one thread that starts processes",
            Bound::Cores => "its cores",
            Bound::Lock => "something that lets one create through at a time",
        };
        let (cores, rate) = (
            words::several(self.setup.cores.into(), "core"),
            words::number(1.0 / self.inference.seconds_per_create),
        );
        format!("A node of {cores} makes up to {rate} sandboxes a second, held back by {bound}.")
    }

    fn costs(&self) -> [(&'static str, &Cost); 3] {
        let Inference { create, exec, stop, .. } = &self.inference;
        [("create", create), ("exec", exec), ("stop", stop)]
    }
}

impl Samples {
    fn append(&mut self, mut more: Self) {
        self.create.append(&mut more.create);
        self.exec.append(&mut more.exec);
        self.stop.append(&mut more.stop);
    }
}

fn parts(cost: &Cost) -> [(&'static str, &[f64]); 5] {
    [
        ("launch", &cost.launch),
        ("dispatch", &cost.dispatch),
        ("cpu", &cost.cpu),
        ("lock", &cost.lock),
        ("wait", &cost.wait),
    ]
}

/// The samples' nearest-rank percentiles, as TOML.
fn distribution(samples: &[f64]) -> String {
    let sorted = sorted(samples);
    let at = |percent: f64| {
        let rank = (percent / 100.0 * sorted.len() as f64).ceil().max(1.0) as usize;
        format!("\"{:.0}us\"", sorted[rank - 1] * 1e6)
    };
    if sorted.len() == 1 {
        return at(0.0);
    }
    format!(
        "{{ quantiles = {{ {} }} }}",
        PERCENTILES.map(|percent| format!("p{percent} = {}", at(percent))).join(", ")
    )
}
