//! The memory that this machine's programs hold, and what a rollout's part in it is. Files' pages
//! are left out, since the kernel can drop them.

use std::collections::{BTreeMap, HashMap};

use sandtable_model::units::Bytes;

use super::harness::{Activity, Observed};
use crate::twin::inference::{mean, median};

const HELD: [&str; 5] = ["AnonPages:", "Shmem:", "KernelStack:", "PageTables:", "SUnreclaim:"];

/// How a rollout's memory goes, in the terms of a workload's keys.
#[derive(Debug, PartialEq)]
pub struct Profile {
    pub resident: f64,
    pub growth: f64,
    /// The peak of each command by its number, beyond what is held once it has ended.
    pub scratch: HashMap<u64, Bytes>,
    pub ramp: f64,
}

/// Returns the bytes that are held now.
pub fn held() -> std::io::Result<f64> {
    std::fs::read_to_string("/proc/meminfo").map(|table| held_in(&table))
}

fn held_in(table: &str) -> f64 {
    let values = table.lines().filter_map(|line| HELD.iter().find_map(|it| line.strip_prefix(it)));
    values.filter_map(|it| it.trim_end_matches("kB").trim().parse::<f64>().ok()).sum::<f64>()
        * 1024.0
}

impl Profile {
    /// `observed` is a run with one rollout at a time, each of so many `steps`.
    pub fn new(observed: &Observed, steps: u64) -> Self {
        let (mut turns, mut commands) = (BTreeMap::new(), Vec::new());
        for run in observed.memory.chunk_by(|a, b| a.activity == b.activity) {
            let bytes = Vec::from_iter(run.iter().map(|it| it.bytes - observed.at_rest));
            match run[0].activity {
                Activity::Turn(number) => _ = turns.insert(number, median(&bytes)),
                Activity::Command(number) => commands.push((number, bytes)),
                Activity::CreateOrStop => {}
            }
        }
        let (mut scratch, mut used, mut at_peak) = (HashMap::new(), 0.0, 0.0);
        for (number, bytes) in commands {
            // No turn follows a rollout's last command.
            let after = turns.get(&(number + 1)).filter(|_| (number + 1) % steps > 0);
            let Some(level) = after.or(turns.get(&number)) else { continue };
            let above = Vec::from_iter(bytes.iter().map(|it| (it - level).max(0.0)));
            let peak = above.iter().copied().fold(0.0, f64::max);
            used += above.iter().sum::<f64>();
            at_peak += peak * above.len() as f64;
            scratch.insert(number, Bytes(peak as u64));
        }
        // An even rise over a share of the time leaves half of that share unused.
        let ramp = if at_peak > 0.0 { (2.0 * (1.0 - used / at_peak)).min(1.0) } else { 0.0 };
        let (x, y): (Vec<_>, Vec<_>) =
            turns.iter().map(|(at, it)| ((at % steps) as f64, *it)).unzip();
        let (centre, level) = (mean(&x), mean(&y));
        let moment = |of: &[f64]| x.iter().zip(of).map(|(x, it)| (x - centre) * it).sum::<f64>();
        // With one step there is no slope, and `max` turns the NaN into 0.
        let each = (moment(&y) / moment(&x)).max(0.0);
        Self {
            resident: (level - each * centre).max(0.0),
            growth: each * steps as f64,
            scratch,
            ramp,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::harness::Reading;
    use super::*;
    use Activity::{Command, Turn};

    #[test]
    fn cached_files_do_not_count() {
        let table = "Cached: 900 kB\nAnonPages:   5 kB\nShmem: 2 kB\nShmemHugePages: 70 kB\n";
        assert_eq!(held_in(table), 7.0 * 1024.0);
    }

    #[test]
    fn what_commands_leave_is_growth_and_the_rest_of_their_peaks_is_scratch() {
        // Each rollout begins with 10 and its first command leaves 2. Commands hold 3/4 of their peaks.
        let first = [(Turn(0), 10), (Command(0), 16), (Command(0), 20), (Turn(1), 12)];
        let second = [(Command(1), 14), (Command(1), 16), (Turn(2), 10), (Turn(3), 12)];
        let reading = |(activity, bytes)| Reading { bytes: f64::from(bytes + 100), activity };
        let memory = first.into_iter().chain(second).map(reading).collect();
        let observed = Observed { makespan: 0.0, at_rest: 100.0, memory };
        let scratch = HashMap::from([(0, Bytes(8)), (1, Bytes(4))]);
        let expected = Profile { resident: 10.0, growth: 4.0, scratch, ramp: 0.5 };
        assert_eq!(Profile::new(&observed, 2), expected);
        assert_eq!(Profile::new(&observed, 1).growth, 0.0);
    }
}
