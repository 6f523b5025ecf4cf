//! Counts a table's rows without reading their cells, so that one too large for memory is refused
//! in a small part of the time that reading it would take.

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::BufRead;

use super::Table;
use super::lines::MOST_BYTES;
use super::rows::Form;
use crate::error::Error;
use crate::trace::Format;
use crate::trace::budget::{self, Costs};
use crate::trace::source::Source;

/// So many rows show how long the names are.
const SAMPLED: u64 = 1_000;
/// The length of a name, where none has been seen: that of a UUID.
const USUAL_NAME: usize = 36;

/// Counts the lines that hold a digit, outside quotes.
#[derive(Default)]
struct Lines {
    count: u64,
    has_digit: bool,
    in_quotes: bool,
}

/// Counts the objects of JSON Lines, or else those of the lists within the first value.
#[derive(Default)]
struct Objects {
    outermost: u64,
    listed: u64,
    depth: u64,
    /// The depth of the listed object that is open, if one is.
    within: Option<u64>,
    /// The latest byte that is not blank, outside strings.
    before: u8,
    in_string: bool,
    is_escaped: bool,
}

impl Table<'_> {
    pub(super) fn refuse_too_many_rows(&self, costs: Costs) -> Result<(), Error> {
        let name = self.notation.header.columns[0];
        let (mut rows, mut bytes, mut names) = (0, 0, HashSet::new());
        let command = self.notation.header.columns.iter().find(|it| it.field.name == "command");
        let (mut commands, mut command_bytes) = (HashSet::new(), 0);
        let digest = |text: &str| BuildHasherDefault::<DefaultHasher>::new().hash_one(text);
        self.preview(|row| {
            if let Some(text) =
                command.map(|&it| row.text(it)).filter(|it| commands.insert(digest(it)))
            {
                command_bytes += costs.entry(text);
            }
            let text = row.text(name);
            (rows, bytes) = (rows + 1, bytes + text.len());
            names.insert(digest(text));
            rows < SAMPLED
        })?;
        if rows < SAMPLED {
            return Ok(());
        }
        let length = bytes.div_ceil(rows as usize);
        let [least, likely] = match self.layout().format {
            Format::Operations | Format::Commands => {
                let sandboxes = costs.operated(length) * names.len() as u64 / rows;
                [costs.operation(), costs.operation() + sandboxes + command_bytes / rows]
            }
            // Their first column is no name, or most of their rows may be the steps of jobs.
            Format::AzureFunctions => [costs.stay(0); 2],
            Format::Sacct => [costs.stay(length) / 4, costs.stay(length)],
            _ => [costs.stay(length); 2],
        };
        let mut lines = Lines::default();
        refuse_above(costs, [least, likely], |most| match &self.notation.header.form {
            Form::Json(keys) => keys.records as u64 > most,
            Form::Text { .. } => exceeds(self.source(), most, |byte| lines.add(byte)),
        })
    }
}

/// Refuses a JSON file whose records could not fit even at the least that a row takes.
pub(super) fn refuse_too_many_records(source: &Source, costs: Costs) -> Result<(), Error> {
    let mut objects = Objects::default();
    let (least, likely) =
        (costs.operation().min(costs.stay(0)), costs.operation() + costs.operated(USUAL_NAME));
    refuse_above(costs, [least, likely], |most| exceeds(source, most, |byte| objects.add(byte)))
}

/// A row takes at `least` so many bytes, and `likely` no more than so many.
fn refuse_above(
    costs: Costs,
    [least, likely]: [u64; 2],
    has_more: impl FnOnce(u64) -> bool,
) -> Result<(), Error> {
    let left = costs.allowance();
    if has_more(left / least) { Err(budget::too_large(left, left / likely)) } else { Ok(()) }
}

/// Whether the count that `add` keeps goes above `most`. A file that cannot be read, or that has
/// an endless row, is left for the reading to refuse.
fn exceeds(source: &Source, most: u64, mut add: impl FnMut(u8) -> u64) -> bool {
    let Ok(mut text) = source.text() else { return false };
    let (mut count, mut since_a_row) = (0, 0);
    while let Ok(bytes @ [_, ..]) = text.fill_buf() {
        let (before, length) = (count, bytes.len());
        bytes.iter().for_each(|&byte| count = add(byte));
        since_a_row = if count > before { 0 } else { since_a_row + length };
        if count > most || since_a_row > MOST_BYTES {
            break;
        }
        text.consume(length);
    }
    count > most
}

impl Lines {
    #[inline]
    fn add(&mut self, byte: u8) -> u64 {
        match byte {
            b'0'..=b'9' => self.has_digit = true,
            b'"' => self.in_quotes ^= true,
            b'\n' | b'\r' if !self.in_quotes => {
                self.count += u64::from(std::mem::take(&mut self.has_digit))
            }
            _ => {}
        }
        self.count
    }
}

impl Objects {
    #[inline]
    fn add(&mut self, byte: u8) -> u64 {
        if self.in_string {
            self.in_string = self.is_escaped || !matches!(byte, b'"' | b'\n');
            self.is_escaped = !self.is_escaped && byte == b'\\';
        } else if !byte.is_ascii_whitespace() {
            match byte {
                b'"' => self.in_string = true,
                b'{' | b'[' => self.open(byte),
                b'}' | b']' => {
                    self.depth = self.depth.saturating_sub(1);
                    self.within = self.within.filter(|&depth| depth < self.depth);
                }
                _ => {}
            }
            self.before = byte;
        }
        self.outermost.max(self.listed)
    }

    fn open(&mut self, bracket: u8) {
        if self.depth == 0 {
            self.outermost += 1;
        } else if bracket == b'{'
            && self.before != b':'
            && self.outermost == 1
            && self.within.is_none()
        {
            (self.listed, self.within) = (self.listed + 1, Some(self.depth));
        }
        self.depth += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_could_be_a_row_is_counted() {
        let mut lines = Lines::default();
        let text = "start,end,note\r\n\r\n1,2,\"a\n3\n4\"\r\n,,\n5,6,\n";
        assert_eq!(text.bytes().fold(0, |_, byte| lines.add(byte)), 2);
        let row = r#"{"a": {"b": 1}, "c": [{"d": "\"}{"}, {}]}"#;
        for text in [
            [row; 3].join("\n"),
            format!("[{row},{row},{row}]"),
            format!(r#"{{"m": {{}}, "r": [{row},{row},{row}]}}"#),
        ] {
            let mut objects = Objects::default();
            assert_eq!(text.bytes().fold(0, |_, byte| objects.add(byte)), 3, "{text}");
        }
    }
}
