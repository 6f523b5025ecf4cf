//! Writes a trace in one of our own formats as it is read, with the times that it observed.

use std::io::Write;
use std::path::Path;

use sandtable_model::recording::Recorded;
use sandtable_model::units::Time;

use super::collector::Collector;
use super::operations::{Group, Kind, Operation, Operations};
use super::ordering::Sandbox;
use super::requests::{Request, Timed};
use super::served::{self, SERVED_HEADER, ServedRow};
use super::{Cells, LIST_HEADER, OPERATIONS_HEADER, OperationRow, STEP_COLUMNS, Source, table};
use crate::error::Error;

/// Writes the rows of an imported trace, sandbox by sandbox in order of arrival.
pub(super) struct TraceWriter<'a> {
    out: &'a mut dyn Write,
    name: &'a Path,
    has_header: bool,
    /// Times count from this one.
    beginning: Time,
    has_commands: bool,
    has_step_columns: bool,
    /// What was assumed as the trace was read. It is the last cell of the first sandbox.
    assumed: String,
}

/// Whether a file has the columns of those that an import writes.
pub fn is_imported(path: &Path) -> bool {
    let is_ours = |header: String| {
        [LIST_HEADER, OPERATIONS_HEADER, SERVED_HEADER].iter().any(|it| header.starts_with(it))
    };
    path.is_file() && table::first_line(&Source::file(path)).is_ok_and(is_ours)
}

impl<'a> TraceWriter<'a> {
    /// Returns a writer to `out`, which messages call `name`.
    pub fn new(out: &'a mut dyn Write, name: &'a Path) -> Self {
        let (has_header, has_commands, has_step_columns, assumed) = Default::default();
        Self {
            out,
            name,
            has_header,
            beginning: Time::ZERO,
            has_commands,
            has_step_columns,
            assumed,
        }
    }

    /// Chooses the columns for these operations.
    pub fn prepare(&mut self, operations: &Operations, collector: &Collector) {
        (self.has_commands, self.has_step_columns) =
            (operations.has_commands, operations.has_step_columns);
        (self.beginning, self.assumed) = (collector.beginning(), collector.assumptions().join(" "));
    }

    /// Returns the rows of one sandbox's operations.
    pub fn rows(&self, group: &Group, sandbox: &Recorded) -> String {
        let rows = group.operations.iter().enumerate().map(|(index, operation)| {
            match operation.request() {
                Some(request) => self.request(group, sandbox, request),
                None => self.operation(group, (index == 0).then_some(sandbox), operation),
            }
        });
        rows.fold(String::new(), |all, mut row| all + row.end())
    }

    pub fn sandbox(&mut self, sandbox: &Sandbox<'_>) -> Result<(), Error> {
        if !std::mem::replace(&mut self.has_header, true) {
            self.write(&(self.header(sandbox) + "\n"))?;
            if let Some(rows) = sandbox.rows.strip_suffix('\n').filter(|_| !self.assumed.is_empty())
            {
                return self.write(&(rows.to_owned() + Cells::default().text(&self.assumed).end()));
            }
        }
        if !sandbox.rows.is_empty() {
            return self.write(sandbox.rows);
        }
        let (mut row, recorded) = (Cells::default(), &sandbox.recorded);
        row.text(sandbox.name).text(sandbox.workload);
        row.seconds(Some(recorded.arrival.0)).seconds(recorded.lifetime.map(|span| span.0));
        row.reservation(recorded.cpu, recorded.memory);
        // Only a run fills the seven columns from `node` to `commands`.
        (0..7).for_each(|_| _ = row.text(""));
        self.write(row.version().end())
    }

    pub fn close(self) -> Result<(), Error> {
        self.out.flush().map_err(|cause| Error::unwritable(self.name, &cause))
    }

    fn header(&self, first: &Sandbox<'_>) -> String {
        let operations = [
            Some(OPERATIONS_HEADER),
            self.has_commands.then_some("command"),
            self.has_step_columns.then_some(STEP_COLUMNS),
            (!self.assumed.is_empty()).then_some("assumed"),
        ];
        match first {
            Sandbox { rows: "", .. } => LIST_HEADER.into(),
            _ if first.recorded.served.is_some() => SERVED_HEADER.into(),
            _ => operations.into_iter().flatten().collect::<Vec<_>>().join(","),
        }
    }

    /// Returns a row of an operation trace. It has the reservation of `sandbox`, if that is given.
    fn operation(&self, group: &Group, sandbox: Option<&Recorded>, operation: &Operation) -> Cells {
        let (mut think, mut step, mut cost, mut life, mut turn) =
            (None, None, None, (None, false), None);
        let op = match operation.kind {
            Kind::Create { lifetime, repeats } => {
                life = (lifetime, repeats);
                "create"
            }
            Kind::Exec { step: its, has_think, is_costed } => {
                (think, step, cost) =
                    (has_think.then_some(its.think), Some(its), is_costed.then_some(its));
                "exec"
            }
            Kind::Turn { tokens } => {
                turn = Some(tokens);
                "turn"
            }
            Kind::Stop { think: linger } => {
                think = linger;
                "stop"
            }
            Kind::Served { .. } | Kind::Unpicked => {
                unreachable!("neither is written as an operation")
            }
        };
        let (start, end) = operation.times.unzip();
        // An end would say what the command costs.
        let end = end.filter(|_| step.is_none_or(|step| !step.is_untold));
        let mut row = OperationRow {
            sandbox: &group.name,
            workload: &group.workload,
            op,
            start: start.map(|time| time - self.beginning),
            end: end.map(|time| time - self.beginning),
            think,
            cost: cost.map(|it| [it.cpu, it.wait]),
            threads: step.map(|step| step.threads),
            cpu: sandbox.and_then(|it| it.cpu),
            memory: sandbox.and_then(|it| it.memory),
            lifetime: life.0,
            repeats: life.1,
            node: "",
            outcome: match step {
                _ if !operation.ran => "not_run",
                Some(step) if step.is_cut_short => "abandoned",
                _ => "ok",
            },
        }
        .cells();
        if self.has_commands {
            let at = step.and_then(|step| step.command.checked_sub(1));
            row.text(at.map_or("", |at| &group.texts[at as usize]));
        }
        if self.has_step_columns {
            row.step_columns(step, turn);
        }
        if !self.assumed.is_empty() {
            row.text("");
        }
        row
    }

    /// Returns a row of a served trace.
    fn request(&self, group: &Group, sandbox: &Recorded, timed: Timed) -> Cells {
        let Timed { request, start, end, is_ok } = timed;
        let [start, end] = [start, end].map(|time| Time::ZERO + (time - self.beginning));
        let outcome = match request {
            _ if is_ok => served::OK,
            Request::Create { is_unfinished: true, .. } | Request::Stop { is_unfinished: true } => {
                served::UNFINISHED
            }
            Request::Create { is_given_up: false, .. } | Request::Stop { .. } => "failed",
            _ => served::ABANDONED,
        };
        let op = request.op(sandbox, |at| &group.texts[at as usize]);
        ServedRow { sandbox: &group.name, workload: &group.workload, start, end, outcome, op }
            .cells()
    }

    fn write(&mut self, text: &str) -> Result<(), Error> {
        self.out.write_all(text.as_bytes()).map_err(|cause| Error::unwritable(self.name, &cause))
    }
}
