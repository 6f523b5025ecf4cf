//! The columns of a schema, and what their types say about their numbers.

use arrow_schema::{DataType, Fields, Schema, TimeUnit};

/// Spark keeps its own types under this key, since Parquet has none for its intervals.
const SPARK_SCHEMA: &str = "org.apache.spark.sql.parquet.row.metadata";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    pub title: String,
    pub kind: Kind,
}

/// What a column's cells hold. A `unit` is in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The cells say all that there is to know.
    Plain,
    /// Each cell counts units since 1970: in UTC if it `is_zoned`, and otherwise on a local clock.
    Instant {
        unit: u64,
        is_zoned: bool,
    },
    Length {
        unit: u64,
    },
}

pub(crate) fn of(schema: &Schema) -> Vec<Column> {
    let mut columns = Vec::new();
    add(schema.fields(), "", &mut columns);
    let spark = schema.metadata().get(SPARK_SCHEMA);
    let spark = spark.and_then(|text| serde_json::from_str::<serde_json::Value>(text).ok());
    for field in spark.iter().filter_map(|it| it["fields"].as_array()).flatten() {
        let interval = field["type"].as_str().and_then(|it| it.strip_prefix("interval "));
        let counts_time = interval.is_some_and(|it| !it.contains("year") && !it.contains("month"));
        for column in columns.iter_mut().filter(|it| counts_time && field["name"] == *it.title) {
            column.kind = Kind::Length { unit: 1_000 };
        }
    }
    columns
}

fn add(fields: &Fields, prefix: &str, columns: &mut Vec<Column>) {
    for field in fields {
        let title = format!("{prefix}{}", field.name());
        match field.data_type() {
            DataType::Struct(fields) => add(fields, &format!("{title}."), columns),
            other => columns.push(Column { title, kind: kind(other) }),
        }
    }
}

fn kind(data_type: &DataType) -> Kind {
    let nanoseconds = |unit: &TimeUnit| match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    };
    match data_type {
        DataType::Timestamp(unit, zone) => {
            Kind::Instant { unit: nanoseconds(unit), is_zoned: zone.is_some() }
        }
        DataType::Duration(unit) => Kind::Length { unit: nanoseconds(unit) },
        DataType::Interval(_) => Kind::Length { unit: 1 },
        DataType::Dictionary(_, values) => kind(values),
        _ => Kind::Plain,
    }
}
