//! What a command that a guest agent has run would cost on a node of its own.

use std::time::Duration;

use sandtable_guest::Exit;
use sandtable_model::api::Work;
use sandtable_model::units::Span;

/// Returns the work of a command that `ran` for so long and was allowed so many `cores`. Its wait
/// for a core is left out, since a simulation computes that for its own cluster. The guest is not
/// trusted, so its figures are held to what the time and the cores allow. Under a quota, a command
/// may also spend that of one `burst` on further cores.
pub fn work_of(exit: &Exit, ran: Span, cores: u16, burst: Duration) -> Work {
    let span = |time: Duration| Span(time.as_nanos().try_into().unwrap_or(u64::MAX));
    let cpu = span(exit.cpu).min(Span((ran + span(burst)).0.saturating_mul(cores.into())));
    let asleep = span(exit.asleep).min(ran - Span(cpu.0 / u64::from(cores.max(1))));
    let at_least = cpu.0 as f64 / (ran - asleep).0.max(1) as f64;
    let width = (f64::from(exit.millicores) / 1000.0).max(at_least).min(cores.into()).max(1.0);
    // A parent and its new child are runnable together for a moment, which is no further thread.
    let threads = (width - 0.1).ceil() as u16;
    // Whole threads do the work sooner than it was done, and the wait makes up for that.
    let rest = Span((cpu.0 as f64 / width) as u64) - Span(cpu.0 / u64::from(threads));
    Work { cpu, wait: asleep + rest, threads }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_is_the_same_however_long_it_waited_for_cores() {
        // Each case has the CPU time, time asleep, millicores and cores, and then wait and threads.
        let cases = [
            ((300, 700, 1000, 1), (700, 1)),
            ((300, 700, 2000, 1), (700, 1)),
            ((3600, 100, 4000, 4), (100, 4)),
            ((1500, 0, 1500, 4), (1000 - 750, 2)),
            ((0, 1000, 0, 4), (1000, 1)),
        ];
        for (((cpu, asleep, millicores, cores), (wait, threads)), ran) in
            cases.into_iter().flat_map(|case| [(case, 1000), (case, 4000)])
        {
            let [used, asleep] = [cpu, asleep].map(Duration::from_nanos);
            let status = sandtable_guest::Status::Code(0);
            let exit = Exit { status, cpu: used, asleep, millicores };
            let work = work_of(&exit, Span(ran), cores, Duration::ZERO);
            assert_eq!(work, Work { cpu: Span(cpu), wait: Span(wait), threads });
        }
    }

    #[test]
    fn a_guest_cannot_claim_more_than_its_time_and_cores_allow() {
        let (status, most) = (sandtable_guest::Status::Code(0), Duration::MAX);
        let exit = Exit { status, cpu: most, asleep: most, millicores: u32::MAX };
        let all = Work { cpu: Span(2000), wait: Span::ZERO, threads: 2 };
        assert_eq!(work_of(&exit, Span(1000), 2, Duration::ZERO), all);
        assert_eq!(
            work_of(&exit, Span(1000), 2, Duration::from_nanos(100)),
            Work { cpu: Span(2200), ..all }
        );
    }

    #[test]
    fn a_pipeline_that_bursts_onto_a_second_core_keeps_all_its_work() {
        let (status, cpu) = (sandtable_guest::Status::Code(0), Duration::from_millis(90));
        let exit = Exit { status, cpu, asleep: Duration::ZERO, millicores: 1500 };
        let all = Work { cpu: Span(90_000_000), wait: Span::ZERO, threads: 1 };
        assert_eq!(work_of(&exit, Span(60_000_000), 1, sandtable_container::CPU_PERIOD), all);
    }
}
