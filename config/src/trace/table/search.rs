//! Finds a table's header below any titles, and with it the separator and the format.

use super::field::Heading;
use super::header::{Header, field_named, headings};
use super::lines::Lines;
use super::record::{Record, Splitter, trim};
use super::rows::Form;
use super::{Layout, columnar, headerless, objects};
use crate::error::Error;
use crate::trace::source::Source;
use crate::trace::{Options, json};

const USUAL_SEPARATORS: [u8; 4] = *b",;\t|";
const NEEDS: &str =
    "a table needs the columns `arrival_s,duration_s` or `sandbox,op,start_s,end_s`";
/// How far into a file its header is looked for.
const MOST_BYTES: usize = 1 << 18;

/// Why a file gave no table.
pub enum Refusal {
    /// Nothing shows the file to be a trace, so in a folder it is passed over.
    Unrecognised(Error),
    Invalid(Error),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Invalid(error)
    }
}

/// The search for a header, and the nearest miss so far.
pub(super) struct Search<'a> {
    pub source: &'a Source,
    pub options: &'a Options,
    pub layouts: Vec<&'static Layout>,
    nearest: Option<((usize, usize), Header)>,
}

/// The header of one of `layouts` that a file has, or that its rows imply.
pub(super) fn find(
    source: &Source,
    options: &Options,
    layouts: &[&'static Layout],
) -> Result<Header, Refusal> {
    let layouts = candidates(layouts, options)?;
    let mut search = Search { source, options, layouts, nearest: None };
    if let Some(container) = source.container().map_err(Refusal::Unrecognised)? {
        return columnar::header(container, search);
    } else if json::is_json(source).map_err(Refusal::Unrecognised)? {
        return objects::header(source, search);
    }
    // An error here is met again as a header or a row is read.
    let header = match headerless::find(&mut search).ok().flatten() {
        Some((implied, true)) => implied,
        implied => match (search.find_in_lines().map_err(Refusal::Unrecognised)?, implied) {
            (Ok(header), _) | (_, Some((header, _))) => header,
            (Err(..=MOST_BYTES), None) => {
                return Err(search.not_found("has no header and no rows"));
            }
            (Err(_), None) => return Err(search.not_found("has no header in its first 256 KiB")),
        },
    };
    Ok(search.accept(header)?)
}

impl Search<'_> {
    /// Returns `record` as a header if it fits a layout, and otherwise remembers the nearest miss.
    pub fn consider(&mut self, record: &Record, form: &Form) -> Option<Header> {
        let headings = headings(record);
        for &layout in &self.layouts {
            let header = Header::with_headings(layout, record, &headings, form, self.options);
            let is_it = match self.options.format {
                Some(_) => header.lacking(layout.required).is_none(),
                None => {
                    header.lacking(layout.identified_by).is_none() && (layout.confirms)(&header)
                }
            };
            if is_it {
                return Some(header);
            }
            let found = header.columns.iter().filter(|column| column.exists()).count();
            let score = (found, header.record.width().min(2));
            let is_candidate = self.options.format.is_some() || (layout.confirms)(&header);
            if is_candidate && self.nearest.as_ref().is_none_or(|(best, _)| score > *best) {
                self.nearest = Some((score, header));
            }
        }
        None
    }

    pub fn accept(&self, header: Header) -> Result<Header, Error> {
        header.check(self.options).map_err(|error| header.point_at(self.source, error))?;
        Ok(header)
    }

    /// Explains why no header was found. `lack` completes the sentence if there was not even a near
    /// miss.
    pub fn not_found(&self, lack: &str) -> Refusal {
        let Some((_, header)) = &self.nearest else {
            return Refusal::Unrecognised(unrecognised(format!(
                "{} {lack}",
                self.source.path.display()
            )));
        };
        let told = self.options.format.is_some() || !self.options.columns.is_empty();
        let error = header.check(self.options).err().filter(|_| told).unwrap_or_else(|| {
            let error = unrecognised(match header.form {
                Form::Text { .. } => "this is not the header of any known trace format".into(),
                Form::Json(_) | Form::Columnar(_) => {
                    let keys: Vec<_> = header.record.cells().take(20).collect();
                    let what =
                        if matches!(header.form, Form::Json(_)) { "keys" } else { "columns" };
                    format!("no known trace format has the {what} `{}`", keys.join("`, `"))
                }
            });
            match header.likely_columns(&["arrival", "duration", "end", "cpu", "memory"]) {
                Some(flag) => error.help(format!("{NEEDS}; map other names, perhaps with {flag}")),
                None => error,
            }
        });
        Refusal::Unrecognised(header.point_at(self.source, error))
    }

    /// Whether a column with this title could be of use.
    pub fn may_read(&self, title: &str) -> bool {
        let heading = Heading::new(title);
        let mapped = self.options.columns.iter().map(|(_, theirs)| theirs);
        let mut named = mapped.chain(self.options.conditions.iter().map(|it| &it.column));
        named.any(|name| Heading::new(name).key == heading.key)
            || self.layouts.iter().flat_map(|l| l.fields).any(|&f| heading.names(f).is_some())
    }

    /// Returns the first line that is a header, or else how many bytes were searched.
    fn find_in_lines(&mut self) -> Result<Result<Header, usize>, Error> {
        let mut lines = Lines::open(self.source)?;
        let mut splitters = Vec::from(USUAL_SEPARATORS.map(|mark| Splitter::new(mark, true)));
        let (mut record, mut bytes) = (Record::default(), 0);
        while lines.advance()? {
            bytes += lines.text.len();
            if bytes > MOST_BYTES {
                break;
            }
            if trim(&lines.text).is_empty() {
                continue;
            }
            if let [b's', b'e', b'p', b'=', mark @ ..=127, ..] = *lines.text.as_bytes() {
                splitters.truncate(USUAL_SEPARATORS.len());
                splitters.push(Splitter::new(mark, true));
                continue;
            }
            for splitter in &mut splitters {
                let mut separator = splitter.separator;
                splitter.start(&lines, &mut record);
                let Some(found) = self.consider(&record, &Form::Text { separator, below: 0 })
                else {
                    continue;
                };
                splitter.complete(&mut lines, &mut record)?;
                separator.quotes = found.layout.unquoted.is_empty()
                    || separator.mark != b'|'
                    || record.source().contains('"');
                let form = Form::Text { separator, below: lines.number };
                return Ok(Ok(Header::new(found.layout, &record, &form, self.options)));
            }
        }
        Ok(Err(bytes))
    }
}

fn unrecognised(message: String) -> Error {
    Error::input(message).help(format!(
        "{NEEDS}; map other names with --columns, as in `--columns arrival=created_at,duration=ran_for`"
    ))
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
