//! Declares and reads `[jobs.NAME]`.

use std::collections::BTreeMap;

use sandtable_model::distribution::Distribution;
use sandtable_model::limits::SANDBOXES;
use sandtable_model::scenario::options::Job;
use sandtable_model::scenario::{Arrivals, Workload};
use sandtable_model::units::{Span, Time};

use super::arrivals::{self, ArrivalKeys};
use super::declare::Key;
use super::declare::values::*;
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
        /// Training starts once this much of the batch completes.
        wait_for: PositiveShare = "100%",
        /// This happens to rollouts that still run then.
        stragglers: StopsStragglers = "stop",
        /// Training on a batch takes this long.
        train: Drawn<TimeSpan> = 0,
    }
}

crate::quantities! {
    PositiveShare(f64), "share": |text| positive(quantity::share(text)?).map_err(|it| it + "%");
}

crate::choices! {
    StopsStragglers(bool), "choice": "stop" => true, "keep" => false;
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
        for (name, keys) in tables {
            let key = key.at(name);
            let workload = match (&keys.workload, &names[..]) {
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
        if !matches!(workload.arrivals, Arrivals::Trace(_)) {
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
        (workload.options.job, workload.options.profile) = (Some(job.clone()), None);
        Ok(())
    }
}

impl JobKeys {
    fn job(&self, name: &str, key: &Key<'_>, duration: Option<Span>) -> Result<Job, Error> {
        let (arrivals, profile) = arrivals::read(self.arrivals.as_ref(), key)?;
        let count = self.count.map(|it| it.0).or(self.arrivals.is_none().then_some(1));
        let at_once = matches!(&arrivals, Arrivals::Every(every) | Arrivals::Bursts { every, .. } if every.is_zero());
        if count.is_none() && (duration.is_none() || at_once) {
            let needs = "a `count`, or gaps between its arrivals and a `duration`";
            return Err(key.error(format!("never ends: it needs {needs}")));
        }
        Ok(Job {
            name: name.into(),
            count,
            start: Time::ZERO + self.start.0,
            arrivals,
            profile,
            steps: self.steps.as_ref().map(DrawnCount::get),
            batch: self.batch.get(),
            wait_for: self.wait_for.0,
            stops_stragglers: self.stragglers.0,
            train: self.train.get(),
        })
    }
}
