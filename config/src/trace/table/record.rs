//! Splits lines into cells by the quoting rules of RFC 4180.
//!
//! The `csv` crate would let a stray quote swallow the rows after it without a word, does not count
//! lines that end in CR, and takes a quote after `, ` literally.

use super::lines::{Lines, MOST_BYTES};
use crate::error::Error;

/// What lies between cells.
#[derive(Clone, Copy)]
pub(super) struct Separator {
    pub mark: char,
    /// Whether a quote opens a cell, or is just a character.
    pub quotes: bool,
}

impl Separator {
    /// The mark that stands for any run of blanks. With it, `;` begins a comment.
    pub const BLANKS: char = '\0';
}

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
    pub fn read(&mut self, lines: &mut Lines<'_>, separator: Separator) -> Result<bool, Error> {
        if !lines.advance()? {
            return Ok(false);
        }
        self.start(lines, separator);
        self.complete(lines, separator)?;
        Ok(true)
    }

    /// Splits the current line alone.
    pub fn start(&mut self, lines: &Lines<'_>, separator: Separator) {
        self.line = lines.number;
        self.source.clone_from(&lines.text);
        self.text.clear();
        self.ends.clear();
        self.in_quotes = false;
        self.split(&lines.text, separator);
    }

    /// Reads on to the end of a quoted cell that holds line ends.
    pub fn complete(&mut self, lines: &mut Lines<'_>, separator: Separator) -> Result<(), Error> {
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
                .at(lines.source.place(self.line, &self.source))
                .help("within a quoted cell, write a quote twice"));
        }
        Ok(())
    }

    /// Takes cells that are already apart.
    pub fn fill<'a>(&mut self, line: u64, cells: impl Iterator<Item = &'a str>) {
        (self.line, self.terminated) = (line, true);
        self.text.clear();
        self.ends.clear();
        cells.for_each(|cell| self.push(cell));
    }

    /// Makes one cell of that at `index` and the `surplus` after it.
    pub fn join(&mut self, index: usize, surplus: usize) {
        self.ends.drain(index..index + surplus);
    }

    /// Whether it is blank, a comment or a Markdown fence. With more cells, `#1` may well be a name.
    pub fn is_remark(&self) -> bool {
        match self.width() {
            0 => true,
            1 => ["#", "```"].iter().any(|mark| trim(self.cell(0)).starts_with(mark)),
            _ => false,
        }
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

    fn push(&mut self, rest_of_cell: &str) {
        self.text.push_str(rest_of_cell);
        self.ends.push(self.text.len() as u32);
    }

    /// Adds a line's cells. False if a quote from an earlier line ends in the middle of a cell,
    /// which shows that it was a stray.
    fn split(&mut self, line: &str, separator: Separator) -> bool {
        let mut rest = line.trim_end_matches(['\r', '\n']);
        let line_end = &line[rest.len()..];
        self.terminated = !line_end.is_empty();
        if separator.mark == Separator::BLANKS {
            let data = trim(rest).split([';', '#']).next().unwrap_or_default();
            data.split_whitespace().for_each(|cell| self.push(cell));
            return true;
        }
        let mut carried_over = self.in_quotes;
        loop {
            if !self.in_quotes
                && separator.quotes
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
            let (cell, after) = rest.split_once(separator.mark).unzip();
            let cell = cell.unwrap_or(rest);
            if std::mem::take(&mut carried_over) && !trim(cell).is_empty() {
                return false;
            }
            self.push(cell);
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
