//! How one file writes its numbers, lengths of time and instants, and what that left to assume.

use std::cell::{Cell, OnceCell};
use std::ops::Range;

use sandtable_columnar::Kind;
use sandtable_model::units::Span;

use super::date::{self, Stamp};
use super::field::Measure;
use super::header::{Column, Header};
use super::number::{self, Readings};
use super::survey::Survey;
use crate::decimal::Decimal;
use crate::error::{Error, printable};
use crate::trace::DateOrder;
use crate::trace::source::Source;

const SECOND: u64 = Span::SECOND.0;
/// This stands for any value too large to hold. It is past every limit, yet safe to add up.
const HUGE: i128 = 1 << 100;
/// Within three years of zero, a time counts from some start, or stands in for a missing one.
const NEAR_ZERO: Range<i128> = -10i128.pow(17)..10i128.pow(17);
/// The years 2001 to 2064 as Unix times.
pub(super) const PRESENT: Range<i128> = 10i128.pow(18)..3 * 10i128.pow(18);
/// The years 1990 to 2099, in which a number with no unit can be taken for a Unix time.
const LIKELY: Range<i128> = 631_152_000 * SECOND as i128..4_102_444_800 * SECOND as i128;
pub(super) const TWO_CLOCKS: &str = "times that count from about zero with Unix times or dates";

/// Why a cell has no value.
pub(super) enum Problem {
    /// The cell is not of the kind that its column holds.
    Malformed,
    /// The cell could mean two things. The texts say how, and what the user can do.
    Ambiguous(String, String),
    Unreadable(Error),
}

/// Something that a cell or a row has shown about how the file is written.
#[derive(Clone, Copy)]
pub(super) enum Finding {
    /// An instant is a number too small to be a Unix time.
    Elapsed,
    Unix,
    Zoned,
    Unzoned,
    UnixFractions,
    BareSeconds,
    AssumedPoint,
    NearZero,
    Present,
    TimeOfDay,
    Midnight,
    /// A row has no start or no end.
    Open,
    /// A duration leaves out a wait after the arrival.
    Queued,
}

impl Finding {
    pub fn bit(self) -> u16 {
        1 << self as u8
    }
}

pub(super) struct Notation<'a> {
    pub source: &'a Source,
    pub header: Header,
    dates: Option<DateOrder>,
    /// What the file shows first of its decimal mark, and all that it shows of its dates. Each is
    /// looked for only once a cell could mean two things.
    marks: OnceCell<Result<Survey, Error>>,
    orders: OnceCell<Result<Survey, Error>>,
    /// Whether a number has had to have a decimal point, and whether one has had to have a comma.
    shown: [Cell<bool>; 2],
    /// One bit for each [`Finding`].
    pub findings: Cell<u16>,
}

impl<'a> Notation<'a> {
    pub fn new(source: &'a Source, header: Header, dates: Option<DateOrder>) -> Self {
        let (marks, orders, shown, findings) = Default::default();
        Self { source, header, dates, marks, orders, shown, findings }
    }

    pub fn has(&self, finding: Finding) -> bool {
        self.findings.get() & finding.bit() != 0
    }

    /// Calls `read`, and discards the findings that it records.
    pub fn without_findings<T>(&self, read: impl FnOnce() -> T) -> T {
        let (findings, value) = (self.findings.get(), read());
        self.findings.set(findings);
        value
    }

    /// Describes two kinds of instant that were both seen and cannot be put on one clock.
    pub fn clash(&self) -> Option<&'static str> {
        if self.has(Finding::Elapsed) && (self.has(Finding::Zoned) || self.has(Finding::Unzoned)) {
            Some("dates with times that count from an unknown start")
        } else if self.has(Finding::Unzoned)
            && (self.has(Finding::Zoned) || self.has(Finding::Unix))
        {
            Some("times that have a time zone with times that have none")
        } else if self.has(Finding::NearZero) && self.has(Finding::Present) {
            Some(TWO_CLOCKS)
        } else {
            None
        }
    }

    /// Reads a number such as `12.5`, unless it could mean something else in this file.
    #[inline]
    fn plain(&self, text: &str) -> Option<Decimal> {
        let number = Decimal::parse(text)?;
        let could_be_thousands = matches!(text.as_bytes(), [.., b'.', _, _, _]) && text.len() <= 8;
        let is_plain = match self.marks.get() {
            None => !could_be_thousands,
            Some(survey) => survey.as_ref().is_ok_and(|it| it.decimal_point.is_some()),
        };
        if is_plain && number.has_places() {
            self.shown[0].set(true);
        }
        (is_plain && !self.shown[1].get()).then_some(number)
    }

    /// Reads a number with either decimal mark. A file in which one is in doubt must have only one.
    pub fn number(&self, text: &str) -> Result<Decimal, Problem> {
        let Readings { point, comma } = Readings::of(text);
        let number = point.or(comma).ok_or(Problem::Malformed)?;
        let in_doubt = point.zip(comma).filter(|(point, comma)| point != comma);
        if point.is_none() || comma.is_none() {
            self.shown[usize::from(point.is_none())].set(true);
        }
        if in_doubt.is_none() && self.marks.get().is_none() {
            return Ok(number);
        }
        let survey =
            self.survey(&self.marks, |it| it.decimal_point.or(it.decimal_comma).is_some())?;
        let has_point = self.shown[0].get() || survey.decimal_point.is_some();
        let has_comma = self.shown[1].get() || survey.decimal_comma.is_some();
        let Some((point, comma)) = in_doubt else {
            let is_the_other = point.is_some() != comma.is_some() && has_point && has_comma;
            return match is_the_other {
                false => Ok(number),
                true => Err(Problem::Ambiguous(
                    "has another decimal mark than other rows, so some of those may have a thousands separator".into(),
                    "write every number with the same mark".into(),
                )),
            };
        };
        match (has_point, has_comma, self.header.form.separator()) {
            (true, false, _) => Ok(point),
            (false, true, _) => Ok(comma),
            // A point is what our formats use. Semicolons, though, mark the locales that don't.
            (false, false, separator) if text.contains('.') && separator != b';' => {
                if separator != b',' {
                    self.saw(Finding::AssumedPoint);
                }
                Ok(point)
            }
            _ => Err(Problem::Ambiguous(
                "may have a decimal mark or a thousands separator, and the other rows do not settle which".into(),
                format!("write `{}` for the whole number, or `{text}0` for the fraction", text.replace([',', '.'], "")),
            )),
        }
    }

    /// Reads an amount. Its unit is the cell's, or else the header's, or else `default`.
    pub fn amount(
        &self,
        text: &str,
        column: Column,
        default: Option<u64>,
    ) -> Result<i128, Problem> {
        let (number, word) = match self.plain(text) {
            Some(number) => (number, ""),
            None => (self.number(number::split(text).0)?, number::split(text).1),
        };
        let unit = match word {
            "" => column.unit.or(default).ok_or_else(|| {
                let title = self.header.title(column);
                Problem::Ambiguous(
                    "has no unit".into(),
                    format!("give one, as in --columns memory_mib={title}"),
                )
            })?,
            word => column.field.measure.unit(word).ok_or(Problem::Malformed)?,
        };
        Ok(scale(number, unit))
    }

    /// Reads `90`, `1.5min`, `1h30m`, `PT90S`, `00:01:30` or `2 days 00:01:30` as nanoseconds.
    pub fn length(&self, text: &str, column: Column) -> Result<i128, Problem> {
        let plain = self.plain(text);
        if plain.is_some() || number::split(text).1.is_empty() {
            let number = plain.map_or_else(|| self.number(number::split(text).0), Ok)?;
            if column.unit.is_none() {
                self.saw(Finding::BareSeconds);
            }
            return Ok(scale(number, column.unit.unwrap_or(SECOND)));
        }
        if let Some(iso) = text.strip_prefix('P') {
            // Before the `T`, an `M` would be months, which have no fixed length.
            let (days, time) = iso.split_once('T').unwrap_or((iso, ""));
            if days.contains(['M', 'm']) || (days.is_empty() && time.is_empty()) {
                return Err(Problem::Malformed);
            }
            return Ok(self.terms(days, Measure::Time)? + self.terms(time, Measure::Time)?);
        }
        match text.find(':') {
            None => self.terms(text, column.field.measure),
            Some(colon) => {
                let days = text[..colon].trim_end_matches(|c: char| c.is_ascii_digit());
                let clock = clock(&text[days.len()..])?;
                Ok(clock
                    + match days.strip_suffix('-') {
                        Some(count) => whole(count)? * i128::from(86_400 * SECOND),
                        None => self.terms(days.trim_end_matches([',', ' ']), Measure::Time)?,
                    })
            }
        }
    }

    /// Reads a date, a time of day, a Unix time or a time elapsed as nanoseconds on the file's clock.
    pub fn instant(&self, text: &str, column: Column) -> Result<i128, Problem> {
        // With ten digits or fewer, a date such as 20260301 is as likely a number of seconds.
        let is_long = column.unit.is_none() && text.find('.').unwrap_or(text.len()) > 10;
        if let Some(stamp) = is_long.then(|| Stamp::compact(text)).flatten() {
            return self.date(stamp);
        }
        let number = self.plain(text).map(Ok).or_else(|| match number::split(text) {
            (number, "") if !is_dotted_date(number) => Some(self.number(number)),
            _ => None,
        });
        let instant = match number {
            Some(Ok(number)) => {
                scale(number, column.unit.map_or_else(|| self.unit_by_size(number, column), Ok)?)
            }
            Some(Err(problem)) => return self.date(Stamp::parse(text).ok_or(problem)?),
            None => match Stamp::parse(text) {
                Some(stamp) => return self.date(stamp),
                None => date::twelve_hour(text).map_or_else(|| self.length(text, column), Ok)?,
            },
        };
        self.saw(match column.kind {
            Kind::Instant { is_zoned: true, .. } => Finding::Zoned,
            Kind::Instant { .. } => Finding::Unzoned,
            // A billion seconds is 31 years elapsed, or the year 2001.
            _ if instant >= PRESENT.start => Finding::Unix,
            _ => Finding::Elapsed,
        });
        Ok(self.on_clock(instant))
    }

    /// Notes which clock an instant must be on.
    fn on_clock(&self, instant: i128) -> i128 {
        if NEAR_ZERO.contains(&instant) {
            self.saw(Finding::NearZero);
        } else if PRESENT.contains(&instant) {
            self.saw(Finding::Present);
        }
        instant
    }

    fn unit_by_size(&self, number: Decimal, column: Column) -> Result<u64, Problem> {
        let unit = unix_fraction(number);
        let instant = unit.map(|unit| scale(number, unit));
        // Such a number may be the nanoseconds since a machine started.
        if instant.is_some_and(|it| !LIKELY.contains(&it) && it <= super::LATEST) {
            let (ours, theirs) = (column.field.name, printable(self.header.title(column), 60));
            return Err(Problem::Ambiguous(
                "has no unit, and in none is it a Unix time of our day".into(),
                format!(
                    "give each column of times its unit, as in --columns \"{ours}_ns={theirs}\""
                ),
            ));
        }
        self.saw(if unit.is_some() { Finding::UnixFractions } else { Finding::BareSeconds });
        Ok(unit.unwrap_or(SECOND))
    }

    pub fn date(&self, stamp: Stamp) -> Result<i128, Problem> {
        let ambiguous = |how: String| {
            Problem::Ambiguous(
                how,
                "say which with --dates day-first or --dates month-first".into(),
            )
        };
        let [day, month] = [DateOrder::DayFirst, DateOrder::MonthFirst].map(|o| stamp.instant(o));
        let instant = match self.dates {
            Some(order) => stamp.instant(order),
            None if day.or(month).is_none() => None,
            None if stamp.needs_order && stamp.short_year => {
                return Err(ambiguous("could start with the day, the month or the year".into()));
            }
            None if day == month => day,
            None => match self
                .survey(&self.orders, |_| false)
                .map(|it| (it.day_first, it.month_first))?
            {
                (Some(_), None) => day,
                (None, Some(_)) => month,
                (None, None) => {
                    return Err(ambiguous("could have the day or the month first".into()));
                }
                (Some(a), Some(b)) => {
                    return Err(ambiguous(format!(
                        "is in doubt, since line {a} has the day first and line {b} the month"
                    )));
                }
            },
        };
        self.saw(if stamp.zoned { Finding::Zoned } else { Finding::Unzoned });
        instant.map(|instant| self.on_clock(instant)).ok_or(Problem::Malformed)
    }

    /// Adds up numbers that each have a unit, as in `1h30m`. The largest unit must come first.
    fn terms(&self, mut text: &str, measure: Measure) -> Result<i128, Problem> {
        let (mut sum, mut larger) = (0, None);
        while !text.is_empty() {
            let (number, rest) = number::split(text);
            let (word, rest) =
                rest.split_at(rest.find(|c: char| !c.is_alphabetic()).unwrap_or(rest.len()));
            let unit = measure.unit(word).ok_or(Problem::Malformed)?;
            let term = scale(self.number(number)?, unit);
            // In `-1h30m` it is unclear what the sign covers.
            if larger.is_some_and(|larger| unit >= larger || term < 0 || sum < 0) {
                return Err(Problem::Malformed);
            }
            (sum, larger, text) = (sum + term, Some(unit), rest.trim_start());
        }
        Ok(sum)
    }

    fn survey(
        &self,
        known: &OnceCell<Result<Survey, Error>>,
        is_enough: fn(&Survey) -> bool,
    ) -> Result<Survey, Problem> {
        let survey = known.get_or_init(|| Survey::of(self.source, &self.header, is_enough));
        survey.clone().map_err(Problem::Unreadable)
    }

    pub fn saw(&self, finding: Finding) {
        self.findings.set(self.findings.get() | finding.bit());
    }
}

/// The nanoseconds in the unit of a Unix time that is too large to be in seconds.
pub fn unix_fraction(number: Decimal) -> Option<u64> {
    let (size, units) = (scale(number, 1), [(17, 1), (14, 1_000), (11, 1_000_000)]);
    units.into_iter().find(|&(power, _)| size > 10i128.pow(power)).map(|(_, unit)| unit)
}

fn scale(number: Decimal, unit: u64) -> i128 {
    let huge = if number.is_negative() { -HUGE } else { HUGE };
    number.times(unit).map_or(huge, |scaled| scaled.clamp(-HUGE, HUGE))
}

/// Whether this is `29.03.2026` and not `29.032.026`, or `2026.03.29`.
fn is_dotted_date(text: &str) -> bool {
    let mut parts = text.split('.');
    matches!((parts.nth(1), parts.next()), (Some(middle), Some(_)) if middle.len() < 3)
}

fn whole(digits: &str) -> Result<i128, Problem> {
    digits.parse::<u32>().map(i128::from).map_err(|_| Problem::Malformed)
}

/// Reads `H:MM:SS`, or `M:SS.f`, whose fraction shows that it ends in seconds, as nanoseconds.
pub(super) fn clock(text: &str) -> Result<i128, Problem> {
    let (hours, minutes, seconds) = match *text.splitn(4, ':').collect::<Vec<_>>() {
        [hours, minutes, seconds] if whole(minutes)? < 60 => (hours, minutes, seconds),
        [minutes, seconds] if seconds.contains(['.', ',']) => ("0", minutes, seconds),
        [first, second] if whole(first).and(whole(second)).is_ok() => {
            return Err(Problem::Ambiguous(
                "could be hours and minutes, or minutes and seconds".into(),
                "write all three, as in `00:01:30`".into(),
            ));
        }
        _ => return Err(Problem::Malformed),
    };
    let seconds = Decimal::parse(&seconds.replace(',', ".")).map(|seconds| scale(seconds, SECOND));
    let minute = i128::from(60 * SECOND);
    let seconds =
        seconds.filter(|seconds| (0..minute).contains(seconds)).ok_or(Problem::Malformed)?;
    Ok((whole(hours)? * 60 + whole(minutes)?) * minute + seconds)
}
