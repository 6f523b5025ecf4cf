//! Counts a served sandbox's CPU time once, although two parties report it.
//!
//! A guest reports each command as it ends. The agent knows nothing of those commands, and gives each
//! of its own operations all that the sandbox has used since the one before.

use sandtable_model::units::Span;

#[derive(Clone, Copy)]
pub(super) enum Reporter {
    Agent,
    Guest,
}

#[derive(Default)]
pub(super) struct CpuLedger {
    /// What each [`Reporter`] has told since the agent last spoke while no command ran.
    told: [Span; 2],
    running: u32,
}

impl CpuLedger {
    pub fn begin_command(&mut self) {
        self.running += 1;
    }

    /// Returns the part of a report that has not been counted yet.
    pub fn enter(&mut self, reporter: Reporter, cpu: Span) -> Span {
        let counted = self.total();
        self.told[reporter as usize] += cpu;
        let fresh = self.total() - counted;
        match reporter {
            Reporter::Guest => self.running = self.running.saturating_sub(1),
            Reporter::Agent if self.running == 0 => self.told = Default::default(),
            Reporter::Agent => {}
        }
        fresh
    }

    fn total(&self) -> Span {
        self.told[0].max(self.told[1])
    }
}

#[cfg(test)]
mod tests {
    use super::Reporter::{Agent, Guest};
    use super::*;

    #[test]
    fn work_counts_for_whoever_reports_it_first() {
        let mut ledger = CpuLedger::default();
        assert_eq!(ledger.enter(Agent, Span(7)), Span(7));
        (0..2).for_each(|_| ledger.begin_command());
        // A pause comes 30 into commands of 100 and 40. The stop finds 5 more than they explain.
        let reports = [(Agent, 30), (Guest, 100), (Guest, 40), (Agent, 70 + 40 + 5)];
        assert_eq!(reports.map(|(by, cpu)| ledger.enter(by, Span(cpu)).0), [30, 70, 40, 5]);
    }
}
