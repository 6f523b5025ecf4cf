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

/// What each [`Reporter`] has told since the sandbox's first command began.
#[derive(Default)]
pub(super) struct CpuLedger([Span; 2]);

impl CpuLedger {
    /// Returns the part of a report that has not been counted yet.
    pub fn enter(&mut self, reporter: Reporter, cpu: Span) -> Span {
        let counted = self.total();
        self.0[reporter as usize] += cpu;
        self.total() - counted
    }

    fn total(&self) -> Span {
        self.0[0].max(self.0[1])
    }
}

#[cfg(test)]
mod tests {
    use super::Reporter::{Agent, Guest};
    use super::*;

    #[test]
    fn work_counts_for_whoever_reports_it_first() {
        // A pause comes 30 into a command of 100. The stop finds 5 more than the second command's 40.
        let reports = [(Agent, 30), (Guest, 100), (Guest, 40), (Agent, 70 + 40 + 5)];
        let mut ledger = CpuLedger::default();
        assert_eq!(reports.map(|(by, cpu)| ledger.enter(by, Span(cpu)).0), [30, 70, 40, 5]);
    }
}
