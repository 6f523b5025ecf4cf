//! Measures a host by running small scenarios on it, and infers what it charges.

mod experiment;
mod held_out;
mod lifecycle;
mod probes;
pub mod service;
mod sharing;

use std::cell::RefCell;

use sandtable_model::units::Bytes;
use sandtable_real::{Runtime, Steal, doctor};

use super::budget::Budget;
use super::inference::{
    BYTE_COSTS, Bound, Cost, Inference, MOUNTED, Measurements, PAGED, SPINNERS_PER_CORE, Sample,
    Samples, median,
};
use super::inventory::Inventory;
use super::mechanisms::Mechanisms;
use crate::error::Error;
use crate::results::Summary;
use crate::scenario::ModelError;
use crate::words;
use experiment::{Experiment, SPINNERS, run_experiment};
pub use lifecycle::LifecycleExperiment;

/// The node and the sandboxes to measure.
pub struct Subject {
    /// An inventory with the one host to measure.
    pub inventory: Inventory,
    /// The same host with the image in which to probe its caches, if that is another.
    pub with_python: Option<Inventory>,
    /// The nodes that the host runs, or `None` for all that no other host does.
    pub nodes: Option<Vec<String>>,
    /// The cores of the node, or `None` for all that the host has.
    pub cores: Option<u32>,
    pub memory: Bytes,
    /// The experiment on snapshots and pauses. `None` leaves it out.
    pub lifecycle: Option<LifecycleExperiment>,
    pub quick: bool,
}

/// A subject whose host has answered.
pub struct Bench<'a> {
    subject: &'a Subject,
    host: doctor::Host,
    cores: u32,
    /// The steal time of all the runs so far.
    steal: RefCell<Steal>,
}

pub struct Calibration {
    /// The host's name in a hosts file.
    pub name: Option<String>,
    /// The processor, kernel and runtime.
    pub host: String,
    pub world: String,
    /// The cores of the node, which a service does not tell.
    pub cores: Option<u32>,
    /// The memory of each sandbox, if the runtime reserves any.
    pub memory: Option<Bytes>,
    /// As in [`Subject`].
    pub nodes: Option<Vec<String>>,
    pub largest_burst: u64,
    pub most_alive: u64,
    /// A service's is not measured.
    pub error: Option<ModelError>,
    pub stolen_share: Option<f64>,
    inference: Inference,
}

/// What a pilot run has shown of a host, by which the experiments are sized.
#[derive(Clone, Copy)]
struct Pace {
    /// The seconds that a create takes alone, and that each adds to a burst.
    alone: f64,
    in_a_burst: f64,
    largest_burst: u64,
}

/// Each part of a cost by its name, as samples in seconds.
pub type Parts<Samples> = [(&'static str, Samples); 5];

/// All experiments run in each round, so that a drift in the host's speed affects them alike.
const ROUNDS: u32 = 8;
const QUICK_ROUNDS: u32 = 2;
/// About how many seconds the sparse arrivals, and the churn, last in a round.
const SECONDS_ALONE: f64 = 1.5;
const SECONDS_OF_CHURN: f64 = 0.8;

impl Pace {
    /// Returns the seconds within which a burst of this size is surely ready.
    fn seconds_for(self, size: u64) -> f64 {
        1.5 * (self.alone + size as f64 * self.in_a_burst)
    }
}

impl Subject {
    pub fn bench(&self, keep_going: &dyn Fn() -> bool) -> Result<Bench<'_>, Error> {
        let host = self.inventory.targets[0].survey(self.cores, keep_going)?;
        let cores = self.cores.unwrap_or(host.cores().max(1));
        Ok(Bench { subject: self, cores, host, steal: RefCell::default() })
    }
}

impl Bench<'_> {
    /// Runs the experiments. `progress` gets the share that is done, and its error ends them.
    pub fn measure(
        &self,
        mut progress: impl FnMut(f64) -> Result<(), Error>,
    ) -> Result<Calibration, Error> {
        let (cores, Subject { inventory, memory, quick, lifecycle, nodes, .. }) =
            (u64::from(self.cores), self.subject);
        let target = &inventory.targets[0];
        let (runtime, footprint) = (target.host.setup.runtime, target.host.setup.footprint());
        // A pilot run sizes the experiments, and warms the host's caches.
        let (pilot, summary, version) =
            self.run(0, *memory, "count = 8\narrivals.closed = 1", || progress(0.0))?;
        let typical = |samples: &[Sample], of: fn(&Sample) -> f64| {
            median(&samples.iter().map(of).collect::<Vec<_>>())
        };
        let create_alone = typical(&pilot.create, |s| s.wall);
        let create_in_a_burst = typical(&pilot.create, |s| s.launch)
            .max(typical(&pilot.create, |s| s.cpu) / cores as f64);
        let largest_burst = self.largest_burst(*memory, create_in_a_burst);
        let pace = Pace { alone: create_alone, in_a_burst: create_in_a_burst, largest_burst };

        let rate = (0.2 / create_alone).min(30.0);
        let count = (rate * SECONDS_ALONE).ceil().max(4.0);
        let alone = format!(
            "count = {count}\narrivals.every.uniform = ['{}s', '{}s']\nsteps = 3\nthink.uniform = ['5ms', '25ms']",
            0.5 / rate,
            1.5 / rate
        );
        let loaded = self.under_load(&alone, create_alone, count / rate);
        // Sandboxes stay until the whole burst is ready, so that no stop overlaps it.
        let burst = |size: u64| {
            format!(
                "count = {size}\nlifetime = '{}s'",
                1.2 * (create_alone + size as f64 * create_in_a_burst)
            )
        };
        let clients = (16 * cores).min(largest_burst);
        let lives = ((SECONDS_OF_CHURN / create_in_a_burst) as u64).max(4 * clients);
        let churn = format!("count = {lives}\narrivals.closed = {clients}");

        // Each of a few cores has one sandbox at a time, so that none waits for a core.
        let (setup, pagers) = (&target.host.setup, cores.min(4));
        let mut paging =
            format!("count = {}\narrivals.closed = {pagers}\nresident = '{PAGED}B'", 2 * pagers);
        let mounts = setup.max_layers() > 0
            && runtime.why_no_layers(&version, self.host.address_bits).is_none();
        if mounts {
            paging += &format!(
                "\nsteps = 1\nimage = 'l'\nloading = 'eager'\n[layers.l]\nsize = '{PAGED}B'"
            );
        }

        let layer = |n| format!("[layers.l{n}]\nsize = '1MiB'\n");
        let mounting = (1..MOUNTED).fold(
            format!("count = 4\narrivals.closed = 1\nimage = 'l0'\n{}", layer(0)),
            |text, n| format!("{text}on = 'l{n}'\n{}", layer(n)),
        );

        let mut measured = Measurements { cores: cores as f64, ..Measurements::default() };
        let rounds = if *quick { QUICK_ROUNDS } else { ROUNDS };
        for round in 0..rounds {
            let mut keep_going = || progress(f64::from(round) / f64::from(rounds + 1));
            let mut run = |workload: &str| self.run(round, *memory, workload, &mut keep_going);
            measured.alone.append(run(&alone)?.0);
            measured.loaded.append(run(&loaded)?.0);
            for quarters in if *quick { &[2, 4][..] } else { &[2, 3, 4] } {
                measured.bursts.push(run(&burst(largest_burst * quarters / 4))?.0.create);
            }
            let (samples, summary, _) = run(&churn)?;
            measured.probes.sustained.push((summary.all.makespan_s, samples.create.clone()));
            measured.churn.append(samples);
            // The waits of the last stops overlap with no other work, so they are left out.
            let busy = summary.all.makespan_s - typical(&pilot.stop, |s| s.wall - s.cpu);
            measured.seconds_per_life.push(busy / lives as f64);
            if setup.max_touched().0 >= PAGED {
                measured.paging.append(run(&paging)?.0);
            }
            if mounts {
                measured.mounting.append(&mut run(&mounting)?.0.create);
            }
            if let Some(lifecycle) = lifecycle.filter(|_| !quick || round == 0) {
                let creates = [create_alone, create_in_a_burst];
                lifecycle.measure(self, round, creates, &mut measured, &mut keep_going)?;
            }
            self.probe(round, pace, &mut measured.probes, &mut keep_going)?;
            measured.probes.mixed.extend(self.probe_lag(round, pace, &mut keep_going)?);
            if round == 0 || round.is_multiple_of(3) && !measured.probes.cached.is_empty() {
                measured.probes.cached.extend(self.probe_caches(round, &mut keep_going)?);
            }
        }
        let host = summary.real.map(|real| real.host).unwrap_or_default();
        let populations = measured.probes.populated.iter().map(|(idle, _)| *idle);
        let mut calibration = Calibration {
            name: target.name().map(Into::into),
            host,
            world: runtime.to_string(),
            cores: Some(self.cores),
            memory: (runtime != Runtime::Process).then_some(footprint.smallest.max(*memory)),
            nodes: nodes.clone(),
            largest_burst,
            most_alive: populations.fold(largest_burst, u64::max),
            error: None,
            stolen_share: None,
            inference: measured.infer(),
        };
        let mut keep_going = || progress(f64::from(rounds) / f64::from(rounds + 1));
        calibration.error = Some(self.error_of(&calibration, pace, &mut keep_going)?);
        Ok(Calibration { stolen_share: self.steal.take().share(), ..calibration })
    }

    /// Returns how many sandboxes of this size the host has room for.
    fn room(&self, memory: Bytes) -> u64 {
        let setup = &self.subject.inventory.targets[0].host.setup;
        Budget::of(&self.host).room_for(setup.footprint().of(memory), setup.disk_per_sandbox())
    }

    /// Returns how many sandboxes the host has room for, and can create in about a second.
    fn largest_burst(&self, memory: Bytes, create_in_a_burst: f64) -> u64 {
        (64 * u64::from(self.cores))
            .clamp(128, 1024)
            .min((1.0 / create_in_a_burst) as u64)
            .min(self.room(memory) / 2)
            .max(4)
    }

    /// Adds spinners, which keep the cores busy for `seconds`, to a workload. Their commands never
    /// finish, so the expiry of the first ends the samples.
    fn under_load(&self, workload: &str, create_alone: f64, seconds: f64) -> String {
        let (spinners, lead) = (SPINNERS_PER_CORE * self.cores, 8.0 * create_alone);
        format!(
            "start = '{lead}s'\n{workload}\n[workloads.{SPINNERS}]\ncount = {spinners}\ncpu = 0\nexec.cpu = '1h'\nttl = '{}s'",
            lead + seconds
        )
    }

    /// Runs one workload for real, and returns its samples, its summary and the runtime's version.
    fn run(
        &self,
        seed: u32,
        memory: Bytes,
        workload: &str,
        keep_going: impl FnMut() -> Result<(), Error>,
    ) -> Result<(Samples, Summary, String), Error> {
        self.run_scenario(&self.scenario(seed, memory, workload), keep_going)
    }

    fn scenario(&self, seed: u32, Bytes(memory): Bytes, workload: &str) -> String {
        let cores = self.cores;
        format!(
            "seed = {seed}\nnodes.n.cores = {cores}\n[workloads.calibration]\ncpu = 0\nmemory = '{memory}B'\n{workload}"
        )
    }

    fn run_scenario(
        &self,
        text: &str,
        keep_going: impl FnMut() -> Result<(), Error>,
    ) -> Result<(Samples, Summary, String), Error> {
        self.run_on(&self.subject.inventory, text, keep_going)
    }

    fn run_on(
        &self,
        inventory: &Inventory,
        text: &str,
        mut keep_going: impl FnMut() -> Result<(), Error>,
    ) -> Result<(Samples, Summary, String), Error> {
        let experiment = run_experiment(inventory, text, &mut keep_going)?;
        self.steal.borrow_mut().add(experiment.steal);
        if experiment.summary.all.sandboxes.failed > 0 || !experiment.details.is_empty() {
            return Err(experiment.failure(inventory));
        }
        Ok((experiment.samples, experiment.summary, experiment.runtime_version))
    }
}

impl Calibration {
    /// Returns the finding, after the host's name if it has one.
    pub fn headline(&self) -> String {
        self.name.iter().map(|name| format!("{name}: ")).collect::<String>() + &self.finding()
    }

    pub fn finding(&self) -> String {
        let Some(cores) = self.cores else {
            let each = words::seconds(self.inference.seconds_per_create);
            return format!("Each further create adds {each} to a burst on the service.");
        };
        let bound = match self.inference.bound {
            Bound::Launcher => "the one thread that starts processes",
            Bound::Cores => "its cores",
            Bound::Lock => "something that lets one create through at a time",
        };
        let (cores, rate) = (
            words::several(cores.into(), "core"),
            words::amount(1.0 / self.inference.seconds_per_create, "sandbox"),
        );
        format!("A node of {cores} makes up to {rate} a second, held back by {bound}.")
    }

    /// Returns the seconds that each kind of work on a byte was measured to take.
    pub fn paging(&self) -> [(&'static str, Option<f64>); 4] {
        std::array::from_fn(|at| (BYTE_COSTS[at], self.inference.per_byte[at]))
    }

    pub fn mechanisms(&self) -> Mechanisms {
        self.inference.mechanisms
    }

    /// Returns the seconds of CPU time, and of waiting, that mounting one layer takes.
    pub fn mount(&self) -> Option<[f64; 2]> {
        self.inference.mount
    }

    /// Returns the costs of the operations that were measured, by name.
    pub fn costs(&self) -> impl Iterator<Item = (&'static str, Parts<&[f64]>)> {
        let Inference { create, exec, stop, lifecycle, .. } = &self.inference;
        let lifecycle = lifecycle.iter().map(|(name, cost)| (*name, cost));
        let all = [("create", create), ("exec", exec), ("stop", stop)].into_iter().chain(lifecycle);
        all.map(|(name, cost)| (name, parts(cost)))
    }
}

fn parts(cost: &Cost) -> Parts<&[f64]> {
    let Cost { launch, dispatch, cpu, lock, wait } = cost;
    [("launch", launch), ("dispatch", dispatch), ("cpu", cpu), ("lock", lock), ("wait", wait)]
}
