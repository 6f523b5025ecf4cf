//! The experiments on restores, forks, pauses, resumes and resets.

use sandtable_model::units::Bytes;

use super::Bench;
use crate::error::Error;
use crate::twin::inference::{Measurements, Samples, mean};

#[derive(Clone, Copy)]
pub struct LifecycleExperiment {
    /// The memory of each sandbox. A snapshot holds all of it, touched or not.
    pub memory: Bytes,
    /// Whether pauses swap.
    pub swap: bool,
}

/// How many sandboxes run, one at a time, in each experiment of a round.
const LIVES: u32 = 5;

impl LifecycleExperiment {
    /// Runs one round, given how long a create takes alone and what each adds to a burst.
    pub(super) fn measure(
        self,
        bench: &Bench<'_>,
        round: u32,
        [create_alone, create_in_a_burst]: [f64; 2],
        measured: &mut Measurements,
        mut keep_going: impl FnMut() -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (Self { memory, swap }, setup) = (self, &bench.subject.inventory.targets[0].host.setup);
        let mut run = |workload: &str| bench.run(round, memory, workload, &mut keep_going);
        let pool = |size: u64, restore: bool| {
            format!(
                "pool = 'p'\n[pools.p]\nsize = {size}\nrestore = {restore}\ncpu = 0\nmemory = '{}B'",
                memory.0
            )
        };
        let in_turn = format!("count = {LIVES}\narrivals.closed = 1");
        let pausing = format!(
            "{in_turn}\nsteps = 1\nthink = '15ms'\npause_idle = {{ after = '7ms', swap = {swap} }}\n{}",
            pool(1, false)
        );
        // A parent stays until its child is ready.
        let forking = format!(
            "{in_turn}\nrestore = true\nfork = {{ after = 0, children = 1 }}\nsteps = 1\nthink = '{create_alone}s'"
        );
        for workload in [pausing].into_iter().chain(setup.has_snapshots().then_some(forking)) {
            let (alone, summary, _) = run(&workload)?;
            measured.alone.append_lifecycle(alone);
            let loaded = bench.under_load(&workload, create_alone, summary.all.makespan_s);
            measured.loaded.append_lifecycle(run(&loaded)?.0);
        }

        // The members start in one burst. Then requests that do nothing keep them all resetting.
        let size =
            (12 * u64::from(bench.cores)).min(bench.largest_burst(memory, create_in_a_burst));
        let start = 1.2 * (create_alone + size as f64 * create_in_a_burst);
        let members = pool(size, setup.has_snapshots());
        let Samples { restore, reset, .. } =
            run(&format!("count = {}\nstart = '{start}s'\n{members}", 3 * size + 1))?.0;
        measured.restores.extend((!restore.is_empty()).then_some(restore));
        // Little's law: `size` are under way at all times.
        let walls: Vec<_> = reset.iter().map(|sample| sample.wall).collect();
        measured.seconds_per_reset.push(mean(&walls) / size as f64);
        measured.resets.extend(reset);
        Ok(())
    }
}

impl Samples {
    pub(super) fn append_lifecycle(&mut self, more: Self) {
        self.restore.extend(more.restore);
        self.fork.extend(more.fork);
        self.pause.extend(more.pause);
        self.resume.extend(more.resume);
        self.reset.extend(more.reset);
    }
}
