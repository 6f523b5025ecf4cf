//! Writes a CSV table again as Parquet.

use std::io::{self, Read, Write};
use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch, StringArray};
use arrow_schema::{DataType, Field, Schema};
use csv::StringRecord;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

const BATCH_ROWS: usize = 8_192;
/// A row group is held in memory until it has this size.
const GROUP_BYTES: usize = 32 << 20;

/// The type of a column to write. An empty cell is null in each.
#[derive(Clone, Copy)]
pub enum Type {
    /// The function gives the text that a cell stands for.
    Text(fn(&str) -> &str),
    Whole,
    Float,
    Flag,
}

pub fn write_parquet(
    csv: &mut dyn Read,
    type_of: fn(&str) -> Type,
    out: &mut (dyn Write + Send),
) -> io::Result<()> {
    let mut csv = csv::Reader::from_reader(csv);
    let titles = csv.headers()?.clone();
    let fields = titles.iter().map(|title| Field::new(title, type_of(title).data_type(), true));
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut writer = ArrowWriter::try_new(out, schema.clone(), Some(properties))?;
    let mut records = csv.into_records();
    loop {
        let rows: Vec<_> = records.by_ref().take(BATCH_ROWS).collect::<Result<_, _>>()?;
        if rows.is_empty() {
            return Ok(writer.close().map(drop)?);
        }
        let columns = titles.iter().enumerate().map(|(at, title)| type_of(title).array(&rows, at));
        let batch = RecordBatch::try_new(schema.clone(), columns.collect::<io::Result<_>>()?);
        writer.write(&batch.map_err(io::Error::other)?)?;
        if writer.memory_size() > GROUP_BYTES {
            writer.flush()?;
        }
    }
}

impl Type {
    fn data_type(self) -> DataType {
        match self {
            Self::Text(_) => DataType::Utf8,
            Self::Whole => DataType::Int64,
            Self::Float => DataType::Float64,
            Self::Flag => DataType::Boolean,
        }
    }

    fn array(self, rows: &[StringRecord], at: usize) -> io::Result<ArrayRef> {
        fn parsed<'a, T, A>(cells: impl Iterator<Item = Option<&'a str>>) -> io::Result<ArrayRef>
        where
            T: std::str::FromStr<Err: std::error::Error + Send + Sync + 'static>,
            A: FromIterator<Option<T>> + arrow_array::Array + 'static,
        {
            let array: Result<A, _> = cells.map(|cell| cell.map(str::parse).transpose()).collect();
            Ok(Arc::new(array.map_err(io::Error::other)?))
        }
        let cells = rows.iter().map(|row| Some(&row[at]).filter(|cell| !cell.is_empty()));
        match self {
            Self::Text(text) => Ok(Arc::new(StringArray::from_iter(cells.map(|it| it.map(text))))),
            Self::Whole => parsed::<i64, Int64Array>(cells),
            Self::Float => parsed::<f64, Float64Array>(cells),
            Self::Flag => parsed::<bool, BooleanArray>(cells),
        }
    }
}
