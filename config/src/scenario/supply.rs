//! Reads `[projects]`, `[pools]` and `[cloud]`.

use petgraph::algo::toposort;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{Dfs, Walker};
use sandtable_model::limits;
use sandtable_model::node_group::NodeGroup;
use sandtable_model::scenario::Backend;
use sandtable_model::scenario::supply::{Cloud, Pool, Project, RateLimit};
use sandtable_model::units::Span;
use sandtable_model::usage::Usage;

use super::field::{Field, Fields};
use super::images::Images;
use super::{cluster, quantity, workloads};
use crate::error::Error;

const PROJECT_KEYS: [&str; 6] = ["parent", "max_sandboxes", "cpu", "memory", "rate", "burst"];
const DEEPEST_PROJECT: usize = 64;
const POOL_KEYS: [&str; 17] = [
    "size",
    "min",
    "spare",
    "idle_timeout",
    "uses",
    "lease",
    "reset",
    "restore",
    "backend",
    "cpu",
    "memory",
    "resident",
    "rewrites",
    "image",
    "loading",
    "prefetch",
    "class",
];
const CLOUD_KEYS: [&str; 5] = ["nodes", "above", "start_up", "idle_timeout", "spot_loss"];

pub fn projects(table: &Field<'_>) -> Result<Vec<Project>, Error> {
    let tables = table.tables(&PROJECT_KEYS, "team-a")?;
    let names: Vec<_> = tables.iter().map(|(name, _)| *name).collect();
    let mut parents = DiGraph::<(), ()>::new();
    names.iter().for_each(|_| _ = parents.add_node(()));
    for (child, (_, fields)) in tables.iter().enumerate() {
        if let Some(parent) = fields.maybe("parent", |f| f.choice("project", &names))? {
            parents.add_edge(NodeIndex::new(child), NodeIndex::new(parent), ());
        }
    }
    if let Err(circle) = toposort(&parents, None) {
        return Err(tables[circle.node_id().index()]
            .1
            .require("parent")?
            .error("leads in a circle"));
    }
    let project = |(at, (name, fields)): (usize, &(&str, Fields<'_>))| {
        let line = Dfs::new(&parents, NodeIndex::new(at)).iter(&parents).take(DEEPEST_PROJECT + 1);
        let line: Vec<_> = line.map(NodeIndex::index).collect();
        if line.len() > DEEPEST_PROJECT {
            return Err(fields
                .field
                .error(format!("is over the limit of {DEEPEST_PROJECT} nested projects")));
        }
        let quota = Usage {
            cpu: fields.maybe("cpu", |f| f.parse(quantity::cores))?.unwrap_or(Usage::UNLIMITED.cpu),
            memory: fields
                .maybe("memory", |f| f.parse(quantity::bytes))?
                .unwrap_or(Usage::UNLIMITED.memory),
            sandboxes: fields
                .maybe("max_sandboxes", |f| f.whole(0..=u64::MAX))?
                .unwrap_or(u64::MAX),
        };
        Ok(Project { name: (*name).into(), line, quota, rate: rate_limit(fields)? })
    };
    tables.iter().enumerate().map(project).collect()
}

/// All but those of size 0.
pub fn pools(
    table: &Field<'_>,
    known: (&[Backend], &Images),
    nodes: &[NodeGroup],
) -> Result<Vec<Pool>, Error> {
    let mut pools = Vec::new();
    for (name, fields) in table.tables(&POOL_KEYS, "warm")? {
        let size = fields.require("size")?.whole(0..=limits::SANDBOXES)?;
        // What the notes would say of a workload without commands does not hold for members.
        let members = workloads::workload(
            &fields.field.path,
            &fields,
            known,
            &mut Default::default(),
            &mut Vec::new(),
        )?;
        let Some(mut members) = members.filter(|_| size > 0) else { continue };
        members.options.restore = fields.maybe("restore", Field::flag)?.unwrap_or(false);
        let each = Usage::of(members.cpu.smallest(), members.memory.smallest());
        let own = nodes.iter().filter(|group| !group.is_rented && group.runs(members.backend));
        let room = own.fold(0u64, |room, group| {
            room.saturating_add(
                each.times_within(group.capacity).saturating_mul(group.count.into()),
            )
        });
        if size > room {
            let error = fields
                .require("size")?
                .error(format!("could never fit: the nodes hold at most {room} such members"));
            return Err(error.help("make the pool or its members smaller, or add nodes"));
        }
        let idle_timeout = fields.maybe("idle_timeout", Field::length)?;
        let count = |key| fields.maybe(key, |f| f.whole(0..=limits::SANDBOXES));
        pools.push(Pool {
            name: name.into(),
            size,
            min: count("min")?.unwrap_or(if idle_timeout.is_some() { 0 } else { size }).min(size),
            spare: count("spare")?.unwrap_or(0),
            idle_timeout,
            uses: fields.unless_false("uses", |f| f.whole(1..=u64::MAX))?,
            lease: fields.maybe("lease", cluster::cost)?.unwrap_or_default(),
            reset: (fields.maybe("reset", cluster::cost)?)
                .or_else(|| Some(known.0.get(members.backend.index())?.reset.clone()))
                .unwrap_or_default(),
            members,
        });
    }
    Ok(pools)
}

/// Marks its node group as rented. There is no cloud if that group has no nodes.
pub fn cloud(
    table: &Field<'_>,
    all_groups: &Field<'_>,
    nodes: &mut [NodeGroup],
) -> Result<Option<Cloud>, Error> {
    let fields = table.fields(&CLOUD_KEYS)?;
    let (field, names) = (fields.require("nodes")?, all_groups.named()?);
    let names: Vec<_> = names.into_iter().map(|(name, _)| name).collect();
    let name = names[field.choice("node group", &names)?];
    let Some(group) = nodes.iter().position(|group| group.name == name) else { return Ok(None) };
    if nodes.len() == 1 {
        return Err(field.error("leaves the cluster no nodes of its own"));
    }
    nodes[group].is_rented = true;
    Ok(Some(Cloud {
        group,
        above: fields.maybe("above", |f| f.parse(quantity::share))?.unwrap_or(1.0),
        start_up: fields.maybe("start_up", Field::spans)?.unwrap_or_default(),
        idle_timeout: fields
            .maybe("idle_timeout", |f| f.parse(quantity::span))?
            .unwrap_or_default(),
        mean_life: fields.unless_false("spot_loss", |f| f.mean_gap(1000.0))?,
    }))
}

fn rate_limit(fields: &Fields<'_>) -> Result<Option<RateLimit>, Error> {
    let burst = fields.maybe("burst", |f| f.whole(1..=limits::SANDBOXES))?;
    match (fields.unless_false("rate", |f| f.mean_gap(1e6))?, fields.get("burst")) {
        (None, Some(burst)) if !fields.has("rate") => Err(burst.error("needs a `rate`")),
        (gap, _) => Ok(gap.map(|gap| {
            let one_second = (Span::SECOND.0 + gap.0 / 2) / gap.0;
            RateLimit { gap, burst: burst.unwrap_or(one_second.max(1)) }
        })),
    }
}
