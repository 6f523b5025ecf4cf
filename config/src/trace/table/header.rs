//! A table's header: which column holds each of a format's fields, and in what unit.

use sandtable_columnar::Kind;

use super::Layout;
use super::field::{Field, Heading, Measure};
use super::record::{Record, trim};
use super::rows::Form;
use crate::error::Error;
use crate::trace::Options;
use crate::trace::source::Source;

/// A header of 256 KiB has no more columns than this, unless their titles are empty.
const MOST_COLUMNS: usize = 1 << 17;

pub struct Header {
    pub(super) layout: &'static Layout,
    pub(super) form: Form,
    pub(super) record: Record,
    /// The column of each of the layout's fields.
    pub(super) columns: Vec<Column>,
    /// Whether the file has a header line. Otherwise the header is implied by the format or by
    /// `--columns`.
    pub(super) is_written: bool,
}

/// Where a field is in each row, if anywhere.
#[derive(Clone, Copy)]
pub struct Column {
    pub(super) field: Field,
    pub(super) index: Option<usize>,
    /// The unit of a number that has none of its own, if the header gives one.
    pub(super) unit: Option<u64>,
    /// What the type of a column of Parquet or Arrow says, which counts for more than its title.
    pub(super) kind: Kind,
    mapped: bool,
    /// Another column whose title names the field equally well.
    rival: Option<usize>,
}

impl Column {
    fn new(field: Field, index: Option<usize>, unit: Option<u64>, form: &Form) -> Self {
        let kind = match (form, index) {
            (Form::Columnar(schema), Some(index)) => schema.kind(index),
            _ => Kind::Plain,
        };
        let unit = match (kind, field.measure) {
            (Kind::Instant { unit, .. } | Kind::Length { unit }, Measure::Time | Measure::Work) => {
                Some(unit)
            }
            _ => unit,
        };
        Self { field, index, unit, kind, mapped: false, rival: None }
    }

    /// Whether its type makes it a column of instants or of lengths.
    pub(super) fn is_typed(self) -> bool {
        self.kind != Kind::Plain
    }

    pub fn exists(self) -> bool {
        self.index.is_some()
    }

    /// Returns this column with `unit` as its unit, unless the header gives one.
    pub fn counting(self, unit: u64) -> Self {
        Self { unit: self.unit.or(Some(unit)), ..self }
    }

    /// Whether `--columns` chose this column.
    pub fn is_mapped(self) -> bool {
        self.mapped && self.exists()
    }

    /// Returns a column for the same field that is not in the file.
    pub fn absent(self) -> Self {
        Self { index: None, ..self }
    }
}

impl Header {
    pub(super) fn new(
        layout: &'static Layout,
        record: &Record,
        form: &Form,
        options: &Options,
    ) -> Self {
        Self::with_headings(layout, record, &headings(record), form, options)
    }

    /// As [`Header::new`], for a record that is tried against several layouts.
    pub(super) fn with_headings(
        layout: &'static Layout,
        record: &Record,
        headings: &[Heading],
        form: &Form,
        options: &Options,
    ) -> Self {
        let columns = bind(layout, record, headings, form, options);
        Self { layout, form: form.clone(), record: record.clone(), columns, is_written: true }
    }

    pub fn separator(&self) -> u8 {
        self.form.separator()
    }

    /// Whether some title is a spelling of `field`, which need not be one of the layout's.
    pub fn has(&self, field: Field) -> bool {
        self.record.cells().any(|title| Heading::new(title).names(field).is_some())
    }

    /// The one column of free text in which a separator could have stood unquoted.
    pub(super) fn unquoted_index(&self) -> Option<usize> {
        let mut indexes =
            self.layout.unquoted.iter().filter_map(|title| position(&self.record, title));
        let is_unquoted = matches!(self.form, Form::Text { separator, .. } if !separator.quotes);
        indexes.next().filter(|_| is_unquoted && indexes.next().is_none())
    }

    pub(super) fn column(&self, field: Field) -> Column {
        let found = self.columns.iter().find(|column| column.field.name == field.name);
        *found.expect("a format reads only the fields of its layout")
    }

    /// Finds a column by its title, or else by the name of the field that it is read as. Its numbers
    /// are taken for times if they must be.
    pub(super) fn titled(&self, name: &str) -> Option<Column> {
        const ANY: Field = Field::new("", &[], Measure::Time);
        let read_as = || self.columns.iter().find(|it| it.field.name == name)?.index;
        let index = position(&self.record, name).or_else(read_as)?;
        let read = self
            .columns
            .iter()
            .find(|it| it.index == Some(index) && it.field.measure == Measure::Time);
        let unit = Heading::new(self.record.cell(index)).unit(Measure::Time);
        Some(read.copied().unwrap_or(Column::new(ANY, Some(index), unit, &self.form)))
    }

    pub(super) fn claim(&mut self, field: Field) -> Column {
        let named = |(at, title)| Some((at, Heading::new(title).names(field)?.1));
        let (index, unit) = self.unread().find_map(named).unzip();
        let column = Column::new(field, index, unit.flatten(), &self.form);
        self.columns.push(column);
        column
    }

    /// Pairs each column that is read with an unread one for the same field, such as `start_time`
    /// beside `start`.
    pub(super) fn duplicates(&self) -> Vec<[Column; 2]> {
        let duplicate = |(at, title)| {
            let heading = Heading::new(title);
            let mut read = self.columns.iter().rev().filter(|column| column.exists());
            let (&column, (_, unit)) = read.find_map(|it| Some((it, heading.names(it.field)?)))?;
            (!column.mapped && column.field.measure != Measure::Text)
                .then_some([column, Column::new(column.field, Some(at), unit, &self.form)])
        };
        self.unread().filter_map(duplicate).take(self.columns.len()).collect()
    }

    /// Returns the column's title in the file.
    pub(super) fn title(&self, column: Column) -> &str {
        column.index.map_or(column.field.name, |index| trim(self.record.cell(index)))
    }

    /// Returns the position of the `format` column, if Sandtable wrote this header.
    pub(super) fn version_index(&self) -> Option<usize> {
        let position = |name| position(&self.record, name);
        let mut written = self.layout.written_header?.split(',');
        written.all(|name| position(name).is_some()).then(|| position("format"))?
    }

    /// Takes the columns' units from `record` and returns true, if it holds only units or rules of
    /// dashes.
    pub(super) fn adopt_units(&mut self, record: &Record) -> bool {
        let with_unit = |column: &Column| {
            let word = Heading::new(column.index.map_or("", |index| record.cell(index))).key;
            if word.is_empty() {
                return Some(*column);
            }
            let unit = column.field.measure.unit(&word)?;
            (column.unit.unwrap_or(unit) == unit).then_some(Column { unit: Some(unit), ..*column })
        };
        let columns: Option<Vec<_>> = self.columns.iter().map(with_unit).collect();
        let has_data = record.cells().any(|cell| cell.contains(|c: char| c.is_ascii_digit()));
        let is_units = !has_data && self.check_decoded(record).is_ok();
        columns.filter(|_| is_units).map(|columns| self.columns = columns).is_some()
    }

    pub(super) fn point_at(&self, source: &Source, error: Error) -> Error {
        error.at(source.place(self.record.line, self.quoted_line()))
    }

    fn quoted_line(&self) -> &str {
        if self.is_written { self.form.quoted(&self.record) } else { "" }
    }

    /// The first of `groups` from which no field is present.
    pub(super) fn lacking(&self, groups: &[&'static [Field]]) -> Option<&'static [Field]> {
        groups.iter().copied().find(|group| !group.iter().any(|&field| self.column(field).exists()))
    }

    /// Refuses a record in which a column that is read has a character that could not be decoded.
    pub(super) fn check_decoded(&self, record: &Record) -> Result<(), Error> {
        if !record.is_garbled(self.columns.iter().filter_map(|column| column.index)) {
            return Ok(());
        }
        Err(Error::input("this line has a character that is not UTF-8")
            .help("save the file as UTF-8"))
    }

    /// Refuses a header that lacks a column, has one twice, or does not fit `--columns`.
    pub(super) fn check(&self, options: &Options) -> Result<(), Error> {
        self.check_decoded(&self.record)?;
        for (ours, theirs) in options.columns.iter().filter(|(_, theirs)| !theirs.is_empty()) {
            let Some(index) = position(&self.record, theirs) else {
                let titles = self.record.cells().map(trim).filter(|title| !title.is_empty());
                let error =
                    Error::input(format!("--columns names `{theirs}`, which is not in the header"));
                return Err(error.suggest(theirs, titles.take(50)));
            };
            let Some((field, unit)) = field_named(self.layout, ours) else { continue };
            let their_unit = Heading::new(self.record.cell(index)).unit(field.measure);
            if unit.zip(their_unit).is_some_and(|(a, b)| a != b) {
                return Err(Error::input(format!(
                    "`{ours}` and `{theirs}` are in different units"
                ))
                .help("leave the unit off the left side of --columns to use the header's"));
            }
        }
        if let Some(group) = self.lacking(self.layout.required) {
            let names: Vec<_> = group.iter().map(|field| field.name).collect();
            let (format, any) = (self.layout.format.name(), names.join("` or `"));
            return Err(Error::input(format!("the `{format}` format needs a column for `{any}`"))
                .help(self.layout.export.map_or_else(
                    || {
                        format!(
                            "name it with --columns {}=HEADER, or give another --format",
                            names[0]
                        )
                    },
                    |command| format!("export it with `{command}`"),
                )));
        }
        match self.columns.iter().find_map(|column| Some((*column, column.rival?))) {
            None => Ok(()),
            Some((column, rival)) => {
                let (name, a, b) =
                    (column.field.name, self.title(column), trim(self.record.cell(rival)));
                Err(Error::input(format!("two columns could be `{name}`: `{a}` and `{b}`"))
                    .help(format!("rename one, or choose with --columns {name}=HEADER")))
            }
        }
    }
}

pub(super) fn headings(record: &Record) -> Vec<Heading> {
    record.cells().take(MOST_COLUMNS).map(Heading::new).collect()
}

pub(super) fn field_named(layout: &Layout, name: &str) -> Option<(Field, Option<u64>)> {
    let heading = Heading::new(name);
    layout.fields.iter().find_map(|&field| Some((field, heading.names(field)?.1)))
}

/// The column with this title, exactly or else in any case and spacing.
fn position(record: &Record, title: &str) -> Option<usize> {
    // The titles of rows that are lists count from 0, where `#1` is the first column of any table.
    let number = title.strip_prefix('#').and_then(|it| it.parse::<usize>().ok()?.checked_sub(1));
    if let Some(number) = number.filter(|_| record.cell(0) == "0") {
        return record.cells().position(|cell| cell == number.to_string());
    }
    let key = Heading::new(title).key;
    let alike = |cell| !key.is_empty() && Heading::new(cell).key == key;
    record
        .cells()
        .position(|cell| trim(cell) == trim(title))
        .or_else(|| record.cells().position(alike))
}

/// Finds each of a layout's fields: where `--columns` says, or else under its best spelling.
fn bind(
    layout: &Layout,
    record: &Record,
    headings: &[Heading],
    form: &Form,
    options: &Options,
) -> Vec<Column> {
    let map = |(ours, theirs): &(String, String)| {
        let (field, unit) = field_named(layout, ours)?;
        // With nothing after its `=`, a field is not read.
        let index = position(record, theirs).filter(|_| !theirs.is_empty());
        let unit = unit.or_else(|| Heading::new(record.cell(index?)).unit(field.measure));
        Some(Column { mapped: true, ..Column::new(field, index, unit, form) })
    };
    let mapped: Vec<Column> = options.columns.iter().filter_map(map).collect();
    let by_spelling = |field: Field| {
        let free =
            (0..headings.len()).filter(|&i| mapped.iter().all(|column| column.index != Some(i)));
        let mut claims: Vec<_> = free
            .filter_map(|i| headings[i].names(field).map(|(rank, unit)| (rank, i, unit)))
            .collect();
        claims.sort_unstable();
        let best = claims.first();
        let rival = claims.get(1).filter(|second| second.0 == claims[0].0).map(|second| second.1);
        Column { rival, ..Column::new(field, best.map(|b| b.1), best.and_then(|b| b.2), form) }
    };
    let column = |&field: &Field| {
        mapped
            .iter()
            .copied()
            .find(|column| column.field == field)
            .unwrap_or_else(|| by_spelling(field))
    };
    layout.fields.iter().map(column).collect()
}
