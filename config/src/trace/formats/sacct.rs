//! What Slurm's `sacct --parsable2` prints: one row per job, and one per step of it.

use sandtable_model::units::{Bytes, Cores, Span};

use super::list::ARRIVAL;
use super::{CPU, DURATION, END, MEMORY, SANDBOX, START, WORKLOAD};
use crate::decimal::Decimal;
use crate::error::Error;
use crate::trace::Format;
use crate::trace::collector::{Collector, SandboxRow};
use crate::trace::table::{Column, Fault, Field, Header, Layout, Measure, OpenEnds, Row, Table};

const JOB: Field = Field::new("JobID", &["jobid", "jobidraw"], Measure::Text);
const SUBMIT: Field = Field::new("Submit", &["submit"], Measure::Time);
const ELAPSED: Field = Field::new("Elapsed", &["elapsedraw", "elapsed"], Measure::Time);
const STATE: Field = Field::new("State", &["state"], Measure::Text);
const CPUS: Field = Field::new("AllocCPUS", &["alloccpus", "ncpus", "reqcpus"], Measure::Count);
const NODES: Field = Field::new("NNodes", &["nnodes", "allocnodes", "reqnodes"], Measure::Text);
const REQ_MEM: Field = Field::new("ReqMem", &["reqmem"], Measure::Text);
const GIVEN: Field = Field::new("AllocTRES", &["alloctres"], Measure::Text);
const ASKED: Field = Field::new("ReqTRES", &["reqtres"], Measure::Text);

pub(super) const LAYOUT: Layout = Layout {
    format: Format::Sacct,
    fields: &[
        JOB, SUBMIT, START, END, ELAPSED, STATE, CPUS, NODES, REQ_MEM, GIVEN, ASKED, WORKLOAD,
    ],
    identified_by: &[&[JOB]],
    confirms,
    required: &[&[JOB], &[SUBMIT, START], &[ELAPSED, END], &[ELAPSED, START]],
    read,
    unquoted: &["JobName", "Comment", "AdminComment", "Constraints", "SubmitLine", "Extra"],
    export: Some(
        "sacct --parsable2 --allocations --allusers --starttime DATE \
         --format JobID,Submit,Start,End,Elapsed,State,AllocTRES",
    ),
    ..Layout::DEFAULT
};

/// The states of a job whose run time is not known yet.
const UNDER_WAY: [&str; 3] = ["PENDING", "RUNNING", "SUSPENDED"];

/// Tells sacct's output from a list that has a `job_id`. A header with columns of ours is a list.
fn confirms(header: &Header) -> bool {
    let has_any = |fields: &[Field]| fields.iter().any(|&field| header.has(field));
    (header.separator() == b'|' || has_any(&[SUBMIT, ELAPSED, CPUS, REQ_MEM, GIVEN, ASKED]))
        && !has_any(&[SANDBOX, DURATION, CPU, MEMORY])
        && header.has(ARRIVAL) == header.has(START)
}

fn read(table: &mut Table<'_>, collector: &mut Collector) -> Result<(), Error> {
    let [job, submit, start, end, elapsed, state, workload] =
        table.columns([JOB, SUBMIT, START, END, ELAPSED, STATE, WORKLOAD]);
    let resources = table.columns([CPUS, NODES, REQ_MEM, GIVEN, ASKED]);
    let (mut has_steps, mut has_unstarted, mut has_unfinished) = (false, false, false);
    table.for_each_row(|row| {
        if is_a_step(row.text(job)) {
            has_steps = true;
            return Ok(());
        }
        let is_unset = |&it: &Column| {
            ["Unknown", "None"].iter().any(|word| word.eq_ignore_ascii_case(row.text(it)))
        };
        let state = row.text(state).to_ascii_uppercase();
        let is_under_way = is_unset(&end) || UNDER_WAY.contains(&state.as_str());
        if is_unset(&start) || state == "PENDING" {
            has_unstarted = true;
            return Err(Fault::Unusable);
        }
        has_unfinished |= is_under_way;
        let length = match collector.pass.open_ends {
            // Unlike the local times, this is right across a change of the clocks.
            _ if elapsed.exists() => minutes_and_seconds(row.text(elapsed))
                .map_or_else(|| row.required_span(elapsed), Ok)?
                .0
                .into(),
            OpenEnds::Refused if is_under_way => return Err(row.open(end, "ended after")),
            OpenEnds::Surveyed if is_under_way => row.open_since(start).map(|_| 0)?,
            OpenEnds::Cut(_, last) if is_under_way => (last - row.open_since(start)?).max(0),
            _ => row.interval(start, end).map(|(start, end)| end - start)?,
        };
        // Some versions give a job that was cancelled in the queue its end for a start.
        if length == 0 && state.starts_with("CANCELLED") {
            has_unstarted = true;
            return Err(Fault::Unusable);
        }
        let start = row.instant(if submit.exists() { submit } else { start })?;
        let (cpu, memory) = reservation(row, resources)?;
        let (workload, name) = (row.name(workload), row.name(job));
        collector
            .add_sandbox(SandboxRow { workload, name, start, end: start + length, cpu, memory })
            .map_err(Fault::File)
    })?;
    let notes = [
        (submit.exists(), super::JOBS),
        (
            !submit.exists(),
            "Each job is one sandbox on one node. With no `Submit`, it arrives when it started.",
        ),
        (has_steps, "The rows of job steps are parts of their jobs, and are passed over."),
        (has_unstarted, "Jobs that never started are left out."),
        (has_unfinished, "Jobs that had not ended live for as long as they had run."),
    ];
    notes.into_iter().filter(|(holds, _)| *holds).for_each(|(_, note)| collector.note(note));
    Ok(())
}

/// Whether `id` is that of a job step, such as `7.batch`, `7_2.0` or `7+1.extern`.
fn is_a_step(id: &str) -> bool {
    let is_of_a_job = |c: char| c.is_ascii_digit() || c == '_' || c == '+';
    id.split_once('.').is_some_and(|(job, _)| job.chars().all(is_of_a_job))
}

/// Reads `MM:SS`, which in another format could be hours and minutes.
fn minutes_and_seconds(text: &str) -> Option<Span> {
    let (minutes, seconds) = text.split_once(':')?;
    let [minutes, seconds] = [minutes.parse::<u16>().ok()?, seconds.parse().ok()?].map(u64::from);
    (seconds < 60).then(|| Span((minutes * 60 + seconds) * Span::SECOND.0))
}

/// Returns the cores and memory that the job was given, or else those that it asked for.
fn reservation(
    row: &Row<'_>,
    [cpus, nodes, req_mem, given, asked]: [Column; 5],
) -> Result<(Option<Cores>, Option<Bytes>), Fault> {
    let read = |column: Column, text: Option<&str>, unit: u64| match text {
        None => Ok(None),
        Some(text) => amount(text, unit)
            .map(|amount| Some(amount).filter(|&amount| amount > 0))
            .ok_or_else(|| row.wrong(column, "has an amount that cannot be read")),
    };
    let listed = |column: Column, key: &str, unit: u64| {
        read(
            column,
            row.text(column).split(',').find_map(|pair| pair.trim().strip_prefix(key)),
            unit,
        )
    };
    let either = |key| Ok::<_, Fault>(listed(given, key, 1)?.or(listed(asked, key, 1)?));
    let cpus = row.count(cpus)?.filter(|&count| count > 0).or(either("cpu=")?);

    // Older versions of Slurm give `ReqMem` for each CPU or for each node, and `0?` where there is
    // none.
    let text = row.text(req_mem);
    let times = match text.chars().last() {
        Some('c') => cpus,
        Some('n') => {
            read(nodes, (!row.is_missing(nodes)).then(|| row.text(nodes)), 1)?.or(either("node=")?)
        }
        _ => None,
    };
    let each = (!row.is_missing(req_mem)).then(|| text.trim_end_matches(['c', 'n', '?']));
    let requested =
        read(req_mem, each, Bytes::MIB.0)?.map(|it| it.saturating_mul(times.unwrap_or(1)));
    let memory =
        listed(given, "mem=", Bytes::MIB.0)?.or(listed(asked, "mem=", Bytes::MIB.0)?).or(requested);
    Ok((cpus.map(|count| Cores(count.saturating_mul(Cores::ONE.0))), memory.map(Bytes)))
}

/// Reads an amount such as `62.50G` in powers of 1024, or a bare number of `unit`.
fn amount(text: &str, unit: u64) -> Option<u64> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = match &text[number.len()..] {
        "" => unit,
        letter => {
            1 << (10
                * (1 + ["K", "M", "G", "T", "P"]
                    .iter()
                    .position(|it| it.eq_ignore_ascii_case(letter))?))
        }
    };
    Decimal::parse(number)?.times(unit)?.try_into().ok()
}
