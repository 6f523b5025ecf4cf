//! The probes of how commands share crowded cores: their lag, the host's own work, and the caches.

use sandtable_model::units::Bytes;

use super::experiment::RIVALS;
use super::probes::KeepGoing;
use super::{Bench, Pace};
use crate::error::Error;
use crate::scenario::quote;
use crate::twin::inference::Samples;

/// Like most short commands, this is a few processes. It takes about 30 ms.
const SHORT_COMMAND: &str = "(i=0; while [ $i -lt 20000 ]; do i=$((i+1)); done; echo) | cat";
const RIVALS_PER_CORE: u64 = 3;

/// An interpreter loads modules and fills a table, as agents' tools do. It then prints the mean of
/// its private memory over its CPU time.
const PROGRAM: &str = "command -v python3 >/dev/null || exit 0; python3 -c '
import mmap, time
table, spent, held = {}, 0, 0
for name in \"argparse asyncio decimal email.parser http.client json logging unittest\".split():
    __import__(name)
    table.update((name + str(key), [key]) for key in range(12000))
    pages, now = open(\"/proc/self/statm\").read().split(), time.process_time()
    held, spent = held + (int(pages[1]) - int(pages[2])) * (now - spent), now
print(held / spent * mmap.PAGESIZE)'";
const PROGRAM_ROOM: Bytes = Bytes(128 << 20);
const PROGRAMS_PER_CORE: u64 = 8;
/// What other tenants do to a shared cache changes within seconds, so a run has several crowds.
const CROWDS: u64 = 3;

impl Bench<'_> {
    /// Runs short commands among longer rivals, if the host has room for them.
    pub(super) fn probe_lag(
        &self,
        round: u32,
        pace: Pace,
        keep_going: KeepGoing<'_>,
    ) -> Result<Option<Samples>, Error> {
        let (cores, subject) = (u64::from(self.cores), self.subject);
        let rivals = RIVALS_PER_CORE * cores;
        if rivals + cores > pace.largest_burst || subject.quick && round > 0 {
            return Ok(None);
        }
        let command = match subject.inventory.targets[0].host.setup.has_shell() {
            true => format!("command = {}", quote(SHORT_COMMAND)),
            false => "cpu.uniform = ['20ms', '40ms']".into(),
        };
        let (steps, Bytes(memory)) = (if subject.quick { 3 } else { 5 }, subject.memory);
        let workload = format!(
            "count = {cores}\nsteps = {}\nthink.uniform = ['0s', '100ms']\nexec.{command}\n\
             [workloads.{RIVALS}]\ncount = {rivals}\ncpu = 0\nmemory = '{memory}B'\n\
             steps = {steps}\nthink.uniform = ['0s', '300ms']\nexec.cpu.uniform = ['60ms', '180ms']",
            3 * steps
        );
        Ok(Some(self.run(round, subject.memory, &workload, keep_going)?.0))
    }

    /// Runs one program before, in and after crowds of its like, so that a drift in speed cancels.
    /// Returns `None` if the host has no Python, or no room for a crowd.
    pub(super) fn probe_caches(
        &self,
        round: u32,
        keep_going: KeepGoing<'_>,
    ) -> Result<Option<Samples>, Error> {
        let subject = self.subject;
        let inventory = subject.with_python.as_ref().unwrap_or(&subject.inventory);
        let (memory, crowd) =
            (subject.memory.max(PROGRAM_ROOM), PROGRAMS_PER_CORE * u64::from(self.cores));
        let room = self.room(memory).saturating_sub(1) / crowd;
        let crowds = room.min(if subject.quick { 1 } else { CROWDS });
        if inventory.targets[0].host.image.is_none() || crowds == 0 {
            return Ok(None);
        }
        let (program, Bytes(bytes)) = (quote(PROGRAM), memory);
        let workload = format!(
            "count = 1\nsteps = {}\nexec.command = {program}\n\
             [workloads.{RIVALS}]\ncount = {}\ncpu = 0\nmemory = '{bytes}B'\n\
             arrivals.bursts = {{ size = {crowd}, every = '3s' }}\n\
             think = '1s'\nexec.command = {program}",
            14 * crowds,
            crowds * crowd
        );
        let samples =
            self.run_on(inventory, &self.scenario(round, memory, &workload), keep_going)?.0;
        Ok((!samples.printed.is_empty()).then_some(samples))
    }
}
