//! Decodes a file one batch of rows at a time.

use std::io::{self, BufReader};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::IntervalYearMonthType;
use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_schema::{DataType, FieldRef, IntervalUnit, Schema, SchemaRef};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderOptions, ParquetRecordBatchReaderBuilder as Builder,
};

use crate::{Container, SharedFile};

const BATCH_ROWS: usize = 2_048;

pub(crate) struct Batches {
    batches: Box<dyn RecordBatchReader + Send>,
    /// The months of the same rows' intervals, which the decoder would drop without a word.
    months: Option<Box<dyn RecordBatchReader + Send>>,
}

pub(crate) fn schema(container: Container, file: SharedFile) -> io::Result<SchemaRef> {
    match container {
        Container::Parquet => Ok(Builder::try_new(file)?.schema().clone()),
        _ => Ok(Batches::open(container, file, |_| false)?.batches.schema()),
    }
}

impl Batches {
    pub fn open(
        container: Container,
        file: SharedFile,
        is_wanted: impl Fn(&str) -> bool,
    ) -> io::Result<Self> {
        let batches: Box<dyn RecordBatchReader + Send> = match container {
            Container::Parquet => return Self::of_parquet(file, is_wanted),
            Container::ArrowFile => {
                Box::new(FileReader::try_new(file, None).map_err(io::Error::other)?)
            }
            Container::ArrowStream => {
                let bytes = BufReader::new(file);
                Box::new(StreamReader::try_new(bytes, None).map_err(io::Error::other)?)
            }
        };
        Ok(Self { batches, months: None })
    }

    pub fn next(&mut self) -> io::Result<Option<RecordBatch>> {
        let months = self.months.as_mut().and_then(Iterator::next);
        if let Some(batch) = months.transpose().map_err(io::Error::other)? {
            for (field, column) in batch.schema().fields().iter().zip(batch.columns()) {
                if column.as_primitive::<IntervalYearMonthType>().iter().flatten().any(|it| it != 0)
                {
                    let name = field.name();
                    let problem = format!("`{name}` counts months, which have no fixed length");
                    return Err(io::Error::other(problem));
                }
            }
        }
        self.batches.next().transpose().map_err(io::Error::other)
    }

    fn of_parquet(file: SharedFile, is_wanted: impl Fn(&str) -> bool) -> io::Result<Self> {
        let whole = Builder::try_new(file.clone())?;
        let (stored, fields) = (whole.parquet_schema(), whole.schema().fields());
        // The leaves of a list have longer paths than the list's own title.
        let is_read = |leaf: &usize| {
            let column = stored.column(*leaf);
            let parts = column.path().parts();
            (1..=parts.len()).any(|length| is_wanted(&parts[..length].join(".")))
        };
        let leaves = ProjectionMask::leaves(stored, (0..stored.num_columns()).filter(is_read));
        let has_months = |field: &FieldRef| {
            *field.data_type() == DataType::Interval(IntervalUnit::DayTime)
                && is_wanted(field.name())
        };
        let mut months = None::<Box<dyn RecordBatchReader + Send>>;
        if fields.iter().any(has_months) {
            let in_months = fields.iter().map(|field| match has_months(field) {
                true => {
                    (**field).clone().with_data_type(DataType::Interval(IntervalUnit::YearMonth))
                }
                false => (**field).clone(),
            });
            let schema = Arc::new(Schema::new(in_months.collect::<Vec<_>>()));
            let roots = (0..fields.len()).filter(|&at| has_months(&fields[at]));
            let reader =
                Builder::try_new_with_options(file, ArrowReaderOptions::new().with_schema(schema))?
                    .with_projection(ProjectionMask::roots(stored, roots));
            months = Some(Box::new(reader.with_batch_size(BATCH_ROWS).build()?));
        }
        let batches = whole.with_projection(leaves).with_batch_size(BATCH_ROWS).build()?;
        Ok(Self { batches: Box::new(batches), months })
    }
}
