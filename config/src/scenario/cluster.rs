//! Reads `[nodes]`, `[scheduler]` and `[backends]`.

use sandtable_model::ids::BackendId;
use sandtable_model::limits;
use sandtable_model::node_group::NodeGroup;
use sandtable_model::placement::Tuning;
use sandtable_model::scenario::{Backend, Cost, Scheduler, WhenFull};
use sandtable_model::units::{Bytes, Cores, Span};
use sandtable_model::usage::Usage;

use super::field::{Field, Fields};
use super::{quantity, resources};
use crate::error::Error;
use crate::scenario::policy::{self, Names};

const NODE_KEYS: [&str; 11] = [
    "count",
    "per_rack",
    "cores",
    "memory",
    "cpu_overcommit",
    "memory_overcommit",
    "max_sandboxes",
    "start_slots",
    "backends",
    "speed",
    "price",
];
const COST_KEYS: [&str; 13] = [
    "create",
    "exec",
    "stop",
    "restore",
    "fork",
    "child",
    "pause",
    "resume",
    "reset",
    "touch",
    "read",
    "mount",
    "calibration",
];
const SCHEDULER_KEYS: [&str; 12] = [
    "policy",
    "k",
    "affinity",
    "replicas",
    "probe_interval",
    "pull_interval",
    "overlay",
    "when_full",
    "queue_timeout",
    "missed_probes",
    "placement_timeout",
    "options",
];

pub fn backends(table: &Field<'_>) -> Result<Vec<Backend>, Error> {
    let backend = |(name, field): (&str, Field<'_>)| {
        let fields = field.fields(&[&COST_KEYS[..], &resources::BACKEND_KEYS].concat())?;
        let (restore, child) = (fields.maybe("restore", cost)?, fields.maybe("child", cost)?);
        let cost = |key| fields.maybe(key, cost).map(Option::unwrap_or_default);
        Ok(Backend {
            name: name.into(),
            create: cost("create")?,
            exec: cost("exec")?,
            stop: cost("stop")?,
            restore,
            child,
            fork: cost("fork")?,
            pause: cost("pause")?,
            resume: cost("resume")?,
            reset: cost("reset")?,
            touch: fields.maybe("touch", |f| f.parse(quantity::bandwidth))?,
            read: fields.maybe("read", |f| f.parse(quantity::bandwidth))?,
            mount: fields.maybe("mount", mount)?.unwrap_or_default(),
            memory: resources::memory_rules(&fields)?,
        })
    };
    table.named()?.into_iter().map(backend).collect()
}

/// The backend that `field` names.
pub fn backend_id(field: &Field<'_>, backends: &[Backend]) -> Result<BackendId, Error> {
    field.lookup("backend", backends, |backend| &backend.name).map(BackendId)
}

pub fn node_groups(table: &Field<'_>, backends: &[Backend]) -> Result<Vec<NodeGroup>, Error> {
    let (mut groups, mut total) = (Vec::new(), 0);
    for (name, fields) in
        table.tables(&[&NODE_KEYS[..], &resources::NODE_KEYS].concat(), "metal")?
    {
        let count = fields.maybe("count", |f| f.whole(0..=limits::NODES))?.unwrap_or(1);
        total += count;
        if total > limits::NODES {
            return Err(fields
                .get("count")
                .unwrap_or(fields.field)
                .error("takes the count of nodes over the limit of 1000000"));
        }
        if count > 0 {
            groups.push(node_group(name, count as u32, &fields, backends)?);
        }
    }
    Ok(groups)
}

/// One node on which nothing is ever short.
pub fn ideal_node() -> NodeGroup {
    NodeGroup {
        name: "ideal".into(),
        count: 1,
        cores: None,
        memory: None,
        capacity: Usage::UNLIMITED,
        start_slots: None,
        backends: None,
        speed: 1.0,
        storage: Default::default(),
        crowding: Default::default(),
        is_rented: false,
    }
}

pub fn scheduler(
    table: &Field<'_>,
    nodes: usize,
    names: Names,
    notes: &mut Vec<String>,
) -> Result<Scheduler, Error> {
    let fields = table.fields(&SCHEDULER_KEYS)?;
    let tuning = Tuning {
        k: fields.maybe("k", |f| f.whole(1..=limits::NODES))?.unwrap_or(2) as usize,
        affinity: fields.maybe("affinity", |f| f.parse(quantity::tolerance))?.unwrap_or(0.5),
    };
    let most_replicas = limits::REPLICAS.min(limits::VIEW_ENTRIES / nodes as u64);
    let span = |key| fields.maybe(key, |f| f.parse(quantity::span));
    let interval = |key| span(key).map(|span| span.filter(|span| *span > Span::ZERO));
    let when_full = fields.maybe("when_full", |f| f.choice("answer", &["queue", "reject"]))?;
    Ok(Scheduler {
        policy: policy::named(&fields, tuning, names, notes)?,
        replicas: fields.maybe("replicas", |f| f.whole(1..=most_replicas))?.unwrap_or(1) as u32,
        probe_interval: interval("probe_interval")?,
        pull_interval: interval("pull_interval")?,
        overlay: fields.maybe("overlay", Field::flag)?.unwrap_or(true),
        when_full: [WhenFull::Queue, WhenFull::Reject][when_full.unwrap_or(0)],
        queue_timeout: span("queue_timeout")?,
        missed_probes: fields.maybe("missed_probes", |f| f.whole(1..=1_000_000))?.unwrap_or(3)
            as u32,
        placement_timeout: fields.maybe("placement_timeout", Field::length)?,
    })
}

pub fn cost(field: &Field<'_>) -> Result<Cost, Error> {
    let fields = field.fields(&["launch", "dispatch", "cpu", "lock", "wait"])?;
    Ok(Cost {
        launch: fields.maybe("launch", Field::spans)?.unwrap_or_default(),
        dispatch: fields.maybe("dispatch", Field::spans)?.unwrap_or_default(),
        cpu: fields.maybe("cpu", |f| f.distribution(quantity::work))?.unwrap_or_default(),
        lock: fields.maybe("lock", Field::spans)?.unwrap_or_default(),
        wait: fields.maybe("wait", Field::spans)?.unwrap_or_default(),
    })
}

fn mount(field: &Field<'_>) -> Result<[Span; 2], Error> {
    let fields = field.fields(&["cpu", "wait"])?;
    Ok([
        fields.maybe("cpu", |f| f.parse(quantity::work))?.unwrap_or_default(),
        fields.maybe("wait", |f| f.parse(quantity::span))?.unwrap_or_default(),
    ])
}

fn node_group(
    name: &str,
    count: u32,
    fields: &Fields<'_>,
    backends: &[Backend],
) -> Result<NodeGroup, Error> {
    fields.maybe("per_rack", |f| f.whole(1..=limits::NODES))?;
    let cores = fields.require("cores")?.whole(1..=1_000_000_000)?;
    let memory = fields.maybe("memory", |field| match field.parse(quantity::bytes)? {
        Bytes::ZERO => Err(field.error("must be more than 0").help("leave it out for no limit")),
        memory => Ok(memory),
    })?;
    // In millionths, so that 3 cores at 1.1 hold exactly 33 reservations of 0.1.
    let overcommit = |key, amount: u64| -> Result<u64, Error> {
        let factor = fields.maybe(key, |f| f.number(0.000_001..=1e9))?.unwrap_or(1.0);
        let scaled = u128::from(amount) * (factor * 1e6).round() as u128 / 1_000_000;
        Ok(u64::try_from(scaled).unwrap_or(u64::MAX))
    };
    let memory_capacity = overcommit("memory_overcommit", memory.unwrap_or_default().0)?;
    let allowed = fields.maybe("backends", |field| {
        let ids = field.list().into_iter().map(|name| backend_id(&name, backends));
        ids.collect::<Result<std::collections::BTreeSet<_>, _>>()
    })?;
    Ok(NodeGroup {
        name: name.into(),
        count,
        cores: Some(cores as u32),
        memory,
        capacity: Usage {
            cpu: Cores(overcommit("cpu_overcommit", cores * Cores::ONE.0)?),
            memory: Bytes(memory.map_or(u64::MAX, |_| memory_capacity)),
            sandboxes: fields
                .maybe("max_sandboxes", |f| f.whole(1..=u64::MAX))?
                .unwrap_or(u64::MAX),
        },
        start_slots: fields
            .maybe("start_slots", |f| f.whole(1..=u32::MAX.into()))?
            .map(|n| n as u32),
        backends: allowed.map(Vec::from_iter),
        speed: fields.maybe("speed", |f| f.number(0.000_001..=1e6))?.unwrap_or(1.0),
        storage: resources::storage(fields)?,
        crowding: resources::crowding(fields)?,
        is_rented: false,
    })
}
