//! The times and amounts in an agent's document, or errors that point at the object that has them.

use sandtable_model::units::Span;

use crate::decimal::Decimal;
use crate::error::{Error, printable};
use crate::trace::json::Json;
use crate::trace::table::{Fault, LATEST, Stamp, UNZONED, unix_fraction};
use crate::trace::{DateOrder, Source};

pub(super) struct Clock {
    source: Source,
    dates: Option<DateOrder>,
    has_unzoned: bool,
    /// Whether the current document's times have a zone, once it has shown one.
    is_zoned: Option<bool>,
}

impl Clock {
    pub fn new(dates: Option<DateOrder>) -> Self {
        Self { source: Source::file("".as_ref()), dates, has_unzoned: false, is_zoned: None }
    }

    pub fn begin(&mut self, source: &Source) {
        (self.source, self.is_zoned) = (source.clone(), None);
    }

    /// Times are compared mostly within a document, so only there must they be of one kind.
    pub fn begin_document(&mut self) {
        self.is_zoned = None;
    }

    pub fn notes(&self) -> impl Iterator<Item = &'static str> {
        self.has_unzoned.then_some(UNZONED).into_iter()
    }

    /// Nanoseconds since 1970, from a date or a Unix time.
    pub fn instant(&mut self, object: &Json, key: &str) -> Result<Option<i128>, Fault> {
        let Some(text) = self.text(object, key)? else { return Ok(None) };
        let (instant, is_zoned) = match (Decimal::parse(text), Stamp::parse(text)) {
            (Some(number), _) => {
                (number.times(unix_fraction(number).unwrap_or(Span::SECOND.0)), true)
            }
            (_, Some(stamp)) if stamp.needs_order && self.dates.is_none() => {
                let error = self.error(object, key, "could have the day or the month first");
                return Err(Fault::File(
                    error.help("say which with --dates day-first or --dates month-first"),
                ));
            }
            (_, Some(stamp)) => {
                (stamp.instant(self.dates.unwrap_or(DateOrder::DayFirst)), stamp.zoned)
            }
            _ => (None, false),
        };
        let instant = instant
            .filter(|it| it.abs() <= LATEST)
            .ok_or_else(|| self.wrong(object, key, "is not a time"))?;
        self.has_unzoned |= !is_zoned;
        if *self.is_zoned.get_or_insert(is_zoned) != is_zoned {
            return Err(self.wrong(
                object,
                key,
                "and the times before it do not both have a time zone",
            ));
        }
        Ok(Some(instant))
    }

    /// Returns the interval between two members, or `None` unless the object has both.
    pub fn interval(
        &mut self,
        object: &Json,
        start: &str,
        end: &str,
    ) -> Result<Option<(i128, i128)>, Fault> {
        match self.instant(object, start)?.zip(self.instant(object, end)?) {
            Some((from, to)) if to < from => {
                Err(self.wrong(object, end, &format!("is before `{start}`")))
            }
            interval => Ok(interval),
        }
    }

    /// Reads a member that counts `unit`s.
    pub fn amount(&self, object: &Json, key: &str, unit: u64) -> Result<Option<u64>, Fault> {
        let read = |text| {
            let number =
                Decimal::parse(text).ok_or_else(|| self.wrong(object, key, "is not a number"))?;
            let how = if number.is_negative() { "is negative" } else { "is too large" };
            number
                .times(unit)
                .and_then(|it| it.try_into().ok())
                .ok_or_else(|| self.wrong(object, key, how))
        };
        self.text(object, key)?.map(read).transpose()
    }

    /// The fault of a member, where `how` completes the sentence.
    pub fn wrong(&self, object: &Json, key: &str, how: &str) -> Fault {
        Fault::Row(self.error(object, key, how))
    }

    fn text<'a>(&self, object: &'a Json, key: &str) -> Result<Option<&'a str>, Fault> {
        match object.get(key) {
            Json::Flag(_) | Json::List(_) | Json::Object(..) => {
                Err(self.wrong(object, key, "is not a number or a text"))
            }
            value => Ok(value.text()),
        }
    }

    fn error(&self, object: &Json, key: &str, how: &str) -> Error {
        let message = match object.get(key).text() {
            Some(text) => format!("{key} `{}` {how}", printable(text, 60)),
            None => format!("`{key}` {how}"),
        };
        Error::input(message).at(self.source.place(object.line().unwrap_or(1), ""))
    }
}
