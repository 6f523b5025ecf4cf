//! Writes a trace in one of our two formats as it is read, with the times that it observed.

use std::io::{BufRead, Write};
use std::path::Path;

use sandtable_model::recording::Recorded;
use sandtable_model::units::{Bytes, Cores, Span, Time};

use super::collector::Collector;
use super::operations::{Kind, Operation};
use super::requests::{Request, Timed};
use super::served::{self, SERVED_HEADER, ServedRow};
use super::{Cells, LIST_HEADER, OPERATIONS_HEADER, Options, STEP_COLUMNS, Source, Trace, reading};
use crate::error::Error;

/// Writes the rows of an imported trace.
pub(super) struct TraceWriter<'a> {
    out: &'a mut dyn Write,
    name: &'a Path,
    has_header: bool,
    pub has_step_columns: bool,
}

/// Reads the trace at `path`, and writes to `out`, which is called `name`, one that asks for the same.
pub fn import(
    path: &Path,
    options: &Options,
    out: &mut dyn Write,
    name: &Path,
) -> Result<Trace, Error> {
    reading::read_into(
        path,
        options,
        Some(TraceWriter { out, name, has_header: false, has_step_columns: false }),
    )
}

/// Whether a file begins as those do that [`import`] writes.
pub fn is_imported(path: &Path) -> bool {
    let is_ours = |start: &[u8]| {
        [LIST_HEADER, OPERATIONS_HEADER, SERVED_HEADER]
            .iter()
            .any(|it| start.starts_with(it.as_bytes()))
    };
    path.is_file()
        && Source::file(path).text().is_ok_and(|mut text| text.fill_buf().is_ok_and(is_ours))
}

impl TraceWriter<'_> {
    /// Writes the rows of one sandbox of an operation trace.
    pub fn operations(
        &mut self,
        collector: &Collector,
        (workload, name): (u32, &str),
        sandbox: &Recorded,
        operations: &[Operation],
    ) -> Result<(), Error> {
        if sandbox.served.is_some() {
            return self.requests(collector, (workload, name), sandbox, operations);
        }
        let has_commands = !collector.commands.is_empty();
        if !std::mem::replace(&mut self.has_header, true) {
            self.write(&format!(
                "{OPERATIONS_HEADER}{}{}\n",
                if has_commands { ",command" } else { "" },
                if self.has_step_columns { format!(",{STEP_COLUMNS}") } else { String::new() }
            ))?;
        }
        let since = |time: Time| (time - collector.beginning()).0;
        for (index, operation) in operations.iter().enumerate() {
            let (op, think, step, cost, life) = match operation.kind {
                Kind::Create { lifetime, repeats } => {
                    ("create", None, None, None, (lifetime, repeats))
                }
                Kind::Served { .. } => continue,
                Kind::Stop { think } => ("stop", think, None, None, (None, false)),
                Kind::Exec { step, has_think, is_costed } => (
                    "exec",
                    has_think.then_some(step.think),
                    Some(step),
                    is_costed.then_some(step),
                    (None, false),
                ),
            };
            let (start, end) = operation.times().unzip();
            // An end would say what the command costs.
            let end = end.filter(|_| step.is_none_or(|step| !step.is_untold));
            let mut row = Cells::default();
            row.text(name).text(collector.workload_name(workload)).text(op);
            row.seconds(start.map(since)).seconds(end.map(since));
            for span in [think, cost.map(|it| it.cpu), cost.map(|it| it.wait)] {
                row.seconds(span.map(|span| span.0));
            }
            row.ratio(step.map(|step| step.threads.into()), 1);
            reservation(&mut row, (index == 0).then_some(sandbox));
            row.seconds(life.0.map(|span: Span| span.0))
                .text(if life.1 { "true" } else { "" })
                .text("");
            row.text(match step {
                _ if !operation.ran => "not_run",
                Some(step) if step.is_cut_short => "abandoned",
                _ => "ok",
            });
            row.version();
            if has_commands {
                let at = step.and_then(|step| step.command.checked_sub(1));
                row.text(at.map_or("", |at| &collector.commands[at as usize]));
            }
            if self.has_step_columns {
                row.step_columns(step.map(|step| (step.concurrent, step.includes_overhead)));
            }
            self.write(row.end())?;
        }
        Ok(())
    }

    /// Writes the rows of one sandbox of a served trace.
    fn requests(
        &mut self,
        collector: &Collector,
        (workload, name): (u32, &str),
        sandbox: &Recorded,
        operations: &[Operation],
    ) -> Result<(), Error> {
        if !std::mem::replace(&mut self.has_header, true) {
            self.write(&format!("{SERVED_HEADER}\n"))?;
        }
        for Timed { request, start, end, is_ok } in operations.iter().filter_map(Operation::request)
        {
            let [start, end] = [start, end].map(|time| Time::ZERO + (time - collector.beginning()));
            let outcome = match request {
                _ if is_ok => served::OK,
                Request::Create { is_unfinished: true, .. }
                | Request::Stop { is_unfinished: true } => served::UNFINISHED,
                Request::Create { is_given_up: false, .. } | Request::Stop { .. } => "failed",
                _ => served::ABANDONED,
            };
            let op = request.op(sandbox, |at| &collector.commands[at as usize]);
            let workload = collector.workload_name(workload);
            self.write(
                ServedRow { sandbox: name, workload, start, end, outcome, op }.cells().end(),
            )?;
        }
        Ok(())
    }

    /// Writes the rows of a sandbox list, which can wait until they are in order.
    pub fn close(mut self, trace: &Trace) -> Result<(), Error> {
        if !self.has_header {
            self.write(&format!("{LIST_HEADER}\n"))?;
            for (sandbox, &workload) in trace.recording.sandboxes.iter().zip(&trace.workload_of) {
                let mut row = Cells::default();
                row.text(trace.recording.name(sandbox).unwrap_or_default());
                row.text(trace.workloads.get(workload as usize).map_or("", String::as_str));
                row.seconds(Some(sandbox.arrival.0)).seconds(sandbox.lifetime.map(|span| span.0));
                reservation(&mut row, Some(sandbox));
                // Only a run fills the seven columns from `node` to `commands`.
                (0..7).for_each(|_| _ = row.text(""));
                self.write(row.version().end())?;
            }
        }
        self.out.flush().map_err(|cause| Error::unwritable(self.name, &cause))
    }

    fn write(&mut self, text: &str) -> Result<(), Error> {
        self.out.write_all(text.as_bytes()).map_err(|cause| Error::unwritable(self.name, &cause))
    }
}

fn reservation(row: &mut Cells, sandbox: Option<&Recorded>) {
    row.ratio(sandbox.and_then(|it| Some(it.cpu?.0)), Cores::ONE.0);
    row.ratio(sandbox.and_then(|it| Some(it.memory?.0)), Bytes::MIB.0);
}
