//! Measures what the API of an E2B-compatible service shows: how long each call takes alone, and
//! how creates slow each other down. It shows no CPU time, so every cost is a `wait` or a `lock`.

use sandtable_real::doctor::Finding;

use super::{Calibration, Experiment, run_experiment};
use crate::error::Error;
use crate::twin::inference::{Bound, Cost, Inference, Sample, Samples, median};
use crate::twin::inventory::Inventory;
use crate::words;

pub struct ServiceSubject {
    pub inventory: Inventory,
    /// How many nodes the costs are for. Each has a lock of its own.
    pub nodes: u64,
    pub pauses: bool,
    pub forks: bool,
    pub quick: bool,
}

/// A burst stays below the limit of 20 sandboxes at once that small accounts have.
const BURST: u64 = 16;
const IN_TURN: &str = "count = 4\narrivals.closed = 1";
/// A burst is given at most this many seconds more than two creates take.
const LONGEST_BURST: f64 = 3.0;

impl ServiceSubject {
    /// Runs the experiments. `progress` gets the share that is done, and its error ends them.
    pub fn measure(
        &self,
        mut progress: impl FnMut(f64) -> Result<(), Error>,
    ) -> Result<Calibration, Error> {
        let rounds = if self.quick { 1 } else { 5 };
        // The first sandbox may meet a cold template and a new connection.
        let Experiment { summary, .. } =
            run(&self.inventory, "count = 1\nsteps = 1", "", || progress(0.0))?;
        let (mut alone, mut bursts) = (Samples::default(), Vec::new());
        for round in 0..rounds {
            let mut run = |workload: &str, top: &str| {
                let done = || progress(f64::from(round) / f64::from(rounds));
                run(&self.inventory, workload, top, done).map(|it| it.samples)
            };
            alone.append(run(&format!("{IN_TURN}\nsteps = 3"), "")?);
            let create = median(&walls(&alone.create));
            // No sandbox of a burst stops, so a create that waits for room is never a sample.
            let length = 2.0 * create + (BURST as f64 * create).clamp(0.5, LONGEST_BURST);
            let burst = format!("count = {BURST}\nlifetime = '1h'");
            bursts.push(walls(&run(&burst, &format!("duration = '{length:.3}s'"))?.create));
            if self.pauses {
                let pausing = "steps = 1\nthink = '15ms'\npause_idle.after = '7ms'";
                alone.append_lifecycle(run(&format!("{IN_TURN}\n{pausing}"), "")?);
            }
            if self.forks {
                let forking = "count = 1\nfork = { after = 0, children = 1 }\nsteps = 1";
                alone.append_lifecycle(run(forking, "")?);
            }
        }
        let create = walls(&alone.create);
        let lock = lock(&create, &bursts, self.nodes);
        let waits = |samples: &[Sample]| Cost { wait: walls(samples), ..Cost::default() };
        let wait = create.iter().map(|wall| (wall - lock).max(0.0)).collect();
        let Samples { exec, stop, restore, fork, pause, resume, .. } = &alone;
        let lifecycle =
            [("restore", restore), ("fork", fork), ("pause", pause), ("resume", resume)];
        let lifecycle = lifecycle.into_iter().filter(|(_, samples)| !samples.is_empty());
        let inference = Inference {
            create: Cost { lock: vec![lock], wait, ..Cost::default() },
            exec: waits(exec),
            stop: waits(stop),
            lifecycle: lifecycle.map(|(name, samples)| (name, waits(samples))).collect(),
            bound: Bound::Lock,
            seconds_per_create: lock / self.nodes as f64,
            per_byte: [None; 4],
            mechanisms: Default::default(),
            mount: None,
        };
        let at_once = bursts.iter().map(Vec::len).max().unwrap_or(0).max(1) as u64;
        Ok(Calibration {
            name: None,
            host: summary.real.map(|real| real.host).unwrap_or_default(),
            world: summary.world,
            cores: None,
            memory: None,
            largest_burst: at_once.div_ceil(self.nodes),
            most_alive: at_once.div_ceil(self.nodes),
            nodes: None,
            error: None,
            stolen_share: None,
            inference,
        })
    }
}

/// Creates a sandbox, runs a command in it and stops it, as a run would.
pub fn examine(
    inventory: &Inventory,
    keep_going: impl FnMut() -> Result<(), Error>,
) -> Vec<Finding> {
    let Experiment { samples, summary, .. } =
        match run(inventory, "count = 1\nsteps = 1", "", keep_going) {
            Ok(experiment) => experiment,
            Err(error) => {
                return vec![Finding::new("service", Err(error.words().0.into()), error.words().1)];
            }
        };
    let [create, exec, stop] =
        [samples.create, samples.exec, samples.stop].map(|it| words::seconds(median(&walls(&it))));
    let trial = format!("a create took {create}, a command {exec} and a stop {stop}");
    let service = summary.real.map(|real| real.host).unwrap_or_default();
    vec![Finding::new("service", Ok(service), ""), Finding::new("trial", Ok(trial), "")]
}

/// Runs one workload, with the keys `top` above it. A service may reject a part of a burst.
fn run(
    inventory: &Inventory,
    workload: &str,
    top: &str,
    keep_going: impl FnMut() -> Result<(), Error>,
) -> Result<Experiment, Error> {
    let text = format!("{top}\n[workloads.base]\n{workload}");
    let experiment = run_experiment(inventory, &text, &mut { keep_going })?;
    match experiment.summary.all.sandboxes.failed > 0
        || experiment.samples.create.is_empty() && top.is_empty()
    {
        true => Err(experiment.failure(inventory)),
        false => Ok(experiment),
    }
}

/// Returns for how long a create holds its node's lock: what each further create on a node adds to
/// a burst, and no more than a create takes alone.
fn lock(alone: &[f64], bursts: &[Vec<f64>], nodes: u64) -> f64 {
    let alone = median(alone);
    let each = |burst: &Vec<f64>| {
        let further = (burst.len() as u64).div_ceil(nodes).checked_sub(1).filter(|it| *it > 0)?;
        Some((burst.iter().copied().fold(0.0, f64::max) - alone) / further as f64)
    };
    median(&bursts.iter().filter_map(each).collect::<Vec<_>>()).clamp(0.0, alone)
}

fn walls(samples: &[Sample]) -> Vec<f64> {
    samples.iter().map(|sample| sample.wall).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lock_is_what_each_further_create_on_a_node_adds() {
        // Each node lets a create through every 2 s, and that then waits for 5 s.
        for (nodes, expected) in [(1, 2.0), (4, 2.0), (16, 0.0)] {
            let burst = (0..16).map(|n| (n / nodes + 1) as f64 * 2.0 + 5.0).collect();
            assert_eq!(lock(&[7.0], &[burst], nodes), expected);
        }
    }
}
