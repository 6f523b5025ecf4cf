//! The records of a JSON file: its lines, the items of its one list, or its one value.

use std::io::BufRead;

use super::Json;
use super::parser::{MOST_KEPT, Parser};
use super::scanner::Scanner;
use crate::error::Error;

use crate::trace::source::Source;
use crate::trace::table::Fault;

/// A list of records is looked for within so many objects.
const DEEPEST_WRAPPER: usize = 8;
/// A line that begins with one of these, outside any value, is a comment or a Markdown fence.
const COMMENT_MARKS: &[u8] = b"/#`";

/// How much of a record to hold. The rest is checked and dropped.
#[derive(Clone, Copy)]
pub struct Keep {
    pub member: fn(&str) -> bool,
    /// How many characters of each string are kept.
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
    /// How many values all the records so far have kept.
    pub kept: usize,
}

/// An object or a list that is being read member by member.
pub struct Opened {
    pub line: u64,
    close: u8,
    has_begun: bool,
}

impl Opened {
    pub fn is_a_list(&self) -> bool {
        self.close == b']'
    }
}

/// Whether the text opens as an object does, or a list of them. `[Title]` above a table does not.
pub fn is_json(source: &Source) -> Result<bool, Error> {
    if source.container()?.is_some() {
        return Ok(false);
    }
    let mut text = source.text()?;
    let start = text.fill_buf().map_err(|cause| source.unreadable(&cause))?;
    let lines = start.split(|byte| b"\r\n".contains(byte)).map(<[u8]>::trim_ascii);
    let lines =
        lines.filter(|line| line.first().is_some_and(|first| !COMMENT_MARKS.contains(first)));
    let mut bytes = lines.flatten().filter(|byte| !byte.is_ascii_whitespace());
    Ok(matches!(
        (bytes.next(), bytes.next()),
        (Some(b'{'), Some(b'"' | b'}')) | (Some(b'['), Some(b'{' | b'[' | b']'))
    ))
}

impl<'a> Records<'a> {
    pub fn open(source: &'a Source, keep: Keep, unwraps: bool) -> Result<Self, Error> {
        let scanner = Scanner::open(source, keep.bytes)?;
        let (depth, list_path, wrappers, kept) = Default::default();
        Ok(Self { scanner, keep, unwraps, depth, list_path, wrappers, kept })
    }

    /// Where the latest record lies in the object that wraps it, as in `data.items`.
    pub fn list_path(&self) -> &str {
        &self.list_path
    }

    /// Returns the next record and its line. After a [`Fault::Row`], reading can go on.
    pub fn next(&mut self) -> Result<Option<(u64, Json)>, Fault> {
        let read = |records: &mut Self| Ok((records.scanner.line, records.value(records.depth)?));
        self.scanner.taken = 0;
        match self.find_record().and_then(|found| found.then(|| read(self)).transpose()) {
            // In JSON Lines, the next record begins a line.
            Err(Fault::Row(error)) if self.depth == 0 && !self.unwraps => {
                while self
                    .scanner
                    .peek()?
                    .is_some_and(|next| next != b'{' || !self.scanner.is_at_line_start())
                {
                    self.scanner.skip_line()?;
                }
                Err(Fault::Row(error))
            }
            Err(Fault::Row(error)) => Err(Fault::File(error)),
            record => record,
        }
    }

    /// Moves into the object or the list that comes next, which may then be of any size.
    pub fn enter(&mut self) -> Result<Opened, Fault> {
        while self.scanner.peek()?.is_some_and(|next| COMMENT_MARKS.contains(&next)) {
            self.scanner.skip_line()?;
        }
        let line = self.scanner.line;
        for (open, close) in [(b'{', b'}'), (b'[', b']')] {
            if self.scanner.eat(open)? {
                return Ok(Opened { line, close, has_begun: false });
            }
        }
        Err(self.unexpected("`{` or `[`"))
    }

    /// Moves to the next member of what is open, and returns its key, which is empty in a list.
    pub fn next_key(&mut self, opened: &mut Opened) -> Result<Option<String>, Fault> {
        self.scanner.taken = 0;
        let more = match std::mem::replace(&mut opened.has_begun, true) {
            true => self.goes_on(opened.close)?,
            false => !self.scanner.eat(opened.close)?,
        };
        more.then(|| if opened.is_a_list() { Ok(String::new()) } else { self.key(1) }).transpose()
    }

    /// Reads the value of that member whole.
    pub fn member(&mut self) -> Result<Json, Fault> {
        self.value(1)
    }

    /// Fails unless only comments are left.
    pub fn expect_the_end(&mut self) -> Result<(), Fault> {
        if self.find_record()? { Err(self.unexpected("the end of the file")) } else { Ok(()) }
    }

    /// Reads a key and its colon, which lie within `depth` brackets.
    fn key(&mut self, depth: usize) -> Result<String, Fault> {
        let Json::Text(key) = self.value(depth)? else {
            return Err(self.unexpected("a key in quotes"));
        };
        if self.scanner.eat(b':')? { Ok(key) } else { Err(self.unexpected("`:`")) }
    }

    /// Moves to the first byte of the next record, and returns whether there is one.
    fn find_record(&mut self) -> Result<bool, Fault> {
        if self.depth > 0 && !self.goes_on(b']')? {
            self.next_wrapped_list(false)?;
        }
        while self.depth == 0 {
            match self.scanner.peek()? {
                None => return Ok(false),
                Some(next) if COMMENT_MARKS.contains(&next) => self.scanner.skip_line()?,
                Some(b'{') if self.unwraps => self.next_wrapped_list(true)?,
                Some(b'{') => break,
                _ if self.scanner.eat(b'[')? => self.depth = (!self.scanner.eat(b']')?).into(),
                _ => return Err(self.unexpected("`{`")),
            }
        }
        Ok(true)
    }

    /// Moves to the next list of objects within the outermost object, or else to that object's end.
    /// The scanner stands before an object if `opens`, and otherwise after a value.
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
            self.scanner.taken = 0;
            if !more {
                self.wrappers.pop();
                continue;
            }
            let key = self.key(depth)?;
            self.list_path.truncate(self.wrappers[depth - 1]);
            self.list_path.extend([if depth > 1 { "." } else { "" }, &key]);
            if self.scanner.peek()? == Some(b'{') && depth < DEEPEST_WRAPPER {
                opens = true;
            } else if !self.scanner.eat(b'[')? {
                self.value(depth)?;
            } else if self.scanner.peek()? == Some(b'{') {
                self.depth = depth + 1;
                break;
            } else if !self.scanner.eat(b']')? {
                while self.value(depth + 1).and_then(|_| self.goes_on(b']'))? {
                    self.scanner.taken = 0;
                }
            }
        }
        Ok(())
    }

    /// Reads the next value, which lies within `depth` brackets.
    fn value(&mut self, depth: usize) -> Result<Json, Fault> {
        self.scanner.peek()?;
        let line = self.scanner.line;
        self.scanner.take_value(depth)?;
        if self.scanner.value.is_empty() {
            return Err(self.unexpected("a value"));
        }
        let text = str::from_utf8(&self.scanner.value).expect("decoded text is cut only at ASCII");
        let mut parser = Parser { keep: self.keep, rest: text, line, kept: 0 };
        let value = parser.value(text).map_err(|error| {
            let message = error.to_string();
            let why = message.rsplit_once(" at line ").map_or(&*message, |(why, _)| why);
            let why = if error.is_eof() { "the file is cut off" } else { why };
            self.scanner.malformed(line + error.line().saturating_sub(1) as u64, why)
        })?;
        if parser.kept > MOST_KEPT {
            return Err(self
                .scanner
                .over_limit("has more than the limit of 2 million values to read"));
        }
        self.kept += parser.kept;
        Ok(value)
    }

    /// Takes what follows an item, and returns whether another comes before `close`.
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
            Ok(None) => self.scanner.malformed(self.scanner.line, "the file is cut off"),
            Ok(Some(_)) => {
                self.scanner.malformed(self.scanner.line, &format!("expected {expected}"))
            }
        }
    }
}
