//! Finds a table's header below any titles, and from it the separator, the format and the columns.

use super::Layout;
use super::field::{Field, Heading};
use super::lines::{Lines, place};
use super::record::{Record, trim};
use crate::error::{Error, Place};
use crate::trace::Options;

const USUAL_SEPARATORS: [char; 4] = [',', ';', '\t', '|'];
/// How far into a file its header is looked for.
const MOST_BYTES: usize = 1 << 18;

pub(super) struct Header {
    pub layout: &'static Layout,
    pub separator: char,
    pub record: Record,
    /// One for each of the layout's fields.
    pub columns: Vec<Column>,
}

/// Where a field is in each row, if anywhere.
#[derive(Clone, Copy)]
pub struct Column {
    pub(super) field: Field,
    pub(super) index: Option<usize>,
    /// What a bare number counts, if the header says.
    pub(super) unit: Option<u64>,
    mapped: bool,
    /// Another column with as good a claim.
    rival: Option<usize>,
}

impl Column {
    pub fn exists(self) -> bool {
        self.index.is_some()
    }

    /// Whether `--columns` chose it.
    pub fn is_mapped(self) -> bool {
        self.mapped
    }
}

impl Header {
    /// Reads `lines` up to and including the first that is a header of one of `layouts`.
    pub fn find(
        lines: &mut Lines<'_>,
        options: &Options,
        layouts: &[&'static Layout],
    ) -> Result<Self, Error> {
        let layouts = candidates(layouts, options)?;
        let mut separators = USUAL_SEPARATORS.to_vec();
        let mut nearest: Option<(_, Self)> = None;
        let mut record = Record::default();
        let mut bytes = 0;
        while lines.advance()? {
            bytes += lines.text.len();
            if bytes > MOST_BYTES {
                break;
            }
            if trim(&lines.text).is_empty() {
                continue;
            }
            if let Some(declared) = lines.text.strip_prefix("sep=") {
                separators.truncate(USUAL_SEPARATORS.len());
                separators.extend(declared.chars().next());
                continue;
            }
            for &separator in &separators {
                record.start(lines, separator);
                let headings: Vec<_> = record.cells().map(Heading::new).collect();
                for &layout in &layouts {
                    let columns = bind(layout, &record, &headings, options);
                    let mut header = Self { layout, separator, record: record.clone(), columns };
                    let marks =
                        if options.format.is_some() { layout.required } else { layout.signs };
                    if header.lacking(marks).is_none() {
                        header.record.complete(lines, separator)?;
                        let headings: Vec<_> = header.record.cells().map(Heading::new).collect();
                        header.columns = bind(layout, &header.record, &headings, options);
                        return header
                            .check(options)
                            .map_err(|e| e.at(header.place(lines)))
                            .map(|()| header);
                    }
                    let found = header.columns.iter().filter(|column| column.exists()).count();
                    let likeness = (found, record.width().min(2));
                    if nearest.as_ref().is_none_or(|(best, _)| likeness > *best) {
                        nearest = Some((likeness, header));
                    }
                }
            }
        }
        let Some((_, header)) = nearest else {
            let lack = if bytes > MOST_BYTES { "in its first 256 KiB" } else { "and no rows" };
            return Err(unrecognised(format!("{} has no header {lack}", lines.path.display())));
        };
        let told = options.format.is_some() || !options.columns.is_empty();
        let error = header.check(options).err().filter(|_| told).unwrap_or_else(|| {
            unrecognised("this is not the header of any known trace format".into())
        });
        Err(error.at(header.place(lines)))
    }

    pub fn column(&self, field: Field) -> Column {
        let found = self.columns.iter().find(|column| column.field == field);
        *found.expect("a format reads only the fields of its layout")
    }

    /// What the file calls a column.
    pub fn title(&self, column: Column) -> &str {
        column.index.map_or(column.field.name, |index| trim(self.record.cell(index)))
    }

    /// Where each row's version is, if Sandtable wrote this header.
    pub fn version_index(&self) -> Option<usize> {
        let position = |name| position(&self.record, name);
        let mut written = self.layout.written_header?.split(',');
        written.all(|name| position(name).is_some()).then(|| position("format"))?
    }

    /// Takes `record` as a row of units, if that is all it holds. Rules of dashes pass too.
    pub fn adopt_units(&mut self, record: &Record) -> bool {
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
        columns.filter(|_| !has_data).map(|columns| self.columns = columns).is_some()
    }

    fn place(&self, lines: &Lines<'_>) -> Place {
        place(lines.path, self.record.line, &self.record.source)
    }

    /// The first of `groups` from which no field is present.
    fn lacking(&self, groups: &[&'static [Field]]) -> Option<&'static [Field]> {
        groups.iter().copied().find(|group| !group.iter().any(|&field| self.column(field).exists()))
    }

    fn check(&self, options: &Options) -> Result<(), Error> {
        for (ours, theirs) in &options.columns {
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
                .help(format!(
                    "name it with --columns {}=HEADER, or give another --format",
                    names[0]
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

fn unrecognised(message: String) -> Error {
    Error::input(message).help(
        "a trace is CSV with the columns `arrival_s,duration_s` or `sandbox,op,start_s,end_s`; \
         map other names with --columns, as in `--columns arrival=created_at,duration=ran_for`",
    )
}

/// The layouts that agree with `--format` and know every name on the left of `--columns`.
fn candidates(all: &[&'static Layout], options: &Options) -> Result<Vec<&'static Layout>, Error> {
    let mut layouts = all.to_vec();
    layouts.retain(|layout| options.format.is_none_or(|format| format == layout.format));
    for (before, (ours, _)) in options.columns.iter().enumerate() {
        let known: Vec<_> = layouts.iter().rev().flat_map(|l| l.fields).map(|f| f.name).collect();
        layouts.retain(|layout| field_named(layout, ours).is_some());
        let Some(layout) = layouts.first() else {
            let error = Error::input(format!(
                "--columns maps `{ours}`, which is not a column that is read"
            ));
            return Err(error.suggest(ours, known.into_iter().collect::<indexmap::IndexSet<_>>()));
        };
        let field = |name: &str| field_named(layout, name).map(|(field, _)| field);
        if options.columns[..before].iter().any(|(other, _)| field(other) == field(ours)) {
            return Err(Error::input(format!("--columns maps `{ours}` twice")));
        }
    }
    Ok(layouts)
}

fn field_named(layout: &Layout, name: &str) -> Option<(Field, Option<u64>)> {
    let heading = Heading::new(name);
    layout.fields.iter().find_map(|&field| Some((field, heading.names(field)?.1)))
}

/// The column with this title, exactly or else in any case and spacing.
fn position(record: &Record, title: &str) -> Option<usize> {
    let key = Heading::new(title).key;
    let alike = |cell| !key.is_empty() && Heading::new(cell).key == key;
    record
        .cells()
        .position(|cell| trim(cell) == trim(title))
        .or_else(|| record.cells().position(alike))
}

/// Finds each of a layout's fields: where `--columns` says, or else under its best spelling.
fn bind(layout: &Layout, record: &Record, headings: &[Heading], options: &Options) -> Vec<Column> {
    let map = |(ours, theirs): &(String, String)| {
        let (field, unit) = field_named(layout, ours)?;
        let index = position(record, theirs);
        let unit = unit.or_else(|| headings[index?].unit(field.measure));
        Some(Column { field, index, unit, mapped: true, rival: None })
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
        Column {
            field,
            index: best.map(|b| b.1),
            unit: best.and_then(|b| b.2),
            mapped: false,
            rival,
        }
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
