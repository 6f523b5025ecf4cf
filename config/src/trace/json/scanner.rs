//! Finds where each JSON value of a file ends, and rewrites into standard JSON what Python and
//! people write beyond it: `NaN`, `Infinity` and trailing commas. `serde_json` checks the rest.

use std::io::BufRead;

use crate::error::Error;
use crate::trace::budget;
use crate::trace::source::{Source, Text};
use crate::trace::table::Fault;

const DEEPEST: usize = 128;

pub(super) struct Scanner<'a> {
    pub source: &'a Source,
    pub line: u64,
    /// The text that [`Self::take_value`] took, with every line end as LF.
    pub value: Vec<u8>,
    text: Text,
    /// The byte that was taken last.
    last: u8,
    /// The limit on a record's length, and how much the current record has taken.
    most_bytes: usize,
    pub taken: usize,
}

/// Why a value could not be taken to its end.
enum Stop {
    Malformed(&'static str),
    OverLimit(&'static str),
}

impl<'a> Scanner<'a> {
    pub fn open(source: &'a Source, most_bytes: usize) -> Result<Self, Error> {
        let text = source.text()?;
        Ok(Self { source, line: 1, value: Vec::new(), text, last: b'\n', most_bytes, taken: 0 })
    }

    /// Passes over blanks, and returns the next byte without taking it.
    pub fn peek(&mut self) -> Result<Option<u8>, Fault> {
        self.take_while(|byte| byte.is_ascii_whitespace())
    }

    /// Takes `byte` if it comes next.
    pub fn eat(&mut self, byte: u8) -> Result<bool, Fault> {
        let found = self.peek()? == Some(byte);
        if found {
            self.text.consume(1);
            self.last = byte;
        }
        Ok(found)
    }

    pub fn skip_line(&mut self) -> Result<(), Fault> {
        self.take_while(|byte| !is_line_end(byte)).map(drop)
    }

    pub fn is_at_line_start(&self) -> bool {
        is_line_end(self.last)
    }

    /// Moves the next value, which lies within `outer` brackets, into [`Self::value`].
    pub fn take_value(&mut self, outer: usize) -> Result<(), Fault> {
        let mut value = std::mem::take(&mut self.value);
        value.clear();
        let (mut depth, mut last, mut problem) = (outer, b' ', None);
        let (mut in_string, mut is_escaped, mut is_closed) = (false, false, false);
        // In JSON Lines, a record's first key is on its first line, and a `{` begins the next line.
        let mut is_a_line = None;
        self.take_while(|byte| {
            // The buffer is about to double, which must not exhaust the memory.
            if value.capacity() >= 1 << 20
                && value.len() == value.capacity()
                && budget::left() < 2 * value.len() as u64
            {
                problem = Some(Stop::OverLimit("does not fit in the memory that is left"));
                return false;
            }
            match byte {
                // Most of an agent's log is plain text within strings.
                b' ' | b'#'..=b'[' | b']'.. if in_string && !is_escaped => {
                    value.push(byte);
                    return true;
                }
                _ if is_closed => return false,
                b'\n' | b'\r' if in_string => {
                    problem = Some(Stop::Malformed("a string is never closed"))
                }
                _ if in_string => {
                    in_string = is_escaped || byte != b'"';
                    is_escaped = !is_escaped && byte == b'\\';
                }
                b',' | b':' | b']' | b'}' if depth == outer => return false,
                b'"' => {
                    in_string = true;
                    is_a_line.get_or_insert_with(|| outer == 0 && !value.contains(&b'\n'));
                }
                b'{' if is_a_line == Some(true) && is_line_end(last) => {
                    problem = Some(Stop::Malformed("the record above this line is cut off"));
                }
                b'{' | b'[' if depth == DEEPEST => {
                    problem = Some(Stop::OverLimit("is nested deeper than the limit of 128"))
                }
                b'{' | b'[' => depth += 1,
                b'}' | b']' => {
                    let end = value.trim_ascii_end().len() - 1;
                    value[end] = if value[end] == b',' { b' ' } else { value[end] };
                    depth -= 1;
                    is_closed = depth == outer;
                }
                _ => {}
            }
            if !(last == b'\r' && byte == b'\n') {
                value.push(if byte == b'\r' { b'\n' } else { byte });
            }
            if !in_string && matches!(byte, b'N' | b'y') {
                replace_non_finite(&mut value);
            }
            last = byte;
            problem.is_none()
        })?;
        self.value = value;
        match problem {
            None => Ok(()),
            Some(Stop::Malformed(why)) => Err(self.malformed(self.line, why)),
            Some(Stop::OverLimit(limit)) => Err(self.over_limit(limit)),
        }
    }

    pub fn malformed(&self, line: u64, why: &str) -> Fault {
        let error = Error::input(format!("this is not valid JSON: {why}"));
        Fault::Row(error.at(self.source.place(line, "")))
    }

    /// Returns the fault of a record that is too large, where `how` completes the sentence.
    pub fn over_limit(&self, how: &str) -> Fault {
        Fault::File(Error::input(format!("this record {how}")).at(self.source.place(self.line, "")))
    }

    /// Takes bytes for as long as `belongs` accepts them, and returns the first that it does not.
    fn take_while(&mut self, mut belongs: impl FnMut(u8) -> bool) -> Result<Option<u8>, Fault> {
        loop {
            let ready = self
                .text
                .fill_buf()
                .map_err(|cause| Fault::File(self.source.unreadable(&cause)))?;
            let mut length = 0;
            for &byte in ready.iter().take_while(|&&byte| belongs(byte)) {
                self.line += u64::from(byte == b'\r' || byte == b'\n' && self.last != b'\r');
                (self.last, length) = (byte, length + 1);
            }
            let next = ready.get(length).copied();
            self.text.consume(length);
            self.taken += length;
            if self.taken > self.most_bytes {
                let limit = self.most_bytes >> 20;
                return Err(self.over_limit(&format!("is longer than the limit of {limit} MiB")));
            } else if next.is_some() || length == 0 {
                return Ok(next);
            }
        }
    }
}

fn is_line_end(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

/// Turns a `NaN` at the end of `value` into `null`, and an infinity into a string.
fn replace_non_finite(value: &mut Vec<u8>) {
    for (word, standard) in
        [("NaN", "null"), ("-Infinity", "\"-Infinity\""), ("Infinity", "\"Infinity\"")]
    {
        if value.ends_with(word.as_bytes()) {
            value.splice(value.len() - word.len().., standard.bytes());
        }
    }
}
