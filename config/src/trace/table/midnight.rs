//! The day on which a time such as `23:59:50` falls: that of a column of dates, or else the one
//! that the rows around it show.

use std::cell::Cell;

use sandtable_model::units::Span;

use super::field::{Field, Measure};
use super::header::Column;
use super::notation::Finding;
use super::{Fault, Row, Table};
use crate::error::{Error, printable};

const MINUTE: i128 = 60 * Span::SECOND.0 as i128;
const HOUR: i128 = 60 * MINUTE;
pub(super) const DAY: i128 = 24 * HOUR;
const DATE: Field = Field::new("date", &["date", "startdate", "arrivaldate"], Measure::Time);
const END_DATE: Field = Field::new("end_date", &["enddate"], Measure::Time);

pub(super) enum Days {
    /// The times need no day: they are dates, Unix times or times elapsed.
    Needless,
    /// The dates of the start and of the end.
    Dated(Box<[Column; 2]>),
    /// All starts lie on one day, whose midnight is this far from that of the first file.
    One(i128),
    /// Each start is on the day that puts it nearest to the previous start, which the cell holds.
    Nearest(Cell<i128>),
}

/// What a pass over a column of times of day has found.
struct TimesOfDay {
    first: i128,
    /// The latest row's time, moved by whole days to lie nearest to the one before.
    last: i128,
    earliest: i128,
    latest: i128,
    /// The longest step from one row to the next, backwards and forwards, after that move.
    steps: [i128; 2],
    /// Whether the times only rise, as they are written.
    is_sorted: bool,
    minutes: [bool; 24 * 60],
}

impl Days {
    pub fn of(table: &mut Table<'_>, start: Column) -> Result<Self, Error> {
        let (mut times, mut is_elapsed) = (None::<TimesOfDay>, false);
        table.preview(|row| {
            match row.time_of_day(start) {
                Some(time) => times.get_or_insert_with(|| TimesOfDay::new(time)).add(time),
                None => is_elapsed = !row.is_missing(start) && row.instant(start).is_ok(),
            }
            !is_elapsed
        })?;
        let Some(times) = times.filter(|_| !is_elapsed) else { return Ok(Self::Needless) };
        let date = table.claim(DATE);
        if date.exists() {
            return Ok(Self::Dated(Box::new([date, table.claim(END_DATE)])));
        }
        // The files of a folder are taken to begin within half a day of each other.
        let first = nearest(times.first, table.first_clock.unwrap_or(times.first));
        table.first_clock = Some(first);
        if times.passes_midnight() {
            table.notation.saw(Finding::Midnight);
            return Ok(Self::Nearest(Cell::new(first)));
        } else if !times.may_pass_midnight() {
            return Ok(Self::One(first - times.first));
        }
        let header = &table.notation.header;
        let (ours, theirs) = (start.field.name, printable(header.title(start), 60));
        let error = Error::input(format!(
            "the times of `{theirs}` may lie on one day or pass midnight, and their order does not show which"
        ))
        .help(format!(
            "add a column `date`; or, if they count from one start, say so with --columns \"{ours}_s={theirs}\""
        ));
        Err(header.point_at(table.source(), error))
    }

    /// Returns the row's start. It must be called on the rows in the file's order.
    pub fn start(&self, row: &Row<'_>, column: Column) -> Result<i128, Fault> {
        let time = self.start_on_any_day(row, column)?;
        Ok(match self {
            Self::Needless | Self::Dated(..) => time,
            Self::One(day) => day + time,
            Self::Nearest(before) => {
                before.set(nearest(time, before.get()));
                before.get()
            }
        })
    }

    /// Returns the row's start without tracking its day, for a caller that needs only a length.
    pub fn start_on_any_day(&self, row: &Row<'_>, column: Column) -> Result<i128, Fault> {
        match (self, self.time_of_day(row, column)) {
            (Self::Dated(dates), Some(time)) => Ok(row.day(dates[0])? + time),
            (_, Some(time)) => {
                row.notation.saw(Finding::TimeOfDay);
                row.instant(column).map(|_| time)
            }
            (_, None) => row.instant(column),
        }
    }

    /// Returns the end of a row that began at `from`. An end that reads over half a day earlier is
    /// on the next day.
    pub fn end(&self, row: &Row<'_>, column: Column, from: i128) -> Result<i128, Fault> {
        let Some(time) = self.time_of_day(row, column) else { return row.instant(column) };
        if let Self::Dated(dates) = self
            && let [_, date] = &**dates
            && !row.is_missing(*date)
        {
            return Ok(row.day(*date)? + time);
        }
        let same_day = from - from.rem_euclid(DAY) + time;
        Ok(if from - same_day > DAY / 2 { same_day + DAY } else { same_day })
    }

    fn time_of_day(&self, row: &Row<'_>, column: Column) -> Option<i128> {
        if matches!(self, Self::Needless) { None } else { row.time_of_day(column) }
    }
}

impl TimesOfDay {
    fn new(first: i128) -> Self {
        let (last, earliest, latest) = (first, first, first);
        Self { first, last, earliest, latest, steps: [0; 2], is_sorted: true, minutes: [false; _] }
    }

    fn add(&mut self, time: i128) {
        let moved = nearest(time, self.last);
        self.is_sorted &= time >= self.last.rem_euclid(DAY);
        self.steps = [self.steps[0].max(self.last - moved), self.steps[1].max(moved - self.last)];
        (self.earliest, self.latest) = (self.earliest.min(moved), self.latest.max(moved));
        (self.last, self.minutes[(time / MINUTE) as usize]) = (moved, true);
    }

    /// Whether passing midnight puts the rows within a few hours, or about in order, either way round.
    fn passes_midnight(&self) -> bool {
        let leaves_the_day = self.earliest < 0 || self.latest >= DAY;
        let is_in_order = self.steps.iter().any(|&against| against <= HOUR);
        leaves_the_day
            && !self.is_sorted
            && (is_in_order || self.latest - self.earliest <= 6 * HOUR)
    }

    /// Whether a long silence within the day could as well be what lies outside the trace.
    fn may_pass_midnight(&self) -> bool {
        let silences: Vec<_> = self.minutes.split(|&is_seen| is_seen).map(<[_]>::len).collect();
        let [morning, ref within @ .., evening] = silences[..] else { return false };
        let least = if self.is_sorted { 18 * 60 } else { 60 }.max(morning + evening);
        within.iter().any(|&silence| silence > least)
    }
}

/// The time of day `time`, on the day that puts it nearest to `other`.
fn nearest(time: i128, other: i128) -> i128 {
    other + (time - other + DAY / 2).rem_euclid(DAY) - DAY / 2
}
