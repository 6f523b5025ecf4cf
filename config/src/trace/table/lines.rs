//! A file as lines of text, whatever its line ends, in bounded memory.

use std::io::{self, BufRead};

use crate::error::Error;
use crate::trace::source::{Source, Text};

/// The limit on one line, and on one row whose quoted cells span lines.
pub(super) const MOST_BYTES: usize = 16 << 20;

pub(super) struct Lines<'a> {
    pub source: &'a Source,
    /// The current line. It has a line end, even where the file ends without one.
    pub text: String,
    /// Whether the file has the current line's end.
    pub is_terminated: bool,
    /// The current line's number, counted from 1.
    pub number: u64,
    input: Text,
}

impl<'a> Lines<'a> {
    pub fn open(source: &'a Source) -> Result<Self, Error> {
        Ok(Self {
            source,
            text: String::new(),
            is_terminated: true,
            number: 0,
            input: source.text()?,
        })
    }

    /// Moves to the next line, if there is one.
    pub fn advance(&mut self) -> Result<bool, Error> {
        let mut bytes = std::mem::take(&mut self.text).into_bytes();
        bytes.clear();
        self.number += 1;
        let within_limit = read_line(&mut self.input, &mut bytes)
            .map_err(|cause| self.source.unreadable(&cause))?;
        if !within_limit {
            let error = Error::input("this line is longer than the limit of 16 MiB");
            return Err(error.at(self.source.place(self.number, "")));
        }
        self.is_terminated = matches!(bytes.last(), None | Some(b'\n' | b'\r'));
        bytes.extend((!self.is_terminated).then_some(b'\n'));
        self.text = String::from_utf8(bytes).expect("decoded text is split only at line ends");
        Ok(!self.text.is_empty())
    }
}

/// Reads through the next LF, CRLF or lone CR. False if the line passes the limit first.
fn read_line(input: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<bool> {
    loop {
        let ready = input.fill_buf()?;
        let end = memchr::memchr2(b'\n', b'\r', ready);
        if line.len() + end.unwrap_or(ready.len()) > MOST_BYTES {
            return Ok(false);
        }
        let taken = end.map_or(ready.len(), |end| end + 1);
        line.extend_from_slice(&ready[..taken]);
        input.consume(taken);
        if end.is_some() || taken == 0 {
            break;
        }
    }
    if line.ends_with(b"\r") && input.fill_buf()?.starts_with(b"\n") {
        line.push(b'\n');
        input.consume(1);
    }
    Ok(true)
}
