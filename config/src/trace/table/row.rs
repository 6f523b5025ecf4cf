//! One row's cells as exact values, or as errors that name the column and quote the cell.

use sandtable_model::units::{Bytes, Cores, Span};

use super::Fault;
use super::date::{self, Stamp};
use super::field::Measure;
use super::header::Column;
use super::midnight::DAY;
use super::notation::{self, Finding, Notation, Problem, TWO_CLOCKS, unix_fraction};
use super::record::{Record, trim};
use super::rows::Form;
use crate::decimal::Decimal;
use crate::error::{Error, printable};

/// What databases and data frames print for a value that is not there.
const NULLS: [&str; 8] = ["", "-", "na", "n/a", "nan", "null", "none", "\\n"];
/// The year 10000. Nothing later is a time, and nothing up to it can overflow.
pub const LATEST: i128 = 253_402_300_800 * Span::SECOND.0 as i128;

pub struct Row<'a> {
    pub(super) record: &'a Record,
    pub(super) notation: &'a Notation<'a>,
    /// Whether blanks around a name are part of it, as in a file that Sandtable wrote.
    pub(super) verbatim: bool,
}

impl<'a> Row<'a> {
    pub fn line(&self) -> u64 {
        self.record.line
    }

    /// Returns the trimmed cell, which is empty if there is no such column.
    #[inline(always)]
    pub fn text(&self, column: Column) -> &'a str {
        trim(self.untrimmed(column))
    }

    /// A name, without the `'` that keeps a spreadsheet from running it as a formula.
    pub fn name(&self, column: Column) -> &'a str {
        let name = if self.verbatim { self.untrimmed(column) } else { self.text(column) };
        match self.notation.header.form {
            Form::Columnar(_) => name,
            _ => crate::trace::writing::unguarded(name),
        }
    }

    #[inline(always)]
    pub fn is_missing(&self, column: Column) -> bool {
        self.present(column).is_none()
    }

    /// Returns the cell's instant in nanoseconds on the file's clock.
    pub fn instant(&self, column: Column) -> Result<i128, Fault> {
        let text = self.present(column).ok_or_else(|| self.empty(column))?;
        match self.notation.instant(text, column) {
            Ok(instant) if instant.abs() <= LATEST => Ok(instant),
            Ok(_) => Err(self.wrong(column, "is far past the limit of 100 years")),
            Err(problem) => Err(self.fault(column, problem, "a time")),
        }
    }

    pub fn interval(&self, start: Column, end: Column) -> Result<(i128, i128), Fault> {
        let times = (self.instant(start)?, self.instant(end)?);
        self.length(start, end, times).map(|_| times)
    }

    /// Returns the start of a row that had not ended, and records that the trace has such a row.
    pub fn open_since(&self, start: Column) -> Result<i128, Fault> {
        self.notation.saw(Finding::Open);
        self.instant(start)
    }

    /// The time between the instants of two columns.
    pub(super) fn length(
        &self,
        start: Column,
        end: Column,
        (from, to): (i128, i128),
    ) -> Result<i128, Fault> {
        if to < from {
            Err(self.wrong(end, &format!("is before {}", self.quote(start))))
        } else if to - from > Span::LIMIT.0.into() {
            Err(self.wrong(end, "is later than the start by more than the limit of 100 years"))
        } else if to - from > 10i128.pow(17)
            && self.notation.has(Finding::NearZero)
            && self.notation.has(Finding::Present)
        {
            let how =
                format!("and {} are on two clocks: the row mixes {TWO_CLOCKS}", self.quote(end));
            Err(self.wrong(start, &how))
        } else {
            Ok(to - from)
        }
    }

    /// Nanoseconds since midnight, if the cell is such as `23:59:50` or `11:59 PM` and its column
    /// has no unit.
    pub(super) fn time_of_day(&self, column: Column) -> Option<i128> {
        let text = column.unit.is_none().then(|| self.text(column))?;
        let clock = || (text.matches(':').count() == 2).then(|| notation::clock(text).ok())?;
        date::twelve_hour(text).or_else(clock).filter(|&time| time < DAY)
    }

    /// The midnight at which the date in this cell begins.
    pub(super) fn day(&self, column: Column) -> Result<i128, Fault> {
        let text = self.present(column).ok_or_else(|| self.empty(column))?;
        if column.is_typed() {
            return self.instant(column).map(|it| it - it.rem_euclid(DAY));
        }
        let stamp = Stamp::compact(text).or_else(|| Stamp::parse(text)).ok_or(Problem::Malformed);
        let instant = stamp.and_then(|stamp| self.notation.date(stamp));
        instant.map(|it| it - it.rem_euclid(DAY)).map_err(|it| self.fault(column, it, "a date"))
    }

    /// The coarsest step to which the cell, whose time is `value`, could have been rounded.
    pub(super) fn precision(&self, column: Column, value: i128) -> i128 {
        let (text, second) = (self.text(column), i128::from(Span::SECOND.0));
        let has_only_minutes = text.matches(':').count() == 1 && value % (60 * second) == 0;
        let coarsest = match column.unit.map_or(second, i128::from) {
            _ if has_only_minutes => 60 * second,
            unit => unit.max(second),
        };
        let steps = std::iter::successors(Some(coarsest), |step| Some(step / 10));
        steps.take_while(|&step| step > 0).find(|step| value % step == 0).unwrap_or(1)
    }

    /// Whether the header or the cell says what the cell's number counts.
    pub fn has_unit(&self, column: Column) -> bool {
        column.unit.is_some() || !super::number::split(self.text(column)).1.is_empty()
    }

    /// The cell's value, if it is a whole number with no unit.
    pub(super) fn whole(&self, column: Column) -> Option<i128> {
        let thousandths = Decimal::parse(self.text(column))?.times(1_000)?;
        (thousandths % 1_000 == 0).then_some(thousandths / 1_000)
    }

    /// Whether the cell is a whole number with no unit, too small to be a Unix time.
    pub(super) fn is_bare_whole(&self, column: Column) -> bool {
        self.whole(column).is_some_and(|it| it < 10i128.pow(9))
    }

    /// The unit of an instant that is a number, by its header or its size.
    pub(super) fn unit_of(&self, column: Column) -> Option<u64> {
        let number = Decimal::parse(self.text(column)).filter(|_| !column.is_typed())?;
        let is_a_date = Stamp::compact(self.text(column)).is_some();
        column.unit.or_else(|| unix_fraction(number).filter(|_| !is_a_date))
    }

    /// Refuses two columns for one field that hold different values.
    pub(super) fn check_duplicates(&self, pair: [Column; 2]) -> Result<(), Fault> {
        let value = |column: Column| match column.field.measure {
            Measure::Time => self.instant(column).ok(),
            Measure::Work => Some(self.span(column).ok()??.0.into()),
            _ => Some(self.cores(column).ok()??.0.into()),
        };
        let [Some(a), Some(b)] = self.notation.without_findings(|| pair.map(value)) else {
            return Ok(());
        };
        let rounding = match pair[0].field.measure {
            Measure::Cpu => 1,
            _ => self.precision(pair[0], a).max(self.precision(pair[1], b)),
        };
        if (a - b).abs() < rounding {
            return Ok(());
        }
        let ([a, b], name) = (pair.map(|column| self.quote(column)), pair[0].field.name);
        let error =
            Error::input(format!("two columns could be `{name}`, and they differ: {a} and {b}"));
        Err(Fault::File(error.help(format!("rename one, or choose with --columns {name}=HEADER"))))
    }

    pub fn span(&self, column: Column) -> Result<Option<Span>, Fault> {
        let length = self.value(column, "a length of time", |text| {
            Ok(self.notation.length(text, column)?.min(i128::from(Span::LIMIT.0) + 1))
        })?;
        match length.map(Span) {
            Some(span) if span > Span::LIMIT && !self.has_unit(column) => {
                let (cell, title) = (self.quote(column), self.title(column));
                let message =
                    format!("{cell} has no unit, and as seconds it is over the limit of 100 years");
                let help = format!("give its unit in the header, as in `{title}_ns`");
                Err(Fault::Row(Error::input(message).help(help)))
            }
            Some(span) if span > Span::LIMIT => {
                Err(self.wrong(column, "is over the limit of 100 years"))
            }
            span => Ok(span),
        }
    }

    /// Whether the cell holds `number`, in any spelling.
    pub fn equals(&self, column: Column, number: i128) -> bool {
        Decimal::parse(self.text(column)).and_then(|it| it.times(1_000)) == Some(number * 1_000)
    }

    pub fn required_span(&self, column: Column) -> Result<Span, Fault> {
        self.span(column)?.ok_or_else(|| self.empty(column))
    }

    pub fn cores(&self, column: Column) -> Result<Option<Cores>, Fault> {
        let read = |text| self.notation.amount(text, column, Some(Cores::ONE.0));
        Ok(self.value(column, "a number of cores", read)?.map(Cores))
    }

    pub fn bytes(&self, column: Column) -> Result<Option<Bytes>, Fault> {
        Ok(self
            .value(column, "a size", |text| self.notation.amount(text, column, None))?
            .map(Bytes))
    }

    pub fn count(&self, column: Column) -> Result<Option<u64>, Fault> {
        const FINE: u64 = 1_000_000_000;
        self.value(column, "a whole number", |text| {
            let (parts, one) = (self.notation.amount(text, column, Some(FINE))?, i128::from(FINE));
            if parts % one == 0 { Ok(parts / one) } else { Err(Problem::Malformed) }
        })
    }

    /// Reads a true or false value. A missing one is false.
    pub fn flag(&self, column: Column) -> Result<bool, Fault> {
        match self.present(column).map(str::to_ascii_lowercase).as_deref() {
            Some("true" | "yes" | "1" | "1.0") => Ok(true),
            Some("false" | "no" | "0" | "0.0") | None => Ok(false),
            Some(_) => Err(self.wrong(column, "is not `true` or `false`")),
        }
    }

    /// The fault of a cell that is required and missing.
    pub fn empty(&self, column: Column) -> Fault {
        Fault::Row(Error::input(format!("`{}` has no value", self.notation.header.title(column))))
    }

    /// The fault of a row that lacks a time, perhaps because it began or ended outside the trace.
    pub fn open(&self, column: Column, when: &str) -> Fault {
        let error = Error::input(format!("`{}` has no value", self.title(column)));
        Fault::Row(error.help(format!(
            "if the row {when} the trace's window, --open-ends cuts such rows at the window's edge"
        )))
    }

    /// The fault of a cell, where `how` completes the sentence.
    pub fn wrong(&self, column: Column, how: &str) -> Fault {
        Fault::Row(Error::input(format!("{} {how}", self.quote(column))))
    }

    fn untrimmed(&self, column: Column) -> &'a str {
        column.index.map_or("", |index| self.record.cell(index))
    }

    #[inline(always)]
    fn present(&self, column: Column) -> Option<&'a str> {
        let text = self.text(column);
        (text.as_bytes().first()?.is_ascii_digit() || !is_null(text)).then_some(text)
    }

    /// Reads a cell that may be missing and cannot be negative.
    fn value(
        &self,
        column: Column,
        kind: &str,
        read: impl FnOnce(&'a str) -> Result<i128, Problem>,
    ) -> Result<Option<u64>, Fault> {
        let Some(text) = self.present(column) else { return Ok(None) };
        let value = read(text).map_err(|problem| self.fault(column, problem, kind))?;
        let how = if value < 0 { "is negative" } else { "is too large" };
        u64::try_from(value).map(Some).map_err(|_| self.wrong(column, how))
    }

    /// Returns the column's title, for a message.
    pub fn title(&self, column: Column) -> String {
        printable(self.notation.header.title(column), 60)
    }

    /// Returns the column's title and the cell, for a message.
    pub fn quote(&self, column: Column) -> String {
        format!("{} `{}`", self.title(column), printable(self.text(column), 60))
    }

    fn fault(&self, column: Column, problem: Problem, kind: &str) -> Fault {
        match problem {
            Problem::Malformed => self.wrong(column, &format!("is not {kind}")),
            // Such a row is not bad, so leaving it out would be a guess too.
            Problem::Ambiguous(how, help) => {
                Fault::File(Error::input(format!("{} {how}", self.quote(column))).help(help))
            }
            Problem::Unreadable(error) => Fault::File(error),
        }
    }
}

fn is_null(text: &str) -> bool {
    NULLS.iter().any(|null| null.eq_ignore_ascii_case(text))
}
