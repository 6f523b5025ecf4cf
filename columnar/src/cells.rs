//! Writes the values of an array as the text that a CSV file would have.

use std::fmt::Write;

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType, RecordBatch};
use arrow_buffer::NullBuffer;
use arrow_schema::{DataType, Fields, IntervalUnit, TimeUnit};

const DAY: i128 = 86_400_000_000_000;

type Writer = Box<dyn Fn(usize, &mut String) + Send>;

/// One column of a batch.
pub(crate) struct Cells {
    nulls: Option<NullBuffer>,
    writer: Writer,
}

/// Returns the cells of each column that has a title. Columns of one title are taken in order.
pub(crate) fn of(batch: &RecordBatch, titles: &[Option<String>]) -> Vec<Option<Cells>> {
    let mut found = Vec::new();
    flatten(batch.schema().fields(), batch.columns(), ("", None), &mut found);
    let mut take = |title: &String| {
        let (_, array, nulls) = found.remove(found.iter().position(|it| it.0 == *title)?);
        Some(Cells { nulls, writer: writer(&array) })
    };
    titles.iter().map(|title| take(title.as_ref()?)).collect()
}

impl Cells {
    #[inline]
    pub fn write(&self, row: usize, out: &mut String) {
        if self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
            (self.writer)(row, out);
        }
    }
}

fn flatten(
    fields: &Fields,
    arrays: &[ArrayRef],
    (prefix, outer): (&str, Option<&NullBuffer>),
    found: &mut Vec<(String, ArrayRef, Option<NullBuffer>)>,
) {
    for (field, array) in fields.iter().zip(arrays) {
        let title = format!("{prefix}{}", field.name());
        let nulls = NullBuffer::union(outer, array.logical_nulls().as_ref());
        match array.as_struct_opt() {
            Some(it) => flatten(it.fields(), it.columns(), (&(title + "."), nulls.as_ref()), found),
            None => found.push((title, array.clone(), nulls)),
        }
    }
}

fn writer(array: &ArrayRef) -> Writer {
    use {DataType as D, TimeUnit::*};
    match array.data_type() {
        D::Int8 => each::<Int8Type>(array, whole),
        D::Int16 => each::<Int16Type>(array, whole),
        D::Int32 => each::<Int32Type>(array, whole),
        D::Int64 => each::<Int64Type>(array, whole),
        D::UInt8 => each::<UInt8Type>(array, whole),
        D::UInt16 => each::<UInt16Type>(array, whole),
        D::UInt32 => each::<UInt32Type>(array, whole),
        D::UInt64 => each::<UInt64Type>(array, whole),
        D::Float16 => each::<Float16Type>(array, |it, out| float(it.to_f32(), out)),
        D::Float32 => each::<Float32Type>(array, float),
        D::Float64 => each::<Float64Type>(array, float),
        D::Decimal32(..) => decimal::<Decimal32Type>(array),
        D::Decimal64(..) => decimal::<Decimal64Type>(array),
        D::Decimal128(..) => decimal::<Decimal128Type>(array),
        D::Decimal256(..) => decimal::<Decimal256Type>(array),
        D::Timestamp(Second, _) => each::<TimestampSecondType>(array, whole),
        D::Timestamp(Millisecond, _) => each::<TimestampMillisecondType>(array, whole),
        D::Timestamp(Microsecond, _) => each::<TimestampMicrosecondType>(array, whole),
        D::Timestamp(Nanosecond, _) => each::<TimestampNanosecondType>(array, whole),
        D::Duration(Second) => each::<DurationSecondType>(array, whole),
        D::Duration(Millisecond) => each::<DurationMillisecondType>(array, whole),
        D::Duration(Microsecond) => each::<DurationMicrosecondType>(array, whole),
        D::Duration(Nanosecond) => each::<DurationNanosecondType>(array, whole),
        D::Interval(IntervalUnit::YearMonth) => {
            each::<IntervalYearMonthType>(array, |months, out| interval(months, 0, 0, out))
        }
        D::Interval(IntervalUnit::DayTime) => each::<IntervalDayTimeType>(array, |it, out| {
            interval(0, it.days, i64::from(it.milliseconds) * 1_000_000, out)
        }),
        D::Interval(IntervalUnit::MonthDayNano) => {
            each::<IntervalMonthDayNanoType>(array, |it, out| {
                interval(it.months, it.days, it.nanoseconds, out)
            })
        }
        D::Date32 => each::<Date32Type>(array, |days, out| date(days.into(), out)),
        D::Date64 => each::<Date64Type>(array, |it, out| date(it.div_euclid(86_400_000), out)),
        D::Time32(Second) => each::<Time32SecondType>(array, |it, out| clock(it.into(), 0, out)),
        D::Time32(_) => each::<Time32MillisecondType>(array, |it, out| clock(it.into(), 3, out)),
        D::Time64(Microsecond) => each::<Time64MicrosecondType>(array, |it, out| clock(it, 6, out)),
        D::Time64(_) => each::<Time64NanosecondType>(array, |it, out| clock(it, 9, out)),
        D::Boolean => with(array.as_boolean(), |it, row, out| {
            *out += ["false", "true"][it.value(row) as usize]
        }),
        D::Utf8 => with(array.as_string::<i32>(), |it, row, out| *out += it.value(row)),
        D::LargeUtf8 => with(array.as_string::<i64>(), |it, row, out| *out += it.value(row)),
        D::Utf8View => with(array.as_string_view(), |it, row, out| *out += it.value(row)),
        D::Binary => with(array.as_binary::<i32>(), |it, row, out| bytes(it.value(row), out)),
        D::LargeBinary => with(array.as_binary::<i64>(), |it, row, out| bytes(it.value(row), out)),
        D::BinaryView => with(array.as_binary_view(), |it, row, out| bytes(it.value(row), out)),
        D::FixedSizeBinary(_) => {
            with(array.as_fixed_size_binary(), |it, row, out| hexadecimal(it.value(row), out))
        }
        // A dictionary with no values has only nulls, which are never written.
        D::Dictionary(..) if !array.as_any_dictionary().values().is_empty() => {
            let dictionary = array.as_any_dictionary();
            let (keys, values) = (dictionary.normalized_keys(), writer(dictionary.values()));
            Box::new(move |row, out| values(keys[row], out))
        }
        // A column that is read must not take a list for a missing value.
        _ => Box::new(|_, out| out.push_str("[…]")),
    }
}

fn with<A: Clone + Send + 'static>(
    array: &A,
    write: impl Fn(&A, usize, &mut String) + Send + 'static,
) -> Writer {
    let array = array.clone();
    Box::new(move |row, out| write(&array, row, out))
}

fn each<T: ArrowPrimitiveType>(
    array: &ArrayRef,
    write: impl Fn(T::Native, &mut String) + Send + 'static,
) -> Writer {
    with(array.as_primitive::<T>().values(), move |values, row, out| write(values[row], out))
}

fn decimal<T: DecimalType>(array: &ArrayRef) -> Writer {
    with(array.as_primitive::<T>(), |it, row, out| *out += &it.value_as_string(row))
}

fn whole(value: impl itoa::Integer, out: &mut String) {
    out.push_str(itoa::Buffer::new().format(value));
}

/// Writes the fewest digits that read back as the same float, which are those that its writer meant.
/// A whole number gets no point, since pandas turns a column of ids into floats if one is missing.
fn float(value: impl zmij::Float + Into<f64> + Copy, out: &mut String) {
    match value.into() as i64 {
        number if number as f64 == value.into() && number.unsigned_abs() < 1 << 53 => {
            whole(number, out)
        }
        _ => out.push_str(zmij::Buffer::new().format(value)),
    }
}

/// Writes nanoseconds. Months have no fixed length, so they make a cell that no reader takes for one.
fn interval(months: i32, days: i32, nanoseconds: i64, out: &mut String) {
    match months {
        0 => whole(i128::from(days) * DAY + i128::from(nanoseconds), out),
        _ => _ = write!(out, "{months} months"),
    }
}

fn date(days: i64, out: &mut String) {
    let span = jiff::Span::new().try_days(days);
    let _ = match span.and_then(|span| jiff::civil::date(1970, 1, 1).checked_add(span)) {
        Ok(date) => write!(out, "{date}"),
        Err(_) => write!(out, "day {days}"),
    };
}

/// Writes a time of day that counts seconds with so many decimal `places`.
fn clock(value: i64, places: u32, out: &mut String) {
    let (seconds, fraction) = (value / 10i64.pow(places), value % 10i64.pow(places));
    let (hours, minutes, places) = (seconds / 3_600, seconds / 60 % 60, places as usize);
    let _ = write!(out, "{hours:02}:{minutes:02}:{:02}.{fraction:0places$}", seconds % 60);
}

/// Older writers store text as bytes. Other bytes, such as those of an id, are written as digits.
fn bytes(value: &[u8], out: &mut String) {
    match str::from_utf8(value) {
        Ok(text) if !text.contains('\0') => out.push_str(text),
        _ => hexadecimal(value, out),
    }
}

fn hexadecimal(value: &[u8], out: &mut String) {
    value.iter().for_each(|byte| _ = write!(out, "{byte:02x}"));
}
