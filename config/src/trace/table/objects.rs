//! JSON objects as the rows of a table, whose header is their keys: `id`, `times.start`, `disks.0`.

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};

use super::header::Header;
use super::lines::MOST_BYTES;
use super::record::Record;
use super::rows::Form;
use super::search::{Refusal, Search};
use super::{Fault, frame};
use crate::error::{Error, printable};
use crate::trace::json::{Json, Keep, Records};
use crate::trace::source::Source;
use crate::trace::spill::Column;

const ALL: Keep = Keep { member: |_| true, text: MOST_BYTES, bytes: MOST_BYTES };
/// A format must show within so many records. Its other keys may first appear in any.
const FIRST_RECORDS: usize = 1_000;
/// Past this many, keys are taken to be data, such as labels, and are kept only if a format reads
/// them.
const MOST_KEYS: usize = 1_000;
const MOST_LISTS: usize = 100;
const LONGEST_KEY: usize = 256;

/// What a pass over the records found.
#[derive(Clone, Default)]
pub(super) struct Keys {
    paths: IndexSet<String>,
    shape: Shape,
    /// The other lists of objects in the file, which hold no rows.
    other_lists: Vec<String>,
    records: usize,
    first_line: u64,
    /// A line with a JSON number that has a fraction, which shows that the decimal mark is a point.
    pub fraction: Option<u64>,
}

/// Where in the file the records are.
#[derive(Clone, Default)]
enum Shape {
    /// There is one record on each line, or the file is one list of them.
    #[default]
    Plain,
    /// The records are in the list at this path within an object, as in `{"items": […]}`.
    Wrapped(String),
    /// The file is one object, which [`frame::rows`] has taken apart.
    Frame(Arc<Column<Json>>),
}

pub(super) struct Objects<'a> {
    source: &'a Source,
    records: Records<'a>,
    /// How many rows of a frame have been read.
    position: u64,
    keys: Keys,
}

/// The header that the keys of a JSON file make.
pub(super) fn header(source: &Source, mut search: Search<'_>) -> Result<Header, Refusal> {
    let plain = Keys::of(source, &search, Shape::Plain, FIRST_RECORDS);
    // One object, or one too long for a record, may be only a wrapper.
    let is_one = !plain.as_ref().is_ok_and(|keys| keys.records > 1);
    let is_a_table = plain.as_ref().is_ok_and(|keys| keys.consider(&mut search).is_some());
    let lists = if is_one { Keys::of_lists(source, &search) } else { Ok(IndexMap::new()) };
    let lists = lists.map_err(Refusal::Unrecognised)?;
    let mut tables: Vec<_> =
        lists.iter().filter_map(|(name, keys)| Some((name, keys.consider(&mut search)?))).collect();
    if tables.len() > 1 {
        return Err(several_lists(source, tables.iter().map(|(name, _)| name.as_str())).into());
    } else if let Some((_, header)) = tables.pop() {
        return Ok(search.accept(header)?);
    }
    let frame = |by_row| Ok(frame::rows(Records::open(source, ALL, false)?, by_row)?.map(Arc::new));
    let frames =
        [false, true].into_iter().filter(|_| is_one).filter_map(|it| frame(it).transpose());
    for shape in frames
        .map(|rows: Result<_, Error>| rows.map(Shape::Frame))
        .chain(is_a_table.then_some(Ok(Shape::Plain)))
    {
        if let Some(header) = Keys::of(source, &search, shape?, usize::MAX)?.consider(&mut search) {
            return Ok(search.accept(header)?);
        }
    }
    match plain {
        Err(error) if lists.is_empty() => Err(Refusal::Unrecognised(error)),
        _ => Err(search.not_found("has no records")),
    }
}

fn several_lists<'a>(source: &Source, names: impl Iterator<Item = &'a str>) -> Error {
    let names: Vec<_> = names.take(10).map(|name| printable(name, 40)).collect();
    let message =
        format!("{} has several lists of rows: `{}`", source.path.display(), names.join("`, `"));
    Error::input(message).help(format!(
        "pipe in those that you mean, as in `jq '.{}' FILE | sim ... -`",
        names.join(" + .")
    ))
}

impl Keys {
    /// Whether the file is laid out as only data frames write it.
    pub fn is_frame(&self) -> bool {
        matches!(self.shape, Shape::Frame(_))
    }

    /// A sentence that names the lists that were passed over, if any were.
    pub fn unread_note(&self) -> Option<String> {
        let names = self.other_lists.join("`, `");
        (!names.is_empty())
            .then(|| format!("Lists that hold no rows, and were not read: `{names}`."))
    }

    fn of(source: &Source, search: &Search<'_>, shape: Shape, most: usize) -> Result<Self, Error> {
        let (mut keys, mut broken) = (Self { shape, ..Self::default() }, None);
        let mut objects = Objects::open(source, keys.clone())?;
        for _ in 0..most {
            match objects.next_record() {
                Ok(Some((line, record))) => keys.add(line, &record, search),
                Ok(None) | Err(Fault::Unusable) => break,
                Err(Fault::File(error)) => return Err(error),
                // It is reported, or left out, when its turn comes as a row.
                Err(Fault::Row(error)) => _ = broken.get_or_insert(error),
            }
        }
        broken.filter(|_| keys.records == 0).map_or(Ok(keys), Err)
    }

    /// Returns the keys of each list of objects within the file's one object, by the list's path.
    fn of_lists(source: &Source, search: &Search<'_>) -> Result<IndexMap<String, Self>, Error> {
        let (mut records, mut lists) = (Records::open(source, ALL, true)?, IndexMap::new());
        // A fault is met again as the rows are read.
        while let Ok(Some((line, record))) = records.next() {
            let name = records.list_path();
            if !lists.contains_key(name) {
                if lists.len() == MOST_LISTS {
                    return Err(several_lists(source, lists.keys().map(String::as_str)));
                }
                let shape = Shape::Wrapped(name.into());
                lists.insert(name.to_owned(), Self { shape, ..Self::default() });
            }
            lists[name].add(line, &record, search);
        }
        let names: Vec<_> = lists.keys().take(10).cloned().collect();
        for (own, keys) in &mut lists {
            let others = names.iter().filter(|name| *name != own);
            keys.other_lists = others.map(|name| printable(name, 40)).collect();
        }
        Ok(lists)
    }

    fn add(&mut self, line: u64, record: &Json, search: &Search<'_>) {
        self.records += 1;
        self.first_line = if self.records == 1 { line } else { self.first_line };
        descendants(record, &mut String::new(), &mut |path, value| {
            if matches!(value, Json::Number(number) if number.contains('.')) {
                self.fraction.get_or_insert(line);
            }
            let held = self.paths.len();
            if !self.paths.contains(path)
                && (held < MOST_KEYS || held < 2 * MOST_KEYS && search.may_read(path))
            {
                self.paths.insert(path.into());
            }
        });
    }

    fn consider(&self, search: &mut Search<'_>) -> Option<Header> {
        let mut record = Record::default();
        record.fill(self.first_line, self.paths.iter().map(String::as_str));
        (self.records > 0).then(|| search.consider(&record, &Form::Json(self.clone())))?
    }
}

impl<'a> Objects<'a> {
    pub fn open(source: &'a Source, keys: Keys) -> Result<Self, Error> {
        let records = Records::open(source, ALL, matches!(keys.shape, Shape::Wrapped(_)))?;
        Ok(Self { source, records, position: 0, keys })
    }

    fn next_record(&mut self) -> Result<Option<(u64, Json)>, Fault> {
        if let Shape::Frame(rows) = &self.keys.shape {
            let row = (self.position < rows.count()).then(|| rows.get(self.position));
            self.position += 1;
            return Ok(row.map(|row| (row.line().unwrap_or(1), row)));
        }
        loop {
            let record = self.records.next()?;
            match &self.keys.shape {
                Shape::Wrapped(name) if record.is_some() && name != self.records.list_path() => {}
                _ => return Ok(record),
            }
        }
    }

    pub fn next(&mut self, record: &mut Record) -> Result<bool, Fault> {
        let Some((line, object)) = self.next_record()? else { return Ok(false) };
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
    let mut descend = |key: &str, inner: &'a Json| {
        path.extend([if length == 0 { "" } else { "." }, key]);
        if path.len() <= LONGEST_KEY {
            visit(path, inner);
            descendants(inner, path, visit);
        }
        path.truncate(length);
    };
    match value {
        Json::Object(_, members) => members.iter().for_each(|(key, inner)| descend(key, inner)),
        Json::List(items) => items
            .iter()
            .enumerate()
            .for_each(|(at, inner)| descend(itoa::Buffer::new().format(at), inner)),
        _ => {}
    }
}
