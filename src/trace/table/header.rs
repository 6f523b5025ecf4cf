//! Finds a table's header below any titles, and from it the separator, the format and the columns.

use super::field::{Field, Heading};
use super::lines::Lines;
use super::record::{Record, Separator, trim};
use super::rows::Form;
use super::{Layout, headerless, objects};
use crate::error::Error;
use crate::trace::source::Source;
use crate::trace::{Options, json};

const USUAL_SEPARATORS: [char; 4] = [',', ';', '\t', '|'];
/// How far into a file its header is looked for.
const MOST_BYTES: usize = 1 << 18;
/// No header within that many bytes has more, unless its titles are empty.
const MOST_COLUMNS: usize = MOST_BYTES / 2;

pub struct Header {
    pub(super) layout: &'static Layout,
    pub(super) form: Form,
    pub(super) record: Record,
    /// One for each of the layout's fields.
    pub(super) columns: Vec<Column>,
    /// Whether the file has it, rather than only its rows.
    pub(super) is_written: bool,
}

/// Why a file gave no table.
pub enum Refusal {
    /// Nothing shows it to be a trace, so in a folder it is passed over.
    Stranger(Error),
    Faulty(Error),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Faulty(error)
    }
}

/// The search for a header, and the nearest miss so far.
pub(super) struct Search<'a> {
    pub source: &'a Source,
    pub options: &'a Options,
    pub layouts: Vec<&'static Layout>,
    nearest: Option<((usize, usize), Header)>,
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

    /// The same, where a bare number counts `unit` unless the header says otherwise.
    pub fn counting(self, unit: u64) -> Self {
        Self { unit: self.unit.or(Some(unit)), ..self }
    }

    /// Whether `--columns` chose it.
    pub fn is_mapped(self) -> bool {
        self.mapped
    }
}

impl Search<'_> {
    /// The header that `record` is, if it is one of any layout.
    pub fn consider(&mut self, record: &Record, form: &Form) -> Option<Header> {
        let headings: Vec<_> = record.cells().take(MOST_COLUMNS).map(Heading::new).collect();
        for &layout in &self.layouts {
            let columns = bind(layout, record, &headings, self.options);
            let (form, record) = (form.clone(), record.clone());
            let header = Header { layout, form, record, columns, is_written: true };
            let is_it = match self.options.format {
                Some(_) => header.lacking(layout.required).is_none(),
                None => header.lacking(layout.signs).is_none() && (layout.confirms)(&header),
            };
            if is_it {
                return Some(header);
            }
            let found = header.columns.iter().filter(|column| column.exists()).count();
            let likeness = (found, header.record.width().min(2));
            let is_candidate = self.options.format.is_some() || (layout.confirms)(&header);
            if is_candidate && self.nearest.as_ref().is_none_or(|(best, _)| likeness > *best) {
                self.nearest = Some((likeness, header));
            }
        }
        None
    }

    pub fn accept(&self, header: Header) -> Result<Header, Error> {
        header.check(self.options).map_err(|error| header.point_at(self.source, error))?;
        Ok(header)
    }

    /// `lack` completes the sentence about a file in which there was nothing to consider.
    pub fn give_up(&self, lack: &str) -> Refusal {
        let Some((_, header)) = &self.nearest else {
            return Refusal::Stranger(unrecognised(format!(
                "{} {lack}",
                self.source.path.display()
            )));
        };
        let told = self.options.format.is_some() || !self.options.columns.is_empty();
        let error = header.check(self.options).err().filter(|_| told).unwrap_or_else(|| {
            unrecognised(match header.form {
                Form::Text { .. } => "this is not the header of any known trace format".into(),
                Form::Json(_) => {
                    let keys: Vec<_> = header.record.cells().take(20).collect();
                    format!("no known trace format has the keys `{}`", keys.join("`, `"))
                }
            })
        });
        Refusal::Stranger(header.point_at(self.source, error))
    }

    /// Whether a column with this title could be of use.
    pub fn may_read(&self, title: &str) -> bool {
        let heading = Heading::new(title);
        self.options.columns.iter().any(|(_, theirs)| Heading::new(theirs).key == heading.key)
            || self.layouts.iter().flat_map(|l| l.fields).any(|&f| heading.names(f).is_some())
    }

    /// The first line that is a header, and how many bytes were searched.
    fn in_lines(&mut self) -> Result<Result<Header, usize>, Error> {
        let (mut lines, mut marks) = (Lines::open(self.source)?, USUAL_SEPARATORS.to_vec());
        let (mut record, mut bytes) = (Record::default(), 0);
        while lines.advance()? {
            bytes += lines.text.len();
            if bytes > MOST_BYTES {
                break;
            }
            if trim(&lines.text).is_empty() {
                continue;
            }
            if let Some(declared) = lines.text.strip_prefix("sep=") {
                marks.truncate(USUAL_SEPARATORS.len());
                marks.extend(declared.chars().next());
                continue;
            }
            for &mark in &marks {
                let mut separator = Separator { mark, quotes: true };
                record.start(&lines, separator);
                let Some(found) = self.consider(&record, &Form::Text { separator, below: 0 })
                else {
                    continue;
                };
                record.complete(&mut lines, separator)?;
                separator.quotes =
                    found.layout.unquoted.is_empty() || mark != '|' || record.source.contains('"');
                let form = Form::Text { separator, below: lines.number };
                return Ok(Ok(Header::new(found.layout, &record, &form, self.options)));
            }
        }
        Ok(Err(bytes))
    }
}

impl Header {
    /// The header of one of `layouts` that a file has, or that its rows imply.
    pub(super) fn find(
        source: &Source,
        options: &Options,
        layouts: &[&'static Layout],
    ) -> Result<Self, Refusal> {
        let layouts = candidates(layouts, options)?;
        let mut search = Search { source, options, layouts, nearest: None };
        if json::is_json(source).map_err(Refusal::Stranger)? {
            return objects::header(source, search);
        }
        // An error here is met again as a header or a row is read.
        let header = match headerless::find(&mut search).ok().flatten() {
            Some((implied, true)) => implied,
            implied => match (search.in_lines().map_err(Refusal::Stranger)?, implied) {
                (Ok(header), _) | (_, Some((header, _))) => header,
                (Err(..=MOST_BYTES), None) => {
                    return Err(search.give_up("has no header and no rows"));
                }
                (Err(_), None) => return Err(search.give_up("has no header in its first 256 KiB")),
            },
        };
        Ok(search.accept(header)?)
    }

    pub(super) fn new(
        layout: &'static Layout,
        record: &Record,
        form: &Form,
        options: &Options,
    ) -> Self {
        let headings: Vec<_> = record.cells().take(MOST_COLUMNS).map(Heading::new).collect();
        let columns = bind(layout, record, &headings, options);
        Self { layout, form: form.clone(), record: record.clone(), columns, is_written: true }
    }

    pub fn separator(&self) -> char {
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
        let found = self.columns.iter().find(|column| column.field == field);
        *found.expect("a format reads only the fields of its layout")
    }

    /// What the file calls a column.
    pub(super) fn title(&self, column: Column) -> &str {
        column.index.map_or(column.field.name, |index| trim(self.record.cell(index)))
    }

    /// Where each row's version is, if Sandtable wrote this header.
    pub(super) fn version_index(&self) -> Option<usize> {
        let position = |name| position(&self.record, name);
        let mut written = self.layout.written_header?.split(',');
        written.all(|name| position(name).is_some()).then(|| position("format"))?
    }

    /// Takes `record` as a row of units, if that is all it holds. Rules of dashes pass too.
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
        columns.filter(|_| !has_data).map(|columns| self.columns = columns).is_some()
    }

    pub(super) fn point_at(&self, source: &Source, error: Error) -> Error {
        error.at(source.place(self.record.line, &self.record.source))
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

fn unrecognised(message: String) -> Error {
    Error::input(message).help(
        "a table needs the columns `arrival_s,duration_s` or `sandbox,op,start_s,end_s`; \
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
        let unit = unit.or_else(|| Heading::new(record.cell(index?)).unit(field.measure));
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
