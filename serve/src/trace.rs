//! Writes the served trace as the requests are answered.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

use sandtable_config::trace::served::{SERVED_HEADER, ServedOp, ServedRow};
use sandtable_model::ids::Label;
use sandtable_model::scenario::Scenario;
use sandtable_model::units::Time;

pub struct Trace {
    out: BufWriter<Box<dyn Write>>,
    /// The first error in writing.
    pub failure: Option<io::Error>,
    /// Each workload's name, and when it was first asked for a sandbox.
    workloads: Vec<(String, Option<Time>)>,
}

impl Trace {
    pub fn new(scenario: &Scenario, out: Box<dyn Write>) -> Self {
        let workloads = scenario.workloads.iter().map(|it| (it.name.clone(), None)).collect();
        let mut out = BufWriter::with_capacity(1 << 16, out);
        Self { failure: writeln!(out, "{SERVED_HEADER}").err(), out, workloads }
    }

    pub fn write(
        &mut self,
        label: Label,
        [start, end]: [Time; 2],
        outcome: &str,
        op: ServedOp<'_>,
    ) {
        let (workload, first) = &mut self.workloads[label.workload.index()];
        *first = Some(first.map_or(start, |first| first.min(start)));
        let sandbox = &format!("{workload}-{}", label.index);
        let row = ServedRow { sandbox, workload, start, end, outcome, op };
        let written = self.out.write_all(row.cells().end().as_bytes());
        self.failure = self.failure.take().or(written.err());
    }

    pub fn flush(&mut self) {
        self.failure = self.failure.take().or(self.out.flush().err());
    }

    /// Returns when each workload that has a row was first asked for a sandbox.
    pub fn first_arrivals(&self) -> BTreeMap<String, Time> {
        self.workloads.iter().filter_map(|(name, first)| Some((name.clone(), (*first)?))).collect()
    }
}
