//! Studies: many simulated runs, turned into one decision. None depends on the number of threads.

mod amount;
pub mod check;
mod diagnosis;
pub mod plan;
mod reliability;
mod runner;
mod standing;
mod statistics;
pub mod sweep;

pub use amount::{Amount, Dimension};
pub use diagnosis::Diagnosis;
pub use reliability::Reliability;
pub use runner::{Runner, Watch};
pub use standing::Standing;
pub use statistics::{Interval, are_alike};

use crate::error::Error;
use crate::results::{Results, Warning};

/// The version of every file that a study writes.
pub const FORMAT: u32 = 1;

/// A run of less [`effort`] takes about a second or less.
const LIGHT: u64 = 2_000_000;

/// The sandboxes and commands of a run, which is what it costs to simulate.
fn effort(run: &Results) -> u64 {
    run.timeline.rows.iter().map(|row| row.arrivals + row.commands).sum()
}

/// Returns the seeds of a study that begins with `first`, unless they would overflow.
fn seeds(first: u64, count: usize) -> Result<impl Iterator<Item = u64>, Error> {
    match first.checked_add(count.saturating_sub(1) as u64) {
        Some(last) => Ok((first..=last).take(count)),
        None => {
            Err(Error::input(format!("{count} seeds from {first} would pass the limit of 2^64")))
        }
    }
}

/// Returns `least`, then twice that and so on, and finally `most`.
fn doublings(least: usize, most: usize) -> Vec<usize> {
    let smaller = std::iter::successors(Some(least), |count| Some(count * 2));
    smaller.take_while(|count| *count < most).chain([most]).collect()
}

/// The first warning of each kind, with its seed and how many of the runs had one.
fn gather<'a>(first_seed: u64, runs: impl ExactSizeIterator<Item = &'a [Warning]>) -> Vec<Warning> {
    let (all, mut kinds) = (runs.len(), Vec::<(&Warning, u64, usize)>::new());
    for (offset, warnings) in (0..).zip(runs) {
        for warning in warnings {
            match kinds.iter_mut().find(|(first, ..)| first.kind == warning.kind) {
                Some((.., count)) => *count += 1,
                None => kinds.push((warning, first_seed + offset, 1)),
            }
        }
    }
    // Now and then a stable queue happens to be at its longest just at the end.
    kinds.retain(|(first, _, count)| first.kind != "queue_growing" || count * 4 >= all);
    let counted = |(first, seed, count): (&Warning, u64, usize)| Warning {
        kind: first.kind.clone(),
        message: match all {
            1 => first.message.clone(),
            _ => format!(
                "{} (In {count} of {all} seeds; the figures are of seed {seed}.)",
                first.message
            ),
        },
    };
    kinds.into_iter().map(counted).collect()
}
