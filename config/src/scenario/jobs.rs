//! Reads `[jobs]`.

use std::collections::{BTreeMap, BTreeSet};

use sandtable_model::distribution::Distribution;
use sandtable_model::limits;
use sandtable_model::scenario::options::Job;
use sandtable_model::scenario::{Arrivals, Workload};
use sandtable_model::units::{Span, Time};

use super::field::{Field, Fields};
use super::{options, quantity, workloads};
use crate::error::Error;

const KEYS: [&str; 9] =
    ["workload", "count", "start", "arrivals", "steps", "batch", "wait_for", "stragglers", "train"];
const MOST_TRAINERS: u64 = 1_000_000;

/// Each job, by the name of the workload that it drives.
pub struct Jobs<'a>(BTreeMap<&'a str, (Job, Fields<'a>)>);

impl<'a> Jobs<'a> {
    /// `workloads` are all that the scenario names.
    pub fn read(
        table: &Field<'a>,
        workloads: &[&'a str],
        duration: Option<Span>,
    ) -> Result<Self, Error> {
        let mut jobs = BTreeMap::<&str, (Job, Fields<'_>)>::new();
        let known: BTreeSet<_> = workloads.iter().copied().collect();
        for (name, fields) in table.tables(&KEYS, "grpo")? {
            let workload = match workloads {
                [only] if !fields.has("workload") => *only,
                _ => {
                    let field = fields.require("workload")?;
                    match known.get(field.text()?) {
                        Some(workload) => *workload,
                        None => workloads[field.choice("workload", workloads)?],
                    }
                }
            };
            let job = job(name, &fields, duration)?;
            if job.count == Some(0) {
                continue;
            } else if let Some((other, _)) = jobs.get(workload) {
                let error = fields
                    .field
                    .error(format!("drives `{workload}`, as the job `{}` does", other.name));
                return Err(error.help("give each job a workload of its own, or one job a `count`"));
            }
            jobs.insert(workload, (job, fields));
        }
        Ok(Self(jobs))
    }

    /// Lets the workload's job, if it has one, take the place of its `arrivals`.
    pub fn drive(
        &self,
        workload: &mut Workload,
        own: &Fields<'_>,
        duration: Option<Span>,
        notes: &mut Vec<String>,
    ) -> Result<(), Error> {
        let Some((job, fields)) = self.0.get(workload.name.as_str()) else {
            return Ok(());
        };
        let is_trace = matches!(workload.arrivals, Arrivals::Trace(_));
        if job.steps.is_none() && workload.count.is_none() && !is_trace {
            if duration.is_none() {
                return Err(fields
                    .field
                    .error("never ends: it needs `steps`, or the scenario a `duration`"));
            } else if job.train.is_zero() {
                return Err(fields
                    .field
                    .error("needs `steps` or a time to `train`, or time might never pass"));
            }
        }
        if !is_trace {
            workload.arrivals = Arrivals::Every(Distribution::default());
            let overruled = ["arrivals", "start"].into_iter().filter_map(|key| own.get(key));
            notes.extend(overruled.map(|field| {
                format!("`{}` does nothing: its job asks for the sandboxes", field.path)
            }));
        }
        (workload.options.job, workload.options.profile) = (Some(job.clone()), None);
        Ok(())
    }
}

fn job(name: &str, fields: &Fields<'_>, duration: Option<Span>) -> Result<Job, Error> {
    let arrivals = fields.maybe("arrivals", workloads::arrivals)?;
    let count =
        fields.maybe("count", |f| f.whole(0..=MOST_TRAINERS))?.or(arrivals.is_none().then_some(1));
    let arrivals = arrivals.unwrap_or(Arrivals::Every(Distribution::default()));
    let at_once = matches!(&arrivals, Arrivals::Every(every) | Arrivals::Bursts { every, .. } if every.is_zero());
    if count.is_none() && (duration.is_none() || at_once) {
        return Err(fields.field.error(
            "never ends: it needs a `count`, or gaps between its arrivals and a `duration`",
        ));
    }
    let wait_for = fields.maybe("wait_for", |field| match field.parse(quantity::share)? {
        0.0 => Err(field.error("must be more than 0%")),
        share => Ok(share),
    })?;
    Ok(Job {
        name: name.into(),
        count,
        start: Time::ZERO + fields.maybe("start", |f| f.parse(quantity::span))?.unwrap_or_default(),
        profile: options::profile(fields, &arrivals)?,
        arrivals,
        steps: fields.maybe("steps", |f| f.counts(1, 100_000_000))?,
        batch: fields.require("batch")?.counts(1, limits::SANDBOXES)?,
        wait_for: wait_for.unwrap_or(1.0),
        stops_stragglers: fields.maybe("stragglers", |f| f.choice("fate", &["stop", "keep"]))?
            != Some(1),
        train: fields.maybe("train", Field::spans)?.unwrap_or_default(),
    })
}
