//! Tells a create's own cost from its waiting for a core or the lock. A run records only their sum,
//! so the own cost is taken from the backends' distributions, where that is safe.

use std::collections::BTreeMap;

use sandtable_model::distribution::Distribution;
use sandtable_model::scenario::{Cost, Scenario};
use sandtable_model::units::Span;

use crate::results::Results;

/// What the time of some creates on the CPU, or at the lock, was made of.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Split {
    /// Their own cost explains all of it, or nearly.
    Own,
    /// Their own cost, these seconds or fewer, falls short of it.
    Contended {
        own: f64,
    },
    Unknown,
}

/// A part of a cost.
type Part = fn(&Cost) -> &Distribution<Span>;

/// With fewer draws than this, their mean may be far from the distribution's.
const ENOUGH_DRAWS: f64 = 200.0;
/// How far the time may exceed the estimate of a random cost before contention is blamed.
const MARGIN: f64 = 1.25;

/// For the slowest `share` of the sandboxes, which spent a mean of `seconds` on the CPU.
pub fn cpu(model: &Scenario, results: &Results, share: f64, seconds: f64) -> Split {
    let speed = model.nodes[0].speed;
    if seconds == 0.0 || (results.summary.world == "sim" && !cores_ran_short(results)) {
        Split::Own
    } else if model.nodes.iter().all(|group| group.speed == speed) {
        split(model, results, share, seconds, (|cost| &cost.cpu, speed))
    } else {
        Split::Unknown
    }
}

/// As [`cpu`], for the node's lock.
pub fn lock(model: &Scenario, results: &Results, share: f64, seconds: f64) -> Split {
    split(model, results, share, seconds, (|cost| &cost.lock, 1.0))
}

/// Whether some node ever had more runnable threads than cores.
pub fn cores_ran_short(results: &Results) -> bool {
    results.timeline.rows.iter().any(|row| row.runnable_threads() > row.busy_cores())
}

fn split(
    model: &Scenario,
    results: &Results,
    share: f64,
    seconds: f64,
    (part, speed): (Part, f64),
) -> Split {
    let own = own(model, results, share, part).map(|(cost, is_fixed)| (cost / speed, is_fixed));
    match own {
        _ if seconds == 0.0 => Split::Own,
        Some((own, is_fixed)) if seconds > own * if is_fixed { 1.001 } else { MARGIN } => {
            Split::Contended { own }
        }
        // The slowest need not be the costliest, so staying under that bound proves nothing.
        Some((_, is_fixed)) if is_fixed || share == 1.0 => Split::Own,
        _ => Split::Unknown,
    }
}

/// The mean of a part of the create's cost. For a `share` below 1, the most that it could be: the
/// mean over the costliest creates. Also whether each backend's is fixed.
fn own(model: &Scenario, results: &Results, share: f64, part: Part) -> Option<(f64, bool)> {
    let summary = &results.summary;
    let mut creates = BTreeMap::<_, f64>::new();
    for workload in &model.workloads {
        let ready = summary.workloads.get(&workload.name)?.time_to_ready_s.count;
        *creates.entry(workload.backend).or_default() += ready as f64;
    }
    // Each backend's distribution in slices, finer towards its tail: (seconds, creates).
    let (mut slices, mut is_fixed) = (Vec::new(), true);
    for (backend, creates) in creates {
        let cost = part(&model.backends[backend.index()].create);
        if let Distribution::Fixed(cost) = cost {
            slices.push((cost.seconds(), creates));
            continue;
        }
        is_fixed = false;
        let edge = |n: u32| 1.0 - libm::pow(0.9, n.into());
        slices.extend((0..120).map(|n| {
            let (low, high) = (edge(n), edge(n + 1));
            (cost.quantile((low + high) / 2.0).seconds(), creates * (high - low))
        }));
    }
    slices.sort_by(|a, b| b.0.total_cmp(&a.0));
    let wanted = (summary.all.time_to_ready_s.count as f64 * share).ceil();
    let (mut left, mut sum) = (wanted, 0.0);
    for (seconds, creates) in slices {
        sum += seconds * creates.min(left);
        left -= creates.min(left);
    }
    // A real host charges what it likes.
    (summary.world == "sim" && (is_fixed || wanted >= ENOUGH_DRAWS))
        .then_some((sum / wanted, is_fixed))
}
