//! A fingerprint of the work that a scenario asks for, which is small enough to store in a baseline.

use std::collections::{BTreeMap, BTreeSet};

use sandtable_model::random::Stream;
use sandtable_model::resources::RAMP_STEPS;
use sandtable_model::scenario::{self as model, Arrivals, Workload};
use sandtable_workload::{Script, open_arrivals};
use serde::{Deserialize, Serialize};

use crate::scenario::{Scenario, dotted};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Work {
    /// For each workload, a hash of what its sandboxes ask for. It decides whether the work is the
    /// same, however that is spelled, and also covers a trace's rows.
    workloads: BTreeMap<String, String>,
    /// The keys that describe the work, which are kept in order to name what changed.
    settings: BTreeMap<String, String>,
}

/// This many draws tell two distributions apart. A trace is hashed whole.
const SANDBOXES: u64 = 5_000;
const STEPS: u64 = 4;
/// So many sandboxes of a workload with phases are hashed with all their steps.
const PHASED: u64 = 50;
/// These keys say how the platform serves a workload, and so are no part of the work.
const NOT_WORK: [&str; 13] = [
    "restore",
    "pause_idle",
    "project",
    "pool",
    "cloud",
    "backend",
    "ttl",
    "idle_timeout",
    "loading",
    "prefetch",
    "class",
    "cpu_limit",
    "cpu_period",
];

impl Work {
    pub fn of(scenario: &Scenario) -> Self {
        let workloads = &scenario.model.workloads;
        let is_work = |path: &[String]| match path {
            [key] => key == "duration" || key == "warmup",
            [kind, name, key, ..] if kind == "workloads" => {
                workloads.iter().any(|workload| workload.name == *name)
                    && !NOT_WORK.contains(&key.as_str())
            }
            _ => false,
        };
        let settings = scenario.values().into_iter().filter(|(path, _)| is_work(path));
        Self {
            workloads: workloads
                .iter()
                .map(|workload| (workload.name.clone(), hash(scenario, workload)))
                .collect(),
            settings: settings.map(|(path, value)| (dotted(&path), value)).collect(),
        }
    }

    /// Says how the work differs from `earlier`, in a phrase for each change.
    pub fn changes(&self, earlier: &Self) -> Vec<String> {
        let names: BTreeSet<_> = self.workloads.keys().chain(earlier.workloads.keys()).collect();
        let keys: BTreeSet<_> = self.settings.keys().chain(earlier.settings.keys()).collect();
        let mut changes = Vec::new();
        for name in names {
            let own = format!("{}.", dotted(&["workloads", name]));
            let keys = keys.iter().filter(|key| key.starts_with(&own) || !key.contains('.'));
            let changed = keys.filter_map(|key| {
                let [was, is] = [earlier, self]
                    .map(|work| work.settings.get(*key).map_or("unset", String::as_str));
                (was != is).then(|| format!("{key} is {is}, not {was}"))
            });
            let found = match (
                earlier.workloads.get(name),
                self.workloads.get(name),
                changed.collect::<Vec<_>>(),
            ) {
                (was, is, _) if was == is => continue,
                (None, ..) => vec![format!("the workload {name} is new")],
                (_, None, _) => vec![format!("the workload {name} is gone")],
                (.., keys) if keys.is_empty() => {
                    vec![format!("the sandboxes of {name} ask for other things")]
                }
                (.., keys) => keys,
            };
            for change in found {
                if !changes.contains(&change) {
                    changes.push(change);
                }
            }
        }
        changes
    }
}

/// Hashes the work with one fixed seed, so that the seed is no part of it.
fn hash(scenario: &Scenario, workload: &Workload) -> String {
    let alone = model::Scenario {
        seed: 0,
        workloads: vec![workload.clone()],
        pools: Vec::new(),
        ..scenario.model.clone()
    };
    let (script, mut hash) = (&Script::all(&alone)[0], Stream::default());
    let mut add = |words: &[u64]| hash = words.iter().copied().fold(hash, Stream::child);
    add(&[alone.end().0, scenario.warmup.0, workload.count.unwrap_or(0), workload.start.0]);
    let (sandboxes, steps) = match &workload.arrivals {
        Arrivals::Trace(recording) => (recording.count(), None),
        Arrivals::Closed { clients, retry } => {
            add(&[*clients, retry.quantile(0.25).0, retry.quantile(0.75).0]);
            (SANDBOXES, Some(STEPS))
        }
        _ => (SANDBOXES, Some(STEPS)),
    };
    if let Some(job) = &workload.options.job {
        add(&[job.count.unwrap_or(0), job.start.0, job.wait_for.to_bits()]);
        for share in [0.25, 0.5, 0.99] {
            let steps = job.steps.as_ref().map_or(0, |steps| steps.quantile(share));
            add(&[steps, job.batch.quantile(share), job.train.quantile(share).0]);
        }
        if let Some(pacing) = job.pacing.as_ref().filter(|_| !job.is_lockstep()) {
            let limits = [pacing.max_staleness, pacing.max_running];
            add(&limits.map(|limit| limit.unwrap_or(u64::MAX)));
            add(&[pacing.ahead.to_bits(), pacing.update_every, job.stragglers as u64]);
            add(&[pacing.in_order.into(), pacing.drains.into()]);
            add(&[0.25, 0.5, 0.99].map(|share| pacing.update.quantile(share).0));
        }
    }
    workload.options.verifier.inspect(|_| add(&[1]));
    workload.options.fork.inspect(|fork| add(&[fork.after, fork.children]));
    let resources = &workload.resources;
    for shape in resources.image.iter().map(|shape| &alone.store.layers[*shape as usize]) {
        add(&[shape.size.0, shape.common.0, shape.private.0, shape.variants.into()]);
    }
    if !resources.image.is_empty()
        || !resources.writes.is_zero()
        || resources.pack.is_some()
        || resources.uses_memory(&Default::default())
    {
        add(&[0.25, 0.5, 0.99].map(|share| resources.scratch.quantile(share).0));
        for needs in (0..SANDBOXES).map(|index| script.sandbox(index).needs) {
            add(&[needs.image.into(), needs.writes.0, needs.resident.0, needs.growth.0]);
        }
    }
    // These count only where they are used, so that the hash of other work stays as it is stored.
    if !resources.reads.is_zero() {
        add(&[0.25, 0.5, 0.99].map(|share| resources.reads.quantile(share).0));
        add(&[resources.io_size.0]);
    }
    if resources.cleanup.0 > 0 {
        add(&[resources.cleanup.0]);
    }
    if resources.ramp > 0.0 {
        add(&[resources.ramp.to_bits(), RAMP_STEPS]);
    }
    if resources.cold_share > 0.0 {
        add(&[resources.cold_share.to_bits()]);
    }
    // Far more than the sandboxes, so as to reach past a large first burst.
    open_arrivals(&alone).take(sandboxes.max(200_000) as usize).for_each(|(_, at)| add(&[at.0]));
    for index in 0..sandboxes {
        let (reserved, plan) = (script.reserved(index), script.plan(index));
        let lifetime = plan.lifetime.map_or(u64::MAX, |lifetime| lifetime.0);
        add(&[
            reserved.cpu.0,
            reserved.memory.0,
            plan.steps.into(),
            lifetime,
            script.linger(index).0,
        ]);
        // A later phase may differ though the first steps do not.
        let steps = steps.filter(|_| workload.options.phases.is_empty() || index >= PHASED);
        let most = steps.unwrap_or(if plan.steps == sandtable_workload::Plan::ENDLESS {
            STEPS
        } else {
            u64::MAX
        });
        for step in 0..u64::from(plan.steps).min(most) as u32 {
            let command = script.work(index, step);
            add(&[
                script.think(index, step).0,
                command.cpu.0,
                command.wait.0,
                command.threads.into(),
            ]);
            if resources.has_recorded_scratch {
                add(&[script.exec(index, step, 1).portion.scratch.0]);
            }
        }
    }
    format!("{:016x}", hash.bits())
}
