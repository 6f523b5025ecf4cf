//! The rows of a table, from lines of text, from JSON objects or from batches of columns.

use std::sync::Arc;

use super::Fault;
use super::columnar::{Batches, Schema};
use super::lines::Lines;
use super::objects::{Keys, Objects};
use super::record::{Record, Separator, Splitter};
use crate::error::Error;
use crate::trace::source::Source;

/// How a table's rows are written.
#[derive(Clone)]
pub(super) enum Form {
    /// The rows are lines of text, which begin below line number `below`.
    Text {
        separator: Separator,
        below: u64,
    },
    Json(Keys),
    Columnar(Arc<Schema>),
}

pub(super) enum Rows<'a> {
    Text(Lines<'a>, Splitter),
    Json(Box<Objects<'a>>),
    Columnar(Box<Batches<'a>>),
}

impl Form {
    /// What a message shows of a row. Only a line of text looks as it does in the file.
    pub fn quoted<'r>(&self, record: &'r Record) -> &'r str {
        if matches!(self, Self::Text { .. }) { record.source() } else { "" }
    }

    pub fn separator(&self) -> u8 {
        match self {
            Self::Text { separator, .. } => separator.mark,
            Self::Json(_) | Self::Columnar(_) => b',',
        }
    }
}

impl<'a> Rows<'a> {
    pub fn open(source: &'a Source, form: &Form) -> Result<Self, Error> {
        match form {
            Form::Text { separator, below } => {
                let mut lines = Lines::open(source)?;
                while lines.number < *below && lines.advance()? {}
                Ok(Self::Text(lines, Splitter::new(separator.mark, separator.quotes)))
            }
            Form::Json(keys) => Objects::open(source, keys.clone()).map(Box::new).map(Self::Json),
            Form::Columnar(it) => {
                Batches::open(source, it.clone()).map(Box::new).map(Self::Columnar)
            }
        }
    }

    /// Shows `visit` each sound row for as long as it returns true.
    pub fn visit(mut self, mut visit: impl FnMut(&Record) -> bool) -> Result<(), Error> {
        let mut record = Record::default();
        loop {
            match self.next(&mut record) {
                Ok(true) if visit(&record) => {}
                Ok(_) => return Ok(()),
                Err(Fault::File(error)) => return Err(error),
                Err(_) => {}
            }
        }
    }

    /// Reads the next row that is not blank or a comment, if there is one.
    pub fn next(&mut self, record: &mut Record) -> Result<bool, Fault> {
        match self {
            Self::Json(objects) => objects.next(record),
            Self::Columnar(batches) => batches.next(record),
            Self::Text(lines, splitter) => {
                while lines.advance().map_err(Fault::File)? {
                    splitter.start(lines, record);
                    splitter.complete(lines, record).map_err(Fault::File)?;
                    if !record.is_blank_or_comment() {
                        return Ok(true);
                    }
                }
                Ok(false)
            }
        }
    }
}
