//! The trace that `sim serve` writes, with one row for each request of a live program.

use sandtable_model::commands::Timeout;
use sandtable_model::recording::{ControlKind, ServedCreate, Step};
use sandtable_model::units::Span;

use super::operations::{COMMAND, NODE, OP, OUTCOME, THREADS, WAIT, WORK};
use super::{CPU, END, MEMORY, SANDBOX, START, WORKLOAD};
use crate::error::Error;
use crate::trace::collector::Collector;
use crate::trace::operations::{Entry, Kind};
use crate::trace::requests::Request;
use crate::trace::table::{Column, Extent, Fault, Field, Layout, Measure, Row, Table, Times};
use crate::trace::{Format, served};

const TTL: Field = Field::new("ttl", &["ttl"], Measure::Time);
const ON_TIMEOUT: Field = Field::new("on_timeout", &["ontimeout"], Measure::Text);
const PLANNED: Field = Field::new("planned_steps", &["plannedsteps"], Measure::Count);
const SNAPSHOT: Field = Field::new("snapshot", &["snapshot"], Measure::Count);
const STEP: Field = Field::new("step", &["step"], Measure::Count);

pub(super) const LAYOUT: Layout = Layout {
    format: Format::Served,
    fields: &[
        SANDBOX, WORKLOAD, OP, START, END, OUTCOME, CPU, MEMORY, TTL, ON_TIMEOUT, PLANNED,
        SNAPSHOT, STEP, WORK, WAIT, THREADS, COMMAND, NODE,
    ],
    identified_by: &[&[OP], &[START], &[ON_TIMEOUT], &[PLANNED]],
    required: &[&[SANDBOX], &[OP], &[START], &[END]],
    written_header: Some(served::SERVED_HEADER),
    read,
    ..Layout::DEFAULT
};

const OPS: &str = "is not `create`, `exec`, `cancel`, `timeout`, `pause`, `resume`, `touch`, \
    `hold`, `snapshot`, `delete` or `stop`";

fn read(table: &mut Table<'_>, collector: &mut Collector) -> Result<(), Error> {
    collector.operations.begin_file(table.source());
    let [name, workload, op, start, end, outcome, cpu, memory, command] =
        table.columns([SANDBOX, WORKLOAD, OP, START, END, OUTCOME, CPU, MEMORY, COMMAND]);
    let [ttl, on_timeout, planned, snapshot, step, work, wait, threads] =
        table.columns([TTL, ON_TIMEOUT, PLANNED, SNAPSHOT, STEP, WORK, WAIT, THREADS]);
    let extent = Extent::new(table, Times::between(start, end))?;
    table.for_each_row(|row| {
        if row.name(name).is_empty() {
            return Err(row.empty(name));
        }
        let (times, says) =
            (extent.of(row)?, |column, word| row.text(column).eq_ignore_ascii_case(word));
        let required = |column| number(row, column)?.ok_or_else(|| row.empty(column));
        let is_ok = row.is_missing(outcome) || says(outcome, served::OK);
        let is_unfinished = says(outcome, served::UNFINISHED);
        let request = match row.text(op).to_ascii_lowercase().as_str() {
            "create" => Request::Create {
                create: ServedCreate {
                    ttl: row.span(ttl)?,
                    pauses_at_ttl: says(on_timeout, "pause"),
                    planned_steps: number(row, planned)?,
                    snapshot: number(row, snapshot)?,
                },
                is_given_up: says(outcome, served::ABANDONED),
                is_unfinished,
            },
            "exec" => {
                let (cpu, wait) = (row.span(work)?, row.span(wait)?);
                let is_measured = cpu.is_none() && wait.is_none();
                let observed = Span((times.1 - times.0) as u64);
                Request::Exec(Step {
                    cpu: cpu.unwrap_or_default(),
                    wait: if is_measured { observed } else { wait.unwrap_or_default() },
                    threads: row.count(threads)?.unwrap_or(1).clamp(1, u16::MAX.into()) as u16,
                    lacks_cpu_work: is_measured,
                    includes_overhead: is_measured,
                    timeout: row.span(ttl)?.and_then(Timeout::new),
                    ..Step::default()
                })
            }
            "cancel" => Request::Control(ControlKind::Cancel(required(step)?)),
            "timeout" => Request::Control(ControlKind::SetTimeout(row.required_span(ttl)?)),
            "pause" => Request::Control(ControlKind::Pause),
            "resume" => Request::Control(ControlKind::Resume),
            "touch" => Request::Control(ControlKind::Touch { holds: false }),
            "hold" => Request::Control(ControlKind::Touch { holds: true }),
            "snapshot" => {
                Request::Control(ControlKind::Snapshot { number: required(snapshot)?, kept: None })
            }
            "delete" => Request::Delete(required(snapshot)?),
            "stop" => Request::Stop { is_unfinished },
            _ => return Err(row.wrong(op, OPS)),
        };
        let entry = Entry {
            workload: row.name(workload),
            sandbox: row.name(name),
            line: row.line(),
            times: Some(times),
            ran: true,
            reservation: (row.cores(cpu)?, row.bytes(memory)?),
            command: row.name(command),
            kind: Kind::Served { request, is_ok },
        };
        collector.add_operation(entry).map_err(Fault::File)
    })?;
    extent.note.into_iter().for_each(|note| collector.note(note));
    Ok(())
}

fn number(row: &Row<'_>, column: Column) -> Result<Option<u32>, Fault> {
    let narrow = |count| u32::try_from(count).map_err(|_| row.wrong(column, "is over 4 billion"));
    row.count(column)?.map(narrow).transpose()
}
