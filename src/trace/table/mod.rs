//! A CSV table as people save it: finds its header, and hands a format the rows that are data.

mod date;
mod field;
mod header;
mod lines;
mod notation;
mod number;
mod record;
mod row;
mod survey;

use std::path::Path;

use self::field::Heading;
pub use self::field::{Field, Measure};
use self::header::{Column, Header};
use self::lines::{Lines, place};
use self::notation::{Habit, Notation};
use self::record::{Record, trim};
use self::row::Row;
use super::collector::Collector;
use super::{Format, Options};
use crate::decimal::Decimal;
use crate::error::Error;

/// The newest version of our own files that can be read.
const VERSION: i128 = 1;

/// One CSV format. Each group of fields is satisfied by any one of them.
pub struct Layout {
    pub format: Format,
    pub fields: &'static [Field],
    /// What shows a header to be of this format.
    pub signs: &'static [&'static [Field]],
    pub required: &'static [&'static [Field]],
    /// For a format of our own, the header that Sandtable writes.
    pub written_header: Option<&'static str>,
    pub read: fn(&mut Table<'_>, &mut Collector) -> Result<(), Error>,
}

/// Why a row gave nothing.
pub enum Fault {
    /// It cannot be right, and `--skip-bad-rows` leaves it out.
    Row(Error),
    /// Its format marks it as having nothing to replay, so it is always left out.
    Unusable,
    /// Reading cannot go on.
    File(Error),
}

pub struct Table<'a> {
    lines: Lines<'a>,
    notation: Notation<'a>,
    /// The header's cells, squeezed.
    keys: Vec<String>,
    version_index: Option<usize>,
    /// The row after the current one, which shows whether that is the last.
    ahead: Option<Record>,
    has_short_rows: bool,
    skip_bad_rows: bool,
    skipped_rows: u64,
}

impl<'a> Table<'a> {
    pub fn open(
        path: &'a Path,
        options: &Options,
        layouts: &[&'static Layout],
    ) -> Result<Self, Error> {
        let mut lines = Lines::open(path)?;
        let mut header = Header::find(&mut lines, options, layouts)?;
        let mut ahead = next_record(&mut lines, header.separator, Record::default())?;
        if ahead.as_ref().is_some_and(|first| header.adopt_units(first)) {
            ahead = next_record(&mut lines, header.separator, Record::default())?;
        }
        Ok(Self {
            lines,
            keys: keys(&header.record).collect(),
            version_index: header.version_index(),
            notation: Notation::new(path, header, options.dates),
            ahead,
            has_short_rows: false,
            skip_bad_rows: options.skip_bad_rows,
            skipped_rows: 0,
        })
    }

    pub fn layout(&self) -> &'static Layout {
        self.notation.header.layout
    }

    pub fn columns<const N: usize>(&self, fields: [Field; N]) -> [Column; N] {
        fields.map(|field| self.notation.header.column(field))
    }

    pub fn is_written_by_us(&self) -> bool {
        self.version_index.is_some()
    }

    pub fn skipped_rows(&self) -> u64 {
        self.skipped_rows
    }

    /// Calls `read` on each row of data, and deals with the faults that it finds.
    pub fn for_each_row(
        &mut self,
        mut read: impl FnMut(&Row<'_>) -> Result<(), Fault>,
    ) -> Result<(), Error> {
        let padded = self.notation.header.record.cells().any(|cell| cell != trim(cell));
        let verbatim = self.is_written_by_us() && !padded;
        let mut spare = Record::default();
        while let Some(record) = self.ahead.take() {
            self.ahead = next_record(&mut self.lines, self.notation.header.separator, spare)?;
            let habits = self.notation.habits.get();
            let outcome = self.check_shape(&record).and_then(|()| {
                read(&Row { record: &record, notation: &self.notation, verbatim })?;
                self.check_clock()
            });
            if let Err(fault) = outcome {
                // A row that is left out says nothing about how the others are written.
                self.notation.habits.set(habits);
                self.handle(&record, fault)?;
            }
            spare = record;
        }
        Ok(())
    }

    /// Deals with a row that turned out to be bad only once the others had been read.
    pub fn reject(&mut self, line: u64, error: Error) -> Result<(), Error> {
        self.skip_or_fail().ok_or_else(|| self.at_line(line, error.help(SKIP_HELP)))
    }

    pub fn at_line(&self, line: u64, error: Error) -> Error {
        error.at(place(self.lines.path, line, ""))
    }

    /// What had to be assumed about the file's notation.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        // Other people's formats say what their units are.
        let ours = self.layout().written_header.is_some();
        [
            (Habit::Unzoned, true, "Dates have no time zone and were read as UTC, so a change of the clocks would go unseen."),
            (Habit::UnixFractions, true, "Times with no unit were read as Unix milliseconds, microseconds or nanoseconds, by their size."),
            (Habit::BareSeconds, ours, "Some times have no unit, and were read as seconds."),
            (Habit::AssumedPoint, true, "The point in numbers such as `1.234` was read as a decimal point."),
        ]
        .into_iter()
        .filter(|&(habit, matters, _)| matters && self.notation.has(habit))
        .map(|(_, _, note)| note.to_owned())
    }

    fn check_shape(&mut self, record: &Record) -> Result<(), Fault> {
        let version = self.version_index.map(|index| trim(record.cell(index)));
        // A row that Sandtable wrote may have any name.
        if self.ahead.is_none() && version != Some("1") && is_total(record) {
            return Err(Fault::Row(Error::input("the last row looks like a total, not a sandbox")));
        }
        version.map_or(Ok(()), check_version)?;
        let (cells, titles) = (record.len(), self.notation.header.record.len());
        let short = cells < self.keys.len();
        // People leave off empty cells at the end of a row, but so does a copy that broke off.
        let cut_off = short && (version.is_some() || !(record.terminated || self.has_short_rows));
        self.has_short_rows |= short;
        if cut_off || (cells > titles && record.width() > titles) {
            let message = format!("this row has {cells} cells, but the header has {titles}");
            return Err(Fault::Row(Error::input(message)));
        }
        Ok(())
    }

    fn check_clock(&self) -> Result<(), Fault> {
        self.notation.clash().map_or(Ok(()), |kinds| {
            let error = Error::input(format!("with this row, the trace mixes {kinds}"));
            Err(Fault::File(error.help("write every time in the same way")))
        })
    }

    fn handle(&mut self, record: &Record, fault: Fault) -> Result<(), Error> {
        let error = match fault {
            Fault::File(error) => error,
            Fault::Unusable => {
                self.skipped_rows += 1;
                return Ok(());
            }
            // Files that were joined end to end repeat their header.
            Fault::Row(_) if keys(record).eq(self.keys.iter().map(String::as_str)) => return Ok(()),
            Fault::Row(_) if self.is_another_header(record) => {
                Error::input("this header's columns differ from the first's")
            }
            Fault::Row(error) => match self.skip_or_fail() {
                Some(()) => return Ok(()),
                None => error.help(SKIP_HELP),
            },
        };
        Err(error.at(place(self.lines.path, record.line, &record.source)))
    }

    /// Whether a row names the fields that the format requires. Those below it would be misread.
    fn is_another_header(&self, record: &Record) -> bool {
        let header = &self.notation.header;
        let is_named = |&field: &Field| {
            let title = header.title(header.column(field));
            record
                .cells()
                .any(|cell| trim(cell) == title || Heading::new(cell).names(field).is_some())
        };
        header.layout.required.iter().all(|group| group.iter().any(is_named))
    }

    fn skip_or_fail(&mut self) -> Option<()> {
        self.skip_bad_rows.then(|| self.skipped_rows += 1)
    }
}

const SKIP_HELP: &str = "--skip-bad-rows leaves out such rows, and counts them";

/// The next record that is not blank, a comment or a Markdown fence. It reuses `record`'s memory.
fn next_record(
    lines: &mut Lines<'_>,
    separator: char,
    mut record: Record,
) -> Result<Option<Record>, Error> {
    while record.read(lines, separator)? {
        // With more cells, `#1` may well be a name.
        let is_remark = || ["#", "```"].iter().any(|mark| trim(record.cell(0)).starts_with(mark));
        match record.width() {
            0 => {}
            1 if is_remark() => {}
            _ => return Ok(Some(record)),
        }
    }
    Ok(None)
}

fn keys(record: &Record) -> impl Iterator<Item = String> {
    record.cells().take(record.width()).map(|cell| Heading::new(cell).key)
}

fn is_total(record: &Record) -> bool {
    let label = keys(record).find(|key| !key.is_empty()).unwrap_or_default();
    ["total", "totals", "grandtotal", "sum"].contains(&label.as_str())
}

fn check_version(text: &str) -> Result<(), Fault> {
    match Decimal::parse(text).and_then(|version| version.times(1)) {
        Some(version) if version > VERSION => Err(Fault::File(
            Error::input(format!("this file has format {version}, so a newer Sandtable wrote it"))
                .help(format!("this one reads format {VERSION}; upgrade it")),
        )),
        _ => Ok(()),
    }
}
