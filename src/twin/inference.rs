//! Infers costs from measurements. Nothing here is fitted to a workload: each cost follows from an
//! operation's latency alone and under load, and from the throughput of a saturated node.

use super::mechanisms::{Mechanisms, Probes};

/// One operation as it was measured, in seconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sample {
    pub wall: f64,
    pub cpu: f64,
    pub launch: f64,
    /// When it ended, counted from the start of its run.
    pub end: f64,
}

/// The samples of one experiment.
#[derive(Clone, Debug, Default)]
pub struct Samples {
    pub create: Vec<Sample>,
    pub exec: Vec<Sample>,
    pub stop: Vec<Sample>,
    pub restore: Vec<Sample>,
    pub fork: Vec<Sample>,
    pub pause: Vec<Sample>,
    pub resume: Vec<Sample>,
    pub reset: Vec<Sample>,
    pub transfer: Vec<Sample>,
    /// The commands of the workload that the measured one competes with.
    pub rivals: Vec<Sample>,
    /// The number that each shell command printed, if it printed one.
    pub printed: Vec<f64>,
    /// The CPU time that the host used over a part of the run, and what operations reported of it.
    pub host_cpu: f64,
    pub reported_cpu: f64,
}

#[derive(Clone, Debug, Default)]
pub struct Measurements {
    pub cores: f64,
    /// Operations on an idle node: sandboxes arrive one at a time, and run empty commands.
    pub alone: Samples,
    /// The operations of `alone`, beside [`SPINNERS_PER_CORE`] busy threads for each core.
    pub loaded: Samples,
    /// For each burst, its creates, which all began at once.
    pub bursts: Vec<Vec<Sample>>,
    /// A closed loop that creates and stops sandboxes, and the seconds per sandbox of each run.
    pub churn: Samples,
    pub seconds_per_life: Vec<f64>,
    /// Sandboxes whose create touches [`PAGED`] bytes, which their stop frees. They fetch a layer of
    /// that size, and their command reads it.
    pub paging: Samples,
    /// Creates, one at a time, that mount [`MOUNTED`] layers.
    pub mounting: Vec<Sample>,
    /// For each burst of restores, its restores, which all began at once.
    pub restores: Vec<Vec<Sample>>,
    /// Resets in pools whose members reset without rest, and the seconds per reset of each run.
    pub resets: Vec<Sample>,
    pub seconds_per_reset: Vec<f64>,
    pub probes: Probes,
}

/// The samples of each part of a cost, in seconds. A part with no samples costs nothing.
#[derive(Clone, Debug, Default)]
pub struct Cost {
    pub launch: Vec<f64>,
    pub dispatch: Vec<f64>,
    pub cpu: Vec<f64>,
    pub lock: Vec<f64>,
    pub wait: Vec<f64>,
}

/// The bottleneck of a saturated node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound {
    Launcher,
    Cores,
    /// Neither the launcher nor the cores are busy enough, so something else serializes creates.
    Lock,
}

pub struct Inference {
    pub create: Cost,
    pub exec: Cost,
    pub stop: Cost,
    /// The costs of `restore`, `fork`, `pause`, `resume` and `reset`, where measured.
    pub lifecycle: Vec<(&'static str, Cost)>,
    pub bound: Bound,
    /// What one more create adds to a burst.
    pub seconds_per_create: f64,
    /// Seconds of CPU time for each byte, where that was measured, in the order of [`BYTE_COSTS`].
    pub per_byte: [Option<f64>; 4],
    pub mechanisms: Mechanisms,
    /// What a layer adds to a create's CPU time, and to its wait.
    pub mount: Option<[f64; 2]>,
}

type Operation = fn(&Samples) -> &Vec<Sample>;

/// A resource whose measured utilization is this high is the bottleneck.
const SATURATED: f64 = 0.7;
pub const SPINNERS_PER_CORE: u32 = 2;
pub const PAGED: u64 = 32 << 20;
pub const BYTE_COSTS: [&str; 4] = ["touch", "read", "free", "copy"];
pub const MOUNTED: u32 = 4;

impl Measurements {
    pub fn infer(&self) -> Inference {
        let (bursts, seconds_per_create) =
            (self.bursts.concat(), seconds_each(&self.bursts, &self.alone.create));
        let (create, bound) = self.saturated(&bursts, seconds_per_create);
        let create = self.complete(create, |of| &of.create);

        let (life, mut stop) = (median(&self.seconds_per_life), Cost::default());
        stop.cpu = column(&self.churn.stop, |s| s.cpu);
        let reported = mean(&column(&self.churn.create, |s| s.cpu)) + mean(&stop.cpu);
        let is_serial = mean(&create.launch).max(mean(&create.lock)) >= SATURATED * life;
        if !is_serial && self.keeps_cores_busy(reported, life) {
            let of_create = mean(&create.cpu) - mean(&column(&bursts, |s| s.cpu));
            let unreported = (life * self.cores - reported - of_create).max(0.0);
            stop.cpu.iter_mut().for_each(|cpu| *cpu += unreported);
        } else if !is_serial {
            stop.lock.push(life - mean(&create.lock));
        }
        let mechanisms = self.probes.infer(self.cores);
        let cpu = column(&self.alone.exec, |s| s.cpu + mechanisms.uncharged);
        let exec = Cost { cpu, ..Cost::default() };
        let mount = self.per_layer();
        Inference {
            create,
            exec: self.complete(exec, |of| &of.exec),
            stop: self.complete(stop, |of| &of.stop),
            lifecycle: self.lifecycle(),
            bound,
            seconds_per_create,
            per_byte: [
                self.per_byte(|of| &of.create, mount.map_or(0.0, |[cpu, _]| cpu)),
                self.per_byte(|of| &of.exec, 0.0),
                self.per_byte(|of| &of.stop, 0.0),
                self.per_byte(|of| &of.transfer, 0.0),
            ],
            mechanisms,
            mount,
        }
    }

    /// Whether operations that report so much `cpu`, one in `seconds_each`, saturate the cores. The
    /// host uses more than they report, by as much as in the churn.
    fn keeps_cores_busy(&self, cpu: f64, seconds_each: f64) -> bool {
        let Samples { host_cpu, reported_cpu, .. } = self.churn;
        let factor = if reported_cpu > 0.0 { (host_cpu / reported_cpu).max(1.0) } else { 1.0 };
        cpu * factor / self.cores >= SATURATED * seconds_each
    }

    /// Returns the cost that explains why a saturated node takes `seconds_each` per operation.
    fn saturated(&self, samples: &[Sample], seconds_each: f64) -> (Cost, Bound) {
        // The launcher is preempted during a few launches, for the sake of all. So each pays the mean.
        let mut launch = vec![mean(&column(samples, |s| s.launch))];
        let mut cpu = column(samples, |s| s.cpu);
        let (launcher_use, cores_use) =
            (mean(&launch) / seconds_each, mean(&cpu) / self.cores / seconds_each);
        let mut lock = Vec::new();
        let bound = if launcher_use >= SATURATED && launcher_use > cores_use {
            launch = vec![seconds_each];
            Bound::Launcher
        } else if self.keeps_cores_busy(mean(&cpu), seconds_each) {
            cpu = with_mean(&cpu, seconds_each * self.cores);
            Bound::Cores
        } else {
            lock.push(seconds_each);
            Bound::Lock
        };
        (Cost { launch, cpu, lock, ..Cost::default() }, bound)
    }

    fn lifecycle(&self) -> Vec<(&'static str, Cost)> {
        let seconds_per_restore = seconds_each(&self.restores, &self.alone.restore);
        let restores = (&self.restores.concat()[..], seconds_per_restore);
        let (resets, none) = ((&self.resets[..], median(&self.seconds_per_reset)), (&[][..], 0.0));
        let kinds: [(_, Operation, _); 5] = [
            ("restore", |of| &of.restore, restores),
            ("fork", |of| &of.fork, none),
            ("pause", |of| &of.pause, none),
            ("resume", |of| &of.resume, none),
            ("reset", |of| &of.reset, resets),
        ];
        let measured = kinds.into_iter().filter(|(_, of, _)| !of(&self.alone).is_empty());
        let infer = |(name, operation, (burst, seconds_each)): (_, Operation, (&[Sample], _))| {
            let part = |of: fn(&Sample) -> f64| column(operation(&self.alone), of);
            let cost = match burst {
                [] => Cost { launch: part(|s| s.launch), cpu: part(|s| s.cpu), ..Cost::default() },
                _ => self.saturated(burst, seconds_each).0,
            };
            (name, self.complete(cost, operation))
        };
        measured.map(infer).collect()
    }

    fn per_layer(&self) -> Option<[f64; 2]> {
        let added = |part: fn(&Sample) -> f64| {
            let [with, without] =
                [&self.mounting, &self.alone.create].map(|of| median(&column(of, part)));
            (with - without).max(0.0) / f64::from(MOUNTED)
        };
        (!self.mounting.is_empty()).then(|| [added(|s| s.cpu), added(|s| s.wall - s.cpu)])
    }

    /// Returns the CPU time per byte that paging adds to an operation, after `other` is deducted.
    fn per_byte(&self, operation: Operation, other: f64) -> Option<f64> {
        let [with, without] =
            [&self.paging, &self.alone].map(|of| median(&column(operation(of), |s| s.cpu)));
        Some((with - without - other) / PAGED as f64).filter(|cost| *cost > 0.0)
    }

    /// Adds the two waits to a cost. What an operation takes alone beyond its other parts is
    /// `wait`. What it takes under load beyond that, and beyond processor sharing, is `dispatch`.
    fn complete(&self, cost: Cost, operation: Operation) -> Cost {
        let [alone, loaded] =
            [&self.alone, &self.loaded].map(|of| sorted(&column(operation(of), |s| s.wall)));
        let own = mean(&cost.launch) + mean(&cost.cpu) + mean(&cost.lock);
        let sharing = mean(&cost.cpu) * (threads_under_load(self.cores) - 1.0);
        // Samples are matched by rank, so that the spread of the time alone is not counted twice.
        let excess = |(rank, wall): (usize, &f64)| {
            (wall - alone[(2 * rank + 1) * alone.len() / (2 * loaded.len())].max(own) - sharing)
                .max(0.0)
        };
        Cost {
            dispatch: loaded.iter().enumerate().map(excess).collect(),
            wait: alone.iter().map(|wall| (wall - own).max(0.0)).collect(),
            ..cost
        }
    }
}

/// Returns the threads on a core while one operation runs beside the spinners.
pub fn threads_under_load(cores: f64) -> f64 {
    f64::from(SPINNERS_PER_CORE) + 1.0 / cores
}

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len().max(1) as f64
}

/// Returns the median, or 0 if there are no values.
pub fn median(values: &[f64]) -> f64 {
    let sorted = sorted(values);
    let middle = sorted.len().saturating_sub(1) / 2..=sorted.len() / 2;
    sorted.get(middle).map_or(0.0, mean)
}

pub fn sorted(values: &[f64]) -> Vec<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted
}

/// Returns the seconds per operation: a burst's length, less the one wait that overlaps no other
/// work, over its size. The median over all bursts ignores one that was disturbed.
fn seconds_each(bursts: &[Vec<Sample>], alone: &[Sample]) -> f64 {
    let wait = median(&column(alone, |sample| sample.wall - sample.cpu));
    let each = |burst: &Vec<Sample>| {
        let length = burst.iter().map(|sample| sample.wall).fold(0.0, f64::max);
        (length - wait).max(length / 2.0) / burst.len() as f64
    };
    median(&bursts.iter().map(each).collect::<Vec<_>>())
}

fn column(samples: &[Sample], of: impl Fn(&Sample) -> f64) -> Vec<f64> {
    samples.iter().map(of).collect()
}

fn with_mean(values: &[f64], wanted: f64) -> Vec<f64> {
    let factor = wanted / mean(values);
    values.iter().map(|value| value * factor).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A host of four cores that reports these times for a create and 1 s of CPU for a stop, and
    /// on which each further create lengthens a burst by `slope`.
    fn host(launch: f64, cpu: f64, slope: f64, life: f64) -> Inference {
        measured(launch, cpu, slope, life).infer()
    }

    fn measured(launch: f64, cpu: f64, slope: f64, life: f64) -> Measurements {
        let (create, stop) = (
            |wall| Sample { wall, cpu, launch, end: 0.0 },
            vec![Sample { wall: 9.0, cpu: 1.0, launch: 0.0, end: 0.0 }],
        );
        Measurements {
            cores: 4.0,
            alone: Samples {
                create: vec![create(20.0)],
                stop: stop.clone(),
                pause: stop.clone(),
                reset: vec![create(30.0)],
                ..Samples::default()
            },
            loaded: Samples { create: vec![create(33.0)], ..Samples::default() },
            bursts: [10, 20, 40]
                .map(|size| vec![create(20.0 - cpu + slope * size as f64); size])
                .into(),
            churn: Samples { create: vec![create(0.0)], stop, ..Samples::default() },
            restores: Vec::new(),
            resets: vec![Sample { wall: 0.0, cpu: 11.0, launch, end: 0.0 }],
            seconds_per_reset: vec![3.0],
            seconds_per_life: vec![life],
            mounting: vec![Sample { wall: 32.0, cpu: cpu + 4.0, launch, end: 0.0 }],
            paging: Samples {
                create: vec![Sample { wall: 0.0, cpu: cpu + 3.0, launch, end: 0.0 }],
                stop: vec![Sample { wall: 0.0, cpu: 5.0, launch, end: 0.0 }],
                transfer: vec![Sample { wall: 0.0, cpu: 8.0, launch, end: 0.0 }],
                ..Samples::default()
            },
            probes: Probes::default(),
        }
    }

    fn means(cost: &Cost) -> [f64; 4] {
        [&cost.launch, &cost.cpu, &cost.lock, &cost.wait].map(|part| mean(part))
    }

    #[test]
    fn on_busy_cores_a_cost_includes_the_work_that_nobody_was_charged_for() {
        let inference = host(0.5, 7.0, 2.0, 2.5);
        assert_eq!(
            (inference.bound, means(&inference.create)),
            (Bound::Cores, [0.5, 8.0, 0.0, 11.5])
        );
        // As one of nine threads on four cores, its 8 s of work take 18: that explains 30 s of 33.
        assert_eq!(inference.create.dispatch, [3.0]);
        // A life takes 10 core-seconds, of which its create has 8.
        assert_eq!(means(&inference.stop), [0.0, 2.0, 0.0, 7.0]);
    }

    #[test]
    fn cores_that_are_busy_with_unreported_work_are_no_lock() {
        // Creates report a third of the cores' time, and the host uses 2.5 times what is reported.
        let mut measured = measured(0.5, 4.0, 3.0, 4.0);
        (measured.churn.host_cpu, measured.churn.reported_cpu) = (25.0, 10.0);
        let inference = measured.infer();
        assert_eq!(
            (inference.bound, means(&inference.create)),
            (Bound::Cores, [0.5, 12.0, 0.0, 7.5])
        );
        assert_eq!(means(&inference.stop), [0.0, 4.0, 0.0, 5.0]);
    }

    #[test]
    fn a_limit_that_neither_cores_nor_launcher_explain_is_a_lock() {
        let inference = host(0.5, 4.0, 3.0, 5.0);
        assert_eq!(
            (inference.bound, means(&inference.create)),
            (Bound::Lock, [0.5, 4.0, 3.0, 12.5])
        );
        assert_eq!(means(&inference.stop), [0.0, 1.0, 2.0, 6.0]);
    }

    #[test]
    fn a_byte_or_a_layer_costs_what_it_adds_if_that_was_measured() {
        let inference = host(0.5, 4.0, 3.0, 5.0);
        let of_all = inference.per_byte.map(|cost| cost.map(|it| it * PAGED as f64));
        assert_eq!(of_all, [Some(2.0), None, Some(4.0), Some(8.0)]);
        assert_eq!(inference.mount, Some([1.0, 2.0]));
    }

    #[test]
    fn only_a_measured_operation_has_a_cost_and_a_reset_that_of_its_throughput() {
        let lifecycle = host(0.5, 4.0, 3.0, 5.0).lifecycle;
        let costs: Vec<_> = lifecycle.iter().map(|(name, cost)| (*name, means(cost))).collect();
        assert_eq!(costs, [("pause", [0.0, 1.0, 0.0, 8.0]), ("reset", [0.5, 12.0, 0.0, 17.5])]);
    }

    #[test]
    fn a_stall_of_the_launcher_is_shared_among_the_creates_of_all_bursts() {
        let mut measured = measured(0.5, 7.0, 2.0, 2.5);
        measured.bursts[0][0].launch += 35.0;
        assert_eq!(measured.infer().create.launch, [0.5 + 35.0 / 70.0]);
    }

    #[test]
    fn a_busy_launcher_is_no_lock() {
        let inference = host(1.75, 2.0, 2.0, 2.0);
        assert_eq!(
            (inference.bound, means(&inference.create)),
            (Bound::Launcher, [2.0, 2.0, 0.0, 16.0])
        );
        assert_eq!(means(&inference.stop), [0.0, 1.0, 0.0, 8.0]);
    }
}
