//! Reads the keys of a workload that concern retries, snapshots, tenants and the cloud.

use sandtable_model::distribution::Distribution;
use sandtable_model::lineage;
use sandtable_model::scenario::options::{Fork, PauseIdle, Profile, Retry, WorkloadOptions};
use sandtable_model::scenario::supply::{Pool, Project};
use sandtable_model::scenario::{Arrivals, Workload};
use sandtable_model::units::Span;

use super::field::{Field, Fields};
use super::{quantity, workloads};
use crate::error::Error;

pub const KEYS: [&str; 8] =
    ["group", "retry", "fork", "restore", "pause_idle", "project", "pool", "cloud"];

/// Gives a workload all of its options but its job, and the shape of its pool's members.
pub fn read(
    workload: &mut Workload,
    fields: &Fields<'_>,
    (projects, pools): (&[Project], &[Pool]),
    notes: &mut Vec<String>,
) -> Result<(), Error> {
    let position = |key, names: Vec<&str>| {
        fields.unless_false(key, |field| {
            field.choice(key, &names).map_err(|error| {
                let sized = if key == "pool" { " whose `size` is above 0" } else { "" };
                error.or_help(format!("it needs a table [{key}s.NAME]{sized}"))
            })
        })
    };
    workload.options = WorkloadOptions {
        profile: profile(fields, &workload.arrivals)?,
        group: fields.maybe("group", |f| f.whole(1..=1_000_000))?,
        job: None,
        retry: fields.unless_false("retry", retry)?,
        fork: fields.unless_false("fork", fork)?,
        restore: fields.maybe("restore", Field::flag)?.unwrap_or(false),
        pause_idle: fields.unless_false("pause_idle", pause_idle)?,
        project: position("project", projects.iter().map(|it| it.name.as_str()).collect())?,
        pool: position("pool", pools.iter().map(|it| it.name.as_str()).collect())?,
        cloud: fields.maybe("cloud", Field::share_or_flag)?.unwrap_or(0.0),
    };
    if let Some(fork) = workload.options.fork
        && workload.recording().is_none()
        && workload.steps.as_ref().is_some_and(|steps| steps.largest() < fork.after)
    {
        return Err(fields
            .require("fork")?
            .error(format!("comes after step {}, which no sandbox takes", fork.after)));
    }
    let Some(Pool { members, .. }) = workload.options.pool.map(|pool| &pools[pool]) else {
        return Ok(());
    };
    if workload.options.fork.is_some() {
        return Err(fields
            .require("fork")?
            .error("cannot stand beside `pool`: a child would have no member"));
    }
    let overruled =
        ["backend", "cpu", "memory", "image", "loading", "prefetch", "restore", "cloud"];
    let overruled = overruled.into_iter().filter_map(|key| fields.get(key));
    notes.extend(
        overruled.map(|field| {
            format!("`{}` does nothing: the pool's members have their own", field.path)
        }),
    );
    (workload.backend, workload.cpu, workload.memory) =
        (members.backend, members.cpu.clone(), members.memory.clone());
    workload.resources.image.clone_from(&members.resources.image);
    (workload.resources.loading, workload.resources.prefetch) = (members.resources.loading, 0.0);
    (workload.options.restore, workload.options.cloud) = (false, 0.0);
    Ok(())
}

/// Of the `arrivals` among these fields.
pub fn profile(owner: &Fields<'_>, arrivals: &Arrivals) -> Result<Option<Profile>, Error> {
    let Some(fields) = owner.maybe("arrivals", workloads::arrival_fields)? else { return Ok(None) };
    let period = fields.maybe("period", Field::length)?;
    let Some(list) = fields.unless_false("profile", |field| Ok(field.clone()))? else {
        let stray = fields.get("period").filter(|_| !fields.has("profile"));
        return stray.map_or(Ok(None), |period| Err(period.error("needs a `profile`")));
    };
    let factors = list.list().into_iter().map(|item| item.number(0.0..=1e6));
    let factors = factors.collect::<Result<Vec<_>, _>>()?;
    let stretch = Span(
        period.map_or(86_400 * Span::SECOND.0, |period| period.0) / factors.len().max(1) as u64,
    );
    if matches!(arrivals, Arrivals::Closed { .. }) {
        Err(list.error("cannot stand beside `closed`, which has no rate"))
    } else if !factors.iter().any(|factor| *factor > 0.0) {
        Err(list.error("needs a factor above 0"))
    } else if stretch < Span::MILLISECOND {
        Err(list.error("leaves under 1ms of its `period` for each factor"))
    } else {
        Ok(Some(Profile { factors, stretch }))
    }
}

fn retry(field: &Field<'_>) -> Result<Retry, Error> {
    let fields =
        field.fields(&["timeout", "cancel", "attempts", "backoff", "factor", "max_backoff"])?;
    Ok(Retry {
        timeout: fields.maybe("timeout", Field::length)?,
        cancels: fields.maybe("cancel", Field::flag)?.unwrap_or(false),
        attempts: fields.maybe("attempts", |f| f.whole(1..=lineage::MOST + 1))?.unwrap_or(3),
        backoff: fields
            .maybe("backoff", Field::spans)?
            .unwrap_or(Distribution::Fixed(Span::SECOND)),
        factor: fields.maybe("factor", |f| f.number(1.0..=100.0))?.unwrap_or(2.0),
        longest: fields.maybe("max_backoff", |f| f.parse(quantity::span))?.unwrap_or(Span::LIMIT),
    })
}

fn fork(field: &Field<'_>) -> Result<Fork, Error> {
    let fields = field.fields(&["after", "children", "copy", "on"])?;
    Ok(Fork {
        after: fields.require("after")?.whole(0..=1_000_000_000)?,
        children: fields.require("children")?.whole(1..=lineage::MOST)?,
        copies: fields.maybe("copy", |f| f.choice("way", &["reflink", "full"]))? == Some(1),
        is_apart: fields.maybe("on", |f| f.choice("place", &["same-node", "other-node"]))?
            == Some(1),
    })
}

fn pause_idle(field: &Field<'_>) -> Result<PauseIdle, Error> {
    let fields = field.fields(&["after", "swap"])?;
    Ok(PauseIdle {
        after: fields.require("after")?.length()?,
        swap: fields.maybe("swap", Field::flag)?.unwrap_or(false),
    })
}
