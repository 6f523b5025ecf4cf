//! The rows of a table, from lines of text or from JSON objects.

use super::Fault;
use super::lines::Lines;
use super::objects::{Keys, Objects};
use super::record::{Record, Separator};
use crate::error::Error;
use crate::trace::source::Source;

/// How a table's rows are written.
#[derive(Clone)]
pub(super) enum Form {
    /// They lie below so many lines.
    Text {
        separator: Separator,
        below: u64,
    },
    Json(Keys),
}

pub(super) enum Rows<'a> {
    Text(Lines<'a>, Separator),
    Json(Box<Objects<'a>>),
}

impl Form {
    pub fn separator(&self) -> char {
        match self {
            Self::Text { separator, .. } => separator.mark,
            Self::Json(_) => ',',
        }
    }
}

impl<'a> Rows<'a> {
    pub fn open(source: &'a Source, form: &Form) -> Result<Self, Error> {
        match form {
            Form::Text { separator, below } => {
                let mut lines = Lines::open(source)?;
                while lines.number < *below && lines.advance()? {}
                Ok(Self::Text(lines, *separator))
            }
            Form::Json(keys) => Objects::open(source, keys.clone()).map(Box::new).map(Self::Json),
        }
    }

    /// Reads the next row that is not blank or a comment, if there is one.
    pub fn next(&mut self, record: &mut Record) -> Result<bool, Fault> {
        match self {
            Self::Json(objects) => objects.next(record),
            Self::Text(lines, separator) => {
                while record.read(lines, *separator).map_err(Fault::File)? {
                    if !record.is_remark() {
                        return Ok(true);
                    }
                }
                Ok(false)
            }
        }
    }
}
