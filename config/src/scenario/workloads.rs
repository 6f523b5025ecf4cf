//! Reads `[workloads]`.

use sandtable_model::distribution::Distribution;
use sandtable_model::ids::BackendId;
use sandtable_model::limits;
use sandtable_model::recording::Recording;
use sandtable_model::scenario::{Arrivals, Backend, Exec, Workload};
use sandtable_model::units::{Cores, Span, Time};
use sandtable_workload::Plan;

use super::field::{Field, Fields};
use super::images::Images;
use super::merge::ARRIVAL_FORMS;
use super::traces::Traces;
use super::{cluster, commands, quantity, resources};
use crate::error::Error;

pub const KEYS: [&str; 17] = [
    "backend",
    "count",
    "start",
    "arrivals",
    "trace",
    "draw_from",
    "cpu",
    "memory",
    "steps",
    "think",
    "exec",
    "lifetime",
    "ttl",
    "idle_timeout",
    "exec_timeout",
    "max_output",
    "on_error",
];

/// Whether a trace does the job of this key of its workload, for every sandbox. It does not for
/// the children of one that `forks`.
pub fn is_given_by(recording: &Recording, key: &str, forks: bool) -> bool {
    match key {
        "count" | "arrivals" | "draw_from" | "lifetime" => true,
        "steps" | "think" | "exec" => recording.has_operations && !forks,
        "cpu" => recording.sandboxes.iter().all(|sandbox| sandbox.cpu.is_some()),
        "memory" => recording.sandboxes.iter().all(|sandbox| sandbox.memory.is_some()),
        _ => false,
    }
}

/// The workload, unless `count = 0` drops it.
pub fn workload(
    name: &str,
    fields: &Fields<'_>,
    (backends, images): (&[Backend], &Images),
    traces: &mut Traces,
    notes: &mut Vec<String>,
) -> Result<Option<Workload>, Error> {
    let count = fields.maybe("count", |f| f.whole(0..=u64::MAX - 1))?;
    if count == Some(0) {
        return Ok(None);
    }
    let (replayed, drawn_from) = traces.of_workload(name, fields, notes)?;
    let arrivals = match replayed {
        Some(recording) => Arrivals::Trace(recording),
        None => {
            fields.maybe("arrivals", arrivals)?.unwrap_or(Arrivals::Every(Distribution::default()))
        }
    };
    let has_lifetime = fields.has("lifetime") || fields.has("trace") || fields.has("draw_from");
    let commands = commands::commands(fields)?;
    let listed = commands.texts.len() as u64;
    let steps = match fields.maybe("steps", |f| f.counts(0, (Plan::ENDLESS - 1).into()))? {
        None if fields.has("exec") && has_lifetime => None,
        steps => Some(steps.unwrap_or(Distribution::Fixed(listed.max(fields.has("exec").into())))),
    };
    if fields.has("think") && !fields.has("exec") && !fields.has("steps") {
        notes.push(format!("`{}.think` does nothing without `exec` or `steps`", fields.field.path));
    }
    let exec = commands::exec(fields)?;
    let exec = |key| exec.as_ref().and_then(|exec| exec.get(key));
    Ok(Some(Workload {
        name: name.into(),
        backend: backend(fields, backends)?,
        count,
        start: Time::ZERO + fields.maybe("start", |f| f.parse(quantity::span))?.unwrap_or_default(),
        arrivals,
        drawn_from,
        cpu: fields
            .maybe("cpu", |f| f.distribution(quantity::cores))?
            .unwrap_or(Distribution::Fixed(Cores::ONE)),
        memory: fields.maybe("memory", |f| f.distribution(quantity::bytes))?.unwrap_or_default(),
        steps,
        think: fields.maybe("think", Field::spans)?.unwrap_or_default(),
        exec: Exec {
            cpu: exec("cpu")
                .map_or(Ok(Distribution::default()), |f| f.distribution(quantity::work))?,
            wait: exec("wait").map_or(Ok(Distribution::default()), |f| f.spans())?,
            threads: exec("threads")
                .map_or(Ok(Distribution::Fixed(1)), |f| f.counts(1, u16::MAX.into()))?,
        },
        commands,
        lifetime: fields.maybe("lifetime", Field::spans)?,
        ttl: fields.maybe("ttl", Field::spans)?,
        idle_timeout: fields.maybe("idle_timeout", Field::spans)?,
        resources: resources::resources(fields, images, notes)?,
        options: Default::default(),
    }))
}

fn backend(fields: &Fields<'_>, backends: &[Backend]) -> Result<BackendId, Error> {
    match fields.get("backend") {
        Some(field) => cluster::backend_id(&field, backends),
        None if backends.len() <= 1
            || fields.get("pool").is_some_and(|pool| pool.text().is_ok()) =>
        {
            Ok(BackendId(0))
        }
        None => {
            let names: Vec<_> = backends.iter().map(|backend| backend.name.as_str()).collect();
            let error =
                fields.field.error(format!("needs a `backend`, one of `{}`", names.join("`, `")));
            Err(error
                .help(format!("for example: --set {}.backend={}", fields.field.path, names[0])))
        }
    }
}

pub fn arrival_fields<'a>(field: &Field<'a>) -> Result<Fields<'a>, Error> {
    field.fields(&[&ARRIVAL_FORMS.concat()[..], &["profile", "period"]].concat())
}

pub fn arrivals(field: &Field<'_>) -> Result<Arrivals, Error> {
    let fields = arrival_fields(field)?;
    let form = fields.form(&ARRIVAL_FORMS)?;
    let field = fields.require(form)?;
    Ok(match form {
        "every" => Arrivals::Every(field.spans()?),
        "poisson" => Arrivals::Poisson { per_second: rate(&field)? },
        "bursts" => {
            let fields = field.fields(&["every", "size", "rate"])?;
            Arrivals::Bursts {
                every: fields.require("every")?.spans()?,
                size: fields.require("size")?.counts(1, u64::MAX)?,
                per_second: fields.maybe("rate", rate)?,
            }
        }
        _ => Arrivals::Closed {
            clients: field.whole(1..=limits::SANDBOXES)?,
            retry: fields
                .maybe("retry", Field::spans)?
                .unwrap_or(Distribution::Fixed(Span::SECOND)),
        },
    })
}

fn rate(field: &Field<'_>) -> Result<f64, Error> {
    match field.parse(quantity::rate)? {
        0.0 => Err(field.error("must be more than 0")),
        rate if rate > 1e9 => Err(field.error("is over the limit of one a nanosecond")),
        rate => Ok(rate),
    }
}
