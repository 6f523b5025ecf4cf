//! Splits lines into cells by the quoting rules of RFC 4180.
//!
//! The `csv` crate would let a stray quote swallow the rows after it without a word, does not count
//! lines that end in CR, and takes a quote after `, ` literally.

use super::lines::{Lines, MOST_BYTES, place};
use crate::error::Error;

/// One row's cells, unquoted.
#[derive(Clone, Default)]
pub(super) struct Record {
    /// The number and the text of its first line.
    pub line: u64,
    pub source: String,
    /// Whether a line end follows it.
    pub terminated: bool,
    text: String,
    ends: Vec<u32>,
    in_quotes: bool,
}

impl Record {
    /// Reads the next record, if there is one.
    pub fn read(&mut self, lines: &mut Lines<'_>, separator: char) -> Result<bool, Error> {
        if !lines.advance()? {
            return Ok(false);
        }
        self.start(lines, separator);
        self.complete(lines, separator)?;
        Ok(true)
    }

    /// Splits the current line alone.
    pub fn start(&mut self, lines: &Lines<'_>, separator: char) {
        self.line = lines.number;
        self.source.clone_from(&lines.text);
        self.text.clear();
        self.ends.clear();
        self.in_quotes = false;
        self.split(&lines.text, separator);
    }

    /// Reads on to the end of a quoted cell that holds line ends.
    pub fn complete(&mut self, lines: &mut Lines<'_>, separator: char) -> Result<(), Error> {
        let mut bytes = lines.text.len();
        while self.in_quotes {
            let more = lines.advance()?;
            bytes += lines.text.len();
            let problem = if bytes > MOST_BYTES {
                "is not closed within the limit of 16 MiB"
            } else if !more || !self.split(&lines.text, separator) {
                "is never closed"
            } else {
                continue;
            };
            return Err(Error::input(format!("a quote on this line {problem}"))
                .at(place(lines.path, self.line, &self.source))
                .help("within a quoted cell, write a quote twice"));
        }
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Empty past the last cell.
    pub fn cell(&self, index: usize) -> &str {
        let Some(&end) = self.ends.get(index) else { return "" };
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.text[start as usize..end as usize]
    }

    pub fn cells(&self) -> impl Iterator<Item = &str> {
        (0..self.len()).map(|index| self.cell(index))
    }

    /// How many cells there are up to the last that is not blank.
    pub fn width(&self) -> usize {
        (0..self.len())
            .rfind(|&index| !trim(self.cell(index)).is_empty())
            .map_or(0, |last| last + 1)
    }

    /// Adds a line's cells. False if a quote from an earlier line ends in the middle of a cell,
    /// which shows that it was a stray.
    fn split(&mut self, line: &str, separator: char) -> bool {
        let mut rest = line.trim_end_matches(['\r', '\n']);
        let line_end = &line[rest.len()..];
        self.terminated = !line_end.is_empty();
        let mut carried_over = self.in_quotes;
        loop {
            if !self.in_quotes
                && let Some(inside) = rest.trim_start_matches(' ').strip_prefix('"')
            {
                (rest, self.in_quotes) = (inside, true);
            }
            while self.in_quotes {
                let Some((inside, after)) = rest.split_once('"') else {
                    self.text.extend([rest, line_end]);
                    return true;
                };
                self.text.push_str(inside);
                rest = after.strip_prefix('"').unwrap_or(after);
                self.in_quotes = rest.len() < after.len();
                self.text.extend(self.in_quotes.then_some('"'));
            }
            let (cell, after) = rest.split_once(separator).unzip();
            let cell = cell.unwrap_or(rest);
            if std::mem::take(&mut carried_over) && !trim(cell).is_empty() {
                return false;
            }
            self.text.push_str(cell);
            self.ends.push(self.text.len() as u32);
            let Some(after) = after else { return true };
            rest = after;
        }
    }
}

/// Without blanks at either end, nor the invisible marks that editors leave.
pub(super) fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| {
        c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}' | '\u{1a}')
    })
}
