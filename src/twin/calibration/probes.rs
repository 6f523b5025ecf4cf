//! The probes of time slices, of best-effort work and of a populated node.

use super::{Bench, Pace, SPINNERS};
use crate::error::Error;
use crate::twin::inference::SPINNERS_PER_CORE;
use crate::twin::mechanisms::Probes;

/// With few threads, one more on a core than on the next would pass for a long slice.
const THREADS_PER_CORE: u64 = 20;
const SECONDS_CROWDED: f64 = 0.7;
/// A smaller population adds less to a create than the host's speed wanders.
const POPULATION: std::ops::RangeInclusive<u64> = 256..=512;
const CREATES: u32 = 16;

pub(super) type KeepGoing<'a> = &'a mut dyn FnMut() -> Result<(), Error>;

impl Bench<'_> {
    /// Runs one round of the probes. The slow ones run in every third.
    pub(super) fn probe(
        &self,
        round: u32,
        pace: Pace,
        probes: &mut Probes,
        keep_going: KeepGoing<'_>,
    ) -> Result<(), Error> {
        let (cores, memory, quick) =
            (u64::from(self.cores), self.subject.memory, self.subject.quick);
        let mut run = |duration: Option<f64>, workload: &str| {
            let duration = duration.map(|it| format!("duration = '{it}s'\n")).unwrap_or_default();
            let text = duration + &self.scenario(round, memory, workload);
            self.run_scenario(&text, &mut *keep_going).map(|(samples, ..)| samples)
        };
        let threads = (THREADS_PER_CORE * cores).min(pace.largest_burst);
        if threads >= 2 * cores && (!quick || round == 0) {
            let lead = pace.seconds_for(threads) + 0.1;
            let workload =
                format!("count = {threads}\nlifetime = '1h'\nexec.cpu.uniform = ['2ms', '10ms']");
            let mut commands = run(Some(lead + SECONDS_CROWDED), &workload)?.exec;
            let early = commands.len() as f64 * lead / (lead + SECONDS_CROWDED);
            probes
                .crowded
                .push((threads as f64 / cores as f64, commands.split_off(early as usize)));
        }
        if !round.is_multiple_of(3) {
            return Ok(());
        }

        // The best-effort sandbox is ready before the spinners begin, and begins after them.
        let spinners = u64::from(SPINNERS_PER_CORE) * cores;
        let (lead, (work, seconds)) =
            (pace.seconds_for(spinners), if quick { (4, 0.5) } else { (12, 1.5) });
        let workload = format!(
            "count = 1\nclass = 'best-effort'\nthink = '{}s'\nexec.cpu = '{work}ms'\n\
             [workloads.{SPINNERS}]\ncount = {spinners}\ncpu = 0\nstart = '{}s'\nexec.cpu = '1h'",
            2.0 * (lead + pace.alone),
            2.0 * pace.alone
        );
        let commands = run(Some(2.0 * lead + 3.0 * pace.alone + seconds), &workload)?.exec;
        probes.idle.extend(commands.into_iter().map(|it| (f64::from(SPINNERS_PER_CORE), it)));

        let idle =
            (self.room(memory) / 2).min((3.0 / pace.in_a_burst) as u64).min(*POPULATION.end());
        if !quick && POPULATION.contains(&idle) {
            let (in_turn, lead) =
                (format!("count = {CREATES}\narrivals.closed = 1"), pace.seconds_for(idle));
            let without = run(None, &in_turn)?.create;
            let workload = format!(
                "{in_turn}\nstart = '{lead}s'\n[workloads.{SPINNERS}]\ncount = {idle}\ncpu = 0\n\
                 memory = '{}B'\nlifetime = '1h'",
                memory.0
            );
            let beside = run(Some(lead + 3.0 * f64::from(CREATES) * pace.alone), &workload)?.create;
            probes.populated.extend((!beside.is_empty()).then_some((idle, [without, beside])));
        }
        Ok(())
    }
}
