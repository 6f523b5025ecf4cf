//! Sends an agent's reports, and gives each operation its one reply.

use std::time::Instant;

use sandtable_model::units::Span;
use tokio::sync::mpsc::UnboundedSender;

use super::clock::span;
use super::steal::StealGauge;
use crate::protocol::{Outcome, Reason, Report, ShellResult, printable};

pub struct Reporter {
    reports: UnboundedSender<Report>,
    steal: StealGauge,
}

/// An operation that still needs its reply. [`Reporter::done`] consumes it, so it gets only one.
#[must_use]
pub struct Op {
    pub id: u64,
    pub received: Instant,
}

impl Reporter {
    pub fn new(reports: UnboundedSender<Report>) -> Self {
        Self { reports, steal: StealGauge::default() }
    }

    pub fn done(
        &self,
        op: Op,
        cpu: Span,
        launch: Span,
        ran: Option<ShellResult>,
        outcome: Outcome,
    ) {
        let (wall, steal) = (span(op.received.elapsed()), self.steal.read());
        self.report(Report::Done { op: op.id, wall, cpu, launch, outcome, ran, steal });
    }

    pub fn report(&self, report: Report) {
        // If the output is closed, the agent is already shutting down.
        let _ = self.reports.send(report);
    }
}

pub fn failed(reason: Reason, detail: &str) -> Outcome {
    Outcome::Failed { reason, detail: printable(detail) }
}
