//! Dates with times of day: ISO 8601, and the forms that spreadsheets and databases print.

use std::borrow::Cow;
use std::cell::Cell;

use jiff::civil::{Date, Time};
use jiff::fmt::strtime::BrokenDownTime;

use crate::trace::DateOrder;

/// In these formats, `-` also stands for `/` and `.`. No text fits two of them with different results.
#[rustfmt::skip]
const DATES: &[&str] = &[
    "%Y-%m-%d", "%d-%m-%Y", "%d-%m-%y", "%Y%m%d", "%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%d %b %y",
    "%b %d, %Y", "%b %d %Y", "%b-%d-%Y", "%Y-%b-%d", "%d %B %Y", "%d-%B-%Y", "%d- %B %Y", "%B %d, %Y",
    "%B %d %Y", "%d- %m- %Y", "%Y %b %d", "%b- %d, %Y", "%d %bt %Y",
];
const TIMES: &[&str] = &["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p", "%H%M%S%.f"];
const OFFSETS: &[&str] = &["%H:%M", "%H%M", "%H"];

thread_local! {
    /// The position in each list of the format that fitted last, which is tried first.
    static FITTED: [Cell<usize>; 3] = const { [const { Cell::new(0) }; 3] };
}

/// A date and time as written, in which day and month may not yet be told apart.
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    /// Whether it gives its offset from UTC.
    pub zoned: bool,
    /// Whether its year has two digits, and so might be the first of the three numbers.
    pub short_year: bool,
    /// Whether day and month are both numbers and come before the year.
    pub needs_order: bool,
    /// The date for each [`DateOrder`] in which it exists.
    dates: [Option<Date>; 2],
    /// The time since that day's midnight in UTC.
    nanoseconds: i128,
}

impl Stamp {
    pub fn parse(text: &str) -> Option<Self> {
        // Lengths of time such as `90s` and `00:01:30` must not each be tried against every format.
        if text.find(':').unwrap_or(text.len()) < "1/2/26".len() {
            return None;
        }
        let text = without_weekday(text).unwrap_or(text);
        let mut start = [0; 40];
        for (to, from) in start.iter_mut().zip(text.bytes()) {
            *to = if matches!(from, b'/' | b'.') { b'-' } else { from };
        }
        let (mut stamp, length) = first_fit(0, DATES, |format| Self::date(format, &start))?;
        let rest = text.get(length..)?.trim_start_matches(['T', 't', ' ', ',', '_', '-']);
        if length < text.len() {
            let zone_at = rest.find(['+', '-', '−', 'Z', 'z', 'U', 'u', 'G', 'g']);
            let (time, zone) = rest.split_at(zone_at.unwrap_or(rest.len()));
            stamp.zoned = !zone.is_empty();
            stamp.nanoseconds = since_midnight(1, TIMES, time)? - offset(zone)?;
        }
        Some(stamp)
    }

    /// Reads a date that is one run of digits, from `YYYYMMDD` to `YYYYMMDDhhmmss` and its fraction.
    /// Only the years 1990 to 2099 count, since any number could be read so.
    pub fn compact(text: &str) -> Option<Self> {
        let (digits, fraction) = text.split_once('.').unwrap_or((text, ""));
        let is_likely = matches!(digits.len(), 8 | 10 | 12 | 14 | 17 | 20)
            && ("1990".."2100").contains(&digits)
            && digits.bytes().all(|byte| byte.is_ascii_digit());
        if !is_likely || digits.len() != 14 && fraction.contains(|c| c != '0') {
            return None;
        }
        let digits = format!("{digits:0<14}");
        let (date, time, rest) = (&digits[..8], &digits[8..14], &digits[14..]);
        Self::parse(&format!("{date}T{time}.{:0<9.9}", [rest, fraction].concat()))
    }

    /// Returns nanoseconds since 1970, if the date exists in that order. No zone means UTC.
    pub fn instant(self, order: DateOrder) -> Option<i128> {
        let since = self.dates[order as usize]?.duration_since(jiff::civil::date(1970, 1, 1));
        Some(since.as_nanos() + self.nanoseconds)
    }

    /// Reads the date with which `text` begins, and returns its length too.
    fn date(format: &str, text: &[u8]) -> Option<(Self, usize)> {
        let (needs_order, short_year) =
            (format.starts_with("%d-") && format.contains('m'), format.ends_with('y'));
        let read = |format: &str| {
            let (parsed, length) = BrokenDownTime::parse_prefix(format, text).ok()?;
            let date = parsed.to_date().ok().filter(|date| date.year() >= 1000)?;
            // A format must not end within a number, nor take a single digit for a year.
            let is_whole = !text.get(length)?.is_ascii_digit()
                && (!short_year || text[length - 2].is_ascii_digit());
            is_whole.then_some((date, length))
        };
        let day_first = read(format);
        let month_first = match format {
            "%d-%m-%Y" => read("%m-%d-%Y"),
            "%d-%m-%y" => read("%m-%d-%y"),
            "%d- %m- %Y" => read("%m- %d- %Y"),
            _ => day_first,
        };
        let dates = [day_first, month_first].map(|it| Some(it?.0));
        let stamp = Self { zoned: false, short_year, needs_order, dates, nanoseconds: 0 };
        Some((stamp, day_first.or(month_first)?.1))
    }
}

/// Reads a time of day such as `11:59:00 PM` or `9:30 am` as nanoseconds since midnight.
pub(super) fn twelve_hour(text: &str) -> Option<i128> {
    text.ends_with(['M', 'm']).then(|| since_midnight(1, TIMES, text))?
}

fn without_weekday(text: &str) -> Option<&str> {
    let (word, rest) =
        text.split_at(text.find(|c: char| !c.is_ascii_alphabetic()).filter(|&at| at > 0)?);
    BrokenDownTime::parse(if word.len() == 3 { "%a" } else { "%A" }, word).ok()?;
    Some(rest.trim_start_matches([',', ' ']))
}

/// Tries each of `formats`, starting with the one that last fitted in the list numbered `list`.
fn first_fit<T>(list: usize, formats: &[&str], read: impl Fn(&str) -> Option<T>) -> Option<T> {
    FITTED.with(|fitted| {
        let mut order = (fitted[list].get()..formats.len()).chain(0..fitted[list].get());
        order.find_map(|at| read(formats[at]).inspect(|_| fitted[list].set(at)))
    })
}

fn since_midnight(list: usize, formats: &[&str], text: &str) -> Option<i128> {
    // ISO 8601 allows a decimal comma, and some locales put a no-break space before `PM`.
    let text = match text.trim_end() {
        text if text.is_ascii() && !text.contains(',') => Cow::from(text),
        text => text.replace(',', ".").replace(char::is_whitespace, " ").into(),
    };
    // Digits beyond the nanosecond are dropped.
    let cut = text.find('.').and_then(|at| text.split_at_checked(at + 10));
    let cut = cut.filter(|(_, rest)| rest.bytes().all(|byte| byte.is_ascii_digit()));
    let text = cut.map_or(&*text, |(kept, _)| kept);
    let time = first_fit(list, formats, |format| Time::strptime(format, text).ok())?;
    Some(time.duration_since(Time::midnight()).as_nanos())
}

/// Returns nanoseconds ahead of UTC. A name such as `CST` will not do, since several zones share it.
fn offset(zone: &str) -> Option<i128> {
    let (name, signed) = zone.split_at(zone.find(['+', '-', '−']).unwrap_or(zone.len()));
    ["", "z", "utc", "gmt"]
        .iter()
        .find(|utc| utc.eq_ignore_ascii_case(name.split('[').next().unwrap_or(name)))?;
    let Some(unsigned) = signed.strip_prefix(['+', '-', '−']) else { return Some(0) };
    // The zone's name may follow its offset, as in `+0100 CET` and `+01:00[Europe/Paris]`.
    let digits = unsigned.split('[').next()?.trim_end_matches(|c: char| c.is_ascii_uppercase());
    since_midnight(2, OFFSETS, digits).map(|it| if signed.starts_with('+') { it } else { -it })
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: i128 = 1_000_000_000;

    fn instant(text: &str) -> Option<i128> {
        Stamp::parse(text)?.instant(DateOrder::DayFirst)
    }

    #[test]
    fn every_spelling_of_the_unix_billennium_is_a_billion_seconds() {
        for text in [
            "2001-09-09T01:46:40Z",
            "2001-09-09 01:46:40",
            "20010909T014640Z",
            "20010909_014640",
            "20010909-014640",
            "20010909 01:46:40",
            "2001-09-09t07:16:40.000+05:30",
            "2001-09-08 20:46:40-05",
            "2001-09-09 03:46:40 +0200 CEST",
            "2001-09-09T03:46:40+02:00[Europe/Paris]",
            "2001/9/9 1:46:40 UTC",
            "9/9/01 1:46:40\u{202f}AM",
            "Sunday, September 9, 2001 1:46:40 AM",
            "9. 9. 2001 1:46:40",
            "Sun 9 Sept 2001 01:46:40.0000000001",
            "2001-09-09T01:46:40Z[UTC]",
            "08.09.2001, 23:46:40 GMT-2",
            "Sun, 09 Sep 2001 01:46:40 GMT",
            "September 8, 2001 9:46:40 PM -04:00",
            "9-Sep-2001 12:46:40 am -01:00",
        ] {
            assert_eq!(instant(text), Some(1_000_000_000 * SECOND), "{text}");
        }
        assert_eq!(instant("1970-01-02"), Some(86_400 * SECOND));
        assert_eq!(instant("1970-01-01T00:00:01,000000001Z"), Some(SECOND + 1));
    }

    #[test]
    fn a_day_or_a_time_that_does_not_exist_is_refused() {
        for text in [
            "2026-02-29",
            "2026-13-01",
            "2026-01-01T25:00:00",
            "2026-01-01 10:60",
            "2026-01-01 13:00 PM",
            "2026-01-01 10:00 CST",
            "2026-01-01 10:00:00.123456789 CST",
            "2026-01-01T10:00:00Z later",
            "1.2.3",
        ] {
            assert_eq!(instant(text), None, "{text}");
        }
    }
}
