//! The tokens of JSON, and the line that each is on.

use std::io::BufRead;

use crate::error::Error;
use crate::trace::source::{Source, Text, decode};
use crate::trace::table::Fault;

const LONGEST_WORD: usize = 1_001;

pub(super) struct Scanner<'a> {
    pub source: &'a Source,
    pub line: u64,
    /// Whether nothing of the current line has been taken.
    pub at_line_start: bool,
    text: Text,
    /// How many more bytes the current record may have, and how many it could at its start.
    room: (usize, usize),
}

impl<'a> Scanner<'a> {
    pub fn open(source: &'a Source) -> Result<Self, Error> {
        Ok(Self { source, line: 1, at_line_start: true, text: source.text()?, room: (0, 0) })
    }

    pub fn allow(&mut self, bytes: usize) {
        self.room = (bytes, bytes);
    }

    /// The next byte that is not blank, which is left in place.
    pub fn peek(&mut self) -> Result<Option<u8>, Fault> {
        loop {
            match self.ready()?.first().copied() {
                Some(b' ' | b'\t') => drop(self.run(|byte| matches!(byte, b' ' | b'\t'), None)?),
                Some(end @ (b'\n' | b'\r')) => {
                    self.take(1)?;
                    if end == b'\r' && self.ready()?.starts_with(b"\n") {
                        self.take(1)?;
                    }
                    (self.line, self.at_line_start) = (self.line + 1, true);
                }
                next => return Ok(next),
            }
        }
    }

    /// Takes `byte` if it comes next.
    pub fn eat(&mut self, byte: u8) -> Result<bool, Fault> {
        let found = self.peek()? == Some(byte);
        self.take(found.into()).map(|()| found)
    }

    pub fn skip_line(&mut self) -> Result<(), Fault> {
        self.run(|byte| !matches!(byte, b'\n' | b'\r'), None).map(drop)
    }

    /// A number, or a word such as `null`.
    pub fn word(&mut self) -> Result<String, Fault> {
        let mut word = Vec::new();
        let belongs = |byte: u8| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte);
        self.run(belongs, Some((&mut word, LONGEST_WORD)))?;
        if word.len() == LONGEST_WORD {
            return Err(self.malformed("a number has over 1,000 digits"));
        }
        Ok(decode(word))
    }

    /// The rest of a string whose quote has been taken, cut to about `most` bytes.
    pub fn string(&mut self, most: usize) -> Result<String, Fault> {
        let (mut bytes, mut units) = (Vec::new(), Vec::new());
        loop {
            let before = bytes.len();
            let plain = |byte| !matches!(byte, b'"' | b'\\' | b'\n' | b'\r');
            let next = self.run(plain, Some((&mut bytes, most)))?;
            if bytes.len() > before {
                units.clear();
            }
            match next {
                Some(b'"') => return self.take(1).map(|()| decode(bytes)),
                Some(b'\\') => self.take(1)?,
                _ => return Err(self.malformed("a string is never closed")),
            }
            let unit = self.escape()?;
            if bytes.len() >= most {
                continue;
            }
            // Half a surrogate pair is written as U+FFFD, until the other half follows.
            if (0xdc00..0xe000).contains(&unit) && !units.is_empty() {
                bytes.truncate(bytes.len() - char::REPLACEMENT_CHARACTER.len_utf8());
            } else {
                units.clear();
            }
            units.push(unit);
            bytes.extend(String::from_utf16_lossy(&units).bytes());
            if !(0xd800..0xdc00).contains(&unit) {
                units.clear();
            }
        }
    }

    pub fn malformed(&self, why: &str) -> Fault {
        Fault::Row(self.here(format!("this is not valid JSON: {why}")))
    }

    pub fn here(&self, message: String) -> Error {
        Error::input(message).at(self.source.place(self.line, ""))
    }

    /// What follows a backslash, as a unit of UTF-16.
    fn escape(&mut self) -> Result<u16, Fault> {
        let letter = self.escaped(|byte| b"\"\\/bfnrtu".iter().position(|known| *known == byte))?;
        if let Some(&byte) = b"\"\\/\x08\x0c\n\r\t".get(letter) {
            return Ok(byte.into());
        }
        (0..4).try_fold(0, |unit, _| {
            Ok(unit << 4 | self.escaped(|byte| char::from(byte).to_digit(16))? as u16)
        })
    }

    fn escaped<T>(&mut self, read: impl Fn(u8) -> Option<T>) -> Result<T, Fault> {
        match self.ready()?.first().copied().and_then(read) {
            Some(value) => self.take(1).map(|()| value),
            None => Err(self.malformed("a backslash begins no escape")),
        }
    }

    /// Takes bytes while they belong, keeps them up to a length, and gives the one that follows.
    #[inline]
    fn run(
        &mut self,
        belongs: impl Fn(u8) -> bool,
        mut kept: Option<(&mut Vec<u8>, usize)>,
    ) -> Result<Option<u8>, Fault> {
        loop {
            let ready = self.ready()?;
            let length = ready.iter().position(|&byte| !belongs(byte)).unwrap_or(ready.len());
            let next = ready.get(length).copied();
            if let Some((kept, most)) = &mut kept {
                kept.extend(&ready[..length.min(most.saturating_sub(kept.len()))]);
            }
            self.take(length)?;
            if next.is_some() || length == 0 {
                return Ok(next);
            }
        }
    }

    #[inline]
    fn ready(&mut self) -> Result<&[u8], Fault> {
        self.text.fill_buf().map_err(|cause| Fault::File(self.source.unreadable(&cause)))
    }

    #[inline]
    fn take(&mut self, length: usize) -> Result<(), Fault> {
        self.text.consume(length);
        self.at_line_start &= length == 0;
        self.room.0 = self.room.0.checked_sub(length).ok_or_else(|| {
            let limit = self.room.1 >> 20;
            Fault::File(self.here(format!("this record is longer than the limit of {limit} MiB")))
        })?;
        Ok(())
    }
}
