//! How like a trace a workload is: in what was fitted, and in what follows from that.

use std::collections::BTreeMap;
use std::sync::Arc;

use sandtable_model::api::Work;
use sandtable_model::recording::Recording;
use sandtable_model::scenario::{Arrivals, Scenario, Workload};
use sandtable_model::units::{Span, Time};
use sandtable_workload::{Script, open_arrivals};
use serde::Serialize;

use super::shape::{Sample, Unit, distance};
use super::thinks;
use crate::trace::outline::Outline;

/// A workload is drawn from until it has given this many sandboxes, or ten times as many commands.
const DRAWS: u64 = 100_000;
/// The peak of a workload is the median of so many seeds, unless it is larger than `DRAWS`.
const SEEDS: u64 = 9;
const QUANTITIES: [(&str, Unit); 9] = [
    ("gap", Unit::Time),
    ("cpu", Unit::Cores),
    ("memory", Unit::Bytes),
    ("steps", Unit::Count),
    ("think", Unit::Time),
    ("exec.cpu", Unit::Time),
    ("exec.wait", Unit::Time),
    ("exec.threads", Unit::Count),
    ("life", Unit::Time),
];

/// What `sim trace fit --json` prints.
#[derive(Serialize)]
pub struct Fit {
    pub format: u32,
    pub workloads: BTreeMap<String, Likeness>,
}

#[derive(Serialize)]
pub struct Likeness {
    pub sandboxes: u64,
    /// Without those that never vary from their default.
    pub quantities: Vec<Quantity>,
    /// With nothing short and no cost, at the trace's own count.
    pub peak_alive: Pair<u64>,
}

#[derive(Serialize)]
pub struct Quantity {
    pub name: &'static str,
    pub unit: Unit,
    /// Kolmogorov-Smirnov's.
    pub distance: f64,
    pub mean: Pair<f64>,
    pub p50: Pair<f64>,
    pub p99: Pair<f64>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Pair<T> {
    pub trace: T,
    pub workload: T,
}

impl Fit {
    /// `fitted` has one workload for each of `parts`.
    pub(super) fn of(parts: &BTreeMap<String, (Span, Arc<Recording>)>, fitted: &Scenario) -> Self {
        let bare = Scenario { workloads: Vec::new(), ..fitted.clone() };
        let draws = DRAWS / (parts.len() as u64).min(20);
        let likeness = |((name, (_, recording)), workload): (
            (&String, &(Span, Arc<Recording>)),
            &Workload,
        )| {
            let count = recording.sandboxes.len() as u64;
            let alone =
                |seed, workload| Scenario { seed, workloads: vec![workload], ..bare.clone() };
            let replayed = Workload {
                arrivals: Arrivals::Trace(recording.clone()),
                drawn_from: None,
                ..workload.clone()
            };
            let trace = alone(1, replayed);
            let many =
                alone(1, Workload { count: Some(draws), start: Time::ZERO, ..workload.clone() });
            let samples =
                samples(&trace, count, u64::MAX).into_iter().zip(samples(&many, draws, 10 * draws));
            let quantities = QUANTITIES
                .into_iter()
                .zip(samples)
                .filter_map(|(what, (a, b))| Quantity::new(what, [&a, &b]));
            let seeds = 1..=if count > DRAWS { 1 } else { SEEDS };
            let mut peaks: Vec<_> =
                seeds.map(|seed| peak(&alone(seed, workload.clone()))).collect();
            peaks.sort_unstable();
            let peak_alive = Pair { trace: peak(&trace), workload: peaks[peaks.len() / 2] };
            (
                name.clone(),
                Likeness { sandboxes: count, quantities: quantities.collect(), peak_alive },
            )
        };
        Self { format: 1, workloads: parts.iter().zip(&fitted.workloads).map(likeness).collect() }
    }
}

impl Likeness {
    /// What is further from the trace than a tenth, in its distribution or its mean.
    pub fn misses(&self) -> Vec<&'static str> {
        let is_off = |it: &&Quantity| {
            it.distance > 0.1 || (it.mean.workload - it.mean.trace).abs() > 0.1 * it.mean.trace
        };
        let Pair { trace, workload } = self.peak_alive;
        // A peak of n varies by about its root from one seed to the next.
        let is_peak_off =
            trace.abs_diff(workload) as f64 > (0.1 * trace as f64).max((trace as f64).sqrt());
        self.quantities
            .iter()
            .filter(is_off)
            .map(|it| it.name)
            .chain(is_peak_off.then_some("peak alive"))
            .collect()
    }
}

impl Quantity {
    fn new((name, unit): (&'static str, Unit), [trace, workload]: [&Sample; 2]) -> Option<Self> {
        let size = unit.size() as f64;
        let mean = Pair { trace: trace.mean()? / size, workload: workload.mean()? / size };
        let usual = if ["cpu", "exec.threads"].contains(&name) { 1.0 } else { 0.0 };
        let pair = |percent| Pair {
            trace: trace.percentile(percent) as f64 / size,
            workload: workload.percentile(percent) as f64 / size,
        };
        (mean.trace != usual || mean.workload != usual).then(|| Self {
            name,
            unit,
            distance: distance(trace, workload),
            mean,
            p50: pair(50),
            p99: pair(99),
        })
    }
}

/// Each of `QUANTITIES`, over the first sandboxes of a scenario's one workload.
fn samples(scenario: &Scenario, sandboxes: u64, most_steps: u64) -> [Sample; 9] {
    let script = &Script::all(scenario)[0];
    let mut values: [Vec<u64>; 9] = Default::default();
    let [gaps, cpus, memories, counts, idle, work, waits, threads, lives] = &mut values;
    let times: Vec<_> =
        open_arrivals(scenario).map(|(_, at)| at).take_while(|&at| at < Time::NEVER).collect();
    gaps.extend(times.windows(2).map(|pair| (pair[1] - pair[0]).0));
    let mut steps = Vec::new();
    for index in 0..sandboxes {
        if work.len() as u64 >= most_steps {
            break;
        }
        lives.push(life(script, index, &mut steps).0);
        cpus.push(script.reserved(index).cpu.0);
        memories.push(script.reserved(index).memory.0);
        counts.push(steps.len() as u64);
        idle.extend(thinks(steps.iter().map(|(think, _)| *think), script.linger(index)));
        work.extend(steps.iter().map(|(_, command)| command.cpu.0));
        waits.extend(steps.iter().map(|(_, command)| command.wait.0));
        threads.extend(steps.iter().map(|(_, command)| u64::from(command.threads)));
    }
    values.map(|values| Sample::new(values.into_iter()))
}

fn peak(scenario: &Scenario) -> u64 {
    let (script, mut steps) = (&Script::all(scenario)[0], Vec::new());
    let lives = open_arrivals(scenario)
        .zip(0..)
        .map(|((_, at), index)| (at, at + life(script, index, &mut steps)));
    let (starts, mut ends): (Vec<_>, Vec<_>) = lives.unzip();
    ends.sort_unstable();
    Outline::new(&starts, &ends, Default::default(), Default::default()).peak.1
}

/// How long a sandbox lives alone on an ideal node. What it does there is left in `steps`.
fn life(script: &Script, index: u64, steps: &mut Vec<(Span, Work)>) -> Span {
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
