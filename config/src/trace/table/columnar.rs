//! The rows of a Parquet or Arrow file, whose header is its schema.

use std::sync::Arc;

use sandtable_columnar::{Column, Container, Kind};

use super::Fault;
use super::field::Heading;
use super::header::Header;
use super::record::Record;
use super::rows::Form;
use super::search::{Refusal, Search};
use crate::error::Error;
use crate::trace::source::Source;

#[derive(Clone)]
pub(super) struct Schema {
    container: Container,
    columns: Vec<Column>,
    /// Whether each column is decoded. A log's longest columns, such as prompts, never are.
    wanted: Vec<bool>,
    /// The cells that the file's folders give all its rows, as `day=3` does. They follow the others.
    partition: Vec<String>,
}

pub(super) struct Batches<'a> {
    source: &'a Source,
    schema: Arc<Schema>,
    rows: sandtable_columnar::Rows,
    /// The number of the latest row, which stands in messages where a line's would.
    number: u64,
}

pub(super) fn header(container: Container, mut search: Search<'_>) -> Result<Header, Refusal> {
    let (mut schema, record) = Schema::of(search.source, container)?;
    let Some(mut header) = search.consider(&record, &Form::Columnar(Arc::new(schema.clone())))
    else {
        return Err(search.not_found("has no columns"));
    };
    let is_wanted = |(at, title)| {
        let heading = Heading::new(title);
        header.columns.iter().any(|it| it.index == Some(at) || heading.names(it.field).is_some())
            || search
                .options
                .conditions
                .iter()
                .any(|it| Heading::new(&it.column).key == heading.key)
            || heading.has_word("date")
            || title == "format"
    };
    schema.wanted = record.cells().enumerate().map(is_wanted).collect();
    header.form = Form::Columnar(Arc::new(schema));
    Ok(search.accept(header)?)
}

impl Schema {
    /// Returns a file's schema, and its titles.
    pub fn of(source: &Source, container: Container) -> Result<(Self, Record), Error> {
        let columns = container.columns(source.seekable()?).map_err(|it| source.unreadable(&it))?;
        let is_new = |(key, _): &&(String, _)| columns.iter().all(|column| column.title != *key);
        let (keys, partition): (Vec<_>, _) =
            source.partition.iter().filter(is_new).cloned().unzip();
        let mut record = Record::default();
        record.fill(0, columns.iter().map(|it| &it.title).chain(&keys).map(String::as_str));
        Ok((Self { container, columns, wanted: Vec::new(), partition }, record))
    }

    pub fn kind(&self, index: usize) -> Kind {
        self.columns.get(index).map_or(Kind::Plain, |column| column.kind)
    }
}

impl<'a> Batches<'a> {
    pub fn open(source: &'a Source, schema: Arc<Schema>) -> Result<Self, Error> {
        let rows = schema.container.rows(source.seekable()?, &schema.columns, &schema.wanted);
        Ok(Self {
            rows: rows.map_err(|cause| source.unreadable(&cause))?,
            source,
            schema,
            number: 0,
        })
    }

    pub fn next(&mut self, record: &mut Record) -> Result<bool, Fault> {
        self.number += 1;
        let more = record.fill_with(self.number, |text, ends| self.rows.next(text, ends));
        let more = more.map_err(|cause| Fault::File(self.source.unreadable(&cause)))?;
        if more && record.width() == 0 {
            return Err(Fault::Unusable);
        }
        self.schema.partition.iter().for_each(|cell| record.push(cell));
        Ok(more)
    }
}
