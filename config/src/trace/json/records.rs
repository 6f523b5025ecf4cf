//! The records of a JSON file: its lines, the items of its one list, or its one value.

use std::io::BufRead;

use super::Json;
use super::scanner::Scanner;
use crate::decimal::Decimal;
use crate::error::{Error, printable};
use crate::trace::budget::Watch;
use crate::trace::source::Source;
use crate::trace::table::Fault;

const DEEPEST: usize = 128;
/// A list of records is looked for within so many objects.
const DEEPEST_WRAPPER: usize = 8;
/// With `[0,0,0…`, a record takes many times its length in memory.
const MOST_KEPT: usize = 2_000_000;
/// Those that are dropped, such as the ids of tokens, still take time.
const MOST_VALUES: usize = 50_000_000;
/// The memory that is left is looked at after so many values have been kept.
const WATCHED: usize = 8_192;
/// A line that begins with one of these, outside any value, is a comment or a Markdown fence.
const REMARKS: &[u8] = b"/#`";

/// How much of a record to hold. The rest is checked and dropped.
#[derive(Clone, Copy)]
pub struct Keep {
    pub member: fn(&str) -> bool,
    /// Bytes of each string.
    pub text: usize,
    /// The limit on a record's length.
    pub bytes: usize,
}

pub struct Records<'a> {
    scanner: Scanner<'a>,
    keep: Keep,
    /// Whether each outermost object only wraps the records, in the lists of objects within it.
    unwraps: bool,
    /// How many brackets are open around the records: 1 in a list, and more in a wrapped one.
    depth: usize,
    /// The dotted path of the wrapped list that is being read.
    list_path: String,
    /// For each object that is open around that list, how much of the path leads to it.
    wrappers: Vec<usize>,
    /// Of the record being read: how many values it has, how many of those are held, and whether
    /// it is a line of its own.
    values: usize,
    kept: usize,
    is_a_line: bool,
    /// Whether each record is dropped before the next, and its reader counts what it holds.
    are_rows: bool,
    watch: Watch,
    /// The values that have been kept since the watch was last looked at.
    unwatched: usize,
}

/// Whether the text opens as an object does, or a list of them. `[Title]` above a table does not.
pub fn is_json(source: &Source) -> Result<bool, Error> {
    let mut text = source.text()?;
    let start = text.fill_buf().map_err(|cause| source.unreadable(&cause))?;
    let lines = start.split(|byte| b"\r\n".contains(byte)).map(<[u8]>::trim_ascii);
    let lines = lines.filter(|line| line.first().is_some_and(|first| !REMARKS.contains(first)));
    let mut bytes = lines.flatten().filter(|byte| !byte.is_ascii_whitespace());
    Ok(matches!(
        (bytes.next(), bytes.next()),
        (Some(b'{'), Some(b'"' | b'}')) | (Some(b'['), Some(b'{' | b'[' | b']'))
    ))
}

impl<'a> Records<'a> {
    pub fn open(source: &'a Source, keep: Keep, unwraps: bool) -> Result<Self, Error> {
        let scanner = Scanner::open(source)?;
        let (list_path, wrappers) = Default::default();
        Ok(Self {
            scanner,
            keep,
            unwraps,
            depth: 0,
            list_path,
            wrappers,
            values: 0,
            kept: 0,
            is_a_line: false,
            are_rows: false,
            watch: Watch::default(),
            unwatched: 0,
        })
    }

    /// The same, for the rows of a table. Only a single large record is then watched for memory.
    pub fn for_rows(self) -> Self {
        Self { are_rows: true, ..self }
    }

    /// Where the latest record lies in the object that wraps it, as in `data.items`.
    pub fn list_path(&self) -> &str {
        &self.list_path
    }

    /// The next record and its line. After a [`Fault::Row`], reading can go on.
    pub fn next(&mut self) -> Result<Option<(u64, Json)>, Fault> {
        self.scanner.allow(self.keep.bytes);
        match self.record() {
            // In JSON Lines, the next record begins a line.
            Err(Fault::Row(error)) if self.depth == 0 && !self.unwraps => {
                while self.scanner.peek()?.is_some_and(|next| !self.begins_a_line(next)) {
                    self.scanner.skip_line()?;
                }
                Err(Fault::Row(error))
            }
            Err(Fault::Row(error)) => Err(Fault::File(error)),
            record => record,
        }
    }

    fn record(&mut self) -> Result<Option<(u64, Json)>, Fault> {
        (self.values, self.kept, self.is_a_line) = (0, 0, false);
        if self.are_rows {
            (self.watch, self.unwatched) = (Watch::default(), 0);
        }
        if self.depth > 0 && !self.goes_on(b']')? {
            self.next_wrapped_list(false)?;
        }
        while self.depth == 0 {
            match self.scanner.peek()? {
                None => return Ok(None),
                Some(next) if REMARKS.contains(&next) => self.scanner.skip_line()?,
                Some(b'{') if self.unwraps => self.next_wrapped_list(true)?,
                Some(b'{') => break,
                _ if self.scanner.eat(b'[')? => self.depth = (!self.scanner.eat(b']')?).into(),
                _ => return Err(self.unexpected("`{`")),
            }
        }
        self.scanner.peek()?;
        Ok(Some((self.scanner.line, self.value(self.depth, true)?)))
    }

    fn begins_a_line(&self, next: u8) -> bool {
        next == b'{' && self.scanner.at_line_start
    }

    /// Goes on to the next list of objects within the outermost object, or else to its end. It
    /// starts where an object `opens`, or else after a value.
    fn next_wrapped_list(&mut self, mut opens: bool) -> Result<(), Fault> {
        self.depth = 0;
        while opens || !self.wrappers.is_empty() {
            let more = if std::mem::take(&mut opens) {
                self.wrappers.push(if self.wrappers.is_empty() { 0 } else { self.list_path.len() });
                self.scanner.eat(b'{')? && !self.scanner.eat(b'}')?
            } else {
                self.goes_on(b'}')?
            };
            let depth = self.wrappers.len();
            if !more {
                self.wrappers.pop();
                continue;
            }
            let key = self.key()?;
            self.list_path.truncate(self.wrappers[depth - 1]);
            self.list_path.extend([if depth > 1 { "." } else { "" }, &key]);
            if self.scanner.peek()? == Some(b'{') && depth < DEEPEST_WRAPPER {
                opens = true;
            } else if !self.scanner.eat(b'[')? {
                self.value(depth, false)?;
            } else if self.scanner.peek()? == Some(b'{') {
                self.depth = depth + 1;
                break;
            } else {
                self.list(depth + 1, false)?;
            }
        }
        Ok(())
    }

    /// A value within `depth` brackets. Unless it is `kept`, what comes back is of no use.
    fn value(&mut self, depth: usize, kept: bool) -> Result<Json, Fault> {
        let next = self.scanner.peek()?;
        (self.values, self.kept) = (self.values + 1, self.kept + usize::from(kept));
        let limit = match next {
            Some(b'{' | b'[') if depth == DEEPEST => "is nested deeper than the limit of 128",
            _ if self.values > MOST_VALUES => "has more than the limit of 50 million values",
            _ if self.kept > MOST_KEPT => "has more than the limit of 2 million values to read",
            _ => "",
        };
        if !limit.is_empty() {
            return Err(Fault::File(self.scanner.here(format!("this record {limit}"))));
        }
        self.unwatched += usize::from(kept);
        if self.unwatched == WATCHED {
            self.unwatched = 0;
            let place = || self.scanner.source.place(self.scanner.line, "");
            self.watch.check().map_err(|error| Fault::File(error.at(place())))?;
        }
        match next {
            Some(next) if self.is_a_line && self.begins_a_line(next) => Err(self.unexpected("")),
            Some(b'{') => self.object(depth + 1, kept),
            _ if self.scanner.eat(b'[')? => self.list(depth + 1, kept),
            _ if self.scanner.eat(b'"')? => {
                self.scanner.string(if kept { self.keep.text } else { 0 }).map(Json::Text)
            }
            _ => match self.scanner.word()? {
                word if Decimal::parse(&word).is_some() => Ok(Json::Number(word)),
                word => match word.as_str() {
                    "null" | "NaN" => Ok(Json::Null),
                    "true" | "false" => Ok(Json::Flag(word == "true")),
                    "Infinity" | "-Infinity" => Ok(Json::Number(word)),
                    "" => Err(self.unexpected("a value")),
                    _ => Err(self
                        .scanner
                        .malformed(&format!("`{}` is no value", printable(&word, 40)))),
                },
            },
        }
    }

    fn object(&mut self, depth: usize, kept: bool) -> Result<Json, Fault> {
        let (line, mut members) = (self.scanner.line, Vec::new());
        let mut more = self.scanner.eat(b'{')? && !self.scanner.eat(b'}')?;
        self.is_a_line |= depth == 1 && self.scanner.line == line;
        while more {
            let key = self.key()?;
            let kept = kept && (self.keep.member)(&key);
            let value = self.value(depth, kept)?;
            members.extend(kept.then_some((key, value)));
            more = self.goes_on(b'}')?;
        }
        Ok(Json::Object(line, members))
    }

    /// The rest of a list whose bracket has been taken.
    fn list(&mut self, depth: usize, kept: bool) -> Result<Json, Fault> {
        let (mut items, mut more) = (Vec::new(), !self.scanner.eat(b']')?);
        while more {
            let item = self.value(depth, kept)?;
            items.extend(kept.then_some(item));
            more = self.goes_on(b']')?;
        }
        Ok(Json::List(items))
    }

    fn key(&mut self) -> Result<String, Fault> {
        if !self.scanner.eat(b'"')? {
            return Err(self.unexpected("a key in quotes"));
        }
        let key = self.scanner.string(self.keep.text)?;
        if self.scanner.eat(b':')? { Ok(key) } else { Err(self.unexpected("`:`")) }
    }

    /// Whether another item follows, or else `close`. A comma may come before either.
    fn goes_on(&mut self, close: u8) -> Result<bool, Fault> {
        let has_comma = self.scanner.eat(b',')?;
        match self.scanner.eat(close)? {
            false if !has_comma => Err(self.unexpected(&format!("`,` or `{}`", char::from(close)))),
            closed => Ok(!closed),
        }
    }

    fn unexpected(&mut self, expected: &str) -> Fault {
        match self.scanner.peek() {
            Err(fault) => fault,
            Ok(None) => self.scanner.malformed("the file is cut off"),
            Ok(Some(next)) if self.is_a_line && self.begins_a_line(next) => {
                self.scanner.malformed("the record above this line is cut off")
            }
            Ok(Some(_)) => self.scanner.malformed(&format!("expected {expected}")),
        }
    }
}
