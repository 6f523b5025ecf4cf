//! Compares a fitted workload's sandboxes with the trace's, in the fitted amounts and in those that
//! follow from them.

use sandtable_model::api::Work;
use sandtable_model::scenario::Scenario;
use sandtable_model::units::{Bytes, Cores, Span};
use sandtable_workload::Script;
use serde::Serialize;

use super::demands::thinks;
use super::sample::{Reservoir, Sample, distance};
use super::shape::Unit;

/// A workload is drawn from until it has given this many sandboxes, or ten times as many commands.
pub(super) const DRAWS: u64 = 100_000;
const QUANTITIES: [(&str, Unit); 10] = [
    ("cpu", Unit::Cores),
    ("memory", Unit::Bytes),
    ("steps", Unit::Count),
    ("think", Unit::Time),
    ("exec.cpu", Unit::Time),
    ("exec.wait", Unit::Time),
    ("exec.threads", Unit::Count),
    ("life", Unit::Time),
    ("cpu × life", Unit::CoreSeconds),
    ("memory × life", Unit::MibSeconds),
];

#[derive(Serialize)]
pub struct Comparison {
    pub sandboxes: u64,
    /// The quantities compared, without those that never vary from their default.
    pub quantities: Vec<Quantity>,
    /// The most sandboxes alive on ideal nodes, at the trace's own count.
    pub peak_alive: Pair<u64>,
    /// The most arrivals in the window for which workload and trace differ most.
    pub peak_arrivals: Busiest,
    /// The names of the figures that differ from the trace's. A good fit has none.
    pub differs: Vec<&'static str>,
    /// Whether each sandbox is one of the trace's.
    pub whole: bool,
    pub arrivals: super::Pattern,
    /// How many sandboxes in a row are drawn as a group, and within how many groups they are shuffled.
    pub group: u64,
    pub shuffle: Option<u64>,
    /// The quantities that independent distributions got wrong, if that is why sandboxes are drawn
    /// whole.
    #[serde(skip)]
    pub needs_whole: Vec<&'static str>,
}

#[derive(Clone, Serialize)]
pub struct Quantity {
    pub name: &'static str,
    pub unit: Unit,
    /// The Kolmogorov-Smirnov distance between trace and workload.
    pub distance: f64,
    pub mean: Pair<f64>,
    pub p50: Pair<f64>,
    pub p99: Pair<f64>,
    #[serde(skip)]
    pub(super) differs: bool,
}

#[derive(Clone, Copy, Serialize)]
pub struct Pair<T> {
    pub trace: T,
    pub workload: T,
}

/// The most arrivals within a length of time.
#[derive(Clone, Copy, Serialize)]
pub struct Busiest {
    pub within_s: f64,
    #[serde(flatten)]
    pub most: Pair<u64>,
}

/// Each of `QUANTITIES`, over the sandboxes of a scenario's one workload.
pub(super) struct Amounts([Sample; 10]);

/// What must match the trace for a quantity to pass.
#[derive(Clone, Copy)]
pub(super) enum Criterion {
    Distribution,
    /// Only the mean must match, within the criterion error of this many values.
    MeanOf(usize),
}

impl Comparison {
    /// Whether each sandbox comes at about the time at which it came in the trace.
    pub fn is_in_order(&self) -> bool {
        self.shuffle.is_some_and(|shuffle| shuffle < self.sandboxes / self.group)
    }
}

impl Amounts {
    /// Draws the amounts of the first `sandboxes`, or of as many as have `most_steps` steps.
    pub fn drawn(scenario: &Scenario, sandboxes: u64, most_steps: u64) -> Self {
        let script = &Script::all(scenario)[0];
        let mut values: [Reservoir; 10] = Default::default();
        let [cpus, memories, counts, idle, work, waits, threads, lives, cpu_held, memory_held] =
            &mut values;
        let (mut steps, mut taken) = (Vec::new(), 0);
        for index in 0..sandboxes {
            if taken >= most_steps {
                break;
            }
            let (life, reserved) = (life(script, index, &mut steps), script.reserved(index));
            let held = |amount: u64, unit: u64| {
                (amount as f64 / unit as f64 * life.seconds() * 1e6) as u64
            };
            lives.push(life.0);
            cpus.push(reserved.cpu.0);
            memories.push(reserved.memory.0);
            cpu_held.push(held(reserved.cpu.0, Cores::ONE.0));
            memory_held.push(held(reserved.memory.0, Bytes::MIB.0));
            taken += steps.len() as u64;
            counts.push(steps.len() as u64);
            idle.extend(thinks(steps.iter().map(|(think, _)| *think), script.linger(index)));
            work.extend(steps.iter().map(|(_, command)| command.cpu.0));
            waits.extend(steps.iter().map(|(_, command)| command.wait.0));
            threads.extend(steps.iter().map(|(_, command)| u64::from(command.threads)));
        }
        Self(values.map(Sample::from))
    }

    /// Returns the amounts of a workload of distributions. Only those that combine several are
    /// drawn at random.
    pub fn fitted(scenario: &Scenario, draws: u64) -> Self {
        let (mut amounts, workload) =
            (Self::drawn(scenario, draws, 10 * draws), &scenario.workloads[0]);
        let [cpus, memories, counts, idle, work, waits, threads, lives, ..] = &mut amounts.0;
        (*cpus, *memories) =
            (Sample::of(&workload.cpu, draws), Sample::of(&workload.memory, draws));
        if let Some(steps) = &workload.steps {
            *counts = Sample::of(steps, draws);
            *idle = Sample::of(&workload.think, draws);
            *work = Sample::of(&workload.exec.cpu, draws);
            *waits = Sample::of(&workload.exec.wait, draws);
            *threads = Sample::of(&workload.exec.threads, draws);
            if let Some(lifetime) = workload.lifetime.as_ref().filter(|_| steps.is_zero()) {
                *lives = Sample::of(lifetime, draws);
            }
        }
        amounts
    }

    /// Compares these amounts, which are the trace's, with a workload's.
    pub fn compare(&self, workload: &Self) -> Vec<Quantity> {
        let [cpus, memories, ..] = &self.0;
        let pairs = QUANTITIES.into_iter().zip(self.0.iter().zip(&workload.0));
        let quantity = |((name, unit), (trace, workload)): (_, (_, &Sample))| {
            let criterion = match unit {
                Unit::CoreSeconds if !cpus.varies() => return None,
                Unit::MibSeconds if !memories.varies() => return None,
                Unit::CoreSeconds | Unit::MibSeconds => Criterion::MeanOf(workload.len()),
                _ => Criterion::Distribution,
            };
            Quantity::new(name, unit, [trace, workload], criterion)
        };
        pairs.filter_map(quantity).collect()
    }
}

impl Quantity {
    /// Compares one quantity. Returns `None` if it has no values, or only its default.
    pub(super) fn new(
        name: &'static str,
        unit: Unit,
        [trace, workload]: [&Sample; 2],
        criterion: Criterion,
    ) -> Option<Self> {
        let size = unit.size() as f64;
        let (theirs, ours) = (trace.mean()?, workload.mean()?);
        let usual = if ["cpu", "exec.threads"].contains(&name) { size } else { 0.0 };
        let pair = |percent| Pair {
            trace: trace.at(percent, 100) as f64 / size,
            workload: workload.at(percent, 100) as f64 / size,
        };
        let distance = distance(trace, workload);
        let is_mean_off = |draws| {
            let noise = if workload.is_exact() { 0.0 } else { 3.0 * trace.standard_error(draws) };
            (ours - theirs).abs() > noise.max(0.1 * theirs)
        };
        // A percentile beside a jump may fall on either side of it.
        let tail = workload.at(985, 1_000) as f64 * 0.9..=workload.at(995, 1_000) as f64 * 1.1;
        let differs = match criterion {
            Criterion::MeanOf(draws) => is_mean_off(draws),
            // A small trace is this far from its own distribution one time in twenty.
            Criterion::Distribution => {
                distance > (1.36 / (trace.len() as f64).sqrt()).max(0.1)
                    || is_mean_off(workload.len())
                    || trace.len() >= 1_000 && !tail.contains(&(trace.at(99, 100) as f64))
            }
        };
        (theirs != usual || ours != usual).then(|| Self {
            name,
            unit,
            distance,
            mean: Pair { trace: theirs / size, workload: ours / size },
            p50: pair(50),
            p99: pair(99),
            differs,
        })
    }
}

/// How long a sandbox lives alone on an ideal node. What it does there is left in `steps`.
pub(super) fn life(script: &Script, index: u64, steps: &mut Vec<(Span, Work)>) -> Span {
    let plan = script.plan(index);
    let (lifetime, mut now) = (plan.lifetime.unwrap_or_default(), Span::ZERO);
    steps.clear();
    // Tiny steps could take for ever to fill a long lifetime.
    for step in script.ideal_steps(index, 0).take(u64::from(plan.steps).min(10 * DRAWS) as usize) {
        if plan.repeats && step.issued >= lifetime {
            return lifetime.max(now);
        }
        now = step.idle_from;
        steps.push((step.think, step.work));
    }
    lifetime.max(now + script.linger(index))
}
