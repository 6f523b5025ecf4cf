//! Our operation trace, with one row per create, command, turn or stop; and a log of commands alone.

use sandtable_model::recording::Step;
use sandtable_model::units::Span;

use super::{CPU, DURATION, END, MEMORY, SANDBOX, START, WORKLOAD};
use crate::error::{Error, printable};
use crate::trace::Format;
use crate::trace::collector::Collector;
use crate::trace::operations::{Entry, Kind};
use crate::trace::table::{Column, Extent, Fault, Field, Layout, Measure, Row, Table, Times};

pub(super) const OP: Field = Field::new("op", &["op"], Measure::Text);
const THINK: Field = Field::new("think", &["think"], Measure::Time);
pub(super) const WORK: Field = Field::new("cpu_s", &["cpu", "cputime"], Measure::Work);
pub(super) const WAIT: Field = Field::new("wait", &["wait"], Measure::Time);
pub(super) const THREADS: Field = Field::new("threads", &["threads"], Measure::Count);
const LIFETIME: Field = Field::new("lifetime", &["lifetime"], Measure::Time);
const REPEATS: Field = Field::new("repeats", &["repeats"], Measure::Text);
pub(super) const OUTCOME: Field = Field::new("outcome", &["outcome"], Measure::Text);
pub(super) const COMMAND: Field = Field::new("command", &["command"], Measure::Text);
const CONCURRENT: Field = Field::new("concurrent", &["concurrent"], Measure::Count);
const INCLUDES_EXEC: Field = Field::new("includes_exec", &["includesexec"], Measure::Text);
const OUTPUT: Field = Field::new("output_bytes", &["outputbytes"], Measure::Text);
const TOKENS: Field = Field::new("tokens", &["tokens"], Measure::Count);
const SCRATCH: Field = Field::new("command_memory", &["commandmemory"], Measure::Size);
const ASSUMED: Field = Field::new("assumed", &["assumed"], Measure::Text);
pub(super) const NODE: Field = Field::new("node", &["node"], Measure::Text);

pub(super) const LAYOUT: Layout = Layout {
    format: Format::Operations,
    fields: &fields(SANDBOX),
    // Fewer columns identify the format than it requires, so that a faulty operation trace is not
    // taken for a list.
    identified_by: &[&[OP], &[START]],
    required: &[&[SANDBOX], &[OP], &[START], &[END, DURATION]],
    written_header: Some(crate::trace::OPERATIONS_HEADER),
    read,
    ..Layout::DEFAULT
};

/// A log of commands has the header of a list, so only `--format` chooses this layout.
pub(super) const COMMANDS: Layout = Layout {
    format: Format::Commands,
    confirms: |_| false,
    required: &[&[SANDBOX], &[START], &[END, DURATION]],
    ..LAYOUT
};

#[rustfmt::skip]
pub(super) const fn fields(sandbox: Field) -> [Field; 23] {
    [
        sandbox, WORKLOAD, OP, START, END, DURATION, THINK, WORK, WAIT, THREADS, CPU, MEMORY, LIFETIME,
        REPEATS, OUTCOME, COMMAND, NODE, CONCURRENT, INCLUDES_EXEC, OUTPUT, TOKENS, SCRATCH, ASSUMED,
    ]
}

fn read(table: &mut Table<'_>, collector: &mut Collector) -> Result<(), Error> {
    collector.operations.begin_file(table.source());
    let has_ops = table.layout().format == Format::Operations;
    let [name, workload, op, start, end, duration, outcome, command] =
        table.columns([SANDBOX, WORKLOAD, OP, START, END, DURATION, OUTCOME, COMMAND]);
    let [think, work, wait, threads, cpu, memory, lifetime, repeats] =
        table.columns([THINK, WORK, WAIT, THREADS, CPU, MEMORY, LIFETIME, REPEATS]);
    let [concurrent, includes_exec, output, tokens, scratch, assumed] =
        table.columns([CONCURRENT, INCLUDES_EXEC, OUTPUT, TOKENS, SCRATCH, ASSUMED]);
    let assumed = if table.is_written_by_us() { assumed } else { assumed.absent() };
    let extent = Extent::new(table, Times { duration, ..Times::between(start, end) })?;
    let mut has_bare_waits = false;
    table.for_each_row(|row| {
        if row.name(name).is_empty() {
            return Err(row.empty(name));
        }
        let is_op = |word| if has_ops { row.text(op) } else { "exec" }.eq_ignore_ascii_case(word);
        let ran = !row.text(outcome).eq_ignore_ascii_case("not_run");
        let has_end = !row.is_missing(end) || !row.is_missing(duration);
        let times = if ran || has_end {
            let (from, to) = extent.of(row)?;
            // With no times, a create came before the trace's window and a stop after it.
            Some(match has_end || !row.is_missing(start) {
                true => (from, to),
                false if is_op("create") => (from, from),
                false if is_op("stop") => (to, to),
                false => return Err(row.empty(start)),
            })
        } else if is_op("create") || !row.is_missing(start) {
            Some(extent.start(row).map(|start| (start, start))?)
        } else {
            None
        };
        let reservation = (row.cores(cpu)?, row.bytes(memory)?);
        let tokens = row.count(tokens)?.unwrap_or(0).min(u32::MAX.into()) as u32;
        let kind = if is_op("create") {
            Kind::Create { lifetime: row.span(lifetime)?, repeats: row.flag(repeats)? }
        } else if is_op("stop") {
            Kind::Stop { think: row.span(think)? }
        } else if is_op("turn") {
            Kind::Turn { tokens }
        } else if is_op("exec") {
            let observed = times.map(|(start, end)| Span((end - start) as u64));
            let (think, cpu) = (row.span(think)?, cost(row, work, observed)?);
            let mut wait = cost(row, wait, observed)?;
            // More work than time shows that several threads ran.
            let busy = cpu.zip(observed).filter(|(_, time)| ran && wait.is_none() && time.0 > 0);
            let least = busy.map_or(1, |(cpu, time)| (cpu.0 - cpu.0 / 20).div_ceil(time.0));
            let threads = row.count(threads)?.unwrap_or(least).clamp(1, u16::MAX.into()) as u16;
            let has_text = !row.text(command).is_empty();
            let is_untold = has_text && !ran && cpu.is_none() && wait.is_none() && !has_end;
            let is_costed = wait.is_some() || cpu == Some(Span::ZERO);
            has_bare_waits |= cpu.is_none() && wait.is_some() && wait < observed;
            if !is_untold {
                wait = wait.or(observed);
            }
            let step = Step {
                think: think.unwrap_or_default(),
                cpu: cpu.unwrap_or_default(),
                wait: wait.unwrap_or_default(),
                threads,
                command: 0,
                lacks_cpu_work: !is_costed && !is_untold && cpu.is_none(),
                tokens,
                scratch: row.bytes(scratch)?.unwrap_or_default(),
                concurrent: row.count(concurrent)?.unwrap_or(0).min(u16::MAX.into()) as u16,
                // Only a Linux guest reports the size of a command's output.
                includes_overhead: row.flag(includes_exec)? || has_text && !row.is_missing(output),
                is_untold,
                timeout: None,
                is_cut_short: has_text && row.text(outcome).eq_ignore_ascii_case("abandoned"),
            };
            Kind::Exec { step, has_think: think.is_some(), is_costed }
        } else {
            return Err(row.wrong(op, "is not `create`, `exec`, `turn` or `stop`"));
        };
        let (workload, sandbox) = (row.name(workload), row.name(name));
        let has_text = matches!(kind, Kind::Exec { .. }) && !row.text(command).is_empty();
        let (line, command) = (row.line(), if has_text { row.name(command) } else { "" });
        if !row.text(assumed).is_empty() {
            collector.assume(printable(row.text(assumed), 1_000));
        }
        let entry = Entry { workload, sandbox, line, times, ran, reservation, command, kind };
        collector.add_operation(entry).map_err(Fault::File)
    })?;
    extent.note.into_iter().for_each(|note| collector.note(note));
    if has_bare_waits {
        collector.note("A command with `wait_s` and no `cpu_s` takes only that wait, however long it was seen to take.");
    }
    Ok(())
}

/// A command's CPU work or wait. With no unit it is in seconds, unless it then far outlasts the command.
fn cost(row: &Row<'_>, column: Column, observed: Option<Span>) -> Result<Option<Span>, Fault> {
    let cost = row.span(column)?;
    let outlasts = |(cost, time): (Span, Span)| time.0 > 0 && cost.0 / 50 > time.0;
    if cost.zip(observed).is_some_and(outlasts) && !row.has_unit(column) {
        let message = format!(
            "{} has no unit, and as seconds it far outlasts its command",
            row.quote(column)
        );
        let help = format!("give its unit in the header, as in `{}_ms`", row.title(column));
        return Err(Fault::File(Error::input(message).help(help)));
    }
    Ok(cost)
}
