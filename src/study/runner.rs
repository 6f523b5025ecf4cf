//! Spreads a study's runs over threads.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use crate::error::{Error, ErrorKind};
use crate::results::Results;
use crate::scenario::Scenario;
use crate::simulate::Simulate as _;

/// Shows how a study is getting on, and may stop it.
pub trait Watch: Sync {
    /// Reports progress. `share` is the part of the current batch of runs that is done.
    fn show(&self, share: f64, doing: &str) -> Result<(), Error>;

    /// Fails if the study was told to stop.
    fn check(&self) -> Result<(), Error>;

    /// Reports a finding along the way.
    fn say(&self, line: &str);
}

#[derive(Clone, Copy)]
pub struct Runner<'a> {
    pub threads: usize,
    pub watch: &'a dyn Watch,
}

/// Runs a scenario as one job of a batch.
pub type Simulate<'a> = &'a dyn Fn(&Scenario) -> Result<Results, Error>;

const PER_JOB: u64 = 1000;

impl Runner<'_> {
    /// Does `count` jobs, and gives their results in order. Of several errors it gives the first
    /// job's, whichever came sooner.
    pub fn each<T: Send>(
        &self,
        count: usize,
        doing: &str,
        job: impl Fn(usize, Simulate<'_>) -> Result<T, Error> + Sync,
    ) -> Result<Vec<T>, Error> {
        let (next, failed, progress) =
            (AtomicUsize::new(0), AtomicUsize::new(count), AtomicU64::new(0));
        let advance = |by: u64| {
            let done = progress.fetch_add(by, Relaxed) + by;
            self.watch.show(done as f64 / (count as u64 * PER_JOB) as f64, doing)
        };
        let attempt = |number: usize| {
            let counted = std::cell::Cell::new(0);
            let reach = |share: f64| {
                let reached = ((share * PER_JOB as f64) as u64).clamp(counted.get(), PER_JOB);
                advance(reached - counted.replace(reached))
            };
            let simulate = |scenario: &Scenario| {
                let share = crate::simulate::share_done(scenario);
                scenario.simulate_plainly(&mut |progress| match number > failed.load(Relaxed) {
                    true => Err(Error::new(ErrorKind::Interrupted, "an earlier run failed")),
                    false => reach(share(progress)),
                })
            };
            job(number, &simulate).and_then(|done| reach(1.0).map(|()| done))
        };
        let work = || {
            let numbers = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
            let done = numbers.take_while(|number| *number < failed.load(Relaxed)).map(|number| {
                (number, attempt(number).inspect_err(|_| _ = failed.fetch_min(number, Relaxed)))
            });
            done.collect::<Vec<_>>()
        };
        let mut done = std::thread::scope(|scope| {
            // A machine that refuses a thread just does the work with fewer.
            let others = (1..self.threads.min(count))
                .map_while(|_| std::thread::Builder::new().spawn_scoped(scope, work).ok());
            let others: Vec<_> = others.collect();
            let mut done = work();
            for other in others {
                done.extend(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            }
            done
        });
        done.sort_by_key(|(number, _)| *number);
        done.into_iter().map(|(_, result)| result).collect()
    }
}
