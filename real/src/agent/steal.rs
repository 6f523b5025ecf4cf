//! Follows how much the hypervisor takes from this agent's CPUs.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::host;
use crate::Steal;

/// The kernel's table is long on a large host, so it is not read for every operation.
const INTERVAL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct StealGauge {
    latest: Cell<Option<(Instant, Steal)>>,
}

impl StealGauge {
    /// Returns the steal since the last reading, or `None` on the first call or within `INTERVAL`.
    pub fn read(&self) -> Option<Steal> {
        if self.latest.get().is_some_and(|(at, _)| at.elapsed() < INTERVAL) {
            return None;
        }
        let table = std::fs::read_to_string("/proc/stat").unwrap_or_default();
        let now = total(&table, &host::cpus());
        let (_, then) = self.latest.replace(Some((Instant::now(), now)))?;
        Some(Steal {
            stolen: now.stolen.checked_sub(then.stolen)?,
            used: now.used.checked_sub(then.used)?,
        })
    }
}

fn total(table: &str, cpus: &[usize]) -> Steal {
    let mut total = Steal::default();
    for (name, ticks) in table.lines().filter_map(|line| line.strip_prefix("cpu")?.split_once(' '))
    {
        let ticks: Vec<u64> = ticks.split(' ').map_while(|count| count.parse().ok()).collect();
        // The columns for guests come last, and are in `user` and `nice` already.
        if let [user, nice, system, _idle, _iowait, irq, softirq, stolen, ..] = ticks[..]
            && name.parse().is_ok_and(|cpu| cpus.contains(&cpu))
        {
            total.add(Steal { stolen, used: user + nice + system + irq + softirq });
        }
    }
    total
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_working_time_of_our_cpus_counts() {
        let table = "cpu  9 9 9 9 9 9 9 9 9 9\n\
                     cpu0 1 2 4 1000 2000 8 16 5 1 2\n\
                     cpu1 7 7 7 7 7 7 7 7 7 7\n\
                     cpu10 100 0 0 3000 0 0 0 40 100 0\n\
                     intr 1 2 3 4 5 6 7 8 9\n";
        assert_eq!(total(table, &[0, 10]), Steal { stolen: 45, used: 131 });
    }
}
