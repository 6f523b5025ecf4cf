//! A table as people save it, in CSV, JSON, Parquet or Arrow: finds its header, and hands a format the rows that are data.

mod ahead;
mod columnar;
mod date;
mod exports;
mod extent;
mod field;
mod frame;
mod header;
mod headerless;
mod lines;
mod midnight;
mod notation;
mod number;
mod objects;
mod picking;
mod record;
mod row;
mod rows;
mod search;
mod survey;
mod unread;

use self::ahead::Ahead;
pub use self::date::Stamp;
pub use self::extent::{Extent, OpenEnds, Times};
use self::field::Heading;
pub use self::field::{Field, Measure};
pub use self::header::{Column, Header};
pub use self::notation::unix_fraction;
use self::notation::{Finding, Notation};
use self::picking::Picks;
use self::record::{Record, trim};
pub use self::row::{LATEST, Row};
use self::rows::{Form, Rows};
pub use self::search::Refusal;
use super::collector::Collector;
use super::source::Source;
use super::{Format, Options};
use crate::decimal::Decimal;
use crate::error::Error;
use sandtable_metrics::words;

/// The newest version of our own files that can be read.
const VERSION: i128 = 1;

pub const UNZONED: &str =
    "Dates have no time zone and were read as UTC, so a change of the clocks would go unseen.";

/// One format of table. Each group of fields is satisfied by any one of them.
pub struct Layout {
    pub format: Format,
    pub fields: &'static [Field],
    /// The fields by which a header is recognised as this format.
    pub identified_by: &'static [&'static [Field]],
    /// A further test of a header that has those fields, since it may fit another format better.
    pub confirms: fn(&Header) -> bool,
    pub required: &'static [&'static [Field]],
    /// For a format of our own, the header that Sandtable writes.
    pub written_header: Option<&'static str>,
    pub read: fn(&mut Table<'_>, &mut Collector) -> Result<(), Error>,
    /// The fixed columns of a format that has no header.
    pub positions: Option<Positions>,
    /// For a format that quotes nothing, the titles of its free text.
    pub unquoted: &'static [&'static str],
    /// The command that writes a file with all that is read.
    pub export: Option<&'static str>,
}

/// The columns of a format that has no header.
pub struct Positions {
    pub titles: &'static [&'static str],
    /// Whether these cells, one for each title, are surely a row of the format.
    pub is_row: fn(&[&str]) -> bool,
    /// Whether the format is recognised only with blanks between its cells.
    pub in_blanks: bool,
}

impl Layout {
    /// The defaults, which each format overrides where it differs.
    pub const DEFAULT: Self = Self {
        format: Format::List,
        fields: &[],
        identified_by: &[],
        confirms: |_| true,
        required: &[],
        written_header: None,
        read: |_, _| Ok(()),
        positions: None,
        unquoted: &[],
        export: None,
    };
}

/// How the files read so far write their times, which those to come must not contradict.
#[derive(Clone, Copy, Default)]
pub struct Findings {
    /// One bit for each [`Finding`].
    seen: u16,
    /// The first time of day in the latest file that has no dates.
    first_clock: Option<i128>,
}

impl Findings {
    /// Whether some row has no start or no end.
    pub fn has_open_rows(self) -> bool {
        self.seen & Finding::Open.bit() != 0
    }

    /// Whether the times count from the start of the recording.
    pub fn count_from_zero(self) -> bool {
        self.seen & (Finding::Elapsed.bit() | Finding::TimeOfDay.bit()) == Finding::Elapsed.bit()
    }
}

/// Why a row gave nothing.
pub enum Fault {
    /// The row cannot be right, and `--skip-bad-rows` leaves it out.
    Row(Error),
    /// The format marks the row as having nothing to replay, so it is always left out.
    Unusable,
    /// Reading cannot go on.
    File(Error),
}

impl Fault {
    /// Counts the row as left out, or else gives the error that stops the reading.
    pub fn skip_or_fail(self, skip_bad_rows: bool, skipped_rows: &mut u64) -> Result<(), Error> {
        match self {
            Self::File(error) => return Err(error),
            Self::Row(error) if !skip_bad_rows => {
                let skip = "--skip-bad-rows leaves out such rows, and counts them";
                let help = match error.words().1 {
                    "" => skip.into(),
                    remedy => format!("{remedy}; or {skip}"),
                };
                return Err(error.help(help));
            }
            Self::Row(_) | Self::Unusable => *skipped_rows += 1,
        }
        Ok(())
    }
}

pub struct Table<'a> {
    /// The rows, until they are handed to the thread that reads them.
    rows: Option<Rows<'a>>,
    notation: Notation<'a>,
    picks: Picks,
    /// The normalised titles, by which a repeated header is recognised.
    keys: Vec<String>,
    version_index: Option<usize>,
    /// The row after the current one, which shows whether that is the last.
    ahead: Option<Record>,
    has_short_rows: bool,
    skip_bad_rows: bool,
    skipped_rows: u64,
    open_ends: OpenEnds,
    first_clock: Option<i128>,
}

impl<'a> Table<'a> {
    pub fn open(
        source: &'a Source,
        options: &Options,
        layouts: &[&'static Layout],
    ) -> Result<Self, Refusal> {
        let header = search::find(source, options, layouts)?;
        let is_text = matches!(header.form, Form::Text { .. });
        let mut rows = Rows::open(source, &header.form)?;
        let mut table = Self {
            picks: Picks::new(&header, options).map_err(|error| header.point_at(source, error))?,
            rows: None,
            keys: keys(&header.record).collect(),
            version_index: header.version_index(),
            notation: Notation::new(source, header, options.dates),
            ahead: None,
            has_short_rows: false,
            skip_bad_rows: options.skip_bad_rows,
            skipped_rows: 0,
            open_ends: OpenEnds::Refused,
            first_clock: None,
        };
        table.advance(Record::default(), |record| rows.next(record))?;
        if table
            .ahead
            .as_ref()
            .is_some_and(|first| is_text && table.notation.header.adopt_units(first))
        {
            table.advance(Record::default(), |record| rows.next(record))?;
        }
        Ok(Self { rows: Some(rows), ..table })
    }

    /// Reads every row into `collector`, with what had to be assumed.
    pub fn read(mut self, collector: &mut Collector) -> Result<(), Error> {
        self.notation.findings.set(collector.findings.seen);
        (self.open_ends, self.first_clock) =
            (collector.pass.open_ends, collector.findings.first_clock);
        collector.applied.extend(self.picks.conditions().map(|it| it.text.clone()));
        (self.layout().read)(&mut self, collector)?;
        collector.findings =
            Findings { seen: self.notation.findings.get(), first_clock: self.first_clock };
        collector.skipped_rows += self.skipped_rows;
        self.notes().for_each(|note| collector.note(note));
        let header = &self.notation.header;
        if self.is_ours() && !self.is_written_by_us() && header.is_written {
            header.unread_note().into_iter().for_each(|note| collector.note(note));
        }
        if let Form::Json(keys) = &header.form {
            keys.unread_note().into_iter().for_each(|note| collector.note(note));
        }
        Ok(())
    }

    /// For a table that was read without a collector, what was assumed and what was left out.
    pub fn remarks(&self) -> impl Iterator<Item = String> {
        let skipped = self.skipped_rows;
        let skipped = (skipped > 0).then(|| format!("left out {skipped} of the rows"));
        self.notes().map(String::from).chain(skipped)
    }

    pub fn layout(&self) -> &'static Layout {
        self.notation.header.layout
    }

    pub fn columns<const N: usize>(&self, fields: [Field; N]) -> [Column; N] {
        fields.map(|field| self.notation.header.column(field))
    }

    /// The column of a field that is not the layout's, among those that no other field has.
    pub fn claim(&mut self, field: Field) -> Column {
        self.notation.header.claim(field)
    }

    /// Whether the title of `column` is a spelling of `field`.
    pub fn is_titled(&self, column: Column, field: Field) -> bool {
        Heading::new(self.notation.header.title(column)).names(field).is_some()
    }

    /// Shows `visit` the rows that are picked, from the first on, for as long as it returns true. It records no
    /// findings, and passes over bad rows.
    fn preview(&self, mut visit: impl FnMut(&Row<'_>) -> bool) -> Result<(), Error> {
        let (notation, rows) =
            (&self.notation, Rows::open(self.source(), &self.notation.header.form)?);
        notation.without_findings(|| {
            rows.visit(|record| {
                let row = Row { record, notation, verbatim: false };
                !self.picks.hold(&row).unwrap_or(false) || visit(&row)
            })
        })
    }

    pub fn is_written_by_us(&self) -> bool {
        self.version_index.is_some()
    }

    pub fn source(&self) -> &'a Source {
        self.notation.source
    }

    /// Calls `read` on each row that `--where` picks, and deals with the faults that it finds.
    pub fn for_each_row(
        &mut self,
        mut read: impl FnMut(&Row<'_>) -> Result<(), Fault>,
    ) -> Result<(), Error> {
        self.for_every_row(|row, is_picked| if is_picked { read(row) } else { Ok(()) })
    }

    /// Does the same for every row of data, and tells `read` whether it is picked.
    pub fn for_every_row(
        &mut self,
        read: impl FnMut(&Row<'_>, bool) -> Result<(), Fault>,
    ) -> Result<(), Error> {
        let rows = self.rows.take().expect("a table is read once");
        std::thread::scope(|scope| self.take_rows(Ahead::start(scope, rows)?, read))
    }

    fn take_rows(
        &mut self,
        mut rows: Ahead,
        mut read: impl FnMut(&Row<'_>, bool) -> Result<(), Fault>,
    ) -> Result<(), Error> {
        let padded = self.notation.header.record.cells().any(|cell| cell != trim(cell));
        let verbatim = self.is_written_by_us() && !padded;
        let mut spare = Record::default();
        let duplicates =
            if self.is_ours() { self.notation.header.duplicates() } else { Vec::new() };
        let (titles, unquoted) =
            (self.notation.header.record.len(), self.notation.header.unquoted_index());
        while let Some(mut record) = self.ahead.take() {
            self.advance(spare, |record| rows.next(record))?;
            if let Some(index) = unquoted.filter(|_| record.len() > titles) {
                record.join(index, record.len() - titles);
            }
            let before = self.notation.findings.replace(0);
            let outcome = self.check_shape(&record).and_then(|()| {
                let row = Row { record: &record, notation: &self.notation, verbatim };
                let is_picked = self.picks.hold(&row)?;
                (duplicates.iter().filter(|_| is_picked))
                    .try_for_each(|&it| row.check_duplicates(it))?;
                read(&row, is_picked)?;
                self.check_clock(before)
            });
            if let Err(fault) = outcome {
                // A row that is left out says nothing about how the others are written.
                self.notation
                    .findings
                    .set(before | self.notation.findings.get() & Finding::Open.bit());
                self.handle(&record, fault)?;
            }
            spare = record;
        }
        Ok(())
    }

    /// Reads the row ahead into the memory of `record`.
    #[inline]
    fn advance(
        &mut self,
        mut record: Record,
        mut next: impl FnMut(&mut Record) -> Result<bool, Fault>,
    ) -> Result<(), Error> {
        loop {
            match next(&mut record) {
                Ok(more) => {
                    self.ahead = more.then_some(record);
                    return Ok(());
                }
                Err(fault) => fault.skip_or_fail(self.skip_bad_rows, &mut self.skipped_rows)?,
            }
        }
    }

    /// Whether the format is one of Sandtable's own. Other formats fix their units, so none is in
    /// doubt.
    fn is_ours(&self) -> bool {
        self.layout().written_header.is_some()
    }

    /// What had to be assumed about the file's notation.
    fn notes(&self) -> impl Iterator<Item = &'static str> {
        let ours = self.is_ours();
        [
            (Finding::Unzoned, true, UNZONED),
            (Finding::UnixFractions, true, "Times with no unit were read as Unix milliseconds, microseconds or nanoseconds, by their size."),
            (Finding::BareSeconds, ours, "Some times have no unit, and were read as seconds."),
            (Finding::Midnight, true, "The times of day pass midnight, so each was put on the day nearest to the row before it."),
            (Finding::Queued, true, "Where a duration is less than the time from arrival to end, the rest was taken for a wait in a queue, which is not kept."),
            (Finding::AssumedPoint, ours, "The point in numbers such as `1.234` was read as a decimal point."),
        ]
        .into_iter()
        .filter(|&(finding, matters, _)| matters && self.notation.has(finding))
        .map(|(_, _, note)| note)
    }

    fn check_shape(&mut self, record: &Record) -> Result<(), Fault> {
        self.notation.header.check_decoded(record).map_err(Fault::File)?;
        let version = self.version_index.map(|index| trim(record.cell(index)));
        // A row that Sandtable wrote may have any name.
        let is_text = matches!(self.notation.header.form, Form::Text { .. });
        if self.ahead.is_none() && is_text && version != Some("1") && is_total(record) {
            return Err(Fault::Row(Error::input("the last row looks like a total, not a sandbox")));
        }
        version.map_or(Ok(()), check_version)?;
        let (cells, titles) = (record.len(), self.notation.header.record.len());
        let short = cells < self.keys.len();
        // People leave off empty cells at the end of a row, but so does a copy that broke off.
        let is_strict = version.is_some()
            || !self.notation.header.is_written && self.layout().positions.is_some();
        let cut_off = short && (is_strict || !(record.terminated || self.has_short_rows));
        self.has_short_rows |= short;
        if cut_off || (cells > titles && record.width() > titles) {
            let message = format!(
                "this row has {}, but {} {titles}",
                words::several(cells as u64, "cell"),
                if self.notation.header.is_written { "the header has" } else { "there must be" }
            );
            return Err(Fault::Row(Error::input(message)));
        }
        Ok(())
    }

    /// Merges the findings of the rows `before` with this row's, and refuses times on two clocks.
    fn check_clock(&self, before: u16) -> Result<(), Fault> {
        self.notation.findings.set(self.notation.findings.get() | before);
        self.notation.clash().map_or(Ok(()), |kinds| {
            let error = Error::input(format!("with this row, the trace mixes {kinds}"));
            Err(Fault::File(error.help("write every time in the same way")))
        })
    }

    fn handle(&mut self, record: &Record, fault: Fault) -> Result<(), Error> {
        let fault = match fault {
            // Files that were joined end to end repeat their header.
            Fault::Row(_) if keys(record).eq(self.keys.iter().map(String::as_str)) => return Ok(()),
            Fault::Row(_) if self.is_another_header(record) => {
                Fault::File(Error::input("this header's columns differ from the first's"))
            }
            fault => fault,
        };
        let outcome = fault.skip_or_fail(self.skip_bad_rows, &mut self.skipped_rows);
        let text = self.notation.header.form.quoted(record);
        outcome.map_err(|error| error.at(self.source().place(record.line, text)))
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
}

/// Returns a file's first line, or the titles of one that has a schema, with commas between them.
pub fn first_line(source: &Source) -> Result<String, Error> {
    let Some(container) = source.container()? else {
        let mut lines = lines::Lines::open(source)?;
        return lines.advance().map(|_| lines.text);
    };
    Ok(Vec::from_iter(columnar::Schema::of(source, container)?.1.cells()).join(","))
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
