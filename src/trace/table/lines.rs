//! A file as lines of text, whatever its encoding and line ends, in bounded memory.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE, WINDOWS_1252};
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::error::{Error, Place};

/// The limit on one line, and on one row whose quoted cells span lines.
pub(super) const MOST_BYTES: usize = 16 << 20;

pub(super) struct Lines<'a> {
    pub path: &'a Path,
    /// The current line, with its line end.
    pub text: String,
    /// The current line's number, counted from 1.
    pub number: u64,
    input: BufReader<Box<dyn Read>>,
}

impl<'a> Lines<'a> {
    pub fn open(path: &'a Path) -> Result<Self, Error> {
        let input = decoded(path).map_err(|cause| Error::unreadable(path, &cause))?;
        Ok(Self {
            path,
            text: String::new(),
            number: 0,
            input: BufReader::with_capacity(1 << 16, input),
        })
    }

    /// Moves to the next line, if there is one.
    pub fn advance(&mut self) -> Result<bool, Error> {
        let mut bytes = std::mem::take(&mut self.text).into_bytes();
        bytes.clear();
        self.number += 1;
        let within_limit = read_line(&mut self.input, &mut bytes)
            .map_err(|cause| Error::unreadable(self.path, &cause))?;
        if !within_limit {
            let error = Error::input("this line is longer than the limit of 16 MiB");
            return Err(error.at(place(self.path, self.number, "")));
        }
        // What is not UTF-8 most likely came from a spreadsheet, and every byte is valid there.
        self.text = String::from_utf8(bytes).unwrap_or_else(|not_utf8| {
            WINDOWS_1252.decode_without_bom_handling(not_utf8.as_bytes()).0.into_owned()
        });
        Ok(!self.text.is_empty())
    }
}

pub(super) fn place(path: &Path, line: u64, text: &str) -> Place {
    let text = text.chars().take_while(|c| !matches!(c, '\r' | '\n')).take(200).collect();
    Place { source: path.display().to_string(), line: Some(line), column: None, text }
}

/// The file without its byte-order mark, and as UTF-8 if it was UTF-16.
fn decoded(path: &Path) -> io::Result<Box<dyn Read>> {
    // Settling what `1,234` means takes a second reading, which a pipe would not survive.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("a trace must be a regular file"));
    }
    let mut file = BufReader::new(File::open(path)?);
    let start = file.fill_buf()?;
    let (encoding, mark) = Encoding::for_bom(start).unzip();
    let utf16 =
        encoding.or_else(|| unmarked_utf16(start)).filter(|&e| e == UTF_16LE || e == UTF_16BE);
    file.consume(mark.unwrap_or(0));
    Ok(match utf16 {
        Some(_) => Box::new(DecodeReaderBytesBuilder::new().encoding(utf16).build(file)),
        None => Box::new(file),
    })
}

/// A table is mostly ASCII, of which UTF-16 makes every other byte zero.
fn unmarked_utf16(start: &[u8]) -> Option<&'static Encoding> {
    let mostly_zero = |offset| {
        start.iter().skip(offset).step_by(2).filter(|&&byte| byte == 0).count() > start.len() / 4
    };
    match (mostly_zero(0), mostly_zero(1)) {
        (true, false) => Some(UTF_16BE),
        (false, true) => Some(UTF_16LE),
        _ => None,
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
