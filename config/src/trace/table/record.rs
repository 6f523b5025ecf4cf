//! Splits lines into cells. Quotes are read by `csv_core`, which is fed one line at a time so that
//! every row has its line number and a stray quote cannot swallow the rows after it.

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};

use super::lines::{Lines, MOST_BYTES};
use crate::error::Error;

/// What lies between cells.
#[derive(Clone, Copy)]
pub(super) struct Separator {
    pub mark: u8,
    /// Whether a quote opens a cell, or is just a character.
    pub quotes: bool,
}

impl Separator {
    /// The mark that stands for any run of blanks. With it, `;` begins a comment.
    pub const BLANKS: u8 = 0;
}

/// A parser for one separator. It is slow to build, so it is kept from row to row.
pub(super) struct Splitter {
    pub separator: Separator,
    reader: Box<Reader>,
    output: Vec<u8>,
    in_quotes: bool,
}

/// One row's cells, unquoted.
#[derive(Clone, Default)]
pub(super) struct Record {
    /// The number of its first line.
    pub line: u64,
    /// Whether a line end follows it.
    pub terminated: bool,
    /// The cells, each with one byte after it, and the positions of those bytes.
    text: String,
    ends: Vec<usize>,
    /// The text of its first line, unless `text` is that.
    source: String,
}

/// Records end to end, which one core reads from another far quicker than many small buffers.
#[derive(Default)]
pub(super) struct Packed {
    text: String,
    ends: Vec<usize>,
    /// For each record, its line, whether that is terminated, and where its text, its source and its
    /// `ends` end.
    rows: Vec<(u64, bool, [u32; 3])>,
}

impl Splitter {
    pub fn new(mark: u8, quotes: bool) -> Self {
        let reader = Box::new(ReaderBuilder::new().delimiter(mark).quoting(quotes).build());
        Self { separator: Separator { mark, quotes }, reader, output: Vec::new(), in_quotes: false }
    }

    /// Splits the current line alone into `record`.
    pub fn start(&mut self, lines: &Lines<'_>, record: &mut Record) {
        record.fill(lines.number, std::iter::empty());
        (record.terminated, self.in_quotes) = (lines.is_terminated, false);
        let (mark, line) = (self.separator.mark, lines.text.trim_end_matches(['\r', '\n']));
        if mark == Separator::BLANKS || memchr::memchr(b'"', line.as_bytes()).is_some() {
            record.source.push_str(line);
            self.reader.reset();
            return self.split(lines, record);
        }
        record.text.push_str(&lines.text);
        let marks = line.bytes().enumerate().filter(|(_, byte)| *byte == mark);
        marks.for_each(|(at, _)| record.ends.push(at));
        record.ends.push(line.len());
    }

    /// Reads on to the end of a quoted cell that holds line ends.
    pub fn complete(&mut self, lines: &mut Lines<'_>, record: &mut Record) -> Result<(), Error> {
        let mut bytes = lines.text.len();
        while self.in_quotes {
            let more = lines.advance()?;
            bytes += lines.text.len();
            // A quote that closes in the middle of a later cell was a stray one.
            let is_stray =
                lines.text.replace("\"\"", "").split_once('"').is_some_and(|(_, after)| {
                    after
                        .split(char::from(self.separator.mark))
                        .next()
                        .is_some_and(|it| !trim(it).is_empty())
                });
            let problem = if bytes > MOST_BYTES {
                "is not closed within the limit of 16 MiB"
            } else if !more || is_stray {
                "is never closed"
            } else {
                self.split(lines, record);
                continue;
            };
            return Err(Error::input(format!("a quote on this line {problem}"))
                .at(lines.source.place(record.line, record.source()))
                .help("within a quoted cell, write a quote twice"));
        }
        Ok(())
    }

    /// Adds the cells of the current line to `record`.
    fn split(&mut self, lines: &Lines<'_>, record: &mut Record) {
        let mut rest = lines.text.as_str();
        record.terminated = lines.is_terminated;
        if self.separator.mark == Separator::BLANKS {
            let data = trim(rest).split([';', '#']).next().unwrap_or_default();
            return data.split_whitespace().for_each(|cell| record.push(cell));
        }
        self.output.resize(self.output.len().max(rest.len() + 1), 0);
        while !rest.is_empty() {
            // People type a space after the comma, which would make a quote an ordinary character.
            let unpadded = rest.trim_start_matches(' ');
            if !self.in_quotes && self.separator.quotes && unpadded.starts_with('"') {
                rest = unpadded;
            }
            let (result, read, written) = self.reader.read_field(rest.as_bytes(), &mut self.output);
            let text = str::from_utf8(&self.output[..written]).expect("separators are ASCII");
            self.in_quotes = result == ReadFieldResult::InputEmpty && written > 0;
            rest = &rest[read..];
            match result {
                ReadFieldResult::Field { .. } => record.push(text),
                _ => record.text.push_str(text),
            }
        }
    }
}

impl Record {
    /// Takes cells that are already apart.
    pub fn fill<'a>(&mut self, line: u64, cells: impl Iterator<Item = &'a str>) {
        self.fill_with(line, |_, _| ());
        cells.for_each(|cell| self.push(cell));
    }

    /// Lets `write` append the cells, each with one byte after it, and the positions of those bytes.
    pub fn fill_with<T>(
        &mut self,
        line: u64,
        write: impl FnOnce(&mut String, &mut Vec<usize>) -> T,
    ) -> T {
        (self.line, self.terminated) = (line, true);
        self.text.clear();
        self.ends.clear();
        self.source.clear();
        write(&mut self.text, &mut self.ends)
    }

    /// Joins the cell at `index` with the `surplus` cells after it.
    pub fn join(&mut self, index: usize, surplus: usize) {
        self.ends.drain(index..index + surplus);
    }

    /// Whether the row is blank, a comment or a Markdown fence. In a row of several cells, `#1` may
    /// be a name.
    pub fn is_blank_or_comment(&self) -> bool {
        match self.width() {
            0 => true,
            1 => ["#", "```"].iter().any(|mark| trim(self.cell(0)).starts_with(mark)),
            _ => false,
        }
    }

    /// Whether a cell at one of `indexes` has a byte that could not be decoded, or the zeros that
    /// UTF-16 without a byte-order mark decodes to.
    pub fn is_garbled(&self, mut indexes: impl Iterator<Item = usize>) -> bool {
        // The replacement character begins with this byte, which nearly no row has.
        memchr::memchr2(0xef, 0, self.text.as_bytes()).is_some()
            && indexes.any(|at| self.cell(at).contains([char::REPLACEMENT_CHARACTER, '\0']))
    }

    /// The text of its first line, or else its cells with commas between them.
    pub fn source(&self) -> &str {
        if self.source.is_empty() {
            &self.text[..self.ends.last().copied().unwrap_or(0)]
        } else {
            &self.source
        }
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Returns a cell, which is empty past the last one.
    #[inline]
    pub fn cell(&self, index: usize) -> &str {
        let Some(&end) = self.ends.get(index) else { return "" };
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before] + 1);
        &self.text[start..end]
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

    pub fn push(&mut self, rest_of_cell: &str) {
        self.text.push_str(rest_of_cell);
        self.ends.push(self.text.len());
        self.text.push(',');
    }
}

impl Packed {
    pub fn count(&self) -> usize {
        self.rows.len()
    }

    pub fn size(&self) -> usize {
        self.text.len() + size_of_val(&self.ends[..]) + size_of_val(&self.rows[..])
    }

    pub fn clear(&mut self) {
        self.text.clear();
        self.ends.clear();
        self.rows.clear();
    }

    pub fn push(&mut self, record: &Record) {
        let text = self.text.len() + record.text.len();
        self.text.extend([&*record.text, &record.source]);
        self.ends.extend_from_slice(&record.ends);
        let ends = [text, self.text.len(), self.ends.len()].map(|end| end as u32);
        self.rows.push((record.line, record.terminated, ends));
    }

    #[inline]
    pub fn unpack(&self, index: usize, record: &mut Record) {
        let (line, terminated, ends) = self.rows[index];
        let before = index.checked_sub(1).map_or([0; 3], |before| self.rows[before].2);
        let [[_, start, first], [text, source, last]] =
            [before, ends].map(|it| it.map(|at| at as usize));
        record.fill_with(line, |own_text, own_ends| {
            own_text.push_str(&self.text[start..text]);
            own_ends.extend_from_slice(&self.ends[first..last]);
        });
        record.source.push_str(&self.text[text..source]);
        record.terminated = terminated;
    }
}

/// Removes blanks, and the invisible marks that editors leave, from both ends.
#[inline]
pub(super) fn trim(text: &str) -> &str {
    match text.as_bytes() {
        [] | [b'!'..=b'~'] | [b'!'..=b'~', .., b'!'..=b'~'] => text,
        _ => trim_marks(text),
    }
}

fn trim_marks(text: &str) -> &str {
    text.trim_matches(|c: char| {
        c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}' | '\u{1a}')
    })
}
