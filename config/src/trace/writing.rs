//! Rows of our two formats, written so that the readers give every value back exactly.

use std::io::{self, Read, Write};

use sandtable_columnar::Type;
use sandtable_model::recording::{Recording, Step};
use sandtable_model::units::{Bytes, Cores, Span};

use super::natural;
use super::spill::{Sorter, key_of};
use crate::decimal::push_ratio;
use crate::error::Error;

pub const LIST_HEADER: &str = "sandbox,workload,arrival_s,duration_s,cpu,memory_mib,node,outcome,\
    reason,ready_s,ended_s,queue_s,commands,format";
pub const OPERATIONS_HEADER: &str = "sandbox,workload,op,start_s,end_s,think_s,cpu_s,wait_s,threads,\
    cpu,memory_mib,lifetime_s,repeats,node,outcome,format";
/// These columns follow the header where a scenario has shell commands.
pub const COMMAND_COLUMNS: &str = "command,exit_status,output_bytes";
/// These columns follow where commands overlap, were measured with the cost of starting them, or
/// have known tokens or memory.
pub const STEP_COLUMNS: &str = "concurrent,includes_exec,tokens,command_memory_mib";

/// A spreadsheet would run a cell that starts with one of these, or drop its first character.
pub(super) const ESCAPED: [char; 7] = ['=', '+', '-', '@', '\'', '\t', '\r'];

/// The cells of [`OPERATIONS_HEADER`]. A field that is `None` leaves its cell empty.
#[derive(Default)]
pub struct OperationRow<'a> {
    pub sandbox: &'a str,
    pub workload: &'a str,
    pub op: &'a str,
    /// These count from the trace's beginning.
    pub start: Option<Span>,
    pub end: Option<Span>,
    pub think: Option<Span>,
    /// A command's CPU work and its wait.
    pub cost: Option<[Span; 2]>,
    pub threads: Option<u16>,
    pub cpu: Option<Cores>,
    pub memory: Option<Bytes>,
    pub lifetime: Option<Span>,
    pub repeats: bool,
    pub node: &'a str,
    pub outcome: &'a str,
}

impl OperationRow<'_> {
    /// Begins a row, to which further columns may be added.
    pub fn cells(&self) -> Cells {
        let mut row = Cells::default();
        row.text(self.sandbox).text(self.workload).text(self.op);
        let [work, wait] = self.cost.map_or([None; 2], |cost| cost.map(Some));
        for span in [self.start, self.end, self.think, work, wait] {
            row.seconds(span.map(|span| span.0));
        }
        row.ratio(self.threads.map(u64::from), 1).reservation(self.cpu, self.memory);
        row.seconds(self.lifetime.map(|span| span.0)).text(if self.repeats { "true" } else { "" });
        row.text(self.node).text(self.outcome).version();
        row
    }
}

/// Builds one row of CSV. A value of `None` makes an empty cell.
pub struct Cells(String);

impl Default for Cells {
    fn default() -> Self {
        Self(String::with_capacity(160))
    }
}

impl Cells {
    /// Adds a text, which no spreadsheet will run as a formula.
    pub fn text(&mut self, text: &str) -> &mut Self {
        // A reader takes these two for signs of a wrong encoding, so they are written as symbols.
        if text.contains(['\0', char::REPLACEMENT_CHARACTER]) {
            return self.text(&text.replace('\0', "␀").replace(char::REPLACEMENT_CHARACTER, "⯑"));
        }
        let guard = if text.starts_with(ESCAPED) { "'" } else { "" };
        // A spreadsheet may also split at `;` or a tab, and so find a formula within the text.
        // `csv::Writer` cannot be told to quote such a cell, so the choice is made here.
        let plain = |byte: u8| !b"\",;\t\r\n#".contains(&byte);
        if text.bytes().all(plain) && text.trim().len() == text.len() {
            self.0.extend([guard, text, ","]);
        } else {
            let mut escaped = vec![0; 2 * text.len()];
            let (.., length) = csv_core::quote(text.as_bytes(), &mut escaped, b'"', b'"', true);
            self.0.extend(["\"", guard, &String::from_utf8_lossy(&escaped[..length]), "\","]);
        }
        self
    }

    pub fn seconds(&mut self, nanoseconds: Option<u64>) -> &mut Self {
        self.ratio(nanoseconds, Span::SECOND.0)
    }

    /// Adds `value / unit` as a decimal.
    pub fn ratio(&mut self, value: Option<u64>, unit: u64) -> &mut Self {
        if let Some(value) = value {
            push_ratio(&mut self.0, value, unit);
        }
        self.0.push(',');
        self
    }

    /// Adds the cells `cpu` and `memory_mib`.
    pub fn reservation(&mut self, cpu: Option<Cores>, memory: Option<Bytes>) -> &mut Self {
        self.ratio(cpu.map(|it| it.0), Cores::ONE.0).ratio(memory.map(|it| it.0), Bytes::MIB.0)
    }

    /// Adds a float with the fewest digits that read back exactly.
    pub fn float(&mut self, value: Option<f64>) -> &mut Self {
        self.0.extend(value.map(|value| value.to_string()));
        self.0.push(',');
        self
    }

    /// Adds the cells of [`STEP_COLUMNS`], which only a command or the tokens of a `turn` fill.
    pub fn step_columns(&mut self, step: Option<Step>, turn: Option<u32>) -> &mut Self {
        self.ratio(step.map(|step| step.concurrent.into()), 1);
        self.text(if step.is_some_and(|step| step.includes_overhead) { "true" } else { "" });
        self.ratio(step.map(|step| step.tokens).filter(|it| *it > 0).or(turn).map(u64::from), 1);
        self.ratio(step.map(|step| step.scratch.0).filter(|it| *it > 0), Bytes::MIB.0)
    }

    pub fn version(&mut self) -> &mut Self {
        self.0.push_str("1,");
        self
    }

    /// Ends the row, and returns it with its line end.
    pub fn end(&mut self) -> &str {
        self.0.pop();
        self.0.push('\n');
        &self.0
    }
}

/// Returns a name without the `'` that keeps a spreadsheet from running it as a formula.
pub(super) fn unguarded(name: &str) -> &str {
    name.strip_prefix('\'').filter(|rest| rest.starts_with(ESCAPED)).unwrap_or(name)
}

/// Writes one of our CSV tables again as Parquet, with the same columns.
pub fn write_parquet(csv: &mut dyn Read, out: &mut (dyn Write + Send)) -> io::Result<()> {
    let type_of = |title: &str| match title {
        "sandbox" | "workload" | "op" | "node" | "outcome" | "reason" | "command"
        | "on_timeout" | "e2b_id" | "assumed" => Type::Text(unguarded),
        "format" | "commands" | "threads" | "trainer" | "step" | "group" | "exit_status"
        | "output_bytes" | "concurrent" | "tokens" | "planned_steps" | "snapshot" => Type::Whole,
        "repeats" | "includes_exec" => Type::Flag,
        _ => Type::Float,
    };
    sandtable_columnar::write_parquet(csv, type_of, out)
}

/// Whether a trace written with the recording's own names would read back as the same sandboxes
/// in the same order. A list may repeat a name, or leave some out.
pub fn names_identify(recording: &Recording) -> Result<bool, Error> {
    let (mut names, mut before) = (Sorter::new(<[u8]>::cmp), (Span::ZERO, String::new()));
    for (index, sandbox) in (0..).zip(recording.sandboxes()) {
        let Some(name) = recording.name(index) else { return Ok(false) };
        if sandbox.arrival == before.0
            && natural::compare(before.1.as_bytes(), name.as_bytes()).is_gt()
        {
            return Ok(false);
        }
        names.push(key_of(&name), &name)?;
        before = (sandbox.arrival, name);
    }
    let (mut sorted, mut last) = (names.finish()?, Vec::new());
    while let Some((_, name)) = sorted.next()? {
        if name == last {
            return Ok(false);
        }
        name.clone_into(&mut last);
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    #[test]
    fn what_a_reader_would_take_for_a_wrong_encoding_is_written_as_a_symbol() {
        assert_eq!(super::Cells::default().text("a\0\u{fffd}").end(), "a␀⯑\n");
    }
}
