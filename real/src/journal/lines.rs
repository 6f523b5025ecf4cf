//! Reads a journal's lines of JSON, and counts them for errors.

use std::io::{BufRead, Read};

use serde::de::DeserializeOwned;

use super::Fault;
use crate::protocol::printable;

pub(super) struct Lines<R> {
    journal: R,
    text: Vec<u8>,
    number: u64,
}

/// The limit on a line's length. It is high because a halt ends every sandbox on one line.
const LONGEST: u64 = 256 << 20;

impl<R: BufRead> Lines<R> {
    /// Starts reading a journal of which `taken` lines have been read already.
    pub fn new(journal: R, taken: u64) -> Self {
        Self { journal, text: Vec::new(), number: taken }
    }

    /// Reads the next line. A last line that a kill or a full disk cut off is ignored.
    pub fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>, Fault> {
        loop {
            self.text.clear();
            self.number += 1;
            if self.journal.by_ref().take(LONGEST).read_until(b'\n', &mut self.text)? as u64
                == LONGEST
            {
                return Err(self.garbled("it is over the limit of 256 MiB"));
            }
            match serde_json::from_slice(&self.text) {
                Ok(line) => return Ok(Some(line)),
                Err(_) if !self.text.ends_with(b"\n") => return Ok(None),
                Err(_) if self.text.trim_ascii().is_empty() => {}
                Err(why) => return Err(self.garbled(why)),
            }
        }
    }

    pub fn number(&self) -> u64 {
        self.number
    }

    pub fn garbled(&self, why: impl ToString) -> Fault {
        garbled(self.number, why)
    }
}

pub(super) fn garbled(line: u64, why: impl ToString) -> Fault {
    Fault::Garbled { line, why: printable(&why.to_string()) }
}
