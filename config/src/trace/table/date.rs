//! Dates with times of day: ISO 8601, and the forms that spreadsheets and databases print.

use jiff::civil::Date;

use crate::decimal::Decimal;
use crate::trace::DateOrder;

const SECOND: i128 = 1_000_000_000;
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// A date as written, in which day and month may not yet be told apart.
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    /// Whether it gives its offset from UTC.
    pub zoned: bool,
    /// Whether its year has two digits, and so might be the first of the three numbers.
    pub short_year: bool,
    /// Whether day and month are both numbers and come before the year.
    pub needs_order: bool,
    year: u32,
    /// The day and the month, if read day first.
    pair: [u32; 2],
    /// Since that day's midnight in UTC.
    nanoseconds: i128,
}

impl Stamp {
    pub fn parse(text: &str) -> Option<Self> {
        let mut cursor = Cursor(text);
        let mut stamp = cursor.date()?;
        if !cursor.0.is_empty() {
            let _ = cursor.eat("t") || cursor.skip(&[' ', ',', '_', '-']);
            stamp.nanoseconds = cursor.time()?;
            cursor.skip(&[' ']);
            stamp.zoned = !cursor.0.is_empty();
            stamp.nanoseconds -= if stamp.zoned { cursor.offset()? } else { 0 };
        }
        Some(stamp)
    }

    /// A date that is one run of digits, from `YYYYMMDD` to `YYYYMMDDhhmmss` and its fraction.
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
        Self::parse(&format!("{date}T{time}.{rest}{fraction}0"))
            .filter(|stamp| stamp.instant(DateOrder::DayFirst).is_some())
    }

    /// Nanoseconds since 1970, if the date exists when read in that order. No zone means UTC.
    pub fn instant(self, order: DateOrder) -> Option<i128> {
        let [mut day, mut month] = self.pair.map(|number| i8::try_from(number).ok());
        if self.needs_order && order == DateOrder::MonthFirst {
            (day, month) = (month, day);
        }
        let date = Date::new(self.year.try_into().ok()?, month?, day?).ok()?;
        Some(date.duration_since(jiff::civil::date(1970, 1, 1)).as_nanos() + self.nanoseconds)
    }
}

/// The text that is still to be read.
struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    fn date(&mut self) -> Option<Stamp> {
        let mut ahead = Cursor(self.0);
        if named(ahead.take(|c| c.is_ascii_alphabetic()), &WEEKDAYS).is_some() {
            ahead.skip(&[',', ' ']);
            self.0 = ahead.0;
        }
        let first = self.part();
        let (year, month, day, needs_order) =
            if first.len() == 8 && self.0.starts_with(['T', ' ', '_', '-']) {
                (&first[..4], &first[4..6], &first[6..], false)
            } else {
                let mut next = || self.skip(&['-', '/', '.', ' ', ',']).then(|| self.part());
                let (second, third) = (next()?, next()?);
                match (named(first, &MONTHS), named(second, &MONTHS)) {
                    (Some(_), _) => (third, first, second, false),
                    _ if first.len() == 4 => (first, second, third, false),
                    (_, name) => (third, second, first, name.is_none()),
                }
            };
        let number = |text: &str| text.parse::<u32>().ok().filter(|_| text.len() <= 2);
        Some(Stamp {
            zoned: false,
            short_year: year.len() == 2,
            needs_order,
            year: match (year.len(), year.parse().ok()?) {
                (4, year) => year,
                // POSIX's rule.
                (2, year) => year + if year < 69 { 2000 } else { 1900 },
                _ => return None,
            },
            pair: [number(day)?, number(month).or_else(|| named(month, &MONTHS))?],
            nanoseconds: 0,
        })
    }

    /// Nanoseconds since midnight.
    fn time(&mut self) -> Option<i128> {
        let digits = self.digits();
        let (hour, minute, second) = if digits.len() == 6 {
            (&digits[..2], &digits[2..4], &digits[4..])
        } else {
            let minute = self.eat(":").then(|| self.digits())?;
            (digits, minute, if self.eat(":") { self.digits() } else { "" })
        };
        let mut fraction = 0;
        if !second.is_empty() && (self.eat(".") || self.eat(",")) {
            let places = self.digits();
            fraction = Decimal::parse(&format!(".{places}"))?.times(SECOND as u64)?;
        }
        self.skip(&[' ', '\u{a0}', '\u{202f}']);
        let hour = match (at_most(23, hour)?, self.eat("am"), self.eat("pm")) {
            (hour, false, false) => hour,
            (hour @ 1..=12, am, pm) if am != pm => hour % 12 + if pm { 12 } else { 0 },
            _ => return None,
        };
        let second = if second.is_empty() { 0 } else { at_most(60, second)? };
        Some(((hour * 60 + at_most(59, minute)?) * 60 + second) * SECOND + fraction)
    }

    /// Nanoseconds ahead of UTC. A name such as `CST` will not do, since several zones share it.
    fn offset(&mut self) -> Option<i128> {
        let utc = self.eat("z") || self.eat("utc") || self.eat("gmt");
        let behind = self.eat("-") || self.eat("−");
        let mut minutes = 0;
        if behind || self.eat("+") {
            let digits = self.digits();
            let (hour, minute) = match digits.len() {
                4 => digits.split_at(2),
                _ => (digits, if self.eat(":") { self.digits() } else { "0" }),
            };
            minutes = at_most(23, hour)? * 60 + at_most(59, minute)?;
        } else if !utc {
            return None;
        }
        // The zone's name may follow its offset, as in `+0100 CET` and `+01:00[Europe/Paris]`.
        let name = self.0.trim_start();
        let only_a_name = name.bytes().all(|byte| byte.is_ascii_uppercase())
            || (name.starts_with('[') && name.ends_with(']'));
        only_a_name.then_some(if behind { -minutes } else { minutes } * 60 * SECOND)
    }

    /// A number, or else a word.
    fn part(&mut self) -> &'a str {
        match self.digits() {
            "" => self.take(|c| c.is_ascii_alphabetic()),
            digits => digits,
        }
    }

    fn digits(&mut self) -> &'a str {
        self.take(|c| c.is_ascii_digit())
    }

    fn skip(&mut self, any: &[char]) -> bool {
        !self.take(|c| any.contains(&c)).is_empty()
    }

    fn take(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) = self.0.split_at(self.0.find(|c| !wanted(c)).unwrap_or(self.0.len()));
        self.0 = rest;
        taken
    }

    /// Passes over `word`, in any letter case, if it comes next.
    fn eat(&mut self, word: &str) -> bool {
        let split = self.0.split_at_checked(word.len());
        split
            .filter(|(next, _)| next.eq_ignore_ascii_case(word))
            .map(|(_, rest)| self.0 = rest)
            .is_some()
    }
}

fn at_most(most: i128, digits: &str) -> Option<i128> {
    digits.parse().ok().filter(|&number| digits.len() <= 2 && number <= most)
}

/// Which of `names`, counted from 1, `word` is or shortens.
fn named(word: &str, names: &[&str]) -> Option<u32> {
    let shortens =
        |name: &&str| name.get(..word.len()).is_some_and(|s| s.eq_ignore_ascii_case(word));
    (word.len() >= 3).then(|| names.iter().position(shortens))?.map(|index| index as u32 + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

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
            "2026-01-01T10:00:00Z later",
            "1.2.3",
        ] {
            assert_eq!(instant(text), None, "{text}");
        }
    }
}
