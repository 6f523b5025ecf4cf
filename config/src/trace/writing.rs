//! Rows of our two formats, written so that the readers give every value back exactly.

use std::collections::HashSet;

use sandtable_model::recording::{Recording, Step};
use sandtable_model::units::Span;

use super::natural;
use crate::decimal::push_ratio;

pub const LIST_HEADER: &str = "sandbox,workload,arrival_s,duration_s,cpu,memory_mib,node,outcome,\
    reason,ready_s,ended_s,queue_s,commands,format";
pub const OPERATIONS_HEADER: &str = "sandbox,workload,op,start_s,end_s,think_s,cpu_s,wait_s,threads,\
    cpu,memory_mib,lifetime_s,repeats,node,outcome,format";
/// These columns follow the header where a scenario has shell commands.
pub const COMMAND_COLUMNS: &str = "command,exit_status,output_bytes";
/// These columns follow where commands overlap, or were measured with the cost of starting them.
pub const STEP_COLUMNS: &str = "concurrent,includes_exec";

/// A spreadsheet would run a cell that starts with one of these, or drop its first character.
pub(super) const ESCAPED: [char; 7] = ['=', '+', '-', '@', '\'', '\t', '\r'];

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

    /// Adds a float with the fewest digits that read back exactly.
    pub fn float(&mut self, value: Option<f64>) -> &mut Self {
        self.0.extend(value.map(|value| value.to_string()));
        self.0.push(',');
        self
    }

    /// Adds the cells of [`STEP_COLUMNS`], which only a command fills.
    pub fn step_columns(&mut self, step: Option<(u16, bool)>) -> &mut Self {
        self.ratio(step.map(|(concurrent, _)| concurrent.into()), 1);
        self.text(if step.is_some_and(|(_, includes_exec)| includes_exec) { "true" } else { "" })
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

pub fn needs_step_columns<'a>(steps: impl IntoIterator<Item = &'a Step>) -> bool {
    steps.into_iter().any(|step| step.concurrent > 0 || step.includes_overhead)
}

/// Whether a trace written with the recording's own names would read back as the same sandboxes
/// in the same order. A list may repeat a name, or leave some out.
pub fn names_identify(recording: &Recording) -> bool {
    let name = |sandbox| recording.name(sandbox).unwrap_or_default();
    let mut seen = HashSet::from([""]);
    recording.sandboxes.iter().all(|sandbox| seen.insert(name(sandbox)))
        && recording.sandboxes.is_sorted_by(|a, b| {
            a.arrival < b.arrival || natural::compare(name(a), name(b)).is_le()
        })
}
