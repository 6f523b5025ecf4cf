//! Declares and reads `[jobs.NAME]`.

use std::collections::{BTreeMap, BTreeSet};

use sandtable_model::distribution::Distribution;
use sandtable_model::limits::SANDBOXES;
use sandtable_model::scenario::options::{Job, Pacing, Stragglers};
use sandtable_model::scenario::{Arrivals, Workload};
use sandtable_model::units::{Span, Time};

use super::arrivals::{self, ArrivalKeys, Rate};
use super::declare::Key;
use super::declare::values::*;
use super::prices::Price;
use super::quantity;
use super::workloads::WorkloadKeys;
use crate::error::Error;

crate::keys! {
    pub struct JobKeys {
        /// The job replaces this workload's `arrivals`.
        workload: Option<String> => "the only one",
        /// It has this many trainers. Without `arrivals`, the default is 1.
        count: Option<Whole<0, 1_000_000>> => "",
        /// Arrivals count from this time.
        start: TimeSpan = 0,
        /// This says when trainers arrive.
        arrivals: Option<ArrivalKeys> => "at once",
        /// A trainer takes this many steps.
        steps: Option<DrawnCount<1, 100_000_000>> => "",
        /// A step asks for this many rollouts.
        batch: DrawnCount<1, SANDBOXES>,
        /// It asks for them at this rate.
        rate: Option<Rate> => "at once",
        /// Training starts once this much of the batch completes.
        wait_for: PositiveShare = "100%",
        /// This happens to rollouts that still run then.
        stragglers: StragglerRule = "stop",
        /// Training on a batch takes this long.
        train: Drawn<TimeSpan> = 0,
        /// Rollouts may run this many steps ahead of the trainer.
        ahead: StepsAhead = 0,
        /// A group is dropped once its weights are more steps old.
        max_staleness: Option<Whole<0, 1_000_000>> => "",
        /// At most this many rollouts are at work.
        max_running: Option<Whole<1, SANDBOXES>> => "",
        /// A step waits for the oldest groups, even if later ones have finished.
        in_order: bool = false,
        /// Generation and the trainer stop this long for new weights.
        weight_update: Drawn<TimeSpan> = 0,
        /// The weights are updated after this many steps.
        update_every: Whole<1, 1_000_000> = 1,
        /// An update first waits for the rollouts that are at work.
        drain: bool = false,
        /// A trainer holds this many GPUs.
        gpus: Option<Whole<1, 10_000_000>> => "",
        /// One of them costs this, such as `"$2.50/h"`.
        gpu_price: Option<Price> => "",
    }
}

/// A job that writes one of these keys gets the figures of its groups.
const PACING: [&str; 7] =
    ["ahead", "max_staleness", "max_running", "in_order", "weight_update", "update_every", "drain"];

crate::quantities! {
    PositiveShare(f64), "share": |text| positive(quantity::share(text)?).map_err(|it| it + "%");
    StepsAhead(f64), "number": |text| within(quantity::number(text)?, 0.0..=1e6);
}

crate::choices! {
    StragglerRule(Stragglers), "choice":
        "stop" => Stragglers::Stop, "keep" => Stragglers::Keep, "carry" => Stragglers::Carry;
}

/// Each job with its key, by the name of the workload that it drives.
pub struct Jobs<'a>(BTreeMap<&'a str, (Job, Key<'a>)>);

impl<'a> Jobs<'a> {
    pub fn new(
        tables: &Named<JobKeys>,
        key: &Key<'a>,
        workloads: &'a Named<WorkloadKeys>,
        duration: Option<Span>,
    ) -> Result<Self, Error> {
        let mut jobs = BTreeMap::<&str, (Job, Key<'_>)>::new();
        let names: Vec<&str> = workloads.keys().map(String::as_str).collect();
        let verifiers: BTreeSet<&str> =
            workloads.values().filter_map(|keys| Some(keys.verifier.get()?.as_str())).collect();
        let rollouts: Vec<_> = names.iter().copied().filter(|it| !verifiers.contains(it)).collect();
        for (name, keys) in tables {
            let key = key.at(name);
            let workload = match (&keys.workload, &rollouts[..]) {
                (Some(name), _) => {
                    names[key.at("workload").find("workload", name, &names, |it| it)?]
                }
                (None, [only]) => only,
                (None, _) => return Err(key.error("needs `workload`")),
            };
            let job = keys.job(name, &key, duration)?;
            if job.count == Some(0) {
                continue;
            } else if let Some((other, _)) = jobs.get(workload) {
                let problem = format!("drives `{workload}`, as the job `{}` does", other.name);
                let help = "give each job a workload of its own, or one job a `count`";
                return Err(key.error(problem).help(help));
            }
            jobs.insert(workload, (job, key));
        }
        Ok(Self(jobs))
    }

    /// Lets the workload's job, if it has one, take the place of its `arrivals`.
    pub fn attach(
        &self,
        workload: &mut Workload,
        workload_key: &Key<'_>,
        duration: Option<Span>,
        notes: &mut Vec<String>,
    ) -> Result<(), Error> {
        let Some((job, key)) = self.0.get(workload.name.as_str()) else { return Ok(()) };
        if workload.options.verifies.is_some() {
            let problem = format!("cannot drive `{}`, which is a verifier", workload.name);
            return Err(key.at("workload").error(problem));
        } else if !matches!(workload.arrivals, Arrivals::Trace(_)) {
            let is_endless = job.steps.is_none() && workload.count.is_none();
            if is_endless && duration.is_none() {
                return Err(key.error("never ends: it needs `steps`, or the scenario a `duration`"));
            } else if is_endless && job.train.is_zero() {
                let problem = "needs `steps` or a time to `train`, or time might never pass";
                return Err(key.error(problem));
            }
            workload.arrivals = Arrivals::Every(Distribution::default());
            let why = ": its job asks for the sandboxes";
            notes.extend(workload_key.ignored(&["arrivals", "start"], why));
        }
        let mut job = job.clone();
        if workload.options.inference.is_some() || workload.options.verifier.is_some() {
            job.pacing.get_or_insert_default().has_other_waits = true;
        }
        (workload.options.job, workload.options.profile) = (Some(job), None);
        Ok(())
    }
}

impl JobKeys {
    fn job(&self, name: &str, key: &Key<'_>, duration: Option<Span>) -> Result<Job, Error> {
        let (arrivals, profile) = arrivals::read(self.arrivals.as_ref(), key, None)?;
        let count = self.count.map(|it| it.0).or(self.arrivals.is_none().then_some(1));
        let at_once = matches!(&arrivals, Arrivals::Every(every) | Arrivals::Bursts { every, .. } if every.is_zero());
        if count.is_none() && (duration.is_none() || at_once) {
            let needs = "a `count`, or gaps between its arrivals and a `duration`";
            return Err(key.error(format!("never ends: it needs {needs}")));
        }
        let job = Job {
            name: name.into(),
            count,
            start: Time::ZERO + self.start.0,
            arrivals,
            profile,
            steps: self.steps.as_ref().map(DrawnCount::get),
            batch: self.batch.get(),
            per_second: self.rate.map(|it| it.0),
            wait_for: self.wait_for.0,
            stragglers: self.stragglers.0,
            train: self.train.get(),
            pacing: self.pacing(key, count)?,
            gpus: self.gpus.map(|it| it.0),
        };
        // Otherwise the rollouts of two batches could come between each other.
        if job.per_second.is_some()
            && !(count == Some(1) && job.is_lockstep() && job.wait_for == 1.0)
        {
            return Err(key
                .at("rate")
                .error("needs a job with one trainer that waits for each whole batch"));
        }
        Ok(job)
    }

    fn pacing(&self, key: &Key<'_>, trainers: Option<u64>) -> Result<Option<Pacing>, Error> {
        let pacing = Pacing {
            ahead: self.ahead.0,
            max_staleness: self.max_staleness.map(|it| it.0),
            max_running: self.max_running.map(|it| it.0),
            in_order: self.in_order,
            update: self.weight_update.get(),
            update_every: self.update_every.0,
            drains: self.drain,
            has_other_waits: false,
        };
        let between = pacing.update_every - 1;
        if pacing.ahead < between as f64 || pacing.max_staleness.is_some_and(|it| it < between) {
            let problem = format!(
                "needs `ahead`, and any `max_staleness`, to be at least {between}, or the steps \
                 between two updates would have no rollouts"
            );
            return Err(key.at("update_every").error(problem));
        } else if !pacing.update.is_zero() && trainers.is_none_or(|count| count > 1) {
            let problem = "needs a job with one trainer, since it stops all the job's rollouts";
            let help = "give each trainer a job and a workload, or add the update to `train`";
            return Err(key.at("weight_update").error(problem).help(help));
        }
        let (batch, steps) = (self.batch.get().smallest(), self.steps.as_ref());
        let usable = steps.map_or(u64::MAX, |it| it.get().smallest().saturating_mul(batch));
        if pacing.max_running.is_none() && pacing.most_groups(batch).min(usable) > SANDBOXES {
            let problem = "asks at one instant for more than the limit of 50 million sandboxes alive or queued";
            return Err(key.at("ahead").error(problem).help("lower it, or set `max_running`"));
        }
        let is_paced =
            PACING.iter().any(|name| key.has(name)) || self.stragglers.0 == Stragglers::Carry;
        Ok(is_paced.then_some(pacing))
    }
}
