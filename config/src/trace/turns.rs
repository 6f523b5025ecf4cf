//! Reads a log of a model's turns: a table with one row for each request to an inference server, or
//! OpenTelemetry spans.

use std::collections::BTreeMap;
use std::path::Path;

use super::source::Source;
use super::table::{Extent, Fault, Field, Layout, Measure, Refusal, Table, Times};
use super::{Options, agents};
use crate::error::Error;

const START: Field = Field::new("start", &["start", "starttime"], Measure::Time);
const END: Field = Field::new("end", &["end", "endtime"], Measure::Time);
const DURATION: Field = Field::new("duration", &["duration", "latency"], Measure::Time);
const TOKENS: Field =
    Field::new("tokens", &["tokens", "outputtokens", "completiontokens"], Measure::Count);
const REPLICA: Field = Field::new("replica", &["replica"], Measure::Text);

const LAYOUT: Layout = Layout {
    fields: &[START, END, DURATION, TOKENS, REPLICA],
    identified_by: &[&[START], &[DURATION, END]],
    required: &[&[START], &[DURATION, END]],
    written_header: Some("start_s,end_s,tokens,replica"),
    ..Layout::DEFAULT
};

const COLUMNS: &str = "a log of turns has the columns `start`, `end` or `duration`, `tokens` and \
    perhaps `replica`; map others as in --columns tokens=usage.completion_tokens";

/// A log has at most this many turns, and a turn this many tokens.
const MOST_TURNS: usize = 10_000_000;
const MOST_TOKENS: u64 = 1_000_000_000;

pub struct TurnLog {
    /// The turns in the order of their starts. There is at least one.
    pub turns: Vec<Turn>,
    /// How many replicas the log names, if it has a column for them.
    pub replicas: Option<u32>,
    /// What had to be assumed, and how many rows were left out.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy)]
pub struct Turn {
    /// Its start and its end, in seconds from the log's first start.
    pub start: f64,
    pub end: f64,
    pub tokens: u64,
    pub replica: u32,
}

pub fn read(path: &Path, options: &Options) -> Result<TurnLog, Error> {
    if options.format.is_some()
        || options.open_ends
        || options.window.is_some()
        || options.join.is_some()
    {
        return Err(Error::input(
            "a log of turns takes no --format, --open-ends, --window or --join",
        ));
    }
    let (source, mut rows) = (Source::open(path)?, Vec::new());
    let format = agents::recognise(&source, options)?.filter(|it| agents::SPANS.contains(it));
    let (replicas, notes) = match format {
        None => read_table(&source, options, &mut rows)?,
        Some(format) => {
            let mut keep = |life: agents::Life| {
                let mut counted = life.turns.into_iter().filter(|(_, tokens)| *tokens > 0);
                counted
                    .try_for_each(|(interval, tokens)| add(&mut rows, (interval, tokens.into(), 0)))
            };
            (None, agents::read_spans(&source, format, options, &mut keep)?)
        }
    };
    rows.sort_unstable();
    let Some(&((first, _), ..)) = rows.first() else {
        return Err(Error::input(format!("{} has no turn", source.path.display())));
    };
    let seconds = |instant: i128| (instant - first) as f64 / 1e9;
    let turn = |((start, end), tokens, replica)| Turn {
        start: seconds(start),
        end: seconds(end),
        tokens,
        replica,
    };
    Ok(TurnLog { turns: rows.into_iter().map(turn).collect(), replicas, notes })
}

/// A turn's start and end on the file's clock, its tokens and its replica.
type Row = ((i128, i128), u64, u32);

fn add(rows: &mut Vec<Row>, row: Row) -> Result<(), Error> {
    if rows.len() == MOST_TURNS {
        let error = Error::input("the log has more than the limit of 10 million turns");
        return Err(error.help("fit a part of it"));
    }
    rows.push(row);
    Ok(())
}

/// Returns how many replicas the table names, and the notes on it.
fn read_table(
    source: &Source,
    options: &Options,
    rows: &mut Vec<Row>,
) -> Result<(Option<u32>, Vec<String>), Error> {
    let mut table = Table::open(source, options, &[&LAYOUT]).map_err(|refusal| match refusal {
        Refusal::Unrecognised(error) => error.help(COLUMNS),
        Refusal::Invalid(error) => error,
    })?;
    let name = source.path.display();
    let [start, end, duration, tokens, replica] =
        table.columns([START, END, DURATION, TOKENS, REPLICA]);
    if !tokens.exists() {
        return Err(Error::input(format!("{name} has no column of tokens")).help(COLUMNS));
    }
    let admitted = start.absent();
    let times = Times { start, admitted, end, duration, prefers_end: false, may_queue: false };
    let extent = Extent::new(&mut table, times)?;
    let mut replicas = BTreeMap::<String, u32>::new();
    table.for_each_row(|row| {
        let count = row.count(tokens)?.ok_or_else(|| row.empty(tokens))?;
        if count > MOST_TOKENS {
            return Err(row.wrong(tokens, "is over the limit of a billion"));
        }
        let (interval, next) = (extent.of(row)?, replicas.len() as u32);
        let replica = *replicas.entry(row.name(replica).into()).or_insert(next);
        add(rows, (interval, count, replica)).map_err(Fault::File)
    })?;
    let notes = extent.note.iter().map(ToString::to_string).chain(table.remarks()).collect();
    Ok((replica.exists().then_some(replicas.len() as u32), notes))
}
