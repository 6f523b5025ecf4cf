//! JSON objects as the rows of a table, whose header is their keys: `id`, `times.start`, `disks.0`.

use std::fmt::Write;

use indexmap::IndexSet;

use super::Fault;
use super::header::Header;
use super::lines::MOST_BYTES;
use super::record::Record;
use super::rows::Form;
use super::search::{Refusal, Search};
use crate::error::Error;
use crate::trace::json::{Json, Keep, Records};
use crate::trace::source::Source;

const ALL: Keep = Keep { member: |_| true, text: MOST_BYTES, bytes: MOST_BYTES };
/// A format must show within so many records. Its other keys may first appear in any.
const FIRST_RECORDS: usize = 1_000;
/// Past this many, keys are data, such as labels. Only as many again that a format reads are held.
const MOST_KEYS: usize = 1_000;
const LONGEST_KEY: usize = 256;

/// What a pass over the records found.
#[derive(Clone, Default)]
pub(super) struct Keys {
    paths: IndexSet<String>,
    /// Whether the records are a list within an object, as in `{"items": […]}`.
    are_wrapped: bool,
    records: usize,
    first_line: u64,
    /// A line with a true number that has a fraction, which shows the decimal mark.
    pub fraction: Option<u64>,
}

pub(super) struct Objects<'a> {
    source: &'a Source,
    records: Records<'a>,
    keys: Keys,
}

/// The header that the keys of a JSON file make.
pub(super) fn header(source: &Source, mut search: Search<'_>) -> Result<Header, Refusal> {
    let plain = Keys::of(source, &search, false, FIRST_RECORDS);
    // One object, or one too long for a record, may be only a wrapper.
    let wrapped = (!plain.as_ref().is_ok_and(|keys| keys.records > 1))
        .then(|| Keys::of(source, &search, true, FIRST_RECORDS).ok())
        .flatten();
    for keys in wrapped.iter().chain(&plain) {
        if keys.consider(&mut search).is_some() {
            let all = Keys::of(source, &search, keys.are_wrapped, usize::MAX)?;
            if let Some(header) = all.consider(&mut search) {
                return Ok(search.accept(header)?);
            }
        }
    }
    match plain {
        Err(error) if wrapped.is_none() => Err(Refusal::Stranger(error)),
        _ => Err(search.give_up("has no records")),
    }
}

impl Keys {
    fn of(
        source: &Source,
        search: &Search<'_>,
        are_wrapped: bool,
        most: usize,
    ) -> Result<Self, Error> {
        let mut records = Records::open(source, ALL, are_wrapped)?;
        let (mut keys, mut broken) = (Self { are_wrapped, ..Self::default() }, None);
        for _ in 0..most {
            let (line, record) = match records.next() {
                Ok(Some(record)) => record,
                Ok(None) | Err(Fault::Unusable) => break,
                Err(Fault::File(error)) => return Err(error),
                // It is reported, or left out, when its turn comes as a row.
                Err(Fault::Row(error)) => {
                    broken.get_or_insert(error);
                    continue;
                }
            };
            keys.records += 1;
            keys.first_line = if keys.records == 1 { line } else { keys.first_line };
            descendants(&record, &mut String::new(), &mut |path, value| {
                if matches!(value, Json::Number(number) if number.contains('.')) {
                    keys.fraction.get_or_insert(line);
                }
                let held = keys.paths.len();
                if !keys.paths.contains(path)
                    && (held < MOST_KEYS || held < 2 * MOST_KEYS && search.may_read(path))
                {
                    keys.paths.insert(path.into());
                }
            });
        }
        broken.filter(|_| keys.records == 0).map_or(Ok(keys), Err)
    }

    fn consider(&self, search: &mut Search<'_>) -> Option<Header> {
        let mut record = Record::default();
        record.fill(self.first_line, self.paths.iter().map(String::as_str));
        (self.records > 0).then(|| search.consider(&record, &Form::Json(self.clone())))?
    }
}

impl<'a> Objects<'a> {
    pub fn open(source: &'a Source, keys: Keys) -> Result<Self, Error> {
        Ok(Self { source, records: Records::open(source, ALL, keys.are_wrapped)?, keys })
    }

    pub fn next(&mut self, record: &mut Record) -> Result<bool, Fault> {
        let Some((line, object)) = self.records.next()? else { return Ok(false) };
        if !matches!(object, Json::Object(..) | Json::List(_)) {
            let error = Error::input("this record is not an object");
            return Err(Fault::Row(error.at(self.source.place(line, ""))));
        }
        let mut cells = vec![""; self.keys.paths.len()];
        descendants(&object, &mut String::new(), &mut |path, value| {
            if let Some(index) = self.keys.paths.get_index_of(path) {
                cells[index] = match value {
                    Json::Number(text) | Json::Text(text) => text,
                    Json::Flag(true) => "true",
                    Json::Flag(false) => "false",
                    Json::Null => "",
                    // A column that is read must not take these for a missing value.
                    Json::List(_) => "[…]",
                    Json::Object(..) => "{…}",
                };
            }
        });
        record.fill(line, cells.into_iter());
        Ok(true)
    }
}

/// Visits every value within `value`, each with the dotted path that leads to it.
fn descendants<'a>(value: &'a Json, path: &mut String, visit: &mut impl FnMut(&str, &'a Json)) {
    let length = path.len();
    let mut descend = |key: &dyn std::fmt::Display, inner: &'a Json| {
        let _ = write!(path, "{}{key}", if length == 0 { "" } else { "." });
        if path.len() <= LONGEST_KEY {
            visit(path, inner);
            descendants(inner, path, visit);
        }
        path.truncate(length);
    };
    match value {
        Json::Object(_, members) => members.iter().for_each(|(key, inner)| descend(key, inner)),
        Json::List(items) => items.iter().enumerate().for_each(|(at, inner)| descend(&at, inner)),
        _ => {}
    }
}
